import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpsysid.data import CHUNK, Data
from gpsysid.errors import DataError

X = [1.0, 2.0, 3.0, 4.0]
DATES = pd.date_range("2024-01-01", periods=4, freq="250ms")


@pytest.mark.parametrize(
    "values",
    [
        *(X, tuple(X), range(1, 5), np.array(X, "f4"), np.array(X, ">i2")[:, None], np.ma.array(X)),
        *(torch.tensor(X, requires_grad=True), torch.tensor(X, dtype=torch.bfloat16)),
        *(pd.Series(X), pd.Series(X, dtype="Int64"), pd.DataFrame(X), pd.Index(X)),
    ],
)
def test_every_kind_of_array(values):
    data = Data(values, values)
    assert_array_equal(np.c_[data.u, data.y], np.c_[X, X])
    assert (len(data), data.u.dtype, data.dt, data.inputs, data.outputs, data.notes) == (
        4,
        float,
        1,
        ("u",),
        ("y",),
        (),
    )


@pytest.mark.parametrize(
    "y", [[1, np.nan], [1, None], np.ma.array([1, 7], mask=[0, 1]), pd.Series([1, pd.NA], dtype="Int64")]
)
def test_a_sample_may_be_missing(y):
    assert_array_equal(Data([1, 2], y).y[:, 0], [1, np.nan])
    assert_array_equal(Data(y, [1, 2]).u[:, 0], [1, np.nan])


@pytest.mark.parametrize("rows", [slice(1, 3), [1, 2], (2, -3), range(1, 3), pd.Series([False, True, True, False])])
def test_excluded_rows_lose_their_outputs_and_keep_their_place(rows):
    whole = Data(X, X)
    data = whole.exclude(rows)
    assert_array_equal(np.c_[data.u, data.y, data.excluded], np.c_[X, [1, np.nan, np.nan, 4], [0, 1, 1, 0]])
    assert [part.excluded.tolist() for part in data.split(2)] == [[False, True], [True, False]]
    assert data.exclude(0).excluded.tolist() == [True, True, True, False]
    assert (whole.excluded, data[3:].excluded, whole.exclude([]).excluded, whole.y[1, 0]) == (None, None, None, 2)


@pytest.mark.parametrize("rows", [[4], [True, False], [0, 1, 1, 0], 1.5, "a", None, slice(0.5, 2), slice(9, 12)])
def test_bad_exclusions(rows):
    with pytest.raises(DataError, match="exclude"):
        Data(X, X).exclude(rows)


def test_setpoint_and_regressors_follow_the_rows():
    data = Data(X, np.c_[X, X], setpoint=X, regressors=pd.Series([5, 6, None, 8], name="motion"))[1:]
    assert_array_equal(np.c_[data.setpoint, data.regressors], np.c_[X[1:], X[1:], [6, np.nan, 8]])
    assert_array_equal(data.y[:, 0], [2, np.nan, 4])
    assert data.regressor_names == ("motion",)
    with pytest.raises(DataError, match="setpoint has 3: the lengths"):
        Data(X, X, setpoint=X[:3])
    with pytest.raises(DataError, match="one an output"):
        Data(X, X, setpoint=np.c_[X, X])


def test_signals_are_private_and_read_only():
    u = np.array(X)
    data = Data(u, u)
    u[0] = 9
    assert data.u[0, 0] == 1
    for signal in (data.u, data.y, data[1:].u):
        with pytest.raises(ValueError, match="read-only"):
            signal[0] = 0


def test_a_memmap_stays_on_disk_and_is_checked_to_its_end(tmp_path):
    u = np.memmap(tmp_path / "u", "f4", "w+", shape=CHUNK + 5)
    assert np.shares_memory(Data(u, u).u, u)
    u[-1] = np.inf
    with pytest.raises(DataError, match=f"inf at sample {CHUNK + 4}"):
        Data(u, u)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (X[:3], "lengths must match"),
        ([], "empty"),
        (3.0, "shape"),
        (np.ones((4, 2, 2)), "shape"),
        (np.ones((1, 100)), "Transpose"),
        ([1, 2, 3, np.inf], "inf at sample 3"),
        ([1, 2, 3, 10**400], "real numbers"),
        (list("abcd"), "real numbers"),
        ([[1], [2], [3], [4, 5]], "real numbers"),
        (np.array(X) * 1j, "complex"),
        (torch.tensor(X) * 1j, "complex"),
        (DATES, "dates"),
        (pd.Series(DATES.tz_localize("UTC")), "dates"),
        (pd.DataFrame({"t": DATES, "y": X}), "dates"),
    ],
)
def test_bad_signals(y, message):
    with pytest.raises(DataError, match=message):
        Data(X, y)


