"""The effect of inputs that are not known, before a record or in its gaps, as a few nuisance columns.

A stretch of unknown input s that ends at time T adds Σ_j g(t − T + j) s(T − j) to the output from then on. With s as
large as the logged input and g as last fitted, that is Gaussian with a rank close to the plant's order plus its delay.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpsysid.families.component import Component
from gpsysid.model.design import Design, Unknown
from gpsysid.numerics import grading
from gpsysid.numerics.gaps import runs
from gpsysid.numerics.gram import lagged_product

#: An unknown input is taken to vary this many times as much as the logged one, since it need not be like it.
_WIDTH = 1.5

#: Columns smaller than this, in standard deviations of the noise, are left out.
_SMALLEST = 0.1

#: The most columns that a record's gaps may take.
_MOST = 200


def _persistence(values: np.ndarray) -> float:
    """A signal's correlation from one sample to the next, from 0 to just under 1."""
    moves = np.diff(values)
    if not np.isfinite(moves).any() or not np.nanvar(values):
        return 1 - 1e-6
    return float(np.clip(1 - np.nanmean(moves**2) / (2 * np.nanvar(values)), 0.0, 1 - 1e-6))


def bridged(values: np.ndarray) -> np.ndarray:
    """One input, (N,), with each NaN at its expected value, were the input a first-order autoregression."""
    missing, centre, pole = np.isnan(values), np.nanmean(values), _persistence(values)
    known = np.where(missing, 0.0, values - centre)
    for start, stop in runs(missing):
        left = pole ** np.arange(1, stop - start + 1) * (start > 0)
        right = pole ** np.arange(stop - start, 0, -1) * (stop < len(values))
        before, after = known[max(start - 1, 0)], known[min(stop, len(values) - 1)]
        known[start:stop] = (left * (1 - right**2) * before + right * (1 - left**2) * after) / (1 - (left * right) ** 2)
    return np.where(missing, known + centre, values)


def shaped(leader: Component, design: Design) -> Design:
    """`design` with its `unknown` columns shaped on the responses of `leader`."""
    fitted, found = leader.design, []
    responses = []
    for k, term in enumerate(fitted.terms):
        response = np.append(np.zeros(max(term.first, 0)), fitted.response(k, leader.mean)[max(-term.first, 0) :])
        size = _WIDTH * math.sqrt(fitted.signals.level(term.kind, term.channel))
        pole = _persistence(fitted.signals.values(0, term.kind, term.channel))
        responses.append(
            (term, size * response[: np.flatnonzero(response).max(initial=0) + 1], (leader.delays[k], pole))
        )
    least = _SMALLEST * math.sqrt(design.noise.variance)
    for record, length in enumerate(design.signals.lengths):
        past = np.zeros((length, 0))
        if design.initial == "estimate":
            past = np.hstack([_effects(response, len(response), *rest, length) for _, response, rest in responses])
            past = _principal(past, least)[:, : len(design.times[record]) // 4]
        later = []
        for gap in sorted((one for one in design.gaps if one.record == record), key=lambda one: one.start - one.stop)[
            :_MOST
        ]:
            for term, response, rest in responses:
                if (term.kind, term.channel) == ("input", gap.channel) and gap.stop < length:
                    for _ in range(design.integrators):
                        response = np.cumsum(np.pad(response, (0, max(length - len(response), 0))))
                    effects = _principal(_effects(response, gap.stop - gap.start, *rest, length - gap.stop), least)
                    later += [np.append(np.zeros(gap.stop), one) for one in effects.T]
        later.sort(key=lambda one: -float(one @ one))
        gaps = np.column_stack([np.zeros((length, 0)), *later[: min(_MOST, len(design.times[record]) // 3)]])
        found.append(Unknown(_polynomial(leader, design, record), past, gaps))
    return replace(design, unknown=tuple(found))


def degree(design: Design) -> int:
    """Of the polynomial in time that integrators add: from their first state, and from the inputs' unknown balance."""
    return 0 if design.initial in ("zero", "steady") else design.integrators


def _polynomial(leader: Component, design: Design, record: int) -> np.ndarray:
    """(t / N)^k for k from 1, each as large as the output and the summed inputs' effect allow, (N, degree)."""
    length = design.signals.lengths[record]
    size = math.sqrt(design.level("output", design.output))
    more = design.integrators - leader.design.integrators
    for k, term in enumerate(design.terms if degree(design) else ()):
        gain = np.abs(np.diff(np.pad(leader.design.response(k, leader.mean)[:, 0], (2, 0)), more).cumsum()).max()
        size += gain * math.sqrt(design.level("input", term.channel))
    return 3 * size * ((np.arange(length)[:, None] + 1) / length) ** np.arange(1, degree(design) + 1)


def _effects(response: np.ndarray, count: int, delay: int, pole: float, rows: int) -> np.ndarray:
    """The first `rows` outputs after `count` unknown inputs: a column for each knot of theirs, and one for all."""
    count, reach = min(count, len(response) - 1), min(len(response) - 1, rows)
    if count < 1:
        return np.zeros((rows, 0))
    knots = grading.knots(count, min(max(delay, 0), 150) + 4)
    hats = grading.interpolate(knots, np.eye(len(knots)))
    # A wide hat averages over many independent inputs, and the nearest inputs move together.
    lasting = (1 + pole) / (1 - pole)
    together = pole ** (np.arange(count)[:, None] / np.array([1.0, 4.0]))
    shapes = np.column_stack([hats * np.sqrt(np.minimum(lasting / hats.sum(axis=0), 1)), together * [1, 0.5]])
    effects = lagged_product(np.append(response[1:], np.zeros(count))[: reach + count - 1], shapes[::-1])
    return np.pad(effects, ((0, rows - reach), (0, 0)))


def _principal(effects: np.ndarray, least: float) -> np.ndarray:
    """Columns with the same covariance as `effects`, largest first, without those smaller than `least`."""
    reach = np.flatnonzero(np.abs(effects).max(axis=1, initial=0.0) > least / len(effects)).max(initial=0) + 1
    vectors, sizes, _ = np.linalg.svd(effects[:reach], full_matrices=False)
    kept = sizes > max(least, 1e-13 * sizes.max(initial=0.0))
    return np.pad(vectors[:, kept] * sizes[kept], ((0, len(effects) - reach), (0, 0)))
