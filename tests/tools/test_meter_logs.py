"""The files that meters' own software saves. All are model-written."""

import datetime
import random
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import DATA

from pyagent.tools.meters.logs import averaging, log, rows
from pyagent.tools.meters.logs.options import LogOptions
from pyagent.wire.errors import Failure

NINE_UTC = datetime.datetime(2026, 3, 3, 9, tzinfo=datetime.timezone.utc).timestamp()


def read(text, name="meter.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return log.read_log(name, LogOptions(**options), "rail", only_power=True)


def steady(header, cells, count=5):
    """Rows 1 apart in the first column."""
    return "".join([f"{header}\n", *(f"{row}{cells}\n" for row in range(count))])


def watts(saved):
    return np.nanmean(saved.readings, axis=1, dtype=float).tolist()


@pytest.mark.parametrize(
    ("name", "rate_hz", "other_rails"),
    [
        ("joulescope-statistics.csv", 2, []),
        ("joulescope-utc.csv", 2, []),
        ("joulescope-waveform.csv", 1000, []),
        ("joulescope-pyjls.csv", 1000, []),
        ("joulescope-logger.csv", 2, []),
        ("monsoon-powertool.csv", 50, []),
        ("monsoon-library.csv", 5000, []),
        ("ppk2.csv", 100_000, []),
        ("otii-2.csv", 4000, []),
        ("Main power - Ace.csv", 50_000, []),
        ("keysight.csv", 976.5625, []),
        ("labview-segments.lvm", 1000, []),
        ("ina219.csv", 500, []),
        ("ina3221.csv", 4, [0.33]),
    ],
)
@pytest.mark.parametrize("uses_pandas", [False, True])
def test_each_makers_file(name, rate_hz, other_rails, uses_pandas, monkeypatch):
    monkeypatch.setattr(rows, "_PANDAS_FROM_CHARACTERS", 1 if uses_pandas else 1 << 30)
    saved = log.read_log(str(DATA / "meters" / name), LogOptions(volts=5 if name == "ppk2.csv" else None), "rail", True)
    assert (watts(saved), 1 / saved.step_s) == (pytest.approx([2.5, *other_rails]), pytest.approx(rate_hz))
    assert saved.notes == []


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("t_us,bus_V,shunt_mV,current_mA", ",5,60,600", [3]),
        ("t_us,Vshunt (mV),Vbus (V),I (mA)", ",60,5,600", [3]),
        ("TIME_MS,LOADVOLTAGE_V,BUSVOLTAGE_V,CURRENT_MA", ",5.1,5,600", [3]),
        ("Time(ms),USB(mA),Main Voltage(V),USB Voltage(V),", ",500,3.8,5,", [2.5]),
        ("Time (s),V2 (V),V1 (V),I1 (A),I2 (A)", ",12,5,1,2", [5, 24]),
        ("Time (s),3V3 voltage (V),5V current (A),3V3 current (A),5V voltage (V)", ",3,1,2,5", [5, 6]),
        ("Time (s),GPU (A),CPU (A),Voltage (V)", ",1,2,5", [5, 10]),
        ("Time (s),CPU power (W),GPU current (A),GPU voltage (V),CPU current (A)", ",1,2,5,9", [1, 10]),
        ("Time (ms),Main Min Power (mW),Main Avg Power (mW),Main Max Power (mW)", ",900,1500,4000", [1.5]),
        ("Time (s),Power (mW),Power (W),Energy (Wh),Charge (mAh)", ",1500,1.5,7,7", [1.5]),
        ("Time (s),Power (m W),Channel A", ",1500,7", [1.5]),
        ("Time (s),Vout (V),Vin (V),Iin (A),Iout (A)", ",5,12,1,2", [12, 10]),
        ("time_s,voltage,shunt_voltage,current_mA", ",5,0.05,500", [2.5]),
        ("time_s,avg_power_mW,power_mW,power_calc_mW", ",2000,2500,2400", [2.5]),
        ("time_s,current_A,filtered_current_A,bus_V", ",0.5,0.4,5", [2.5]),
        ("time_s,Voltage (V),Current (A),Target voltage (V),Target current (A)", ",5,0.5,9,1", [2.5]),
        ("time_s,power_W,Energy (mW·h),charge_mA_h", ",2.5,70,9", [2.5]),
        ("time_s,Voltage [V],Current [A],Active Power [W],Power Factor", ",5,0.6,2.5,0.8", [2.5]),
        ("Zeit (s);Strom (A);Spannung (V)", ";0,5;5", [2.5]),
        ("ms,volts,amps", ",5,0.5", [2.5]),
        ("Time (s):,Bus Voltage (V):,Current (µA):", ",5,400000", [2]),
        ("timeMs,vbat_V,currentmA", ",4,500", [2]),
        ("Time (s),Voltage (V),Current (mA)\ns,V,mA", ",5,400", [2]),
        ("Time,Voltage,Current\n[s],[V],[mA]", ",5,400", [2]),
        (",CPU,GPU\nTime (s),Power (W),Power (W)", ",5,4", [5, 4]),
        ("Output,Voltage (V)\n1,5\n\nTime (s),Power (W)", ",2", [2]),
        ("\ufeffMy meter, range 5 W\r\n\r\nTIME [MS];MAIN [A];VOLTAGE [V];\r", ";0,25;5,000;\r\n;;;\r", [1.25]),
        ("Time, s;Power, mW;Temperature", ";1.500;20,5", [1.5]),
        ('time_us\tnote\t"bus mV"\tcurrent_uA', "\tx\t5000\t2.5E+005", [1.25]),
        ('"Time (s)"\t"Power (W)"', '\t"2"', [2]),
    ],
)
def test_columns_are_paired_by_the_rail_that_they_name(header, cells, expected):
    assert watts(read(steady(header, cells))) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("header", "cells", "message", "remedy", "expected"),
    [
        ("Timestamp(ms),Current(uA)", ",150000", "voltage .* is missing.*--volts", {"volts": 3.3}, 0.495),
        ("t_us,shunt_mV,current_mA", ",60,600", "is missing", {"volts": 5}, 3),
        ("t_us,shunt_mV,bus_V", ",60,5", "--shunt", {"shunt_milliohms": 100}, 3),
        ("Time (s),USB (mA),Main (V)", ",500,4", "names another rail", {"volts": 5}, 2.5),
        ("Time (s),In (V),Out (V),Current (A)", ",12,5,1", "any of", {"new_headings": [("in (v)", "")]}, 5),
        ("time,power", ",1500", "no unit", {"new_headings": [("1", "Time (s)"), ("2", "Power (mW)")]}, 1.5),
        ("Time (s),Current (10 mA),Bus (V)", ",5,4", "no unit", {"new_headings": [("2", "Power (W)")]}, 5),
        ("Time (s),Voltage (V),Current (V)", ",5,1", "no unit", {"new_headings": [("3", "Current (A)")]}, 5),
        ("Time (s),Max Power (W)", ",5", "gives units", {"new_headings": [("2", "Power (W)")]}, 5),
        ("t_us,Vdiff (mV),I (mA)", ",60,600", "a shunt's", {"volts": 5, "new_headings": [("2", "")]}, 3),
        ("t_s,voltage,current_mA", ",5000,600", "no unit", {"new_headings": [("2", "Voltage (mV)")]}, 3),
        ("t_s,bus_V,current_mA,power_mW", ",5,600,3", "3 mW, but .* 3 W", {"new_headings": [("4", "")]}, 3),
        ("t_s,bus_V,current_mA,power_mW", ",5,600,0", "0 W, but .* 3 W", {"new_headings": [("4", "")]}, 3),
        ("n,Power (W)", ",2", "--rate", {"rate_hz": 10}, 2),
        ("Time,Power (W)", ",2", "no unit of time", {"new_headings": [("Time", "Time (ms)")]}, 2),
        ("", ",2", "say what each column is", {"new_headings": [("1", "Time (s)"), ("2", "Power (W)")]}, 2),
        ("Time (s);Power (mW)", ";1.500", "thousands", {"decimal_mark": ","}, 1.5),
        ("Time (s)\tPower (W)", "\t1,500", "--decimal", {"decimal_mark": ","}, 1.5),
    ],
)
def test_what_is_in_doubt_is_refused_with_a_way_to_say_it(header, cells, message, remedy, expected):
    with pytest.raises(Failure, match=message):
        read(steady(header, cells))
    assert watts(read(steady(header, cells), **remedy)) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (steady("Time (ms),Current (mA),Power (mW)", ",00,300,500,1202,000"), "more cells than the 3 of its header"),
        (steady("Time (s),Power (W)\ns,mW", ",2"), "below it as its unit"),
        (steady("Time (s),Power (W)", ",2 W", count=50), "line 2: '2 W' is not a number, and 49 more"),
        (steady("Time (s),Power (W)", ",nan"), "no row has a number"),
        (steady("Time (s),Voltage (V),current_µA", ",5,2").encode("cp1252"), "no unit of current"),
        (steady("Time (s),Power (W)", ",2").encode("utf-16"), "UTF-8"),
        ("Time (s),Power (W)\n0,1\n1,oops\n", "line 3: 'oops'"),
        ("Time (s),Power (W)\n0,1\n1,1\n0,1\n", "do not rise at row 3"),
        ("Time (s),Channel,Power (W)\n0,1,5\n0,2,1\n1,1,5\n", "of 2 rails"),
        (steady("t_s power_W", " 2"), "commas, semicolons or tabs"),
        ("Time (s),Power (W)\n", "at least two rows"),
        pytest.param("x" * 400_000, "a line of over", id="no-lines"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(text, message):
    with pytest.raises(Failure, match=message):
        read(text)


@pytest.mark.parametrize("rate_hz", [None, 1000])
def test_labview_with_a_shunt_that_a_flag_names_and_a_channel_in_units_a_second(rate_hz):
    settings = "LabVIEW Measurement\t\nWriter_Version\t2\nY_Unit_Label\tVolts\tm/s\nDelta_X\t0.001\t0.001\n"
    text = settings + "X_Value\tVoltage_0\tAir\tComment\n" + "\t0.01\t3\n\t0.01\t2\n" * 3
    saved = read(text, new_headings=[("2", "Shunt (V)")], shunt_milliohms=20, volts=5, rate_hz=rate_hz)
    assert (watts(saved), saved.step_s, len(saved.time_s)) == ([pytest.approx(2.5)], pytest.approx(0.001), 6)


def test_a_flag_that_names_no_column_is_refused():
    with pytest.raises(Failure, match="no column `7`"):
        read(steady("Time (s),Power (W)", ",2"), new_headings=[("7", "")])


@pytest.mark.parametrize(
    ("last", "note"),
    [
        ("5,50", "line 7 is cut short"),
        ("5,500,20", "line 7 is cut short"),
        ("5,500,2006,500,2000\n", "line 7 has more cells"),
        ("Total,2500,10000\n", "line 7 sums up"),
        ("5,500,nan\n", "1 of 6 rows lack a reading"),
        ("5,500,9.9E+37\n", "1 of 6 rows lack a reading"),
        ("500,500,2000\n", "no rows for 496 s"),
    ],
)
def test_a_bad_row_is_left_out_with_a_note(last, note):
    saved = read(steady("Time (s),Current (mA),Power (mW)", ",500,2000") + last)
    assert (watts(saved), saved.step_s) == ([2], 1)
    assert [note in each for each in saved.notes] == [True]


def test_negative_power_is_kept_with_a_note():
    saved = read(steady("Time (s),Power (W)", ",-2"))
    assert (watts(saved), "wired backwards" in saved.notes[0]) == ([-2], True)


def test_one_line_says_what_was_taken():
    assert read(steady("t_us,bus_V,shunt_mV,current_mA", "000,5,60,600")).description == (
        "meter.csv: rail0 is `current_mA` in mA times `bus_V` in V; 5 rows at 1,000 Hz, by `t_us` in μs"
    )


@pytest.mark.parametrize(
    ("heading", "first", "second", "hours_later"),
    [
        ("time", "2026-03-03T10:00:00.000+01:00", "2026-03-03T10:00:00.500+01:00", [0]),
        ("time", "2026-03-03 03:30:00-0530", "2026-03-03 03:30:00.5-0530", [0]),
        ("Wall-clock time (UTC)", "2026-03-03 09:00:00.0", "2026-03-03 09:00:00.5", [0]),
        ("timestamp", f"{NINE_UTC}", f"{NINE_UTC + 0.5}", [0]),
        ("timestamp", f"{NINE_UTC * 1000:.0f}", f"{NINE_UTC * 1000 + 500:.0f}", [0]),
        ("when", "3/3/2026 6:00:00.0 PM", "3/3/2026 6:00:00.5 PM", [0, 9]),
        ("time", "03.04.2026 09:00:00", "03.04.2026 09:00:00.5", [15, 24, 735, 744]),
        ("time", "23:59:59.5Z", "00:00:00.0Z", [15 - 24 - 1 / 7200, 15 - 1 / 7200, 15 + 24 - 1 / 7200]),
    ],
)
def test_wall_clock_times_on_a_machine_in_tokyo(heading, first, second, hours_later, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        saved = read(f"{heading},Power (W)\n{first},2\n{second},2\n")
        moments = saved.wall_clock.unix_times(NINE_UTC)
    time.tzset()
    assert saved.time_s.tolist() == [0, 0.5]
    assert [(each - NINE_UTC) / 3600 for each in moments] == pytest.approx(hours_later)


def test_times_that_are_coarser_than_the_rows_are_spread_out():
    saved = read("Time (s),Power (W)\n" + "".join(f"{(7 + row) // 10},2\n" for row in range(40)))
    assert saved.time_s == pytest.approx(0.7 + np.arange(40) / 10)


@pytest.mark.parametrize("seed", range(25))
def test_blocks_pandas_and_averaging_keep_the_energy(seed, monkeypatch):
    chance = random.Random(seed)
    separator, mark = chance.choice([",.", ";,", "\t.", "\t,", "|."])
    count, form = chance.randrange(500, 3000), chance.choice(["{:.4f}", "{:.6e}", '"{:.4f}"', " {:.4f}"])
    amps, volts = np.random.default_rng(seed).uniform((0, 4), (2, 6), (count, 2)).round(4).T
    lines = [
        separator.join(form.format(each).replace(".", mark) for each in (row / 1000, amps[row], volts[row]))
        for row in range(count)
    ]
    for nuisance in chance.sample(["", separator * 2, "rebooting", f"1{separator}2", separator.join("12345")], 3):
        lines.insert(chance.randrange(10, count), nuisance)
    text = chance.choice(["\n", "\r\n", "\r\r\n"]).join([f"t (s){separator}I (A){separator}U (V)", *lines, ""])
    monkeypatch.setitem(sys.modules, "pandas", None) if seed % 5 == 0 else None
    for name in ("_HEAD_CHARACTERS", "_BLOCK_CHARACTERS"):
        monkeypatch.setattr(log, name, chance.randrange(500, 5000))
    monkeypatch.setattr(rows, "_PANDAS_FROM_CHARACTERS", 1)
    monkeypatch.setattr(averaging, "_MAX_SAMPLES", room := chance.choice([100, 700, 10_000]))
    saved = read(text)
    group = round(saved.step_s * 1000)
    assert len(saved.time_s) == count // group <= room
    kept = slice(count // group * group)
    assert saved.readings[0] == pytest.approx((amps * volts)[kept].reshape(-1, group).mean(axis=1), rel=1e-5)
    assert saved.time_s == pytest.approx((np.arange(count // group) * group + (group - 1) / 2) / 1000)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(10))
def test_a_mangled_file_is_read_or_refused(seed):
    chance, files = random.Random(seed), sorted((DATA / "meters").glob("*.[cl][sv][vm]"))
    for _ in range(60):
        data = bytearray(chance.choice(files).read_bytes())
        for _ in range(chance.randrange(1, 6)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 9, 300])] = chance.choice(
                [b"", b"\n", b",", b'"', b"\t", b"-", b"e99", b"\0", b"9" * 12, b":", b"0"]
            )
        try:
            saved = read(bytes(data), volts=5)
        except Failure:
            continue
        assert saved.step_s > 0 and (np.diff(saved.time_s) >= 0).all()
