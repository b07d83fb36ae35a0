"""Chromium and Firefox behind one small interface. Playwright cannot drive Debian's Firefox."""

import os
import shutil
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

PATIENCE = 60  # seconds
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic"),
    "--disable-site-isolation-trials",  # Playwright can miss a frame that moves to another process
]
# The middle of the plot, and where a point of the data lies in the window.
PIXELS = """(plot, points) => {
    const area = plot.querySelector('.nsewdrag'), {xaxis, yaxis} = plot.layout;
    area.scrollIntoView({block: 'center'});
    const box = area.getBoundingClientRect();
    const fraction = ({range: [low, high]}, value) => (value - low) / (high - low);
    return points.map(([x, y]) =>
        [box.left + box.width * fraction(xaxis, x), box.bottom - box.height * fraction(yaxis, y)]);
}"""


def program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path


def figure(title):
    return f'figure:has(.plot[aria-label^="{title}"])'


class Tab:
    """Elements are given by CSS selectors, and figures by the start of their title."""

    def __init__(self, folder):
        self.folder = folder

    def open(self, html, width=1100):
        (path := self.folder / "page.html").write_text(html, "utf-8")
        self._go(path.as_uri(), width)
        return self.settled()

    def settled(self):
        self.until("() => !document.querySelector('[aria-busy]')")
        return self

    def on(self, selector, function, *arguments):
        """The result of a JavaScript function of an element."""
        call = f"(selector, ...rest) => ({function})(document.querySelector(selector), ...rest)"
        return self.run(call, selector, *arguments)

    def texts(self, selector):
        script = "selector => [...document.querySelectorAll(selector)].map(e => e.textContent)"
        return self.run(script, selector)

    def plot(self, title, function, *arguments):
        return self.settled().on(f"{figure(title)} .plot", function, *arguments)

    def pixels(self, title, points):
        return np.rint(self.plot(title, PIXELS, np.asarray(points).tolist())).astype(int).tolist()

    def use(self, title, tool):
        self.click(f'{figure(title)} .modebar [data-title="{tool}"]')

    def click(self, selector):
        middle = """element => {
            element.scrollIntoView({block: 'center'});
            const box = element.getBoundingClientRect();
            return [box.left + box.width / 2, box.top + box.height / 2].map(Math.round);
        }"""
        self.drag([self.settled().on(selector, middle)])

    def enter(self, selector, value):
        script = "(e, value) => { e.value = value; e.dispatchEvent(new Event('input')); }"
        self.on(selector, script, value)

    def find(self, text):
        self.enter("#search input", text)
        return self.texts("#search [role=status]")[0]


class Chromium(Tab):
    """Any message, error, dialog or request is kept in `trouble`."""

    def __init__(self, browser, folder, **options):
        super().__init__(folder)
        self.page, self.trouble = browser.new_page(offline=True, **options), []
        self.page.set_default_timeout(1000 * PATIENCE)
        for event in ("console", "pageerror", "dialog"):
            self.page.on(event, lambda what: self.trouble.append(str(what)))
        own = ("data:", "blob:", (folder / "page.html").as_uri())
        self.page.on("request", lambda r: r.url.startswith(own) or self.trouble.append(r.url))

    def run(self, function, *arguments):
        return self.page.evaluate(f"all => ({function})(...all)", list(arguments))

    def until(self, condition):
        """Playwright's own waiting evaluates strings, which the page's policy forbids."""
        self.run(_waiting(condition))

    def drag(self, points):
        self.page.mouse.move(*points[0])
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*point, steps=3)
        self.page.mouse.up()

    def hint(self, title, point):
        """The lines that are shown when the pointer is over a point of the data."""
        ((x, y),) = self.pixels(title, [point])
        self.run("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        self.page.mouse.move(0, 0)
        self.until("() => document.getElementById('hint').hidden")
        self.page.mouse.move(x, y)
        self.until("() => !document.getElementById('hint').hidden")
        return self.texts("#hint div")

    def download(self, selector):
        with self.page.expect_download() as started:
            self.click(selector)
        return started.value.path().read_bytes()

    def _go(self, address, width):
        self.page.set_viewport_size({"width": width, "height": 900})
        self.page.goto(address)


class Firefox(Tab):
    def __init__(self, driver, folder):
        super().__init__(folder)
        self._driver = driver

    def run(self, function, *arguments):
        script = f"return ({function})(...arguments)"
        return self._driver.execute_script(script, arguments, sandbox=None)

    def until(self, condition):
        self.run(_waiting(condition))

    def drag(self, points):
        mouse = self._driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*points[0]).pointer_down()
        for point in points[1:]:
            mouse.pointer_move(*point)
        mouse.pointer_up().perform()

    def download(self, selector):
        from marionette_driver import Wait

        def finished(_):
            files = list((self.folder / "saved").iterdir())
            is_done = len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size
            return is_done and files[0]

        self.click(selector)
        path = Wait(self._driver, PATIENCE, ignored_exceptions=FileNotFoundError).until(finished)
        content = path.read_bytes()
        path.unlink()
        return content

    def _go(self, address, width):
        self._driver.set_window_rect(width=width, height=900)
        self._driver.navigate(address)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def firefox(folder):
    path = program("firefox-esr")
    (folder / "saved").mkdir()
    preferences = {
        "browser.download.dir": str(folder / "saved"),
        "browser.download.folderList": 2,
        "browser.download.alwaysOpenPanel": False,
        "browser.download.viewableInternally.enabledTypes": "",
        "network.dns.disabled": True,
    }
    with warnings.catch_warnings(action="ignore"):  # the driver's, of what it uses and leaves open
        from marionette_driver.marionette import Marionette

        log = str(folder / "firefox.log")
        driver = Marionette(port=0, bin=path, headless=True, prefs=preferences, gecko_log=log)
        driver.start_session({"timeouts": {"script": 1000 * PATIENCE}})
    try:
        yield Firefox(driver, folder)
    finally:
        with warnings.catch_warnings(action="ignore"):
            driver.quit(in_app=False, clean=True)
            driver.cleanup()


def _waiting(condition):
    return f"""async () => {{
        const end = Date.now() + {1000 * PATIENCE};
        while (!({condition})()) {{
            if (Date.now() > end) throw new Error({condition!r});
            await new Promise(next => setTimeout(next, 20));
        }}
    }}"""
