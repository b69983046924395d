"""`sample`: from data to a posterior by full Bayes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from torch.distributions import Distribution

from gpsysid.arguments import refuse_unknown, usage
from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief, Equation, Finding
from gpsysid.fitting.fit import announce, assemble
from gpsysid.fitting.outcome import Selection
from gpsysid.fitting.selection import select
from gpsysid.inference.options import DEFAULTS, Options
from gpsysid.model.belief import conditional
from gpsysid.model.design import Design
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.signals import Signals
from gpsysid.numerics.progress import showing
from gpsysid.numerics.threads import calm_threads
from gpsysid.sampling.posterior import SampledPosterior, Sampling
from gpsysid.sampling.sampler import Settings, run
from gpsysid.sampling.trace import Trace


@usage("gs.sample(gs.Data(u, y))")
def sample(
    data: Data | Sequence[Data],
    *,
    chains: int = Settings.chains,
    draws: int = Settings.draws,
    warmup: int = Settings.warmup,
    seed: int | None = None,
    workers: int | None = None,
    target_accept: float = Settings.target_accept,
    noise_prior: Distribution | None = None,
    progress: bool = True,
    **options: Any,
) -> SampledPosterior:
    """Learn the impulse response with the hyperparameters and the noise variance sampled by NUTS, not tuned.

    Args:
        data: One experiment, or a list of them.
        chains: Independent chains. R-hat compares the halves of a single one.
        draws: Draws kept from each chain.
        warmup: Draws of each chain that tune the sampler and are discarded.
        seed: The same seed gives the same draws, whatever the workers.
        workers: Processes; -1 for one a core. None follows `joblib.parallel_config`, and without that starts
            processes only for a job that is long enough to gain by them.
        target_accept: The acceptance rate that sets the step size. Raise it against divergences.
        noise_prior: A prior over the noise variance, in the data's units, in place of the default.
        progress: Whether a run of more than a second shows a progress bar.
        **options: The model, as for `fit`. What is left on "auto" is settled by empirical Bayes first.
    """
    settings = Settings(chains, draws, warmup, seed, workers, target_accept, noise_prior, progress)
    refuse_unknown(options, [*(field.name for field in fields(Settings)), *DEFAULTS])
    signals, selections = settle(data, options | {"progress": progress})
    outcomes = run([(objective_of(one), one.best.evaluation.point) for one in selections], settings)

    # An equation adds what it finds to its selection, and the plug-in's findings are its own.
    apart = [replace(one, findings=list(one.findings)) for one in selections]
    plug_ins, equations = [], []
    findings: list[Finding] = []
    with calm_threads(repeatable=True):
        for selection, plug_in, outcome, output in zip(selections, apart, outcomes, signals.outputs, strict=True):
            exact = selection.best.exact()
            plug_ins.append(plug_in.equation(conditional(exact), exact, exact.noise_variance))
            line, found = outcome.trace.review(f"{output}." if len(selections) > 1 else "")
            findings += found
            parts = outcome.belief, outcome.noise_variance, outcome.hyperparameters
            equations.append(mixed_equation(selection, exact, *parts, line))
        empirical, estimate = assemble(signals, apart, plug_ins), assemble(signals, selections, equations)
    estimate = replace(estimate, findings=(*estimate.findings, *findings))
    announce(estimate.findings)
    trace = Trace.join([outcome.trace for outcome in outcomes], signals.outputs)
    return SampledPosterior(estimate, Sampling(trace, empirical))


def settle(data: Data | Sequence[Data], given: Mapping[str, Any]) -> tuple[Signals, list[Selection]]:
    """Each output's discrete choices, made by empirical Bayes."""
    signals = Signals(data)
    options = Options.parse(given, signals)
    if options.criterion != "evidence":
        raise OptionError("Sampling needs the evidence, as no other criterion is a likelihood. Leave criterion out.")
    with calm_threads(repeatable=True), showing(options.progress):
        return signals, [select(signals, output, options) for output in range(len(signals.outputs))]


def objective_of(selection: Selection) -> Objective:
    """The evidence of the most probable structure, with σ² a hyperparameter like the rest."""
    return selection.best.structure.objective(regularized=True, profile=False)


def mixed_equation(
    selection: Selection,
    exact: Evaluation,
    belief: Belief,
    noise_variance: float,
    hyperparameters: dict[str, float],
    sampling: str,
) -> Equation:
    """The record of a mixture over draws, whose choices say what was sampled and what was not."""
    options, regression = selection.best.structure.options, selection.best.regression
    automatic = ["model", "kernel", "lags", "delay", "noise", "initial"] + ["share"] * (len(regression.terms) > 1)
    values = {name: getattr(options, name) for name in automatic}
    settled = [name for name, value in values.items() if value is None or (name in ("lags", "delay") and None in value)]
    if isinstance(regression, Design):
        settled += ["the noise filter"] * bool(regression.noise.colour.order or regression.noise.drift)
        settled += ["the Student-t weights"] * (regression.weights is not None)
        settled += ["the outliers left out"] * (
            selection.diagnosis is not None and regression.signals is not selection.diagnosis.logged
        )
        settled += ["the transient's prior"] * (regression.initial == "estimate")
    equation = selection.equation(belief, exact, noise_variance)
    choices = equation.choices | {"tuning": "full Bayes; the hyperparameters shown are medians", "sampling": sampling}
    if settled:
        choices["held fixed"] = f"settled by empirical Bayes before sampling: {', '.join(settled)}"
    return replace(equation, hyperparameters=hyperparameters, choices=choices)
