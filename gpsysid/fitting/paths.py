"""The selection for one output, given the dead times and the absent paths that are known.

The search is first left free. That checks what was said, and keeps every delay that it allows in the average. It is
repeated without the absent inputs, and with a delay held wherever it ended outside the known range.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gpsysid.families.kernel import KernelComponent
from gpsysid.fitting.average import by_input
from gpsysid.fitting.outcome import Selection
from gpsysid.fitting.selection import select
from gpsysid.inference.options import Options
from gpsysid.knowledge.contradictions import CONTRADICTED, finding
from gpsysid.model.signals import Signals


def select_known(signals: Signals, output: int, options: Options) -> Selection:
    """As `select`, without the inputs that are absent, and with first lags that the known dead times allow."""
    known, best = options.known[output], select(signals, output, options)
    absent = [k for k, one in enumerate(known) if one.absent]
    if absent and any(signals.variance("input", k) for k in range(len(known)) if k not in absent):
        free = best
        for channel in absent:  # an input that never moves gets no term
            signals = signals.altered("input", channel, [np.zeros(length) for length in signals.lengths])
        best = select(signals, output, options)
        if (loss := _cost(best) - _cost(free)) > CONTRADICTED:
            heaviest = free.members[0].component
            gains = [float(one.sum()) for one in by_input(heaviest, heaviest.mean)[1]]
            for k in [k for k in absent if k not in free.silent]:
                text = f"alone it gives a gain of {gains[k]:.3g}, with a log evidence that is higher by {loss / 2:.3g}"
                best.findings.append(finding(signals.outputs[output], signals.inputs[k], "an absent path", text))
    allowed = {
        k: lags for k, one in enumerate(known) if (lags := one.first_lags(signals.dt)) and options.delay[k] is None
    }
    return _timed(best, allowed, signals, output, options) if allowed else best


def _timed(free: Selection, allowed: dict[int, range], signals: Signals, output: int, options: Options) -> Selection:
    def held(delays: dict[int, int]) -> Selection:
        given = tuple(delays.get(k, one) for k, one in enumerate(options.delay))
        return select(signals, output, replace(options, delay=given))

    best, delays = free, dict[int, int]()
    while outside := {k: lags for k, lags in allowed.items() if k not in delays and _first(best, k) not in lags}:
        delays |= {k: min(max(_first(best, k), lags[0]), lags[-1]) for k, lags in outside.items()}
        best = held(delays)
    # The free search does not look before lag 0. From the earliest lag, strides that halve find a response there.
    for k, lags in allowed.items():
        early = range(lags[0], min(lags.stop, 0))
        if early and (_first(best, k) <= 1 or k in best.silent or k in delays):
            lag, found, stride = early[0], held(delays | {k: early[0]}), (len(early) + 1) // 2
            while stride:
                if lag + stride in early and _cost(later := held(delays | {k: lag + stride})) < _cost(found):
                    lag, found = lag + stride, later
                else:
                    stride //= 2
            if _cost(found) < _cost(best):
                best, delays = found, delays | {k: lag}
    findings = [one for one in free.findings if best is not free] + best.findings
    if (loss := _cost(best) - _cost(free)) > CONTRADICTED:
        for k in [k for k in delays if _first(free, k) not in allowed[k]]:
            low, high = (max(_first(free, k) - by, 0) * signals.dt for by in (1, 0))
            text = f"alone it gives {low:.4g} to {high:.4g}, with a log evidence that is higher by {loss / 2:.3g}"
            said = f"dead_time={options.known[output][k].dead_time}"
            findings.append(finding(signals.outputs[output], signals.inputs[k], said, text))
    timely = [
        one
        for one in best.members
        if all(k in delays or next(iter(one.component.delay_shares(k)), lags[0]) in lags for k, lags in allowed.items())
    ] or best.members
    total = sum(one.weight for one in timely)
    return replace(best, members=[replace(one, weight=one.weight / total) for one in timely], findings=findings)


def _first(selection: Selection, channel: int) -> int:
    """The most probable first lag of one input."""
    shares: defaultdict[int, float] = defaultdict(float)
    for one in selection.members:
        for lag, share in one.component.delay_shares(channel).items():
            shares[lag] += one.weight * share
    return max(shares, key=shares.__getitem__, default=0)


def _cost(selection: Selection) -> float:
    """−2 log p of the most probable member with a likelihood."""
    assert selection.diagnosis is not None
    likely = [one.component for one in selection.members if one.group.by_likelihood]
    return min(map(selection.diagnosis.standing, likely or [KernelComponent.of(selection.best)]))
