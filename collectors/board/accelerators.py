"""One counter for each figure of each real GPU, NPU and DSP, from the best source that works."""

import os
from collections.abc import Iterable, Iterator, Sequence

from pyagent.collectors.board.devices import galcore, gpus, hexagon, npus
from pyagent.collectors.board.devices.device import Candidate, Device, runtime_pm
from pyagent.collectors.board.devices.fdinfo import fdinfo_candidates
from pyagent.collectors.board.sensor import FAST_HZ, ONLY, Namer, Sensor, nothing_found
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
                is_named = len(of_kind) > 1 or device.always_named
                yield from _sources_of(root, device, name_of(device.instance) if is_named else kind)
            if not of_kind:
                yield nothing_found(_counter(kind, "awake" if kind == "dsp" else "busy"), tried, _REMEDY)
        if os.path.lexists(f"{root}/sys/class/devfreq/dmc/load"):
            counter = Counter("dmc_busy", "Memory controller", "Busy", "%", description="Load, as devfreq has it")
            yield gpus.devfreq_load(f"{root}/sys/class/devfreq/dmc").polled({ONLY: counter}, default_hz=10)


def _sources_of(root: str, device: Device, prefix: str) -> Iterator[Polled]:
    candidates = device.candidates
    if not _measure_load(candidates):
        candidates = [*candidates, *fdinfo_candidates(root, device)]
    has_load = _measure_load(candidates)
    if all("awake" not in each.figures for each in candidates):
        candidates = [*candidates, *runtime_pm(device.folder)]
    taken: set[str] = set()
    # The order of preference. A file is probed only if a figure still needs it, since even one read can disturb.
    for is_good_enough in (_works_now, _is_default, _can_be_asked_for, lambda sensor: True):
        for candidate in candidates:
            figures = [figure for figure in candidate.figures if figure not in taken]
            if figures and is_good_enough(candidate.sensor):
                taken.update(figures)
                counters = {figure: _counter(prefix, figure) for figure in (*figures, *candidate.details)}
                # Beside a real measure of load, an upper bound on it adds little.
                not_default = [*candidate.details, "awake"] if has_load else candidate.details
                yield candidate.sensor.polled(counters, FAST_HZ, not_default)
    if not taken & ACCELERATOR_MEANINGS.keys():
        tried = [f"a load file in {device.folder or 'sysfs'}", "engine times in /proc/*/fdinfo"]
        yield nothing_found(_counter(prefix, "busy"), tried, "Its driver shows no load; time its calls instead")


def _measure_load(candidates: Sequence[Candidate]) -> bool:
    return any({"busy", "capacity"} & {*each.figures} and _is_default(each.sensor) for each in candidates)


def _can_be_asked_for(sensor: Sensor) -> bool:
    return not sensor.why_missing()


def _is_default(sensor: Sensor) -> bool:
    return _can_be_asked_for(sensor) and not sensor.by_name


def _works_now(sensor: Sensor) -> bool:
    """A sensor that is slow, or has a reader of its own, is taken on trust."""
    return _is_default(sensor) and bool(sensor.reader or sensor.kind.is_slow or sensor.probe() is not None)


def _counter(prefix: str, figure: str) -> Counter:
    meaning = figure.rpartition("_")[2]
    title = prefix.replace("_", " ").upper()
    description = f"{ACCELERATOR_MEANINGS.get(meaning, f'its {meaning}, as the driver has it').capitalize()}."
    unit = "Hz" if meaning == "clock" else "%"
    if meaning == "clock":
        title += " frequency"  # a viewer draws one chart for each title
    return Counter(
        f"{prefix}_{figure}", title, figure.replace("_", " "), unit, description=description, category="Accelerators"
    )
