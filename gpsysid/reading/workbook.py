"""A sheet of an xlsx workbook as a table."""

from __future__ import annotations

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gpsysid import limits
from gpsysid.errors import DataError, LimitError
from gpsysid.reading.layout import HEAD_ROWS, find_layout, footer_note, is_comment, is_footer, rank_headers
from gpsysid.reading.sizes import check_archive
from gpsysid.reading.summaries import without_summary
from gpsysid.tables.lookup import holds
from gpsysid.tables.request import Request
from gpsysid.tables.table import ColumnError, Table, as_keys

#: Memory for each cell of the rectangle around a sheet's contents, used or not: calamine's, and Python's pointers.
_CELL_BYTES = 48


def workbook_tables(path: Path, request: Request, sheet: str | None) -> list[Table]:
    """The table on `sheet`, or on the only sheet that has the signals; failing that, those of all the sheets."""
    from python_calamine import CalamineError, CalamineWorkbook

    tables, failures = {}, []
    try:
        _check_size(path)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise DataError(f"{path} has no sheet {sheet!r}. Its sheets are {book.sheet_names}.")
            for name in book.sheet_names if sheet is None else [sheet]:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                try:
                    tables[name] = _sheet_table(rows, f"{path}, sheet {name!r}")
                    tables[name].name = name
                except DataError as failure:
                    failures.append(str(failure))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"{path} is damaged, encrypted or not an xlsx workbook ({error}). Save it again.") from None
    if not tables:
        raise ColumnError(" ".join(failures[:5]) or f"{path} has no sheets.")
    whole = [name for name, table in tables.items() if holds(table, request.keys) and table.has(as_keys(request.time))]
    if len(whole) > 1 and request.keys:
        raise DataError(f"{path} has such columns on the sheets {whole}. Choose one with sheet=.")
    return [tables[name] for name in whole or tables]


def _check_size(path: Path) -> None:
    """Refuse a workbook that is too large, or one whose stray far cell would make a vast rectangle."""
    with zipfile.ZipFile(path) as archive:
        check_archive(archive, path)
        for member in archive.infolist():
            rows, columns, tail = 0, 0, b""
            with archive.open(member) as stream:
                while chunk := stream.read(1 << 22):
                    found = re.findall(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*(?<!/)>""", tail + chunk)
                    tail = chunk[-256:]
                    rows = max([rows, *(int(row[:12]) for row in {row for _, row in found})])
                    columns = max([columns, *map(_column_number, {letters for letters, _ in found})])
                    if rows * columns * _CELL_BYTES > limits.MAX_UNPACKED_BYTES:
                        raise LimitError(
                            f"{path} has a sheet of {rows:,} rows by {columns:,} columns, which unpacks past the limit "
                            f"of {limits.MAX_UNPACKED_BYTES:,} bytes. Delete any stray far cells, or save it as CSV."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1][:8]))


def _words(row: list[Any]) -> list[str]:
    return [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip() for cell in row]


def _sheet_table(rows: list[list[Any]], source: str) -> Table:
    import pandas as pd

    head = [_words(row) for row in rows[:HEAD_ROWS]]
    layout = find_layout(head, source, "row")
    notes, end = list(layout.notes), len(rows)
    while end > layout.start + 1 and is_footer(last := _words(rows[end - 1]), head[layout.start]):
        notes += footer_note(last)
        end -= 1
    kept = [
        k
        for k, row in enumerate(rows[layout.start : end], layout.start)
        if isinstance(row[0], float) or (any(words := _words(row)) and not is_comment(words))
    ]
    columns = [
        pd.Series([None if cell == "" else cell for cell in column])
        for column in zip(*(rows[k] for k in kept), strict=True)
    ]
    above = [[row[0].lstrip("#% ") or row[0], *row[1:]] for row in head[: layout.start]]
    headers = rank_headers(above, layout, len(columns))
    table = Table(source, columns, headers, lambda row: f"row {kept[row] + 1}", notes=notes[:5])
    empty = [k for k in np.setdiff1d(np.arange(layout.start, end), kept) if not any(_words(rows[k]))]
    table.empty_before = np.diff(np.searchsorted(empty, kept), prepend=0)
    return without_summary(table, table.empty_before > 0)
