"""The first fits, from whose residuals the record is diagnosed: a kernel, an ARX model, and low orders."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gpsysid.diagnosis import preparation, reach
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.errors import DataError
from gpsysid.families import arx, kernel, rational, unknowns
from gpsysid.families.arx import ArxComponent
from gpsysid.families.component import NEGLIGIBLE, Component
from gpsysid.families.kernel import KernelComponent
from gpsysid.families.rational import RationalComponent
from gpsysid.inference.candidate import NoExcitation
from gpsysid.inference.options import Options
from gpsysid.model.design import Design, Gap
from gpsysid.numerics import progress
from gpsysid.numerics.gaps import interpolated
from gpsysid.numerics.whitening import Noise

#: An integrator is tried where a pole's time constant is over this share of the record.
_SLOW = 0.1

#: A lead of this much a row in −2 log p is more than misfit explains.
_DECISIVE = 0.1

#: Noise with this many times the variance of its innovations may be a plant's own slow part.
_WANDERING = 1e4

#: A slope is clear at this many standard deviations.
_CLEAR = 4.0

#: Doubtful stretches of input that are tested one at a time; more are tested together.
_SINGLY = 4


@dataclass(eq=False)
class Pilot:
    """What the families start from.

    Attributes:
        leader: The most probable fit, whose design is the diagnosis.
        low_order: The best rational fits with poles for each input; none where the options rule them out.
        other_past: The diagnosis under another past, where that matters.
    """

    diagnosis: Diagnosis
    kernel: KernelComponent
    leader: Component
    arx: ArxComponent | None = None
    low_order: list[RationalComponent] = field(default_factory=list)
    other_past: Design | None = None

    @property
    def design(self) -> Design:
        return self.leader.diagnosed

    @property
    def guides(self) -> list[Component]:
        """Fits whose responses suggest poles."""
        return [self.kernel, self.arx] if self.arx and len(self.arx.delays) > len(self.kernel.delays) else [self.kernel]

    def fit_arx(self, design: Design) -> ArxComponent | None:
        """An ARX model on the rows of `design`, with the leader's estimates in the output's gaps; None if too many."""
        if sum(map(len, design.times)) < 0.7 * (sum(design.signals.lengths) - design.skip * len(design.times)):
            return None
        filled = []
        for record, explained in enumerate(self.leader.explained()):
            y = design.signals.values(record, "output", design.output)[:, None]
            filled.append((explained + interpolated(y - explained))[:, 0])
        design = replace(design, filled=tuple(filled), noise=Noise(self.leader.noise_variance), lagged_noise=None)
        try:
            return arx.member(design, self.diagnosis.options, self.arx)
        except DataError:
            return None


def first_fit(diagnosis: Diagnosis, design: Design) -> KernelComponent:
    """A kernel under the first of the pasts in which the inputs excite the plant."""
    *earlier, last = diagnosis.pasts()
    kind = ArxComponent if design.is_arx else KernelComponent
    for initial in earlier:
        with suppress(NoExcitation):
            return kernel.pilot(replace(design, initial=initial), diagnosis.options, kind)
    return kernel.pilot(replace(design, initial=last), diagnosis.options, kind)


def first_design(diagnosis: Diagnosis, first: Sequence[int]) -> Design:
    """White noise and the usual lags, from each input's lag in `first`."""
    signals, options, output = diagnosis.logged, diagnosis.options, diagnosis.output
    terms, dense = reach.first_terms(signals, options, first)
    noise, integrators = Noise(signals.level("output", output) or 1.0), options.integrating[output] or 0
    return Design(
        signals,
        output,
        terms,
        "estimate",
        options.offset,
        noise=noise,
        dense=dense,
        integrators=integrators,
        gaps=tuple(diagnosis.gaps),
    )


def screened(diagnosis: Diagnosis, first: Sequence[int]) -> tuple[Diagnosis, KernelComponent]:
    """A settled kernel, on the inputs without those of their doubtful stretches that the output does not follow."""

    def fitted(gaps: list[Gap]) -> tuple[Diagnosis, KernelComponent]:
        own = replace(preparation.bridged(diagnosis, gaps), glitches=gaps)
        return own, own.settled(first_fit(own, first_design(own, first)), 3)

    def cost(pair: tuple[Diagnosis, KernelComponent]) -> float:
        """The rows that a gap takes count as typical ones, and each glitch as an outlier."""
        own, fit = pair
        lost = diagnosis.logged.observed(own.output) - own.logged.observed(own.output)
        return (
            own.standing(fit) + lost * (1 + math.log(2 * math.pi * fit.noise_variance)) + NEGLIGIBLE * len(own.glitches)
        )

    best, doubtful = fitted([]), preparation.doubtful_inputs(diagnosis)
    trials = [doubtful] + [
        [one for one in doubtful if one is not real] for real in doubtful[: _SINGLY * (1 < len(doubtful) <= _SINGLY)]
    ]
    for gaps in trials if doubtful else ():
        with suppress(DataError):
            best = min(best, fitted(gaps), key=cost)
    return best


