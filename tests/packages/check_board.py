"""The .deb and the bundle on an emulated Cortex-A53, with this machine as the laptop."""

import contextlib
import json
import re
import subprocess

import pytest
from board import ADDRESS, ARMHF, BUSYBOX, LAPTOP, USER
from support import HUNG_S, by_name, failure, losses, pyagent, report, share, wait_for

CYCLES, INSTRUCTIONS = "ARMv8_Cortex_A53_ccnt", "ARMv8_Cortex_A53_cnt0"
BUSY_SHELL = "sh -c 'i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done'"
BUNDLE = "'/tmp/any place'/pyagent"


def record(*arguments, name="x.apc"):
    pyagent("record", ADDRESS, "-o", name, *arguments)
    return report(name)


def record_from(board, command, name="x.apc", **where):
    with board.serving(command, **where):
        return record(name=name)


def check_inferences(summary, count, backend):
    assert (summary["complete"], summary["app_exit"]) == (True, 0)
    (network,) = summary["networks"]
    assert network["inferences"] == count
    assert {layer["backend"] for layer in network["layers"]} == {backend}
    assert [layer["count"] for layer in network["layers"] if layer["name"].startswith("Conv2D")] == [count] * 2


def check_against_perf_stat(board, summary, program):
    """Arm NN does more once it has an agent, so one runs beside perf too, and leaves the PMU alone."""
    counted = board.run(
        f"cd /tmp; pyagent -o p.apc -S yes -r none -C cpu_busy --app perf stat -x, -e cycles:u,instructions:u {program}"
    )
    for name, event in ((CYCLES, "cycles"), (INSTRUCTIONS, "instructions")):
        expected = int(re.search(rf"(\d+),,{event}:u", counted)[1])
        total = by_name(summary["counters"])[name]["total"]
        print(f"{name}: {total:.0f}, perf stat {expected}")
        assert total == pytest.approx(expected, rel=0.02)


def test_mnist_on_cpuacc_recorded_from_the_laptop(board):
    summary = record_from(board, "sudo pyagent --app ./mnist 1 80")
    check_inferences(summary, 80, "CpuAcc")
    assert "aarch64" in str(summary["machine"])
    assert summary["cores"]["0"] == "Cortex-A53"
    assert not losses(summary)
    check_against_perf_stat(board, summary, "./mnist 1 80")

    # Only a whole call stack leads from the multiplication's own samples back to the call from Python.
    (kernel, *_) = (each for each in summary["functions"] if (each["name"] or "").startswith("arm_gemm::a64_"))
    (call,) = (each for each in summary["functions"] if "LoadedNetwork::EnqueueWorkload" in (each["name"] or ""))
    assert call["total"] > kernel["self"] > call["self"]
    assert share(summary, "Py_BytesMain", "total") > 0.8


def test_the_reference_backend_as_a_baseline(board):
    check_inferences(record_from(board, "sudo pyagent --app ./mnist 0 10", "ref.apc"), 10, "CpuRef")
    record_from(board, "sudo pyagent --app ./mnist 1 10", "acc.apc")
    gate = ("--fail-if", "networks.p50_s > baseline.networks.p50_s / 2")  # the board's time is a count of instructions
    assert "Conv2D" in pyagent("report", "acc.apc", "--baseline", "ref.apc", *gate).stdout


def test_the_whole_system_on_two_cores(board):
    with board.second_core():
        both = f"taskset 1 {BUSY_SHELL} & taskset 2 {BUSY_SHELL}; wait"
        board.run(f"cat >/tmp/both <<'END'\n{both}\nEND")
        summary = record_from(board, "sudo pyagent -S yes --app bash both")
    assert summary["cores"] == {"0": "Cortex-A53", "1": "Cortex-A53"}
    assert len([each for each in summary["threads"] if each["name"] == "sh" and each["samples"] > 20]) == 2
    assert any(each["module"] == "[kernel]" and each["name"] for each in summary["functions"])


def test_sampling_on_the_instruction_counter(board):
    summary = record_from(board, f"sudo pyagent -r none -C {INSTRUCTIONS}:8@1000000 --app {BUSY_SHELL}")
    assert summary["sampled_on"] == [INSTRUCTIONS]
    assert summary["samples"] == pytest.approx(by_name(summary["counters"])[INSTRUCTIONS]["total"] / 1e6, rel=0.05)
    assert summary["samples"] > 50


def test_a_32_bit_system(board, armhf):
    """Debian has no CpuAcc for it."""
    summary = record_from(board, "pyagent --app ./mnist 1 10", **armhf)
    check_inferences(summary, 10, "CpuRef")
    assert summary["cores"]["0"] == "Cortex-A53"
    assert by_name(summary["counters"])["ArmNN_ArmNN_Runtime_Inferences_run"]["total"] == 10
    assert any((each["name"] or "").startswith("armnn::Convolve(") for each in summary["functions"][:10])
    check_against_perf_stat(board, summary, f"chroot {ARMHF} /tmp/mnist 1 10")
    assert "CpuRef" in board.run("pyagent -o x.apc --app ./mnist 0 1 >log 2>&1; pyagent report x.apc", **armhf)


