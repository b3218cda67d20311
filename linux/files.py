"""Reading files that may be absent, as so many of the kernel's are."""

import os


def read_bytes(path: str) -> bytes:
    """Empty if the file cannot be read at once."""
    try:
        with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return file.readall() or b""
    except OSError:
        return b""


def read_text(path: str) -> str:
    return os.fsdecode(read_bytes(path)).strip()


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []
