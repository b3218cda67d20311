"""The answers in a capture, as the object that `report --json` prints."""

import numpy as np

from pyagent.apc.analysis import board, schema
from pyagent.apc.analysis.counters import counter_summaries
from pyagent.apc.analysis.efficiency.judge import Judge, Owners
from pyagent.apc.analysis.networks.unseen import unseen_runtimes
from pyagent.apc.analysis.profile.functions import Profile, Tally
from pyagent.apc.analysis.profile.lines import LineTally, hottest_lines, notes_on_names
from pyagent.apc.analysis.profile.python_samples import python_functions, python_lines, python_samples
from pyagent.apc.analysis.slow.calls import add_slow_calls
from pyagent.apc.analysis.slow.off_cpu import off_cpu
from pyagent.apc.analysis.threads import CpuUse
from pyagent.apc.analysis.work import Work, unfinished_calls
from pyagent.apc.decode.columns import pid_of, tid_of, where
from pyagent.apc.energy.calls import idle_power
from pyagent.apc.model.capture import Capture
from pyagent.apc.symbols.names import Symbol
from pyagent.apc.unwind.trust import notes_on_cuts
from pyagent.terminal.units import in_units
from pyagent.wire.data.frames import WAITS_ATTRIBUTE
from pyagent.wire.data.perf import LEADER_KEY

_ENOUGH_TO_JUDGE_S, _FEWEST_SAMPLED = 0.2, 0.5


def summarise(
    capture: Capture, profile: Profile, benchmark: board.Benchmark | None = None, most_markers: int | None = None
) -> schema.Summary:
    facts, journal, captured = capture.facts, capture.journal, capture.contents.captured
    judge, owners = Judge(capture, counters := counter_summaries(capture)), Owners()
    cpu, work = CpuUse(capture), Work(capture, judge)
    running, leaving, lines = _count_samples(capture, profile, cpu, work, owners)
    _count_events(capture, profile, cpu, work, owners, judge)
    functions: list[schema.ProfiledFunction] = [
        {**each, **judge.figures(owners, profile.names.number_of(Symbol(each["name"], each["module"])))}
        for each in running.functions(profile.symbols)
    ]
    warnings = [*journal.warnings, *cpu.warnings(), *judge.warnings, *unseen_runtimes(capture)]
    threads = cpu.threads(judge)
    followed_s = sum(thread["cpu_time_s"] for thread in threads)
    has_true_rate = bool(facts.timer_keys and captured.sample_rate_hz)
    if has_true_rate and (shortfall := _shortfall(running.samples / captured.sample_rate_hz, followed_s)):
        has_true_rate = False
        warnings.append(shortfall)
    if unverified := ", ".join(profile.unverified_files):
        warnings.append(f"the capture has no build id to check these files against: {unverified}")
    warnings += notes_on_names(functions, profile.names)
    cut_percent = running.cut_percent(profile.symbols) if captured.has_call_stacks else None
    warnings += notes_on_cuts(cut_percent, running.samples, facts.attributes)
    part, python = _part(capture), python_samples(capture)
    samples_per_cpu_s = captured.sample_rate_hz if facts.timer_keys else running.samples / (followed_s or 1)
    regions, networks = (
        work.regions(profile.symbols, has_true_rate),
        list(work.networks(profile.symbols, has_true_rate)),
    )
    add_slow_calls(capture, profile, regions, networks)
    return {
        "duration_s": (capture.end_ns - capture.start_ns) / 1e9,
        "part": part,
        "complete": capture.contents.is_complete,
        "ended_early": journal.ended_early,
        "start_unix_s": facts.start_unix_ns / 1e9 or None,
        "joined_after_s": journal.joined_ns / 1e9 or None,
        "app_exit": None if journal.app_exit is None else journal.app_exit["status"],
        "app_ended_by_agent": None if journal.app_exit is None else journal.app_exit["ended_by_agent"],
        "machine": facts.attributes.get("uname"),
        "cores": {str(cpu): name for cpu, name in sorted(facts.core_names.items())},
        "system_wide": facts.system_wide,
        "lost": capture.lost,
        "gaps": [
            {
                "counter": counter,
                "start_s": start_ns / 1e9,
                "end_s": None if end_ns is None else end_ns / 1e9,
                "reason": reason,
            }
            for counter, start_ns, end_ns, reason in capture.gaps
        ],
        "warnings": warnings,
        "cpu_changes": [
            {"time_s": time_ns / 1e9, "cpu": cpu, "online": is_online}
            for time_ns, cpu, is_online in facts.cpu_changes
            if capture.selection.touches(time_ns, time_ns)
        ],
        "sample_rate_hz": captured.sample_rate_hz if facts.timer_keys else None,
        "sampled_on": [choice.name for choice in captured.choices.values() if choice.period],
        "samples": running.samples,
        "stacks_cut_percent": cut_percent,
        "cpu_time_s": cpu.cpu_time_s,
        "context_switches": cpu.context_switches,
        "peak_rss_bytes": None if part or journal.usage is None else journal.usage.get("peak_rss_bytes"),
        "counters": list(counters.values()),
        "accelerators": list(board.accelerators(capture, counters, benchmark or {})),
        "idle_power_w": idle_power(capture),
        "meter_alignment": _alignment(capture),
        "power_total": board.power_total(capture, counters),
        "metrics": judge.of_the_capture,
        "functions": functions,
        "inlined_functions": lines.inlined_functions(functions),
        "python_samples": len(python.frame),
        "python_functions": python_functions(journal.python, python),
        "lines": hottest_lines(lines.lines(), python_lines(journal.python, python, samples_per_cpu_s)),
        "switch_functions": leaving.functions(profile.symbols),
        "off_cpu": off_cpu(capture, profile),
        "threads": threads,
        "processes": cpu.processes(),
        "regions": regions,
        "unfinished_calls": list(unfinished_calls(capture)),
        "networks": networks,
        "marker_count": sum(len(block.text) for block in capture.markers()),
        "markers": _markers(capture, most_markers),
    }


