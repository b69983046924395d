"""Members that are a few poles and zeros after a dead time: output-error and Box–Jenkins models.

A kernel says that a response is smooth and decays. Many plants are also close to a low order, and for those a prior of
low rank does far better, at any length of response. Each member is a rational model linearised at its optimum. With
several inputs, either each has its own poles or all share them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import block_diag

from gpsysid.estimate import Term
from gpsysid.families.component import NEGLIGIBLE, Component, solve
from gpsysid.inference.options import Options
from gpsysid.limits import MAX_COEFFICIENTS
from gpsysid.model.design import Design, Unknown
from gpsysid.numerics import progress
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.gram import lagged_product
from gpsysid.numerics.rational import Order, Rational, Target, angles_of, dominant_poles, fit_rational, polynomial
from gpsysid.numerics.solution import Singular

_MOST_POLES = 16

#: Prior probability of one more pole, against one fewer.
_ODDS = 0.6

#: Orders whose neighbours are tried, and orders that enter the average.
_EXPANDED, _KEPT = 12, 4

#: The `Target.work` after which a search tries no more orders. A real plant would always take another pole.
_WORK = 24_000_000

#: The least share of the output's variance that a path's prior allows for, so that none is ruled out beforehand.
_LEAST_SHARE = 0.02

#: Past this many records, their free responses are left to the design's own columns.
_FREE_RECORDS = 4


@dataclass(frozen=True, eq=False)
class Group:
    """Paths that share their poles.

    Attributes:
        terms: Which of the design's terms they are.
        responses: Each path's response from its first lag, in the data's units.
        bases: Each path's Jacobian over B and the poles, in units of σ. None for a first guess, which has no fit.
        modes: Its free responses in the output's unit, (N, r).
    """

    terms: tuple[int, ...]
    order: Order
    angles: np.ndarray
    responses: tuple[np.ndarray, ...]
    bases: tuple[np.ndarray, ...] | None = None
    modes: np.ndarray | None = None
    penalty: float = 0.0

    @property
    def poles(self) -> np.ndarray:
        return np.roots(polynomial(self.angles)[0])


@dataclass(frozen=True, eq=False)
class RationalComponent(Component):
    """`base` is the design that it was fitted on, before it got this member's bases."""

    groups: tuple[Group, ...]
    base: Design
    options: Options

    @property
    def diagnosed(self) -> Design:
        return self.base

    @property
    def slowest(self) -> float:
        """The time constant of the slowest real or nearly real pole, in samples."""
        distance = min((np.abs(1 - one.poles).min(initial=1.0) for one in self.groups), default=1.0)
        return 1 / max(float(distance), 1e-12)

    def refitted(self, design: Design) -> RationalComponent:
        groups = list(self.groups)
        for k, group in enumerate(groups):
            if fit := fit_rational(_target(design, groups, k), group.order, group.angles):
                groups[k] = _group(design, group.terms, fit, self.options)
        return _component(design, groups, self.options) or self


def members(
    design: Design, guides: Sequence[Component], options: Options, *, shared: bool = False
) -> list[RationalComponent]:
    """The most probable orders, best first.

    Args:
        guides: Fits whose responses give the starts; the first also gives the sizes.
        shared: Whether the paths have the same poles.
    """
    responses = [[_differenced(guide, design, k) for k in range(len(design.terms))] for guide in guides]
    groups, lead, first = [], guides[0], [term.first for term in design.terms]
    for k, (start, response) in enumerate(responses[0]):
        given = options.delay[design.terms[k].channel]
        delay = lead.delays[k] if isinstance(lead, RationalComponent) else max(start + _onset(response), first[k])
        delay = delay if given is None or first[k] > given else given
        groups.append(Group((k,), Order((delay,), 0, 1), np.zeros(0), (_from(delay, start, response),)))
    if shared:
        delays = tuple(group.order.delays[0] for group in groups)
        groups = [
            Group(
                tuple(range(len(groups))), Order(delays, 0, 1), np.zeros(0), tuple(one.responses[0] for one in groups)
            )
        ]
    known = {one.terms: one for one in lead.groups} if isinstance(lead, RationalComponent) else {}
    if known and lead.design.integrators == design.integrators:
        groups = [known.get(one.terms, one) for one in groups]
    rivals: list[tuple[float, int, Group]] = []
    for k in sorted(range(len(groups)), key=lambda k: -_size(design, groups[k])):
        group = groups[k]
        shapes = [_shape(design, group, each) for each in responses]
        pairs = zip(group.terms, group.order.delays, strict=True)
        free = [options.delay[design.terms[term].channel] != first[term] for term in group.terms]
        ranges = [
            range(first[term], max(design.signals.lengths)) if open_ else range(delay, delay + 1)
            for (term, delay), open_ in zip(pairs, free, strict=True)
        ]
        fits = _search(_target(design, groups, k), group, shapes, ranges, design.integrators, design.noise.redundancy)
        if not fits:
            return []
        groups[k] = _group(design, group.terms, fits[0], options)
        behind = [(_cost(one) - _cost(fits[0]), one) for one in fits[1:_KEPT]]
        rivals += [
            (rise, k, _group(design, group.terms, one, options)) for rise, one in behind if rise < NEGLIGIBLE / 2
        ]
    choices = [groups] + [
        [*groups[:k], one, *groups[k + 1 :]] for _, k, one in sorted(rivals, key=lambda one: one[0])[:_KEPT]
    ]
    return sorted(filter(None, (_component(design, one, options) for one in choices)), key=lambda one: one.cost)


