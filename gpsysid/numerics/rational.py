"""Rational responses, g = q^(−delay) B(q) / A(q), fitted to whitened rows, with their evidence.

A(q) is written in the inverse hyperbolic tangents φ of its reflection coefficients, so it is always stable, and a
normal prior on φ is close to uniform in the logarithm of a slow pole's time constant. Given A, the response has an
isotropic normal prior in the space that B spans, and is solved for. The evidence is Laplace's approximation, with the
Gauss–Newton Hessian. A fit costs O(N · poles) a step, however long the response lasts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpsysid.numerics.autoregression import divide
from gpsysid.numerics.gram import lagged

#: The prior of each φ: its mean is this, with the signs of a low-pass plant; and its standard deviation.
_MEAN, _SPREAD = 0.8, 1.4

#: The deviation of the part of a sample by which a response with one coefficient in B starts late: uniform on ±½.
_FRACTION = 12**-0.5

#: The most steps of Gauss–Newton.
_STEPS = 20

#: Added to every signal, so that a response which dies out never reaches subnormal numbers, which are slow.
_TINY = 1e-120


class Order(NamedTuple):
    """Each path's first lag, the number of poles that the paths share, and the number of each B's coefficients."""

    delays: tuple[int, ...]
    poles: int
    taps: int

    @property
    def width(self) -> int:
        """The length of B. Several lags in series start between samples, which takes a second, small coefficient."""
        return self.taps + (self.taps == 1 and self.poles > 1)


def polynomial(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A as [1, a₁, ..., a_r], and the Jacobian of a₁, ..., a_r over φ, (r, r)."""
    count = len(angles)
    table = np.zeros((count + 1, count + 1))  # column 0 is A, and the rest are its derivatives
    table[0, 0] = 1
    for k, reflection in enumerate(np.tanh(angles).tolist(), 1):
        mirrored = table[k::-1].copy()
        table[: k + 1] += reflection * mirrored
        table[: k + 1, k] = (1 - reflection**2) * mirrored[:, 0]
    return table[:, 0], table[1:, 1:]


def angles_of(poles: np.ndarray) -> np.ndarray:
    """φ of the polynomial with these roots, after any on or outside the unit circle have been pulled inside."""
    size = np.maximum(np.abs(poles), 1e-9)
    a = np.atleast_1d(np.real(np.poly(poles * np.minimum(np.minimum(size, 1 / size), 0.9999) / size)))
    found = []
    while len(a) > 1:
        reflection = min(max(a[-1], -1 + 1e-12), 1 - 1e-12)
        found.append(math.atanh(reflection))
        a = ((a - reflection * a[::-1]) / (1 - reflection**2))[:-1]
    return np.array(found[::-1])


def dominant_poles(response: np.ndarray, most: int) -> list[np.ndarray]:
    """The poles of the balanced realisations of `response` of order 0, 1, ..., up to `most`."""
    rows = min(len(response), 64)
    hankel = np.ascontiguousarray(lagged(np.append(response, np.zeros(rows - 1)), len(response)))
    vectors = np.linalg.eigh(hankel @ hankel.T)[1][:, ::-1]
    orders = range(1, min(most, rows - 2) + 1)
    return [np.zeros(0)] + [np.linalg.eigvals(np.linalg.lstsq(vectors[:-1, :r], vectors[1:, :r])[0]) for r in orders]


