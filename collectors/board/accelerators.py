"""One counter for each figure of each real GPU, NPU and DSP, from the best source that works."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from pyagent.collectors.board import galcore, gpus, hexagon, npus
from pyagent.collectors.board.device import Candidate, Device, runtime_pm
from pyagent.collectors.board.fdinfo import fdinfo_candidates
from pyagent.collectors.board.sensor import FAST_HZ, Namer, nothing_found
from pyagent.collectors.polled import Polled, PolledCollector
from pyagent.wire.catalogue import ACCELERATOR_MEANINGS, Counter

_TRIED = {"gpu": (*gpus.TRIED, galcore.DEBUGFS), "npu": (*npus.TRIED, galcore.DEBUGFS), "dsp": hexagon.TRIED}
_REMEDY = "If the board has one, load its driver, mount debugfs and run pyagent with sudo; or add its file with -E"


class AcceleratorCollector(PolledCollector):
    def sources(self) -> Iterable[Polled]:
        root = self.board.root
        cores = list(galcore.find_cores(root))
        # galcore's own cores are the platform's GPU device again.
        others = (gpu for gpu in gpus.find_gpus(root) if not (cores and gpu.instance == "soc"))
        devices = [*others, *cores, *npus.find_npus(root), *hexagon.find_dsps(root)]
        for kind, tried in _TRIED.items():
            of_kind = [device for device in devices if device.kind == kind]
            name_of = Namer(kind)
            for device in of_kind:
                yield from _sources_of(
                    root, device, name_of(device.instance) if len(of_kind) > 1 or device.always_named else kind
                )
            if not of_kind:
                yield nothing_found(_counter(kind, "awake" if kind == "dsp" else "busy"), tried, _REMEDY)
        if os.path.lexists(f"{root}/sys/class/devfreq/dmc/load"):
            counter = Counter("dmc_busy", "Memory controller", "Busy", "%")
            yield gpus.devfreq_load(f"{root}/sys/class/devfreq/dmc").polled({"": counter}, default_hz=10)


def _sources_of(root: str, device: Device, prefix: str) -> Iterator[Polled]:
    candidates = device.candidates
    if not _measure_load(candidates):
        candidates = [*candidates, *fdinfo_candidates(root, device)]
    last_resorts = [
        each for each in runtime_pm(device.folder) if all("awake" not in other.figures for other in candidates)
    ]
    has_load = _measure_load(candidates)
    taken: set[str] = set()
    for candidate in itertools.chain(sorted(candidates, key=_rank), last_resorts):
        if not (figures := [figure for figure in candidate.figures if figure not in taken]):
            continue
        taken.update(figures)
        # Beside a real measure of load, an upper bound on it adds little.
        default = not (has_load and figures == ["awake"])
        counters = {figure: _counter(prefix, figure) for figure in (*figures, *candidate.details)}
        source = candidate.sensor.polled(counters, FAST_HZ, default)
        yield source._replace(only_by_name=[counters[figure].name for figure in candidate.details])
    if not taken & ACCELERATOR_MEANINGS.keys():
        tried = [f"a load file in {device.folder or 'sysfs'}", "engine times in /proc/*/fdinfo"]
        yield nothing_found(_counter(prefix, "busy"), tried, "Its driver shows no load; time its calls instead")


def _measure_load(candidates: Sequence[Candidate]) -> bool:
    usable = (each for each in candidates if not each.sensor.why_missing() and not each.sensor.by_name)
    return any({"busy", "capacity"} & {*each.figures} for each in usable)


def _rank(candidate: Candidate) -> int:
    """One that works, then one that may yet work, then one that disturbs, then one that cannot work."""
    sensor = candidate.sensor
    if sensor.why_missing():
        return 3
    if sensor.by_name:
        return 2
    return 0 if sensor.reader or sensor.kind.is_slow or sensor.probe() is not None else 1


def _counter(prefix: str, figure: str) -> Counter:
    meaning = figure.rpartition("_")[2]
    title = prefix.replace("_", " ").upper()
    description = f"{ACCELERATOR_MEANINGS[meaning].capitalize()}." if meaning in ACCELERATOR_MEANINGS else ""
    unit = "Hz" if meaning == "clock" else "%"
    title += " frequency" * (meaning == "clock")  # a viewer draws one chart for each title
    return Counter(
        f"{prefix}_{figure}", title, figure.replace("_", " "), unit, description=description, category="Accelerators"
    )
