"""What several runs say about a difference, given how much identical runs differ."""

import functools
import math
import statistics
from collections.abc import Sequence

_GATE_RISK = 0.05


def ratio_interval(values: Sequence[float], baselines: Sequence[float], risk: float) -> tuple[float, float] | None:
    """For the ratio of geometric means, by Student's t on logarithms. It misses the true ratio with chance `risk`."""
    if (freedom := len(values) + len(baselines) - 2) < 1:
        return None
    sides = [list(map(math.log, side)) for side in (values, baselines)]
    means = list(map(statistics.fmean, sides))
    variance = sum((each - mean) ** 2 for side, mean in zip(sides, means, strict=True) for each in side) / freedom
    margin = _t_limit(freedom, risk) * math.sqrt(variance * (1 / len(values) + 1 / len(baselines)))
    margin = min(margin, 100)  # so that the interval stays finite
    return math.exp(means[0] - means[1] - margin), math.exp(means[0] - means[1] + margin)


@functools.cache
def _t_limit(freedom: int, risk: float) -> float:
    """The size that Student's t passes with chance `risk`. With t = sqrt(freedom) tan(a), a's density is a cosine's."""
    steps = 20_000
    step = math.pi / 2 / steps
    density = [math.cos((place + 0.5) * step) ** (freedom - 1) for place in range(steps)]
    tail = risk * sum(density)
    while tail > density[-1]:
        tail -= density.pop()
    return math.sqrt(freedom) * math.tan((len(density) - tail / density[-1]) * step)


def pairs_beyond_chance(runs: int, baselines: int) -> int:
    """In how many pairs of a run and a baseline a condition must hold: Mann and Whitney's test, or else in all."""
    pairs = runs * baselines
    orders = [1] + [0] * pairs  # how many orders of all the runs give each count of pairs
    for run in range(1, runs + 1):
        for count in range(pairs, baselines + run - 1, -1):
            orders[count] -= orders[count - baselines - run]
        for count in range(run, pairs + 1):
            orders[count] += orders[count - run]
    needed, allowed = pairs, _GATE_RISK * math.comb(runs + baselines, runs) - orders[pairs]
    while (allowed := allowed - orders[needed - 1]) >= 0:
        needed -= 1
    return needed
