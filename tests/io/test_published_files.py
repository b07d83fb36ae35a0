"""Each real file gives its published figures from one command, as it is."""

import numpy as np
import pandas as pd
import pytest
from command import facts, run
from numpy.testing import assert_allclose
from reference import reference, shared


def test_smith():
    found = facts("fit", shared("smith.csv"))
    assert_allclose(found["mean"], [1.81, 1.91])
    assert_allclose(found["explained_variance"], [1.28402771, 0.0490833989], atol=5e-9)
    assert_allclose(found["components"][0], [0.677873399, 0.735178656], atol=1e-9)


def test_us_arrests(tmp_path):
    found = facts("fit", shared("USArrests.csv"), "--scale", "--scores", tmp_path / "s.csv")
    deviations = np.sqrt(found["explained_variance"])
    assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=1e-7)
    scores = pd.read_csv(tmp_path / "s.csv", index_col=0)
    assert scores.loc["Alabama", "PC1"] == pytest.approx(0.9756604, abs=1e-7)


def test_hald_cement():
    found = facts("fit", shared("hald_cement.csv"), "--columns", "x1:x4")
    assert_allclose(found["explained_variance"], [517.7969, 67.4964, 12.4054, 0.2372], atol=1e-4)


def test_decathlon(tmp_path):
    options = ["--label", "Classement,Points", "--scale", "--ddof", 0]
    found = facts("fit", shared("decathlon.csv"), *options, "--scores", tmp_path / "s.csv")
    assert_allclose(found["explained_variance"][:3], [3.272, 1.737, 1.405], atol=1e-3)
    scores = pd.read_csv(tmp_path / "s.csv", index_col=0)
    assert abs(scores.loc["Sebrle", "PC1"]) == pytest.approx(4.038, abs=1e-3)
    assert abs(scores["Points"].corr(scores["PC1"])) == pytest.approx(0.956, abs=1e-3)
    by_event = scores.groupby("Competition")["PC1"].mean().abs()
    assert_allclose(by_event[["Decastar", "JO"]], [0.600, 0.279], atol=1e-3)


def test_penguins():
    found = facts("fit", shared("penguins.csv"), "--exclude", "year", "--scale")
    assert found["n_rows"] == 342
    assert_allclose(found["components"][0], [0.4552503, -0.4003347, 0.5760133, 0.5483502], 0, 1e-7)


@pytest.mark.parametrize("name", ["winequality-red.csv", "winequality-red-decimal-comma.csv"])
def test_wine_quality(name):
    found = facts("fit", shared(name), "--label", "quality", "--scale", "-k", 3)
    assert_allclose(found["explained_variance_ratio"], [0.28173931, 0.1750827, 0.1409585], 0, 1e-7)


def test_gasoline():
    found = facts("fit", shared("gasoline_nir.csv"), "--label", "octane", "-k", 3)
    shares = np.cumsum(found["explained_variance_ratio"])
    assert_allclose(shares, [0.72565, 0.83903, 0.90857], atol=1e-5)


def test_air_quality():
    arguments = ["fit", shared("AirQualityUCI_first600.csv"), "--na", "-200", "--scale"]
    found = facts(*arguments)
    assert (found["n_rows"], len(found["columns"])) == (428, 13)
    assert found["explained_variance_ratio"][0] == pytest.approx(0.7098, abs=1e-4)
    assert "172 of 600 rows have missing values" in run(*arguments).stdout


@pytest.mark.parametrize("name", ["d00", "d00_te", "d01_te", "d04_te"])
def test_tennessee_eastman(name):
    path, turned = shared(f"tep_{name}.dat"), name == "d00"
    X = np.loadtxt(path).T if turned else np.loadtxt(path)
    found = facts("fit", path, "--scale", "-k", 11, *["--transpose"] * turned)
    assert (found["n_rows"], len(found["columns"])) == X.shape
    assert_allclose(found["explained_variance"], reference(X, scale=True)[0][:11], rtol=1e-9)
