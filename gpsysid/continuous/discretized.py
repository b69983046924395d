"""A continuous-time estimate as a finely sampled FIR, so that both time bases share their answers."""

from __future__ import annotations

import numpy as np

from gpsysid.continuous.estimate import ContinuousEstimate
from gpsysid.estimate import Belief, Equation, Estimate, Term
from gpsysid.posterior.responses import TimeResponse

#: Lags of the FIR: four to each spacing of the record's samples, within these limits.
_FEWEST, _MOST = 1024, 4096

_DRAWS = 1000


def sampling_time(estimate: ContinuousEstimate, horizon: float) -> tuple[float, int]:
    """dt and the number of lags for a response that lasts until `horizon`."""
    lags = int(np.clip(4 * horizon / estimate.spacing, _FEWEST, _MOST))
    return horizon / lags, lags


def discretized(estimate: ContinuousEstimate, step: TimeResponse, dt: float) -> Estimate:
    """The FIR whose step response at its lags is `step`, with the same draws."""
    mean = np.diff(step.spread.mean, axis=0, prepend=0.0)
    draws = np.diff(np.concatenate([block[:_DRAWS] for _, block in step.spread.blocks()], axis=1), axis=1, prepend=0.0)
    terms, equations = tuple(Term("input", k, 0, len(mean)) for k in range(len(estimate.inputs))), []
    for row, one in enumerate(estimate.equations):
        centre = np.append(mean[:, row].T, 0.0)
        drawn = np.pad(draws[:, :, row].swapaxes(1, 2).reshape(len(draws), -1), ((0, 0), (0, 1)))
        belief = Belief(centre, (drawn - centre).T / np.sqrt(len(drawn)), drawn)
        equations.append(
            Equation(terms, belief, one.noise_variance, np.ones(1), "zero", np.zeros(1), {}, 0.0, 0.0, one.choices)
        )
    names = estimate.inputs, estimate.outputs
    return Estimate(tuple(equations), dt, *names, (estimate.samples,), estimate.levels, np.eye(len(equations)))