def pilot(diagnosis: Diagnosis, white: KernelComponent, options: Options) -> Pilot:
    """From a kernel that was settled from white noise to the fit that leads, with its noise, past and integrators.

    Either the response or the noise model can take up a slow or ringing mode, and neither gives it back to the other.
    So the fits start from both ends: from white noise, and from noise that is as coloured as the output itself.
    """
    starts = [diagnosis.restored(white)]
    if options.noise != "white":
        design = starts[0].design
        y = [design.signals.values(k, "output", design.output)[times, None] for k, times in enumerate(design.times)]
        noise = diagnosis.noise(design, [one - one.mean() for one in y])
        coloured = replace(design, noise=noise, unknown=None, lagged_noise=None)
        starts.append(diagnosis.settled(kernel.pilot(coloured, diagnosis.options), 4))
    first = min(starts, key=diagnosis.standing)
    if diagnosis.past_cost(first.design.initial) > NEGLIGIBLE:
        # A fitted past can stand in for the response to an early step, so a start under a likelier past is tried too.
        with suppress(DataError):
            likely = min(diagnosis.pasts(), key=diagnosis.past_cost)
            design = replace(first_design(diagnosis, [term.first for term in white.design.terms]), initial=likely)
            rested: KernelComponent = diagnosis.settled(kernel.pilot(design, diagnosis.options), 3)
            if diagnosis.standing(rested) < diagnosis.standing(first):
                starts = [first := rested]
    for _ in range(5):
        if (wider := reach.pruned(first, diagnosis.options) or reach.extended(first, diagnosis.options)) is None:
            break
        starts = [first := diagnosis.settled(kernel.pilot(replace(wider, unknown=None), diagnosis.options), 3)]
    found = Pilot(diagnosis, first, first)
    if options.allows("arx") or options.allows("rational"):
        found.arx = found.fit_arx(first.design) if not first.design.integrators else None
    if options.allows("rational"):
        progress.stage("low orders")
        for start in starts:
            if start is first or diagnosis.standing(start) > diagnosis.standing(first) + NEGLIGIBLE:
                _low_orders(found, start.design, [start, *found.guides[1:]], options)
    _pasts(found)
    _integrators(found, options)
    found.leader = diagnosis.settled(found.leader, tails=True)
    if found.other_past is not None:
        found.other_past = replace(found.other_past, signals=found.design.signals, weights=found.design.weights)
    if found.low_order:
        guide = found.leader if isinstance(found.leader, RationalComponent) else found.low_order[0]
        found.low_order = rational.members(found.design, [guide, *found.guides], options)
    if not options.allows("arx"):
        found.arx = None
    return found


def _low_orders(found: Pilot, design: Design, guides: list[Component], options: Options) -> RationalComponent | None:
    """Search the orders on `design`, diagnose the record from the best, and let that lead if it is more probable."""
    diagnosis, members = found.diagnosis, rational.members(design, guides, options)
    if not members:
        return None
    best = diagnosis.settled(members[0], 4)
    if abs(diagnosis.cost(best) - diagnosis.cost(members[0])) > 2 * NEGLIGIBLE:  # other orders may win under this noise
        best = diagnosis.settled(next(iter(rational.members(best.base, [best, *guides], options)), best), 4)
    if not found.low_order or diagnosis.standing(best) < diagnosis.standing(found.low_order[0]):
        found.low_order = [best]
    found.leader = min(found.leader, best, key=diagnosis.standing)
    return best


def _pasts(found: Pilot) -> None:
    """Let the most probable past lead. Where the plant is slow enough for that choice to matter, keep the next."""
    found.leader, *rivals = found.diagnosis.other_pasts(found.leader)
    slow = found.low_order and found.low_order[0].slowest > _SLOW * max(found.design.signals.lengths) / 2
    # A fitted past holds the others, so it is the one to keep.
    rivals.sort(key=lambda one: one.design.initial != "estimate")
    found.other_past = rivals[0].diagnosed if slow and rivals else None


def _integrators(found: Pilot, options: Options) -> None:
    """Try one and two integrators, where the diagnosis so far leaves room for them."""
    diagnosis = found.diagnosis
    if options.integrating[diagnosis.output] is not None or not found.low_order:
        return
    guide, length = found.low_order[0], max(found.design.signals.lengths)
    # A noise model can take an integrator from a low order, and in a loop a stable model can mimic much of one.
    hidden = diagnosis.closed or found.design.noise.colour.variance_ratio > _WANDERING
    if guide.slowest < _SLOW * length and not hidden:
        return
    for count in (1, 2):
        rival, leading = replace(found, low_order=[]), found.low_order[0]
        design = replace(leading.base, integrators=count, initial=diagnosis.pasts()[0])
        _low_orders(rival, unknowns.shaped(guide, design), [guide], options)
        if not rival.low_order:
            break
        rival.leader = guide = rival.low_order[0]
        _pasts(rival)
        lead = diagnosis.standing(found.leader) - diagnosis.standing(rival.leader)
        # An integrator is the limit of a pole that is slower than the record. Against a pole that the record does show,
        # it gains only by lending its polynomial to a disturbance, as it does if it has no slope.
        shown = min(max(2 - 3 * leading.slowest / length, 0), 1)
        if (
            _ramps(guide)
            and not _settles(found, rival.leader)
            and lead > shown * (2 * NEGLIGIBLE + _DECISIVE * guide.solution.rows)
        ):
            vars(found).update(vars(rival))
        if not hidden and guide.slowest < _SLOW * length:
            break


def _settles(found: Pilot, integrating: Component) -> bool:
    """Whether an ARX model whose poles all die away early in the record is decisively more probable.

    A plant of high order can leave every low order far behind, with an integrator or without.
    """
    rows, standing = integrating.solution.rows, found.diagnosis.standing
    if found.arx is None or found.arx.radius > math.exp(-1 / (_SLOW * max(found.design.signals.lengths))):
        return False
    return standing(found.arx) < standing(integrating) - 2 * NEGLIGIBLE - _DECISIVE * rows


def _ramps(fit: Component) -> bool:
    """Whether a step in some input clearly leaves the integrators running."""
    belief = fit.belief()
    horizon = max(fit.design.signals.lengths) // 4
    totals = [one[:horizon].sum(axis=0) for _, one in fit.responses(np.column_stack([belief.mean, belief.root]))]
    return any(abs(one[0]) > _CLEAR * np.linalg.norm(one[1:]) for one in totals)
