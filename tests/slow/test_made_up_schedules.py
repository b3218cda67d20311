"""The rules by which a call is split and blamed, on schedules that no other load can disturb."""

import collections
import itertools
import random

import pytest
from schedules import PID, Schedule, summary_of

from pyagent.apc.model.selection import Selection
from pyagent.wire.catalogue import Counter
from pyagent.wire.data.frames import WAITS_ATTRIBUTE

WORKER, STRANGER = PID + 1, 200
SLOW = 1000  # when the slow call begins
FAULTS = Counter("PERF_COUNT_SW_PAGE_FAULTS", "", "", kind="delta")


def service(usual=20, **options):
    """Twenty usual calls, which only compute."""
    schedule = Schedule(**options)
    for start in range(0, 800, 40):
        schedule.run(start, start + usual)
        schedule.call(start, start + usual)
    return schedule


def with_a_pause(then, pause=15, **options):
    schedule = service(**options)
    schedule.run(SLOW, SLOW + 10, then)
    schedule.run(SLOW + 10 + pause, SLOW + 20 + pause)
    schedule.call(SLOW, SLOW + 20 + pause)
    return schedule


def parts_ms(call):
    return [call[key] and round(1e3 * call[key], 6) for key in ("running_s", "preempted_s", "blocked_s")]


@pytest.mark.parametrize(
    ("then", "cause"),
    [
        ("do_futex", "lock"),
        ("do_nanosleep", "sleep"),
        ("do_fsync", "io"),
        ("do_select", "io"),
        ("handle_mm_fault", "page_faults"),
        ("do_wait", None),
    ],
)
def test_the_cause_is_what_a_usual_call_lacks_though_most_of_the_call_is_work(then, cause):
    call = with_a_pause(then).slowest()
    assert (call["cause"], parts_ms(call), call["start_s"], call["tid"]) == (cause, [20, 0, 15], 1, PID)
    assert call["explanation"].startswith("It waited 15 ms") and "erun" not in call["explanation"]


def test_a_wait_without_a_known_stack_is_not_guessed_at():
    call = with_a_pause("no_landmark").slowest()
    assert call["cause"] is None and call["explanation"].endswith("-Y yes -k no.")
    schedule = with_a_pause(None)
    schedule.facts.attributes[WAITS_ATTRIBUTE] = "1"
    call = schedule.slowest()
    assert (call["cause"], parts_ms(call)) == (None, [20, 0, 15]) and call["explanation"].endswith("with -Y yes.")


def test_the_thread_that_had_the_cpu_is_named_and_not_one_on_another():
    schedule = with_a_pause("preempted", system_wide=True)
    schedule.name(STRANGER, "backup", pid=STRANGER)
    schedule.run(SLOW + 10, SLOW + 25, tid=STRANGER, pid=STRANGER)
    schedule.run(SLOW, SLOW + 40, tid=WORKER, cpu=1)
    call = schedule.slowest()
    assert (call["cause"], parts_ms(call)) == ("preempted", [20, 15, 0])
    assert call["explanation"] == "It was preempted for 15 ms, by backup (200) for 15 ms."
    assert "outside the program, which a rerun with -S yes" in with_a_pause("preempted").slowest()["explanation"]


@pytest.mark.parametrize(("is_crowded", "cause"), [(True, "running"), (False, "preempted")])
def test_preemption_that_any_such_work_would_meet_is_not_the_cause(is_crowded, cause):
    schedule = Schedule()
    for start in range(0, 900, 3):
        schedule.run(start, start + 1, "preempted" if is_crowded else "do_nanosleep")
        schedule.call(start, start + 1)
    schedule.run(900, 901)
    for start in range(SLOW, SLOW + 60, 3):
        schedule.run(start, start + 1, "preempted")
    schedule.call(SLOW, SLOW + 58)
    call = schedule.slowest()
    assert (call["cause"], parts_ms(call)) == (cause, [20, 38, 0])
    assert "ran for 20 ms" in call["explanation"] and "preempted for 38 ms" in call["explanation"]


