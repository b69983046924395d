"""A fit by frequency as models in time: an FIR posterior, and state-space systems."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpsysid import export
from gpsysid.estimate import Belief, Equation, Estimate, Initial, Term
from gpsysid.export import Realization
from gpsysid.frequency.curves import table
from gpsysid.frequency.estimate import FrequencyComponent, FrequencyEstimate
from gpsysid.frequency.sections import realized
from gpsysid.limits import check_values


def as_fir(estimate: FrequencyEstimate, dt: float, lags: int, offset: float = 0.0) -> Estimate:
    """The FIR whose step response at lag k is the estimate's at (k + `offset`) dt, for the first `lags`."""
    from gpsysid.fitting.average import compressed  # not at the top, since loading a model must not wait for torch

    equations, inputs = [], len(estimate.inputs)
    for one in estimate.equations:
        check_values(lags * inputs * sum(share.taps.shape[2] for share in one.shares), "the number of samples")
        step = table(one, lambda part, at: part.transient(at, estimate.dt, step=True), (np.arange(lags) + offset) * dt)
        constant = np.eye(1, step.shape[2]) * one.level - estimate.input_mean @ step[-1]
        theta = compressed(np.vstack([*np.diff(step, axis=0, prepend=0.0).swapaxes(0, 1), constant]))
        terms, belief = tuple(Term("input", k, 0, lags) for k in range(inputs)), Belief(theta[:, 0], theta[:, 1:])
        initial: Initial = "estimate" if one.noise_variance else "zero"
        numbers = one.hyperparameters, one.log_evidence, one.degrees_of_freedom
        equations.append(
            Equation(terms, belief, one.noise_variance, np.ones(1), initial, theta[-1, :1], *numbers, one.choices)
        )
    names = estimate.inputs, estimate.outputs
    return Estimate(tuple(equations), dt, *names, (estimate.points,), estimate.input_mean, np.eye(len(equations)))


def state_space(estimate: FrequencyEstimate, pade: int) -> Realization:
    """Each output's heaviest member, which must be rational, at its mean; in continuous time with Padé's delays."""
    rows = [_row(one.shares[0], estimate.dt, pade) for one in estimate.equations]
    whole, count = export._side_by_side(rows), len(rows)
    return replace(whole, b=sum(np.hsplit(whole.b, count)), d=sum(np.hsplit(whole.d, count)))  # type: ignore[arg-type]


def _row(member: FrequencyComponent, dt: float, pade: int) -> Realization:
    poles, residues = member.fractions
    residues, direct = residues[..., 0], member.taps[:, 0, 0]
    if not dt:
        return realized(poles, residues, direct).after(export.pade_lines(member.delays.tolist(), pade))
    a, first = (2 / dt + poles) / (2 / dt - poles), residues / (2 / dt - poles)
    system = realized(
        a, first * (1 + a), direct + first.sum(axis=1).real
    )  # r / (s − p) = first (1 + (1 + a) / (z − a))
    return system.after(export.delay_lines(np.round(member.delays / dt).astype(int).tolist()))
