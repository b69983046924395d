"""Inputs whose effects the record cannot tell apart, from each other or from a drift, and inputs that never move.

Every family prefers a simple answer, such as that one of two such inputs does all the work. The record supports any
split as well. So each exchange of effect that leaves the output nearly unchanged is added to the average as one more
direction, with a wide prior and whatever the residuals say about it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpsysid.estimate import Finding
from gpsysid.fitting import level
from gpsysid.fitting.average import Responses, added
from gpsysid.model.design import Design
from gpsysid.numerics.gram import lagged_product

#: An input's effect is confounded if others can mimic all but this share of its variance.
_DISTINCT = 0.01

#: The lags by which one input may follow another.
_SHIFTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20])

#: An exchange may move this many times the output's standard deviation.
_WIDTH = 2.0


@dataclass(frozen=True)
class Doubt:
    """Inputs whose own effects the record does not bound, and why."""

    channels: tuple[int, ...]
    finding: Finding


def widened(design: Design, first: int, responses: Responses, draws: int) -> tuple[Responses, list[Doubt]]:
    """`responses`, from lag `first`, with the directions that the record leaves open. They end in so many `draws`."""
    signals, names = design.signals, design.signals.inputs
    moving = sorted({term.channel for term in design.terms if term.kind == "input"})
    sizes = [design.level("input", k) * float(one[:, 0] @ one[:, 0]) for k, one in enumerate(responses)]
    shape = responses[int(np.argmax(sizes))][:, 0]
    if not shape.any():
        return responses, []
    doubts, spread = [], math.sqrt(signals.level("output", design.output))
    for channel in [k for k in range(len(names)) if k not in moving]:
        # With no move to go by, a tenth of the input's value may do as much as all the others did.
        own = spread / (0.1 * math.sqrt(signals.level("input", channel)) or 1.0)
        gain = _WIDTH * max(own, *(float(np.abs(one[:, 0].cumsum()).max(initial=0)) for one in responses))
        direction = [
            shape[: len(shape) * (k == channel)] * gain / np.abs(shape.cumsum()).max() for k in range(len(names))
        ]
        responses = _with(responses, direction, draws, 0.0, 1.0)
        message = (
            f"{names[channel]} never moves, so the record says nothing of its effect on "
            f"{signals.outputs[design.output]}. Move it to learn that."
        )
        doubts.append(Doubt((channel,), Finding("ExcitationWarning", message)))
    shifted = np.column_stack([np.pad(shape, (lag, _SHIFTS[-1] - lag)) for lag in _SHIFTS])
    effects = {k: _effects(design, k, first, shifted) for k in moving} if len(moving) > 1 else {}
    clock = _centred(design, [times[:, None].astype(float) for times in design.times])
    for channel in moving:
        values = _centred(
            design, [signals.values(k, "input", channel)[times, None] for k, times in enumerate(design.times)]
        )
        ramp = values.any() and _left(values[:, 0], clock)[1] < _DISTINCT and not design.integrators
        others = [k for k in effects if k != channel]
        if not ramp and not others:
            continue
        effect = (effects[channel] if effects else _effects(design, channel, first, shifted))[:, 0]
        columns = clock if ramp else np.hstack([effects[k] for k in others])
        coefficients, share = _left(effect, columns)
        if not ramp and share >= _DISTINCT:
            continue
        scale = _WIDTH * spread / max(float(effect.std()), 1e-300)
        direction = [np.zeros(0)] * len(names)
        direction[channel], partners = scale * shape, [channel]
        for k, part in zip([] if ramp else others, coefficients.reshape(-1, 1 if ramp else len(_SHIFTS)), strict=False):
            direction[k] = -scale * shifted @ part
            partners += [k] if (effects[k] @ part).std() > 0.1 * effect.std() else []
        responses = _with(
            responses, direction, draws, *_update(design, first, responses, scale * (effect - columns @ coefficients))
        )
        if sorted(partners) not in [sorted(one.channels) for one in doubts]:
            gains = (
                [-float(direction[k].sum() / direction[channel].sum()) for k in partners[1:]]
                if direction[channel].sum()
                else []
            )
            doubts.append(
                Doubt(
                    tuple(partners),
                    _finding(design, partners, gains, [one[:, : one.shape[1] - draws] for one in responses]),
                )
            )
    return responses, doubts


def _centred(design: Design, columns: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([one - one.mean(axis=0) * bool(design.offset) for one in columns])


def _effects(design: Design, channel: int, first: int, shapes: np.ndarray) -> np.ndarray:
    """What one input would do to the rows through each of `shapes`, (rows, shapes)."""
    each = [
        lagged_product(level.series(design, k, channel, first, len(shapes)), shapes)[times]
        for k, times in enumerate(design.times)
    ]
    return _centred(design, each)


def _left(target: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float]:
    """A lightly damped least-squares fit of `target` by `columns`, and the share of its energy that is left."""
    gram = columns.T @ columns
    coefficients = np.linalg.solve(gram + np.diag(1e-6 * gram.diagonal() + 1e-300), target @ columns)
    return coefficients, float(np.sum((target - columns @ coefficients) ** 2) / max(target @ target, 1e-300))


def _update(design: Design, first: int, responses: Responses, effect: np.ndarray) -> tuple[float, float]:
    """The posterior mean and deviation of a standard normal multiple of `effect`, given the average's errors."""
    information, score, at = 1.0, 0.0, 0
    for record, whiten in enumerate(design.whiteners):
        run = level.run(design, record, first, [one[:, 0] for one in responses])
        rows = whiten(np.column_stack([np.ones(len(run.errors)), effect[at : at + len(run.errors)], run.errors]))[
            run.settled
        ]
        rows = rows[:, 1:] - np.outer(rows[:, 0], rows[:, 0] @ rows[:, 1:] / (rows[:, 0] @ rows[:, 0]))
        own, cross = rows[:, 0] @ rows / design.noise.variance
        information, score, at = information + own, score + cross, at + len(run.errors)
    return score / information, information**-0.5


