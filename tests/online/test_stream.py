"""Online PCA against the batch reference."""

import copy
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from command import run
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    SPECTRA,
    assert_contract,
    box,
    exact_variances,
    planted,
    reference,
    standardized,
)

from eigenspace import PCA, IncrementalPCA, load, read

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
both_modes = pytest.mark.parametrize("max_rank", [None, 8])


def streamed(X, size, *args, weights=None, read=False, **options):
    online = IncrementalPCA(*args, **options)
    for start in range(0, X.shape[0], size):
        rows = slice(start, start + size)
        online.partial_fit(X[rows], sample_weight=None if weights is None else weights[rows])
        if read:
            assert online.components_.shape[1] == X.shape[1]
    return online


def merged_at_random(X, weights, rng, **options):
    """Shuffled rows, cut into batches that go to several models, which merge as a random tree."""
    order = rng.permutation(len(X))
    models = [IncrementalPCA(**options) for _ in range(rng.integers(1, 6))]
    for rows in np.split(order, np.unique(rng.integers(1, len(X), rng.integers(0, 30)))):
        form = [np.asarray, scipy.sparse.csr_array][rng.integers(2)]
        models[rng.integers(len(models))].partial_fit(form(X[rows]), sample_weight=weights[rows])
    while len(models) > 1:
        other = models.pop(rng.integers(len(models)))
        models[rng.integers(len(models))].merge(other)
    return models[0]


def assert_same_model(online, batch):
    top = batch.explained_variance_[0]
    assert_allclose(online.explained_variance_, batch.explained_variance_, atol=1e-12 * top, rtol=0)
    assert_allclose(online.explained_variance_ratio_, batch.explained_variance_ratio_, atol=1e-12)
    assert_allclose(online.components_[:3], batch.components_[:3], atol=1e-7)
    assert_allclose(online.mean_, batch.mean_, rtol=1e-15, atol=1e-13)
    assert_allclose(online.scale_, batch.scale_, rtol=1e-12)
    assert online.noise_variance_ == pytest.approx(batch.noise_variance_, abs=1e-12 * top)


@seeded
@given(
    seed=st.integers(0, 2**16),
    spectrum=st.sampled_from(["decaying", "graded", "rank-deficient"]),
    offset=st.sampled_from([0, 50, 1.7e9]),
    scale=st.booleans(),
    max_rank=st.sampled_from([None, 24]),
)
def test_batching_order_and_merges_do_not_matter(seed, spectrum, offset, scale, max_rank):
    rng = np.random.default_rng(seed)
    X = planted(rng.integers(30, 400), rng.integers(6, 25), spectrum, rng) + offset
    weights = rng.integers(0, 4, len(X))
    online = merged_at_random(X, weights, rng, n_components=5, scale=scale, max_rank=max_rank)
    assert_same_model(online, PCA(5, scale=scale, svd_solver="full").fit(X, sample_weight=weights))
    values = reference(X, weights, scale=scale)[0]
    assert_allclose(online.explained_variance_, values[:5], atol=1e-12 * values[0], rtol=0)
    assert online.diagnostics_.error_bound == 0
    assert online.n_samples_seen_ == weights.sum()


@pytest.mark.parametrize("max_rank", [None, 12])
@pytest.mark.parametrize("size", [1, 700, 20_000])
@pytest.mark.parametrize("center", [True, False])
def test_loads_of_any_size(max_rank, size, center):
    X = (planted(9000, 12) + 2).astype("f4")
    online = streamed(X, size, 4, max_rank=max_rank, center=center)
    assert online.components_.dtype == np.float32
    online.partial_fit(X[:1].astype("f8"))
    assert_same_model(online, PCA(4, center=center).fit(np.vstack([X, X[:1]]).astype("f8")))


@pytest.mark.parametrize("max_rank", [None, 6])
@pytest.mark.parametrize("size", [1, 64])
def test_a_timestamp_costs_a_stream_no_accuracy(max_rank, size):
    X = np.column_stack([1.7e18 + 1e14 * np.arange(300), planted(300, 5)])
    online = streamed(X, size, max_rank=max_rank, read=True)
    assert_allclose(online.explained_variance_, PCA().fit(X).explained_variance_, rtol=1e-9)


