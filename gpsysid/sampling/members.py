"""One member of the average as a target for the chains, given its noise model and delays, which Gibbs steps move."""

from __future__ import annotations

import math
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import special
from torch.distributions import Distribution

from gpsysid.estimate import Belief
from gpsysid.families.component import Component, nuisances
from gpsysid.families.kernel import KernelComponent, open_delays
from gpsysid.fitting.average import compressed
from gpsysid.inference import delays
from gpsysid.inference.laplace import MEMBER
from gpsysid.model.objective import Objective
from gpsysid.model.prior import COARSE
from gpsysid.numerics.solution import Singular
from gpsysid.numerics.whitening import Whitener
from gpsysid.sampling.noise import FilterStep, NoiseState, tails_step
from gpsysid.sampling.target import Target

#: Past this many rows, the noise model is held and a rational member stays linearised. Their doubt falls with the
#: number of rows, and the cost of a draw would grow with it.
LONG = 5000


class State(NamedTuple):
    """Where one chain is. `delay` counts among the member's rival delays."""

    position: np.ndarray
    noise: NoiseState
    delay: int


class Drawn(NamedTuple):
    """The coefficients given a state.

    Attributes:
        table: Their mean, and then draws, (m, 1 + k).
        residuals: Of the first draw, on each record's rows.
        scaled: Those of its coefficients whose prior is N(0, σ²).
    """

    table: np.ndarray
    residuals: list[np.ndarray]
    scaled: np.ndarray


def objective_for(component: Component) -> Objective:
    """A component's evidence on all its rows, with σ² a hyperparameter like the rest."""
    statistics = component.solution.statistics
    if isinstance(component, KernelComponent):
        return component.candidate.structure.objective(regularized=True, profile=False).on(statistics)
    return Objective(statistics, [], basis=component.solution.factors, profile=False)


