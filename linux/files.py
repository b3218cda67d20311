"""Reading files that may be absent, as so many of the kernel's are."""

import os

_CHUNK_BYTES = 1 << 15


def read_bytes(path: str) -> bytes:
    """Empty if the file cannot be read at once."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a file object would double the cost of a small file
    except OSError:
        return b""
    chunks = []
    try:
        while chunk := os.read(fd, _CHUNK_BYTES):
            chunks.append(chunk)
    except BlockingIOError:
        pass
    except OSError:
        return b""
    finally:
        os.close(fd)
    return b"".join(chunks)


def read_text(path: str) -> str:
    return os.fsdecode(read_bytes(path)).strip()


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []
