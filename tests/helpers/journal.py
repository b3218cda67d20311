"""Reads a capture's notes as plain JSON."""

import json
from pathlib import Path


def notes(kind, path="x.apc"):
    lines = Path(path, "pyagent.jsonl").read_text().splitlines()
    return [note for note in map(json.loads, lines) if note["type"] == kind]


def early_end(path="x.apc"):
    """Its cause, or None."""
    return next((note["cause"] for note in notes("ended_early", path)), None)
