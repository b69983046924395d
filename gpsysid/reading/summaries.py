"""Rows of means and totals below a log's data, which look like samples."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from gpsysid.tables.cells import is_stamp, is_text, is_value
from gpsysid.tables.table import Table

#: A summary starts within this many rows of the end.
_MAX_ROWS = 12

_ROUNDED, _EXACT = ("mean", "sum", "std"), ("median", "min", "max")


def without_summary(table: Table, parted: np.ndarray) -> Table:
    """`table` without a summary at its end. `parted` (rows,) says which rows have an empty line or row above them.

    After an empty row, a summary shows by a label or by its numbers. With none above it, it needs both.
    """
    count = len(parted)
    first = max(2, count - _MAX_ROWS)
    starts = [*(first + np.flatnonzero(parted[first:])).tolist(), count]
    blocks = [(start, end, any) for start, end in pairwise(starts)]
    for start, end, test in blocks + [(count - 1, count, all)] * (count > 2):
        if any(test(sign(table, start, row) for sign in (_labelled, _computed)) for row in range(start, end)):
            table.notes.append(f"The rows from {table.place(start)} on sum up the data above, and were left out.")
            table = table.take(np.arange(start), range(len(table.columns)))
            table.columns = [column.infer_objects() for column in table.columns]
            break
    return table


def _labelled(table: Table, start: int, row: int) -> bool:
    """Whether `row` starts with text or nothing, where the rows just above `start` start with a value."""
    column = table.columns[0]
    cells = [_word(cell) for cell in (*column.iloc[max(0, start - 3) : start], column.iloc[row])]
    return all(cell and not is_text(cell) for cell in cells[:-1]) and (not cells[-1] or is_text(cells[-1]))


def _word(cell: Any) -> str:
    import pandas as pd

    return "" if pd.isna(cell) else str(cell).strip()


def _computed(table: Table, start: int, row: int) -> bool:
    """Whether each number in `row` is one statistic of its column above `start`."""
    import pandas as pd

    cells = [(column, _word(column.iloc[row])) for column in table.columns]
    numbers = [
        pd.to_numeric(column, errors="coerce") for column, cell in cells if is_value(cell) and not is_stamp(cell)
    ]
    if not (numbers := [column for column in numbers if pd.notna(column.iloc[row])]):
        return False

    def agrees(column: Any, statistic: str) -> bool:
        value = float(column.iloc[row])
        digit = 10.0 ** -len(np.format_float_positional(value).partition(".")[2]) * (statistic in _ROUNDED)
        return abs(column.iloc[:start].agg(statistic) - value) <= 0.51 * digit + 1e-9 * abs(value)

    # Many a sample equals its column's median or an extreme, so those need several columns and no stamp of its own.
    statistics = _ROUNDED + _EXACT * (len(numbers) > 1 and not any(is_stamp(cell) for _, cell in cells))
    varies = any(column.iloc[:start].std() > 0 for column in numbers)
    return varies and any(all(agrees(column, statistic) for column in numbers) for statistic in statistics)
