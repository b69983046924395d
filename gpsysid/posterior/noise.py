"""The noise in the outputs, v = A(q)⁻¹D(q)⁻¹e: its variance at each horizon, and its spectrum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import toeplitz

from gpsysid.estimate import Estimate
from gpsysid.limits import check_values
from gpsysid.posterior import polynomials
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import FEWEST_DRAWS, Ensemble
from gpsysid.posterior.history import Record
from gpsysid.posterior.models import Models, noise_filters, whitened
from gpsysid.posterior.responses import Labels, Spectrum
from gpsysid.posterior.spread import Spread, block_rows


def innovation_root(estimate: Estimate) -> np.ndarray:
    """L with cov(e) = LLᵀ, (outputs, outputs)."""
    values, vectors = np.linalg.eigh(estimate.noise_correlation)
    std = np.sqrt([equation.noise_variance for equation in estimate.equations])
    return std[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))


def error_variance(ensemble: Ensemble, horizon: int) -> np.ndarray:
    """Variance of the noise in a prediction 1, 2, ..., `horizon` samples ahead, (horizon, outputs)."""
    a = whitened(ensemble.mean, noise_filters(ensemble.estimate.equations)).a
    h = joined(polynomials.series(a, innovation_root(ensemble.estimate)[None, None], horizon))[0]
    return np.square(h).sum(axis=2).cumsum(axis=0)


def simulation_std(ensemble: Ensemble, record: Record) -> np.ndarray:
    """Standard deviation of the noise, the slow disturbance and the misfit around a simulation."""
    return np.sqrt(_simulation_variance(ensemble, record) + [one.disturbance for one in ensemble.estimate.equations])


def _simulation_variance(ensemble: Ensemble, record: Record) -> np.ndarray:
    """The stationary variance of v, or its build-up from the start.

    It builds up where measured outputs start an ARX equation, and where the model has no stationary noise.
    """
    length = len(record.u) - record.skip
    if ensemble.radius >= 1:
        return error_variance(ensemble, length)
    for horizon in (1 << 10, 1 << 13, 1 << 16, 1 << 19):
        variance = error_variance(ensemble, horizon)
        if np.allclose(variance[horizon // 2], variance[-1], rtol=1e-10, atol=0):
            break
    started = ensemble.mean.a[0, 1:].any(axis=(0, 2)) & ((record.y is not None) | (ensemble.integrators > 0))
    if not started.any():
        return variance[-1]
    return np.where(started, np.take(variance, np.arange(length), axis=0, mode="clip"), variance[-1])


def missing_input_std(ensemble: Ensemble, record: Record) -> np.ndarray:
    """What inputs that were not logged may add to the outputs, (samples, outputs).

    Each is taken to be off by its input's standard deviation, with the signs that add up.
    """
    from scipy.signal import fftconvolve  # slow to import, and seldom needed

    assert record.missing is not None
    samples, first = len(record.u), min(ensemble.mean.first, 0)
    size = np.abs(joined(ensemble.mean.impulse(samples - first))[0])
    doubt = record.missing * record.u.std(axis=0)
    effect = fftconvolve(size, doubt[:, None, :], axes=0)[record.skip - first : samples - first]
    return np.linalg.norm(effect, axis=2)


def prediction_std(ensemble: Ensemble, record: Record, horizon: int, asked: int) -> np.ndarray:
    """Standard deviation of the noise around a prediction. It is wider after missing outputs.

    `horizon` is as far ahead as v's variance still grows, and `asked` is the prediction's own.
    """
    estimate = ensemble.estimate
    slow = [min((asked - 1) * one.drift, one.disturbance) for one in estimate.equations]
    variance = error_variance(ensemble, horizon)[-1] + slow
    a = whitened(ensemble.mean, noise_filters(estimate.equations)).a
    if a.shape[1] == 1 or record.y is None or not np.isnan(record.y).any():
        return np.sqrt(variance)
    return np.sqrt(variance + _gap_variance(a, innovation_root(estimate), record.y, horizon)[record.skip :])


def _gap_variance(a: np.ndarray, root: np.ndarray, y: np.ndarray, horizon: int) -> np.ndarray:
    """The variance that missing outputs add to later predictions, by simulation, (samples, outputs).

    The error ε of the filled-in outputs obeys A(q)ε = e where y is missing, and is 0 elsewhere. A prediction
    inherits what is left of the ε up to t − horizon, which is ε − H_{<horizon}(q)A(q)ε.
    """
    rng, outputs, order = np.random.default_rng(0), y.shape[1], a.shape[1] - 1
    h = joined(polynomials.series(a, a[:, :1], horizon))
    product = np.zeros((1, horizon + order, outputs, outputs))
    for k in range(order + 1):
        product[:, k : k + horizon] -= h @ a[:, k, None]
    product[:, :horizon] = 0.0
    parts = block_rows(len(y), FEWEST_DRAWS * outputs, least=2 * (horizon + order))
    shocks = (root @ rng.standard_normal((1, rows.stop - rows.start, outputs, FEWEST_DRAWS)) for rows in parts)
    errors = polynomials.recurse(a, shocks, np.zeros((1, order, outputs, FEWEST_DRAWS)), y * 0.0)
    before = np.zeros((FEWEST_DRAWS, horizon + order - 1, outputs))
    left = polynomials.convolve(product, (np.moveaxis(e[0], -1, 0) for e in errors), parts[0].stop, before)
    return np.concatenate([np.square(block).mean(axis=0) for block in left])


def spectrum(ensemble: Ensemble, omega: np.ndarray) -> Spectrum:
    """Each output's noise spectrum, the diagonal of H cov(e) Hᴴ with H = (DA)⁻¹."""
    estimate = ensemble.estimate
    outputs, angles = len(estimate.outputs), omega * estimate.dt
    check_values(len(omega) * outputs**2, "the number of frequencies")
    root, d = innovation_root(estimate), noise_filters(estimate.equations)

    def power(models: Models, d: np.ndarray, root: np.ndarray) -> Iterator[np.ndarray]:
        shaping = replace(whitened(replace(models, b=root), d), b=root, first=0)
        return (np.square(np.abs(block)).sum(axis=-1) for block in shaping.frequency(angles))

    def draws() -> Iterator[np.ndarray]:
        models = ensemble.draws(len(omega) * outputs**2)
        filters, scales = _noise_draws(estimate, d, len(models))
        return power(models, filters, scales[:, None, :, None] * root)

    spread = Spread(joined(power(ensemble.mean, d, root[None, None]))[0], draws)
    return Spectrum(omega, spread, Labels("Noise spectrum", "Power ({output})²", estimate.outputs))


def _noise_draws(estimate: Estimate, d: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws of D(q), and of each standard deviation of e over its estimate, from their large-sample posteriors."""
    rng = np.random.default_rng(1)
    filters, scales = np.repeat(d, count, axis=0), np.empty((count, len(estimate.equations)))
    for k, equation in enumerate(estimate.equations):
        rows = max(sum(estimate.samples) - equation.degrees_of_freedom, 3.0)
        scales[:, k] = np.sqrt(rows / rng.chisquare(rows, count))
        taps = equation.noise_filter
        if len(taps) > 1:  # the Gohberg–Semencul formula for σ² times the inverse autocovariance matrix
            forward, backward = np.tril(toeplitz(taps[:-1])), np.tril(toeplitz(taps[:0:-1]))
            covariance = (forward @ forward.T - backward @ backward.T) / rows
            errors = rng.multivariate_normal(np.zeros(len(covariance)), covariance, count, check_valid="ignore")
            filters[:, 1 : len(taps), k, k] += errors
    return filters, scales
