"""How a text log separates its fields and writes its decimals."""

from __future__ import annotations

import csv
import re

from gpsysid.reading.layout import SAMPLE_ROWS, filled
from gpsysid.tables.cells import COMMENT, is_clock, is_date, is_value, proven_mark

#: Stands for any run of spaces and tabs.
BLANKS = " "
_DELIMITERS = ("\t", ";", "|", ",")


def split(line: str, delimiter: str) -> list[str]:
    """One line's stripped cells."""
    if delimiter == BLANKS:
        line = line.replace("\t", " ").strip()
    if '"' in line:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    return [cell.strip() for cell in line.split(delimiter) if cell or delimiter != BLANKS]


def find_delimiter(lines: list[str]) -> str:
    """The delimiter of a file that starts with `lines`."""
    sample = [line for line in lines if re.search(r"\d", line) and not re.match(COMMENT, line)][-SAMPLE_ROWS:]

    def digits_in_values(delimiter: str) -> int:
        rows = [row for line in sample if len(row := split(line, delimiter)) > 1]
        return sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if is_value(cell))

    # Decimal commas make a comma look like a delimiter, so only those that leave the numbers whole are candidates.
    scores = {delimiter: digits_in_values(delimiter) for delimiter in _DELIMITERS}
    best = max(scores.values())
    # Spaces inside a text cell can free a few digits, so blanks must win by far, except over a decimal comma.
    margin = 1 if best == scores[","] else 2
    if margin * best < digits_in_values(BLANKS) and not _evenly_split(
        lines, max(scores, key=scores.__getitem__), sample
    ):
        return BLANKS
    candidates = [delimiter for delimiter, score in scores.items() if score > 0.8 * best]
    if scores[","] < best and "," in candidates:
        candidates.remove(",")
    return max(candidates, key=scores.__getitem__, default=",")


def _evenly_split(lines: list[str], delimiter: str, sample: list[str]) -> bool:
    """Whether `delimiter` splits names and data alike, as when one cell holds a list of spaced numbers."""
    widths = {filled(split(line, delimiter)) for line in sample}
    top = next((split(line, delimiter) for line in lines if line.strip()), [])
    return widths == {len(top)} and len(top) > 2 and not any(map(is_value, top)) and delimiter != "\t"


def find_decimal(rows: list[list[str]], delimiter: str) -> str | None:
    """The decimal mark of the data `rows`, or None if they show neither or both."""
    cells = {cell for row in rows for cell in row if "," in cell or "." in cell}
    marks = {proven_mark(cell) for cell in cells} - {None}
    if not marks and delimiter == ";" and any(re.fullmatch(r"[-+]?\d+,\d+", cell) for cell in cells):
        return ","  # semicolons are used because the comma is taken
    return marks.pop() if len(marks) == 1 else None


def split_header(line: str, delimiter: str, first: list[str]) -> list[str]:
    """The names in a line above the data, or none if they cannot be lined up with the `first` data row."""
    width = filled(first)
    bare = re.sub(r"^\s*[#%]+ *", "", line)
    for text in (bare, line):  # the # may itself be the name of a column of row numbers
        cells = split(text, delimiter)
        if delimiter != BLANKS and len(cells) >= width:
            return cells
        # Names are often spaced differently from the numbers, and may hold spaces themselves.
        spaced = [cells, re.split(r"\s{2,}|\t", text.strip()), re.split(r"\s+(?![(\[])", text.strip())]
        if delimiter == BLANKS or len(cells) == 1:
            for names in [split(text, other) for other in _DELIMITERS] + spaced:
                if len(names) == width and not any(name.endswith((",", ";")) for name in names):
                    return [name.strip() for name in names]
    if delimiter == BLANKS:  # one name over a date and a time of day
        names = split(bare, delimiter)
        for k in range(width - 1):
            if len(names) == width - 1 and is_date(first[k]) and is_clock(first[k + 1]):
                return [*names[:k], "", *names[k:]]
    return []
