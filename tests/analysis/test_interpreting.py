"""The tables for interpretation, against published figures and plain NumPy."""

import io

import array_api_strict
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from command import WINE, invoke, refusal, run
from reference import box, planted, shared

from eigenspace import PCA, IncrementalPCA, KernelPCA, read
from eigenspace.analysis import row_statistics
from eigenspace.analysis.columns import near_ties, varimax


def mixed(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, d)) @ (
        rng.standard_normal((d, d)) / np.arange(1, d + 1)[:, None]
    )


def test_factominer_decathlon():
    data = read(shared("decathlon.csv"), label=["Classement", "Points"])
    tables = PCA(5, scale=True, ddof=0).fit(data).report(data).tables
    sign = np.sign(tables.scores["Sebrle", "PC1"])
    np.testing.assert_allclose(tables.variance["variance"][:3], [3.272, 1.737, 1.405], atol=5e-4)
    for found, published in [
        (sign * tables.scores["Sebrle", "PC1"], 4.038),
        (tables.row_contributions["Sebrle", "PC1"], 12.158),
        (tables.row_cos2["Sebrle", "PC1"], 0.695),
        (sign * tables.correlations["100m", "PC1"], -0.775),
        (tables.contributions["100m", "PC1"], 18.344),
        (sign * tables.supplementary["Points", "PC1"], 0.956),
        (sign * tables.categories["Competition=Decastar", "PC1"], -0.600),
        (sign * tables.categories["Competition=JO", "PC1"], 0.279),
    ]:
        assert found == pytest.approx(published, abs=5e-4)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"whiten": True, "ddof": 0}])
def test_tables_follow_their_definitions(options):
    X = mixed(200, 6) + 1e6
    pca = PCA(3, **options).fit(X)
    tables = pca.report(X).tables
    Z = (X - X.mean(axis=0)) / pca.scale_
    T = Z @ pca.components_.T
    correlations = np.corrcoef(X.T, T.T)[:6, 6:]
    residuals = ((Z - T @ pca.components_) ** 2).sum(axis=1)
    for table, expected in [
        (tables.correlations, correlations),
        (tables.cos2, correlations**2),
        (tables.loadings, pca.loadings_),
        (tables.contributions, 100 * pca.components_.T**2),
        (tables.scores, T),
        (tables.row_cos2, T**2 / (Z**2).sum(axis=1, keepdims=True)),
        (tables.row_contributions, 100 * T**2 / (T**2).sum(axis=0)),
        (tables.distances, np.c_[(T**2 / pca.explained_variance_).sum(axis=1), residuals]),
    ]:
        np.testing.assert_allclose(table, expected, atol=1e-7)
    assert tables.variance["PC3", "information_ratio"] == pytest.approx(pca.information_ratio(X))
    assert tables.variance["PC3", "reconstruction_error"] == pytest.approx(residuals.mean())


def test_unknown_variances_give_bounds_on_the_information_ratio():
    X = planted(300, 200)
    pca = PCA(4, svd_solver="krylov").fit(X)
    low, high = pca.report().analysis.information
    assert low[3] < pca.information_ratio(X) < high[3]
    assert "information_ratio_at_least" in pca.report().tables.variance.columns
    found = pca.report(X).tables.variance["PC4", "information_ratio"]
    assert found == pytest.approx(pca.information_ratio(X))


def test_labels_rest_on_all_rows_however_they_are_cut(monkeypatch):
    monkeypatch.setattr(row_statistics, "_BATCH_CELLS", 16 * 700)
    rng, X = np.random.default_rng(1), mixed(9000, 5)
    X[[17, 8001]] += [[0, 0, 0, 0, 40], [0, 0, 0, 60, 0]]
    group = np.where(X[:, 0] > 1, "high", rng.choice(["a", "b"], len(X)))
    extra = np.where(rng.random(len(X)) < 0.1, np.nan, X[:, 1] + 1.7e9)
    pca = PCA(2).fit(X)
    report = pca.report(X, {"group": group, "extra": extra})
    tables, T = report.tables, pd.DataFrame(pca.transform(X))
    means, sizes = T.groupby(group).mean().to_numpy(), T.groupby(group).size().to_numpy()[:, None]
    errors = np.sqrt(T.var(ddof=0).to_numpy() / sizes * (len(X) - sizes) / (len(X) - 1))
    assert tables.categories.rows == ["group=a", "group=b", "group=high"]
    np.testing.assert_allclose(tables.categories, means, atol=1e-12)
    np.testing.assert_allclose(tables.v_tests, means / errors, atol=1e-9)
    np.testing.assert_allclose(tables.eta2.values[0], (sizes * means**2).sum(0) / (T**2).sum())
    np.testing.assert_allclose(tables.supplementary.values[0], T.corrwith(pd.Series(extra - 1.7e9)))
    assert tables.outliers.rows[:2] == ["row 8001", "row 17"]
    unusual = report.analysis.unusual
    assert unusual.n_beyond == (tables.distances.values > unusual.limits[:2]).any(axis=1).sum()
    assert "an even sample of 3,000 of the 9,000 rows" in report.html
    monkeypatch.undo()
    assert pca.report(X).cloud.names == report.cloud.names


def test_a_weight_is_the_row_repeated():
    X, rng = mixed(60, 4), np.random.default_rng(2)
    weights, group, extra = rng.integers(0, 4, 60), rng.choice(["a", "b"], 60), rng.random(60)
    each = np.repeat(np.arange(60), weights)
    pca = PCA(3).fit(X, sample_weight=weights)
    weighted = pca.report(X, {"g": group, "x": extra}, sample_weight=weights).tables
    repeated = PCA(3).fit(X[each]).report(X[each], {"g": group[each], "x": extra[each]}).tables
    for name in ("variance", "correlations", "categories", "v_tests", "eta2", "supplementary"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-9)
    np.testing.assert_allclose(weighted.row_contributions.values.sum(axis=0), 100)


