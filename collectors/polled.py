"""Collectors that only declare files to poll."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pyagent.collectors.base import Chosen, Collector, Gap, Offer, Reading, Run
from pyagent.wire.catalogue import Counter

MAX_FILE_BYTES = 256 << 10
_KERNEL_FOLDERS = ("/proc/", "/sys/")
_READ_BYTES = 1 << 15
_WHOLE_BELOW_BYTES = 2048  # the kernel cuts a read short only where the next line would not fit its page


class PolledFile(NamedTuple):
    path: str
    parse: Callable[[bytes], Mapping[str, Reading]]
    counters: Sequence[Counter]
    period_s: float = 0  # how often the file really changes
    default: bool = True


class PolledCollector(Collector):
    def files(self) -> Iterable[PolledFile]:
        raise NotImplementedError

    def locate(self, path: str) -> str:
        return self.board.root + path if path.startswith(_KERNEL_FOLDERS) else path

    def describe(self) -> Iterable[Offer]:
        self._files = list(self.files())
        for file in self._files:
            path = self.locate(file.path)
            missing = _why_unreadable(path)
            for counter in file.counters:
                yield Offer(counter, path, missing, file.default)

    def prepare(self, run: Run, chosen: Sequence[Chosen]) -> None:
        by_name = {each.counter.name: each for each in chosen}
        for file in self._files:
            if wanted := [by_name[counter.name] for counter in file.counters if counter.name in by_name]:
                run.poll(_FileSource(self.locate(file.path), file), wanted)


def _why_unreadable(path: str) -> str:
    if os.access(path, os.R_OK):
        return ""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return f"{path} does not exist; check the path, or load its driver"
    except OSError:
        pass
    return f"{path} may not be read by this user; run pyagent with sudo"


class _FileSource:
    def __init__(self, path: str, file: PolledFile) -> None:
        self.period_s = file.period_s
        self._path = path
        self._parse = file.parse
        self._names = [counter.name for counter in file.counters]
        self._fd: int | None = None
        self._may_be_replaced = not path.startswith(_KERNEL_FOLDERS)

    def read(self) -> bytes:
        if self._fd is None:
            self._fd = os.open(self._path, os.O_RDONLY | os.O_NOCTTY)
        try:
            text = chunk = os.pread(self._fd, _READ_BYTES, 0)
            while len(chunk) >= _WHOLE_BELOW_BYTES:
                if len(text) > MAX_FILE_BYTES:
                    raise OSError(f"the file is over the limit of {MAX_FILE_BYTES >> 10} KiB")
                chunk = os.pread(self._fd, _READ_BYTES, len(text))
                text += chunk
        except OSError:
            self.close()  # a driver that was bound again needs a new descriptor
            raise
        if self._may_be_replaced:
            self.close()
        return text

    def interpret(self, text: bytes, time_ns: int) -> Mapping[str, Reading]:
        if not text:
            return dict.fromkeys(self._names, Gap("the file is empty"))
        return self._parse(text)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


class Growth:
    """Turns running totals into growth since the last reading: 0 at the first, and from 0 again after a reset."""

    def __init__(self) -> None:
        self._totals: dict[Hashable, int] = {}

    def __call__(self, what: Hashable, total: int) -> int:
        previous = self._totals.get(what, total)
        self._totals[what] = total
        return total - previous if total >= previous else total
