"""Gibbs steps on the noise model, given one draw of the residuals v = y − Xβ − Φθ.

    D(q) v = e + drift,      e(t) ~ N(0, σ² / w(t)),      w(t) ~ Gamma(ν / 2, rate ν / 2) for Student-t noise, else 1.

D has a flat prior over the stable polynomials of its order, and log ν a normal one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gpsysid.model.design import Design
from gpsysid.numerics.autoregression import Autoregression
from gpsysid.numerics.whitening import Noise, Whitener

#: The mean and standard deviation of log ν.
FREEDOM_PRIOR = (math.log(6.0), 1.0)

#: Metropolis steps on (log σ², log ν) in one update. So many leave it nearly independent of the last.
_STEPS = 16

#: Proposals of D that may turn out unstable before a step is given up.
_TRIES = 20


class NoiseState(NamedTuple):
    """D and the drift; and for Student-t noise ν, and each record's w on its rows."""

    noise: Noise
    freedom: float = math.inf
    weights: tuple[np.ndarray, ...] | None = None

    def whiteners(self, design: Design) -> list[Whitener]:
        weights = self.weights or [None] * len(design.steps)
        return [Whitener(self.noise, *pair) for pair in zip(design.steps, weights, strict=True)]


def reflections_of(polynomial: np.ndarray) -> np.ndarray | None:
    """The reflection coefficients of [1, d₁, ..., d_p], by Levinson's recursion backwards; None if it is unstable."""
    found, values = [], polynomial.tolist()
    while len(values) > 1:
        last = values[-1]
        if not abs(last) < 1:
            return None
        found.append(last)
        values = [(one - last * other) / (1 - last**2) for one, other in zip(values, values[:0:-1], strict=False)]
    return np.array(found[::-1])


class FilterStep:
    """A Metropolis–Hastings step on D, proposed from the regression of the residuals on their own past.

    Under Gaussian noise without drift, the exponent of the likelihood is exactly quadratic in D: by the
    Gohberg–Semencul formula it is the sum of squares from a past of zeros, less a term in each run's first p rows.
    """

    def __init__(self, design: Design) -> None:
        self._design, self._places, self._heads = design, [], []
        lags, exact = np.arange(design.noise.colour.order + 1), not design.noise.drift and design.weights is None
        for gaps in design.steps:
            index = np.arange(len(gaps) + 1)
            start = np.maximum.accumulate(index * np.append(True, gaps > 1))[:, None]
            places, since = index[:, None] - lags, index[:, None] - start
            self._places.append(np.where((places if exact else places[:, -1:]) >= start, places, -1))
            heads = np.where(lags > since, start + lags - 1 - since, -1)[exact & (since[:, 0] < lags[-1])]
            within = start[heads.clip(0, index[-1]), 0] == start[exact & (since[:, 0] < lags[-1])]
            self._heads.append(np.where(within & (heads <= index[-1]), heads, -1))
        self._drift = NoiseState(Noise(1.0, drift=design.noise.drift)).whiteners(design)

    def __call__(
        self,
        state: NoiseState,
        whiteners: list[Whitener],
        residuals: Sequence[np.ndarray],
        variance: float,
        rng: np.random.Generator,
    ) -> tuple[NoiseState, list[Whitener]]:
        plain = self._drift
        if state.weights is not None:
            plain = state._replace(noise=Noise(1.0, drift=state.noise.drift)).whiteners(self._design)
        each = zip(plain, residuals, self._places, strict=True)
        table = np.concatenate([whiten(np.append(values, 0.0)[places]) for whiten, values, places in each])
        heads = np.concatenate(
            [np.append(one, 0.0)[places] for one, places in zip(residuals, self._heads, strict=True)]
        )
        gram = (table.T @ table - heads.T @ heads) / variance
        # The ridge keeps the proposal proper where few rows have a whole past.
        upper, mean, failed = linalg.lapack.dposv(gram[1:, 1:] + np.eye(len(gram) - 1) / 100, -gram[1:, 0])
        upper = np.triu(upper)
        for _ in range(0 if failed else _TRIES):  # which cuts the proposal to the stable polynomials
            normals = rng.standard_normal(len(mean))
            reflections = reflections_of(np.append(1.0, mean + linalg.lapack.dtrtrs(upper, normals)[0]))
            if reflections is not None:
                break
        else:
            return state, whiteners
        other = state._replace(noise=replace(state.noise, colour=Autoregression(reflections)))
        proposed = other.whiteners(self._design)

        def deviance(filters: list[Whitener]) -> float:
            pairs = zip(filters, residuals, strict=True)
            return sum(one.logdet + float(np.sum(one(values[:, None]) ** 2)) / variance for one, values in pairs)

        back = upper @ (state.noise.colour.polynomial[1:] - mean)
        gain = deviance(whiteners) - deviance(proposed) + normals @ normals - back @ back
        return (other, proposed) if -2 * rng.exponential() < gain else (state, whiteners)


