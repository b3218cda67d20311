"""The process that `worker` starts. It lives for a moment, so it loads little and unloads nothing."""

import gc
import json
import os
import sys
from typing import NoReturn

from pyagent.wire import notes

_NICENESS = 5


def work() -> NoReturn:
    os.setpriority(os.PRIO_PROCESS, 0, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
    gc.disable()
    from pyagent.apc.symbols.local import local_functions
    from pyagent.apc.symbols.perf_maps import JitProcess

    gc.freeze()
    gc.enable()
    found = {}
    for fields, offsets, mapped_unix_ns, roots, seen in json.load(sys.stdin):
        file = notes.CodeFile(*fields)
        found[file] = local_functions(file, offsets, mapped_unix_ns, roots, seen and JitProcess(*seen))
    sys.stdout.buffer.write(notes.encode(notes.names_note(found)))
    sys.stdout.buffer.flush()
    os._exit(0)
