"""Python notes, and how their frames join native stacks, on samples whose truth is laid out here."""

import types

import numpy as np
import pytest

from pyagent.apc.analysis.profile.python_frames import PythonFrames
from pyagent.apc.decode.blocks import Samples
from pyagent.apc.decode.columns import task_of
from pyagent.apc.decode.journal import Journal
from pyagent.apc.model.selection import Selection
from pyagent.apc.symbols.names import Symbol
from pyagent.wire import notes
from pyagent.wire.programs.python_stacks import Encoder, Function, Stack

MS = 1_000_000
LOOP = "_PyEval_EvalFrameDefault@python"


def stack(text, line=0):
    return Stack(tuple(Function(name, "/app/a.py") for name in text.split(";")), line)


def journal_of(*python_notes):
    journal = Journal()
    for note in python_notes:
        journal.add(notes.decode(notes.encode(note)))
    return journal


def mixed(native, python):
    """`native` has a stack for each millisecond, and `python` one for some times. All are of one thread."""
    journal = journal_of(Encoder(10 * MS).note((int(ms * MS), 7, 7, stack(text)) for ms, text in python.items()))
    capture, symbols = types.SimpleNamespace(journal=journal, selection=Selection()), []
    capture.whole = lambda: capture

    def number_of(symbol):
        symbols.extend([symbol] * (symbol not in symbols))
        return symbols.index(symbol)

    stacks = [tuple(number_of(Symbol(*frame.split("@"))) for frame in each.split(";")) for each in native]
    rows = np.arange(len(native), dtype=np.int64)
    samples = Samples(rows * MS, np.full(len(rows), task_of(7, 7)), rows, rows, None)
    frames = PythonFrames(capture, types.SimpleNamespace(symbols=symbols, number_of=number_of))
    leaves = np.array([each[-1] for each in stacks])
    of_sample, starts, numbers = frames.mixed_into(samples, leaves, lambda: (stacks, rows))
    return [";".join(str(symbols[each]) for each in numbers[starts[at] : starts[at + 1]][::-1]) for at in of_sample]


def test_a_native_sample_borrows_from_its_own_function_and_not_from_the_nearest():
    native = ["sha@crypto", "deflate@z"] * 10
    assert mixed(native, {6: "main;hash", 13: "main;pack"}) == ["main;hash;sha", "main;pack;deflate"] * 10


def test_a_python_sample_between_two_libraries_is_no_evidence():
    assert set(mixed(["sha@crypto", "deflate@z"] * 4, {2.5: "main;hash"})) == {
        "[Python, not sampled];sha",
        "[Python, not sampled];deflate",
    }


def test_a_function_without_a_pair_gets_what_its_library_s_pairs_share():
    native = ["deflate@z"] * 10 + ["adler@z"] + ["deflate@z"] * 10
    assert mixed(native, {3: "main;pack", 17: "main;pack"})[10] == "main;pack;adler"
    assert mixed(native, {3: "main;pack", 17: "main;save"})[10] == "main;[Python, not sampled];adler"


def test_a_distant_pair_counts_only_while_its_python_function_recurs():
    native = ["add@python"] * 200
    native[10] = native[100] = "sort@python"
    python = dict.fromkeys(range(20, 200, 10), "main;sum") | {10: "main;order"}
    del python[100]
    assert mixed(native, python)[100] == "main;sum;sort"
    assert mixed(native, python | {185: "main;order"})[100] == "main;order;sort"


def test_in_the_kernel_the_function_that_entered_it_decides():
    native = ["read@libc;vfs@[kernel]", "deflate@z;vfs@[kernel]"] * 5
    assert mixed(native, {4: "load", 5: "pack"}) == ["load;read;vfs", "pack;deflate;vfs"] * 5


def test_python_frames_take_the_place_of_the_interpreter_s_own():
    native = f"main@app;{LOOP};call@python;run@lib;{LOOP};sha@crypto"
    assert mixed([native], {0: "a;b"}) == ["main;a;b;run;_PyEval_EvalFrameDefault;sha"]


def test_one_who_joins_needs_no_earlier_note_and_counts_time_from_then():
    encoder = Encoder(MS)
    first = encoder.note([(5, 1, 1, stack("a;b", 3))])
    encoder.begin_again()
    later = [encoder.note([(time_ns, 1, 2, stack("a;c", 4))]) for time_ns in (120, 130)]
    assert later[1]["frames"] == later[1]["functions"] == []
    whole = journal_of(first, *later).python
    joined = journal_of({"type": "joined", "time_ns": 100, "lost": {}}, *later).python
    assert [whole.frames[each].function.name for each in whole.frame] == ["b", "c", "c"]
    assert [
        (time_ns, joined.frames[each].line) for time_ns, each in zip(joined.time_ns, joined.frame, strict=True)
    ] == [(20, 4), (30, 4)]


@pytest.mark.parametrize(
    "damage",
    [
        {"first_frame": 9},
        {"functions": ["odd"]},
        {"frames": [0, 0, 0]},
        {"frames": [-1, 5, 0]},
        {"frames": [-1, 0, 2**70]},
        {"samples": [1, 1, 1, 99]},
        {"samples": [2**70, 1, 1, 0]},
        {"samples": [1, 2**40, 1, 0]},
        {"samples": [1, 1]},
    ],
)
def test_a_damaged_note_is_counted_and_costs_only_itself(damage):
    good = Encoder(MS).note([(5, 1, 1, stack("a"))])
    log = journal_of(good, good | damage, good).python
    assert (len(log.frame), log.damaged_notes) == (2, 1)
