"""Real gatord's bytes, against the totals that were counted when they were recorded."""

import collections
import gzip
import random
import shutil
import struct

import pytest
from decoding import decode_frames
from support import DATA, by_name, frames_of, report

from pyagent.wire.catalogue import Counter
from pyagent.wire.data import perf
from pyagent.wire.data.frames import Attrs, Frame, build_frame, parse_frame
from pyagent.wire.data.words import pack_words, unpack_words
from pyagent.wire.stream import MAX_RESPONSE_BYTES, Command, Response, StreamReader
from pyagent.wire.xml import xmltext
from pyagent.wire.xml.configuration import parse_configuration
from pyagent.wire.xml.documents import parse_captured
from pyagent.wire.xml.session import parse_session

GOLDEN = DATA / "gatord"
TOTALS = {
    "live": {
        "frames": {1: 1, 5: 6, 10: 3, 11: 13, 12: 12},
        "attrs": {1: 4, 5: 13, 3: 2, 9: 1, 14: 1, 2: 3, 4: 1, 7: 2},
        "records": {"COMM": 4, "EXIT": 1, "FORK": 2, "MMAP2": 4, "READ": 10, "SAMPLE": 1156, "SWITCH": 161},
        "samples": {0x7FFFFFFD: 1076, 0x7FFFFFFF: 80},
        "counters": {0x38: (6, 252), 0x68: (6, 146583945216), 0x72: (6, 78640)},
        "origin": 889256180683,
    },
    "app.apc": {
        "frames": {1: 1, 5: 16, 10: 12, 11: 15, 12: 2},
        "attrs": {1: 4, 5: 19, 3: 20, 12: 1, 11: 1, 9: 1, 14: 1, 2: 3, 4: 1, 7: 2},
        "records": {"COMM": 4, "EXIT": 3, "FORK": 2, "MMAP2": 4, "READ": 12, "SAMPLE": 653, "SWITCH": 97},
        "samples": {0x7FFFFFFD: 606, 0x7FFFFFFF: 47},
        "counters": {0x38: (16, 672), 0x66: (16, 13874868224)},
        "origin": 892748218354,
    },
    "system.apc": {
        "frames": {1: 1, 5: 3, 10: 4, 11: 43, 12: 3},
        "attrs": {1: 4, 5: 42, 3: 20, 12: 1, 11: 1, 9: 1, 14: 1, 2: 3, 4: 8, 7: 2},
        "records": {"EXIT": 11, "SAMPLE": 1649},
        "samples": {0x7FFFFFFD: 573},  # its 1076 switch samples have no address
        "counters": {0x66: (3, 2485813248), 0x70: (3, 0)},
        "origin": 1048249863998,
    },
}


def transcript(name, direction):
    data, at, pieces = gzip.decompress((GOLDEN / f"{name}.transcript.gz").read_bytes()), 0, []
    while at < len(data):
        way, _, length = struct.unpack_from("<cII", data, at)
        pieces += [data[at + 9 : at + 9 + length]] * (way == direction)
        at += 9 + length
    return b"".join(pieces)


def messages(name, direction, piece_bytes=lambda: 1 << 20):
    stream, reader = transcript(name, direction), StreamReader(MAX_RESPONSE_BYTES)
    greeting, found, at = None, [], 0
    while at < len(stream):
        reader.feed(stream[at : (at := at + piece_bytes())])
        greeting = greeting or (reader.host_greeting() if direction == b">" else reader.agent_greeting())
        found += iter(reader.message, None) if greeting else ()
    return greeting, found


def golden_frames(name):
    if name != "live":
        return list(frames_of(GOLDEN / name))
    return [body for code, body in messages("live-capture", b"<")[1] if code == Response.DATA and body]


@pytest.mark.parametrize("name", ["live-setup", "live-capture"])
@pytest.mark.parametrize("direction", [b">", b"<"])
def test_messages_do_not_depend_on_how_the_bytes_are_split(name, direction):
    chance = random.Random(1)
    whole = messages(name, direction)
    assert whole[0].version == (950 if direction == b"<" else 0)
    assert transcript(name, direction).endswith(b"".join(message.encode() for message in whole[1]))
    for piece_bytes in (lambda: 1, lambda: chance.randint(1, 9), lambda: chance.randint(1, 5000)):
        assert messages(name, direction, piece_bytes) == whole


