"""`--robust`, `--rotate`, `-k cv` and `--unshrink`."""

import io

import numpy as np
import pandas as pd
import pytest
from command import WINE, facts, invoke, refusal, run

from eigenspace import PCA, RobustPCA, SparsePCA, TruncatedSVD, load, read


def table(*arguments):
    return pd.read_csv(io.StringIO(run(*arguments).stdout)).select_dtypes("number")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--robust"], lambda X: RobustPCA(3, scale=True).fit(X)),
        (["--rotate", "promax"], lambda X: PCA(3, scale=True).fit(X).rotate("promax")),
        (
            ["--robust", "--support-fraction", 0.6, "--rotate", "oblimin", "--normalize"],
            lambda X: (
                RobustPCA(3, scale=True, support_fraction=0.6)
                .fit(X)
                .rotate("oblimin", normalize=True)
            ),
        ),
    ],
)
def test_the_command_gives_pythons_model(options, expected, tmp_path):
    path, scores, data = tmp_path / "model.npz", tmp_path / "scores.csv", read(WINE)
    found = facts("fit", WINE, "--scale", "-k", 3, "-o", path, "--scores", scores, *options)
    model = expected(data)
    np.testing.assert_allclose(found["components"], model.components_, atol=1e-9)
    np.testing.assert_allclose(table("transform", path, WINE), model.transform(data), atol=1e-9)
    np.testing.assert_allclose(load(path).fit_transform(data), model.transform(data), atol=1e-9)
    np.testing.assert_allclose(
        table("reconstruct", path, scores, "--from-scores"), table("reconstruct", path, WINE)
    )
    assert "cannot be updated" in refusal("update", path, WINE)


def test_oblique_components_show_their_correlations():
    printed = run("fit", WINE, "--scale", "-k", 3, "--rotate", "oblimin").stdout
    assert "oblimin rotation" in printed
    assert "Correlation      RC1" in printed


def test_a_robust_model_monitors_with_its_cut_offs(tmp_path):
    run("fit", WINE, "--scale", "-k", 3, "--robust", "-o", path := tmp_path / "model.npz")
    verdicts = pd.read_csv(io.StringIO(run("monitor", path, WINE).stdout))
    np.testing.assert_array_equal(verdicts["verdict"] == "alarm", load(path).alarms(read(WINE)))


@pytest.mark.parametrize("model", [SparsePCA(3, scale=True), TruncatedSVD(3)])
def test_commands_take_the_other_models(model, tmp_path):
    model.fit(read(WINE)).save(path := tmp_path / "model.npz")
    np.testing.assert_allclose(facts("show", path)["components"], model.components_)
    np.testing.assert_allclose(table("transform", path, WINE), model.transform(read(WINE)))


def test_cross_validation_and_shrinkage(tmp_path):
    found = facts("fit", WINE, "--scale", "-k", "cv", "-o", path := tmp_path / "model.npz")
    pca = PCA("cv", scale=True).fit(read(WINE))
    assert found["n_components"] == pca.n_components_
    expected = pca.transform(read(WINE)) / pca.shrinkage()
    np.testing.assert_allclose(table("transform", path, WINE, "--unshrink"), expected)


@pytest.mark.parametrize(
    "options",
    [
        ["--robust"],
        ["-k", 2, "--rotate", "equamax"],
        ["-k", 2, "--normalize"],
        ["-k", 2, "--robust", "--kernel", "rbf"],
        ["-k", 2, "--rotate", "varimax", "--by", "cultivar"],
    ],
)
def test_wrong_options(options):
    assert invoke("fit", WINE, *options).exit_code == 2
