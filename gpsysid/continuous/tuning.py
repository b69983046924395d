"""Tunes the hyperparameters, and refines the meshes until the posterior no longer depends on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import block_diag

from gpsysid.continuous.design import Design, mapped
from gpsysid.continuous.mesh import Mesh
from gpsysid.continuous.model import Model
from gpsysid.continuous.prior import LagPrior
from gpsysid.errors import DataError, OptionError
from gpsysid.inference.laplace import laplace_axes
from gpsysid.inference.search import LOOSE, NO_COVARIANCE, Effort, curvature, polish, search
from gpsysid.inference.starts import peaks, rescale
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.prior import SEARCH
from gpsysid.numerics.descent import Descent
from gpsysid.numerics.statistics import Statistics

#: Refinement ends at about this many nodes, over the square root of the number of inputs for each of them.
MOST_NODES = 400

#: Up to this many nodes, a global search or a posterior on the halved meshes is cheap enough to be worth having.
_FEW_NODES = 200

#: Noise-free data leaves no deviation to measure by, so it is taken to be at least this share of the value.
_DIGITS = 1e-5


@dataclass(frozen=True, eq=False)
class Tuned:
    """A design at the minimum of its objective. `lags` are those of the nodes that θ holds, for each input."""

    design: Design
    lags: tuple[np.ndarray, ...]
    evaluation: Evaluation

    @property
    def value(self) -> float:
        return self.evaluation.value

    @property
    def point(self) -> np.ndarray:
        return self.evaluation.point

    @property
    def parts(self) -> list[slice]:
        return parts(self.lags)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.evaluation.solution.mean.numpy()

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.evaluation.solution.covariance.numpy() * self.evaluation.noise_variance

    @cached_property
    def axes(self) -> np.ndarray:
        """Of the hyperparameters' posterior: columns of one standard deviation each."""
        return laplace_axes(self.evaluation, np.linalg.inv(curvature(self.evaluation)))


@dataclass(frozen=True, eq=False)
class Refined:
    """A tuned design, the design for its posterior, and how far halving every panel moves that posterior."""

    coarse: Tuned
    fine: Design
    gap: float


def parts(lags: Sequence[np.ndarray]) -> list[slice]:
    """Where each input's lags lie in θ."""
    return [slice(*pair) for pair in pairwise(accumulate(map(len, lags), initial=0))]


def seen(model: Model, design: Design) -> tuple[np.ndarray, ...]:
    """The lags at which the data sees each g."""
    return tuple(mesh.edges if model.exact else mesh.nodes for mesh in design.meshes)


def relocation(design: Design, lags: Sequence[np.ndarray]) -> np.ndarray:
    """The matrix from g on the sorted `lags` to g on the nodes, where `lags` hold every node that the data sees."""
    return block_diag(*(mesh.nodes[:, None] == own for mesh, own in zip(design.meshes, lags, strict=True))).astype(
        float
    )


def tune(
    model: Model,
    design: Design,
    start: np.ndarray | None = None,
    effort: Effort = LOOSE,
    statistics: Statistics | None = None,
) -> Tuned:
    """The global minimum; or, from the point `start`, the nearest one. `statistics` are the design's, if known."""
    lags = seen(model, design)
    if statistics is None:
        statistics = mapped(design.statistics, relocation(design, lags)) if model.exact else design.statistics
    if not all(statistics.power[part].max() > 0 for part in parts(lags)):
        raise DataError("An input has no effect on the samples beyond a constant. Add samples, or use offset=False.")
    objective = model.objective(statistics, lags)
    found = None if start is None else polish(objective, start, effort)
    if found is None and (found := search(objective, effort)) is not None:
        found = _ringing(objective, found.trial, effort) or found
    # yᵀy − bᵀĝ has no digits left for nearly noise-free data.
    if not design.precise and (found is None or _strained(found.trial)):
        return tune(model, replace(design, precise=True), None if found is None else found.trial.point, effort)
    if found is None:
        raise OptionError(NO_COVARIANCE)
    return Tuned(design, lags, found.trial)


def _strained(evaluation: Evaluation) -> bool:
    solution = evaluation.solution
    return min(solution.residual, evaluation.noise_variance * solution.rows) < 1e-7 * solution.statistics.energy


def _ringing(objective: Objective, best: Evaluation, effort: Effort) -> Descent[Evaluation] | None:
    """A better minimum near the frequency at which the fitted g rings. The search looks for it on even lags only."""
    found = None
    for block, (prior, part) in enumerate(zip(objective.priors, objective.parts, strict=True)):
        for index in range(part.start, part.stop):
            if not (
                objective.names[index].endswith("frequency")
                and objective.free[index]
                and objective.leaders[index] == index
            ):
                continue
            assert isinstance(prior, LagPrior) and prior.lags is not None
            kernel, lags = prior.kernel, prior.lags
            steps = np.arange(min(prior.reach(objective.statistics)[0], 1 << 14)) * kernel.unit
            response = np.interp(steps, lags, best.solution.mean.numpy()[prior.start :][: len(lags)])
            for frequency in peaks(response):
                point = best.point.copy()
                point[part] = kernel.guess(point[part], 3 / frequency)
                point[index] = objective.coordinates[index].approach(frequency * kernel.stretch / kernel.unit)
                rescale(objective, point, block, math.log(objective.statistics.energy))
                rival = polish(objective, point, effort, best.value)
                if rival is not None and rival.trial.value < best.value:
                    found, best = rival, rival.trial
    return found


