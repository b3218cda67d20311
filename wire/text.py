"""Text for people. Names from a profiled program are arbitrary bytes, and must stay mere text."""

from collections.abc import Mapping

# Linux's numbers, since a capture may be read on another system.
_SIGNAL_NAMES = {
    1: "HUP",
    2: "INT",
    3: "QUIT",
    4: "ILL",
    6: "ABRT",
    7: "BUS",
    8: "FPE",
    9: "KILL",
    11: "SEGV",
    15: "TERM",
}


def decode(raw: bytes) -> str:
    """Reversible, so that a path that is not UTF-8 can still be opened."""
    return raw.decode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal or is illegal in XML."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe_exit(status: int, ended_by_agent: bool) -> str:
    signal = f"SIG{_SIGNAL_NAMES[-status]}" if -status in _SIGNAL_NAMES else f"signal {-status}"
    outcome = f"exited with status {status}" if status >= 0 else f"was ended by {signal}"
    return f"was still running when the capture ended, and then {outcome}" if ended_by_agent else outcome


def describe_losses(lost: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in lost.items() if count) or "nothing"
