"""Valid inputs to start from: the recordings of tests/data, cut down, and what those lack."""

import gzip
import json
import struct
from pathlib import Path

from inputs import joined

from pyagent.wire import caiman
from pyagent.wire.catalogue import Counter, build_events, slots
from pyagent.wire.data import perf
from pyagent.wire.data.frames import CLOSE_STREAM, Attrs, Frame, Summary, attrs_frame, build_frame, parse_frame
from pyagent.wire.data.packed import pack, pack_all
from pyagent.wire.data.words import unpack_words
from pyagent.wire.programs import annotate, armnn
from pyagent.wire.programs.annotate import Annotation
from pyagent.wire.stream import HOST_GREETING, MAX_RESPONSE_BYTES, Command, Message, Response, StreamReader
from pyagent.wire.xml import documents
from pyagent.wire.xml.configuration import Choice, build_configuration
from pyagent.wire.xml.session import Session, build_session

DATA = Path(__file__).resolve().parent.parent / "data"
MS = 1_000_000

_FILE = {"path": "/opt/demo/work", "build_id": "b43c", "inode": 0, "pid": 0}
_CLOCK = {"uncertainty_ns": 20 * MS, "wobble_ns": 1000, "is_timestamped": True}
_NOTES = [
    {"type": "begin", "version": 1},
    {"type": "joined", "time_ns": MS, "lost": {"missed_ticks": 1}},
    {"type": "warning", "text": "careful"},
    {"type": "launched", "time_ns": 60 * MS},
    {"type": "gap", "counter": "gpu_busy", "start_ns": 5 * MS, "reason": "off"},
    {"type": "gap_end", "counter": "gpu_busy", "end_ns": 9 * MS},
    {"type": "lost", "cause": "missed_ticks", "count": 3},
    {"type": "stream", "id": 0, "pid": 7},
    {"type": "daq_clock", "knots": [[0, 1000], [300 * MS, 301 * MS]], **_CLOCK},
    {"type": "stopped", "duration_ns": 300 * MS},
    {"type": "app_exit", "status": -9, "ended_by_agent": True},
    {"type": "names", "files": [{**_FILE, "functions": [[4096, 8192, "burn"]]}]},
    {"type": "addresses", "files": [{**_FILE, "offsets": [4096]}]},
    {"type": "end", "data_bytes": 1},
]
_COUNTERS = [
    Counter(name, "Title", "Label", unit, multiplier=1e-3, attributes=attributes)
    for name, unit, attributes in (
        ("power_daq0", "W", {"pyagent_kind": "meter", "pyagent_window_s": "0.002"}),
        ("power_total", "W", {"pyagent_kind": "window", "pyagent_window_s": "0.002", "pyagent_rail": "input"}),
        ("gpu_busy", "%", {"pyagent_kind": "counter", "pyagent_window_s": "0"}),
        ("dsp_cdsp_awake", "%", {}),
    )
]
_CHOICES = {4 + 2 * index: Choice(counter.name) for index, counter in enumerate(_COUNTERS)}
_CAPTURED = documents.build_captured(_CHOICES, Session(), [documents.Cluster("A53", 1, (0, 1))], "board", "")
_LAYOUT = caiman.build_layout(caiman.Layout("Meter", 1000, caiman.shunt_columns({0: 20})))


def _summary_frame():
    clocks = dict.fromkeys(("realtime", "boottime", "monotonic_raw", "monotonic"), 0)
    return build_frame(Frame.SUMMARY, [(Summary.SUMMARY, {**clocks, "attributes": [[b"uname", b"Linux board"]]})])


def external(data, stream=0):
    return build_frame(Frame.EXTERNAL, {"stream": stream, "data": data})


def _sent_to_gatord(name):
    data, at = gzip.decompress((DATA / "gatord" / f"{name}.transcript.gz").read_bytes()), 0
    while at < len(data):
        length = int.from_bytes(data[at + 5 : at + 9], "little")
        if data[at : at + 1] == b">":
            yield data[at + 9 : at + 9 + length]
        at += 9 + length


def commands():
    yield from (joined(*_sent_to_gatord(name)) for name in ("live-setup", "live-capture"))
    yield joined(HOST_GREETING, Message(Command.NAMES, json.dumps(_NOTES[-2]).encode()).encode())
    yield (DATA / "caiman" / "tcp-caiman.bin").read_bytes()[:1500]


