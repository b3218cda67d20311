"""`pyagent export`, read back by Perfetto's own schema and by the csv module."""

import collections
import csv
import os
import sys
from pathlib import Path

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from support import DATA, by_name, capture, failure, pyagent, report

from pyagent.linux.processes import withheld_ns

HOSTILE = ["<script>", "=1+1", 'a"b;c', "@SUM(A1)"]
OVERLAPPING = """
import asyncio
from pyagent.tools.annotate import counter, marker, region
async def call(delay_s):
    await asyncio.sleep(delay_s)
    with region("-overlaps,\\n100%"):
        await asyncio.sleep(0.02)
async def main():
    await asyncio.gather(*(call(0.004 * index) for index in range(10)))
asyncio.run(main())
marker("+done")
counter("=level", -2.5, "%d")
"""


def export(kind, source="x.apc"):
    pyagent("export", source, "--format", kind, "-o", "out")
    return Path("out")


class Imported:
    """Follows the rules of Perfetto's importer: what is named must have been described, and slices must nest."""

    def __init__(self, path):
        trace = Trace.FromString(path.read_bytes())
        known_bytes = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == known_bytes
        self.tracks, interned, events = {}, collections.defaultdict(dict), []
        self.counters, self.slices, self.samples = collections.defaultdict(list), collections.defaultdict(list), []
        assert trace.packet[0].sequence_flags == 1
        for packet in trace.packet:
            assert packet.trusted_packet_sequence_id == 1
            for table, entries in packet.interned_data.ListFields():
                assert not interned[table.name].keys() & {entry.iid for entry in entries}
                interned[table.name] |= {entry.iid: entry for entry in entries}
            if packet.HasField("track_descriptor"):
                assert packet.track_descriptor.parent_uuid in (0, *self.tracks)
                self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            elif packet.HasField("track_event"):
                event = packet.track_event
                name = interned["event_names"][event.name_iid].name if event.name_iid else None
                events.append((packet.timestamp, self.tracks[event.track_uuid], event, name))
            elif packet.HasField("perf_sample"):
                frames = [
                    interned["frames"][each]
                    for each in interned["callstacks"][packet.perf_sample.callstack_iid].frame_ids
                ]
                assert all(
                    interned["mappings"][frame.mapping_id].path_string_ids[0] in interned["mapping_paths"]
                    for frame in frames
                )
                self.samples.append(
                    [interned["function_names"][frame.function_name_id].str.decode() for frame in frames]
                )
        open_slices = collections.defaultdict(list)
        for time_ns, track, event, name in sorted(events, key=lambda each: each[0]):
            if event.type == TrackEvent.TYPE_COUNTER:
                self.counters[track.name].append(event.double_counter_value)
            elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
                open_slices[track.uuid].append((name, time_ns))
            else:
                name, start_ns = open_slices[track.uuid].pop() if name is None else (name, time_ns)
                self.slices[track.thread.thread_name or name].append((time_ns - start_ns) / 1e9)
        assert not any(open_slices.values())


def rows_of(path):
    rows = collections.defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            assert None not in row and None not in row.values()
            rows[row["kind"], row["name"]].append(row)
    return rows


