"""The speed and the energy of a language model, for each token. Its prompts and its generation are two networks."""

from typing import TypedDict

import numpy as np

from pyagent.apc.decode.blocks import WHOLE_INFERENCE
from pyagent.apc.energy.calls import Energy
from pyagent.apc.model.capture import Capture


class Tokens(TypedDict):
    """The rate and the time leave out the first of several inferences, which also loads the weights."""

    phase: str  # "prompt" or "generation"
    count: int
    per_s: float | None
    time_to_first_s: float | None  # of a prompt, since the first token is chosen from its results
    energy_j: dict[str, float | None]  # by rail, for one token
    energy_above_idle_j: dict[str, float | None]


def token_figures(capture: Capture, network_key: int, energy: Energy) -> Tokens | None:
    """None for a network that is not of a language model. `energy` is that of one of its inferences."""
    if (phase := capture.networks[network_key].phase) is None:
        return None
    inferences = tokens = total_ns = 0
    first: tuple[int, int, int] | None = None  # its start, tokens and length
    for runs in capture.runs():
        if runs.network == network_key and runs.tokens is not None and (whole := runs.layer == WHOLE_INFERENCE).any():
            counts, starts_ns, lengths_ns = (
                runs.tokens[whole],
                runs.start_ns[whole],
                (runs.end_ns - runs.start_ns)[whole],
            )
            inferences += len(counts)
            tokens += int(counts.sum(dtype=np.int64))
            total_ns += int(lengths_ns.sum(dtype=np.int64))
            at = starts_ns.argmin()
            earliest = int(starts_ns[at]), int(counts[at]), int(lengths_ns[at])
            first = min(first or earliest, earliest)
    _, first_tokens, first_ns = first if first and inferences > 1 else (0, 0, 0)
    warm_s = (total_ns - first_ns) / 1e9

    def per_token(by_rail: dict[str, float | None]) -> dict[str, float | None]:
        return {rail: None if j is None or not tokens else j * inferences / tokens for rail, j in by_rail.items()}

    return {
        "phase": phase,
        "count": tokens,
        "per_s": (tokens - first_tokens) / warm_s if warm_s else None,
        "time_to_first_s": warm_s / max(inferences - 1, 1) if warm_s and phase == "prompt" else None,
        "energy_j": per_token(energy["energy_j"]),
        "energy_above_idle_j": per_token(energy["energy_above_idle_j"]),
    }