def _count_samples(
    capture: Capture, profile: Profile, cpu: CpuUse, work: Work, functions: Owners
) -> tuple[Tally, Tally, LineTally]:
    """Returns the profile, where threads left the CPU, and the profile's lines."""
    running, leaving, lines, keys = Tally(), Tally(), LineTally(profile.names), capture.profile_keys
    switch_keys = () if WAITS_ATTRIBUTE in capture.facts.attributes else (LEADER_KEY,)
    # What other threads did during a region is part of its figures, whichever thread was asked for.
    for samples in capture.with_selection(capture.selection._replace(tid=None)).samples({*keys, *switch_keys}):
        is_wanted, is_profile = capture.selection.has_tasks(samples.task), np.isin(samples.key, list(keys))
        if (at_switch := is_wanted & ~is_profile).any():
            leaving.add(profile.stacks(where(samples, at_switch)), slice(None))
        if is_profile.any():
            samples, is_wanted = where(samples, is_profile), is_wanted[is_profile]
            running.add(stacks := profile.stacks(samples), is_wanted)
            lines.add(stacks.leaves, is_wanted)
            functions.instructions.add(stacks.leaves.function[is_wanted], stacks.leaves.vector[is_wanted])
            cpu.add_samples(where(samples, is_wanted))
            work.add_samples(samples, stacks)
    return running, leaving, lines


def _count_events(capture: Capture, profile: Profile, cpu: CpuUse, work: Work, functions: Owners, judge: Judge) -> None:
    """The PMU's samples, which have no callers."""
    all_threads = capture.with_selection(capture.selection._replace(tid=None))
    for samples in all_threads.samples(judge.event_keys) if judge.event_keys else ():
        work.add_events(samples)
        if len((samples := where(samples, capture.selection.has_tasks(samples.task))).key):
            functions.events.add(profile.stacks(samples).leaves.function, samples.key)
            cpu.add_events(samples)


def _shortfall(sampled_s: float, cpu_time_s: float) -> str:
    if cpu_time_s < _ENOUGH_TO_JUDGE_S or sampled_s > _FEWEST_SAMPLED * cpu_time_s:
        return ""
    return (
        f"the samples stand for only {in_units(sampled_s, 's')} of the {in_units(cpu_time_s, 's')} of CPU time."
        " A program's capture has none of threads that end within one sampling period, and without root none in the"
        " kernel; try -r high, or -S yes as root"
    )


def _part(capture: Capture) -> schema.Part | None:
    selection = capture.selection
    if not (selection.has_range or selection.has_filter):
        return None
    return {"from_s": capture.start_ns / 1e9, "to_s": capture.end_ns / 1e9, "pid": selection.pid, "tid": selection.tid}


def _alignment(capture: Capture) -> schema.MeterAlignment | None:
    """Of several meters, the least certain."""
    if (worst := max(capture.alignments.values(), key=lambda each: each.uncertainty_s, default=None)) is None:
        return None
    return {"method": worst.method, "uncertainty_s": worst.uncertainty_s, "shift_s": worst.shift_s}


def _markers(capture: Capture, most: int | None) -> list[schema.Marker]:
    markers: list[schema.Marker] = []
    for block in capture.markers():
        block = where(block, slice(most))
        columns = (
            column.tolist() for column in (block.time_ns / 1e9, pid_of(block.task), tid_of(block.task), block.text)
        )
        markers += (
            {"time_s": time_s, "pid": pid, "tid": tid or None, "text": block.texts[text]}
            for time_s, pid, tid, text in zip(*columns, strict=True)
        )
    return sorted(markers, key=lambda marker: marker["time_s"])[:most]
