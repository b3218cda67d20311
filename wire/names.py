"""The `names` note: what was found out about the sampled code of each file. See docs/protocol.md."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyagent.wire.errors import WireError
from pyagent.wire.notes import CodeFile, Function, FunctionNames, read_code_file, read_offset
from pyagent.wire.vectors import ALL_BITS


class Segment(NamedTuple):
    """Code in a file. Symbols and debug data go by its address, and samples by its offset."""

    offset: int
    size: int
    address: int


class Source(NamedTuple):
    """Where an instruction was written."""

    file: str
    line: int  # 0 if it has none
    inlined: tuple[str, ...]  # the functions that the compiler copied it with, innermost first


class Findings(NamedTuple):
    """All positions are offsets in the file."""

    functions: Sequence[Function] = ()
    unnamed: Sequence[tuple[int, int]] = ()  # functions that only the unwind table knows
    sources: Sequence[tuple[int, Source]] = ()
    links: Sequence[tuple[int, int]] = ()  # what the unwind table says of the way to the caller
    build_id: str = ""  # with `code`, all that a reader needs to use a debug file without its binary
    code: Sequence[Segment] = ()
    trouble: str = ""  # why the file could not be read
    source_trouble: str = ""  # why some of its debug data could not
    vectors: Sequence[tuple[int, int]] = ()  # the bits of `Vector` for each instruction that was looked at


def joined(parts: Sequence[Findings]) -> Findings:
    """Of several look-ups in one file."""
    return Findings(
        [function for each in parts for function in each.functions],
        [function for each in parts for function in each.unnamed],
        [source for each in parts for source in each.sources],
        [link for each in parts for link in each.links],
        max(each.build_id for each in parts),
        next((each.code for each in parts if each.code), ()),
        max(each.trouble for each in parts),
        max(each.source_trouble for each in parts),
        [vector for each in parts for vector in each.vectors],
    )


def names_note(found: Mapping[CodeFile, Findings]) -> FunctionNames:
    return {"type": "names", "files": [file._asdict() | _entry(findings) for file, findings in found.items()]}


def _entry(findings: Findings) -> dict[str, object]:
    texts: dict[str, int] = {}
    lines = [
        [offset, line, *(texts.setdefault(text, len(texts)) for text in (file, *inlined))]
        for offset, (file, line, inlined) in findings.sources
    ]
    offsets_by_kind: dict[int, list[int]] = {}
    for offset, kind in findings.vectors:
        offsets_by_kind.setdefault(kind, [kind]).append(offset)
    optional = {
        "unnamed": findings.unnamed,
        "lines": lines,
        "texts": list(texts),
        "links": findings.links,
        "found_build_id": findings.build_id,
        "code": findings.code,
        "trouble": findings.trouble,
        "lines_trouble": findings.source_trouble,
        "vectors": list(offsets_by_kind.values()),
    }
    return {"functions": findings.functions, **{key: value for key, value in optional.items() if value}}


def read_names(note: FunctionNames) -> dict[CodeFile, Findings]:
    try:
        return {read_code_file(entry): _findings(entry) for entry in note["files"]}
    except (ValueError, TypeError, LookupError):
        raise WireError("a list of function names is damaged") from None


def _findings(entry: Mapping[str, Any]) -> Findings:
    def pairs(key: str) -> list[tuple[int, int]]:
        return [(read_offset(first), read_offset(second)) for first, second in entry.get(key, ())]

    functions = [(read_offset(start), read_offset(end), str(name)) for start, end, name in entry["functions"]]
    texts = [str(text) for text in entry.get("texts", ())]
    sources = [
        (read_offset(offset), Source(texts[file], read_offset(line), tuple(texts[each] for each in inlined)))
        for offset, line, file, *inlined in entry.get("lines", ())
    ]
    return Findings(
        functions,
        pairs("unnamed"),
        sources,
        pairs("links"),
        str(entry.get("found_build_id", "")),
        [Segment(*map(read_offset, segment)) for segment in entry.get("code", ())],
        str(entry.get("trouble", "")),
        str(entry.get("lines_trouble", "")),
        [(read_offset(each), kind & ALL_BITS) for kind, *offsets in entry.get("vectors", ()) for each in offsets],
    )
