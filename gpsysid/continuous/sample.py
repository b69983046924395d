"""`sample_continuous`: from samples at any times to a posterior over the function g, by full Bayes."""

from __future__ import annotations

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gpsysid.arguments import refuse_unknown, usage
from gpsysid.continuous.estimate import ContinuousEquation
from gpsysid.continuous.fit import Job
from gpsysid.continuous.lingering import lingering
from gpsysid.continuous.options import DEFAULTS
from gpsysid.continuous.outcome import Outcome
from gpsysid.continuous.posterior import SampledContinuousPosterior
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief, Finding
from gpsysid.fitting.fit import announce
from gpsysid.model.objective import Objective
from gpsysid.numerics.threads import calm_threads
from gpsysid.sampling.coefficients import condition
from gpsysid.sampling.sampler import Settings, run
from gpsysid.sampling.trace import Trace

#: Draws of the hyperparameters, and of g, behind the bands.
_POINTS, _DRAWS = 200, 4000


@usage("gs.sample_continuous(t, y, input=(t, u))")
def sample_continuous(t: Any, y: Any, *, input: Any, **options: Any) -> SampledContinuousPosterior:
    """As `fit_continuous`, with the hyperparameters and the noise variance sampled by NUTS, not tuned.

    It takes the options of `fit_continuous`, and `sample`'s own: `chains`, `draws`, `warmup`, `seed`, `workers`,
    `target_accept`, `noise_prior` and `progress`. What is left on "auto" is settled by empirical Bayes first.
    """
    names = [field.name for field in fields(Settings)]
    refuse_unknown(options, [*DEFAULTS, *names])
    settings = Settings(**{name: options.pop(name) for name in names if name in options})
    job = Job.of(t, y, input, options)
    if job.options.criterion != "evidence":
        raise OptionError("Sampling needs the evidence, as no other criterion is a likelihood. Leave criterion out.")
    with calm_threads(repeatable=True):
        job, outcomes = job.settled()
    objectives = [
        one.model.objective(one.tuned.evaluation.objective.statistics, one.tuned.lags, sampling=True)
        for one in outcomes
    ]
    results = run([(objective, one.point) for objective, one in zip(objectives, outcomes, strict=True)], settings)

    equations, traces, findings, rng = [], [], list[Finding](), np.random.default_rng(settings.seed)
    for outcome, objective, result, output in zip(outcomes, objectives, results, job.outputs, strict=True):
        public = [outcome.model.public(name, values) for name, values in result.trace.by_name().items()]
        names_and_values = dict(public)
        traces.append(
            replace(result.trace, names=tuple(names_and_values), values=np.dstack([*names_and_values.values()]))
        )
        line, found = traces[-1].review(f"{output}." if len(outcomes) > 1 else "")
        findings += found
        with calm_threads(repeatable=True):
            equation = _mixed(outcome, _points(objective, result.trace), int(rng.integers(1 << 63)))
        choices = equation.choices | {"tuning": line}
        equations.append(
            replace(equation, choices=choices, hyperparameters=outcome.hyperparameters(result.hyperparameters))
        )
    estimate = job.estimate(equations)
    estimate = replace(estimate, findings=(*estimate.findings, *findings), trace=Trace.join(traces, job.outputs))
    announce(estimate.findings)
    return SampledContinuousPosterior(estimate)


def _points(objective: Objective, trace: Trace) -> np.ndarray:
    """Evenly spaced draws of the chains, as the objective's points."""
    values = trace.values.reshape(-1, len(trace.names))
    values = values[np.linspace(0, len(values) - 1, min(len(values), _POINTS)).round().astype(int)]
    points = np.tile(objective.origin, (len(values), 1))
    for name, column in zip(trace.names, values.T, strict=True):
        index = objective.names.index(name)
        points[:, index] = [objective.coordinates[index].locate(value) for value in column.tolist()]
    return np.array([objective.conform(point) for point in points])


def _mixed(outcome: Outcome, points: np.ndarray, seed: int) -> ContinuousEquation:
    """The chains ran on the coarser mesh, so g is drawn again on the final one."""

    def at(objective: Objective, shift: np.ndarray) -> tuple[Belief, float]:
        plain = objective.likelihood()
        plain.profiled = False
        members = [(1.0, plain, point) for point in points + shift]
        if outcome.model.options.average:  # the chains ran without the slow parts, so those enter by their odds
            centres = filter(None, map(plain.evaluate, points + shift))
            slower = (pair for centre in centres for pair in lingering(centre, outcome.model.decaying))
            members += [(odds, one.objective, one.point) for odds, one in slower]
        weights = np.cumsum([weight for weight, _, _ in members])
        chosen = np.searchsorted(weights, weights[-1] * (np.arange(len(points)) + 0.5) / len(points))
        return condition([members[k][1:] for k in chosen], math.ceil(_DRAWS / len(chosen)), seed)

    return outcome.equation(list(points), at)
