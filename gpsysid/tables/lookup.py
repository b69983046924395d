"""Where each signal that was asked for lies: in a column, under a tag in a long export, or in a table of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpsysid.errors import DataError
from gpsysid.tables.cells import is_clock, is_stamp, is_value
from gpsysid.tables.request import ROLES, Request
from gpsysid.tables.signals import Signal, checked_times, checked_values, column_signals, in_order, on_one_clock
from gpsysid.tables.table import ColumnError, Key, Position, Table, as_keys, bare_name, folded

_TIME = re.compile(r"t|ts|(date|event|sample)?time(stamp)?|date|zeit(stempel)?|sec(ond)?s|minutes|hours|days?")
_TAG = re.compile(r"(tag|point|signal|variable|channel)(name)?")
_VALUE = re.compile(r"(tag|numeric|raw)?val(ue)?|reading|measurement|(mess)?wert|valeur|valor")
_QUALITY = re.compile(r"(opc|data)?(quality|status)(code)?")

_Asked = Sequence[tuple[str, Key]]


def find_signals(tables: Sequence[Table], request: Request) -> list[Signal]:
    """The signals of `request`, in its order and on one clock."""
    if not any(table.has(as_keys(request.time)) for table in tables):
        tables[0].find(as_keys(request.time))  # for its error
    if len(tables) == 1 or not request.signals:
        table = tables[0]
        if not table.has(request.keys):
            if (at := _tag_column(table, request.keys)) is not None:
                return on_one_clock(_from_tags(table, at, request.signals, request))
            if (named := _named(table, _TAG)) and _named(table, _VALUE):
                _tags(table, table.columns[named[0]].dropna().unique()).find(request.keys)  # its error lists the tags
        time = table.stamps if request.time is None and request.dt is None else request.time
        return _from_columns(table, request.signals, time, request)
    signals = []
    for role, key in request.signals:
        table = _owner(tables, key)
        if table.has([key]):
            signals += _from_columns(table, [(role, key)], _time_column(table, request), request)
        elif (at := _tag_column(table, [key])) is not None:
            signals += _from_tags(table, at, [(role, key)], request)
        else:
            time = _time_column(table, request)
            (found,) = _from_columns(table, [(role, _value_column(table, request, [time]))], time, request)
            signals.append(replace(found, name=table.name))
    return on_one_clock(sorted(signals, key=lambda signal: ROLES.index(signal.role)))


def holds(table: Table, keys: Sequence[Key]) -> bool:
    """Whether `table` has all of `keys`, as columns or as tags."""
    return table.has(keys) or all(_tag_column(table, [key]) is not None for key in keys)


def _owner(tables: Sequence[Table], key: Key) -> Table:
    """The one table that has the signal `key`, or failing that is named for it."""
    if not isinstance(key, str) or re.fullmatch(r"-?\d{1,2}", key):
        raise ColumnError(f"With several tables, {key!r} names no signal. Give a column's name, or a file's.")
    owners = [table for table in tables if holds(table, [key])]
    owners = [table for table in owners or tables if bare_name(table.name) == bare_name(key)] or owners
    if len(owners) > 1:
        raise DataError(
            f"{key!r} is in both {owners[0].source} and {owners[1].source}. Several tables are joined only if each "
            "holds its own signals; read experiments one at a time, and fit the list."
        )
    if not owners:
        listed = " ".join(f"{table.source}: {table.contents()}" for table in tables[:5])
        raise ColumnError(f"No table has a column {key!r}, or that name. {listed}")
    return owners[0]


def _from_columns(table: Table, asked: _Asked, time: Key | None, request: Request) -> list[Signal]:
    names, found = table.find([key for _, key in asked] + as_keys(time))
    chosen = [(role, k) for (role, _), positions in zip(asked, found, strict=False) for k in positions]
    clock = [k for positions in found[len(asked) :] for k in positions]
    if len(clock) > 1:
        raise DataError(f"{table.source}: time must be one column, but {time!r} is {len(clock)}.")
    signals = column_signals(table, names, chosen, clock[0] if clock else None, request.timezone)
    stored = {table.steps.get(k) for _, k in chosen} - {None}
    if not clock and request.dt is None and len(stored) == 1 and (entry := stored.pop()):
        table.notes.append(f"dt is {entry[1]:g}, from {entry[0]!r}.")
        times = replace(signals[0].times, step=entry[1])
        signals = [replace(signal, times=times) for signal in signals]
    return signals


def _from_tags(table: Table, at: int, asked: _Asked, request: Request) -> list[Signal]:
    """Signals from a table with one row for each tag, time and value. The tags are in column `at`."""
    time = Position(table.find([_time_column(table, request)])[1][0][0])
    value = _value_column(table, request, [time, Position(at)])
    table = _without_bad_values(table, value)
    table = table.take(np.flatnonzero(table.columns[at].notna()), range(len(table.columns)))
    times = checked_times(table, time, _label(table, time))
    codes, tags = _coded(table, at, times.values)
    names, found = tags.find([key for _, key in asked])
    table.notes.append(
        f"Each row holds one sample: its tag in {_label(table, at)}, its value in {_label(table, value)}."
    )
    signals = []
    for (role, _), (code,) in zip(asked, found, strict=True):
        label, rows = f"tag {names[code]!r}", np.flatnonzero(codes == code)
        own, order = in_order(times.take(rows), table.take(rows, []), label, request.timezone, sort=True)
        part = table.take(rows if order is None else rows[order], [value])
        signals.append(Signal(role, names[code], checked_values(part, value, label), own, table.source, part.place))
    return signals


def _coded(table: Table, at: int, times: np.ndarray) -> tuple[np.ndarray, Table]:
    """Each row's position among the tags, and the tags. Spellings of one name are one tag, unless they share a time."""
    import pandas as pd

    codes, unique = pd.factorize(table.columns[at])
    tags = _tags(table, unique)
    first: dict[str, int] = {}
    names = tags.headers[0]
    for code, name in enumerate(names):
        same = first.setdefault(folded(name).rstrip(".\ufffd"), code)
        if same != code and not np.isin(times[codes == code], times[codes == same]).any():
            codes[codes == code], names[code], tags.groups[name] = same, "", [same]
    return codes, tags