@pytest.mark.parametrize(
    ("inside", "faults", "cause"),
    [
        ("post_alloc_hook", 100, "page_faults"),  # where recent kernels clear a page
        ("handle_mm_fault", 100, "page_faults"),  # huge pages are few
        ("no_landmark", 50_000, "running"),  # a system call, while something else faults
        (None, 50_000, "running"),
    ],
)
def test_faults_are_blamed_only_where_the_call_itself_was_in_them(inside, faults, cause):
    schedule = service()
    schedule.run(SLOW, SLOW + 60, inside=inside)
    schedule.call(SLOW, SLOW + 60)
    schedule.counter(FAULTS, {SLOW - 10: 7, SLOW + 90: faults, SLOW + 190: 9})
    call = schedule.slowest()
    assert call["cause"] == cause
    assert ("had 100 page faults" in call["explanation"]) == (cause == "page_faults")


@pytest.mark.parametrize(("faults", "cause"), [(50_000, "page_faults"), (100, "running")])
def test_without_the_kernels_names_only_the_count_of_faults_tells(faults, cause):
    schedule = service()
    schedule.journal.landmarks = []
    schedule.run(SLOW, SLOW + 60, inside="no_landmark")
    schedule.call(SLOW, SLOW + 60)
    schedule.counter(FAULTS, {SLOW - 10: 7, SLOW + 90: faults})
    call = schedule.slowest()
    assert call["cause"] == cause and "in the kernel for 60 ms" in call["explanation"]


def test_the_python_function_that_a_usual_call_lacks_is_named():
    schedule = service()
    schedule.run(SLOW, SLOW + 35)
    schedule.call(SLOW, SLOW + 35)
    frames = [-1, 0, 0, 0, 1, 5, 0, 2, 9]
    usual = [(start + at, 1) for start in (*range(0, 800, 40), SLOW) for at in range(1, 20, 2)]
    moments = [(0, 0), *usual, *((SLOW + at, 2) for at in range(21, 35, 2))]
    steps = itertools.pairwise(moments)
    samples = [each for (before, _), (at, frame) in steps for each in ((at - before) * 10**6, PID, PID, frame)]
    functions = ["serve", "a.py", "predict", "a.py", "reload", "a.py"]
    note = {"period_ns": 2 * 10**6, "first_frame": 0, "functions": functions, "frames": frames, "samples": samples}
    schedule.journal.add({"type": "python", **note})
    call = schedule.slowest()
    assert call["stack"] == ["serve", "reload"] and call["explanation"].endswith("under Python's reload.")


def test_a_call_too_short_for_its_records_to_matter_ran():
    schedule = service(usual=0.01)
    schedule.run(SLOW, SLOW + 0.005, "exit")
    schedule.call(SLOW, SLOW + 0.02)
    assert schedule.slowest()["cause"] == "running"


def test_a_dropped_clock_and_throttling_are_told_only_for_the_call_that_met_them():
    schedule = with_a_pause("do_futex")
    clocks = {time: 600e6 if time >= 900 else 2400e6 for time in range(0, 1200, 100)}
    schedule.counter(Counter("A76_freq", "", "", "Hz", per_cpu=True), clocks, core=0)
    schedule.counter(Counter("A55_freq", "", "", "Hz", per_cpu=True), dict.fromkeys(clocks, 300e6), core=1)
    schedule.counter(Counter("throttle_active", "", ""), {time: time >= 900 for time in clocks})
    schedule.counter(Counter("throttle_active_since_boot", "", ""), dict.fromkeys(clocks, 1))
    slow, other, *_ = summary_of(schedule.capture())["regions"][0]["slowest"]
    assert slow["explanation"].endswith(
        "Its core's clock had dropped to 600 MHz, from the usual 2.4 GHz."
        " The board was throttled around then (throttle_active)."
    )
    assert "clock" not in other["explanation"] and "throttled" not in other["explanation"]


def test_lost_records_leave_only_the_calls_that_they_touch_unexplained():
    schedule = with_a_pause("do_futex")
    schedule.facts.perf_losses.append(((SLOW + 25) * 10**6, 99))
    slow, other, *_ = summary_of(schedule.capture())["regions"][0]["slowest"]
    assert (slow["cause"], parts_ms(slow)) == (None, [None] * 3) and "larger -Z" in slow["explanation"]
    assert (other["cause"], parts_ms(other)) == ("running", [20, 0, 0])
    assert "lock" not in {each["cause"] for each in summary_of(schedule.capture())["off_cpu"]}


def test_a_call_that_ends_in_another_thread_is_not_blamed_on_the_first():
    schedule = service()
    schedule.run(SLOW, SLOW + 1, "do_futex")
    schedule.run(SLOW + 1, SLOW + 60, tid=WORKER, cpu=1)
    schedule.call(SLOW, SLOW + 60)
    call = schedule.slowest()
    assert (call["cause"], parts_ms(call)) == (None, [None] * 3) and "between threads" in call["explanation"]


