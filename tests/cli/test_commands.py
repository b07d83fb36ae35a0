import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from command import WINE, facts, invoke, refusal, run
from reference import planted, reference

import eigenspace


@pytest.fixture
def model(tmp_path):
    run("fit", WINE, "--scale", "-k", 3, "-o", tmp_path / "wine.npz")
    return tmp_path / "wine.npz"


@pytest.fixture
def wine():
    return pd.read_csv(WINE, index_col="cultivar")


def test_fit_gives_the_published_variances(wine):
    found = facts("fit", WINE, "--scale", "-k", 3)
    assert (found["n_rows"], found["columns"]) == (178, list(wine))
    assert found["set_aside"] == {"cultivar": "text"}
    published = np.array([4.7058503, 2.4969737, 1.4460720])
    np.testing.assert_allclose(found["explained_variance"], published, atol=1e-7)
    np.testing.assert_allclose(found["explained_variance_ratio"], published / 13, atol=1e-7)


def test_fit_and_show_print_the_same_tables(model):
    fitted, shown = run("fit", WINE, "--scale", "-k", 3).stdout, run("show", model).stdout
    assert "4.705850" in shown
    assert "66.53%" in shown
    assert fitted.replace("Set aside: cultivar (text)\n", "") == shown


def test_swamping_units_are_pointed_out():
    assert "'proline' alone holds 99.8%" in run("fit", WINE).stdout
    assert "--scale" not in run("fit", WINE, "--scale").stdout


def test_a_saved_model_loads_with_its_options(tmp_path, wine):
    options = ["-k", 0.9, "--scale", "--whiten", "--no-center", "--ddof", 0, "--solver", "svd"]
    run("fit", WINE, *options, "-o", tmp_path / "m.npz")
    loaded = eigenspace.load(tmp_path / "m.npz")
    wanted = {"n_components": 0.9, "scale": True, "whiten": True, "center": False, "ddof": 0}
    assert (wanted | {"svd_solver": "svd"}).items() <= loaded.get_params().items()
    np.testing.assert_allclose(loaded.transform(wine), eigenspace.PCA(**wanted).fit_transform(wine))


def test_transform_finds_columns_by_name_and_carries_labels(tmp_path, model, wine):
    wine[wine.columns[::-1]].to_csv(tmp_path / "reversed.csv")
    written = run("transform", model, tmp_path / "reversed.csv").stdout
    scores = pd.read_csv(io.StringIO(written), index_col="cultivar")
    assert (list(scores), list(scores.index)) == (["PC1", "PC2", "PC3"], list(wine.index))
    z = ((wine - wine.mean()) / wine.std()).to_numpy()
    np.testing.assert_allclose(abs(scores), abs(z @ reference(z)[1][:3].T), atol=1e-9)


def test_fit_writes_the_scores_that_transform_gives(tmp_path, model):
    run("fit", WINE, "--scale", "-k", 3, "--scores", tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_text() == run("transform", model, WINE).stdout


def test_reconstruction_loses_the_dropped_variance(tmp_path):
    X = planted(3000, 200) + 5
    data, model, rebuilt = (tmp_path / name for name in ("x.npy", "m.npz", "rebuilt.npy"))
    np.save(data, X)
    run("fit", data, "-k", 10, "-o", model)
    run("reconstruct", model, data, "-k", 4, "-o", rebuilt)
    lost = ((np.load(rebuilt) - X) ** 2).sum() / 2999
    assert lost == pytest.approx(np.sum(1 / np.arange(5, 201)), rel=1e-9)


def test_errors_name_their_cause(tmp_path, model):
    assert "absent.csv" in refusal("fit", tmp_path / "absent.csv")
    assert "-k 14 must be" in refusal("fit", WINE, "-k", 14)
    assert "not an eigenspace model" in refusal("show", WINE)
    assert "the 3 components" in refusal("transform", model, WINE, "-k", 4)
    assert "no folder" in refusal("fit", WINE, "-o", tmp_path / "absent" / "m.npz")
    assert invoke("fit", WINE, "-k", "1.5").exit_code == 2


def test_an_input_is_never_overwritten(tmp_path, model):
    data = tmp_path / "wine.csv"
    data.write_bytes(WINE.read_bytes())
    (tmp_path / "link.csv").symlink_to(data)
    assert "is an input" in refusal("fit", data, "-o", data)
    assert "is an input" in refusal("transform", model, data, "-o", tmp_path / "link.csv")
    assert "is an input" in refusal("reconstruct", model, data, "-o", model)
    assert data.read_bytes() == WINE.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "unused"), [(["--help"], "numpy"), (["fit", WINE], "sklearn")]
)
def test_only_what_is_needed_is_imported(arguments, unused):
    command = [sys.executable, "-X", "importtime", "-m", "eigenspace", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert unused not in imports
