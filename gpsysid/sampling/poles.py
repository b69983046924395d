"""A rational member with its poles sampled, where `fit` linearises it at their most probable values.

Given each A(q), every path's B(q) / A(q) u and every record's free response is linear in its numerator, under a prior
that is isotropic in the response. With C the whitened columns at unit prior variance and M = CᵀC + I,

    −2 log p(y | A, σ²) = (yᵀy − yᵀC M⁻¹Cᵀy) / σ² + N log σ² + log det M.

The gradient follows from ∂(1 / A) / ∂a_k = −q⁻ᵏ / A².
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag, lapack
from torch.distributions import Distribution

from gpsysid.estimate import Belief
from gpsysid.families import rational
from gpsysid.families.component import Component, solve
from gpsysid.families.rational import RationalComponent
from gpsysid.fitting.average import ended
from gpsysid.limits import MAX_COEFFICIENTS
from gpsysid.numerics.autoregression import divide
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.rational import _FRACTION, _MEAN, _SPREAD, _TINY, _shifts, polynomial
from gpsysid.sampling.members import Drawn, Member
from gpsysid.sampling.noise import reflections_of

#: The draws' responses are expressed in at most this many directions.
_RANK = 150

_LATE = np.array([[1.0, -_FRACTION], [0.0, _FRACTION]])


class _Block(NamedTuple):
    """A numerator of `taps` coefficients over one group's A, on one path's input or on an impulse.

    Attributes:
        places: Where in the group's flattened series each row's lags lie, (rows, taps + poles).
        size: The prior deviation of the response along each of its orthonormal directions, in units of σ.
        late: Whether the second coefficient only stands for a start between samples, and so has a narrow prior.
    """

    group: int
    taps: int
    places: np.ndarray
    size: float
    late: bool = False


class _Solved(NamedTuple):
    """The linear model at one set of poles. `units` take each block's weights to its numerator."""

    polynomials: list[np.ndarray]
    filtered: list[np.ndarray]
    units: list[np.ndarray]
    raw: np.ndarray
    columns: np.ndarray
    upper: np.ndarray
    weights: np.ndarray


