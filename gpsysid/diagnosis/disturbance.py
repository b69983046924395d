"""The noise that residuals call for: its colour and drift, its outliers and its tails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage, special
from scipy.sparse.linalg import spsolve

from gpsysid.numerics.autoregression import Autoregression, burg
from gpsysid.numerics.whitening import Noise, Whitener

#: The chance that a clean Gaussian record has any sample marked.
_FALSE_ALARM = 1e-3

#: The median absolute value of a standard normal.
_MEDIAN = 0.6745

#: Degrees of freedom of the Student-t noises that are compared.
_FREEDOMS = (1.0, 1.4, 2.0, 3.0, 4.5, 7.0, 12.0, 25.0, 100.0)

#: Residuals are screened this many rows at a time.
_WINDOW = 50_000

#: The drifts that are compared are this factor apart, from one whose variance over the record is that of a mean.
DRIFT_RATIO = 10.0

#: −2 log of the prior odds of each drift against none.
DRIFT_COST = 4.0


def spaced(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """`values` on the rows, (rows, k), with a row of NaN at each gap in time."""
    breaks = np.flatnonzero(gaps > 1) + 1
    return np.insert(values, breaks, np.nan, axis=0) if len(breaks) else values


def drifts(gaps: Sequence[np.ndarray]) -> np.ndarray:
    """The values of `Noise.drift` that are compared on records with these steps between their rows."""
    least = 3 * DRIFT_RATIO / (max(one.sum() for one in gaps) + 1) ** 2
    return least * DRIFT_RATIO ** np.arange(max(math.ceil(math.log(0.5 / least, DRIFT_RATIO)), 0))


def colour(
    residuals: Sequence[np.ndarray], gaps: Sequence[np.ndarray], drift: float = 0.0, least: int = 0
) -> tuple[Noise, float]:
    """The noise model with this `drift` and an AR order of `least` or more, by BIC; and its BIC.

    `residuals` has each record's rows for k draws of the model, (rows, k).
    """
    rows, logdet, series = sum(map(len, residuals)), 0.0, []
    for values, steps in zip(residuals, gaps, strict=True):
        if drift:  # where the drift starts is not known
            whiten = Whitener(Noise(1.0, drift=drift), steps)
            level, values = np.hsplit(whiten(np.column_stack([np.ones(len(values)), values])), [1])
            values = values - level * (level.T @ values / (level.T @ level))
            logdet += whiten.logdet + math.log(float(np.mean(level**2)))
        series.append(spaced(values, steps))
    found = burg(series, min(int(10 * math.log10(rows)), rows // (10 * len(series))), math.log(rows), patience=8)
    found = burg(series, least, -1.0) if found.order < least else found
    variance = max(float(np.nanmean(np.concatenate([found.filter(one) for one in series]) ** 2)), 1e-300)
    cost = rows * math.log(variance) + logdet + found.order * math.log(rows) + DRIFT_COST * (drift > 0)
    return Noise(variance, found, drift), cost + len(series) * math.log(found.variance_ratio)


def drifting(residuals: Sequence[np.ndarray], gaps: Sequence[np.ndarray], steady: tuple[Noise, float]) -> Noise:
    """The best of `steady`, the `colour` without drift, and those with it."""
    best, lowest = steady
    for drift in drifts(gaps):
        noise, cost = colour(residuals, gaps, float(drift))
        if cost > lowest + 2 * DRIFT_COST:
            break
        if cost < lowest:
            best, lowest = noise, cost
    return best


def threshold(rows: int) -> float:
    """The standard score that a clean record of `rows` samples hardly ever exceeds."""
    return -float(special.ndtri(_FALSE_ALARM / 2 / rows))


def resolution(values: np.ndarray) -> float:
    """A noise deviation too small to judge by: that of a flickering last digit, or a thousandth of the range."""
    levels = np.unique(values[np.isfinite(values)])
    if len(levels) < 3:
        return math.inf
    return max(float(np.diff(levels).min()) / 2, 1e-3 * float(levels[3 * len(levels) // 4] - levels[len(levels) // 4]))


def outliers(
    residuals: np.ndarray, gaps: np.ndarray, hidden: np.ndarray, noise: Autoregression, floor: float
) -> np.ndarray:
    """Which of one record's rows neither their neighbours nor the model can account for, (rows,).

    `residuals` is at the posterior mean and then at draws, (rows, k); `hidden` marks the outliers found before.
    """
    limit, table = threshold(len(residuals)), spaced(np.column_stack([hidden, residuals]), gaps)
    edges = np.linspace(0, len(table), len(table) // _WINDOW + 2).astype(int)
    marks = [_screen(table[a:b, 1:], table[a:b, 0] == 1, noise, limit, floor) for a, b in pairwise(edges)]
    return np.concatenate(marks)[~np.isnan(table[:, 0])]


def _screen(residuals: np.ndarray, hidden: np.ndarray, noise: Autoregression, limit: float, floor: float) -> np.ndarray:
    """Marks samples by their error against an interpolation from the unmarked ones, largest first."""
    missing = np.isnan(residuals[:, 0])
    if (~missing).sum() < 20 + 2 * noise.order:
        return np.zeros(len(missing), dtype=bool)
    values = np.where(missing[:, None], 0, residuals)
    precision = noise.precision(len(values))
    diagonal = precision.diagonal()
    # Where the model itself is unsure, as just after an impulse, a large error is no outlier.
    doubt = np.mean((precision @ (values[:, 1:] - values[:, :1])) ** 2, axis=1) / diagonal
    for _ in range(8):
        filled, gaps = values[:, 0].copy(), np.flatnonzero(hidden | missing)
        filled[gaps] = 0
        if len(gaps) and noise.order:
            filled[gaps] = spsolve(precision[gaps][:, gaps].tocsc(), -(precision @ filled)[gaps])
        error = (precision @ filled + diagonal * (values[:, 0] - filled)) / np.sqrt(diagonal)
        error = np.where(missing, 0, np.abs(error - np.median(error[~missing])))
        # A burst of large errors is a noisy stretch or a fault of the model, and its samples are needed.
        local = ndimage.median_filter(error, 25, mode="mirror")
        scale = np.maximum(np.maximum(local, np.median(error[~missing])) / _MEDIAN, floor * np.sqrt(diagonal))
        score = error / np.sqrt(scale**2 + doubt)
        rivals = ndimage.maximum_filter1d(np.where(hidden, 0, error), 2 * noise.order + 1)
        marked = (score > limit) & (hidden | (error >= rivals))
        if (marked == hidden).all():
            break
        hidden = marked
    return hidden


@dataclass(frozen=True, eq=False)
class Tails:
    """Student-t noise fitted to innovations.

    Attributes:
        gain: How much lower −2 log likelihood is than under Gaussian noise.
        scale: The square of its scale.
        limit: The squared innovation that is too large for the Gaussian core.
    """

    freedom: float
    gain: float
    scale: float
    limit: float

    def weights(self, squares: np.ndarray) -> np.ndarray:
        """Each row's expected precision, (ν + 1) / (ν + e² / s²)."""
        return (self.freedom + 1) / (self.freedom + squares / self.scale)


def tails(squares: np.ndarray) -> Tails:
    """Student-t noise for these squared innovations, with the degrees of freedom ν by maximum likelihood."""
    sample, freedom = squares[:: 1 + len(squares) // _WINDOW], np.array(_FREEDOMS)[:, None]
    core = float(np.median(sample)) / _MEDIAN**2 + 1e-12 * float(sample.mean())
    scale = np.full_like(freedom, core)
    for _ in range(12):
        weights = (freedom + 1) / (freedom + sample / scale)
        scale = (weights * sample).sum(1, keepdims=True) / weights.sum(1, keepdims=True) + 1e-12 * core
    constant = special.gammaln((freedom + 1) / 2) - special.gammaln(freedom / 2) - np.log(math.pi * freedom * scale) / 2
    costs = ((freedom + 1) * np.log1p(sample / (freedom * scale)) - 2 * constant).sum(1)
    best = int(costs.argmin())
    gain = len(sample) * (1 + math.log(2 * math.pi * sample.mean())) - costs[best]
    return Tails(_FREEDOMS[best], float(gain), float(scale[best, 0]), core * threshold(len(squares)) ** 2)
