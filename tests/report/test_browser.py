"""The page in real browsers."""

import io
import itertools
from xml.etree import ElementTree

import browsers
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from browsers import Chromium, figure
from command import WINE, run
from matplotlib.path import Path
from PIL import Image
from test_report import AWKWARD, QUESTIONS, factors

from eigenspace import PCA, GroupedPCA, read

MARKUP = [
    "<img src=x onerror=alert(1)>",
    "</script><b>x</b><br>",
    '<a href="//a">%{x} R&D;</a>',
    "$x^2$ {{ 7*7 }} &amp;",
    "=1+1;@a,\"'温度 حرارة",
]
SCORES = "Score plot"
SVG = "{http://www.w3.org/2000/svg}"
POINTS = """(plot, meta) => plot.data
    .filter(t => t.mode === 'markers' && t.marker?.size < 13 && t.marker.symbol !== 'arrow')
    .filter(t => t.visible !== 'legendonly' && (t.name === 'marked') === (meta === 'marked'))
    .filter(t => t.xaxis === 'x' && t.yaxis === 'y')
    .flatMap(t => Array.from(t.x, (x, i) => [x, t.y[i]]))"""
RANGES = "plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]"


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsers.firefox(tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def tab(chromium, tmp_path):
    """Any message, error, dialog or request fails the test."""
    yield (tab := Chromium(chromium, tmp_path))
    tab.page.close()
    assert not tab.trouble


@pytest.fixture(params=["tab", "firefox"], ids=["chromium", "firefox"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def wine():
    """The page, the model of the components that it explains, and the first five scores."""
    data = read(WINE)
    pca = PCA(scale=True).fit(data)
    return pca.report(data).html, PCA(3, scale=True).fit(data), pca.transform(data)[:, :5]


def points(tab, title, meta=""):
    return np.array(tab.plot(title, POINTS, meta)).reshape(-1, 2)


def assert_same_points(found, wanted):
    found, wanted = (own[np.argsort(own[:, 0])] for own in (found, np.asarray(wanted)))
    np.testing.assert_allclose(found, wanted, rtol=1e-10, atol=1e-12)


def saved_table(tab, selector):
    content = tab.download(f'{selector} [aria-label="Save as CSV"]')
    return pd.read_csv(io.BytesIO(content), index_col=0, float_precision="round_trip")


def saved_svg(tab, selector):
    svg = ElementTree.fromstring(tab.download(f'{selector} [aria-label="Save as SVG"]'))
    return svg, ["".join(text.itertext()).replace("\u2060", "") for text in svg.iter(f"{SVG}text")]


def assert_tidy(tab):
    """No names overlap, and nothing sticks out of the window."""
    script = """() => [...document.querySelectorAll('.plot')].map(plot =>
        [...plot.querySelectorAll('.annotation-text')].map(text => {
            const box = text.getBoundingClientRect();
            return [box.left + 1, box.top + 1, box.right - 1, box.bottom - 1, text.textContent];
        }))"""
    for boxes in tab.run(script):
        for a, b in itertools.combinations(boxes, 2):
            assert not (a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]), (a, b)
    assert tab.run("() => document.documentElement.scrollWidth <= innerWidth")
    assert not tab.texts(".plot:not(:has(.trace, .hm))")


def test_zoom_pan_and_the_saved_figure(either, wine):
    tab, scores = either.open(wine[0]), wine[2]
    assert_same_points(points(tab, SCORES), scores[:, :2])
    whole = tab.plot(SCORES, RANGES)
    tab.drag(tab.pixels(SCORES, [(0, 2), (3, -1)]))
    tab.until("() => [...document.querySelectorAll('.plot')].some(p => !p.layout.xaxis.autorange)")
    np.testing.assert_allclose(tab.plot(SCORES, RANGES), [[0, 3], [-1, 2]], atol=0.03)
    tab.use(SCORES, "Pan")
    tab.drag(tab.pixels(SCORES, [(2, 0), (1.5, 0), (1, 0)]))
    tab.until("() => !document.querySelector('.moving')")
    np.testing.assert_allclose(ranges := tab.plot(SCORES, RANGES), [[1, 4], [-1, 2]], atol=0.05)

    svg, texts = saved_svg(tab, figure(SCORES))
    assert {SCORES, "cultivar", "class_0", "class_1", "class_2", "PC1 (36.2%)"} <= set(texts)
    layer = svg.find(".//*[@class='scatterlayer mlayer']")
    moves = (point.get("transform") for point in layer[0].findall(".//*[@class='point']"))
    pixels = np.array([move[len("translate(") : -1].split(",") for move in moves], float)
    frame = svg.find(".//*[@class='clips']/*[@class='plotclip']/*")
    size = np.array([frame.get("width"), frame.get("height")], float)
    fractions = (scores[:59, :2] - np.array(ranges)[:, 0]) / np.ptp(ranges, axis=1)
    np.testing.assert_allclose(pixels, size * ([0, 1] + fractions * [1, -1]), atol=0.02)

    png = Image.open(io.BytesIO(tab.download(f'{figure(SCORES)} [aria-label="Save as PNG"]')))
    assert png.size == (3 * int(svg.get("width")), 3 * int(svg.get("height")))
    assert (np.asarray(png.convert("RGB"))[:100] < 100).any()  # the title
    tab.use(SCORES, "Autoscale")
    np.testing.assert_allclose(tab.plot(SCORES, RANGES), whole, atol=0.01)


def test_selected_rows_are_listed_marked_and_saved(either, wine):
    tab, (pca, scores) = either.open(wine[0]), wine[1:]
    tab.use(SCORES, "Box Select")
    tab.drag(tab.pixels(SCORES, [(3.2, 3.2), (3.8, 2), (4.5, 0.4)]))
    tab.until("() => !document.getElementById('marked').hidden")
    rows = np.flatnonzero((scores[:, 0] > 3.2) & (scores[:, 1] > 0.4))
    assert tab.texts("#search [role=status]") == [f"{len(rows)} rows selected."]
    assert tab.texts(".rows tbody th") == [f"row {row + 1}" for row in rows]
    distances = np.c_[pca.t2(read(WINE)), pca.spe(read(WINE))]
    assert_same_points(points(tab, "Outlier map", "marked"), distances[rows] ** 0.5)
    for title in (SCORES, "Biplot", "Pairs"):
        assert_same_points(points(tab, title, "marked"), scores[rows, :2])
    saved = saved_table(tab, ".rows")
    assert list(saved.pop("cultivar").unique()) == ["class_0"]
    np.testing.assert_allclose(saved, np.c_[scores, distances][rows], rtol=1e-11)
    tab.click('#marked [aria-label="Clear the marks"]')
    assert not len(points(tab, "Outlier map", "marked"))

    table = saved_table(tab, "[data-name=Correlations]")
    assert list(table.index) == list(pca.feature_names_in_)
    np.testing.assert_allclose(table.iloc[:, :3], pca.loadings_, rtol=1e-11)
    copied = tab.texts("[data-name=Correlations] td")
    np.testing.assert_allclose(
        [float(text) for text in copied], table.to_numpy().ravel(), atol=5e-3
    )


def test_search_and_lasso_reach_rows_that_are_not_drawn(either):
    X, sites = factors(9000, 5), np.array(["north", "south", "northeast"])[np.arange(9000) % 3]
    X[20, 1] = np.nan
    pca = PCA(2, missing="drop").fit(X)
    report, scores = pca.report(X, {"site": sites}), pca.transform(X)
    tab = either.open(report.html)
    undrawn = np.setdiff1d(range(8000, 9000), report.analysis.row_statistics.drawn.numbers)[0]
    assert tab.find(f"Row {undrawn}") == "1 exact match."
    assert_same_points(points(tab, SCORES, "marked"), scores[[undrawn]])
    assert f"row {undrawn}" in tab.texts(f"{figure(SCORES)} .annotation-text")
    assert tab.find("row 2").startswith("1 exact match. 1,109 other rows contain it.")
    assert tab.texts(".rows tbody th")[:2] == ["row 2", "row 21"]
    assert tab.find("row 20").startswith("row 20 was left out, for a missing value.")
    assert tab.find("north").startswith("3,000 exact matches. 2,999 other rows contain it.")
    assert tab.find("west") == "Not found. The search covers all 9,000 rows."

    tab.use(SCORES, "Lasso Select")
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * scores[21:].std(axis=0)
    tab.drag(tab.pixels(SCORES, corners[:3]))
    tab.until("() => !document.getElementById('marked').hidden")
    rows = [int(name.split()[1]) for name in saved_table(tab, ".rows").index]
    is_inside = Path(corners[:3]).contains_points(scores)
    assert len(np.setxor1d(rows, np.flatnonzero(is_inside))) < 0.1 * is_inside.sum()  # whole pixels
    assert "that the sample had left out" in tab.texts("#search [role=status]")[0]


def test_the_controls_and_the_hints(tab, wine):
    tab, (pca, scores) = tab.open(wine[0]), wine[1:]
    assert tab.hint(SCORES, scores[158, :2]) == [
        *("row 159", "cultivar: class_2"),
        *(f"PC1 (36.2%): {scores[158, 0]:.4g}", f"PC2 (19.2%): {scores[158, 1]:.4g}"),
    ]
    tab.enter(f'{figure(SCORES)} [aria-label="Up"]', "PC3 (11.1%)")
    assert tab.on("#hint", "hint => hint.hidden")
    assert_same_points(points(tab, SCORES), scores[:, [0, 2]])
    tab.enter(f'{figure(SCORES)} [aria-label="Across"]', "PC3 (11.1%)")
    assert_same_points(points(tab, SCORES), scores[:, [2, 0]])
    share = 100 * pca.explained_variance_ratio_[2]  # the rules' lines cross this bar
    assert tab.hint("Scree plot", (3, share - 1)) == [
        "Component: 3",
        f"Explained variance (%): {share:.4g}",
        f"Interval: {share * (1 - (2 / 178) ** 0.5):.4g} to {share * (1 + (2 / 178) ** 0.5):.4g}",
    ]

    tab.click(f"{figure(SCORES)} .legend .traces .legendtoggle")
    tab.until("() => document.querySelector('.legend .traces[style*=\"opacity: 0.5\"]')")
    assert len(points(tab, SCORES)) == len(points(tab, "Outlier map")) == 178 - 59
    assert tab.plot(SCORES, "plot => plot.data.filter(trace => trace.fill).length") == 2
    tab.click('[aria-label="Ellipses"]')
    assert not tab.plot(SCORES, "plot => plot.data.some(trace => trace.fill)")
    tab.enter(f'{figure("Outlier map")} [aria-label="Colour by"]', "nothing")
    assert tab.plot(SCORES, "plot => plot.data.length") == 1
    varimax = tab.page.locator("[data-name=Varimax]")
    assert not varimax.is_visible()
    tab.click('[aria-label="Varimax"]')
    assert varimax.is_visible()


def test_a_phone_keeps_names_and_numbers_whole(tab, wine):
    assert_tidy(tab.open(wine[0], 390))
    cut = """(scroll, left) => {
        scroll.scrollTo(left, 0);
        const frame = scroll.getBoundingClientRect();
        const [name, ...cells] = [...scroll.querySelector('tbody tr').cells]
            .map(cell => cell.getBoundingClientRect());
        const crosses = (box, edge) => box.left < edge - 1 && edge + 1 < box.right;
        const isCut = box => crosses(box, name.right) || crosses(box, frame.right);
        return [scroll.scrollLeft > 0, name.left - frame.left, cells.filter(isCut).length];
    }"""
    for left in (0, 70, 1000):
        assert tab.on("[data-name=Variance] .scroll", cut, left) == [left > 0, 0, 0]
    sides = """plot => plot.layout.annotations.map(({text, x, y, ax, ay, xshift, yshift}) =>
        [text.replace('<br>', ''), ax ?? xshift, ay === undefined ? yshift : -ay])"""
    tips = dict(zip(wine[1].feature_names_in_, wine[1].loadings_[:, :2], strict=True))
    assert len(names := tab.plot("Correlation circle", sides)) >= 10
    assert all(tips[name] @ offset > 0 for name, *offset in names)


def test_a_dark_page_is_saved_and_printed_on_white(tab, wine):
    def papers():
        colours = "() => [...document.querySelectorAll('.plot')].map(p => p.layout.paper_bgcolor)"
        return set(tab.run(colours))

    tab.page.emulate_media(color_scheme="dark")
    assert_tidy(tab.open(wine[0]))
    assert papers() == {"#14191f"}
    assert tab.on("body", "body => getComputedStyle(body).backgroundColor") == "rgb(20, 25, 31)"
    png = tab.download(f'{figure("Scree plot")} [aria-label="Save as PNG"]')
    assert Image.open(io.BytesIO(png)).getpixel((1, 1)) == (255, 255, 255, 255)
    tab.run("() => dispatchEvent(new Event('beforeprint'))")
    tab.page.emulate_media(media="print")
    assert papers() == {"#ffffff"}
    assert tab.page.locator("table:visible").count() == len(tab.texts("[data-table]")) > 8
    assert tab.page.locator("select:visible, button:visible").count() == 0


def test_markup_stays_text(tab):
    names = [f"{MARKUP[i % 5]}\x1b{i}" for i in range(40)]
    frame = pd.DataFrame(factors(40, 5), names, MARKUP)
    pca = PCA(2).fit(frame)
    tab.open(pca.report(frame, {MARKUP[1]: MARKUP * 8}, title=MARKUP[0]).html)
    assert [tab.page.title()] == tab.texts("h1") == MARKUP[:1]
    assert not tab.texts("main img, main b, main a[href], main br, svg a")
    assert tab.texts("[data-name=Correlations] tbody th") == MARKUP
    assert set(MARKUP) <= set(saved_svg(tab, figure(SCORES))[1])
    tab.find("row 2")  # Plotly would expand %{x} in a figure that has `meta`
    assert set(MARKUP) <= set(saved_svg(tab, figure(SCORES))[1])
    tab.find("")
    hint = tab.hint(SCORES, pca.transform(frame)[0])
    assert hint[:3] == [f"{MARKUP[0]}\ufffd0", "Position: row 0", f"{MARKUP[1]}: {MARKUP[0]}"]
    saved = saved_table(tab, "[data-name=Correlations]")
    assert list(saved.index) == [*MARKUP[:4], "'=1+1;'@a,\"'温度 حرارة"]
    assert_tidy(tab)


def test_long_questions_and_times(tab):
    frame = pd.DataFrame(factors(120, len(QUESTIONS)), columns=QUESTIONS)
    frame.iloc[7] = 2 * frame.iloc[frame.abs().sum(axis=1).argmax()]  # apart from the others
    days = pd.date_range("2004-03-01", periods=120, freq="12h")
    labels = {"Date": days.strftime("%d/%m/%Y"), "when": days}
    pca = PCA(2).fit(frame)
    tab.open(pca.report(frame, labels).html)
    top = pca.loadings_[:, 0].argmax()
    assert tab.hint("PC1", (pca.loadings_[top, 0] / 2, 0))[0] == QUESTIONS[top]
    assert tab.find("with the speed of").startswith("1 column found.")
    assert tab.texts(".columns tbody th") == [QUESTIONS[1]]
    assert tab.hint(SCORES, pca.transform(frame)[7])[:3] == [
        *("2004-03-04 12:00:00", "Position: row 7", "Date: 04/03/2004")
    ]
    assert tab.texts(f"{figure(SCORES)} .colorbar text")[:2] == ["01/03/2004", "29/04/2004"]
    tab.use("Scores over time", "Box Select")
    area = "plot => plot.querySelector('.nsewdrag').getBoundingClientRect().toJSON()"
    box = tab.plot("Scores over time", area)
    tab.drag([(box["left"] + 12, box["top"] + 2), (box["left"] + box["width"] / 2, box["bottom"])])
    tab.until("() => !document.getElementById('marked').hidden")
    assert tab.texts("#search [role=status]") == ["60 rows selected."]


def test_a_map_shows_the_loading_under_the_pointer(tab):
    coords = {"time": range(30), "lat": [30, 20, 10, 0], "lon": [0, 10, 20, 30, 40]}
    field = xr.DataArray(factors(30, 20).reshape(30, 4, 5), coords).where(lambda f: f.lon != f.lat)
    pca = PCA(2).fit(field)
    tab.open(pca.report(field).html)
    loading = float(pca.loadings_.sel(lat=10, lon=40, component=2))
    assert tab.hint("PC2", (40, 10)) == [f"Loading: {loading:.4g}", "lon: 40", "lat: 10"]
    assert tab.plot("PC2", "plot => plot.data[0].z.flat().filter(Number.isNaN).length") == 4


def test_the_pages_of_keys_and_of_monitor(tab, tmp_path):
    model, page = tmp_path / "m.npz", tmp_path / "r.html"
    run("fit", WINE, "--by", "cultivar", "--scale", "-k", 3, "-o", model, "--report", page)
    assert_tidy(tab.open(page.read_text("utf-8")))
    saved = saved_table(tab, '[data-name="The model of each key"]')
    ratios = GroupedPCA(3, scale=True).fit(read(WINE), groups="cultivar").explained_variance_ratio_
    np.testing.assert_allclose(saved.iloc[:, -3:], 100 * ratios, rtol=1e-12)
    verdicts = pd.read_csv(io.StringIO(run("monitor", model, WINE, "--report", page).stdout))
    assert_tidy(tab.open(page.read_text("utf-8")))
    assert_same_points(
        points(tab, "SPE over time"), np.c_[verdicts.row, verdicts.spe / verdicts.spe_limit]
    )
    assert tab.find("alarm") == f"{(verdicts.verdict == 'alarm').sum()} exact matches."


def test_a_notebook_shows_and_saves_images_once_its_frame_has_a_width(tab):
    X = factors(d=64)
    tab.open(f"<div hidden>{PCA().fit(X).report(X, image_shape=(8, 8))._repr_html_()}</div>")
    tab.run("() => { document.querySelector('div').hidden = false; }")
    frame = tab.page.frame_locator("iframe")
    frame.locator(f"{figure(SCORES)}:not([aria-busy])").wait_for()
    assert frame.locator(f"{figure(SCORES)} .scatterlayer .point").count() == 200
    with tab.page.expect_download() as started:
        frame.locator(".gallery").first.get_by_label("Save as SVG").dispatch_event("click")
    svg = ElementTree.parse(started.value.path())
    assert len(list(svg.iter(f"{SVG}image"))) == 16
    assert {"Eigen-images", "mean"} <= {text.text for text in svg.iter(f"{SVG}text")}


def test_three_columns_turn(tab):
    X = factors(d=3)
    tab.open(PCA(2).fit(X).report(X).html)
    tab.enter('[aria-label="Turn"]', "0")
    np.testing.assert_allclose(points(tab, "The cloud")[:, 0], X[:, 0] - X[:, 0].mean())


@pytest.mark.parametrize("name", ["one column", "a constant in the plane", "huge", "kernel of one"])
def test_awkward_data_is_drawn(tab, name):
    estimator, X = AWKWARD[name]
    assert_tidy(tab.open(estimator.fit(X).report(X, np.arange(X.shape[0]) % 2).html))
    assert len(points(tab, SCORES)) == len(X)
