"""Natural frequencies and damping ratios, from poles fitted to the frequency response under its uncertainty.

Every channel is taken as d + Σₖ rₖ / (z − pₖ), with the poles in common. On the DFT grid of n lags that also holds for
a response that is cut off while it still rings, since z⁻ⁿ = 1 there and the cut only scales each rₖ by 1 − pₖⁿ.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft, linalg, special

from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.grids import as_real, differenced_draws, first_clear, informative
from gpsysid.posterior.models import Models
from gpsysid.posterior.spread import block_rows

if TYPE_CHECKING:
    import pandas as pd

#: A pair of poles with more damping has next to no peak. It is no mode, and may only stand in for several lags.
_MOST_DAMPING = 0.5

_MOST_POLES = 60

#: The most frequencies that are fitted.
_POINTS = 1000

COLUMNS = [f"{name}{end}" for name in ("frequency", "damping") for end in ("", "_lower", "_upper")] + ["probability"]


@dataclass(frozen=True, eq=False)
class _Spectra:
    """The response at the points `z` of the unit circle, without each channel's dead time.

    Attributes:
        mean: (channels, points).
        errors: Draws less the mean, (draws, channels, points).
        weights: One over their deviation, (channels, points).
    """

    z: np.ndarray
    mean: np.ndarray
    errors: np.ndarray
    weights: np.ndarray


def modes(ensemble: Ensemble, level: float, freedom: float) -> pd.DataFrame:
    """The table of `Posterior.modes`. `freedom` is the fit's degrees of freedom."""
    import pandas as pd

    spectra = _spectra(ensemble)
    # A posterior with more freedom has more places in which noise can look like a mode.
    looks, poles, rows = max(freedom / 2, 1.0), _search(spectra), []
    while len(poles):
        poles, draws, chances = _assess(spectra, poles)
        probabilities = chances**looks
        if probabilities.min() > 0.5:
            rows = [_row(*one, level) for one in zip(poles, draws.T, probabilities, strict=True) if one[0].imag]
            break
        poles = np.delete(poles, probabilities.argmin())
    table = pd.DataFrame(np.reshape(rows, (-1, len(COLUMNS))), columns=COLUMNS)
    table[COLUMNS[:3]] /= 2 * np.pi * ensemble.estimate.dt
    return table[table["probability"] > 0.5].sort_values("frequency", ignore_index=True)


def _row(pole: complex, draws: np.ndarray, probability: float, level: float) -> list[float]:
    s = np.log(np.r_[pole, draws])
    frequency, damping = np.abs(s), -s.real / np.abs(s)
    limits = np.quantile([frequency[1:], damping[1:]], [(1 - level) / 2, (1 + level) / 2], axis=1)
    resonant = float(np.mean(np.abs(damping[1:]) < _MOST_DAMPING))
    return [frequency[0], *limits[:, 0], damping[0], *limits[:, 1], probability * resonant]


def _spectra(ensemble: Ensemble) -> _Spectra:
    model, draws = ensemble.differenced, differenced_draws(ensemble, 125_000)
    lags, recursive = model.b.shape[1], model.order > 0
    starts = first_clear(model.b[0], draws.b[:50].std(axis=0)) % lags
    if recursive:  # A⁻¹B is exact on any grid
        size = fft.next_fast_len(max(512, min(ensemble.length, 32_768), 2 * lags), real=True)
    else:
        size = int(lags - starts.max())

    def transform(models: Models, bins: np.ndarray | slice) -> np.ndarray:
        if recursive:
            angles = 2 * np.pi * fft.rfftfreq(size)[bins]
            values = joined(models.frequency(angles)) * np.exp(1j * angles[:, None, None] * (starts + model.first))
            return values.reshape(len(models), len(angles), -1).swapaxes(1, 2)
        windows = (models.b[:, start : start + size, row, column] for (row, column), start in np.ndenumerate(starts))
        return np.stack([fft.rfft(window)[:, bins] for window in windows], axis=1)

    mean = transform(model, slice(None))[0]
    floor = 1e-5 * np.abs(mean).max(axis=1, keepdims=True) + 1e-150
    rough = np.abs(transform(draws[:16], slice(None)) - mean).mean(axis=0) + floor
    bins = informative(2 * np.pi * fft.rfftfreq(size), mean.T, rough.T, _POINTS) if size > 3 else np.arange(1)
    errors = np.concatenate([transform(draws[rows], bins) for rows in block_rows(len(draws), size)]) - mean[:, bins]
    deviation = np.sqrt(np.mean(np.abs(errors) ** 2, axis=0))
    return _Spectra(np.exp(2j * np.pi * bins / size), mean[:, bins], errors, 1 / np.hypot(deviation, floor))


def _basis(z: np.ndarray, poles: np.ndarray) -> np.ndarray:
    """Functions with real coefficients, (points, 1 + order): 1, one for each pole, and one more for each pair."""
    pairs = poles.imag > 0
    own, mirrored = 1 / (z[:, None] - poles), 1 / (z[:, None] - poles.conj())
    return np.hstack([np.ones((len(z), 1)), own + mirrored * pairs, 1j * (own - mirrored)[:, pairs]])


