"""Makes this machine's CPUs look like Arm cores, to the command that is given the prefix."""

import os

from support import with_mounts, write_tree

FAULT_PMU_TYPE = 77  # as in fault_pmu.c


def as_cores(*cpuids, pmu="armv8_pmuv3_0", events=(), more=None):
    """The last of `cpuids` is that of all further CPUs. `more` are further files among the PMUs."""
    cpus = range(os.cpu_count())
    cpuinfo = "".join(
        f"processor\t: {cpu}\nCPU implementer\t: {cpuid >> 12:#x}\nCPU part\t: {cpuid & 0xFFF:#05x}\n\n"
        for cpu in cpus
        for cpuid in [cpuids[min(cpu, len(cpuids) - 1)]]
    )
    files = {"type": str(FAULT_PMU_TYPE), "cpus": f"0-{cpus[-1]}", "format/event": "config:0-15"}
    files |= {f"events/{name}": f"event={code:#06x}" for name, code in dict(events).items()}
    write_tree("pmus", {f"{pmu}/{name}": text for name, text in files.items()} | (more or {}))
    write_tree(".", {"cpuinfo": cpuinfo})
    return with_mounts("mount --bind pmus /sys/bus/event_source/devices; mount --bind cpuinfo /proc/cpuinfo")
