"""Signals that were logged apart: in files of their own, in long exports, or on their own rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpsysid.data import Data
from gpsysid.errors import DataError
from gpsysid.reading.read import read, read_log

RNG = np.random.default_rng(0)
MINUTES = pd.date_range("2024-05-06", periods=300, freq="min", name="Time")
U = pd.Series(RNG.normal(size=300).round(3), MINUTES, name="FIC.OP")
Y = pd.Series(RNG.normal(size=300).round(3), MINUTES, name="TI.PV")
NAMES = {"inputs": U.name, "outputs": Y.name}


def long(*series):
    frames = [one.rename("Value").reset_index().assign(Tag=one.name) for one in series]
    return pd.concat(frames, ignore_index=True)[["Tag", "Time", "Value"]]


def as_files(folder, *series):
    for one in series:
        one.to_csv(folder / f"{one.name}.csv", header=["reading"])
    return [folder / f"{one.name}.csv" for one in series]


def as_export(folder, frame):
    frame.to_csv(folder / "long.csv", index=False)
    return folder / "long.csv"


FORMS = {
    "series": lambda _, *series: Data.from_frame(list(series), **NAMES),
    "mapping": lambda _, *series: Data.from_frame({one.name: one.rename(None) for one in series}, **NAMES),
    "frames": lambda _, *series: Data.from_frame([one.reset_index() for one in series], **NAMES),
    "long frame": lambda _, *series: Data.from_frame(long(*series).set_index(["Time", "Tag"]), **NAMES),
    "files": lambda folder, *series: read(as_files(folder, *series), **NAMES),
    "both": lambda folder, u, y: read([*as_files(folder, u), y], **NAMES),
    "by tag": lambda folder, *series: read(as_export(folder, long(*series)), **NAMES),
    "by time": lambda folder, *series: read(as_export(folder, long(*series).sort_values("Time")), **NAMES, time="time"),
    "shuffled": lambda folder, *series: read(as_export(folder, long(*series).sample(frac=1, random_state=0)), **NAMES),
}


@pytest.fixture(params=FORMS)
def join(request, tmp_path):
    return lambda *series: FORMS[request.param](tmp_path, *series)


def assert_signals(data, u, y, dt=60):
    assert_allclose(np.c_[data.u, data.y], np.c_[u, y], atol=1e-12)
    assert (data.dt, data.inputs, data.outputs) == (dt, (U.name,), (Y.name,))


def test_one_rate_gives_the_wide_table(join):
    assert_signals(join(U, Y), U, Y)


def test_a_sparse_output_is_never_interpolated(join):
    sparse = Y.iloc[[3, 17, 18, 40, 99, 250]]
    data = join(U[10:], sparse.shift(freq="7s"))
    assert_signals(data, U[10:251], sparse.reindex(MINUTES)[10:251])
    assert all(words in data.notes[-1] for words in ("not interpolated", "0.12 of a step", "lost 1 samples"))


def test_a_slow_input_is_held_but_not_across_its_gap(join):
    lost = MINUTES.isin(MINUTES[100:120])
    assert_signals(join(U[~lost][::5], Y), U[::5].reindex(MINUTES).ffill().mask(lost), Y)


def test_an_input_logged_as_it_changes_is_held_to_the_end(join):
    changes = pd.Series([0.0, 4, 2], MINUTES[0] + pd.to_timedelta([0, 50, 120.25], "min"), name=U.name)
    assert_signals(join(changes.rename_axis("Time"), Y), np.repeat([0, 4, 2.5, 2], [50, 70, 1, 179]), Y)


def test_a_historians_thinned_tags_return_to_their_scan(join):
    rng = np.random.default_rng(1)
    u, y = (one[(rng.random(300) < 0.4) | (np.arange(300) % 299 == 0)] for one in (U, Y))
    assert_signals(join(u, y), u.reindex(MINUTES).ffill(), y.reindex(MINUTES))


def test_regional_dates_in_an_export_that_runs_tag_by_tag(tmp_path):
    frame = long(*(one.set_axis(pd.date_range("2024-05-06", periods=300, freq="10min", name="Time")) for one in (U, Y)))
    frame.to_csv(tmp_path / "long.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    assert_signals(read(tmp_path / "long.csv", **NAMES), U, Y, 600)


def test_a_coarser_grid_takes_the_inputs_mean_and_the_outputs_samples():
    data = Data.from_frame([U, Y], **NAMES, dt=300)
    assert_signals(data[:60], U.resample("5min").mean(), Y[::5], 300)


def test_steps_of_two_and_three_share_a_grid_of_one():
    assert_signals(
        Data.from_frame([U[::2], Y[::3]], **NAMES), np.repeat(U[::2], 2)[:298], Y[::3].reindex(MINUTES)[:298]
    )


def test_a_scan_half_a_step_late_with_jitter_loses_no_sample():
    late = Y.set_axis(MINUTES + pd.to_timedelta(29 + RNG.uniform(-2, 2, 300), "s"))
    assert_signals(Data.from_frame([U, late], **NAMES), U, Y)


def test_columns_on_their_own_rows():
    assert_signals(Data.from_frame(pd.concat([U[::10], Y], axis=1, sort=True), **NAMES), np.repeat(U[::10], 10), Y)
    assert_signals(Data.from_frame(pd.concat([U, Y.shift(freq="11s")], axis=1, sort=True), **NAMES), U, Y)


def test_an_export_with_status_quality_and_other_tags(tmp_path):
    frame = long(U, Y, Y.astype(str).add(" mode").rename("Mode")).assign(Quality="Good", Id=7)
    frame.loc[5, "Value"], frame.loc[307, "Quality"] = "I/O Timeout", "Bad"
    frame.loc[[1, 2], "Tag"] = "fic.op", "FIC.OP "
    data = read(as_export(tmp_path, frame), **NAMES)
    assert_signals(data, U.mask(np.arange(300) == 5), Y.mask(np.arange(300) == 7))
    with pytest.raises(DataError, match="no tag 'flow'"):
        read(as_export(tmp_path, frame), inputs="flow", outputs="level")
    path = as_export(tmp_path, long(U, Y).rename(columns={"Value": "Avg"}).assign(Max=9))
    with pytest.raises(DataError, match="value="):
        read(path, **NAMES)
    assert_signals(read(path, **NAMES, value="Avg"), U, Y)
    with pytest.raises(DataError, match=r"no tag 'TI.SP'. Its tags are 0: 'FIC.OP', 1: 'TI.PV'"):
        read(path, inputs=U.name, outputs="TI.SP", value="Avg")


def test_a_clock_change_in_one_file_needs_the_zone_for_the_others():
    stamps = pd.date_range("2024-10-27", periods=300, freq="min", tz="Europe/Berlin").tz_localize(None)
    u, y = U.set_axis(stamps), Y.set_axis(stamps)
    assert_signals(Data.from_frame([u, y], **NAMES), U, Y)
    with pytest.raises(DataError, match="timezone="):
        Data.from_frame([u, y.iloc[[0, 299]]], **NAMES)
    data = Data.from_frame([u, y.iloc[[0, 299]]], **NAMES, timezone="Europe/Berlin")
    assert_signals(data, U, Y.iloc[[0, 299]].reindex(MINUTES))


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([U, Y, Y], "in both"),
        ([U, Y.rename("other")], "No table has a column 'TI.PV'"),
        ([U, Y.shift(freq="-2D")], "share no stretch of time"),
        ([U, Y.tz_localize("UTC")], "only one states its zone"),
        ([U, Y.set_axis(np.arange(300) / 2)], "cannot be compared"),
        ([U, Y.reset_index(drop=True)], "holds the times"),
        ([], "nothing to read"),
    ],
)
def test_what_cannot_be_joined(series, message):
    with pytest.raises(DataError, match=message):
        Data.from_frame(series, **NAMES)


def test_true_times_of_several_files(tmp_path):
    log = read_log(as_files(tmp_path, U[1:4], Y[:3].shift(freq="15s")), **NAMES, time="Time")
    assert_array_equal(log.time, [45, 60, 105, 120, 165])
    assert_array_equal(log.u[:, 0], U.iloc[[1, 1, 2, 2, 3]])
    assert_array_equal(log.y[:, 0], [np.nan, Y.iloc[1], np.nan, Y.iloc[2], np.nan])
    assert log.origin == pd.Timestamp("2024-05-06 00:00:15")


def test_a_well_with_daily_weather(public_data):
    paths = [public_data / f"pastas/{name}_nb1.csv" for name in ("rain", "evap", "head")]
    data = read(paths, inputs=["rain", "evap"], outputs="head")
    frame = pd.concat([pd.read_csv(path, index_col=0, parse_dates=True) for path in paths], axis=1, sort=True)
    assert_array_equal(np.c_[data.u, data.y], frame[:"2015-06-28"])
    assert data.dt == 86_400
