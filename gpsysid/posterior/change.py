"""Has the plant changed? The shift of its level and the change of its gains that explain a record's errors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from gpsysid.numerics.autoregression import burg
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import FEWEST_DRAWS, Ensemble
from gpsysid.posterior.history import Record
from gpsysid.posterior.models import Models, noise_filters, whitened
from gpsysid.posterior.running import run
from gpsysid.posterior.spread import Quantity

#: The prior deviation of a relative change of gain. It only keeps that of an input that never moved finite.
_WIDEST = 10.0

#: The chance that an unchanged plant is said to have changed.
_FALSE_ALARM = 0.01


@dataclass(frozen=True, eq=False)
class Change:
    """y = ŷ + shift + Σⱼ gainⱼ · (input j's part of ŷ, from its training mean on), each with its deviation.

    Attributes:
        values: (outputs, 1 + inputs): the shift, and then each gain's relative change. NaN if nothing was measured.
        std: Likewise.
    """

    values: np.ndarray
    std: np.ndarray

    @property
    def significant(self) -> np.ndarray:
        """Which of `values` are more than chance, given how many there are."""
        return np.abs(self.values) > NormalDist().inv_cdf(1 - _FALSE_ALARM / 2 / self.values.size) * self.std

    def quantity(self, name: str, part: int | slice, names: tuple[tuple[str, ...], tuple[str, ...]]) -> Quantity:
        """The columns `part` of `values`."""
        mean, std = self.values[:, part], self.std[:, part]

        def draws() -> np.ndarray:
            return mean + std * np.random.default_rng(0).standard_normal((1000, *mean.shape))

        return Quantity(name, mean, draws, std=std, gaussian=True, names=names)


def regress(errors: np.ndarray, regressors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Generalised least squares of `errors`, (N,) with NaN, on `regressors`, (N, 1 + inputs), under AR noise.

    Returns the rows, (1 + inputs, N), that give the coefficients from any such errors, and their covariance.
    """
    seen, count = ~np.isnan(errors), regressors.shape[1]
    rows, covariance, taps = np.zeros(regressors.T.shape), np.full((count, count), np.nan), np.ones(1)
    if seen.sum() < 2 * count + 2:
        return rows + np.nan, covariance
    left = errors
    for last in (False, False, True):
        table = np.column_stack([np.convolve(one, taps, "valid") for one in (errors, *regressors.T)])
        used = ~np.isnan(table[:, 0])
        table[~used] = 0.0
        target, design = table[:, 0], table[:, 1:]
        sizes = np.linalg.norm(design, axis=0) + 1e-150
        variance = np.square(target - design / sizes @ np.linalg.lstsq(design / sizes, target)[0]).sum()
        variance = max(variance / max(used.sum() - count, 1), 1e-24 * np.square(design).mean(), 1e-300)
        prior = np.r_[0.0, np.full(count - 1, variance / _WIDEST**2)]
        sizes = np.sqrt(sizes**2 + prior)
        inverse = np.linalg.pinv((design.T @ design + np.diag(prior)) / np.outer(sizes, sizes)) / np.outer(sizes, sizes)
        rows = np.array([np.convolve(one, taps[::-1]) for one in inverse @ design.T])
        covariance, left = variance * inverse, errors - regressors @ (rows @ np.nan_to_num(errors))
        if not last:
            taps = burg([left[:, None]], min(10, int(seen.sum()) // 20), math.log(seen.sum())).polynomial
    return rows, covariance


def combined(estimates: np.ndarray, covariances: np.ndarray, drawn: np.ndarray, disturbance: np.ndarray) -> Change:
    """The change with all its doubt: the record's noise, the model's own, and each output's slow `disturbance`.

    `drawn`, (draws, outputs, 1 + inputs), is what the estimates would be if a draw were the plant.
    """
    own = np.mean(drawn**2, axis=0)
    own[:, 1:] *= np.maximum(1 + estimates[:, 1:], 1) ** 2  # a larger gain has a larger error
    own[:, 0] += disturbance
    return Change(estimates, np.sqrt(np.einsum("yii->yi", covariances) + own))


def discrete_change(ensemble: Ensemble, record: Record, residuals: np.ndarray) -> Change:
    """From the one-step `residuals`, (N, outputs), of `record`. Unlike a simulation's errors, they hold in a loop."""
    estimate, mean = ensemble.estimate, ensemble.mean
    filters, (outputs, inputs) = noise_filters(estimate.equations), mean.b.shape[2:]
    assert record.y is not None
    # The prediction is linear in B and κ, so each regressor is that of a model with nothing else, on outputs of 0.
    b = mean.b * np.eye(1 + inputs, inputs, k=-1)[:, None, None]
    constant = np.eye(1 + inputs, 1) - b.sum(axis=1) @ estimate.input_mean
    parts = Models(np.repeat(mean.a, 1 + inputs, axis=0), b, constant, mean.first)
    silent = replace(record, y=record.y * 0.0, starts=tuple(0 * start for start in record.starts))
    regressors = joined(run(whitened(parts, filters), silent, 1))

    errors = residuals.copy()
    errors[: min(mean.order + filters.shape[1] - 1, len(errors) // 4)] = np.nan  # these look back to before a change
    fits = [regress(errors[:, k], regressors[..., k].T) for k in range(outputs)]
    rows, covariances = (np.array(part) for part in zip(*fits, strict=True))
    estimates = np.einsum("yit,ty->yi", rows, np.nan_to_num(errors))

    draws = ensemble.draws(len(record.u) * outputs)
    draws = draws[:: max(len(draws) // FEWEST_DRAWS, 1)]
    a, b, constant = (np.concatenate([getattr(mean, name), getattr(draws, name)]) for name in ("a", "b", "constant"))
    drawn, start = np.zeros((len(draws), outputs, 1 + inputs)), 0
    for block in run(whitened(Models(a, b, constant, mean.first), filters), record, 1):
        drawn += np.einsum(
            "yit,dty->dyi", rows[..., start : start + block.shape[1]], block[1:] - block[0], optimize=True
        )
        start += block.shape[1]

    # So far the shift is that of κ. An integrator turns it into a rate, and A(q) into a level.
    counts = ensemble.integrators
    level = np.linalg.pinv(ensemble.differenced.a[0].sum(axis=0)) / estimate.dt ** counts[:, None]
    estimates[:, 0], drawn[..., 0] = level @ estimates[:, 0], drawn[..., 0] @ level.T
    covariances[:, 0, 0] = level**2 @ covariances[:, 0, 0]
    slow = np.array([one.disturbance * (not one.integrators) for one in estimate.equations])
    return combined(estimates, covariances, drawn, slow)
