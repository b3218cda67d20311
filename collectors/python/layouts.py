"""Where each version of CPython keeps what a stack is read from.

The numbers come from compiling against CPython's headers, which tests/stacks/test_python_layouts.py does again.
"""

from typing import NamedTuple

MINORS = range(10, 15)

# Alike in all versions. These are in words: the type and the size of any object, a type's name, and what follows the
# hash of a bytes object or a string.
TYPE_WORD, SIZE_WORD, TYPE_NAME_WORD, BYTES_WORD, STRING_STATE_WORD = 1, 2, 3, 4, 4
STRING_KIND, STRING_IS_COMPACT, STRING_IS_ASCII = 28, 32, 64  # bits of a string's state
RESUMABLE = 0x2A0  # a code object's flags for generators and coroutines
INSTRUCTION_BYTES = 2
EXECUTING = 0  # a frame's state in 3.10
OWNED_BY_THREAD, OWNED_BY_GENERATOR, OWNED_BY_C = 0, 1, 3  # a frame's owner from 3.11 on; also C's are those above
CHUNK_HEAD_WORDS = 4  # at most, before the first frame in a chunk of a thread's frames


class Layout(NamedTuple):
    """Offsets in bytes. Those that a version lacks are None."""

    minor: int
    word: int
    # From the runtime to its threads. From 3.13 on these three may move between releases, so each publishes them.
    interpreters: int
    next_interpreter: int
    threads: int
    published_interpreters: int | None
    published_next: int | None
    published_threads: int | None
    # In a thread's state.
    next_thread: int
    pthread: int
    tid: int | None
    current: int  # the running frame, or the C frame that points to it
    current_in_cframe: int | None
    # In a frame.
    code: int
    caller: int
    instruction: int  # its address, or in 3.10 its number
    state: int  # its owner, or in 3.10 whether it runs
    stack_top: int | None  # -1 unless it waits for a callee in the same interpreter loop, or has ended
    is_entry: int | None  # it was called from C
    locals: int | None
    # In a code object.
    flags: int
    stack_size: int
    first_line: int
    local_count: int | None
    file: int
    name: int
    line_table: int
    bytecode: int | None
    # In a string.
    ascii_text: int
    wide_text: int


#                      x86-64 and arm64                32-bit Arm
#                        3.10  3.11  3.12  3.13  3.14    3.10  3.11  3.12  3.13  3.14
_TABLE = """
interpreters               32    40    40   632   808      28    28    28   620   796
next_interpreter            0     0     0  7264  7272       0     0     0  3644  3648
threads                     8    16    72  7344  7344       4    16    64  3704  3704
published_interpreters      -     -     -    40    40       -     -     -    40    40
published_next              -     -     -    64    64       -     -     -    64    64
published_threads           -     -     -    72    72       -     -     -    72    72
next_thread                 8     8     8     8     8       4     4     4     4     4
pthread                   176   152   136   152   152      96    88    80    92    92
tid                         -   160   144   160   160       -    92    84    96    96
current                    24    56    56    72    72      12    40    40    52    52
current_in_cframe           -     8     0     -     -       -     4     0     -     -
code                       32    32     0     0     0      16    16     0     0     0
caller                     24    48     8     8     8      12    24     4     4     4
instruction                96    56    56    56    56      52    28    28    28    28
state                     108    69    70    70    74      64    37    38    38    38
stack_top                   -    64    64    64     -       -    32    32    32     -
is_entry                    -    68     -     -     -       -    36     -     -     -
locals                      -    72    72    72    80       -    40    40    40    40
flags                      36    48    48    48    48      28    24    24    24    24
stack_size                 32    68    64    64    64      24    44    40    40    40
first_line                 40    72    68    68    68      32    48    44    44    44
local_count                 -    76    72    72    72       -    52    48    48    48
file                      104   112   112   112   112      64    80    80    80    80
name                      112   128   128   128   128      68    88    88    88    88
line_table                120   136   136   136   136      72    92    92    92    92
bytecode                    -   184   192   200   208       -   116   124   124   128
ascii_text                 48    48    40    40    40      24    24    20    20    20
wide_text                  72    72    56    56    56      36    36    28    28    28
"""


def layout_of(minor: int, word: int) -> Layout:
    column = 1 + MINORS.index(minor) + len(MINORS) * (word == 4)
    rows = map(str.split, _TABLE.strip().splitlines())
    offsets = {row[0]: None if row[column] == "-" else int(row[column]) for row in rows}
    return Layout._make([minor, word, *(offsets[name] for name in Layout._fields[2:])])
