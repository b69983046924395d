"""The posterior of the coefficients: a mixture of the Gaussians (27), one for each draw of the hyperparameters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from gpsysid.estimate import Belief
from gpsysid.model.belief import Mixture
from gpsysid.model.objective import Objective
from gpsysid.model.prior import EXACT, SEARCH
from gpsysid.sampling.nuts import alone

#: Draws of the coefficients behind the bands, at least, however short the chains.
COEFFICIENT_DRAWS = 4000

#: Every lag is kept, with the rounding that the chains ran under.
_ACCURACY = EXACT._replace(rounding=SEARCH.rounding)


def thin(points: np.ndarray, chains: int) -> np.ndarray:
    """Evenly spaced draws of one chain: a quarter of them, but from 400 to 1,000 over all the chains.

    The hyperparameters cause the smaller part of the coefficients' spread, so more would barely move a band.
    """
    count = min(len(points), math.ceil(np.clip(len(points) * chains / 4, 400, 1000) / chains))
    return points[np.linspace(0, len(points) - 1, count).round().astype(int)]


def condition(
    members: Iterable[tuple[Objective, np.ndarray]], each: int, seed: int, shifts: np.ndarray | None = None
) -> tuple[Belief, float]:
    """The equal mixture over objectives, each at its point, with `each` draws from every one; and its mean σ².

    `shifts`, (members, m), are prior means that have been taken out of the objectives' statistics.
    """
    mixture, rng, drawn = Mixture(), np.random.default_rng(seed), []
    with alone():
        for k, (objective, point) in enumerate(members):
            evaluation = objective.evaluate(point, _ACCURACY) or objective.evaluate(point)
            assert evaluation is not None  # a chain has been there
            solution, noise = evaluation.solution, evaluation.noise_variance
            mean = solution.mean if shifts is None else solution.mean + solution.mean.new_tensor(shifts[k])
            mixture.add(1.0, mean, solution.covariance, noise)
            normals = rng.normal(0, math.sqrt(noise), (len(solution.lower), each))
            scatter = solution.spread(torch.from_numpy(normals).to(solution.mean.device))
            drawn.append((mean + scatter.T).cpu().numpy())
        return replace(mixture.belief(), draws=np.concatenate(drawn)), mixture.noise_variance


def pool(parts: Sequence[tuple[Belief, float]]) -> tuple[Belief, float]:
    """The equal mixture of what `condition` gave for each chain. Its draws take the chains in turn."""
    mixture = Mixture()
    for belief, noise in parts:
        root = torch.from_numpy(belief.root)
        mixture.add(1.0, torch.from_numpy(belief.mean), root @ root.T / noise, noise)
    draws = np.stack([belief.draws for belief, _ in parts if belief.draws is not None], axis=1)
    return replace(mixture.belief(), draws=draws.reshape(-1, draws.shape[2])), mixture.noise_variance
