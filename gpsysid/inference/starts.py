"""Places from which to descend.

The evidence has several minima mainly along the decay: a short prior that explains the first lags, a long one that
explains them all, and no response. So a *ladder* of memories runs from the model's length down to a fraction of a
lag, with the scale corrected in closed form at each rung.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from gpsysid.model.objective import Objective
from gpsysid.model.prior import ROUGH

#: Ratio of one rung's memory to the next one's, at most; and the shortest memory, in lags.
_RUNG, _SHORTEST = 3.5, 0.4

#: For a kernel that has no recursion to tell it.
_UNKNOWN_SMOOTHNESS = 8.0


@dataclass(frozen=True, eq=False)
class Probe:
    """A place to start from, the cost expected there, and how much lower the best scale might bring it."""

    point: np.ndarray
    value: float
    doubt: float = 0.0

    @property
    def hope(self) -> float:
        return self.value - self.doubt / 2


def valleys(line: Sequence[Probe | None], margin: float = 0.0) -> list[Probe]:
    """The local minima along a line of probes, and any others within `margin` of the lowest; best first."""
    values = [math.inf, *(math.inf if probe is None else probe.hope for probe in line), math.inf]
    level = min(values) + margin
    return best_first(
        [one for k, one in enumerate(line) if one and (values[k] > one.hope <= values[k + 2] or one.hope < level)]
    )


def best_first(probes: Sequence[Probe]) -> list[Probe]:
    return sorted(probes, key=lambda probe: probe.hope)


def signal_of(objective: Objective, point: np.ndarray, block: int) -> float:
    """The log of the output energy that a block's prior would explain, were its input white."""
    prior = objective.priors[block]
    seen, power = prior.reach(objective.statistics)
    energy = prior.total_variance(point[objective.parts[block]], seen) * power
    return math.log(energy) if 0 < energy < math.inf else -math.inf


def rescale(objective: Objective, point: np.ndarray, block: int, signal: float) -> None:
    """Move a block's free scales, in place, so that each gives an equal part of `signal`."""
    part = objective.parts[block]
    scales = part.start + np.flatnonzero(objective.scales[part])
    for index in scales[objective.free[scales]]:
        alone = point.copy()
        alone[scales], alone[index] = -math.inf, 0.0
        one, unit = objective.coordinates[index], signal_of(objective, alone, block)
        if unit > -math.inf:
            point[index] = one.approach(one.value(0.0).real * math.exp(signal - unit) / len(scales))


def probe(objective: Objective, point: np.ndarray, blocks: Sequence[int], to_beat: float = math.inf) -> Probe | None:
    """`point` after MacKay's update of the scales of `blocks`, repeated while it is large and could beat `to_beat`."""
    return _checked(objective, _updated(objective, point, blocks), blocks, to_beat)


def _checked(objective: Objective, found: Probe | None, blocks: Sequence[int], to_beat: float) -> Probe | None:
    for _ in range(3):
        if found is None or not found.doubt or found.value - found.doubt > to_beat:
            break
        found = _updated(objective, found.point, blocks) or replace(found, doubt=0.0)
    return found


def _updated(objective: Objective, point: np.ndarray, blocks: Sequence[int]) -> Probe | None:
    """One step of λ ← λ xᵀPx / (σ² · degrees of freedom)."""
    evaluation = objective.evaluate(objective.conform(point), ROUGH)
    if evaluation is None:
        return None
    solution, point, gain, largest = evaluation.solution, evaluation.point.copy(), 0.0, 0.0
    energies = [penalty / evaluation.noise_variance for penalty in solution.penalties()]
    for block in blocks:
        part, used, energy = objective.parts[block], float(solution.determined[block].sum()), energies[block]
        movable = objective.scales[part] * objective.free[part]
        if used > 1e-9 and energy > 0 and movable.any():
            step = min(max(math.log(energy / used), -5.0), 8.0)
            point[part] += step * movable
            gain -= used * step + energy * math.expm1(-step)
            largest = max(largest, abs(step) if used + energy > 1 else 0.0)
    if objective.free[0] and not objective.profiled:
        excess = max(solution.residual / evaluation.noise_variance - sum(energies), 1e-9)
        step = math.log(excess / max(solution.rows - solution.degrees_of_freedom, 1e-3))
        point[0] += step
        gain += excess * (1 - math.exp(-step) * (1 + step))
        largest = max(largest, 4 * abs(step))
    # The expected gain holds only for a small step. After a large one, as much again may be left.
    return Probe(objective.conform(point), evaluation.value - gain, gain + 10 if largest > 1.5 else 0.0)


def _rungs(
    objective: Objective, point: np.ndarray, blocks: Sequence[int], ratio: float, shortest: float
) -> Iterator[np.ndarray]:
    """`point` with the shapes of `blocks` at each memory in turn, the longest first."""
    priors = [objective.priors[block] for block in blocks]
    longest = max(max(prior.span(prior.reach(objective.statistics)[0]) for prior in priors) / 1.5, 4.0)
    count, tried = math.ceil(math.log(longest / shortest) / math.log(ratio)), None
    for rung in range(count + 1):
        point, memory = point.copy(), longest * (shortest / longest) ** (rung / count)
        for block in blocks:
            point[objective.parts[block]] = objective.priors[block].kernel.guess(point[objective.parts[block]], memory)
        point = objective.conform(point)
        if point.tolist() != tried:  # where every shape is fixed, one rung is all there is
            tried = point.tolist()
            yield point.copy()


