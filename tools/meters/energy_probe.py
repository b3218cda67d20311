"""Arm's Energy Probe, a USB serial device."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from pyagent.tools.meters.base import BURST_S, Burst
from pyagent.wire.caiman import Layout, shunt_columns
from pyagent.wire.errors import Failure, explain

try:
    import serial
    from serial.tools.list_ports import comports
except ModuleNotFoundError:
    raise Failure("this needs pyserial: `apt install python3-serial`, or `pip install pyserial`") from None

CHANNELS = 3

_USB_IDS = ((0x0D28, 0x0004), (0x1FC9, 0x0003))
_RESET, _VERSION, _VENDOR, _RATE, _CONFIGURE, _START, _STOP = (
    bytes(9) + b"\xff",
    b"\1",
    b"\3",
    b"\5",
    b"\7",
    b"\x09",
    b"\x0b",
)
_ACKNOWLEDGE = b"\xac"
_FIRMWARE, _RATE_HZ = 20110803, 10_000
_ALL_QUANTITIES = 7
_ASSUMED_MILLIOHMS = 100
_MOST_MISSED = 10_000  # more is a lost byte, after which frame numbers are noise


class EnergyProbe:
    def __init__(self, device: str | None, milliohms: dict[int, int]) -> None:
        if max(milliohms) >= CHANNELS:
            raise Failure(f"the Energy Probe has channels 0 to {CHANNELS - 1}")
        self._device = device or next((port.device for port in comports() if (port.vid, port.pid) in _USB_IDS), None)
        if self._device is None:
            raise Failure("no Energy Probe is plugged in; if one is, name its serial port with -d")
        self._milliohms = dict(sorted(milliohms.items()))
        self._port = serial.Serial(timeout=1)
        self._port.port = self._device
        self._scale = [
            factor
            for each in self._milliohms.values()
            for factor in (_ASSUMED_MILLIOHMS / each, 1, _ASSUMED_MILLIOHMS / each)
        ]

    def layout(self) -> Layout:
        return Layout("ARM Streamline Energy Probe", _RATE_HZ, shunt_columns(self._milliohms))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise Failure(f"the Energy Probe at {self._device}: {explain(error)}") from None

    def _exactly(self, count: int) -> bytes:
        if len(data := self._port.read(count)) < count:
            raise ValueError("it is silent")
        return data

    def _command(self, command: bytes) -> None:
        self._port.write(command)
        if next(filter(any, (self._exactly(1) for _ in range(64))), b"") != _ACKNOWLEDGE:
            raise ValueError("it does not acknowledge a command")

    def _expect(self, command: bytes, expected: int, what: str) -> None:
        self._command(command)
        if (found := int.from_bytes(self._exactly(4), "little")) != expected:
            raise ValueError(f"its {what} is {found}, where {expected} is needed")

    def start(self) -> int:
        with self._explaining():
            self._port.open()
            self._port.write(_RESET)
            if not self._port.read_until(b"\xff" * 8).endswith(b"\xff" * 8):
                raise ValueError("it does not answer a reset")
            self._expect(_VERSION, _FIRMWARE, "firmware")
            self._command(_VENDOR)
            self._port.read_until(b"\0", 80)
            self._expect(_RATE, _RATE_HZ, "rate")
            for channel in range(CHANNELS):
                self._command(_CONFIGURE + bytes([channel, _ALL_QUANTITIES * (channel in self._milliohms)]))
            before_ns = time.perf_counter_ns()
            self._command(_START)
        self._last_number = -1
        return before_ns

    def read(self) -> Burst:
        count, columns = round(BURST_S * _RATE_HZ), 1 + len(self._scale)
        with self._explaining():
            frames = np.frombuffer(self._exactly(2 * columns * count), "<u2").reshape(count, columns).astype(np.int64)
            missed = (np.diff(frames[:, 0], prepend=self._last_number) - 1) % (1 << 16)
            if missed.sum() > _MOST_MISSED:
                raise ValueError("its frames are out of step")
        self._last_number = int(frames[-1, 0])
        # A missing frame keeps its place in time. The one after it stands there, for clients that cannot be told.
        places, at = np.cumsum(missed + 1) - missed - 1, np.flatnonzero(missed)
        holes = tuple(zip(places[at].tolist(), missed[at].tolist(), strict=True))
        return Burst(np.repeat(frames[:, 1:] * np.array(self._scale, np.float64), missed + 1, axis=0), holes)

    def stop(self) -> None:
        with contextlib.suppress(OSError), contextlib.closing(self._port):
            self._port.write(_STOP)
