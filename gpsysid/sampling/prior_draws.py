"""Draws from the prior of one kernel: its hyperparameters, and the coefficients given them."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import numpy as np
import torch

from gpsysid.model.objective import Objective
from gpsysid.model.regression import Regression
from gpsysid.numerics.factors import DenseFactor
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.sampler import Settings, crew_for, joined, nuts_chains, seed_from, traced
from gpsysid.sampling.target import Target
from gpsysid.sampling.trace import Trace


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior of `target`, on `regression`; `start` is a point that it allows."""

    target: Target
    regression: Regression
    start: np.ndarray

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Trace, np.ndarray, np.ndarray]:
        """The hyperparameters as one chain; σ², (count,); and θ, (count, m).

        NUTS draws them, since a registered prior may be on any monotone function of a hyperparameter.
        """
        target, settings = copy(self.target), Settings(1, count, 90, seed_from(rng), workers=1, progress=False)
        vars(target).update(deviance=lambda position, *_, **__: (0.0, np.zeros(len(position))))
        with crew_for(settings, [(target, settings)]) as crew:
            kept = nuts_chains(target, self.start, settings, rng, crew)
        points = np.apply_along_axis(target.point, 1, joined(kept, "positions")[0])
        with alone():
            theta = np.array([coefficients(target.evidence, point, rng) for point in points])
        return traced(target, kept, settings.warmup)[0], np.exp(points[:, 0]), theta


def coefficients(objective: Objective, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw of θ from the kernels at `point`, (m,). Basis responses, whose prior is flat, get nothing."""
    theta = np.zeros(len(objective.statistics.gram) - 1)
    for prior, part in zip(objective.priors, objective.parts, strict=True):
        with torch.no_grad():
            root = DenseFactor.from_covariance(0, prior.covariance(point[part], prior.count), check=False).root.numpy()
        theta[prior.start : prior.start + prior.count] = root @ rng.standard_normal(root.shape[1])
    return theta
