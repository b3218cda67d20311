"""An interpreter's memory. The first piece has its pid, path and mappings; each other, an address and bytes."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from inputs import joined

from pyagent.apc.decode.python_stacks import PythonLog
from pyagent.collectors.python.frames import Moved, Walker
from pyagent.collectors.python.interpreter import Unknown, find_interpreter, states_by_thread
from pyagent.collectors.python.memory import Memory, Unreadable
from pyagent.wire import notes
from pyagent.wire.programs.python_stacks import Encoder

WAITING = """
import sys
def innermost(_): print(flush=True) or sys.stdin.read()
def middle(): yield sorted([0], key=innermost)
def outer(): return list(middle())
outer()
"""
WAITING_STACK = ["<module>", "outer", "middle", "innermost"]
_PROGRAMS = Path(__file__).resolve().parents[2] / "build" / "programs"


class Image:
    """Stands in for a process, or with `source` notes what is read of one."""

    def __init__(self, regions=(), source=None):
        self.regions, self._source = dict(regions), source

    def read(self, address, size):
        for start, raw in self.regions.items():
            if start <= address and address + size <= start + len(raw):
                return raw[address - start : address - start + size]
        if self._source is None:
            raise Unreadable
        self.regions[address] = self._source.read(address, size)
        return self.regions[address]

    def gather(self, spans):
        return b""


def stacks_in(image, program, maps, pid):
    interpreter = find_interpreter(image, maps, program)
    if interpreter is None:
        return []
    walker = Walker(image, interpreter.layout)
    states = states_by_thread(image, interpreter, {pid: pid}, pid).get(pid, [])
    return list(filter(None, map(walker.stack, states)))


def recorded(python):
    """What is read of a real interpreter that waits in `WAITING`: an image, and the other arguments of `stacks_in`."""
    with subprocess.Popen([python, "-S", "-c", WAITING], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        folder = f"/proc/{process.pid}"
        program, lines = os.fsencode(os.readlink(f"{folder}/exe")), Path(folder, "maps").read_bytes().splitlines()
        known = program, b"\n".join(line for line in lines if b"python" in line and b" 00000000 " in line), process.pid
        with contextlib.closing(Memory(folder)) as memory:
            stacks_in(image := Image(source=memory), *known)
    return Image(image.regions), *known


def seeds():
    for python in [sys.executable, *sorted(_PROGRAMS.glob("python3.1[0-4]/bin/python3"))]:
        image, program, maps, pid = recorded(python)
        regions = (address.to_bytes(8, "little") + raw for address, raw in image.regions.items())
        yield joined(b"\n".join([b"%d" % pid, program, maps]), *regions)


def target(pieces):
    image = Image((int.from_bytes(piece[:8], "little"), piece[8:]) for piece in pieces[1:])
    with contextlib.suppress(Unknown, Unreadable, Moved):
        pid, program, maps = [*pieces[0].split(b"\n", 2), b"", b""][:3]
        stacks = stacks_in(image, program, maps, int(pid[:9]) if pid.isdigit() else 1)
        log = PythonLog()
        log.add(notes.decode(notes.encode(Encoder(1).note((0, 1, 1, stack) for stack in stacks))), 0)
        assert (len(log.frame), log.damaged_notes) == (len(stacks), 0)
