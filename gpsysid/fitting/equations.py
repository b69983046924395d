"""From weighted components to the numbers of an `Equation`: its terms, its constant and its noise.

A *table* holds a distribution by columns: the mean, a root of the covariance, and last any draws less the mean.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gpsysid.estimate import Belief, Equation, Term
from gpsysid.fitting import average, level, regressors
from gpsysid.fitting.average import Responses
from gpsysid.fitting.weights import Weighted
from gpsysid.inference.options import Options
from gpsysid.model.design import Design
from gpsysid.numerics.autoregression import Autoregression, burg
from gpsysid.numerics.gram import lagged_product


def arx_equation(
    members: Sequence[Weighted], tables: Sequence[np.ndarray], options: Options, draws: Sequence[int]
) -> tuple[Equation, list[np.ndarray]]:
    """The equation that keeps A and B, from each member's table over θ; and each record's innovations, (N,)."""
    heaviest = members[0].component
    design = heaviest.design
    (table,) = average.mixture([(one.weight, [table]) for one, table in zip(members, tables, strict=True)], draws)
    each = [design.constant(record, heaviest.solution.statistics) for record in design.records]
    levers = np.array([lever for lever, _ in each])
    constant = -levers.mean(axis=0)[:-1] @ table
    constant[0] += levers[:, -1].mean()
    parts = []
    for channel in range(len(design.signals.inputs)):
        first, values = _signal(design, "input", channel, table)
        parts.append(_trimmed("input", channel, first, values, options.delay[channel], options.lags[channel]))
    for term in [one for one in design.terms if one.kind == "output"]:
        parts.append(_trimmed("output", term.channel, *_signal(design, "output", term.channel, table), 1, term.count))
    betas = [one.regress[:, -1:] - one.regress[:, :-1] @ table[:, :1] for one in heaviest.solution.statistics.nuisances]
    explained = design.explained(table[:, :1], betas)
    innovations = [np.full(len(one), np.nan) for one in explained]
    for record, times in enumerate(design.times):
        innovations[record][times] = (design.signals.values(record, "output", design.output) - explained[record][:, 0])[
            times
        ]
    variance = sum(one.weight * one.component.noise_variance for one in members)
    if any(one.component.design.noise.floor for one in members):  # the floor is no part of the record's own noise
        variance = float(np.nanmean(np.concatenate(innovations) ** 2))
    deviation = math.sqrt(variance * sum(leeway for _, leeway in each)) / len(each)
    constants = levers[:, -1] - levers[:, :-1] @ table[:, 0]
    return _equation(design, parts, constant, deviation, sum(draws), variance, constants), innovations


def fir_equation(
    design: Design, first: int, responses: Responses, options: Options, draws: int, fitted: float | None, freedom: float
) -> tuple[Equation, list[np.ndarray]]:
    """The equation that holds the responses themselves, from lag `first`; and each record's innovations, (N,).

    Args:
        fitted: σ², where the design's own noise model is to be kept. Otherwise that is fitted to the simulation errors.
        freedom: The degrees of freedom that the responses took from those errors.
    """
    given, static = design.signals, np.zeros((0, responses[0].shape[1]))
    if given.regressor_names:
        static, root = regressors.coefficients(design, first, responses)
        scatter = root @ np.random.default_rng(1).standard_normal((len(root), draws))
        static[:, static.shape[1] - draws :] += scatter
        static = np.hstack([static[:, :1], root, static[:, 1:]])
        responses = [np.insert(one, [1] * len(root), 0.0, axis=1) for one in responses]
        design, freedom = regressors.without(design, static[:, 0]), freedom + len(root)
    runs = [level.run(design, record, first, [one[:, 0] for one in responses]) for record in design.records]
    errors = []
    for run, times, length in zip(runs, design.times, design.signals.lengths, strict=True):
        values = np.full(length, np.nan)
        values[times[run.settled]] = run.errors[run.settled]
        errors.append(np.diff(values, design.integrators, prepend=[np.nan] * design.integrators)[:, None])
    rows = max(sum(int(np.isfinite(one).sum()) for one in errors), 1)
    # The design's filter steps from one observed row to the next, and an equation's from one sample to the next.
    dense = sum(map(len, design.times)) > sum(design.signals.lengths) / 2
    if fitted is None or design.integrators or design.noise.drift or (design.noise.colour.order and not dense):
        noise, variance = (
            _autoregression(errors, rows * dense, freedom) if rows > 1 else (design.noise.colour, design.noise.variance)
        )
    else:
        noise, variance = design.noise.colour, fitted
    # The variance of a mean: the spectrum at zero frequency over the rows.
    deviation = math.sqrt(variance * min(noise.polynomial.sum() ** -2 / rows, noise.variance_ratio)) * bool(
        design.offset
    )
    x = [given.regressors(record, centred=False) for record in design.records]
    constants = np.array([_constant(design, k, first, responses, run, x[k], static) for k, run in enumerate(runs)])
    parts = [_trimmed("input", k, first, one, options.delay[k], options.lags[k]) for k, one in enumerate(responses)]
    start = np.polynomial.polynomial.polyval(np.arange(1.0 - design.integrators, 1), np.append(runs[0].polynomial, 0.0))
    equation = replace(
        _equation(
            design, parts, np.vstack([static, constants.mean(axis=0)]), deviation, draws, variance, constants[:, 0]
        ),
        noise_filter=noise.polynomial,
        start=start + design.centre(0, "output", design.output),
        before=runs[0].before + design.signals.centres["input"][0] if design.initial == "estimate" else np.zeros(0),
    )
    return equation, [noise.whiten(one)[:, 0] for one in errors]


def _autoregression(errors: list[np.ndarray], rows: int, freedom: float) -> tuple[Autoregression, float]:
    """D(q) and σ² of simulation errors, (N, 1) for each record, of which `rows` can tell the colour."""
    noise = burg(errors, min(int(10 * math.log10(rows + 1)), rows // 10), math.log(rows + 1), patience=8)
    squares = np.concatenate([noise.filter(one) for one in errors]) ** 2
    count = int(np.isfinite(squares).sum())
    return noise, float(np.nansum(squares)) / max(count - freedom, count / 2, 1)


def _signal(design: Design, kind: str, channel: int, table: np.ndarray) -> tuple[int, np.ndarray]:
    """The first lag and the rows of all the terms on one signal, added up."""
    own = [k for k, term in enumerate(design.terms) if (term.kind, term.channel) == (kind, channel)]
    first, values = min([design.terms[k].first for k in own], default=1), np.zeros((0, table.shape[1]))
    for k in own:
        values = average.added(values, design.response(k, table), design.terms[k].first - first)
    return first, values


def _trimmed(
    kind: Literal["input", "output"], channel: int, first: int, table: np.ndarray, delay: int | None, lags: int | None
) -> tuple[Term, np.ndarray]:
    """A signal's term and rows, without the lags before any member's delay, and as many as the options give."""
    used = np.flatnonzero(table.any(axis=1))
    low = (int(used[0]) if len(used) else 0) if delay is None else max(delay - first, 0)
    high = max(int(used.max(initial=low)) + 1, low + (lags or 1))
    return Term(kind, channel, first + low, high - low), average.added(np.zeros((high, table.shape[1])), table[:high])[
        low:
    ]


def _constant(
    design: Design, record: int, first: int, responses: Responses, run: level.Run, x: np.ndarray, static: np.ndarray
) -> np.ndarray:
    """One record's κ in raw units, for each column of `responses` and of `static`, the table of β on `x`."""
    length, count = design.signals.lengths[record], design.integrators
    # κ is the polynomial's difference of order `count` at the last sample.
    ends = (length - np.arange(count + 1.0)[::-1, None]) ** np.arange(len(run.polynomial))
    mix, weights = np.diff(ends, count, axis=0)[0], np.zeros(length)
    weights[design.times[record]] = mix @ run.estimator
    constant = np.append(0.0, -(weights @ x) @ static[:, 1:])
    for channel, table in enumerate(responses):
        if len(table):
            lever = lagged_product(level.series(design, record, channel, first, len(table)), weights[::-1, None])
            constant[1:] -= lever[::-1, 0] @ table[:, 1:]
            centre = design.reference(record, channel) if count else design.centre(record, "input", channel)
            constant -= centre * table.sum(axis=0)
    constant[0] += mix @ run.polynomial + design.centre(record, "output", design.output) * (not count)
    return constant


def _equation(
    design: Design,
    parts: list[tuple[Term, np.ndarray]],
    constant: np.ndarray,
    deviation: float,
    draws: int,
    variance: float,
    constants: np.ndarray,
) -> Equation:
    """`constant` ends the belief: any β and then κ, which has an independent normal error of this `deviation` too."""
    table = np.insert(np.vstack([*(values for _, values in parts), constant]), 1, 0.0, axis=1)
    table[-1, 1] = deviation
    moments, scatter = np.hsplit(table, [table.shape[1] - draws])
    scatter[-1] += deviation * np.random.default_rng(0).standard_normal(draws)
    mean, root = np.hsplit(average.compressed(moments), [1])
    belief = Belief(mean[:, 0].copy(), root.copy(), (mean + scatter).T if draws else None)
    terms = tuple(term for term, _ in parts)
    return Equation(terms, belief, variance, np.ones(1), design.initial, constants, {}, math.nan, math.nan, {})
