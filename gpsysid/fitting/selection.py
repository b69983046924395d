"""Settles every option that is left on "auto", for one output.

1. The record is diagnosed once: its gaps and faults, its feedback, and from pilot fits its noise, past and integrators.
2. Each family proposes members on that design, and unless feedback forbids it also under the output-error criterion.
3. One rule weighs them (`weights`).

A call that leaves nothing to choose skips all of this.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import special

from gpsysid.diagnosis import feedback, misfit, pilot, preparation
from gpsysid.diagnosis.pilot import Pilot
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.errors import DataError, OptionError
from gpsysid.estimate import Term
from gpsysid.families import arx, kernel
from gpsysid.families.arx import ArxComponent
from gpsysid.families.component import NEGLIGIBLE, Component
from gpsysid.families.kernel import KernelComponent
from gpsysid.fitting import proposals, segments, weights
from gpsysid.fitting.outcome import Selection
from gpsysid.fitting.weights import Group, Weighted
from gpsysid.inference.candidate import Structure, tune
from gpsysid.inference.options import Options
from gpsysid.limits import check_coefficients
from gpsysid.model.regression import Regression
from gpsysid.model.signals import Signals
from gpsysid.numerics import progress

#: A hypothesis on feedback with less probability than this is not fitted.
_POSSIBLE = 0.03

#: Below this share for the evidence, every family is also fitted by output error; above it, the kernels alone are.
_TRUSTED = 0.85

#: A member with no more weight than this is taken at its tuned hyperparameters.
_LIGHT = 0.05

#: An unstable model must lead every stable one by this much a row in −2 log p.
_UNSTABLE = 0.05

#: A simulation follows the record if it leaves less than this share of the output's variance.
_QUIET = 0.15


def select(signals: Signals, output: int, options: Options) -> Selection:
    if not signals.observed(output):
        raise DataError(f"Every sample of the output {signals.outputs[output]} is missing (NaN). Check the column.")
    check_coefficients(len(signals.inputs))
    options = replace(options, model=options.model or _implied_model(signals, output, options))
    if options.complete(signals):
        return _given(signals, output, options)

    progress.stage(f"diagnosing {signals.outputs[output]}")
    window, *rest = segments.split(signals, output)
    diagnosis = preparation.prepared(window, output, options.for_pilots())
    loops = feedback.loops(diagnosis.logged, output, options)
    diagnosis.closed = any(one.closed > 0.5 for one in loops)
    branches = [
        (chance, *_weighed(replace(diagnosis), first, options, rest)) for chance, first in _first_lags(loops, options)
    ]
    _, diagnosis, groups, _ = branches[0]
    # Only responses of one kind can be averaged.
    branches = [one for one in branches if _kind(one[2][0]) == _kind(groups[0])]
    total = sum(chance for chance, *_ in branches)
    parts = [
        (chance / total * share, group)
        for chance, _, each, shares in branches
        for share, group in zip(shares, each, strict=True)
    ]
    return _selection(diagnosis, parts, loops, options)


def _implied_model(signals: Signals, output: int, options: Options) -> str | None:
    """The model that other options speak for."""
    held = [name for name in options.fixed(signals, output) if name != "noise_variance"]
    if held:
        return "arx" if any(name.startswith(f"{one}.") for name in held for one in signals.outputs) else "fir"
    return "fir" if any(delay is not None and delay < 0 for delay in options.delay) else None


def _given(signals: Signals, output: int, options: Options) -> Selection:
    """The fit of a structure that the options give in full."""
    pairs = enumerate(zip(options.delay, options.lags, strict=True))
    terms = [Term("input", channel, delay or 0, count or 0) for channel, (delay, count) in pairs]
    terms += [
        Term("output", k, 1, options.output_lags or 0) for k in range(len(signals.outputs) * (options.model == "arx"))
    ]
    regression = Regression(signals, output, tuple(terms), options.initial, options.offset)
    best = tune(Structure.of(regression, kernel.menu(regression, options)[0], options.share or "none", options))
    return Selection(best, best.silent_inputs() if len(signals.inputs) > 1 else ())


def _first_lags(loops: Sequence[feedback.Loop], options: Options) -> list[tuple[float, list[int]]]:
    """Each input's first lag, with its probability: the likelier reading of lag 0, and any other that is possible."""
    chances = np.array([one.immediate * (delay is None) for one, delay in zip(loops, options.delay, strict=True)])
    likely = [
        int(chance > 0.5) if delay is None else delay for chance, delay in zip(chances, options.delay, strict=True)
    ]
    doubts = np.minimum(chances, 1 - chances) * (options.average and options.model != "arx")
    if doubts.max() < _POSSIBLE:
        return [(1.0, likely)]
    return [
        (1 - doubts.max(), likely),
        (doubts.max(), [1 - lag if doubt >= _POSSIBLE else lag for lag, doubt in zip(likely, doubts, strict=True)]),
    ]


def _kind(group: Group) -> tuple[int, bool]:
    first = group.members[0]
    return first.design.integrators, isinstance(first, ArxComponent) and first.radius >= 1


