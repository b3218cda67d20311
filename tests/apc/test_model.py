"""However a capture is cut into blocks, wherever they are kept and whatever part is asked for, the figures agree."""

import collections
import concurrent.futures
import copy
import itertools
import json
import os
import random
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, approximately, by_name, capture, failure, frames_of, pyagent, report

from pyagent.apc import load
from pyagent.apc.analysis.events import events_of
from pyagent.apc.analysis.profile.functions import Profile
from pyagent.apc.analysis.profile.stacks import stack_counts
from pyagent.apc.decode.blocks import Calls
from pyagent.apc.decode.decoder import Decoder
from pyagent.apc.decode.facts import Facts
from pyagent.apc.decode.journal import Journal
from pyagent.apc.decode.programs.external import ExternalStreams
from pyagent.apc.folder import cache, saved, survey
from pyagent.apc.folder.saved import open_capture
from pyagent.apc.model.live import LiveCapture
from pyagent.linux.processes import withheld_ns
from pyagent.wire import notes
from pyagent.wire.catalogue import parse_events
from pyagent.wire.data.frames import CLOSE_STREAM
from pyagent.wire.data.packed import pack_all
from pyagent.wire.programs.annotate import GREETING, HEADER, Annotation

STORED = [DATA / name for name in ("format-1.apc", "format-1-inferences.apc", "gatord/app.apc", "gatord/system.apc")]
RICH = STORED[1]


@pytest.fixture
def as_if_large(monkeypatch, tmp_path):
    """Every capture is decoded a frame at a time, and kept in the cache. Returns the cache's folder."""
    for name in ("CHUNK_BYTES", "IN_MEMORY_BYTES", "WORTH_KEEPING_BYTES"):
        monkeypatch.setattr(saved, name, 1)
    monkeypatch.setattr(cache, "_SPARED_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/pyagent"


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_small_blocks_and_the_cache_change_no_figure(path, as_if_large, monkeypatch):
    whole = report(path)
    assert load(path).summary() == approximately(whole)
    part = report(path, "--from", 0.15, "--to", 0.25)
    monkeypatch.setattr(Decoder, "feed", None)  # the second time nothing is decoded
    assert load(path).summary() == approximately(whole)
    assert load(path, 0.15, 0.25).summary() == approximately(part)


def test_the_cache_is_private_and_follows_its_captures(as_if_large):
    for name in "abcde":
        shutil.copytree(STORED[0], f"{name}.apc")
        samples = load(f"{name}.apc").summary()["samples"]
    files = list(as_if_large.iterdir())
    assert len(files) == cache.MOST_KEPT and {each.stat().st_mode & 0o077 for each in (as_if_large, *files)} == {0}
    os.truncate("e.apc/0000000000", 20_000)
    shutil.rmtree("d.apc")
    assert load("e.apc").summary()["samples"] < samples
    assert len(list(as_if_large.iterdir())) == 2


@pytest.mark.parametrize("trouble", ["cut short", "no folder", "no room"])
def test_a_cache_that_fails_costs_only_time(as_if_large, monkeypatch, trouble):
    if trouble == "cut short":
        load(RICH)
        os.truncate(next(as_if_large.iterdir()), 5000)
    elif trouble == "no folder":
        as_if_large.parent.touch()
    else:
        monkeypatch.setattr(cache, "_SPARED_BYTES", 1 << 62)
    assert load(RICH).summary() == approximately(report(RICH))
    assert trouble != "no room" or not list(as_if_large.iterdir())


def test_nothing_changes_a_capture():
    loaded = load(RICH)
    first = copy.deepcopy(loaded.summary())
    loaded.table("counter")
    assert loaded.summary() == first and first["meter_alignment"]
    with pytest.raises(ValueError, match="read-only"):
        next(open_capture(str(RICH)).samples()).time_ns[0] = 0


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_ranges_that_follow_each_other_add_up(path):
    whole, chance = load(path).summary(), random.Random(1)
    cuts = [None, *sorted(chance.uniform(0, whole["duration_s"]) for _ in range(5)), None]
    parts = [load(path, *ends).summary() for ends in itertools.pairwise(cuts)]
    for figure in ("duration_s", "samples", "cpu_time_s", "context_switches"):
        assert sum(part[figure] for part in parts) == pytest.approx(whole[figure])
    for counter, figure in itertools.product(whole["counters"], ("count", "total", "energy_j", "covered_s")):
        pieces = (by_name(part["counters"]).get(counter["name"], {}).get(figure) or 0 for part in parts)
        assert sum(pieces) == pytest.approx(counter.get(figure) or 0), (counter["name"], figure)
    assert sum(len(part["markers"]) for part in parts) == len(whole["markers"])


def test_a_range_has_the_calls_that_lie_wholly_in_it():
    calls = load(RICH).table("inference")
    start_s, end_s = (calls["time_s"][at] + calls["duration_s"][at] / 2 for at in (4, 9))
    (network,) = report(RICH, "--from", start_s, "--to", end_s)["networks"]
    assert {network["inferences"], *(layer["count"] for layer in network["layers"])} == {4}
    assert network["total_s"] == pytest.approx(calls["duration_s"][5:9].sum())
    assert 50 < sum(layer["share_percent"] for layer in network["layers"]) <= 100


def test_a_range_a_process_and_a_thread_of_a_real_program(root, work):
    before_ns = withheld_ns()
    pyagent("-o", "x.apc", "--app", work, "burn", 300, "thread", 200, "fork", 100)
    pyagent("-o", "y.apc", "--app", work, "burn", 50, "thread", 100)
    stolen_s = (withheld_ns() - before_ns) / 1e9  # no record tells which thread it was taken from
    whole = report()
    threads = by_name(whole["threads"])
    worker = report("x.apc", "--tid", threads["worker"]["tid"])
    assert worker["cpu_time_s"] == pytest.approx(0.2, abs=0.02 + stolen_s)
    assert worker["samples"] == threads["worker"]["samples"]
    assert "in_thread" in by_name(worker["functions"]) and "outer" not in by_name(worker["functions"])
    assert report("x.apc", "--pid", threads["work"]["pid"])["cpu_time_s"] == pytest.approx(0.5, abs=0.04 + stolen_s)

    worker_began_s = load("x.apc", tid=threads["worker"]["tid"]).table("thread")["time_s"].min()
    early = report("x.apc", "--to", worker_began_s)
    assert early["cpu_time_s"] == pytest.approx(0.3, abs=0.03 + stolen_s)
    assert list(by_name(early["threads"])) == ["work"]
    assert early["peak_rss_bytes"] is None and early["part"]["to_s"] == early["duration_s"]
    folded = pyagent("export", "x.apc", "--format", "folded", "-o", "-", "--pid", threads["child"]["pid"]).stdout
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == threads["child"]["samples"]

    compared = report("x.apc", "--tid", threads["worker"]["tid"], "--baseline", "y.apc")
    assert compared["baseline"]["cpu_time_s"] == pytest.approx(0.1, abs=0.02 + stolen_s)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--from", 99], ".apc ends at"),
        (["--from", 0.2, "--to", 0.1], "not after its start"),
        (["--pid", 4_000_000], "has no process 4000000"),
        (["--tid", 4_000_000], "has no thread 4000000"),
        (["--from", "soon"], "not a number"),
    ],
)
def test_a_part_that_is_not_there(flags, message):
    assert message in failure("report", RICH, *flags)


