"""Captures of the first release and of gatord give the figures that the first release gave, but for mended faults."""

import collections
import fnmatch
import json

import pytest
from support import DATA, approximately, report

# By capture, the figures that differ on purpose.
MENDED = {
    "format-1": [],
    "gatord/system": [],
    # A region's functions were those of every thread in its process.
    "gatord/app": ["regions.*.samples", "regions.*.functions.*"],
    # A rail's energy began before its first reading, and the energy of a call is now estimated in another way.
    "format-1-inferences": [
        "regions.predict.samples",
        "regions.predict.functions.*",
        "counters.power_ina226.energy_j",
        "counters.power_ina226.covered_s",
        "idle_power_w.power_daq0",
        "regions.*.energy_*",
        "networks.*.energy_*",
    ],
}


def figures(value, path=""):
    if isinstance(value, list) and path.endswith("functions"):
        # gatord's captures get names only on a machine that has their very files, so modules are compared.
        value = dict(
            sum((collections.Counter({each["module"]: each["self"]}) for each in value), collections.Counter())
        )
    elif isinstance(value, list):
        value = {
            each.get("tid") or each.get("name") or place
            if isinstance(each, dict) and "text" not in each
            else place: each
            for place, each in enumerate(value)
        }
    if isinstance(value, dict):
        return {
            name: figure
            for key, each in value.items()
            for name, figure in figures(each, f"{path}.{key}".lstrip(".")).items()
        }
    return {path: value}


def reports(name):
    return json.loads((DATA / "reports-0.2.0" / f"{name.replace('/', '-')}.json").read_text()), report(
        DATA / f"{name}.apc"
    )


@pytest.mark.parametrize("name", MENDED)
def test_figures_are_as_they_were(name):
    before, now = map(figures, reports(name))
    kept = {
        path: figure for path, figure in before.items() if not any(fnmatch.fnmatch(path, each) for each in MENDED[name])
    }
    assert len(kept) > 50
    assert {path: now.get(path, "missing") for path in kept} == approximately(kept)


@pytest.mark.parametrize("name", ["format-1", "format-1-inferences"])
def test_stored_names_give_the_same_functions(name):
    before, now = reports(name)
    old, new = ({(each["name"], each["module"]): each for each in of["functions"]} for of in (before, now))
    assert {key: each["self"] for key, each in new.items() if each["self"]} == {
        key: each["self"] for key, each in old.items() if each["self"]
    }
    # What the kernel found beyond the last frame pointer was no caller. More of that shows where the binaries are.
    assert all(each["total"] <= old[key]["total"] for key, each in new.items())
    assert (None, "[unknown]") in old.keys() - new.keys()


def test_the_energy_of_a_call_is_within_the_uncertainties_of_what_it_was():
    (before,), (now,) = (each["regions"] for each in reports("format-1-inferences"))
    for rail in ("power_ina226", "power_daq0"):
        doubt = before["energy_uncertainty_j"][rail] + now["energy_uncertainty_j"][rail]
        assert now["energy_j"][rail] == pytest.approx(before["energy_j"][rail], abs=doubt)
