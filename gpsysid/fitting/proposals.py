"""From a diagnosis to the candidates for the average. `FAMILIES` lists who proposes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from gpsysid.diagnosis import disturbance
from gpsysid.diagnosis.pilot import Pilot
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.families import kernel, rational, unknowns
from gpsysid.families.component import NEGLIGIBLE, Component
from gpsysid.fitting.weights import Group, for_simulation, mean_square
from gpsysid.inference.options import Options
from gpsysid.model.design import Design
from gpsysid.numerics import progress
from gpsysid.numerics.whitening import Noise

#: Under the output-error criterion, a record is fitted as at least this many independent rows.
_FEWEST = 30

#: Behind by this much in −2 log p, a family has a weight of a few per cent at most.
_FAR = 80.0

#: An integrator simulates far better if it leaves this share of the squared error.
_BETTER = 0.2

#: With nothing to go by, a gain is within this many times the ratio of the signals' sizes.
_PLAUSIBLE = 3.0


def kernels(design: Design, pilot: Pilot, options: Options) -> list[Component]:
    """Kernels over lag."""
    first = pilot.kernel
    same = (design.noise.redundancy, design.integrators) == (1, first.design.integrators)
    first = first.refitted(design) if same else kernel.pilot(design, first.candidate.structure.options)
    first = kernel.timed(first, pilot.low_order[0].delays if pilot.low_order else None)
    # Far behind in evidence, or fitted to a criterion, the menu's finer points would not show in the average.
    minor = pilot.low_order and (not design.noise.likelihood or first.cost > pilot.low_order[0].cost + _FAR)
    return [*kernel.members(kernel.with_lags(first, options), alone=bool(minor))]


def own_poles(design: Design, pilot: Pilot, options: Options) -> list[Component]:
    """Low orders, with poles for each input."""
    if not pilot.low_order:
        return []
    if design is pilot.low_order[0].base:
        return [*pilot.low_order]
    return [*rational.members(design, [*pilot.low_order[: design.noise.likelihood], *pilot.guides], options)]


def shared_poles(design: Design, pilot: Pilot, options: Options) -> list[Component]:
    """Low orders whose poles are the same for every input, as in a state-space model."""
    return (
        [*rational.members(design, pilot.guides, options, shared=True)]
        if pilot.low_order and len(design.terms) > 1
        else []
    )


def autoregressive(design: Design, pilot: Pilot, options: Options) -> list[Component]:
    """ARX, which brings its own noise model."""
    if pilot.arx is None or design.noise.redundancy > 1 or design.integrators:
        return []
    found = pilot.fit_arx(design)
    if found is None:
        return []
    # The past was chosen for a member that this one beats, and whose misfit may have hidden the start.
    if design.initial != "estimate" and pilot.diagnosis.cost(found) < pilot.diagnosis.cost(pilot.leader):
        found = pilot.diagnosis.other_pasts(found)[0]
    return [found.of(found.candidate, integrated=True)]


#: Each takes a design and gives members of one kind on it, the most probable first.
FAMILIES: list[Callable[[Design, Pilot, Options], list[Component]]] = [kernels, own_poles, shared_poles, autoregressive]


def by_likelihood(diagnosis: Diagnosis, pilot: Pilot, options: Options) -> list[Group]:
    """Each family's members under the diagnosed noise, and the low orders under any other past that matters."""
    progress.stage("families")
    found = []
    for design, families in ((pilot.design, FAMILIES), (pilot.other_past, [own_poles, shared_poles])):
        if design is not None:
            simulated = for_simulation(design)
            found += [(members, simulated) for family in families if (members := family(design, pilot, options))]
    leading = min((one for one, _ in found if one[0].family != "arx"), key=lambda one: diagnosis.cost(one[0]))
    if options.average and not options.lags_open:
        leading += _drifts(diagnosis, leading[0])
    return [replace(Group.of(members, diagnosis.cost, design), diagnosed=found[0][1]) for members, design in found]


