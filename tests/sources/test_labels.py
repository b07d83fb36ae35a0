"""The column labels and the index of pandas arguments are kept and checked."""

import pickle

import numpy as np
import pandas as pd
import pytest
from command import facts, run
from numpy.testing import assert_allclose
from reference import planted

from eigenspace import PCA, IncrementalPCA, KernelPCA, load, read

X = planted(30, 4)
LABELS = {
    "integers": (pd.Index([900, 902, 904, 906]), "902"),
    "floats": (pd.Index([1.0, 2.5, 3.0, 4.5]), "2.5"),
    "shuffled positions": (pd.Index([3, 2, 1, 0]), "2"),
    "dates": (pd.period_range("2020-01", periods=4, freq="M"), "2020-02"),
    "levels": (pd.MultiIndex.from_product([["open", "close"], [1, 2]]), "open / 2"),
    "default": (pd.RangeIndex(4), "column_2"),
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
def test_labels_are_kept_shown_and_checked(tmp_path, kind, labels):
    columns, second = LABELS[labels]
    train = pd.DataFrame(X, columns=columns)
    reordered, fitted = train.iloc[:, ::-1], kind(2).fit(train)
    fitted.save(tmp_path / "model.npz")
    for model in (fitted, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted))):
        with pytest.raises(ValueError, match=r"Column 0 of X is labelled.*X\[train.columns\]"):
            model.transform(reordered)
        assert_allclose(model.transform(reordered[train.columns]), model.transform(X))
        assert not hasattr(model, "feature_names_in_")
    assert fitted.report(train).tables.correlations.rows[1] == second


def test_other_labels_are_refused_and_no_labels_go_by_position():
    train = pd.DataFrame(X, columns=[900, 902, 904, 906])
    pca = PCA(2).fit(train)
    for other in ([902, 904, 906, 908], list("abcd")):
        with pytest.raises(ValueError, match="that of the fit was 900"):
            pca.transform(train.set_axis(other, axis=1))
    same = [train.rename(columns=float), train.rename(columns=str), pd.DataFrame(X)]
    for rows in same:
        assert_allclose(pca.transform(rows), PCA(2).fit(X).transform(train))


@pytest.mark.parametrize("labels", LABELS)
def test_streams_check_labels(labels):
    train = pd.DataFrame(X, columns=LABELS[labels][0])
    online = IncrementalPCA().partial_fit(train)
    with pytest.raises(ValueError, match="is labelled"):
        online.partial_fit(train.iloc[:, ::-1])
    with pytest.raises(ValueError, match="cannot be merged: column 0"):
        online.merge(IncrementalPCA().partial_fit(train.iloc[:, ::-1]))


def test_the_command_finds_labelled_columns_by_name(tmp_path):
    train = pd.DataFrame(X, columns=[900, 902, 904, 906])
    PCA(2).fit(train).save(tmp_path / "model.npz")
    train.rename(columns=str).iloc[:, ::-1].to_parquet(tmp_path / "rows.parquet")
    run("transform", tmp_path / "model.npz", tmp_path / "rows.parquet", "-o", tmp_path / "s.npy")
    assert_allclose(np.load(tmp_path / "s.npy"), PCA(2).fit_transform(X))


USES = {
    "fit": lambda rows, s: PCA(2).fit(rows, sample_weight=s).mean_,
    "fit_transform": lambda rows, s: PCA(2).fit_transform(rows, sample_weight=s),
    "stream fit": lambda rows, s: IncrementalPCA().fit(rows, sample_weight=s).mean_,
    "partial_fit": lambda rows, s: IncrementalPCA().partial_fit(rows, sample_weight=s).mean_,
    "score": lambda rows, s: PCA(2).fit(X).score(rows, sample_weight=s),
    "information": lambda rows, s: PCA(2).fit(X).information_ratio(rows, s),
    "report": lambda rows, s: tables(rows, sample_weight=s).row_contributions.values,
    "label": lambda rows, s: tables(rows, s).supplementary.values,
    "dict": lambda rows, s: tables(rows, {"a": s}).supplementary.values,
    "frame": lambda rows, s: tables(rows, pd.DataFrame({"a": s})).supplementary.values,
    "names": lambda rows, s: list(map(float, tables(rows, names=s).scores.rows)),
}


def tables(rows, *arguments, **options):
    return PCA(2).fit(X).report(rows, *arguments, **options).tables


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("index", [pd.RangeIndex(30), [f"s{i}" for i in range(30)]])
def test_an_index_in_another_order_is_refused(use, index):
    rows, values = pd.DataFrame(X, index), np.arange(1.0, 31)
    shuffled = pd.Series(values, index).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"differs from that of X.*\.loc\[X.index\]"):
        use(rows, shuffled)
    assert_allclose(use(rows, shuffled.loc[rows.index]), use(rows, values))


def test_an_index_that_only_counts_goes_by_position():
    weights = pd.Series(np.arange(1.0, 31))
    expected = np.average(X, axis=0, weights=weights)
    for rows in (X, pd.DataFrame(X, np.arange(30) * 2), pd.DataFrame(X).rename(index="s{}".format)):
        assert_allclose(PCA().fit(rows, sample_weight=weights).mean_, expected)
    with pytest.raises(ValueError, match="labels differs from that of names"):
        tables(X, weights[::-1], names=weights)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, KernelPCA])
def test_names_for_a_bare_matrix(kind, tmp_path):
    X, names = np.random.default_rng(0).random((30, 3)), ["cat", "dog", "eel"]
    scores = (fitted := kind(2)).fit_transform(X, feature_names=np.array(names))
    fitted.save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert list(model.feature_names_in_) == names
    np.testing.assert_allclose(model.transform(X), scores, atol=1e-9)  # and without a warning
    with pytest.raises(ValueError, match="labelled eel"):
        model.transform(pd.DataFrame(X, columns=names[::-1]))
    with pytest.raises(ValueError, match="2 distinct names for 3 columns"):
        kind(2).fit(X, feature_names=["a", "a", "b"])


def test_names_for_a_report_and_a_file(tmp_path):
    X, names = np.random.default_rng(0).random((30, 3)), ["cat", "dog", "eel"]
    assert list(PCA(2).fit(X).report(X, feature_names=names).tables.loadings.rows) == names
    np.save(path := tmp_path / "x.npy", X)
    pca = PCA(2).fit(read(path, feature_names=names, exclude="dog"))
    assert list(pca.feature_names_in_) == ["cat", "eel"]
    (tmp_path / "names.txt").write_text("cat\r\ndog\r\neel\r\n")
    assert facts("fit", path, "--feature-names", tmp_path / "names.txt")["columns"] == names
