"""Every event of each Arm core. Only a listing, a client or a choice of counters loads this."""

import functools
from pathlib import Path
from typing import NamedTuple

# What the parts of Arm's mnemonics stand for.
_WORDS = {
    "l1d": "level 1 data",
    "l1i": "level 1 instruction",
    "l2d": "level 2",
    "l2i": "level 2 instruction",
    "l3d": "level 3",
    "ll": "last-level",
    "tlb": "TLB",
    "dtlb": "data TLB",
    "itlb": "instruction TLB",
    "rd": "read",
    "wr": "write",
    "wb": "write-back",
    "inval": "invalidation",
    "lmiss": "long miss",
    "walk": "table walk",
    "hwprf": "hardware prefetch",
    "prfm": "software prefetch",
    "prf": "prefetch",
    "inst": "instruction",
    "op": "operation",
    "ld": "load",
    "st": "store",
    "ldst": "load or store",
    "spec": "(speculated)",
    "retired": "(completed)",
    "br": "branch",
    "mis": "wrong",
    "pred": "prediction",
    "immed": "direct",
    "ind": "indirect",
    "cond": "conditional",
    "pc": "program counter",
    "exc": "exception",
    "ase": "NEON",
    "sve": "SVE",
    "sme": "SME",
    "vfp": "scalar floating-point",
    "fp": "floating-point",
    "hp": "half-precision",
    "sp": "single-precision",
    "mem": "memory",
    "sw": "software",
    "incr": "increment",
    "cid": "context id",
    "ttbr": "page table base",
    "ilock": "interlock",
    "frontend": "in the front end",
    "backend": "in the back end",
    "membound": "for memory",
    "cpubound": "for the core",
    "percyc": "in each cycle",
    "ldrex": "exclusive load",
    "strex": "exclusive store",
    "dabort": "data abort",
    "pabort": "instruction abort",
    "undef": "undefined instruction",
    "svc": "system call",
    "irq": "interrupt",
    "fiq": "fast interrupt",
    "isb": "instruction barrier",
    "dsb": "synchronising barrier",
    "dmb": "memory barrier",
    "cpu": "CPU",
}


class CoreEvent(NamedTuple):
    code: int
    mnemonic: str
    title: str
    label: str
    unit: str = ""


def description(event: CoreEvent) -> str:
    words = _WORDS | {"dp": "double-precision" if "fp_" in event.mnemonic else "integer"}
    return f"Event {event.code:#x}: {' '.join(words.get(part, part) for part in event.mnemonic.split('_'))}"


@functools.cache
def events_of(core: str) -> list[CoreEvent]:
    rows = (line.split("\t") for line in Path(__file__).with_name("arm_events.tsv").read_text("utf-8").splitlines())
    return [CoreEvent(int(row[0], 16), *row[1:5]) for row in rows if len(row) > 1 and core in row[5].split()]
