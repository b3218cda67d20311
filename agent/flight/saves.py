"""Writes stretches of a flight recorder's memory as captures: X-1.apc, X-2.apc and so on, and X.apc at the end."""

import asyncio
import contextlib
import errno
import glob
import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pyagent.agent.capture.to_disk import add_names
from pyagent.agent.flight.memory import Stretch
from pyagent.apc.folder.place import check_place, claimed, folder_for
from pyagent.apc.folder.room import Room
from pyagent.apc.folder.writer import CaptureWriter
from pyagent.terminal.units import in_units
from pyagent.wire.errors import Failure, explain

_SHARE_OF_THE_DISK = 1 / 4  # of the room that there would be without any numbered save
_TAKEN = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)

log = logging.getLogger(__name__)


class Saves:
    def __init__(self, name: str, documents: Mapping[str, bytes]) -> None:
        """Fails now if it can be told, without writing, that a save would."""
        self.path = folder_for(name)
        self._documents = documents
        self._folder, whole_name = os.path.split(self.path)
        self._stem, self._suffix = os.path.splitext(whole_name)
        self._has_kept_earlier_end = False
        check_place(self.path)

    async def add(self, stretch: Stretch) -> CaptureWriter:
        """As the next numbered save, which appears only when it has its names."""
        await asyncio.to_thread(self._keep_earlier_end)
        await asyncio.to_thread(self._check_room, stretch.size)
        writer = await self._write(f"{self.path}.{os.urandom(4).hex()}.part", stretch)
        writer.path = await asyncio.to_thread(self._give_number, writer.path)
        return writer

    async def finish(self, stretch: Stretch) -> CaptureWriter:
        """As X.apc. If that place has been taken since the start, as a numbered save."""
        self._keep_earlier_end()
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(claimed(self.path))
            except Failure:
                return await self.add(stretch)
            return await self._write(self.path, stretch)

    async def _write(self, path: str, stretch: Stretch) -> CaptureWriter:
        def write() -> None:
            with writer.capturing():
                for batch in stretch.batches:
                    writer.write(batch)

        with contextlib.closing(writer := await asyncio.to_thread(CaptureWriter, path, self._documents)):
            await asyncio.to_thread(write)
            await add_names(writer, stretch.namers)
        return writer

    def _keep_earlier_end(self) -> None:
        """The X.apc of an earlier run may hold a crash, after which a service starts again."""
        if not self._has_kept_earlier_end and os.path.lexists(self.path):
            with contextlib.suppress(Failure), claimed(self.path):
                log.info("the earlier %s is now %s", self.path, self._give_number(self.path))
        self._has_kept_earlier_end = True

    def _numbered(self) -> Iterator[tuple[int, Path]]:
        """Those of earlier runs too."""
        pattern = re.compile(rf"{re.escape(self._stem)}-(\d{{1,9}}){re.escape(self._suffix)}")
        for entry in Path(self._folder).iterdir():
            if found := pattern.fullmatch(entry.name):
                yield int(found[1]), entry

    def _check_room(self, size: int) -> None:
        taken = 0
        with contextlib.suppress(OSError):  # a user may be deleting them
            unfinished = Path(self._folder).glob(
                f"{glob.escape(self._stem + self._suffix)}.*.part"
            )  # of a killed agent
            for folder in (*(folder for _, folder in self._numbered()), *unfinished):
                taken += sum(file.stat().st_size for file in folder.glob("*"))
        free = Room(self._folder or os.curdir, 0).free_bytes
        if taken + size > (taken + free) * _SHARE_OF_THE_DISK:
            raise Failure(
                f"the saves may take a quarter of their disk's room, and this one of {in_units(size, 'B')} does not fit"
                f" beside the {in_units(taken, 'B')} of the others; delete or move some"
            )

    def _give_number(self, old: str) -> str:
        """A rename replaces nothing but an empty folder, so two agents may even share the name."""
        try:
            numbers = itertools.count(max((number for number, _ in self._numbered()), default=0) + 1)
            paths = (os.path.join(self._folder, f"{self._stem}-{number}{self._suffix}") for number in numbers)
            return next(path for path in paths if _rename(old, path))
        except OSError as error:
            raise Failure(f"cannot rename the capture {old}: {explain(error)}") from None


def _rename(old: str, new: str) -> bool:
    try:
        os.rename(old, new)
    except OSError as error:
        if error.errno not in _TAKEN:
            raise
        return False
    return True
