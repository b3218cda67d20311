"""An emulated Cortex-A53 board that runs Debian 12 with systemd, and is reached over SSH. Needs root.

Its clock counts instructions, one to the nanosecond, and so does its PMU.
"""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import roots

ADDRESS, LAPTOP = "198.51.100.1", "198.51.100.2"
USER = "user"  # in no group, and with sudo
ARMHF = "/srv/armhf"  # a 32-bit system on the same kernel, as Raspberry Pi OS is
BUSYBOX = "/srv/busybox"  # a system that holds nothing else

_FOR_MNIST = ["python3-flatbuffers", "python3-pyarmnn", "libarmnn-cpuref-backend22"]
_FOR_ARM64 = ["libarmnn-cpuacc-backend22", "linux-perf", "openssh-server", "sudo", "systemd-sysv"]
_MODULES = ["virtio", "virtio_ring", "virtio_mmio", "virtio_blk", "failover", "net_failover", "virtio_net"]
_BOOT_LIMIT_S = 900
_INIT = f"""#!/busybox sh
set -e
for module in {" ".join(_MODULES)}; do /busybox insmod /$module.ko; done
/busybox ip address add {ADDRESS}/24 dev eth0
/busybox ip link set eth0 up
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
for system in /root{ARMHF} /root{BUSYBOX}; do
    /busybox mount -t proc none $system/proc
    /busybox mount -t sysfs none $system/sys
    /busybox mount -t devtmpfs none $system/dev
done
exec /busybox switch_root /root /sbin/init
"""
# Without udev no terminal appears, and the timers would start work of their own in the middle of a count.
_KERNEL_ARGUMENTS = "console=ttyAMA0 quiet panic=-1 maxcpus=1 systemd.mask=getty.target systemd.mask=timers.target"


