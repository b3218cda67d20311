"""What tests/programs/callers.c can have on its stack, and how to hold a capture against that."""

import collections
import re

from support import ROOT, pyagent

SOURCE = ROOT / "tests/programs/callers.c"
MISSING = "[missing callers]"
LIBRARY = "library"  # any run of frames that are not the program's own
_CALLS = {
    "main": {"run", LIBRARY},
    "run": {"aligned", "clocks", "grown", "signalled", "secretive", "large", "nested", "prologues", "sorting", "split"}
    | {LIBRARY},
    "split": {"often", "seldom", LIBRARY},
    "nested": {"nested", "often"},
    "prologues": {"tiny"},
    "grown": {"assembly"},
    LIBRARY: {"main", "run", "compare", "handler"},
    **{name: {LIBRARY} for name in ("clocks", "sorting", "signalled")},
    **{name: {"often"} for name in ("secretive", "large", "handler")},
    **{name: {"leaf"} for name in ("often", "seldom", "tiny", "aligned", "compare")},
    **{name: set() for name in ("leaf", "assembly")},
}


def stacks_of(capture, *flags):
    """The number of samples of each stack, outermost frame first, and without the kernel."""
    stacks = collections.Counter()
    folded = pyagent("export", capture, "--format", "folded", "-o", "-", *flags).stdout
    for frames, count in re.findall(r"^[^;]*;(.*) (\d+)$", folded, re.MULTILINE):
        stacks[tuple(frame for frame in frames.split(";") if frame != "[kernel]")] += int(count)
    return stacks


def _descendants(name):
    found, unseen = set(), [name]
    while unseen:
        unseen += (new := _CALLS[unseen.pop()] - found)
        found |= new
    return found


def is_possible(stack):
    """Each frame can call the next, or where callers are said to be missing, can lead to it."""
    names = [frame if frame in _CALLS or frame == MISSING else LIBRARY for frame in stack]
    caller, has_gap = None, False
    for name in names:
        if name != MISSING:
            is_checked = caller and (caller, name) != (LIBRARY, LIBRARY)
            if is_checked and name not in (_descendants(caller) if has_gap else _CALLS[caller]):
                return False
            caller = name
        has_gap = name == MISSING
    begins_well = not names or names[0] in (MISSING, LIBRARY, "main")
    return begins_well and "[unknown]" not in stack[:-1]


def impossible(stacks):
    return [stack for stack in stacks if not is_possible(stack)]


def ending_in(stacks, *frames):
    return collections.Counter({stack: count for stack, count in stacks.items() if stack[-len(frames) :] == frames})


def passing(stacks, frame):
    return collections.Counter({stack: count for stack, count in stacks.items() if frame in stack})


def whole(stacks):
    return stacks - passing(stacks, MISSING)