class Target:
    """What the paths that share one A(q) are fitted to. Outputs are in units of the noise's standard deviation.

    Args:
        series: The paths' inputs, from rest, (lead + N, paths, records).
        lead: Samples before each record's first.
        times: Each record's rows.
        whiten: Of the records' rows end to end, (rows, k).
        table: The whitened rows of [Z y], where Z is all else that explains y.
        precision: Of the prior of Z's coefficients: 0 or 1 each.
        energies: The expected ‖g‖² of each path.
        state: The expected size of the free response that each record starts with; 0 for none.
        redundancy: How many rows count as one.

    Attributes:
        work: The numbers that have been whitened for it so far.
    """

    def __init__(
        self,
        series: np.ndarray,
        lead: int,
        times: Sequence[np.ndarray],
        whiten: Callable[[np.ndarray], np.ndarray],
        table: np.ndarray,
        precision: np.ndarray,
        energies: np.ndarray,
        state: float,
        redundancy: float = 1.0,
    ) -> None:
        length, self.paths, self.records = series.shape
        self.lead, self.whiten, self.energies, self.state = lead + 1, whiten, energies, state
        # A first row of zeros stands for all earlier times, and a last column is an impulse at time 0.
        self.series = np.full((length + 1, self.paths * self.records + 1), _TINY, order="F")
        self.series[1:, :-1] += series.reshape(length, -1)
        self.series[self.lead, -1] = 1
        self.times = np.concatenate(times)
        self.record = np.repeat(np.arange(self.records), [len(one) for one in times])
        self.rows = len(table) / redundancy - int((precision == 0).sum())
        self._others = np.linalg.qr(np.concatenate([table[:, :-1], np.diag(precision)]))[0]
        self.work = 0
        self._places: dict[tuple[int, int], np.ndarray] = {}
        self.y = self._less_others(table[:, -1:])[:, 0]

    def shifted(self, signal: np.ndarray, first: int, count: int) -> np.ndarray:
        """`signal`, (length, records), on the rows, delayed by first, ..., first + count − 1 lags, (rows, count)."""
        if (first, count) not in self._places:
            places = np.maximum(self.times[:, None] + (self.lead - first - np.arange(count)), 0)
            self._places[first, count] = places + len(signal) * self.record[:, None]
        return signal.ravel("F").take(self._places[first, count])

    def prepared(self, columns: np.ndarray) -> np.ndarray:
        """`columns` whitened, with Z integrated out."""
        self.work += columns.size
        return self._less_others(self.whiten(columns))

    def _less_others(self, whitened: np.ndarray) -> np.ndarray:
        result = self._others @ -(self._others[: len(whitened)].T @ whitened)
        result[: len(whitened)] += whitened
        return result


