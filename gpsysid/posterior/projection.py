"""The member of a form that lies nearest to a posterior's step response, and to each of its draws.

The distance is rᵀ(Σ + s²Q)⁻¹r, where r is the difference and Σ the step response's posterior covariance. Q is a
transient error of the form itself, and s is set by maximum likelihood. Where the form is true, s vanishes and the fit
uses all that the data knows. Where it is not, the fit tends to least squares with the final value held.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpsysid.posterior.forms import FIRST_ORDER, Form, descend
from gpsysid.posterior.grids import spaced
from gpsysid.posterior.responses import TimeResponse

#: Points along the response, besides those around its start.
_POINTS = 40

#: White error added to Σ, as a share of each point's deviation: the posterior's covariance is singular.
_FLOOR = 0.3

#: The most by which a rounded dead time is taken to be off, in its own deviations. Further off, the data objects.
_ROUNDING = 2.0

#: The gain in −2 log likelihood that one more parameter must bring: χ² with one degree of freedom, at 98.5 %.
SIGNIFICANT = 6.0


@dataclass(frozen=True, eq=False)
class Curve:
    """One channel's step response at a few dozen times, in units of `tick` and of its largest value, `size`.

    Attributes:
        times: (points,).
        mean: (points,).
        draws: (draws, points).
        earliest: The least dead time that a fit may have.
        onset: The position of the first point that is clearly under way.
        sampled: Whether `tick` is the time between samples.
        rounded: The share of the posterior that favours dead times on a grid of one sample.
    """

    times: np.ndarray
    mean: np.ndarray
    draws: np.ndarray
    earliest: float
    onset: int
    tick: float
    size: float
    sampled: bool
    rounded: float

    def until(self, points: int) -> Curve:
        """The first `points` points."""
        return replace(self, times=self.times[:points], mean=self.mean[:points], draws=self.draws[:, :points])

    @cached_property
    def _covariance(self) -> np.ndarray:
        """Σ, from the even draws. The odd ones give the intervals, which its sampling error would else make narrow."""
        errors = self.draws[::2] - self.mean
        return errors.T @ errors / len(errors)

    @cached_property
    def unseen(self) -> np.ndarray:
        """The deviation to add before the onset. A posterior may hold at 0 a start that lies under the noise."""
        variance = self._covariance.diagonal()
        least = variance[self.onset :].min()
        return np.sqrt(least) * (variance < 0.01 * least)

    @cached_property
    def transient(self) -> np.ndarray:
        """The square root of Q's diagonal. Q falls with the distance that the response has yet to travel."""
        travelled = np.abs(np.diff(self.mean, prepend=0.0)).cumsum()
        return np.sqrt(np.maximum(1 - travelled / travelled[-1], 0.01))

    @cached_property
    def metric(self) -> tuple[np.ndarray, np.ndarray]:
        """(λ, W) with Wᵀ(Σ + s²Q)W = diag(λ + s²)."""
        floor = np.diag(_FLOOR**2 * self._covariance.diagonal() + self.unseen**2 + 1e-12)
        values, vectors = np.linalg.eigh((self._covariance + floor) / np.outer(self.transient, self.transient))
        return values, vectors / self.transient[:, None]


def curves(step: TimeResponse, dt: float, rounded: np.ndarray) -> list[list[Curve | None]]:
    """Each output's `Curve` for each input; None where the band never leaves zero. `dt` is 0 in continuous time."""
    mean, std, time = step.spread.mean, step.spread.std, step.time
    clear = np.abs(mean) > 3 * std + 1e-9 * np.abs(mean).max(axis=0)
    chosen = {}
    for row, column in np.argwhere(clear.any(axis=0)).tolist():
        chosen[row, column] = _choose(time, mean[:, row, column], std[:, row, column], clear[:, row, column])
    parts: dict[tuple[int, int], list[np.ndarray]] = {place: [] for place in chosen}
    for rows, block in step.spread.blocks() if chosen else ():
        for (row, column), (points, _) in chosen.items():
            parts[row, column].append(
                block[:, points[(points >= rows.start) & (points < rows.stop)] - rows.start, row, column]
            )
    result: list[list[Curve | None]] = [[None] * mean.shape[2] for _ in range(mean.shape[1])]
    tick = dt or time[-1] / 1000
    for (row, column), (points, onset) in chosen.items():
        size = float(np.abs(mean[points, row, column]).max())
        values, draws = mean[points, row, column] / size, np.hstack(parts[row, column]) / size
        result[row][column] = Curve(
            time[points] / tick, values, draws, (time[0] - dt) / tick, onset, tick, size, dt > 0, rounded[row]
        )
    return result


def _choose(time: np.ndarray, mean: np.ndarray, std: np.ndarray, clear: np.ndarray) -> tuple[np.ndarray, int]:
    """Positions that follow the response and crowd around its start, and which of them is that start."""
    # Among many points some leave the band by chance, so the start is where the response does so by far.
    score = np.where(clear, np.abs(mean) / (std + 1e-5 * np.abs(mean).max()), 0.0)
    onset = int(np.argmax(score >= min(5.0, score.max())))
    rise, span = np.abs(np.diff(mean)), np.diff(time)
    along = spaced(3 * rise / max(rise.sum(), 1e-300) + span / max(span.sum(), 1e-300), 4 / _POINTS)
    offsets = np.round(np.geomspace(1, len(time), 20)).astype(int)
    points = np.union1d(along, np.r_[onset - offsets, onset, onset + offsets].clip(0, len(time) - 1))
    return points, int(np.searchsorted(points, onset))


