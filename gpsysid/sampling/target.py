"""The posterior of the hyperparameters over unbounded positions, and its Laplace approximation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from torch.distributions import Distribution

from gpsysid.errors import OptionError
from gpsysid.model.bounds import Coordinate
from gpsysid.model.objective import NOISE, Objective
from gpsysid.model.prior import SEARCH
from gpsysid.numerics.descent import descend
from gpsysid.sampling.priors import Hyperprior

#: No direction of the Laplace approximation has a larger standard deviation. The default priors are about this wide.
_WIDEST = 4.0


class Density(NamedTuple):
    """−2 log p(position | y) up to a constant, and its gradient."""

    position: np.ndarray
    value: float
    slope: np.ndarray


class Target:
    """What the chains sample.

    A *position* has one entry for each of the objective's directions. It is the coordinate itself, except for σ² under
    a prior with bounds, such as a uniform one: a chain would hit those as walls, so they go to infinity.

    Args:
        objective: Of the evidence, with σ² among its directions unless it is fixed.
        noise_prior: Over σ², in place of the default.

    Attributes:
        evidence: The objective without its priors.
        sampled: The coordinate of each entry of a position.
        walls: Whether the density ends at a boundary, so that meeting one is no divergence.
    """

    walls, accuracy = False, SEARCH

    def __init__(self, objective: Objective, noise_prior: Distribution | None = None) -> None:
        assert objective.criterion is None and not objective.profiled
        self.prior = Hyperprior(objective, noise_prior)
        self.evidence = objective.likelihood()
        self.sampled = np.flatnonzero(self.prior.moving)
        if not len(self.sampled):
            raise OptionError("Every hyperparameter is fixed, so there is nothing to sample. Use fit, or free one.")
        self._noise = None if self.prior.noise == NOISE else self.prior.noise

    def point(self, position: np.ndarray) -> np.ndarray:
        """The objective's point at a position."""
        point = self.evidence.origin.copy()
        point[self.sampled] = position[: len(self.sampled)]
        if self._noise:
            point[0] = NOISE.locate(self._noise.value(position[0]).real)
        return self.evidence.conform(point)

    def position(self, point: np.ndarray) -> np.ndarray:
        """The position of `point`; of a point nearby where that lies on a bound, as a plain search may leave it."""
        position = point[self.sampled]
        if self._noise:
            position[0] = np.clip(self._noise.approach(math.exp(position[0])), -30, 30)
        centre = (self.prior.mean + self.prior.relative * point[0])[self.sampled]
        return np.where(np.isfinite(position), position, centre)

    def density(self, position: np.ndarray, *, slope: bool = True) -> Density | None:
        """None where the posterior is zero, or float64 cannot hold it. Without `slope`, that is not to be used."""
        if not np.abs(position).max() < 700:
            return None
        point = self.point(position)
        log_prior, gradient = self.prior.log_density(point)
        found = self.deviance(position, point, slope=slope) if math.isfinite(log_prior) else None
        if found is None:
            return None
        value, slopes = found[0] - 2 * log_prior, found[1]
        slopes[: len(self.sampled)] -= 2 * gradient @ self.evidence.directions
        if self._noise:  # the Jacobian of log σ² over its position
            stretch, by_stretch = _stretch(self._noise, position[0])
            value -= 2 * (stretch - point[0])
            slopes[0] = (slopes[0] + 2) * math.exp(min(stretch - point[0], 700)) - 2 * by_stretch
        return Density(position, value, slopes) if math.isfinite(value + slopes.sum()) else None

    def deviance(self, position: np.ndarray, point: np.ndarray, *, slope: bool) -> tuple[float, np.ndarray] | None:
        """−2 log p(y | point), and its gradient along the objective's directions."""
        try:
            evaluation = self.evidence.evaluate(point, self.accuracy)
        except OptionError:  # far out, rounding can make a sound kernel indefinite, which must not end the run
            return None
        if evaluation is None:
            return None
        return evaluation.value, evaluation.slope if slope else np.zeros(len(position))

    def laplace(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mode nearest to `point`, and a root of the covariance that the curvature there gives."""
        start = self.density(self.position(point))
        if start is None:
            raise OptionError(
                "The posterior is zero at the empirical-Bayes hyperparameters, so the chains have nowhere to start. "
                "Check that each prior is in the data's units."
            )
        root = self._root(start)
        mode = descend(
            lambda at, step: self.density(at.position + step), start, root @ root.T / 2, tolerance=1e-3
        ).trial
        return mode.position, self._root(mode)

    def _root(self, at: Density) -> np.ndarray:
        step = 0.01
        hessian = np.zeros((len(at.position),) * 2)
        for k, shift in enumerate(step * np.eye(len(hessian))):
            sides = [self.density(at.position + shift), self.density(at.position - shift)]
            ahead, behind = (at if side is None else side for side in sides)
            hessian[k] = (ahead.slope - behind.slope) / (2 * step * max(2 - sides.count(None), 1))
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        # The symmetric root has no arbitrary signs, so a change of units leaves the draws as they are.
        return vectors / np.sqrt(np.maximum(np.abs(values), _WIDEST**-2)) @ vectors.T


def _stretch(coordinate: Coordinate, x: float) -> tuple[float, float]:
    """log dv/dx of the hyperparameter v at the coordinate x, and its derivative."""
    below, above = math.isfinite(coordinate.lower), math.isfinite(coordinate.upper)
    if below and above:
        width = math.log(coordinate.upper - coordinate.lower)
        return width - abs(x) - 2 * math.log1p(math.exp(-abs(x))), -math.tanh(x / 2)
    return (below - above) * x, below - above
