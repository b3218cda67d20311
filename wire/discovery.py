"""How agents are found: Streamline's UDP probe, and the names in pyagent's mDNS service."""

from construct import Const, ConstructError, FixedSized, GreedyBytes, Int32ul, NullStripped, Padding, Struct

from pyagent.wire.stream import DEFAULT_PORT
from pyagent.wire.version import PROTOCOL

SERVICE = "_gator._tcp.local."
MAX_NAME_BYTES = 56  # a DNS label holds 63, and a clash adds a number
PROBE_PORT = 30003
PROBE = b"DST_REQ \0\0\0\x64"

_NAME_BYTES = 40
_ANSWER = Struct(
    Const(b"STR_ANS "),
    Padding(20),
    "name" / FixedSized(_NAME_BYTES, NullStripped(GreedyBytes)),
    Padding(4),
    "port" / Int32ul,  # 0 for the default
    "protocol" / Int32ul,
    Padding(4),
)


def cut_to(text: str, most_bytes: int) -> str:
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore")


def build_answer(name: str, port: int) -> bytes:
    fields = {"name": cut_to(name, _NAME_BYTES - 1).encode(), "port": port * (port != DEFAULT_PORT)}
    answer: bytes = _ANSWER.build({**fields, "protocol": PROTOCOL})
    return answer


def parse_answer(datagram: bytes) -> tuple[str, int, int] | None:
    """The name, the port and the protocol's version. None for anything else."""
    try:
        answer = _ANSWER.parse(datagram)
    except ConstructError:
        return None
    name = answer.name.decode(errors="replace")
    return (name, answer.port or DEFAULT_PORT, answer.protocol) if answer.port < 1 << 16 else None
