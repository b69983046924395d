"""`fit` and `sample` by frequency."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.fitting.fit import announce
from gpsysid.frequency.estimate import FrequencyComponent, FrequencyEstimate
from gpsysid.frequency.kernel import KernelMember
from gpsysid.frequency.options import FrequencyOptions, Source, sources_of
from gpsysid.frequency.posterior import FrequencyPosterior
from gpsysid.frequency.selection import Selected, select
from gpsysid.model.objective import Objective
from gpsysid.numerics.progress import showing
from gpsysid.numerics.threads import calm_threads


def fit_by_frequency(data: Any, given: Mapping[str, Any]) -> FrequencyPosterior:
    sources = sources_of(data)
    options = FrequencyOptions.parse(given, sources)
    with calm_threads(repeatable=True), showing(options.progress):
        selected = [select(sources, output, options) for output in range(len(sources[0].outputs))]
        estimate = _estimate(sources, selected, [one.components() for one in selected])
    announce(estimate.findings)
    return FrequencyPosterior(estimate)


def sample_by_frequency(data: Any, given: Mapping[str, Any]) -> FrequencyPosterior:
    """NUTS over the hyperparameters of the most probable kernel, as for a time record."""
    from gpsysid.sampling.sampler import Settings, run  # Pyro is slow to import
    from gpsysid.sampling.trace import Trace

    sources, own = sources_of(data), {one.name for one in fields(Settings)}
    settings = Settings(**{name: value for name, value in given.items() if name in own})
    if sources[0].dt is None:
        raise OptionError(
            "sample draws the hyperparameters of a kernel over lags, and this data is in continuous time. Use fit, "
            "whose bands hold the doubt about the poles, the delay and the order; or give FrequencyData its dt."
        )
    options = FrequencyOptions.parse({name: value for name, value in given.items() if name not in own}, sources)
    options = replace(options, kernels_only=True, average=True)
    with calm_threads(repeatable=True), showing(settings.progress):
        selected = [select(sources, output, options) for output in range(len(sources[0].outputs))]
    leaders = [member for one in selected if isinstance(member := one.members[0], KernelMember)]
    outcomes = run([(_unprofiled(one), one.evaluation.point) for one in leaders], settings)
    shares = [[one.component(outcome.belief)] for one, outcome in zip(leaders, outcomes, strict=True)]
    estimate, equations, outputs = _estimate(sources, selected, shares), [], sources[0].outputs
    findings = list(estimate.findings)
    for equation, outcome, name in zip(estimate.equations, outcomes, outputs, strict=True):
        line, found = outcome.trace.review(f"{name}." * (len(outputs) > 1))
        medians = {key: outcome.hyperparameters[key] for key in equation.hyperparameters}
        equations.append(replace(equation, hyperparameters=medians, choices=equation.choices | {"sampling": line}))
        findings += found
    announce(findings)
    trace = Trace.join([one.trace for one in outcomes], outputs)
    return FrequencyPosterior(replace(estimate, equations=tuple(equations), findings=tuple(findings), trace=trace))


def _unprofiled(member: KernelMember) -> Objective:
    """Its objective, with σ² a hyperparameter like the rest."""
    objective = member.evaluation.objective
    values = objective.values(member.evaluation.point)
    fixed = {name: values[name] for name, free in zip(objective.names, objective.free, strict=True) if not free}
    return Objective(objective.statistics, objective.priors, fixed=fixed, regularized=True, profile=False)


def _estimate(
    sources: Sequence[Source], selected: Sequence[Selected], shares: Sequence[Sequence[FrequencyComponent]]
) -> FrequencyEstimate:
    first, omega = sources[0], np.unique(np.concatenate([one.rows.omega for one in selected]))
    records = [one for one in sources if isinstance(one, Data) and selected[0].options.offset]
    means = [np.r_[one.u.mean(axis=0), one.y.mean(axis=0)] for one in records]
    centre = np.mean(means, axis=0) if means else np.zeros(len(first.inputs) + len(first.outputs))
    input_mean, levels = np.split(centre, [len(first.inputs)])
    return FrequencyEstimate(
        equations=tuple(one.equation(own, float(at)) for one, own, at in zip(selected, shares, levels, strict=True)),
        dt=first.dt or 0.0,
        inputs=first.inputs,
        outputs=first.outputs,
        points=len(omega),
        lowest=float(omega[omega > 0][0]),
        highest=float(omega[-1]),
        input_mean=input_mean,
        findings=tuple(finding for one in selected for finding in one.findings()),
    )
