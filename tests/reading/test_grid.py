import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpsysid.errors import DataError
from gpsysid.tables.grid import IrregularTimeError, sample_time

RNG = np.random.default_rng(0)
K = np.arange(400.0)


def grid(times):
    dt, rows, notes = with_gaps(times)
    assert rows is None
    return dt, notes


def with_gaps(times):
    return sample_time(np.asarray(times, dtype=float), "log", lambda row: f"row {row}")


@pytest.mark.parametrize("dt", [0.1, 1 / 6400, 3e-9, 900])
def test_even_times_give_the_exact_step(dt):
    assert grid(K * dt) == (dt, [])


def test_seconds_since_1970_lose_nothing():
    assert grid(1.7e9 + K / 100) == (0.01, [])


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (K + RNG.uniform(-0.1, 0.1, 400), 1),
        (np.round(K / 30, 3), 1 / 30),
        (np.cumsum(1 + RNG.uniform(0, 0.04, 400)), 1.02),
    ],
)
def test_jitter_is_accepted_and_reported(times, dt):
    found, notes = grid(times)
    assert found == pytest.approx(dt, rel=2e-3)
    assert "jitter" in notes[0]


@pytest.mark.parametrize(
    ("times", "note"),
    [
        ([0, 0, 1, 2, 3], "repeats at row 1"),
        ([0, 1, 2, 2, 3, 4], "repeats at row 3"),
        ([0, 1, 2, 2, 4, 5], "out of place at row 3"),
        ([0, 1, 2, 3.7, 4, 5, 6], "out of place at row 3"),
    ],
)
def test_one_odd_stamp_leaves_dt_alone(times, note):
    dt, notes = grid(times)
    assert dt == 1
    assert note in notes[0]


@pytest.mark.parametrize("lost", [1, 200, 398])
def test_one_lost_row_is_a_gap_even_under_jitter(lost):
    times = K + np.random.default_rng(lost).uniform(-0.1, 0.1, 400)
    _, rows, notes = with_gaps(np.delete(times, lost))
    assert_array_equal(rows, np.delete(K, lost))
    assert f"gap in time at row {lost}:" in notes[-1]


@pytest.mark.parametrize("seed", range(12))
def test_rows_return_to_their_places(seed):
    rng = np.random.default_rng(seed)
    dt, jitter, lost = [0.1, 2.5, 60][seed % 3], [0, 0.04][seed % 2], [0.02, 0.3][seed // 6]
    rows = np.flatnonzero((rng.random(1500) > lost) & (abs(np.arange(1500) - 700) > 60))
    found, places, _ = with_gaps(1e5 + dt * (rows + rng.uniform(-jitter, jitter, len(rows))))
    assert found == pytest.approx(dt, rel=1e-3 if jitter else 0)
    assert_array_equal(places, rows - rows[0])


@pytest.mark.parametrize("dt", [0.0005, 0.00125, 0.0015, 0.0025, 1 / 300])
def test_times_rounded_to_a_millisecond_are_even(dt):
    assert grid(np.round(36_000 + K * dt, 3))[0] == pytest.approx(dt, rel=1e-3)


def test_a_gap_among_rounded_times_and_lost_rows_at_one_tick_are_still_gaps():
    for dt, lost in ((0.0025, range(100, 130)), (0.001, [7, 50, 90, 200, 210, 333])):
        found, rows, _ = with_gaps(np.round(np.delete(K, lost) * dt, 3))
        assert found == dt
        assert_array_equal(rows, np.delete(K, lost))


@pytest.mark.parametrize(
    "times",
    [
        np.cumsum(RNG.exponential(size=400)),
        np.cumsum(RNG.uniform(0.7, 1.3, 400)),
        np.geomspace(1, 100, 20),
        np.r_[K, 400 + 1.15 * K],
        K // 10,
        [0, 1, 2, 3, 4, 6, 8, 12, 24],
    ],
)
def test_irregular_times_point_to_the_continuous_fit(times):
    with pytest.raises(IrregularTimeError, match=r"read_log.*fit_continuous"):
        grid(times)


@pytest.mark.parametrize("times", [[1], [2, 2, 2]])
def test_a_stopped_clock(times):
    with pytest.raises(DataError, match="never advances"):
        grid(times)


def test_spreadsheet_day_numbers_are_pointed_out():
    assert "days (2 s)" in grid(45_000 + 2 * K / 86_400)[1][0]
    assert grid(45_000 + K / 100)[1] == []
