"""Turns a run of one CPU's perf records into columns."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pyagent.apc.decode.columns import Mask, numbered
from pyagent.wire.data import perf
from pyagent.wire.data.perf import Attr, Field, Read, Record, Sample
from pyagent.wire.data.words import Words
from pyagent.wire.errors import WireError

NO_KEY = -1
_NEVER_IN_A_HEADER = 0x0007_0000_FFFF_FFE0  # a size that is no whole number of words, or a type above 31
_ROUNDS_OF_WEEDING = 4
_MIN_BYTES = {
    Record.LOST: perf.LOST.size,
    Record.COMM: perf.COMM.size,
    Record.FORK: perf.FORK.size,
    Record.EXIT: perf.FORK.size,
    Record.MMAP2: perf.MMAP2.size,
}


class EventSamples(NamedTuple):
    """The samples of one event. `fields` holds, by sample_type bit, where each sample has that field."""

    key: int
    attr: Attr
    rows: Words
    fields: dict[int, Words]


class Records:
    """Raises WireError, at construction only, if any record does not fit its event's layout."""

    def __init__(self, words: Words, keys_by_id: Mapping[int, int], attrs: Mapping[int, Attr]) -> None:
        self.words = words
        self.start = _record_starts(words)
        self.end = np.append(self.start[1:], len(words))
        header = words[self.start]
        self.type = header & 0xFFFFFFFF
        self.misc = header >> 32 & 0xFFFF
        for kind, size in _MIN_BYTES.items():
            _require(8 * (self.end - self.start)[self.type == kind] >= size)

        is_sample = self.type == Record.SAMPLE
        ids, id_of_record = numbered(self._at(np.where(is_sample, self.start + 1, self.end - 1)))
        keys = [key if (key := keys_by_id.get(perf_id, NO_KEY)) in attrs else NO_KEY for perf_id in ids.tolist()]
        self.key = np.array(keys, np.int64)[id_of_record]

        self.time = np.zeros(len(header), np.int64)
        self.task = np.full(len(header), -1, np.int64)  # the thread id above the process id
        self.samples: list[EventSamples] = []
        for key in set(keys) - {NO_KEY}:
            of_event = self.key == key
            self._locate_trailers(attrs[key], np.flatnonzero(of_event & ~is_sample))
            if len(rows := np.flatnonzero(of_event & is_sample)):
                self.samples.append(EventSamples(key, attrs[key], rows, self._locate_sample_fields(attrs[key], rows)))

    def _at(self, indexes: Words) -> Words:
        return self.words.take(indexes.astype(np.intp, copy=False), mode="clip")  # 32-bit NumPy will not narrow them

    def _locate(self, attr: Attr, order: tuple[int, ...], rows: Words, first: Words) -> dict[int, Words]:
        present = [bit for bit in order if attr.sample_type & bit]
        fields = {bit: first + place for place, bit in enumerate(present)}
        for bit, column in ((Sample.TIME, self.time), (Sample.TID, self.task)):
            if bit in fields:
                column[rows] = self._at(fields[bit])
        return fields

    def _locate_trailers(self, attr: Attr, rows: Words) -> None:
        first = self.end[rows] - (attr.sample_type & sum(Sample.TRAILING)).bit_count()
        _require(first > self.start[rows])
        self._locate(attr, Sample.TRAILING, rows, first)

    def _locate_sample_fields(self, attr: Attr, rows: Words) -> dict[int, Words]:
        fields = self._locate(attr, Sample.LEADING, rows, self.start[rows] + 1)
        cursor = self.start[rows] + 1 + len(fields)
        if attr.sample_type & Sample.READ:
            fields[Sample.READ] = cursor
            head, stride = perf.read_layout(attr)
            members = self._count_at(cursor) if attr.read_format & Read.GROUP else 1
            cursor = cursor + head + stride * members
        if attr.sample_type & Sample.CALLCHAIN:
            fields[Sample.CALLCHAIN] = cursor
            cursor = cursor + 1 + self._count_at(cursor)
        if attr.sample_type & Sample.RAW:
            fields[Sample.RAW] = cursor
            cursor = cursor + 1
        _require(cursor <= self.end[rows])
        if attr.sample_type & Sample.REGS_USER:
            if attr.sample_type & Sample.RAW:
                cursor = cursor - 1 + ((self._at(cursor - 1) & 0xFFFFFFFF) + 4) // 8
            fields[Sample.REGS_USER] = cursor
        return fields

    def link_registers(self, samples: EventSamples) -> Words:
        """0 where a sample has none, as on x86 and in a thread of the kernel."""
        mask = samples.attr.user_registers
        bit = next((each for each in (perf.ARM64_LINK_REGISTER, perf.ARM_LINK_REGISTER) if mask >> each & 1), None)
        if bit is None or (abi := samples.fields.get(Sample.REGS_USER)) is None:
            return np.zeros(len(samples.rows), np.int64)
        place = abi + 1 + (mask & (1 << bit) - 1).bit_count()
        return np.where((place < self.end[samples.rows]) & (self._at(abi) != 0), self._at(place), 0)

    def _count_at(self, indexes: Words) -> Words:
        counts = self._at(indexes)
        _require((counts >= 0) & (counts < perf.MAX_RECORD_BYTES))
        return counts

    def raw(self, row: int) -> bytes:
        return self.words[self.start[row] : self.end[row]].tobytes()

    def group_values(self, samples: EventSamples) -> tuple[Words, Words, Words]:
        """The running totals that these samples read from their group: row, perf id and value."""
        head, stride = perf.read_layout(samples.attr)
        members = self.words[samples.fields[Sample.READ]].astype(np.intp)
        place = np.arange(members.sum()) - np.repeat(members.cumsum() - members, members)
        value_at = np.repeat(samples.fields[Sample.READ], members) + head + stride * place
        return np.repeat(samples.rows, members), self._at(value_at + 1), self.words[value_at]

    def payload_field(self, samples: EventSamples, field: Field) -> Words:
        """One integer of each sample's tracepoint payload, which follows a 32-bit size."""
        at = (8 * samples.fields[Sample.RAW] + 4 + field.offset).astype(np.intp)
        field_bytes = self.words.view(np.uint8).take(at[:, None] + np.arange(field.size), mode="clip")
        return field_bytes.view(f"<{'i' if field.signed else 'u'}{field.size}").ravel().astype(np.int64)


def _record_starts(words: Words) -> Words:
    """Words that look like headers and that chain up exactly are the headers. Otherwise each record is walked."""
    starts = np.flatnonzero(words & _NEVER_IN_A_HEADER == 0)
    starts = starts[words[starts] >> 48 != 0]
    for _ in range(_ROUNDS_OF_WEEDING):
        ends = starts + (words[starts] >> 51 & 0x1FFF)
        if np.array_equal(np.append(0, ends), np.append(starts, len(words))):
            return np.asarray(starts, np.int64)
        starts = starts[np.isin(starts, np.append(0, ends))]
    return np.array(perf.record_starts(words.data), np.int64)


def _require(conditions: Mask) -> None:
    if not conditions.all():
        raise WireError("a perf record is shorter than its layout")
