"""Names as they were written. C++ takes the machine's own C++ runtime, without which its names stay mangled."""

import contextlib
import functools
import re
from typing import Any, cast

from pyagent.linux._ffi import ffi
from pyagent.wire.text import decode

_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "/usr/lib/libc++abi.dylib")
_MAX_NAME_BYTES = 4096
_RUST_HASH = re.compile(rb"17h[0-9a-f]{16}E")


@functools.cache
def _runtime() -> Any:
    for name in _RUNTIMES:
        with contextlib.suppress(OSError):
            return ffi.dlopen(name)
    return None


def load_everything() -> None:
    """Before a process gives up its right to read files."""
    for symbol in (b"_Z1av", b"_RCu3tda"):  # the second is in Punycode
        demangle(symbol)


def demangle(symbol: bytes) -> str:
    symbol = symbol.partition(b"@")[0]  # a version suffix
    if symbol.startswith(b"_R") or (symbol.startswith(b"_ZN") and _RUST_HASH.search(symbol)):
        from pyagent.apc.symbols.binary import rust

        if name := rust.demangle(symbol.decode("latin-1")):
            return name[:_MAX_NAME_BYTES]
    if symbol.startswith(b"_Z") and (runtime := _runtime()) is not None:
        text = getattr(runtime, "__cxa_demangle")(symbol, ffi.NULL, ffi.NULL, ffi.NULL)
        if text != ffi.NULL:
            symbol = cast(bytes, ffi.string(text, _MAX_NAME_BYTES))
            runtime.free(text)
    return decode(symbol[:_MAX_NAME_BYTES])
