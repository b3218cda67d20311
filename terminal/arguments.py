"""Command-line pieces that the agent and the host commands share."""

import argparse
import math
import os
from collections.abc import Callable
from typing import NoReturn, TypeVar

from pyagent.wire.errors import Failure

T = TypeVar("T")

MAX_DURATION_S = 10**9


class Parser(argparse.ArgumentParser):
    """Its errors are one line, like every other."""

    def __init__(self, prog: str, description: str, usage: str | None = None, epilog: str | None = None) -> None:
        super().__init__(prog, usage, description, epilog, formatter_class=_Formatter, allow_abbrev=False)

    def print_help(self, file: object = None) -> None:
        print(self.format_help(), end="")  # argparse would hide a failure to write

    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message}. See `{self.prog} --help`.")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=36, width=110)  # a given width spares every start an import


def checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Lets the text of a ValueError reach the user."""

    def argument_type(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return argument_type


def in_range(kind: Callable[[str], T], lowest: float, highest: float) -> Callable[[str], T]:
    @checked
    def convert(text: str) -> T:
        try:
            if lowest <= float(text) <= highest and math.isfinite(float(text)):
                return kind(text)
        except ValueError:
            pass
        raise ValueError(f"{text!r} is not a {'whole ' * (kind is int)}number from {lowest} to {highest}")

    return convert


@checked
def existing_folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError(f"{text} is not a folder")
    return os.path.abspath(text)


seconds = in_range(float, 0, MAX_DURATION_S)
port_number = in_range(int, 1, 65535)
