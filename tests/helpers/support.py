"""Runs pyagent as a user does, and talks to it without using its own codec."""

import contextlib
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
PYAGENT = str(Path(sys.executable).with_name("pyagent"))
ISOLATED = "PYAGENT_TESTS_ARE_ISOLATED"
NOBODY = 65534
HUNG_S = 600  # the emulated board takes minutes over a capture when the machine is busy
# It may still read the checkout and this Python, wherever they are. That gives it no right to perf.
AS_NOBODY = [
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]

REQUEST, DELIVER, START, STOP, DISCONNECT, PING, EXIT, CURRENT_CONFIG = range(8)
XML, APC_DATA, ACK, NAK, CONFIG, LOG, ACTIVITY, NOTE, ERROR = 1, 3, 4, 5, 6, 7, 8, 128, 255
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


def require(condition, reason):
    """Skips, except in CI, where everything must be there."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def require_program(name):
    require(shutil.which(name), f"the program {name}")


def installed_program(path):
    """One that `tests/programs/install` fetches, such as python3.12/bin/python3 or runtimes/bin/python."""
    program = ROOT / "build" / "programs" / path
    require(program.exists(), f"build/programs/{path}, which `make test-programs` installs")
    return str(program)


def require_isolation():
    require(os.environ.get(ISOLATED), "root, for perf and a network namespace")


def pyagent(*arguments, before=(), status=0, **options):
    if arguments[:1] not in (("report",), ("explain",), ("export",), ("-h",), ("-v",)) and "--print" not in arguments:
        require_isolation()  # even a local capture opens sockets for the profiled program
    done = subprocess.run(
        [*before, PYAGENT, *map(str, arguments)], capture_output=True, text=True, timeout=HUNG_S, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def failure(*arguments, **options):
    """The message of a command that must fail."""
    return pyagent(*arguments, status=1, **options).stderr


def report(path="x.apc", *arguments, **options):
    return json.loads(pyagent("report", "--json", path, *arguments, **options).stdout)


def capture(*arguments, **options):
    pyagent("-o", "x.apc", *arguments, **options)
    return report()


def losses(summary):
    """Without missed ticks, which any pause of the machine brings."""
    return {cause: count for cause, count in summary["lost"].items() if count and cause != "missed_ticks"}


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


def approximately(value):
    """Like `pytest.approx`, for all the fractions in a report."""
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(approximately, value))
    return pytest.approx(value, rel=1e-6, abs=1e-12) if isinstance(value, float) else value


def share(summary, function, column="self"):
    return by_name(summary["functions"]).get(function, {column: 0})[column] / summary["samples"]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def wait_for_data(path="x.apc", size=5000):
    data = Path(path, "0000000000")
    wait_for(lambda: data.exists() and data.stat().st_size > size)


def frames_of(path):
    data, at = Path(path, "0000000000").read_bytes(), 0
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at)
        yield data[at + 4 : at + 4 + length]
        at += 4 + length


def with_mounts(script):
    """A prefix that runs a command after `script`, in a mount namespace of its own."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def write_tree(root, files):
    for name, text in files.items():
        path = Path(root, name.lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def events_file(*events):
    Path("events.xml").write_text(f'{DECLARATION}<events><category name="Mine">{"".join(events)}</category></events>')
    return "events.xml"


def session_xml(**attributes):
    attributes = {"version": 1, "buffer_mode": "streaming", "sample_rate": "normal", "live_rate": 100} | attributes
    spelled = " ".join(f'{name}="{value}"' for name, value in attributes.items() if value is not None)
    return f"{DECLARATION}<session {spelled}/>"


def configuration_xml(*counters, revision=3):
    entries = "".join(f'<configuration counter="{name}"/>' for name in counters)
    return f'{DECLARATION}<configurations revision="{revision}">{entries}</configurations>'


class PlainClient:
    """Speaks only what gatord speaks."""

    def __init__(self, address=("127.0.0.1", 8080), greeting=b"VERSION 950\nSTREAMLINE\n"):
        if isinstance(address, str):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address)
        else:
            self.socket = socket.create_connection(address)
        self.socket.settimeout(30)
        self.stream = self.socket.makefile("rb")
        self.socket.sendall(greeting)
        assert self.stream.readline() == b"GATOR 950\n"

    def send(self, code, body=""):
        body = body.encode() if isinstance(body, str) else body
        self.socket.sendall(struct.pack("<BI", code, len(body)) + body)

    def receive(self):
        """None once the agent has closed."""
        if not (header := self.stream.read(5)):
            return None
        code, length = struct.unpack("<BI", header)
        return code, self.stream.read(length)

    def ask(self, code, body=""):
        self.send(code, body)
        return self.receive()

    def request(self, document):
        code, body = self.ask(REQUEST, f'{DECLARATION}<request type="{document}"/>')
        assert code == XML
        return body

    def start(self, **session):
        assert self.ask(DELIVER, session_xml(**session)) == (ACK, b"")
        self.send(START)

    def rest(self):
        with contextlib.closing(self):
            return list(iter(self.receive, None))

    def close(self):
        self.stream.close()
        self.socket.close()
