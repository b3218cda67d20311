"""A capture's accelerators, and the total of its power rails."""

from collections.abc import Iterator, Mapping

from pyagent.apc.analysis import schema
from pyagent.apc.decode.columns import where
from pyagent.apc.model.capture import Capture
from pyagent.apc.model.stretches import integral
from pyagent.wire.catalogue import (
    ACCELERATOR_MEANINGS,
    KIND_ATTRIBUTE,
    RAIL_ATTRIBUTE,
    RAIL_COUNT_ATTRIBUTE,
    RAIL_INPUT,
    RAIL_SEPARATE,
    SOURCE_ATTRIBUTE,
    Role,
)

Counters = Mapping[int, schema.Counter]
Benchmark = Mapping[str, float]  # a vendor tool's figures, by name

_ALWAYS_AWAKE_PERCENT = 95
_BENCHMARK_FIGURES = ("accelerator_time", "throughput", "inference_time")


def power_total(capture: Capture, counters: Counters) -> schema.PowerTotal | None:
    """The board's input if it is measured. Otherwise a sum, but only of all the rails, and only if none overlap."""

    def keys_of(role: str) -> list[int]:
        return [key for key in counters if capture.counters[key].attributes.get(RAIL_ATTRIBUTE) == role]

    def total(keys: list[int], is_board_input: bool) -> schema.PowerTotal | None:
        rails = [(counters[key], joules) for key in keys if (joules := counters[key].get("energy_j")) is not None]
        if not rails or len(rails) < len(keys):
            return None
        return {
            "rails": [rail["name"] for rail, _ in rails],
            "is_board_input": is_board_input,
            "mean_w": sum(joules / rail["covered_s"] for rail, joules in rails),
            "energy_j": sum(joules for _, joules in rails),
        }

    separate = keys_of(RAIL_SEPARATE)
    sizes = {capture.counters[key].attributes.get(RAIL_COUNT_ATTRIBUTE, str(len(separate))) for key in separate}
    totals = [total([key], True) for key in keys_of(RAIL_INPUT)]
    if sizes == {str(len(separate))}:  # none of the board's rails is missing
        totals.append(total(separate, False))
    return next(filter(None, totals), None)


def accelerators(capture: Capture, counters: Counters, benchmark: Benchmark) -> Iterator[schema.Accelerator]:
    measured = [(capture.counters[key], each["mean"]) for key, each in counters.items() if each["mean"] is not None]
    clocks = {counter.accelerator: mean for counter, mean in measured if counter.role == Role.ACCELERATOR_CLOCK}
    meanings = {(counter.accelerator, counter.accelerator_meaning) for counter, _ in measured}
    for key, counter in capture.counters.items():
        if counter.role != Role.ACCELERATOR_LOAD:
            continue
        device, meaning = counter.accelerator, counter.accelerator_meaning
        mean, idle_mean, highest = _load(capture, key)
        spacing_s = (capture.usual_spacing_ns(key) or 0) / 1e9 * counter.spans_reads
        is_compared_with_idle = counter.wants_idle_baseline and idle_mean is not None
        entry: schema.Accelerator = {
            "name": counter.name,
            "meaning": meaning,
            "explanation": counter.description or ACCELERATOR_MEANINGS[meaning],
            "kind": counter.attributes.get(KIND_ATTRIBUTE),
            "source": counter.attributes.get(SOURCE_ATTRIBUTE),
            "clock_hz": clocks.get(device),
            "mean": mean,
            "max": highest,
            "window_s": None if highest is None else max(counter.window_s, spacing_s) or None,
            "idle_mean": idle_mean if is_compared_with_idle else None,
            "awake_when_idle": (idle_mean or 0) >= _ALWAYS_AWAKE_PERCENT if is_compared_with_idle else None,
        }
        if counter.wants_idle_baseline and not meanings & {(device, "busy"), (device, "capacity")}:
            runs_models = device == "dsp_cdsp" or ("dsp_cdsp", "awake") not in meanings
            entry["busy_at_most"] = mean
            entry["busy_at_least"] = _own_share(counters, benchmark) if runs_models else None
        yield entry


def _load(capture: Capture, key: int) -> tuple[float | None, float | None, float | None]:
    """The mean while the program ran, the mean in the idle stretch before that, and the highest value."""
    launched_ns = capture.journal.launched_ns
    running = integral(where(block, block.end_ns > launched_ns) for block in capture.stretches(key))
    # A reading that straddles the launch is cut to end just after it, and so is not taken for idle.
    idle = integral(
        where(block, block.end_ns <= launched_ns) for block in capture.between(0, launched_ns + 1).stretches(key)
    )
    return running.mean, idle.mean, max((float(block.value.max()) for block in capture.stretches(key)), default=None)


def _own_share(counters: Counters, benchmark: Benchmark) -> float | None:
    """The model's own accelerator time, times its inferences per second."""
    figures = dict(benchmark)
    for counter in counters.values():
        for figure in _BENCHMARK_FIGURES:
            if counter["name"].endswith(f"_{figure}") and counter["mean"] is not None:
                figures.setdefault(figure, counter["mean"])
    rate = figures.get("throughput") or (1 / figures["inference_time"] if figures.get("inference_time") else None)
    return min(100 * figures["accelerator_time"] * rate, 100) if rate and "accelerator_time" in figures else None
