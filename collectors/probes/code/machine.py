"""What has to be known of an instruction set."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pyagent.collectors.probes.code.binary import Binary


class Flow(NamedTuple):
    """How control moves in one stretch of code, calls aside."""

    returns: list[int]
    jumps: list[tuple[int, int]]  # from, to
    slots: list[int]  # it jumps to the addresses that are stored here
    has_unknown_jump: bool  # one that may leave the function


class Unprobeable(Exception):
    """The text says why."""


class Machine:
    """Operands are written as the kernel's `uprobe_events` takes them."""

    arguments: tuple[str, ...]
    result: str
    return_address: str  # at a function's first instruction
    goroutine = ""
    pushed_by_call = 0  # bytes
    result_place_is_argument = True  # a function that returns an object is first told where to put it

    def first_int_of_struct(self) -> str:
        """Of a large structure that is passed by value, after one pointer."""
        raise NotImplementedError

    def probeable_from(self, binary: Binary, address: int) -> int:
        """The first instruction from here on that a probe can sit on. Those before it leave the stack as it is."""
        return address

    def flow(self, start: int, code: bytes) -> Flow | None:
        """None if the code cannot be read with certainty."""
        return None

    def addresses_in(self, start: int, code: bytes) -> Iterator[int]:
        """Those of data that this code works out."""
        return iter(())

    def after_calls(self, binary: Binary, targets: Collection[int], slots: Collection[int]) -> Iterator[int]:
        """The return addresses of the calls to these addresses, and through these slots."""
        raise NotImplementedError
