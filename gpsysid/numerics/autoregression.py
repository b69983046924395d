"""Autoregressive models of noise and of inputs, in terms of reflection coefficients, which keep them stable."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack


@dataclass(frozen=True, eq=False)
class Autoregression:
    """D(q) v = e, with v stationary. `reflections`, each in (−1, 1), has one entry an order."""

    reflections: np.ndarray

    @property
    def order(self) -> int:
        return len(self.reflections)

    @property
    def variance_ratio(self) -> float:
        """The variance of v over that of e."""
        return float(1 / np.prod(1 - self.reflections**2))

    @cached_property
    def _polynomials(self) -> list[np.ndarray]:
        """Levinson's recursion: the prediction-error filter of each order from 0 up."""
        found = [np.ones(1)]
        for reflection in self.reflections:
            longer = np.append(found[-1], 0.0)
            found.append(longer + reflection * longer[::-1])
        return found

    @property
    def polynomial(self) -> np.ndarray:
        """D as [1, d₁, ..., d_p]."""
        return self._polynomials[-1]

    @cached_property
    def predictors(self) -> np.ndarray:
        """Row k is the prediction-error filter of order k, scaled to give e's variance, (p + 1, p + 1)."""
        matrix = np.zeros((self.order + 1, self.order + 1))
        shrink = np.sqrt(np.cumprod(np.append(1 - self.reflections**2, 1.0)[::-1])[::-1])
        for k, polynomial in enumerate(self._polynomials):
            matrix[k, : k + 1] = polynomial * shrink[k]
        return matrix

    @cached_property
    def start(self) -> np.ndarray:
        """The lower triangular (p, p) matrix that whitens the first p samples, which have no full past."""
        matrix = np.zeros((self.order, self.order))
        for k in range(self.order):
            matrix[k, : k + 1] = self.predictors[k, k::-1]
        return matrix

    def filter(self, values: np.ndarray) -> np.ndarray:
        """D(q) along the first axis, for the samples that have a full past: (N, ...) → (N − p, ...)."""
        if values.ndim == 1 and len(values) > self.order:
            return np.convolve(values, self.polynomial, "valid")
        length = max(len(values) - self.order, 0)
        result = values[self.order :].copy()
        for lag in range(1, self.order + 1):
            result += self.polynomial[lag] * values[self.order - lag :][:length]
        return result

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """e for every sample, (N, ...) → (N, ...). It is NaN wherever it would depend on a NaN."""
        head = values[: self.order]
        missing = np.logical_or.accumulate(np.isnan(head))
        head = np.where(missing, np.nan, self.start[: len(head), : len(head)] @ np.where(missing, 0, head))
        return np.concatenate([head, self.filter(values)])

    def precision(self, length: int) -> sparse.csr_array:
        """The inverse covariance of `length` samples of v, for unit var e; banded."""
        full = sparse.diags_array(
            self.polynomial[::-1].tolist(), offsets=range(self.order + 1), shape=(length - self.order, length)
        )
        head = sparse.csr_array(self.start)
        head.resize(self.order, length)
        return sparse.csr_array(full.T @ full + head.T @ head)


WHITE = Autoregression(np.zeros(0))


def burg(series: list[np.ndarray], most: int, penalty: float, patience: int | None = None) -> Autoregression:
    """Burg's estimate, of the order up to `most` that minimises N log(variance) + `penalty` · order.

    Each of `series` is (N, k): k versions of one record, whose sums of squares are averaged. NaN is skipped.
    The search ends `patience` orders after the last one that helped.
    """
    gap = np.full((1, series[0].shape[1]), np.nan)  # keeps lags from crossing between records
    forward = backward = np.concatenate([piece for one in series for piece in (gap, one)][1:])
    rows = int(np.isfinite(forward[:, 0]).sum())
    complete = rows == len(forward)
    reflections: list[float] = []
    cost = best_cost = 0.0
    best = 0
    for order in range(1, most + 1):
        forward, backward = forward[1:], backward[:-1]
        valid = slice(None) if complete else np.isfinite(forward[:, 0] + backward[:, 0])
        ahead, behind = forward[valid].ravel(), backward[valid].ravel()
        power = ahead @ ahead + behind @ behind
        # A longer filter is estimated without the rows that touch a missing sample, so it stops when few are left.
        if len(ahead) < rows * forward.shape[1] / 4 or not power > 0 or order > best + (patience or most):
            break
        reflection = min(max(-2 * float(ahead @ behind) / power, -1 + 1e-9), 1 - 1e-9)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        reflections.append(reflection)
        cost += rows * math.log1p(-(reflection**2)) + penalty
        if cost < best_cost:
            best, best_cost = order, cost
    return Autoregression(np.array(reflections[:best]))


def divide(polynomial: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each column of `values`, (N, k), through 1 / A(q) from rest, where A is `polynomial` and starts with 1."""
    if len(polynomial) == 1:
        return values
    return lapack.dtbtrs(np.repeat(polynomial[None], len(values), axis=0).T, values, uplo="L", diag="U")[0]
