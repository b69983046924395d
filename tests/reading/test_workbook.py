import datetime

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from gpsysid.errors import DataError
from gpsysid.reading.read import read

ROWS = [["t", "u", "y"], [0, 1, 2.5], [0.5, 2, None], [1, 3, 4.125], [1.5, 4, 5]]
COLUMNS = {"inputs": "u", "outputs": "y", "time": "t"}


@pytest.fixture
def save(tmp_path):
    def call(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "log.xlsx")
        return tmp_path / "log.xlsx"

    return call


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Oven test"], [], ROWS[0], ["s", "W", "°C"], *ROWS[1:3], [], *ROWS[3:], ["Total", 10, 11.625]],
        [[], *([None, *row] for row in ROWS)],
        [[None if cell is None else str(cell).replace(".", ",") for cell in row] for row in ROWS],
    ],
)
def test_sheets_as_people_lay_them_out(save, rows):
    data = read(save(about=[["Notes"], ["none"]], log=rows), **COLUMNS)
    assert_array_equal(np.c_[data.u, data.y], [[1, 2.5], [2, np.nan], [3, 4.125], [4, 5]])
    assert data.dt == 0.5


@pytest.mark.parametrize(
    "part", [lambda stamp: stamp, datetime.datetime.time, lambda stamp: stamp - stamp.min.replace(2024)]
)
def test_date_cells_through_midnight(save, part):
    stamps = [datetime.datetime(2024, 1, 1, 23, 59, 59) + datetime.timedelta(seconds=k / 2) for k in range(5)]
    assert read(save(log=[ROWS[0], *([part(stamp), 1, 2] for stamp in stamps)]), **COLUMNS).dt == 0.5


def test_two_matching_sheets_need_a_choice(save):
    path = save(first=ROWS, second=ROWS[:4])
    with pytest.raises(DataError, match=r"'first', 'second'.*sheet="):
        read(path, **COLUMNS)
    assert len(read(path, **COLUMNS, sheet="second")) == 3
    with pytest.raises(DataError, match="no sheet 'third'"):
        read(path, **COLUMNS, sheet="third")


def test_a_bad_cell_is_placed(save):
    with pytest.raises(DataError, match="sheet 'log', row 7: column 'y' holds '3 C'"):
        read(save(log=[[], *ROWS, [2, 5, "3 C"]]), **COLUMNS)


@pytest.mark.parametrize("microseconds", [2500, 1250])
def test_clock_cells_finer_than_a_millisecond(save, microseconds):
    stamps = [datetime.datetime(2024, 1, 1, 9) + datetime.timedelta(microseconds=k * microseconds) for k in range(200)]
    data = read(save(log=[ROWS[0], *([stamp.time(), 1, 2] for stamp in stamps)]), **COLUMNS)
    assert (len(data), data.dt) == (200, microseconds / 1e6)


def test_empty_rows_status_text_and_a_mean_row(save):
    path = save(log=[["u", "y"], [1, 2], [2, "Bad"], [], [], [3, 4], [5, 9], [], [2.75, 5]])
    data = read(path, inputs="u", outputs="y")
    assert_array_equal(np.c_[data.u, data.y].T, [[1, 2, np.nan, np.nan, 3, 5], [2, np.nan, np.nan, np.nan, 4, 9]])


def test_a_sheet_for_each_signal(save):
    path = save(u=[["t", "value"], *([k, -k] for k in range(30))], y=[["t", "value"], [3, 7], [29, 8]])
    data = read(path, inputs="u", outputs="y")
    assert (data.u[:, 0].tolist(), data.y[[3, 29], 0].tolist()) == ([-k for k in range(30)], [7, 8])
