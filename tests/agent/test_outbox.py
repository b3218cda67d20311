"""The queue between collectors and readers, while a reader is too slow for it."""

import json
import random

import pytest

from pyagent.agent.capture.outbox import MAX_DROPPABLE_BYTES, Outbox
from pyagent.wire.stream import Response


def taken_notes(outbox):
    return [json.loads(body) for batch in outbox.take_all() for code, body in batch if code == Response.NOTE]


@pytest.mark.parametrize("seed", range(20))
def test_every_gap_is_marked_and_ends_when_values_flow_again(seed):
    chance, outbox, notes, failed_at, fails = random.Random(seed), Outbox(), [], [], False
    for now in range(300):
        if chance.random() < 0.3:
            fails = not fails
            note = {"type": "gap", "start_ns": now, "reason": ""} if fails else {"type": "gap_end", "end_ns": now}
            outbox.note({**note, "counter": "power"})
        failed_at += [now] * fails
        outbox.send_or_drop(bytes(MAX_DROPPABLE_BYTES // 3))
        outbox.flush()
        if chance.random() < 0.1:
            notes += taken_notes(outbox)
    notes += taken_notes(outbox)
    outbox.flush()
    notes += taken_notes(outbox)
    starts = [note["start_ns"] for note in notes if note["type"] == "gap"]
    ends = [note["end_ns"] for note in notes if note["type"] == "gap_end"] + [300] * fails
    marked = {now for start, end in zip(starts, ends, strict=True) for now in range(start, end)}
    assert marked >= set(failed_at) and len(marked) < 300
    assert [note["count"] for note in notes if note["type"] == "lost"][-1] == outbox.lost["dropped_frames"] > 0


def test_a_counter_that_flaps_does_not_grow_a_full_queue():
    outbox = Outbox()
    outbox.send_or_drop(bytes(MAX_DROPPABLE_BYTES))
    for now in range(0, 10_000, 2):
        outbox.note({"type": "gap", "counter": "power", "start_ns": now, "reason": ""})
        outbox.note({"type": "gap_end", "counter": "power", "end_ns": now + 1})
        outbox.flush()
    outbox.close()
    assert [note.get("start_ns", note.get("end_ns")) for note in taken_notes(outbox)] == [0, 9999]
