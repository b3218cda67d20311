"""Finds the models whose single run may execute nodes without bound.

The profiler keeps 2.5 KB for each execution and cannot be ended during a run, so one long loop would take gigabytes.
"""

from __future__ import annotations

import collections
import mmap
import os
import re
from collections.abc import Iterator
from typing import Any

LOOPS = ("Loop", "Scan", "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling", "SequenceMap")
_MOST_EXECUTIONS = 2000  # inside the loops of one run
_SEARCHED_BYTES = 16 << 20  # at each end: an .onnx file has its nodes before its weights, and an .ort file after them
_AS_PROTOBUF = re.compile(b'"(?:%b)' % b"|".join(b"\\x%02x%b" % (len(each), each.encode()) for each in LOOPS))
_AS_FLATBUFFER = re.compile(b"\0\0\0(?:%b)\0" % "|".join(LOOPS).encode())
# The numbers of fields in onnx.proto.
_MODEL_GRAPH, _MODEL_FUNCTION, _GRAPH_NODE, _GRAPH_INITIALIZER = 7, 25, 1, 5
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE = 1, 2, 4, 5
_ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH, _TENSOR_INT64S, _TENSOR_NAME, _TENSOR_RAW = 5, 6, 7, 8, 9
_UNBOUNDED = float("inf")


def has_long_loops(path: Any, data: bytes | None) -> bool:
    """A loop is short only if its number of steps is a constant."""
    try:
        if data is not None:
            return _has_long_loops(memoryview(data))
        if not os.path.isfile(path):  # reading a pipe would take the model from the runtime
            return False
        with open(path, "rb") as file:
            return _has_long_loops(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except (OSError, ValueError, IndexError, RecursionError):  # the runtime will refuse it too
        return False


def _has_long_loops(model: memoryview) -> bool:
    if bytes(model[4:8]) == b"ORTM":
        return any(map(_AS_FLATBUFFER.search, (model[:_SEARCHED_BYTES], model[-_SEARCHED_BYTES:])))
    if not _AS_PROTOBUF.search(model[:_SEARCHED_BYTES]):
        return False
    fields = _fields(model)
    if any(map(_AS_PROTOBUF.search, fields[_MODEL_FUNCTION])):
        return True
    return sum(_executions(graph, {}, is_in_loop=False) for graph in fields[_MODEL_GRAPH]) > _MOST_EXECUTIONS


def _executions(graph: memoryview, outer_constants: dict[bytes, memoryview], is_in_loop: bool) -> float:
    """At most, of the nodes that are inside loops."""
    fields, total = _fields(graph), 0.0
    constants = {b"".join(_fields(each)[_TENSOR_NAME]): each for each in fields[_GRAPH_INITIALIZER]}
    constants = {**outer_constants, **constants}
    for node in map(_fields, fields[_GRAPH_NODE]):
        operator, attributes = b"".join(node[_NODE_OPERATOR]).decode(), list(map(_fields, node[_NODE_ATTRIBUTE]))
        if operator == "Constant" and attributes and attributes[0][_ATTRIBUTE_TENSOR]:
            constants[b"".join(node[_NODE_OUTPUT])] = attributes[0][_ATTRIBUTE_TENSOR][0]
        steps = _UNBOUNDED if operator in LOOPS else 1
        if operator == "Loop" and (count := constants.get(bytes(node[_NODE_INPUT][0]))):
            steps = _integer_in(_fields(count))
        bodies = (body for each in attributes for body in each[_ATTRIBUTE_GRAPH])
        inner = sum(_executions(body, constants, is_in_loop or operator in LOOPS) for body in bodies)
        total += is_in_loop + (steps * inner if steps and inner else 0)
    return total


def _integer_in(tensor: dict[int, list[memoryview]]) -> float:
    if tensor[_TENSOR_RAW]:
        return int.from_bytes(tensor[_TENSOR_RAW][0][:8], "little")
    return _varint(tensor[_TENSOR_INT64S][0], 0)[0] if tensor[_TENSOR_INT64S] else _UNBOUNDED


def _fields(message: memoryview) -> dict[int, list[memoryview]]:
    """The values in a protobuf message by the numbers of their fields, as they are encoded."""
    fields = collections.defaultdict(list)
    for number, value in _each_field(message):
        fields[number].append(value)
    return fields


def _each_field(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(message):
        key, start = _varint(message, at)
        if key & 7 == 2:
            length, start = _varint(message, start)
            at = start + length
        else:
            at = _varint(message, start)[1] if key & 7 == 0 else start + (8 if key & 7 == 1 else 4)
        yield key >> 3, message[start:at]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError
