"""Debian 12 root folders, for the bundle and for the tests of the packages. Needs root and the network."""

import hashlib
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
CACHE = CHECKOUT / "build" / "roots"
MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")
VERSIONS = "VERSIONS"  # in an unpacked root: the names of the packages' files

_EMULATORS = {"arm64": "qemu-aarch64", "armhf": "qemu-arm"}
# A user namespace has binfmt handlers of its own.
_WITH_EMULATOR = """
echo; read _
exec sh -c 'mount -t binfmt_misc none $0 && printf %s "$1" >$0/register; shift; exec "$@"' /proc/sys/fs/binfmt_misc "$@"
"""
_unpacking_emulators = threading.Lock()


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def built(pattern: str, target: str) -> Path:
    if not (found := sorted((CHECKOUT / "dist").glob(pattern))):
        raise SystemExit(f"there is no dist/{pattern}; run `make {target}`")
    return found[-1]


def dependencies_of(deb: Path) -> list[str]:
    """Names alone, and the first of each set of alternatives."""
    entries = output_of("dpkg-deb", "--field", deb, "Depends").split(",")
    return sorted({entry.split()[0].partition(":")[0] for entry in entries})


def unpacked(architecture: str, packages: Iterable[str]) -> Path:
    """The files of these packages and of all that they depend on. None of their scripts has run."""
    return _root(architecture, "extract", packages)


def installed(architecture: str, packages: Iterable[str]) -> Path:
    """A minimal system with apt and these packages."""
    return _root(architecture, "apt", packages)


def _root(architecture: str, variant: str, packages: Iterable[str]) -> Path:
    names = ",".join(sorted(packages))
    root = CACHE / f"{architecture}-{variant}-{hashlib.sha256(names.encode()).hexdigest()[:8]}"
    if root.exists():
        return root
    CACHE.mkdir(parents=True, exist_ok=True)
    partial = tempfile.mkdtemp(prefix="partial-", dir=CACHE)
    os.chmod(partial, 0o755)
    command = ["mmdebstrap", "--quiet", f"--variant={variant}", f"--architectures={architecture}"]
    command += [f"--include={names}"] * bool(names)
    command += ["--skip=check/qemu,chroot/mount/sys", "--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Retries "3"']
    if variant == "extract":
        listing = f'cd "$1"/var/cache/apt/archives && ls *.deb >"$1"/{VERSIONS}'
        command += ["--skip=essential/unlink", f"--extract-hook={listing}"]
    command += ["bookworm", partial, MIRROR]
    if variant == "extract" or _can_run(architecture):
        subprocess.run(["unshare", "--mount", *command], check=True, stdin=subprocess.DEVNULL)
    else:
        _run_with_emulator(_EMULATORS[architecture], command)
    os.rename(partial, root)
    return root


def _can_run(architecture: str) -> bool:
    is_native = architecture == output_of("dpkg", "--print-architecture")
    return is_native or os.path.exists(f"/proc/sys/fs/binfmt_misc/{_EMULATORS[architecture]}")


def _run_with_emulator(emulator: str, command: list[str]) -> None:
    """The emulator is unpacked, not installed: installing it would change how the whole machine runs programs."""
    with _unpacking_emulators:
        tools = unpacked(output_of("dpkg", "--print-architecture"), ["qemu-user-static"])
    handler = (tools / f"usr/lib/binfmt.d/{emulator}.conf").read_text().strip().replace(":/usr/", f":{tools}/usr/")
    private = ["unshare", "--user", "--mount", "--pid", "--kill-child"]
    wrapped = [*private, "sh", "-c", _WITH_EMULATOR, "sh", handler, *command]
    with subprocess.Popen(wrapped, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{table}").write_text("0 0 65536")
        process.communicate(b"\n")
    if process.returncode:
        raise SystemExit("no Arm root could be made. Before Linux 6.7, first install the package qemu-user-static.")


def copy(root: Path, destination: Path) -> Path:
    """With owners and special files, which shutil does not keep."""
    shutil.rmtree(destination, ignore_errors=True)
    subprocess.run(["cp", "-a", "--reflink=auto", root, destination], check=True)
    return destination
