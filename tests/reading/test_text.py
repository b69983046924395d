import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpsysid.errors import DataError
from gpsysid.reading import records

U = [0, 0, 1250.5, 1250.5, -3.25, 8]
Y = [20.125, 21, 22.5, -0.75, 24, 25.5]
BODY = "".join(f"{k / 2},{u},{y}\n" for k, (u, y) in enumerate(zip(U, Y, strict=True)))
CLEAN = "t,u,y\n" + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BY_POSITION = {"time": 0, "inputs": 1, "outputs": 2}


def each_line(edit, text=CLEAN):
    return "".join(edit(k, line) + "\n" for k, line in enumerate(text.splitlines()))


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": each_line(lambda k, line: "  " + line.replace(",", " \t  ") + " "),
    "spaces and crlf": CLEAN.replace(",", " ").replace("\n", " \r\n"),
    "spaces and empty rows": CLEAN.replace(",", " ").replace("\n", "\n\n  \n"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": each_line(lambda k, line: '"' + line.replace(";", '","') + '"', EUROPEAN),
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1250", "1\xa0250"),
    "thousands commas": CLEAN.replace("1250.5", '"1,250.5"'),
    "title": "Oven test, run 2; by day\n\n" + CLEAN,
    "settings": "Rate,100\nChannels,2\nRange,-10,10\n" + CLEAN,
    "many settings": "Rate,100\n" * 300 + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "comments": "# a, b, c\n% 1,2,3\n" + CLEAN.replace("\n1.0", "\n# valve opened, at 1\n1.0"),
    "commented header": "# t u y\n" + BODY,
    "commas over spaces": "# t,u,y\n" + BODY.replace(",", " "),
    "units": "t,u,y\ns,W,°C\n" + BODY,
    "numbered units": "t,u,y\ns,1,°C\n" + BODY,
    "units in names": "t (s),u [W],y (°C)\n" + BODY,
    "units in spaced names": "t (s) u [W] y (°C)\n" + BODY.replace(",", " "),
    "groups": "clock,drive,sensor\n" + CLEAN,
    "case and spaces": " T , U,Y \n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n \n"),
    "empty rows and crlf": CLEAN.replace("\n", "\r\n\r\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators on data": "t,u,y\n" + BODY.replace("\n", ",\n"),
    "index": each_line(lambda k, line: f"{k or ''},{line}"),
    "index named #": each_line(lambda k, line: f"{k or '#'},{line}"),
    "labels": each_line(lambda k, line: f"{'run a' if k else 'label'},{line}"),
    "remarks": each_line(lambda k, line: line + [",note", ",", ',"a,\nb"', ",a, b", ',5" pipe', "", ",#1"][k]),
    "unnamed remark": CLEAN.replace("22.5", "22.5,pump on"),
    "footer": CLEAN + "Total,2505.75,112.375\nEnd of log\n",
    "mean row": CLEAN + "\n,417.63,18.729\n",
    "mean row with a time": CLEAN + ",,\n1.25,417.6,18.7\n",
    "statistics": EUROPEAN + "\nMittelwert;417,6;18,7\n\nRMS;722;20,8\n",
    "mean row with no blank line": CLEAN + "Moyenne,417.6,18.7\n",
    "cut short": CLEAN + "3.0,1",
    "padding": CLEAN + "\0" * 9,
    "fortran": CLEAN.replace("1250.5", "1.2505D+03"),
}


