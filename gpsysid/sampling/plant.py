"""One record's part in a Pyro model: its evidence, its draws, and its posterior, around any prior mean."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.fitting.fit import assemble
from gpsysid.model.belief import conditional
from gpsysid.model.design import Design
from gpsysid.model.likelihood import less
from gpsysid.model.objective import Objective
from gpsysid.numerics.autoregression import WHITE
from gpsysid.posterior.posterior import Posterior
from gpsysid.sampling.coefficients import COEFFICIENT_DRAWS, condition, pool, thin
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.predictive import Draw, Replica, as_equation, on_lags
from gpsysid.sampling.prior_draws import coefficients
from gpsysid.sampling.sample import described, objective_of, settle
from gpsysid.sampling.target import Target


class Plant:
    """The best kernel of one output. `mode` is the point where its posterior peaks, under a prior mean of zero."""

    def __init__(self, data: Data | Sequence[Data], options: Mapping[str, Any]) -> None:
        if options.get("known"):
            raise OptionError("A PyroModel takes no known=. State it in your own Pyro model, or use gs.sample.")
        self.signals, selections = settle(data, options)
        if len(selections) > 1:
            raise DataError("A PyroModel has one output. Make one for each, from a Data with that output alone.")
        self.selection, self.regression = selections[0], selections[0].best.regression
        self.target = Target(objective_of(self.selection))
        with alone():
            self.mode = self.target.point(self.target.laplace(self.selection.best.evaluation.point)[0])

    def around(self, mean: np.ndarray) -> Objective:
        """The evidence where θ has this prior `mean`."""
        objective = self.target.evidence
        return objective.on(less(objective.statistics, objective.statistics.gram.new_tensor(mean)))

    @cached_property
    def _replicas(self) -> list[Replica]:
        exact, regression = self.selection.best.exact(), self.regression
        fitted = replace(self.selection, findings=[]).equation(conditional(exact), exact, exact.noise_variance)
        equation = as_equation(regression, described(fitted, self.selection, ""), fitted.integrators)
        mean = on_lags(regression, exact.solution.mean.cpu().numpy()[None])[0]
        equation = replace(equation, belief=replace(equation.belief, mean=mean))
        return [Replica(self.signals, record, 0, equation) for record in range(len(self.signals.records))]

    def draw(self, point: np.ndarray, mean: np.ndarray, fitted: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients on every lag, from the posterior if `fitted` and else the prior; and an output for them."""
        point, rng, regression = self.target.evidence.conform(point), np.random.default_rng(seed), self.regression
        with alone():
            if fitted:
                theta = condition([(self.around(mean), point)], 1, seed + 1, mean[None])[0].draws
            else:
                theta = mean[None] + coefficients(self.target.evidence, point, rng)
            assert theta is not None
            colour = regression.noise.colour if isinstance(regression, Design) else WHITE
            draw = Draw(on_lags(regression, theta)[0], math.exp(point[0]), colour)
            outputs = [np.full(length, np.nan) for length in self.signals.lengths]
            for y, replica in zip(outputs, self._replicas, strict=True):
                y[replica.times] = replica.replicated(draw, rng)
        return draw.theta[: sum(term.count for term in regression.terms)], np.concatenate(outputs)

    def posterior(self, points: np.ndarray, means: np.ndarray, seed: int) -> Posterior:
        """Mixed over draws of the `points`, (k, coordinates), and of the prior `means`, (k, m)."""
        objective, selection = self.target.evidence, replace(self.selection, findings=list(self.selection.findings))
        points, kept = np.apply_along_axis(objective.conform, 1, points), thin(np.arange(len(points)), 1)
        members = ((self.around(means[k]), points[k]) for k in kept)
        belief, variance = pool([condition(members, math.ceil(COEFFICIENT_DRAWS / len(kept)), seed, means[kept])])
        equation = selection.equation(belief, selection.best.exact(), variance)
        equation = replace(equation, hyperparameters=objective.values(np.median(points, axis=0)))
        line = f"{len(points):,} draws from a Pyro model"
        return Posterior(assemble(self.signals, [selection], [described(equation, selection, line)]))


class Evidence(torch.autograd.Function):
    """log p(y | point, mean) of each of k plants, with closed-form gradients; −∞ outside the bounds."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, means: Tensor, plants: Sequence[Plant]) -> Tensor:
        values, by_points, by_means = np.full(len(plants), -math.inf), np.zeros(points.shape), np.zeros(means.shape)
        with alone():
            for k, (point, mean) in enumerate(zip(points.detach().numpy(), means.detach().numpy(), strict=True)):
                objective = plants[k].around(mean)
                place, free = objective.conform(point), objective.free
                usable = np.isfinite(place[free]).all() and np.isfinite(mean).all()
                if (found := objective.evaluate(place) if usable else None) is None:
                    continue
                values[k] = -found.deviance / 2
                if ctx.needs_input_grad[0]:
                    np.add.at(by_points[k], objective.leaders[free], -found.gradient[free] / 2)
                if ctx.needs_input_grad[1]:
                    gram = objective.statistics.gram[:-1]
                    score = gram[:, -1] - gram[:, :-1] @ found.solution.mean
                    by_means[k] = score.cpu().numpy() / found.noise_variance
        ctx.gradients = torch.from_numpy(by_points), torch.from_numpy(by_means)
        return torch.from_numpy(values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, Tensor, None]:
        return weights[:, None] * ctx.gradients[0], weights[:, None] * ctx.gradients[1], None
