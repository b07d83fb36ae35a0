"""The figures for fields, genomes, cells, keys and `monitor`, on the page and in Matplotlib."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import xarray as xr
from command import WINE, refusal, run
from reference import shared
from test_plot import axes, drawn
from test_report import chart, factors, figures, said, titles, words

from eigenspace import PCA, GroupedPCA, plot, read
from eigenspace.analysis.history import MOST_KEPT, History
from eigenspace.analysis.judgement import Judgement
from eigenspace.report.genome import Genome


def field(**coords):
    shape = [len(values) for values in coords.values()]
    values = factors(30, int(np.prod(shape))).reshape(30, *shape)
    return xr.DataArray(values, {"time": range(30), **coords})


def test_a_field_has_maps_that_are_blank_where_it_is_masked():
    data = read(shared("sst_ndjfm_anom.nc"))
    pca = PCA(3, feature_weight="coslat").fit(data)
    report, loadings = pca.report(data), pca.loadings_.sel(component=2)
    (cells,) = chart(report.html, "PC2")["marks"]
    assert np.isnan(loadings).any()
    np.testing.assert_allclose(np.transpose(cells["values"]), loadings)
    np.testing.assert_array_equal(cells["across"], loadings.longitude)
    assert {"The mean field", "Scores over time"} <= set(titles(report.html))
    peak = loadings[loadings.argmax(...)]
    assert (
        f"most at latitude {peak.latitude:g}, longitude {peak.longitude:g}" in said(report)["PC2"]
    )
    mesh = drawn(plot.loadings(pca, components=2, ax=axes())).collections[0]
    np.testing.assert_allclose(mesh.get_array().filled(np.nan), loadings)
    points = drawn(plot.scores_over_time(report, component=2, ax=axes())).collections[0]
    np.testing.assert_allclose(points.get_offsets()[:, 1], pca.transform(data)[:, 1])


def test_fields_of_other_shapes():
    def mapped(data):
        pca = PCA(2).fit(data)
        return chart(pca.report(data).html, "PC1"), pca.loadings_.sel(component=1)

    found, loadings = mapped(field(lon=[340, 350, 0, 10], lat=[5, 0, -5]))
    np.testing.assert_allclose(found["marks"][0]["values"], loadings)  # latitude goes up
    np.testing.assert_allclose(found["marks"][0]["across"], [340, 350, 360, 370])
    found, loadings = mapped(field(level=[850, 500], y=list("abc"), x=[3, 1, 2]))
    layer = loadings[(loadings**2).sum(["y", "x"]).argmax("level")]
    np.testing.assert_allclose(np.transpose(found["marks"][0]["values"]), layer)
    assert found["caption"].startswith(f"At level {layer.level.item()},")
    found, loadings = mapped(field(lat=np.arange(120), lon=np.arange(200)))
    coarse = loadings.coarsen(lat=2, lon=2).mean()
    np.testing.assert_allclose(np.transpose(found["marks"][0]["values"]), coarse, atol=1e-12)
    found, loadings = mapped(field(depth=[0, 10, 50, 100]))
    np.testing.assert_allclose(found["marks"][0]["at"], [loadings.depth, loadings])


def test_loadings_lie_along_the_genome():
    data = read(shared("hapmap3.bed"))
    pca = PCA(5, scale="binomial", missing="mean").fit(data)
    report, loadings = pca.report(data), pca.loadings_[:, 4]
    variants = pd.read_csv(shared("hapmap3.bim"), sep="\t", header=None)
    found, top = chart(report.html, "PC5"), loadings.argmax()
    line = max(found["marks"], key=lambda line: np.nanmax(line["at"][1]))
    chromosome, name, _, position, allele, _ = variants.iloc[top]
    wanted = f"{name}_{allele}, chromosome {chromosome} at {position:,}"
    assert line["names"][np.nanargmax(line["at"][1])] == wanted
    assert np.nanmax(line["at"][1]) == pytest.approx(loadings[top])
    assert [name for _, name in found["axes"][0]["ticks"]] == list(map(str, range(1, 23)))
    assert said(report)["PC1"].startswith("It is spread over the genome")
    lines = drawn(plot.loadings(report, components=5, ax=axes())).lines[:2]
    assert max(np.nanmax(line.get_ydata()) for line in lines) == pytest.approx(loadings[top])


def test_the_heaviest_region_stays_within_a_chromosome():
    positions = ["9000000", "1000", "5000", "1000", "20000000"]
    genome = Genome.of(pl.DataFrame({"chromosome": list("11222"), "position": positions}))
    index, fraction, of_variants = genome.heaviest_region(np.sqrt([0.3, 0.1, 0.25, 0.15, 0.2]))
    assert genome.locus(index) == "chromosome 2 at 5,000"
    assert (fraction, of_variants) == pytest.approx((0.4, 0.4))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::PendingDeprecationWarning")
def test_cells_show_the_top_genes_of_both_signs():
    data = read(shared("pbmc68k_reduced.h5ad"))
    pca = PCA(3).fit(data)
    genes = pca.feature_names_in_[np.argsort(-pca.loadings_[:, 0])]
    ticks = chart(pca.report(data).html, "PC1")["axes"][1]["ticks"]
    assert [name for _, name in ticks] == [*genes[:10], *genes[-10:]]


def fleet(n_keys=20):
    """Key 7 has components of its own, and key 3 has too few rows."""
    rng = np.random.default_rng(0)
    mixing, keys = rng.standard_normal((2, 2, 6)), np.repeat(np.arange(n_keys), 100)
    X = np.einsum("nk,nkd->nd", rng.standard_normal((len(keys), 2)), mixing[1 * (keys == 7)])
    kept = (keys != 3) | (np.arange(len(keys)) % 100 < 2)
    return (X + 0.1 * rng.standard_normal(X.shape))[kept], keys[kept]


def test_the_key_that_is_unlike_the_rest_is_found():
    X, keys = fleet()
    model = GroupedPCA(2).fit(X, groups=keys)
    report, models = model.report(X, keys), model.models_
    assert "Too few rows for a model: 3." in said(report)["The data"]
    assert "The largest: 7 (" in said(report)["Unlike the rest"]
    projections = sum(own.components_.T @ own.components_ for own in models.values())
    typical = np.linalg.eigh(projections)[1][:, -2:]
    angles = [scipy.linalg.subspace_angles(m.components_.T, typical)[0] for m in models.values()]
    np.testing.assert_allclose(report.table["angle"], np.degrees(angles), atol=1e-8)
    assert report.table["5", "alarms_%"] == pytest.approx(model.alarms(X, keys)[keys == 5].sum())
    (cells,) = chart(report.html, "PC1 by key")["marks"]
    assert abs(np.transpose(cells["values"])[0] @ models[7].components_[0]) == pytest.approx(1)
    assert figures(report.html)["cloud"]["skipped"] == [["3", "too few rows", ""]]

    points = drawn(plot.keys(report, ax=axes())).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.c_[report.table["PC1_%"], report.table["angle"]])
    ax = drawn(plot.components_by_key(model, component=2, ax=axes()))
    assert ax.get_yticklabels()[0].get_text() == "7"
    assert len(plot.cumulative(model, ax=axes()).lines) == 3
    with pytest.raises(TypeError, match="models_"):
        plot.scree(model)
    with pytest.raises(TypeError, match="GroupedPCA"):
        plot.keys(PCA().fit(X))


@pytest.mark.parametrize(("n_keys", "d"), [(1, 3), (2, 1), (12_000, 3)])
def test_any_number_of_keys(n_keys, d):
    X, keys = factors(8 * n_keys, d), np.arange(8 * n_keys) % n_keys
    report = GroupedPCA().fit(X, groups=keys).report(X, keys)
    assert len(report.table.rows) == n_keys
    assert len(report.html) < 3e6
    assert "nan" not in words(report.html)


def test_the_command_writes_the_page_of_keys(tmp_path):
    model, pages = tmp_path / "m.npz", [tmp_path / f"{i}.html" for i in range(2)]
    run("fit", WINE, "--by", "cultivar", "-k", 2, "-o", model, "--report", pages[0])
    run("show", model, "-", "--report", pages[1], input=WINE.read_text())
    first, piped = (page.read_text("utf-8") for page in pages)
    assert "a model for 3 keys of cultivar, each from 48 to 71 rows" in words(first)
    assert first.replace(" of wine.csv", "") == piped


def test_monitor_draws_each_row_against_its_limit(tmp_path):
    X = pd.DataFrame(factors(600, 6), columns=list("abcdef"))
    X.loc[500:, "e"] += 4
    X.loc[310, "a"], X.loc[320, "b"] = np.nan, np.inf
    X.insert(0, "time", pd.date_range("1970-01-01", periods=600, freq="D"))
    past, new, model, page = (tmp_path / n for n in ("p.csv", "n.csv", "m.npz", "r.html"))
    X[:300].to_csv(past, index=False)
    X[300:].to_csv(new, index=False)
    run("fit", past, "-k", 2, "-o", model)
    verdicts = pd.read_csv(io.StringIO(run("monitor", model, new, "--report", page).stdout))
    text = page.read_text("utf-8")
    dots, limit = chart(text, "SPE over time")["marks"]
    np.testing.assert_allclose(dots["at"][0], range(300, 600))
    np.testing.assert_allclose(np.delete(dots["at"][1], 20), verdicts.spe.drop(20))
    np.testing.assert_allclose(limit["at"][1], verdicts.spe_limit)
    assert np.nanargmax(dots["at"][1]) == 20
    assert f"Of 300 rows, {(verdicts.verdict == 'alarm').sum()} raised an alarm" in words(text)
    assert "contributes most to an alarm is e in" in words(text)
    assert "Name it .html" in refusal("monitor", model, new, "--report", tmp_path / "r.csv")
    (other := tmp_path / "n.html").write_bytes(new.read_bytes())
    assert "is an input" in refusal("monitor", model, other, "--report", other)


@pytest.mark.parametrize("height", [37, 50_000])
def test_a_long_history_keeps_the_highest_of_each_stretch(height):
    values = np.random.default_rng(0).chisquare(3, (20_000, 2))
    history = History(["a"])
    for start in range(0, len(values), height):
        own = values[start : start + height]
        found = Judgement.without_model(len(own))._replace(values=own, limits=0 * own + 12)
        history.add(found, pl.DataFrame())
    stretches = values.reshape(-1, history.stretch, 2)
    highest = stretches.argmax(axis=1) + history.stretch * np.arange(len(stretches))[:, None]
    np.testing.assert_array_equal(history.kept()["row"], np.unique(highest) + 1)
    assert len(history.kept()) <= MOST_KEPT
    alarms = np.flatnonzero((values > 12).any(axis=1)) + 1
    assert (history.first_alarm, history.counts[3]) == (alarms[0], len(alarms))


def test_control_charts_in_matplotlib():
    X, keys = fleet(8)
    pca, grouped = PCA(2).fit(X[:300]), GroupedPCA(2).fit(X, groups=keys)
    ax = drawn(plot.control_chart(pca, X, statistic="spe", rule="2/3", ax=axes()))
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    rows, values = ax.collections[names.index("alarm")].get_offsets().T
    alarms = pca.alarms(X, rule="2/3")
    np.testing.assert_allclose([rows - 1, values], [np.flatnonzero(alarms), pca.spe(X)[alarms]])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), pca.limits().spe)
    ax = drawn(plot.control_chart(grouped, X, groups=keys, ax=axes()))
    normal = grouped.verdicts(X, keys).filter(verdict="normal")
    ratios = normal["t2"] / normal["t2_limit"]
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], ratios)


def test_linkage_in_a_later_component_is_named(tmp_path):
    from bed_reader import to_bed

    rng = np.random.default_rng(0)
    genotypes = rng.binomial(2, rng.beta(4, 4, (5, 2000))[np.arange(400) % 5]).astype("f4")
    genotypes[:, 500:520] = rng.binomial(2, 0.5, (400, 1))
    variants = {"chromosome": ["1"] * 2000, "bp_position": 50_000 * np.arange(1, 2001)}
    to_bed(tmp_path / "cohort.bed", genotypes, variants)
    data = read(tmp_path / "cohort.bed")
    found = said(PCA(10, scale="binomial").fit(data).report(data))
    assert "of PC5, so it may show linkage" in found["Further down"]