def tails_step(
    design: Design,
    state: NoiseState,
    residuals: Sequence[np.ndarray],
    variance: float,
    log_prior: Callable[[float], float] | None,
    rng: np.random.Generator,
) -> tuple[NoiseState, float]:
    """New ν and σ² with the weights integrated out, and then new weights.

    `log_prior` is the log density of all but the noise, as a function of log σ². It is None where σ² is fixed.
    """
    assert state.weights is not None
    each = zip(residuals, design.steps, state.weights, strict=True)
    parts, moves = zip(*(_innovations(state.noise, *one, variance, rng) for one in each), strict=True)
    squares, walk = np.concatenate(parts) ** 2, np.concatenate(moves)
    rows, wander = len(squares), float(walk @ walk)

    def log_density(log_variance: float, log_freedom: float) -> float:
        freedom, precision = math.exp(log_freedom), math.exp(-log_variance)
        value = rows * (math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2) - (log_freedom + log_variance) / 2)
        value -= (freedom + 1) / 2 * float(np.log1p(squares * (precision / freedom)).sum())
        value -= (len(walk) * log_variance + wander * precision) / 2
        value -= ((log_freedom - FREEDOM_PRIOR[0]) / FREEDOM_PRIOR[1]) ** 2 / 2
        return value + (log_prior(log_variance) if log_prior else 0.0)

    here = np.log([variance, state.freedom])
    value = log_density(*here)
    # Steps of several sizes, since the spread of ν grows with ν itself.
    sizes = rng.choice([4.0, 8.0, 16.0], (_STEPS, 1)) / math.sqrt(rows)
    steps = rng.standard_normal((_STEPS, 2)) * sizes.clip(max=2.0) @ [[0.0, 1.0], [0.0, 0.0]]
    if log_prior:  # a larger ν goes with a larger σ²
        steps[:, 0] = 0.3 * steps[:, 1] + rng.standard_normal(_STEPS) * 3 / math.sqrt(rows + len(walk))
    for step, slack in zip(steps, rng.exponential(size=_STEPS), strict=True):
        if (found := log_density(*(here + step))) > value - slack:
            here, value = here + step, found
    variance, freedom = np.exp(here).tolist()
    weights = tuple(rng.gamma((freedom + 1) / 2, 2 / (freedom + one**2 / variance)) for one in parts)
    return NoiseState(state.noise, freedom, weights), variance


def _innovations(
    noise: Noise,
    residuals: np.ndarray,
    gaps: np.ndarray,
    weights: np.ndarray,
    variance: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """One record's e, with any drift drawn and taken out; and the drift's steps, scaled to the variance σ²."""
    both = np.column_stack([residuals, np.ones(len(residuals))])
    filtered, loading = Whitener(replace(noise, drift=0.0), gaps)(both).T
    if not (noise.drift and len(gaps)):
        return filtered, np.zeros(0)
    # The level is a random walk from zero, so its precision given the rows is tridiagonal.
    stiffness = float(noise.colour.polynomial.sum()) ** 2 / (noise.drift * gaps)
    main = (weights * loading**2)[1:] + stiffness + np.append(stiffness[1:], 0.0)
    lower = linalg.cholesky_banded(np.stack([main, np.append(-stiffness[1:], 0.0)]), lower=True)
    half = linalg.lapack.dtbtrs(lower, (weights * loading * filtered)[1:, None], uplo="L")[0]
    half += math.sqrt(variance) * rng.standard_normal(half.shape)
    level = np.append(0.0, linalg.lapack.dtbtrs(lower, half, uplo="L", trans="T")[0])
    return filtered - loading * level, np.diff(level) * np.sqrt(stiffness)
