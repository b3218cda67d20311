"""The two things that LiteRT's Python package keeps private, found by the members around them.

A layout that differs in any way is refused, and so a version that is not known costs only layers.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Container
from ctypes import c_int, c_size_t, c_void_p
from typing import Callable

from .graph import Subgraph

_WORD = ctypes.sizeof(c_void_p)
_MOST_WORDS = 512  # of a compiled model

Reader = Callable[[int, int], "tuple[int, ...]"]  # so many words at an address; none if it is not mapped


class Unavailable(Exception):
    """It says why operators cannot be timed."""

    def __init__(self, reason: str = "pyagent does not know this version of LiteRT") -> None:
        super().__init__(reason)


def profiler_slot(interpreter: int, subgraph: int, index: int) -> c_void_p:
    """`Subgraph::profiler_`.

    Before it are an empty std::map, whose first and last node are its own header, and a bool. After it are a pointer to
    the interpreter's list of subgraphs, and this one's place in that.
    """
    inside_interpreter, words = range(interpreter, interpreter + _size_of(interpreter)), _words_of(subgraph)
    for place in range(6, len(words) - 2):
        first, last, count, _, profiler, subgraphs = words[place - 4 : place + 2]
        slot = subgraph + place * _WORD
        is_after_map = first == last == slot - 6 * _WORD and not count
        is_before_list = subgraphs in inside_interpreter and c_int.from_address(slot + 2 * _WORD).value == index
        if is_after_map and is_before_list and not profiler:
            return c_void_p.from_address(slot)
    raise Unavailable


def interpreter_inside(
    native: object, twin: int, of_twin: Subgraph, taken: Container[int]
) -> tuple[int, list[Subgraph]]:
    """Of a compiled model's binding, with its subgraphs. `taken` are the interpreters of other compiled models."""
    list_at = c_size_t.from_address(ctypes.addressof(profiler_slot(twin, of_twin.context.impl, 0)) + _WORD).value - twin
    context_at = ctypes.addressof(of_twin.context) - of_twin.context.impl
    impl_at = context_at + type(of_twin.context).impl.offset

    def subgraphs_in(interpreter: int) -> tuple[int, ...]:
        """None unless it has the twin's layout, in which each subgraph's context points back at the subgraph."""
        start, end = read(interpreter + list_at, 2) or (0, 0)
        listed = read(start, (end - start) // _WORD) if 0 < end - start < 1 << 20 else ()
        return listed if listed and all(read(each + impl_at, 1) == (each,) for each in listed) else ()

    with open("/proc/self/mem", "rb", buffering=0) as file:  # a wrong address is then an error, and no crash
        read = _reader(file.fileno())
        binding = c_size_t.from_address(id(native) + object.__basicsize__).value  # pybind11 puts the C++ object first
        if len(_allocated_words(read, binding)) != _size_of(binding) // _WORD:  # another malloc than glibc's
            raise Unavailable
        reached = {each for held in set(_words_of(binding)) for each in _allocated_words(read, held)}
        found = [each for each in reached if each != twin and each not in taken and subgraphs_in(each)]
        if len(found) != 1:
            raise Unavailable
        (interpreter,) = found
        return interpreter, [Subgraph(each + context_at, like=of_twin) for each in subgraphs_in(interpreter)]


def _allocated_words(read: Reader, address: int) -> tuple[int, ...]:
    """Of what may be an allocation, in front of which glibc keeps its size."""
    count = sum(read(address - _WORD, 1)) // _WORD - 1
    return read(address, count) if 0 < count <= _MOST_WORDS else ()


def _reader(descriptor: int) -> Reader:
    def read(address: int, count: int) -> tuple[int, ...]:
        try:
            return struct.unpack(f"{count}N", os.pread(descriptor, count * _WORD, address))
        except (OSError, OverflowError, struct.error):
            return ()

    return read


def _size_of(allocation: int) -> int:
    return int(ctypes.PYFUNCTYPE(c_size_t, c_void_p)(("malloc_usable_size", ctypes.pythonapi))(allocation))


def _words_of(allocation: int) -> list[int]:
    return (c_size_t * (_size_of(allocation) // _WORD)).from_address(allocation)[:]
