"""`--unwind dwarf`: turns each sample that holds a copy of the stack into one that holds only its call chain.

Copies are read where they lie in the ring, so no byte of one reaches a frame, a file or a client.
"""

import array
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pyagent.apc.unwind.rules import PC
from pyagent.apc.unwind.walker import Walk
from pyagent.collectors.perf.copies.registers import KernelRegisters
from pyagent.collectors.perf.copies.spaces import Spaces
from pyagent.collectors.perf.ring import Ring
from pyagent.wire.data import perf
from pyagent.wire.data.mappings import parse_mmap2
from pyagent.wire.data.perf import Attr, Record, Sample

_CHANGES = frozenset({Record.MMAP2, Record.COMM, Record.FORK, Record.LOST})
_SAMPLE = int(Record.SAMPLE)
_TASK_AT, _TIME_AT = 3, 4  # in a sample with a stack, after its header, identifier and address
_TRAILER_TIME_AT = -3  # in any other record, before its stream id and identifier
_BELOW_SIZE = (1 << 48) - 1


class _Due(NamedTuple):
    time_ns: int
    records: list[bytes]  # those of its ring
    place: int
    words: memoryview


class Unwinder:
    def __init__(self, registers: KernelRegisters, attrs: Mapping[int, Attr]) -> None:
        """`attrs` are by perf id, of the events that copy stacks. It may grow."""
        self._attrs = attrs
        self._spaces = Spaces()
        mask = registers.unwinding_mask
        self._register_count = mask.bit_count()
        self._places = {
            abi: (machine, [(number, (mask & (1 << bit) - 1).bit_count()) for bit, number in numbers.items()])
            for abi, (machine, numbers) in registers.numbers.items()
        }

    def look_at(self, pids: Iterable[int]) -> None:
        """Processes that already run may have ended by the time that their first samples are taken from the rings."""
        for pid in pids:
            self._spaces.of(pid)

    def take(self, rings: Sequence[Ring]) -> dict[int, bytes]:
        """The records of each CPU. They are worked on in the order of time, since mappings change."""
        with contextlib.ExitStack() as lent:
            taken: dict[int, list[bytes]] = {ring.cpu: [] for ring in rings}
            borrowed = [(taken[ring.cpu], lent.enter_context(ring.lending())) for ring in rings]
            due = [each for records, views in borrowed for each in self._sort_out(views, records)]
            for _, records, place, words in sorted(due, key=lambda each: each.time_ns):
                if records[place]:
                    self._note_change(words[0] & 0xFFFFFFFF, records[place])
                else:
                    records[place] = self._unwound(words)
        return {cpu: b"".join(records) for cpu, records in taken.items()}

    def _sort_out(self, views: Sequence[memoryview], records: list[bytes]) -> Iterator[_Due]:
        """Fills `records`, with an empty one in the place of each sample that is to be unwound."""
        for words in views:
            if (kind := words[0] & 0xFFFFFFFF) == _SAMPLE and words[1] in self._attrs:
                yield _Due(words[_TIME_AT], records, len(records), words)
                records.append(b"")
                continue
            if kind in _CHANGES:
                yield _Due(words[_TRAILER_TIME_AT], records, len(records), words)
            records.append(words.tobytes())

    def _note_change(self, kind: int, record: bytes) -> None:
        if kind == Record.MMAP2:
            self._spaces.note_mapping(*parse_mmap2(record))
        elif kind == Record.COMM:
            misc, pid, _ = perf.COMM.unpack_from(record)
            if misc & perf.MISC_COMM_EXEC:
                self._spaces.note_exec(pid)
        elif kind == Record.FORK:
            pid, parent, _, _ = perf.FORK.unpack_from(record)
            if pid != parent:
                self._spaces.note_fork(pid, parent)
        else:
            self._spaces.note_loss()

    def _unwound(self, words: memoryview) -> bytes:
        attr = self._attrs[words[1]]
        chain_at = 1 + (attr.sample_type & perf.LEADING_FIELDS).bit_count()
        if attr.sample_type & Sample.READ:
            head, stride = perf.read_layout(attr)
            chain_at += head + stride * (words[chain_at] if attr.read_format & perf.Read.GROUP else 1)
        payload_at = abi_at = chain_at + 1 + words[chain_at]
        if attr.sample_type & Sample.RAW:
            abi_at += ((words[payload_at] & 0xFFFFFFFF) + 4) // 8
        chain = self._user_chain(words, abi_at) if words[abi_at] else []  # a thread of the kernel has none
        record = array.array("Q", words[:payload_at].tobytes())
        record.extend(chain)
        record.frombytes(words[payload_at:abi_at].tobytes())
        record[0] = record[0] & _BELOW_SIZE | 8 * len(record) << 48
        record[chain_at] += len(chain)
        return record.tobytes()

    def _user_chain(self, words: memoryview, abi_at: int) -> list[int]:
        values = words[abi_at + 1 : (size_at := abi_at + 1 + self._register_count)].tolist()
        if words[abi_at] not in self._places:  # a 32-bit x86 program
            _, places = next(iter(self._places.values()))
            return [perf.USER_MARKER, values[dict(places)[PC]], perf.MISSING_CALLERS, perf.USER_MARKER]
        machine, places = self._places[words[abi_at]]
        registers = {number: values[place] for number, place in places}
        stack = words[size_at + 1 : size_at + 1 + (words[-1] // 8 if words[size_at] else 0)]
        if machine.word_bytes == 4:
            registers = {number: value & 0xFFFFFFFF for number, value in registers.items()}
            stack = stack.cast("B").cast("I")
        space = self._spaces.of(words[_TASK_AT] & 0xFFFFFFFF)
        space.run_as(machine)
        return Walk(machine, space, registers, stack).chain()

    def close(self) -> None:
        self._spaces.close()
