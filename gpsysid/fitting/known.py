"""What is known, applied to the members of an average, whose responses have a coefficient on every lag."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpsysid.estimate import Finding
from gpsysid.fitting import average
from gpsysid.fitting.average import Responses
from gpsysid.fitting.weights import Weighted
from gpsysid.inference.known import Known
from gpsysid.knowledge.conditions import DRAWS, Path, conditioned
from gpsysid.knowledge.contradictions import contradictions
from gpsysid.model.design import Design

#: The share of a rational member's gain that lies in the tail where its linearisation cannot be trusted for a sign.
_TAIL = 0.05


def obeying(
    design: Design, members: Sequence[Weighted], first: int, each: Sequence[Responses], known: Sequence[Known]
) -> tuple[list[Weighted], Responses, int, list[Finding]]:
    """Condition each member's responses, from lag `first`, and mix them again.

    Returns:
        The members with their new weights, heaviest first; the mixture; the number of draws that end its tables; and
        the contradictions.
    """
    signals, weights = design.signals, [one.weight for one in members]
    silent = [_silent(one, first, signals.dt) for one in known]
    paths = [
        [_path(table, first, count, signals.dt, design.integrators) for table, count in zip(own, silent, strict=True)]
        for own in each
    ]
    # A change of pole adds t·e^(−t/τ) to a linearised e^(−t/τ), which turns the far tail's sign although the member
    # itself keeps it. A condition there would rule out faster poles, and so raise the gain.
    tails = [
        {k: rows for k, one in enumerate(known) if one.monotone and (rows := _tail(own[k].values[:, 0]))}
        if member.component.family == "rational" and not design.integrators
        else {}
        for member, own in zip(members, paths, strict=True)
    ]
    for own, tail in zip(paths, tails, strict=True):
        for k, rows in tail.items():
            own[k] = own[k]._replace(values=np.vstack([own[k].values[:-rows], own[k].step[-1:]]))
    findings = contradictions(weights, paths, known, signals.inputs, signals.outputs[design.output])
    found = conditioned(weights, paths, known)
    kept = [
        (float(weight), member, [_capped(one @ matrix) if k in tail else one @ matrix for k, one in enumerate(own)])
        for weight, member, own, tail, matrix in zip(found.weights, members, each, tails, found.maps, strict=True)
        if matrix is not None and weight
    ]
    if found.drawn:
        responses = [_pooled(tables) for tables in zip(*(own for *_, own in kept), strict=True)]
    else:
        responses = average.mixture([(weight, own) for weight, _, own in kept], [0] * len(kept))
    for table, count in zip(responses, silent, strict=True):
        table[:count] = 0  # it is already, but for rounding
    weighted = [replace(member, weight=weight) for weight, member, _ in sorted(kept, key=lambda one: -one[0])]
    return weighted, responses, DRAWS * found.drawn, findings


def _silent(known: Known, first: int, dt: float) -> int | None:
    """How many leading lags are zero; None for all."""
    lags = known.first_lags(dt)
    return None if known.absent else max(lags[0] - first, 0) if lags else 0


def _path(table: np.ndarray, first: int, silent: int | None, dt: float, integrators: int) -> Path:
    values = table
    for _ in range(integrators):  # the table is of g's differences, and its sum is the slope
        values = values.cumsum(axis=0)
    step = np.pad(table, ((1, 0), (0, 0))).cumsum(axis=0)
    return Path(values[silent or 0 :], (first - 1 + np.arange(len(step))) * dt, step, table[:silent])


def _tail(mean: np.ndarray) -> int:
    """How many last lags of a response hold `_TAIL` of its gain; none unless it keeps its sign there."""
    rows = int(np.sum(np.abs(mean[::-1]).cumsum() < _TAIL * abs(mean.sum())))
    return rows * bool((mean[len(mean) - rows :] * mean.sum() >= 0).all())


def _capped(draws: np.ndarray) -> np.ndarray:
    """Responses, (lags, k), with the same gains, whose steps stop where they first reach them."""
    steps = draws.cumsum(axis=0)
    sign = np.sign(steps[-1])
    rising = np.maximum.accumulate(sign * steps, axis=0).clip(0, np.abs(steps[-1]))
    return sign * np.diff(rising, axis=0, prepend=0.0)


def _pooled(tables: Sequence[np.ndarray]) -> np.ndarray:
    """The table of these draws: their mean, their deviations as a root, and their deviations themselves."""
    rows = max(map(len, tables))
    draws = np.hstack([np.pad(one, ((0, rows - len(one)), (0, 0))) for one in tables])
    mean = draws.mean(axis=1, keepdims=True)
    draws = draws[:, np.random.default_rng(0).permutation(DRAWS)] - mean  # so that the first few are a fair sample
    return np.hstack([mean, draws / math.sqrt(DRAWS), draws])