class Rational:
    """The best B, and free response, for one A.

    Attributes:
        value: −2 log of the posterior density, with the noise variance profiled out.
        cost: Once `fit_rational` has converged, −2 log of the evidence, up to a constant of the target.
        modes: The free responses from time 0, at their prior's size, (N, poles); none without an initial state.
    """

    def __init__(self, target: Target, order: Order, angles: np.ndarray) -> None:
        self.target, self.order, self.angles, self.cost = target, order, angles, math.inf
        self.a, self._slopes = polynomial(angles)
        self._filtered = filtered = divide(self.a, target.series)
        factored, scales, *_ = lapack.dgeqrf(_shifts(filtered[target.lead :, -1], max(order.width, order.poles), 0))
        self._unit = np.triu(lapack.dtrtri(factored[: order.width, : order.width])[0]) / math.sqrt(order.width)
        if order.width > order.taps:
            self._unit = np.array([[1.0, -_FRACTION], [0.0, _FRACTION]]) / factored[0, 0]
        parts = [
            target.shifted(self._path(path), delay, order.width) @ (self._unit * math.sqrt(energy))
            for path, (delay, energy) in enumerate(zip(order.delays, target.energies, strict=True))
        ]
        self.modes = factored[:, :0]
        if target.state and order.poles:
            modes = lapack.dorgqr(factored, scales)[0][:, : order.poles]
            self.modes = modes * (target.state / np.abs(modes).max(axis=0))
            on_rows = self.modes[target.times]
            parts += (
                [on_rows]
                if target.records == 1
                else [on_rows * (target.record == k)[:, None] for k in range(target.records)]
            )
        self._columns = target.prepared(np.concatenate(parts, axis=1))
        normal = self._columns.T @ self._columns
        normal.flat[:: len(normal) + 1] += 1
        self.weights, failed = lapack.dposv(normal, target.y @ self._columns)[1:]
        self._residual = target.y - self._columns @ self.weights
        squares = float(self._residual @ self._residual + self.weights @ self.weights) + 1e-26 * float(
            target.y @ target.y
        )
        self.variance = squares / target.rows
        self.gap = (angles - _MEAN * (-1.0) ** np.arange(1, order.poles + 1)) / _SPREAD
        self.value = (
            math.inf
            if failed or not squares < math.inf
            else target.rows * math.log(self.variance) + float(self.gap @ self.gap)
        )

    def _path(self, path: int) -> np.ndarray:
        return self._filtered[:, path * self.target.records : (path + 1) * self.target.records]

    def numerator(self, path: int) -> np.ndarray:
        """One path's B, (taps,)."""
        part = self.weights[path * self.order.width : (path + 1) * self.order.width]
        return self._unit @ part * math.sqrt(self.target.energies[path])

    def linearise(self) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian and the downhill gradient of `value` / 2, over parameters whose prior has unit variance."""
        target, order, deviation = self.target, self.order, math.sqrt(self.variance)
        jacobian = self._columns
        if order.poles:
            output = np.zeros((len(self._filtered), target.records), order="F")
            for path, delay in enumerate(order.delays):
                b, filtered = self.numerator(path), self._path(path)
                for record in range(target.records):
                    part = np.convolve(filtered[:, record], b)[max(-delay, 0) : max(len(output) - delay, 0)]
                    output[max(delay, 0) :, record][: len(part)] += part
            if self.modes.size:
                output[target.lead :] += (
                    self.modes @ self.weights[target.paths * order.width :].reshape(target.records, -1).T
                )
            turn = target.shifted(divide(self.a, output), 1, order.poles) @ (self._slopes * (-_SPREAD / deviation))
            jacobian = np.concatenate([jacobian, target.prepared(turn)], axis=1)
        hessian = jacobian.T @ jacobian
        hessian.flat[:: len(hessian) + 1] += 1
        return hessian, self._residual @ jacobian / deviation - np.concatenate([self.weights / deviation, self.gap])

    def basis(self, path: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        """One path's response from its first lag, and its Jacobian over B and φ in units of their prior's deviation.

        As the root of a Gaussian prior the Jacobian, (length, taps + poles), gives the linearised posterior.
        """
        impulse = np.full((length, 1), _TINY)
        impulse[0] = 1
        shifts = _shifts(divide(self.a, impulse)[:, 0], self.order.width, 0)
        response, span = shifts @ self.numerator(path), shifts @ self._unit * math.sqrt(self.target.energies[path])
        turn = _shifts(divide(self.a, response[:, None])[:, 0], self.order.poles, 1) @ (self._slopes * -_SPREAD)
        seen = slice(len(self.modes))
        turn -= span @ np.linalg.lstsq(span[seen], turn[seen])[0]  # B's prior turns with its span
        return response, np.concatenate([span, turn / math.sqrt(self.variance)], axis=1)


def _shifts(values: np.ndarray, count: int, first: int) -> np.ndarray:
    """`values` delayed by first, ..., first + count − 1 lags, as columns."""
    result = np.zeros((len(values), count), order="F")
    for k in range(min(count, len(values) - first)):
        result[k + first :, k] = values[: len(values) - k - first]
    return result


def fit_rational(target: Target, order: Order, angles: np.ndarray, to_beat: float = math.inf) -> Rational | None:
    """Gauss–Newton from the poles `angles`. None if it fails, or clearly cannot get its cost below `to_beat`."""
    fit, reach, close = Rational(target, order, angles), 1.0, max(0.05, 1e-4 * target.rows)
    for count in range(_STEPS):
        if not math.isfinite(fit.value):
            return None
        hessian, downhill = fit.linearise()
        upper, step, failed = lapack.dposv(hessian, downhill)
        if failed:
            return None
        fit.cost = fit.value + 2 * float(np.log(upper.diagonal()).sum())
        decrease = float(step @ downhill)
        if fit.cost - (5 if count == 0 else 3) * decrease - 4 > to_beat:
            return None
        if decrease < close or not order.poles or count == _STEPS - 1:
            break
        step = step[-order.poles :] * _SPREAD
        step *= min(1.0, 1 / np.abs(step).max())
        for share in reach * np.array([1.0, 0.3, 0.08, 0.01]):
            if (trial := Rational(target, order, fit.angles + step * share)).value < fit.value:
                break
        else:
            break
        if trial.value > fit.value - close / 2:
            break
        fit, reach = trial, min(3 * share, 1.0)
    return fit
