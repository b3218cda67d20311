"""Builds the arm64 tarball: the .deb's files, with Debian 12's Python and every library that they load. Needs root."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import roots
from elftools.elf.elffile import ELFFile

_PYTHON = "python3.11"
_LOADER = "ld-linux-aarch64.so.1"
# No file names these as needed: they are opened for the perf ring, for C++ names, by a thread that ends,
# and for source lines.
_OPENED_LATER = ["libatomic.so.1", "libstdc++.so.6", "libgcc_s.so.1", "libdw.so.1"]
# A vendor's library may ask for these, and the board's own would not fit this C library.
_PARTS_OF_LIBC = ["libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"]
_LIBRARY_FOLDERS = [f"{top}lib/aarch64-linux-gnu/{sub}" for top in ("", "usr/") for sub in ("", "blas", "lapack")]
_UNUSED = [
    *("__pycache__", "test", "tests", "*.a", "*.h", "*.pyi", "*.pyx", "*.pxd", "config-3*"),
    *("distutils", "f2py", "lib2to3", "pydoc_data", "venv", "setuptools", "pkg_resources", "_distutils_hack"),
    *(f"{name}.cpython-*" for name in ("_curses*", "_dbm", "_sqlite3", "_test*", "nis", "readline", "_crypt")),
]


def _libraries_needed_by(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_type"] == "SHT_DYNAMIC":
                yield from (tag.needed for tag in section.iter_tags("DT_NEEDED"))


def _find_library(root: Path, name: str) -> Path:
    for folder in _LIBRARY_FOLDERS:
        if (path := root / folder / name).exists() and path.resolve().is_relative_to(root):
            return path
    raise SystemExit(f"the bundle needs {name}, which none of its packages has")


def _copy_libraries(root: Path, lib: Path) -> None:
    wanted = [_LOADER, *_OPENED_LATER, *_PARTS_OF_LIBC]
    for program in (lib / "python", *lib.rglob("*.so")):
        wanted += _libraries_needed_by(program)
    for name in wanted:  # it grows meanwhile
        if not (lib / name).exists():
            shutil.copy(_find_library(root, name), lib / name)
            wanted += _libraries_needed_by(lib / name)
    (lib / "pyagent").symlink_to(_LOADER)


def _copy_python(root: Path, package: Path, lib: Path) -> None:
    """All modules go beside the standard library's, where Python finds them with no site and no variable."""
    modules, unused = lib / _PYTHON, shutil.ignore_patterns(*_UNUSED)
    for source in (root / "usr/lib" / _PYTHON, *(each / "usr/lib/python3/dist-packages" for each in (root, package))):
        shutil.copytree(source, modules, ignore=unused, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    (modules / "sitecustomize.py").unlink(missing_ok=True)  # Debian's; that of --models stays
    shutil.copy(root / "usr/bin" / _PYTHON, lib / "python")
    # Never checked against the sources, whose times an unpacking tool may not keep.
    flags = ("-q", "--invalidation-mode=unchecked-hash", "-s", str(modules))
    roots.output_of(f"/usr/bin/{_PYTHON}", "-I", "-m", "compileall", *flags, modules)


def _copy_licences(root: Path, package: Path, licences: Path) -> None:
    shutil.copytree(root / "usr/share/common-licenses", licences / "common-licenses")
    for file in (*root.glob("usr/share/doc/*/copyright"), package / "usr/share/doc/pyagent/copyright"):
        shutil.copy(file, licences / file.parent.name)
    shutil.copy(root / roots.VERSIONS, licences)


def _as_roots_own(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def main() -> None:
    deb = roots.built("pyagent_*_all.deb", "deb")
    name = f"pyagent-{roots.output_of('dpkg-deb', '--field', deb, 'Version')}-arm64"
    packages = {*roots.dependencies_of(deb), "base-files", "libstdc++6", "python3-serial"} - {"passwd"}
    root = roots.unpacked("arm64", packages)
    with tempfile.TemporaryDirectory() as folder:
        package, bundle, launchers = Path(folder, "deb"), Path(folder, name), Path(__file__).with_name("launchers")
        roots.output_of("dpkg-deb", "--extract", deb, package)
        (bundle / "runtime/bin").mkdir(parents=True)
        _copy_python(root, package, bundle / "runtime/lib")
        _copy_libraries(root, bundle / "runtime/lib")
        _copy_licences(root, package, bundle / "licences")
        shutil.copy(launchers / "pyagent", bundle)
        shutil.copy(launchers / "python3", bundle / "runtime/bin")
        shutil.copy(roots.CHECKOUT / "tools/annotate.py", bundle)
        with tarfile.open(tarball := deb.with_name(f"{name}.tar.gz"), "w:gz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(bundle, name, filter=_as_roots_own)
    print(f"{tarball}: {os.path.getsize(tarball) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
