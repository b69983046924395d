"""Records that share one smooth input, each with its own gain, shape and fractional dead time.

The model is y(t) = c + K ∫ h(s) u(t − d − s) ds + white noise, where a cubic spline joins the samples of u and h is
one of `Shapes`. The output φ of every shape at every dead time of a grid is computed once, with unit length. With K, c
and σ² integrated out, a record's likelihood is then (yᵀy − (φᵀy)²)^(−ν/2), so one matrix product scores them all.
Shapes are drawn by that coarse score, and reweighed on a fine grid of d, to which φᵀy is interpolated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline, make_interp_spline

from gpsysid.inference.known import Known
from gpsysid.many.shapes import CELLS, Shapes

#: Draws that are kept of each record, and shapes that are drawn for the fine grid.
DRAWS, _DRAWN = 400, 256

#: The coarse grid's spacing in samples, and the fine grid's points in each.
_SPACING, _FINE = 0.5, 8

#: No shape is taken to be right to better than this share of yᵀy. It is added to σ², so that a clean record's
#: intervals do not shrink to the one nearest shape.
_MISMATCH = 2e-5

#: The chance that the test of misfit turns away a record that the shapes describe.
_FALSE_ALARM = 1e-4

#: Records that are scored at a time.
_BATCH = 32


@dataclass(frozen=True, eq=False)
class Draws:
    """One record's posterior: (`DRAWS`,) each, with dead times in samples."""

    shape: np.ndarray
    dead_time: np.ndarray
    gain: np.ndarray
    noise_variance: float
    log_evidence: float


def coarse_grid(low: float, high: float) -> np.ndarray:
    """Dead times from `low` to `high` samples; enough for a quintic spline."""
    return np.linspace(low, high, max(math.ceil((high - low) / _SPACING) + 1, 6))