def test_a_32_bit_agent_and_a_64_bit_program(board, armhf):
    summary = record_from(board, "pyagent --app chroot /proc/1/root /tmp/mnist 1 80", **armhf)
    check_inferences(summary, 80, "CpuAcc")
    check_against_perf_stat(board, summary, "./mnist 1 80")


def test_an_ordinary_user_gets_layers_and_is_told_the_rest(board):
    summary = record_from(board, "pyagent --app ./mnist 0 5")
    check_inferences(summary, 5, "CpuRef")
    counters = by_name(summary["counters"])
    assert counters["app_pss"]["max"] > 10e6 and counters["cpu_busy"]["max"] > 50
    assert summary["samples"] == 0 and CYCLES not in counters
    remedy = "kernel.perf_event_paranoid is 3; run pyagent with sudo, or set it to 2"
    assert any(remedy in warning for warning in summary["warnings"])
    assert CYCLES in board.run("pyagent --print counters", USER).partition(remedy)[2]


def test_an_ordinary_user_follows_that_advice(board):
    board.run("echo 2 >/proc/sys/kernel/perf_event_paranoid")
    try:
        summary = record_from(board, "pyagent --app ./mnist 0 5")
    finally:
        board.run("echo 3 >/proc/sys/kernel/perf_event_paranoid")
    assert by_name(summary["counters"])[CYCLES]["total"] > 1e8
    assert share(summary, "Py_BytesMain", "total") > 0.5


@contextlib.contextmanager
def service(board, options="", ready="Gator ready"):
    board.run(f"echo 'PYAGENT_OPTIONS=\"{options}\"' >/etc/default/pyagent; systemctl start pyagent")
    try:
        wait_until_ready(board, ready)
        yield
    finally:
        board.run("systemctl stop pyagent || true; systemctl reset-failed")


@contextlib.contextmanager
def in_the_group(board):
    board.run(f"gpasswd --add {USER} pyagent")
    try:
        yield
    finally:
        board.run(f"gpasswd --delete {USER} pyagent")


def wait_until_ready(board, ready="Gator ready"):
    log = "journalctl -q _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID pyagent)"
    wait_for(lambda: ready in board.run(f"sleep 0.5; {log}"), HUNG_S)


def test_the_service_waits_to_be_asked(board):
    assert board.run("systemctl is-enabled pyagent", status=1) == "disabled\n"
    assert board.run("systemctl is-active pyagent", status=3) == "inactive\n"
    assert board.run("systemd-analyze verify --man=no pyagent.service") == ""


def test_the_service_admits_only_the_group_and_is_named_for_its_port(board):
    with service(board):
        assert f"--allow {LAPTOP}" in failure("record", ADDRESS, "-o", "x.apc", "-t", 1)
        assert "the service pyagent; stop it with `sudo systemctl stop pyagent`" in board.run("pyagent", status=1)
        assert "`sudo systemctl stop pyagent`" in board.run("pyagent", USER, status=1)
        local = "pyagent record localhost -o s.apc -t 0.2"
        assert "--allow" in board.run(local, USER, status=1)
        with in_the_group(board):
            board.run(local, USER)


def test_the_service_has_the_rights_that_a_capture_needs(board):
    with service(board, f"--allow {LAPTOP} -S yes --app-user {USER} --app /tmp/mnist 1 80"):
        summary = record()
        assert [each for each in summary["warnings"] if "without names" not in each] == []  # Debian strips its programs
        check_inferences(summary, 80, "CpuAcc")
        assert {CYCLES, "app_pss"} <= set(by_name(summary["counters"]))
        modules = {each["module"] for each in summary["functions"] if each["name"]}
        assert {"[kernel]", "python3.11"} <= modules
        assert by_name(record("-C", "ftrace_kmem_kmalloc")["counters"])["ftrace_kmem_kmalloc"]["total"] > 0
        pid = board.run("systemctl show --value -p MainPID pyagent").strip()
        assert int(board.run(f"cut -d' ' -f19 /proc/{pid}/stat")) < 0
        assert "Read-only" in board.run(f"nsenter -m -t {pid} touch /etc/x /home/x", status=1)


def test_the_service_can_be_a_flight_recorder(board):
    saves = "/var/lib/pyagent"
    condition = "'\\''Linux_meminfo_memfree > 1kB'\\''"
    with service(board, f"-o {saves}/flight.apc --last 5 -r low --save-when {condition}", ready="saved. Next"):
        board.run("systemctl kill --kill-whom=main -s USR1 pyagent")
        wait_until_ready(board, "flight-2.apc")
    assert board.run(f"ls {saves}").split()[:2] == ["flight-1.apc", "flight-2.apc"]
    summary = json.loads(board.run(f"pyagent report --json {saves}/flight-2.apc; rm -r {saves}/flight*"))
    assert summary["complete"] and "the agent got SIGUSR1" in [each["text"] for each in summary["markers"]]
    assert any(each["module"] == "[kernel]" and each["name"] for each in summary["functions"])