def test_a_kernel_that_does_not_mark_preemption_gets_no_split():
    call = with_a_pause("do_futex", kernel="4.9.337-tegra").slowest()
    assert (call["cause"], parts_ms(call)) == (None, [20, None, None]) and "Linux 4.17" in call["explanation"]


@pytest.mark.parametrize("told", [0, WORKER + 1])
def test_an_inference_is_held_up_by_its_worker(told):
    """A runtime names the caller, unless it is Arm NN. Then the workers, which start later, are ruled out."""
    schedule, caller, lead = Schedule(), WORKER + 1, 0 if told else 1
    schedule.name(WORKER, "pool")
    for start in range(0, 800, 40):
        schedule.run(start, start + 20, tid=caller)
        schedule.run(start + lead, start + 20, "do_futex", tid=WORKER, cpu=1)
        schedule.inference(start, start + 20, told)
    schedule.run(SLOW, SLOW + 50, tid=caller)  # it spins
    schedule.run(SLOW + lead, SLOW + 10, "preempted", tid=WORKER, cpu=1)
    schedule.run(SLOW + 40, SLOW + 50, tid=WORKER, cpu=1)
    schedule.inference(SLOW, SLOW + 50, told)
    call = schedule.slowest()
    assert (call["cause"], call["tid"], parts_ms(call)) == ("preempted", caller, [50, 0, 0])
    assert call["explanation"].startswith("Its worker pool (101) was preempted for 30 ms")


def test_a_caller_that_cannot_be_told_from_its_workers_is_not_guessed():
    schedule = Schedule()
    schedule.run(0, 50)
    schedule.run(0, 50, tid=WORKER, cpu=1)
    schedule.inference(10, 40)
    call = schedule.slowest()
    assert (call["cause"], call["tid"]) == (None, None) and "which thread" in call["explanation"]


@pytest.mark.parametrize("seed", range(10))
def test_any_schedule_in_any_blocks_gives_its_true_times(seed):
    chance, schedule = random.Random(seed), Schedule()
    causes = {"preempted": "preempted", "do_futex": "lock", "do_nanosleep": "sleep", "do_fsync": "io"}
    states, calls = {}, []  # for each thread, what it does in each millisecond
    for tid in (PID, WORKER):
        state, turns = states.setdefault(tid, []), []
        for turn in range(60):
            then, length = chance.choice(list(causes)) if turn < 59 else "exit", chance.randint(1, 9)
            turns.append((len(state), len(state) + length))
            schedule.run(*turns[-1], then, tid, cpu=2 * tid + chance.randrange(2))
            state += ["running"] * length + ([] if then == "exit" else [causes[then]] * chance.randint(1, 30))
        for first, last in itertools.pairwise(sorted(chance.sample(range(60), 15))):
            calls.append((turns[first][0], turns[last][1], tid))
            schedule.call(*calls[-1])
    capture = schedule.capture(rows_in_a_block=chance.choice([5, 20, 1000]))

    (region,) = summary_of(capture)["regions"]
    lengths = sorted((end - start for start, end, _ in calls), reverse=True)
    assert [round(1e3 * each["duration_s"]) for each in region["slowest"]] == lengths[:10]
    assert sum(each["count"] for each in region["histogram"]) == len(calls)
    for each in region["histogram"]:
        assert each["count"] == sum(each["from_s"] <= length / 1e3 < each["to_s"] for length in lengths)
    for call in region["slowest"]:
        start = round(1e3 * call["start_s"])
        true = collections.Counter(states[call["tid"]][start : start + round(1e3 * call["duration_s"])])
        assert parts_ms(call) == [true["running"], true["preempted"], true["lock"] + true["sleep"] + true["io"]]

    start, end = sorted(chance.sample(range(len(states[WORKER])), 2))
    part = capture.with_selection(Selection(start * 10**6, end * 10**6, tid=WORKER))
    off_cpu = {each["cause"]: each for each in summary_of(part)["off_cpu"]}
    waits = collections.defaultdict(list)
    for cause, run in itertools.groupby(states[WORKER][start:end]):
        waits[cause].append(len(list(run)) / 1e3)
    assert {cause: (each["total_s"], each["waits"], each["longest_s"]) for cause, each in off_cpu.items()} == {
        cause: pytest.approx((sum(each), len(each), max(each))) for cause, each in waits.items() if cause != "running"
    }
