"""The lines of a text log's data as a DataFrame, checked for rows whose fields may have shifted."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpsysid.errors import DataError
from gpsysid.reading.dialect import BLANKS, split
from gpsysid.reading.layout import (
    Layout,
    filled,
)
from gpsysid.reading.sizes import check_unpacked
from gpsysid.tables.cells import COMMENT, LONG_INTEGER, MISSING, is_text, is_value

#: Text is parsed in pieces of about this size, side by side; pandas releases the GIL meanwhile.
PIECE_BYTES = 1 << 22


class Records:
    """The lines of data. pandas pads short rows and hides line numbers, so rows in doubt are looked up here."""

    def __init__(self, source: str, raw: bytes, start: int, end: int, first_line: int, delimiter: str) -> None:
        if raw.find(b"#", start, end) >= 0 or raw.find(b"%", start, end) >= 0:
            raw = re.sub(rf"\n{COMMENT}[^\n]*".encode(), b"\n", raw[start:end])
            start, end = 0, len(raw)
        self.source, self.first_line, self.delimiter = source, first_line, delimiter
        self.raw, self.start, self.end = raw, start, end
        self.quoted = raw.find(b'"', start, end) >= 0
        # A blank line would make floats of a column of nanoseconds since 1970, and lose their last digits.
        first = split(raw[start : start + (1 << 16)].partition(b"\n")[0].decode(errors="ignore"), delimiter)
        self.as_text = {k: object for k, cell in enumerate(first) if re.fullmatch(LONG_INTEGER, cell)}
        self.starts: list[int] | None = None  # each row's line, where quoted line breaks make the two differ

    @cached_property
    def breaks(self) -> np.ndarray:
        """Offsets in `raw` of the line end before each line, and after the last."""
        codes = np.frombuffer(self.raw, np.uint8)[self.start : self.end]
        return self.start + np.r_[-1, np.flatnonzero(codes == ord("\n")), len(codes)]

    def line(self, row: int) -> int:
        """The line of the file, from 1, on which `row` starts."""
        return self.first_line + (row if self.starts is None else self.starts[row])

    def cells(self, row: int) -> list[str]:
        """The stripped cells of `row`, as many as it really has."""
        first, last = (row, row + 1) if self.starts is None else self.starts[row : row + 2]
        text = self.raw[self.breaks[first] + 1 : self.breaks[last]].decode()
        return split(" ".join(text.splitlines()), self.delimiter)

    def parse(self, fields: int, decimal: str | None) -> Any:
        """A DataFrame with a row for each record, empty ones too, and at least `fields` columns."""
        import pandas as pd

        if fields > 64:  # one very wide row among very many narrow ones
            check_unpacked(8 * fields * (len(self.breaks) - 1), self.source)
        cuts = [self.start]
        while not self.quoted and (cut := self.raw.find(b"\n", cuts[-1] + PIECE_BYTES, self.end - 1)) > 0:
            cuts.append(cut + 1)
        try:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                pieces = list(pool.map(partial(self._piece, fields, decimal), cuts, [*cuts[1:], self.end]))
            if len(pieces) > 1 and any(_disagree([piece[k] for piece in pieces]) for k in range(fields)):
                pieces = [self._piece(fields, decimal, self.start, self.end)]
        except pd.errors.ParserError as error:
            if longer := re.search(r"saw (\d+)", str(error)):
                return self.parse(max(int(longer[1]), 2 * fields), decimal)
            self._walk()
            raise DataError(f"{self.source} cannot be read as a table: {error}") from None
        frame = pd.concat(pieces, ignore_index=True)
        if self.quoted and len(frame) != len(self.breaks) - 1:
            self._walk()
        return frame

    def _piece(self, fields: int, decimal: str | None, start: int, end: int) -> Any:
        import pandas as pd

        text = self.raw[start:end]
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=r"\s+" if self.delimiter == BLANKS else self.delimiter,
            names=range(fields),
            header=None,
            dtype=self.as_text,
            decimal=decimal or ".",
            na_values=MISSING,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        # pandas reports a long row anywhere but first, where it takes the extra fields for an index.
        if not self.quoted and (count := len(split(io.BytesIO(text).readline().decode(), self.delimiter))) > fields:
            raise pd.errors.ParserError(f"saw {count}")
        return frame

    def _walk(self) -> None:
        """Find each record's first line, and refuse a stray quote that swallows rows of data."""
        lines = self.raw[self.start : self.end].decode().split("\n")
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        self.starts = [0]
        try:
            for record in reader:
                inside = lines[self.starts[-1] + 1 : reader.line_num]
                if inside and any(len(split(line.replace('"', ""), self.delimiter)) >= len(record) for line in inside):
                    raise csv.Error
                self.starts.append(reader.line_num)
        except csv.Error:
            raise DataError(
                f"{self.source}, line {self.line(-1)}: a quote opens and is not closed on this line. Remove it."
            ) from None

    def check(self, frame: Any, width: int, layout: Layout) -> np.ndarray | None:
        """Refuse rows whose fields may have shifted. Returns which rows are not empty, or None for all."""
        needed = width if self.delimiter == BLANKS and frame[width - 1].dtype.kind in "fi" else layout.valued[-1] + 1
        for row in np.flatnonzero(frame.iloc[:, width:].notna().to_numpy().any(axis=1)).tolist():
            cells = self.cells(row)
            # A remark after the last column, or one that holds the delimiter, shifts no number.
            if is_value(cells[width - 1]) != (width - 1 in layout.valued) or not is_text(cells[filled(cells) - 1]):
                raise self._ragged(row, filled(cells), width)
        doubtful = np.flatnonzero(frame[needed - 1].isna().to_numpy())
        if not len(doubtful):
            return None
        empty = frame.iloc[doubtful].isna().to_numpy().all(axis=1)
        for row in self._maybe_short(doubtful[~empty], needed):
            if len(cells := self.cells(row)) < needed:
                raise self._ragged(row, len(cells), width)
        kept = np.ones(len(frame), bool)
        # A row that says NaN throughout is a lost sample, and dropping it would close up a gap.
        kept[self._blank(doubtful[empty])] = False
        return None if kept.all() else kept

    def separated(self, rows: np.ndarray) -> list[int]:
        """Those of the empty `rows` that have delimiters, and so are rows of empty cells and not blank lines."""
        return [] if self.delimiter == BLANKS else [row for row in rows.tolist() if len(self.cells(row)) > 1]

    def _blank(self, rows: np.ndarray) -> list[int]:
        if self.quoted:
            return [row for row in rows.tolist() if not any(self.cells(row))]
        filler = b" \t\r" + self.delimiter.encode()
        return [row for row, line in self._lines(rows) if not line.strip(filler)]

    def _lines(self, rows: np.ndarray) -> Iterator[tuple[int, bytes]]:
        """Each of `rows` with its line, in text that has no quotes."""
        spans = zip(rows.tolist(), self.breaks[rows].tolist(), self.breaks[rows + 1].tolist(), strict=True)
        return ((row, self.raw[before + 1 : end]) for row, before, end in spans)

    def _maybe_short(self, rows: np.ndarray, needed: int) -> list[int]:
        if self.quoted or self.delimiter == BLANKS:
            return list(rows)
        mark = self.delimiter.encode()
        return [row for row, line in self._lines(rows) if line.count(mark) < needed - 1]

    def _ragged(self, row: int, count: int, width: int) -> DataError:
        return DataError(
            f"{self.source}, line {self.line(row)}: the row has {count} fields where {width} are expected, so its "
            "values cannot be matched to columns. Give it one field a column, with NaN for a missing sample."
        )


def _disagree(parts: list[Any]) -> bool:
    """Whether a column is numbers in one piece and text in another. Its decimal mark must then be judged as a whole."""
    kinds = [part.dtype.kind in "fiu" for part in parts]
    return not all(kinds) and any(numeric and part.notna().any() for numeric, part in zip(kinds, parts, strict=True))
