"""The byte stream of a connection: handshake, message framing, and what each command means in each state."""

import enum
import re
import struct
from typing import NamedTuple

from pyagent.wire.errors import WireError
from pyagent.wire.version import EXTENSION, PROTOCOL

DEFAULT_PORT = 8080
UNIX_ADDRESS = "\0streamline-data"
MAX_HANDSHAKE_BYTES = 4096
MAX_COMMAND_BYTES = 1 << 20
MAX_RESPONSE_BYTES = 256 << 20
BUSY = "Session already in progress"

HOST_GREETING = f"VERSION {PROTOCOL}\nPYAGENT {EXTENSION}\nJOIN\nSTREAMLINE\n".encode()
AGENT_GREETING = f"GATOR {PROTOCOL}\n".encode()

HEADER = struct.Struct("<BI")  # code, body length. It is parsed for every frame, too often for construct
_HEADER_BYTES = HEADER.size


class Command(enum.IntEnum):
    REQUEST = 0
    DELIVER = 1
    START = 2
    STOP = 3
    DISCONNECT = 4
    PING = 5
    EXIT = 6
    CURRENT_CONFIG = 7
    NAMES = 128  # extension
    CLOCK = 129  # extension of caiman's protocol
    INTERRUPT = 130  # extension: a Stop that was not planned. The body is its cause
    ABANDON = 131  # extension: a Stop for a trouble of the client's, after which a launched program runs on


class Response(enum.IntEnum):
    XML = 1
    DATA = 3
    ACK = 4
    NAK = 5
    CURRENT_CONFIG = 6
    LOG = 7
    ACTIVITY_STARTED = 8
    NOTE = 128  # extension
    ERROR = 255


class Message(NamedTuple):
    code: int
    body: bytes = b""

    def header(self) -> bytes:
        return HEADER.pack(self.code, len(self.body))

    def encode(self) -> bytes:
        return self.header() + self.body


class State(enum.Enum):
    SETUP = enum.auto()
    CAPTURING = enum.auto()
    BYSTANDER = enum.auto()  # another connection owns the agent
    METER_SETUP = enum.auto()  # a meter's server, which speaks caiman's protocol
    METER_STREAMING = enum.auto()


class Action(enum.Enum):
    ANSWER_REQUEST = enum.auto()
    ACCEPT_DELIVERY = enum.auto()
    START = enum.auto()
    END_CAPTURE = enum.auto()
    INTERRUPT = enum.auto()
    ABANDON = enum.auto()
    ACK = enum.auto()
    DESCRIBE_STATE = enum.auto()
    TELL_TIME = enum.auto()
    NAK = enum.auto()
    CLOSE = enum.auto()
    EXIT = enum.auto()
    IGNORE = enum.auto()
    REFUSE_BUSY = enum.auto()
    FAIL = enum.auto()


# The key None stands for every code that a state does not list.
_METER_ACTIONS: dict[int | None, Action] = {
    Command.REQUEST: Action.ANSWER_REQUEST,
    Command.STOP: Action.CLOSE,
    Command.DISCONNECT: Action.CLOSE,
    Command.PING: Action.ACK,
    Command.CLOCK: Action.TELL_TIME,
    None: Action.NAK,
}
_ACTIONS: dict[State, dict[int | None, Action]] = {
    State.SETUP: {
        Command.REQUEST: Action.ANSWER_REQUEST,
        Command.DELIVER: Action.ACCEPT_DELIVERY,
        Command.START: Action.START,
        Command.STOP: Action.CLOSE,
        Command.DISCONNECT: Action.CLOSE,
        Command.PING: Action.ACK,
        Command.EXIT: Action.EXIT,
        Command.CURRENT_CONFIG: Action.DESCRIBE_STATE,
        None: Action.FAIL,
    },
    State.CAPTURING: {
        Command.REQUEST: Action.IGNORE,
        Command.DELIVER: Action.IGNORE,
        Command.START: Action.IGNORE,
        Command.DISCONNECT: Action.IGNORE,
        Command.PING: Action.ACK,
        Command.CURRENT_CONFIG: Action.IGNORE,
        Command.INTERRUPT: Action.INTERRUPT,
        Command.ABANDON: Action.ABANDON,
        None: Action.END_CAPTURE,
    },
    State.BYSTANDER: {
        Command.DISCONNECT: Action.CLOSE,
        Command.CURRENT_CONFIG: Action.DESCRIBE_STATE,
        None: Action.REFUSE_BUSY,
    },
    State.METER_SETUP: {**_METER_ACTIONS, Command.START: Action.START},
    State.METER_STREAMING: _METER_ACTIONS,
}


def action_for(state: State, code: int) -> Action:
    return _ACTIONS[state].get(code, _ACTIONS[state][None])


class Greeting(NamedTuple):
    version: int  # from a host: of the extension, 0 for none. From an agent: of gator's protocol
    would_join: bool = False  # if a capture is running


_WEB_REQUEST = re.compile(rb"\x16\x03|[^\s\0]+ [^\s\0]+ HTTP/")
_HOST_GREETING_END = re.compile(rb"(?:^|[\n\r\0])STREAMLINE[\n\r\0]")
_EXTENSION_LINE = re.compile(rb"(?:^|[\n\r\0])PYAGENT (\d{1,9})[\n\r\0]")
_JOIN_LINE = re.compile(rb"[\n\r\0]JOIN[\n\r\0]")


class StreamReader:
    """Takes one direction of a connection in pieces of any size. Each getter returns None until it has enough."""

    def __init__(self, max_body_bytes: int) -> None:
        self._max_body_bytes = max_body_bytes
        self._buffer = bytearray()
        self._line_feed_may_follow = False

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def discard(self) -> None:
        self._buffer.clear()

    def host_greeting(self) -> Greeting | None:
        head = bytes(self._buffer[:MAX_HANDSHAKE_BYTES])
        if _WEB_REQUEST.match(head):
            raise WireError("this is a web request")
        end = _HOST_GREETING_END.search(head)
        if end is None:
            if len(head) == MAX_HANDSHAKE_BYTES:
                raise WireError(f"no STREAMLINE line within {MAX_HANDSHAKE_BYTES} bytes")
            return None
        del self._buffer[: end.end()]
        self._line_feed_may_follow = end[0].endswith(b"\r")
        extension = _EXTENSION_LINE.search(head, 0, end.end())
        version = min(int(extension[1]), EXTENSION) if extension else 0
        return Greeting(version, bool(version and _JOIN_LINE.search(head, 0, end.end())))

    def agent_greeting(self, name: str = "GATOR") -> Greeting | None:
        head = bytes(self._buffer[:16])
        if greeting := re.match(rb"%s (\d{1,8})\n" % name.encode(), head):
            del self._buffer[: greeting.end()]
            return Greeting(int(greeting[1]))
        if b"\n" in head or len(head) == 16:
            raise WireError(f"it greets with {head!r}, so it is not a {name.lower()} agent")
        return None

    def message(self) -> Message | None:
        if self._line_feed_may_follow and self._buffer:
            self._line_feed_may_follow = False
            self._buffer = self._buffer.removeprefix(b"\n")
        if len(self._buffer) < _HEADER_BYTES:
            return None
        code, length = HEADER.unpack_from(self._buffer)
        if length > self._max_body_bytes:
            raise WireError(f"a message of {length} bytes is over the limit of {self._max_body_bytes}")
        end = _HEADER_BYTES + length
        if len(self._buffer) < end:
            return None
        body = bytes(memoryview(self._buffer)[_HEADER_BYTES:end])
        del self._buffer[:end]
        return Message(code, body)
