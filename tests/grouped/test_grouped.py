"""Each key's model is that of a lone fit, and its verdicts are those of a lone monitor."""

import pickle
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_contract, assert_no_row, box, planted, reference, shared
from sklearn.base import clone

from eigenspace import PCA, GroupedPCA, IncrementalPCA, load
from eigenspace.grouped import groups as state

SIZES = {"a": 40, "b": 41, "c": 300, "d": 7, "e": 90}


def fleet(sizes=SIZES, d=6, seed=0):
    """Shuffled rows of machines that each have their own mean and covariance."""
    rng = np.random.default_rng(seed)
    parts = [planted(n, d, seed=i) * (1 + i) + 1e3 * i for i, n in enumerate(sizes.values())]
    order = rng.permutation(sum(sizes.values()))
    return np.vstack(parts)[order], np.repeat(list(sizes), list(sizes.values()))[order]


def assert_same(found, lone, atol=1e-9):
    assert_allclose(found.explained_variance_, lone.explained_variance_, atol, 1e-12)
    assert_allclose(found.explained_variance_ratio_, lone.explained_variance_ratio_, atol=atol)
    assert_allclose(found.components_, lone.components_, atol=1e3 * atol)
    assert_allclose(found.mean_, lone.mean_, 1e-13, 1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"scale": True, "ddof": 0}, {"whiten": True}, {"preprocess": ["l2"], "scale": True}],
)
@pytest.mark.parametrize("count", [2, None])
def test_each_key_has_the_model_of_a_lone_fit(options, count):
    X, keys = fleet()
    grouped = GroupedPCA(count, **options)
    scores = grouped.fit_transform(X, groups=keys)
    assert set(grouped.models_) == set(SIZES)
    for index, key in enumerate(grouped.keys_):
        lone = PCA(count, **options).fit(rows := X[keys == key])
        assert_same(grouped.models_[key], lone)
        assert_allclose(grouped.components_[index], lone.components_, atol=1e-6)
        assert_allclose(scores[keys == key], lone.transform(rows), atol=1e-6)
        assert_allclose(grouped.models_[key].transform(rows), lone.transform(rows), atol=1e-6)


@pytest.mark.parametrize("spectrum", ["graded", "rank-deficient", "repeated"])
def test_hard_spectra_keep_the_contract(spectrum):
    hard = planted(200, 16, spectrum) + 5
    X, keys = np.vstack([hard, planted(200, 16)]), np.repeat([7, 8], 200)
    assert_contract(GroupedPCA().fit(X, groups=keys).models_[7], hard)


def test_closed_forms():
    """A large mean, a constant column, a timestamp, and fewer rows than columns."""
    parts = [box() + 1.7e9, box(half_widths=(3, 0, 1)), box(half_widths=(1e9, 2, 1)), box()[[0, 7]]]
    keys = np.repeat(range(4), list(map(len, parts)))
    found = GroupedPCA(ddof=0).fit(np.vstack(parts), groups=keys).explained_variance_
    assert_allclose(found, [[9, 4, 1], [9, 1, 0], [1e18, 4, 1], [14, 0, 0]], 1e-9)


@pytest.mark.parametrize("half_life", [None, 25])
def test_batches_merges_and_files_do_not_matter(half_life, tmp_path):
    (X, keys), weights = fleet(), np.arange(478) % 3
    online = GroupedPCA(3, half_life=half_life)
    for rows in np.split(np.arange(478), [1, 2, 50, 300]):
        online.partial_fit(X[rows], groups=keys[rows], sample_weight=weights[rows])
        online.save(tmp_path / "m.npz")
        online = pickle.loads(pickle.dumps(load(tmp_path / "m.npz")))
    for key in "abce":
        lone = IncrementalPCA(3, half_life=half_life)
        assert_same(online.models_[key], lone.fit(X[keys == key], None, weights[keys == key]))


def test_merging():
    X, keys = fleet()
    one, other = (GroupedPCA(3).fit(X[rows], groups=keys[rows]) for rows in np.s_[:5, 5:])
    merged = GroupedPCA(3).merge(one).merge(other)
    for key in SIZES:
        assert_same(merged.models_[key], PCA(3).fit(X[keys == key]))
    with pytest.raises(ValueError, match="differ in lags"):
        merged.merge(GroupedPCA(3, lags=1).fit(X, groups=keys))


