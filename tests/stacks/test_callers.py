"""`report --callers`, on a program that gives each caller a known share."""

import collections
import itertools
import re

import pytest
from binaries import BLUR, build_inlined
from support import by_name, failure, pyagent, report, require_isolation

from pyagent.apc import load
from pyagent.apc.analysis.profile.callers import _matches
from pyagent.apc.symbols.names import Symbol
from pyagent.tools.report.tables.function_tables import label_of
from pyagent.wire.text import describe_losses

NAMES = [
    "main",
    "gemm",
    "gemm.constprop.0",
    "gemm@plt",
    "Gemm",
    "float shapes::Grid<float>::sum<4>(std::vector<int, std::allocator<int> > const&) const",
    "shapes::Grid<int>::sum(long) [clone .cold]",
    "shapes::Grid<int>::checksum(long)",
    "shapes::Grid<int>::operator()(int, int)",
    "bool std::operator< <char>(std::string const&)",
    "(anonymous namespace)::Tracker::name[abi:cxx11]()",
    "<stage::Resize<T> as stage::Stage>::run",
    "stage::pad::<u8>",
    "Model.forward",
    "libx.so+0x1130",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    require_isolation()
    program = build_inlined(tmp_path_factory.mktemp("callers") / "inlined")
    pyagent("-o", f"{program}.apc", "--app", program, 200)
    return f"{program}.apc"


def shares(entry, key):
    return {each["name"]: each["samples"] / entry["total"] for each in entry[key]}


def test_each_caller_has_its_share(saved):
    summary = report(saved, "--callers", "blur")
    (blur,) = summary["callers"]
    assert (blur["name"], blur["total"]) == (BLUR, by_name(summary["functions"])[BLUR]["total"])
    assert [*shares(blur, "callers").items()][:2] == [
        ("render(long)", pytest.approx(0.75, abs=0.08)),
        ("preview(long)", pytest.approx(0.25, abs=0.08)),
    ]
    assert shares(blur, "callees")["image::Filter::rows() const"] > 0.9
    assert blur["self"] + sum(each["samples"] for each in blur["callees"]) == blur["total"]
    shown = pyagent("report", saved, "--callers", "blur").stdout
    assert re.search(r"Called by\n *\d+\.\d% +\d+  inlined  render\(long\)\n", shown)
    assert f"Lost     {describe_losses(summary['lost'])}" in shown


@pytest.mark.parametrize("name", ["descend(int, long)", "main", "image::Filter::rows() const"])
def test_the_figures_are_those_of_the_stacks_and_recursion_counts_once(saved, name):
    table, callers, callees = load(saved).table("stack"), collections.Counter(), collections.Counter()
    for stack, samples in zip(table["stack"], table["samples"].tolist(), strict=True):
        for caller, callee in set(itertools.pairwise(stack)):
            callers[caller] += samples * (callee == name)
            callees[callee] += samples * (caller == name)
    (entry,) = report(saved, "--callers", name)["callers"]
    for key, expected in (("callers", callers), ("callees", callees)):
        assert {str(Symbol(each["name"], each["module"])): each["samples"] for each in entry[key]} == +expected


@pytest.mark.parametrize(
    ("typed", "places"),
    [
        ("gemm", [1, 2]),
        ("gemm@plt", [3]),
        ("Gemm", [4]),
        ("MAIN", [0]),
        ("main()", [0]),
        ("shapes::Grid<int>::sum(long)", [6]),
        ("sum", [5, 6]),
        ("Grid::sum", [5, 6]),
        ("shapes::Grid<int>::sum", [6]),
        ("Grid<int>::checksum(long)", [7]),
        ("float shapes::Grid<float>::su...", [5]),
        ("float shapes::Grid<...>::sum<...>(...) const", [5]),
        ("Grid::operator()", [8]),
        ("operator<", [9]),
        ("Tracker::name", [10]),
        ("Resize::run", [11]),
        ("pad", [12]),
        ("forward", [13]),
        ("libx.so+0x1130", [14]),
    ],
)
def test_a_name_as_people_type_it(typed, places):
    assert _matches(typed, {place: Symbol(name, "libx.so") for place, name in enumerate(NAMES)}) == places


def test_a_table_shortens_a_long_name_in_its_brackets_and_that_finds_it():
    pair = "std::pair<std::basic_string<char, std::char_traits<char> >, std::vector<int, std::allocator<int> > >"
    names = [f"Cache<{pair}>::{method}" for method in (f"operator<<({pair} const&)", "clear() const")]
    shown = [label_of({"name": name, "module": ""}) for name in names]
    assert shown == [
        "Cache<std::pair<...>>::operator<<(std::pair<...> const&)",
        "Cache<std::pair<std::basic_string<...>, std::vector<...> >>::clear() const",
    ]
    assert [_matches(each, {0: Symbol(names[0], ""), 1: Symbol(names[1], "")}) for each in shown] == [[0], [1]]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("previw", "did you mean preview?"),
        ("accum", "did you mean image::accumulate?"),
        ("zzzz", "--json"),
        ("", "--json"),
    ],
)
def test_a_near_miss_gets_a_suggestion(saved, typed, advice):
    assert advice in failure("report", saved, "--callers", typed)