def _differenced(guide: Component, design: Design, term: int) -> tuple[int, np.ndarray]:
    """A guide's first lag and response on one term, differenced for each integrator that `design` has more."""
    start, response = guide.mean_responses[term]
    more = design.integrators - guide.design.integrators
    return start, np.diff(np.concatenate([np.zeros(more), response[:, 0]]), more)


def _from(delay: int, start: int, response: np.ndarray) -> np.ndarray:
    """A response that begins at lag `start`, from lag `delay` on."""
    return np.concatenate([np.zeros(max(start - delay, 0)), response[max(delay - start, 0) :], np.zeros(4)])


def _onset(response: np.ndarray) -> int:
    """The last lag before a response reaches half its peak at which it is still near zero, plus one."""
    size = np.abs(response)
    early = size[: int(np.argmax(size >= size.max() / 2))]
    return int(np.flatnonzero(early < size.max() / 8).max(initial=-1)) + 1


def _size(design: Design, group: Group) -> float:
    pairs = zip(group.terms, group.responses, strict=True)
    return sum(design.level("input", design.terms[term].channel) * float(one @ one) for term, one in pairs)


def _shape(design: Design, group: Group, responses: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """One response that has the poles of all the group's paths."""
    parts = [_from(delay, *responses[term]) for term, delay in zip(group.terms, group.order.delays, strict=True)]
    total = np.zeros(max(map(len, parts)))
    for k, (term, part) in enumerate(zip(group.terms, parts, strict=True)):
        total[: len(part)] += part * math.sqrt(design.level("input", design.terms[term].channel)) * 0.8**k
    return total


def _target(design: Design, groups: Sequence[Group], k: int) -> Target:
    """The rows that group `k` is fitted to, with the other groups' parameters integrated out."""
    signals, deviation, group = design.signals, math.sqrt(design.noise.variance), groups[k]
    # A constant past only shifts the offset. Any other is run through the model first.
    length, constant = max(signals.lengths), design.offset and design.initial != "periodic"
    lead = 0 if constant or (design.initial == "zero") else 2 * length
    series = np.zeros((lead + length, len(group.terms), len(signals.records)))
    for path, term in enumerate(group.terms):
        for record, own in enumerate(signals.lengths):
            values = design.window(record, "input", design.terms[term].channel, -lead - 1, own)
            series[: lead + own, path, record] = values[1:] - values[0] * bool(constant)
    started, parts = _started(design, groups, group), []
    for record, (times, whiten) in enumerate(zip(design.times, design.whiteners, strict=True)):
        shared = [_regressors(design, record, one) for one in groups if one is not group]
        y = signals.values(record, "output", design.output) - design.centre(record, "output", design.output)
        columns = [started.nuisance(record), np.hstack([*shared, y[:, None] / deviation])]
        parts.append([whiten(one[times]) for one in columns])
    nuisance = block_diag(*(own for own, _ in parts))
    table = np.hstack([nuisance, np.concatenate([shared for _, shared in parts])])
    precision = np.concatenate([np.arange(own.shape[1]) >= design.flat for own, _ in parts])
    precision = np.append(precision, np.ones(table.shape[1] - len(precision) - 1))
    level = design.level("output", design.output)
    energies = [
        float(response @ response) + _LEAST_SHARE * level / design.level("input", design.terms[term].channel)
        for term, response in zip(group.terms, group.responses, strict=True)
    ]
    edges = np.cumsum([len(times) for times in design.times])[:-1]

    def whiten_all(columns: np.ndarray) -> np.ndarray:
        if not len(edges):
            return design.whiteners[0](columns)
        return np.concatenate([one(part) for one, part in zip(design.whiteners, np.split(columns, edges), strict=True)])

    state = math.sqrt(level) / deviation * _free(design)
    sizes = np.array(energies) / deviation**2
    return Target(series, lead, design.times, whiten_all, table, precision, sizes, state, design.noise.redundancy)


def _regressors(design: Design, record: int, group: Group) -> np.ndarray:
    """A group's columns at every sample, with unit prior variance: its Jacobian, or a first guess's own output."""
    parts, length = [], design.signals.lengths[record]
    bases = group.bases or [one[:, None] / math.sqrt(design.noise.variance) for one in group.responses]
    for term, delay, basis in zip(group.terms, group.order.delays, bases, strict=True):
        series = design.window(record, "input", design.terms[term].channel, 1 - delay - len(basis), length - delay)
        parts.append(lagged_product(np.nan_to_num(series), basis))
    return np.hstack(parts) @ _sharing(group) if group.bases else np.hstack(parts)


def _sharing(group: Group) -> np.ndarray:
    """From a group's parameters, each B's and then the poles, to the coefficients of its paths' bases."""
    taps, poles, paths = group.order.width, group.order.poles, len(group.terms)
    own, common = np.hsplit(np.eye(taps + poles), [taps])
    return np.hstack([np.kron(np.eye(paths), own), np.tile(common, (paths, 1))])


def _order_cost(order: Order) -> float:
    """−2 log of an order's prior probability; B has from 1 to poles + 2 coefficients, and short delays are likelier."""
    delays = sum(math.log((2 + abs(delay)) / 2) for delay in order.delays)
    return 2 * delays - 2 * math.log((1 - _ODDS) * _ODDS ** abs(order.poles - 1) / (order.poles + 2))


def _cost(fit: Rational) -> float:
    return fit.cost + _order_cost(fit.order)


def _search(
    target: Target, group: Group, shapes: Sequence[np.ndarray], delays: Sequence[range], fewer: int, redundancy: float
) -> list[Rational]:
    """A best-first search over orders and delays, from `group` and the dominant poles of `shapes`. Best first."""
    most = min(_MOST_POLES, int(target.rows * redundancy) // (4 * (len(delays) + 1)))
    seeds = [dominant_poles(shape, most) for shape in shapes]
    found: dict[Order, Rational] = {}
    tried: set[tuple[Order, int]] = set()
    budget = _WORK * 2 // 3  # the rest is kept for the neighbours

    def attempt(order: Order, angles: np.ndarray | None = None, seed: int = -1) -> bool:
        """Whether the fit is the best so far."""
        valid = 0 <= order.poles <= most and 1 <= order.taps <= order.poles + 2
        if not valid or (order, seed) in tried or not all(map(range.__contains__, delays, order.delays)):
            return False
        if target.work > budget and found:
            return False
        if angles is None:
            if order.poles >= len(seeds[seed]):
                return False
            angles = angles_of(seeds[seed][order.poles])
        tried.add((order, seed))
        progress.tick()
        lowest = min(map(_cost, found.values()), default=math.inf)
        fit = fit_rational(target, order, angles, lowest + NEGLIGIBLE / 2 - _order_cost(order))
        if fit is not None and (order not in found or fit.cost < found[order].cost):
            found[order] = fit
        return fit is not None and _cost(fit) < lowest - 0.5

    def best() -> Rational:
        return min(found.values(), key=_cost)

    if group.bases is not None:
        attempt(group.order, group.angles)
    # A response that rises slowly seems to start late, so the delays begin from both ends of what is possible.
    earliest = tuple(one.start for one in delays)
    for poles in range(0 if fewer else 1, most + 1) if group.bases is None else ():
        for lags in (group.order.delays, earliest if poles < 3 or not found else best().order.delays):
            for seed in range(len(seeds)):
                attempt(Order(lags, poles, max(poles, 1)), seed=seed)
        if found and poles >= best().order.poles + 3:
            break
    expanded: set[Order] = set()
    budget = target.work + _WORK // 3
    for _ in range(_EXPANDED + 2 * len(delays) if found else 0):
        fit = min((one for one in found.values() if one.order not in expanded), key=_cost, default=None)
        if fit is None or _cost(fit) > _cost(best()) + 2:
            break
        expanded.add(fit.order)
        for path in range(len(delays)):
            for stride in (1, -1):  # a dead time may be far off, so its steps double while they help
                moved = fit
                while attempt(_later(moved.order, path, stride), moved.angles):
                    moved, stride = best(), 2 * stride
        for order, angles in _neighbours(fit):
            attempt(order, angles, -1 if angles is not None else 0)
    return sorted(found.values(), key=_cost)


def _later(order: Order, path: int, by: int) -> Order:
    return order._replace(delays=tuple(delay + by * (k == path) for k, delay in enumerate(order.delays)))


def _neighbours(fit: Rational) -> Iterator[tuple[Order, np.ndarray | None]]:
    """Orders next to a fit's, each with poles to start from; None takes them from the guides."""
    (delays, poles, taps), angles, roots = fit.order, fit.angles, np.roots(fit.a)
    earlier, later = (tuple(delay + by for delay in delays) for by in (-1, 1))
    for moved, more in ((delays, -1), (later, -1), (delays, 1), (earlier, 1)):
        yield Order(moved, poles, taps + more), angles
    real = np.flatnonzero(roots.imag == 0)
    if len(real):
        rest = angles_of(np.delete(roots, real[np.abs(roots[real]).argmin()]))
        yield Order(delays, poles - 1, max(taps - 1, 1)), rest
        yield Order(later, poles - 1, min(taps, poles + 1)), rest
    else:
        yield Order(delays, poles - 2, max(taps - 2, 1)), None
    slowest = float(np.abs(roots).max(initial=0.5))
    yield Order(earlier, poles + 1, taps), angles_of(np.append(roots, 0.4))
    yield Order(delays, poles + 1, taps), angles_of(np.append(roots, 0.1))
    yield Order(delays, poles + 1, taps + 1), angles_of(np.append(roots, slowest**0.2))
    yield Order(delays, poles + 2, taps + 2), None


def _group(design: Design, terms: tuple[int, ...], fit: Rational, options: Options) -> Group:
    """A fit with its responses run until what is left of them is lost in the noise."""
    target, deviation = fit.target, math.sqrt(design.noise.variance)
    lost = min(0.02 / math.sqrt(float(target.y @ target.y) / fit.variance + 1), 1e-3)
    radius = min(float(np.abs(np.roots(fit.a)).max(initial=1e-3)), 1 - 1e-9)
    length = fit.order.width + fit.order.poles + int(1.2 * math.log(lost) / math.log(radius)) * bool(fit.order.poles)
    parts = []
    for path, (term, delay) in enumerate(zip(terms, fit.order.delays, strict=True)):
        room = max(MAX_COEFFICIENTS // len(design.signals.inputs) - delay, 1)
        parts.append(fit.basis(path, min(options.lags[design.terms[term].channel] or length, room)))
    responses, bases = tuple(one * deviation for one, _ in parts), tuple(one for _, one in parts)
    penalty = _order_cost(fit.order) + float(fit.gap @ fit.gap)
    return Group(terms, fit.order, fit.angles, responses, bases, fit.modes * deviation, penalty)


def _started(design: Design, groups: Sequence[Group], without: Group | None = None) -> Design:
    """`design` with the groups' free responses in place of its columns for the past, once the delays are over."""
    if not _free(design):
        return design
    early, found = max(max(one.order.delays) + one.order.width for one in groups) + 2, []
    modes = [one.modes for one in groups if one is not without and one.modes is not None]
    for record, length in enumerate(design.signals.lengths):
        own = design.unknown[record] if design.unknown else Unknown(*np.zeros((3, length, 0)))
        head = np.transpose(np.linalg.qr(own.past[:early].T, mode="r")) if own.past.size else own.past[:early]
        past = [np.pad(head, ((0, length - len(head)), (0, 0))), *(one[:length] for one in modes)]
        found.append(own._replace(past=np.hstack(past)))
    return replace(design, unknown=tuple(found))


def _free(design: Design) -> bool:
    """Whether each record starts from a state that is fitted."""
    return design.initial == "estimate" and len(design.signals.records) <= _FREE_RECORDS


def _component(design: Design, groups: Sequence[Group], options: Options) -> RationalComponent | None:
    paths = [path for one in groups for path in zip(one.terms, one.order.delays, one.bases or (), strict=True)]
    terms = tuple(Term("input", design.terms[term].channel, delay, len(basis)) for term, delay, basis in paths)
    own = replace(_started(design, groups), terms=terms, bases=tuple(basis for *_, basis in paths))
    vars(own).update(times=design.times, steps=design.steps, whiteners=design.whiteners)
    root = torch.from_numpy(block_diag(*map(_sharing, groups))).to(options.device)
    try:
        solution = solve(own, [DenseFactor(0, root)], options.device)
    except Singular:
        return None
    poles = [str(one.order.poles) for one in groups]
    structure = f"{' + '.join(poles)} {'shared ' * (len(groups) < len(terms))}pole{'s' * (poles != ['1'])}"
    delays, penalty = tuple(term.first for term in terms), sum(one.penalty for one in groups)
    variance = solution.residual / solution.rows
    return RationalComponent(
        "rational", structure, own, solution, variance, delays, penalty, tuple(groups), design, options
    )