def test_a_half_life_in_event_time():
    """The rows come in any order."""
    X, keys = fleet()
    hours = np.random.default_rng(1).uniform(0, 10, len(X))
    time = np.datetime64("2024-01-01") + (hours * 3.6e9).astype("timedelta64[us]")
    online = GroupedPCA(3, ddof=0, half_life=timedelta(hours=2))
    for rows in np.array_split(np.arange(len(X)), 4):
        online.partial_fit(X[rows], groups=keys[rows], time=time[rows])
    for key in SIZES:
        expected = reference(X[keys == key], 2 ** (hours[keys == key] / 2), ddof=0)[0][:3]
        assert_allclose(online.models_[key].explained_variance_, expected, 1e-8)
    with pytest.raises(ValueError, match="all rows of a model have a time"):
        online.partial_fit(X, groups=keys)


def test_lags_stay_within_a_key_and_cross_batches():
    X, keys = fleet(d=3)
    online = GroupedPCA(4, lags=2)
    for rows in np.array_split(np.arange(len(X)), 200):
        online.partial_fit(X[rows], groups=keys[rows])
    scores, own = online.transform(X, keys), X[keys == "e"]
    lone = PCA(4).fit(lagged := np.hstack([own[2:], own[1:-1], own[:-2]]))
    assert_same(online.models_["e"], lone)
    assert np.isnan(scores[keys == "e"][:2]).all()
    assert_allclose(scores[keys == "e"][2:], lone.transform(lagged), atol=1e-7)
    assert online.models_["e"].feature_names_in_[3] == "column_1[t-1]"


def test_a_saved_model_holds_no_row(tmp_path):
    X, keys = fleet()
    GroupedPCA(2).fit(X, groups=keys).save(tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        assert_no_row([file[name] for name in file if file[name].dtype == float], X)
    GroupedPCA(2, lags=1).fit(X, groups=keys).save(tmp_path / "m.npz")
    assert not [name for name in np.load(tmp_path / "m.npz") if "recent" in name]


def test_new_and_short_keys_never_borrow_a_model():
    X, keys = fleet(SIZES | {"f": 2})
    grouped, new = GroupedPCA(2).fit(X, groups=keys), ["a", "f", "z"]
    with pytest.warns(UserWarning, match="2 rows have a key that is unknown or has too few"):
        scores = grouped.transform(X[:3], new)
    assert_array_equal(np.isnan(scores[:, 0]), [False, True, True])
    assert grouped.verdicts(X[:3], new)["verdict"][1:].to_list() == ["too few rows", "unknown key"]
    assert grouped.alarms(X[:3], new)[1:].all()
    for key, why in {"f": "too few rows", "z": "unknown"}.items():
        assert key not in grouped.models_
        with pytest.raises(KeyError, match=why):
            grouped.models_[key]
    with pytest.raises(ValueError, match="Pass the keys"):
        grouped.transform(X)


@pytest.mark.parametrize("count", [2, 5, None])
def test_verdicts_are_those_of_a_lone_model(count):
    X, keys = fleet(SIZES | {"d": 12})
    new = X + np.random.default_rng(1).normal(0, 0.8, X.shape)
    grouped = GroupedPCA(count, scale=True).fit(X, groups=keys)
    table = grouped.verdicts(new, keys)
    for key in SIZES:
        lone, own = PCA(count, scale=True).fit(X[keys == key]), table.filter(keys == key)
        rows, limits = new[keys == key], lone.limits()
        assert_allclose(own["t2"], lone.t2(rows), 1e-7)
        assert_allclose(own["spe"], lone.spe(rows), 1e-7)
        assert_allclose(own.select("t2_limit", "spe_limit").row(0), limits[:2], 1e-7)
        assert_array_equal(own["verdict"] == "alarm", lone.alarms(rows))
        by_spe = own["over"].is_in(["spe", "both"]).fill_null(False).to_numpy()
        worst = np.where(by_spe, *(lone.shares(rows, name).argmax(1) for name in ("spe", "t2")))
        for text, column in zip(own["suspects"], worst, strict=True):
            assert text is None or text.startswith(f"column_{column + 1} ")


def test_missing_and_infinite_values():
    X, keys = fleet()
    grouped, rows = GroupedPCA(2).fit(X, groups=keys), np.tile(X[keys == "a"].mean(0), (4, 1))
    rows[0, 1], rows[1, 2], rows[2, :2] = np.nan, np.inf, (np.nan, 50)
    verdicts = grouped.verdicts(rows, ["a", "a", "a", None])["verdict"]
    assert verdicts.to_list() == ["incomplete", "alarm", "alarm", "unknown key"]
    X[9, 3] = np.nan
    before = grouped.n_samples_
    with pytest.raises(ValueError, match=r"NaN .* row 9, column 3"):
        grouped.partial_fit(X, groups=keys)
    assert_array_equal(grouped.n_samples_, before)
    assert GroupedPCA(2, missing="drop").fit(X, groups=keys).n_samples_.sum() == 477


def test_the_run_rule_counts_within_a_key_and_across_batches():
    X, keys = fleet()
    grouped = GroupedPCA(2).fit(X, groups=keys)
    over = pd.Series(grouped.alarms(X, keys, level=0.7))
    expected = over.groupby(keys).transform(lambda own: own.rolling(5, 1).sum() >= 3)
    assert_array_equal(grouped.alarms(X, keys, level=0.7, rule=(3, 5)), expected)
    parts = [
        grouped.monitor(X[rows], keys[rows], level=0.7, rule="3/5", learn="none")
        for rows in np.split(np.arange(478), [1, 3, 10, 20, 400])
    ]
    verdicts = pl.concat(parts)["verdict"]
    assert_array_equal(verdicts == "alarm", expected)
    assert_array_equal(verdicts == "warning", over & ~expected)
    lone, own = PCA(2).fit(X[keys == "c"]), keys == "c"
    assert_array_equal(lone.alarms(X[own], lone.limits(0.7), rule=(3, 5)), expected[own])


def test_a_monitor_learns_new_keys_and_only_normal_rows():
    X, keys = fleet()
    grouped = GroupedPCA(2).fit(X, groups=keys)
    rows, new = planted(100, 6), ["new"] * 100
    assert set(grouped.monitor(rows, new)["verdict"]) == {"too few rows"}
    for _ in range(3):
        assert set(grouped.monitor(rows + 30, new)["verdict"]) == {"alarm"}
    assert grouped.models_["new"].n_samples_seen_ == 100
    grouped.monitor(rows + 30, new, learn="all")
    assert grouped.models_["new"].n_samples_seen_ == 200


def test_calibrated_limits_are_saved(tmp_path):
    X, keys = fleet()
    normal = X + np.random.default_rng(1).standard_t(3, X.shape)
    GroupedPCA(2).fit(X, groups=keys).calibrate(normal, keys, level=0.9).save(tmp_path / "m.npz")
    lone = PCA(2).fit(X[keys == "c"]).calibrate(normal[keys == "c"], level=0.9)
    found = load(tmp_path / "m.npz").verdicts(X[:1], ["c"]).select("t2_limit", "spe_limit").row(0)
    expected = [
        np.quantile(f(normal[keys == "c"]), 0.9, method="weibull") for f in (lone.t2, lone.spe)
    ]
    assert_allclose(found, expected)
    lone.save(tmp_path / "m.npz")
    assert_allclose(load(tmp_path / "m.npz").limits()[:3], [*expected, 0.9])
    assert "quantiles" not in lone.truncate(1).limits().method + lone.fit(X).limits().method
    with pytest.raises(ValueError, match="those of its fit"):
        GroupedPCA(2).fit(X, groups=keys).calibrate(X, keys)


def test_idle_keys_expire_and_keys_have_a_limit(monkeypatch):
    X, online = planted(30, 3), GroupedPCA(1, expire_after=40)
    for key in "abb":
        online.partial_fit(X, groups=[key] * 30)
    assert online.keys_ == ["b"]
    timed = GroupedPCA(1, expire_after=5).fit(X, groups=[*"abc" * 10], time=[0, 6, 10] * 10)
    assert timed.keys_ == ["b", "c"]
    monkeypatch.setattr(state, "MOST_KEYS", 20)
    with pytest.raises(ValueError, match="over 20 keys"):
        online.partial_fit(X, groups=range(30))
    assert online.keys_ == ["b"]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, lambda d: pl.DataFrame(d).to_arrow()])
