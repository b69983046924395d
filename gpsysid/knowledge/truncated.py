"""A standard normal z restricted to the polytope Az + b ≥ 0: its probability, and draws from it.

Where plain draws often fall inside, they give both. Elsewhere expectation propagation (Cunningham, Hennig and
Lacoste-Julien, 2011) gives the probability and a Gaussian likeness, and Hamiltonian Monte Carlo that bounces off the
walls gives the draws, in coordinates where that likeness is white.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg, special

#: Plain draws that are tried, and how many must fall inside to give the probability, and the draws too.
_TRIALS, _COUNTED, _ENOUGH = 2000, 20, 60

#: Trajectories that each chain discards and then keeps; and their leapfrog steps, of about this length.
_BURN_IN, _KEPT, _STEPS, _STEP = 4, 5, 4, 0.35

#: A step with more bounces than this is rejected.
_BOUNCES = 400


class Truncated:
    """z ~ N(0, I) given `walls` @ z + `offsets` ≥ 0, with `walls` of shape (m, r) and rows of unit length.

    Attributes:
        log_probability: Of the polytope; −inf if no point inside it was found.
    """

    def __init__(self, walls: np.ndarray, offsets: np.ndarray, rng: np.random.Generator) -> None:
        self._rng, self._offsets = rng, offsets
        # The walls feel only the directions that they span.
        _, sizes, directions = np.linalg.svd(walls, full_matrices=False)
        self._span = directions[sizes > 1e-13]
        self._walls = walls @ self._span.T
        self._hits = len(self._inside(_TRIALS))
        self.log_probability = math.log(self._hits / _TRIALS) if self._hits else -math.inf
        if self._hits < _ENOUGH:
            estimate, self._centre, self._root = propagate(self._walls, offsets)
            if not (self._walls @ self._centre + offsets > 0).all():
                estimate, self._hits = -math.inf, _ENOUGH * (self._hits > 0)
            self.log_probability = self.log_probability if self._hits >= _COUNTED else estimate

    def draws(self, count: int) -> np.ndarray:
        """(count, r)."""
        if self._hits >= _ENOUGH:
            found = self._inside(_TRIALS)
            while len(found) < count:
                found = np.concatenate([found, self._inside(_TRIALS)])
        else:
            found = self._bounced(math.ceil(count / _KEPT))
        free = self._rng.standard_normal((count, self._span.shape[1]))
        return free + (found[:count] - free @ self._span.T) @ self._span

    def _inside(self, count: int) -> np.ndarray:
        z = self._rng.standard_normal((count, len(self._span)))
        return z[(z @ self._walls.T + self._offsets >= 0).all(axis=1)]

    def _bounced(self, chains: int) -> np.ndarray:
        """With z = centre + root x, the potential is ½ xᵀHx + fᵀx, and H is at most I."""
        rng, centre, root = self._rng, self._centre, self._root
        walls, offsets = self._walls @ root, self._walls @ centre + self._offsets
        lengths = np.linalg.norm(walls, axis=1)
        walls, offsets = walls / lengths[:, None], offsets / lengths
        cosines, hessian, slope = walls @ walls.T, root.T @ root, centre @ root

        def energy(x: np.ndarray, velocity: np.ndarray) -> np.ndarray:
            return np.sum((x @ hessian / 2 + slope) * x + velocity**2 / 2, axis=1)

        x, kept = np.zeros((chains, len(centre))), []
        for trajectory in range(_BURN_IN + _KEPT):
            velocity, moved = rng.standard_normal(x.shape), x.copy()
            before, step = energy(x, velocity), _STEP * rng.uniform(0.7, 1.3, (chains, 1))
            for _ in range(_STEPS):
                velocity -= step / 2 * (moved @ hessian + slope)
                _fly(moved, velocity, step[:, 0], walls, offsets, cosines)
                velocity -= step / 2 * (moved @ hessian + slope)
            # The centre is far from typical, so the first move away from it is always taken.
            likely = (rng.exponential(size=chains) > energy(moved, velocity) - before) | (not trajectory)
            x = np.where((likely & (moved @ walls.T + offsets >= 0).all(axis=1))[:, None], moved, x)
            kept.append(x)
        return centre + np.concatenate(kept[_BURN_IN:]) @ root.T


def _fly(
    x: np.ndarray, velocity: np.ndarray, time: np.ndarray, walls: np.ndarray, offsets: np.ndarray, cosines: np.ndarray
) -> None:
    """Move each row of `x` for its `time` along straight lines, reflected at the walls. In place; NaN if stuck."""
    slack, rate, moving, left = x @ walls.T + offsets, velocity @ walls.T, np.arange(len(x)), time
    for _ in range(_BOUNCES):
        urgency = rate / np.maximum(slack, 1e-100)
        wall, rows = urgency.argmin(axis=1), np.arange(len(moving))
        flight = np.minimum(left, -1 / np.minimum(urgency[rows, wall], -1e-100))
        x[moving] += flight[:, None] * velocity[moving]
        hit = flight < left
        if not hit.any():
            return
        if not hit.all():
            moving, wall, slack, rate, flight, left = (one[hit] for one in (moving, wall, slack, rate, flight, left))
        kick = 2 * rate[np.arange(len(moving)), wall][:, None]
        slack += flight[:, None] * rate
        rate -= kick * cosines[wall]
        velocity[moving] -= kick * walls[wall]
        left = left - flight
    x[moving] = np.nan


def propagate(walls: np.ndarray, offsets: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Expectation propagation: the log probability, and the mean and a root of the covariance of z.

    Each wall's step function of s = aᵀz is stood in for by exp(−½ τs² + νs). All are updated at once, with damping.
    """
    tau, nu = np.zeros((2, len(walls)))
    for sweep in range(300):
        upper = np.linalg.qr(np.vstack([np.eye(walls.shape[1]), np.sqrt(tau)[:, None] * walls]), mode="r")
        root = linalg.solve_triangular(upper, np.eye(len(upper)), check_finite=False)
        spread = walls @ root
        pull = nu @ spread
        mean, variance = spread @ pull, np.einsum("ij,ij->i", spread, spread)
        precision = np.maximum(1 / variance - tau, 1e-12 / variance)  # of s without its own wall
        deviation, centre = precision**-0.5, (mean / variance - nu) / precision
        score = (centre + offsets) / deviation
        ratio = math.sqrt(2 / math.pi) / special.erfcx(np.minimum(-score / math.sqrt(2), 1e150).clip(-25))
        far = np.minimum(score, -30.0)  # where the exact forms cancel
        gap = np.where(score < -30, -1 / far + 2 / far**3, score + ratio)
        shrink = np.where(score < -30, 1 / far**2 - 6 / far**4, 1 - ratio * gap)
        wanted = deviation * gap - offsets
        settled = np.abs(wanted - mean) < 0.02 * np.sqrt(variance)
        if (settled.all() and sweep) or tau.max(initial=0) > 1e24:  # the second: the polytope is empty
            break
        damping = 0.5 if sweep < 30 else 0.2
        tau = tau + damping * (precision * (1 / shrink - 1) - tau)
        nu = nu + damping * (precision * (wanted / shrink - centre) - nu)
    sites = (
        special.log_ndtr(score) - np.log(variance * precision) / 2 + (centre**2 * precision - mean**2 / variance) / 2
    )
    total = float(sites.sum() - np.log(np.abs(np.diag(upper))).sum() + pull @ pull / 2)
    return min(total, float(special.log_ndtr(offsets.min()))), root @ pull, root
