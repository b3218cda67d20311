"""`filesystem_*` counters: any file that the user names in an events document."""

import functools
import re
from collections.abc import Iterable

from pyagent.collectors.base import Gap, Readings
from pyagent.collectors.polled import PolledCollector, PolledFile
from pyagent.wire.catalogue import Counter
from pyagent.wire.errors import Failure

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
# A unit may follow the number, but nothing that continues it: 3.5 must not be read as 3, nor 1,200 as 1.
_NUMBER = re.compile(r"\s*([-+]?(?:0[xX][0-9a-fA-F]{1,16}|\d{1,19}))(?:\.0+)?(?![.,' ]?\d|[eE][-+]?\d)")


class FilesystemCollector(PolledCollector):
    def files(self) -> Iterable[PolledFile]:
        for counter in self.board.declared:
            if counter.name.lower().startswith("filesystem_"):
                if "path" not in counter.attributes:
                    raise Failure(f'the event {counter.name} needs path="FILE"')
                parse = functools.partial(_parse, counter.name, _pattern(counter))
                yield PolledFile(counter.attributes["path"], parse, [counter])


def _pattern(counter: Counter) -> re.Pattern[str] | None:
    if (posix := counter.attributes.get("regex")) is None:
        return None
    try:
        return re.compile(re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES[found[1]], posix), re.MULTILINE)
    except (re.error, KeyError) as error:
        raise Failure(f"the regex of {counter.name} is not valid: {error}") from None


def _parse(name: str, pattern: re.Pattern[str] | None, raw: bytes) -> Readings:
    if pattern is None and len(raw) < 20 and raw.strip().isdigit():  # nearly always, and several times cheaper
        return {name: int(raw)}
    text = raw.decode("utf-8-sig", "replace")
    if pattern is not None:
        found = pattern.search(text)
        if not pattern.groups:
            return {name: int(found is not None)}
        if found is None:
            return {name: Gap("the regex does not match")}
        text = found[1] or ""
    if number := _NUMBER.match(text):
        return {name: int(number[1], 16 if "x" in number[1].lower() else 10)}
    return {name: Gap(f"{text.strip()[:40]!r} is not a whole number")}
