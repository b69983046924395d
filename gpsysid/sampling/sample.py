"""`sample`: from data to a posterior by full Bayes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from torch.distributions import Distribution

from gpsysid.arguments import refuse_unknown, usage
from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.estimate import Equation, Finding
from gpsysid.fitting.fit import announce, assemble
from gpsysid.fitting.outcome import Selection
from gpsysid.fitting.paths import select_known
from gpsysid.inference.options import DEFAULTS, Options
from gpsysid.model.belief import conditional
from gpsysid.model.design import Design
from gpsysid.model.objective import Objective
from gpsysid.model.signals import Signals
from gpsysid.numerics.progress import showing
from gpsysid.numerics.threads import calm_threads
from gpsysid.sampling import average
from gpsysid.sampling.members import objective_for
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.posterior import SampledPosterior, Sampling
from gpsysid.sampling.prior_draws import Prior
from gpsysid.sampling.sampler import Settings, crew_for, generators, outcome_of
from gpsysid.sampling.target import Target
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
    """Learn the impulse response as `fit` does, with each member's hyperparameters, poles and noise sampled.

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
        **options: The model, as for `fit`. The members of the average, and their weights, are those of `fit`.
    """
    settings = Settings(chains, draws, warmup, seed, workers, target_accept, noise_prior, progress)
    refuse_unknown(options, [*(field.name for field in fields(Settings)), *DEFAULTS])
    signals, selections = settle(data, options | {"progress": progress})
    plans = [_plan(one, settings) for one in selections]
    runs = [
        [(one.member, one.settings) for one in plan] if isinstance(plan, list) else [(plan, settings)] for plan in plans
    ]

    # An equation adds what it finds to its selection, and the plug-in's findings are its own.
    apart = [replace(one, findings=list(one.findings)) for one in selections]
    plug_ins, equations, traces, findings = [], [], [], list[Finding]()
    with crew_for(settings, [one for own in runs for one in own]) as crew:
        for k, (selection, plan, rng) in enumerate(
            zip(selections, plans, generators(settings, len(plans)), strict=True)
        ):
            with alone():
                exact = selection.best.exact()
                plug_ins.append(apart[k].equation(conditional(exact), exact, exact.noise_variance))
            if isinstance(plan, list):
                equation, trace = average.sampled(selection, plan, exact, rng, crew)
            else:
                outcome = outcome_of(plan, selection.best.evaluation.point, settings, rng, crew)
                with alone():
                    equation = selection.equation(outcome.belief, exact, outcome.noise_variance)
                equation, trace = replace(equation, hyperparameters=outcome.hyperparameters), outcome.trace
            line, found = trace.review(f"{signals.outputs[k]}." if len(plans) > 1 else "")
            equations.append(described(equation, selection, line, plan if isinstance(plan, list) else ()))
            traces.append(trace)
            findings += found
    with alone():
        empirical, estimate = assemble(signals, apart, plug_ins), assemble(signals, selections, equations)
    estimate = replace(estimate, findings=(*estimate.findings, *findings))
    announce(estimate.findings)
    posterior = SampledPosterior(estimate, Sampling(Trace.join(traces, signals.outputs), empirical))
    posterior._data = signals.records
    posterior._priors = [_prior(one, settings) for one in selections]
    return posterior


def _prior(selection: Selection, settings: Settings) -> Prior:
    """That of the best kernel, on a regression that holds none of its rows."""
    best = selection.best
    bare = replace(best.regression, built={}) if isinstance(best.regression, Design) else best.regression
    return Prior(Target(objective_of(selection), settings.noise_prior), bare, best.evaluation.point)


def _plan(selection: Selection, settings: Settings) -> Target | list[average.Run]:
    """The members' runs; or, for one kernel with nothing to sample but its hyperparameters, the target of NUTS."""
    if selection.diagnosis is not None:
        with alone():
            runs = average.plan(selection, settings)
        if len(runs) > 1 or not runs[0].member.plain:
            return runs
    return Target(objective_of(selection), settings.noise_prior)


def settle(data: Data | Sequence[Data], given: Mapping[str, Any]) -> tuple[Signals, list[Selection]]:
    """Each output's discrete choices, made by empirical Bayes."""
    signals = Signals(data)
    options = Options.parse(given, signals)
    if options.criterion != "evidence":
        raise OptionError("Sampling needs the evidence, as no other criterion is a likelihood. Leave criterion out.")
    with calm_threads(repeatable=True), showing(options.progress):
        return signals, [select_known(signals, output, options) for output in range(len(signals.outputs))]


def objective_of(selection: Selection) -> Objective:
    """The evidence of the most probable structure, with σ² a hyperparameter like the rest."""
    if selection.diagnosis is None:
        return selection.best.structure.objective(regularized=True, profile=False)
    return objective_for(average.best_component(selection))


def described(equation: Equation, selection: Selection, sampling: str, runs: Sequence[average.Run] = ()) -> Equation:
    """With choices that say what was sampled and what was not. Without `runs`, the best kernel alone was."""
    options, regression = selection.best.structure.options, selection.best.regression
    averaged = bool(runs) and options.average
    automatic = ["model", "kernel", "lags", "delay", "noise", "initial"] + ["share"] * (len(regression.terms) > 1)
    values = {name: getattr(options, name) for name in automatic if not (averaged and name in automatic[:4])}
    settled = [name for name, value in values.items() if value is None or (name in ("lags", "delay") and None in value)]
    settled = ["the kind of noise" if name == "noise" else name for name in settled]
    settled += ["the members' weights"] * (len(equation.shares) > 1)
    if isinstance(regression, Design):
        member = runs[0].member if runs else None
        design = member.design if member else regression
        filtered = (member and member.filter_step) or design.lagged_noise is not None
        settled += ["the noise filter"] * bool(design.noise.colour.order and not filtered)
        settled += ["the size of each member's drift"] * bool(design.noise.drift)
        settled += ["the Student-t weights"] * (design.weights is not None and not (member and member.heavy))
        settled += ["the outliers left out"] * (
            selection.diagnosis is not None and regression.signals is not selection.diagnosis.logged
        )
        settled += ["the transient's prior"] * (design.initial == "estimate")
    choices = equation.choices | {"tuning": "full Bayes; the hyperparameters shown are medians", "sampling": sampling}
    if options.offset == "linear":
        choices["offset"] = "linear"
    if settled:
        choices["held fixed"] = f"settled by empirical Bayes before sampling: {', '.join(settled)}"
    return replace(equation, choices=choices)
