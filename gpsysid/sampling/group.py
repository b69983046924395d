"""The response that several subjects scatter around, as a Gaussian process in a Pyro model.

Its coefficients are g = Lx with K = LLᵀ and x ~ N(0, I). Neither g nor x suits a sampler: the data pins some directions
down and leaves others to the prior, and which ones depends on K. With Λ and b the subjects' information and score, at
a first guess of their scatter, the site is

    z = Uᵀx − U⁻¹Lᵀb,      UUᵀ = I + LᵀΛL.

Its prior is the exact image of x's, so the model is unchanged, and its posterior is close to N(0, I) whatever K is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gpsysid.inference.candidate import tune
from gpsysid.inference.options import parse_kernels
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.sampling import sites
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.plant import Plant
from gpsysid.sampling.target import Target

#: Added to the correlation matrix, which a smooth kernel leaves singular in float64.
_JITTER = 1e-9

#: The guesses of a subject's scatter, as shares of the prior variance of its own fit.
_SHARES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)


class GroupResponse:
    """A kernel's process on the lags of some plants. Call it inside a model, outside their plate.

    Attributes:
        names: The kernel's free hyperparameters.
        start: Site to value, from a fit to all the plants' rows at once, for `init_to_value`.
    """

    def __init__(self, plants: Sequence[Plant], name: str, kernel: Any) -> None:
        first, self._name = plants[0].selection.best.structure, name
        inputs = len(first.regression.signals.inputs)
        kernels = parse_kernels(kernel, inputs) or parse_kernels("ss", inputs)
        assert kernels is not None
        options = replace(first.options, hyperparameters={}, noise_variance=None, basis=None, average=True)
        total = reduce(add, (replace(one.target.evidence.statistics, root=None) for one in plants))
        structure = replace(first, statistics=total, kernels=kernels, options=options)
        with alone():
            pooled = tune(structure).evaluation
            # σ² is no part of this process, and serves only as the unit of the scale's default prior.
            unit = replace(structure, options=replace(options, noise_variance=pooled.noise_variance))
            self._target = Target(unit.objective(regularized=True, profile=False))
            self._information, self._score = _information(plants, pooled.solution.mean.cpu().numpy())
        self.names, values = tuple(sites.free_names(self._target)), pooled.objective.values(pooled.point)
        self.start = {f"{name}.{key}": torch.tensor(values[key], dtype=torch.float64) for key in self.names}
        self.start[f"{name}.z"] = torch.zeros_like(self._score)

    def __call__(self, hyperparameters: Mapping[str, Any] | None = None) -> Tensor:
        """A draw of the response, (..., coefficients), which is also recorded as a site under the group's name.

        Hyperparameters that are not given, in the data's units, become sample sites.
        """
        points = sites.sampled([self._target], False, f"{self._name}.", hyperparameters)[1]
        each = [_Covariance.apply(one, self._target.evidence) for one in points.reshape(-1, points.shape[-1])]
        covariance = torch.stack(each).reshape(*points.shape[:-1], *each[0].shape)
        variance, identity = covariance.diagonal(dim1=-2, dim2=-1), torch.eye(len(self._score), dtype=torch.float64)
        deviation = (variance + 1e-30 * variance.amax(-1, keepdim=True)).sqrt()[..., None]
        root = deviation * torch.linalg.cholesky_ex(covariance / deviation / deviation.mT + _JITTER * identity)[0]
        precision = identity + root.mT @ self._information @ root
        upper = torch.linalg.cholesky_ex(precision.flip(-2, -1))[0].flip(-2, -1)
        centre = torch.linalg.solve_triangular(upper, root.mT @ self._score[:, None], upper=True)[..., 0]
        z = pyro.sample(f"{self._name}.z", dist.MultivariateNormal(-centre, scale_tril=upper.mT, validate_args=False))
        x = torch.linalg.solve_triangular(upper.mT, (z + centre)[..., None], upper=False)
        return pyro.deterministic(self._name, (root @ x)[..., 0], event_dim=1)


def _information(plants: Sequence[Plant], mean: np.ndarray) -> tuple[Tensor, Tensor]:
    """Λ and b, under the scatter around `mean` that makes the plants' records the most probable."""
    objectives = [one.around(mean) for one in plants]

    def fits(share: float) -> list[Evaluation | None]:
        pairs = zip(objectives, plants, strict=True)
        return [one.evaluate(one.conform(plant.mode + math.log(share) * one.scales)) for one, plant in pairs]

    best = min(map(fits, _SHARES), key=lambda each: sum(math.inf if one is None else one.deviance for one in each))
    information, score = torch.zeros(len(mean), len(mean), dtype=torch.float64), torch.zeros(len(mean)).double()
    for one in filter(None, best):
        own, pull = (part.cpu() / one.noise_variance for part in one.solution.projected(slice(0, len(mean))))
        information, score = information + own, score + pull + own @ torch.from_numpy(mean)
    return information, score


class _Covariance(torch.autograd.Function):
    """K at a point, in the data's units, (m, m)."""

    @staticmethod
    def forward(ctx: Any, point: Tensor, objective: Objective) -> Tensor:
        ctx.objective, ctx.place = objective, objective.conform(point.detach().numpy())
        pairs = zip(objective.priors, objective.parts, strict=True)
        with alone():
            return torch.block_diag(*(prior.covariance(ctx.place[part], prior.count) for prior, part in pairs))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, None]:
        objective, gradient = ctx.objective, np.zeros(len(ctx.place))
        for prior, part in zip(objective.priors, objective.parts, strict=True):
            rows = slice(prior.start, prior.start + prior.count)
            with alone(), torch.enable_grad():  # built again, since the module may have been set to other points
                slope = prior._differentiate(prior.covariance(ctx.place[part], prior.count), weights[rows, rows])
            np.add.at(gradient, objective.leaders[part], slope * objective.free[part])
        return torch.from_numpy(gradient), None
