"""The table format of cmacrt, as people save it."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cmacrt.errors import InputError
from cmacrt.logs.read import read_log
from cmacrt.logs.tables import text


def join_lines(lines):
    return "\n".join(lines) + "\n"


def map_cells(lines, change):
    return join_lines(",".join(change(line.split(","))) for line in lines)


EQUIVALENT_FORMS = {
    "clean": join_lines,
    "byte-order mark": lambda lines: "\ufeff" + join_lines(lines),
    "no last line end": "\n".join,
    "title": lambda lines: join_lines(["Run 3, left arm", "Rate,100,,,,,,,,", "", *lines]),
    "commented header": lambda lines: "# " + join_lines(lines),
    "capitals": lambda lines: join_lines(lines).upper(),
    "CR LF": lambda lines: join_lines(lines).replace("\n", "\r\n"),
    "CR CR LF": lambda lines: join_lines(lines).replace("\n", "\r\r\n"),
    "CR": lambda lines: join_lines(lines).replace("\n", "\r"),
    "tabs": lambda lines: join_lines(lines).replace(",", "\t"),
    "aligned": lambda lines: join_lines(" ".join(cell.rjust(25) for cell in line.split(",")) for line in lines),
    "spaces after commas": lambda lines: join_lines(lines).replace(",", ", "),
    "decimal commas": lambda lines: join_lines(lines).replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda lines: join_lines(lines).replace(",", "\t").replace(".", ","),
    "quotes": lambda lines: map_cells(lines, lambda cells: [f'"{cell}"' for cell in cells]),
    "column of notes": lambda lines: map_cells(lines, lambda cells: ['"a, b"', *cells]),
    "trailing separator": lambda lines: join_lines([lines[0], *(line + "," for line in lines[1:])]),
    "columns in another order": lambda lines: map_cells(lines, lambda cells: cells[1:4] + cells[:3:-1] + cells[:1]),
    "row of units": lambda lines: join_lines([lines[0], "s" + ",rad" * 3 + ",rad/s" * 3 + ",Nm" * 3, *lines[1:]]),
    "rows out of order": lambda lines: join_lines([*lines[:9], lines[10], lines[9], *lines[11:]]),
    "newest first": lambda lines: join_lines(lines[:1] + lines[:0:-1]),
}


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_every_form_gives_the_clean_result(arm, write_text, form):
    log = read_log(write_text(EQUIVALENT_FORMS[form](arm.lines)))
    arm.assert_matches(log)
    assert tuple(joint.lower() for joint in log.joints) == arm.joints
    assert log.left_out == {}


@pytest.mark.parametrize("block", [500, 2**23])
def test_stray_rows_are_left_out_and_counted(arm, write_text, monkeypatch, block):
    monkeypatch.setattr(text, "_BLOCK_CHARACTER_COUNT", block)
    lines = arm.lines
    stray_lines = ['oops "', "x," * 9 + "x", lines[0], lines[5] + lines[6], lines[7][:30], "0.305" + ",1e30" * 9]
    restamped = "0.49" + ",0.5" * 9
    corrupted = [
        *lines[:30],
        *stray_lines,
        *lines[30:51],
        restamped,
        lines[50],
        "",
        ",,,,,,,,,",
        *lines[51:],
        lines[3][:50],
    ]
    log = read_log(write_text("\n".join(corrupted)))
    arm.assert_matches(log)
    assert log.left_out == {"unreadable": 6, "repeated stamp": 1, "repeated row": 1, "blank": 2, "cut last line": 1}


def test_a_file_cut_anywhere_in_its_last_line_gives_no_wrong_value(arm, write_text):
    for lost in range(5, len(arm.lines[-1]), 3):
        arm.assert_matches(read_log(write_text("\n".join(arm.lines)[:-lost])), slice(-1))


def test_a_missing_value_costs_its_row(arm, write_text):
    lines = list(arm.lines)
    lines[11] = lines[11].rsplit(",", 1)[0] + ","
    log = read_log(write_text(lines))
    arm.assert_matches(log, np.arange(200) != 10)
    assert log.left_out == {"missing a value": 1}


@pytest.mark.parametrize("stamp", ["-86400", "86400"])
@pytest.mark.parametrize("index", [1, 50, 201])
def test_a_stray_stamp_is_left_out(arm, write_text, stamp, index):
    log = read_log(write_text([*arm.lines[:index], stamp + ",0.5" * 9, *arm.lines[index:]]))
    arm.assert_matches(log)
    assert log.left_out == {"stray stamp": 1}


def test_with_a_rate_stray_lines_take_no_tick(arm, write_text):
    lines = [line.partition(",")[2] for line in arm.lines]
    arm.assert_matches(read_log(write_text([*lines[:20], "x," * 8 + "x", *lines[20:41], *lines[40:]]), rate=100))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: "", "empty"),
        (lambda lines: lines[:1], "no rows"),
        (lambda lines: lines[:2], "only one row"),
        (lambda lines: [line.partition(",")[2] for line in lines], "no time.*--rate"),
        (lambda lines: lines[1:], "10 columns and no header.*--columns"),
        (lambda lines: [lines[0].replace("q_elbow", "q_base"), *lines[1:]], "two columns named q_base"),
        (lambda lines: [lines[0].replace("tau_", "tau_j"), *lines[1:]], "matched by name"),
        (lambda lines: [lines[0], *(line + " Nm" for line in lines[1:])], "Nm' in column tau_wrist_1"),
        (lambda lines: [lines[0], *(line + ",1" for line in lines[1:])], "11 cells where 10"),
        (lambda lines: [*lines, "2" + ",0" * 8 + ',"1,234.5"'], "thousands separator"),
        (lambda lines: [lines[0], *(line[0] + line[line.index(",") :] for line in lines[1:])], "too coarse.*--rate"),
        (lambda lines: lines + [line.replace(",0.", ",-0.") for line in lines[1:]], "starts again at row 201"),
        (lambda lines: "1," * 500_000, "too long"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(arm, write_text, change, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read_log(write_text(change(arm.lines)))


def test_other_encodings_and_missing_files_are_refused(arm, tmp_path):
    (tmp_path / "wide.csv").write_text(join_lines(arm.lines), encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        read_log(tmp_path / "wide.csv")
    with pytest.raises(InputError, match="No such file"):
        read_log(tmp_path / "absent.csv")


EDITS = st.tuples(st.integers(0, 1500), st.integers(0, 300), st.text(',;"\n\r\t e.-01_[]()\0q', max_size=6))


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(edits=st.lists(EDITS, max_size=4))
def test_damage_gives_a_valid_log_or_a_message(arm, write_text, edits):
    damaged = join_lines(arm.lines[:12])
    for start, length, insert in edits:
        damaged = damaged[:start] + insert + damaged[start + length :]
    try:
        log = read_log(write_text(damaged))
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        assert (np.diff(log.elapsed) > 0).all()
        assert np.isfinite(log.q).all()
        assert all((np.isfinite(values) == np.isfinite(values[0])).all() for values in log.signals.values())


@pytest.mark.parametrize(("epoch", "rate"), [(0, 200), (1_460_000_000, 200), (0, 250), (0, 1000)])
def test_rows_under_rounded_stamps_are_all_kept_and_spread(write_text, epoch, rate):
    time = 0.0071 + np.arange(600) / rate
    lines = [f"{epoch + t:.2f},{np.sin(t)}" for t in time]
    log = read_log(write_text(["time,q_a", *lines[:300], *lines[299:]]))
    np.testing.assert_array_equal(log.q[:, 0], np.sin(time))
    np.testing.assert_allclose(log.elapsed, time - time[0], atol=0.004 if rate == 250 else 1e-6)
    assert log.left_out == {"repeated row": 1} and "rounded to 10 ms" in log.notes[0]


@pytest.mark.parametrize("offset", [1e-6, 0.5])
def test_a_second_row_under_every_stamp_is_not_taken_for_rounding(write_text, offset):
    time = np.arange(300) / 100
    log = read_log(write_text(["time,q_a", *(f"{t},{np.sin(t) + more}" for t in time for more in (0, offset))]))
    np.testing.assert_array_equal(log.q[:, 0], np.sin(time))
    assert log.left_out == {"repeated stamp": 300}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_utf_16_is_refused_by_name(arm, tmp_path, encoding):
    (tmp_path / "log.txt").write_text("\r\n".join(arm.lines), encoding)
    with pytest.raises(InputError, match=r"UTF-16.*CSV UTF-8"):
        read_log(tmp_path / "log.txt")
