"""From a table's columns to signals: checked numbers, with their times, oldest first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpsysid.errors import DataError
from gpsysid.tables.daylight import HOUR, TIMEZONE_REMEDY, in_zone, without_zone
from gpsysid.tables.numeric import to_numbers
from gpsysid.tables.stamps import DAY, Times, to_times
from gpsysid.tables.table import Table


@dataclass(frozen=True, eq=False)
class Signal:
    """One signal as it was logged.

    Attributes:
        role: One of `request.ROLES`, or "time" where only the times were asked for.
        name: Empty if the table gives none.
        values: (n,), NaN where a sample is missing.
        times: Never decreasing. The columns of one table share them.
        source: What to call its table in a message.
        place: Words for where a sample came from.
    """

    role: str
    name: str
    values: np.ndarray
    times: Times
    source: str
    place: Callable[[int], str]


def column_signals(
    table: Table, names: list[str], chosen: Sequence[tuple[str, int]], time: int | None, timezone: str | None
) -> list[Signal]:
    """The `chosen` columns, each a role and a position. Without the position of the `time`, rows are counted."""
    positions = [k for _, k in chosen] + ([] if time is None else [time])
    labels = {k: f"column {names[k]!r}" if names[k] else f"column {k}" for k in positions}
    _check_lengths(table, positions, labels)
    if time is None:
        times = _counted_rows(table, len(table.columns[positions[0]]))
    else:
        if table.columns[time].hasnans:  # rows with nothing in them; the other rows' times show whether they are a gap
            table = table.take(np.flatnonzero(np.any([table.columns[k].notna() for k in positions], axis=0)), positions)
            _check_lengths(table, positions, labels)
        times, rows = in_order(checked_times(table, time, labels[time]), table, labels[time], timezone)
        table = table if rows is None else table.take(rows, positions)
    return [
        Signal(role, names[k], checked_values(table, k, labels[k]), times, table.source, table.place)
        for role, k in chosen
    ] or [Signal("time", "", times.values, times, table.source, table.place)]


def checked_values(table: Table, position: int, label: str) -> np.ndarray:
    """A column as (n,) numbers, none infinite, with a note on those that are missing."""
    values = to_numbers(table, position, label, status=True)
    if not np.isfinite(values).all():
        _refuse(table, np.isinf(values), values, label, "Empty the cell to mark a missing sample.")
        missing = np.isnan(values)
        if missing.all():
            raise DataError(f"{table.source}: {label} has no values. {table.contents()}")
        start = table.place(int(np.argmax(missing)))
        table.notes.append(f"In {label}, {missing.sum()} of {len(values)} samples are missing, the first at {start}.")
    return values


def checked_times(table: Table, position: int, label: str) -> Times:
    """A column as times, all finite."""
    times = to_times(table, position, label)
    remedy = "Every row needs a time: fill it in, or remove the row."
    _refuse(table, ~np.isfinite(times.values), times.values, label, remedy)
    return times


def in_order(
    times: Times, table: Table, label: str, timezone: str | None, *, sort: bool = False
) -> tuple[Times, np.ndarray | None]:
    """`times` without clock changes and oldest first, and their rows in `table`, or None if those are as they stand.

    Rows out of order are refused, unless `sort` is set.
    """
    steps, rows = np.diff(times.values), None
    if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
        table.notes.append("The newest row came first, so the rows were reversed.")
        rows = np.arange(len(times.values))[::-1]
        times, table = times.take(rows), table.take(rows, [])
    if times.kind == "local":
        times = without_zone(times, table) if timezone is None else in_zone(times, table, str(timezone))
    elif timezone is not None and times.kind != "utc":
        raise DataError(f"{table.source}: {label} holds no dates, so a time zone means nothing. Leave it out.")
    if (times.values[1:] >= times.values[:-1]).all():
        return times, rows
    kept = np.flatnonzero(~np.isnan(times.values))
    steps = np.diff(times.values[kept])
    if (steps < 0).any():
        k = int(np.argmax(steps < 0))
        if not sort:
            remedy = "Sort the rows, or split the file there if it holds several experiments."
            if times.kind != "number" and HOUR / 2 <= -steps[k] <= HOUR:
                undated = "Use stamps with dates, or give dt and no time column."
                remedy = "If daylight saving time ended there, do not sort the rows. "
                remedy += undated if times.kind == "clock" else TIMEZONE_REMEDY
            raise table.error(kept[k + 1], f"the time in {label} goes back by {-steps[k]:g}. {remedy}")
        table.notes.append(f"The rows of {label} were sorted by time.")
        kept = kept[np.argsort(times.values[kept], kind="stable")]
    return times.take(kept), kept if rows is None else rows[kept]


def on_one_clock(signals: Sequence[Signal]) -> list[Signal]:
    """`signals` with their times counted from one origin."""
    first = signals[0]
    if all(one.times is first.times for one in signals):
        return list(signals)
    for one in signals:
        kinds = {first.times.kind, one.times.kind}
        if not kinds <= {"local", "shifted", "utc"} and len(kinds) > 1:
            raise DataError(
                f"The times of {first.name!r} and {one.name!r} cannot be compared: write both as dates or as numbers."
            )
        if not (one.times.sure and first.times.sure) and abs(one.times.origin - first.times.origin) > DAY:
            source = (first if one.times.sure else one).source
            raise DataError(f"{source}: the day or the month could come first. Write dates as 2024-01-31.")
        if len(kinds) > 1 or ("shifted" in kinds and one.times.origin != first.times.origin):
            cause = "one crosses a daylight-saving change" if "shifted" in kinds else "only one states its zone"
            raise DataError(f"The times of {first.name!r} and {one.name!r} may differ: {cause}. {TIMEZONE_REMEDY}")
    origin = min(one.times.origin for one in signals)
    return [
        replace(
            one, times=replace(one.times, values=one.times.values + float(one.times.origin - origin), origin=origin)
        )
        for one in signals
    ]


def _counted_rows(table: Table, count: int) -> Times:
    rows = np.arange(count)
    # An empty row after every sample only spaces them out.
    if table.empty_before is not None and not (empty := table.empty_before[1:]).all() and empty.any():
        table.notes.append(
            f"{empty.sum()} empty rows, the first just above {table.place(int(np.argmax(empty > 0)) + 1)}, were kept "
            "as missing samples. If no time passed there, remove them or give the time column."
        )
        rows[1:] += np.cumsum(empty)
    return Times(rows.astype(float), kind="row")


def _check_lengths(table: Table, positions: list[int], labels: dict[int, str]) -> None:
    rows, seen = len(table.columns[positions[0]]), set()
    for k in positions:
        if k in seen:
            raise DataError(f"{table.source}: {labels[k]} is asked for twice. Give each column one role.")
        seen.add(k)
        if len(table.columns[k]) != rows:
            raise DataError(
                f"{table.source}: {labels[positions[0]]} has {rows} samples and {labels[k]} has "
                f"{len(table.columns[k])}. Choose signals of one length."
            )
    if not rows:
        raise DataError(f"{table.source} has no rows of data.")


def _refuse(table: Table, bad: np.ndarray, values: np.ndarray, label: str, remedy: str) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        raise table.error(row, f"{label} is {'missing' if np.isnan(values[row]) else 'infinite'}. {remedy}")