def build_image(folder: Path, deb: Path, files: Sequence[Path] = ()) -> None:
    """Needs the network. Each system gets what `deb` depends on, and `deb` and `files` wait in /srv."""
    common = [*roots.dependencies_of(deb), *_FOR_MNIST]
    boot = roots.unpacked("arm64", ["busybox-static", "linux-image-cloud-arm64"])
    with ThreadPoolExecutor() as pool:
        arm64, armhf = pool.map(roots.installed, ("arm64", "armhf"), (common + _FOR_ARM64, common))
    root = roots.copy(arm64, folder / "root")
    roots.copy(armhf, root / ARMHF[1:])
    for system in (root, root / ARMHF[1:]):
        shutil.copy(deb, system / "srv/pyagent.deb")
    for file in files:
        shutil.copy(file, root / "srv")
    for name in ("bin", "dev", "proc", "sys", "tmp"):
        (root / BUSYBOX[1:] / name).mkdir(parents=True)
    shutil.copy(boot / "bin/busybox", root / BUSYBOX[1:] / "bin")
    _add_logins(root, folder / "key")
    roots.output_of("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, folder / "disk", "3G")
    shutil.rmtree(root)
    _pack_boot_files(boot, folder)


def _add_logins(root: Path, key: Path) -> None:
    roots.output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    roots.output_of("useradd", "--prefix", root, "--create-home", "--shell", "/bin/bash", USER)
    shutil.copy(f"{key}.pub", root / "etc/ssh/keys")
    (root / "etc/ssh/sshd_config.d/board.conf").write_text("AuthorizedKeysFile /etc/ssh/keys\nMaxSessions 50\n")
    (root / "etc/sudoers.d/board").write_text(f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    (root / "etc/hostname").write_text("board\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost board\n")
    (root / "etc/resolv.conf").write_text("")


def _pack_boot_files(boot: Path, folder: Path) -> None:
    shutil.copy(next(boot.glob("boot/vmlinuz-*")), folder / "kernel")
    with tempfile.TemporaryDirectory() as name:
        files = Path(name)
        for source in (boot / "bin/busybox", *(next(boot.rglob(f"{module}.ko")) for module in _MODULES)):
            shutil.copy(source, files)
        (files / "root").mkdir()
        (files / "init").write_text(_INIT)
        (files / "init").chmod(0o755)
        with (folder / "initrd").open("wb") as initrd:
            names = "\n".join(os.listdir(files)).encode()
            subprocess.run(["cpio", "-o", "-H", "newc", "--quiet"], input=names, stdout=initrd, cwd=files, check=True)


class Board:
    def __init__(self, folder: Path, sockets: str) -> None:
        self._options = ["-F", "none", "-i", str(folder / "key")]
        for option in (
            *("BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"),
            # One handshake for each user, and a cheap one.
            *(
                "KexAlgorithms=curve25519-sha256",
                "ControlMaster=auto",
                f"ControlPath={sockets}/%r",
                "ControlPersist=yes",
            ),
        ):
            self._options += ["-o", option]

    def ssh(self, script: str, user: str = "root", system: str = "") -> list[str]:
        """The command that runs `script` on the board, or in one of its other systems."""
        if system:
            script = f"exec chroot {system} /bin/sh -c {shlex.quote(f'cd /tmp; {script}')}"
        return ["ssh", *self._options, f"{user}@{ADDRESS}", script]

    def run(self, script: str, user: str = "root", system: str = "", status: int = 0) -> str:
        """What it prints, errors included."""
        done = subprocess.run(
            self.ssh(f"exec 2>&1; set -e; {script}", user, system),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        if done.returncode != status or "Traceback" in done.stdout:
            raise AssertionError(f"`{script}` ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def install(self, system: str = "") -> None:
        self.run("apt-get install -qy /srv/pyagent.deb; cp /usr/share/pyagent/examples/mnist /tmp", system=system)

    @contextlib.contextmanager
    def second_core(self) -> Iterator[None]:
        """It is usually off. QEMU runs cores in turns of many milliseconds, and each PMU counts the work of both."""
        self.run("echo 1 >/sys/devices/system/cpu/cpu1/online")
        try:
            yield
        finally:
            self.run("echo 0 >/sys/devices/system/cpu/cpu1/online")

    @contextlib.contextmanager
    def serving(self, command: str, user: str = USER, system: str = "") -> Iterator[None]:
        """Runs an agent in an SSH session, from when it is ready until it has ended on SIGTERM."""
        script = self.ssh(f"cd /tmp; echo $$; exec {command} 2>&1", user, system)
        with subprocess.Popen(script, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as session:
            assert session.stdout is not None
            pid, log = int(session.stdout.readline()), ""
            try:
                while not log.endswith("Gator ready\n"):
                    log += (line := session.stdout.readline())
                    assert line, f"the agent did not start:\n{log}"
                yield
            finally:
                self.run(f"kill {pid} || true")
                log += session.stdout.read()
                print(log, file=sys.stderr)
        assert session.returncode == 0 and "Traceback" not in log, log


@contextlib.contextmanager
def booted(folder: Path) -> Iterator[Board]:
    """Call it in a network namespace of its own, which gets a cable to the board. The image is left unchanged."""
    for step in ("tuntap add cable mode tap", f"address add {LAPTOP}/24 dev cable", "link set cable up"):
        roots.output_of("ip", *step.split())
    command = [
        *("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53", "-smp", "2", "-m", "2048", "-icount", "shift=0"),
        *("-kernel", "kernel", "-initrd", "initrd", "-append", _KERNEL_ARGUMENTS, "-no-reboot", "-nodefaults"),
        *("-display", "none", "-serial", "file:console"),
        *("-drive", "if=none,id=disk,file=disk,format=raw,snapshot=on", "-device", "virtio-blk-device,drive=disk"),
        *("-netdev", "tap,id=net,ifname=cable,script=no,downscript=no", "-device", "virtio-net-device,netdev=net"),
    ]
    with tempfile.TemporaryDirectory() as sockets, subprocess.Popen(command, cwd=folder) as qemu:
        board = Board(folder, sockets)
        try:
            _wait_for_ssh(qemu, folder / "console")
            board.run("systemctl is-system-running --wait || true")
            yield board
        finally:
            for user in os.listdir(sockets):
                subprocess.run(["ssh", "-S", f"{sockets}/{user}", "-O", "exit", ADDRESS], capture_output=True)
            qemu.kill()
            qemu.wait()
            roots.output_of("ip", "link", "delete", "cable")


def _wait_for_ssh(qemu: subprocess.Popen[bytes], console: Path) -> None:
    deadline = time.monotonic() + _BOOT_LIMIT_S
    while qemu.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((ADDRESS, 22), timeout=2):
            return
        time.sleep(0.5)
    raise AssertionError(f"the board did not boot:\n{console.read_text(errors='replace') if console.exists() else ''}")