class Member(Target):
    """A component whose coefficients are Gaussian given its hyperparameters.

    Args:
        freedom: The degrees of freedom that Student-t noise starts from.

    Attributes:
        start: A point near the mode.
        filter_step: None where the noise filter is not sampled.
        heavy: Whether Student-t weights and degrees of freedom are sampled.
    """

    accuracy = COARSE

    def __init__(self, component: Component, noise_prior: Distribution | None, freedom: float) -> None:
        super().__init__(objective_for(component), noise_prior)
        self.component, self.design = component, component.design
        design, short = self.design, component.solution.statistics.rows <= LONG and self.design.noise.likelihood
        # In a closed loop the design has columns of its own for the doubt about the filter.
        coloured = short and design.noise.colour.order and design.lagged_noise is None
        self.filter_step, self.heavy = FilterStep(design) if coloured else None, short and design.weights is not None
        weights = design.weights and tuple(one[times] for one, times in zip(design.weights, design.times, strict=True))
        self.noise, self._whiteners = NoiseState(design.noise, freedom, weights), design.whiteners
        self.start, self._rivals = np.log([component.noise_variance]), [(self.evidence.priors, 1, 0.0)]
        if isinstance(component, KernelComponent):
            candidate = component.candidate
            self.start = candidate.evaluation.point
            self._rivals += [
                (structure.priors, stride, found.value - candidate.value)
                for term in (open_delays(candidate) if candidate.structure.options.average else ())
                for structure, found, stride in delays.neighbours(candidate, term)
            ]
        # Flatter than the odds at the tuned values, since other hyperparameters favour other delays.
        self._chances = special.softmax([math.log(stride) - rise / 3 for _, stride, rise in self._rivals])
        self.delay = int(self._chances.argmax())
        self.evidence = self.evidence.on(self.evidence.statistics, self._rivals[self.delay][0])

    @property
    def plain(self) -> bool:
        """Whether there is nothing to sample but the hyperparameters."""
        return not (self.filter_step or self.heavy or len(self._rivals) > 1 or self.component.widening != 1)

    def at(self, state: State) -> Self:
        """Given the noise model and the delay of `state`."""
        moved = self._delayed(state.delay)
        return (
            moved._under(state.noise, state.noise.whiteners(self.design)) if self.filter_step or self.heavy else moved
        )

    def _delayed(self, delay: int) -> Self:
        other = copy(self)
        other.delay, other.evidence = delay, self.evidence.on(self.evidence.statistics, self._rivals[delay][0])
        return other

    def _under(self, noise: NoiseState, whiteners: list[Whitener]) -> Self:
        other = copy(self)
        other.noise, other._whiteners = noise, whiteners
        other._whiten()
        return other

    def _whiten(self) -> None:
        design, before = self.design.under(self.noise.noise), self.evidence.statistics
        vars(design).update(whiteners=self._whiteners)
        self.evidence = self.evidence.on(design.statistics(precise=before.root is not None).to(before.gram.device))

    def draw(self, position: np.ndarray, count: int, rng: np.random.Generator) -> Drawn:
        """`count` draws of θ, at least one."""
        point = self.point(position)
        evaluation = self.evidence.evaluate(point, MEMBER) or self.evidence.evaluate(point, self.accuracy)
        assert evaluation is not None  # a chain has been there
        solution, deviation = evaluation.solution, math.sqrt(evaluation.noise_variance)
        normals = rng.normal(0, deviation, (len(solution.lower), 1 + count))
        normals[:, 0] = 0
        scatter = solution.spread(torch.from_numpy(normals).to(solution.lower.device))
        table, residuals, scaled = (solution.mean[:, None] + scatter).cpu().numpy(), [], [np.zeros(0)]
        if self.filter_step or self.heavy:
            betas = nuisances(table[:, 1:2], solution.statistics)
            for rows, mean, one in zip(self.design.tables, betas, solution.statistics.nuisances, strict=True):
                beta = mean[:, 0] + one.root @ rng.normal(0, deviation, len(mean))
                residuals.append(rows @ np.concatenate([-beta, -table[:, 1], [1.0]]))
                scaled.append(beta[one.flat :])
        return Drawn(table, residuals, np.concatenate(scaled))

    def noise_step(
        self, position: np.ndarray, value: float, drawn: Drawn, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray, float]:
        """The member under a new noise model, the position, whose σ² may move with that, and its density's `value`."""
        if not (self.filter_step or self.heavy):
            return self, position, value
        member, moved = self._noise_step(position, drawn, rng)
        here = None if member is self else member.density(moved, slope=False)
        return (self, position, value) if here is None else (member, moved, here.value)

    def delay_step(self, position: np.ndarray, value: float, rng: np.random.Generator) -> tuple[Self, float]:
        """The member after a Metropolis–Hastings step on its delays, and the `value` of its density at `position`."""
        if len(self._rivals) > 1 and (delay := int(rng.choice(len(self._chances), p=self._chances))) != self.delay:
            rival = self._delayed(delay)
            before, after = (math.log(self._rivals[k][1] / self._chances[k]) for k in (self.delay, delay))
            there = rival.density(position, slope=False)
            if there is not None and -rng.exponential() < (value - there.value) / 2 + after - before:
                return rival, there.value
        return self, value

    def _noise_step(self, position: np.ndarray, drawn: Drawn, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        point, noise, whiteners, moved = self.point(position), self.noise, self._whiteners, position
        variance, squares = math.exp(point[0]), float(drawn.scaled @ drawn.scaled)

        def log_prior(log_variance: float) -> float:
            own = self.prior.log_density(np.append(log_variance, point[1:]))[0]
            return own - (len(drawn.scaled) * log_variance + squares * math.exp(-log_variance)) / 2

        if self.filter_step:
            noise, whiteners = self.filter_step(noise, whiteners, drawn.residuals, variance, rng)
        if self.heavy:
            free = bool(self.prior.moving[0])
            noise, variance = tails_step(
                self.design, noise, drawn.residuals, variance, log_prior if free else None, rng
            )
            whiteners = noise.whiteners(self.design)
            if free:
                moved = np.append(self.position(np.append(math.log(variance), point[1:]))[0], position[1:])
        try:
            return self if noise is self.noise else self._under(noise, whiteners), moved
        except (Singular, np.linalg.LinAlgError):
            return self, position

    def noise_values(self) -> dict[str, float]:
        """What is sampled of the noise model, by name."""
        reflections = self.noise.noise.colour.reflections.tolist() if self.filter_step else []
        found = {f"noise_reflection[{k}]": value for k, value in enumerate(reflections, 1)}
        return found | ({"noise_freedom": self.noise.freedom} if self.heavy else {})

    def believed(self, mean: np.ndarray, draws: np.ndarray) -> tuple[Component, Belief]:
        """The component, and the belief over its θ, from the `mean` of the chains' tables and their `draws`, (k, m)."""
        moments = compressed(np.column_stack([mean, (draws - mean).T / math.sqrt(len(draws))]))
        return self.component, Belief(mean, moments[:, 1:], draws)
