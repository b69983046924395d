"""A table's time column as numbers: as written, or seconds from the first of its dates or clock times."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from gpsysid.tables.cells import LONG_INTEGER, STAMP, is_clock, is_date
from gpsysid.tables.numeric import to_numbers
from gpsysid.tables.table import Table

DAY = 86_400
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y"),
)


@dataclass(frozen=True, eq=False)
class Times:
    """A column of times.

    Attributes:
        values: (N,), from `origin`; NaN where a cell is missing.
        origin: Exact, because float64 cannot tell nanoseconds since 1970 apart. For dates, seconds since 1970.
        kind: "number", "row" for counted rows, "clock" without dates, "utc" with a zone, "local" without one, or
            "shifted" for local dates from which a clock change was taken out.
        step: The time between counted rows, where the file stores it.
        sure: False if the order of day and month changes the origin, though not the steps.
    """

    values: np.ndarray
    origin: Fraction = Fraction(0)
    kind: str = "number"
    step: float | None = None
    sure: bool = True

    def take(self, rows: np.ndarray) -> Times:
        """The times of `rows`."""
        return replace(self, values=self.values[rows])

    def date(self, timezone: str | None) -> Any:
        """The origin as a pandas Timestamp, to the microsecond, or None if it is no date."""
        import pandas as pd

        if self.kind not in ("local", "utc") or not self.sure:
            return None
        date = pd.Timestamp(np.datetime64(round(self.origin * 10**6), "us"))
        return date.tz_localize("UTC").tz_convert(timezone or "UTC") if self.kind == "utc" else date


def to_times(table: Table, position: int, label: str) -> Times:
    """Column `position` as times."""
    import pandas as pd

    column = table.columns[position]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "mM":
        return _from_stamps(column, "clock" if column.dtype.kind == "m" else "utc" if column.dt.tz else "local")
    first = str(column.iloc[0]).strip()
    if re.fullmatch(LONG_INTEGER, first):
        whole = pd.to_numeric(column, errors="coerce")
        if whole.dtype.kind in "iu" and not whole.hasnans:
            return Times((whole - whole.min()).to_numpy(float), Fraction(int(whole.min())))
    if column.dtype.kind in "fiub" or not (":" in first or is_date(first)):
        return Times(to_numbers(table, position, label))
    if position and is_clock(first) and is_date(_day(table.columns[position - 1].iloc[0])):
        # The dates beside the clock times show a pause of whole days, which the clock alone would hide.
        column = table.columns[position - 1].map(_day).astype(str) + " " + column.astype(str)
    elif first[:4].isdigit():
        stamps = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        if stamps.notna().all():
            return _from_stamps(stamps, "utc" if pd.Timestamp(first).tz else "local")
    return _spelled(table, column.astype(str).where(column.notna(), "").str.strip(), label)


def _day(cell: Any) -> str:
    return str(cell).strip().removesuffix(" 00:00:00")


def _from_stamps(stamps: Any, kind: str) -> Times:
    """From a pandas Series of dates or durations."""
    first = stamps.iloc[int(np.argmax(stamps.notna()))]
    if not stamps.notna().any():
        return Times(np.full(len(stamps), np.nan))
    elapsed = (stamps - first).dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
    ticks = 1000 ** ("s", "ms", "us", "ns").index(first.unit)
    return Times(elapsed, Fraction(int(first.asm8.astype(np.int64)), ticks), kind)


def _zone_offsets(zones: Any) -> np.ndarray | None:
    """Each stamp's seconds ahead of UTC, or None unless all of them state it."""
    offsets = {}
    for zone in zones.unique():
        if stated := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone):
            offsets[zone] = int(f"{stated[1]}1") * (3600 * int(stated[2]) + 60 * int(stated[3]))
        elif zone in ("Z", "UTC", "GMT"):
            offsets[zone] = 0
        else:
            return None
    return zones.map(offsets).to_numpy(float)


