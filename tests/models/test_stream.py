"""The way of networks from a program's sheets to the report: saved, served, joined and lost."""

import random
import signal
import struct
import sys

import pytest
from support import PYAGENT, frames_of, losses, pyagent, report, wait_for_data, write_tree

from pyagent.agent.capture.outbox import Outbox
from pyagent.apc import load
from pyagent.apc.decode.decoder import Decoder
from pyagent.apc.decode.journal import Journal
from pyagent.collectors.base import Run
from pyagent.collectors.models.sheet_reader import ModelReader
from pyagent.wire import notes
from pyagent.wire.stream import Response

HOOK = """
import itertools, os, sys, time
import _pyagent_inject
networks = _pyagent_inject.load("networks")
def network(name, layers):
    made = networks.Network("toy", name)
    made.describe(networks.Layer(f"{name} {place} " + "x" * 90, "Op", "NPU", [place - 1]) for place in range(layers))
    return made
def infer(network):
    start = networks.now_ns()
    while networks.now_ns() < start + 3000: pass
    network.inference(start, start + 3000)
    network.layer_runs(start, start + 3000, [(0, start, start + 1000), (1, start + 1000, start + 3000)])
"""
DESCRIPTION = b"ND7 toy\xfem\xfep\xfe\nNL7 0\xfea\xfe\xfe\nNL7 1 0\xfeb\xfe\xfe\n"


def program(text):
    write_tree(".", {"main.py": HOOK + text})
    return "-r", "none", "--models", "--app", sys.executable, "main.py"


def numbers(body, count):
    """gator's packed integers, read without our codec."""
    found, at = [], 0
    for _ in range(count):
        value = shift = 0
        while True:
            value, shift, at = value | (body[at] & 0x7F) << shift, shift + 7, at + 1
            if body[at - 1] < 0x80:
                break
        found.append(value - (1 << shift if body[at - 1] & 0x40 else 0))
    return found, body[at:]


def test_the_frames_hold_only_gators_own_annotations():
    pyagent("-o", "x.apc", *program("infer(network('m', 2))"))
    streams = {}
    for frame in frames_of("x.apc"):
        if frame[0] == 10:
            (stream,), data = numbers(frame[1:], 1)
            streams[stream] = streams.get(stream, b"") + data
    (data,) = (each for each in streams.values() if b"Models" in each)
    assert data.startswith(b"ANNOTATE 5\n")
    data, views, tracks, jobs = data[20:], {}, {}, []
    while data:
        code, length = struct.unpack_from("<BI", data)
        fields, rest = numbers(data[5 : 5 + length], {13: 1, 11: 3, 12: 5}[code])
        data = data[5 + length :]
        if code == 13:
            views[fields[0]] = rest
        elif code == 11:
            tracks[fields[0], fields[1]] = rest
        else:
            jobs.append((views[fields[0]], tracks[fields[0], fields[2]][:3], fields[4]))
    assert jobs == [(b"m", b"Thr", 3000), (b"m", b"Lay", 3000), (b"m", b"m 0", 1000), (b"m", b"m 1", 2000)]


def test_networks_whose_descriptions_fill_several_sheets_and_an_exec():
    text = """
both = network("a", 5000), network("b", 5000)
for _ in range(500):
    for each in both: infer(each)
if len(sys.argv) == 1: os.execv(sys.executable, [sys.executable, "main.py", "again"])
"""
    pyagent("-o", "x.apc", *program(text))
    summary = load("x.apc").summary()
    assert not losses(summary)
    assert [(each["name"], each["inferences"], len(each["layers"])) for each in summary["networks"]] == [
        ("a", 500, 5000),
        ("b", 500, 5000),
    ] * 2
    assert summary["networks"][0]["layers"][1]["inputs"] == [0]


def test_a_python_that_cannot_share_memory_counts_its_inferences_as_lost():
    text = "m = network('m', 2)\nfor _ in range(7): m.inference(1, 2)"
    *flags, python, script = program(text)
    pyagent("-o", "x.apc", *flags, "prlimit", "--fsize=100000", python, script)
    assert report()["lost"]["annotations"] == 7


