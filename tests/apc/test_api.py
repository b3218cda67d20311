"""`pyagent.apc.load`, as a notebook uses it."""

import io
import re
import shutil

import pandas
import pytest
from support import DATA, ROOT, pyagent

from pyagent.apc import load
from pyagent.wire.errors import Failure

RICH = DATA / "format-1-inferences.apc"
KINDS = ["lost", "counter", "gap", "loss", "hotplug", "marker", "region", "inference", "layer", "thread", "sample"]


@pytest.fixture(scope="module")
def exported():
    return pandas.read_csv(io.StringIO(pyagent("export", RICH, "--format", "csv", "-o", "-").stdout))


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_has_the_rows_of_the_csv(exported, kind):
    table, rows = pandas.DataFrame(load(RICH).table(kind)), exported[exported["kind"] == kind]
    assert list(table.columns)[:8] == list(exported.columns)[1:]
    assert sorted(table["name"]) == sorted(rows["name"].fillna(""))
    for column in ("time_s", "duration_s", "value", "core", "pid", "tid"):
        assert (table[column].count(), table[column].sum()) == pytest.approx((rows[column].count(), rows[column].sum()))


def test_regions_join_threads_by_their_tid(exported):
    regions, threads = (exported[exported["kind"] == kind] for kind in ("region", "thread"))
    assert len(regions) == 5 and set(regions["tid"]) == set(regions["pid"]) <= set(threads["tid"])


def test_stacks_agree_with_the_reports_functions():
    capture = load(DATA / "format-1.apc")
    samples, stacks = pandas.DataFrame(capture.table("sample")), pandas.DataFrame(capture.table("stacks"))
    assert [stack[-1] for stack in samples["stack"]] == list(samples["name"])
    assert samples.groupby("stack").size().to_dict() == stacks.groupby("stack")["samples"].sum().to_dict()
    for function in (each for each in capture.summary()["functions"] if each["name"]):
        assert sum(function["name"] in stack for stack in samples["stack"]) == function["total"]


def test_a_range_and_mistakes():
    times = load(RICH, start_s=0.5, end_s=0.6).table("counter")["time_s"]
    assert 0.5 <= times.min() < 0.51 and 0.59 < times.max() < 0.6
    with pytest.raises(Failure, match="the kinds are"):
        load(RICH).table("regoin")
    with pytest.raises(Failure, match="does not exist"):
        load("absent.apc")


def test_the_manuals_notebook_draws_its_plot(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    shutil.copytree(RICH, "run.apc")
    first, *others = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebook.md").read_text(), re.DOTALL)
    assert len(first.strip().splitlines()) <= 10
    exec("\n".join([first, *others]), names := {})
    assert len(names["axes"].lines) == 1 and len(names["axes"].patches) == 5