class _Fit:
    """The best residues for given `poles`, each of which stands for its conjugate too."""

    def __init__(self, spectra: _Spectra, poles: np.ndarray) -> None:
        self.spectra, self.poles, self.basis = spectra, poles, _basis(spectra.z, poles)
        self.q, self.r = np.linalg.qr(as_real(spectra.weights[..., None] * self.basis))
        target = as_real((spectra.weights * spectra.mean)[..., None])
        self.coefficients = np.linalg.pinv(self.r, 1e-13) @ (self.q.mT @ target)
        self.errors = self.outside(target)
        self.cost = float(np.square(self.errors).sum())

    def outside(self, values: np.ndarray) -> np.ndarray:
        """The part of weighted `values`, (channels, 2·points, k), that residues cannot explain."""
        return values - self.q @ (self.q.mT @ values)

    def relocated(self) -> np.ndarray:
        """The next poles by vector fitting: the zeros of the σ(z) for which σG is best fitted on these poles."""
        spectra, count, pairs = self.spectra, len(self.poles), np.flatnonzero(self.poles.imag > 0)
        columns = self.outside(as_real((spectra.weights * spectra.mean)[..., None] * self.basis[:, 1:]))
        sigma = _solve(columns.reshape(-1, columns.shape[2]), -self.errors.reshape(-1, 1))[:, 0]
        seconds = count + np.arange(len(pairs))
        matrix = np.diag(np.r_[self.poles.real, self.poles.real[pairs]])
        matrix[pairs, seconds], matrix[seconds, pairs] = self.poles.imag[pairs], -self.poles.imag[pairs]
        matrix[:count] -= np.where(self.poles.imag > 0, 2.0, 1.0)[:, None] * sigma
        poles = np.linalg.eigvals(matrix).astype(complex)
        return poles[poles.imag >= 0]

    def residues(self, coefficients: np.ndarray) -> np.ndarray:
        """Complex, (channels, poles, k), from real `coefficients`, (channels, 1 + order, k)."""
        residues = coefficients[:, 1 : 1 + len(self.poles)].astype(complex)
        residues[:, self.poles.imag > 0] += 1j * coefficients[:, 1 + len(self.poles) :]
        return residues

    def slopes(self) -> np.ndarray:
        """Of the weighted response over the poles' real parts and then imaginary parts, (channels, 2·points, order)."""
        z, pairs = self.spectra.z[:, None], self.poles.imag > 0
        residues = self.residues(self.coefficients).mT
        own, mirrored = residues / (z - self.poles) ** 2, residues.conj() / (z - self.poles.conj()) ** 2
        slopes = np.concatenate([own + mirrored * pairs, 1j * (own - mirrored)[..., pairs]], axis=2)
        return as_real(self.spectra.weights[..., None] * slopes)

    def step(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gauss–Newton's move for each of weighted `errors`, (channels, 2·points, k): poles, and residues."""
        slopes = self.slopes()
        moves = _solve(self.outside(slopes).reshape(-1, slopes.shape[2]), errors.reshape(-1, errors.shape[2]))
        coefficients = np.linalg.pinv(self.r, 1e-13) @ (self.q.mT @ errors - self.q.mT @ slopes @ moves)
        return self.residues(np.vstack([moves[:1], moves])[None])[0], self.residues(coefficients)


def _solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Least squares, on columns of one size."""
    sizes = np.linalg.norm(matrix, axis=0) + 1e-300
    q, r = linalg.qr(matrix / sizes, mode="economic", check_finite=False)
    return np.linalg.pinv(r, 1e-11) @ (q.T @ right) / sizes[:, None]


def _search(spectra: _Spectra) -> np.ndarray:
    """Add a pair of poles where the error is largest, and move them all, until the error is well inside the band."""
    points = len(spectra.z)
    fit, stalled = _Fit(spectra, np.zeros(0, dtype=complex)), 0
    while fit.basis.shape[1] < min(_MOST_POLES, points - 2) and stalled < 3:
        errors = np.square(fit.errors[..., 0]).reshape(-1, 2, points).sum(axis=1)
        if errors.max() < 2:
            break
        angle = np.clip(np.angle(spectra.z[errors.sum(axis=0).argmax()]), np.angle(spectra.z[1]) / 2, 3.1)
        best = trial = _Fit(spectra, np.r_[fit.poles, np.exp(angle * (1j - 0.05))])
        for _ in range(5):
            before, trial = trial.cost, _Fit(spectra, trial.relocated())
            best = min(best, trial, key=lambda one: one.cost)
            if abs(trial.cost - before) < 0.02 * before:
                break
        fit, stalled = best, (stalled + 1) * (best.cost > 0.9 * fit.cost)
    return fit.poles


def _assess(spectra: _Spectra, poles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The poles refined; their draws, (draws, poles); and for each the chance that noise would give a smaller one."""
    fit = _Fit(spectra, poles)
    for _ in range(8):
        move = fit.step(fit.errors)[0][:, 0]
        moved = (fit.poles + share * move for share in (1.0, 0.3, 0.1))
        trials = (_Fit(spectra, one) for one in moved if ((one.imag > 0) == (poles.imag > 0)).all())
        before, fit = fit.cost, next((one for one in trials if one.cost < fit.cost), fit)
        if fit.cost > 0.99 * before:
            break
    moves, changes = fit.step(as_real((spectra.weights * spectra.errors).transpose(1, 2, 0)))
    # Each channel's residue is tested along its own direction, and the clearest channel counts.
    residues = fit.residues(fit.coefficients)
    along = (changes * np.exp(-1j * np.angle(residues))).real
    scores = np.abs(residues[..., 0]) ** 2 / np.maximum(np.mean(along**2, axis=2), 1e-300)
    chances = special.chdtr(np.where(poles.imag > 0, 2, 1), scores.max(axis=0)) ** len(scores)
    return fit.poles, (fit.poles[:, None] + moves).T, chances
