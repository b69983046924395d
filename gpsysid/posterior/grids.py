"""Frequencies that resolve a response, and the evaluation of long polynomials on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from gpsysid.posterior import polynomials
from gpsysid.posterior.ensemble import FEWEST_DRAWS, WORK, Ensemble
from gpsysid.posterior.models import Models
from gpsysid.posterior.spread import block_rows

#: The first FFT bin of a grid. Below it, bins lie too far apart on a logarithmic axis.
_FIRST_BIN = 40

#: The longest decay, in samples, that the even part of a grid resolves for a model with poles.
_LONGEST_DECAY = 16_384


@dataclass(frozen=True, eq=False)
class Grid:
    """Rising angles in radians a sample: the `low` ones, and then `bins` of an FFT of `size` points."""

    low: np.ndarray
    bins: np.ndarray
    size: int

    @classmethod
    def resolving(cls, ensemble: Ensemble) -> Grid:
        """Logarithmic from near 0, where integrators act; then even up to π, where delays and resonances turn G."""
        model = ensemble.differenced
        decay = min(ensemble.samples_to_scale(1e-2), _LONGEST_DECAY) if model.order and ensemble.radius < 1 else 0
        size = 2 * fft.next_fast_len(max(1024, 3 * max(model.stop - min(model.first, 0), model.order, decay)), True)
        knee, end = 0.02 / max(ensemble.length, size / 6), 2 * np.pi * _FIRST_BIN / size
        low = np.r_[np.geomspace(1e-4 * knee, knee, 24, endpoint=False), _logarithmic(knee, end, 0.06)]
        return cls(low, np.arange(_FIRST_BIN, size // 2 + 1), size)

    @cached_property
    def angles(self) -> np.ndarray:
        return np.r_[self.low, 2 * np.pi * self.bins / self.size]

    def __len__(self) -> int:
        return len(self.low) + len(self.bins)

    def __getitem__(self, kept: np.ndarray) -> Grid:
        """The grid of the angles at the rising positions `kept`."""
        count = len(self.low)
        return replace(self, low=self.low[kept[kept < count]], bins=self.bins[kept[kept >= count] - count])

    def evaluate(self, p: np.ndarray, first: int = 0) -> np.ndarray:
        """Σ_k P_k exp(−i·angle·(first + k)), (batch, lags, rows, columns) → (batch, angles, rows, columns)."""
        if p.shape[1] <= 8:
            return polynomials.evaluate(p, self.angles, first)
        values = np.empty((len(p), len(self), *p.shape[2:]), dtype=complex)
        values[:, : len(self.low)] = polynomials.evaluate(p, self.low, first)
        for rows in block_rows(len(p), self.size * p[0, 0].size):
            values[rows, len(self.low) :] = fft.rfft(p[rows], self.size, axis=1)[:, self.bins]
        if first:
            values[:, len(self.low) :] *= np.exp(-1j * first * self.angles[len(self.low) :, None, None])
        return values

    def response(self, models: Models) -> np.ndarray:
        """A⁻¹B, (batch, angles, outputs, inputs)."""
        values = self.evaluate(models.b, models.first)
        return polynomials.left_divide(self.evaluate(models.a), values) if models.order else values


def differenced_draws(ensemble: Ensemble, points: int = WORK, *, everything: bool = False) -> Models:
    """`Ensemble.draws` without the integrators; by default the fewest that make a band."""
    if not ensemble.integrators.any():
        return ensemble.draws(points, everything=everything)
    models = ensemble.differenced_draws()
    return models[:: max(len(models) // max(FEWEST_DRAWS, WORK // points), 1)]


def _logarithmic(start: float, stop: float, step: float) -> np.ndarray:
    return np.geomspace(start, stop, int(np.log(stop / start) / step) + 1, endpoint=False)


def spaced(steps: np.ndarray, spacing: float) -> np.ndarray:
    """Positions along a curve that lie about `spacing` apart, ends included, from the `steps` between its points."""
    cells = np.r_[0, steps.cumsum()] // spacing
    return np.union1d(np.flatnonzero(np.diff(cells, prepend=-1)), len(steps))


def informative(angles: np.ndarray, mean: np.ndarray, deviation: np.ndarray, most: int) -> np.ndarray:
    """Positions of up to about `most` of the rising `angles` that a fit to `mean`, (angles, channels), needs.

    They are even and logarithmic at once, and crowd where a channel changes by more than its `deviation`.
    """
    moves = (np.abs(np.diff(mean, axis=0)) / (np.abs(mean) + 3 * deviation)[1:]).max(axis=1)
    steps = moves + 2 * np.diff(np.log(angles + 1e-3 * angles[1])).clip(max=0.5) + 6 * np.diff(angles)
    return spaced(steps, max(0.15, steps.sum() / most))


def as_real(values: np.ndarray) -> np.ndarray:
    """Real parts above imaginary ones, along the last axis but one."""
    return np.concatenate([values.real, values.imag], axis=-2)


def first_clear(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The first lag at which each channel of `mean`, (lags, ...), is clearly not zero; its length if there is none."""
    clear = np.abs(mean) > 4 * deviation + 1e-6 * np.abs(mean).max(axis=0)
    return np.where(clear.any(axis=0), clear.argmax(axis=0), len(mean))


def plot_frequencies(omega: np.ndarray, response: np.ndarray, count: int, latest: float) -> np.ndarray:
    """`count` frequencies for a Bode plot of `response`, (points, ...), known on the fine, rising `omega`.

    They start a little below where any channel first moves by a twentieth in magnitude or half a radian in
    phase, or at `latest`. They crowd where the response changes fast, and hit the top of each channel's peak.
    """
    response = np.where(np.isfinite(response), response, 0.0).reshape(len(omega), -1)
    magnitude, turn = np.abs(response), np.abs(np.angle(response * response[0].conj()))
    top = np.maximum(magnitude.max(axis=0), 1e-300)
    size = np.log(magnitude / top + 1e-2)  # ripple far below the peak draws no points
    moved = np.flatnonzero(((np.abs(size - size[0]) > 0.05) | (turn > 0.5)).any(axis=1))
    start = min(omega[moved[0]] / 4 if len(moved) else np.inf, latest)
    shown = slice(max(int(np.searchsorted(omega, start)) - 1, 0), None)
    axis, rise = np.log(omega[shown]), np.abs(np.diff(size[shown], axis=0)).max(axis=1)
    arc = (np.abs(np.diff(response[shown], axis=0)) / top).max(axis=1)  # as a Nyquist plot shows it
    length = np.r_[0, (np.diff(axis) / np.ptp(axis) + sum(one / max(one.sum(), 10.0) for one in (rise, arc))).cumsum()]
    chosen = np.exp(np.interp(np.linspace(0, length[-1], count), length, axis))
    chosen[-1] = omega[-1]
    for peak in omega[magnitude.argmax(axis=0)]:
        nearest = np.abs(chosen - peak).argmin()
        if 0 < nearest < count - 1:
            chosen[nearest] = peak
    return chosen
