"""`Log`: the signals that were asked for, side by side, at their true times or on an even grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpsysid.arguments import default_names
from gpsysid.errors import DataError
from gpsysid.tables.grid import IrregularTimeError, check_rows, sample_time
from gpsysid.tables.lookup import find_signals
from gpsysid.tables.rates import common_grid, own_step
from gpsysid.tables.request import ROLES, Request
from gpsysid.tables.signals import Signal
from gpsysid.tables.table import Table, as_keys


@dataclass(frozen=True, eq=False)
class Log:
    """A log at its true times, which need not be evenly spaced.

    Attributes:
        time: (N,), never decreasing: the file's numbers, or seconds from its first date stamp.
        u: (N, inputs); finite, from `read_log`.
        y: (N, outputs), NaN where a sample is missing.
        inputs: The inputs' names.
        outputs: The outputs' names.
        notes: What reading accepted, in sentences.
        origin: The date at time 0, as a pandas Timestamp, where the stamps settle it.
    """

    time: np.ndarray
    u: np.ndarray
    y: np.ndarray
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...]
    origin: Any = None


def require(tables: Sequence[Table], request: Request, *roles: str) -> None:
    """Refuse a request that names no signal for one of `roles`, with a list of what there is."""
    if not all(as_keys(getattr(request, role)) for role in roles):
        listed = " ".join(table.contents() for table in tables[:5])
        sources = ", ".join(table.source for table in tables[:5])
        raise DataError(f"Say which columns of {sources} are the {' and '.join(roles)}. {listed}")


def true_log(tables: Sequence[Table], request: Request) -> Log:
    """The signals at every time at which one has a sample, from when all the inputs are known. Inputs are held."""
    signals, notes = find_signals(tables, request), []
    time, columns = signals[0].times.values, [signal.values for signal in signals]
    if signals[0].times.kind == "row":
        raise DataError(f"Say which column of {tables[0].source} holds the times, with time=. {tables[0].contents()}")
    inputs = [k for k, signal in enumerate(signals) if signal.role == "inputs"]
    if not _simultaneous(signals):
        time = np.unique(np.concatenate([signal.times.values for signal in signals]))
        notes.append("The signals were joined at their own times, with each input held until its next sample.")
        for k, signal in enumerate(signals):
            latest = np.searchsorted(signal.times.values, time, side="right") - 1
            known = latest >= 0 if k in inputs else signal.times.values[latest] == time
            if k in inputs and (step := own_step(signal)):
                known &= time <= signal.times.values[-1] + step
            columns[k] = np.where(known, signal.values[latest], np.nan)
    if inputs and (unknown := np.isnan([columns[k] for k in inputs]).any(axis=0)).any():
        if unknown.all():
            raise DataError(f"{signals[0].source}: there is no time at which every input is known.")
        notes.append(f"{unknown.sum()} rows lack an input and were left out; the inputs are held across them.")
        time, columns = time[~unknown], [column[~unknown] for column in columns]
    return _assembled(tables, signals, time, columns, notes, request)[0]


def even_log(tables: Sequence[Table], request: Request) -> tuple[Log, dict[str, Any]]:
    """The signals on an even grid, and the same as arguments of `Data`, which lack dt where nothing gives it."""
    signals = find_signals(tables, request)
    one_table = all(signal.times is signals[0].times for signal in signals)
    try:
        apart = _own_rows(signals, steady=True) if one_table else request.dt is not None or not _simultaneous(signals)
        time, columns, dt, notes = _apart(signals, request.dt, one_table) if apart else _by_rows(signals, request.dt)
    except IrregularTimeError:
        if not one_table or not _own_rows(signals, steady=False):
            raise
        time, columns, dt, notes = _apart(signals, request.dt, one_table)
    log, arguments = _assembled(tables, signals, time, columns, notes, request)
    return log, arguments if dt is None else arguments | {"dt": dt}


def _simultaneous(signals: Sequence[Signal]) -> bool:
    first = signals[0].times
    return all(one.times is first or np.array_equal(one.times.values, first.values) for one in signals)


def _own_rows(signals: Sequence[Signal], *, steady: bool) -> bool:
    """Whether the columns of one table were logged at their own times, with empty cells on the other rows.

    A sign of that is an input with a `steady` slower rate or, where the rows are uneven, one that many of them lack.
    """
    inputs = [one for one in signals if one.role == "inputs" and one.times.kind != "row"]
    sparse = [one for one in inputs if np.isnan(one.values).mean() > (0.49 if steady else 0.25)]
    if not steady or not sparse:
        return bool(sparse)
    row = np.median(np.diff(signals[0].times.values))
    return any((own_step(_present(one)) or 0) > 1.5 * row for one in sparse)


def _present(signal: Signal) -> Signal:
    rows = np.flatnonzero(~np.isnan(signal.values))
    return replace(signal, values=signal.values[rows], times=signal.times.take(rows))


def _apart(signals: Sequence[Signal], dt: float | None, one_table: bool) -> tuple[Any, Any, float | None, list[str]]:
    return common_grid([_present(one) for one in signals] if one_table else signals, dt)


def _by_rows(signals: Sequence[Signal], dt: float | None) -> tuple[Any, Any, float | None, list[str]]:
    """As `common_grid`, for signals that share their rows. Each row stays one sample, and a gap becomes rows of NaN."""
    first = signals[0]
    time, columns = first.times.values, [signal.values for signal in signals]
    notes: list[str] = []
    if first.times.kind == "row":
        rows, dt = time.astype(np.int64) if time[-1] >= len(time) else None, dt or first.times.step
        time = time * (dt or 1)
    else:
        step, rows, notes = sample_time(time, first.source, first.place)
        if dt is not None and abs(dt - step) > 0.01 * step:
            raise DataError(
                f"{first.source}: its times step by {step:g}, but dt is {dt:g}. Give only one of time and dt."
            )
        dt = dt or step
    if rows is not None:
        where = f"{first.source}, {first.place(int(np.argmax(np.diff(rows))) + 1)}: the gap"
        check_rows(int(rows[-1]) + 1, len(rows), len(columns), where, "Correct the time, or split the file there.")
        filled = np.full((len(columns), rows[-1] + 1), np.nan)
        filled[:, rows] = columns
        time, columns = np.interp(np.arange(rows[-1] + 1), rows, time), list(filled)
    return time, columns, dt, notes


def _assembled(
    tables: Sequence[Table],
    signals: Sequence[Signal],
    time: np.ndarray,
    columns: Sequence[Any],
    notes: list[str],
    request: Request,
) -> tuple[Log, dict[str, Any]]:
    """The `Log` of `signals`, whose values at `time` are `columns`, and the arguments of `Data` but for dt."""
    uses = Counter(signal.name for signal in signals)
    arrays, names = {}, {}
    for role, stem in zip(ROLES, "uyrx", strict=True):
        at = [k for k, signal in enumerate(signals) if signal.role == role]
        # Stacked as rows of the transpose, so that each column is one contiguous copy.
        arrays[role] = np.array([columns[k] for k in at]).reshape(len(at), len(time)).T
        given = zip((signals[k].name for k in at), default_names(stem, len(at)), strict=True)
        names[role] = tuple(name if name and uses[name] == 1 else spare for name, spare in given)
    said = [note if len(tables) == 1 else f"{table.source}: {note}" for table in tables for note in table.notes]
    kept = tuple(dict.fromkeys(said + notes))
    origin = signals[0].times.date(request.timezone)
    log = Log(time, arrays["inputs"], arrays["outputs"], names["inputs"], names["outputs"], kept, origin)
    arguments = {"u": log.u, "y": log.y, "inputs": log.inputs, "outputs": log.outputs, "notes": kept}
    arguments |= {role: arrays[role] for role in ("setpoint", "regressors") if names[role]}
    return log, arguments | {"regressor_names": names["regressors"]}
