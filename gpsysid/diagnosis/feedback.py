"""Whether an input reacts to the output, by comparing joint models of the two.

In an open loop, u follows from its own past and y from u. In a closed one, y follows from earlier inputs and u from y.
Both factorise the same joint density, and with enough lags either fits a Gaussian record. The true one is simpler,
and it alone keeps rare large events, such as changes of a setpoint, out of one of its two innovations. So each is
scored by BIC under Student-t innovations. Signs help too: feedback is negative, so a controller shows as a response at
lag 0 that opposes the plant's own.

An input that is held between moves is predicted exactly on most rows by any model. There the question is only whether
the output's innovations correlate with the input's later ones.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from gpsysid.diagnosis.disturbance import tails
from gpsysid.inference.options import Options
from gpsysid.model.signals import Signals
from gpsysid.numerics.autoregression import divide
from gpsysid.numerics.gram import lagged

#: The most lags of a signal, and the most columns in all.
_LAGS, _COLUMNS = 24, 100

#: Innovations with less than this share of their signal's variance are all alike: exact.
_EXACT = 1e-6

#: The rows that are read.
_ROWS = 5000

#: −2 log of the prior odds against a closed loop, where lag 0 does not look like a controller's.
_CLOSED_COST = 16.0

#: A long record finds a gain of this much a row, in −2 log p, in a plant's nonlinearity alone.
_MISFIT = 0.005

#: Neither joint model is exactly true, so their odds are raised to the inverse of this.
_TEMPERATURE = 2.0

#: A loop has no outside signal if the output explains all but this share of what is new in the input.
_OUTSIDE = 0.02

#: A control law is all but exact if it divides the variance of the input's innovations by this.
_CONTROLLED = 10.0

#: The probability that lag 0 is a controller's where the record cannot tell.
_UNDECIDED = 0.3

#: Later inputs that each innovation is tested against, and the chance that this finds feedback in an open loop.
_LEADS, _FALSE_ALARM = 12, 1e-5


class Loop(NamedTuple):
    """What is known of feedback to one input.

    Attributes:
        closed: The probability that it reacts to the output.
        immediate: The probability that it does so within a sample, so that lag 0 is not the plant's.
        bare: Whether it follows from the output alone, with no outside signal in the loop.
    """

    closed: float = 0.0
    immediate: float = 0.0
    bare: bool = False


def loops(signals: Signals, output: int, options: Options) -> list[Loop]:
    """For each input. A declared loop is closed on the inputs that show it, or failing that on all of them."""
    inputs, declared = range(len(signals.inputs)), options.declares_loop(signals)
    if options.feedback is False or (options.initial == "periodic" and not declared):
        return [Loop() for _ in inputs]  # an input that repeats exactly does not follow the noise
    found = [loop(signals, output, channel) for channel in inputs]
    if not declared:
        return found
    shown = [one.closed > 0.5 for one in found]
    if len(shown) > 1 and all(one.setpoint is not None for one in signals.records):
        # A controller acts on the error, so its input shows far more clearly against that than against the output.
        errors = [one.y[:, output] - one.setpoint[:, output] for one in signals.records if one.setpoint is not None]
        against = signals.altered("output", output, errors)
        shown = [one or loop(against, output, channel).closed > 0.5 for channel, one in enumerate(shown)]
    return [
        Loop(1.0, 1.0, one.bare) if closed or not any(shown) else one for one, closed in zip(found, shown, strict=True)
    ]


def loop(signals: Signals, output: int, channel: int) -> Loop:
    """The evidence on feedback from one output to one input."""
    inputs = len(signals.inputs)
    lags = min(_LAGS, max(_COLUMNS // (inputs + 1), 3), min(signals.lengths) // (6 * (inputs + 1)))
    while lags >= 1 and len(table := _table(signals, output, lags)) < min(sum(signals.lengths), _ROWS) / 3:
        lags //= 2
    if lags < 1 or not (table[:, channel, 0].any() and table[:, inputs, 0].any()):
        return Loop()
    every, rows = list(range(inputs + 1)), len(table)
    rest = [k for k in every[:-1] if k != channel]
    held = np.mean(table[:, channel, 0] == table[:, channel, 1]) > 0.5
    alone, proper = (
        _fit(table, target, rest, earlier, robust=not held)
        for target, earlier in ((channel, every[:-1]), (inputs, every))
    )
    if held:
        closed = _leads(proper.errors, alone.errors)
        return Loop(float(closed), float(closed and not _sign(table, channel, proper) > 0))
    reacting, delayed = (_fit(table, channel, now, every, alone.floor) for now in ([*rest, inputs], rest))
    charge = _CLOSED_COST + _MISFIT * rows
    if min(reacting.cost, delayed.cost) > alone.cost:
        return Loop()
    if reacting.errors.var() < _OUTSIDE * alone.errors.var() and _controller(table, channel, reacting):
        return Loop(1.0, 1.0, True)
    direct = _fit(table, inputs, [channel, *rest], every, proper.floor)
    sign = _sign(table, channel, proper) if direct.cost < proper.cost - charge else 0.0
    costs = {
        "open": alone.cost + min(direct.cost, proper.cost),
        "delayed": delayed.cost + proper.cost + charge,
        "immediate": math.inf if sign > 0 else reacting.cost + proper.cost + charge * (sign == 0),
        "feedthrough": delayed.cost + direct.cost + charge if sign > 0 else math.inf,
    }
    chance = dict(zip(costs, special.softmax(-np.array([*costs.values()]) / (2 * _TEMPERATURE)).tolist(), strict=True))
    immediate = chance["delayed"] + chance["immediate"]
    # Inputs that move with each other within a sample have a common cause, which may reach the output as fast. Only
    # a control law that is all but exact then tells lag 0's direction.
    exact = reacting.cost < alone.cost - rows * math.log(_CONTROLLED)
    if rest and sign and not exact and _fit(table, channel, [], every[:-1], alone.floor).cost > alone.cost + charge:
        immediate = min(immediate, _UNDECIDED)
    return Loop(1 - chance["open"], immediate)


def _controller(table: np.ndarray, channel: int, law: _Fit) -> bool:
    """Whether an exact relation is a control law, and not a plant without noise: it integrates, or its input wanders.

    An exact relation holds both ways, so its form is all there is to go by.
    """
    u = table[:, channel, :2] - table[:, channel, 0].mean()
    proportional = not len(law.past) and np.mean(u[:, 0] * u[:, 1]) > 0.5
    return bool(proportional or abs(1 - law.past[:, channel].sum()) < 0.01 * np.abs(law.past[:, channel]).sum())


def _table(signals: Signals, output: int, lags: int) -> np.ndarray:
    """The inputs and the output, standardised, at lags 0 to `lags` on complete rows, (rows, signals, lags + 1)."""
    parts = []
    for record in signals.records:
        values = np.column_stack([record.u, record.y[:, output]])[: max(_ROWS // len(signals.records), 200)]
        if np.isnan(values).all(axis=0).any():
            continue
        low, middle, high = np.nanquantile(values, [0.02, 0.5, 0.98], axis=0)
        values = np.where(
            (np.abs(values - middle) > 10 * (high - low)) & (high > low), np.nan, values - middle
        )  # error codes
        table = np.stack([lagged(np.ascontiguousarray(one), lags + 1) for one in values.T], axis=1)
        parts.append(table[np.isfinite(table).all(axis=(1, 2))])
    table = np.concatenate([np.zeros((0, len(signals.inputs) + 1, lags + 1)), *parts])
    spread = table[:, :, :1].std(axis=0) if len(table) else np.zeros(1)
    return table * np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


class _Fit(NamedTuple):
    """One signal's regression at the order with the least `cost`, which is BIC.

    Attributes:
        past: The coefficients of the earlier values, (order, signals).
        floor: The variance of the innovations below which exactness earns nothing.
    """

    cost: float
    errors: np.ndarray
    past: np.ndarray
    floor: float


def _fit(
    table: np.ndarray,
    target: int,
    now: list[int],
    earlier: list[int],
    floor: float | None = None,
    *,
    robust: bool = True,
) -> _Fit:
    """One signal on others at lag 0 and on the past of the `earlier` ones. Without a `floor`, it sets its own."""
    rows, y = len(table), table[:, target, 0]
    columns = np.column_stack(
        [np.ones(rows), table[:, now, 0], table[:, earlier, 1:].transpose(0, 2, 1).reshape(rows, -1)]
    )
    counts = 1 + len(now) + len(earlier) * np.arange(table.shape[2])
    weights, least, gain = np.ones(rows), floor or _EXACT, 0.0
    for _ in range(4):
        weighted = columns * weights[:, None]
        lower = np.linalg.cholesky(weighted.T @ columns + 0.1 * _EXACT * weights.sum() * np.eye(columns.shape[1]))
        scores = linalg.solve_triangular(lower, y @ weighted, lower=True, check_finite=False)
        left = np.maximum(y * y @ weights - np.cumsum(scores**2)[counts - 1], 0) + least * weights.sum()
        count = counts[np.argmin(rows * np.log(left) + counts * math.log(rows))]
        theta = linalg.solve_triangular(lower[:count, :count].T, scores[:count], check_finite=False)
        errors = y - columns[:, :count] @ theta
        least = floor or max(0.02 * float(np.median(errors**2)), _EXACT)
        heavy = tails(errors**2 + least) if robust else None
        if heavy is None or not (gain := max(heavy.gain - math.log(rows), 0.0)):
            break
        weights = heavy.weights(errors**2 + least)
    cost = rows * math.log(float(np.mean(errors**2)) + least) - gain + count * math.log(rows)
    return _Fit(cost, errors, theta[counts[0] :].reshape(-1, len(earlier)), least)


def _sign(table: np.ndarray, channel: int, proper: _Fit) -> float:
    """1 if the output moves with an input's innovation as it goes on to do after it, −1 if against it; 0 if unclear."""
    inputs = list(range(table.shape[1] - 1))
    new = _fit(table, channel, [k for k in inputs if k != channel], [*inputs, len(inputs)], robust=False).errors
    at_once = float(new @ proper.errors) / math.sqrt(float(new**2 @ proper.errors**2) + 1e-300)
    drive = np.pad(proper.past[:, channel], (0, 2 * _LAGS)).cumsum()
    step = divide(np.append(1.0, -proper.past[:, -1]), drive[:, None])[:, 0]
    return float(np.sign(at_once * step[np.abs(step).argmax()]) if step.any() else 1.0) * (abs(at_once) > 3)


def _leads(errors: np.ndarray, later: np.ndarray) -> bool:
    """Whether `errors` correlate with the next few of `later`, under a variance that holds for steps and bursts too."""
    later = np.append(later[1:], np.zeros(_LEADS))
    scores = np.correlate(later, errors) ** 2 / np.maximum(np.correlate(later**2, errors**2), 1e-300)
    chance = min(special.chdtrc(_LEADS, scores.sum()), _LEADS * special.chdtrc(1, scores.max()))
    return bool(chance < _FALSE_ALARM and scores.sum() > _MISFIT * len(errors))
