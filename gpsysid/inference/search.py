"""The global minimum of an objective: a descent from every start that could win."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpsysid.inference import starts
from gpsysid.inference.starts import Probe
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.prior import COARSE, SEARCH, Accuracy
from gpsysid.numerics.descent import Descent, descend
from gpsysid.numerics.factors import RecursiveFactor


class Effort(NamedTuple):
    """How well a minimum is to be found.

    Attributes:
        tolerance: A descent ends when a full step promises less than this, in −2 log p.
        accuracy: Of each evaluation on the way.
        final: Whether the result is the fit itself, which is worth a wider look than a comparison.
    """

    tolerance: float
    accuracy: Accuracy
    final: bool


#: Structures are compared by differences of several units in −2 log p, so their optima need only be this close.
LOOSE = Effort(2e-2, COARSE, final=False)

#: `Candidate.exact` takes the one step that this leaves.
TIGHT = Effort(4e-5, SEARCH, final=True)

#: For when the objective can be evaluated nowhere.
NO_COVARIANCE = (
    "The kernel gives no finite covariance on these lags. Check its forward method and any fixed hyperparameters."
)

#: A rung this close to the best, in −2 log p, may lie on the slope of a deeper valley.
_CLOSE = 12.0

#: A fit is weak if it lowers N log(residual) by less than this, or determines fewer of many coefficients than that.
_WEAK_GAIN, _WEAK_FREEDOM = 60.0, 4.0

#: A fit that determines this many coefficients leaves no doubt about the kernel's other shapes.
_STRONG_FREEDOM = 60.0


def search(objective: Objective, effort: Effort = TIGHT) -> Descent[Evaluation] | None:
    """The lowest minimum found, or None if the objective can be evaluated nowhere."""
    blocks = range(len(objective.priors))
    point = objective.origin.copy()
    if objective.free[0]:
        point[0] = math.log(0.1 * objective.statistics.energy / objective.statistics.rows)
    if not objective.free[1:].any():
        return polish(objective, point, effort)
    if objective.criterion is not None:
        best = _best(objective, starts.criterion_starts(objective, point), effort, None)
        return best and _switch(objective, best, effort)
    thorough = effort.final and len(blocks) == 1
    found = starts.valleys(starts.ladder(objective, point, blocks), _CLOSE * thorough)
    for block in blocks if found else ():
        # The rung itself stays in, so that DC, which contains TC, never ends below it.
        found = starts.best_first(
            list(dict.fromkeys(starts.shapes_around(objective, found[0], block) + found[not thorough :]))
        )
    best = _best(objective, found, effort, None)
    if best is None or (thorough and _weak(best.trial)):
        best = _best(objective, _everywhere(objective, point), effort, best)
    # The other shapes may look different from here.
    if best is not None and thorough and best.trial.solution.degrees_of_freedom < _STRONG_FREEDOM:
        reached = Probe(best.trial.point, best.trial.value)
        rivals = starts.shapes_around(objective, reached, 0, _CLOSE / 3)
        best = _best(objective, [one for one in rivals if one is not reached], effort, best)
    for block in blocks if len(blocks) > 1 else ():  # one may be in the wrong valley while the rest are right
        if best is not None:
            rivals = starts.valleys(starts.ladder(objective, best.trial.point, [block]))
            best = _best(objective, [one for one in rivals if one.value < best.trial.value - 0.1], effort, best)
    return best and _switch(objective, best, effort)


def _weak(evaluation: Evaluation) -> bool:
    """Whether the data says so little that the minima are many and shallow, and the closed-form scale misleads."""
    solution = evaluation.solution
    gain = solution.rows * math.log(solution.statistics.energy / solution.residual)
    return gain < _WEAK_GAIN or solution.degrees_of_freedom < min(_WEAK_FREEDOM, len(solution.lower) / 10)


def _everywhere(objective: Objective, point: np.ndarray) -> list[Probe]:
    """The best few minima of a grid, and of the other shapes around them."""
    found = starts.grid(objective, point, 2.0, np.arange(-4.0, 25.0, 2.0).tolist())[:4]
    for block in range(len(objective.priors)):
        found = [rival for one in found for rival in starts.shapes_around(objective, one, block)]
    return starts.best_first(found)[:6]


def search_near(objective: Objective, pilot: Evaluation, effort: Effort, to_beat: float) -> Descent[Evaluation] | None:
    """The minimum for other kernels on the blocks of `pilot`, whose decays stand in for the ladder."""
    blocks, point = range(len(objective.priors)), objective.origin.copy()
    point[0] = pilot.point[0]
    for block, prior, part, memory in zip(
        blocks, objective.priors, objective.parts, pilot_memories(pilot), strict=True
    ):
        point[part] = prior.kernel.guess(point[part], memory)
        starts.rescale(
            objective, point, block, max(starts.signal_of(pilot.objective, pilot.point, block), point[0] - 3)
        )
    start = starts.probe(objective, point, blocks)
    for block in blocks:
        start = start and starts.shapes_around(objective, start, block)[0]
    return None if start is None else polish(objective, start.point, effort, to_beat)


def pilot_memories(pilot: Evaluation) -> list[float]:
    """−1 / log decay for each block of a TC, DC or resonant prior."""
    return [1 / float(np.logaddexp(0, -pilot.point[part][1].clip(-30, 30))) for part in pilot.objective.parts]


def polish(
    objective: Objective,
    point: np.ndarray,
    effort: Effort = TIGHT,
    to_beat: float = math.inf,
    known: Descent[Evaluation] | None = None,
) -> Descent[Evaluation] | None:
    """The minimum nearest to `point`. It gives up if it cannot get below `to_beat`, or is bound for `known`."""
    start = objective.evaluate(objective.conform(point), effort.accuracy)
    if start is None:
        return None
    if not objective.directions.size:
        return Descent(start, np.zeros((0, 0)), True)

    tolerance = effort.tolerance
    if effort.final and any(prior.kernel.recursion is None for prior in objective.priors):
        tolerance /= 20  # the curvature of such a kernel is a crude guess, so its promises are too

    def give_up(trial: Evaluation, promise: float) -> bool:
        return trial.value - 3 * promise - 4 > to_beat or _in_valley(trial.point, trial.value, known)

    return descend(objective.move, start, np.linalg.inv(curvature(start)), tolerance=tolerance, give_up=give_up)


def _in_valley(point: np.ndarray, value: float, known: Descent[Evaluation] | None) -> bool:
    """Whether the cost at `point` is as high as the bowl around a known minimum. In another valley it is lower."""
    if known is None or not np.isfinite(known.trial.point).all():
        return False
    objective, gap = known.trial.objective, point - known.trial.point
    gap = (gap - objective.profiled * gap[0] * objective.scales) @ objective.directions / objective.directions.sum(0)
    rise = value - known.trial.value
    return rise > 0 and gap @ np.linalg.solve(known.inverse_hessian, gap) / 2 < 1.2 * rise + 0.05


def curvature(evaluation: Evaluation) -> np.ndarray:
    """A first guess at the Hessian along the directions.

    Each coefficient that the data determines informs the log variance of its innovation, which is linear in the lag.
    """
    objective, solution = evaluation.objective, evaluation.solution
    hessian = np.zeros((len(evaluation.point),) * 2)
    hessian[0, 0] = solution.rows
    for built, part, share in zip(evaluation.built, objective.parts, solution.determined, strict=False):
        share = share.clip(0, 1) ** 2
        total = float(share.sum())
        if isinstance(built.factor, RecursiveFactor) and built.jacobian is not None:
            slopes = 2 * (built.jacobian[:, :1] + built.jacobian[:, 1:2] * built.factor.lags)
            block = (slopes * share) @ slopes.T
            block.flat[len(block) + 1 :: len(block) + 1] += 0.1 * total
        else:
            block = np.diag(np.where(objective.scales[part], total / objective.scales[part].sum(), 2 * total))
        hessian[part, part] = block
    along = objective.directions.T @ hessian @ objective.directions
    return along * (1 if objective.criterion is None else 0.3) + 0.1 * np.eye(len(along))


def _best(
    objective: Objective, probes: Iterable[Probe], effort: Effort, best: Descent[Evaluation] | None
) -> Descent[Evaluation] | None:
    for start in probes:
        to_beat = math.inf if best is None else best.trial.value
        if best is not None and start.value - start.doubt > to_beat + 20 + 2 * best.trial.solution.degrees_of_freedom:
            continue
        if _in_valley(start.point, start.value, best):
            continue
        found = polish(objective, start.point, effort, to_beat, best)
        if found is not None and found.trial.value < to_beat - effort.tolerance:
            best = found
    return best


def _switch(objective: Objective, best: Descent[Evaluation], effort: Effort) -> Descent[Evaluation]:
    """Settle the scales that are close to zero, which a logarithm can neither reach nor leave."""
    if objective.regularized:
        return best
    leaders = [k for k in np.flatnonzero(objective.scales * objective.free) if objective.leaders[k] == k]
    for index in [k for k in leaders if objective.coordinates[k].logarithmic]:
        block = next(k for k, part in enumerate(objective.parts) if index < part.stop)
        alone = objective.scales[objective.parts[block]].sum() == 1
        if alone and best.trial.solution.determined[block].sum() > 0.05:
            continue
        point = best.trial.point.copy()
        point[objective.leaders == index] = -math.inf
        off = objective.evaluate(point)
        if off is None or off.value > best.trial.value + 5 * effort.tolerance:
            continue
        best = Descent(off, best.inverse_hessian, best.converged)
        if not alone:  # a weight that sank early in the descent may be wanted now
            lit = off.point.copy()
            starts.rescale(objective, lit, block, lit[0])
            point = np.where(objective.leaders == index, lit, off.point)
            again = objective.evaluate(objective.conform(point))
            if again is not None and (again.value < off.value or again.gradient[index] < 0):
                best = _best(objective, [Probe(point, again.value)], effort, best) or best
    return best
