"""The cost of the hyperparameters, with its gradient. `fit` minimises it and `sample` draws from it.

A *point* holds every hyperparameter's coordinate, with log σ² first. A search moves it along `directions`, which
leave out the fixed hyperparameters and move shared ones together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from torch import Tensor

from gpsysid.errors import OptionError
from gpsysid.model.bounds import Coordinate
from gpsysid.model.prior import SEARCH, Accuracy, KernelPrior
from gpsysid.numerics import progress
from gpsysid.numerics.factors import Factor
from gpsysid.numerics.solution import Singular, Solution
from gpsysid.numerics.statistics import Statistics
from gpsysid.numerics.threads import suit_threads

NOISE = Coordinate("noise_variance", 0.0, math.inf)

#: A cost on the scale of −2 log p, and a way to its gradient over each factor.
Scored = tuple[float, Callable[[], Sequence[np.ndarray | Tensor]]]

#: A rival of the evidence. It depends on K / σ² alone.
Criterion = Callable[[Solution], Scored]

#: The default priors, all normal on the coordinates: (mean, standard deviation). The scale's is on log(λ var u / σ²),
#: which has no unit.
SCALE_PRIOR = (0.0, 6.0)
SHAPE_PRIORS = {"decay": (2.5, 2.5), "correlation": (2.5, 2.5), "frequency": (-2.0, 2.0)}
OTHER_SPREAD = 3.0


class Objective:
    """−2 log p(y | η), or another criterion, for a regression under blocks of prior.

    Args:
        fixed: Hyperparameters to hold, by name, in the data's units.
        ties: Groups of names that share one value. Each maps a name to the amount by which its coordinate is shifted.
        basis: Further factors, which are not tuned: a bias space, or a low-order model.
        regularized: Adds −2 log of the default prior of each free kernel hyperparameter that has no prior of its own.

    Attributes:
        origin: A point that holds the fixed values.
        directions: (coordinates, free), of zeros and ones.
        profiled: Whether σ² is solved for in closed form, and so is not among the directions.
    """

    def __init__(
        self,
        statistics: Statistics,
        priors: Sequence[KernelPrior],
        *,
        fixed: Mapping[str, float] | None = None,
        ties: Sequence[Mapping[str, float]] = (),
        basis: Sequence[Factor] = (),
        criterion: Criterion | None = None,
        regularized: bool = False,
        profile: bool = True,
    ) -> None:
        self.statistics, self.priors, self.basis = statistics, priors, basis
        self.criterion, self.regularized = criterion, regularized
        self.coordinates = [NOISE, *(one for prior in priors for one in prior.kernel.coordinates)]
        self.names = [NOISE.name, *(prior.prefix + one.name for prior in priors for one in prior.kernel.coordinates)]
        self.parts = [slice(*pair) for pair in pairwise(accumulate((len(p.kernel.start) for p in priors), initial=1))]
        self.scales = np.array([one.scale for one in self.coordinates], dtype=float)
        self.origin = np.concatenate([[0.0], *(prior.kernel.start for prior in priors)])
        self.has_priors = any(prior.kernel.has_priors for prior in priors)

        self.free = np.array([not one.frozen for one in self.coordinates])
        for name, value in (fixed or {}).items():
            index = self._index(name)
            self.origin[index], self.free[index] = _locate(self.coordinates[index], name, value), False
        self.leaders, self.shifts = np.arange(len(self.names)), np.zeros(len(self.names))
        for tie in ties:
            members = [self._index(name) for name in tie]
            leader = next((index for index in members if not self.free[index]), members[0])
            for index, shift in zip(members, tie.values(), strict=True):
                if self.free[index]:
                    self.leaders[index], self.shifts[index] = leader, shift - tie[self.names[leader]]
        self.free = self.free[self.leaders]
        self.origin = self.origin[self.leaders] + self.shifts

        scaled = zip(self.coordinates, self.free, self.origin, strict=True)
        self.profiled = bool(
            profile
            and self.free[0]
            and criterion is None
            and not self.has_priors
            and all(one.logarithmic and (free or at == -math.inf) for one, free, at in scaled if one.scale)
        )
        moving = self.free & (self.leaders == np.arange(len(self.names)))
        moving[0] &= not self.profiled
        self.directions = (self.leaders[:, None] == np.flatnonzero(moving)).astype(float)

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The start and count of each of `basis`, and then of each of `priors`."""
        return [(one.start, one.count) for one in self.basis] + [(one.start, one.count) for one in self.priors]

    def _index(self, name: str) -> int:
        if name not in self.names:
            raise OptionError(f"This model has no hyperparameter {name!r}. It has {', '.join(self.names)}.")
        return self.names.index(name)

    def on(self, statistics: Statistics, priors: Sequence[KernelPrior] | None = None) -> Objective:
        """The same hyperparameters and kernels, on other statistics or other coefficients."""
        other = copy(self)
        other.statistics, other.priors = statistics, priors or self.priors
        return other

    def likelihood(self) -> Objective:
        """−2 log p(y | η) alone, with no other criterion and no priors on η."""
        other = copy(self)
        other.criterion, other.regularized, other.has_priors = None, False, False
        return other

    def conform(self, point: np.ndarray) -> np.ndarray:
        """`point` with its fixed coordinates put back and its shared ones made to agree."""
        return np.where(self.free, point[self.leaders] + self.shifts, self.origin)

    def values(self, point: np.ndarray) -> dict[str, float]:
        """The hyperparameters at `point`, in the data's units."""
        values = [one.value(at).real for one, at in zip(self.coordinates, point.tolist(), strict=True)]
        return dict(zip(self.names[1:] + self.names[:1], values[1:] + values[:1], strict=True))

    @cached_property
    def default_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and precision of each coordinate's default prior; a scale's is for its coordinate less log σ².

        The precision is zero for σ², for what is fixed or follows another, and for what has a prior of its own.
        """
        mean, precision = self.origin.copy(), np.zeros(len(self.origin))
        for prior, part in zip(self.priors, self.parts, strict=True):
            own = prior.prior_owners.sum(0)
            for k, one in enumerate(prior.kernel.coordinates):
                index = part.start + k
                if one.scale and one.logarithmic:
                    centre, spread = SCALE_PRIOR[0] - math.log(prior.level), SCALE_PRIOR[1]
                elif one.scale or math.isinf(one.upper - one.lower):
                    centre, spread = mean[index], OTHER_SPREAD
                else:
                    centre, spread = SHAPE_PRIORS.get(one.name.rpartition(".")[2], (0.0, OTHER_SPREAD))
                applies = self.free[index] and self.leaders[index] == index and not own[k]
                mean[index], precision[index] = (centre, spread**-2) if applies else (0.0, 0.0)
        return mean, precision

    def penalty(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """−2 log prior at `point`, and its gradient: the registered priors, and the defaults if `regularized`."""
        value, gradient = 0.0, np.zeros(len(point))
        leading = self.free & (self.leaders == np.arange(len(point)))  # a shared hyperparameter's prior counts once
        if self.regularized:
            mean, precision = self.default_prior
            relative = self.scales * [one.logarithmic for one in self.coordinates]
            gap = np.where(precision > 0, point - relative * point[0] - mean, 0)
            gradient = 2 * precision * gap
            gradient[0] = -gradient @ relative
            value = float(precision @ gap**2 - np.log(precision[precision > 0] / (2 * math.pi)).sum())
        for prior, part in zip(self.priors, self.parts, strict=True):
            if prior.kernel.has_priors:
                density, slope = prior.log_prior(point[part], leading[part])
                value -= 2 * density
                gradient[part] -= 2 * slope
        return value, gradient

    def evaluate(self, point: np.ndarray, accuracy: Accuracy = SEARCH) -> Evaluation | None:
        """The cost at `point`, or None where float64 cannot hold it."""
        progress.tick()
        try:
            evaluation = Evaluation(self, point, accuracy)
        except (Singular, OverflowError, FloatingPointError):
            return None
        return evaluation if math.isfinite(evaluation.value) else None

    def move(self, evaluation: Evaluation, step: np.ndarray) -> Evaluation | None:
        """The cost one `step` along the `directions` from an earlier evaluation."""
        return self.evaluate(evaluation.point + self.directions @ step, evaluation.accuracy)


class Evaluation:
    """An objective at one point. Where σ² is profiled, `point` has been moved to the best σ² at the same K / σ².

    Attributes:
        value: The cost, priors included.
        deviance: −2 log p(y | η).
    """

    def __init__(self, objective: Objective, point: np.ndarray, accuracy: Accuracy) -> None:
        self.objective, self.accuracy = objective, accuracy
        self.built = [
            prior.build(point[part], point[0], objective.statistics, accuracy)
            for prior, part in zip(objective.priors, objective.parts, strict=True)
        ]
        factors = [*(one.factor for one in self.built), *objective.basis]
        suit_threads(sum(factor.size for factor in factors))
        self.solution = Solution(objective.statistics, factors)
        if objective.profiled:
            shift = math.log(self.solution.residual / self.solution.rows) - point[0]
            point = point + shift * objective.scales
            point[0] += shift
        self.point = point
        self.noise_variance = math.exp(point[0])
        self.value = self.deviance = self.solution.deviance(self.noise_variance)
        self._backward, self._prior_gradient = None, None
        if objective.criterion is not None:
            self.value, self._backward = objective.criterion(self.solution)
        elif objective.regularized or objective.has_priors:
            penalty, self._prior_gradient = objective.penalty(point)
            self.value += penalty

    @cached_property
    def gradient(self) -> np.ndarray:
        """Of `value` over every coordinate."""
        objective, solution = self.objective, self.solution
        gradient = np.zeros(len(self.point))
        by_factor = None if self._backward is None else self._backward()
        for k, (prior, part, built) in enumerate(zip(objective.priors, objective.parts, self.built, strict=True)):
            one = solution.deviance_gradient(k, self.noise_variance) if by_factor is None else by_factor[k]
            gradient[part] = prior.pull_back(built, one)
            # Raising σ² at a fixed K lowers K / σ².
            gradient[0] -= one[0] / 2 if built.covariance is None else _inner(one, built.covariance)
        if by_factor is None:
            gradient[0] += solution.rows - solution.residual / self.noise_variance
        solution.shed()
        return gradient if self._prior_gradient is None else gradient + self._prior_gradient

    @cached_property
    def slope(self) -> np.ndarray:
        """Of `value` along the objective's directions."""
        return self.gradient @ self.objective.directions


def _inner(gradient: np.ndarray | Tensor, covariance: Tensor) -> float:
    assert isinstance(gradient, Tensor)
    return float((gradient.cpu() * covariance.detach()[: len(gradient), : len(gradient)]).sum())


def _locate(coordinate: Coordinate, name: str, value: float) -> float:
    try:
        value = float(value)
    except (TypeError, ValueError):
        raise OptionError(f"The hyperparameter {name} must be a number; got {value!r}.") from None
    if not (coordinate.lower <= value <= coordinate.upper and math.isfinite(value)) or (
        coordinate is NOISE and not value
    ):
        raise OptionError(f"{name} must lie between {coordinate.lower:g} and {coordinate.upper:g}; got {value:g}.")
    return coordinate.locate(value)
