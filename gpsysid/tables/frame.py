"""pandas DataFrames and Series as tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpsysid.errors import DataError
from gpsysid.tables.table import Position, Table


def named_sources(sources: Any) -> list[tuple[str, Any]]:
    """One source, a list of them or a mapping from names to them, as pairs. The name is empty if none was given."""
    if isinstance(sources, Mapping):
        pairs = [(str(name), source) for name, source in sources.items()]
    else:
        pairs = [("", source) for source in (sources if isinstance(sources, list | tuple) else [sources])]
    if not pairs:
        raise DataError("There is nothing to read: the list is empty.")
    return pairs


def frame_tables(frames: Any) -> list[Table]:
    """The tables of a DataFrame, or of several DataFrames and Series."""
    pairs = named_sources(frames)
    return [
        frame_table(frame, "The frame" if len(pairs) == 1 else f"frame {name or k!r}", name)
        for k, (name, frame) in enumerate(pairs)
    ]


def frame_table(frame: Any, source: str, name: str = "") -> Table:
    """The columns of `frame`, followed by its index unless that only counts the rows."""
    import pandas as pd

    if isinstance(frame, pd.Series):
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"from_frame takes a pandas DataFrame; got {type(frame).__name__}. Use Data(u, y) for arrays.")
    labels = list(frame.columns)
    names = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in labels]
    names = [name.strip() if isinstance(name, str) else "" for name in names]
    columns = [column for _, column in frame.items()]
    table = Table(source, columns, [names], lambda row: f"row {row}", name=name, labels=labels)
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        for k, level in enumerate(frame.index.names):
            index = frame.index.get_level_values(k)
            if index.dtype.kind in "mM" or isinstance(index, pd.PeriodIndex):
                table.stamps = Position(len(columns))
            columns.append(pd.Series(index))
            names.append("" if str(level or "index") in names else str(level or "index"))
            table.index_columns += 1
    return table
