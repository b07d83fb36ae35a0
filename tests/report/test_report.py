"""What the report says and holds, for ordinary and for awkward data."""

import base64
import html
import json
import re
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from command import WINE, invoke, refusal, run
from PIL import Image
from reference import box, shared

from eigenspace import PCA, IncrementalPCA, KernelPCA, read
from eigenspace.analysis.names import abbreviated
from eigenspace.analysis.times import times_of

TOPICS = ["price", "speed", "quality", "friendliness", "range"]
QUESTIONS = [
    f"In the last twelve months, how satisfied were you with the {topic} of the service that "
    "you received from our company?"
    for topic in TOPICS
]


def figures(page):
    """The data of a page. A matrix is a list of its columns."""
    text = zlib.decompress(base64.b64decode(re.search('<script id="data".*?>(.*?)<', page)[1]))
    vectors = [np.frombuffer(base64.b64decode(cells)) for cells in json.loads(text)["vectors"]]
    return json.loads(text, object_hook=lambda o: vectors[o["vector"]] if "vector" in o else o)


def chart(page, title):
    return next(chart for chart in figures(page)["charts"] if chart["title"].startswith(title))


def words(page):
    return html.unescape(re.sub("<(script|style).*?</\\1>|<.*?>", "", page, flags=re.DOTALL))


def titles(page):
    return re.findall("<h3>(.*?)</h3>", page)


def said(report):
    return {finding.topic.partition(" (")[0]: finding.text for finding in report.findings}


def factors(n=200, d=12, rank=2, seed=0):
    rng = np.random.default_rng(seed)
    signal = (
        rng.standard_normal((n, rank)) * np.arange(rank, 0, -1) @ rng.standard_normal((rank, d))
    )
    return signal + 0.3 * rng.standard_normal((n, d))


def test_light_weights_make_no_row_unusual():
    X, weights = factors(300), np.full(300, 0.01)
    report = PCA(2).fit(X, sample_weight=weights).report(X, sample_weight=weights)
    assert report.analysis.unusual.n_far < 10
    assert "effective sample size, 300." in said(report)["The data"]


def test_wine():
    report = PCA(scale=True).fit(read(WINE)).report(read(WINE))
    found = said(report)
    assert report.n_components == 3
    assert "178 rows and 13 columns" in found["The data"]
    assert "Not analysed: cultivar (text)" in found["The data"]
    assert "3 components keep 66.5%" in found["How many"]
    assert found["PC1"].startswith("It rises with flavanoids (r = 0.92)")
    assert "cultivar accounts for 80% of it, with class_0 highest" in found["PC1"]
    assert "PC4" not in found
    wanted = {"Scree plot", "Score plot", "Biplot", "Correlation circle", "Outlier map", "Varimax"}
    assert wanted <= set(titles(report.html))


