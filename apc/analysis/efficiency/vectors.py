"""The share of samples that were on vector instructions, and what there is to say of it."""

from collections.abc import Iterator, Mapping

from pyagent.apc.analysis.schema import Vectors
from pyagent.apc.decode.facts import Facts
from pyagent.apc.symbols.frames import NOT_DECODED
from pyagent.wire.vectors import FEATURES_ATTRIBUTE, IN_WORDS, KINDS

SCALAR_BELOW_PERCENT, _VECTORISED_PERCENT = 5, 25
_FEWEST_SAMPLES = 10  # for a share
_FEWEST_TO_JUDGE, _FEWEST_TO_MISS_A_KIND = 50, 100
_MOST_UNDECODED = 0.1
_WIDER = {"neon": {"sve", "sme"}, "sse": {"avx", "avx512", "amx"}, "avx": {"avx512", "amx"}}


def vector_figures(samples_by_kind: Mapping[int, int]) -> Vectors:
    samples, undecoded = sum(samples_by_kind.values()), samples_by_kind.get(NOT_DECODED, 0)
    vector = {kind: count for kind, count in samples_by_kind.items() if kind > 0}
    is_known = samples >= _FEWEST_SAMPLES and undecoded <= _MOST_UNDECODED * samples
    return {
        "vector_percent": 100 * sum(vector.values()) / (samples - undecoded) if is_known else None,
        "vector_kinds": [name for name, bit in KINDS.items() if any(kind & bit for kind in vector)] if vector else [],
    }


def is_scalar(of: Vectors, samples: int, busy_cores: float = 1) -> bool:
    """All of the `busy_cores` but one may be a pool that only spins, which hides the share of the one that works."""
    percent = of["vector_percent"]
    return samples >= _FEWEST_TO_JUDGE and percent is not None and percent * max(busy_cores, 1) < SCALAR_BELOW_PERCENT


def vector_remarks(of: Vectors, samples: int, busy_cores: float) -> Iterator[str]:
    percent = of["vector_percent"] or 0
    if is_scalar(of, samples, busy_cores):
        yield f"It is scalar: {percent:.1f} % of its samples are on vector instructions."
    elif percent * samples >= 100 * _FEWEST_SAMPLES and percent >= SCALAR_BELOW_PERCENT:
        verdict, kinds = "vectorised" if percent >= _VECTORISED_PERCENT else "partly vectorised", of["vector_kinds"]
        yield f"It is {verdict}: {percent:.0f} % of its samples are on vector instructions ({_words(kinds)})."


def unused_kinds(of: Vectors, samples: int, facts: Facts) -> Iterator[str]:
    if of["vector_percent"] is None or samples < _FEWEST_TO_MISS_A_KIND:
        return
    had = [name for name in facts.attributes.get(FEATURES_ATTRIBUTE, "").split(",") if name in KINDS]
    used = set(of["vector_kinds"])
    if unused := [name for name in had if not used & {name, *_WIDER.get(name, ())}]:
        yield f"The core has instructions that no sample was on: {_words(unused)}."


def _words(kinds: list[str]) -> str:
    return ", ".join(IN_WORDS[name] for name in kinds)