@pytest.mark.parametrize("dt", [0, -1, np.nan, np.inf, True, "1", None, 1j])
def test_bad_dt(dt):
    with pytest.raises(DataError, match="dt must be"):
        Data(X, X, dt=dt)


def test_names():
    data = Data(pd.DataFrame({"a": X, "b": X}), pd.Series(X, name="c"), dt=0.5)
    assert repr(data) == "Data(4 samples, dt=0.5, inputs=['a', 'b'], outputs=['c'])"
    assert Data(np.c_[X, X], X, outputs="level").inputs == ("u1", "u2")
    assert Data(X, X, inputs="flow", outputs=7).outputs == ("7",)
    with pytest.raises(DataError, match="2 names"):
        Data(X, X, inputs=["a", "b"])
    with pytest.raises(DataError, match="'y' is used twice"):
        Data(X, X, inputs="y")


@given(st.integers(2, 300), st.data())
def test_split_loses_nothing(n, draw):
    at = draw.draw(st.integers(1, n - 1))
    data = Data(np.arange(n), -np.arange(n), dt=0.5, inputs="a", notes=["A note."])
    for first, second in (data.split(at), data.split(at / n)):
        assert len(first) == at
        assert_array_equal(np.r_[first.y, second.y], data.y)
        assert_array_equal(second.time, np.arange(n - at) / 2)
        assert (second.inputs, second.notes) == (("a",), ("A note.",))
        assert np.shares_memory(second.u, data.u)


@pytest.mark.parametrize("at", [0, 4, -1, 0.1, 1.0, 2.5, np.nan, True, "half", None])
def test_bad_split(at):
    with pytest.raises(DataError, match="both sides"):
        Data(X, X).split(at)


@pytest.mark.parametrize("rows", [1, [0, 1], slice(0, 4, 2), slice(None, None, -1), slice(0.5, 2), slice(3, 3)])
def test_bad_slices(rows):
    with pytest.raises(DataError, match="slice"):
        Data(X, X)[rows]


def test_a_record_can_be_sent_to_a_worker():
    data = pickle.loads(pickle.dumps(Data(X, X, dt=2, notes="A note.")[1:]))
    assert (data.y[:, 0].tolist(), data.dt, data.notes) == (X[1:], 2, ("A note.",))


class TestFromFrame:
    frame = pd.DataFrame({"Time": [0, 0.25, 0.5, 0.75], "Heater 1": X, "Temp": ["1,5", "", "3", None]})

    @pytest.mark.parametrize(
        ("frame", "time"),
        [
            (frame, "time"),
            (frame.set_index("Time"), "time"),
            (frame.set_index(DATES), None),
            (frame.set_index(DATES.to_period("ms")), None),
            (frame.set_index(DATES - DATES[0]), None),
            (frame.assign(Time=DATES.tz_localize("UTC")), 0),
            (frame.set_index(pd.Index([9, 9, 3, 1], name="run")), "TIME"),
        ],
    )
    def test_times_from_a_column_or_the_index(self, frame, time):
        before = frame.copy()
        data = Data.from_frame(frame, inputs="heater_1", outputs=-1, time=time)
        assert_array_equal(np.c_[data.u, data.y], np.c_[X, [1.5, np.nan, 3, np.nan]])
        assert (data.dt, data.inputs, data.outputs) == (0.25, ("Heater 1",), ("Temp",))
        assert "2 of 4 samples are missing" in data[2:].notes[0]
        pd.testing.assert_frame_equal(frame, before)

    def test_a_number_is_a_label_before_it_is_a_position(self):
        data = Data.from_frame(pd.DataFrame({1: X, 0: X[::-1]}), inputs=0, outputs=1, dt=3)
        assert (data.u[0, 0], data.y[0, 0], data.dt) == (4, 1, 3)

    @pytest.mark.parametrize(
        ("frame", "message"),
        [
            (frame.assign(Time=[0, 1, 0.5, 2]), "row 2: the time"),
            (frame[:0], "no rows"),
            (np.ones((4, 3)), "DataFrame"),
        ],
    )
    def test_refusals(self, frame, message):
        with pytest.raises(DataError, match=message):
            Data.from_frame(frame, inputs=1, outputs=2, time=0)
