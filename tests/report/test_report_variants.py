"""Reports on robust, rotated and sparse models; masked outliers; and error bars."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from command import WINE, refusal, run
from reference import shared
from test_plot import axes, drawn
from test_report import chart, factors, figures, said, titles, words

from eigenspace import PCA, RobustPCA, SparsePCA, TruncatedSVD, plot, read

OCTANE_OUTLIERS = {25, 26, 36, 37, 38, 39}


def rows_in(text):
    return set(map(int, re.findall(r"row (\d+)", text)))


@pytest.mark.parametrize("k", [2, None])
def test_masked_outliers_are_named(k):
    data = read(shared("octane.csv"), label="y")
    report = PCA(k).fit(data).report(data)
    found = said(report)
    assert rows_in(found["Masked outliers"] + found["Unusual rows"]) == OCTANE_OUTLIERS
    assert "RobustPCA" in found["Masked outliers"]
    assert "Gaussian" not in found["Unusual rows"]
    dots, _, limit = chart(report.html, "Robust outlier map")["marks"]
    assert set(np.flatnonzero(dots["at"][1] > 3 * limit["value"]) + 1) == OCTANE_OUTLIERS


@pytest.mark.parametrize("name", ["USArrests.csv", "decathlon.csv", "penguins.csv", None])
def test_ordinary_data_has_no_masked_outliers(name):
    data = read(shared(name) if name else WINE)
    assert "Masked outliers" not in said(PCA(scale=True, missing="drop").fit(data).report(data))


def test_rows_that_change_after_the_report_do_not_enter_it():
    X = np.random.default_rng(0).normal(0, [5, 3, 1, 1, 1], (200, 5))
    X[:30, 4] += 25
    pca = PCA(2).fit(X)
    assert "finds 30 rows" in said(pca.report(X))["Masked outliers"]
    report = pca.report(X)
    X[:] = X[::-1].copy()
    assert "Masked outliers" not in said(report)


def test_a_robust_report_has_the_models_own_distances():
    data = read(shared("octane.csv"), label="y")
    model = RobustPCA(2).fit(data)
    report = model.report(data)
    dots, across, up = chart(report.html, "Robust outlier map")["marks"]
    np.testing.assert_allclose(np.square(dots["at"]), [model.t2(data), model.spe(data)])
    np.testing.assert_allclose(np.square([across["value"], up["value"]]), model.limits()[:2])
    np.testing.assert_allclose(report.tables.variance["variance"][:2], model.explained_variance_)
    assert rows_in(said(report)["Unusual rows"]) == OCTANE_OUTLIERS
    assert "6 bad leverage points" in said(report)["Unusual rows"]
    assert "other ones" not in said(report)["The data"]
    ax = drawn(plot.outlier_map(report, color_by="kind of row", ax=axes()))
    assert [t.get_text() for t in ax.get_legend().get_texts()] == ["regular", "bad leverage"]


FACTORS = {
    "varimax": lambda X: PCA(3, scale=True).fit(X).rotate(),
    "promax": lambda X: PCA(3, scale=True).fit(X).rotate("promax"),
    "robust oblimin": lambda X: RobustPCA(3, scale=True).fit(X).rotate("oblimin"),
    "sparse": lambda X: SparsePCA(3, n_nonzero=4, scale=True).fit(X),
}


@pytest.mark.parametrize("name", FACTORS)
def test_factors_show_their_own_scores_and_loadings(name):
    X = pd.read_csv(WINE).drop(columns="cultivar")
    model = FACTORS[name](X)
    report, scores = model.report(X), np.asarray(model.transform(X))
    tables, prefix = report.tables, "SPC" if name == "sparse" else "RC"
    loadings = model.components_.T * (scores.std(axis=0, ddof=1) if name == "sparse" else 1)
    assert tables.scores.columns == [f"{prefix}{i}" for i in (1, 2, 3)]
    np.testing.assert_allclose(tables.scores, scores, atol=1e-12)
    np.testing.assert_allclose(chart(report.html, "Score plot")["marks"][0]["at"], scores.T)
    np.testing.assert_allclose(tables.pattern, loadings, atol=1e-12)
    np.testing.assert_allclose(tables.variance["share_%"], 100 * model.explained_variance_ratio_)
    if "robust" not in name:  # whose correlations are those of the clean rows
        both = np.corrcoef(X.T, scores.T)
        np.testing.assert_allclose(tables.correlations, both[:13, 13:], atol=1e-12)
        np.testing.assert_allclose(tables.component_correlations, both[13:, 13:], atol=1e-12)
    assert "other ones" not in str(report)
    assert not re.search(r"\bPC\d", words(report.html))
    assert ("Correlation circle" in titles(report.html)) == (name == "varimax")
    assert ("before their rotation" in words(report.html)) == (name != "sparse")
    widths = [bar.get_width() for bar in plot.loadings(model, components=2, ax=axes()).patches]
    own = loadings[:, 1]
    np.testing.assert_allclose(widths, np.sort(own[own != 0])[::-1])
    for table in tables.names:
        assert len(getattr(tables, table).rows)
    assert set(model.report().tables.names) < set(tables.names)


@pytest.mark.parametrize(
    ("model", "d"),
    [
        (SparsePCA(3, alpha=8), 6),
        (SparsePCA(2, n_nonzero=3), 1200),
        (SparsePCA(1, n_nonzero=1), 2),
        (SparsePCA(), 3),
        (RobustPCA(), 3),
        (TruncatedSVD(2), 8),
    ],
)
def test_awkward_variants(model, d):
    X = factors(60, d)
    report = model.fit(X).report(X, np.arange(60) % 2)
    assert len(figures(report.html)["cloud"]["names"]) == 60
    assert not re.search(r"\b(nan|inf|None)\b|other ones", words(report.html.replace("<", " <")))


def test_the_command_explains_a_rotation(tmp_path):
    model, page = tmp_path / "m.npz", tmp_path / "r.html"
    options = ["--scale", "-k", 3, "--rotate", "promax", "-o", model, "--report", page]
    run("fit", WINE, *options, "--tables", tmp_path / "tables")
    assert "Rotated principal components of wine.csv" in words(page.read_text("utf-8"))
    shown = pd.read_csv(io.StringIO(run("show", model, "--table", "structure").stdout), index_col=0)
    wanted = PCA(3, scale=True).fit(read(WINE)).rotate("promax").structure_
    np.testing.assert_allclose(shown, wanted, atol=1e-9)
    assert (tmp_path / "tables" / "component_correlations.csv").exists()
    assert "It has variance, loadings, pattern" in refusal("show", model, "--table", "varimax")
    assert "rotated or a sparse" in refusal("fit", WINE, "--table", "pattern")


def test_error_bars_are_norths_and_the_bootstraps():
    X = factors(d=6)
    pca = PCA(2).fit(X)
    report = pca.report(X)
    low, high = chart(report.html, "Scree plot")["marks"][0]["intervals"]
    errors = 100 * pca.north_errors() / pca.explained_variance_ * pca.explained_variance_ratio_
    np.testing.assert_allclose((high - low) / 2, errors)
    ends = np.stack(pca.bootstrap(X).loadings, axis=2)[np.argsort(-pca.loadings_[:, 0]), 0]
    lines = [own.get_segments() for own in plot.loadings(report, ax=axes()).collections]
    np.testing.assert_allclose([line[:, 0] for own in lines for line in own], ends)
    assert str(pca.adequacy(X)) in words(report.html)
    assert chart(pca.report(X[:100]).html, "PC1")["marks"][0]["intervals"] is None
