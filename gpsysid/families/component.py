"""`Component`: a Gaussian posterior over a basis of responses, which is what every family proposes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from gpsysid.estimate import Belief
from gpsysid.model.design import Design
from gpsysid.numerics.factors import Factor
from gpsysid.numerics.solution import Singular, Solution
from gpsysid.numerics.statistics import Statistics

#: Rivals further behind than this in −2 log p have too little weight to matter.
NEGLIGIBLE = 14.0


def solve(design: Design, factors: Sequence[Factor], device: torch.device) -> Solution:
    """The posterior on `design` under the prior `factors`, by QR where the Gram matrix has too few digits for it."""
    try:
        solution = Solution(design.statistics().to(device), factors)
        if not solution.imprecise:
            return solution
    except Singular:
        pass
    return Solution(design.statistics(precise=True).to(device), factors)


def nuisances(theta: np.ndarray, statistics: Statistics) -> list[np.ndarray]:
    """Each record's β that is best for each column of θ, (m, k) → (columns of X, k)."""
    return [one.regress[:, -1:] - one.regress[:, :-1] @ theta for one in statistics.nuisances]


@dataclass(frozen=True, eq=False)
class Component:
    """One member of the average.

    Attributes:
        structure: Its kernel or orders, in words.
        delays: The first lag of each term's response.
        penalty: −2 log of its structure's prior probability, plus what integrating over its other parameters costs.
        widening: A factor on its covariance, for doubt that its own model cannot express.
    """

    family: str
    structure: str
    design: Design
    solution: Solution
    noise_variance: float
    delays: tuple[int, ...]
    penalty: float
    widening: float = field(default=1.0, kw_only=True)

    @property
    def cost(self) -> float:
        """−2 log of its evidence times its prior probability."""
        return self.solution.deviance(self.noise_variance) + self.penalty

    @cached_property
    def mean(self) -> np.ndarray:
        """Of θ, (m, 1)."""
        return self.solution.mean.cpu().numpy()[:, None]

    @property
    def diagnosed(self) -> Design:
        """The design that it was proposed on, before its family gave that a basis of its own."""
        return self.design

    def belief(self) -> Belief:
        """Over θ."""
        belief = self._moments()
        return Belief(belief.mean, belief.root * math.sqrt(self.widening))

    def _moments(self) -> Belief:
        return Belief(self.mean[:, 0], self.solution.spread().cpu().numpy() * math.sqrt(self.noise_variance))

    def refitted(self, design: Design) -> Self:
        """The family's best fit near this one on `design`, which has other rows, noise or nuisance columns."""
        raise NotImplementedError

    def plain(self) -> Self:
        """Without what only refines its own belief, which is not worth its cost in a member of little weight."""
        return self

    def given(self, solution: Solution) -> Self:
        """The same prior, with its `solution` on other rows."""
        return replace(self, solution=solution, noise_variance=solution.residual / solution.rows)

    @property
    def radius(self) -> float:
        """The largest magnitude among the poles that its responses leave out."""
        return 0.0

    def delay_shares(self, channel: int) -> dict[int, float]:
        """The probability of each first lag of one input."""
        pairs = zip(self.design.terms, self.delays, strict=True)
        return dict.fromkeys(
            sorted(lag for term, lag in pairs if (term.kind, term.channel) == ("input", channel))[:1], 1.0
        )

    def responses(self, theta: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """For each input term, its first lag and its response for each column of θ, (lags, k).

        The first column is a point, and the rest are deviations from it.
        """
        return [(term.first, self.design.response(k, theta)) for k, term in enumerate(self.design.terms)]

    @cached_property
    def mean_responses(self) -> list[tuple[int, np.ndarray]]:
        return self.responses(self.mean)

    def explained(self, draws: int = 0) -> list[np.ndarray]:
        """Each record's Xβ + Φθ, (N, 1 + 2 `draws`): at the mean, then at fixed-seed draws in opposite pairs.

        A fit takes part of the noise with it, most of all at low frequencies. Averaging over the residuals of the
        draws puts that part back, as the expectation step of EM would.
        """
        solution, rng = self.solution, np.random.default_rng(0)

        def paired(rows: int) -> np.ndarray:
            normals = math.sqrt(self.noise_variance) * rng.standard_normal((rows, draws))
            return np.hstack([np.zeros((rows, 1)), normals, -normals])

        normals = torch.from_numpy(paired(len(solution.lower))).to(solution.lower.device)
        theta = self.mean + solution.spread(normals).cpu().numpy()
        pairs = zip(nuisances(theta, solution.statistics), solution.statistics.nuisances, strict=True)
        return self.design.explained(theta, [beta + one.root @ paired(len(one.root)) for beta, one in pairs])