def test_the_command_writes_the_same_page_from_a_file_a_pipe_and_a_saved_model(tmp_path):
    model, pages = tmp_path / "m.npz", [tmp_path / f"{i}.html" for i in range(3)]
    result = run("fit", WINE, "--scale", "-o", model, "--report", pages[0])
    assert "PC13" in result.stdout
    run("show", model, WINE, "--report", pages[1])
    script = (
        "import sys; from eigenspace.cli import app; app(standalone_mode=False); "
        "assert not {'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "fit", "-", "--scale", "--report", pages[2]]
    subprocess.run(command, input=WINE.read_bytes(), capture_output=True, check=True)
    first, saved, piped = (page.read_text("utf-8") for page in pages)
    assert first == saved
    assert first.replace(" of wine.csv", "") == piped
    assert str(WINE.parent) not in first


def test_bad_outputs_are_refused_before_any_is_written(tmp_path):
    (data := tmp_path / "data.html").write_bytes(WINE.read_bytes())
    model = tmp_path / "m.npz"
    assert "is an input" in refusal("fit", data, "-o", model, "--report", data)
    assert "Name it .html" in refusal("fit", WINE, "-o", model, "--report", tmp_path / "r.csv")
    assert "no folder" in refusal("fit", WINE, "-o", model, "--report", tmp_path / "a" / "r.html")
    assert invoke("show", model, "--report", tmp_path / "r.html").exit_code == 2
    with pytest.raises(ValueError, match="is an input"):
        PCA().fit(read(data)).report(read(data)).save(data)
    assert list(tmp_path.iterdir()) == [data]
    assert data.read_bytes() == WINE.read_bytes()


@pytest.mark.filterwarnings("ignore:By the parallel rule")
@pytest.mark.parametrize("wanted", [None, "parallel"])
def test_noise_is_called_noise(wanted):
    X = np.random.default_rng(1).standard_normal((300, 12))
    found = said(PCA(wanted).fit(X).report(X))
    assert "No component stands out from noise" in found["How many"]
    assert "PC1" not in found


def test_the_rules_see_beyond_the_model():
    X = factors(rank=3, d=30)
    report = PCA(1).fit(X).report(X)
    assert report.tables.rules["gavish-donoho", "n_components"] == 3
    assert "the rules advise otherwise" in said(report)["How many"]


def test_an_outlier_is_named_with_its_column():
    frame = pd.DataFrame(factors(), [f"unit {i}" for i in range(200)], list("abcdefghijkl"))
    frame.loc["unit 77", "e"] += 6
    found = said(PCA(2).fit(frame).report(frame))["Unusual rows"]
    assert "unit 77, which breaks the common pattern, most of all in e." in found


def test_a_numeric_id_names_rows_and_colours_none(tmp_path):
    frame = pd.DataFrame(factors(d=4), 1000 + np.arange(200), list("abcd"))
    frame.to_csv(path := tmp_path / "t.csv", index_label="id")
    report = PCA().fit(read(path)).report(read(path))
    assert report.cloud.names[0] == "id 1000"
    assert report.tables.scores.rows[0] == "1000"
    assert len(report.cloud.colourings) == 1


def test_times_name_rows():
    frame = pd.DataFrame(factors(), pd.date_range("2020-01-01", periods=200, freq="12h"))
    assert PCA().fit(frame).report(frame).cloud.names[:2] == ("2020-01-01", "2020-01-01 12:00:00")


def test_warnings():
    X = np.c_[factors(), np.full(200, 0.1)]
    X[:, 3] *= 1000
    X[5, 3] *= 100
    found = said(PCA().fit(X).report(X))
    assert "column_4 alone holds over 99.9%" in found["The data"]
    assert "of no effect: column_13" in found["The data"]
    assert "row 5 alone supplies" in found["PC1"]


@pytest.mark.parametrize(("missing", "n_drawn"), [("drop", 197), ("impute", 200)])
def test_gaps(missing, n_drawn):
    X, labels = factors(), np.arange(200) % 2
    X[[0, 9, 150], [1, 2, 3]] = np.nan
    report = PCA(2, missing=missing).fit(X).report(X, labels)
    assert "3 of 200 rows have missing values" in said(report)["The data"]
    assert "other ones" not in said(report)["The data"]
    cloud = figures(report.html)["cloud"]
    assert len(cloud["names"]) == n_drawn
    odd = cloud["colourings"][0]["groups"][1]["rows"]
    assert all(int(cloud["names"][row].split()[1]) % 2 for row in odd)


def test_other_rows_are_told_from_those_of_the_fit():
    X = factors(400)
    report = PCA(2).fit(X[:200]).report(X[200:])
    assert "other ones" in said(report)["The data"]
    assert report.analysis.unusual.limits.method.startswith("F")


def test_weights_are_no_label(tmp_path):
    frame = pd.DataFrame(factors(d=4), columns=list("abcd")).assign(w=np.arange(200) % 3)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    data = read(path, weights="w")
    report = PCA().fit(data).report(data)
    assert "Rows count by their weights, 199 in all" in said(report)["The data"]
    assert not {"supplementary", "categories"} & set(report.tables.names)


def test_labels_of_every_kind():
    n, rng = 24_000, np.random.default_rng(0)
    labels = {
        "many": rng.integers(0, 5000, n).astype(str).astype(object) + "x",
        "number": rng.standard_normal(n),
        "few": np.where(np.arange(n) % 7, np.arange(n) % 3, np.nan),
        "id": [f"id {i}" for i in range(n)],
        "nothing": [None] * n,
        "^same.*$": ["a"] * n,
    }
    X = factors(n, 5)
    page = PCA().fit(X).report(X, labels).html
    cloud = figures(page)["cloud"]
    groups = {c["title"]: [group["name"] for group in c["groups"]] for c in cloud["colourings"]}
    assert list(groups) == ["few", "number", "many", ""]
    assert groups["few"] == ["0", "1", "2", "missing"]
    assert re.fullmatch(r"4,9\d\d others", groups["many"][-1])
    assert cloud["names"][0] == "id 0"
    for colouring in cloud["colourings"]:
        rows = sorted(row for group in colouring["groups"] for row in group["rows"])
        assert rows == list(range(len(cloud["names"])))
    assert len(page) < 3.5e6


def test_spectra_are_curves():
    data = read(shared("gasoline_nir.csv"), label="octane")
    report = PCA().fit(data).report(data)
    axes = [chart["axes"][0]["title"] for chart in figures(report.html)["charts"]]
    assert axes.count("Wavelength (nm)") == 6
    assert "octane follows PC4 (r = −0.72)" in said(report)["Further down"]


def test_a_property_beside_spectra_is_better_a_label(tmp_path):
    result = run("fit", shared("gasoline_nir.csv"), "--report", page := tmp_path / "r.html")
    assert "pass --label octane" in result.output
    assert "--scale" not in result.output
    text = page.read_text("utf-8")
    assert "To fit the curve alone, pass --label octane." in words(text)
    assert "It is mostly octane" in words(text)
    places, loadings = chart(text, "PC2")["marks"][0]["at"]
    np.testing.assert_array_equal(places, range(900, 1701, 2))
    np.testing.assert_allclose(
        loadings, PCA().fit(read(shared("gasoline_nir.csv"))).loadings_[1:, 1]
    )


def test_the_farthest_rows_are_named_even_within_the_limits():
    data = read(shared("USArrests.csv"))
    report = PCA(1, scale=True).fit(data).report(data)
    distances, limits = report.tables.distances, report.analysis.unusual.limits
    keep = (distances.values < limits[:2]).all(axis=1)
    X = pd.read_csv(shared("USArrests.csv"), index_col=0)[keep]
    X = X.clip(X.quantile(0.1), X.quantile(0.9), axis=1)
    report = PCA(2, scale=True).fit(X).report(X)
    excess = (report.tables.distances.values / report.analysis.unusual.limits[:2]).max(axis=1)
    assert f"still within the limits, are {X.index[excess.argmax()]} (most in" in str(report)
    assert "All these are within the limits" in words(report.html)
    assert not report.tables.outliers.rows


def test_all_outliers_are_listed_or_counted():
    report = PCA(scale=True).fit(read(WINE)).report(read(WINE))
    assert len(report.tables.outliers.rows) == report.analysis.unusual.n_beyond == 11
    assert all(name in words(report.html) for name in report.tables.outliers.rows)
    X = factors(20_000)
    report = PCA(2).fit(X).report(X)
    n_more = report.analysis.unusual.n_beyond - 100
    assert f"farthest 100. For the other {n_more}, see the table" in words(report.html)
    assert "as there are over 10,000" in report.cloud.scope


def test_long_names_are_told_apart():
    frame = pd.DataFrame(factors(d=5), columns=QUESTIONS)
    report = PCA(2).fit(frame).report(frame)
    shown = [name for _, name in chart(report.html, "PC1")["axes"][1]["ticks"]]
    assert sorted(shown) == sorted(f"In the last…{topic}…" for topic in TOPICS)
    assert {dict(figures(report.html)["whole_names"])[name] for name in shown} == set(QUESTIONS)
    for topic, question in zip(TOPICS, QUESTIONS, strict=True):
        assert f"…{topic}…" in str(report.tables.loadings)
        assert f'<th scope="row" title="{question}">' in report.html
    assert re.search("rises with In the last twelve months, how…[a-z]+… ", str(report))


@pytest.mark.parametrize("seed", range(20))
def test_abbreviations_are_as_distinct_as_the_names(seed):
    rng = np.random.default_rng(seed)
    pieces = ["a" * 25, "one two three four five six ", "b", " ", "\x1b", "\x07", "温度" * 9]
    names = ["".join(rng.choice(pieces, rng.integers(1, 9))) for _ in range(200)]
    shorts = abbreviated(names, 30)
    assert len(set(shorts)) == len(set(names)) == len(set(zip(shorts, names, strict=True)))
    assert all(short.isprintable() and len(short) <= 30 + len(" (200)") for short in shorts)


def test_rows_of_several_files_go_by_file_and_row(tmp_path):
    X = factors(300, 4)
    X[236, 2] += 9
    paths = [tmp_path / year / "t.csv" for year in ("2023", "2024")]
    for path, rows in zip(paths, (X[:200], X[200:]), strict=True):
        path.parent.mkdir()
        pd.DataFrame(rows, columns=list("abcd")).to_csv(path, index=False)
    report = PCA(2).fit(read(*paths)).report(read(*paths))
    assert "The farthest out is 2024/t.csv, row 37," in str(report)
    assert report.tables.scores.rows[199:201] == ["2023/t.csv, row 200", "2024/t.csv, row 1"]
    assert tmp_path.name not in words(report.html) + str(figures(report.html))


def test_air_quality_is_coloured_by_time():
    data = read(shared("AirQualityUCI_first600.csv"), na="-200")
    cloud = PCA(scale=True, missing="drop").fit(data).report(data).cloud
    dates, hours = (colouring.scale for colouring in cloud.colourings[:2])
    assert (np.diff(dates.values) >= 0).all()
    assert [text for _, text in hours.ticks] == ["00.00.00", "23.00.00"]
    assert [(title, texts[0]) for title, texts in cloud.labels] == [
        *(("Date", "10/03/2004"), ("Time", "18.00.00"))
    ]


@pytest.mark.parametrize(
    ("texts", "days"),
    [
        (["1970-01-02", None, "1970-01-03T12:00Z"], [1, np.nan, 2.5]),
        (["02/01/1970", "03/01/1970", "04/01/1970"], [1, 2, 3]),
        (["1/2/1970", "1/3/1970", "1/4/1970 6:00"], [1, 2, 3.25]),
        (["06:00:00.5", "18.00.00"], [0.25 + 0.5 / 86_400, 0.75]),
        (["1970-01-02", "soon"], None),
        (["13/13/1970"], None),
        (["1.2.3", "12.50"], None),
    ],
)
def test_times_are_recognized(texts, days):
    found = times_of(pl.Series(texts))
    assert found is None if days is None else found == pytest.approx(days, nan_ok=True)


def test_terms_are_explained_before_they_are_used():
    text = words(PCA(scale=True).fit(read(WINE)).report(read(WINE)).html).partition("Findings")[2]
    for term, start in [
        ("component", "component is a weighted sum"),
        (r"\br\b", "r is a correlation"),
        ("information ratio", "information ratio is how much"),
        ("T²", "T² is how far"),
        ("SPE", "SPE (squared prediction error)"),
    ]:
        assert text[re.search(term, text, re.IGNORECASE).start() :].startswith(start)


def test_the_largest_pages_stay_under_six_megabytes():
    rng, n = np.random.default_rng(0), 10_000

    def texts(count, length):
        return rng.integers(33, 127, (count, length), np.uint8).view(f"S{length}")[:, 0].astype(str)

    labels = {f"n{i}": rng.random(n) for i in range(4)} | {f"t{i}": texts(n, 50) for i in range(4)}
    frame = pd.DataFrame(rng.standard_normal((n, 800)), texts(n, 300), texts(800, 200))
    assert len(PCA(10).fit(frame).report(frame, labels).html.encode()) < 6e6


def test_numbered_columns_are_curves_only_if_smooth():
    smooth = factors(d=2) @ np.array([np.sin(np.arange(80) / 9), np.cos(np.arange(80) / 5)])
    for X, is_curve in ((smooth, True), (factors(d=80), False)):
        frame = pd.DataFrame(X).add_prefix("x")
        assert ("The mean curve" in titles(PCA(2).fit(frame).report(frame).html)) == is_curve


def test_pictures(tmp_path):
    rng = np.random.default_rng(0)
    (folder := tmp_path / "pictures").mkdir()
    for i in range(12):
        Image.fromarray(rng.integers(0, 256, (150, 200, 3), np.uint8)).save(folder / f"{i}.png")
    run("fit", folder, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert {"Eigen-images", "Reconstructions"} <= set(titles(page))
    assert "0.png" in figures(page)["cloud"]["names"]
    assert str(tmp_path) not in page
    assert len(page) < 5e6


def test_the_geometry_projects_at_right_angles():
    X = factors(30, 2) + np.array([1.7e9, 0])
    pca = PCA(1).fit(X)
    errors, dots, axis = figures(pca.report(X).html)["charts"][0]["marks"]
    np.testing.assert_allclose(np.transpose(dots["at"]) - X, 0, atol=1e-2)
    feet = pca.inverse_transform(pca.transform(X))
    np.testing.assert_allclose(np.transpose(errors["at"])[1::3] - feet, 0, atol=1e-2)
    assert axis["end"] == "PC1"


AWKWARD = {
    "one column": (PCA(), factors(d=1)),
    "one component": (PCA(1), factors()),
    "two rows": (PCA(), factors(2)),
    "three rows of two": (PCA(scale=True), factors(3, 2)),
    "all components": (PCA(12), factors()),
    "null components": (PCA(5), np.tile(box(), 2)),
    "a line in space": (PCA(), np.outer(np.arange(20), [1, 2, 3])),
    "a constant in the plane": (PCA(), np.c_[np.arange(20), np.ones(20)]),
    "tied": (PCA(scale=True), box()),
    "tiny": (PCA(), factors() * 1e-100),
    "huge": (PCA(), factors() * 1e100),
    "not centred": (PCA(center=False), factors() + 5),
    "wide": (PCA(), factors(15, 3000)),
    "mostly zero": (PCA(), np.eye(300, 3)),
    "sparse": (PCA(3), scipy.sparse.random_array((300, 5000), density=0.01, rng=0)),
    "forgetting": (IncrementalPCA(half_life=50), factors()),
    "low rank": (IncrementalPCA(2, max_rank=4), factors(d=40)),
    "kernel": (KernelPCA(kernel="rbf"), factors(d=3)),
    "kernel of one": (KernelPCA(1, kernel="poly"), factors()),
    "landmarks": (KernelPCA(3, kernel="rbf", n_landmarks=30), factors()),
    "precomputed": (KernelPCA(3, kernel="precomputed"), factors(40) @ factors(40).T),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data(name):
    estimator, X = AWKWARD[name]
    report = estimator.fit(X).report(X, np.arange(X.shape[0]) % 2)
    assert len(figures(report.html)["cloud"]["names"]) == X.shape[0]
    text = words(report.html.replace("<", " <"))
    assert not re.search(r"\b(nan|inf|None)\b", text)
    assert ("weighted otherwise" in text) == (name == "forgetting")
    for table in report.tables.names:
        assert str(getattr(report.tables, table))


@pytest.mark.parametrize("seed", range(40))
def test_small_tables_under_any_options(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([3, 5, 12, 60]), rng.choice([1, 2, 3, 7, 25])
    X = (factors(n, d, seed=seed) * 10.0 ** rng.integers(0, 3, d)).round()
    X[0, 0] = X[:, 0].max() + 1  # so that something varies
    weights = [None, rng.integers(1, 4, n), rng.random(n) * 6 / n, rng.random(n) / n][seed % 4]
    wanted = [None, 1, 0.9, min(n, d)][rng.integers(4)]
    center, scale, whiten = rng.random(3) < [0.8, 0.5, 0.2]
    pca = PCA(wanted, center=center, scale=scale, whiten=whiten, ddof=0)
    labels = {"a": rng.integers(0, 2, n), "b": rng.random(n)}
    report = pca.fit(X, sample_weight=weights).report(X, labels, sample_weight=weights)
    assert figures(report.html)["charts"]
    assert not re.search(r"\b(nan|inf)\b|other ones", str(report))
    count, variance = np.count_nonzero(pca.explained_variance_), report.tables.variance
    np.testing.assert_allclose(
        variance["share_%"][:count] / 100, pca.explained_variance_ratio_[:count]
    )
    residuals = report.tables.distances["spe"]
    error = variance["reconstruction_error"][report.n_components - 1]
    assert error == pytest.approx(
        np.average(residuals, weights=weights), abs=1e-9 * variance["variance"][0]
    )


def test_bad_arguments():
    X = factors()
    pca = PCA(3).fit(X)
    for options, complaint in [
        ({"labels": [1, 2]}, "2 labels or names for 200 rows"),
        ({"labels": np.zeros(201)}, "201 labels or names for 200 rows"),
        ({"labels": X}, "one value for each row"),
        ({"n_components": 4}, "at most 3"),
        ({"image_shape": (5, 5)}, "'image_shape' parameter"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            pca.report(X, **options)
    with pytest.raises(ValueError, match="nothing to describe"):
        PCA().fit(np.ones((5, 2))).report(np.ones((5, 2)))
