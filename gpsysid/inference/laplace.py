"""Laplace's approximation over a kernel's hyperparameters, and the posterior averaged over them and over delays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpsysid.estimate import Belief
from gpsysid.inference.candidate import Candidate
from gpsysid.model.belief import Mixture, conditional
from gpsysid.model.objective import Evaluation
from gpsysid.model.prior import Accuracy

#: For a member of the average: far below its own uncertainty.
MEMBER = Accuracy(1e-4, 2e-2, unseen=True)

#: Hyperparameter uncertainty takes three factorisations a hyperparameter, and is left out when their number times
#: the size cubed passes this. So many coefficients pin the hyperparameters down well.
_AFFORDABLE = 6e9

#: The Hessian of −2 log p is at least that of the widest default prior.
_FLATTEST = 2 / 6**2


@dataclass(frozen=True, eq=False)
class Laplace:
    """A tuned candidate with a normal approximation to the posterior of its hyperparameters."""

    candidate: Candidate

    @cached_property
    def _affordable(self) -> bool:
        evaluation = self.candidate.evaluation
        return len(evaluation.slope) * len(evaluation.solution.lower) ** 3 < _AFFORDABLE

    @cached_property
    def axes(self) -> np.ndarray:
        """Columns of one standard deviation each, along the objective's directions."""
        return laplace_axes(self.candidate.evaluation, self.candidate.descent.inverse_hessian, self._affordable)

    @cached_property
    def cost(self) -> float:
        """−2 log p(y), with the hyperparameters integrated out."""
        return self.candidate.value - 2 * log_volume(self.axes)

    def belief(self, rivals: Sequence[tuple[float, Evaluation]]) -> Belief:
        """The moments of θ over a quadrature rule in the hyperparameters, and over `rivals` with their odds."""
        evaluation, mixture = self.candidate.evaluation, Mixture()
        points, weights = quadrature(evaluation, self.axes) if self._affordable else ([evaluation.point], [1.0])
        parts = [
            (weight / sum(weights), evaluation.objective, point) for point, weight in zip(points, weights, strict=True)
        ]
        parts += [(odds, one.objective, one.point) for odds, one in rivals]
        least = 0.01 * max(weight for weight, *_ in parts)
        for weight, objective, point in parts:
            if weight >= least and (one := objective.evaluate(point, MEMBER)):
                mixture.add(weight, one.solution.mean, one.solution.covariance, one.noise_variance)
        return mixture.belief() if mixture.weight else conditional(evaluation)


def laplace_axes(evaluation: Evaluation, inverse_hessian: np.ndarray, measure: bool = True) -> np.ndarray:
    """One standard deviation a column, from the Hessian by differences; failing that, from `inverse_hessian`."""
    values, vectors = np.linalg.eigh(inverse_hessian)
    values = 1 / np.maximum(values, 1e-12)
    if measure and len(values):
        moved = [evaluation.objective.move(evaluation, step) for step in 0.02 * np.eye(len(values))]
        if all(moved):
            hessian = np.array([(one.slope - evaluation.slope) / 0.02 for one in moved if one])
            values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return vectors * np.sqrt(2 / np.maximum(values, _FLATTEST))


def log_volume(axes: np.ndarray) -> float:
    """Of the hyperparameters' posterior: what turns the log evidence at its peak into the log of its integral."""
    return float(np.log(2 * math.pi * (axes**2).sum(0)).sum()) / 2


def quadrature(evaluation: Evaluation, axes: np.ndarray) -> tuple[list[np.ndarray], list[float]]:
    """The unscented rule around a minimum, reweighted by how far the cost is from quadratic at each point."""
    radius = math.sqrt(min(len(axes) + 1, 4))
    points, weights = [evaluation.point], [2.0]
    for step in np.hstack([axes, -axes]).T * radius:
        found = evaluation.objective.move(evaluation, step)
        if found is not None and found.value < evaluation.value + 20:
            points.append(found.point)
            weights.append(math.exp(min((radius**2 + evaluation.value - found.value) / 2, 2.0)))
    return points, weights
