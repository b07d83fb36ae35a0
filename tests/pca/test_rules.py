"""The rules that choose the number of components."""

import numpy as np
import pytest
import scipy.sparse
from command import WINE, facts, refusal, run
from reference import SOLVERS, box, reference, standardized
from sklearn.datasets import load_wine

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, read
from eigenspace.pca.rules import chance_values

RULES = ["parallel", "gavish-donoho", "kaiser"]
noise_rules = pytest.mark.parametrize("rule", RULES[:2])


def signal(n, d, rank, seed=0, strength=3):
    """White noise, and `rank` directions each well above what that reaches."""
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.standard_normal((d, max(rank, 1))))[0].T[:rank]
    deviations = np.linspace(1.3, 1, rank) * strength * (1 + (d / n) ** 0.5)
    return rng.standard_normal((n, d)) + rng.standard_normal((n, rank)) * deviations @ directions


def opinions(pca):
    return {opinion.rule: opinion for opinion in pca.how_many().opinions}


@noise_rules
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "d", "rank"), [(300, 20, 3), (600, 150, 8), (40, 900, 4)])
def test_a_planted_rank_is_found(rule, scale, n, d, rank):
    fits = (PCA(rule, scale=scale).fit(signal(n, d, rank, seed, 2.5)) for seed in range(20))
    assert sum(pca.n_components_ == rank for pca in fits) >= 18


@noise_rules
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "d"), [(150, 4), (600, 150), (40, 900)])
def test_noise_is_called_noise(rule, scale, n, d):
    with pytest.warns(UserWarning, match="no component stands out from noise"):
        fits = [PCA(rule, scale=scale).fit(signal(n, d, 0, seed)) for seed in range(20)]
    empty = [pca for pca in fits if not pca.n_components_]
    assert len(empty) >= 18
    assert "stands out from noise" in empty[0].diagnostics_.reason
    assert empty[0].transform(np.ones((2, d))).shape == (2, 0)


def test_unrelated_columns_of_unequal_size_are_noise_to_horn():
    sizes = np.append([30, 10], np.geomspace(3, 1, 98))
    found = [PCA().fit(signal(500, 100, 0, seed) * sizes).how_many() for seed in range(20)]
    assert sum(advice.only_noise for advice in found) >= 18


@pytest.mark.parametrize(
    ("n", "variances"),
    [
        (60, np.ones(5)),
        (8, np.geomspace(9, 1, 30)),
        (400, np.ones(100)),
        (30, np.ones(400)),
        (400, np.geomspace(20, 1, 100)),
        (60, np.append([90, 30], np.ones(200))),
    ],
)
def test_chance_is_what_drawn_noise_reaches(n, variances):
    rng = np.random.default_rng(1)
    draws = (standardized(rng.standard_normal((n, len(variances))), scale=True) for _ in range(300))
    values = [np.linalg.svd(Z * variances**0.5, compute_uv=False)[:5] ** 2 for Z in draws]
    ratios = chance_values(variances, n - 1)[:5] / np.percentile(values, 95, axis=0)
    assert (ratios > 0.97).all()
    assert (ratios < 1.06).all()


@pytest.mark.parametrize(("n", "d", "omega"), [(101, 100, 2.858), (201, 100, 2.171)])
def test_gavish_and_donohos_coefficients(n, d, omega):
    X = signal(n, d, 2)
    threshold = opinions(PCA().fit(X))["gavish-donoho"].thresholds[0]
    assert threshold**0.5 / np.median(reference(X)[0] ** 0.5) == pytest.approx(omega, abs=2e-3)


def test_gavish_donoho_without_the_median():
    X = signal(1500, 1100, 5)
    assert PCA("gavish-donoho").fit(X).n_components_ == 5


def test_kaiser():
    assert PCA("kaiser", scale=True).fit(load_wine().data).n_components_ == 3
    assert PCA("kaiser").fit(box(half_widths=(3, 2.5, 1, 1))).n_components_ == 2
    with pytest.warns(UserWarning, match="none was kept"):  # a tie is not left to rounding
        assert PCA("kaiser", scale=True).fit(box()).n_components_ == 0


@pytest.mark.parametrize("rule", RULES)
def test_every_door_agrees(rule, tmp_path):
    X = signal(400, 30, 4)
    np.save(tmp_path / "x.npy", X)
    text = "\n".join(",".join(map(str, row)) for row in X)
    found = [PCA(rule, svd_solver=solver).fit(X) for solver in SOLVERS]
    found += [PCA(rule).fit(rows) for rows in (scipy.sparse.csr_array(X), X.astype("f"), X * 1e99)]
    found += [PCA(rule).fit(read(tmp_path / "x.npy")), PCA(rule).fit(np.c_[X, np.ones(400)])]
    for options in ({}, {"max_rank": 12}, {"half_life": 300}):
        found += [IncrementalPCA(rule, **options).partial_fit(X[:1]).partial_fit(X[1:])]
        found += [IncrementalPCA(rule, **options).fit(X)]
    found[0].save(tmp_path / "model.npz")
    assert {pca.n_components_ for pca in [*found, load(tmp_path / "model.npz")]} == {4}
    assert facts("fit", "-", "-k", rule, input=text)["n_components"] == 4
    assert facts("update", tmp_path / "new.npz", "-k", rule, input=text)["n_components"] == 4