@pytest.mark.parametrize("name", TOTALS)
def test_totals(name):
    frames = golden_frames(name)
    parsed = [parse_frame(frame) for frame in frames]
    records = collections.Counter()
    for words in (unpack_words(fields.words) for kind, fields in parsed if kind == Frame.PERF_DATA):
        records.update(perf.Record(words[start] & 0xFFFF).name for start in perf.record_starts(words.data))
    timeline = decode_frames(frames, {})
    assert TOTALS[name] == {
        "frames": collections.Counter(kind for kind, _ in parsed),
        "attrs": collections.Counter(code for kind, fields in parsed if kind == Frame.PERF_ATTRS for code, _ in fields),
        "records": records,
        "samples": collections.Counter(timeline.samples.key.tolist()),
        "counters": {
            key: (len(series.value), series.value.sum()) for key, series in timeline.series.items() if key > 0
        },
        "origin": next(fields[0][1].monotonic_raw for kind, fields in parsed if kind == Frame.SUMMARY),
    }
    assert not +timeline.lost


@pytest.mark.parametrize("name", TOTALS)
def test_we_build_gatords_very_bytes(name):
    for frame in golden_frames(name):
        kind, fields = parse_frame(frame)
        if kind == Frame.PERF_DATA:
            assert pack_words(unpack_words(fields.words).tobytes()) == fields.words
        if kind != Frame.PERF_ATTRS or all(code != Attrs.ATTR for code, _ in fields):  # we keep only some of its fields
            assert build_frame(kind, fields) == frame


def test_the_documents_of_a_live_session():
    delivered = [
        body
        for name in ("live-setup", "live-capture")
        for code, body in messages(name, b">")[1]
        if code == Command.DELIVER
    ]
    assert [choice.name for choice in parse_configuration(xmltext.parse(delivered[0]))][1] == "Linux_net_tx"
    session = parse_session(xmltext.parse(delivered[1]))
    assert (session.sample_rate_hz, session.live_rate_ms, session.call_stacks) == (1009, 100, True)
    captured = parse_captured([body for code, body in messages("live-capture", b"<")[1] if code == Response.XML][-1])
    assert sorted(captured.choices) == [0x1C, 0x24, 0x38, 0x68, 0x72]


def test_report_on_gatords_application_capture():
    summary = report(GOLDEN / "app.apc")
    assert (summary["samples"], summary["complete"], summary["app_exit"]) == (606, True, None)
    counters, threads = by_name(summary["counters"]), by_name(summary["threads"])
    assert (counters["filesystem_answer"]["mean"], counters["Perf_Hardware_switch"]["total"]) == (42, 47)
    assert threads["work"]["cpu_time_s"] == pytest.approx(0.4, abs=0.01)  # as that program was told to burn
    assert threads["worker"]["cpu_time_s"] == pytest.approx(0.2, abs=0.01)
    assert summary["functions"][0]["module"] == "work"


def test_report_on_gatords_system_capture():
    summary = report(GOLDEN / "system.apc")
    assert (summary["samples"], summary["context_switches"]) == (573, 1076)
    assert by_name(summary["counters"])["Perf_Hardware_switch"]["total"] == 1076
    assert "demo_kernel_fn" in by_name(summary["functions"])


def test_a_capture_that_gatord_left_without_its_key_table_opens():
    shutil.copytree(GOLDEN / "app.apc", "x.apc", ignore=shutil.ignore_patterns("c*.xml"))
    summary = report()
    assert (summary["complete"], summary["samples"]) == (False, 606)
    assert by_name(summary["counters"])["key_0x38"]["mean"] == 42


@pytest.mark.parametrize("seed", range(4))
def test_damaged_frames_never_break_the_decoder(seed):
    chance = random.Random(seed)
    counters = {0x1C: Counter("switches", "", "", kind="delta")}
    damaged = 0
    for name in list(TOTALS) * 5:
        frames = golden_frames(name)
        for index in chance.sample(range(len(frames)), 12):
            frame = bytearray(frames[index])
            for _ in range(chance.randint(1, 4)):
                frame[chance.randrange(len(frame))] = chance.randrange(256)
            frames[index] = bytes(frame[: chance.choice((None, None, chance.randint(1, len(frame))))])
        timeline = decode_frames(frames, counters)
        timeline.sampled_offsets()
        damaged += timeline.lost["damaged_frames"]
    assert damaged > 0
