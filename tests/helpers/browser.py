"""Drives the page in Chromium, as a person would."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

# A module that the page has loaded is handed over as it is, so these see the page's own state.
_SHOWN = 'async plot => (await import("page/rows.js")).byCanvas.get(plot)'
_ANY_IS_DRAWN = 'async () => [...(await import("page/rows.js")).byCanvas.values()].some(shown => shown.isDrawn)'
_CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
_NEXT_FRAME = "() => new Promise(resolve => requestAnimationFrame(resolve))"
_COLOURED_PIXELS = """(canvas, x) => {
    const { data } = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height);
    const isBlue = y => data[4 * y + 3] > 60 && data[4 * y + 2] - data[4 * y] > 60;
    return [...Array(canvas.height).keys()].filter(isBlue);
}"""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser
        browser.close()


class Page:
    def __init__(self, browser, address, has_rows=True):
        self.tab = browser.new_page(viewport={"width": 1440, "height": 1000})
        self.problems, self.requests = [], []
        self.tab.on("pageerror", lambda error: self.problems.append(str(error)))
        self.tab.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        self.tab.on("dialog", lambda dialog: self.problems.append(dialog.message))
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.goto(address)
        self.until(lambda: self.text("#state") != "loading", 60)
        if has_rows:
            self.until(lambda: self.tab.evaluate(_ANY_IS_DRAWN), 60)

    def until(self, condition, seconds=30):
        for _ in range(seconds * 20):
            if result := condition():
                return result
            self.tab.wait_for_timeout(50)
        raise AssertionError(f"timed out. Problems: {self.problems}")

    def text(self, selector):
        return self.tab.text_content(selector)

    def plot(self, title):
        plot = self.tab.locator(f'.row:has(b:text-matches("^{title}")) .plot').first

        def is_drawn():
            plot.scroll_into_view_if_needed()  # each time, since rows that come or grow above can push it away
            self.tab.evaluate(_NEXT_FRAME)
            return plot.evaluate(f"async plot => (await ({_SHOWN})(plot)).isDrawn")

        self.until(is_drawn)
        return plot

    def legend(self, title):
        return self.plot(title).locator("..").text_content()

    def strokes(self, title):
        """For each line of a chart, its unbroken parts as they were last drawn, in nanoseconds and values."""
        lines = f"async plot => [...(await ({_SHOWN})(plot)).row.lines].map(([name, line]) => [name, line.strokes])"
        return dict(self.plot(title).evaluate(lines))

    def painted(self, title, time_s):
        """The rows of pixels, from the top, that have the first line's colour at this time."""
        return self.plot(title).evaluate(_COLOURED_PIXELS, round(self._pixel_of(time_s)))

    def range(self):
        return [float(self.tab.input_value(end)) for end in ("#from", "#to")]

    def rows(self, selector):
        return self.tab.eval_on_selector_all(f"{selector} tr", _CELLS)[1:]

    def table(self, name):
        return {cells[0]: cells[1:] for cells in self.rows(f"#{name}")}

    def type_end(self, name, time_s):
        self.tab.fill(f"#{name}", f"{time_s:.9f}")
        self.tab.press(f"#{name}", "Tab")

    def select(self, start, end):
        """Through the address. Returns when the figures are those of that range."""
        start, end = (f"{each:.9f}".rstrip("0").rstrip(".") for each in (start, end))
        self.tab.evaluate("hash => location.hash = hash", f"from={start}&to={end}")
        self.until(lambda: f"from {start} to {end} s" in self.text("#range"))

    def wait_for_figures(self):
        """Those of the former range stay for a moment after the range has changed."""
        self.until(
            lambda: "from {} to {} s".format(*map(self.tab.input_value, ("#from", "#to"))) in self.text("#range")
        )

    def _pixel_of(self, time_s):
        return self.tab.evaluate('async time => (await import("page/view.js")).pixelOf(time)', time_s * 1e9)

    def point_at(self, title, time_s, lane=None):
        box = self.plot(title).bounding_box()
        return box["x"] + self._pixel_of(time_s), box["y"] + (box["height"] / 2 if lane is None else 19 * lane + 12)

    def tip_at(self, title, time_s, lane=None):
        self.tab.mouse.move(*self.point_at(title, time_s, lane))
        return self.text("#tip")

    def drag(self, title, start, end):
        before, mouse = self.range(), self.tab.mouse
        mouse.move(*self.point_at(title, start))
        to = self.point_at(title, end)
        mouse.down()
        mouse.move(*to, steps=5)
        mouse.up()
        self.until(lambda: self.range() != before)
