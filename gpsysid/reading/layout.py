"""Where the data starts and ends among a log's rows, and which rows above it may name the columns."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from gpsysid.errors import DataError
from gpsysid.tables.cells import COMMENT, is_text, is_value

#: The header must lie within this many rows of the top.
HEAD_ROWS = 1000

#: Rows, from the end of the head, that show what the data looks like.
SAMPLE_ROWS = 40

_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%/].*|-|[mµμunk]?(s|V|A|W|m|N|Nm|Pa|Hz|g|bar)|[KCFh]"
    r"|(?i:units?|secs?|seconds?|min|deg ?[CF]?|rad|rpm|psi|volts?|amps?|percent)"
)
_SUMMARY = re.compile(r"(?i)((grand )?totals?|summe?|average|avg|mean|median|min(imum)?|max(imum)?|std(ev)?|count):?")


@dataclass(frozen=True)
class Layout:
    """The shape of a table.

    Attributes:
        start: The index of the first row of data.
        valued: The columns that hold values in most rows.
        notes: What was assumed.
    """

    start: int
    valued: list[int]
    notes: list[str]


def is_comment(row: list[str]) -> bool:
    """Whether a row starts with # or %."""
    return bool(row) and re.match(COMMENT, row[0]) is not None


def filled(row: list[str]) -> int:
    """A row's length without its trailing empty cells."""
    return next((k + 1 for k in reversed(range(len(row))) if row[k]), 0)


def find_layout(rows: list[list[str]], source: str, unit: str) -> Layout:
    """The layout of a table whose first rows, as stripped cells, are `rows`. `unit` is "line" or "row"."""
    used = [k for k, row in enumerate(rows) if any(row) and not is_comment(row)]
    # Rows of nothing but status text show no layout.
    last = list(islice((rows[k] for k in reversed(used) if any(map(is_value, rows[k]))), SAMPLE_ROWS))
    sample = [row for row in last if sum(map(is_value, row)) > 1]
    counts = Counter(k for row in sample for k, cell in enumerate(row) if is_value(cell))
    if not sample:  # at most one value a row, as when the output is mostly missing
        counts = Counter(k for row in last for k, cell in enumerate(row) if is_value(cell))
    if not counts:
        raise DataError(f"{source} has no rows of numbers in its first {HEAD_ROWS} {unit}s. Is it the right file?")
    valued = sorted(k for k, count in counts.items() if 2 * count > max(counts.values()))

    def kinds(index: int) -> tuple[int, int]:
        cells = [rows[index][k] for k in valued if k < len(rows[index])]
        return sum(map(is_value, cells)), sum(map(is_text, cells))

    def clean(index: int) -> bool:
        values, texts = kinds(index)
        return values > 0 and not texts

    def spoiled(index: int) -> bool:
        """Whether a row's only text is numbers with something added, as in "about 3" or "3 V"."""
        texts = [cell for k, cell in enumerate(rows[index]) if k in valued and is_text(cell)]
        return all(re.search(r"(?<![^\W\d])\d", cell) for cell in texts) and filled(rows[index]) > valued[-1]

    # Three clean rows in succession are data, not settings above the header. A short file may have fewer.
    runs = (k for run in (3, 2, 1) for k in range(len(used) - run + 1) if all(map(clean, used[k : k + run])))
    first = top = next(runs, len(used) - 1)
    # Rows with a bad cell just above are data too, if a header stands over them. Left out, they would be lost.
    while top and kinds(used[top - 1])[0]:
        top -= 1
    notes = []
    if not top or kinds(used[top - 1])[1] < len(valued) - 1:
        top = next((k for k in range(top, first) if spoiled(used[k])), first)
        if top and kinds(used[top - 1])[0]:
            notes.append(f"{unit.capitalize()} {used[top - 1] + 1} mixes text and numbers, and was not read as data.")
    if top < first and all(_UNIT.fullmatch(cell) or cell in ("", "1") for cell in rows[used[top]]):
        top += 1  # a row of units, with 1 for a pure number
    row = rows[used[top]]
    numbered = [cell for cell in row if cell] == [str(k) for k in range(max(2, len(valued) - (not row[0])))]
    if numbered and not top and len(used) > 1:
        if row[0]:
            notes.append(f"{unit.capitalize()} {used[0] + 1} was read as data; remove it if it numbers the columns.")
        else:  # how pandas writes a frame with an index and no names
            top = 1
    return Layout(used[top], valued, notes)


def rank_headers(rows: list[list[str]], layout: Layout, width: int) -> list[list[str]]:
    """Those of `rows`, from above the data, that could name `width` columns: the likeliest first."""

    def rank(row: list[str]) -> tuple[bool, bool, int]:
        cells = [cell for cell in row if cell]
        units = sum(_UNIT.fullmatch(cell) is not None for cell in cells)
        return 2 * units > len(cells), len(set(cells)) < len(cells), sum(not row[k] for k in layout.valued)

    padded = [(row + [""] * width)[:width] for row in reversed(rows)]
    named = [row for row in padded if sum(bool(row[k]) for k in layout.valued) >= min(2, len(layout.valued))]
    return sorted(named, key=rank)


def is_footer(row: list[str], first: list[str]) -> bool:
    """Whether a table's last row is no sample: empty, a remark, or a total. `first` is its first data row."""
    if not any(row) or is_comment(row):
        return True
    if any(map(is_text, row)) and not any(map(is_value, row)):
        return True
    k = next(k for k, cell in enumerate(row) if cell)
    return _SUMMARY.fullmatch(row[k]) is not None and not any(map(_SUMMARY.fullmatch, first[k : k + 1]))


def footer_note(row: list[str]) -> list[str]:
    """A note on leaving out the footer `row`, unless it is empty or a comment."""
    words = " ".join(filter(None, row))
    return [f"The row {words[:40]!r} below the data was left out."] if words and not is_comment(row) else []