def ladder(objective: Objective, point: np.ndarray, blocks: Sequence[int]) -> list[Probe | None]:
    """A probe of `blocks` at each rung.

    The scale has minima of its own: a smooth prior explains nothing of a rough response until it is very wide. From
    below, the update settles on the nothing, so each rung is entered from above.
    """
    total = math.log(objective.statistics.energy / len(objective.priors))
    line: list[Probe | None] = []
    for rung in _rungs(objective, point, blocks, _RUNG, _SHORTEST):
        for block in blocks:
            rescale(objective, rung, block, total + _smoothness(objective, rung, block))
        line.append(_updated(objective, rung, blocks))
    best = min(filter(None, line), key=lambda one: one.value, default=None)
    if best is None:
        return line
    alone = len(blocks) == 1 and objective.profiled  # then a descent corrects the best one as fast as more updates
    return [one if one is best and alone else _checked(objective, one, blocks, best.value) for one in line]


def _smoothness(objective: Objective, point: np.ndarray, block: int) -> float:
    """The log of a coefficient's prior variance over its variance given the ones before it."""
    prior, x = objective.priors[block], point[objective.parts[block]].copy()
    x[prior.kernel.scales] = 0
    found = prior.recursion(x)
    return _UNKNOWN_SMOOTHNESS if found is None else min(math.log(found[0].swell), 20.0)


def grid(objective: Objective, point: np.ndarray, ratio: float, signals: Sequence[float]) -> list[Probe]:
    """The local minima over a plain grid: memories `ratio` apart, by prior output energies of σ² exp(`signals`)."""
    blocks, table = range(len(objective.priors)), []
    for rung in _rungs(objective, point, blocks, ratio, _SHORTEST / 4):
        for block in blocks:
            rescale(objective, rung, block, rung[0])
        places = (objective.conform(rung + signal * objective.scales) for signal in signals)
        found = (objective.evaluate(place, ROUGH) for place in places)
        table.append([Probe(rung, math.inf) if one is None else Probe(one.point, one.value) for one in found])
    values = np.array([[one.value for one in row] for row in table])
    # Only the four direct neighbours count, since a valley that runs aslant can hide a second minimum.
    lowest = values <= ndimage.minimum_filter(values, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]], mode="nearest")
    return best_first([table[i][j] for i, j in np.argwhere(lowest & np.isfinite(values))])


def shapes_around(objective: Objective, start: Probe, block: int, margin: float = 0.0) -> list[Probe]:
    """`start` and its rivals along each of a block's shapes, except for a built-in kernel's decay."""
    part, kernel = objective.parts[block], objective.priors[block].kernel
    shapes = [index for index in range(part.start, part.stop) if not objective.scales[index]]
    starts = [start]
    for index in reversed(shapes[kernel.recursion is not None :]):
        if not objective.free[index] or objective.leaders[index] != index:
            continue
        centre, one = starts[0], objective.coordinates[index]
        here = centre.point[index]
        if one.name.endswith("frequency"):
            places = [one.approach(value) for value in _frequencies(objective, centre, block)]
        elif one.name.endswith("correlation"):
            places = [-3.0, 0.0, here / 2, here + 3] if one.lower < 0 else [here - 3, here + 3]
        else:
            places = [here - 4, here - 2, here + 2, here + 4, kernel.start[index - part.start]]
        line, signal = {here: centre}, max(signal_of(objective, centre.point, block), centre.point[0])
        for place in places:
            point = centre.point.copy()
            point[index] = place
            rescale(objective, point, block, signal)
            if found := probe(objective, point, [block], centre.value):
                line[place] = found
        starts = best_first(valleys([line[place] for place in sorted(line)], margin) + starts[1:])
    return starts


def _frequencies(objective: Objective, start: Probe, block: int) -> list[float]:
    """Frequencies worth trying: a coarse grid, and where the response fitted at `start` and its differences peak."""
    evaluation, prior = objective.evaluate(start.point, ROUGH), objective.priors[block]
    usual = [0.1, 0.3, 0.7, 1.4, 2.5]
    if evaluation is None:
        return usual
    return usual + peaks(evaluation.solution.mean[prior.start : prior.start + prior.count].cpu().numpy())


def peaks(response: np.ndarray) -> list[float]:
    """Where the gain of `response`, and of its differences, is largest, in radians per lag."""
    gain = np.abs(np.fft.rfft(response, 8 * len(response)))[1:-1]
    omega = np.arange(1, len(gain) + 1) * math.pi / (len(gain) + 1)
    return sorted({float(omega[np.argmax(gain * omega**power)]) for power in (0, 1)})


def criterion_starts(objective: Objective, point: np.ndarray) -> list[Probe]:
    """Valleys of another criterion over a grid: the evidence's ladder, each rung at several scales."""
    rungs = list(filter(None, ladder(objective.likelihood(), point, range(len(objective.priors)))))

    def scaled(rung: Probe, shifts: Iterable[float]) -> list[Probe | None]:
        found = (objective.evaluate(objective.conform(rung.point + by * objective.scales), ROUGH) for by in shifts)
        return [None if one is None else Probe(one.point, one.value) for one in found]

    if len(rungs) == 1:  # only the scale is free, so it can be searched widely
        return valleys(scaled(rungs[0], np.arange(-15.0, 16.0, 1.5)))
    return valleys([next(iter(valleys(scaled(rung, (-3.0, 0.0, 3.0)))), None) for rung in rungs])
