"""The way to the agent, which is that of regions."""

from __future__ import annotations

from . import load

annotate = load("annotate")


def notify(kind: bytes, text: str) -> None:
    if annotate._is_recording():
        annotate._write(b"N%b0 %b\n" % (kind, annotate._text(text)))


def warn(text: str) -> None:
    """One of the capture's warnings. The agent gives each text once."""
    notify(b"W", text)
