"""session.xml: how to collect."""

from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from pyagent.wire.errors import WireError
from pyagent.wire.xml import xmltext

SAMPLE_RATES_HZ = {"none": 0, "low": 101, "normal": 1009, "high": 10007}
_ONE_SHOT_BYTES = {"streaming": 0, "small": 16 << 20, "normal": 64 << 20, "large": 256 << 20}


class Session(NamedTuple):
    """The defaults are those of a capture with no session document. None leaves the choice to the agent."""

    sample_rate_hz: int | None = SAMPLE_RATES_HZ["normal"]
    one_shot_bytes: int = 0  # end the capture at this size; 0 = stream
    duration_s: float = 0
    live_rate_ms: int = 0
    call_stacks: bool = True
    exclude_kernel: bool | None = None
    off_cpu: bool = False
    command: str = ""
    working_dir: str = ""
    user: str = ""
    stop_on_exit: bool | None = None


def one_of(choices: dict[str, int]) -> Callable[[str], int]:
    def look_up(text: str) -> int:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return choices[text.lower()]

    return look_up


def parse_session(root: Element) -> Session:
    def attribute(name: str, convert: Callable[[str], Any], absent: Any) -> Any:
        try:
            return convert(root.attrib[name]) if root.get(name) else absent
        except ValueError as error:
            raise WireError(f"{name} in the session: {error}") from None

    if root.get("version") not in ("1", "2"):
        raise WireError('the session needs version="1" or version="2"')
    if not root.get("buffer_mode"):
        raise WireError('the session needs a buffer_mode, such as "streaming"')
    return Session(
        sample_rate_hz=attribute("sample_rate", one_of(SAMPLE_RATES_HZ), None),
        one_shot_bytes=attribute("buffer_mode", one_of(_ONE_SHOT_BYTES), 0),
        duration_s=xmltext.number(root, "duration") or 0,
        live_rate_ms=xmltext.number(root, "live_rate") or 0,
        call_stacks=attribute("call_stack_unwinding", xmltext.boolean, False),
        exclude_kernel=attribute("exclude_kernel_events", xmltext.boolean, None),
        off_cpu=attribute("off_cpu_profiling", xmltext.boolean, False),
        command=root.get("capture_command", ""),
        working_dir=root.get("capture_working_dir", ""),
        user=root.get("capture_user", ""),
        stop_on_exit=attribute("stop_gator", xmltext.boolean, None),
    )


def build_session(sample_rate: str, duration_s: int, live_rate_ms: int) -> bytes:
    """A streaming session with call stacks."""
    attributes = {
        "version": 1,
        "buffer_mode": "streaming",
        "call_stack_unwinding": True,
        "sample_rate": sample_rate,
        "duration": duration_s,
        "live_rate": live_rate_ms,
    }
    return xmltext.render(xmltext.add(None, "session", attributes))
