"""VeriSilicon's driver, on STM32MP25 and i.MX. Its cores are GPUs or NPUs."""

import functools
import math
import re
from collections.abc import Iterator

from pyagent.collectors.board.devices.device import Candidate, Device
from pyagent.collectors.board.kinds import RATIO, RESETS, SPOT, Fraction
from pyagent.collectors.board.sensor import Sensor, compatible, find, number_in
from pyagent.linux.files import read_bytes, read_text

DEBUGFS = "/sys/kernel/debug/gc"

# The models of 2D cores have only three digits, and are left out. So is the STM32MP15's GPU, which is found as core 0.
_CORE_AND_MODEL_DIGIT = re.compile(r"gpu\s*:\s*(\d+)\s+model\s*:\s*(\d)\w{3}\b")
_KIND_BY_MODEL_DIGIT = {"8": "npu", "9": "npu"}
_WAKES = "a read powers every core on"
_WRAPS = "NXP's driver overflows, so that {} wraps at about 43 %; npu_awake is an upper bound"


def find_cores(root: str) -> Iterator[Device]:
    folder, is_stm32 = root + DEBUGFS, "st,stm32" in compatible(root)
    has_shared_core = "st,stm32mp2" in compatible(root)  # the STM32MP1 has no NPU
    npu_folders = find(root, "/sys/bus/platform/devices/*.vipsi")
    listed = _CORE_AND_MODEL_DIGIT.findall(read_text(f"{folder}/info"))
    cores = {int(core): _KIND_BY_MODEL_DIGIT.get(digit, "gpu") for core, digit in listed}
    if not cores and (npu_folders or find(root, f"{DEBUGFS}/idle") or "st,stm32mp25" in compatible(root)):
        cores = {0: "gpu", 1: "npu"} if npu_folders else {0: "npu" if has_shared_core else "gpu"}
    for core, kind in cores.items():
        note = "Graphics and neural networks share this core." if has_shared_core else ""
        load = Sensor(SPOT, [f"{folder}/load"], functools.partial(_load, core), 0.1, by_name=_WAKES)
        clock = Sensor(SPOT, [f"{folder}/clk"], functools.partial(_clock, core), math.inf, by_name=_WAKES)
        candidates = [Candidate(["clock"], clock)]
        if is_stm32:
            candidates.append(
                Candidate(["busy"], load._replace(note=f"Measured for 1 ms at each read. {note}".strip()))
            )
        else:
            wraps = _WRAPS.format(f"{folder}/load")
            candidates.append(Candidate(["busy"], load._replace(missing=wraps)))
            candidates.append(Candidate(["wrapped"], load._replace(period_s=0.5, note=f"Not a measurement: {wraps}.")))
        if core == 0:  # the idle file covers no other core
            candidates.append(Candidate(["awake"], _idle(f"{folder}/idle")._replace(note=note)))
        yield Device(kind, f"core{core}", candidates, npu_folders[0] if kind == "npu" and npu_folders else "")


def _idle(path: str) -> Sensor:
    if b"Start:" in read_bytes(path):  # 6.2 and older
        return Sensor(RESETS, [path], lambda text: 100 * (times := _power_states(text)).part / times.whole, 0.1)
    return Sensor(RATIO, [path], _power_states)


def _power_states(text: bytes) -> Fraction:
    times = [number_in(rb"^%s:\s*([\d,]+) ns" % state, text) for state in (b"On", b"Off", b"Idle", b"Suspend")]
    return Fraction(times[0], sum(times))


def _load(core: int, text: bytes) -> int:
    return number_in(rb"^core\s*:\s*%d\s+load\s*:\s*(\d+)\s*%%" % core, text)


def _clock(core: int, text: bytes) -> int:
    return number_in(rb"^gpu%d mc clock:\s*(\d+)" % core, text)
