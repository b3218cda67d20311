"""The Raspberry Pi's firmware, which alone knows the Pi 5's rails and whether any Pi is throttled."""

import os
import re
import struct
import subprocess
from collections.abc import Callable
from typing import Any

from pyagent.collectors.base import Gap
from pyagent.collectors.board.kinds import SPOT
from pyagent.collectors.board.sensor import Sensor, number_in
from pyagent.linux import libc

PMIC_RAILS = (
    *("VDD_CORE", "3V3_SYS", "1V8_SYS", "1V1_SYS", "0V8_SW", "0V8_AON"),
    *("DDR_VDD2", "DDR_VDDQ", "3V7_WL_SW", "3V3_DAC", "3V3_ADC", "HDMI"),
)
INPUT_VOLTAGE = "EXT5V"
THROTTLE_BITS = {"under_voltage": 0, "clock_capped": 1, "active": 2, "soft_temperature_limit": 3}
THROTTLE_BITS |= {f"{name}_since_boot": bit + 16 for name, bit in THROTTLE_BITS.items()}

_MAILBOXES = ("/dev/vcio_gencmd", "/dev/vcio")
_IOC_PROPERTY = 0xC0006400 | libc.POINTER_BYTES << 16
_TAG_COMMAND = 0x00030080
_TEXT_BYTES = 4096  # as in vcgencmd. The call fails if the answer does not fit, and the PMIC's takes 0.9 KB
_MESSAGE = struct.Struct(f"=6I{_TEXT_BYTES}sI")  # size, status, tag, room, length, error, text, end


def parse_pmic(text: bytes) -> dict[str, float]:
    """Watts by rail. Currents and voltages pair by name; their indexes differ."""
    values = {name: float(value) for name, value in re.findall(r"(\w+) \w+\(\d+\)=([\d.]+)[AV]", text.decode())}
    volts = {name[:-2]: value for name, value in values.items() if name.endswith("_V")}
    watts = {rail: value * values[f"{rail}_A"] for rail, value in volts.items() if f"{rail}_A" in values}
    return watts | ({INPUT_VOLTAGE: volts[INPUT_VOLTAGE]} if INPUT_VOLTAGE in volts else {})


def parse_throttled(text: bytes) -> dict[str, int]:
    bits = number_in(rb"throttled=0x([0-9a-fA-F]+)", text, 16)
    return {name: bits >> bit & 1 for name, bit in THROTTLE_BITS.items()}


def firmware_sensor(root: str, command: str, parse: Callable[[bytes], Any], period_s: float) -> Sensor:
    """Through the mailbox if it can be opened. A process for each reading costs far more, and so is rare."""
    for mailbox in _MAILBOXES:
        if os.access(root + mailbox, os.R_OK):
            return Sensor(SPOT, [f"{mailbox}: {command}"], parse, period_s, reader=_Mailbox(root + mailbox, command))
    has_program = any(os.access(f"{folder}/vcgencmd", os.X_OK) for folder in os.get_exec_path())
    missing = (
        "" if has_program else f"neither {_MAILBOXES[1]} nor vcgencmd can be used; use sudo, or join the group video"
    )
    return Sensor(SPOT, [f"vcgencmd {command}"], parse, max(period_s, 0.5), missing=missing, reader=_Program(command))


class _Mailbox:
    def __init__(self, path: str, command: str) -> None:
        self._path = path
        self._request = _MESSAGE.pack(_MESSAGE.size, 0, _TAG_COMMAND, _TEXT_BYTES, 0, 0, command.encode(), 0)

    def read(self) -> bytes | Gap:
        message = bytearray(self._request)
        with open(self._path, "rb", buffering=0) as mailbox:
            libc.ioctl(mailbox.fileno(), _IOC_PROPERTY, message)
        *_, error, text, _ = _MESSAGE.unpack(message)
        return Gap(f"the firmware answers with error {error}") if error else bytes(text.partition(b"\0")[0])

    def close(self) -> None: ...


class _Program:
    def __init__(self, command: str) -> None:
        self._argv = ["vcgencmd", command]

    def read(self) -> bytes | Gap:
        done = subprocess.run(self._argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
        if done.returncode:
            return Gap(f"vcgencmd fails: {os.fsdecode(done.stderr or done.stdout).strip()[:100]}")
        return done.stdout

    def close(self) -> None: ...