class PoleMember(Member):
    """A position is log σ², and then the poles' distance from the fitted ones, in Laplace's standard deviations.

    That distance is measured in the angles φ or in A's coefficients, whichever leaves the posterior closer to normal.
    A pole that a zero nearly cancels leaves a ridge, which is straight in the coefficients and bent in the angles.
    """

    component: RationalComponent

    def __init__(self, component: RationalComponent, noise_prior: Distribution | None, freedom: float) -> None:
        super().__init__(component, noise_prior, freedom)
        base, groups = component.base, component.groups
        self._parts = [slice(*pair) for pair in pairwise(accumulate((one.order.poles for one in groups), initial=0))]
        self._angles = np.concatenate([one.angles for one in groups])
        self._centres = np.concatenate([_MEAN * (-1.0) ** np.arange(1, one.order.poles + 1) for one in groups])
        self._edges = np.cumsum([len(times) for times in base.times])[:-1]
        self._series, self._blocks, free = [], list[_Block](), list[_Block]()
        for k, group in enumerate(groups):
            target, (delays, poles, own), taps = rational._target(base, groups, k), group.order, group.order.width
            self._series.append(target.series)
            self._lead = target.lead
            index = np.arange(target.series.size).reshape(target.series.shape, order="F")
            for path, (delay, energy) in enumerate(zip(delays, target.energies, strict=True)):
                places = target.shifted(index[:, path * target.records :], delay, taps + poles)
                self._blocks.append(_Block(k, taps, places, math.sqrt(energy / own), taps > own))
            modes = np.zeros(0) if group.modes is None else group.modes
            for record in base.records if modes.size else ():
                places = target.shifted(np.tile(index[:, -1:], target.records), 0, 2 * poles)
                size = math.sqrt(np.sum(modes**2) / poles / base.noise.variance)
                free.append(_Block(k, poles, np.where(target.record[:, None] == record, places, index[0, -1]), size))
        room = MAX_COEFFICIENTS // len(base.signals.inputs)
        self._lengths = [
            term.count if component.options.lags[term.channel] else max(min(4 * term.count, room - term.first), 1)
            for term in self.design.terms
        ]
        self._blocks += free
        self._spans = [slice(*pair) for pair in pairwise(accumulate((one.taps for one in self._blocks), initial=0))]

        started = rational._started(base, [replace(one, modes=None) for one in groups])
        nuisances = [started.nuisance(record)[times] for record, times in enumerate(base.times)]
        self._known = np.column_stack([block_diag(*nuisances), np.concatenate([t[:, -1] for t in self.design.tables])])
        flat = [
            np.arange(one.shape[1]) < own.flat
            for one, own in zip(nuisances, component.solution.statistics.nuisances, strict=True)
        ]
        self._precision = np.concatenate([np.ones(self._spans[-1].stop), *(~one for one in flat)])
        self._whiten()

        kinds = [np.repeat([False, True], [len(one.terms) * one.order.width, one.order.poles]) for one in groups]
        inverse = torch.linalg.inv(component.solution.lower).cpu().numpy()[:, np.concatenate(kinds)]
        self._spread = _SPREAD * np.transpose(np.linalg.qr(inverse, mode="r"))
        fitted = [polynomial(one.angles) for one in groups]
        self._coefficients = np.concatenate([a[1:] for a, _ in fitted])
        self._stretch = block_diag(*(slopes for _, slopes in fitted)) @ self._spread
        misfits = []
        for self.walls in (False, True):
            misfits.append(self._misfit())
        self.walls = misfits[1] < misfits[0]

    def _misfit(self) -> float:
        """How far −2 log p is from Laplace's quadratic, on average over draws from that."""
        start = self.position(self.start)
        steps = np.random.default_rng(0).standard_normal((24, len(start))) * (np.arange(len(start)) > 0)
        centre, *found = (self.density(start + step, slope=False) for step in [0 * start, *steps])
        if centre is None:
            return math.inf
        gaps = [
            math.inf if one is None else one.value - centre.value - z @ z for one, z in zip(found, steps, strict=True)
        ]
        return float(np.log1p(np.minimum(np.abs(gaps), 30)).mean())

    def position(self, point: np.ndarray) -> np.ndarray:
        return np.append(super().position(point), np.zeros(len(self._angles)))

    def _whitened(self, columns: np.ndarray) -> np.ndarray:
        if not len(self._edges):
            return self._whiteners[0](columns)
        pairs = zip(self._whiteners, np.split(columns, self._edges), strict=True)
        return np.concatenate([whiten(part) for whiten, part in pairs])

    def _whiten(self) -> None:
        self._white = self._whitened(self._known)

    def _poles(self, position: np.ndarray) -> np.ndarray | None:
        """The angles at a position; None where it is unstable."""
        if not self.walls:
            return self._angles + self._spread @ position[1:]
        coefficients = self._coefficients + self._stretch @ position[1:]
        found = [reflections_of(np.append(1.0, coefficients[part])) for part in self._parts]
        return None if any(one is None for one in found) else np.arctanh(np.concatenate(found))  # type: ignore[arg-type]

    def _solved(self, polynomials: list[np.ndarray]) -> _Solved | None:
        filtered = [divide(a, series) for a, series in zip(polynomials, self._series, strict=True)]
        inverses, units, parts = [], [], []
        for k, series in enumerate(filtered):
            most = max(one.taps for one in self._blocks if one.group == k)
            factored = lapack.dgeqrf(_shifts(series[self._lead :, -1], most, 0))[0]
            inverses.append(np.triu(lapack.dtrtri(factored[:most])[0]))
        for group, taps, places, size, late in self._blocks:
            units.append(size * (inverses[group][0, 0] * _LATE if late else inverses[group][:taps, :taps]))
            parts.append(filtered[group].ravel("F").take(places[:, :taps]) @ units[-1])
        raw = np.concatenate(parts, axis=1)
        columns = np.concatenate([self._whitened(raw), self._white[:, :-1]], axis=1)
        normal = columns.T @ columns
        normal.flat[:: len(normal) + 1] += self._precision
        upper, weights, failed = lapack.dposv(normal, self._white[:, -1] @ columns)
        return None if failed else _Solved(polynomials, filtered, units, raw, columns, upper, weights)

    def deviance(self, position: np.ndarray, point: np.ndarray, *, slope: bool) -> tuple[float, np.ndarray] | None:
        """With −2 log of the poles' prior."""
        angles = self._poles(position)
        if angles is None or not np.abs(angles).max(initial=0) < 12:
            return None
        pairs = [polynomial(angles[part]) for part in self._parts]
        if (solved := self._solved([a for a, _ in pairs])) is None:
            return None
        y, weights, variance, rows = (
            self._white[:, -1],
            solved.weights,
            math.exp(point[0]),
            self.component.solution.rows,
        )
        residual, gap = y - solved.columns @ weights, (angles - self._centres) / _SPREAD
        squares = float(residual @ residual + weights**2 @ self._precision + 1e-26 * (y @ y)) / variance
        value = squares + rows * point[0] + 2 * float(np.log(solved.upper.diagonal()).sum()) + float(gap @ gap)
        by_angles = 2 * gap / _SPREAD
        if self.walls:  # the Jacobian of the coefficients over the angles
            order = np.concatenate([np.arange(1, part.stop - part.start + 1) for part in self._parts])
            reflections, up, down = np.tanh(angles), 1 + order // 2, 1 + (order - 1) // 2
            value += 2 * float(up @ np.log1p(reflections) + down @ np.log1p(-reflections))
            by_angles += 2 * (up * (1 - reflections) - down * (1 + reflections))
        gradient = np.zeros(len(position))
        if slope:
            gradient[0] = rows - squares
            for part, (_, slopes), by_a in zip(
                self._parts, pairs, self._slopes(solved, residual, variance), strict=True
            ):
                if self.walls and len(by_a):
                    gradient[1:] += (by_a + lapack.dgesv(slopes.T, by_angles[part])[2]) @ self._stretch[part]
                else:
                    gradient[1:] += (by_a @ slopes + by_angles[part]) @ self._spread[part]
        return value, gradient

    def _slopes(self, solved: _Solved, residual: np.ndarray, variance: float) -> list[np.ndarray]:
        """The gradient of −2 log p(y | A, σ²) over each A's coefficients."""
        inverse, weights = lapack.dpotrs(solved.upper, np.eye(len(solved.upper)))[0], solved.weights
        by_columns = solved.columns @ inverse - np.outer(residual, weights / variance)
        by_prior = inverse + np.outer(weights, weights / variance) - np.eye(len(weights))
        twice = [divide(a, one) for a, one in zip(solved.polynomials, solved.filtered, strict=True)]
        found = [np.zeros(len(a) - 1) for a in solved.polynomials]
        for (group, taps, places, size, late), unit, span in zip(self._blocks, solved.units, self._spans, strict=True):
            rows = self._whitened(twice[group].ravel("F").take(places[:, 1:])).T @ by_columns[:, span]
            impulse = _shifts(twice[group][self._lead :, -1], places.shape[1] - 1, 1).T
            impulse = impulse @ _shifts(solved.filtered[group][self._lead :, -1], taps, 0)
            own = by_prior[span, span]
            # How the prior's precision moves with A: by the shifts of 1 / A, or for a late start by its norm alone.
            turn = np.diag([unit[0, 0] ** 2 * np.trace(own), 0.0]) if late else unit @ own @ unit.T
            table = rows @ unit.T + impulse @ turn / size**2
            found[group] -= 2 * table[np.arange(len(found[group]))[:, None] + np.arange(taps), np.arange(taps)].sum(1)
        return found

    def draw(self, position: np.ndarray, count: int, rng: np.random.Generator) -> Drawn:
        """The table holds the paths' responses end to end."""
        angles = self._poles(position)
        solved = None if angles is None else self._solved([polynomial(angles[part])[0] for part in self._parts])
        assert solved is not None  # a chain has been there
        normals = rng.normal(0, math.exp(self.point(position)[0] / 2), (len(solved.weights), 1 + count))
        normals[:, 0] = 0
        weights, responses = solved.weights[:, None] + lapack.dtrtrs(solved.upper, normals)[0], []
        for length, block, unit, span in zip(self._lengths, self._blocks, solved.units, self._spans, strict=False):
            drive = np.full((length, 1 + count), _TINY)
            drive[: block.taps] = (unit @ weights[span])[:length]
            responses.append(divide(solved.polynomials[block.group], drive))
        residuals = self._known[:, -1] - np.hstack([solved.raw, self._known[:, :-1]]) @ weights[:, 1]
        return Drawn(
            np.concatenate(responses), np.split(residuals, self._edges), weights[self._precision.astype(bool), 1]
        )

    def believed(self, mean: np.ndarray, draws: np.ndarray) -> tuple[Component, Belief]:
        """The component gets further basis responses, which its own prior leaves at zero, to hold the draws."""
        component, design, terms, bases, thetas, roots = self.component, self.design, [], [], [], []
        assert design.bases is not None
        tables = np.split(np.vstack([mean, draws]).T, np.cumsum(self._lengths)[:-1])
        for term, own, table in zip(design.terms, design.bases, tables, strict=True):
            moments = np.column_stack([table[:, 0], (table[:, 1:] - table[:, :1]) / math.sqrt(len(draws))])
            table = table[: max(len(ended(moments)), len(own))]
            mixed = table @ np.random.default_rng(0).standard_normal((table.shape[1], min(_RANK, *table.shape)))
            span = np.linalg.qr(mixed)[0]
            terms.append(replace(term, count=len(table)))
            bases.append(np.hstack([np.pad(own, ((0, len(table) - len(own)), (0, 0))), span]))
            thetas += [np.zeros((own.shape[1], table.shape[1])), span.T @ table]
            roots.append(np.eye(bases[-1].shape[1], own.shape[1]))
        wider = replace(design, terms=tuple(terms), bases=tuple(bases))
        vars(wider).update(times=design.times, steps=design.steps, whiteners=design.whiteners)
        (factor,) = component.solution.factors
        root = factor.lift(torch.eye(factor.size, dtype=torch.float64, device=component.options.device))
        solution = solve(wider, [DenseFactor(0, root.new_tensor(block_diag(*roots)) @ root)], root.device)
        theta = np.concatenate(thetas)
        return replace(component, design=wider, solution=solution), super().believed(theta[:, 0], theta[:, 1:].T)[1]
