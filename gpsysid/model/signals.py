"""The training records, with what every regression on them shares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpsysid.data import CHUNK, Data
from gpsysid.errors import DataError
from gpsysid.numerics.statistics import Statistics


class Signals:
    """One or more experiments on the same plant.

    Attributes:
        means: "input" or "output" to each record's channel means, (records, channels).
        shared: Statistics that cover all the outputs at once, kept for the next output.
    """

    def __init__(self, data: Data | Sequence[Data]) -> None:
        records = tuple(data) if isinstance(data, list | tuple) else (data,)
        if not records or not all(isinstance(record, Data) for record in records):
            raise DataError("Pass a Data object, or a list of them, one for each experiment: gs.Data(u, y, dt=...).")
        self.records: tuple[Data, ...] = records  # type: ignore[assignment]
        first = self.records[0]
        for index, record in enumerate(self.records[1:], 1):
            if (record.inputs, record.outputs) != (first.inputs, first.outputs):
                raise DataError(
                    f"Experiment {index} has inputs {list(record.inputs)} and outputs {list(record.outputs)}, but the "
                    f"first has {list(first.inputs)} and {list(first.outputs)}. "
                    "Give each the same signals in the same order."
                )
            if record.regressor_names != first.regressor_names:
                raise DataError(
                    f"Experiment {index} has the regressors {list(record.regressor_names)}, but the first has "
                    f"{list(first.regressor_names)}. Give each the same ones in the same order."
                )
            # A dt read from time stamps carries their jitter.
            if abs(record.dt / first.dt - 1) > 1e-3:
                raise DataError(
                    f"Experiment {index} has dt = {record.dt:g}, but the first has {first.dt:g}. Resample it."
                )
        self.dt, self.inputs, self.outputs = first.dt, first.inputs, first.outputs
        self.regressor_names = first.regressor_names
        self.lengths = tuple(len(record) for record in self.records)
        self.shared: dict[tuple, Statistics] = {}
        self._moments = {
            "input": np.array([_moments(record.u) for record in self.records]),
            "output": np.array([_moments(record.y) for record in self.records]),
        }
        self.means = {kind: moments[..., 1] for kind, moments in self._moments.items()}

    @cached_property
    def centres(self) -> dict[str, np.ndarray]:
        """Like `means`, with a median for each output, which a sensor's overload reading cannot move."""
        medians = [[_median(channel) for channel in record.y.T] for record in self.records]
        return {"input": self.means["input"], "output": np.array(medians)}

    def altered(self, kind: str, channel: int, values: Sequence[np.ndarray]) -> Signals:
        """A copy with other `values`, (N,) for each record, in one channel."""
        records = []
        for record, column in zip(self.records, values, strict=True):
            name = "u" if kind == "input" else "y"
            array = np.array(getattr(record, name), dtype=float)
            array[:, channel] = column
            records.append(record._replace(**{name: array}))
        return Signals(records)

    def values(self, record: int, kind: str, channel: int) -> np.ndarray:
        data = self.records[record]
        return (data.u if kind == "input" else data.y)[:, channel]

    def regressors(self, record: int, *, centred: bool) -> np.ndarray:
        """A record's columns that enter without dynamics, (N, k); 0 where one is missing, as the outputs then are."""
        x = self.records[record].regressors
        if x is None:
            return np.zeros((self.lengths[record], 0))
        return np.nan_to_num(x - np.array(_moments(x))[:, 1] * centred)

    def observed(self, output: int) -> int:
        """How many samples of an output are not missing."""
        return int(self._moments["output"][:, output, 0].sum())

    def variance(self, kind: str, channel: int) -> float:
        """About each record's own mean, pooled. It is exactly zero for a constant signal."""
        counts, _, squares = self._moments[kind][:, channel].T
        return float(squares.sum() / max(counts.sum(), 1))

    def level(self, kind: str, channel: int) -> float:
        """A signal's size, squared: its variance, or its mean square if it is constant, as in a step test."""
        return self.variance(kind, channel) or float(np.mean(self.means[kind][:, channel] ** 2))

    @cached_property
    def complete(self) -> bool:
        """Whether no output sample is missing."""
        return all(self.observed(output) == sum(self.lengths) for output in range(len(self.outputs)))

    @property
    def input_mean(self) -> np.ndarray:
        return np.array(self.lengths) @ self.means["input"] / sum(self.lengths)


def _median(channel: np.ndarray) -> float:
    sample = np.sort(channel[:: 1 + len(channel) // 1000])  # NaN sorts last
    seen = int(np.isfinite(sample).sum())
    return float(sample[seen // 2]) if seen else 0.0


def _moments(signal: np.ndarray) -> list[tuple[float, float, float]]:
    """Count, mean and centred sum of squares of each channel, skipping NaN."""
    found: list[tuple[float, float, float]] = []
    for channel in signal.T:
        count, total, squares, origin = 0, 0.0, 0.0, None
        for start in range(0, len(channel), CHUNK):
            part = np.asarray(channel[start : start + CHUNK], dtype=float)
            if np.isnan(part.sum()):
                part = part[~np.isnan(part)]
            if len(part):
                origin = part[0] if origin is None else origin  # so that a large offset does not cancel
                part = part - origin
                count, total, squares = count + len(part), total + part.sum(), squares + part @ part
        shift = total / max(count, 1)
        found.append((count, (origin or 0.0) + shift, max(squares - total * shift, 0.0)))
    return found