def test_the_service_and_the_bundle_are_found_by_name(board, bundle):
    def found():
        return {each["name"]: each["address"] for each in json.loads(pyagent("discover", "--json").stdout)}

    with service(board):
        wait_for(lambda: found().get("board") == ADDRESS, HUNG_S)
    with board.serving(f"{BUNDLE} --name small", **bundle):
        wait_for(lambda: found().get("small") == ADDRESS, HUNG_S)


def test_stopping_the_service_spares_a_program_on_arm_nn(board):
    with service(board, f"--allow {LAPTOP}"), in_the_group(board):
        command = board.ssh("echo $$; exec /tmp/mnist 0 100000", USER)
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as program:
            pid = int(program.stdout.readline())
            try:
                policies = f"sleep 0.2; cut -d' ' -f41 /proc/{pid}/task/*/stat"
                wait_for(lambda: "1" in board.run(policies).split(), HUNG_S)  # its sender is real-time
                wait_for(lambda: record("-t", 0.5)["networks"], HUNG_S)
                board.run(f"systemctl stop pyagent; sleep 1; kill -0 {pid}")
                keeper = board.run("pidof cat").strip()
                assert board.run(f"cat /proc/{keeper}/cgroup") == "0::/\n"
            finally:
                board.run(f"kill {pid} || true")


@pytest.fixture(scope="module")
def bundle(board):
    board.run(f"cp /srv/pyagent-*.tar.gz {BUSYBOX}/tmp; chroot {BUSYBOX} /bin/busybox --install -s /bin")
    board.run("tar xzf pyagent-*.tar.gz; mv pyagent-*-arm64 'any place'", system=BUSYBOX)
    assert board.run("ls /", system=BUSYBOX).split() == ["bin", "dev", "proc", "sys", "tmp"]
    return {"user": "root", "system": BUSYBOX}


def test_the_bundle_serves_from_a_root_that_holds_only_busybox(board, bundle):
    summary = record_from(board, f"{BUNDLE} --app chroot /proc/1/root /tmp/mnist 1 80", **bundle)
    check_inferences(summary, 80, "CpuAcc")
    assert summary["cores"]["0"] == "Cortex-A53" and summary["samples"] > 100
    check_against_perf_stat(board, summary, "./mnist 1 80")


def test_the_bundle_finds_names_and_reports_through_a_link(board, bundle):
    board.run(f"ln -s {BUNDLE} /bin/pyagent", **bundle)
    program = "'any place'/runtime/bin/python3 -c 'for i in range(1000000): pass'"
    board.run(f"pyagent -o x.apc --app {program}", **bundle)
    summary = json.loads(board.run("pyagent report x.apc --json", **bundle))
    assert share(summary, "_PyEval_EvalFrameDefault", "total") > 0.3


def test_every_module_of_the_agent_loads_in_the_bundle(board, bundle):
    script = (
        "import importlib, pkgutil, numpy, pyagent\n"
        "for layer in ('agent', 'collectors', 'wire'):\n"
        "    for found in pkgutil.walk_packages([f'{pyagent.__path__[0]}/{layer}'], f'pyagent.{layer}.'):\n"
        "        found.name.endswith(('.ffi_declarations', '.x86')) or importlib.import_module(found.name)\n"
        "print(numpy.linalg.det([[2.0]]), found.name)"
    )
    assert board.run(f"'any place'/runtime/bin/python3 -I <<'END'\n{script}\nEND", **bundle).startswith("2.0 pyagent.")


def test_the_profiled_program_sees_none_of_the_bundle(board, bundle):
    given = "LD_LIBRARY_PATH=/opt/vendor PYTHONHOME=/opt/python PYTHONPATH=/opt/model"
    show = "sh -c 'env | sort; ls /proc/self/fd; cat /proc/self/maps | grep -c place; true'"
    alone = board.run(f"{given} {show}", **bundle)
    profiled = board.run(f"{given} {BUNDLE} -o e.apc --app {show} 2>log", **bundle)
    of_the_shell = re.compile(r"(?m)^(SHLVL|_)=.*\n")
    assert of_the_shell.sub("", profiled) == of_the_shell.sub("", alone)
    assert "PYTHONHOME=/opt/python" in profiled


def test_an_upgrade_restarts_the_service_and_removal_stops_it(board):
    """Last, since it removes the package."""
    main_pid = "systemctl show --value -p MainPID pyagent"
    with service(board, "-p 9000"):
        before = board.run(main_pid)
        board.run("apt-get install -qy --reinstall /srv/pyagent.deb")
        wait_until_ready(board)
        assert board.run(main_pid) not in (before, "0\n")
        board.run("pyagent record localhost:9000 -o /tmp/u.apc -t 0.2; apt-get purge -qy pyagent")
        assert board.run("systemctl is-active pyagent || true") == "inactive\n"
        assert board.run("find /etc /var/lib /usr/lib/python3 -name '*pyagent*'") == ""
