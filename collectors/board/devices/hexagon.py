"""Qualcomm's Hexagon DSPs."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from pyagent.collectors.base import Gap
from pyagent.collectors.board.devices.device import Candidate, Device
from pyagent.collectors.board.kinds import SLEEP_TIME, SPOT, WINDOW, Sleep
from pyagent.collectors.board.sensor import Sensor, compatible, number_in
from pyagent.linux._ffi import ffi
from pyagent.linux.files import read_bytes

LIBRARY = "libqcnpuperf.so.1"
SYSMON = "/sys/kernel/debug/sysmon_subsystem_stats/master_{}_stats"
SLEEP_FILES = ("/sys/kernel/debug/qcom_stats/{}", "/sys/kernel/debug/qcom_sleep_stats/{}")
MASTER_STATS = "/sys/power/rpmh_stats/master_stats"
TRIED = (LIBRARY, SYSMON.format("cdsp"), SLEEP_FILES[0].format("cdsp"), MASTER_STATS)

_NS_PER_TICK = 1e9 / 19.2e6
_CDSP_DOMAIN = 3
_ALL_FIGURES = ("capacity", "hvx_capacity", "hmx_capacity", "clock")


def find_dsps(root: str) -> Iterator[Device]:
    is_qualcomm, master_stats = "qcom," in compatible(root), read_bytes(root + MASTER_STATS)
    # The kernel makes the file of a second compute DSP on every chip, and leaves it empty where there is none.
    second = ["cdsp1"] if any(read_bytes(root + pattern.format("cdsp1")) for pattern in SLEEP_FILES) else []
    for name in ("cdsp", *second, "adsp", "slpi"):
        candidates = []
        if name == "cdsp" and (library := _library()):
            wakes = "each read is a call that runs on the DSP"
            sensor = Sensor(SPOT, [LIBRARY], dict, 0.1, by_name=wakes, reader=_Profiler(library))
            candidates.append(Candidate(_ALL_FIGURES, sensor))
        if os.path.lexists(sysmon := root + SYSMON.format(name)):
            figures = _ALL_FIGURES if name == "cdsp" else ("capacity", "clock")
            candidates.append(Candidate(figures, Sensor(WINDOW, [sysmon], parse_sysmon, 0.05)))
        paths = [root + pattern.format(name) for pattern in SLEEP_FILES]
        awake = [Sensor(SLEEP_TIME, [path], _sleep) for path in paths if os.path.lexists(path)]
        if name.upper().encode() in master_stats.split() or (name == "cdsp" and os.path.lexists(root + MASTER_STATS)):
            awake.append(Sensor(SLEEP_TIME, [root + MASTER_STATS], functools.partial(_master_sleep, name)))
        if name == "cdsp" and is_qualcomm and not awake:
            awake.append(Sensor(SLEEP_TIME, paths[:1], _sleep))  # so that the listing says why it is missing
        by_name = "it serves sensors, not models" if name == "slpi" else ""
        if candidates := candidates + [Candidate(["awake"], each._replace(by_name=by_name)) for each in awake]:
            yield Device("dsp", name, candidates, always_named=True)


def _sleep(text: bytes, base: int = 10) -> Sleep:
    entries, entered, exited, total = (
        number_in(rb"%s\s*[:=]\s*(\w+)" % label, text, base)
        for label in (b"Count", b"Last Entered At", b"Last Exited At", b"Accumulated Duration")
    )
    return Sleep(total * _NS_PER_TICK, entries, is_asleep=entered > exited)


def _master_sleep(name: str, text: bytes) -> Sleep | Gap:
    block = re.search(rb"^%s\s*\n((?:[ \t]+\S.*\n?)+)" % name.upper().encode(), text, re.MULTILINE)
    return _sleep(block[1], base=16) if block else Gap(f"it does not list {name.upper()}")


def parse_sysmon(text: bytes) -> dict[str, float]:
    """Any section may be missing. Older drivers leave the unit out of their labels."""
    figures: dict[str, float] = {}
    for unit in ("hvx", "hmx"):
        with contextlib.suppress(ValueError):
            figures[f"{unit}_capacity"] = number_in(
                rb"%s utilization in percentage = (\d+)" % unit.upper().encode(), text
            )
    with contextlib.suppress(ValueError):
        figures["clock"] = 1000 * number_in(rb"^Core clock(?:\(KHz\))?:\s*(\d+)", text)
    with contextlib.suppress(ValueError, ZeroDivisionError):
        top_khz = max(map(int, re.findall(rb"Core Clock(?:\(KHz\))?\s*[:=]\s*(\d+)", text)))
        figures["capacity"] = 100 * number_in(rb"Q6 load in KCPS = (\d+)", text) / top_khz
    return figures


@functools.cache
def _library() -> Any:
    with contextlib.suppress(OSError):
        return ffi.dlopen(LIBRARY)
    return None


class _Profiler:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._handle = ffi.NULL

    def read(self) -> dict[str, float] | Gap:
        library = self._library
        self._handle = self._handle or library.qcom_dsp_open(_CDSP_DOMAIN)
        # The getters give 0 for NULL, which must not pass for idle.
        snapshot = self._handle and library.qcom_dsp_get_prof_data(self._handle, ffi.new("int *"))
        if not snapshot:
            return Gap(f"{LIBRARY} gets no answer from the DSP; it needs /dev/fastrpc-cdsp and libsysmonquery_skel.so")
        return {
            "capacity": library.qcom_dsp_prof_get_q6_utilization(snapshot),
            "hvx_capacity": library.qcom_dsp_prof_get_hvx_utilization(snapshot),
            "hmx_capacity": library.qcom_dsp_prof_get_hmx_utilization(snapshot),
            "clock": 1000 * library.qcom_dsp_prof_get_q6_clock(snapshot),
        }

    def close(self) -> None:
        if self._handle:
            self._library.qcom_dsp_close(self._handle)
        self._handle = ffi.NULL
