"""A table's column as float64, with decimal commas and grouped thousands understood and nothing guessed."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpsysid.errors import DataError
from gpsysid.tables.cells import COMMA, MISSING, POINT, STATUS, proven_mark
from gpsysid.tables.table import Table

_SWITCH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}


def to_numbers(table: Table, position: int, label: str, *, status: bool = False) -> np.ndarray:
    """Column `position` as (N,) floats, NaN where a cell is missing. `label` is its name in messages.

    With `status`, text such as "Bad Input" among the numbers is a missing sample too.
    """
    import pandas as pd

    column = table.columns[position]
    if column.dtype.kind in "fiub":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind in "cmM":
        raise DataError(f"{table.source}: {label} holds dates or complex numbers, but a signal must be real numbers.")

    cells = column.to_numpy(dtype=object, na_value=np.nan)
    # A workbook's numbers are already numbers; only its text has a decimal mark to find.
    stored = np.fromiter((isinstance(cell, int | float | np.number) for cell in cells), bool, len(cells))
    values = np.empty(len(cells))
    values[stored] = cells[stored]
    rows = np.flatnonzero(~stored)
    codes, unique = pd.factorize(cells[rows])
    words = pd.Series([str(cell).strip() for cell in unique], dtype=object)
    first_rows = rows[np.unique(codes, return_index=True)[1]]
    parsed = np.full(len(words), np.nan)
    if table.decimal == ".":  # one status word makes text of a million plain numbers
        parsed[:] = pd.to_numeric(words, errors="coerce")
    todo = ~np.isfinite(parsed)
    if words[todo].str.contains(r"\d,\d").any():  # the column's decimal mark must be judged as a whole
        todo[:] = True
    states = np.zeros(len(words), bool)
    if status:
        # The column's own name is a second header, below which another experiment may start.
        known = MISSING | {header[position] for header in table.headers}
        rest = words[todo]
        states[todo] = rest.str.fullmatch(STATUS) & ~rest.isin(known) & ~rest.str.lower().isin(_SWITCH)
    parsed[todo & ~states] = _parse(table, words[todo & ~states], first_rows[todo & ~states], label)
    values[rows] = parsed[codes]
    if states.any():
        listed = ", ".join(repr(word[:40]) for word in words[states][:3]) + (", ..." if states.sum() > 3 else "")
        if np.isnan(values).all():
            raise table.error(first_rows[states][0], f"{label} holds {listed} and no numbers. {table.contents()}")
        table.notes.append(f"In {label}, status text counts as a missing sample: {listed}.")
    return values


def _parse(table: Table, words: Any, rows: np.ndarray, label: str) -> np.ndarray:
    """The distinct cells `words`, which first occur in `rows`, as floats."""
    values = np.array(words.str.lower().map(_SWITCH), dtype=float)
    todo = np.isnan(values) & ~words.isin(MISSING).to_numpy()
    words, rows = words[todo].str.replace(r"(?<=\d) (?=\d{3}(?!\d))", "\xa0", regex=True), rows[todo]
    if words.empty:
        return values
    point, comma = (words.str.fullmatch(pattern).to_numpy(bool) for pattern in (POINT, COMMA))
    if not (point | comma).all():
        k = np.argmin(point | comma)
        raise table.error(
            rows[k], f"{label} holds {words.iloc[k][:40]!r}, which is not a finite number. Correct or empty the cell."
        )
    if not point.all() and not comma.all():
        early, late = sorted((np.argmin(point), np.argmin(comma)))
        raise table.error(
            rows[late],
            f"{label} holds {words.iloc[late]!r} after {words.iloc[early]!r}: "
            "it mixes decimal points and decimal commas. Use one of them.",
        )
    mark = "," if not point.all() else "." if not comma.all() else _unproven_mark(table, words, rows, label)
    plain = str.maketrans({**dict.fromkeys(".,'’\xa0\u202f"), mark: ".", "−": "-", "d": "e", "D": "e"})
    values[todo] = [float(word.translate(plain)) for word in words]
    return values


def _unproven_mark(table: Table, words: Any, rows: np.ndarray, label: str) -> str:
    """The decimal mark of a column whose every cell, like 1,250, reads either way."""
    marked = words.str.contains("[.,]").to_numpy(bool)
    if not marked.any():
        return "."
    k = np.argmax(marked)
    word = words.iloc[k]
    mark = "," if "," in word else "."
    decimal = table.decimal or _mark_elsewhere(table)
    if mark == (decimal or ".") and not words.str.contains("." if mark == "," else ",", regex=False).any():
        return mark
    # Grouping leaves the numbers below a thousand bare, where three fixed decimals would not.
    if decimal and decimal != mark and not marked.all():
        table.notes.append(f"In {label}, the mark in {word!r} was read as separating thousands.")
        return decimal
    raise table.error(
        rows[k],
        f"{label} holds {word!r}, where {mark!r} could be a decimal mark or separate thousands. "
        "Save the numbers with decimal points and no grouping.",
    )


def _mark_elsewhere(table: Table) -> str | None:
    marks = {proven_mark(cell.strip()) for column in table.columns for cell in column[:100] if isinstance(cell, str)}
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None
