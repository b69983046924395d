"""`fit`: from data to a posterior by empirical Bayes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpsysid import errors
from gpsysid.arguments import usage
from gpsysid.data import Data
from gpsysid.estimate import Equation, Estimate, Finding, checksum
from gpsysid.families.component import nuisances
from gpsysid.fitting.outcome import Selection
from gpsysid.fitting.paths import select_known
from gpsysid.inference.candidate import Candidate
from gpsysid.inference.options import Options
from gpsysid.model.signals import Signals
from gpsysid.numerics import progress
from gpsysid.numerics.threads import calm_threads
from gpsysid.posterior.posterior import Posterior


@usage("gs.fit(gs.Data(u, y))")
def fit(data: Data | Sequence[Data], **options: Any) -> Posterior:
    """Learn the impulse response g of y = c + g ∗ u + noise, with its uncertainty.

    With no options, every choice is made from the data and stated in the summary. Options are independent: giving
    one leaves the others at their defaults, which are listed first. The result is deterministic, but that the last
    digits of a fit of 1,000 coefficients or more can vary with the machine's load, unless threads are limited to one.

    Args:
        data: One experiment, or a list of experiments on the same plant. Its regressors enter without dynamics.

    Keyword Args:
        model: "auto", "fir" or "arx".
        kernel: "auto", "tc", "ss", "dc", "di", "hf", "resonant", a GPyTorch kernel over lag, or one an input.
        lags: "auto", or the number of coefficients counted from `delay`; or one of those an input, as a list or a
            mapping by name. For ARX also (na, nb).
        delay: "auto", or the first lag (0 is feedthrough), or one of those an input, as for `lags`.
        noise: "auto", "white", "ar" or "student".
        noise_variance: None to tune it with the kernel, "ls" to take it from a least-squares fit, or a number.
        initial: What came before the record: "auto", "estimate", "steady", "zero", "discard" or "periodic".
        offset: True, False or "linear".
        feedback: "auto", or whether the record was taken in closed loop.
        integrating: "auto", or the number of integrators (0, 1 or 2; True is 1), or one of those an output.
        known: None, a `Known`, or a mapping to them from an input's name or (output, input).
        criterion: "evidence", "sure", "gcv", "loocv", "kfold", "holdout", or an `Oracle`.
        average: True to average over kernels, delays and hyperparameters; False for the plug-in posterior.
        hyperparameters: None, or those to hold fixed, named as in `Posterior.hyperparameters`.
        share: What the inputs' kernels have in common: "auto", "none", "shape" or "all".
        basis: None, or impulse responses from lag 0, (time, k), any mix of which is added to g at no cost.
        device: "cpu", or the torch device on which to factorise.
        progress: True to show a progress line once a fit has taken three seconds, or False.

    Raises:
        DataError, OptionError, LimitError: With the cause and the remedy.
    """
    signals = Signals(data)
    estimate = estimate_of(signals, Options.parse(options, signals))
    announce(estimate.findings)
    return Posterior(estimate)


def estimate_of(signals: Signals, options: Options) -> Estimate:
    """The empirical-Bayes estimate of every output."""
    with calm_threads(), progress.showing(options.progress):
        selections = [select_known(signals, output, options) for output in range(len(signals.outputs))]
        return assemble(signals, selections, [selection.fitted() for selection in selections])


def assemble(signals: Signals, selections: Sequence[Selection], equations: Sequence[Equation]) -> Estimate:
    """One record of all the outputs' equations."""
    return Estimate(
        equations=tuple(equations),
        dt=signals.dt,
        inputs=signals.inputs,
        outputs=signals.outputs,
        samples=signals.lengths,
        input_mean=signals.input_mean,
        noise_correlation=_noise_correlation(selections),
        findings=tuple(dict.fromkeys(finding for selection in selections for finding in selection.findings)),
        opening=checksum(signals.records[0].u),
        regressors=signals.regressor_names,
    )


def announce(findings: Sequence[Finding]) -> None:
    """Raise each finding as its typed warning, at the user's call."""
    for finding in findings:
        errors.warn(finding.message, getattr(errors, finding.category))


def _noise_correlation(selections: Sequence[Selection]) -> np.ndarray:
    if len(selections) == 1:
        return np.ones((1, 1))
    each = [selection.innovations or _residuals(selection.best) for selection in selections]
    records = [[one[: min(map(len, record))] for one in record] for record in zip(*each, strict=True)]
    errors = np.nan_to_num(np.concatenate(records, axis=1))
    errors /= np.maximum(np.linalg.norm(errors, axis=1, keepdims=True), 1e-300)
    correlation = errors @ errors.T
    np.fill_diagonal(correlation, 1)
    return correlation


def _residuals(best: Candidate) -> list[np.ndarray]:
    """Each record's residuals on its first rows, (rows,), under a structure that was given in full."""
    regression, solution = best.regression, best.evaluation.solution
    theta = solution.mean.cpu().numpy()[:, None]
    betas = nuisances(theta, solution.statistics)
    return [
        regression.residuals(record, theta[:, 0], beta[:, 0], 50_000 // len(betas) + 200)
        for record, beta in enumerate(betas)
    ]
