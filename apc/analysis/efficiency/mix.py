"""What the samples of each function, thread or group of calls were on."""

import collections
from collections.abc import Iterator

from pyagent.apc.decode.columns import numbered, sums_by
from pyagent.wire.data.words import Words


class Mixes:
    def __init__(self) -> None:
        self._counts: dict[int, collections.Counter[int]] = collections.defaultdict(collections.Counter)

    def add(self, owner: Words, what: Words) -> None:
        for each, value, count in pair_counts(owner, what):
            self._counts[each][value] += count

    def of(self, owner: int) -> collections.Counter[int]:
        return self._counts.get(owner) or collections.Counter()


def pair_counts(first: Words, second: Words) -> Iterator[tuple[int, int, int]]:
    """Each pair of values that occurs, and how often."""
    if not len(first):
        return iter(())
    (firsts, first_place), (seconds, second_place) = numbered(first), numbered(second)
    pairs, pair = numbered(first_place * len(seconds) + second_place)
    columns = firsts[pairs // len(seconds)], seconds[pairs % len(seconds)], sums_by(pair)
    return zip(*(column.tolist() for column in columns), strict=True)
