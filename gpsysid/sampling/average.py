"""The whole average of one output, sampled: each member runs chains of its own, and `fit`'s weights mix their draws.

The best kernel's chains and the heaviest member's run at full length, as they make up the trace. Every other member
gets draws in proportion to its weight.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from gpsysid.estimate import Belief, Equation
from gpsysid.families.component import Component
from gpsysid.families.kernel import KernelComponent
from gpsysid.families.rational import RationalComponent
from gpsysid.fitting.outcome import Selection
from gpsysid.model.objective import Evaluation
from gpsysid.numerics.autoregression import Autoregression
from gpsysid.sampling.coefficients import COEFFICIENT_DRAWS
from gpsysid.sampling.crew import Crew
from gpsysid.sampling.gibbs import Schedule, Sweeps, sweep
from gpsysid.sampling.members import LONG, Member, State
from gpsysid.sampling.nuts import alone
from gpsysid.sampling.poles import PoleMember
from gpsysid.sampling.sampler import Settings, joined, scattered, seed_from, traced, tuned
from gpsysid.sampling.trace import Trace, by_chain
from gpsysid.sampling.tuning import Tuning

#: For the heaviest member; for the best kernel if it is another, whose noise counts little; and for the rest.
_HEAVIEST, _BEST, _REST = Schedule(2), Schedule(12), Schedule(2, 4)

#: A member with less weight than this runs one chain.
_SEVERAL = 0.15

#: Draws of the coefficients behind a member's covariance, at least. What is known may yet give it more weight.
_FEWEST = 200


@dataclass(frozen=True, eq=False)
class Run:
    """One member's chains. They yield `share` draws of the coefficients for each chain of the whole."""

    member: Member
    settings: Settings
    schedule: Schedule
    share: int


def best_component(selection: Selection) -> Component:
    """The best kernel as a member, which it may have too little weight to be."""
    for one in selection.members:
        if isinstance(one.component, KernelComponent) and one.component.candidate is selection.best:
            return one.component
    return KernelComponent.of(selection.best)


