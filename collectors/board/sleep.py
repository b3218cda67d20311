"""Reading a device without waking it, and without keeping it awake.

nvgpu and amdgpu restart the device's suspend timer at each read, so steady reads would never let it power down.
`LoadWatch` stops reading such a device once it is idle, and learns from runtime PM, which costs the device nothing,
what happened meanwhile.
"""

import enum
import functools
import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from pyagent.collectors.base import Gap, Reading, now_ns
from pyagent.collectors.board.kinds import WINDOW, Scale
from pyagent.collectors.board.sensor import Sensor
from pyagent.collectors.polling.files import FileReader, Reader
from pyagent.collectors.polling.readings import Backlog
from pyagent.linux.files import read_text
from pyagent.wire.errors import explain

_SECOND_NS = 10**9
_FRESH_NS = 5_000_000  # the sensors of one device that are read within this time share one look at its load
# In suspend delays: how long the load must be 0 before a rest, and how long after a failed rest the next is put off.
_QUIET_DELAYS, _TRUSTED_DELAYS = 0.2, 8
_RESTS_THAT_SHOW_A_HOLD = 3  # so many failed rests, each after a whole delay with no load

_SUSPENDED = Gap("the device is suspended, and a read would wake it")
_UNREAD = Gap("the device was left unread, so that it could power down")


def may_sleep(device: str) -> bool:
    """Whether runtime PM suspends the device in this sysfs folder when it is idle."""
    return (
        read_text(f"{device}/power/runtime_status") not in ("", "unsupported")
        and read_text(f"{device}/power/control") != "on"
        and not read_text(f"{device}/power/autosuspend_delay_ms").startswith("-")
    )


def suspend_delay_ns(device: str) -> int | None:
    text = read_text(f"{device}/power/autosuspend_delay_ms")
    return int(text) * 1_000_000 if text.isdecimal() else None


def _text_of(file: Reader) -> bytes:
    try:
        return text if isinstance(text := file.read(), bytes) else b""
    except OSError:
        return b""


def _is_suspended(status: Reader) -> bool:
    return _text_of(status).startswith(b"suspend")  # suspended, or suspending


class State(enum.Enum):
    READ = enum.auto()
    ASLEEP = enum.auto()
    IDLE = enum.auto()  # left unread, and known to have no job
    RESTING = enum.auto()  # left unread; it was idle if it goes to sleep in time


class Look(NamedTuple):
    state: State
    load: float | Gap = 0


class LoadWatch:
    """Reads the load while the device works, and then lets it rest for longer than its suspend delay.

    A device that is still awake after a rest is kept so by somebody else. Reads then do no harm, so they go on for a
    while. Where the kernel shows `runtime_usage`, the number of those who hold it awake, no rest starts while one does.
    """

    def __init__(
        self,
        read_load: Callable[[], float | Gap],
        status: Reader,
        usage: Reader | None,
        delay_ns: int,
        clock: Callable[[], int] = now_ns,
    ) -> None:
        self._read_load, self._status, self._usage, self._clock = read_load, status, usage, clock
        self._delay_ns = delay_ns
        # Older kernels round a delay of a second or more up to a whole second.
        self._rest_ns = delay_ns + _SECOND_NS // 10 + (_SECOND_NS if delay_ns >= _SECOND_NS else 0)
        self.lock = threading.RLock()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._was_asleep = True
        self._resting_until_ns: int | None = None
        self._quiet_since_ns = self._trusted_until_ns = self._fresh_until_ns = 0
        self._surely_awake_until_ns = 0  # spares a working device the reads of its power state
        self._long_quiet_rests = 0  # since it last slept

    def read(self) -> Look:
        with self.lock:
            if (time_ns := self._clock()) >= self._fresh_until_ns:
                self._latest = self._look(time_ns)
                self._fresh_until_ns = time_ns + _FRESH_NS
            return self._latest

    def _look(self, time_ns: int) -> Look:
        if time_ns >= self._surely_awake_until_ns and (unread := self._why_not_to_read(time_ns)):
            return Look(unread)
        load = self._read_load()
        if not isinstance(load, Gap) and load > 0:
            self._quiet_since_ns, self._surely_awake_until_ns = time_ns, time_ns + self._delay_ns // 10
        elif (quiet_ns := time_ns - self._quiet_since_ns) > self._patience_ns(time_ns):
            self._resting_until_ns = time_ns + self._rest_ns
            self._long_quiet_rests += quiet_ns >= self._delay_ns
        return Look(State.READ, load)

    def _why_not_to_read(self, time_ns: int) -> State | None:
        if _is_suspended(self._status):
            self._start_afresh()
            return State.ASLEEP
        holders = _text_of(self._usage).strip() if self._usage else b""
        if self._was_asleep or (holders.isdigit() and int(holders) > 0):
            self._quiet_since_ns, self._resting_until_ns, self._was_asleep = time_ns, None, False
        if self._resting_until_ns is not None:
            if time_ns < self._resting_until_ns:
                return State.IDLE if holders == b"0" else State.RESTING
            self._quiet_since_ns, self._resting_until_ns = time_ns, None
            self._trusted_until_ns = time_ns + _TRUSTED_DELAYS * self._delay_ns
        return None

    def _patience_ns(self, time_ns: int) -> float:
        """How long the load must have been 0 for a rest to start."""
        if time_ns >= self._trusted_until_ns:
            return _QUIET_DELAYS * self._delay_ns
        # The last rest failed: the device works with short pauses, or a program holds it awake while it is idle.
        return math.inf if self._long_quiet_rests >= _RESTS_THAT_SHOW_A_HOLD else self._delay_ns

    def close(self) -> None:
        """It ends a rest, so that the capture's last reading is a real one."""
        with self.lock:
            self._start_afresh()
            self._status.close()
            if self._usage:
                self._usage.close()


