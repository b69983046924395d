"""Step responses of a few parameters, and their weighted fit to many curves at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

#: The shortest time constant, in samples. A shorter one has settled by the next sample, and cannot be told from it.
_SHORTEST = 1e-3


@dataclass(frozen=True)
class Form:
    """gain · shape(t − dead time). A parameter vector is the gain, the dead time, and the shape's own parameters.

    Attributes:
        shape: From the time since the start, (batch, points), and a (batch, 1) column for each own parameter.
        starts: From a rough time scale to values of the own parameters that a search may start from, (k, own).
        lowest: The own parameters' lower bounds.
    """

    shape: Callable[..., np.ndarray]
    starts: Callable[[np.ndarray], np.ndarray]
    lowest: tuple[float, ...]

    def unit(self, times: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The responses without their gains, (batch, points), for `theta`, (batch, parameters)."""
        return self.shape(np.maximum(times - theta[:, 1:2], 0.0), *theta.T[2:, :, None])

    def __call__(self, times: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return theta[:, :1] * self.unit(times, theta)


def _decay(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(x, 50.0))  # underflow is slow


def _first_order(t: np.ndarray, lag: np.ndarray) -> np.ndarray:
    return 1 - _decay(t / lag)


def _second_order(t: np.ndarray, total: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Of 1 / (total·ratio·s² + total·s + 1). With real poles, `total` is τ₁ + τ₂ and `ratio` is τ₁τ₂ / (τ₁ + τ₂).

    These pass smoothly through critical damping, and trade against the dead time along a straight line.
    """
    rate, gap = 1 / (2 * ratio), 1 - 4 * ratio / total
    root, real = np.sqrt(np.maximum(np.abs(gap), 1e-12)), gap[:, 0] >= 0
    result = np.empty_like(t)
    r, x = root[real], rate[real] * t[real]
    result[real] = _decay((1 - r) * x) * (1 + (1 - 1 / r) / 2 * np.expm1(-np.minimum(2 * r * x, 50.0)))
    r, x = root[~real], rate[~real] * t[~real]
    result[~real] = _decay(x) * np.sqrt(1 + 1 / r**2) * np.sin(r * x + np.arctan(r))
    return 1 - result


def _ramp(t: np.ndarray, lag: np.ndarray) -> np.ndarray:
    return t - lag * _first_order(t, lag)


def _parabola(t: np.ndarray, lag: np.ndarray) -> np.ndarray:
    return t**2 / 2 - lag * _ramp(t, lag)


def _onset(t: np.ndarray, scale: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Of `order` equal lags that add up to `scale`. It starts as t^order, which need not be a whole number."""
    return special.gammainc(order, order * t / scale)


def _second_order_starts(scales: np.ndarray) -> np.ndarray:
    damping = np.array([0.02, 0.1, 0.3, 0.6, 1.0, 2.0])[:, None]
    period = scales / np.maximum(1, 2 * damping)  # 1 / ω
    return np.column_stack([(2 * damping * period).ravel(), (period / (2 * damping)).ravel()])


def _lag_starts(scales: np.ndarray) -> np.ndarray:
    return np.r_[scales, scales[0] / 5, scales[0] / 25][:, None]


def _onset_starts(scales: np.ndarray) -> np.ndarray:
    return np.column_stack([np.tile(scales, 3), np.repeat([1.0, 2.0, 4.0], len(scales))])


FIRST_ORDER = Form(_first_order, _lag_starts, (_SHORTEST,))
SECOND_ORDER = Form(_second_order, _second_order_starts, (_SHORTEST, _SHORTEST))
ONSET = Form(_onset, _onset_starts, (_SHORTEST, 1.0))

#: By the number of integrators, each with one lag.
INTEGRATING = {1: Form(_ramp, _lag_starts, (_SHORTEST,)), 2: Form(_parabola, _lag_starts, (_SHORTEST,))}


def descend(
    form: Form,
    times: np.ndarray,
    targets: np.ndarray,
    theta: np.ndarray,
    earliest: float,
    whiten: Callable[[np.ndarray, np.ndarray], np.ndarray],
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg–Marquardt on each row of `theta`, (batch, parameters), towards that of `targets`, (batch, points).

    Args:
        earliest: The least dead time.
        whiten: Weighs curves, (rows, k, points), given which rows of the batch they belong to.
        tolerance: A row is done when a step promises to lower its cost by less.

    Returns:
        The parameters, and the sums of squares of the weighted errors.
    """
    theta, lowest = theta.copy(), np.array([-np.inf, earliest, *form.lowest])
    count, rows = theta.shape[1], np.arange(len(theta))
    units = form.unit(times, theta)
    errors = whiten((targets - theta[:, :1] * units)[:, None], rows)[:, 0]
    costs, damping = np.square(errors).sum(axis=1), np.full(len(theta), 1e-5)
    for _ in range(40):
        now, unit = theta[rows], units[rows]
        nudges = 1e-6 * np.maximum(np.abs(now), 0.1)
        nudged = (now + nudges * np.eye(count)[1:, None]).reshape(-1, count)
        slopes = (form.unit(times, nudged).reshape(count - 1, *unit.shape) - unit) * (now[:, 0] / nudges.T[1:])[
            ..., None
        ]
        jacobian = whiten(np.concatenate([unit[None], slopes]).swapaxes(0, 1), rows)
        downhill = (jacobian @ errors[rows, :, None])[..., 0]
        free = (now > lowest) | (downhill > 0)
        normal = (jacobian @ jacobian.swapaxes(1, 2)) * (free[:, None] & free[..., None])
        diagonal = np.einsum("bii->bi", normal)
        # The second term keeps a parameter that has no effect, such as a vanishing lag, where it is.
        diagonal += damping[rows, None] * diagonal + tolerance * (1e-6 / nudges) ** 2
        step = np.linalg.solve(normal, (downhill * free)[..., None])[..., 0]
        trial = np.maximum(now + step, lowest)
        trial[:, 2:] = np.clip(trial[:, 2:], now[:, 2:] / 10, 10 * now[:, 2:] + 1)
        tried = form.unit(times, trial)
        missed = whiten((targets[rows] - trial[:, :1] * tried)[:, None], rows)[:, 0]
        cost = np.square(missed).sum(axis=1)
        better = cost < costs[rows]
        won = rows[better]
        theta[won], units[won], errors[won], costs[won] = trial[better], tried[better], missed[better], cost[better]
        damping[rows] *= np.where(better, 0.1, 30.0)
        rows = rows[(step * downhill).sum(axis=1) > tolerance * np.maximum(1, costs[rows] / 10)]
        if not len(rows):
            break
    return theta, costs
