"""The prior and the evidence as one part of a Pyro model that the user writes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.distributions import AffineTransform, ComposeTransform, Distribution, Transform, biject_to, constraints

from gpsysid.arguments import usage
from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.fitting.fit import assemble
from gpsysid.model.bounds import Coordinate
from gpsysid.model.objective import Objective
from gpsysid.posterior.posterior import Posterior
from gpsysid.sampling.coefficients import COEFFICIENT_DRAWS, condition, pool, thin
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.sample import described, objective_of, settle
from gpsysid.sampling.target import Target


class PyroModel:
    """A Pyro model of one output, with the impulse response integrated out. Call it inside a model of your own.

    Args:
        data: One experiment, or a list of them.
        name: Goes before each site's name, as in "plant.decay", so that one model can hold several plants.
        **options: The model, as for `fit`. What is left on "auto" is settled by empirical Bayes, once.

    Attributes:
        names: The hyperparameters that are not fixed.
        start: Site to value at the posterior's mode under `sample`'s priors, for `init_to_value`.
    """

    @usage("gs.PyroModel(gs.Data(u, y), name)")
    def __init__(self, data: Data | Sequence[Data], name: str = "", **options: Any) -> None:
        self._signals, selections = settle(data, options)
        if len(selections) > 1:
            raise DataError("A PyroModel has one output. Make one for each, from a Data with that output alone.")
        self._selection, self._prefix = selections[0], f"{name}." if name else ""
        self._target = Target(objective_of(self._selection))
        objective = self._target.evidence
        self._index = {objective.names[index]: int(index) for index in self._target.sampled}
        self.names = tuple(self._index)
        with alone():
            mode = objective.values(self._target.point(self._target.laplace(self._selection.best.evaluation.point)[0]))
        self.start = {self._prefix + key: torch.tensor(mode[key], dtype=torch.float64) for key in self.names}

    def __call__(self, hyperparameters: Mapping[str, Any] | None = None) -> dict[str, Tensor]:
        """Add log p(y | hyperparameters) to the model, and return the hyperparameters.

        Those given, in the data's units, are taken as they are. Each of the rest becomes a sample site, under the
        prior registered on the kernel or else the default.
        """
        given = dict(hyperparameters or {})
        if unknown := given.keys() - self._index.keys():
            raise OptionError(f"There is no free hyperparameter {unknown.pop()!r}. They are {', '.join(self.names)}.")
        objective, values = self._target.evidence, {}
        point = list(torch.from_numpy(objective.origin).unbind())
        for key, index in self._index.items():  # σ² comes first, and the scales' default prior depends on it
            value = given[key] if key in given else pyro.sample(self._prefix + key, self._prior(key, point[0]))
            values[key] = torch.as_tensor(value, dtype=torch.float64)
            if values[key].numel() != 1:
                raise OptionError(f"{key} must be one number; got shape {tuple(values[key].shape)}. Loop over plates.")
            point[index] = _locate(objective.coordinates[index], values[key].reshape(()))
        pyro.factor(self._prefix + "evidence", _Evidence.apply(torch.stack(point), objective))
        return values

    def _prior(self, key: str, log_noise: Tensor) -> Any:
        prior, index = self._target.prior, self._index[key]
        coordinate = self._target.evidence.coordinates[index]
        for one in prior.registered:
            if index in one.owned:
                if not one.direct or len(one.owned) > 1:
                    raise OptionError(f"The kernel's prior is not on {key} alone. Sample {key} yourself, and pass it.")
                return _Truncated(one.distribution, coordinate)
        mean = float(prior.mean[index]) + float(prior.relative[index]) * log_noise
        normal = dist.Normal(mean, float(prior.precision[index]) ** -0.5, validate_args=False)
        return _Bounded(normal, _transform(coordinate), _support(coordinate))

    def posterior(self, samples: Mapping[str, Any], seed: int = 0) -> Posterior:
        """The posterior of the impulse response, mixed over draws such as `MCMC.get_samples()` gives.

        Each hyperparameter is looked up under its site's name, and then under its own.
        """
        objective, columns = self._target.evidence, {}
        for key, index in self._index.items():
            values = samples.get(self._prefix + key, samples.get(key))
            if values is None:
                raise OptionError(f"The samples hold no {self._prefix + key!r}. Add its draws under that name.")
            values = torch.as_tensor(values, dtype=torch.float64).detach().flatten()
            columns[index] = _locate(objective.coordinates[index], values).numpy()
        count = max(map(len, columns.values()))
        if not all(len(one) in (1, count) and len(one) and np.isfinite(one).all() for one in columns.values()):
            raise OptionError("Each hyperparameter needs one value or as many draws as the rest, inside its bounds.")
        points = np.tile(objective.origin, (count, 1))
        for index, column in columns.items():
            points[:, index] = column
        points = np.apply_along_axis(objective.conform, 1, points)
        members = [(objective, point) for point in thin(points, 1)]
        belief, noise_variance = pool([condition(members, math.ceil(COEFFICIENT_DRAWS / len(members)), seed)])
        medians, line = objective.values(np.median(points, axis=0)), f"{count:,} draws from a Pyro model"
        equation = self._selection.equation(belief, self._selection.best.exact(), noise_variance)
        equation = described(replace(equation, hyperparameters=medians), self._selection, line)
        return Posterior(assemble(self._signals, [self._selection], [equation]))


class _Evidence(torch.autograd.Function):
    """log p(y | point), with the objective's closed-form gradient; −∞ outside the bounds."""

    @staticmethod
    def forward(ctx: Any, point: Tensor, objective: Objective) -> Tensor:
        place = objective.conform(point.detach().numpy())
        with alone():
            found = objective.evaluate(place) if np.isfinite(place[objective.free]).all() else None
            gradient = np.zeros(len(place))
            if found is not None and ctx.needs_input_grad[0]:
                np.add.at(gradient, objective.leaders[objective.free], -found.gradient[objective.free] / 2)
        ctx.gradient = torch.from_numpy(gradient)
        return point.new_tensor(-math.inf if found is None else -found.deviance / 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor, None]:
        return weight * ctx.gradient, None