def _drifts(diagnosis: Diagnosis, leader: Component) -> list[Component]:
    """`leader` under more and less drift. A record seldom rules out a little, and a gain's band must allow for it."""
    design, found = leader.diagnosed, []
    if diagnosis.options.noise not in (None, "student") or diagnosis.options.noise_variance:
        return []
    levels = [0.0, *disturbance.drifts(design.steps).tolist()]
    place = int(np.abs(np.array(levels) - design.noise.drift).argmin())
    for side in (levels[place + 1 :], levels[:place][::-1]):
        for drift in side:
            rival = leader.refitted(design.under(replace(design.noise, drift=drift)))
            if diagnosis.cost(rival) > diagnosis.cost(leader) + NEGLIGIBLE / 2:
                break
            found.append(rival)
    return found


def output_error(leader: Component, errors: list[np.ndarray], options: Options) -> tuple[Design, float]:
    """The design that minimises the simulation error, where `leader` leaves these `errors` on its rows.

    Where no member is true, a noise model spends the fit on the frequencies at which the record is quietest, and those
    are seldom the ones that matter. White noise spends it where the output is. Its errors are correlated, so a row
    counts for less: by the factor Σ_k ρ_error(k) ρ_model(k), by which that correlation raises the variance of a gain.
    What is too much of that to fit with comes second, as the members' widening.
    """
    design = leader.diagnosed
    if design.integrators and options.initial is None:  # the least error in the inputs' balance adds up without end
        design = unknowns.shaped(leader, replace(design, initial="estimate"))
    y = [design.signals.values(k, "output", design.output)[times] for k, times in enumerate(design.times)]
    error, measured = (np.concatenate([one - one.mean() for one in each]) for each in (errors, y))
    spectra = [np.abs(np.fft.rfft(one, 2 * len(one))) ** 2 + 1e-300 for one in (error, measured - error)]
    first, second = (np.fft.irfft(one / one.mean())[: len(error) // 4 + 1] for one in spectra)
    redundancy = max(2 * float(first * second @ np.linspace(1, 0, len(first))) - 1, 1.001)
    allowed = min(redundancy, max(len(error) / _FEWEST, 1.001))
    noise = Noise(max(float(error.var()), leader.noise_variance), redundancy=allowed)
    # Columns for an unknown past would take up slow errors that a simulation cannot.
    unknown = design.unknown and tuple(one._replace(past=one.past[:, :0]) for one in design.unknown)
    return replace(design, noise=noise, weights=None, unknown=unknown, lagged_noise=None), redundancy / allowed


def unbounded(member: Component) -> Component:
    """`member` with bands that allow any plant of a plausible size, as a loop without an outside signal calls for."""
    belief, design = member.belief(), member.design
    steps = [
        one[: max(design.signals.lengths) // 10 + 1].sum(axis=0)
        for _, one in member.responses(np.column_stack([belief.mean, belief.root]))
    ]
    # The output may be held so well that it varies far less than the input would move it.
    sizes = [
        _PLAUSIBLE**2 * max(design.level("output", design.output) / design.level("input", term.channel), one[0] ** 2)
        for term, one in zip(design.terms, steps, strict=False)
    ]
    factors = [size / max(float(one[1:] @ one[1:]), 1e-30 * size) for size, one in zip(sizes, steps, strict=True)]
    return replace(member, widening=member.widening * max(min(factors), 1.0))


def integrators(start: Pilot, groups: list[Group], options: Options) -> int:
    """How many integrators let a low order simulate far better than all of the stable `groups`; mostly 0.

    The evidence rests on the frequencies at which the record is quietest. Under misfit it can be blind to the slowest.
    """
    closest = min(groups, key=lambda one: mean_square(one.fitted))
    limits = [
        _BETTER * min(mean_square(errors(one)) for one in groups)
        for errors in (attrgetter("fitted"), attrgetter("held_out"))
    ]
    design = output_error(start.leader, closest.fitted, options)[0]
    guide = closest.members[0] if closest.members[0].family != "arx" else start.kernel
    for count in (1, 2):
        summed = unknowns.shaped(guide, replace(design, integrators=count, initial=options.initial or "estimate"))
        summed = replace(summed, unknown=tuple(one._replace(past=one.past[:, :0]) for one in summed.unknown or ()))
        if members := rational.members(summed, [guide], options):
            group = Group.of(members, start.diagnosis.cost, summed)
            if mean_square(group.fitted) < limits[0] and mean_square(group.held_out) < limits[1]:
                return count
    return 0
