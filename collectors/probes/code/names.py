"""Finds functions by the names that people write."""

import functools
import os
import re
from collections.abc import Iterable

from pyagent.apc.symbols.binary.demangle import demangle
from pyagent.collectors.probes.code.binary import Binary, Symbol

# A compiler's copy of a whole function. Its other suffixes, `.cold` and `.part`, are for pieces.
_COPY = re.compile(rb"(\.(constprop|isra|lto_priv|llvm|__uniq)\.\d+|\.localalias(\.\d+)?)+$")
_DECORATION = re.compile(r"\[abi:\w+\]|::h[0-9a-f]{16}$|\(anonymous namespace\)::")
_PARAMETERS = re.compile(r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)(?: ?const| ?volatile| ?&&?)*$")
_INNERMOST_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")


def _squeezed(name: str) -> str:
    return "".join(name.split())


def _without_arguments(name: str) -> str:
    while (shorter := _INNERMOST_ARGUMENTS.sub("", name)) != name:
        name = shorter
    return name


def _without_result(name: str) -> str:
    """Of a name without parameters. Only an instance of a template has the type of its result in front."""
    depth = 0
    for at in reversed(range(len(name)) if name.endswith(">") else ()):
        depth += (name[at] == ">") - (name[at] == "<")
        if name[at] == " " and not depth:
            return name[at + 1 :]
    return name


def spellings(symbol: bytes) -> list[str]:
    """From the symbol itself to the plainest, which has neither parameters nor template arguments."""
    whole = demangle(_COPY.sub(b"", symbol))
    plain = _DECORATION.sub("", whole)
    with_result = _PARAMETERS.sub("", plain)
    name = _without_result(with_result)
    signature = name + plain[len(with_result) :]
    return [
        os.fsdecode(symbol),
        whole,
        plain,
        signature,
        signature.removesuffix(" const"),
        name,
        _without_arguments(name),
    ]


@functools.cache
def _words(name: str) -> list[bytes]:
    """Parts of the name that are in its symbol too, mangled or not. The standard library's scopes may not be."""
    plain = _without_result(_PARAMETERS.sub("", _DECORATION.sub("", name)))
    words = re.findall(r"\w+", re.split(r"\boperator\b", _without_arguments(plain))[0]) or [""]
    return list(map(os.fsencode, words[-1:] if words[0] == "std" else words))


def find_functions(binary: Binary, names: Iterable[str], only_exported: bool = False) -> dict[str, list[Symbol]]:
    """By each name that has any. Aliases of one address are given once."""
    found: dict[str, dict[int, Symbol]] = {}
    for name in names:
        words = _words(name)
        for symbol in sorted(binary.functions(max(words, key=len) or b"_Z", only_exported)):
            if all(word in symbol.name for word in words) and _squeezed(name) in map(_squeezed, spellings(symbol.name)):
                found.setdefault(name, {}).setdefault(symbol.address, symbol)
    return {name: list(symbols.values()) for name, symbols in found.items()}


def fuller_names(binary: Binary, name: str) -> set[str]:
    """Of functions that differ from this name only in their scope or their parameters."""
    word = _words(name)[-1]
    found = (spellings(symbol.name) for symbol in (binary.functions(word) if word else ()))
    return {each[3] if "(" in name else each[-1] for each in found if _words(each[-1])[-1] == word}
