"""Reads the sheets of memory that one process shares through pyagent's Python API."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyagent.collectors.base import Output, Recipient, Run
from pyagent.collectors.programs.peers import ThreadIds
from pyagent.collectors.programs.stream import Stream
from pyagent.wire.programs.sheet_lines import OpenCall, Translator, count_annotations, lines_until
from pyagent.wire.programs.sheets import F_ADD_SEALS, F_SEAL_WRITE, LINES_AT, LOSSES, LOSSES_AT, SHEET_BYTES

if TYPE_CHECKING:
    from pyagent.collectors.models.sheet_reader import ModelReader

MOST_SHEETS = 64  # of one process, unread; the lines of older ones are only counted
_TURN_BYTES = 128 << 10  # what one process may have translated before the others, and perf, get their turn


class Sheet:
    """It is read by system calls and never mapped, so nothing that the program does to it can fault the agent."""

    def __init__(self, fd: int, answer_at: int) -> None:
        self.fd = fd
        self.answer_at = answer_at
        self.is_used_up = False
        self.read_to = LINES_AT

    def read(self, most_bytes: int) -> bytes:
        """The next whole lines. No line holds a zero, so a zero is a byte that has not arrived, whatever the CPU."""
        is_abandoned = self.is_abandoned()
        try:
            written_to = min(os.lseek(self.fd, self.read_to, os.SEEK_HOLE), SHEET_BYTES)
            data = os.pread(self.fd, min(written_to - self.read_to, most_bytes), self.read_to)
        except OSError:  # the end of the sheet
            data = b""
        if is_abandoned and len(data) < most_bytes:
            self.is_used_up, data = True, data.rstrip(b"\0")
            return data + b"\0\n" if data and not data.endswith(b"\n") else data  # half a line counts as damage
        arrived = data if is_abandoned else data.partition(b"\0")[0]
        if not (lines := arrived[: arrived.rfind(b"\n") + 1]) and len(arrived) == most_bytes:
            self.read_to += most_bytes
            return b"\0\n" if data.strip(b"\0") else self.read(most_bytes)  # no line is so long
        self.read_to += len(lines)
        return lines

    def is_abandoned(self) -> bool:
        """The kernel seals it only when nobody has it mapped: after an exit, a crash, an exec or the next sheet."""
        try:
            fcntl.fcntl(self.fd, F_ADD_SEALS, F_SEAL_WRITE)
        except OSError:
            return False
        return True

    def close(self) -> int:
        """Returns how many annotations the program dropped for want of a next sheet."""
        count = 0
        with contextlib.suppress(OSError):
            count = sum(LOSSES.unpack(os.pread(self.fd, LOSSES.size, LOSSES_AT).ljust(LOSSES.size, b"\0")))
        os.close(self.fd)
        return min(count, 1 << 40)


class SheetQueue:
    """The unread sheets of one process."""

    def __init__(self, output: Output) -> None:
        self.sheets: list[Sheet] = []
        self._output = output
        self._has_lost = False

    def introduce(self, recipient: Recipient) -> None: ...

    def add(self, fd: int, answer_at: int) -> None:
        self.sheets.append(Sheet(fd, answer_at))
        if len(self.sheets) > MOST_SHEETS:
            oldest = self.sheets[0]
            self._count_lost(count_annotations(oldest.read(SHEET_BYTES)))
            self._close(oldest)

    def take_turn(self) -> bool:
        """Returns whether there may be more to read."""
        left_bytes = _TURN_BYTES
        for sheet in list(self.sheets):
            began_at = sheet.read_to
            if lines := sheet.read(_TURN_BYTES):
                self._take(lines)
            if sheet.is_used_up:
                self._close(sheet)
            elif lines and sheet is not self.sheets[-1]:
                return True
            left_bytes -= max(len(lines), sheet.read_to - began_at)  # damage is passed over, and gives hardly a line
            if left_bytes < _TURN_BYTES // 2:
                return True
        return False

    def _take(self, lines: bytes) -> None:
        raise NotImplementedError

    def _count_lost(self, count: int) -> None:
        if count:
            self._has_lost = True
            self._output.count_lost("annotations", count)

    def _close(self, sheet: Sheet) -> None:
        self.sheets.remove(sheet)
        self._count_lost(sheet.close())

    def close(self) -> list[OpenCall]:
        """Returns the calls that began in the capture and never ended. After a loss, that cannot be known."""
        for sheet in list(self.sheets):
            self._close(sheet)
        return []


class SheetWriter(SheetQueue):
    """A process that writes sheets. They become one annotation stream of the capture."""

    def __init__(self, run: Run, stream_id: int, pid: int, own_pid: int, counter_ids: Iterator[int]) -> None:
        super().__init__(output := run.output)
        self._run = run
        self._own_pid = own_pid
        self._stream = Stream(output, stream_id, pid)
        self._thread_ids = ThreadIds(pid, output)
        self._translator = Translator(own_pid, counter_ids)
        self._pid = pid
        self._models: ModelReader | None = None
        self.introduce(output)

    def introduce(self, recipient: Recipient) -> None:
        self._stream.introduce(recipient, [self._translator.preamble()])
        self._thread_ids.recap(recipient)
        if self._models:
            self._models.introduce(recipient)

    def _take(self, lines: bytes) -> None:
        self._thread_ids.learn(self._own_pid)
        if self._models is None and (lines.startswith(b"N") or b"\nN" in lines):
            from pyagent.collectors.models.sheet_reader import ModelReader

            self._models = ModelReader(self._run, self._pid)
        if self._models:
            lines = self._models.take(lines)
        translated = self._translator.translate(lines_until(lines, self._run.end_ns) if self._run.end_ns else lines)
        if translated.definitions:
            self._stream.send(translated.definitions)
        if translated.messages and not self._stream.offer(translated.messages):
            self._count_lost(translated.annotations)
        if translated.lost:
            self._output.count_lost("annotations", translated.lost)
        if translated.damaged:
            self._has_lost = True
            self._output.count_lost("damaged_annotations", translated.damaged)

    def close(self) -> list[OpenCall]:
        super().close()
        calls = [] if self._has_lost else self._translator.open_calls()
        calls = [call for call in calls if call.start_ns >= self._run.origin_ns]
        if calls:
            self._stream.send(self._translator.job_starts(calls))
        self._stream.close()
        if self._models:
            self._models.close()
        return calls
