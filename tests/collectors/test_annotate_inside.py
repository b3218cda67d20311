"""The Python API as the program sees it: invisible, and whole however the program ends."""

import shutil
import subprocess
import sys

import pytest
from annotating import counts, program
from support import DATA, PYAGENT, ROOT, by_name, capture, pyagent, report

WITHOUT_CTYPES = "import sys; sys.modules['ctypes'] = None\n"
IMPORT = "import os, sys, threading, time\nfrom pyagent.tools.annotate import counter, flush, marker, region\n"


def lost(summary):
    return {cause: count for cause, count in summary["lost"].items() if count and "annot" in cause}


@pytest.mark.parametrize("prelude", [IMPORT, WITHOUT_CTYPES + IMPORT], ids=["shared memory", "socket"])
def test_descriptors_that_are_closed_and_reused_stay_the_programs(prelude):
    source = """
        import socket
        for turn in range(3):
            os.closerange(3, 2048)
            ours, theirs = socket.socketpair()
            copies = [os.dup2(ours.fileno(), fd) for fd in (*range(5, 12), *range(508, 516))]
            for _ in range(20):
                with region("step"):
                    time.sleep(0.004)
            if os.fork() == 0:
                os._exit(0 if all(map(os.fstat, copies)) else 1)
            assert os.wait()[1] == 0
            for fd in copies:
                os.write(fd, b"x")
            assert theirs.recv(1 << 20) == b"x" * len(copies)
            ours.detach(), theirs.detach()
        """
    summary = capture("--app", *program(source, prelude))
    assert (summary["app_exit"], counts(summary), lost(summary)) == (0, {"step": 60}, {})


def test_a_program_finds_nothing_of_ours_in_its_process():
    source = """
        import atexit, contextvars, os, signal, threading, time

        def state():
            status = [line for line in open("/proc/self/status") if line.startswith(("Threads", "SigBlk", "SigCgt"))]
            files = os.listdir("/proc/self/fd")
            return status, files, threading.enumerate(), dict(os.environ), dict(contextvars.copy_context())

        before = state()
        from pyagent.tools.annotate import region
        for _ in range(40_000):
            with region("step"):
                pass
        with region("look"):
            assert state() == before, (state(), before)
        """
    python, *_, name = program(source, prelude="")
    summary = capture("--app", python, "-W", "ignore", name)
    assert (summary["app_exit"], counts(summary)) == (0, {"step": 40_000, "look": 1})


