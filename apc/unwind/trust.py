"""Keeps of each stack what is true, and marks where callers are missing.

The kernel follows the frame pointer whether or not the code keeps one. So it passes over callers, and reports as
return addresses whatever it finds. The links in a capture say, for each frame, whether the next can be believed.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pyagent.apc.decode.blocks import Addresses, Origin
from pyagent.apc.decode.columns import Mask, rows_by_value
from pyagent.apc.model.locations import KERNEL, MISSING, NO_FILES, UNMAPPED, Located
from pyagent.apc.symbols.names import Names
from pyagent.apc.unwind import links
from pyagent.wire.data.frames import UNWIND_ATTRIBUTE
from pyagent.wire.data.words import Words
from pyagent.wire.notes import CodeFile

_USUAL_DEPTH_LIMIT = 127  # kernel.perf_event_max_stack
_ROOTS = frozenset(
    {"main", "__libc_start_call_main", "__libc_start_main", "start_thread", "runtime.main", "runtime.goexit.abi0"}
)
_NEAR_THE_END = 3  # frames, among which a root may be


_WORTH_A_NOTE_PERCENT, _WORTH_A_NOTE_SAMPLES = 5, 20  # every program has a few, from its start in the dynamic linker


def notes_on_cuts(cut_percent: float | None, samples: int, attributes: Mapping[str, str]) -> list[str]:
    if not cut_percent or cut_percent < _WORTH_A_NOTE_PERCENT or cut_percent * samples < 100 * _WORTH_A_NOTE_SAMPLES:
        return []
    if UNWIND_ATTRIBUTE in attributes:
        why = f"They are deeper than the {attributes[UNWIND_ATTRIBUTE]} bytes that were copied, or pass through code"
        why += " with no unwind table; build that with -fasynchronous-unwind-tables"
    else:
        why = f"Their code keeps no frame pointer, or they are over {_USUAL_DEPTH_LIMIT} calls deep;"
        why += " capture with --unwind dwarf"
    return [f"{cut_percent:.0f} % of the call stacks are cut, so Total is only a lower bound. {why}"]


class StackChecker:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._links: dict[CodeFile, tuple[Addresses, Words]] = {}

    def checked(self, located: Located) -> Located:
        """With a frame in the file MISSING wherever callers are known to be missing."""
        if located.origin is None or not len(located.file):
            return located
        frames = _Frames(located, located.origin, self._links_of(located))
        frames.keep(frames.without_idle_link_registers())
        is_kept, has_gap_before, is_cut = frames.judged()
        frames.keep(is_kept)
        has_gap_before = has_gap_before[is_kept]
        is_cut[is_cut] = ~self._reach_a_root(frames, np.flatnonzero(is_cut))
        return frames.with_marks(has_gap_before, is_cut)

    def _links_of(self, located: Located) -> Words:
        link = np.zeros(len(located.file), np.int16)
        for file, rows in located.by_file():
            if file not in NO_FILES:
                if file not in self._links:
                    self._links[file] = _as_columns(self._names.links(file))
                offsets, known = self._links[file]
                place = np.searchsorted(offsets, located.offset[rows], "right") - 1
                link[rows] = known[place] * (offsets[place] == located.offset[rows])
        return link

    def _reach_a_root(self, frames: "_Frames", stacks: Words) -> Mask:
        """By name, for where the links do not tell: a stack that has come as far as `main` lacks nothing of use."""
        rows = np.maximum(frames.starts[stacks + 1, None] - 1 - np.arange(_NEAR_THE_END), frames.starts[stacks, None])
        flat, is_root = rows.ravel(), np.zeros(rows.size, bool)
        for file, places in rows_by_value(frames.file[flat]):
            numbers = self._names.numbers_at(frames.files[file], frames.offset[flat[places]])
            roots = [each for each in set(numbers.tolist()) if self._names.symbols[each].name in _ROOTS]
            is_root[places] = np.isin(numbers, roots)
        return np.asarray(is_root.reshape(rows.shape).any(axis=1))


def _as_columns(pairs: Sequence[tuple[int, int]]) -> tuple[Addresses, Words]:
    offsets, link = np.array([(0, 0), *sorted(pairs)], np.uint64).T
    return offsets.copy(), (link & np.uint64(0x7FFF)).astype(np.int16)


def _before(column: Mask) -> Mask:
    return np.roll(column, 1)


class _Frames:
    """The frames of all stacks. The first of a stack is always kept."""

    def __init__(self, located: Located, origin: Words, link: Words) -> None:
        self._located = located
        self.files, self.starts, self.file, self.offset = located.files, located.starts, located.file, located.offset
        self._origin, self._link = origin, link

    def keep(self, rows: Mask) -> None:
        self.starts = np.append(0, rows.cumsum())[self.starts]
        self.file, self.offset = self.file[rows], self.offset[rows]
        self._origin, self._link = self._origin[rows], self._link[rows]

    def _has(self, bits: int) -> Mask:
        has: Mask = self._link & bits != 0
        return has

    def _is_in(self, file: CodeFile) -> Mask:
        is_in: Mask = self.file == self.files.index(file)
        return is_in

    def _is_first(self) -> Mask:
        is_first = np.zeros(len(self.file), bool)
        is_first[self.starts[:-1]] = True
        return is_first

    def without_idle_link_registers(self) -> Mask:
        """The register holds the caller where the table says so. Code with no entry is taken for a leaf in assembly,
        unless the register points into such code, or the chain has that caller anyway."""
        is_repeated = (self.file == np.roll(self.file, -1)) & (self.offset == np.roll(self.offset, -1))
        is_of_assembly = _before(self._has(links.NO_ENTRY)) & self._has(links.ENDS_CALL) & ~self._has(links.NO_ENTRY)
        holds_caller = _before(self._has(links.IN_LINK_REGISTER)) | is_of_assembly & ~is_repeated
        # Then the assembly has made a record, and is as good as compiled code.
        self._link[np.roll((self._origin == Origin.LINK_REGISTER) & is_of_assembly & is_repeated, -1)] = links.FRAMED
        is_kept: Mask = (self._origin != Origin.LINK_REGISTER) | holds_caller
        return is_kept

    def judged(self) -> tuple[Mask, Mask, Mask]:
        """Which frames are true, which have a gap before them, and which stacks lack their outer end."""
        has, origin, lengths = self._has, self._origin, np.diff(self.starts).astype(np.intp)
        is_walked = (origin == Origin.FRAME_POINTER) & ~self._is_in(KERNEL)
        is_link, is_unmapped, is_known = origin == Origin.LINK_REGISTER, self._is_in(UNMAPPED), has(links.KNOWN)
        # Beyond a link register's frame, the walk goes on only if the function before that left the pointer alone.
        is_stranded = is_link & ~_before(has(links.KEEPS_POINTER | links.NO_ENTRY))
        leads_to_caller = (has(links.FRAMED) | ~is_known) & ~is_stranded
        leads_further = has(links.KEEPS_POINTER | links.NO_ENTRY) & ~is_stranded
        # Programs built with no tables at all nearly always have frame pointers, so there only the leaf is in doubt.
        goes_on_untabled = has(links.NO_ENTRY) & _before(has(links.NO_ENTRY) & is_walked)
        is_direct = _before(leads_to_caller) | goes_on_untabled
        # A missing caller may have used the pointer for data. Stale return addresses there are of code without frames.
        has_gap_before = is_walked & ~is_direct & _before(leads_further)
        is_resumed = has_gap_before & (has(links.FRAMED | links.NO_ENTRY) | ~is_known)
        is_false = (is_walked | is_link) & (is_unmapped | is_known & ~has(links.ENDS_CALL))
        is_false |= is_walked & ~is_direct & ~is_resumed
        is_false &= ~self._is_first()
        false_so_far = is_false.cumsum()
        is_kept = false_so_far == np.repeat(false_so_far[self.starts[:-1]], lengths)

        ends = self.starts[1:] - 1
        # The agent's own unwinding marks a cut with an unmapped address.
        is_marked_cut = (origin[ends] == Origin.SETTLED) & is_unmapped[ends] & (lengths > 1)
        is_kept[ends[is_marked_cut]] = False
        self.file[(origin == Origin.SETTLED) & is_unmapped & ~self._is_first()] = self.files.index(MISSING)
        last = self.starts[:-1] + np.add.reduceat(is_kept, self.starts[:-1].astype(np.intp), dtype=np.int64) - 1
        is_open = is_known[last] | (last != ends) | (lengths >= _USUAL_DEPTH_LIMIT)
        is_cut = is_marked_cut | is_open & ~has(links.OUTERMOST)[last] & (origin[last] != Origin.SETTLED)
        return is_kept, has_gap_before, is_cut

    def with_marks(self, has_gap_before: Mask, is_cut: Mask) -> Located:
        places = np.append(np.flatnonzero(has_gap_before), self.starts[1:][is_cut]).astype(np.intp)
        added = np.append(0, has_gap_before.cumsum())[self.starts] + np.append(0, is_cut.cumsum())
        return self._located._replace(
            starts=self.starts + added,
            file=np.insert(self.file, places, self.files.index(MISSING)),
            offset=np.insert(self.offset, places, 0),
            origin=None,
        )
