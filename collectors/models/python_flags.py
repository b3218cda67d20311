"""Python's own flags that keep it from loading `inject/`."""

import os
import re
from collections.abc import Sequence

_PYTHON = re.compile(rb"python[\d.]*[dmt]*")
_FLAGS = re.compile(rb"-([A-Za-z]*?)(?:([cmWX])(.*))?", re.DOTALL)
_LONGEST_SHEBANG = 256
_EFFECTS = {"I": "ignores PYTHONPATH", "E": "ignores PYTHONPATH", "S": "imports no sitecustomize"}


def deafening_flag(argv: Sequence[bytes]) -> str:
    """I, E or S if this is a Python with that flag, also behind `env`."""
    is_behind_env = bool(argv) and os.path.basename(argv[0]) == b"env"
    words = iter(argv)
    for word in words:
        if _PYTHON.fullmatch(os.path.basename(word)):
            break
        if not is_behind_env:
            return ""
    for word in words:
        if word == b"-" or not (found := _FLAGS.fullmatch(word)):
            break
        if flag := next((each for each in found[1].decode() if each in _EFFECTS), ""):
            return flag
        if found[2] in (b"c", b"m"):
            break
        if found[2] and not found[3]:
            next(words, None)
    return ""


def shebang_of(path: str) -> list[bytes]:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return []
    with open(path, "rb") as file:
        line = file.readline(_LONGEST_SHEBANG)
    return line[2:].split() if line.startswith(b"#!") else []


def explain_flag(flag: str) -> str:
    return (
        f"--models and --python-region see nothing inside a Python that runs with -{flag}, since that {_EFFECTS[flag]};"
        " leave the flag out"
    )
