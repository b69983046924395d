"""What the chains learn about the posterior's shape, pooled over all of them.

Pyro's own warm-up tunes each chain alone and takes hundreds of draws to settle; cut short, it leaves steps so small
that an effective draw costs three times as much.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

#: A Gaussian of unit variance mixes best near this step: three of them then cross it.
_LONGEST_STEP = 1.1

#: Divergences cut the step by this factor at a time, down to `_SHORTEST` of what the acceptance rate asks for.
_CUT, _SHORTEST = 0.75, 0.15

#: The Laplace approximation counts for this many warm-up draws.
_LAPLACE_WEIGHT = 10

#: A jump's proposal keeps at most this many warm-up draws, and gives this share to a Student-t of these degrees.
_CENTRES, _WIDE_SHARE, _FREEDOM = 400, 0.3, 3

#: The share of jumps that go far along one coordinate, and their scale there, which is about a default prior's.
_PLATEAU_SHARE, _PLATEAU_WIDTH = 0.15, 2.0


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive draws of one chain.

    Attributes:
        positions: (draws, sampled hyperparameters), as are the `gradients` of −`log_density` there.
        steps: Leapfrog steps that each draw took.
        acceptance: The mean over the draws' trajectories.
    """

    positions: np.ndarray
    gradients: np.ndarray
    log_density: np.ndarray
    steps: np.ndarray
    diverging: np.ndarray
    acceptance: float


class Proposal:
    """A rough copy of the posterior, made from warm-up `positions`: a kernel density estimate with heavy tails added.

    Weak data leaves a posterior with a cliff on one side and a long tail on the other. Steps short enough for the
    cliff crawl along the tail, so NUTS draws alternate with Metropolis jumps to independent proposals.
    """

    def __init__(self, positions: np.ndarray, floor: np.ndarray) -> None:
        count, size = positions.shape
        self.mean = positions.mean(0)
        gaps = positions - self.mean
        self.root = np.linalg.cholesky((gaps.T @ gaps + size * floor @ floor.T) / (count + size))
        self.inverse = np.linalg.inv(self.root)
        self.centres = gaps[:: math.ceil(count / _CENTRES)] @ self.inverse.T
        self.width = len(self.centres) ** (-1 / (size + 4))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal(len(self.mean))
        if rng.random() < _WIDE_SHARE:
            return self.mean + self.root @ z / math.sqrt(rng.chisquare(_FREEDOM) / _FREEDOM)
        return self.mean + self.root @ (self.centres[rng.integers(len(self.centres))] + self.width * z)

    @cached_property
    def _weights(self) -> tuple[float, float]:
        """The logarithms of the two parts' shares and normalising constants."""
        half = len(self.mean) / 2
        wide = math.lgamma(_FREEDOM / 2 + half) - math.lgamma(_FREEDOM / 2) - half * math.log(_FREEDOM * math.pi)
        near = -half * math.log(2 * math.pi * self.width**2) - math.log(len(self.centres))
        return wide + math.log(_WIDE_SHARE), near + math.log(1 - _WIDE_SHARE)

    def log_density(self, position: np.ndarray) -> float:
        """Up to a constant."""
        z = self.inverse @ (position - self.mean)
        gaps = self.centres - z
        near = np.exp(np.einsum("ij,ij->i", gaps, gaps) / (-2 * self.width**2)).sum()
        wide = self._weights[0] - (_FREEDOM + len(z)) / 2 * math.log1p(z @ z / _FREEDOM)
        return float(np.logaddexp(wide, self._weights[1] + math.log(near))) if near else wide


