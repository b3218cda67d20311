"""C++ names, through the machine's own C++ runtime. Where it has none, names stay mangled."""

import contextlib
import functools
from typing import Any, cast

from pyagent.linux._ffi import ffi
from pyagent.wire.text import decode

_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "/usr/lib/libc++abi.dylib")
_MAX_NAME_BYTES = 4096


@functools.cache
def _runtime() -> Any:
    for name in _RUNTIMES:
        with contextlib.suppress(OSError):
            return ffi.dlopen(name)
    return None


def demangle(symbol: bytes) -> str:
    symbol = symbol.partition(b"@")[0]  # a version suffix
    if symbol.startswith(b"_Z") and (runtime := _runtime()) is not None:
        text = getattr(runtime, "__cxa_demangle")(symbol, ffi.NULL, ffi.NULL, ffi.NULL)
        if text != ffi.NULL:
            symbol = cast(bytes, ffi.string(text, _MAX_NAME_BYTES))
            runtime.free(text)
    return decode(symbol[:_MAX_NAME_BYTES])