def test_layers_threads_counters_and_samples_agree_with_the_report(root, chain):
    before_ns = withheld_ns()
    summary = capture("--app", chain, "width", 50_000, "load", ",".join(HOSTILE), "time", 200)
    stolen_s = (withheld_ns() - before_ns) / 1e9  # slices include it, and lack the switches
    (network,), thread = summary["networks"], summary["threads"][0]
    free = by_name(summary["counters"])["Linux_meminfo_memfree"]

    trace = Imported(export("perfetto"))
    for layer in network["layers"][1:-1]:
        assert len(trace.slices[layer["name"]]) == 200
        assert sum(trace.slices[layer["name"]]) == pytest.approx(layer["total_s"])
    assert sum(trace.slices[f"Network of chain ({network['pid']})"]) == pytest.approx(network["total_s"])
    assert 0.9 * summary["cpu_time_s"] < sum(trace.slices["chain"]) < 1.1 * summary["cpu_time_s"] + stolen_s
    assert max(trace.counters[free["name"]]) == free["max"]
    assert len(trace.samples) == summary["samples"]
    hottest = next(each for each in summary["functions"] if each["name"])
    assert sum(hottest["name"] in stack for stack in trace.samples) == hottest["total"]
    without_self = {each["name"] for each in summary["functions"] if not each["self"]}  # as inlined functions are
    running = [[name for name in stack if name not in without_self][-1:] for stack in trace.samples]
    assert running.count([hottest["name"]]) == hottest["self"]

    rows = rows_of(export("csv"))
    assert [name for kind, name in rows if kind == "layer"][1:-1] == ["<script>", "'=1+1", 'a"b;c', "'@SUM(A1)"]
    assert sum(float(row["duration_s"]) for row in rows["layer", "'=1+1"]) == pytest.approx(
        network["layers"][2]["total_s"]
    )
    mine = [row for row in rows["thread", "chain"] if int(row["tid"]) == thread["tid"]]
    ran_s = sum(float(row["duration_s"]) for row in mine)
    assert 0.9 * thread["cpu_time_s"] < ran_s < 1.1 * thread["cpu_time_s"] + stolen_s
    assert [min(int(row["value"]) for row in rows["counter", free["name"]])] == [free["min"]]
    assert len(rows["sample", hottest["name"]]) == hottest["self"]


def test_regions_that_overlap_keep_their_own_lengths(root):
    (region,) = capture("--app", sys.executable, "-c", OVERLAPPING)["regions"]
    trace, rows = Imported(export("perfetto")), rows_of(export("csv"))
    lengths_s = sorted(float(row["duration_s"]) for row in rows["region", "'-overlaps,\\n100%"])
    assert sorted(trace.slices["-overlaps,\\n100%"]) == pytest.approx(lengths_s)
    assert (len(lengths_s), sum(lengths_s)) == (10, pytest.approx(region["total_s"]))
    assert trace.slices["+done"] == [0] and len(rows["marker", "'+done"]) == 1
    assert trace.counters["=level"] == [-2.5]
    assert [(row["value"], row["unit"]) for row in rows["counter", "'=level"]] == [("-2.5", "%d")]


def test_folded_stacks_run_from_the_thread_to_the_leaf(root, work):
    summary = capture("--app", work, "name", "a;b c", "burn", 300, "thread", 100)
    stacks = [line.rpartition(" ") for line in export("folded").read_text().splitlines()]
    assert sum(int(count) for *_, count in stacks) == summary["samples"]
    assert len({stack for stack, *_ in stacks}) == len(stacks)
    hottest = max(stacks, key=lambda each: int(each[2]))[0]
    assert hottest.startswith("a:b c;") and hottest.endswith(";main;outer;burn")
    assert any(stack.startswith("worker;") and "in_thread" in stack for stack, *_ in stacks)


@pytest.mark.parametrize("source", [DATA / "gatord/app.apc", DATA / "format-1.apc"])
def test_stored_captures_export(source):
    summary = report(source)
    assert len(Imported(export("perfetto", source)).samples) == summary["samples"] > 0
    assert os.stat("out").st_mode & 0o077 == 0
    piped = pyagent("export", source, "--format", "CSV", "-o", "-").stdout
    assert piped.count("\nsample,") == summary["samples"]


def test_a_failed_export_leaves_files_as_they_were(root):
    capture("-r", "none", "--app", "true")
    Path("out").write_text("earlier")
    assert "no samples" in failure("export", "x.apc", "--format", "folded", "-o", "out")
    assert "part of the capture" in failure("export", "x.apc", "--format", "csv", "-o", "x.apc/0000000000")
    assert "cannot write missing/out" in failure("export", "x.apc", "--format", "csv", "-o", "missing/out")
    assert Path("out").read_text() == "earlier" and sorted(os.listdir()) == ["out", "x.apc"] and report()["complete"]
