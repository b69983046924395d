"""The free hyperparameters of a target as Pyro sample sites, under the priors that `sample` gives them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import AffineTransform, ComposeTransform, Distribution, Transform, biject_to, constraints

from gpsysid.errors import OptionError
from gpsysid.model.bounds import Coordinate
from gpsysid.sampling.target import Target


def free_names(target: Target) -> dict[str, int]:
    """The coordinate of each hyperparameter that is sampled. σ² comes first, as the scales' priors depend on it."""
    return {target.evidence.names[index]: int(index) for index in target.sampled}


def sampled(
    targets: Sequence[Target], batched: bool, prefix: str, given: Mapping[str, Any] | None
) -> tuple[dict[str, Tensor], Tensor]:
    """The hyperparameters, those not `given` from sites; and their points, (..., coordinates).

    The `targets` have the same hyperparameters. If `batched`, the last batch dimension runs over them.
    """
    given, names, objective = dict(given or {}), free_names(targets[0]), targets[0].evidence
    if unknown := given.keys() - names.keys():
        raise OptionError(f"There is no free hyperparameter {unknown.pop()!r}. They are {', '.join(names)}.")

    def stacked(arrays: list[np.ndarray]) -> list[Tensor]:
        return list(torch.from_numpy(np.array(arrays if batched else arrays[0])).unbind(-1))

    point, means = stacked([one.evidence.origin for one in targets]), stacked([one.prior.mean for one in targets])
    values = {}
    for key, index in names.items():
        if key not in given:
            given[key] = pyro.sample(prefix + key, _prior(targets[0], key, index, means[index], point[0]))
        values[key] = torch.as_tensor(given[key], dtype=torch.float64)
        if batched and values[key].shape[-1:] not in ((), (1,), (len(targets),)):
            shape = tuple(values[key].shape)
            raise OptionError(f"{key} must be one number, or one for each of {len(targets)} subjects; got {shape}.")
        point[index] = locate(objective.coordinates[index], values[key])
    return values, torch.stack(torch.broadcast_tensors(*point), -1)


def _prior(target: Target, key: str, index: int, mean: Tensor, log_noise: Tensor) -> Any:
    prior, coordinate = target.prior, target.evidence.coordinates[index]
    for one in prior.registered:
        if index in one.owned:
            if not one.direct or len(one.owned) > 1:
                raise OptionError(f"The kernel's prior is not on {key} alone. Sample {key} yourself, and pass it.")
            return _Truncated(one.distribution, coordinate)
    centre = mean + log_noise if prior.relative[index] else mean
    normal = dist.Normal(centre, float(prior.precision[index]) ** -0.5, validate_args=False)
    return _Bounded(normal, _transform(coordinate), _support(coordinate))


class _Bounded(dist.TransformedDistribution):
    """A transformed normal that knows its support, which torch loses behind an affine transform."""

    def __init__(self, normal: dist.Normal, transform: Transform, support: constraints.Constraint) -> None:
        super().__init__(normal, [transform], validate_args=False)
        self._support = support

    def expand(self, batch_shape: Any, _instance: Any = None) -> _Bounded:
        return _Bounded(self.base_dist.expand(batch_shape), self.transforms[0], self._support)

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
        inside = locate(self._coordinate, value).isfinite()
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


def locate(coordinate: Coordinate, value: Tensor) -> Tensor:
    """`Coordinate.locate`, differentiably; NaN outside the bounds, where torch's inverse would clamp."""
    inside = (value > coordinate.lower) & (value < coordinate.upper)
    return torch.where(inside, _transform(coordinate).inv(value), math.nan)
