"""`Data`: one experiment's inputs and outputs on a regular time grid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpsysid.arguments import checked_dt, is_number, is_whole, signal_names
from gpsysid.errors import DataError
from gpsysid.tables.frame import frame_tables
from gpsysid.tables.log import even_log, require
from gpsysid.tables.request import Request
from gpsysid.tables.table import Key, Keys

#: Rows handled at a time, so that a memory-mapped record is never held whole.
CHUNK = 1 << 17


class Data:
    """One experiment.

    Args:
        u: Inputs, (N,) or (N, inputs): an array, list, tensor or pandas object. NaN is a missing input.
        y: Outputs, (N,) or (N, outputs). NaN is a missing sample.
        dt: Time between samples, in any unit; results use the same one.
        inputs: Input names. By default the pandas labels, or u, or u1, u2, ...
        outputs: Output names, likewise.
        setpoint: (N,) or (N, outputs). It declares a closed loop, and is the loop's outside signal.
        regressors: (N,) or (N, k) columns that enter the outputs without dynamics. Where one is NaN, the outputs
            count as missing.
        regressor_names: By default the pandas labels, or x, or x1, x2, ...
        notes: Sentences on what reading accepted, such as jitter or a repeated stamp. Slices keep them.

    `u` and `y` are kept as read-only float64 copies of shape (N, channels). A `numpy.memmap` stays on disk.
    A gap in time is rows of NaN in both. `excluded` is the (N,) mask of the rows given to `exclude`, or None.
    """

    u: np.ndarray
    y: np.ndarray
    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    setpoint: np.ndarray | None
    regressors: np.ndarray | None
    regressor_names: tuple[str, ...]
    excluded: np.ndarray | None
    notes: tuple[str, ...]

    def __init__(
        self,
        u: Any,
        y: Any,
        *,
        dt: float = 1.0,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
        setpoint: Any = None,
        regressors: Any = None,
        regressor_names: str | Sequence[str] | None = None,
        notes: str | Sequence[str] = (),
    ) -> None:
        self.u = as_signal(u, "u", missing=True)
        self.y = self._beside(y, "y")
        self.setpoint, self.regressors, self.regressor_names, self.excluded = None, None, (), None
        if setpoint is not None:
            setpoint = self._beside(setpoint, "setpoint")
            if setpoint.shape[1] not in (1, self.y.shape[1]):
                raise DataError(
                    f"setpoint has {setpoint.shape[1]} columns and y has {self.y.shape[1]}. Give one an output."
                )
            self.setpoint = np.broadcast_to(setpoint, self.y.shape)
        if regressors is not None:
            self.regressors = self._beside(regressors, "regressors")
            count = self.regressors.shape[1]
            self.regressor_names = _names(regressor_names, regressors, count, "x", "regressor_names")
            self.y = _without(self.y, np.isnan(self.regressors).any(axis=1))
        self.dt = checked_dt(dt)
        self.notes = (notes,) if isinstance(notes, str) else tuple(notes)
        self.inputs = _names(inputs, u, self.u.shape[1], "u", "inputs")
        self.outputs = _names(outputs, y, self.y.shape[1], "y", "outputs")
        names = self.inputs + self.outputs + self.regressor_names
        if len(set(names)) < len(names):
            repeated = Counter(names).most_common(1)[0][0]
            raise DataError(f"The name {repeated!r} is used twice. Give each signal its own with inputs= and outputs=.")

    def _beside(self, values: Any, name: str) -> np.ndarray:
        """`values` as a signal with a row for each of u's."""
        signal = as_signal(values, name, missing=True)
        if len(signal) != len(self.u):
            raise DataError(
                f"u has {len(self.u)} samples and {name} has {len(signal)}: the lengths must match. "
                "Time runs down the rows, so pass (N,) or (N, channels) arrays of the same N."
            )
        return signal

    def _replace(self, **changes: Any) -> Data:
        other = object.__new__(Data)
        vars(other).update(vars(self), **changes)
        if other.excluded is not None and not other.excluded.any():
            other.excluded = None
        return other

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        inputs: Keys = None,
        outputs: Keys = None,
        time: Key | None = None,
        dt: float | None = None,
        setpoint: Keys = None,
        regressors: Keys = None,
        timezone: str | None = None,
        value: Key | None = None,
    ) -> Data:
        """The record in a pandas DataFrame, with columns and times treated as `read` treats a file's.

        `frame` may also be a list of DataFrames and Series, or a mapping from names to them, at any rates. `time` may
        name the index. An index of dates, periods or durations gives dt, in seconds, unless `time` or `dt` is given.
        """
        request = Request(inputs, outputs, setpoint, regressors, time, dt, timezone, value)
        tables = frame_tables(frame)
        require(tables, request, "inputs", "outputs")
        return cls(**even_log(tables, request)[1])

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: slice) -> Data:
        """The consecutive samples in `rows`, sharing this record's memory."""
        consecutive = isinstance(rows, slice) and rows.step in (None, 1)
        if not consecutive or not all(end is None or hasattr(end, "__index__") for end in (rows.start, rows.stop)):
            raise DataError("Index Data with a slice of consecutive samples, such as data[100:500].")
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        part = self._replace(**{name: value[rows] for name, value in arrays.items()})
        if not len(part):
            raise DataError(f"That slice leaves none of the {len(self)} samples.")
        return part

    def __repr__(self) -> str:
        return f"Data({len(self)} samples, dt={self.dt:g}, inputs={list(self.inputs)}, outputs={list(self.outputs)})"

    @property
    def time(self) -> np.ndarray:
        """Sample times from zero, (N,)."""
        return np.arange(len(self)) * self.dt

    def exclude(self, rows: Any) -> Data:
        """A copy in which `rows` are neither fitted nor scored: a slice, an (N,) boolean mask, or positions.

        Their outputs become NaN and their inputs stay as logged, so time is not closed up.
        """
        mask = np.zeros(len(self), bool)
        try:
            index = rows if isinstance(rows, slice) else np.atleast_1d(rows)
            if isinstance(index, slice) or index.size:
                mask[index] = True
            # A mask of 0s and 1s, taken for positions, would exclude the first two rows and keep the bad ones.
            if not isinstance(index, slice) and index.dtype != bool and len(index) == len(self) > 2 >= mask.sum():
                raise TypeError("for a mask of 0s and 1s, use .astype(bool)")
        except (IndexError, TypeError, ValueError) as error:
            raise DataError(
                f"exclude takes a slice, a boolean mask of {len(self)} rows, or positions from 0: {error}."
            ) from None
        if isinstance(rows, slice) and not mask.any():
            raise DataError(f"exclude({rows}) holds none of the {len(self)} rows. It counts rows from 0, not time.")
        if self.excluded is not None:
            mask |= self.excluded
        mask.flags.writeable = False
        return self._replace(y=_without(self.y, mask), excluded=mask)

    def split(self, at: float = 0.5) -> tuple[Data, Data]:
        """The record before and after `at`: a fraction between 0 and 1, or a whole number of samples."""
        first = int(at) if is_whole(at) else leading_rows(len(self), at) if is_number(at, 0) and at < 1 else 0
        if not 0 < first < len(self):
            raise DataError(
                f"split({at!r}) must leave samples on both sides: "
                f"give a fraction between 0 and 1, or a count from 1 to {len(self) - 1}."
            )
        return self[:first], self[first:]


