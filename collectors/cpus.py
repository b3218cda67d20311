"""Which CPUs there are, and of what type."""

import functools
import re

from pyagent.collectors.core_types import CORE_TYPES, OTHER
from pyagent.linux.files import list_folder, read_text
from pyagent.wire.xml.documents import UNKNOWN_CPUID, Cluster

PMU_FOLDER = "/sys/bus/event_source/devices"
GENERIC_CLUSTER = "Perf_Hardware"

_VECTOR_KINDS = {  # by the flag in /proc/cpuinfo
    "asimd": "neon",
    "neon": "neon",
    "sve": "sve",
    "sme": "sme",
    "avx2": "avx",
    "avx512f": "avx512",
    "amx_tile": "amx",
    "asimddp": "int8_dot",
    "avx_vnni": "int8_dot",
    "avx512_vnni": "int8_dot",
    "i8mm": "int8_matmul",
    "asimdhp": "fp16",
    "avx512_fp16": "fp16",
    "bf16": "bf16",
    "avx512_bf16": "bf16",
}
_PROCESSOR = re.compile(
    r"^processor\s*: (\d+)\n(?:.+\n)*?CPU implementer\s*: (0x\w+)\n(?:.+\n)*?CPU part\s*: (0x\w+)", re.MULTILINE
)


def parse_cpu_list(text: str) -> list[int]:
    """Both of the kernel's spellings: `0-3,6` and `0 1 2 3 6`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return [cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)]


def cpus_in_state(state: str, root: str = "") -> list[int]:
    """The CPUs that are "present" or "online"."""
    listed = parse_cpu_list(read_text(f"{root}/sys/devices/system/cpu/{state}"))
    return listed or [int(cpu) for cpu in re.findall(r"\ncpu(\d+) ", read_text(f"{root}/proc/stat"))] or [0]


def core_pmus(root: str = "") -> dict[int, str]:
    """The sysfs folder of each CPU's own PMU. Shared PMUs have a `cpumask` file in place of `cpus`."""
    pmus: dict[int, str] = {}
    for name in list_folder(root + PMU_FOLDER):
        folder = f"{root}{PMU_FOLDER}/{name}"
        cpus = parse_cpu_list(read_text(f"{folder}/cpus"))
        if not cpus and (name == "cpu" or name.lower().startswith("armv")):
            cpus = cpus_in_state("present", root)
        pmus |= dict.fromkeys(cpus, folder)
    return pmus


def find_clusters(root: str = "") -> list[Cluster]:
    cpuids = {
        int(cpu): int(implementer, 16) << 12 | int(part, 16)
        for cpu, implementer, part in _PROCESSOR.findall(read_text(f"{root}/proc/cpuinfo"))
    }
    present = sorted({*cpus_in_state("present", root), *cpuids})
    if not cpuids:
        return [Cluster(GENERIC_CLUSTER, UNKNOWN_CPUID, tuple(present))]
    # An offline CPU is not in cpuinfo. Those that share its PMU tell its type without waking it.
    pmus = core_pmus(root)
    cpuid_of_pmu = {pmus[cpu]: cpuid for cpu, cpuid in cpuids.items() if cpu in pmus}
    clusters: dict[str, Cluster] = {}
    for cpu in present:
        cpuid = cpuids.get(cpu) or cpuid_of_pmu.get(pmus.get(cpu, ""), UNKNOWN_CPUID)
        name = CORE_TYPES[cpuid].cluster if cpuid in CORE_TYPES else OTHER
        if name == OTHER and name in clusters and clusters[name].cpuid != cpuid:
            name = f"{OTHER}_{cpuid:x}"
        cluster = clusters.get(name, Cluster(name, cpuid, ()))
        clusters[name] = cluster._replace(cpus=(*cluster.cpus, cpu))
    return list(clusters.values())


def core_name(cluster: Cluster) -> str:
    return CORE_TYPES[cluster.cpuid].title if cluster.cpuid in CORE_TYPES else f"Unknown ({cluster.cpuid:#x})"


@functools.cache
def vector_kinds(root: str = "") -> list[str]:
    """That the CPU has, without SSE, which whatever uses AVX has no need of."""
    found = re.search(r"^(?:Features|flags)\s*: (.+)", read_text(f"{root}/proc/cpuinfo"), re.MULTILINE)
    flags = found[1].split() if found else []
    return list(dict.fromkeys(kind for flag, kind in _VECTOR_KINDS.items() if flag in flags))


def hardware_name(root: str = "") -> str:
    found = re.search(r"^Hardware\s*: (.+)", read_text(f"{root}/proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else read_text(f"{root}/sys/firmware/devicetree/base/model").rstrip("\0") or "unknown"
