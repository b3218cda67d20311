"""Drives the page in Chromium, as a person would."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser
        browser.close()


class Page:
    def __init__(self, browser, address):
        self.tab = browser.new_page(viewport={"width": 1440, "height": 1000})
        self.problems, self.requests = [], []
        self.tab.on("pageerror", lambda error: self.problems.append(str(error)))
        self.tab.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        self.tab.on("dialog", lambda dialog: self.problems.append(dialog.message))
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.goto(address)
        self.until(lambda: self.tab.evaluate("[...rows.values()].some(row => row.revision)"), 60)

    def until(self, condition, seconds=30):
        for _ in range(seconds * 20):
            if result := condition():
                return result
            self.tab.wait_for_timeout(50)
        raise AssertionError(f"timed out. Problems: {self.problems}")

    def plot(self, title):
        plot = self.tab.locator(f'.row:has(b:text-matches("^{title}")) .plot').first
        plot.scroll_into_view_if_needed()
        self.until(lambda: plot.evaluate("plot => plot.row.revision"))
        return plot

    def traces(self, title):
        return self.plot(title).evaluate("plot => plot.data")

    def range(self):
        return [float(self.tab.input_value(end)) for end in ("#from", "#to")]

    def table(self, name):
        rows = self.tab.eval_on_selector_all(
            f"#{name} tr", "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        )
        return {cells[0]: cells[1:] for cells in rows[1:]}

    def type_range(self, start, end):
        self.tab.click("#all")
        for name, value in (("#to", end), ("#from", start)):
            self.tab.wait_for_timeout(200)
            self.tab.fill(name, f"{value:.7f}")
            self.tab.press(name, "Tab")
        self.tab.wait_for_timeout(300)

    def point_at(self, title, time_s):
        box = self.plot(title).bounding_box()
        return box["x"] + self.tab.evaluate("pixelOf", time_s), box["y"] + box["height"] / 2

    def drag(self, title, start, end):
        before, mouse = self.range(), self.tab.mouse
        mouse.move(*self.point_at(title, start))
        to = self.point_at(title, end)
        mouse.down()
        mouse.move(*to, steps=5)
        mouse.up()
        self.until(lambda: self.range() != before)
