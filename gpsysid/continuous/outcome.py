"""From a selection to the record of its posterior, on meshes that go on past the data until g has died out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpsysid.continuous.criteria import retune
from gpsysid.continuous.design import Design, mapped
from gpsysid.continuous.estimate import Component, ContinuousEquation
from gpsysid.continuous.lingering import STRETCH, lingering
from gpsysid.continuous.mesh import PINS, Mesh, lagrange, resolve
from gpsysid.continuous.model import NOISE_NAMES, Model
from gpsysid.continuous.selection import Selection
from gpsysid.continuous.tuning import Tuned, parts, relocation
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief
from gpsysid.inference.laplace import quadrature
from gpsysid.model.belief import Mixture, conditional, extended
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.prior import EXACT, SEARCH

#: A response that does not decay is kept up to 2 to this power times the longest lag in the data.
_BEYOND = 4

#: From an objective on the final lags, and a shift of its points, to the posterior over θ and the mean σ².
Condition = Callable[[Objective, np.ndarray], tuple[Belief, float]]


class Outcome:
    """The posterior of one output.

    Attributes:
        point: The tuned hyperparameters.
        points, weights: A quadrature rule over their posterior; `point` alone without averaging.
    """

    def __init__(self, model: Model, selection: Selection) -> None:
        self.model, self.selection, self.tuned = model, selection, selection.refined.coarse
        self.point = self.tuned.point if model.options.criterion == "evidence" else retune(model, self.tuned)
        self.points, self.weights = _rule(self.tuned) if model.options.average else ([self.point], [1.0])

    def fitted(self) -> ContinuousEquation:
        """By empirical Bayes."""
        return self.equation(self.points, partial(_averaged, self.model, self.points, self.weights))

    def equation(self, points: Sequence[np.ndarray], condition: Condition) -> ContinuousEquation:
        """The record of what `condition` makes of the hyperparameters `points`."""
        model, refined = self.model, self.selection.refined
        meshes, decays = zip(*(self._extended(k, points) for k in range(len(model.inputs))), strict=True)
        # The centres of the panels show how much variance the cubics leave out.
        lags = [np.union1d(mesh.nodes, mesh.centres) for mesh in meshes]
        matrix = relocation(refined.fine, lags)
        held = None if model.options.criterion == "evidence" else self.tuned.evaluation.noise_variance
        components, noise_variance, plug_in = [], 0.0, None
        for weight, own, tuned, centre, given in self._members(condition):
            delays = tuned.design.delays
            design = refined.fine if delays == refined.fine.delays else replace(refined.fine, delays=delays)
            objective = own.objective(mapped(design.statistics, matrix), lags, noise_variance=held)
            plug_in = plug_in or _exact(objective, self.point)
            finite = np.isfinite(tuned.point) & np.isfinite(centre)
            belief, noise = given(objective, np.subtract(tuned.point, centre, 0.0 * finite, where=finite))
            components.append(_component(weight, design, meshes, lags, _with_offset(belief, design, objective, noise)))
            noise_variance += weight * noise
        refined.fine.kept.clear()
        assert plug_in is not None
        return ContinuousEquation(
            edges=tuple(mesh.edges for mesh in meshes),
            decays=decays,
            horizons=tuple(prior.horizon for prior in model.priors),
            components=tuple(components),
            noise_variance=noise_variance,
            drift=refined.fine.noise.drift * noise_variance,
            first_time=float(model.times[0]),
            hyperparameters=self.hyperparameters(plug_in.objective.values(plug_in.point)),
            log_evidence=-plug_in.deviance / 2,
            degrees_of_freedom=plug_in.solution.hat_trace,
            accuracy=refined.gap,
            choices=self._choices(),
        )

    def _members(self, condition: Condition) -> Iterator[tuple[float, Model, Tuned, np.ndarray, Condition]]:
        """Each component's weight, model and dead times; and its condition, with the point that this lies around."""
        neighbours, flat = self.selection.neighbours, self.selection.plateau
        for weight, tuned in [(1 - sum(weight for weight, _ in neighbours), self.tuned), *neighbours]:
            yield weight * (1 - flat.weight if flat else 1), self.model, tuned, self.tuned.point, condition
        if flat:
            best = flat.members[0][1]
            condition = partial(_averaged, flat.model, *_rule(best))
            yield from ((weight, flat.model, tuned, best.point, condition) for weight, tuned in flat.members)

    def hyperparameters(self, values: dict[str, float]) -> dict[str, float]:
        """The objective's `values` as the user sees them, with any dead time and memory of the noise."""
        design, pairs = self.tuned.design, (self.model.public(name, np.array(one)) for name, one in values.items())
        others = {prefix + "delay": delay for prefix, delay in zip(self.model.prefixes, design.delays, strict=True)}
        others |= {name: getattr(design.noise, key) for key, name in NOISE_NAMES.items()}
        return {name: float(one) for name, one in pairs} | {name: one for name, one in others.items() if one}

    def _extended(self, index: int, points: Sequence[np.ndarray]) -> tuple[Mesh, bool]:
        """One input's mesh with a tail that outlasts the prior at all `points`, and whether g has died out by then."""
        model, mesh = self.model, self.selection.refined.fine.meshes[index]
        prior, part = model.priors[index], self.tuned.evaluation.objective.parts[index]
        end, count = mesh.edges[-1], _BEYOND
        if model.decaying[index]:
            lags, count = np.append(mesh.edges, end * 2.0 ** np.arange(1, 61)), 0
            stretch = STRETCH if model.options.average else 1.0
            for point in points:
                variance = prior.function(point[part])(lags / stretch, lags / stretch, diag=True)
                count = max(count, int((variance[-61:-1] > 1e-14 * variance.max()).sum()))
            count = max(count, 10 * bool(model.basis[index]))
        kept = np.zeros(0) if model.exact else mesh.edges[:-1]  # where the data sees nodes, they must stay
        loose = Mesh(np.append(mesh.edges[len(kept) :], end * 2.0 ** np.arange(1, count + 1)))
        if len(loose.widths):
            kernel = prior.function(self.point[part]).sections(mesh.edges)

            def functions(lags: np.ndarray) -> np.ndarray:
                values = [np.broadcast_to(one(lags), lags.shape) for one in model.basis[index]]
                sizes = [np.abs(one(mesh.edges)).max() for one in model.basis[index]]
                return np.column_stack([kernel(lags), *map(np.divide, values, sizes)])

            loose = resolve(loose, functions, PINS, tolerance=1e-3, floor=1e-2, most=len(loose.edges) + 150)
        return Mesh(np.append(kept, loose.edges)), model.decaying[index]

    def _choices(self) -> dict[str, str]:
        model, refined, design = self.model, self.selection.refined, self.tuned.design
        delays = [f"{delay:.4g}" for delay in design.delays]
        for index, (lower, upper) in self.selection.ranges.items():
            delays[index] += f" (95 %: {lower:.4g} to {upper:.4g})"
        criterion = model.options.criterion if isinstance(model.options.criterion, str) else "oracle"
        nodes = sum(map(len, refined.fine.meshes))
        noise = "white plus a drift" if design.noise.drift else "white"
        if design.noise.correlation:
            noise = f"correlation {design.noise.correlation:.2f} between successive samples"
        choices = {
            "kernel": ", ".join(dict.fromkeys(prior.kernel.label for prior in model.priors))
            + ", of one shape on every input" * bool(model.ties),
            "tuning": criterion + ", averaged over the hyperparameters" * model.options.average,
            "dead time": ", ".join(delays),
            "noise": noise,
            "expansion": "none: exact at the samples"
            if model.exact
            else f"{nodes} nodes, accurate to {refined.gap:.2g} posterior standard deviations",
        }
        if flat := self.selection.plateau:
            delay = np.average([one.design.delays[0] for _, one in flat.members], weights=[w for w, _ in flat.members])
            choices["kernel"] += f", or with weight {flat.weight:.2f} a flat top that begins at {delay:.3g}"
        return choices if design.offset else choices | {"offset": "none"}