def _spelled(table: Table, words: Any, label: str) -> Times:
    """From `words`: dates, clock times or both, in a regional spelling."""
    parts = words.str.extract(f"^{STAMP}$")
    dated, timed, zone = parts["date"].notna().to_numpy(), parts["first"].notna().to_numpy(), parts["zone"].fillna("")
    bad, offsets = ~(dated | timed) | (dated != dated[0]), _zone_offsets(zone)
    if offsets is None:  # one zone's names for summer and winter, such as CEST and CET, start alike
        initial = zone.replace("BST", "GMT").str[:1]
        bad |= timed & (initial != initial.iloc[np.argmax(timed)]).to_numpy()
    first, second, third = (parts[name].astype(float).fillna(0).to_numpy() for name in ("first", "second", "third"))
    bad |= (second > 59) | (third > 60)
    if bad.any():
        row = int(np.argmax(bad))
        raise table.error(
            row, f"{label} holds {words.iloc[row][:40]!r}. Write every stamp in one form, such as 2024-01-31 14:05:00."
        )
    fraction = ("0." + parts["fraction"].fillna("0")).astype(float).to_numpy()
    half = parts["half"].fillna("").str.lower().to_numpy()
    hours = np.where(half == "", first, first % 12 + 12 * (half == "pm"))
    clock = 3600 * hours + 60 * second + third + fraction
    if dated[0]:
        if offsets is None:
            return _with_dates(table, parts["date"], clock, label)
        return replace(_with_dates(table, parts["date"], clock - offsets, label), kind="utc")
    if offsets is not None:
        clock = clock - (offsets - offsets[0])

    period = DAY
    if parts["third"].isna().all() and not half[0]:
        if parts["fraction"].isna().all():
            raise table.error(
                0,
                f"{label} holds {words.iloc[0]!r}, which could be hours:minutes or minutes:seconds. "
                "Write hours:minutes:seconds, or give dt and no time column.",
            )
        clock, period = 60 * first + second + fraction, 3600
    elif parts["third"].isna().any():  # 59:59 and then 1:00:00
        clock = np.where(parts["third"].isna() & (half == ""), 60 * first + second + fraction, clock)
    steps = np.diff(clock, prepend=clock[0])
    if clock.max() < period and np.median(steps) >= 0:  # the clock starts again at midnight
        clock = clock + period * np.cumsum(steps < -period / 2)
    return Times(clock - clock[0], Fraction(clock[0]), "clock")


def _with_dates(table: Table, dates: Any, clock: np.ndarray, label: str) -> Times:
    """The times under the one order of day, month and year that makes sense."""
    import pandas as pd

    codes, unique = pd.factorize(dates)
    plain = unique.str.replace(r"[-/., ]+", " ", regex=True)
    readings, furthest = [], 0
    for form in _DATE_FORMATS:
        days = pd.Series(pd.to_datetime(plain, format=form, errors="coerce"))
        if days.notna().all():
            start = _from_stamps(days, "local")
            elapsed = start.values[codes] + (clock - clock[0])
            readings.append(Times(elapsed, start.origin + Fraction(clock[0]), "local"))
        else:
            furthest = max(furthest, int(np.argmax(days.isna())))
    if not readings:
        raise table.error(
            int(np.argmax(codes == furthest)),
            f"{label} holds {unique[furthest]!r}, which is no date in the column's form. Write dates as 2024-01-31.",
        )
    # A log that runs through midnight leaps a month or a year under the wrong order.
    likely = [times for times in readings if np.diff(np.sort(times.values)).max(initial=0) < DAY] or readings
    for other in likely[1:]:
        if (differs := other.values != likely[0].values).any():
            row = int(np.argmax(differs))
            raise table.error(
                row, f"in {dates.iloc[row]!r}, the day or the month could come first. Write dates as 2024-01-31."
            )
    return replace(likely[0], sure=all(other.origin == likely[0].origin for other in likely))