class PlateauProposal(Proposal):
    """With a share of its draws normal but for one coordinate, which is Cauchy.

    Where a hyperparameter stops mattering, as a low frequency does, the posterior has a plateau as wide as its prior.
    Warm-up seldom finds it, and a chain that does would stay for as long as the proposal gives it too little mass.
    """

    @cached_property
    def _precisions(self) -> np.ndarray:
        return np.sum(self.inverse**2, axis=0)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if rng.random() > _PLATEAU_SHARE:
            return super().draw(rng)
        gap = self.root @ rng.standard_normal(len(self.mean))
        gap[rng.integers(len(gap))] = _PLATEAU_WIDTH * rng.standard_cauchy()
        return self.mean + gap

    def log_density(self, position: np.ndarray) -> float:
        gap = position - self.mean
        z, precisions = self.inverse @ gap, self._precisions
        others = np.exp(((z @ self.inverse) ** 2 / precisions - z @ z) / 2) / np.sqrt(precisions)
        mass = float(others @ (_PLATEAU_WIDTH / math.pi / (_PLATEAU_WIDTH**2 + gap**2)))
        mass *= _PLATEAU_SHARE / len(z) * (2 * math.pi) ** ((1 - len(z)) / 2)
        usual = math.log1p(-_PLATEAU_SHARE) + super().log_density(position)
        return float(np.logaddexp(usual, math.log(mass))) if mass else usual


@dataclass(frozen=True, eq=False)
class Tuning:
    """How the chains move.

    Attributes:
        laplace: A root of the Laplace covariance.
        root: The chains move in the coordinates z of position = start + `root` @ z.
        pace: The step in z that meets the acceptance rate.
        caution: The share of that step which is taken, for fear of divergences.
    """

    laplace: np.ndarray
    root: np.ndarray
    pace: float = 0.7
    caution: float = 1.0
    proposal: Proposal | None = None

    @property
    def step_size(self) -> float:
        return self.pace * self.caution

    @property
    def jump_every(self) -> int:
        """Draws from one jump to the next. Long steps show a posterior near a Gaussian, which needs few."""
        return 4 if self.step_size > 0.9 else 1

    def paced(self, latest: Sequence[Stretch], accept: float, gain: float) -> Tuning:
        """With the step moved toward the acceptance rate `accept`, by the share `gain` of the way.

        Leapfrog accepts at the rate 2Φ(−c · step²), where Φ is the normal distribution function.
        """
        seen = np.clip(np.mean([one.acceptance for one in latest]), 0.02, 0.999)
        wanted = self.step_size * np.clip(math.sqrt(ndtri(accept / 2) / ndtri(seen / 2)), 0.25, 2.0)
        return replace(self, pace=min(self.pace * float(wanted / self.pace) ** gain, _LONGEST_STEP))

    def wary(self, latest: Sequence[Stretch]) -> Tuning:
        """With a shorter step if any of the `latest` trajectories diverged."""
        diverged = any(one.diverging.any() for one in latest)
        return replace(self, caution=max(self.caution * _CUT, _SHORTEST)) if diverged else self

    def shaped(self, history: Sequence[Stretch]) -> Tuning:
        """With the metric M that solves M cov(gradients) M = cov(positions), which is exact for any Gaussian."""
        positions = np.concatenate([one.positions - one.positions.mean(0) for one in history])
        gradients = np.concatenate([one.gradients - one.gradients.mean(0) for one in history])
        z, slopes = np.linalg.solve(self.laplace, positions.T), (gradients @ self.laplace).T
        z *= math.sqrt(len(gradients) / len(positions))  # a jump leaves a position and no gradient
        spread, stiffness = (part @ part.T + _LAPLACE_WEIGHT * np.eye(len(z)) for part in (z, slopes))
        half = np.linalg.cholesky(stiffness)
        values, vectors = np.linalg.eigh(half.T @ spread @ half)
        factor = np.linalg.solve(half.T, vectors * values.clip(1e-12 * values[-1]) ** 0.25)
        return replace(self, root=self.laplace @ np.linalg.cholesky(factor @ factor.T))

    def jumping(self, history: Sequence[Stretch], kind: type[Proposal] = Proposal) -> Tuning:
        """With jumps proposed from the draws so far."""
        return replace(self, proposal=kind(np.concatenate([one.positions for one in history]), self.laplace))
