"""ROBPCA: the published outliers, planted ones, and the level on clean rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from reference import shared
from scipy import stats
from scipy.linalg import subspace_angles

from eigenspace import PCA, RobustPCA, read
from eigenspace.robust.masking import find_masked
from eigenspace.robust.mcd import consistency, location_and_scale
from eigenspace.sources.inputs import as_source

OCTANE_OUTLIERS = {25, 26, 36, 37, 38, 39}


def gaussian(d, k, seed=0):
    """A function that draws rows, their k directions, and one more."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(d, k + 1)))[0].T

    def draw(n):
        return rng.normal(size=(n, k)) * np.linspace(8, 3, k) @ axes[:k] + rng.normal(
            0, 0.5, (n, d)
        )

    return draw, axes


def contaminated(n, d, k, kind, seed=0):
    """The first fifth of the rows are outliers."""
    (draw, axes), rng, m = gaussian(d, k, seed), np.random.default_rng(seed), n // 5
    X, beyond_noise = draw(n), 6 + d**0.5 / 2
    if kind == "scattered":
        X[:m] += rng.normal(0, 1 + 30 / d**0.5, (m, d))
    elif kind == "tight":
        X[:m] = 4 * axes[0] + beyond_noise * axes[k] + rng.normal(0, 0.01, (m, d))
    else:
        X[:m] += beyond_noise * axes[k]
    return X, m


def angle(one, other):
    return np.degrees(subspace_angles(one.components_.T, other.components_.T).max())


def octane():
    return pd.read_csv(shared("octane.csv")).drop(columns="y").select_dtypes("number")


@pytest.mark.parametrize("level", [None, 0.975])
def test_octane(level):
    robust = RobustPCA(2).fit(X := octane())
    flagged = set(robust.alarms(X, robust.limits(level)).nonzero()[0] + 1)
    assert flagged >= OCTANE_OUTLIERS
    assert len(flagged) <= len(OCTANE_OUTLIERS) + 2


@pytest.mark.parametrize("kind", ["scattered", "tight", "shifted"])
@pytest.mark.parametrize(("n", "d", "k"), [(100, 20, 3), (300, 100, 5), (12_000, 30, 4)])
def test_a_fifth_of_the_rows_cannot_turn_the_subspace(n, d, k, kind):
    X, m = contaminated(n, d, k, kind)
    robust, clean = RobustPCA(k).fit(X), PCA(k).fit(X[m:])
    assert angle(robust, clean) < 5 < angle(PCA(k).fit(X), clean)
    np.testing.assert_allclose(robust.explained_variance_, clean.explained_variance_, rtol=0.15)
    assert robust.alarms(X)[:m].mean() > 0.99
    assert (robust.n_samples_, robust.n_inliers_) == (n, pytest.approx(n - m, rel=0.03))


@pytest.mark.parametrize("level", [0.975, 0.99])
@pytest.mark.parametrize(("d", "k"), [(4, 2), (40, 3)])
def test_false_alarms_match_the_level(d, k, level):
    draw, _ = gaussian(d, k)
    robust, new = RobustPCA(k).fit(draw(30_000)), draw(50_000)
    limits = robust.limits(level)
    assert (robust.t2(new) > limits.t2).mean() == pytest.approx(1 - level, rel=0.2)
    assert (robust.spe(new) > limits.spe).mean() == pytest.approx(1 - level, rel=0.2)


def test_truncation_moves_the_limit():
    draw, _ = gaussian(10, 3)
    smaller, new = RobustPCA(3).fit(draw(5000)).truncate(1), draw(50_000)
    assert (smaller.spe(new) > smaller.limits().spe).mean() == pytest.approx(0.01, rel=0.4)


