"""What holds code back, in a sentence. The thresholds are rules of thumb, so each sentence gives its evidence."""

from collections.abc import Iterator, Mapping

_BACKEND_PERCENT, _FRONTEND_PERCENT, _WASTED_PERCENT = 40, 30, 20
_MANY_MISSES, _MANY_MISPREDICTIONS = 5, 10  # in 1,000 instructions
_STARVED_IPC, _FEW_STALLS_PERCENT = 0.7, 35
_OUTER_CACHES = {"ll_cache_mpki": "the last cache", "l3_cache_mpki": "L3", "l2_cache_mpki": "L2"}


def what_bounds(metrics: Mapping[str, float]) -> Iterator[str]:
    """Nothing unless the metrics can tell."""
    backend, frontend = (_stalled(metrics, end) for end in ("backend", "frontend"))
    cache = next((name for name in _OUTER_CACHES if name in metrics), None)
    misses = f"{metrics[cache]:.1f} of 1,000 instructions miss {_OUTER_CACHES[cache]}" if cache else ""
    misses_often, ipc = bool(cache and metrics[cache] >= _MANY_MISSES), metrics.get("ipc")
    if backend is not None and backend >= max(_BACKEND_PERCENT, frontend or 0):
        stalled, on_memory = f"the back end stalls {backend:.0f} % of the time", metrics.get("memory_stalled_percent")
        if on_memory is not None and 2 * on_memory >= backend:
            yield f"It is bound by memory, for which it waits {on_memory:.0f} % of the time."
        elif misses_often:
            yield f"It is bound by memory: {stalled}, and {misses}."
        elif cache:
            yield f"It is bound by the execution units or the inner caches: {stalled}, yet only {misses}."
        else:
            yield f"It is bound by memory or the execution units: {stalled}. -M basic tells which."
    elif (wasted := metrics.get("bad_speculation_percent", 0)) >= _WASTED_PERCENT:
        yield f"It is bound by mispredicted branches, which waste {wasted:.0f} % of the core."
    elif (mispredictions := metrics.get("branch_mpki", 0)) >= _MANY_MISPREDICTIONS:
        yield f"It is bound by mispredicted branches: {mispredictions:.0f} in 1,000 instructions."
    elif frontend is not None and frontend >= _FRONTEND_PERCENT:
        yield f"It is bound by fetching instructions: the front end stalls {frontend:.0f} % of the time."
    elif misses_often and ipc is not None and ipc < _STARVED_IPC:
        yield f"It is bound by memory: {misses}, and a cycle completes {ipc:.2f} instructions."
    elif backend is not None and frontend is not None:
        if (both := backend + frontend) < _FEW_STALLS_PERCENT:
            yield f"It is bound by its number of instructions: the core stalls only {both:.0f} % of the time."
        else:
            yield f"No one thing bounds it: stalls take {backend:.0f} % at the back end and {frontend:.0f} % in front."
    elif cache and not misses_often:
        yield f"It is not bound by main memory: only {misses}."


def _stalled(metrics: Mapping[str, float], end: str) -> float | None:
    return metrics.get(f"{end}_bound_percent", metrics.get(f"{end}_stalled_percent"))