def assert_clean(data):
    assert_array_equal(data.u[:, 0], U)
    assert_array_equal(data.y[:, 0], Y)
    assert data.dt == 0.5


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("piece", [20, records.PIECE_BYTES])
def test_a_file_as_saved_equals_the_clean_one(read_text, monkeypatch, name, piece):
    monkeypatch.setattr(records, "PIECE_BYTES", piece)
    assert_clean(read_text(SAVED[name]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read_text, encoding):
    data = read_text("t,u,Température (°C)\n" + BODY, encoding, outputs="température")
    assert_clean(data)
    assert data.outputs == ("Température (°C)",)


@pytest.mark.parametrize("name", ["Δp", "Δp (µbar)", "θ₁", "温度", "y ±1 °C", "Ω·m²"])
@pytest.mark.parametrize("top", ["", "# encoding: cp1252\n"])
def test_utf_8_is_not_taken_for_windows_1252(read_text, top, name):
    data = read_text(f"{top}t,u,{name}\n0,−1,2\n1,−2,−3\n2,−1,−4\n", outputs=name)
    assert (data.outputs, data.u[:, 0].tolist(), data.y[:, 0].tolist()) == ((name,), [-1, -2, -1], [2, -3, -4])


@pytest.mark.parametrize("top", ["", "Oven test\n", "# no, names\n", "Rate,100\n"])
@pytest.mark.parametrize("body", [BODY, BODY.replace(",", " "), EUROPEAN[6:]])
def test_no_header(read_text, top, body):
    data = read_text(top + body, **BY_POSITION)
    assert_clean(data)
    assert (data.inputs, data.outputs) == (("u",), ("y",))


def test_positions_take_the_names_and_not_the_units(read_text):
    data = read_text("Time,Heater,Temp\ns,W,°C\n" + BODY, time="0", inputs=[1], outputs=-1)
    assert (data.inputs, data.outputs) == (("Heater",), ("Temp",))


def test_a_header_of_numbers(read_text):
    assert_clean(read_text("x-axis,1,2\nsecond,Volt,Volt\n" + BODY, **BY_POSITION))
    assert_clean(read_text(",0,1\n" + BODY, **BY_POSITION))


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A", "#DIV/0!", " ", "-"])
@pytest.mark.parametrize("row", [0, 2, 5])
def test_missing_outputs_keep_their_rows(read_text, cell, row):
    data = read_text(CLEAN.replace(f",{Y[row]}\n", f",{cell}\n"))
    assert_array_equal(data.y[:, 0], np.where(np.arange(6) == row, np.nan, Y))
    assert f"line {row + 2}" in data.notes[0]


@pytest.mark.parametrize("cell", ["Bad Input", "I/O Timeout", "[-11059] No Good Data", "Error 502", "####", ""])
@pytest.mark.parametrize("row", [0, 2, 5])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_status_text_is_a_missing_sample(read_text, cell, row, delimiter):
    for column in (1, 2):
        lines = [line.split(delimiter) for line in (CLEAN if delimiter == "," else EUROPEAN).splitlines()]
        lines[row + 1][column] = cell
        data = read_text("".join(delimiter.join(line) + "\n" for line in lines))
        expected = np.c_[U, Y]
        expected[row, column - 1] = np.nan
        assert_array_equal(np.c_[data.u, data.y], expected)
        assert cell in data.notes[0]


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("empty", [",,", "NaN,NaN,NaN", '"","",""'])
def test_empty_rows_do_not_close_up_time(read_text, time, empty):
    k = np.arange(200.0)
    lost = (k >= 90) & (k < 120)
    data = read_text("t,u,y\n" + "".join(f"{empty}\n" if lost[int(j)] else f"{j},{j},{-j}\n" for j in k), time=time)
    assert_array_equal(np.c_[data.u, data.y], np.where(lost[:, None], np.nan, np.c_[k, -k]))
    assert "30" in data.notes[0]


def test_an_outage_of_every_column_at_the_end_of_the_head(read_text):
    data = read_text("u,y\n" + "1,2\n" * 900 + "Bad,Bad\n" * 200 + "3,4\n", time=None)
    assert_array_equal(data.u[:, 0], np.repeat([1, np.nan, 3], [900, 200, 1]))


def test_without_times_a_mean_row_and_a_second_header_are_still_no_samples(read_text):
    text = "u,y\n" + "".join(f"{u},{y}\n" for u, y in zip(U, Y, strict=True))
    assert_clean(read_text(text + "\n417.625,18.72917\n", time=None, dt=0.5))
    assert len(read_text(text + "\n8,26\n", time=None)) == 7
    with pytest.raises(DataError, match="line 8: column 'u' holds 'u'"):
        read_text(text + text, time=None)


def test_an_output_that_is_mostly_missing(read_text):
    data = read_text("u,y\n" + "".join(f"{k},{k if k % 100 == 50 else ''}\n" for k in range(1200)), time=None)
    assert_array_equal(data.u[:, 0], np.arange(1200))
    assert_array_equal(np.flatnonzero(~np.isnan(data.y)), np.arange(50, 1200, 100))


def test_switches_are_zeros_and_ones(read_text):
    for off, on in (("OFF", "on"), ("False", "True")):
        assert_array_equal(read_text(f"t,u,y\n0,{off},1\n1,{on},2\n2,{on},3\n").u[:, 0], [0, 1, 1])


def test_left_out_rows_are_noted(read_text):
    assert "Total" in " ".join(read_text(SAVED["footer"]).notes)
    assert "cut short" in read_text(SAVED["cut short"]).notes[0]
    assert read_text(SAVED["title"]).notes == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("20.125", "about 20"), "line 2: column 'y' holds 'about 20'"),
        (CLEAN.replace("22.5", "22\x005"), "line 4: column 'y' holds"),
        (CLEAN.replace("22.5", "inf"), "line 4: column 'y' is infinite"),
        ("Title\n\n" + CLEAN.replace("\n", "\n\n").replace("-3.25", "<3"), "line 13: column 'u' holds '<3'"),
        (SAVED["remarks"].replace("-3.25", "3 V"), "line 7: column 'u' holds '3 V'"),
        (CLEAN.replace("-3.25", "-3,25"), "line 6: the row has 4 fields"),
        (CLEAN.replace("-3.25,", ""), "line 6: the row has 2 fields"),
        (CLEAN.replace("-3.25", "").replace(",", " "), "line 6: the row has 2 fields"),
        ("t,u,y\n" + "0,5,1,5,2,5\n" * 4, "line 2: the data has 6 fields, but the header above it has 3"),
        (CLEAN + CLEAN, "line 8: column 't' holds 't'"),
        ("t,u,y\n0,open,1\n1,shut,2\n", "line 2: column 'u' holds 'open', 'shut' and no numbers"),
        (CLEAN.replace("1.5,1250.5,", ",1250.5,"), "line 5: column 't' is missing"),
        (EUROPEAN.replace("22,5", "22.5"), "mixes decimal points and decimal commas"),
        ("t\tu\ty\n0\t1,250\t1\n1\t2,500\t2\n", "line 2: column 'u' holds '1,250', where ',' could be"),
        ("t;u;y\n0,5;1.250;1\n1,5;2.500;2\n", "line 2: column 'u' holds '1.250', where '.' could be"),
        ('t,u,y,note\n0,1,2,a\n1,1,2,"b\n2,1,2,c\n3,1,2,d"\n4,1,2,e\n', "line 3: a quote opens"),
        ('t,u,y,note\n0,1,2,a\n1,1,2,"b\n2,1,2,c\n', "line 3: a quote opens"),
        ("t,u,y\n", "no rows of numbers"),
        ("t,u,y\n0,1,\n1,2,\n", "column 'y' has no values"),
        ("t,u,y,y\n0,1,2,3\n1,1,2,3\n", "could be column 2 or 3"),
        ("t,u,z\n" + BODY, "no column 'y'. Its columns are 0: 't', 1: 'u', 2: 'z'"),
        (BODY, "no header"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line_and_cause(read_text, text, message):
    with pytest.raises(DataError, match=r"log\.csv") as caught:
        read_text(text)
    assert message in str(caught.value)


def test_a_bad_first_row_with_no_header_is_not_taken_for_one(read_text):
    with pytest.raises(DataError, match="line 1: column 2 holds '20 C'"):
        read_text(BODY.replace("20.125", "20 C"), **BY_POSITION)


def test_grouped_thousands_need_evidence(read_text):
    data = read_text('t,u,y\n0.5,"1,250",1\n1.5,900,2\n')
    assert_array_equal(data.u[:, 0], [1250, 900])
    assert "thousands" in data.notes[0]


@pytest.mark.parametrize("piece", [7000, records.PIECE_BYTES])
def test_what_shows_only_far_down_the_file(read_text, monkeypatch, piece):
    monkeypatch.setattr(records, "PIECE_BYTES", piece)
    quiet = "t;u;y\n" + "".join(f"{k};0;1\n" for k in range(1500))
    assert read_text(quiet + "1500;0,5;1\n").u[-1, 0] == 0.5
    with pytest.raises(DataError, match="line 1502: the row has 4 fields"):
        read_text(quiet + "1500;0;5;1\n1501;0;1\n")


def test_a_long_row_at_the_start_of_a_piece(read_text, monkeypatch):
    quiet = "".join(f"{k},0,1\n" for k in range(1500))
    monkeypatch.setattr(records, "PIECE_BYTES", len(quiet) - 2)
    with pytest.raises(DataError, match="line 1502: the row has 4 fields"):
        read_text("t,u,y\n" + quiet + "1500,0,5,1\n1501,0,1\n")


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 10**6),
    style=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    form=st.sampled_from([".17g", ".6e", ".2f", ".0f"]),
    top=st.sampled_from(["", "a{0}b\n", "Test 3\n\na{0}b\n(V){0}(m)\n"]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_random_numbers_come_back(read_text, seed, style, form, top, end):
    rng = np.random.default_rng(seed)
    cells = [
        [format(x, form) for x in row] for row in rng.normal(size=(rng.integers(2, 30), 2)) * 10 ** rng.uniform(0, 5)
    ]
    text = top.format(style[0]) + "".join(style[0].join(row).replace(".", style[1]) + "\n" for row in cells)
    data = read_text(text.replace("\n", end), inputs=0, outputs=1, time=None)
    assert_allclose(np.c_[data.u, data.y], np.array(cells, dtype=float), rtol=1e-13)
