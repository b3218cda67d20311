"""Failures that are expected, and so are shown as a message and never as a traceback."""


class Failure(Exception):
    """The message names the cause and, where there is one, the remedy."""


class WireError(Failure):
    """Bytes or XML that break the protocol."""


def explain(error: BaseException) -> str:
    """An exception as part of a sentence, without Python's `[Errno 2]`."""
    return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