@seeded
@given(
    seed=st.integers(0, 2**16),
    spectrum=st.sampled_from(list(SPECTRA)),
    scale=st.booleans(),
    center=st.booleans(),
)
def test_the_bound_holds_when_something_is_dropped(seed, spectrum, scale, center):
    rng = np.random.default_rng(seed)
    X = (planted(600, 40, spectrum, rng) + 0.2) * np.geomspace(1, 1000, 40)
    weights, options = rng.integers(1, 3, 600), {"scale": scale, "center": center}
    online = merged_at_random(X, weights, rng, n_components=3, max_rank=4, **options)
    values = reference(X, weights, **options)[0]
    shortfall, slack = values[:3] - online.explained_variance_, 1e-12 * values[0]
    assert (shortfall >= -slack).all()
    assert (shortfall <= online.diagnostics_.error_bound + slack).all()
    assert_allclose(online.explained_variance_ratio_, online.explained_variance_ / values.sum())
    assert_allclose(online.components_ @ online.components_.T, np.eye(3), atol=1e-10)


def test_scaled_columns_are_dropped_in_scaled_units():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 300))
    X[:, 20:] += 2 * rng.standard_normal((2000, 1))
    X[:, :20] *= 1000
    online = streamed(X, 50, 1, scale=True, max_rank=5)
    assert online.explained_variance_[0] == pytest.approx(reference(X, scale=True)[0][0], rel=1e-3)


def test_one_row_follows_the_four_steps():
    X, rank = planted(60, 10) + 3, 3
    online = IncrementalPCA(rank, max_rank=rank, ddof=0).partial_fit(X[:1])
    mean, basis, values, lost = X[0], np.empty((10, 0)), np.empty(0), 0
    for n, x in enumerate(X[1:], start=1):
        a = basis.T @ (x - mean)
        h = x - mean - basis @ a
        coordinates = np.append(a, np.linalg.norm(h))
        small = n / (n + 1) * np.diag(np.append(values, 0))
        small += n / (n + 1) ** 2 * np.outer(coordinates, coordinates)
        values, rotation = (part[..., ::-1] for part in np.linalg.eigh(small))
        lost += (n + 1) * values[rank:].sum()
        basis = (np.column_stack([basis, h / coordinates[-1]]) @ rotation)[:, :rank]
        values, mean = values[:rank], mean + (x - mean) / (n + 1)

        online.partial_fit([x])
        assert_allclose(online.explained_variance_[: len(values)], values, rtol=1e-10)
        overlap = online.components_[: len(values)] @ basis
        assert_allclose(np.abs(overlap), np.eye(len(values)), atol=1e-9)
        assert_allclose(online.mean_, mean)
        assert online.diagnostics_.error_bound == pytest.approx(lost / (n + 1))


def test_wide_rows_keep_guard_components_and_fit_is_exact():
    X = planted(500, 4200) + 1
    values = reference(X)[0]
    online = streamed(X, 50, 5)
    assert online.diagnostics_.solver == "low-rank"
    assert_allclose(online.explained_variance_, values[:5], rtol=5e-3)

    exact = IncrementalPCA(5).fit(X[:400])
    assert_contract(exact, X[:400])
    assert exact.diagnostics_.error_bound == 0
    shortfall = values[:5] - exact.partial_fit(X[400:]).explained_variance_
    assert 0 <= shortfall.min() <= shortfall.max() <= exact.diagnostics_.error_bound < 0.05


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
@pytest.mark.parametrize(("k", "max_rank"), [(None, None), (0.7, None), (None, 8), (3, 8)])
def test_fit_meets_the_batch_contract_and_goes_on(max_rank, options, k):
    X = planted(300, 8, "graded") + 1
    online = IncrementalPCA(k, max_rank=max_rank, **options).fit(X[:200])
    assert_contract(online, X[:200], **options)
    assert_same_model(online.partial_fit(X[200:]), PCA(k, **options).fit(X))


def decayed(X, frequencies, half_life):
    ages = frequencies.sum() - np.cumsum(frequencies)
    decays = 2.0 ** (-ages / half_life)
    weights = frequencies * decays
    return weights, (weights * decays).sum() / weights.sum()


@seeded
@given(
    size=st.sampled_from([1, 7, 100, 5000]),
    half_life=st.sampled_from([3, 40.5, 1e4]),
    max_rank=st.sampled_from([None, 6]),
    scale=st.booleans(),
    read=st.booleans(),
)
def test_forgetting_equals_a_weighted_batch_fit(size, half_life, max_rank, scale, read):
    n = 200 if size == 1 else 1500
    X = planted(n, 6) + np.linspace(1e6, 1e6 + 3, n)[:, None]
    frequencies = np.resize([1, 2, 0, 1], n)
    weights, ddof = decayed(X, frequencies, half_life)
    options = {"half_life": half_life, "max_rank": max_rank, "scale": scale}
    values = reference(X[::-1], weights[::-1], ddof=ddof, scale=scale)[0]
    for online in (
        streamed(X, size, weights=frequencies, read=read, **options),
        IncrementalPCA(**options).fit(X, sample_weight=frequencies),
    ):
        assert_allclose(online.explained_variance_, values, atol=1e-12 * values[0], rtol=0)
        assert_allclose(online.mean_, np.average(X, axis=0, weights=weights), rtol=1e-14)


def test_merged_streams_both_end_now():
    X, ones = planted(150, 4), np.ones(150)
    online = streamed(X[:100], 9, half_life=20).merge(streamed(X[100:], 9, half_life=20))
    weights = np.append(decayed(X, ones[:100], 20)[0], decayed(X, ones[:50], 20)[0])
    ddof = (weights**2).sum() / weights.sum()
    assert_allclose(online.explained_variance_, reference(X, weights, ddof=ddof)[0])


@pytest.mark.parametrize("max_rank", [None, 3])
def test_a_column_that_stopped_long_ago_is_constant(max_rank):
    X = planted(6000, 3)
    X[20:, 0] = 0.1
    online = streamed(X, 10, half_life=2, scale=True, max_rank=max_rank, read=True)
    assert online.explained_variance_.sum() == pytest.approx(2)
    assert online.scale_[0] == 1


@pytest.mark.parametrize("max_rank", [None, 1])
def test_signs_follow_a_turning_axis(tmp_path, max_rank):
    online = IncrementalPCA(1, half_life=4, max_rank=max_rank)
    for step, angle in enumerate(np.linspace(0, 2 * np.pi, 200)):
        axis = np.array([np.cos(angle), np.sin(angle)])
        assert online.partial_fit([axis, -axis]).components_[0] @ axis > 0.9
        if step == 100:
            online.save(tmp_path / "model.npz")
            online = load(tmp_path / "model.npz")


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"half_life": 900}])
def test_frequent_reads_follow_the_last_one_exactly(options):
    X = planted(3000, 200) + 5
    online = IncrementalPCA(4, **options).partial_fit(X[:2960])
    reasons = [online.partial_fit([row]).diagnostics_.reason for row in X[2960:]]
    assert sum("followed" in reason for reason in reasons) > 30
    expected = IncrementalPCA(4, **options).fit(X)
    assert_allclose(online.explained_variance_, expected.explained_variance_, rtol=1e-12)
    assert_allclose(np.abs(online.components_), np.abs(expected.components_), atol=1e-8)
    assert online.noise_variance_ == pytest.approx(expected.noise_variance_, rel=1e-11)


def test_following_does_not_miss_a_new_direction():
    X = np.pad(planted(3000, 200), [(0, 0), (0, 1)])
    X = np.vstack([X, np.zeros((6, 201)), 30 * np.eye(201)[-1] * [[1], [-1]]])
    online = IncrementalPCA(4).partial_fit(X[:3000])
    for start in range(3000, 3008, 2):
        values = online.partial_fit(X[start : start + 2]).explained_variance_
    assert_allclose(values, reference(X)[0][:4], rtol=1e-12)


@both_modes
def test_one_row_first(max_rank):
    online = IncrementalPCA(3, ddof=0, max_rank=max_rank).partial_fit(box()[:1])
    assert_array_equal(online.explained_variance_, np.zeros(3))
    assert_allclose(online.partial_fit(box()[1:]).explained_variance_, [9, 4, 1])
    assert_allclose(online.var_, [9, 4, 1])
    single = IncrementalPCA(2, scale=True, whiten=True, max_rank=max_rank).partial_fit([[1, 2, 3]])
    assert not single.transform([[4, 5, 6]]).any()


def test_an_early_batch_does_not_decide_the_axis():
    online = IncrementalPCA(1).partial_fit([[0, 3], [0, -3]])
    for _ in range(10):
        assert online.partial_fit([[2, 0], [-2, 0], [0, 1], [0, -1]]).n_components_ == 1
    assert_allclose(online.components_, [[1, 0]], atol=1e-15)


@both_modes
@pytest.mark.parametrize("size", [1, 64, 5000])
def test_the_caller_may_reuse_its_buffers(max_rank, size):
    X, online = planted(10_000, 6), IncrementalPCA(max_rank=max_rank)
    rows, weights = np.empty((size, 6)), np.empty(size)
    n = min(len(X) // size, 100) * size
    for start in range(0, n, size):
        rows[:], weights[:] = X[start : start + size], 2
        online.partial_fit(rows, sample_weight=weights)
        rows[:] = weights[:] = np.nan
    assert_same_model(online, PCA().fit(X[:n], sample_weight=2))


@both_modes
@pytest.mark.parametrize("half_life", [None, 70])
@pytest.mark.parametrize("how", ["file", "pickle", "copy"])
def test_a_stream_resumes_where_it_was(tmp_path, max_rank, half_life, how):
    X = pd.DataFrame(planted(300, 20) + 1.7e9).add_prefix("x")
    online = streamed(X[:101], 10, 3, max_rank=max_rank, half_life=half_life, scale=True)
    if how == "file":
        online.save(tmp_path / "model.npz")
        resumed = load(tmp_path / "model.npz")
    else:
        resumed = copy.copy(online) if how == "copy" else pickle.loads(pickle.dumps(online))
    assert resumed.get_params() == online.get_params()
    assert resumed.n_samples_seen_ == 101
    scores = [model.partial_fit(X[101:]).transform(X) for model in (online, resumed)]
    assert_allclose(*scores, atol=1e-13)
    assert resumed.diagnostics_.error_bound == pytest.approx(online.diagnostics_.error_bound)


@both_modes
def test_the_state_does_not_grow(tmp_path, max_rank):
    X, online, sizes = planted(4096, 20), IncrementalPCA(3, max_rank=max_rank), []
    for _ in range(4):
        for start in range(0, 4096, 16):
            online.partial_fit(X[start : start + 16])
        online.save(tmp_path / "model.npz")
        sizes.append([len(pickle.dumps(online)), (tmp_path / "model.npz").stat().st_size])
    assert_allclose(sizes[-1], sizes[0], atol=100)


@both_modes
@pytest.mark.parametrize("n_rows", [1, 450_000])
def test_a_bad_batch_is_refused_whole(max_rank, n_rows):
    good = pd.DataFrame(planted(50, 5)).add_prefix("x")
    online = IncrementalPCA(2, max_rank=max_rank).partial_fit(good)
    before = pickle.dumps(online)
    rows = pd.DataFrame(np.resize(good, (n_rows, 5)), columns=good.columns).astype({"x0": "f4"})
    for value, message in [(np.nan, f"NaN.* row {n_rows - 1}, column 'x3'"), (1e200, "too large")]:
        rows.iloc[-1, 3] = value
        with pytest.raises(ValueError, match=message):
            online.partial_fit(rows)
    with pytest.raises(ValueError, match="feature names should match"):
        online.partial_fit(good.iloc[:, ::-1])
    with pytest.raises(ValueError, match="feature names should match"):
        online.partial_fit(good.iloc[:, :4])
    with pytest.raises(ValueError, match="sample_weight"):
        online.partial_fit(good, sample_weight=-1)
    assert pickle.dumps(online) == before


def test_a_bad_first_batch_leaves_it_unfitted():
    online = IncrementalPCA()
    with pytest.raises(ValueError, match="NaN"):
        online.partial_fit([[1, np.nan]])
    assert online.partial_fit([[1, 2, 3]]).n_features_in_ == 3
    with pytest.raises(ValueError, match="X has 2 features"):
        online.partial_fit([[1, 2]])


def test_rows_with_gaps_can_be_dropped():
    X = planted(40, 3)
    X[[4, 9], 1] = np.nan
    online = streamed(X, 1, missing="drop")
    assert_same_model(online, PCA(missing="drop").fit(X))
    assert online.diagnostics_.missing.startswith("2 rows")
    with pytest.raises(ValueError, match="needs all rows at once"):
        IncrementalPCA(missing="impute").partial_fit(X)


TABLE = pd.DataFrame(planted(30, 4), columns=list("abcd"))


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (IncrementalPCA().fit(TABLE[["a", "b"]]), "4 columns and the other 2"),
        (IncrementalPCA().fit(TABLE[list("abdc")]), "'c' in one and 'd' in the other"),
        (IncrementalPCA(half_life=9).fit(TABLE), "half_life=9"),
        (IncrementalPCA(scale=True).fit(TABLE), "scale=True"),
        (IncrementalPCA(max_rank=2).fit(TABLE), "exact and the other low-rank"),
        (PCA().fit(TABLE), "PCA keeps no summary"),
    ],
)
def test_models_that_cannot_merge_say_why(other, reason):
    online = IncrementalPCA().fit(TABLE)
    with pytest.raises((ValueError, TypeError), match=reason):
        online.merge(other)
    assert online.n_samples_seen_ == 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rank": 0}, "'max_rank'"),
        ({"half_life": -1}, "'half_life'"),
        ({"n_components": 5}, "more than the 4 columns"),
        ({"n_components": 3, "max_rank": 2}, "more than the 2 directions"),
        ({"n_components": "mle", "max_rank": 2}, "whole spectrum"),
        ({"n_components": 0.9, "max_rank": 2}, "whole spectrum"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        IncrementalPCA(**options).partial_fit(TABLE)


def test_what_may_change_in_mid_stream():
    online = IncrementalPCA(1).partial_fit(TABLE[:9]).set_params(n_components=3, scale=True)
    assert_same_model(online.partial_fit(TABLE[9:]), PCA(3, scale=True).fit(TABLE))
    smaller = online.truncate(2).partial_fit(TABLE)
    assert (smaller.n_components_, smaller.n_samples_seen_, online.n_samples_seen_) == (2, 60, 30)
    with pytest.raises(ValueError, match="half_life cannot change"):
        online.set_params(half_life=5).partial_fit(TABLE)


def test_readers_on_other_threads_lose_no_rows():
    X, done = planted(3000, 5), threading.Event()
    online = IncrementalPCA(2).partial_fit(X[:5])

    def keep_reading():
        while not done.is_set():
            online.transform(X[:1])

    reader = threading.Thread(target=keep_reading)
    reader.start()
    for start in range(5, 3000, 5):
        online.partial_fit(X[start : start + 5])
    done.set()
    reader.join()
    Z = standardized(X)
    assert_allclose(online.explained_variance_, np.linalg.eigvalsh(Z.T @ Z)[:-3:-1])


def test_mle_counts_only_the_rows_that_are_remembered():
    X = np.random.default_rng(0).standard_normal((14_000, 20)) * np.r_[5, 4, 3, np.ones(17)]
    assert IncrementalPCA("mle", half_life=50).partial_fit(X).n_components_ == 3


def test_a_followed_read_knows_a_small_noise_variance():
    widths = np.repeat([30, 20, 0.15, 0.05], [1, 1, 24, 274])
    X = (np.random.default_rng(0).standard_normal((3000, 300)) * widths).astype("f4")
    online = IncrementalPCA(2).partial_fit(X[:2995])
    noise = [online.partial_fit(row[None]).noise_variance_ for row in X[2995:]]
    assert "followed" in online.diagnostics_.reason
    assert noise[-1] == pytest.approx(reference(X)[0][2:].mean(), rel=1e-6)


def test_a_column_that_wakes_after_fit_does_not_inflate_the_bound():
    X = planted(2000, 30)
    X[:, 0] *= np.repeat([0, 1e-6], 1000)
    online = IncrementalPCA(3, scale=True, max_rank=10).fit(X[:1000]).partial_fit(X[1000:])
    shortfall = reference(X, scale=True)[0][:3] - online.explained_variance_
    assert shortfall.max() <= online.diagnostics_.error_bound < 30


def test_fit_on_a_large_file_is_exact_with_forgetting(tmp_path):
    X = planted(120_000, 40)
    pd.DataFrame(X).add_prefix("x").to_parquet(tmp_path / "rows.parquet")
    weights, ddof = decayed(X, np.ones(len(X)), 5000)
    for max_rank in (None, 3):
        online = IncrementalPCA(3, max_rank=max_rank, half_life=5000)
        online.fit(read(tmp_path / "rows.parquet"))
        assert_contract(online, X, weights, ddof=ddof)


def test_all_components_of_a_wide_array():
    assert IncrementalPCA().fit(planted(300, 4100)).n_components_ == 300


def test_rows_without_weight_leave_no_attributes():
    assert not hasattr(IncrementalPCA().partial_fit(box(), sample_weight=0), "components_")


@pytest.mark.parametrize("scale", [False, True])
def test_long_rows_in_large_batches(scale):
    X = planted(450, 8000, "rank-deficient") + 0.3
    weights = np.resize([1, 0, 2], 450)
    online = streamed(X, 150, 4, weights=weights, scale=scale)
    assert_same_model(online, PCA(4, scale=scale).fit(X, sample_weight=weights))


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}, {"half_life": 30}])
@pytest.mark.parametrize("spectrum", ["decaying", "graded", "rank-deficient"])
@pytest.mark.parametrize("k", [3, None])
def test_a_few_wide_rows_give_the_model_of_the_whole_matrix(options, spectrum, k):
    X = planted(40, 300, spectrum) + 2
    X[:, 7] = 1.7e9 + 1e7 * np.arange(40) if options.get("scale") else 0.1
    online = IncrementalPCA(k, **options)
    for rows in np.split(X, [1, 2, 25]):
        online.partial_fit(rows).transform(rows)
    expected = IncrementalPCA(k, **options).fit(X)
    assert (online.diagnostics_.solver, online.diagnostics_.error_bound) == ("dual", 0)
    first = expected.explained_variance_[0]
    found = online.explained_variance_
    np.testing.assert_allclose(found, expected.explained_variance_, rtol=0, atol=1e-12 * first)
    np.testing.assert_allclose(
        abs(online.components_[:3]), abs(expected.components_[:3]), atol=1e-7
    )
    assert online.partial_fit(np.tile(X, (9, 1))).diagnostics_.solver == "covariance"