def test_a_recorder_and_one_who_joins_late_get_whole_networks(daemon, spawn):
    daemon(*program("m = network('m', 2); m.remark('Odd.')\nwhile True: infer(m); time.sleep(0.001)"))
    owner = spawn(PYAGENT, "record", "localhost", "-o", "owner.apc")
    wait_for_data("owner.apc", 50_000)
    pyagent("record", "localhost", "-o", "x.apc", "-t", 1)
    owner.send_signal(signal.SIGINT)
    assert owner.wait(30) == 0
    counts = []
    for summary in (report(), report("owner.apc")):
        (network,) = summary["networks"]
        assert "Odd." in network["remarks"] and not losses(summary)
        assert [layer["mean_s"] for layer in network["layers"]] == pytest.approx([1e-6, 2e-6])
        assert network["layers"][0]["count"] == pytest.approx(network["inferences"], abs=2)
        counts.append(network["inferences"])
    assert 0 < counts[0] < counts[1]


class Agent:
    """Reads lines as the agent does, and decodes the result as the host does."""

    def __init__(self, output=None):
        self.output = output or Outbox()
        self.take = ModelReader(Run(None, self.output, None, None), 40).take
        self._decoder = Decoder({}, journal := Journal())
        self._journal = journal
        self.facts = self._decoder.facts

    def rows(self):
        for code, body in (message for batch in self.output.take_all() for message in batch):
            self._journal.add(notes.decode(body)) if code == Response.NOTE else self._decoder.feed(body)
        runs = [block for block in self._decoder.take() if hasattr(block, "layer")]
        return [row for block in runs for row in zip(*(column.tolist() for column in block[:5]), strict=True)]


def test_any_split_of_the_lines_gives_the_same_runs():
    chance = random.Random(14)
    for _ in range(20):
        lines, expected, agent = DESCRIPTION.splitlines(True), [], Agent()
        for start in sorted(chance.randrange(1 << chance.randrange(8, 58)) for _ in range(30)):
            end, layer = start + chance.randrange(1 << 30), chance.randrange(2)
            lines += [b"NI7 %d %d %d\n" % (chance.randrange(1, 1 << 22), start, end), b"M5 a marker\n"]
            lines.append(b"NT7 %d %d %d %d %d\n" % (start, end, layer, start, (start + end) // 2))
            expected += [(start, end, -1, start, end), (start, (start + end) // 2, layer, start, end)]
        rows, others = [], b""
        while lines:
            others += agent.take(b"".join(lines[: (count := chance.randrange(1, 20))]))
            del lines[:count]
            rows += agent.rows() if chance.random() < 0.5 or not lines else []
        assert sorted(rows) == sorted(expected) and others == b"M5 a marker\n" * 30
        assert not agent.output.total_lost and not any(agent.facts.lost.values())


def test_what_cannot_be_placed_is_counted():
    agent = Agent()
    agent.take(DESCRIPTION + b"NI8 1 5 6\nNT8 5 6 0 5 6 1 5 6\nNI7 x\nNI7 1 9 8\nNT7 5 6 2 5 6 0 5 6\n")
    assert agent.rows() == [(5, 6, 0, 5, 6)]
    assert agent.output.lost == {"inferences": 1, "layer_runs": 2, "damaged_annotations": 1}
    assert +agent.facts.lost == {"inferences": 1, "layer_runs": 1}


def test_what_the_reader_has_no_room_for_is_counted_but_descriptions_get_through():
    class Full(Outbox):
        has_room = False

    agent = Agent(Full())
    agent.take(DESCRIPTION + b"NI7 1 5 6\nNI7 1 7 8\nNT7 5 6 0 5 6\n")
    assert agent.rows() == [] and agent.output.lost == {"inferences": 2, "layer_runs": 1}
    assert [len(each.layers) for each in agent.facts.networks.values()] == [2]
