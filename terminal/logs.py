"""A server's log: on stderr, and with -L also in the capture."""

import collections
import contextlib
import logging
from collections.abc import Iterator

from pyagent.wire.stream import Message, Response
from pyagent.wire.text import printable

_MAX_KEPT_LINES = 10_000
_MAX_MESSAGE_BYTES = 1 << 16

_root = logging.getLogger("pyagent")


class _Printable(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def log_to_stderr(debug: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("pyagent: %(message)s"))
    handler.setLevel(logging.DEBUG if debug else logging.INFO)
    _root.addHandler(handler)
    _root.setLevel(logging.DEBUG)


class KeptLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s"))
        self._lines: collections.deque[str] = collections.deque(maxlen=_MAX_KEPT_LINES)
        self._is_wanted = False

    @contextlib.contextmanager
    def keeping(self, wanted: bool) -> Iterator[None]:
        self._is_wanted = wanted
        if wanted:
            _root.addHandler(self)
        try:
            yield
        finally:
            _root.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self.format(record) + "\n")

    def messages(self) -> list[Message]:
        """The kept lines, and then an empty message, which ends the log."""
        text = "".join(self._lines).encode()
        pieces = [text[at : at + _MAX_MESSAGE_BYTES] for at in range(0, len(text), _MAX_MESSAGE_BYTES)]
        return [Message(Response.LOG, piece) for piece in (*pieces, b"")] if self._is_wanted else []
