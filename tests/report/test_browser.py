"""The page in a real browser."""

import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from command import WINE, run
from playwright.sync_api import sync_playwright
from test_report import AWKWARD, factors

from eigenspace import PCA, read

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic"),
    "--disable-site-isolation-trials",  # Playwright can miss a frame that moves to another process
]
MARKUP = [
    "<img src=x onerror=alert(1)>",
    "</script><h1>x</h1>",
    "<!--<script>",
    "$x^2$ {{ 7*7 }} &amp;",
    "\"'><b>温度 حرارة</b>",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page. Any message, error, dialog or request fails the test."""
    page, trouble, path = browser.new_page(offline=True), [], tmp_path / "page.html"
    page.set_default_timeout(10_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on(
        "request", lambda r: r.url.startswith(("data:", path.as_uri())) or trouble.append(r.url)
    )

    def open_page(html, width=1100):
        path.write_text(html, "utf-8")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not trouble


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    path = tmp_path_factory.mktemp("wine") / "report.html"
    run("fit", WINE, "--scale", "--report", path)
    return path.read_text("utf-8")


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


def centres(dots):
    script = (
        "all => all.map(e => e.getAttribute('d').match(/^M([^,]+),([^m]+)/).slice(1).map(Number))"
    )
    return np.array(dots.evaluate_all(script))


def hint_at(page, dot):
    dot.hover(force=True)
    return page.locator("#hint").inner_text()


def assert_tidy(page):
    """No labels overlap, nothing sticks out of the window, and each chart has been drawn."""
    script = """all => all.map(svg => [...svg.querySelectorAll('text:not(:empty)')].map(text => {
        const box = text.getBoundingClientRect();
        return [box.left, box.top + 1, box.right, box.bottom - 1, text.textContent];
    }))"""
    for boxes in page.locator("figure > svg").evaluate_all(script):
        assert boxes
        for a, b in itertools.combinations(boxes, 2):
            assert not (a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]), (a, b)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_score_plot_shows_the_chosen_scores(visit, wine):
    page, scores = visit(wine), PCA(scale=True).fit_transform(read(WINE))
    plot = figure(page, "Score plot")
    dots = plot.locator(".dots path")

    def shows(across, up):
        x, y = centres(dots).T
        return (
            min(np.corrcoef(x, scores[:, across])[0, 1], np.corrcoef(-y, scores[:, up])[0, 1])
            > 0.9999
        )

    assert shows(0, 1)
    assert hint_at(page, dots.nth(158)).splitlines()[:2] == ["row 159", "class_2"]
    plot.get_by_label("Up").select_option(index=2)
    assert shows(0, 2)
    plot.get_by_label("Across").select_option(index=2)
    assert shows(2, 0)


def test_the_other_controls(visit, wine):
    page = visit(wine)
    plot = figure(page, "Score plot")
    assert plot.locator(".ring").count() == 3
    plot.get_by_label("Ellipses").uncheck()
    assert plot.locator(".ring").count() == 0
    plot.get_by_label("Find a row").fill("ROW 122")
    assert figure(page, "Outlier map").locator(".label.row").all_text_contents() == ["row 122"]
    colours = "all => new Set(all.map(dot => dot.getAttribute('fill'))).size"
    assert plot.locator(".dots path").evaluate_all(colours) == 3
    plot.get_by_label("Colour by").select_option("nothing")
    assert plot.locator(".dots path").evaluate_all(colours) == 1
    varimax = page.locator("[data-name=Varimax]")
    assert not varimax.is_visible()
    page.get_by_role("button", name="Varimax").click()
    assert varimax.is_visible()


def test_three_columns_turn(visit):
    X = factors(d=3)
    cloud = figure(visit(PCA(2).fit(X).report(X).html), "The cloud and its axes")
    before = centres(cloud.locator(".dots path"))
    cloud.get_by_label("Turn").fill("2")
    assert np.abs(centres(cloud.locator(".dots path")) - before).max() > 20


@pytest.mark.parametrize("width", [360, 1100])
def test_it_fits_the_window(visit, wine, width):
    assert_tidy(visit(wine, width))


def test_print_shows_every_table_and_no_control(visit, wine):
    page = visit(wine)
    assert page.pdf().startswith(b"%PDF")
    page.emulate_media(media="print")
    assert page.locator("table:visible").count() == page.locator("table").count() > 8
    assert page.locator("select:visible, button:visible").count() == 0


def test_markup_stays_text(visit):
    names = [f"{MARKUP[i % 5]}\x1b{i}" for i in range(40)]
    frame = pd.DataFrame(factors(40, 5), names, MARKUP)
    report = PCA(2).fit(frame).report(frame, {MARKUP[1]: MARKUP * 8}, title=MARKUP[0])
    page = visit(report.html)
    assert page.title() == page.locator("h1").inner_text() == MARKUP[0]
    assert page.locator("img, b").count() == 0
    assert page.locator("script").count() == 2
    assert page.locator("[data-name=Correlations] tbody th").all_inner_texts() == MARKUP
    plot = figure(page, "Score plot")
    assert plot.locator(".legend li").all_inner_texts() == [MARKUP[1], *sorted(MARKUP)]
    assert hint_at(page, plot.locator(".dots path").first).startswith(f"{MARKUP[0]}\ufffd0")
    assert_tidy(page)


def test_a_notebook_shows_the_page_in_a_frame(visit):
    X = factors(d=64)
    frame = visit(PCA().fit(X).report(X, image_shape=(8, 8))._repr_html_()).frame_locator("iframe")
    frame.locator(".dots").first.wait_for()
    assert frame.locator(".dots").first.locator("path").count() == 200
    assert frame.locator("img").first.evaluate("image => image.naturalWidth") == 8


def test_a_frame_is_drawn_once_it_has_a_width(visit):
    X = factors(d=8)
    page = visit(f"<div hidden>{PCA().fit(X).report(X)._repr_html_()}</div>")
    page.evaluate("document.querySelector('div').hidden = false")
    page.frame_locator("iframe").locator(".dots").first.wait_for()


def test_awkward_data_is_drawn(visit):
    for estimator, X in AWKWARD.values():
        assert_tidy(visit(estimator.fit(X).report(X, np.arange(X.shape[0]) % 2).html))
