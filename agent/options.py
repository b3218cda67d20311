"""The agent's command line. gatord's flags keep their names and meaning."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pyagent.collectors.polling.poller import MAX_RATE_HZ
from pyagent.terminal.arguments import Parser, checked, existing_folder, in_range, port_number, seconds
from pyagent.wire.catalogue import MAX_SLOTS
from pyagent.wire.discovery import MAX_NAME_BYTES
from pyagent.wire.errors import Failure
from pyagent.wire.metrics import GROUPS
from pyagent.wire.stream import DEFAULT_PORT
from pyagent.wire.version import PROTOCOL, VERSION
from pyagent.wire.xml.session import SAMPLE_RATES_HZ, Session, one_of
from pyagent.wire.xml.xmltext import boolean

if TYPE_CHECKING:
    from pyagent.agent.flight.conditions import Condition

UNIX_ONLY = "uds"
_ANNOTATION_PORTS = (8082, 8083)
_UNWINDING_RATES_HZ = {1009: 251, 10007: 1009}  # in place of these, as each sample then takes 60 KiB of a ring
_NOT_BUILT = (
    "-D --disable-kernel-annotations -f --use-efficient-ftrace -F --spe-sample-rate -g --gpu-timeline "
    "-J --probe-report -l --android-pkg -m --android-activity --metric-mode -n --activity-args "
    "-O --disable-cpu-onlining -P --pmus-xml --smmuv3-model -T --trace -W --workflow -X --spe"
)
_EPILOG = """\
on the host (each has its own --help):
  pyagent discover [--json]             list the agents on this network
  pyagent record HOST... -o X.apc       record from pyagent or gatord
  pyagent view HOST|X.apc               charts in the browser, live or saved
  pyagent report X.apc [--json|--html]  hottest functions, CPU, memory, counters and what was lost
  pyagent export X.apc --format KIND    a Perfetto trace, CSV or folded stacks
  pyagent explain FILE [--json]         what a vendor benchmark's saved output shows
  pyagent daq --device KIND ...         serve a power meter"""


class Options(argparse.Namespace):
    """None means "not given", which leaves the choice to the session or to a default."""

    output: str | None
    last: float | None
    save_when: list["Condition"]
    port: int | str | None
    bind: str | None
    name: str | None
    no_discovery: bool
    prometheus: int | None
    allow: list[str]
    allow_command: bool
    app: list[str] | None
    app_cwd: str | None
    app_user: str | None
    pid: list[int]
    wait_process: str | None
    system_wide: bool | None
    inherit: str | None
    stop_on_exit: bool | None
    max_duration: float | None
    sample_rate: int | None
    call_stack_unwinding: bool | None
    unwind: str | None
    exclude_kernel: bool | None
    off_cpu_time: bool | None
    counters: list[str]
    metric_group: list[str]
    config_xml: str | None
    session_xml: str | None
    events_xml: str | None
    append_events_xml: list[str]
    mmap_pages: int | None
    num_pmu_counters: int | None
    poll_rate: float | None
    root: str
    daq: str | None
    tool: list[tuple[str, str]]  # each command, and its regular expression or ""
    models: bool
    region: list[str]
    python_region: list[str]
    annotation_ports: bool
    no_python: bool
    no_symbols: bool
    capture_log: bool
    debug: bool
    print: str | None
    json: bool

    @property
    def has_target(self) -> bool:
        return bool(self.app or self.pid or self.wait_process)

    @property
    def is_system_wide(self) -> bool:
        return not (self.has_target or self.inherit) if self.system_wide is None else self.system_wide

    def overriding(self, session: Session) -> Session:
        """A flag wins over the matching attribute of the session."""
        flags: dict[str, Any] = {
            "sample_rate_hz": self.sample_rate,
            "duration_s": self.max_duration,
            "call_stacks": True if self.unwind else self.call_stack_unwinding,
            "exclude_kernel": self.exclude_kernel,
            "off_cpu": self.off_cpu_time,
            "working_dir": self.app_cwd,
            "user": self.app_user,
            "stop_on_exit": self.stop_on_exit,
            "command": "" if self.app else None,
        }
        session = session._replace(**{name: value for name, value in flags.items() if value is not None})
        if session.sample_rate_hz is None:
            raise Failure(f"the session needs a sample_rate: {', '.join(SAMPLE_RATES_HZ)}")
        if self.unwind == "dwarf":
            return session._replace(
                sample_rate_hz=_UNWINDING_RATES_HZ.get(session.sample_rate_hz, session.sample_rate_hz)
            )
        return session


class _Refuse(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        raise Failure(f"{flag} is not supported by this version of pyagent; run it without that flag")


class _AddTool(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None) -> None:
        if flag == "--tool":
            namespace.tool = [*namespace.tool, (value, "")]
        elif namespace.tool and not namespace.tool[-1][1]:
            namespace.tool[-1] = namespace.tool[-1][0], value
        else:
            parser.error("each --tool-regex follows a --tool of its own")


def _port(text: str) -> int | str:
    return UNIX_ONLY if text.lower() == UNIX_ONLY else port_number(text)


def _pids(text: str) -> list[int]:
    return [in_range(int, 1, 1 << 22)(pid) for pid in text.strip(",").split(",")]


def _inherit(text: str) -> str:
    if text.lower() in ("poll", "experimental"):  # the latter is gatord's costlier way to the same end as yes
        return "poll" if text.lower() == "poll" else "yes"
    return "yes" if boolean(text) else "no"


def _pages(text: str) -> int:
    pages: int = in_range(int, 1, 1 << 16)(text)
    if pages.bit_count() != 1:
        raise ValueError(f"{pages} is not a power of 2")
    return pages


def _metric_groups(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.strip(",").split(",")]
    if unknown := [name for name in names if name not in GROUPS]:
        raise ValueError(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    return names


def _region(text: str) -> str:
    name, at, file = (part.strip() for part in text.partition("@"))
    if not (name and name.isprintable() and bool(at) == bool(file)):
        raise ValueError(f"{text!r} is not a function and perhaps its file, as in decode or decode@libcodec.so")
    return name + at + file


def _python_region(text: str) -> str:
    module, _, qualname = (text := text.strip()).partition(":")
    module = os.path.basename(module).removesuffix(".py") if module.endswith(".py") else module
    if not (all(map(str.isidentifier, qualname.split("."))) and module.split() == [module]):
        raise ValueError(f"{text} is not a module, a colon and a function, as in sklearn.svm:SVC.predict")
    return f"{module}:{qualname}"


def _condition(text: str) -> "Condition":
    from pyagent.agent.flight.conditions import parse_condition

    return parse_condition(text)


def _service_name(text: str) -> str:
    name = text.strip()
    if not (0 < len(os.fsencode(name)) <= MAX_NAME_BYTES and name.isprintable() and not {*name} & {*".:/\\"}):
        raise ValueError(f"a name has 1 to {MAX_NAME_BYTES} bytes of text, without any of . : / \\")
    return name


def build_parser() -> Parser:
    description = "Profile this machine. With -o, capture to disk and exit; without it, serve clients."
    parser = Parser("pyagent", description, "pyagent [flags] [--app CMD ARGS...]", _EPILOG)
    yes_no: dict[str, Any] = {"type": checked(boolean), "metavar": "yes|no"}

    add = parser.add_argument_group("what to profile (default: the whole system)").add_argument
    add("-A", "--app", nargs=argparse.REMAINDER, help="launch this command for each capture; takes all that follows")
    add("-w", "--app-cwd", metavar="DIR", type=existing_folder, help="its working directory")
    add("--app-user", metavar="USER", help="launch it as this user")
    add("-i", "--pid", metavar="A,B", type=_pids, action="extend", default=[], help="attach to these processes")
    add("-Q", "--wait-process", metavar="NAME", help="wait for a process of this name, then attach")
    add("-S", "--system-wide", **yes_no, help="profile everything, even with a target")
    add("-I", "--inherit", metavar="yes|no|poll", type=checked(_inherit), help="follow new threads and children (yes)")
    add("-x", "--stop-on-exit", **yes_no, help="end the capture when the targets have exited (yes)")
    add("-t", "--max-duration", metavar="S", type=seconds, help="end it after this many seconds (0: never)")

    add = parser.add_argument_group("what to collect").add_argument
    rates = "none, low (101 Hz), normal (1009 Hz, the default) or high (10007 Hz)"
    add("-r", "--sample-rate", metavar="RATE", type=checked(one_of(SAMPLE_RATES_HZ)), help=rates)
    add("-u", "--call-stack-unwinding", **yes_no, help="call stacks (yes)")
    unwind: dict[str, Any] = {"metavar": "fp|dwarf", "type": str.lower, "choices": ("fp", "dwarf")}
    add("--unwind", **unwind, help="find them by frame pointers (the default), or by unwind tables")
    add("-k", "--exclude-kernel", **yes_no, help="leave out kernel stacks and names (yes, unless system-wide)")
    add("-Y", "--off-cpu-time", **yes_no, help="call stacks at context switches (no)")
    add("-C", "--counters", metavar="LIST", action="append", default=[], help="NAME[:EVENT][@COUNT] or PMU/EVENT/,...")
    groups: dict[str, Any] = {"metavar": "GROUP,...", "type": checked(_metric_groups), "default": []}
    add("-M", "--metric-group", **groups, action="extend", help=f"also these PMU metrics: {', '.join(GROUPS)}")
    add("-c", "--config-xml", metavar="FILE", help="read the counters from here, and keep a delivered choice here")
    add("-s", "--session-xml", metavar="FILE", help="session settings")
    add("-e", "--events-xml", metavar="FILE", help="replace the catalogue of counters")
    add("-E", "--append-events-xml", metavar="FILE", action="append", default=[], help="extend it")
    add("-Z", "--mmap-pages", metavar="N", type=checked(_pages), help="pages in each CPU's perf ring (4 MiB)")
    add("-N", "--num-pmu-counters", metavar="N", type=in_range(int, 1, MAX_SLOTS), help="programmable PMU slots")
    poll_help = f"at most {MAX_RATE_HZ} (accelerators and power 100, other polled counters 10)"
    add("--poll-rate", metavar="HZ", type=in_range(float, 0.01, MAX_RATE_HZ), help=poll_help)
    add("--root", metavar="DIR", type=existing_folder, default="/", help="poll DIR/sys and DIR/proc")
    add("--tool", metavar="CMD", action=_AddTool, default=[], help="run this vendor tool and record its figures")
    add("--tool-regex", metavar="RE", action=_AddTool, dest="tool", help="for the --tool before it: groups are figures")
    add("--daq", metavar="HOST[:PORT]", help="merge power from `pyagent daq` or caiman")
    add("--models", action="store_true", help="time the inferences and layers of the ML runtimes that the program uses")
    region: dict[str, Any] = {"metavar": "NAME[@FILE]", "type": checked(_region), "default": []}
    add("--region", **region, action="append", help="each call of this native function is a region")
    python_region: dict[str, Any] = {"metavar": "MODULE:QUALNAME", "type": checked(_python_region), "default": []}
    add("--python-region", **python_region, action="append", help="each call of this Python function is a region")
    add("--annotation-ports", action="store_true", help="also take annotations on TCP ports 8082 and 8083")
    add("--no-python", action="store_true", help="leave out the Python functions of programs that run CPython")
    add("--no-symbols", action="store_true", help="store no function names")

    add = parser.add_argument_group("where it goes").add_argument
    add("-o", "--output", metavar="X.apc", help="capture into this folder, then exit")
    last_help = "with -o: keep only this much, in memory, and save it on SIGUSR1 and at the end"
    add("--last", metavar="SECONDS", type=in_range(float, 1, 86_400), help=last_help)
    condition: dict[str, Any] = {"metavar": "'NAME > LIMIT'", "type": checked(_condition), "default": []}
    add("--save-when", **condition, action="append", help="also save when a region, network or counter passes a limit")
    add("-p", "--port", metavar="N|uds", type=checked(_port), help=f"TCP port ({DEFAULT_PORT}), or Unix socket only")
    add("--prometheus", metavar="PORT", type=checked(port_number), help="also serve /metrics on this TCP port")
    add("--bind", metavar="ADDR", help="listen here only")
    add("--allow", metavar="ADDR", action="append", default=[], help="also admit this address, network or host, or any")
    add("-a", "--allow-command", action="store_true", help="let a client's session name the command")
    add("--name", type=checked(_service_name), help="the name that it is found by (the host name)")
    add("--no-discovery", action="store_true", help="no mDNS, and no answer to Streamline's probe")
    add("-L", "--capture-log", action="store_true", help="put the agent's log in the capture")

    add = parser.add_argument_group("information").add_argument
    add("-R", "--print", metavar="LIST", help="print counters, events.xml, counters.xml or defaults.xml, and exit")
    add("--json", action="store_true", help="with --print counters")
    add("-d", "--debug", action="store_true", help="log more")
    add("-v", "-V", "--version", action="version", version=f"pyagent {VERSION} (gator protocol {PROTOCOL})")
    add(*_NOT_BUILT.split(), action=_Refuse, nargs="*", dest="not_built", help=argparse.SUPPRESS)
    return parser


def parse_options(arguments: Sequence[str]) -> Options:
    parser = build_parser()
    options = parser.parse_args(arguments, Options())
    serving: dict[str, object] = {"-p": options.port, "-a": options.allow_command, "--name": options.name}
    if not options.prometheus:
        serving |= {"--allow": options.allow, "--bind": options.bind}
    own_ports = [*[options.port or DEFAULT_PORT] * (not options.output), *_ANNOTATION_PORTS * options.annotation_ports]
    may_get_command = options.allow_command or options.session_xml
    conflicts = {
        "--app needs a command": options.app == [],
        "-o needs the name of a folder": options.output == "",
        "--last needs -o, which names its saves": options.last and not options.output,
        "--save-when needs --last SECONDS": options.save_when and not options.last,
        **{
            f"{flag} is for serving clients, so not with -o": options.output and given
            for flag, given in serving.items()
        },
        f"--annotation-ports takes port {options.port}, so give another with -p": options.annotation_ports
        and options.port in _ANNOTATION_PORTS,
        f"the agent has another use for port {options.prometheus}, so give --prometheus another": options.prometheus
        in own_ports,
        "--bind is for TCP, so not with -p uds": "--bind" in serving and options.bind and options.port == UNIX_ONLY,
        "--name is for discovery, so not with --no-discovery or -p uds": options.name
        and (options.no_discovery or options.port == UNIX_ONLY),
        "-a lets a client name the command, so not with --app": options.allow_command and options.app,
        "give either --app or --wait-process": options.app and options.wait_process,
        "-I follows a program's threads, so not with -S yes": options.inherit and options.system_wide,
        "-S no and -I need --app, --pid, --wait-process, -a or -s": not (
            options.is_system_wide or options.has_target or may_get_command
        ),
        "-w and --app-user need --app, -a or -s": (options.app_cwd or options.app_user)
        and not (options.app or may_get_command),
        "--python-region needs a program to launch, so --app, -a or -s": options.python_region
        and not (options.app or may_get_command),
        "--print does not list a meter's counters: asking would use up caiman's one connection": options.daq
        and options.print,
        "--unwind says how call stacks are found, so not with -u no": options.unwind
        and options.call_stack_unwinding is False,
        "--json goes with --print counters": options.json and not options.print,
    }
    for message, applies in conflicts.items():
        if applies:
            parser.error(message)
    return options
