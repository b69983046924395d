"""A stretch of one chain, run by Pyro's NUTS. It depends on its arguments alone, so any process can run it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer import NUTS
from pyro.infer.mcmc.nuts import _TreeInfo
from torch import Tensor

from gpsysid.numerics.threads import calm_threads
from gpsysid.sampling.target import Target
from gpsysid.sampling.tuning import Proposal, Stretch, Tuning

#: A trajectory takes at most 2 to this power steps. A whitened posterior of a few hyperparameters needs 2 or 3.
MAX_TREE_DEPTH = 8

_lock = threading.RLock()
_SITE = "z"
_BLOCK = (_SITE,)


@contextmanager
def alone() -> Iterator[None]:
    """Keep other threads' chains out, as they share torch's random state and the kernels' modules with this one.

    One arithmetic thread makes rounding, and so the draws, the same in every process.
    """
    with _lock, calm_threads(repeatable=True), np.errstate(all="ignore"):
        yield


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """What a chain runs under: `alone`, with a seed for torch that leaves its global state as it was."""
    with alone(), torch.random.fork_rng(devices=[]), torch.enable_grad(), pyro.validation_enabled(False):
        torch.default_generator.manual_seed(int(rng.integers(1 << 63)))
        yield


def advance(
    target: Target, start: np.ndarray, tuning: Tuning, count: int, seed: int, tick: Callable[[], Any] | None = None
) -> Stretch:
    """`count` draws on from the position `start`. `tick` is called after each."""
    rows, rng = [], np.random.default_rng(seed)
    with seeded(rng):
        kernel = Kernel(Potential(target, start, tuning.root), tuning.step_size)
        for k in range(count):
            kernel.steps, kernel.diverged = 0, False
            kernel.sample(kernel.initial_params)  # Pyro goes on from the state that it keeps
            if tuning.proposal is not None and k % tuning.jump_every == 0:
                kernel.jump(tuning.proposal, rng)
            rows.append((*kernel.state(), kernel.steps, kernel.diverged))
            if tick is not None:
                tick()
    positions, potential, gradients, steps, diverging = map(np.array, zip(*rows, strict=True))
    gradients = np.linalg.solve(tuning.root.T, gradients.T).T
    return Stretch(positions, gradients, -potential, steps, diverging, kernel._mean_accept_prob)


@dataclass(frozen=True, eq=False)
class Potential:
    """−log p over the whitened coordinates z."""

    target: Target
    origin: np.ndarray
    root: np.ndarray

    def at(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        density = self.target.density(self.origin + self.root @ z)
        return (math.inf, np.zeros(len(z))) if density is None else (density.value / 2, density.slope @ self.root / 2)

    def __call__(self, state: dict[str, Tensor]) -> Tensor:
        z = state[_SITE]
        value, gradient = self.at(z.detach().numpy())
        return value + (z - z.detach()) @ torch.from_numpy(gradient)


class Kernel(NUTS):
    """Pyro's NUTS with a unit mass, whose leapfrog step takes the closed-form gradient directly.

    Through autograd and Pyro's dictionaries of sites, a step would cost as much as the evidence of 100 lags does.
    The trajectories and the choice of the draw are Pyro's own.
    """

    steps = 0
    diverged = False

    def __init__(self, potential: Potential, step_size: float, depth: int = MAX_TREE_DEPTH) -> None:
        super().__init__(
            potential_fn=potential,
            step_size=step_size,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=depth,
        )
        self._whiten = np.linalg.inv(potential.root)
        self.initial_params = {_SITE: torch.zeros(len(potential.origin), dtype=torch.float64)}
        self.setup(warmup_steps=0)

    def state(self) -> tuple[np.ndarray, float, np.ndarray]:
        """The position, the potential there, and its gradient over z."""
        z, potential, gradient = self._fetch_from_cache()
        position = self.potential_fn.origin + self.potential_fn.root @ z[_SITE].detach().numpy()
        return position, float(potential), gradient[_SITE].numpy()

    def place(self, target: Target, position: np.ndarray) -> None:
        """Go on from `position` under `target`, after other moves have changed them."""
        self.potential_fn = replace(self.potential_fn, target=target)
        z = self._whiten @ (position - self.potential_fn.origin)
        self._keep(z, *self.potential_fn.at(z))

    def _keep(self, z: np.ndarray, potential: float, gradient: np.ndarray) -> None:
        energy = torch.tensor(potential, dtype=torch.float64)
        self._cache({_SITE: torch.from_numpy(z)}, energy, {_SITE: torch.from_numpy(gradient)})

    def jump(self, proposal: Proposal, rng: np.random.Generator) -> None:
        """One Metropolis–Hastings step to an independent `proposal`."""
        (here, before, _), there = self.state(), proposal.draw(rng)
        z = self._whiten @ (there - self.potential_fn.origin)
        after, gradient = self.potential_fn.at(z)
        if -rng.exponential() < before - after + proposal.log_density(here) - proposal.log_density(there):
            self._keep(z, after, gradient)

    def _sample_r(self, name: str) -> tuple[dict, dict]:
        momentum = torch.randn(len(self.potential_fn.origin), dtype=torch.float64)
        return {_SITE: momentum}, {_BLOCK: momentum}

    def _is_turning(self, r_left_unscaled: dict, r_right_unscaled: dict, r_sum: dict) -> bool:
        left, right = r_left_unscaled[_BLOCK].numpy(), r_right_unscaled[_BLOCK].numpy()
        total = r_sum[_BLOCK].numpy() - (left + right) / 2
        return bool(left @ total <= 0 or right @ total <= 0)

    def _build_basetree(
        self, z: dict, r: dict, z_grads: dict, log_slice: Tensor, direction: int, energy_current: Tensor
    ) -> _TreeInfo:
        step = self.step_size if direction == 1 else -self.step_size
        momentum = r[_SITE].numpy() - step / 2 * z_grads[_SITE].numpy()
        place = z[_SITE].detach().numpy() + step * momentum
        potential, gradient = self.potential_fn.at(place)
        momentum -= step / 2 * gradient
        error = potential + float(momentum @ momentum) / 2 - float(energy_current)
        diverging = error > self._max_sliced_energy
        at_wall = self.potential_fn.target.walls and potential == math.inf
        self.steps, self.diverged = self.steps + 1, self.diverged or (diverging and not at_wall)

        energy, weight, accept = torch.from_numpy(np.array([potential, -error, math.exp(-max(error, 0))])).unbind()
        z, z_grads, moved = (
            {_SITE: torch.from_numpy(place)},
            {_SITE: torch.from_numpy(gradient)},
            torch.from_numpy(momentum),
        )
        end = z, {_SITE: moved}, {_BLOCK: moved}, z_grads
        return _TreeInfo(*end, *end, z, energy, z_grads, {_BLOCK: moved}, weight, False, diverging, accept, 1)
