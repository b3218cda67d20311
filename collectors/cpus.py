"""Which CPUs there are, and of what type."""

import re

from pyagent.linux.files import list_folder, read_text
from pyagent.wire.xml.documents import UNKNOWN_CPUID, Cluster

PMU_FOLDER = "/sys/bus/event_source/devices"
GENERIC_CLUSTER = "Perf_Hardware"

# gatord's names, on which counter names depend, by MIDR implementer and part number.
_CLUSTER_NAMES = {
    0x41B76: "ARMv6_1176",
    0x41C05: "ARMv7_Cortex_A5",
    0x41C07: "ARMv7_Cortex_A7",
    0x41C08: "ARMv7_Cortex_A8",
    0x41C09: "ARMv7_Cortex_A9",
    0x41C0E: "ARMv7_Cortex_A17",
    0x41C0F: "ARMv7_Cortex_A15",
    0x41D01: "ARMv8_Cortex_A32",
    0x41D03: "ARMv8_Cortex_A53",
    0x41D04: "ARMv8_Cortex_A35",
    0x41D05: "ARMv8_Cortex_A55",
    0x41D07: "ARMv8_Cortex_A57",
    0x41D08: "ARMv8_Cortex_A72",
    0x41D09: "ARMv8_Cortex_A73",
    0x41D0A: "ARMv8_Cortex_A75",
    0x41D0B: "ARMv8_Cortex_A76",
    0x41D0C: "ARMv8_Neoverse_N1",
    0x41D0D: "ARMv8_Cortex_A77",
    0x41D40: "ARMv8_Neoverse_V1",
    0x41D41: "ARMv8_Cortex_A78",
    0x41D42: "ARMv8_Cortex_A78AE",
    0x41D44: "ARMv8_Cortex_X1",
    0x41D46: "ARMv8_Cortex_A510",
    0x41D47: "ARMv8_Cortex_A710",
    0x41D48: "ARMv8_Cortex_X2",
    0x41D49: "ARMv8_Neoverse_N2",
    0x41D4B: "ARMv8_Cortex_A78C",
    0x41D4C: "ARMv8_Cortex_X1C",
    0x41D4D: "ARMv9_Cortex_A715",
    0x41D4E: "ARMv9_Cortex_X3",
    0x41D4F: "ARMv9_Neoverse_V2",
    0x41D80: "ARMv9_Cortex_A520",
    0x41D81: "ARMv9_Cortex_A720",
    0x41D82: "ARMv9_Cortex_X4",
    0x41D83: "ARMv9_Neoverse_V3AE",
    0x41D85: "ARMv9_Cortex_X925",
    0x41D87: "ARMv9_Cortex_A725",
    0x4E000: "ARMv8_NVIDIA_Denver",
    0x51800: "ARMv8_Kryo_2x0_Gold",
    0x51801: "ARMv8_Kryo_2x0_Silver",
    0x51802: "ARMv8_Kryo_3x0_Gold",
    0x51803: "ARMv8_Kryo_3x0_Silver",
    0x51804: "ARMv8_Kryo_4x0_Gold",
    0x51805: "ARMv8_Kryo_4x0_Silver",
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
        name = _CLUSTER_NAMES.get(cpuid, "Other")
        cluster = clusters.get(name, Cluster(name, cpuid, ()))
        clusters[name] = cluster._replace(cpus=(*cluster.cpus, cpu))
    return list(clusters.values())


def core_name(cluster: Cluster) -> str:
    if cluster.cpuid not in _CLUSTER_NAMES:
        return f"Unknown ({cluster.cpuid:#x})"
    return "-".join(cluster.name.split("_")[1:])


def hardware_name(root: str = "") -> str:
    found = re.search(r"^Hardware\s*: (.+)", read_text(f"{root}/proc/cpuinfo"), re.MULTILINE)
    return found[1] if found else read_text(f"{root}/sys/firmware/devicetree/base/model").rstrip("\0") or "unknown"
