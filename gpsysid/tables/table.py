"""`Table`: the columns of a file or frame before any is interpreted, and how to find one by name or position."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from gpsysid.errors import DataError

#: A column's name, or its position from 0.
Key = str | int
Keys = Key | Sequence[Key] | None


class ColumnError(DataError):
    """A column that was asked for is not in the table."""


class Position(int):
    """A column's position, never to be taken for a DataFrame's label."""


@dataclass
class Table:
    """Columns as they were stored.

    Attributes:
        source: What to call the table in a message, such as the file's name.
        columns: One pandas Series each.
        headers: The rows that may hold the columns' names, likeliest first. Each is as long as `columns`.
        place: Words for where a row came from, such as "line 12".
        decimal: The decimal mark that the file's other numbers use, where they show one.
        groups: Names that stand for several columns, such as a matrix in a .mat file.
        unusable: Why a name that the file holds cannot be a column.
        notes: What was accepted on the way.
        name: The file's or sheet's name, which may stand for the one signal in it.
        noun: What a message calls a column.
        labels: A DataFrame's column labels. As in pandas, a number that is a label means that label.
        index_columns: How many of the last columns are a DataFrame's index. Negative positions skip them.
        stamps: The position of an index of dates or durations.
        steps: For a column, the name and value of a sample time that is stored beside it.
        empty_before: (rows,), how many rows of empty cells were dropped just above each row.
    """

    source: str
    columns: list[Any]
    headers: list[list[str]]
    place: Callable[[int], str]
    decimal: str | None = None
    groups: dict[str, list[int]] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    name: str = ""
    noun: str = "column"
    labels: list[Any] = field(default_factory=list)
    index_columns: int = 0
    stamps: Position | None = None
    steps: dict[int, tuple[str, float]] = field(default_factory=dict)
    empty_before: Any = None

    def take(self, rows: Any, positions: Iterable[int]) -> Table:
        """The table of `rows`, (n,) indices, sharing these notes. Only the columns at `positions` are of use in it."""
        columns = list(self.columns)
        for k in positions:
            columns[k] = columns[k].iloc[rows]
        empty_before = None if self.empty_before is None else self.empty_before[rows]
        return replace(self, columns=columns, place=lambda row: self.place(int(rows[row])), empty_before=empty_before)

    def has(self, keys: Sequence[Key]) -> bool:
        """Whether `find` finds `keys`."""
        try:
            self.find(keys)
        except ColumnError:
            return False
        return True

    def error(self, row: int, cause: str) -> DataError:
        """An error that names the source and the row."""
        return DataError(f"{self.source}, {self.place(int(row))}: {cause}")

    def find(self, keys: Sequence[Key]) -> tuple[list[str], list[list[int]]]:
        """The header row that has every one of `keys`, and the positions that each key stands for."""
        failures = []
        for names in self.headers or [[""] * len(self.columns)]:
            try:
                width, spellings = len(names) - self.index_columns, self._spellings(names)
                return names, [self._positions(key, width, spellings) for key in keys]
            except ColumnError as failure:
                failures.append(failure)
        raise failures[0]

    def contents(self) -> str:
        """A sentence that lists the columns."""
        if not self.headers:
            return f"It has no header that names its columns, so give positions, from 0 to {len(self.columns) - 1}."
        listed = [f"{k}: {name[:60]!r}" for k, name in enumerate(self.headers[0][:40])]
        return f"Its {self.noun}s are {', '.join(listed)}{', ...' if len(self.columns) > 40 else ''}."

    def _positions(self, key: Key, width: int, spellings: list[dict[str, list[list[int]]]]) -> list[int]:
        if isinstance(key, Position):
            return [int(key)]
        if not isinstance(key, str | bool) and key in self.labels:
            return [self.labels.index(key)]
        if isinstance(key, bool) or not isinstance(key, str | Integral):
            raise DataError(f"A column is a name or a position from 0; got {key!r}.")
        if isinstance(key, str):
            if key in self.unusable:
                raise DataError(f"{self.source}: {key!r} {self.unusable[key]}")
            for asked, spelled in zip((key, folded(key), folded(key)), spellings, strict=True):
                found = spelled.get(asked, [])
                if len(found) > 1:
                    raise DataError(
                        f"{self.source}: {key!r} could be {self.noun} {found[0][0]} or {found[1][0]}. "
                        f"Give its position instead. {self.contents()}"
                    )
                if found:
                    return found[0]
            if (whole := key.partition(".")[0]) in self.unusable:
                raise DataError(f"{self.source}: {whole!r} {self.unusable[whole]}")
        # A command line can only give a position as text.
        if self.noun == "column" and re.fullmatch(r"-?\d{1,9}", str(key)) and -width <= int(key) < width:
            return [int(key) % width]
        raise ColumnError(f"{self.source} has no {self.noun} {key!r}. {self.contents()}")

    def _spellings(self, names: list[str]) -> list[dict[str, list[list[int]]]]:
        """What each name stands for: as written, without case and spaces, and without a unit too."""
        spellings: list[dict[str, list[list[int]]]] = [{}, {}, {}]
        for name, positions in [(name, [k]) for k, name in enumerate(names) if name] + list(self.groups.items()):
            for spelled, spelling in zip(spellings, (name, folded(name), bare_name(name)), strict=True):
                if positions not in spelled.setdefault(spelling, []):
                    spelled[spelling].append(positions)
        return spellings


def as_keys(keys: Any) -> list[Key]:
    """One key or several, as a list."""
    if keys is None:
        return []
    return list(keys) if hasattr(keys, "__iter__") and not isinstance(keys, str) else [keys]


def folded(name: str) -> str:
    """A name without case, spaces or underscores."""
    return re.sub(r"[\s_]+|^#", "", unicodedata.normalize("NFKC", name).casefold())


def bare_name(name: str) -> str:
    """A `folded` name without a bracketed unit."""
    return re.sub(r"(\([^()]*\)|\[[^\[\]]*\])$", "", folded(name))
