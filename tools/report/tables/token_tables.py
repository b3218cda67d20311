"""The report's lines on the tokens of a language model."""

from collections.abc import Iterator

from pyagent.apc.analysis.networks.tokens import Tokens
from pyagent.terminal.units import in_units
from pyagent.wire.text import printable


def token_lines(tokens: Tokens | None) -> Iterator[str]:
    if tokens is None or not tokens["count"]:
        return
    parts = [f"{tokens['count']:,} tokens", f"{in_units(tokens['per_s'], '')} a second"]
    if tokens["time_to_first_s"] is not None:
        parts.append(f"{in_units(tokens['time_to_first_s'], 's')} to the first token")
    yield printable(f"{tokens['phase'].capitalize()}: {', '.join(parts)}")
    for rail, joules in tokens["energy_j"].items():
        if joules is not None:
            above_idle = tokens["energy_above_idle_j"].get(rail)
            also = "" if above_idle is None else f", of which {in_units(above_idle, 'J')} above idle"
            yield printable(f"  {in_units(joules, 'J')} a token on {rail}{also}")