def xml():
    yield from (build_session("high", 2, 100), build_configuration([Choice("cnt0", 8, 1000), Choice("cpu_busy")]))
    yield from (_CAPTURED, _LAYOUT, build_events([*_COUNTERS, *slots("cnt", 2), Counter("", "A", "b", slot_set="cnt")]))
    yield b"<session version=1 buffer_mode=streaming stop_gator=yes capture_command='a b'/>"
    yield from (path.read_bytes() for path in sorted((DATA / "gatord" / "app.apc").glob("*.xml")))


def notes():
    return [json.dumps(note).encode() for note in _NOTES]


def _few_frames(folder):
    """Two frames of each kind of message, and three records of each type and event."""
    data, at, seen = (folder / "0000000000").read_bytes(), 0, []

    def is_new(kind, most):
        seen.append(kind)
        return seen.count(kind) <= most

    while at < len(data):
        frame = data[at + 4 : (at := at + 4 + int.from_bytes(data[at : at + 4], "little"))]
        kind, fields = parse_frame(frame)
        if kind == Frame.PERF_DATA:
            raw = unpack_words(fields.words).tobytes()
            records = (record for each in perf.Record for record in perf.records_of_type(raw, each))
            yield from (b"P%c%s" % (fields.cpu, each) for each in records if is_new(each[:4] + each[6:8], 2))
        elif kind == Frame.PERF_ATTRS:
            wanted = [each for each in fields if is_new((kind, each[0]), 9 if each[0] <= Attrs.KEYS else 1)]
            yield from (b"F" + frame for each in wanted if len(frame := attrs_frame(each)) < 1500)
        elif is_new(kind, 2) and len(frame) < 1500:
            yield b"F" + frame


def frames():
    for folder in sorted(DATA.glob("**/*.apc")):
        kept = [b"C" + (folder / "captured.xml").read_bytes(), *_few_frames(folder), b"T"]
        yield joined(*kept, b"E" + (DATA / "gatord/app.apc/events.xml").read_bytes())
    counters = attrs_frame((Attrs.COUNTERS, {"time": 5, "values": [[0, 4, 100], [1, 4, 200]]}))
    yield joined(b"F" + _summary_frame(), b"F" + counters, b"F" + attrs_frame((Attrs.OFFLINE, {"time": 9, "cpu": 1})))


def _annotation(code, *numbers, rest=b""):
    return annotate.HEADER.pack(code, len(body := pack_all(numbers) + rest)) + body


def _annotations():
    yield annotate.GREETING.pack(b"ANNOTATE 5\n", 8, 7, 0)
    for job, start_ms in enumerate((100, 190)):
        yield _annotation(Annotation.JOB, 1, job, 1, start_ms * MS, 60 * MS, rest=b"rgba\x7f\0predict")
    yield _annotation(Annotation.JOB, 1, 2, 1, MS, MS, rest=b"rgba\1\1\2after")
    yield _annotation(Annotation.TEXT, MS, 1, rest=b"text")
    yield _annotation(Annotation.COLOURED_TEXT, 2 * MS, 1, rest=b"rgba")
    yield _annotation(Annotation.MARKER, MS, rest=b"here")
    yield _annotation(Annotation.JOB_START, 1, 5, 1, MS, rest=b"rgbajob")
    yield _annotation(Annotation.JOB_STOP, 1, 5, 2 * MS)
    for number, name in enumerate((b"Load\0gpu\0W\0", annotate.LOSS_COUNTER.encode() + b"\0\0\0")):
        yield _annotation(Annotation.COUNTER_DEFINITION, number, 1, 2, 1, 1000, *[0] * 7, rest=b"rgba" + name)
        yield _annotation(Annotation.COUNTER_VALUE, MS, 0, number, 42)


def annotations():
    yield joined(*_annotations())


