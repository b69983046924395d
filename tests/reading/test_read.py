import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpsysid.errors import DataError, LimitError, OptionError
from gpsysid.reading.read import read, read_log
from gpsysid.tables.grid import IrregularTimeError

LOG = "t,u,y\n0,1,2\n2,3,4\n4,5,6\n"


def test_where_dt_comes_from(read_text):
    assert [read_text(LOG, **given).dt for given in ({}, {"time": None}, {"time": None, "dt": 5}, {"dt": 2})] == [
        2,
        1,
        5,
        2,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 1}, "step by 2, but dt is 1"),
        ({"dt": "2"}, "dt must be"),
        ({"inputs": None}, "Its columns are"),
        ({"outputs": []}, "Its columns are"),
        ({"inputs": 2}, "asked for twice"),
        ({"inputs": 3}, "no column 3"),
        ({"inputs": 1.0}, "a name or a position"),
    ],
)
def test_bad_arguments(read_text, options, message):
    with pytest.raises(DataError, match=message):
        read_text(LOG, **options)


def test_a_setpoint_and_regressors_are_columns_too(read_text):
    data = read_text("t,u,y,sp,load\n0,1,2,3,4\n1,1,2,5,6\n2,1,2,5,6\n4,1,2,7,8\n", setpoint="sp", regressors="load")
    assert_array_equal(np.c_[data.setpoint, data.regressors].T, [[3, 5, 5, np.nan, 7], [4, 6, 6, np.nan, 8]])
    assert data.regressor_names == ("load",)


def test_too_many_inputs_are_refused_before_the_file_is_opened():
    with pytest.raises(LimitError, match="13,000 inputs"):
        read("absent.csv", inputs=range(13_000), outputs=-1)


def test_true_times_keep_only_the_rows_with_their_inputs(tmp_path):
    (tmp_path / "log.csv").write_text(LOG.replace("2,3,4", "2,Bad,4"))
    log = read_log(tmp_path / "log.csv", inputs="u", outputs="y", time="t")
    assert_array_equal(np.c_[log.time, log.u, log.y], [[0, 1, 2], [4, 5, 6]])


def test_the_order_of_rows(read_text):
    data = read_text("t,u,y\n4,5,6\n2,3,4\n0,1,2\n")
    assert_array_equal(np.c_[data.u, data.y], [[1, 2], [3, 4], [5, 6]])
    assert "reversed" in data.notes[0]
    with pytest.raises(DataError, match=r"line 5: the time .* goes back by 4"):
        read_text(LOG + "0,1,2\n")


def test_an_irregular_log_keeps_its_true_times(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Time,Dose,Level\n5,1,0\n5.5,0,\n7,0,2\n15,0,1\n")
    with pytest.raises(IrregularTimeError, match=r"read_log.*fit_continuous"):
        read(path, inputs="dose", outputs="level", time="time")
    log = read_log(path, inputs="dose", outputs="level", time="time")
    assert_array_equal(np.c_[log.time, log.u, log.y], [[5, 1, 0], [5.5, 0, np.nan], [7, 0, 2], [15, 0, 1]])
    assert (log.inputs, log.outputs) == (("Dose",), ("Level",))
    assert read_log(path, outputs="level", time="time").u.shape == (4, 0)
    with pytest.raises(OptionError, match="time"):
        read_log(path, outputs="level", time=None)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.mat", "a.npz", "a.parquet", "a.pkl"])
@pytest.mark.parametrize("content", [None, b"", bytes(range(256)) * 4])
def test_absent_empty_and_foreign_files(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=name):
        read(tmp_path / name, inputs=0, outputs=1)


@pytest.mark.parametrize(
    ("name", "columns", "dt", "delimiter", "skip"),
    [
        *((f"daisy/{name}.dat", (None, 0, 1), 1, None, 0) for name in ("ballbeam", "dryer", "flutter", "robot_arm")),
        ("daisy/winding.dat", (None, 4, 6), 1, None, 0),
        ("daisy/heating_system.dat", (0, 1, 2), 2, None, 0),
        ("lab/gas-furnace.csv", (None, 0, 1), 1, ",", 1),
        ("lab/Step_Test_Data.csv", ("Time", 6, 4), 1, ",", 1),
        ("lab/swept1-0-10hz.txt", ("t", 2, 4), 0.002, "\t", 2),
        ("lab/test_battery_nplc_02_1.csv", ("Timestamp", 1, 2), 0.01503, ";", 1),
        ("tclab/data_step_test.csv", (0, 1, 2), 1.004, ",", 0),
        ("tclab/mimo_data.txt", ("Time", 2, 4), 3.003, ",", 1),
    ],
)
def test_public_logs_match_loadtxt(public_data, name, columns, dt, delimiter, skip):
    data = read(public_data / name, time=columns[0], inputs=columns[1], outputs=columns[2])
    expected = np.loadtxt(public_data / name, delimiter=delimiter, skiprows=skip, usecols=columns[1:])
    assert_allclose(np.c_[data.u, data.y], expected, rtol=1e-14)
    assert data.dt == pytest.approx(dt, rel=1e-3)


@pytest.mark.parametrize(("name", "rows"), [("additional_example1_fir", 667), ("example3_outlier", 990)])
def test_files_from_matlab(public_data, name, rows):
    assert len(read(public_data / f"matlab/{name}.mat", inputs="u_estimation", outputs="y_estimation")) == rows