def test_scaling_is_robust_and_free_of_units():
    X, m = contaminated(500, 8, 2, "scattered")
    units = np.geomspace(1e-6, 1e6, 8)
    one, other = (RobustPCA(2, scale=True).fit(rows) for rows in (X, X * units + 1e3 * units))
    np.testing.assert_allclose(one.scale_, stats.median_abs_deviation(X, scale="normal"))
    np.testing.assert_allclose(other.components_, one.components_, atol=1e-8)
    assert one.alarms(X)[:m].all()


@pytest.mark.parametrize("size", [1e9, 1e30, 1e140])
@pytest.mark.parametrize("n", [200, 6000])
def test_the_size_of_an_outlier_does_not_matter(n, size):
    X = gaussian(6, 2)[0](n)
    expected = RobustPCA(2).fit(X[3:])
    X[0], X[1, 2], X[2, 0] = size, -size, size
    robust = RobustPCA(2).fit(X)
    assert angle(robust, expected) < 1
    assert robust.alarms(X)[:3].all()


def test_rows_that_lie_exactly_on_a_plane():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 5)) + 7
    X[:30] += rng.normal(0, 1e-3, (30, 5))
    robust = RobustPCA(2).fit(X)
    assert (robust.spe(X) > robust.limits().spe).nonzero()[0].tolist() == list(range(30))


def test_every_kind_of_input_gives_one_model(tmp_path):
    X, _ = contaminated(6000, 7, 2, "tight")
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    frame.to_parquet(tmp_path / "rows.parquet")
    gaps = np.insert(X, [5, 5, 900], np.nan, axis=0)
    expected = RobustPCA(2).fit(X).components_
    batches = iter(np.array_split(X, 7))
    for data in X, frame, read(tmp_path / "rows.parquet"), scipy.sparse.csr_array(X), gaps, batches:
        found = RobustPCA(2, missing="drop").fit(data).components_
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support_fraction": 0.4}, "from 0.5 to 1"),
        ({"missing": "mean"}, "not robust"),
        ({"n_components": 8}, "needs 11"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        RobustPCA(**options).fit(np.random.default_rng(0).normal(size=(10, 9)))


def test_a_missing_value_outside_the_sample_is_named():
    X = gaussian(4, 2)[0](9000)
    for row in (4001, 4002, 4003):
        (gaps := X.copy())[row, 1] = np.nan
        with pytest.raises(ValueError, match=f"NaN .* at row {row}, column 1"):
            RobustPCA(2).fit(gaps)


def test_one_cell_cannot_set_the_scale_of_a_column_of_mostly_zeros():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    X[400:, 4], X[:20, 4], X[20, 4] = 0, 50, 1e6
    assert RobustPCA(2, scale=True).fit(X).alarms(X)[:21].all()


@pytest.mark.parametrize(("n", "d"), [(40, 500), (300, 8)])
def test_calibration_needs_other_rows(n, d):
    X, _ = contaminated(n, d, 3, "scattered")
    robust, draw = RobustPCA(3).fit(X), gaussian(d, 3)[0]
    with pytest.raises(ValueError, match="rows of the robust fit"):
        robust.calibrate(X)
    new = draw(3000)
    assert robust.calibrate(new[-500:]).alarms(new[:-500]).mean() < 0.04


def test_the_univariate_mcd():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(5, 2, 80_000), np.full(20_000, -1e15))
    np.testing.assert_allclose(location_and_scale(values, 0.75), [5, 2], rtol=0.015)
    assert consistency(0.9) == pytest.approx(1 / stats.truncnorm.var(*stats.norm.interval(0.9)))


def masked_rows(X, k):
    pca = PCA(k).fit(X)
    return set(find_masked(pca._model, as_source(X), pca.limits()).rows + 1)


def test_masked_outliers_are_found_and_none_are_invented():
    assert OCTANE_OUTLIERS - {26} <= masked_rows(octane(), 2) <= OCTANE_OUTLIERS
    assert not any(masked_rows(gaussian(12, 3, seed)[0](150), 3) for seed in range(10))