def test_a_report_of_the_whole_system_lists_its_processes():
    summary = report(STORED[3])
    for process in summary["processes"]:
        threads = [each for each in summary["threads"] if each["pid"] == process["pid"]]
        assert process["cpu_time_s"] == pytest.approx(sum(each["cpu_time_s"] for each in threads))
    assert sum(each["cpu_time_s"] for each in summary["processes"]) == pytest.approx(summary["cpu_time_s"])
    assert "Process  Threads  Name" in pyagent("report", STORED[3]).stdout


def everything_in(part):
    for events in events_of(part, "marker", "region", "inference", "layer"):
        ends = events.start_ns if events.end_ns is None else events.end_ns
        yield from zip(
            itertools.repeat(events.kind), (events.names[each] for each in events.name), events.start_ns, ends
        )
    for key, series in part.values():
        yield from zip(itertools.repeat(key), series.time_ns, series.value)
    for samples in part.samples():
        yield from zip(samples.time_ns, samples.task, strict=True)


def named_stacks(part):
    profile = Profile(part, None)
    found = collections.Counter()
    for each in stack_counts(part, profile):
        found[each.thread, tuple(profile.symbols[frame] for frame in each.frames)] += each.samples
    return found


def live_steps(path, chance):
    whole = open_capture(str(path))
    live = LiveCapture("", whole.contents.captured, parse_events(Path(path, "events.xml").read_bytes()))
    for line in Path(path, "pyagent.jsonl").read_bytes().splitlines():
        live.add_note(notes.decode(line))
    steps = []
    for frame in frames_of(path):
        live.add_frame(frame)
        steps += [live.step()] if chance.random() < 0.3 else []
    return whole, live, [*steps, live.step()]


