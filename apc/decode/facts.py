"""What a capture's frames say besides their bulk data. The decoder fills it in, and everything else only reads it."""

import collections
import dataclasses
from typing import NamedTuple

from pyagent.apc.decode.processes import ProcessLog
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.words import Words
from pyagent.wire.losses import Cause

Losses = collections.Counter[Cause]


class Layer(NamedTuple):
    name: str
    type: str | None  # the operator, if the runtime tells it
    backend: str | None
    inputs: tuple[int, ...]  # the layers that feed it, by their place in the network


class Network(NamedTuple):
    runtime: str
    name: str | None  # of the model, if the runtime tells it
    pid: int
    process: str
    number: int  # among the networks of its process, from 1
    layers: tuple[Layer, ...]  # in execution order
    remarks: tuple[str, ...] = ()  # what the runtime's hook has to say about it
    phase: str | None = None  # "prompt" or "generation", which are two networks of one language model
    asked_for: str | None = None  # the backend that the program wanted first, whether or not it got it

    @property
    def label(self) -> str:
        name = self.name or "Network" + f" {self.number}" * (self.number > 1)
        return f"{name} ({self.phase})" if self.phase else name

    @property
    def title(self) -> str:
        return f"{self.label} of {self.process} ({self.pid})"


class OpenCall(NamedTuple):
    start_ns: int
    task: int
    name: str


class CpuChange(NamedTuple):
    time_ns: int
    cpu: int
    is_online: bool


@dataclasses.dataclass
class Facts:
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)
    start_unix_ns: int = 0
    last_ns: int = 0
    core_names: dict[int, str] = dataclasses.field(default_factory=dict)
    cpus: set[int] = dataclasses.field(default_factory=set)  # that were online at any time
    cpu_changes: list[CpuChange] = dataclasses.field(default_factory=list)
    kallsyms: bytes = b""
    processes: ProcessLog = dataclasses.field(default_factory=ProcessLog)

    lost: Losses = dataclasses.field(default_factory=collections.Counter)
    perf_losses: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # when, and how many records

    timer_keys: set[int] = dataclasses.field(default_factory=set)
    ring_keys: set[int] = dataclasses.field(default_factory=set)  # of the events that were open on a ring
    sampled_keys: set[int] = dataclasses.field(default_factory=set)  # of those among them that take samples
    has_switch_stacks: bool = False
    on_change_keys: set[int] = dataclasses.field(default_factory=set)  # of levels that are sent only as they change
    first_times_ns: dict[int, Words] = dataclasses.field(default_factory=dict)  # by key: enough to tell its rhythm
    program_counters: dict[int, Counter] = dataclasses.field(default_factory=dict)  # under keys below 0

    running_ns: int = 0  # the sum of all slices
    slice_endings: int = 0  # switches and exits
    slice_exits: int = 0

    open_calls: list[OpenCall] = dataclasses.field(default_factory=list)  # of regions that began, and never ended

    networks: dict[int, Network] = dataclasses.field(default_factory=dict)
    armnn_pids: set[int] = dataclasses.field(default_factory=set)  # those that connected

    @property
    def system_wide(self) -> bool:
        return self.attributes.get("perf.is_system_wide") == "1"

    @property
    def host(self) -> str:
        return "".join(self.attributes.get("uname", "").split()[1:2])
