"""The way to the agent: `tools/annotate.py`, as a private copy that the program's own `annotate` never meets."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any


def _load() -> Any:
    root = os.path.abspath(os.path.join(__file__, "..", "..", "..", ".."))
    spec: Any = importlib.util.spec_from_file_location(f"{__package__}.annotate", f"{root}/tools/annotate.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


annotate = _load()


def notify(kind: bytes, text: str) -> None:
    if annotate._is_recording():
        annotate._write(b"N%b0 %b\n" % (kind, annotate._text(text)))


def warn(text: str) -> None:
    """One of the capture's warnings. The agent gives each text once."""
    notify(b"W", text)
