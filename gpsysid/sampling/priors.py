"""The prior of the hyperparameters as a density over their coordinates, Jacobians included.

A search can take a registered prior as it stands, as a penalty. A sampler cannot: the prior is a density over the
hyperparameter v, and the chain moves its coordinate x, whose density is p(v) |dv/dx|.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from gpsysid.errors import OptionError
from gpsysid.model.bounds import generic_point, narrowed, supports
from gpsysid.model.objective import NOISE, Objective
from gpsysid.model.prior import KernelPrior

#: The default prior of log(σ² / mean square of y) is normal, with this mean and standard deviation.
NOISE_PRIOR = (-2.0, 5.0)


@dataclass(frozen=True, eq=False)
class Registered:
    """A user's prior on a value whose entries each depend on one coordinate.

    Attributes:
        read: From a point to that value, and the tensors whose entries are the coordinates `part`.
        owned: The coordinate behind each entry of the value.
        direct: Whether the value is the hyperparameter itself, and not some function of it.
    """

    distribution: Distribution
    read: Callable[[np.ndarray], tuple[Tensor, list[Tensor]]]
    part: slice
    owned: np.ndarray
    direct: bool

    def log_density(self, point: np.ndarray, moving: np.ndarray) -> tuple[float, np.ndarray]:
        """Of the coordinates, and its gradient over `part`. Only those that are `moving` have a Jacobian."""
        with torch.enable_grad():
            value, leaves = self.read(point)
            if not supports(self.distribution, value):
                return -math.inf, np.zeros(len(point))[self.part]
            slopes = _gradient(value.sum(), leaves)[self.owned[moving[self.owned]] - self.part.start]
            total = self.distribution.log_prob(value).sum() + slopes.abs().log().sum()
            gradient = _gradient(total, leaves).detach().numpy() if total.requires_grad else np.zeros(1)
        return float(total.detach()), gradient


class Hyperprior:
    """The joint prior of an objective's free hyperparameters: the registered priors, and defaults for the rest.

    Attributes:
        moving: Whether each coordinate is sampled, and not fixed or a follower of another.
        mean, precision: Of the normal default of each coordinate, less log σ² where it is `relative`.
        noise: The coordinate of σ², with the bounds that its prior leaves it.
    """

    def __init__(self, objective: Objective, noise_prior: Distribution | None = None) -> None:
        self.moving = objective.free & (objective.leaders == np.arange(len(objective.free)))
        found = [] if noise_prior is None else [_noise(noise_prior, bool(self.moving[0]))]
        for block, part in zip(objective.priors, objective.parts, strict=True):
            found += _registered(block, part) if block.kernel.has_priors else []
        # A shared hyperparameter takes its prior once, from the block that leads.
        self.registered = [one for one in found if self.moving[one.owned].any()]

        self.mean, self.precision = (array.copy() for array in objective.default_prior)
        if self.moving[0]:
            statistics = objective.statistics
            self.mean[0] = math.log(statistics.energy / statistics.rows) + NOISE_PRIOR[0]
            self.precision[0] = NOISE_PRIOR[1] ** -2
        self.relative = objective.scales * [one.logarithmic for one in objective.coordinates]
        self.noise = NOISE
        if noise_prior is not None:
            (self.noise,) = narrowed([NOISE], noise_prior, lambda point: _noise_value(point)[0])
        for one in self.registered:
            self.precision[one.owned] = 0

    def log_density(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Up to a constant, and its gradient. Fixed coordinates may be infinite."""
        gap = np.where(self.precision, self.mean + self.relative * point[0] - point, 0)
        gradient = self.precision * gap
        value = -float(gradient @ gap) / 2
        gradient[0] -= gradient @ self.relative
        for one in self.registered:
            density, slope = one.log_density(point, self.moving)
            value += density
            gradient[one.part] += slope
        return value, gradient


@dataclass(frozen=True)
class _KernelValue:
    """Reads the value under one of a block's priors. It holds no tensor of its own, so that it survives pickling."""

    block: KernelPrior
    part: slice
    number: int

    def __call__(self, point: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        return self.block.own.prior_value(self.number, point[self.part]), list(self.block.own.leaves)


def _noise_value(point: np.ndarray) -> tuple[Tensor, list[Tensor]]:
    leaf = torch.tensor(point[0], dtype=torch.float64, requires_grad=True)
    return leaf.exp(), [leaf]


def _noise(distribution: Distribution, free: bool) -> Registered:
    if not isinstance(distribution, Distribution) or (distribution.batch_shape + distribution.event_shape).numel() > 1:
        raise OptionError(
            "noise_prior must be a GPyTorch prior or torch distribution over one number, the noise variance, "
            f"such as LogNormalPrior(-2.0, 1.0); got {distribution!r}."
        )
    if not free:
        raise OptionError(f"{NOISE.name} is held fixed, so noise_prior would do nothing. Give one of the two.")
    return Registered(distribution, _noise_value, slice(0, 1), np.array([0]), direct=True)


def _registered(block: KernelPrior, part: slice) -> list[Registered]:
    found = []
    probe = np.concatenate([np.zeros(part.start), generic_point(part.stop - part.start)])
    values = np.array([one.value(x).real for one, x in zip(block.kernel.coordinates, probe[part], strict=True)])
    for number, (name, _, distribution, _, _) in enumerate(block.own.module.named_priors()):
        read = _KernelValue(block, part, number)
        with torch.enable_grad():
            value, leaves = read(probe)
            depends = np.array([_gradient(entry, leaves).detach().numpy() != 0 for entry in value.flatten()])
        if not depends.any():
            continue
        if (depends.sum(0) > 1).any() or (depends.sum(1) != 1).any():
            raise OptionError(
                f"The prior {name} is on a function of several hyperparameters, which does not give each of them a "
                "distribution to sample from. Register a prior on each hyperparameter."
            )
        owned = depends.argmax(1)
        direct = np.allclose(value.detach().flatten().numpy(), values[owned], rtol=1e-12, atol=0)
        found.append(Registered(distribution, read, part, owned + part.start, direct))
    return found


def _gradient(value: Tensor, leaves: list[Tensor]) -> Tensor:
    parts = torch.autograd.grad(value, leaves, create_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])
