"""The page in Chromium, served by `pyagent view` or written by `report --html`."""

import subprocess
import urllib.parse
from pathlib import Path

import pytest
from browser import Page, chromium
from support import PYAGENT, pyagent, require_isolation, require_program


@pytest.fixture(scope="module")
def browser():
    require_isolation()
    require_program("chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    pages = []

    def open_page(address, **options):
        pages.append(Page(browser, address, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.tab.close()
        assert not page.problems
        assert {urllib.parse.urlsplit(url).hostname for url in page.requests} <= {None, "127.0.0.1"}


@pytest.fixture
def view(spawn):
    def start(*arguments, program=(PYAGENT,)):
        viewer = spawn(*program, "view", *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        viewer.url = viewer.stdout.readline().strip()
        assert viewer.url.startswith("http://127.0.0.1:"), viewer.communicate()[1]
        return viewer

    return start


@pytest.fixture
def page_of(visit, view):
    def open_saved(source="x.apc", *flags, form="file"):
        if form == "served":
            return visit(view(source, *flags).url)
        pyagent("report", source, *flags, "--html", "x.html")
        return visit(Path("x.html").absolute().as_uri())

    return open_saved
