"""The general discrete-time operator: responses on any basis, under any noise model.

A `Regression` has a coefficient on every lag and white noise, and never builds its rows. A `Design` builds them, which
lets it have a basis of responses, integrators, whitening with gaps, and nuisance columns for inputs that are not known.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch

from gpsysid.model.regression import Regression
from gpsysid.numerics import grading
from gpsysid.numerics.gram import lagged, lagged_product
from gpsysid.numerics.statistics import Products, Statistics, triangle
from gpsysid.numerics.whitening import Noise, Whitener, steps

#: The prior deviation of a regressor's effect, over the output's. Unlike a flat prior, it allows for a column that is
#: constant on part of a record, or that repeats others.
_REGRESSOR_WIDTH = 30.0


class Gap(NamedTuple):
    """Samples `start` to `stop` − 1 of one input, which were not logged or cannot be trusted."""

    record: int
    channel: int
    start: int
    stop: int


class Unknown(NamedTuple):
    """One record's columns of X whose β has the prior N(0, I), in the output's unit, (N, r) each.

    Attributes:
        polynomial: What integrators add.
        past: The effect of the signals before the record.
        gaps: That of the inputs in its gaps.
    """

    polynomial: np.ndarray
    past: np.ndarray
    gaps: np.ndarray


@dataclass(frozen=True, eq=False)
class Design(Regression):
    """y = Xβ + Φθ + v on the observed rows, where each term's response is a basis times its part of θ.

    An input may have several terms, whose responses add up.

    Attributes:
        dense: For each term, its leading lags that have a coefficient each; the rest are graded. None is all of them.
        bases: For each term, responses in place of that, (count, k).
        integrators: How often the inputs are summed over time first. θ then describes the differenced response.
        gaps: Where the inputs hold estimates.
        unknown: For each record.
        lagged_noise: Like `unknown`: the change in v that a change in each of D's coefficients stands for. In a closed
            loop the inputs correlate with past noise, so doubt about the noise model is doubt about the plant.
        weights: For each record, the precision of each sample's innovation relative to 1 / σ², (N,).
        filled: For each record, the output with estimates in its gaps, for the terms on it, (N,).
        built: Columns that have been computed. Designs on the same inputs share them.
    """

    noise: Noise = Noise(1.0)  # noqa: RUF009
    dense: tuple[int, ...] | None = None
    bases: tuple[np.ndarray, ...] | None = None
    integrators: int = 0
    gaps: tuple[Gap, ...] = ()
    unknown: tuple[Unknown, ...] | None = None
    lagged_noise: tuple[np.ndarray, ...] | None = None
    weights: tuple[np.ndarray, ...] | None = None
    filled: tuple[np.ndarray, ...] | None = None
    built: dict[tuple, np.ndarray] = field(default_factory=dict)

    def knots(self, term: int) -> np.ndarray:
        if self.bases is not None:
            return np.arange(self.bases[term].shape[1])
        count = self.terms[term].count
        return grading.knots(count, count if self.dense is None else self.dense[term])

    def response(self, term: int, theta: np.ndarray) -> np.ndarray:
        """It may stop short of the term's last lag, where the rest is zero."""
        part = theta[self.edges[term] : self.edges[term + 1]]
        if self.bases is not None:
            return self.bases[term] @ part
        count = np.flatnonzero(part.any(axis=1)).max(initial=0) + 2  # the rest is zero
        return grading.interpolate(self.knots(term)[:count], part[:count])

    def reference(self, record: int, channel: int) -> float:
        """The value of an input that the integrators sum its distance from."""
        if self.initial in ("zero", "steady"):
            return float(self.signals.values(record, "input", channel)[0]) * (self.initial == "steady")
        return super().centre(record, "input", channel)

    def values(self, record: int, kind: str, channel: int) -> np.ndarray:
        values = super().values(record, kind, channel)
        if kind == "output" or not self.integrators:
            return self.filled[record] if self.filled and (kind, channel) == ("output", self.output) else values
        key = ("summed", record, channel, self.initial, self.integrators)
        if key not in self.built:
            values = values - self.reference(record, channel)
            for _ in range(self.integrators):
                values = np.cumsum(values - values.mean() * (self.initial == "periodic"))
            self.built[key] = values
        return self.built[key]

    def centre(self, record: int, kind: str, channel: int) -> float:
        return 0.0 if self.integrators and kind == "input" else super().centre(record, kind, channel)

    def past(self, record: int, kind: str, channel: int) -> float:
        summed = self.integrators and kind == "input" and self.initial != "discard"
        return 0.0 if summed else super().past(record, kind, channel)

    def level(self, kind: str, channel: int) -> float:
        if kind == "output" or not self.integrators:
            return super().level(kind, channel)
        return float(np.mean([self.values(record, kind, channel).var() for record in self.records]))

    @cached_property
    def times(self) -> list[np.ndarray]:
        """Each record's samples that are rows."""
        found = []
        for record, length in enumerate(self.signals.lengths):
            valid = np.isfinite(self.signals.values(record, "output", self.output))
            valid[: self.first_row] = False
            if self.initial != "periodic":  # negative lags reach past the record
                valid[max(length + min(0, *(term.first for term in self.terms)), 0) :] = False
            for term in [one for one in self.terms if one.kind == "output"]:
                series = self.window(record, "output", term.channel, 1 - term.stop, length - term.first)
                missing = np.concatenate([[0], np.cumsum(np.isnan(series))])
                valid &= missing[term.count :] == missing[: -term.count]
            self.require_rows(record, int(valid.sum()))
            found.append(np.flatnonzero(valid))
        return found

    @cached_property
    def steps(self) -> list[np.ndarray]:
        """Each record's steps of the noise model from row to row."""
        return [steps(times) for times in self.times]

    @cached_property
    def whiteners(self) -> list[Whitener]:
        weights = [None if self.weights is None else self.weights[k][times] for k, times in enumerate(self.times)]
        return [Whitener(self.noise, *pair) for pair in zip(self.steps, weights, strict=True)]

    def regressors(self, record: int, term: int) -> np.ndarray:
        """One term's columns of Φ at every sample, (N, k)."""
        one, length = self.terms[term], self.signals.lengths[record]
        dense = one.count if self.dense is None else min(self.dense[term], one.count)
        key = (record, one, dense, self.initial, self.integrators)
        if self.bases is None and key in self.built:
            return self.built[key]
        series = np.nan_to_num(self.window(record, one.kind, one.channel, 1 - one.stop, length - one.first))
        if self.bases is not None:
            return lagged_product(series, self.bases[term])
        if dense == one.count:
            return lagged(series, dense)
        knots = self.knots(term)
        hats = grading.interpolate(knots, np.eye(len(knots))[:, dense - 1 :])
        columns = np.hstack([lagged(series, one.count)[:, : dense - 1], lagged_product(series, hats)])
        if one.kind == "input":
            self.built[key] = columns
        return columns

    @cached_property
    def regressor_sizes(self) -> np.ndarray:
        """The prior deviation of the coefficient of each column that enters without dynamics, (k,)."""
        x = np.concatenate([self.signals.regressors(record, centred=bool(self.offset)) for record in self.records])
        spread = np.sqrt(np.mean(x**2, axis=0))
        return _REGRESSOR_WIDTH * math.sqrt(self.signals.level("output", self.output)) / np.where(spread, spread, 1.0)

    def static(self, record: int) -> np.ndarray:
        """Those columns, scaled so that their coefficients have the prior N(0, I), (N, k)."""
        return self.signals.regressors(record, centred=bool(self.offset)) * self.regressor_sizes

    def nuisance(self, record: int) -> np.ndarray:
        """X at every sample, (N, flat + r), with the prior of the last r columns in units of σ."""
        length = self.signals.lengths[record]
        flat = np.column_stack([np.ones(length), (np.arange(length) - (length - 1)) / length])[:, : self.flat]
        proper = [*(self.unknown[record] if self.unknown else ()), *(self.lagged_noise or ())[record : record + 1]]
        return np.hstack([flat, *(one / math.sqrt(self.noise.variance) for one in (self.static(record), *proper))])

    @cached_property
    def columns(self) -> list[np.ndarray]:
        """Each record's [X Φ y] at every sample, with y centred."""
        found = []
        for record in self.records:
            y = self.signals.values(record, "output", self.output) - self.centre(record, "output", self.output)
            parts = [self.nuisance(record), *(self.regressors(record, k) for k in range(len(self.terms))), y[:, None]]
            found.append(np.concatenate(parts, axis=1))
        return found

    @cached_property
    def tables(self) -> list[np.ndarray]:
        """`columns` on the rows."""
        return [
            one if len(one) == len(times) else one[times] for one, times in zip(self.columns, self.times, strict=True)
        ]

    @cached_property
    def whitened(self) -> list[np.ndarray]:
        """`tables`, whitened."""
        return [whiten(table) for whiten, table in zip(self.whiteners, self.tables, strict=True)]

    def under(self, noise: Noise) -> Design:
        """The same design under another noise model, without building its rows again."""
        other = replace(self, noise=noise)
        vars(other).update(times=self.times, steps=self.steps)
        if noise.variance == self.noise.variance:
            vars(other).update(columns=self.columns, tables=self.tables)
        return other

    def rows(self, record: int) -> Iterator[np.ndarray]:
        yield self.whitened[record]

    def products(self, without: tuple[float, float] | None, *, precise: bool = False) -> list[Products]:
        found = []
        for rows, whitener in zip(self.whitened, self.whiteners, strict=True):
            low, high = (round(share * len(rows)) for share in without or (1.0, 1.0))
            kept = torch.from_numpy(rows[:low] if high == len(rows) else np.concatenate([rows[:low], rows[high:]]))
            count = len(kept) / self.noise.redundancy
            if self.noise.floor:  # which adds to the Gram matrix's diagonal, in expectation
                noisy = sum(term.count for term in self.terms if term.kind == "output") + 1
                extra = torch.eye(rows.shape[1], dtype=torch.float64)[-noisy:] * math.sqrt(count * self.noise.floor)
                kept = torch.cat([kept, extra])
            proper = rows.shape[1] - self.edges[-1] - 1 - self.flat
            if precise:
                total = triangle(kept.new_zeros(rows.shape[1], rows.shape[1]), kept)
            else:  # NumPy finds the symmetry, which halves the work
                total = torch.from_numpy(kept.numpy().T @ kept.numpy())
            precision = np.repeat([0.0, 1.0], [self.flat, proper])
            found.append(Products(total, count, precision, whitener.logdet))
        return found

    def statistics(self, *, precise: bool = False, without: tuple[float, float] | None = None) -> Statistics:
        eliminate = Statistics.from_root if precise else Statistics.from_gram
        try:
            return reduce(add, (eliminate(*one) for one in self.products(without, precise=precise)))
        except np.linalg.LinAlgError:  # XᵀX has lost its rank to rounding, as next to no noise can make it
            if precise:
                raise
            return self.statistics(precise=True, without=without)

    def explained(self, theta: np.ndarray, betas: list[np.ndarray]) -> list[np.ndarray]:
        """Each record's Xβ + Φθ at every sample, in the output's own level, for k sets of coefficients, (N, k)."""
        found = []
        for record, (columns, beta) in enumerate(zip(self.columns, betas, strict=True)):
            of_noise = self.lagged_noise[record].shape[1] if self.lagged_noise else 0
            coefficients = np.concatenate([beta[: len(beta) - of_noise], np.zeros((of_noise, beta.shape[1])), theta])
            found.append(columns[:, :-1] @ coefficients + self.centre(record, "output", self.output))
        return found
