"""The report's tables of accelerators and power."""

from collections.abc import Iterator, Sequence

from pyagent.apc.analysis.schema import Accelerator, Counter, Summary
from pyagent.terminal.table import table
from pyagent.terminal.units import in_units
from pyagent.wire.text import printable


def sections(summary: Summary) -> Iterator[str]:
    if accelerators := summary["accelerators"]:
        headings = ("<Accelerator", "Mean", "Max", "Clock", "Window", "<Meaning")
        remarks = [printable(remark) for each in accelerators for remark in _remarks(each)]
        yield "\n".join([table(headings, map(_accelerator_row, accelerators)), *remarks])
    if rails := [counter for counter in summary["counters"] if "energy_j" in counter]:
        rows = [_rail_row(rail, summary["duration_s"], summary["idle_power_w"].get(rail["name"])) for rail in rails]
        if total := summary["power_total"]:
            basis = f"{total['rails'][0]} alone, which holds the others"
            basis = (
                basis if total["is_board_input"] else f"the sum of {len(total['rails'])} rails; the board draws more"
            )
            rows.append(("total", "", in_units(total["mean_w"], "W"), "", in_units(total["energy_j"], "J"), basis))
        lines = [table(("<Rail", "Idle", "Mean", "Max", "Energy", "<"), rows)]
        if aligned := summary["meter_alignment"]:
            lines.append(
                f"The meter is aligned to within {in_units(aligned['uncertainty_s'], 's')}, by {aligned['method']}."
            )
        yield "\n".join(lines)


def _accelerator_row(each: Accelerator) -> Sequence[str]:
    figures = ((each["mean"], "%"), (each["max"], "%"), (each["clock_hz"], "Hz"), (each["window_s"], "s"))
    return each["name"], *(in_units(*figure) for figure in figures), each["explanation"]


def _remarks(each: Accelerator) -> Iterator[str]:
    if each.get("busy_at_most") is None:
        return
    name, at_most = each["name"].removesuffix("_awake"), in_units(each["busy_at_most"], "%")
    if each["busy_at_least"] is not None:
        at_least = in_units(each["busy_at_least"], "%")
        yield f"{name} was busy at most {at_most} of the time, and at least {at_least} while the model ran."
    elif each["busy_at_most"]:
        yield f"{name} was busy at most {at_most} of the time. For a lower bound, give a detailed --benchmark FILE."
    if each["awake_when_idle"]:
        yield f"{name} read awake even when idle, so that upper bound says nothing: something holds it out of sleep."


def _rail_row(rail: Counter, duration_s: float, idle_w: float | None) -> Sequence[str]:
    is_partial = 0 < rail["covered_s"] < 0.95 * duration_s
    remark = f"over only {in_units(rail['covered_s'], 's')} of the capture" if is_partial else ""
    mean_w = rail["mean"] if (joules := rail["energy_j"]) is None else joules / rail["covered_s"]
    watts = (in_units(value, "W") for value in (idle_w, mean_w, rail["max"]))
    return rail["name"], *watts, in_units(rail["energy_j"], "J"), remark
