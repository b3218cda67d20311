"""The object that `report --json` prints. docs/json.md says what each key means, and keys keep their meaning."""

from typing import Literal, TypedDict

from pyagent.apc.analysis.networks.fallback import Fallback
from pyagent.apc.analysis.networks.tokens import Tokens
from pyagent.apc.analysis.slow.schema import OffCpu, Spread
from pyagent.apc.energy.calls import Energy

Origin = Literal["polled", "meter", "samples", "program"]


class Part(TypedDict):
    from_s: float
    to_s: float
    pid: int | None
    tid: int | None


class Gap(TypedDict):
    counter: str
    start_s: float
    end_s: float | None
    reason: str


class CpuChange(TypedDict):
    time_s: float
    cpu: int
    online: bool


class Marker(TypedDict):
    time_s: float
    pid: int
    tid: int | None
    text: str


class _Totalled(TypedDict, total=False):
    total: float | None  # only of a count


class Statistics(_Totalled):
    count: int
    min: float | None
    mean: float | None
    max: float | None


class _CounterOptions(TypedDict, total=False):
    energy_j: float | None  # only of power
    covered_s: float
    cores: dict[str, Statistics]
    counted_percent: float  # only of an event that took turns


class Counter(Statistics, _CounterOptions):
    name: str
    title: str
    label: str
    unit: str
    origin: Origin


class _DspBounds(TypedDict, total=False):
    busy_at_most: float | None
    busy_at_least: float | None


class Accelerator(_DspBounds):
    name: str
    meaning: str
    explanation: str
    kind: str | None
    source: str | None
    clock_hz: float | None
    mean: float | None
    max: float | None
    window_s: float | None
    idle_mean: float | None
    awake_when_idle: bool | None


class MeterAlignment(TypedDict):
    method: str
    uncertainty_s: float
    shift_s: float


class PowerTotal(TypedDict):
    rails: list[str]
    is_board_input: bool
    mean_w: float
    energy_j: float


class Function(TypedDict):
    name: str | None
    module: str
    self: int
    total: int


class Vectors(TypedDict):
    vector_percent: float | None
    vector_kinds: list[str]


class Metrics(TypedDict):
    metrics: dict[str, float]
    metric_errors: dict[str, float]


class Efficiency(Vectors, Metrics):
    pass


class ProfiledFunction(Function, Efficiency):
    pass


class PythonFunction(TypedDict):
    name: str
    file: str
    self: int
    total: int


class Line(TypedDict):
    file: str
    line: int
    function: str | None
    self: int


class Neighbour(TypedDict):
    name: str | None
    module: str
    samples: int


class Callers(Function):
    callers: list[Neighbour]
    callees: list[Neighbour]


class _CpuUse(TypedDict):
    pid: int
    name: str | None
    cpu_time_s: float
    samples: int
    context_switches: int


class Thread(_CpuUse, Metrics):
    tid: int


class Process(_CpuUse):
    threads: int


class Timing(TypedDict):
    mean_s: float | None
    p50_s: float | None
    p99_s: float | None
    max_s: float | None
    first_s: float | None
    mean_after_first_s: float | None
    total_s: float


class Inside(Spread):
    """What went on while calls were open. For a region, `other_` is the rest of its process."""

    cores_busy: float | None
    accelerators: dict[str, float | None]
    samples: int | None
    functions: list[Function]
    python_samples: int
    python_functions: list[PythonFunction]
    other_samples: int | None
    other_functions: list[Function]
    other_cores_busy: float | None
    remarks: list[str]


class Region(Timing, Inside, Energy, Efficiency):
    name: str
    count: int


class UnfinishedCall(TypedDict):
    name: str
    pid: int
    tid: int | None
    start_s: float
    open_s: float


class Layer(Timing, Energy, Efficiency):
    name: str
    type: str | None
    backend: str | None
    inputs: list[int]
    count: int
    share_percent: float | None
    samples: int
    remarks: list[str]


class Operator(TypedDict):
    """All layers of one type."""

    name: str
    layers: int
    backends: list[str]
    mean_s: float | None  # in one inference
    share_percent: float | None


class Network(Timing, Inside, Energy, Efficiency):
    runtime: str
    name: str | None
    pid: int
    process: str
    inferences: int
    tokens: Tokens | None
    inferences_with_layers: int
    layers: list[Layer]
    operators: list[Operator]
    fallback: Fallback | None


class Compared(TypedDict):
    figure: str
    unit: str
    baseline: float | str | None
    value: float | str | None
    ratio: float | None
    ratio_low: float | None  # these three need more than one run
    ratio_high: float | None
    is_real: bool | None


class _WhenAskedFor(TypedDict, total=False):
    baseline: "Summary"
    comparison: list[Compared]
    callers: list[Callers]
    runs: int
    baseline_runs: int


class Summary(_WhenAskedFor):
    duration_s: float
    part: Part | None
    complete: bool
    ended_early: str | None
    start_unix_s: float | None
    joined_after_s: float | None
    app_exit: int | None
    app_ended_by_agent: bool | None
    machine: str | None
    cores: dict[str, str]
    system_wide: bool
    lost: dict[str, int]
    gaps: list[Gap]
    warnings: list[str]
    cpu_changes: list[CpuChange]
    sample_rate_hz: int | None
    sampled_on: list[str]
    samples: int
    stacks_cut_percent: float | None
    cpu_time_s: float | None
    context_switches: int | None
    peak_rss_bytes: int | None
    counters: list[Counter]
    accelerators: list[Accelerator]
    idle_power_w: dict[str, float | None]
    meter_alignment: MeterAlignment | None
    power_total: PowerTotal | None
    metrics: dict[str, float]
    functions: list[ProfiledFunction]
    inlined_functions: list[Function]
    python_samples: int
    python_functions: list[PythonFunction]
    lines: list[Line]
    switch_functions: list[Function]
    off_cpu: list[OffCpu]
    threads: list[Thread]
    processes: list[Process]
    regions: list[Region]
    unfinished_calls: list[UnfinishedCall]
    networks: list[Network]
    marker_count: int
    markers: list[Marker]
