"""Each input's delay, by evidence. Delays differ only in the prior, so they share one set of statistics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpsysid.inference.candidate import Candidate, Structure, tune
from gpsysid.inference.search import LOOSE
from gpsysid.inference.starts import probe
from gpsysid.model.objective import Evaluation, Objective

#: Delays tried in one pass; a longer range is narrowed over several passes.
_TRIED = 10

#: Rivals further behind than this in −2 log p have too little weight to matter.
NEGLIGIBLE = 14.0


def delayed(structure: Structure, term: int, delay: int) -> Structure:
    return replace(structure, delays=(*structure.delays[:term], delay, *structure.delays[term + 1 :]))


def allowed(structure: Structure, term: int) -> range:
    """The delays of a term that the data can tell apart."""
    power = structure.statistics.power[slice(*structure.regression.edges[term : term + 2])]
    # Lag 0 of an input that is on from the first sample is the offset over again.
    seen = np.flatnonzero(power > 1e-12 * power.max())
    last = min(int(seen[-1]) - 2, len(power) - (structure.options.lags[structure.regression.terms[term].channel] or 4))
    return range(int(seen[0]), max(last, int(seen[0]), structure.delays[term]) + 1)


def _moved(objective: Objective, structure: Structure) -> Objective:
    return objective.on(structure.statistics, structure.priors)


def best_delay(candidate: Candidate, term: int) -> Candidate:
    """`candidate` retuned at the most probable delay of one input, between its first lag and its response's peak."""
    options = allowed(candidate.structure, term)
    low, high = options[0], min(max(int(np.abs(candidate.response(term)).argmax()) + 1, options[0]), options[-1])
    while True:
        tried = np.unique(np.linspace(low, high, _TRIED).round().astype(int)).tolist()
        objective, best, lowest = candidate.evaluation.objective, None, np.inf
        for delay in tried:
            structure = delayed(candidate.structure, term, delay)
            found = probe(_moved(objective, structure), candidate.evaluation.point, [term], lowest)
            if found is not None and found.value < lowest:
                best, lowest = (structure, found.point), found.value
            elif found is None or found.value > lowest + 5 * NEGLIGIBLE:
                break  # the response's start has been cut off, and later delays only cut more
        if best is None:
            return candidate
        candidate = tune(*best, LOOSE)
        if len(tried) == high - low + 1:
            return settle(candidate, term)
        place = tried.index(candidate.structure.delays[term])
        low, high = tried[max(place - 1, 0)], tried[min(place + 1, len(tried) - 1)]


def nearest(candidate: Candidate, term: int, lag: int) -> Candidate:
    """`candidate` retuned with one term starting at its last knot up to `lag`, if that is more probable."""
    structure, options = candidate.structure, allowed(candidate.structure, term)
    knots = structure.regression.terms[term].first + structure.regression.knots(term)
    delay = min(max(int(knots.searchsorted(lag, "right")) - 1, options[0]), options[-1])
    if delay == structure.delays[term]:
        return candidate
    rival = tune(delayed(structure, term, delay), candidate.evaluation.point, LOOSE, candidate.value)
    return min(candidate, rival, key=lambda one: one.value)


def neighbours(candidate: Candidate, term: int) -> Iterator[tuple[Structure, Evaluation, int]]:
    """The other delays of one input that carry weight, at the same hyperparameters, and how many each stands for."""
    evaluation, centre = candidate.evaluation, candidate.structure.delays[term]
    options = allowed(candidate.structure, term)
    for sign in (1, -1):
        distance = stride = 1
        while centre + sign * distance in options:
            structure = delayed(candidate.structure, term, centre + sign * distance)
            found = _moved(evaluation.objective, structure).evaluate(evaluation.point, evaluation.accuracy)
            if found is None or found.value > evaluation.value + NEGLIGIBLE:
                break
            yield structure, found, stride
            stride = max(1, distance // 2)
            distance += stride


def settle(candidate: Candidate, term: int) -> Candidate:
    """Moves one input's delay, and retunes, for as long as a neighbouring one is better."""
    for _ in range(6):
        rival = min(neighbours(candidate, term), key=lambda one: one[1].value, default=None)
        if rival is None or rival[1].value > candidate.value - LOOSE.tolerance:
            break
        candidate = tune(rival[0], rival[1].point, LOOSE)
    return candidate