def test_a_timestamp_beside_a_few_wide_rows():
    X = np.random.default_rng(1).standard_normal((10, 300))
    X[:, 2] = (X[:, 2] + 170) * 1e16
    found = IncrementalPCA(9).partial_fit(X).explained_variance_
    np.testing.assert_allclose(found, exact_variances(X)[:9], rtol=1e-9)


def test_wide_noise_has_an_error_estimate_and_one_warning(tmp_path):
    X = np.random.default_rng(0).standard_normal((400, 4200))
    online, truth = streamed(X[:350], 50, 5), PCA(5).fit(X).explained_variance_
    with pytest.warns(UserWarning, match=r"about \d% too low.* max_rank"):
        online.transform(X)
    error = (truth - online.partial_fit(X[350:]).explained_variance_).max()
    assert error / 2 < online.diagnostics_.error_estimate < 2 * error
    assert_allclose(streamed(X, 50, 5, max_rank=400).explained_variance_, truth)
    np.save(tmp_path / "rows.npy", X)
    printed = run("update", tmp_path / "model.npz", tmp_path / "rows.npy", "-k", 5).stdout
    assert "too low, and need a larger --max-rank" in printed
    assert "likely by about" in printed


def test_strong_components_of_wide_rows_need_no_warning():
    X = np.random.default_rng(0).standard_normal((400, 4200)) + 30 * planted(400, 4200)
    online = streamed(X, 50, 3)
    error = (PCA(3).fit(X).explained_variance_ - online.explained_variance_).max()
    assert error / 3 < online.diagnostics_.error_estimate < 3 * error
