import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import ISOLATED, PYAGENT, ROOT, require, require_isolation, require_program, wait_for, with_mounts

CLONE_NEWNET = 0x40000000

if not hasattr(psutil.Process, "net_connections"):  # its name before psutil 6
    psutil.Process.net_connections = psutil.Process.connections


def pytest_configure(config):
    """Agents listen on every interface, so the whole run moves to a network of its own."""
    config.outside_network = os.open("/proc/self/ns/net", os.O_RDONLY)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would pass on ignoring it
    for name in (ISOLATED, "DEBUGINFOD_URLS", "DEBUGINFOD_CACHE_PATH"):
        os.environ.pop(name, None)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would otherwise keep a database in the home folder
    if os.geteuid() == 0 and ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0:
        os.environ[ISOLATED] = "yes"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in ("SUDO_UID", "SUDO_GID", "SSH_CONNECTION"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def root():
    require_isolation()


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    require_program("g++")

    def compile_program(output, *flags, source="work.c", libraries=("-ldl",)):
        output = tmp_path_factory.getbasetemp() / output
        compiler = "g++" if source.endswith(".cpp") else "gcc"
        command = [compiler, "-w", "-O0", "-fno-omit-frame-pointer", "-pthread", "-Wl,--build-id", *flags]
        subprocess.run([*command, ROOT / "tests/programs" / source, "-o", output, *libraries], check=True)
        return str(output)

    return compile_program


@pytest.fixture(scope="session")
def work(build):
    return build("work")


@pytest.fixture(scope="session")
def armnn(build):
    """Builds a program on the real library."""
    require(Path("/usr/include/armnn/ArmNN.hpp").exists(), "Arm NN (libarmnn-dev)")
    flags = ("-std=c++17", "-include", ROOT / "tests/programs/patient_armnn.h")
    return lambda name, source: build(name, *flags, source=source, libraries=["-larmnn"])


@pytest.fixture(scope="session")
def chain(armnn):
    return armnn("chain", "chain.cpp")


@pytest.fixture(scope="session")
def mnist(armnn):
    return armnn("mnist", str(ROOT / "examples/mnist/mnist.cpp"))


@pytest.fixture(scope="session")
def gatord():
    if not os.environ.get("GATORD"):
        pytest.skip("needs GATORD, the path of a gatord 9.7.2")
    tracefs = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"
    return [*with_mounts(tracefs), os.environ["GATORD"]]


@pytest.fixture
def spawn(root):
    """Starts processes that are killed, with their descendants, when the test ends."""
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(list(map(str, command)), **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.Error):
                    each.kill()
        process.wait()


@pytest.fixture
def daemon(root, spawn, tmp_path):
    logs = []

    def start(*arguments, before=(), program=PYAGENT, **options):
        logs.append(log := tmp_path / f"agent-{len(logs)}.log")
        with log.open("w") as output:
            process = spawn(*before, program, *arguments, stdout=output, stderr=output, **options)
        process.log = log
        wait_for(lambda: " ready\n" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    yield start
    for log in logs:
        assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def laptop(root, spawn):
    """A command prefix that runs on another host, 198.51.100.2, from which this one is 198.51.100.1."""
    holder = spawn("unshare", "--net", "sleep", "600")
    wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
    prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    for place, command in (
        ([], f"link add board type veth peer name laptop netns {holder.pid}"),
        ([], "address add 198.51.100.1/24 dev board"),
        ([], "link set board up"),
        (prefix, "address add 198.51.100.2/24 dev laptop"),
        (prefix, "link set laptop up"),
    ):
        subprocess.run([*place, "ip", *command.split()], check=True)
    yield prefix
    subprocess.run(["ip", "link", "delete", "board"], check=True)
