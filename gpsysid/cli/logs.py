"""The logs that a command names, read as its options say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpsysid.cli.messages import Remarks
from gpsysid.data import Data, leading_rows
from gpsysid.errors import DataError, OptionError
from gpsysid.reading.read import open_tables
from gpsysid.tables.grid import IRREGULAR_REMEDY, IrregularTimeError
from gpsysid.tables.log import Log, even_log, true_log
from gpsysid.tables.request import Request
from gpsysid.tables.table import ColumnError


@dataclass(frozen=True, eq=False)
class Record:
    """A log's signals at their own times, and for a discrete-time model the same rows as `data`."""

    source: str
    log: Log
    data: Data | None

    def cut(self, holdout: float | None) -> int:
        """The number of rows before the last share `holdout`; all of them without one."""
        rows = len(self.log.time)
        if holdout is None:
            return rows
        first = leading_rows(rows, 1 - holdout)
        if not 0 < first < rows:
            raise OptionError(f"--holdout {holdout:g} must leave some of the {rows} samples on both sides. Change it.")
        if np.isnan(self.log.y[first:]).all(axis=0).any():
            raise DataError(f"{self.source}: an output is missing throughout the held-out rows. Raise --holdout.")
        return first

    def without(self, rows: np.ndarray) -> Record:
        """The record with the (N,) mask `rows` excluded."""
        log = replace(self.log, y=np.where(rows[:, None], np.nan, self.log.y))
        return Record(self.source, log, self.data and self.data.exclude(rows))


@dataclass(frozen=True)
class Reader:
    """How to read a run's logs. The fields up to `value` are those of `gpsysid.read`.

    Attributes:
        outputs: None where a log needs none. Its `data` then has the `unmeasured` ones, missing throughout.
        exclude: Stretches to leave out, as --exclude gives them.
        impulse: Whether the input is an impulse, and so not in the log.
        continuous: Whether the true times are used.
        model_dt: A saved model's dt, which a log without `time` or `dt` is taken to have.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...] | None = None
    setpoint: tuple[str, ...] = ()
    regressors: tuple[str, ...] = ()
    time: str | None = None
    dt: float | None = None
    sheet: str | None = None
    timezone: str | None = None
    value: str | None = None
    exclude: tuple[str, ...] = ()
    impulse: bool = False
    continuous: bool = False
    model_dt: float | None = None
    unmeasured: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.continuous and (self.time is None or self.dt is not None):
            raise OptionError("A continuous-time model needs the log's true times. Give --time, and no --dt.")
        if self.continuous and self.regressors:
            raise OptionError("--regressors is only for models without --continuous. Leave it out.")
        if self.impulse and (self.inputs or not self.continuous):
            raise OptionError("--impulse stands in for --inputs, in continuous time alone. Leave one of them out.")

    def read(self, paths: Sequence[str], remarks: Remarks) -> list[Record]:
        """A record for each of `paths` or, if the first lacks a signal, one from them all. Notes go to `remarks`."""
        try:
            records = [self._noted(paths[:1], remarks)]
        except ColumnError:
            if len(paths) == 1:
                raise
            records = [self._noted(paths, remarks)]
        else:
            records += [self._noted([path], remarks) for path in paths[1:]]
        for stretch in self.exclude:
            masks = [_stretch(stretch, record.log) for record in records]
            if not any(mask.any() for mask in masks):
                raise OptionError(f"--exclude {stretch} holds no sample. Give rows as 280:340, or times as 140..170.")
            records = [record.without(mask) for record, mask in zip(records, masks, strict=True)]
            for record, mask in zip(records, masks, strict=True):
                remarks.note(f"{record.source}: --exclude {stretch} leaves out {mask.sum():,} samples.")
        return records

    def _noted(self, paths: Sequence[str], remarks: Remarks) -> Record:
        try:
            record, timed = self._record(paths)
        except ColumnError:
            # A name may itself hold a comma, so commas separate names only if it is not found whole.
            outputs = self.outputs and _split(self.outputs)
            apart = replace(
                self,
                inputs=_split(self.inputs),
                outputs=outputs,
                setpoint=_split(self.setpoint),
                regressors=_split(self.regressors),
            )
            if apart == self:
                raise
            record, timed = apart._record(paths)
        for note in record.log.notes:
            remarks.note(note if len(paths) > 1 else f"{record.source}: {note}")
        if not timed:
            step = "1, so times are in samples" if self.model_dt is None else f"the model's, {self.model_dt:g}"
            remarks.note(f"Without --time or --dt, dt is {step}, and gaps in a log cannot be seen.")
        return record

    def _record(self, paths: Sequence[str]) -> tuple[Record, bool]:
        """The record, and whether the options or the files gave its times."""
        request = Request(
            self.inputs,
            self.outputs,
            self.setpoint,
            self.regressors or None,
            self.time,
            self.dt,
            self.timezone,
            self.value,
        )
        tables, source = open_tables(paths, request, self.sheet), ", ".join(paths)
        if self.outputs == () or not (self.inputs or self.impulse):
            listed = " ".join(table.contents() for table in tables[:5])
            raise DataError(f"Name the columns of {source} with --inputs, --outputs and --time. {listed}")
        if self.continuous:
            return Record(source, true_log(tables, request), None), True
        try:
            log, arguments = even_log(tables, request)
        except IrregularTimeError as error:
            how = "add" if self.model_dt is None else "use a model that was fitted with"
            remedy = (
                f"{how} --continuous, which takes the samples at their true times and holds the input between them."
            )
            cause = str(error).removesuffix(IRREGULAR_REMEDY)
            raise IrregularTimeError(cause + (remedy if cause.endswith(", ") else remedy.capitalize())) from None
        if self.outputs is None:
            arguments |= {"y": np.full((len(log.u), len(self.unmeasured)), np.nan), "outputs": self.unmeasured}
        timed = "dt" in arguments
        arguments.setdefault("dt", self.model_dt or 1.0)
        data = Data(**arguments)
        return Record(source, log if timed else replace(log, time=data.time), data), timed


def _split(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.strip() for name in names for part in name.split(",") if part.strip())


def _stretch(text: str, log: Log) -> np.ndarray:
    """The (N,) mask of rows such as 280:340, counted as a Python slice, or of times such as 140..170, ends included."""
    if rows := re.fullmatch(r"\s*(-?\d+)?:(-?\d+)?\s*", text):
        mask = np.zeros(len(log.time), bool)
        mask[slice(*(end and int(end) for end in rows.groups()))] = True
        return mask
    try:
        first, last = (_moment(end.strip(), log.origin) for end in text.split(".."))
    except (ValueError, TypeError):
        raise OptionError(
            f"--exclude takes rows as 280:340, or times as 140..170; got {text!r}. Dates, as in "
            "2024-01-31T14:00..2024-01-31T15:00, need a log with dates, and --timezone if its clock changes."
        ) from None
    margin = 1e-6 * np.ptp(log.time) / len(log.time)
    return ~(log.time < first - margin) & ~(log.time > last + margin)


def _moment(text: str, origin: Any) -> float:
    """A number, or a date as seconds from `origin`; NaN for an open end."""
    import pandas as pd

    if not re.match(r"\d{4}-\d\d-", text):
        return float(text or "nan")
    stamp = pd.Timestamp(text)
    if origin is not None and stamp.tz is None:
        stamp = stamp.tz_localize(origin.tz)
    return float((stamp - origin).total_seconds())
