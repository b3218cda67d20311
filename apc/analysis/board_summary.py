"""A capture's accelerators and power rails."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyagent.apc.decode.contents import Contents
from pyagent.apc.decode.series import Series
from pyagent.apc.decode.spans import Spans
from pyagent.wire.catalogue import (
    ACCELERATOR_MEANINGS,
    DAQ_KIND,
    KIND_ATTRIBUTE,
    RAIL_ATTRIBUTE,
    RAIL_INPUT,
    RAIL_SEPARATE,
    SOURCE_ATTRIBUTE,
    WINDOW_ATTRIBUTE,
    Counter,
)

Json = dict[str, Any]

_ALWAYS_AWAKE_PERCENT = 95


def lengths_s(capture: Contents, counter: Counter, series: Series, previous_ns: int = 0) -> Any:
    """The time that each value stands for: since the one before, unless a gap lies between."""
    lengths = np.diff(series.time_ns, prepend=previous_ns) / 1e9
    if counter.attributes.get(KIND_ATTRIBUTE) == DAQ_KIND:
        lengths[:] = float(counter.attributes.get(WINDOW_ATTRIBUTE, 0))
    elif counter.attributes.get(KIND_ATTRIBUTE) != "counter":  # whose values span whatever came before them
        gaps = (gap for gap in capture.gaps if gap["counter"] == counter.name)
        starts = [gap["start_ns"] for gap in gaps if gap["start_ns"] >= previous_ns]
        after = np.searchsorted(series.time_ns, starts, side="right")
        lengths[after[after < len(lengths)]] = 0
    return lengths


def mean_within(capture: Contents, counter: Counter, series: Series, spans: Spans) -> float | None:
    """Over the part of the spans that has values."""
    lengths, edges = lengths_s(capture, counter, series), np.append(0, series.time_ns)

    def integral(per_value: Any) -> float:
        running = np.append(0, np.cumsum(per_value))
        return float((np.interp(spans.end_ns, edges, running) - np.interp(spans.start_ns, edges, running)).sum())

    covered_s = integral(lengths)
    return integral(lengths * series.value) / covered_s * counter.multiplier if covered_s > 0 else None


def energy(capture: Contents, counter: Counter, series: Series | None) -> Json:
    if series is None or (lengths := lengths_s(capture, counter, series)).sum() <= 0:
        return {"energy_j": None, "covered_s": 0}
    return {"energy_j": float(series.value @ lengths) * counter.multiplier, "covered_s": float(lengths.sum())}


def power_total(capture: Contents, counters: Sequence[Json]) -> Json | None:
    """The board's input if it is measured. Otherwise a sum, but only of rails that are known not to overlap."""
    roles = {counter.name: counter.attributes.get(RAIL_ATTRIBUTE) for counter in capture.counters.values()}
    for role in (RAIL_INPUT, RAIL_SEPARATE):
        rails = [each for each in counters if roles.get(each["name"]) == role and each.get("energy_j") is not None]
        if rails := rails[:1] if role == RAIL_INPUT else rails:
            return {
                "rails": [rail["name"] for rail in rails],
                "is_board_input": role == RAIL_INPUT,
                "mean_w": sum(rail["energy_j"] / rail["covered_s"] for rail in rails),
                "energy_j": sum(rail["energy_j"] for rail in rails),
            }
    return None


def accelerators(capture: Contents, counters: Sequence[Json], benchmark: Json | None) -> Iterator[Json]:
    means = {counter["name"]: counter["mean"] for counter in counters if counter["mean"] is not None}
    for key, counter in capture.counters.items():
        if not (meaning := counter.accelerator_meaning):
            continue
        device = counter.name.rpartition("_")[0]
        entry = {
            "name": counter.name,
            "meaning": meaning,
            "explanation": counter.description or ACCELERATOR_MEANINGS[meaning],
            "kind": counter.attributes.get(KIND_ATTRIBUTE),
            "source": counter.attributes.get(SOURCE_ATTRIBUTE),
            "clock_hz": means.get(f"{device}_clock"),
            **_load(capture, counter, capture.timeline.series.get(key)),
        }
        has_load = any(f"{device}_{other}" in means for other in ("busy", "capacity"))
        if meaning == "awake" and not has_load and counter.name.startswith("dsp_"):
            runs_models = device == "dsp_cdsp" or "dsp_cdsp_awake" not in means
            entry["busy_at_most"] = entry["mean"]
            entry["busy_at_least"] = _own_share(counters, benchmark) if runs_models else None
        yield entry


def _load(capture: Contents, counter: Counter, series: Series | None) -> Json:
    """While the program ran, with the idle stretch before it apart."""
    load: Json = dict.fromkeys(("mean", "max", "window_s", "idle_mean", "awake_when_idle"))
    if series is None:
        return load
    percent, lengths = series.value * counter.multiplier, lengths_s(capture, counter, series)
    running = series.time_ns > capture.launched_ns

    def mean(where: Any) -> float | None:
        return float(np.average(percent[where], weights=np.maximum(lengths[where], 1e-9))) if where.any() else None

    spacing_s = float(np.median(lengths[1:])) if len(lengths) > 1 else 0
    load |= {"mean": mean(running), "max": float(percent.max())}
    load["window_s"] = (
        max(float(counter.attributes.get(WINDOW_ATTRIBUTE, 0)), spacing_s * _spans_reads(counter)) or None
    )
    if counter.wants_idle_baseline:
        load["idle_mean"] = idle = mean(~running)
        load["awake_when_idle"] = None if idle is None else idle >= _ALWAYS_AWAKE_PERCENT
    return load


def _spans_reads(counter: Counter) -> bool:
    return counter.attributes.get(KIND_ATTRIBUTE) in ("counter", "resets")


def _own_share(counters: Sequence[Json], benchmark: Json | None) -> float | None:
    """The model's own accelerator time, times its inferences per second."""
    figures = {name: figure["value"] for name, figure in (benchmark or {}).items()}
    for counter in counters:
        for figure in ("accelerator_time", "throughput", "inference_time"):
            if counter["name"].endswith(f"_{figure}") and counter["mean"] is not None:
                figures.setdefault(figure, counter["mean"])
    rate = figures.get("throughput") or (1 / figures["inference_time"] if figures.get("inference_time") else None)
    return min(100 * figures["accelerator_time"] * rate, 100) if rate and "accelerator_time" in figures else None
