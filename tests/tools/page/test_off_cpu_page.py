"""The flame graph of time off the CPU."""

import pytest
from support import DATA, ROOT, capture, report

from pyagent.terminal.units import in_units


def test_waits_are_as_wide_as_the_report_says(root, page_of, build):
    program = build("slow-waits", source=str(ROOT / "tests/slow/waits.c"))
    duration_s = capture("-Y", "yes", "--app", program, "truth.json")["duration_s"]
    page = page_of()
    page.until(lambda: page.tab.locator("#off-cpu").is_visible())
    page.tab.check("#off-cpu")
    assert "[off CPU: sleep]" in page.text("#flame").split("\n")
    start_s, end_s = round(0.3 * duration_s, 3), round(0.9 * duration_s, 3)
    total_s = sum(each["total_s"] for each in report("x.apc", "--from", start_s, "--to", end_s)["off_cpu"])
    page.select(start_s, end_s)

    def tip_of_the_whole():
        page.tab.locator("#flame").hover(position={"x": 9, "y": 8})
        page.tab.locator("#flame").hover(position={"x": 5, "y": 8})
        return page.text("#tip")

    page.until(lambda: tip_of_the_whole() == f"all\n{in_units(total_s, 's')}, 100.0%")


@pytest.mark.usefixtures("root")
def test_a_capture_without_stacks_at_switches_offers_none(page_of):
    page = page_of(DATA / "format-1-inferences.apc")
    page.until(lambda: page.tab.locator("#flame").is_visible())
    assert not page.tab.locator("#off-cpu").is_visible()