def test_a_column_of_a_frame_holds_the_keys(kind):
    X, keys = fleet()
    frame = kind({"unit": keys, **dict(zip("uvwxyz", X.T, strict=True))})
    grouped = clone(GroupedPCA(2)).fit(frame, groups="unit")
    assert list(grouped.feature_names_in_) == list("uvwxyz")
    assert_allclose(grouped.transform(frame), GroupedPCA(2).fit_transform(X, groups=keys))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1] * 7}, "7 values for at least 8 rows"),
        ({"groups": [1] * 9}, "9 values for 8 rows"),
        ({"groups": [1, None] * 4}, "Row 1 .* has no key"),
        ({"groups": [1, "a"] * 4}, "one column of one type"),
        ({"groups": "unit"}, "no column 'unit'"),
        ({"groups": [1] * 8, "sample_weight": [0.5] * 8}, "whole numbers"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        GroupedPCA(1).fit(box(1), **arguments)


@pytest.mark.parametrize("fault", ["01", "04"])
def test_twenty_tennessee_eastman_units(fault):
    """Each unit has its own operating point and gains, and keeps learning while it is judged."""
    rng, units = np.random.default_rng(0), np.arange(20)
    train = np.loadtxt(shared("tep_d00.dat")).T
    gains, shifts = rng.uniform(0.5, 2, (20, 52)), rng.normal(0, 5, (20, 52)) * train.std(0)

    def verdicts(name):
        grouped = GroupedPCA(11, scale=True).fit(*spread(train)[:1], groups=spread(train)[1])
        batches = np.split(np.loadtxt(shared(f"tep_d{name}_te.dat")), 48)
        found = pl.concat(grouped.monitor(*spread(rows), rule="5/6") for rows in batches)
        return (found["verdict"] == "alarm").to_numpy().reshape(960, 20)

    def spread(rows):
        return (rows[:, None] * gains + shifts).reshape(-1, 52), np.tile(units, len(rows))

    faulty, normal = verdicts(fault), verdicts("00")
    assert min(faulty[160:].mean(), faulty[-100:].mean()) > 0.97
    assert max(faulty[:160].mean(), normal.mean()) < 0.02


def two_units(seed=0):
    rows = np.random.default_rng(seed).standard_normal((400, 4)) * [5, 3, 1, 0.5]
    return rows, np.array(["a", "b"] * 200)


@pytest.mark.parametrize(
    ("first", "second"),
    [([0.0, -0.0], [0, 0]), (["7.0", "7"], [7, 7]), (["true", "TRUE"], [True, True])],
)
def test_spellings_of_one_value_are_one_key(first, second):
    X, _ = two_units()
    model = GroupedPCA(2).fit(X, groups=first * 200).partial_fit(X, groups=second * 200)
    assert model.n_samples_.tolist() == [800]


def test_nan_is_no_key():
    model = GroupedPCA(2, missing="drop").fit(
        two_units()[0], groups=pl.Series([1, np.nan] * 200, dtype=pl.Float64)
    )
    assert model.keys_ == [1]


def test_calibrated_limits_outlast_other_keys_and_a_merge_into_an_empty_model():
    (X, keys), (normal, _) = two_units(), two_units(1)
    whole = GroupedPCA(2).fit(X, groups=keys).calibrate(normal, keys)
    parts = GroupedPCA(2).fit(X, groups=keys)
    for key in "ab":
        parts.calibrate(normal[keys == key], keys[keys == key])
    for model in (parts, GroupedPCA(2).merge(whole)):
        assert_allclose(model.verdicts(X, keys)["spe_limit"], whole.verdicts(X, keys)["spe_limit"])


def test_calibrated_limits_go_when_the_units_change():
    (X, _), (normal, _) = two_units(), two_units(1)
    pca = IncrementalPCA(2).fit(X).calibrate(normal)
    expected = IncrementalPCA(2, scale=True).fit(X).limits().spe
    assert IncrementalPCA(2, scale=True).merge(pca).limits().spe == pytest.approx(expected)
    expected = IncrementalPCA(2, scale=True).fit(X).partial_fit(X).limits().spe
    assert pca.set_params(scale=True).partial_fit(X).limits().spe == pytest.approx(expected)


def test_rows_that_would_expire_at_once_are_refused():
    (X, keys), time = two_units(), np.arange(400.0)
    model = GroupedPCA(2, expire_after=1000).fit(X, groups=keys, time=1e12 + time)
    with pytest.raises(ValueError, match="units of the times"):
        model.partial_fit(X, groups=keys, time=time)
    assert model.n_samples_.tolist() == [200, 200]


def test_lags_follow_the_times():
    (X, keys), time = two_units(), np.random.default_rng(0).permutation(400)
    shuffled = GroupedPCA(2, lags=1).fit(X[time], groups=keys[time], time=time)
    in_order = GroupedPCA(2, lags=1).fit(X, groups=keys)
    assert_allclose(
        shuffled.models_["a"].components_, in_order.models_["a"].components_, atol=1e-10
    )