def _weighed(
    diagnosis: Diagnosis, first: list[int], options: Options, rest: list[Signals]
) -> tuple[Diagnosis, list[Group], np.ndarray]:
    """The groups of members with these first lags, and their weights."""
    if options.model == "arx":
        return diagnosis, segments.completed([_arx_alone(diagnosis, first, options)], rest, diagnosis), np.ones(1)
    given, (diagnosis, white) = replace(diagnosis), pilot.screened(diagnosis, first)
    start = pilot.pilot(diagnosis, white, options)
    groups, adequacy = proposals.by_likelihood(diagnosis, start, options), misfit.adequacy(start.leader)
    # Feedback biases a fit by simulation as far as noise drives the input. Misfit is no noise, and is the greater harm.
    simulating = options.allows("output error") and (not diagnosis.closed or adequacy < 0.5)
    rivals = [other for one in groups if simulating for other in _floors(one, diagnosis)]
    if unstable := [one for one in groups if _kind(one)[1]]:
        groups.remove(unstable[0])
    if simulating:
        rivals += _by_simulation(groups + rivals, start, adequacy, options)
    level = start.design.level("output", diagnosis.output)
    if (
        simulating
        and start.low_order
        and options.integrating[diagnosis.output] is None
        and not start.design.integrators
    ):
        poor = adequacy < 0.5 and min(weights.mean_square(one.fitted) for one in groups + rivals) > _QUIET * level
        if poor and (count := proposals.integrators(start, groups + rivals, options)):
            counts = (count,) * len(options.integrating)
            given.options = replace(given.options, integrating=counts)
            return _weighed(given, first, replace(options, integrating=counts), rest)
    groups += [one for one in rivals if not diagnosis.closed or weights.mean_square(one.fitted) < _QUIET * level]
    if unstable and min(weights.mean_square(one.held_out) for one in groups) > _QUIET * level * (adequacy < 0.5):
        lead = min(one.costs[0] for one in groups if one.by_likelihood) - unstable[0].costs[0]
        groups = unstable if lead > NEGLIGIBLE + _UNSTABLE * start.leader.solution.rows else groups
    groups = segments.completed(groups, rest, diagnosis)
    return diagnosis, groups, weights.weigh(groups, adequacy)[0]


def _by_simulation(groups: list[Group], start: Pilot, adequacy: float, options: Options) -> list[Group]:
    """The families under the output-error criterion, for as long as the evidence is not trusted over them."""
    progress.stage("output error")
    closest, found = min(groups, key=lambda one: weights.mean_square(one.fitted)), []
    design, widening = proposals.output_error(start.leader, closest.fitted, options)
    simulated = groups[0].design if design.initial == groups[0].design.initial else design
    with suppress(DataError):  # too few rows are left once they count for less
        for family in proposals.FAMILIES:
            if members := [replace(one, widening=widening) for one in family(design, start, options)]:
                found.append(Group.of(members, start.diagnosis.cost, simulated))
                start = replace(start, kernel=members[0]) if isinstance(members[0], KernelComponent) else start
            if weights.weigh(groups + found, adequacy)[1] > _TRUSTED:
                break
    return found


def _floors(group: Group, diagnosis: Diagnosis) -> list[Group]:
    first = group.members[0]
    return [
        Group.of([one], diagnosis.cost, group.design)
        for one in (arx.floored(first) if isinstance(first, ArxComponent) else ())
    ]


def _arx_alone(diagnosis: Diagnosis, first: list[int], options: Options) -> Group:
    """The kernels of an ARX model on the past of every output."""
    if options.integrating[diagnosis.output]:
        raise OptionError('integrating cannot go with model="arx", whose A(q) has any poles itself. Leave one out.')
    design = pilot.first_design(diagnosis, first)
    design = arx.design_for(design, range(len(design.signals.outputs)), diagnosis.options)
    # Some pasts use up the first row, and evidences compare only on the same rows.
    found = diagnosis.settled(
        pilot.first_fit(diagnosis, replace(design, skip=int(options.initial is None))), tails=True
    )
    found = diagnosis.other_pasts(diagnosis.settled(arx.lengthened(found), 2, tails=True))[0]
    members = kernel.members(kernel.with_lags(kernel.timed(found), options))
    groups = [Group.of(members, diagnosis.cost, members[0].design)]
    # Coupled outputs cannot be simulated one at a time, and in a loop a simulation misleads.
    if len(diagnosis.logged.outputs) == 1 and options.average and not (diagnosis.closed or options.hyperparameters):
        groups += _floors(groups[0], diagnosis)
    # Polynomials A that differ much have no meaningful mean, so one group is picked.
    return groups[int(weights.weigh(groups, misfit.adequacy(members[0]))[0].argmax())]


def _selection(
    diagnosis: Diagnosis, parts: list[tuple[float, Group]], loops: Sequence[feedback.Loop], options: Options
) -> Selection:
    members = [
        Weighted(float(share * weight), member, group)
        for share, group in parts
        for weight, member in zip(special.softmax(-group.costs / 2), group.members, strict=True)
    ]
    members.sort(key=lambda one: -one.weight)
    tuned = [one for one in members if isinstance(one.component, KernelComponent)]
    # What is sampled, or tuned by another criterion, is the heaviest kernel with a likelihood; an FIR if averaged.
    tuned.sort(
        key=lambda one: (
            not (one.group.by_likelihood or options.model == "arx"),
            options.average and one.component.family == "arx",
        )
    )
    best: Component = tuned[0].component
    assert isinstance(best, KernelComponent)
    candidate, silent = best.candidate, best.candidate.silent_inputs()
    if not options.average:
        progress.stage("tuning")
        candidate = tune(replace(candidate.structure, options=options))
        members = [Weighted(1.0, best.of(candidate), tuned[0].group)]
    kept = [one for one in members if one.weight >= weights.LEAST]
    kept = [one if one.weight > _LIGHT else replace(one, component=one.component.plain()) for one in kept]
    if any(one.bare for one in loops) and options.average:
        kept = [replace(one, component=proposals.unbounded(one.component)) for one in kept]
    total = sum(one.weight for one in kept)
    return Selection(
        candidate, silent, [replace(one, weight=one.weight / total) for one in kept], diagnosis, tuple(loops)
    )
