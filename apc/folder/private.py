"""A capture, and whatever is made from one, is for its owner's eyes only. Under sudo that is the user who ran sudo."""

import contextlib
import os


def open_private(path: str, flags: int) -> int:
    """An opener for `open`, which follows no link."""
    descriptor = os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)
    give_to_sudo_user(descriptor)
    return descriptor


def give_to_sudo_user(place: str | int) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0 and "SUDO_UID" in os.environ:
        with contextlib.suppress(OSError, ValueError):  # FAT and some network file systems have no owners
            os.chown(place, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))
