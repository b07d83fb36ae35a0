"""T², SPE, their limits and the columns' shares."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from reference import SOLVERS, box, reference, shared

from eigenspace import PCA, IncrementalPCA, load, read


def gaussian(n, variances, seed=0):
    """Rows of one process, whatever the seed."""
    d = len(variances)
    rotation = np.linalg.qr(np.random.default_rng(99).standard_normal((d, d)))[0]
    return np.random.default_rng(seed).standard_normal((n, d)) * np.sqrt(variances) @ rotation + 7


def rates(pca, rows, limits):
    return np.array([np.mean(pca.t2(rows) > limits.t2), np.mean(pca.spe(rows) > limits.spe)])


FALLING = 1 / np.arange(1, 13)


@pytest.fixture(scope="module")
def tennessee():
    pca = PCA(11, scale=True).fit(np.loadtxt(shared("tep_d00.dat")).T)
    return pca, *(np.loadtxt(shared(f"tep_d0{fault}_te.dat")) for fault in (0, 1, 4))


def test_tennessee_eastman_by_theory(tennessee):
    pca, normal, fault1, fault4 = tennessee
    limits = pca.limits(0.99)
    assert limits[:2] == pytest.approx((25.690, 41.688), abs=5e-4)
    assert 1 - rates(pca, fault1[160:], limits)[1] == pytest.approx(0.0025)
    assert 1 - rates(pca, fault4[160:], limits)[1] == pytest.approx(0.00375)
    assert rates(pca, normal, limits)[1] == pytest.approx(0.071, abs=5e-4)


def test_tennessee_eastman_calibrated(tennessee):
    pca, normal, fault1, fault4 = tennessee
    limits = pca.limits(0.99, normal=normal[:480])
    assert rates(pca, normal[480:], limits)[1] < 0.03
    assert rates(pca, fault1[160:], limits)[1] > 0.9
    assert rates(pca, fault4[160:], limits)[1] > 0.9
    assert pca.shares(fault4[160:]).mean(axis=0).argmax() == 50  # the reactor's cooling water


@pytest.mark.parametrize("whiten", [False, True])
def test_definitions(whiten):
    X, new = gaussian(200, FALLING), gaussian(9, FALLING, 1)
    pca = PCA(3, scale=True, whiten=whiten).fit(X)
    values, directions = reference(X, scale=True)
    scores = (new - X.mean(axis=0)) / X.std(axis=0, ddof=1) @ directions.T
    t2, residuals = (scores**2 / values)[:, :3].sum(axis=1), scores[:, 3:] @ directions[3:]
    for rows in (new, scipy.sparse.csr_array(new)):
        np.testing.assert_allclose(pca.t2(rows), t2)
        np.testing.assert_allclose(pca.spe(rows), (residuals**2).sum(axis=1))
        np.testing.assert_allclose(pca.shares(rows) * pca.spe(rows)[:, None], residuals**2)
    whitened = (scores / values**0.5)[:, :3] @ directions[:3]
    np.testing.assert_allclose(pca.shares(new, "t2") * t2[:, None], whitened**2)
    expected = 3 * (200**2 - 1) / (200 * 197) * scipy.stats.f.ppf(0.95, 3, 197)
    assert pca.limits(0.95).t2 == pytest.approx(expected)


@pytest.mark.parametrize("level", [0.95, 0.99])
@pytest.mark.parametrize(
    ("variances", "k"),
    [
        (FALLING, 3),
        ([9, 4, 1], 2),
        (np.append([30, 20, 5], np.ones(40)), 2),  # Jackson and Mudholkar's power is negative
        (0.6 ** np.arange(20), 4),
    ],
)
def test_false_alarms_match_the_level(variances, k, level):
    d = len(variances)  # a fit of few rows has much luck in it, so there are more of those
    found = []
    for seed in range(300 // d):
        rows = gaussian(100 * d + 10_000, variances, seed)
        pca = PCA(k).fit(rows[: 100 * d])
        found.append(rates(pca, rows[100 * d :], pca.limits(level)))
    np.testing.assert_allclose(np.mean(found, axis=0), 1 - level, rtol=0.2)


def test_few_rows_widen_the_limit():
    variances = np.append(np.linspace(60, 30, 15), np.ones(85))
    pca = PCA(15).fit(gaussian(200, variances, 1))
    assert "widened" in pca.limits().method
    assert rates(pca, gaussian(10_000, variances), pca.limits())[1] < 0.015


def test_calibration_needs_no_gaussian():
    rows = np.random.default_rng(0).standard_t(3, (60_000, 6))
    pca = PCA(2).fit(rows[:1000])
    limits = pca.limits(normal=rows[1000:20_000])
    np.testing.assert_allclose(rates(pca, rows[20_000:], limits), 0.01, rtol=0.2)
    few = pca.limits(normal=rows[1000:1050])
    assert not pca.alarms(rows[1000:1050], few).any()


@pytest.mark.parametrize("d", [12, 130])
def test_one_model_has_one_limit(d, tmp_path):
    X = gaussian(100 * d, 1 / np.arange(1, d + 1))
    pca = PCA(3).fit(X)
    pca.save(tmp_path / "model.npz")
    half = len(X) // 2
    others = [
        load(tmp_path / "model.npz"),
        PCA(3, svd_solver="full").fit(X),
        PCA(8).fit(X).truncate(3),
        PCA().fit(X).truncate(3),
        IncrementalPCA(3).partial_fit(X[:half]).partial_fit(X[half:]),
        IncrementalPCA(3, max_rank=d).partial_fit(X),
    ]
    for other in others:
        assert other.limits()[:2] == pytest.approx(pca.limits()[:2], rel=1e-7)
    assert PCA(3).fit(X.astype("f")).limits()[:2] == pytest.approx(pca.limits()[:2], rel=1e-4)
    assert PCA(3).fit(X * 1e80).limits().spe == pytest.approx(pca.limits().spe * 1e160)


def test_weights_and_ddof_change_no_verdict():
    X, new, weights = gaussian(300, FALLING), gaussian(1, FALLING, 1), np.arange(300) % 3
    repeated = PCA(3).fit(np.repeat(X, weights, axis=0))
    assert PCA(3).fit(X, sample_weight=weights).limits()[:2] == pytest.approx(repeated.limits()[:2])
    fits = [PCA(3).fit(X), PCA(3, ddof=0).fit(X), PCA(3, ddof=0).fit(X, None, np.ones(300) / 300)]
    np.testing.assert_allclose(np.diff([p.t2(new)[0] / p.limits().t2 for p in fits]), 0, atol=1e-12)


@pytest.mark.parametrize("options", [{"half_life": 400}, {"max_rank": 25}, {"center": False}])
def test_streams_keep_the_level(options):
    variances = np.append([40, 30, 20], np.geomspace(2, 0.2, 37))
    online = IncrementalPCA(3, **options).partial_fit(gaussian(6000, variances, 1) - 7)
    found = rates(online, gaussian(30_000, variances) - 7, online.limits())
    assert (found > 0.004).all()
    assert (found < 0.016).all()


def test_a_timestamp_does_not_drown_the_limit():
    X = gaussian(2000, FALLING)
    stamped = PCA(4).fit(np.c_[1.7e9 + 1e7 * np.arange(2000), X])
    assert stamped.limits().spe == pytest.approx(PCA(3).fit(X).limits().spe, rel=0.01)


def test_all_components_leave_no_residual():
    pca, new = PCA().fit(gaussian(1200, FALLING)), gaussian(20_000, FALLING, 1)
    assert not pca.spe(new).any()
    assert pca.alarms(new).mean() == pytest.approx(0.01, rel=0.25)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_broken_identity_alarms_and_rounding_does_not(solver, k, dtype):
    X = box() + 50
    X = np.c_[X, 0.1 * X[:, 0] + 0.7 * X[:, 1], np.full(40, 0.1)].astype(dtype)
    pca = PCA(k, svd_solver=solver).fit(X)
    assert not pca.alarms(X).any()
    assert pca.alarms(X[:2] + np.eye(5)[3:] * 0.01).all()
    assert pca.shares(X[:1] + np.eye(5)[4]).argmax() == 4


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_row_with_gaps_does_not_pass(missing):
    pca = PCA(3, missing=missing).fit(gaussian(500, FALLING))
    rows = np.full((3, 12), 7.0)
    rows[1, 0] = rows[2] = np.nan
    assert pca.alarms(rows).tolist() == [False, True, True]


@pytest.mark.parametrize("solver", ["covariance", "dual", "krylov"])
@pytest.mark.parametrize(
    "variances",
    [1 / np.arange(1, 201), np.append([90, 60, 40, 20], np.ones(196)), 0.8 ** np.arange(200)],
)
def test_every_solver_tells_the_limit_of_the_whole_spectrum(solver, variances, tmp_path):
    X = gaussian(400, variances)
    expected = PCA(3, svd_solver="full").fit(X).limits()
    pca = PCA(3, svd_solver=solver).fit(X)
    pca.save(tmp_path / "model.npz")
    for other in (pca, load(tmp_path / "model.npz"), PCA(6, svd_solver=solver).fit(X).truncate(3)):
        assert other.diagnostics_.solver == solver
        assert other.limits()[:2] == pytest.approx(expected[:2], rel=0.02)


@pytest.mark.parametrize("solver", ["covariance", "dual", "krylov"])
@pytest.mark.parametrize(("unit", "first"), [(1e120, 1), (1e-120, 1), (1, 1e3), (1, 1e6)])
def test_units_cost_no_route_its_limit(solver, unit, first):
    X = gaussian(400, 1 / np.arange(1, 201)) * unit * np.append(first, np.ones(199))
    expected = PCA(3, svd_solver="full").fit(X).limits().spe
    assert PCA(3, svd_solver=solver).fit(X).limits().spe / expected == pytest.approx(1, rel=0.02)


def test_wide_rows_get_rough_limits():
    variances = np.append([300, 200, 100], np.ones(297))
    pca, new = PCA(3).fit(gaussian(100, variances, 1)), gaussian(4000, variances)
    assert "rough" in pca.limits().method
    assert pca.alarms(new).mean() < 0.03
    assert pca.alarms(new + 20 * np.eye(300)[0]).all()


def test_an_unknown_limit_says_what_to_pass():
    pca = PCA(8).fit(gaussian(10, FALLING))
    with pytest.raises(ValueError, match="normal= with"):
        pca.limits()
    limits = pca.limits(normal=gaussian(5000, FALLING, 1))
    np.testing.assert_allclose(rates(pca, gaussian(20_000, FALLING, 2), limits), 0.01, rtol=0.4)


@pytest.mark.parametrize("scale", [False, True])
def test_the_rows_of_the_fit_are_cross_validated(scale):
    variances = np.append([300, 200, 100], np.ones(297))
    X, new = gaussian(100, variances, 1), gaussian(4000, variances)
    X[7, 7] = np.nan
    pca = PCA(5, scale=scale, missing="drop").fit(X)
    assert (pca.spe(new) > np.nanquantile(pca.spe(X), 0.9)).mean() > 0.5
    limits = pca.limits(0.9, normal=X)
    assert "99 cross-validated" in limits.method
    assert rates(pca, new, limits)[1] == pytest.approx(0.1, abs=0.06)
    assert "99 normal" in pca.limits(0.9, normal=new[:99]).method


def test_weighted_rows_of_the_fit_are_cross_validated_too(tmp_path):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((70, 200)), rng.integers(1, 4, 70)
    X[60:], weights[60:] = 1000, 0
    np.save(tmp_path / "rows.npy", np.c_[weights, X])
    rows = read(tmp_path / "rows.npy", weights="1")
    pca = PCA(5).fit(rows)
    limits = pca.limits(normal=rows)
    assert "60 cross-validated" in limits.method
    assert pca.score(rows) == pytest.approx(np.average(pca.score_samples(rows), weights=weights))
    np.save(tmp_path / "new.npy", rng.standard_normal((4000, 201)))
    assert 0.001 < np.mean(pca.spe(read(tmp_path / "new.npy")) > limits.spe) < 0.06


def test_bad_arguments():
    pca = PCA(2).fit(box())
    for level in (99, 0.01, 1, "high"):
        with pytest.raises(ValueError, match="'level'"):
            pca.limits(level)
    with pytest.raises(ValueError, match="at least 20"):
        pca.limits(normal=box()[:5])
    with pytest.raises(ValueError, match="'limits'"):
        pca.alarms(box(), 0.99)
    with pytest.raises(ValueError, match="'statistic'"):
        pca.shares(box(), "q")
    with pytest.raises(ValueError, match="NaN"):
        pca.alarms([[1, np.nan, 2]])