@pytest.mark.parametrize("seed", range(3))
def test_the_steps_of_a_live_capture_add_up_to_the_saved_one(seed):
    whole, live, steps = live_steps(RICH, random.Random(seed))
    found = collections.Counter(each for step in steps for each in everything_in(step))
    assert len(steps) > 3 and found == collections.Counter(everything_in(whole))
    assert named_stacks(live.recent_samples()) == named_stacks(whole)


def test_a_live_capture_forgets_ended_processes_but_not_what_their_children_mapped(root):
    script = "for n in $(seq 100); do /bin/true; done; (while [ ! -e done ]; do :; done) >/dev/null 2>&1 &"
    capture("-x", "no", "-t", 3, "--app", "sh", "-c", script)
    Path("done").touch()
    whole, live, _ = live_steps("x.apc", random.Random(1))
    assert len(set(whole.facts.processes.changes().pid)) > 100
    live.trim(500_000_000, 1 << 30)
    recent = live.recent_samples().between(live.oldest_ns + 1)
    assert len(set(recent.facts.processes.changes().pid)) == 2 and len(set(recent.facts.processes.namings().tid)) == 1
    stacks = named_stacks(recent)
    assert stacks == named_stacks(whole.between(live.oldest_ns + 1))
    assert "dash" in {frame.module for _, frames in stacks for frame in frames}


def test_the_survey_finds_every_offset_while_it_forgets(root, monkeypatch):
    code = "import time\nend = time.process_time() + 0.03\nwhile time.process_time() < end: pass"
    capture("--app", "sh", "-c", 'for n in $(seq 12); do "$0" -SIc "$1"; sleep 0.2; done', sys.executable, code)
    monkeypatch.setattr(survey, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(survey, "_ENDED_NS", 600_000_000)
    found, whole = survey.survey("x.apc"), open_capture("x.apc")
    assert (found.offsets, found.lost) == (whole.sampled_offsets(), whole.lost)


def test_a_region_of_arms_library_may_span_blocks():
    def message(code, numbers, rest=b""):
        return struct.pack("<BI", code, len(body := pack_all(numbers) + rest)) + body

    streams, found = ExternalStreams(Facts(), Journal()), []
    opening = b"ANNOTATE 5\n" + bytes(9) + message(1, (10, 3), b"text") + message(14, (1, 7, 0, 20), b"RGBAjob")
    for data in (opening, message(6, (25,), b"other"), message(1, (30, 3)) + message(16, (1, 7, 40))):
        streams.feed(0, data)
        calls = next(block for block in streams.take(0, 0) if isinstance(block, Calls))
        found.append([(calls.names[name], *span) for name, *span in zip(calls.name, *calls[:2], strict=True)])
    assert found == [[], [], [("text", 10, 30), ("job", 20, 40)]]


def test_the_summary_is_what_the_report_prints():
    summary = load(RICH).summary()
    assert json.loads(json.dumps(summary)) == summary == report(RICH)
    assert not any(isinstance(value, np.generic) for value in summary.values())


def test_threads_and_forked_workers_may_read_one_cached_capture(as_if_large):
    loaded = load(RICH)

    def rows(_):
        return [len(loaded.table("thread")["name"]) for _ in range(10)]

    expected = rows(0)
    if not (child := os.fork()):
        try:
            os._exit(rows(0) != expected)
        finally:
            os._exit(2)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rows, range(8))) == [expected] * 8
    assert os.waitpid(child, 0)[1] == 0


def test_a_job_may_be_stopped_after_the_thread_that_started_it_has_gone():
    def stream(tid, code, numbers, text=b""):
        body = pack_all(numbers) + text
        return GREETING.pack(b"ANNOTATE 5\n", tid, 7, 0) + HEADER.pack(code, len(body)) + body

    streams = ExternalStreams(facts := Facts(), Journal())
    streams.feed(1, stream(8, Annotation.JOB_START, (1, 1, 1, 100), bytes(4) + b"job"))
    streams.feed(CLOSE_STREAM, pack_all((1,)))
    streams.take(0, 0)
    assert [call.name for call in facts.open_calls] == ["job"]
    streams.feed(2, stream(9, Annotation.JOB_STOP, (1, 1, 200)))
    (calls,) = (block for block in streams.take(0, 0) if isinstance(block, Calls))
    assert (calls.names[calls.name[0]], calls.start_ns[0], calls.end_ns[0], facts.open_calls) == ("job", 100, 200, [])
