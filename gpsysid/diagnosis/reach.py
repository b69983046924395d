"""Which lags the responses reach: the first basis, and what a pilot's residuals still correlate with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft

from gpsysid.diagnosis.disturbance import threshold
from gpsysid.estimate import Term
from gpsysid.families.component import Component
from gpsysid.families.kernel import KernelComponent
from gpsysid.inference.options import Options
from gpsysid.limits import MAX_COEFFICIENTS
from gpsysid.model.design import Design
from gpsysid.model.signals import Signals
from gpsysid.numerics.autoregression import burg

#: Lags with a coefficient each, to begin with: of one input, over all of them, and at least.
_DENSE, _DENSE_TOTAL, _FEWEST = 80, 100, 12

#: The most that they grow to, over all the inputs.
_MOST = 1000

#: A correlation counts if it explains at least this share of the residuals.
_SHARE = 0.01


def first_terms(signals: Signals, options: Options, first: Sequence[int]) -> tuple[tuple[Term, ...], tuple[int, ...]]:
    """A term for each input, from its lag in `first`; and how many of each one's lags have a coefficient."""
    inputs, length = len(signals.inputs), max(signals.lengths)
    # Past the record's length the prior alone carries a response on, which makes a slow plant's gain whole.
    room = {"periodic": length, "discard": min(min(signals.lengths) // 2, 120)}.get(options.initial, 3 * length)
    usual, terms, dense = min(_DENSE, max(_DENSE_TOTAL // inputs, _FEWEST), length), [], []
    moving = [channel for channel in range(inputs) if signals.variance("input", channel)]
    for channel, start in enumerate(first):
        # An input that never moves is a step at the start if it was zero before, or if there is nothing else.
        if moving and channel not in moving and not (options.initial == "zero" and signals.level("input", channel)):
            continue
        given = options.lags[channel] if options.delay[channel] is not None else None
        terms.append(Term("input", channel, start, given or max(min(room, MAX_COEFFICIENTS // inputs - start), 1)))
        basis = options.basis[channel] if options.basis else None
        dense.append(given or max(usual, 0 if basis is None else len(basis) - start))
    return tuple(terms), tuple(dense)


def extended(pilot: Component, options: Options) -> Design | None:
    """The pilot's design with more dense lags, or a term for a late arrival, where its residuals call for that."""
    design = pilot.design
    assert design.dense is not None
    record = int(np.argmax([len(times) for times in design.times]))
    times, errors = design.times[record], np.zeros(design.signals.lengths[record])
    y = design.signals.values(record, "output", design.output)
    errors[times] = design.whiteners[record]((y[:, None] - pilot.explained()[record])[times])[:, 0]
    terms, dense, skip = list(design.terms), list(design.dense), design.skip
    for channel in dict.fromkeys(term.channel for term in design.terms):
        own = [k for k, term in enumerate(design.terms) if term.channel == channel]
        if (options.lags[channel] and options.delay[channel] is not None) or design.initial == "discard":
            continue
        scores = _scores(errors, design.signals.values(record, "input", channel))[: max(terms[k].stop for k in own)]
        scores[: max(terms[own[0]].first, 0)] = 0
        for k in own:
            scores[max(terms[k].first, 0) : max(terms[k].first + dense[k], 0)] = 0
        if not scores.max(initial=0) > max(threshold(len(scores) + 1) + 1, np.sqrt(_SHARE * len(times))):
            continue
        lag = int(np.argmax(scores > 0.8 * scores.max()))
        k = max((k for k in own if terms[k].first <= lag), key=lambda k: terms[k].first)
        if lag - terms[k].first < 1.5 * dense[k] + 20:
            dense[k] = min(3 * dense[k], max(_MOST // len(terms), dense[k]))
        elif len(own) < 3:
            start = lag - min(20, dense[own[0]] // 2)
            terms.append(Term("input", channel, start, terms[k].stop - start))
            terms[k] = replace(terms[k], count=start - terms[k].first)  # the new term takes over from here
            dense.append(dense[own[0]])
            # Until a late response arrives, the output follows inputs from before the record.
            skip = max(skip, min(lag, min(design.signals.lengths) // 2) * (options.initial in (None, "estimate")))
    if (tuple(terms), tuple(dense)) == (design.terms, design.dense):
        return None
    return replace(design, terms=tuple(terms), dense=tuple(dense), skip=skip)


def pruned(pilot: KernelComponent, options: Options) -> Design | None:
    """The pilot's design without the terms that add nothing to another on the same input; None if there are none."""
    design = pilot.design
    assert design.dense is not None
    channels, kept = [term.channel for term in design.terms], list(range(len(design.terms)))
    for k, term in reversed(list(enumerate(design.terms))):
        shared = sum(channels[other] == term.channel for other in kept) > 1
        if shared and options.delay[term.channel] != term.first and pilot.candidate.silent(k):
            kept.remove(k)
    if len(kept) == len(channels):
        return None
    return replace(design, terms=tuple(design.terms[k] for k in kept), dense=tuple(design.dense[k] for k in kept))


def _scores(errors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The standard score of the correlation between `errors` and what is new in `values`, at each lag from 0."""
    values = values - values.mean()
    new = burg([values[:, None]], min(10, len(values) // 10), 2.0).whiten(values)
    size = fft.next_fast_len(2 * len(new), real=True)
    correlation, variance = (
        fft.irfft(fft.rfft(errors**power, size) * fft.rfft(new**power, size).conj(), size)[: len(new) * 3 // 4]
        for power in (1, 2)
    )
    # This variance holds for steps and bursts too.
    scores = np.abs(correlation) / np.sqrt(np.maximum(variance, 1e-9 * variance.max(initial=0) + 1e-300))
    # Under a periodic input, a lag near the period is the same as a short one.
    own = fft.irfft(np.abs(fft.rfft(new, size)) ** 2, size)[: len(scores)] / (len(new) - np.arange(len(scores)))
    repeats = np.flatnonzero(own[_FEWEST:] > 0.7 * own[:1])
    return scores[: (repeats[0] + _FEWEST) * 3 // 4] if len(repeats) else scores
