"""Sheets of shared memory, whose contents are untrusted."""

import ctypes
import itertools
import mmap
import os
import random
import struct

from annotating import counts, program
from support import capture

from pyagent.collectors.programs.sheets import Sheet, SheetQueue
from pyagent.wire.programs import sheets
from pyagent.wire.programs.sheet_lines import Translator, count_annotations

ALLOW_SEALING = 2


def new_sheet():
    """conda's Python has no os.memfd_create."""
    return ctypes.CDLL(None).memfd_create(b"sheet", ALLOW_SEALING)


def read_messages(data):
    """By gator's description, without our codec: the jobs as (track, start, length, name), and the markers."""

    def numbers(body, count):
        found = []
        for _ in range(count):
            length = next(at for at, byte in enumerate(body) if byte < 0x80) + 1
            value = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(body[:length]))
            found.append(value - (1 << 7 * length) * (body[length - 1] >> 6))
            body = body[length:]
        return *found, body

    jobs, markers = [], []
    while data:
        code, length = struct.unpack_from("<BI", data)
        body, data = data[5 : 5 + length], data[5 + length :]
        assert len(body) == length
        if code == 12:
            view, _, track, start, duration, rest = numbers(body, 5)
            assert (view, rest[:6]) == (0x7079, b"\0\0\0\0\x7f\0")
            jobs.append((track, start, duration, rest[6:]))
        elif code == 6:
            markers.append(numbers(body, 1))
    return jobs, markers


def random_lines(chance):
    lines, running, jobs, markers, now = [], [], [], [], chance.randrange(10 ** chance.randint(1, 17))
    for _ in range(chance.randrange(80)):
        now += chance.randint(1, 10 ** chance.randint(0, 12))
        name = chance.choice([b"", b"a", b"a b", b"E1B2 3 x", "é".encode(), b"two\nlines", b"x" * 1024])
        if (step := chance.randrange(5)) == 0:
            lines.append(b"M%d %b\n" % (now, name.replace(b"\n", b"\xff")))
            markers.append((now, name))
        elif step < 3 or not running:
            tid = chance.choice([1, 64, 4_194_303])
            lines.append(b"B%d %d %b\n" % (now, tid, name.replace(b"\n", b"\xff")))
            running.append((now, tid, name, lines[-1]))
        else:
            start, tid, name, line = running.pop(chance.choice([0, -1]))
            lines.append(b"E%d%b" % (now, line))
            jobs.append((tid, start, now - start, name))
    return lines, jobs, markers, [each[:3] for each in running]


def test_lines_become_the_same_calls_however_they_are_cut_and_ordered():
    chance = random.Random(1)
    for _ in range(300):
        lines, jobs, markers, running = random_lines(chance)
        cuts = sorted([0, len(lines), *(chance.randint(0, len(lines)) for _ in range(3))])
        batches = [b"".join(lines[start:end]) for start, end in itertools.pairwise(cuts)]
        chance.shuffle(batches)
        translator = Translator(1, itertools.count())
        results = [translator.translate(batch) for batch in batches]
        found_jobs, found_markers = read_messages(b"".join(each.definitions + each.messages for each in results))
        assert (sorted(found_jobs), sorted(found_markers)) == (sorted(jobs), markers)
        assert translator.open_calls() == running
        assert [(each.annotations, each.damaged) for each in results] == [
            (count_annotations(each), 0) for each in batches
        ]


def test_scribbled_sheets_give_whole_messages_and_a_count_of_the_damage():
    chance, damaged = random.Random(2), 0
    for _ in range(300):
        data = bytearray(b"".join(random_lines(chance)[0]) + b"C5 -7 name\xfeunit\n")
        for _ in range(chance.randint(1, 9)):
            at, length = chance.randrange(len(data)), chance.choice([1, 1, 30, 9000])
            data[at : at + length] = chance.choice(
                [bytes(length), b"\n" * length, b"9" * length, chance.randbytes(length)]
            )
        fd = new_sheet()
        os.pwrite(fd, data, sheets.LINES_AT)
        sheet, translator = Sheet(fd, 0), Translator(1, itertools.count())
        while not sheet.is_used_up:
            result = translator.translate(sheet.read(4096))
            read_messages(result.definitions + result.messages + translator.job_starts(translator.open_calls()))
            assert result.damaged >= 0
            damaged += result.damaged
        sheet.close()
    assert damaged > 300


def test_a_line_is_read_only_when_all_its_bytes_have_arrived():
    """On Arm, another core may see a line's bytes in any order."""
    chance, line = random.Random(3), b"M123 text\n"
    fd = new_sheet()
    os.ftruncate(fd, sheets.SHEET_BYTES)
    with mmap.mmap(fd, sheets.SHEET_BYTES) as memory:
        sheet, found = Sheet(fd, 0), b""
        for at in chance.sample(range(20 * len(line)), 20 * len(line)):
            memory[sheets.LINES_AT + at] = line[at % len(line)]
            found += sheet.read(4096)
        assert found == 20 * line and not sheet.is_used_up
    assert (sheet.read(4096), sheet.is_used_up, sheet.close()) == (b"", True, 0)


def test_a_process_that_spoils_its_sheet_costs_only_its_own_annotations():
    command = program(f"""
        import ctypes, socket, struct
        for size, contents in ((0, b""), (1 << 40, b"x" * 300_000), (700, bytes(512) + b"M1 half"), (None, b"")):
            fd = os.pipe()[0] if size is None else ctypes.CDLL(None).memfd_create(b"sheet", {ALLOW_SEALING})
            if os.fork() == 0:
                if size is not None:
                    os.write(fd, bytes(512) + contents)
                with socket.socket(socket.AF_UNIX) as connection:
                    connection.connect({sheets.ADDRESSES[0]!r})
                    size is None or os.ftruncate(fd, size)
                    socket.send_fds(connection, [struct.pack("<Bi", 200, -1)], [fd])
                os._exit(0)
            os.wait()
            with region("calm"):
                time.sleep(0.01)
        """)
    summary = capture("--app", *command)
    assert (summary["app_exit"], counts(summary)) == (0, {"calm": 4})
    assert summary["lost"]["damaged_annotations"] >= 2 and summary["lost"]["annotation_streams_cut"] == 1


def test_the_last_turns_reach_the_lines_behind_a_long_stretch_of_damage():
    os.write(fd := new_sheet(), bytes(sheets.LINES_AT) + b"x" * 600_000 + b"\nM123 text\n")
    queue, taken = SheetQueue(output=None), []
    queue._take = taken.append
    queue.add(fd, 0)
    while queue.take_turn():
        pass
    assert not queue.sheets and taken[-1].endswith(b"\nM123 text\n")