def _with(responses: Responses, direction: list[np.ndarray], draws: int, mean: float, deviation: float) -> Responses:
    """`responses` plus a normal multiple of `direction`."""
    weights = np.zeros(responses[0].shape[1] + 1)
    weights[:2] = mean, deviation
    weights[len(weights) - draws :] = deviation * np.random.default_rng(len(weights)).standard_normal(draws)
    pairs = zip(responses, direction, strict=True)
    return [added(np.insert(one, 1, 0.0, axis=1), np.outer(step, weights)) for one, step in pairs]


def _finding(design: Design, partners: list[int], gains: list[float], responses: Responses) -> Finding:
    names, output = [design.signals.inputs[k] for k in partners], design.signals.outputs[design.output]
    if len(names) == 1:
        message = (
            f"{names[0]} is a ramp in time, so its effect on {output} cannot be told from a drift, and its dynamics "
            "hardly show. Move it both ways to settle that."
        )
        return Finding("ExcitationWarning", message)
    message = f"{' and '.join(names)} move together, so the record cannot tell their effects on {output} apart. "
    if len(gains) == 1:
        known = responses[partners[1]].sum(axis=0) + gains[0] * responses[partners[0]].sum(axis=0)
        combination = f"gain({names[1]}) {'−' if gains[0] < 0 else '+'} {abs(gains[0]):.3g} gain({names[0]})"
        message += f"What it gives is {combination} = {known[0]:.3g} ± {np.linalg.norm(known[1:]):.2g}. "
    elif gains:
        relation = " + ".join(f"{gain:.3g} {name}" for gain, name in zip(gains, names[1:], strict=True))
        message += f"It gives only their joint effect when {names[0]} moves as {relation}. "
    return Finding("ExcitationWarning", message + "Move them separately to settle that.")