def leading_rows(count: int, share: float) -> int:
    """The rows in the first `share` of `count`, rounded down; 0.7 and 1 - 0.3 give the same."""
    return int(count * share * (1 + 1e-14) + 1e-9)


def as_signal(values: Any, name: str, *, missing: bool = False) -> np.ndarray:
    """`values` as a checked, read-only (N, channels) array. With `missing`, NaN is allowed."""
    array = values.view() if isinstance(values, np.memmap) and values.dtype.kind in "fiu" else _copy(values, name)
    if array.ndim not in (1, 2):
        raise DataError(f"{name} has shape {array.shape}; it must be (N,) or (N, channels).")
    if array.size == 0:
        raise DataError(f"{name} is empty: it has no samples.")
    array = array.reshape(len(array), -1)
    if len(array) == 1 and array.shape[1] > 16:
        raise DataError(
            f"{name} has shape {array.shape}, one sample of many channels. Transpose it: time runs down the rows."
        )
    for start in range(0, len(array), CHUNK):
        part = array[start : start + CHUNK]
        bad = np.isinf(part) if missing else ~np.isfinite(part)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            remedy = "Use NaN for a missing sample." if missing else "It must be finite at every sample."
            found = "NaN" if np.isnan(part[row, column]) else "inf"
            raise DataError(f"{name} is {found} at sample {start + row} (column {column}). {remedy}")
    array.flags.writeable = False
    return array


def _without(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Read-only `y` with NaN on the (N,) mask `rows`."""
    if rows.any():
        y = np.where(rows[:, None], np.nan, y.astype(float, copy=False))
        y.flags.writeable = False
    return y


def _copy(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or in an autograd graph
        values = values.detach().cpu()
        values = (values if values.is_complex() else values.double()).numpy()
    try:
        # pandas would turn dates into counts of nanoseconds, and NumPy sees only objects in a mixed frame.
        dtypes = values.dtypes if hasattr(values, "columns") and hasattr(values, "isna") else [np.asarray(values).dtype]
        if any(getattr(dtype, "kind", "O") in "cmM" for dtype in (*dtypes, getattr(values, "dtype", None))):
            raise TypeError("it holds complex numbers or dates")
        if hasattr(values, "to_numpy") and hasattr(values, "isna"):
            values = values.to_numpy(dtype=float, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} must be an (N,) or (N, channels) array of real numbers: {error}.") from None


def _names(given: str | Sequence[str] | None, source: Any, count: int, stem: str, option: str) -> tuple[str, ...]:
    if given is None:
        return signal_names(source, stem, count)
    names = tuple(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else (str(given),)
    if len(names) != count:
        raise DataError(f"{option} has {len(names)} names, but {stem} has {count} channels. Give one name a channel.")
    return names
