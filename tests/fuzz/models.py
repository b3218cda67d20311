"""What a program's sheets say about its models, and the stream and notes that the agent makes of that."""

from inputs import joined

from pyagent.agent.capture.outbox import Outbox
from pyagent.collectors.base import Run
from pyagent.collectors.models.sheet_reader import ModelReader
from pyagent.wire import notes
from pyagent.wire.errors import WireError
from pyagent.wire.stream import Response

_SHEETS = [
    b"ND7 onnxruntime\xfea.onnx\xfepython\xfeCUDAExecutionProvider\nNR7 Not yet.\nNI7 40 1000 5000\nNI7 41 6000 9000",
    b"NL7 0\xfeconv\xfeConv\xfeCUDAExecutionProvider\nNL7 1 0\xfetwo\xfflines\xfeRelu\xfeCPUExecutionProvider\nNR7 ",
    b"NT7 1000 5000 0 1100 3000 1 3000 4900\nNT7 6000 9000 0 6000 7000\nNW0 careful\nNF0 a:b a has no b\nM5 other",
]


def through_the_agent(pieces):
    """Each piece is some lines. Returns the pieces of a capture, whose notes must be readable."""
    output = Outbox()
    output.warn = lambda text: output.note({"type": "warning", "text": text})
    reader = ModelReader(Run(None, output, None, None, unseen_python_regions={"a:b": None}), 40)
    for piece in pieces:
        reader.take(piece + b"\n")
    reader.close()
    output.close()
    messages = [message for batch in output.take_all() for message in batch]
    try:
        return [
            b"N" + notes.encode(notes.decode(body)) if code == Response.NOTE else b"F" + body for code, body in messages
        ]
    except WireError as error:
        raise AssertionError("the capture would not open") from error


def sheets():
    yield joined(*_SHEETS)


def captures():
    yield joined(*through_the_agent(_SHEETS))
