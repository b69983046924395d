"""One input's path to one output, as a feedback loop sees it: on a grid of frequencies, for many draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpsysid.posterior import polynomials
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.grids import Grid, differenced_draws


@dataclass(frozen=True, eq=False)
class Plants:
    """G for the mean model, in row 0, and for the draws after it.

    Attributes:
        angles: In radians a sample, rising from near 0 to π.
        response: G, (models, angles).
        denominator: det A(q), with the output's integrators, (models or 1, angles).
    """

    angles: np.ndarray
    response: np.ndarray
    denominator: np.ndarray

    @classmethod
    def of(cls, ensemble: Ensemble, row: int, column: int) -> Plants:
        """From the input `column` to the output `row`. Feedback may stabilise an unstable draw, so those count."""
        grid, count = Grid.resolving(ensemble), int(ensemble.integrators[row])
        draws = differenced_draws(ensemble, 30 * len(grid) * ensemble.mean.a.shape[2] ** 2, everything=True)
        mean, rows = ensemble.differenced, slice(None) if draws.order else slice(row, row + 1)
        b = np.concatenate([one.b[:, :, rows, column : column + 1] for one in (mean, draws)])
        values, denominator = grid.evaluate(b, mean.first), np.ones((1, len(grid)))
        if draws.order:
            a = grid.evaluate(np.concatenate([mean.a, draws.a]))
            values = polynomials.left_divide(a, values)[:, :, row, None]
            denominator = a[..., 0, 0] if a.shape[2] == 1 else np.linalg.det(a)
        difference = (-np.expm1(-1j * grid.angles)) ** count
        return cls(grid.angles, values[..., 0, 0] * (1 / difference), denominator * difference)

    def take(self, models: np.ndarray | slice, points: np.ndarray | slice = slice(None)) -> Plants:
        """Some of the models, at some of the angles."""
        denominator = self.denominator[models] if len(self.denominator) > 1 else self.denominator
        return Plants(self.angles[points], self.response[models][:, points], denominator[:, points])

    def stable(self, difference: np.ndarray, controller_denominator: np.ndarray | float = 1.0) -> np.ndarray:
        """Whether each closed loop is stable, (models,), from its return `difference` 1 + L, (models, angles).

        Times the plant's and the controller's denominators, 1 + L is the characteristic polynomial in q⁻¹. By the
        argument principle its roots are all stable when its phase at π is what it was at 0.
        """
        values = difference * (self.denominator * controller_denominator)
        values *= np.sign(values[:, :1].real)
        above = values.imag > 0
        model, point = np.nonzero(above[:, 1:-1] != above[:, :-2])
        left, right = values[model, point], values[model, point + 1]
        # A chord passes the negative real axis where its turn about the origin disagrees with its direction.
        turn = np.sign((left.conj() * right).imag)
        windings = np.bincount(model, turn * ((turn > 0) == above[model, point]), len(values))
        return (windings == 0) & (values[:, -1].real > 0) & (values[:, 0].real > np.abs(values[:, 0].imag))