class _Bounded(dist.TransformedDistribution):
    """A transformed normal that knows its support, which torch loses behind an affine transform."""

    def __init__(self, normal: dist.Normal, transform: Transform, support: constraints.Constraint) -> None:
        super().__init__(normal, [transform], validate_args=False)
        self._support = support

    @property
    def support(self) -> constraints.Constraint:
        return self._support


class _Truncated(dist.TorchDistribution):
    """A registered prior on the bounds of its hyperparameter, where NUTS meets no wall. It is not renormalised."""

    def __init__(self, prior: Distribution, coordinate: Coordinate) -> None:
        self._prior, self._coordinate = prior, coordinate
        super().__init__(validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return _support(self._coordinate)

    def log_prob(self, value: Tensor) -> Tensor:
        inside = _locate(self._coordinate, value).isfinite()
        safe = torch.where(inside, value, self._coordinate.value(0.0).real)
        return torch.where(inside, self._prior.log_prob(safe).reshape(value.shape), -math.inf)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """By inverting the distribution function on a grid of the coordinate, which serves for any prior."""
        transform, x = _transform(self._coordinate), torch.linspace(-6, 6, 20_001, dtype=torch.float64).sinh()
        values = transform(x)
        mass = self.log_prob(values) + transform.log_abs_det_jacobian(x, values) + x.hypot(x.new_ones(())).log()
        return values[dist.Categorical(logits=mass).sample(sample_shape)]


def _support(coordinate: Coordinate) -> constraints.Constraint:
    lower, upper = coordinate.lower, coordinate.upper
    if math.isinf(upper):
        return constraints.real if math.isinf(lower) else constraints.greater_than(lower)
    return constraints.less_than(upper) if math.isinf(lower) else constraints.interval(lower, upper)


def _transform(coordinate: Coordinate) -> Transform:
    """`Coordinate.value` as a torch transform."""
    transform = biject_to(_support(coordinate))
    falling = math.isinf(coordinate.lower) and math.isfinite(coordinate.upper)
    return ComposeTransform([AffineTransform(0.0, -1.0), transform]) if falling else transform


def _locate(coordinate: Coordinate, value: Tensor) -> Tensor:
    """`Coordinate.locate`, differentiably; NaN outside the bounds, where torch's inverse would clamp."""
    inside = (value > coordinate.lower) & (value < coordinate.upper)
    return torch.where(inside, _transform(coordinate).inv(value), math.nan)