def _rule(tuned: Tuned) -> tuple[list[np.ndarray], list[float]]:
    """The points and weights of a quadrature over the hyperparameters' posterior."""
    return quadrature(tuned.evaluation, tuned.axes)


def _averaged(
    model: Model, points: Sequence[np.ndarray], weights: Sequence[float], objective: Objective, shift: np.ndarray
) -> tuple[Belief, float]:
    """The `Condition` of empirical Bayes, under a quadrature rule."""
    mixture = Mixture()
    for point, weight in zip(points, weights, strict=True):
        found = _exact(objective, point + shift)
        if not model.options.average:
            return conditional(found), found.noise_variance
        # Integrating σ² out gives Student's t, whose variance is a little more.
        widen = found.solution.rows / max(found.solution.rows - 2, 1) if objective.profiled else 1.0
        for odds, one in [(1.0, found), *lingering(found, model.decaying)]:
            mixture.add(weight * odds, one.solution.mean, one.solution.covariance * widen, one.noise_variance)
    return mixture.belief(), mixture.noise_variance


def _exact(objective: Objective, point: np.ndarray) -> Evaluation:
    found = objective.evaluate(point, EXACT) or objective.evaluate(point, SEARCH)
    if found is None:
        raise OptionError("The kernel gives no finite covariance past the last sample. Check its forward method.")
    return found


def _with_offset(belief: Belief, design: Design, objective: Objective, noise_variance: float) -> Belief:
    """`belief` over θ extended by κ."""
    (nuisance,) = objective.statistics.nuisances
    weights = nuisance.regress.sum(0)
    weights[-1] += design.centre
    return extended(belief, weights, math.sqrt(noise_variance) * float(nuisance.root.sum()))


def _component(
    weight: float, design: Design, meshes: Sequence[Mesh], lags: Sequence[np.ndarray], belief: Belief
) -> Component:
    """`belief` over the `lags` and κ, cut down to the nodes and κ."""
    kept, slack = [], []
    for mesh, own, part in zip(meshes, lags, parts(lags), strict=True):
        nodes, centres = (part.start + np.searchsorted(own, places) for places in (mesh.nodes, mesh.centres))
        corners = nodes[3 * np.arange(len(centres))[:, None] + np.arange(4)]
        cubic = lagrange(PINS, np.array(0.5)) @ belief.root[corners]
        slack.append(((belief.root[centres] ** 2).sum(1) - (cubic**2).sum(1)).clip(0))
        kept.append(nodes)
    index = np.append(np.concatenate(kept), len(belief.mean) - 1)
    draws = None if belief.draws is None else belief.draws[:, index]
    return Component(
        weight, np.array(design.delays), Belief(belief.mean[index], belief.root[index], draws), tuple(slack)
    )
