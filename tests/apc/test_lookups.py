"""The model's look-ups by time and address, against the plainest way to get the same answer."""

import random

import numpy as np
import pytest

from pyagent.apc.decode.blocks import Samples, Stacks
from pyagent.apc.decode.columns import History
from pyagent.apc.decode.processes import ProcessLog
from pyagent.apc.decode.records import Records
from pyagent.apc.decode.stacks import chains_of, merged
from pyagent.apc.model import locations
from pyagent.apc.model.locations import UNMAPPED, AddressMaps
from pyagent.apc.model.spans import Spans
from pyagent.apc.model.thread_names import ThreadNames
from pyagent.apc.symbols.names import _Table
from pyagent.wire.data import perf
from pyagent.wire.data.mappings import Mapping
from pyagent.wire.notes import CodeFile

seeded = pytest.mark.parametrize("seed", range(20))


def columns(rows, count):
    return np.array(rows, np.int64).reshape(-1, count).T


@seeded
def test_history(seed):
    chance = random.Random(seed)
    events, questions = ([(chance.randint(-1, 5), chance.randint(-9, 9)) for _ in range(n)] for n in (seed * 2, 99))
    expected = [
        max(((at, row) for row, (who, at) in enumerate(events) if who == subject and at <= time), default=(0, -1))[1]
        for subject, time in questions
    ]
    assert History(*columns(events, 2)).latest(*columns(questions, 2)).tolist() == expected


@seeded
def test_addresses_and_names_follow_forks_execs_and_remappings(seed, monkeypatch):
    monkeypatch.setattr(locations, "_MOST_SPACES_KEPT", 4)
    chance, log = random.Random(seed), ProcessLog()
    memory, names, entries, questions, expected = {1: {}}, {1: ""}, [], [], []
    for time in range(150):
        pid, step = chance.choice(list(memory)), chance.random()
        if step < 0.15:
            child = chance.choice([each for each in range(2, 9) if each != pid])  # ids are used again
            memory[child], names[child] = dict(memory[pid]), names[pid]
            entries += [(log.add_new_memory, time, child, pid), (log.add_thread, time, child, child, pid)]
        elif step < 0.22:
            memory[pid], names[pid] = {}, f"name {time}"
            entries += [(log.add_new_memory, time, pid), (log.add_name, time, pid, pid, names[pid])]
        else:
            start, file = chance.randrange(1, 40), CodeFile(f"file {time}")
            mapping = Mapping(start, start + chance.randint(1, 20), chance.randrange(100), file)
            memory[pid] |= {at: (file, at - start + mapping.offset) for at in range(mapping.start, mapping.end)}
            entries.append((log.add_mapping, time, pid, mapping))
        questions.append((time, pid := chance.choice(list(memory)), address := chance.randrange(64)))
        expected.append((*memory[pid].get(address, (UNMAPPED, 0)), names[pid]))
    chance.shuffle(entries)  # as the records of different CPUs are
    for add, *arguments in entries:
        add(*arguments)
    maps, thread_names = AddressMaps(log), ThreadNames(log)
    for rows in np.array_split(np.random.default_rng(seed).permutation(len(questions)), 5):
        time, pid, address = columns(questions, 3)[:, rows]
        stacks = Stacks(np.arange(len(rows) + 1), address.astype(np.uint64), np.zeros(len(rows), bool))
        located = maps.locate(Samples(time, pid << 32 | pid, time * 0, np.arange(len(rows)), stacks))
        frames = located.starts[located.of_sample]
        found = zip(located.file[frames], located.offset[frames], thread_names.at(pid, time), strict=True)
        assert [(located.files[file], at, thread_names.names[name]) for file, at, name in found] == [
            expected[row] for row in rows
        ]


@seeded
def test_the_innermost_function_names_an_address(seed):
    chance = random.Random(seed)
    functions = [(start, start + chance.randint(0, 25), f"f{start}") for start in chance.sample(range(60), seed)]
    table = _Table(functions)
    expected = [max((each for each in functions if each[0] <= at < each[1]), default=(0, 0, ""))[2] for at in range(90)]
    assert [table.names[place] for place in table.find(np.arange(90, dtype=np.uint64))] == expected


@seeded
def test_overlaps_of_spans(seed):
    chance = random.Random(seed)
    spans = [(start := chance.randrange(200), start + chance.randint(0, 15)) for _ in range(seed)]
    others = sorted((start := chance.randrange(200), start + chance.randint(0, 40)) for _ in range(9))
    covered = {at for start, end in spans for at in range(start, end)}
    overlaps = Spans(*columns(spans, 2)).union().overlap_with(Spans(*columns(others, 2)))
    assert overlaps.tolist() == [len(covered.intersection(range(*each))) for each in others]


@seeded
def test_each_sample_keeps_its_own_stack(seed):
    """Among records with words that look like headers, and stacks that differ by little."""
    chance, words, expected = random.Random(seed), [], []
    addresses = [0x1000, 0x1001, 1 << 47 | 0x1000, 0x0018_0002_0000_0009, 0xFFFF_8000_0000_1000]
    for _ in range(300):
        stack = chance.choices(addresses[: 3 + seed % 3], k=chance.randint(1, 4))
        body = [7, stack[0], len(stack) + 1, perf.USER_MARKER, *stack]
        words += [8 * (len(body) + 1) << 48 | perf.MISC_USER << 32 | perf.Record.SAMPLE, *body]
        expected.append([stack[0], *(each - 1 for each in stack[1:])])
    attr = perf.Attr(0, 0, sample_type=perf.Sample.IDENTIFIER | perf.Sample.IP | perf.Sample.CALLCHAIN)
    records = Records(np.array(words, np.uint64).view(np.int64), {7: 1}, {1: attr})
    chains, chain = chains_of(records, records.samples[0])
    stacks, number = merged([chains, chains])
    found = [stacks.address[stacks.starts[each] : stacks.starts[each + 1]].tolist() for each in number[chain]]
    assert found == expected and len(stacks.starts) - 1 == len(set(map(tuple, expected)))