def test_a_weight_is_a_repeated_row():
    X, weights = signal(50, 6, 2), np.arange(50) % 3 + 1
    weighted = opinions(PCA().fit(X, sample_weight=weights))["parallel"]
    repeated = opinions(PCA().fit(np.repeat(X, weights, axis=0)))["parallel"]
    np.testing.assert_allclose(weighted.thresholds, repeated.thresholds)


@pytest.mark.parametrize("solver", SOLVERS)
def test_rounding_is_no_signal(solver):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 3)) @ rng.standard_normal((3, 40))
    for rows in (X, X.astype("f")):
        assert PCA("gavish-donoho", svd_solver=solver).fit(rows).n_components_ == 3


def test_a_column_in_huge_units_makes_no_component_null():
    X = signal(500, 60, 3) * np.append(1e9, np.ones(59))
    assert PCA("gavish-donoho").fit(X).n_components_ == 4
    assert PCA().fit(X).how_many().recommended.n_components == 4


def test_a_timestamp_does_not_end_parallel_analysis():
    for seed in range(5):
        X = np.c_[1.7e9 + 60 * np.arange(300), signal(300, 20, 2, seed)]
        assert PCA("parallel").fit(X).n_components_ == 3


@pytest.mark.parametrize("rank", [0, 2])
def test_advice_takes_no_wild_value_for_a_component(rank):
    X = signal(400, 40, rank)
    X[7, 9] = 30
    pca = PCA().fit(X)
    assert opinions(pca)["gavish-donoho"].n_components == rank + 1
    assert pca.how_many().recommended.n_components == rank


def test_advice_calls_no_variance_no_noise():
    X = signal(200, 2, 0)
    assert PCA().fit(np.c_[X, X]).how_many().reason == "Keep 2: no variance is left for another."
    assert "no second direction" in PCA().fit(X[:, :1]).how_many().reason


def test_a_low_rank_stream_says_when_it_keeps_too_few():
    online = IncrementalPCA("parallel", max_rank=3).partial_fit(signal(400, 60, 6))
    assert online.n_components_ == 3
    assert "larger max_rank" in online.diagnostics_.reason


def test_advice():
    advice = PCA(1, scale=True).fit(load_wine().data).how_many()
    counts = {opinion.rule: opinion.n_components for opinion in advice.opinions}
    assert counts == {"parallel": 3, "gavish-donoho": 3, "kaiser": 3, "mle": 12, "0.9": 8}
    assert str(advice).endswith(advice.reason)
    assert advice.reason.startswith("Keep 3")


def test_advice_sees_weak_components_behind_a_strong_one():
    X = signal(2000, 30, 3) + np.random.default_rng(5).standard_normal((2000, 1)) * 8
    advice = PCA().fit(X).how_many()
    assert advice.opinions[0].n_components == 1
    assert (advice.recommended.rule, advice.recommended.n_components) == ("gavish-donoho", 4)


def test_advice_admits_what_it_has_not_seen():
    advice = PCA(2, svd_solver="krylov").fit(signal(800, 400, 6)).how_many()
    assert advice.recommended.at_least
    assert "at least 2" in advice.reason


@pytest.mark.parametrize("X", [np.ones((5, 3)), [[1.0], [2], [4]], [[1.0, 2, 3], [2, 0, 1]]])
def test_advice_on_next_to_nothing(X):
    assert PCA().fit(X).how_many().only_noise


def test_the_command_says_that_noise_is_noise(tmp_path):
    np.save(tmp_path / "noise.npy", signal(300, 10, 0))
    arguments = ("fit", tmp_path / "noise.npy", "-k", "parallel", "-o", tmp_path / "model.npz")
    assert "No component stands out from noise" in run(*arguments).stdout
    assert "from noise" in facts("show", tmp_path / "model.npz")["advice"]
    assert "no components" in refusal("transform", tmp_path / "model.npz", tmp_path / "noise.npy")


def test_refusals():
    assert "'gavish-donoho'" in refusal("fit", WINE, "-k", "horn")
    assert "a count" in refusal("fit", WINE, "-k", "parallel", "--kernel", "rbf")
    with pytest.raises(ValueError, match="a count from 1"):
        KernelPCA("kaiser").fit(box())
