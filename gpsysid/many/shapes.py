"""A prior over the shape of a response that starts at a dead time and then washes out, as a fixed set of draws.

Each shape is exp(−(t / τ)^k) + f exp(−t / rτ), perhaps through a first-order lag. With k = 1 and f = 0 that is one
well-mixed compartment. A larger k flattens the top towards plug flow, f adds a slower compartment, and the lag
disperses the input on its way.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from gpsysid.knowledge.conditions import SETTLED

#: Draws of the prior, and the cells into which each sample is cut.
COUNT, CELLS = 8192, 4

#: Each feature's prior probability, and the range over which its size is then log-uniform.
_FLAT_TOP, _SECOND, _DISPERSED = (0.5, 1.0, 5.0), (0.5, 0.03, 1.5), (0.25, 0.05, 1.0)

#: The range of r; and the probability of a negative f, where the response need not keep its sign.
_SLOWER, _UNDERSHOOT = (2.0, 12.0), 0.3


@dataclass(frozen=True, eq=False)
class Shapes:
    """Responses of unit gain. Times are in samples from the dead time.

    Attributes:
        steps: The step responses at the cells' edges, (shapes, cells + 1).
        peak, time_to_peak, settled: g's largest value, when it has it, and when the step has settled, (shapes,).
    """

    steps: np.ndarray
    peak: np.ndarray
    time_to_peak: np.ndarray
    settled: np.ndarray

    @classmethod
    def drawn(cls, samples: int, *, monotone: bool, settled_by: float = np.inf) -> Shapes:
        """For a record of so many `samples`, with which the responses end."""
        points = qmc.Sobol(6, rng=0).random(COUNT).T[:, :, None].astype(np.float32)
        time = np.arange(samples * CELLS + 1, dtype=np.float32) / CELLS
        longest = min(samples / 3, settled_by)
        tau = _between(points[0], min(0.7, longest / 4), longest)
        share = np.nan_to_num(_feature(points[2], *_SECOND))
        slow = np.minimum(tau * _between(points[3], *_SLOWER), longest)
        if not monotone:  # an undershoot takes away up to 0.6 of the gain
            share = np.where(points[5] < _UNDERSHOOT, -0.4 * share * tau / slow, share)
        g = np.exp(-np.minimum((time / tau) ** np.nan_to_num(_feature(points[1], *_FLAT_TOP), nan=1.0), 60))
        g += share * np.exp(-np.minimum(time / slow, 60))
        lag = np.minimum(tau, longest / 4) * _feature(points[4], *_DISPERSED)
        lagged = np.isfinite(lag[:, 0])
        g[lagged] = _through_lag(g[lagged], CELLS * lag[lagged, 0])
        steps = np.pad(((g[:, 1:] + g[:, :-1]) / (2 * CELLS)).cumsum(axis=1), ((0, 0), (1, 0)))
        gain = steps[:, -1:].copy()
        steps /= gain
        settled = time[-np.argmax(np.abs(1 - steps[:, ::-1]) > SETTLED, axis=1)]
        kept = settled <= settled_by
        return cls(steps[kept], (g.max(axis=1) / gain[:, 0])[kept], time[g.argmax(axis=1)][kept], settled[kept])

    def step(self, chosen: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Of each of the `chosen` shapes, (k,), at its own `times`, (k, points)."""
        place = (times * CELLS).clip(0, self.steps.shape[1] - 1)
        cell = np.minimum(place.astype(int), self.steps.shape[1] - 2)
        left, right = (self.steps[chosen[:, None], cell + side].astype(float) for side in (0, 1))
        return left + (place - cell) * (right - left)


def _between(uniform: np.ndarray, low: float, high: float) -> np.ndarray:
    return low * (high / low) ** uniform


def _feature(uniform: np.ndarray, chance: float, low: float, high: float) -> np.ndarray:
    """Its size, or NaN where it is absent."""
    return np.where(uniform < chance, _between(uniform / chance, low, high), np.nan)


def _through_lag(g: np.ndarray, lag: np.ndarray) -> np.ndarray:
    """Each row, taken as linear between its points, through 1 / (1 + `lag` s) with `lag` in points."""
    pole, found = np.exp(-1 / lag), np.zeros_like(g)
    now = 1 - lag * (1 - pole)
    for k in range(1, g.shape[1]):
        found[:, k] = pole * found[:, k - 1] + now * g[:, k] + (1 - pole - now) * g[:, k - 1]
    return found
