"""The thread that writes a capture, as an SD card can block for seconds."""

import asyncio
import queue
import threading
from collections.abc import Callable

from pyagent.apc.folder.writer import CaptureWriter
from pyagent.wire.stream import Message


class Scribe:
    """Takes one batch at a time. It wakes the event loop only with bad news, where an executor would at each write."""

    def __init__(self, writer: CaptureWriter, on_trouble: Callable[[], None]) -> None:
        self._writer = writer
        self._on_trouble = on_trouble
        self._loop = asyncio.get_running_loop()
        self._batches: queue.SimpleQueue[list[Message] | None] = queue.SimpleQueue()
        self._is_writing = False
        self._is_awaited = False
        self._has_written = asyncio.Event()
        self._error: Exception | None = None

    async def __aenter__(self) -> "Scribe":
        threading.Thread(target=self._write_batches, name="scribe", daemon=True).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._batches.put(None)
        await self._until_written()

    async def write(self, messages: list[Message]) -> None:
        """Waits for the batch before this one. The first, which takes the folder's place, is waited for itself."""
        await self._until_written()
        is_first, self._is_writing = not self._writer.data_bytes, True
        self._batches.put(messages)
        if is_first:
            await self._until_written()

    async def _until_written(self) -> None:
        self._is_awaited = True
        while self._is_writing:
            self._has_written.clear()
            await self._has_written.wait()
        self._is_awaited = False
        error, self._error = self._error, None
        if error is not None:
            raise error

    def _write_batches(self) -> None:
        for messages in iter(self._batches.get, None):
            try:
                self._writer.write(messages)
            except Exception as error:
                self._error = error
            if self._writer.trouble:
                self._loop.call_soon_threadsafe(self._on_trouble)
            self._is_writing = False
            if self._is_awaited:
                self._loop.call_soon_threadsafe(self._has_written.set)
