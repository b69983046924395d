"""CSV, TSV and whitespace text as a table. The first lines settle the layout; pandas parses the rest."""

from __future__ import annotations

import io
import re
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from gpsysid.errors import DataError
from gpsysid.reading.dialect import BLANKS, find_decimal, find_delimiter, split, split_header
from gpsysid.reading.layout import (
    HEAD_ROWS,
    SAMPLE_ROWS,
    Layout,
    filled,
    find_layout,
    footer_note,
    is_comment,
    is_footer,
    rank_headers,
)
from gpsysid.reading.records import Records
from gpsysid.reading.summaries import without_summary
from gpsysid.tables.cells import COMMENT, is_text, is_value
from gpsysid.tables.table import Table


def text_table(path: Path) -> Table:
    """The table in a text file."""
    source, raw = str(path), _content(path)
    lines = _head(raw)
    delimiter = find_delimiter(lines)
    joined = _join_quoted(lines, delimiter)
    rows = [split(line, delimiter) for line in joined]
    layout = find_layout(rows, source, "line")
    first = rows[layout.start]
    data = [row for row in rows[layout.start :] if any(row) and not is_comment(row)]
    fullest = max(data[:SAMPLE_ROWS], key=lambda row: sum(map(is_value, row)))
    width = max(layout.valued[-1] + 1, int(np.median([filled(row) for row in data])))
    above = [line for line, _ in groupby(joined[: layout.start]) if line.strip()]
    named = [split_header(line, delimiter, (fullest + [""] * width)[:width]) for line in above[-SAMPLE_ROWS:]]
    if delimiter != BLANKS and not any(named) and above and not re.match(COMMENT, above[-1]):
        _check_header(split(above[-1], delimiter), width, f"{source}, line {layout.start + 1}")
    if headers := rank_headers(named, layout, max([width, *map(filled, named)])):
        width = max(filled(headers[0]), layout.valued[-1] + 1)
    else:
        width = max(width, filled(fullest))

    start = sum(len(line.encode()) + 1 for line in lines[: layout.start])
    end, notes = _end(raw, start, delimiter, first, layout)
    body = Records(source, raw, start, end, layout.start + 1, delimiter)
    decimal = find_decimal(data[:SAMPLE_ROWS] + data[-SAMPLE_ROWS:], delimiter)
    frame = body.parse(max(width, *map(len, data)), decimal)
    kept = body.check(frame, width, layout)
    held = np.arange(len(frame)) if kept is None else np.flatnonzero(kept)
    table = Table(
        source,
        [frame[k] if kept is None else frame[k][kept] for k in range(width)],
        [names[:width] for names in headers],
        lambda row: f"line {body.line(int(held[row]))}",
        decimal,
        notes=layout.notes + notes,
    )
    if kept is not None:
        table.empty_before = np.diff(np.searchsorted(body.separated(np.flatnonzero(~kept)), held), prepend=0)
    return without_summary(table, np.diff(held, prepend=-1) > 1)


def _content(path: Path) -> bytes:
    """The file as UTF-8, with \\n or \\r\\n line ends."""
    import charset_normalizer

    # With no samples to judge as prose, the first encoding that decodes every byte wins. Judged so, a Greek letter or
    # a minus sign among numbers makes UTF-8 look less likely than Windows-1252.
    match = charset_normalizer.from_bytes(
        path.read_bytes(), chunk_size=0, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False
    ).best()
    if match is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    raw = match.output()
    if b"\r" in raw and _has_bare_return(raw):
        raw = re.sub(rb"\r{1,2}\n|\r", b"\n", raw)
    # pandas ends a cell at a NUL, which would turn a damaged number into another number.
    return raw.rstrip(b"\0\x1a").replace(b"\0", "\ufffd".encode()) if b"\0" in raw or raw.endswith(b"\x1a") else raw


def _has_bare_return(raw: bytes) -> bool:
    codes, step = np.frombuffer(raw, np.uint8), 1 << 18  # pieces that stay in the cache
    pieces = (codes[start : start + step + 1] for start in range(0, len(codes), step))
    return any(((piece[:-1] == ord("\r")) & (piece[1:] != ord("\n"))).any() for piece in pieces)


def _head(raw: bytes) -> list[str]:
    return [line.decode().removesuffix("\n") for line in islice(io.BytesIO(raw), HEAD_ROWS)]


def _join_quoted(lines: list[str], delimiter: str) -> list[str]:
    """`lines` with a quoted cell that spans a few of them joined into the first, and the others left empty."""
    lines = list(lines)
    opened = re.compile(rf'(^|{re.escape(delimiter)}) *"[^"]*$')
    for k, line in enumerate(lines):
        if line.count('"') % 2 and opened.search(line) and not re.match(COMMENT, line):
            last = next((j for j in range(k + 1, min(k + 6, len(lines))) if lines[j].count('"') % 2), k)
            lines[k : last + 1] = [" ".join(lines[k : last + 1]).replace("\r", "")] + [""] * (last - k)
    return lines


def _check_header(names: list[str], width: int, where: str) -> None:
    if 1 < filled(names) < width and all(map(is_text, filter(None, names))):
        raise DataError(
            f"{where}: the data has {width} fields, but the header above it has {filled(names)} names. Name every "
            "column, and quote numbers that hold the delimiter. If that line is a title, start it with #."
        )


def _end(raw: bytes, start: int, delimiter: str, first: list[str], layout: Layout) -> tuple[int, list[str]]:
    """Where the data ends in `raw`, and notes on the lines after it."""
    end, notes = len(raw), []
    while (cut := raw.rfind(b"\n", start, end)) >= 0:
        line = raw[cut + 1 : end].decode()
        row = split(line, delimiter)
        if line.count('"') % 2:  # the end of a cell with a line break
            break
        if end < len(raw) and not any(row):  # a spreadsheet may leave a million empty rows
            cut = raw.find(b"\n", len(raw[:cut].rstrip(b" \r\n" + delimiter.encode())), cut + 1)
        elif is_footer(row, first):
            notes += footer_note(row)
        elif end == len(raw) and len(row) <= layout.valued[-1]:
            notes.append(f"The last line, {line[:40]!r}, is cut short and was left out.")
        else:
            break
        end = cut
    return end, notes[:5]