@dataclass(frozen=True, eq=False)
class Projection:
    """A form fitted to a curve, in the curve's units.

    Attributes:
        theta: The parameters for the mean, (parameters,).
        discrepancy: s.
        cost: −2 log likelihood of the mean's error.
        within_uncertainty: Whether s = 0 explains that error as well.
    """

    form: Form
    curve: Curve
    theta: np.ndarray
    discrepancy: float
    cost: float
    within_uncertainty: bool

    @cached_property
    def draws(self) -> np.ndarray:
        """The parameters for each draw, (draws, parameters)."""
        curve, (values, vectors) = self.curve, self.curve.metric
        weights, targets = vectors / np.sqrt(values + self.discrepancy**2), curve.draws[1::2]
        targets = targets[:: -(-len(targets) // 1000)]
        # Where the form misses, the parameters depend on how its error is weighed, and the intervals must show that.
        deviation, rng = np.hypot(curve.unseen, self.discrepancy * curve.transient), np.random.default_rng(0)
        targets = targets + deviation * rng.standard_normal(targets.shape)

        def whiten(errors: np.ndarray, _: np.ndarray) -> np.ndarray:
            return (errors.reshape(-1, len(weights)) @ weights).reshape(errors.shape)

        # Where the response is weak, a draw's best fit may be far from the mean's.
        grid = np.vstack([self.theta, _grid(self.form, curve)])
        gains, explained = _best_gains(self.form.unit(curve.times, grid) @ weights, targets @ weights)
        best = explained.argmax(axis=1)
        starts = np.column_stack([gains[np.arange(len(best)), best], grid[best, 1:]])
        theta = descend(self.form, curve.times, targets, starts, curve.earliest, whiten, 0.01)[0]
        return _unrounded(theta, curve.rounded, np.array([-np.inf, curve.earliest, *self.form.lowest]), rng)


def _unrounded(theta: np.ndarray, share: float, lowest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws with the error of a rounded dead time added to a `share` of them, and the other parameters in step.

    A low-order model starts on a whole lag, and pays in evidence for the coefficient that would carry part of a sample.
    So it rounds the dead time for as long as the data allows, and its own covariance knows nothing of that.
    """
    centred = theta - theta.mean(axis=0)
    variance = float(np.mean(centred[:, 1] ** 2))
    if not variance:
        return theta
    errors = (
        min(12**-0.5, _ROUNDING * variance**0.5) * rng.standard_normal(len(theta)) * (rng.random(len(theta)) < share)
    )
    return np.maximum(theta + np.outer(errors, centred[:, 1] @ centred / len(theta) / variance), lowest)


def project(form: Form, curve: Curve) -> Projection:
    """The best fit of `form` to the mean of `curve`, over its parameters and s."""
    values, vectors = curve.metric
    least = np.sqrt(values[0])
    ladder = np.r_[0, np.geomspace(least, max(1.0, 10 * least), max(round(-np.log(least)), 3))]

    def fit(starts: np.ndarray, discrepancies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variances = values + discrepancies[:, None] ** 2
        scales, targets = variances[:, None] ** -0.5, np.broadcast_to(curve.mean, (len(starts), len(curve.mean)))
        theta, costs = descend(
            form, curve.times, targets, starts, curve.earliest, lambda e, rows: e @ vectors * scales[rows], 0.003
        )
        return theta, costs + np.log(variances / values).sum(axis=1)

    starts, weights = _grid(form, curve), vectors / np.sqrt(values + 0.01**2)
    starts[:, 0], explained = _best_gains(form.unit(curve.times, starts) @ weights, curve.mean @ weights)
    starts = starts[np.argsort(-explained)[:6]]
    theta, costs = fit(starts, np.full(len(starts), 0.01))
    # The cost has a kink wherever the dead time passes a sample, so the search starts on both sides.
    starts = np.tile(theta[costs.argmin()], (3, 1))
    starts[:, 1] = np.maximum(starts[:, 1] + [0.0, -0.4, 0.4], curve.earliest)
    discrepancies = np.repeat(ladder, len(starts))
    theta, costs = fit(np.tile(starts, (len(ladder), 1)), discrepancies)
    best = int(np.argmax(costs < costs.min() + 0.01))
    within = bool(costs[: len(starts)].min() < costs[best] + SIGNIFICANT)
    return Projection(form, curve, theta[best], float(discrepancies[best]), float(costs[best]), within)


def jump(curve: Curve) -> Projection:
    """A response that begins just after the point before the onset, and of which nothing more is said."""
    before = curve.times[curve.onset - 1] if curve.onset else curve.earliest
    theta = np.array([curve.mean[curve.onset], before, *FIRST_ORDER.lowest])
    return Projection(FIRST_ORDER, curve.until(curve.onset + 1), theta, 0.0, 0.0, True)


def _grid(form: Form, curve: Curve) -> np.ndarray:
    """Parameters with a gain of 1, over dead times near the onset and the form's own starts, (k, parameters)."""
    times, size = curve.times, np.abs(curve.mean)
    before = max(times[curve.onset] - 1, curve.earliest)
    tenth, most = (times[np.argmax(size >= share * size.max())] for share in (0.1, 0.6))
    rise = max(most - before, 0.2)
    delays = np.maximum([before, before - 0.1 * rise, before - 0.4 * rise, tenth - 1], curve.earliest)
    own = form.starts(rise * np.geomspace(0.1, 4, 16))
    return np.vstack([np.column_stack([np.ones(len(own)), np.full(len(own), delay), own]) for delay in delays])


def _best_gains(units: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `targets`, (..., points), each of `units`' least-squares gain and the squares that it explains."""
    along = targets @ units.T
    gains = along / np.maximum(np.square(units).sum(axis=1), 1e-300)
    return gains, gains * along
