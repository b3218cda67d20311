"""The instructions at which a function's calls begin and end.

The kernel's return probes replace the return address, which makes a C++ exception or a growing Go stack abort the
program. So the return instructions themselves are probed, also those of the functions that this one jumps to.
"""

import functools
import itertools
import os
from collections.abc import Collection
from typing import NamedTuple

from pyagent.collectors.probes.code.arm import Arm32, Arm64
from pyagent.collectors.probes.code.binary import Binary, Symbol
from pyagent.collectors.probes.code.machine import Machine, Unprobeable

_MOST_STRETCHES, _MOST_RETURNS, _MOST_STRETCH_BYTES = 32, 256, 1 << 20
_MOST_CALL_SITES = 128


class Outline(NamedTuple):
    entry: int
    returns: set[int]
    loop_jumps: set[int]  # those by which it goes back to its own first instruction
    jumps_to: set[int]  # every address that it and the functions that it jumps to may jump to from outside
    has_unseen_ends: bool  # it may leave for code that is not known, so its ends have to be seen in its callers


@functools.cache
def _machine(name: str, bits: int, kernel: str) -> Machine:
    if (name, bits) == ("EM_AARCH64", 64) and kernel in ("aarch64", "armv8l"):
        return Arm64()
    if name == "EM_ARM" and kernel in ("aarch64", "armv8l"):
        raise Unprobeable("a 64-bit kernel cannot probe 32-bit Arm code; build the program for arm64")
    if name == "EM_ARM" and kernel.startswith("arm"):
        return Arm32()
    if (name, bits, kernel) != ("EM_X86_64", 64, "x86_64"):
        raise Unprobeable(f"pyagent cannot probe {bits}-bit code for {str(name).removeprefix('EM_')} on {kernel}")
    try:
        from pyagent.collectors.probes.code.x86 import X86
    except ImportError:
        raise Unprobeable("x86-64 code needs Capstone; install python3-capstone, or capstone with pip") from None
    return X86()


def machine_of(binary: Binary) -> Machine:
    return _machine(binary.elf.machine, binary.elf.bits, os.uname().machine)


def outline_of(binary: Binary, machine: Machine, symbol: Symbol) -> Outline:
    if symbol.is_chosen_at_load:
        raise Unprobeable("the loader picks one of several functions for it; name the one that a report shows")
    entry, stubs = machine.probeable_from(binary, symbol.address), binary.stubs
    returns: set[int] = set()
    loop_jumps: set[int] = set()
    jumps_to: set[int] = set()
    seen: list[range] = []
    waiting: list[int | None] = [symbol.address]
    has_unseen_ends = False
    while waiting:
        if (address := waiting.pop()) in stubs:
            address = binary.function_in_slot(stubs[address])
        if address is not None and seen:
            jumps_to.add(address)
        if any(address in stretch for stretch in seen if address is not None):
            continue
        bounds = binary.bounds(address) if address is not None and len(seen) < _MOST_STRETCHES else None
        is_readable = bounds is not None and bounds[1] - bounds[0] <= _MOST_STRETCH_BYTES
        flow = machine.flow(bounds[0], binary.code(*bounds)) if bounds and is_readable else None
        if bounds is None or flow is None or len(returns) + len(flow.returns) > _MOST_RETURNS:
            has_unseen_ends = True
            continue
        if not seen:
            loop_jumps = {at for at, target in flow.jumps if symbol.address <= target <= entry}
        seen.append(range(*bounds))
        returns.update(flow.returns)
        waiting += {target for _, target in flow.jumps if target not in seen[-1]}
        waiting += map(binary.function_in_slot, flow.slots)
        has_unseen_ends |= flow.has_unknown_jump
    return Outline(entry, returns, loop_jumps, jumps_to, has_unseen_ends)


def return_sites(binary: Binary, machine: Machine, names: Collection[bytes], addresses: Collection[int]) -> list[int]:
    """Where this file's calls come back to: those of these raw names, and of its own functions at these addresses."""
    slots = {slot for name in names for slot in binary.slots_for(name)}
    stubs = {stub for stub, slot in binary.stubs.items() if slot in slots} if slots else set()
    if not (slots or addresses):
        return []
    sites = machine.after_calls(binary, stubs.union(addresses), slots)
    return list(itertools.islice(sites, _MOST_CALL_SITES))
