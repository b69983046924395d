import numpy as np
import pandas as pd
import pytest

from gpsysid.errors import DataError, LimitError, OptionError


def log(stamps, header="t;u;y", delimiter=";"):
    return header + "\n" + "".join(f"{stamp}{delimiter}{k}{delimiter}{k}\n" for k, stamp in enumerate(stamps))


@pytest.mark.parametrize("start", ["2024-03-04 11:59:55", "2024-03-04 23:59:55", "2023-12-31 23:59:55"])
@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f+02:00", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S,%f"),
        *("%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M:%S", "%d-%b-%Y %H:%M:%S", "%B %d, %Y %H:%M:%S UTC"),
        *("%H:%M:%S", "%I:%M:%S %p", "%M:%S.%f"),
    ],
)
def test_stamps_give_seconds_through_noon_and_midnight(read_text, start, form):
    data = read_text(log(pd.date_range(start, periods=6, freq="2s").strftime(form)))
    assert (len(data), data.dt, data.notes) == (6, 2, ())


def test_offsets_carry_a_log_through_a_clock_change(read_text):
    stamps = pd.date_range("2024-03-31 00:00", periods=6, freq="h", tz="Europe/Berlin")
    assert read_text(log(stamps)).dt == 3600
    assert read_text(log(stamps.strftime("%d.%m.%Y %H:%M%z"))).u[:, 0].tolist() == list(range(6))


def local(day, zone, step="10min", periods=100):
    return pd.date_range(pd.Timestamp(day, tz=zone) - pd.Timedelta("5h"), periods=periods, freq=step).tz_localize(None)


def assert_whole(data, dt, rows=100):
    assert (data.dt, data.u[:, 0].tolist()) == (dt, list(range(rows)))


@pytest.mark.parametrize(("step", "dt"), [("10min", 600), ("h", 3600), ("2h", 7200)])
@pytest.mark.parametrize(
    ("zone", "spring", "autumn"),
    [("Europe/Berlin", "2024-03-31", "2024-10-27"), ("America/Chicago", "2023-03-12", "2023-11-05")],
)
def test_local_stamps_across_a_clock_change(read_text, zone, spring, autumn, step, dt):
    text = log(local(spring, zone, step))
    with pytest.raises(DataError, match=r"daylight saving time.*timezone="):
        read_text(text)
    assert_whole(read_text(text, timezone=zone), dt)
    data = read_text(log(local(autumn, zone, step)))
    assert_whole(data, dt)
    assert "daylight saving" in data.notes[0]
    if dt <= 3600:
        assert_whole(read_text(log(local(autumn, zone, step)), timezone=zone), dt)


def test_an_autumn_change_settles_the_spring_one(read_text):
    stamps = local("2023-10-29", "Europe/London", "h", 4000)
    assert_whole(read_text(log(stamps.strftime("%d/%m/%Y %H:%M"))), 3600, 4000)


def test_a_gap_at_the_spring_change_gains_no_hour(read_text):
    text = log(local("2024-03-31", "Europe/Berlin").delete([41, 42]))
    with pytest.raises(DataError, match="timezone="):
        read_text(text)
    assert np.flatnonzero(np.isnan(read_text(text, timezone="Europe/Berlin").u)).tolist() == [41, 42]


def test_a_lost_hour_is_a_gap_where_no_clock_changes(read_text):
    for day, zone in (("2024-03-31", "UTC"), ("2024-07-17", None)):
        data = read_text(log(pd.date_range(day, periods=100, freq="10min").delete(range(12, 18))), timezone=zone)
        assert np.flatnonzero(np.isnan(data.u)).tolist() == list(range(12, 18))


def test_a_log_sorted_by_local_time_loses_only_the_doubtful_hours(read_text):
    stamps = local("2024-10-27", "Europe/Berlin")
    text = "t;u;y\n" + "".join(f"{stamps[k]};{k};1\n" for k in np.argsort(stamps))
    with pytest.raises(DataError, match="end of daylight saving"):
        read_text(text)
    expected = np.where(stamps.hour == 2, np.nan, np.arange(100))
    np.testing.assert_array_equal(read_text(text, timezone="Europe/Berlin").u[:, 0], expected)


def test_a_wrong_time_zone(read_text):
    text = log(pd.date_range("2024-03-31", periods=9, freq="h"))
    with pytest.raises(DataError, match=r"line 4: .* does not exist in Europe/Berlin"):
        read_text(text, timezone="Europe/Berlin")
    with pytest.raises(OptionError, match="no time zone 'Berlin'"):
        read_text(text, timezone="Berlin")


@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("blank", ["", "\n"])
def test_nanoseconds_since_1970_lose_nothing(read_text, rows, blank):
    text = log([1_700_000_000_000_000_123 + 1000 * k for k in range(rows)]).replace(";5\n", ";5\n" + blank)
    assert_whole(read_text(text), 1000, rows)


def test_a_date_beside_the_clock_is_used(read_text):
    stamps = [f"2024-03-04 10:00:0{k}" for k in range(5)]
    assert read_text(log(stamps, "t u y", " ")).dt == 1
    paused = [stamp.replace(" ", ";") for stamp in [*stamps, "2024-03-05 10:00:05"]]
    assert len(read_text(log(paused, "date;t;u;y"))) == 86_406
    with pytest.raises(LimitError, match="line 7: the gap"):
        read_text(log(paused, "date;t;u;y").replace("2024-03-05", "2042-03-04"))


def test_daily_dates(read_text):
    assert read_text(log(["11/01/2024", "12/01/2024", "13/01/2024"])).dt == 86_400


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (["01/02/2024", "02/02/2024", "03/02/2024"], "line 3: in '02/02/2024', the day or the month"),
        (["10:01", "10:02"], "line 2: .* hours:minutes or minutes:seconds"),
        (["10:00:01", "soon", "10:00:03"], "line 3: column 't' holds 'soon'"),
        (["2024-01-01 10:00:01", "", "2024-01-01 10:00:03"], "line 3: column 't' holds ''"),
        (["2024-02-29", "2024-02-30"], "line 3: .* no date"),
    ],
)
def test_doubtful_stamps(read_text, stamps, message):
    with pytest.raises(DataError, match=message):
        read_text(log(stamps))