@pytest.mark.parametrize(
    "ending", ["os.abort()", "os.kill(os.getpid(), 9)", "os._exit(0)", "os.execv('/bin/true', ['true'])"]
)
def test_what_was_marked_before_a_sudden_end_is_kept_and_the_open_region_is_named(ending):
    command = program(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for step in range(20_000):
            with region("step"):
                pass
        with region("load \\x1b"):
            counter("loaded", 7)
            marker("about to load")
            {ending}
        """)
    summary = capture("--app", *command)
    assert (counts(summary), lost(summary)) == ({"step": 20_000}, {})
    assert [marker["text"] for marker in summary["markers"]] == ["about to load"]
    assert by_name(summary["counters"])["loaded"]["max"] == 7
    assert (
        sum(
            'ended inside these regions, so those calls are not counted: "load \\x1b"' in each
            for each in summary["warnings"]
        )
        == 1
    )


def test_a_region_that_outlasts_the_capture_is_neither_counted_nor_called_a_crash():
    summary = capture("-t", 2, "--app", *program("with region('early'): pass\nwith region('long'): time.sleep(60)"))
    assert counts(summary) == {"early": 1}
    assert not any("regions" in each for each in summary["warnings"])


def test_counts_agree_with_the_programs_own_across_children_exec_and_daemons():
    command = program("""
        import ctypes, subprocess

        def mark(name, count):
            for _ in range(count):
                with region(name):
                    counter(name, count)

        role = sys.argv[1:]
        if role == ["spawned"]:
            mark("spawned", 3)
        elif role == ["after exec"]:
            mark("after exec", 5)
        else:
            mark("before exec", 4)
            with region("across forks"):
                for _ in range(40):
                    if os.fork() == 0:
                        mark("short child", 2)
                        os._exit(0)
                    os.wait()
                if os.fork() == 0:
                    is_copy = True
                else:
                    is_copy = not os.wait()
            if is_copy:
                sys.exit()
            if ctypes.PyDLL(None).fork() == 0:
                time.sleep(0.06)
                mark("forked by C", 2)
                os._exit(0)
            os.wait()
            subprocess.run([sys.executable, __file__, "spawned"], check=True)
            if os.fork() == 0:
                threads = [threading.Thread(target=mark, args=("threads", 3000)) for _ in range(8)]
                [each.start() for each in threads], [each.join() for each in threads]
                os.kill(os.getpid(), 9)
            os.wait()
            if os.fork() == 0:
                mark("daemon", 1)
                os.setsid()
                if os.fork():
                    os._exit(0)
                os.closerange(3, 1024)
                time.sleep(0.1)
                mark("daemon", 6)
                open("done", "w").close()
                os._exit(0)
            while not os.path.exists("done"):
                time.sleep(0.01)
            os.execv(sys.executable, [sys.executable, __file__, "after exec"])
        """)
    summary = capture("--app", *command)
    wanted = {"before exec": 4, "short child": 80, "spawned": 3, "threads": 24_000, "daemon": 7, "after exec": 5}
    assert (counts(summary), lost(summary)) == (wanted | {"across forks": 1, "forked by C": 2}, {})
    assert {name: by_name(summary["counters"])[name]["count"] for name in wanted} == wanted


def test_signal_handlers_may_mark_and_what_they_raise_reaches_the_program():
    command = program("""
        import signal
        handled = 0

        def handle(number, frame):
            global handled
            with region("handler"):
                handled += 1
            signal.setitimer(signal.ITIMER_REAL, 0.0002)

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
        for _ in range(100_000):
            with region("step"):
                pass
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(handled)

        def time_out(number, frame):
            raise TimeoutError

        from pyagent.tools import annotate
        for _ in range(200):
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, time_out)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
                for _ in range(20_000):
                    annotate._look_for_agents()
                sys.exit("swallowed")
            except TimeoutError:
                pass
        """)
    done = pyagent("-o", "x.apc", "--app", command[0], command[-1])
    summary = report()
    assert (summary["app_exit"], counts(summary)) == (0, {"step": 100_000, "handler": int(done.stdout)})


def test_finalisers_may_mark_while_the_interpreter_shuts_down():
    command = program("""
        import atexit

        class Closing:
            def __del__(self, region=region, marker=marker, counter=counter, kept=region("kept"), write=os.write):
                with region("closing"), kept:
                    marker(), counter("left", self.inner())
                write(1, b"closed\\n")

            @region
            def inner(self):
                return 1

        atexit.register(region("at exit")(lambda: None))
        early, late = Closing(), Closing()
        if sys.argv[1:]:  # then the interpreter empties modules, and builtins, before it runs the finalisers
            sys.late = late
        if sys.argv[1:] == ["hold the modules"]:
            sys.held = sys.modules["pyagent.tools.annotate"], sys.modules["__main__"]
        """)
    for arguments in ([*command, "hold the modules"], [*command, "hold the class"], command):
        alone = subprocess.run(arguments, capture_output=True, text=True, check=True)
        assert (alone.stdout, alone.stderr) == ("closed\n" * 2, "")
        done = pyagent("-o", "x.apc", "--app", *arguments)
        assert done.stdout == "closed\n" * 2 and "Exception" not in done.stderr
        summary = report()
        kept = sum(counts(summary).values()) + summary["marker_count"]
        kept += by_name(summary["counters"]).get("left", {"count": 0})["count"]
        assert kept + summary["lost"]["annotations"] == 11
    assert counts(summary) == {"at exit": 1, "closing": 2, "kept": 2, "Closing.inner": 2}


def test_interleaved_generators_keep_their_own_times_wherever_they_end():
    command = program("""
        def hold():
            with region("held"):
                yield

        first, second = hold(), hold()
        next(first), time.sleep(0.3), next(second)
        ender = threading.Thread(target=first.close)
        ender.start(), ender.join(), second.close()
        """)
    held = by_name(capture("--app", *command)["regions"])["held"]
    assert held["count"] == 2 and held["first_s"] >= 0.3 > held["p50_s"]


def test_a_program_that_runs_out_of_descriptors_goes_on_and_its_loss_is_counted():
    command = program("""
        import resource
        time.sleep(0.2)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        for _ in range(30_000):
            with region("step"):
                pass
        """)
    summary = capture("--app", *command)
    assert summary["app_exit"] == 0
    assert 0 < summary["lost"]["annotations"] == 30_000 - counts(summary)["step"] < 30_000


@pytest.mark.parametrize("free", [0, 1])
def test_a_process_that_lacks_the_descriptors_to_join_has_a_loss_counted(free):
    source = f"""
        import resource
        if os.fork() == 0:
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, ({3 + free}, limits[1]))
            marker("missed")
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
            time.sleep(0.06)
            marker("later")
            os._exit(0)
        os.wait()
        """
    summary = capture("--app", *program(source))
    assert (lost(summary), [each["text"] for each in summary["markers"]]) == ({"annotations": 1}, ["later"])


def test_a_program_in_a_network_of_its_own_gets_a_warning(spawn):
    with open("said", "w") as said:
        command = program('import pathlib\nwhile "own" not in pathlib.Path("said").read_text(): time.sleep(0.01)')
        assert spawn(PYAGENT, "-o", "x.apc", "--app", "unshare", "--net", *command, stderr=said).wait(30) == 0
    assert any(text.startswith("no regions or inferences from process") for text in report()["warnings"])
    assert "namespace" not in pyagent("-o", "x.apc", "--app", "unshare", "--net", "sleep", 1.2).stderr


def test_a_copy_of_the_released_file_still_works():
    shutil.copy(DATA / "annotate-0.2.0.py.txt", "annotate.py")
    source = """
        import multiprocessing

        @region("job")
        def job(number):
            return number

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(job, range(50))
        job(0), marker("done"), counter("level", 2)
        """
    summary = capture("--app", *program(source, "from annotate import counter, marker, region\n"))
    assert (counts(summary), len(summary["markers"]), by_name(summary["counters"])["level"]["max"]) == (
        {"job": 51},
        1,
        2,
    )


def test_whatever_is_decorated_behaves_as_without():
    """The script compares each case with its undecorated twin. It is a script so that any Python can run it."""
    command = [sys.executable, "-W", "error", ROOT / "tests/programs/decorated.py", ROOT / "tools"]
    alone = subprocess.run(command, capture_output=True, text=True)
    assert (alone.returncode, alone.stderr) == (0, "")
    summary = capture("--app", *command)
    assert (summary["app_exit"], lost(summary)) == (0, {})
    assert counts(summary).keys() >= set(alone.stdout.split())
    assert by_name(summary["regions"])["awaited_object"]["mean_s"] >= 0.02


def test_a_child_that_is_born_without_free_descriptors_has_its_loss_counted():
    source = """
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        with contextlib.suppress(OSError):
            while True:
                os.dup(1)
        for calls in (1, 10, 100):
            if os.fork() == 0:
                for _ in range(calls):
                    with region("step"):
                        pass
                os._exit(0)
            os.wait()
            os.close(31 - calls // 10)
        """
    summary = capture("--app", *program(source))
    assert (counts(summary), lost(summary)) == ({"step": 100}, {"annotations": 11})


def test_handlers_and_threads_that_mark_while_a_sheet_is_made_lose_nothing():
    source = """
        import signal

        def step(*_):
            with region("step"):
                pass

        def interrupt(event, _):
            if event == "mmap.__new__":
                interruptions.append(1)
                signal.raise_signal(signal.SIGUSR1)
                thread = threading.Thread(target=step)
                thread.start(), thread.join()

        interruptions = []
        signal.signal(signal.SIGUSR1, step)
        sys.addaudithook(interrupt)
        for _ in range(20_000):
            step()
        assert len(interruptions) == 1, interruptions
        """
    summary = capture("--app", *program(source))
    assert (summary["app_exit"], counts(summary), lost(summary)) == (0, {"step": 20_002}, {})


def test_a_limit_on_the_size_of_files_and_a_patched_os_change_nothing():
    source = """
        import resource, signal
        from unittest import mock
        with mock.patch("os.close") as close, mock.patch("os.getpid") as getpid:
            for _ in range(20_000):
                with region("step"):
                    pass
        assert not close.called and not getpid.called
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        if os.fork() == 0:
            with region("child"):
                pass
            os._exit(0)
        assert os.wait()[1] == 0
        """
    summary = capture("--app", *program(source))
    assert (summary["app_exit"], counts(summary)) == (0, {"step": 20_000, "child": 1})


def test_methods_that_are_not_callable_themselves_and_arguments_that_are_let_go():
    source = """
        import functools, weakref

        class Model:
            @region
            @functools.singledispatchmethod
            def run(self, frame): return "any"
            @run.register
            def run_int(self, frame: int): return "int"
            def scale(self, factor): return factor
            double = region("double")(functools.partialmethod(scale, 2))

        @region
        def frames(model, /, *more, unit=1, **rest):
            gone = weakref.ref(model)
            del model
            yield gone() is None

        @region
        async def load(model):
            gone = weakref.ref(model)
            del model
            return gone() is None

        assert (Model().run(""), Model().run(1), Model().double()) == ("any", "int", 2)
        stream, loading = frames(Model()), load(Model())
        assert list(stream) == [True] and asyncio.run(loading)
        """
    summary = capture("--app", *program(source))
    assert counts(summary) == dict.fromkeys(("Model.run", "Model.run_int", "double", "frames", "load"), 1)
    assert summary["app_exit"] == 0