def _tags(table: Table, unique: Any) -> Table:
    """A column's distinct cells as the header of a table, so that they are found as columns' names are."""
    names = [str(cell).strip().removesuffix(".0") for cell in unique]
    return Table(table.source, [None] * len(names), [names], table.place, noun="tag")


def _tag_column(table: Table, keys: Sequence[Key]) -> int | None:
    """The first column in which one of `keys` is a cell."""
    names = [key for key in keys if isinstance(key, str) and not re.fullmatch(r"-?\d{1,2}", key)]
    if not names or len({len(column) for column in table.columns}) != 1:
        return None
    numbered = any(map(str.isdigit, names))
    for k, column in enumerate(table.columns):
        if column.dtype.kind in "iuf" if numbered else _kind(column) == "text":
            unique = column.dropna().astype(str).unique()
            cells = _tags(table, unique).headers[0] if 2 * len(unique) <= len(column) else []
            if {folded(name) for name in names} & {spell(cell) for cell in cells for spell in (folded, bare_name)}:
                return k
    return None


def _kind(column: Any) -> str:
    """What a column holds, judged by its first cells: "stamp", "number" or "text"."""
    if column.dtype.kind in "mM" or hasattr(column.dtype, "freq"):
        return "stamp"
    cells = [str(cell).strip() for cell in column.dropna().iloc[:200]]
    if cells and is_stamp(cells[0]):
        return "stamp"
    return "number" if any(map(is_value, cells)) else "text"


def _named(table: Table, pattern: re.Pattern[str]) -> list[int]:
    return [k for k, name in enumerate(table.headers[0] if table.headers else []) if pattern.fullmatch(bare_name(name))]


def _label(table: Table, position: int) -> str:
    name = table.headers[0][position] if table.headers else ""
    return f"column {name!r}" if name else f"column {position}"


def _time_column(table: Table, request: Request) -> Key:
    """The column that `request` names, if the table has it, and otherwise the one that plainly holds the times."""
    if request.time is not None and table.has([request.time]):
        return request.time
    if table.stamps is not None:
        return table.stamps
    found = [Position(k) for k, column in enumerate(table.columns) if _kind(column) == "stamp"]
    if len(found) == 2 and is_clock(str(table.columns[found[1]].iloc[0]).strip()):
        found = found[1:]  # dates, then clock times
    found = found or [Position(k) for k in _named(table, _TIME)]
    if not found and (table.index_columns == 1 or (len(table.columns) == 2 and not table.labels)):
        found = [Position(len(table.columns) - 1 if table.index_columns else 0)]
    if len(found) != 1:
        raise DataError(f"Say which column of {table.source} holds the times, with time=. {table.contents()}")
    return found[0]


def _value_column(table: Table, request: Request, taken: Sequence[Key]) -> int:
    """The column that holds the values, in a table whose names do not say which signal they belong to."""
    if request.value is not None and table.has([request.value]):
        return Position(table.find([request.value])[1][0][0])
    used = {positions[0] for positions in table.find(taken)[1]} | set(_named(table, _QUALITY))
    rest = [k for k in range(len(table.columns) - table.index_columns) if k not in used]
    found = [k for k in _named(table, _VALUE) if k in rest] or [k for k in rest if _kind(table.columns[k]) == "number"]
    if len(found) != 1:
        raise DataError(f"Say which column of {table.source} holds the values, with value=. {table.contents()}")
    return Position(found[0])


def _without_bad_values(table: Table, value: int) -> Table:
    """`table` without the values that a quality column calls bad: a historian repeats the last good one there."""
    columns = list(table.columns)
    for k in _named(table, _QUALITY):
        bad = columns[k].astype(str).str.contains(r"(?i)^\s*bad", na=False).to_numpy(bool)
        if bad.any():
            columns[value] = columns[value].mask(bad)
            table.notes.append(f"{bad.sum()} values that {_label(table, k)} calls bad count as missing.")
    return replace(table, columns=columns)