class _FileWatch(LoadWatch):
    def __init__(self, device: str, load_file: str, parse: Callable[[bytes], float], delay_ns: int) -> None:
        self._file, self._parse = FileReader(f"{device}/{load_file}"), parse
        usage = FileReader(path) if os.path.exists(path := f"{device}/power/runtime_usage") else None
        super().__init__(self._load, FileReader(f"{device}/power/runtime_status"), usage, delay_ns)

    def _load(self) -> float | Gap:
        try:
            return text if isinstance(text := self._file.read(), Gap) else self._parse(text)
        except (OSError, ValueError) as error:
            return Gap(explain(error))

    def close(self) -> None:
        with self.lock:
            super().close()
            self._file.close()


# A rest works only if all sensors of a device keep it, whichever collector has them.
_shared_watch = functools.cache(_FileWatch)


def watch_load(device: str, load_file: str, parse: Callable[[bytes], float], usual_delay_s: float) -> LoadWatch | None:
    """None for a device that never sleeps."""
    if not may_sleep(device):
        return None
    delay_ns = suspend_delay_ns(device)
    delay_ns = round(usual_delay_s * _SECOND_NS) if delay_ns is None else delay_ns
    return _shared_watch(os.path.realpath(device), load_file, parse, delay_ns)


def watch_amdgpu(device: str) -> LoadWatch | None:
    return watch_load(device, "gpu_busy_percent", int, usual_delay_s=5)


class _AfterRests:
    """The readings of a rest are held back until it is known how it ended."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._unread_ns: list[int] = []

    def __call__(self, look: Look, time_ns: int, is_last: bool) -> Reading | Backlog:
        if look.state is State.RESTING and not is_last:
            self._unread_ns.append(time_ns)
            return None
        reading = look.load if isinstance(look.load, Gap) else self._scale.reading(look.load)
        if not self._unread_ns:
            return reading
        unread_ns, self._unread_ns = self._unread_ns, []
        if look.state is State.ASLEEP:
            return Backlog((each_ns, 0) for each_ns in (*unread_ns, time_ns))
        return Backlog([(unread_ns[0], _UNREAD), (time_ns, reading if look.state is State.READ else _UNREAD)])


def as_watched_load(sensor: Sensor, watch: LoadWatch | None) -> Sensor:
    """For the file that `watch` reads."""
    if watch is None:
        return sensor
    kind = WINDOW._replace(follow=_AfterRests)
    return sensor._replace(kind=kind, parse=lambda look: look, missing=sensor.why_missing(), reader=watch)


class ReadWithLoad:
    """Another file of a watched device. It is read only while the load is."""

    def __init__(self, path: str, watch: LoadWatch, when_asleep: bytes | Gap = _SUSPENDED) -> None:
        self._file, self._watch, self._when_asleep = FileReader(path), watch, when_asleep

    def read(self) -> bytes | Gap:
        with self._watch.lock:  # our own read must not be taken for somebody who holds the device
            state = self._watch.read().state
            return self._file.read() if state is State.READ else self._when_asleep if state is State.ASLEEP else _UNREAD

    def close(self) -> None:
        self._watch.close()
        self._file.close()


class ReadUnlessSuspended:
    """For a file that leaves the suspend timer alone, but that must not be read from a suspended device."""

    def __init__(self, path: str, device: str, when_suspended: bytes) -> None:
        self._file, self._status = FileReader(path), FileReader(f"{device}/power/runtime_status")
        self._when_suspended = when_suspended

    def read(self) -> bytes | Gap:
        return self._when_suspended if _is_suspended(self._status) else self._file.read()

    def close(self) -> None:
        self._status.close()
        self._file.close()
