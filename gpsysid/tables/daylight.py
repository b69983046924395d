"""Local date stamps across a daylight-saving change, as elapsed time."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from gpsysid.tables.stamps import DAY, Times
from gpsysid.tables.table import Table

HOUR = 3600

TIMEZONE_REMEDY = 'Give the clock\'s zone, such as timezone="Europe/Berlin", or timezone="UTC" if it never changes.'


def in_zone(times: Times, table: Table, timezone: str) -> Times:
    """Local `times`, oldest first, in UTC. A stamp that could lie in either pass of a repeated hour becomes NaN."""
    import pandas as pd

    wall = pd.to_datetime(np.floor(float(times.origin) + times.values).astype(np.int64), unit="s")
    zoned = (wall.tz_localize(timezone, ambiguous=np.full(len(wall), dst), nonexistent="NaT") for dst in (True, False))
    both = np.array([(wall - one.tz_convert(None)).total_seconds() for one in zoned])
    first, second = both.max(axis=0), both.min(axis=0)  # the offsets from UTC in the two passes
    if np.isnan(first).any():
        row = int(np.argmax(np.isnan(first)))
        raise table.error(row, f"{wall[row]} does not exist in {timezone}, whose clocks skip it. {TIMEZONE_REMEDY}")
    offset = first.copy()
    for start, end in np.flatnonzero(np.diff(first != second, prepend=False, append=False)).reshape(-1, 2):
        steps = np.diff(times.values[start:end])
        back = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)
        if len(back) == 1 or (not len(back) and start == 0):
            turn = start + back[0] + 1 if len(back) else start
            offset[turn:end] = second[turn:end]
        elif len(back) or end < len(wall):
            offset[start:end] = np.nan
            table.notes.append(
                f"The clock repeats an hour, and the {end - start} rows from {table.place(start)} could lie in either "
                "pass, so they were left out."
            )
    if first.min() < first.max() or (first != second).any():
        table.notes.append(f"The clock changes of {timezone} were taken out of the times.")
    return replace(times, values=times.values - (offset - first[0]), origin=times.origin - int(first[0]), kind="utc")


def without_zone(times: Times, table: Table) -> Times:
    """Local `times`, oldest first, of an unknown zone.

    A step back of one hour, when some zone ends daylight saving, can be nothing else, and is undone. It also shows that
    the clock follows daylight saving. Without it, an hour skipped in spring could as well be a gap, and is refused.
    """
    steps = np.diff(times.values)
    if not (steps > 0).any():
        return times
    typical = float(np.median(steps[steps > 0]))
    change = HOUR * np.sign(steps - typical)
    exact = (np.abs(steps - typical - change) < min(HOUR / 4, 2 * typical)) & (change != 0) & (typical <= 6 * HOUR)
    wall = float(times.origin) + times.values
    # Clocks change at night. One step of each kind an hour is enough to look up.
    near = ((steps <= 0) & (steps > -HOUR)) | ((steps > HOUR) & (steps < 2 * HOUR) & (typical <= HOUR / 4))
    rows = np.flatnonzero((exact | near) & ((wall[:-1] + 4 * HOUR) % DAY < 8 * HOUR))
    rows = rows[np.unique(2 * (wall[rows] // HOUR) + exact[rows], return_index=True)[1]]
    rows = np.array([k for k in rows if _clocks_change(wall[k], wall[k + 1], change[k])], dtype=int)
    # A lone repeated stamp is no sign of a change; a whole hour of them is a log that was sorted by its local times.
    repeats = np.count_nonzero(steps == 0) * typical
    rows = rows[exact[rows] | (steps[rows] != 0) | (HOUR / 2 < repeats < typical * len(steps) - HOUR / 2)]
    if not len(rows):
        return times
    if not exact[rows].all() or (change[rows] > 0).all():
        row = rows[np.argmin(exact[rows])]
        what = "skips an hour, which could be a gap or the start" if change[row] > 0 else "repeats, as at the end"
        raise table.error(row + 1, f"the clock {what} of daylight saving time. {TIMEZONE_REMEDY}")
    shift = np.zeros(len(wall))
    shift[rows + 1] = change[rows]
    table.notes.append(
        f"The clock moves by an hour for daylight saving time at {', '.join(table.place(k + 1) for k in rows[:4])}"
        f"{', ...' if len(rows) > 4 else ''}; that was taken out of the times."
    )
    return replace(times, values=times.values - np.cumsum(shift), kind="shifted")


def _clocks_change(before: float, after: float, change: float) -> bool:
    """Whether the clocks of some zone move by `change` seconds between two local times, in seconds from 1970."""
    early, late = (datetime(1970, 1, 1) + timedelta(seconds=seconds) for seconds in (before, after))
    late, moved = late.replace(fold=1), timedelta(seconds=change)
    if change > 0:  # so that a stamp inside the skipped hour rules the zone out
        early, late = early.replace(fold=1), late.replace(fold=0)
    return any(zone.utcoffset(late) - zone.utcoffset(early) == moved for zone in _zones())  # type: ignore[operator]


@cache
def _zones() -> list[ZoneInfo]:
    return [ZoneInfo(name) for name in available_timezones()]
