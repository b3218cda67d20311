"""Works out a `Layout` by compiling against CPython's own headers, for this machine or for Arm.

python tests/stacks/python_headers.py PYTHON...    prints the offsets for collectors/python/layouts.py
"""

import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

COMPILERS = {"x86_64": "gcc", "arm64": "aarch64-linux-gnu-gcc", "armhf": "arm-linux-gnueabihf-gcc"}
MARK = 0x5A17C0DE


def _at(kind, field):
    return f"offsetof({kind}, {field})"


def expressions(minor):
    """A C expression for each field of a `Layout` that this version has."""
    frame = "PyFrameObject" if minor == 10 else "_PyInterpreterFrame"
    fields = {
        "interpreters": _at("_PyRuntimeState", "interpreters.head"),
        "next_interpreter": _at("PyInterpreterState", "next"),
        "threads": _at("PyInterpreterState", "tstate_head" if minor == 10 else "threads.head"),
        "next_thread": _at("PyThreadState", "next"),
        "pthread": _at("PyThreadState", "thread_id"),
        "current": _at("PyThreadState", {10: "frame", 11: "cframe", 12: "cframe"}.get(minor, "current_frame")),
        "code": _at(frame, "f_code" if minor < 13 else "f_executable"),
        "caller": _at(frame, "f_back" if minor == 10 else "previous"),
        "instruction": _at(frame, {10: "f_lasti", 11: "prev_instr", 12: "prev_instr"}.get(minor, "instr_ptr")),
        "state": _at(frame, "f_state" if minor == 10 else "owner"),
        "flags": _at("PyCodeObject", "co_flags"),
        "stack_size": _at("PyCodeObject", "co_stacksize"),
        "first_line": _at("PyCodeObject", "co_firstlineno"),
        "file": _at("PyCodeObject", "co_filename"),
        "name": _at("PyCodeObject", "co_name" if minor == 10 else "co_qualname"),
        "line_table": _at("PyCodeObject", "co_linetable"),
        "ascii_text": "sizeof(PyASCIIObject)",
        "wide_text": "sizeof(PyCompactUnicodeObject)",
    }
    if minor >= 11:
        fields |= {
            "tid": _at("PyThreadState", "native_thread_id"),
            "locals": _at(frame, "localsplus"),
            "local_count": _at("PyCodeObject", "co_nlocalsplus"),
            "bytecode": _at("PyCodeObject", "co_code_adaptive"),
        }
    if minor in (11, 12):
        fields["current_in_cframe"] = _at("_PyCFrame", "current_frame")
    if minor in (11, 12, 13):
        fields["stack_top"] = _at(frame, "stacktop")
    if minor == 11:
        fields["is_entry"] = _at(frame, "is_entry")
    if minor >= 13:
        fields["published_threads"] = _at("_PyRuntimeState", "debug_offsets.interpreter_state.threads_head")
        fields["published_next"] = _at("_PyRuntimeState", "debug_offsets.interpreter_state.next")
        fields["published_interpreters"] = _at("_PyRuntimeState", "debug_offsets.runtime_state.interpreters_head")
    return fields


def assumptions(minor):
    """What the reader takes to be alike in all versions."""
    word = "sizeof(void *)"
    facts = [
        f"{_at('PyObject', 'ob_type')} == {word}",
        f"{_at('PyVarObject', 'ob_size')} == 2 * {word}",
        f"{_at('PyTypeObject', 'tp_name')} == 3 * {word}",
        f"{_at('PyBytesObject', 'ob_sval')} == 4 * {word}",
        f"{_at('PyASCIIObject', 'length')} == 2 * {word}",
        f"{_at('PyASCIIObject', 'state')} == 4 * {word}",
        "(CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR) == 0x2A0",
        "sizeof(_Py_CODEUNIT) == 2",
    ]
    if minor == 10:
        return [*facts, "FRAME_EXECUTING == 0"]
    facts += ["FRAME_OWNED_BY_THREAD == 0", "FRAME_OWNED_BY_GENERATOR == 1", "FRAME_OWNED_BY_FRAME_OBJECT == 2"]
    facts += [f"{_at('_PyStackChunk', 'data')} == 3 * {word}"]
    facts += ["PY_CODE_LOCATION_INFO_ONE_LINE0 == 10", "PY_CODE_LOCATION_INFO_NO_COLUMNS == 13"]
    facts += ["PY_CODE_LOCATION_INFO_LONG == 14", "PY_CODE_LOCATION_INFO_NONE == 15"]
    return facts + ["FRAME_OWNED_BY_CSTACK >= 3"] * (minor >= 12) + ["FRAME_OWNED_BY_INTERPRETER == 3"] * (minor >= 14)


def _source(minor):
    headers = ["Python.h", "stddef.h", "frameobject.h", "internal/pycore_runtime.h", "internal/pycore_interp.h"]
    headers += ["internal/pycore_frame.h"] * (minor >= 11) + ["internal/pycore_interpframe_structs.h"] * (minor >= 14)
    return "\n".join(
        [
            "#define Py_BUILD_CORE",
            *(f'#include "{header}"' for header in headers),
            *(f'_Static_assert({fact}, "");' for fact in assumptions(minor)),
            f"const struct {{ uint32_t numbers[{len(expressions(minor)) + 2}];",
            "__typeof__(((PyASCIIObject *)0)->state) state[3]; }",
            f"probe = {{{{{MARK}, sizeof(void *), {', '.join(expressions(minor).values())}}},",
            "{{.kind = 7}, {.compact = 1}, {.ascii = 1}}};",
        ]
    )


def headers_of(python):
    """Its minor version, and the folder of its headers."""
    ask = "import sys, sysconfig; print(sys.version_info.minor, sysconfig.get_path('include'))"
    minor, folder = subprocess.check_output([python, "-c", ask], text=True).split()
    return int(minor), Path(folder)


def _for_32_bits(config):
    """What `configure` finds differently on 32-bit Arm, of all that a structure depends on."""
    narrow = "LONG|VOID_P|SIZE_T|UINTPTR_T|PTHREAD_T"
    return re.sub(rf"(#define (?:SIZEOF|ALIGNOF)_(?:{narrow})) 8\b", r"\1 4", config)


def compiled(minor, folder, machine, more_folders=()):
    """The fields, and the bits of a string's kind, compact and ascii."""
    with tempfile.TemporaryDirectory() as scratch:
        # The headers find pyconfig.h beside themselves, so another is put before them, whose guard then holds.
        config = (folder / "pyconfig.h").read_text()
        Path(scratch, "config.h").write_text(_for_32_bits(config) if machine == "armhf" else config)
        includes = [f"-I{each}" for each in (folder, folder / "internal", *more_folders)]
        command = [COMPILERS[machine], "-w", "-c", "-xc", "-", "-o", "probe.o", "-include", "config.h", *includes]
        subprocess.run(command, input=_source(minor), text=True, check=True, cwd=scratch)
        raw = Path(scratch, "probe.o").read_bytes()
    names = ["word", *expressions(minor)]
    numbers = struct.unpack_from(f"<{len(names) + 3}I", raw, raw.index(struct.pack("<I", MARK)) + 4)
    return dict(zip(names, numbers, strict=False)), numbers[-3:]


if __name__ == "__main__":
    for python in sys.argv[1:]:
        minor, folder = headers_of(python)
        for machine in COMPILERS:
            print(minor, machine, *compiled(minor, folder, machine))