def plan(selection: Selection, settings: Settings) -> list[Run]:
    """A run for each member in order, and then for the best kernel if it is none of them."""
    assert selection.diagnosis is not None
    best, tails, runs = best_component(selection), selection.diagnosis.tails, []
    pairs = [(one.weight, one.component) for one in selection.members]
    pairs += [(0.0, best)] * all(component is not best for _, component in pairs)
    length = max(settings.draws, math.ceil(COEFFICIENT_DRAWS / settings.chains))
    shares = [max(round(weight * length), weight > 0) for weight, _ in pairs]
    shares[0] += length - sum(shares)
    for k, ((weight, component), share) in enumerate(zip(pairs, shares, strict=True)):
        exact = isinstance(component, RationalComponent) and sum(map(len, component.design.times)) <= LONG
        member = (PoleMember if exact else Member)(component, settings.noise_prior, tails.freedom if tails else 6.0)  # type: ignore[arg-type]
        own = settings
        if k and component is not best:
            chains = settings.chains if weight >= _SEVERAL else 1
            draws = math.ceil(weight * settings.draws * settings.chains / chains / 2)
            own = replace(settings, chains=chains, draws=draws, warmup=min(settings.warmup, max(draws // 3, 6)))
        runs.append(Run(member, own, _HEAVIEST if not k else _BEST if component is best else _REST, share))
    return runs


def sampled(
    selection: Selection, runs: list[Run], exact: Evaluation, rng: np.random.Generator, crew: Crew
) -> tuple[Equation, Trace]:
    """The equation of the mixture, whose draws take the chains in turn; and the trace."""
    assert selection.diagnosis is not None
    chains, warmup, best = runs[0].settings.chains, runs[0].settings.warmup, best_component(selection)
    members, beliefs, tails = [], [], selection.diagnosis.tails
    for k, run in enumerate(runs):
        kept = _chains(run, chains, rng, crew)
        if not k:
            noise, diverging = joined(kept, "noise"), joined(kept, "diverging")
        if run.share:
            with alone():
                component, belief = _believed(run, kept, chains)
            # `mixed` widens every belief for Student-t weights that were held, and these were not.
            held = (tails.freedom + 3) / (tails.freedom + 1) if run.member.heavy and tails else 1.0
            belief = _scaled(belief, math.sqrt(component.widening / held))
            members.append(replace(selection.members[k], component=component))
            beliefs.append(belief)
        if k == len(selection.members) or run.member.component is best:
            trace, medians = traced(run.member, kept, warmup)
    with alone():
        single = not selection.best.structure.options.average
        equation = selection.mixed(members, beliefs, exact, alone=single)
    # A condition from `known` replaces the members' draws by its own.
    direct = not any(selection.best.structure.options.known[selection.best.regression.output])
    equation = _interleaved(equation, [run.share for run in runs], chains, rng) if direct else equation
    rows = dict(zip(runs[0].member.noise_values(), np.moveaxis(noise, 2, 0), strict=True))
    colour = runs[0].member.design.noise.colour
    if runs[0].member.filter_step and np.array_equal(equation.noise_filter, colour.polynomial):
        reflections = np.median(noise[..., : colour.order], axis=(0, 1))
        equation = replace(equation, noise_filter=Autoregression(reflections).polynomial)
    if len(members) > 1 and direct:
        rows |= _of_responses(equation, selection, trace.diverging.shape)
    values = np.dstack([trace.values, *rows.values()])
    trace = replace(trace, names=(*trace.names, *rows), values=values, diverging=trace.diverging | diverging)
    return replace(equation, hyperparameters=medians), trace


def _chains(run: Run, chains: int, rng: np.random.Generator, crew: Crew) -> list[list[Sweeps]]:
    member, own = run.member, run.settings
    positions, root = scattered(member, member.start, own.chains, rng)
    states, warm = [State(one, member.noise, member.delay) for one in positions], list[Sweeps]()
    each = math.ceil(max(run.share * chains, _FEWEST) / own.chains / math.ceil(own.draws / run.schedule.gibbs))

    def onward(tuning: Tuning, count: int, kept: bool) -> list[Sweeps]:
        schedule = run.schedule.after(warm[-2 * own.chains :]) if kept else run.schedule
        tasks = [(member, state, tuning, schedule, count, each * kept, seed_from(rng)) for state in states]
        stretches = crew.run(sweep, tasks, count)
        states[:] = [one.end for one in stretches]
        warm.extend(() if kept else stretches)
        return stretches

    return tuned(onward, root, own, learning=True)


def _believed(run: Run, kept: list[list[Sweeps]], chains: int) -> tuple[Component, Belief]:
    """The member's belief, with its share of draws, which take its chains in turn."""
    tables = joined(kept, "tables")
    draws = np.moveaxis(tables[..., 1:], 3, 2).reshape(len(tables), -1, tables.shape[2])
    in_turn = np.swapaxes(draws, 0, 1).reshape(-1, draws.shape[2])
    component, belief = run.member.believed(tables[..., 0].mean(axis=(0, 1)), in_turn)
    assert belief.draws is not None
    chosen = np.swapaxes(by_chain(belief.draws, (len(tables), run.share * chains // len(tables))), 0, 1)
    belief = replace(belief, draws=chosen.reshape(-1, len(belief.mean)))
    variances = [math.exp(run.member.point(one)[0]) for chain in joined(kept, "positions") for one in chain[::4]]
    return _with_variance(component, float(np.mean(variances))), belief


def _with_variance(component: Component, variance: float) -> Component:
    other = replace(component, noise_variance=variance)
    vars(other).update(vars(component) | {"noise_variance": variance})  # with what it has already computed
    return other


def _scaled(belief: Belief, factor: float) -> Belief:
    assert belief.draws is not None
    return Belief(belief.mean, factor * belief.root, belief.mean + factor * (belief.draws - belief.mean))


def _interleaved(equation: Equation, shares: list[int], chains: int, rng: np.random.Generator) -> Equation:
    """With the members' draws at random places in each chain, and each member's still in their order."""
    draws = equation.belief.draws
    assert draws is not None
    times = np.concatenate([np.sort(rng.random((share, chains)), axis=0) for share in shares])
    order = times.argsort(axis=0) * chains + np.arange(chains)
    return replace(equation, belief=replace(equation.belief, draws=draws[order.ravel()]))


def _of_responses(equation: Equation, selection: Selection, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each input's gain and its response at the mean's peak, by which the chains of all the members are judged."""
    signals, belief, found, start = selection.best.regression.signals, equation.belief, {}, 0
    if belief.draws is None or equation.terms[-1].kind == "output":
        return {}
    draws = by_chain(belief.draws, shape)
    for term in equation.terms:
        part, start = slice(start, start + term.count), start + term.count
        prefix = f"{signals.inputs[term.channel]}." if len(signals.inputs) > 1 else ""
        total = draws[..., part].sum(axis=2) / signals.dt**equation.integrators
        found[prefix + ("slope" if equation.integrators else "gain")] = total
        found[prefix + "peak"] = draws[..., part.start + int(np.abs(belief.mean[part]).argmax())]
    return {name: values for name, values in found.items() if np.ptp(values) > 1e-9 * np.abs(values).max()}
