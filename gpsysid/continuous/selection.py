"""Settles the offset, the kind of noise and the dead times by the evidence."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from gpsysid.continuous.dead_time import Profile, dead_time
from gpsysid.continuous.model import Model
from gpsysid.continuous.noise import Noise
from gpsysid.continuous.plateau import Plateau, plateau
from gpsysid.continuous.tuning import MOST_NODES, Refined, Tuned, refine, tune
from gpsysid.inference.search import LOOSE, TIGHT

#: What a dead time, coloured noise or an impulse response's offset must gain in −2 log p: odds of 20 to 1.
MARGIN = 6.0

#: Structures are compared on meshes of this accuracy and of at most this many nodes an input.
_ROUGH, _ROUGH_NODES = 0.3, 120


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen structure, the dead times that stand for their posterior with their weights, and any flat top."""

    refined: Refined
    neighbours: list[tuple[float, Tuned]]
    ranges: dict[int, tuple[float, float]]
    plateau: Plateau | None


def select(model: Model) -> Selection:
    design, profiles = model.first_design(), {}
    start, doubtful, timing = None, {}, None
    if None in (model.offset, model.noise, *model.delays):
        best = _noise(model, refine(model, design, None, _ROUGH, _ROUGH_NODES, LOOSE).coarse)
        best = _offset(model, best)
        for index in [k for k, delay in enumerate(model.delays) if delay is None]:
            profile, gain = dead_time(model, best, index)
            if gain > MARGIN:
                # The mesh was shaped for a response that starts late, and so were the hyperparameters.
                best = refine(model, model.coarsened(profile.best.design), None, _ROUGH, _ROUGH_NODES, LOOSE).coarse
                profiles[index] = Profile(model, best, index, profile.span).narrow(profile.plausible(), resolution=10.0)
                best = profiles[index].best
            elif gain > -MARGIN / 2:  # none is what is reported, so it keeps at least half of the weight
                doubtful[index] = profile, 1 / (1 + math.exp(-min(gain, 0) / 2))
                timing = profile, -2 * float(np.logaddexp(0, gain / 2))
        if profiles:  # the misfit of a missing dead time looks like an offset or correlated noise
            again = replace(best.design, offset=design.offset, noise=design.noise)
            best = _offset(model, _noise(model, tune(model, again, best.point)))
        for index, profile in profiles.items():
            profiles[index] = Profile(model, best, index, profile.span).narrow(profile.plausible())
            best = profiles[index].best
            timing = profiles[index], profiles[index].marginal() - best.value
        design, start = best.design, best.point
    refined = refine(
        model, design, start, model.options.tolerance, int(MOST_NODES / math.sqrt(len(model.inputs))), TIGHT
    )

    design = refined.coarse.design
    neighbours, ranges = [], {index: (one.quantile(0.025), one.quantile(0.975)) for index, one in profiles.items()}
    reach = math.sqrt(max(3, len(profiles) + 1))  # Gauss–Hermite's three points, on each input's axis
    for profile in profiles.values() if model.options.average else ():
        for side in (-reach, reach):
            neighbours.append((0.5 / reach**2, profile.at(design, side, refined.coarse.point)))
    # A dead time that is possible but not proven would raise the peak of g, so the bands must allow for it.
    left = (1 - sum(weight for weight, _ in neighbours)) / max(len(doubtful), 1)
    for index, (profile, chance) in doubtful.items() if model.options.average else ():
        ranges[index] = 0.0, profile.quantile(1 - 0.025 / chance)
        for side in (-1, 1):
            neighbours.append((left * chance / 2, profile.at(design, side, profile.best.point)))
    flat = plateau(model, refined.coarse, timing)
    design.kept.clear()
    return Selection(refined, neighbours, ranges, flat)


def _offset(model: Model, best: Tuned) -> Tuned:
    """`best` without its offset, if the evidence favours none over one of about the output's size."""
    if model.offset is not None:
        return best
    if model.static:
        return _baseline(model, best)
    (nuisance,), size = best.evaluation.objective.statistics.nuisances, float(np.mean(model.y**2))
    weights = nuisance.regress[0, :-1]
    offset = best.design.centre + nuisance.regress[0, -1] - weights @ best.mean
    if offset**2 > 100 * (
        weights @ best.covariance @ weights + best.evaluation.noise_variance * nuisance.root[0, 0] ** 2
    ):
        return best
    rival = tune(model, replace(best.design, offset=False), best.point)
    return rival if rival.value < best.value + math.log(2 * math.pi * size) + offset**2 / size else best


def _baseline(model: Model, best: Tuned) -> Tuned:
    """`_offset` for an impulse, where only a response that has died out before the end shows an offset."""
    rival, objective = tune(model, replace(best.design, offset=False)), best.evaluation.objective
    for prior, part in zip(model.priors, objective.parts, strict=True):
        lags = np.array([0, 0.75 * prior.horizon])
        first, last = prior.function(best.point[part])(lags, lags, diag=True)
        if last > 1e-2 * first:
            return rival
    return rival if rival.value < best.value + math.log(2 * math.pi * np.mean(model.y**2)) + MARGIN else best


def _noise(model: Model, white: Tuned) -> Tuned:
    """`white` with the noise that the evidence favours."""
    if model.noise is not None:
        return white
    kind, span = model.options.noise, float(np.ptp(model.times)) or 1.0
    rivals = []
    if kind == "ar" or (kind is None and _correlated(white)):
        rivals.append(_minimise(model, white, lambda z: Noise(correlation=math.tanh(z / 5))))

    def walk(z: float) -> Noise:
        return Noise(drift=math.exp(z) / span)

    # Residuals do not show a drift, since a slow tail of g takes it up. So two sizes of it are tried.
    tries = (tune(model, replace(white.design, noise=walk(z)), white.point).value for z in (3, 7))
    if kind == "drift" or (kind is None and any(value < white.value for value in tries)):
        rivals.append(_minimise(model, white, walk))
    best = min(rivals, key=lambda one: one.value, default=white)
    return best if best.value < white.value - MARGIN * (kind is None) else white


def _correlated(white: Tuned) -> bool:
    (nuisance,), weights = white.evaluation.objective.statistics.nuisances, np.append(-white.mean, 1)
    errors = np.concatenate([rows @ np.append(-nuisance.regress @ weights, weights) for rows in white.design.rows()])
    return bool(errors[1:] @ errors[:-1] * math.sqrt(len(errors)) > 1.5 * errors @ errors)


def _minimise(model: Model, white: Tuned, noise: Callable[[float], Noise]) -> Tuned:
    """The best of a family of noises, which is white at 0 or nearly so, and all memory at 18."""
    best = white

    def cost(z: float) -> float:
        nonlocal best
        found = tune(model, replace(best.design, noise=noise(z)), best.point)
        best = min(best, found, key=lambda one: one.value)
        return found.value

    minimize_scalar(cost, bounds=(0.0, 18.0), method="bounded", options={"xatol": 0.25})
    return best