class Outputs:
    """The outputs of every shape and dead time for the input `u`, (N,), which was at `before` until it began.

    `known` is in samples. With `offset`, each record has a constant of its own.
    """

    def __init__(self, u: np.ndarray, before: float, known: Known, *, offset: bool) -> None:
        assert known.dead_times is not None
        self._known, self._offset, samples = known, offset, len(u)
        self._settled_by = known.settles_by or math.inf
        self.shapes = Shapes.drawn(samples, monotone=known.monotone, settled_by=self._settled_by - known.dead_times[0])
        self._unit = float(np.ptp(u))  # single precision needs numbers near 1
        u, before = u / self._unit, before / self._unit
        coarse, spline = coarse_grid(*known.dead_times), CubicSpline(np.arange(samples), u)
        lags, areas = (np.arange(samples * CELLS) + 0.5) / CELLS, np.diff(self.shapes.steps, axis=1)

        def inputs(delay: float) -> np.ndarray:
            """u(t − delay − lag), (lags, N)."""
            times = np.arange(samples) - delay - lags[:, None]
            return self._centred(np.where(times < 0, before, spline(times.clip(0, samples - 1)))).astype(np.float32)

        self._units = np.empty((len(coarse), len(areas), samples), np.float32)
        for table, delay in zip(self._units, coarse, strict=True):
            np.matmul(areas, inputs(delay), out=table)
        self._lengths = np.sqrt(np.einsum("dsn,dsn->ds", self._units, self._units)) + 1e-30
        self._units /= self._lengths[..., None]
        self._delays = np.linspace(coarse[0], coarse[-1], (len(coarse) - 1) * _FINE + 1)
        self._finer = make_interp_spline(coarse, np.eye(len(coarse)), 5)(self._delays).T
        # The share of yᵀy that a dead time midway between two of the coarse grid loses.
        turns = np.diff(self._units[:2], axis=0)
        self._coarseness = np.einsum("dsn,dsn->s", turns, turns) / 4
        # What any response at all can explain, for the test of misfit.
        every = np.concatenate([inputs(min(coarse[0], 0.0))[::CELLS], self._units[:, ::64].reshape(-1, samples)])
        self._general = np.linalg.svd(every.astype(float), full_matrices=False)[2][: samples // 3]
        self._rows = samples - offset - (not isinstance(known.gain, float))

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - values.mean(axis=-1, keepdims=True) * self._offset

    def posteriors(self, outputs: Sequence[np.ndarray]) -> list[Draws | None]:
        """For each of `outputs`, (N,); None where the shapes, the dead times or white noise do not describe it."""
        found: list[Draws | None] = []
        units = self._units.reshape(-1, self._units.shape[2])
        for start in range(0, len(outputs), _BATCH):
            y = self._centred(np.array(outputs[start : start + _BATCH], dtype=float))
            sizes = np.linalg.norm(y, axis=1)
            y /= sizes[:, None]
            scores = (y.astype(np.float32) @ units.T).reshape(len(y), *self._lengths.shape)
            found += map(self._posterior, y, sizes, scores)
        return found

    def _left(self, scores: np.ndarray, lengths: np.ndarray, reach: float) -> np.ndarray:
        """The share of yᵀy that is left at the best gain allowed. A gain is `reach` · `scores` / `lengths`."""
        if self._known.gain is None:
            return 1 - scores**2
        low, high = (lengths * (end / reach) if math.isfinite(end) else end for end in self._known.gains)
        best = np.minimum(np.maximum(scores, low), high)
        return 1 - best * (2 * scores - best)

    def _posterior(self, y: np.ndarray, size: float, scores: np.ndarray) -> Draws | None:
        """From y of unit length, its `size` before that, and its products with the coarse grid, (delays, shapes)."""
        rng, rows, floor = np.random.default_rng(0), self._rows, self._rows * _MISMATCH
        reach = float(size) / self._unit
        left = self._left(scores, self._lengths, reach).min(axis=0).astype(float)
        proposal = special.softmax((left.min() - left) / (2 * (left.min() + floor) / rows + self._coarseness))
        shapes, counts = np.unique(_systematic(proposal, _DRAWN, rng), return_counts=True)
        scores, lengths = scores[:, shapes].T @ self._finer, self._lengths[:, shapes].T @ self._finer
        left = np.maximum(self._left(scores, lengths, reach), 1e-12)
        if self._known.settles_by is not None:
            left[self.shapes.settled[shapes, None] + self._delays > self._settled_by] = np.inf
        least = float(left.min())
        if self._misfit(y, least):
            return None
        weights = ((left + floor) / (least + floor)) ** (-rows / 2) * (counts / proposal[shapes])[:, None]
        shape, delay = np.divmod(_systematic(weights.ravel(), DRAWS, rng), len(self._delays))
        scale = reach / lengths[shape, delay]
        deviation = np.sqrt((left[shape, delay] + floor) / rng.chisquare(rows, DRAWS))
        gain, kept = _within(scores[shape, delay] * scale, deviation * scale, *self._known.gains, rng)
        dead_time = self._delays[delay[kept]]
        if self._known.settles_by is None:  # a later start might settle too late
            dead_time = dead_time + np.diff(self._delays[:2]) * rng.uniform(-0.5, 0.5, DRAWS)
        # The output's size has a normal prior as wide as the record's own.
        variance, prior = (least + floor) / rows, _DRAWN * len(proposal) * len(self._delays)
        evidence = math.log(weights.sum() / prior * variance**0.5) - rows / 2 * (
            1 + math.log(2 * math.pi * variance * size**2)
        )
        return Draws(
            shapes[shape[kept]].astype(np.int16),
            dead_time.clip(self._delays[0], self._delays[-1]),
            gain,
            float(np.mean(left[shape, delay])) * size**2 / rows,
            evidence,
        )

    def _misfit(self, y: np.ndarray, least: float) -> bool:
        """An F test of the best shape against any response. Slow noise fails it too, since it looks like a response."""
        extra, rest = len(self._general) - 2, len(y) - self._offset - len(self._general)
        noise = max(1 - float(np.sum((self._general @ y) ** 2)), 0.0)
        ratio = max(least - noise, 0.0) / extra / (noise / rest + _MISMATCH)
        return bool(special.fdtrc(extra, rest, ratio) < _FALSE_ALARM)


def _systematic(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` indices in proportion to `weights`, evenly spread, in random order."""
    total = weights.cumsum()
    return rng.permutation(np.searchsorted(total, (np.arange(count) + rng.uniform()) * (total[-1] / count)))


def _within(
    mean: np.ndarray, deviation: np.ndarray, low: float, high: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from normals that were weighed at their best point from `low` to `high`, and which normal each is from.

    They are weighed again by their mass in that range.
    """
    if low == high:
        return np.full(len(mean), low), np.arange(len(mean))
    side = np.where(low - mean > mean - high, -1.0, 1.0)  # mirrored so that the range lies in the lower tail
    far, near = np.sort(side * (np.array([[low], [high]]) - mean) / deviation, axis=0)
    inside = -np.expm1(special.log_ndtr(far) - special.log_ndtr(near))
    mass = special.log_ndtr(near) + np.log(inside) + np.minimum(near, 0) ** 2 / 2
    kept = _systematic(special.softmax(mass), len(mean), rng)
    uniform = (rng.permutation(len(mean)) + 0.5) / len(mean)
    shares = special.log_ndtr(near[kept]) + np.log1p(-inside[kept] * uniform)
    return (mean[kept] + (side * deviation)[kept] * special.ndtri_exp(shares)).clip(low, high), kept