@pytest.mark.parametrize(
    "wrap", [scipy.sparse.csr_array, array_api_strict.asarray, pl.DataFrame, np.float32]
)
def test_every_kind_of_rows_gives_the_same_tables(wrap):
    X = mixed(80, 5)
    expected, data = PCA(2).fit(X).report(X).tables, wrap(X)
    for estimator in (PCA(2), IncrementalPCA(2)):
        tables = estimator.fit(data).report(data).tables
        np.testing.assert_allclose(tables.row_cos2, expected.row_cos2, atol=1e-4)


def test_varimax_finds_a_planted_simple_structure():
    rng = np.random.default_rng(3)
    simple = np.kron(np.eye(3), np.ones((4, 1))) * rng.uniform(0.8, 0.9, (12, 1)) * [3, 2, 1]
    turn = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    np.testing.assert_allclose(varimax(simple @ turn), simple, atol=1e-7)
    # The least simple structure is a stationary point too.
    np.testing.assert_allclose(
        np.sort(varimax(np.array([[1.0, 1], [1, -1]]))), [[0, 2**0.5]] * 2, atol=1e-12
    )


def test_no_rotation_beats_varimax():
    def criterion(loadings):
        return (loadings**2 / (loadings**2).sum(axis=1, keepdims=True)).var(axis=0).sum()

    pca = PCA(2, scale=True).fit(read(WINE))
    rotated, angles = pca.report().tables.varimax.values, np.linspace(0, np.pi / 2, 2000)
    turns = ([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in angles)
    assert criterion(rotated) >= max(criterion(pca.loadings_ @ turn) for turn in turns) - 1e-12
    np.testing.assert_allclose(rotated @ rotated.T, pca.loadings_ @ pca.loadings_.T, atol=1e-12)


def test_near_ties():
    assert near_ties(np.array([9, 4, 3.9, 3.8, 1, 0, 0]), 1000) == [range(1, 4)]
    assert near_ties(np.array([2, 1.9]), 1e6) == []
    assert near_ties(np.array([2, 1.999]), 1e12) == [range(2)]
    X = box(50, (3, 2, 2, 1))
    report = PCA(3).fit(X).report(X)
    assert report.tables.variance["near_tie"].tolist() == [0, 1, 1, 0]
    assert "The variances of PC2 and PC3 are too close" in str(report)


def test_kernel_tables_correlate_the_columns_with_the_scores():
    X = mixed(100, 4)
    model = KernelPCA(3, kernel="rbf").fit(X)
    tables = model.report(X).tables
    np.testing.assert_allclose(tables.correlations, np.corrcoef(X.T, model.transform(X).T)[:4, 4:])
    assert tables.names == ["variance", "correlations", "scores"]
    with pytest.raises(ValueError, match="needs a linear model"):
        _ = tables.loadings


def test_a_table_is_labelled_in_every_form():
    frame = pd.DataFrame(mixed(30, 3), [f"r{i}" for i in range(30)], ["a", "<b>", "c\x1b[2J"])
    tables = PCA(2).fit(frame).report(frame).tables
    table = tables.correlations
    assert table.to_pandas().loc["<b>", "PC2"] == table["<b>", "PC2"] == table["PC2"][1]
    assert table.to_polars().row(0) == ("a", *table.values[0])
    assert tables.scores.to_pandas().index.tolist() == frame.index.tolist()
    assert "<b>" not in table._repr_html_()
    assert "\x1b" not in str(table)
    with pytest.raises(KeyError, match="PC3"):
        table["PC3"]


def test_numeric_labels_are_read_as_the_table_is(tmp_path):
    X = mixed(40, 3).round(3)
    cells = [[f"{value}".replace(".", ",") for value in row] for row in X]
    cells[0][2], cells[1][2] = "NA", "-200"
    (path := tmp_path / "t.csv").write_text("\n".join(map(";".join, [["a", "b", "c"], *cells])))
    data = read(path, label="c", na=-200)
    pca = PCA().fit(data)
    expected = np.corrcoef(X[2:, 2], pca.transform(data)[2:, 0])[0, 1]
    assert pca.report(data).tables.supplementary["c", "PC1"] == pytest.approx(expected)


def test_the_command_gives_the_tables(tmp_path):
    model, folder = tmp_path / "m.npz", tmp_path / "tables"
    expected = PCA(3, scale=True).fit(read(WINE)).report(read(WINE)).tables
    run("fit", WINE, "--scale", "-k", 3, "-o", model, "--tables", folder)
    assert sorted(path.stem for path in folder.iterdir()) == sorted(expected.names)
    for name in expected.names:
        found = pd.read_csv(folder / f"{name}.csv", index_col=0, dtype={"rule": str})
        assert found.index.tolist() == getattr(expected, name).rows
        np.testing.assert_allclose(found, getattr(expected, name), atol=1e-9)
    printed = pl.read_csv(io.StringIO(run("show", model, "--table", "cos2").stdout))
    np.testing.assert_allclose(printed.drop("column"), expected.cos2, atol=1e-12)
    assert "needs the rows" in refusal("show", model, "--table", "categories")
    assert "new or empty folder" in refusal("show", model, "--tables", folder)
    assert invoke("show", model, "--table", "cos").exit_code == 2