def captures():
    def polled(at_ms):
        level = 5000 if 100 <= at_ms < 160 or 190 <= at_ms < 250 else 1000
        return pack_all([0, at_ms * MS, *(word for key in _CHOICES for word in (key, level))])

    blocks = (b"".join(map(polled, range(first, first + 150, 2))) for first in (0, 150))
    made = [
        _summary_frame(),
        *(build_frame(Frame.BLOCK_COUNTER, {"core": 0, "pairs": block}) for block in blocks),
        external(b"".join(_annotations())),
        external(pack(0), CLOSE_STREAM),
    ]
    rest = [b"C" + _CAPTURED, b"E" + build_events(_COUNTERS), *(b"F" + frame for frame in made), b"T"]
    yield joined(*(b"N" + note for note in notes()), *rest)
    yield joined(b"N" + notes()[3], b"N" + notes()[8], *rest)
    journal = (DATA / "format-1.apc" / "pyagent.jsonl").read_bytes().splitlines()
    yield joined(*(b"N" + line for line in journal), next(frames()), b"D\3\0\0")


def folders():
    return [*captures(), *frames()]


def armnn_streams():
    for path in sorted((DATA / "armnn").glob("*.client.bin")):
        packets = [packet for _, packet in armnn.PacketReader().feed(path.read_bytes())]
        yield joined(*(packet[:4] + packet[8:] for packet in packets))


def meters():
    reader = StreamReader(MAX_RESPONSE_BYTES)
    reader.feed((DATA / "caiman" / "tcp-caiman.bin").read_bytes())
    reader.agent_greeting(caiman.NAME)
    recorded = list(iter(reader.message, None))
    layout = next(body for code, body in recorded if code == Response.XML)
    yield joined(layout, *[b"%c%s" % (code, body[:96]) for code, body in recorded if code == Response.DATA][:5])
    said = [{"type": "meter_started", "time_ns": 5 * MS}, {"type": "meter_missed", "first": 2, "count": 1}]
    for burst in range(1, 4):
        said += {"type": "clock", "time_ns": burst * 1500 * MS}, struct.pack("<12i", *range(12))
        said.append({"type": "meter_ready", "sample": burst * 1500, "time_ns": burst * 1500 * MS})
    yield joined(
        _LAYOUT, *(b"\3" + each if type(each) is bytes else b"\x80" + json.dumps(each).encode() for each in said)
    )


def tool_outputs():
    yield from (path.read_bytes() for path in sorted((DATA / "tool-output").iterdir()))
    yield from (
        b"RAM 2/8MB (lfb 1x4MB) CPU [3%@729,off] EMC_FREQ 1%@2133 GR3D_FREQ 9%@[305] gpu@41.5C VDD_IN 4500mW/4400mW\n",
        b"CPU: c7x_1: TOTAL LOAD = 12. 8 %\n",
        b"[Thread 0 - dsp] 99.5 infs/sec - Number of images processed: 10 - Real time: 5\nTotal throughput: 99.5\n",
        b"Total Inference Time: 500 us\nAccelerator: 300 us\nLayer Times:\n0: 12 us : DSP\n1: 7 us : CPU\n",
        b"Init Stats:\nNetRun: 9 us\nExecute Stats (Average):\nNetRun: 5 us\n(Accelerator (execute) time): 3 us\n",
        b"Operations not supported by GPU delegate:\nCUSTOM: no\nExplicitly applied GPU delegate, and the model graph "
        b"will be partially executed\ncount=5 min=1 max=9 avg=3 std=1\n"
        b"Inference timings in us: Init: 7, First inference: 9, Inference (avg): 3\nMemory footprint delta overall=2\n",
        b"=== Performance summary ===\n[I] Throughput: 9 qps\n[I] Latency: min = 1 ms, max = 3 ms, mean = 2 ms, "
        b"median = 2 ms, percentile(99%) = 3 ms\n[I] GPU Compute Time: mean = 1 ms\nTotal Host Walltime: 3 s\n"
        b"Total GPU Compute Time: 2 s\n",
        b"NPU running at frequency: 800\nMAC utilization is 9%\ncaseMAC set to 5 Million\n"
        b"Loop:1,Average: 1 ms or 9 us\n",
    )


def meter_tables():
    yield b"Meter 1\nTime (s),Power (mW)\n0,1.5\n0.001,2.5\n0.003,2\n"
    yield b'Time [ms];Voltage V;Current (uA)\n0;5,0;"1.200,5"\n1;4,9;1e3\n1;5;7\n'
