"""The linear operator of a discrete-time model with a coefficient on every lag, under white noise.

FIR and ARX differ in their terms, and initial conditions in what fills the past. An offset and a drift are nuisance
columns X. A value that is not known is NaN, and a row that touches one is skipped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from operator import add
from typing import Literal

import numpy as np
import torch

from gpsysid.errors import DataError
from gpsysid.estimate import Initial, Term
from gpsysid.model.signals import Signals
from gpsysid.numerics.gram import LaggedGram, lagged_product, lagged_rows
from gpsysid.numerics.statistics import Products, Statistics, triangle

#: Rows in a chunk of correlations, few enough to stay in cache.
_ROWS = 1 << 15

#: Numbers in a chunk of explicit rows.
_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Regression:
    """y = Xβ + Φθ + e for one output.

    Attributes:
        skip: Leading rows of each record to leave out.
    """

    signals: Signals
    output: int
    terms: tuple[Term, ...]
    initial: Initial
    offset: bool | Literal["linear"]
    skip: int = 0

    @property
    def records(self) -> range:
        return range(len(self.signals.records))

    @cached_property
    def names(self) -> list[str]:
        """Each term's signal; a second term on one signal adds its first lag."""
        names: list[str] = []
        for term in self.terms:
            name = (self.signals.inputs if term.kind == "input" else self.signals.outputs)[term.channel]
            names.append(f"{name}@{term.first}" if name in names else name)
        return names

    def knots(self, term: int) -> np.ndarray:
        """The lag of each of a term's coefficients, counted from its first."""
        return np.arange(self.terms[term].count)

    def response(self, term: int, theta: np.ndarray) -> np.ndarray:
        """One term's response on each of its lags, (m, k) → (count, k)."""
        return theta[self.edges[term] : self.edges[term + 1]]

    @cached_property
    def edges(self) -> list[int]:
        """Where each term's coefficients start in θ, and last their total m."""
        return list(accumulate((len(self.knots(term)) for term in range(len(self.terms))), initial=0))

    @property
    def is_arx(self) -> bool:
        return self.terms[-1].kind == "output"

    @property
    def flat(self) -> int:
        """Columns of X with a flat prior: the offset, then the drift."""
        return 2 if self.offset == "linear" else int(self.offset)

    @cached_property
    def first_row(self) -> int:
        if self.initial == "discard":
            return max(self.skip, *(term.stop - 1 for term in self.terms))
        return max(self.skip, int(self._rests_at_first_output and self.is_arx))  # y[0] may not predict itself

    @property
    def _rests_at_first_output(self) -> bool:
        return self.initial == "steady" or (self.initial == "zero" and bool(self.offset))

    def values(self, record: int, kind: str, channel: int) -> np.ndarray:
        """The signal that the terms on a channel multiply, (N,)."""
        return self.signals.values(record, kind, channel)

    def level(self, kind: str, channel: int) -> float:
        """Its size, squared."""
        return self.signals.level(kind, channel)

    def centre(self, record: int, kind: str, channel: int) -> float:
        """What is taken off a signal so that a large offset costs no digits. The model stays in raw units."""
        return float(self.signals.centres[kind][record, channel]) if self.offset else 0.0

    def past(self, record: int, kind: str, channel: int) -> float:
        """The constant that a signal is taken to have been before the record."""
        if self.initial == "discard":
            return np.nan
        if self.initial == "estimate":
            return float(self.signals.centres[kind][record, channel])
        if self.initial == "steady" or (kind == "output" and self._rests_at_first_output):
            return float(self.values(record, kind, channel)[0])
        return 0.0

    def window(self, record: int, kind: str, channel: int, start: int, stop: int) -> np.ndarray:
        """A centred signal at the times start, ..., stop − 1, which may lie outside the record."""
        values = self.values(record, kind, channel)
        length = len(values)
        if self.initial == "periodic" and (start < 0 or stop > length):
            result = values[np.arange(start, stop) % length].astype(float)
        else:
            result = np.empty(stop - start)
            low, high = min(max(start, 0), stop), max(min(stop, length), start)
            result[: low - start] = self.past(record, kind, channel)
            result[high - start :] = np.nan
            result[low - start : high - start] = values[low:high]
        result -= self.centre(record, kind, channel)
        return result

    def _series(
        self, record: int, start: int, stop: int, targets: Sequence[int]
    ) -> tuple[list[np.ndarray], list[int], np.ndarray]:
        """The columns of X, the terms and the targets as series; their counts; and the valid rows."""
        length = self.signals.lengths[record]
        series = [np.ones(stop - start)] if self.offset else []
        if self.offset == "linear":  # zero at the last sample, where a simulation takes over
            series.append((np.arange(start, stop) - (length - 1)) / length)
        series += [self.window(record, t.kind, t.channel, start - t.stop + 1, stop - t.first) for t in self.terms]
        series += [self.window(record, "output", target, start, stop) for target in targets]
        counts = [1] * self.flat + [term.count for term in self.terms] + [1] * len(targets)
        valid = np.ones(stop - start, dtype=bool)
        for one, count in zip(series, counts, strict=True):
            if np.isnan(one.sum()):
                missing = np.isnan(one)
                seen = np.concatenate([[0], np.cumsum(missing)])
                valid &= seen[count:] == seen[:-count]
                one[missing] = 0
        return series, counts, valid

    def used(self, record: int) -> np.ndarray:
        """Whether each of a record's samples is a row, (N,)."""
        valid = self._series(record, 0, self.signals.lengths[record], [self.output])[2]
        valid[: self.first_row] = False
        return valid

    def _blocks(self, record: int, targets: Sequence[int]) -> Iterator[np.ndarray]:
        length, step = self.signals.lengths[record], max(_VALUES // self.edges[-1], self.edges[-1])
        for low in range(self.first_row, length, step):
            series, counts, valid = self._series(record, low, min(low + step, length), targets)
            yield lagged_rows(series, counts, slice(None) if valid.all() else valid)

    def rows(self, record: int) -> Iterator[np.ndarray]:
        """A record's rows of [X Φ y], with white noise, in chunks."""
        return self._blocks(record, [self.output])

    def statistics(self, *, precise: bool = False) -> Statistics:
        """The regression, compressed. `precise` takes a QR of the rows, at O(N m²) in place of O(N m + m²)."""
        if self.signals.regressor_names:
            raise DataError("This model has no place for regressors. Use fit or sample, or leave them out of Data.")
        outputs = range(len(self.signals.outputs))
        if len(outputs) == 1 or not self.signals.complete:
            return self._statistics([self.output], precise)
        key, shared = (self.terms, self.initial, self.offset, self.skip, precise), self.signals.shared
        if key not in shared:
            if sum(one.gram.numel() for one in shared.values()) > 1 << 25:
                shared.clear()
            shared[key] = self._statistics(outputs, precise)
        return shared[key].columns([*range(self.edges[-1]), self.edges[-1] + self.output])

    def _statistics(self, targets: Sequence[int], precise: bool) -> Statistics:
        if precise:
            return reduce(add, (Statistics.from_root(*self._root(record, targets)) for record in self.records))
        return reduce(add, (Statistics.from_gram(*self._gram(record, targets, None)) for record in self.records))

    def products(self, without: tuple[float, float] | None) -> list[Products]:
        """Each record's Gram matrix of [X Φ y], with a span of its rows left out, given as fractions of them."""
        return [self._gram(record, [self.output], without) for record in self.records]

    def _root(self, record: int, targets: Sequence[int]) -> Products:
        """With a triangular root in place of the Gram matrix."""
        width = self.flat + self.edges[-1] + len(targets)
        total, rows = torch.zeros(width, width, dtype=torch.float64), 0
        for block in self._blocks(record, targets):
            total, rows = triangle(total, torch.from_numpy(block)), rows + len(block)
        self.require_rows(record, rows)
        return Products(total, rows, np.zeros(self.flat))

    def _gram(self, record: int, targets: Sequence[int], without: tuple[float, float] | None) -> Products:
        first, length = self.first_row, self.signals.lengths[record]
        low, high = (first + round(share * max(length - first, 0)) for share in without or (1.0, 1.0))
        runs = [self._correlated(record, a, b, targets) for a, b in ((first, low), (high, length)) if a < b]
        rows = sum(count for _, count in runs)
        self.require_rows(record, rows)
        return Products(reduce(add, (gram for gram, _ in runs)), rows, np.zeros(self.flat))

    def require_rows(self, record: int, rows: int) -> None:
        """Refuse a record with so few usable `rows` that its own offset takes them all."""
        if rows < max(self.flat, 1):
            where = f" of experiment {record}" if len(self.signals.records) > 1 else ""
            raise DataError(
                f"Too few samples: {rows} of the {self.signals.lengths[record]} rows{where} can be used for "
                f"{self.signals.outputs[self.output]}. A row is lost when it touches a missing sample, "
                'or under initial="discard" when it reaches back before the record. '
                'Record more, use fewer lags, or use initial="estimate".'
            )

    def _correlated(self, record: int, start: int, stop: int, targets: Sequence[int]) -> tuple[torch.Tensor, int]:
        """The Gram matrix of the valid rows from `start` to `stop`, and their number."""
        step = max(_ROWS, 8 * self.edges[-1])
        gram, skipped, rows = None, None, 0
        for low in range(start, stop, step):
            series, counts, valid = self._series(record, low, min(low + step, stop), targets)
            gram = gram or LaggedGram(counts)
            gram.add(series)
            invalid = np.flatnonzero(~valid)
            rows += len(valid) - len(invalid)
            for at in range(0, len(invalid), size := max(_VALUES // sum(counts), 1)):
                part = torch.from_numpy(lagged_rows(series, counts, invalid[at : at + size]))
                skipped = part.T @ part if skipped is None else skipped.addmm_(part.T, part)
        assert gram is not None
        return gram.total() if skipped is None else gram.total().sub_(skipped), rows

    def residuals(self, record: int, theta: np.ndarray, beta: np.ndarray, rows: int) -> np.ndarray:
        """y − Xβ − Φθ on a record's first `rows` samples, NaN on those that are skipped."""
        series, counts, valid = self._series(record, 0, min(rows, self.signals.lengths[record]), [self.output])
        parts = np.split(np.concatenate([-beta, -theta, [1.0]]), np.cumsum(counts)[:-1])
        valid[: self.first_row] = False
        total = sum(lagged_product(one, part[:, None])[:, 0] for one, part in zip(series, parts, strict=True))
        return np.where(valid, total, np.nan)

    def constant(self, record: int, statistics: Statistics) -> tuple[np.ndarray, float]:
        """A record's raw constant κ given θ: its mean is `weights` @ [−θ, 1], and its variance σ² · `variance`."""
        if not self.offset:
            return np.zeros(self.edges[-1] + 1), 0.0
        nuisance = statistics.nuisances[record]
        centres = [self.centre(record, term.kind, term.channel) for term in self.terms]
        centres.append(self.centre(record, "output", self.output))
        weights = nuisance.regress[0] + np.repeat(centres, [*(term.count for term in self.terms), 1])
        return weights, float(nuisance.root[0] @ nuisance.root[0])
