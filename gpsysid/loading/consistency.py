"""Whether the parts of a loaded model fit each other, so that a bad file fails at once and not in a later result."""

from __future__ import annotations

import math

import numpy as np

from gpsysid.continuous.estimate import ContinuousEstimate
from gpsysid.continuous.mesh import Mesh
from gpsysid.estimate import Belief, Estimate
from gpsysid.limits import MAX_COEFFICIENTS, check_coefficients
from gpsysid.sampling.posterior import Sampling
from gpsysid.sampling.trace import Trace
from gpsysid.saving.records import InconsistentError


def check_discrete(estimate: Estimate, sampling: Sampling | None = None) -> None:
    """Refuse the arguments of a `Posterior` or `SampledPosterior` unless they describe one model."""
    inputs, outputs = _signals(estimate)
    _require(0 < estimate.dt < math.inf, "dt is not positive")
    _require(min(estimate.samples, default=0) > 0, "it has no training samples")
    _array(estimate.input_mean, "input_mean", inputs)
    _array(estimate.noise_correlation, "noise_correlation", outputs, outputs)
    farthest = max(estimate.samples) + MAX_COEFFICIENTS
    for equation in estimate.equations:
        for term in equation.terms:
            channels, earliest = (inputs, -farthest) if term.kind == "input" else (outputs, 1)
            _require(0 <= term.channel < channels, "a term's channel is not among the signals")
            _require(earliest <= term.first <= farthest and term.count >= 0, "a term's lags are out of range")
        signals = {(term.kind, term.channel) for term in equation.terms}
        _require(0 < len(signals) == len(equation.terms), "an equation has no terms, or two on one signal")
        count = sum(term.count for term in equation.terms)
        check_coefficients(count)
        _belief(equation.belief, count + len(estimate.regressors) + 1)
        _require(0 <= equation.noise_variance < math.inf, "noise_variance is negative or not finite")
        _array(equation.noise_filter, "noise_filter", None)
        _require(equation.noise_filter[:1].tolist() == [1], "noise_filter does not start with 1")
        _array(equation.constants, "constants", None)
        _array(equation.suspects, "suspects", None, 2)
        _array(equation.input_suspects, "input_suspects", None, 3)
        _require(set(equation.input_suspects[:, 2]) <= set(range(inputs)), "a suspect input is not among the inputs")
        _array(equation.before, "before", inputs if equation.before.size else 0)
        _array(equation.start, "start", None)
        _require(equation.integrators <= 2, "start stands for more than two integrators")
        slow = equation.disturbance, equation.drift
        _require(all(0 <= one < math.inf for one in slow), "disturbance or drift is negative or not finite")
        _require(all(len(one.delays) == inputs for one in equation.shares), "a share does not have one delay an input")
        _require(all(0 <= k < inputs for k in equation.silent), "a silent input is not among the inputs")
    if sampling is not None:
        check_discrete(sampling.empirical)
        _require(_signals(sampling.empirical) == (inputs, outputs), "the empirical-Bayes model has other signals")
        _trace(sampling.trace)


def check_continuous(estimate: ContinuousEstimate) -> None:
    """Refuse the argument of a `ContinuousPosterior` unless it describes one model."""
    inputs, _ = _signals(estimate)
    _require(0 < estimate.spacing < math.inf and math.isfinite(estimate.start), "spacing or start is out of range")
    _array(estimate.levels, "levels", inputs)
    for equation in estimate.equations:
        lengths = {len(equation.edges), len(equation.decays), len(equation.horizons)}
        lengths |= {len(component.slack) for component in equation.components}
        _require(lengths == {inputs}, "edges, decays, horizons and slack do not have one entry an input")
        for edges in equation.edges:
            _array(edges, "edges", None)
            _require(len(edges) > 1 and bool((np.diff(edges) > 0).all()), "edges do not increase")
        nodes = sum(len(Mesh(edges)) for edges in equation.edges)
        check_coefficients(nodes)
        weights = [component.weight for component in equation.components]
        _require(math.isclose(sum(weights), 1, rel_tol=1e-6) and min(weights) >= 0, "the weights are no probabilities")
        _require(0 <= equation.noise_variance < math.inf, "noise_variance is negative or not finite")
        for component in equation.components:
            _array(component.delays, "delays", inputs)
            _belief(component.belief, nodes + 1)
            for slack, edges in zip(component.slack, equation.edges, strict=True):
                _array(slack, "slack", len(edges) - 1)
    if estimate.trace is not None:
        _trace(estimate.trace)


def check_sampled_continuous(estimate: ContinuousEstimate) -> None:
    """As `check_continuous`, for a model that must have its chains."""
    _require(estimate.trace is not None, "a sampled model has no trace")
    check_continuous(estimate)


def _signals(estimate: Estimate | ContinuousEstimate) -> tuple[int, int]:
    _require(bool(estimate.inputs and estimate.outputs), "it has no inputs or no outputs")
    _require(len(estimate.equations) == len(estimate.outputs), "it does not have one equation an output")
    _require(all(len(set(names)) == len(names) for names in (estimate.inputs, estimate.outputs)), "a name repeats")
    return len(estimate.inputs), len(estimate.outputs)


def _belief(belief: Belief, size: int) -> None:
    _array(belief.mean, "a belief's mean", size)
    _array(belief.root, "a belief's root", size, None)
    _require(belief.mean.dtype.kind == belief.root.dtype.kind == "f", "a belief is not floating-point")
    if belief.draws is not None:
        _array(belief.draws, "a belief's draws", None, size)
        _require(len(belief.draws) > 0, "a belief's draws are empty")


def _trace(trace: Trace) -> None:
    shape = trace.diverging.shape
    agree = trace.values.shape == (*shape, len(trace.names)) and trace.log_density.shape == trace.steps.shape == shape
    _require(agree and len(shape) == 2 and all(shape), "the chains' arrays differ in shape")


def _array(array: np.ndarray, name: str, *shape: int | None) -> None:
    """Require a finite array of this shape, in which None is any length."""
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    _require(fits, f"{name} has shape {array.shape}, not {shape}".replace("None", "any"))
    _require(bool(np.isfinite(array).all()), f"{name} is not finite")


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InconsistentError(fault)
