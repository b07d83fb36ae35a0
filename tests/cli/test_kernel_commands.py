"""Kernel models at the command line."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from command import WINE, facts, invoke, refusal, run

from eigenspace import KernelPCA, load
from eigenspace.kernels import matrix

TABLE = pd.read_csv(WINE).drop(columns="cultivar")


def numbers(result):
    return pd.read_csv(io.StringIO(result.stdout)).drop(columns="cultivar").to_numpy()


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--kernel rbf --gamma median", {"kernel": "rbf", "gamma": "median"}),
        ("--kernel poly --degree 2 --coef0 3", {"kernel": "poly", "degree": 2, "coef0": 3}),
        ("--kernel sigmoid --gamma 0.01", {"kernel": "sigmoid", "gamma": 0.01}),
        (
            "--kernel rbf --landmarks 30",
            {"kernel": "rbf", "gamma": "median", "n_landmarks": 30, "fit_inverse_transform": True},
        ),
    ],
)
def test_every_command_gives_what_python_gives(tmp_path, options, arguments):
    path, expected = tmp_path / "model.npz", KernelPCA(3, scale=True, **arguments).fit(TABLE)
    fitted = facts("fit", WINE, "--scale", "-k", 3, "-o", path, *options.split())
    for key in ("eigenvalues", "explained_variance", "explained_variance_ratio"):
        np.testing.assert_allclose(fitted[key], getattr(expected, f"{key}_"))
    assert facts("show", path) == fitted | {"set_aside": {}}
    scores = expected.transform(TABLE)
    np.testing.assert_allclose(load(path).transform(TABLE), scores, atol=1e-9)
    np.testing.assert_allclose(numbers(run("transform", path, WINE)), scores, atol=1e-9)
    np.testing.assert_allclose(numbers(run("transform", path, WINE, "-k", 1)), scores[:, :1])
    rebuilt = numbers(run("reconstruct", path, WINE))
    np.testing.assert_allclose(rebuilt, expected.inverse_transform(scores), rtol=1e-4)


def test_a_model_saved_in_python_is_rebuilt_from_fewer_components(tmp_path):
    full, short = (KernelPCA(k, kernel="rbf", scale=True).fit(TABLE) for k in (6, 2))
    full.save(path := tmp_path / "model.npz")
    rebuilt = numbers(run("reconstruct", path, WINE, "-k", 2))
    np.testing.assert_allclose(rebuilt, short.inverse_transform(short.transform(TABLE)), 1e-6)
    assert "cannot fill missing values" in refusal("reconstruct", path, WINE, "--gaps-only")
    explaining = ("show", path, WINE, "--table", "scores", "--missing", "impute")
    assert "cannot fill missing values" in refusal(*explaining)
    assert "cannot be updated" in refusal("update", path, WINE)


def test_the_summary_names_the_kernel_and_bounds_the_variances():
    arguments = ("fit", WINE, "--scale", "-k", 2, "--kernel", "rbf", "--landmarks", 20)
    text, bound = run(*arguments).stdout, facts(*arguments)["diagnostics"]["error_bound"]
    assert "178 rows, 13 columns, scaled, rbf kernel, gamma 0.0401695" in text
    assert f"off by at most {bound / 177:.3g}" in text


@pytest.mark.parametrize("landmarks", [(), ("--landmarks", 5)])
def test_a_pipe_with_gaps(tmp_path, landmarks):
    text = "a,b\n" + "".join(f"{i % 7},{'' if i == 4 else i * i % 5}\n" for i in range(30))
    path, options = tmp_path / "scores.csv", ("--kernel", "rbf", "-k", 2, *landmarks)
    assert facts("fit", "-", *options, input=text)["n_rows"] == 29
    run("fit", "-", *options, "--scores", path, input=text)
    assert pd.read_csv(path)["PC1"].isna().tolist() == [i == 4 for i in range(30)]


def test_shares_that_would_take_too_long_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix, "MOST_ROWS_WHOLE", 300)
    np.save(path := tmp_path / "rows.npy", np.random.default_rng(0).standard_normal((400, 3)))
    arguments = ("fit", path, "--kernel", "sigmoid", "-k", 2)
    assert facts(*arguments)["explained_variance_ratio"] is None
    assert "%" not in run(*arguments).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gamma 2", "needs --kernel"),
        ("--landmarks 9", "needs --kernel"),
        ("--kernel rbf --whiten", "does not go with --kernel"),
        ("--kernel rbf --degree 2", "rbf kernel has none"),
        ("--kernel rbf --gamma wide", "positive, finite number"),
        ("--kernel rbf --landmarks 0", "--landmarks option"),
        ("--kernel rbf --missing impute", "does not impute"),
        ("--kernel rbf --weights alcohol", "takes no weights"),
        ("--kernel sigmoid --landmarks 9", "Fit without --landmarks"),
        ("--kernel sigmoid -k 2", "All rows are alike to this kernel"),
        ("--kernel precomputed", "square matrix"),
    ],
)
def test_options_that_cannot_be_honoured(options, message):
    result = invoke("fit", WINE, *options.split())
    assert result.exit_code
    assert message in result.stderr


def test_too_many_rows_point_to_landmarks(tmp_path):
    np.save(path := tmp_path / "rows.npy", np.zeros((300_000, 2), "u1"))
    assert "Use --landmarks 2000" in refusal("fit", path, "--kernel", "rbf", "-k", 2)


def test_scikit_learn_is_not_imported():
    code = (
        "import sys; from eigenspace.cli import app\n"
        f"app(['fit', {str(WINE)!r}, '--kernel', 'rbf', '-k', '2'], standalone_mode=False)\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