def refine(
    model: Model, design: Design, start: np.ndarray | None, accuracy: float, most: int, effort: Effort
) -> Refined:
    """Tune, halving panels until halving them all moves the posterior by less than `accuracy` of its deviation."""
    if model.exact:
        tuned = tune(model, design, start, effort)
        return Refined(tuned, tuned.design, 0.0)
    searched = sum(map(len, design.meshes))
    while True:
        fine = replace(design, meshes=tuple(mesh.halved() for mesh in design.meshes))
        spread = block_diag(*(one.values(other.nodes) for one, other in zip(design.meshes, fine.meshes, strict=True)))
        coarse = tune(model, design, start, effort, mapped(fine.statistics, spread))
        # A mesh this much finer may show a valley that the last search could not see.
        if 2 * searched < len(spread.T) <= _FEW_NODES:
            rival = tune(model, coarse.design, None, effort, coarse.evaluation.objective.statistics)
            coarse, searched = min(coarse, rival, key=lambda one: one.value), len(spread.T)
        start, design, lags = coarse.point, coarse.design, seen(model, fine)
        fine = replace(fine, precise=True) if design.precise and not fine.precise else fine
        evaluation = model.objective(fine.statistics, lags).evaluate(start, SEARCH)
        if evaluation is None:
            if design.precise:
                return Refined(coarse, design, math.inf)
            design = replace(design, precise=True)
            continue
        gap, details = _compare(coarse, Tuned(fine, lags, evaluation), spread)
        largest = max(
            (one.max() for one, mesh in zip(details, design.meshes, strict=True) if len(mesh) < most), default=0
        )
        if gap < accuracy or largest <= 0.01 * max(one.max() for one in details):
            return Refined(coarse, fine if len(spread.T) <= _FEW_NODES else design, gap)
        meshes = [_halve(mesh, one, largest, most) for mesh, one in zip(design.meshes, details, strict=True)]
        design = replace(design, meshes=tuple(meshes))


def _halve(mesh: Mesh, details: np.ndarray, largest: float, most: int) -> Mesh:
    """Halve the panels that miss about as much as the worst one will afterwards, as far as there is room."""
    order = np.argsort(-details)[: max(math.ceil((most - len(mesh)) / 3), 0)]
    return mesh.halved(order[details[order] > largest / 30])


def _compare(coarse: Tuned, fine: Tuned, spread: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """The largest change in g, its integral and the fitted output, in posterior deviations; and each panel's blame.

    A panel's blame is the expected output energy of the part of g that only its halves can show.
    """
    kept = np.concatenate([np.arange(part.start, part.stop, 2) for part in fine.parts])
    gram = fine.evaluation.objective.statistics.gram.numpy()[:-1, :-1]
    yardstick = fine.evaluation.noise_variance * max(fine.evaluation.solution.degrees_of_freedom, 1)
    moved = fine.mean - spread @ coarse.mean
    gap = math.sqrt(max(moved @ gram @ moved, 0) / max(yardstick, _DIGITS**2 * fine.mean @ gram @ fine.mean))
    detail = np.eye(len(spread))
    detail[:, kept] -= spread
    energy = detail @ (fine.covariance + np.outer(fine.mean, fine.mean)) @ detail.T * gram
    blame = []
    for mesh, small, large in zip(coarse.design.meshes, coarse.parts, fine.parts, strict=True):
        measures = np.vstack([np.eye(len(mesh)), mesh.integrals(mesh.edges[-1:])])
        after = fine.covariance[large, large][::2, ::2]
        whole = mesh.halved().integrals(mesh.edges[-1:])[0]
        deviation = np.sqrt(np.append(after.diagonal(), whole @ fine.covariance[large, large] @ whole).clip(0))
        before = np.sqrt(((measures @ coarse.covariance[small, small]) * measures).sum(1).clip(0))
        means = np.append(fine.mean[large][::2], whole @ fine.mean[large])
        change = np.maximum(np.abs(means - measures @ coarse.mean[small]), np.abs(deviation - before))
        # Where g has died out, its deviation is no yardstick.
        floor = np.append(np.full(len(mesh), 0.02 * deviation[:-1].max()), 0) + 1e-300
        floor = np.maximum(floor, _DIGITS * np.abs(np.append(np.full(len(mesh), np.abs(means[:-1]).max()), means[-1])))
        gap = max(gap, float((change / np.maximum(deviation, floor)).max()))
        panels = len(mesh.widths)
        blame.append(np.einsum("iaib->i", energy[large, large][:-1, :-1].reshape(panels, 6, panels, 6)))
    return gap, blame
