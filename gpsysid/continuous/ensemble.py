"""Linear functionals of g under a continuous-time estimate: their mean, deviation and draws, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gpsysid.continuous.estimate import Component, ContinuousEquation, ContinuousEstimate
from gpsysid.continuous.mesh import Mesh
from gpsysid.limits import check_values
from gpsysid.posterior.ensemble import DRAWS
from gpsysid.posterior.spread import Band, Spread, block_rows

#: From an input's position, its mesh, its dead time and some points of an axis to a matrix over the nodes.
Operator = Callable[[int, Mesh, float, np.ndarray], np.ndarray]

#: For each component of one output: which draws are its own, and their parameters, (own draws, parameters).
Drawn = list[tuple[np.ndarray, np.ndarray]]


class Ensemble:
    """An estimate's meshes, by output and input, and its fixed-seed draws."""

    def __init__(self, estimate: ContinuousEstimate) -> None:
        self.estimate = estimate
        self.meshes = [[Mesh(edges) for edges in equation.edges] for equation in estimate.equations]
        self.gaussian = all(one.belief.draws is None for each in estimate.equations for one in each.components)

    @cached_property
    def fixed(self) -> list[Drawn]:
        return self.sample(DRAWS if self.gaussian else 4 * DRAWS, np.random.default_rng(0))

    def sample(self, count: int, rng: np.random.Generator) -> list[Drawn]:
        """`count` new draws of every output."""
        return [_sample(equation, count, rng) for equation in self.estimate.equations]

    def slack(self, times: np.ndarray) -> np.ndarray:
        """The deviation of g that the cubics leave out, (times, outputs, inputs). It vanishes on the nodes."""
        variance = np.zeros((len(times), len(self.meshes), len(self.meshes[0])))
        for row, equation in enumerate(self.estimate.equations):
            for component in equation.components:
                for k, (mesh, delay) in enumerate(zip(self.meshes[row], component.delays, strict=True)):
                    panel, place = mesh.locate(times - delay)
                    gap = 3 * place % 1
                    variance[:, row, k] += component.weight * component.slack[k][panel] * 4 * gap * (1 - gap)
        return np.sqrt(variance)

    def undecided(self, times: np.ndarray) -> np.ndarray:
        """Where g has begun under some of the dead times and not under others, (times, outputs, inputs)."""
        delays = [np.array([one.delays for one in equation.components]) for equation in self.estimate.equations]
        begun = [times[:, None, None] >= each for each in delays]
        return np.stack([each.any(1) & ~each.all(1) for each in begun], axis=1)


class OnsetSpread(Spread):
    """The spread of g. Where it is `undecided`, it is either 0 or well under way, which no normal band describes."""

    def __init__(
        self, values: Functional, slack: Callable[[], np.ndarray], gaussian: bool, undecided: np.ndarray
    ) -> None:
        super().__init__(values.mean, values.draws, std=values.std, gaussian=gaussian, noise=slack)
        self._undecided, self._drawn = undecided & gaussian, Spread(values.mean, values.draws, noise=slack)

    def interval(self, level: float, simultaneous: bool = False) -> Band:
        lower, upper = super().interval(level, simultaneous)
        if self._undecided.any():
            drawn = self._drawn.interval(level)
            if simultaneous:  # the stretch was found for the normal band, so that may only grow
                drawn = np.minimum(drawn[0], lower), np.maximum(drawn[1], upper)
            lower, upper = np.where(self._undecided, drawn, (lower, upper))
        return lower, upper


class Functional:
    """An operator on each g at the points `axis`: (points, outputs, inputs), or `summed` with κ, (points, outputs)."""

    def __init__(self, ensemble: Ensemble, operator: Operator, axis: np.ndarray, *, summed: bool = False) -> None:
        self._ensemble, self._operator, self._axis, self._summed = ensemble, operator, axis, summed
        check_values(len(axis) * len(ensemble.meshes) * len(ensemble.meshes[0]), "the number of points")

    def spread(self, noise: Callable[[], np.ndarray] | None = None) -> Spread:
        return Spread(self.mean, self.draws, std=self.std, gaussian=self._ensemble.gaussian, noise=noise)

    def _apply(self, row: int, component: Component, points: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The functional of each of the parameter `columns`, (parameters, k) → (k, points[, inputs])."""
        values, first = [], 0
        for k, mesh in enumerate(self._ensemble.meshes[row]):
            matrix = self._operator(k, mesh, float(component.delays[k]), points)
            values.append(columns[first : first + len(mesh)].T @ matrix.T)
            first += len(mesh)
        return sum(values) + columns[-1][:, None] if self._summed else np.stack(values, axis=-1)

    def _blocks(
        self, each: Callable[[int, ContinuousEquation, np.ndarray], np.ndarray], axis: int
    ) -> Iterator[np.ndarray]:
        for rows in block_rows(len(self._axis), DRAWS):
            equations = enumerate(self._ensemble.estimate.equations)
            yield np.stack([each(row, equation, self._axis[rows]) for row, equation in equations], axis=axis)

    @cached_property
    def mean(self) -> np.ndarray:
        def each(row: int, equation: ContinuousEquation, points: np.ndarray) -> np.ndarray:
            values = [
                self._apply(row, one, points, one.weight * one.belief.mean[:, None]) for one in equation.components
            ]
            return np.sum(values, axis=(0, 1))

        return np.concatenate(list(self._blocks(each, 1)))

    def std(self) -> np.ndarray:
        """For a complex functional, that of the real and imaginary parts, along a last axis."""

        def each(row: int, equation: ContinuousEquation, points: np.ndarray) -> np.ndarray:
            means, variances, weights = [], [], [one.weight for one in equation.components]
            for one in equation.components:
                values = self._apply(row, one, points, np.column_stack([one.belief.mean, one.belief.root]))
                values = np.stack([values.real, values.imag], axis=-1) if np.iscomplexobj(values) else values
                means.append(values[0])
                variances.append((values[1:] ** 2).sum(0))
            gaps = means - np.average(means, axis=0, weights=weights)
            return np.sqrt(np.average(variances + gaps**2, axis=0, weights=weights))

        return np.concatenate(list(self._blocks(each, 1)))

    def draws(self, drawn: list[Drawn] | None = None) -> Iterator[np.ndarray]:
        """The fixed draws, or those `drawn`, in blocks of the axis: (draws, points, ...)."""
        chosen = drawn or self._ensemble.fixed

        def each(row: int, equation: ContinuousEquation, points: np.ndarray) -> np.ndarray:
            pairs = zip(equation.components, chosen[row], strict=True)
            values = np.concatenate([self._apply(row, one, points, theta.T) for one, (_, theta) in pairs])
            return values[np.argsort(np.concatenate([own for own, _ in chosen[row]]))]

        return self._blocks(each, 2)


def _sample(equation: ContinuousEquation, count: int, rng: np.random.Generator) -> Drawn:
    owners, drawn = rng.choice(len(equation.components), count, p=[one.weight for one in equation.components]), []
    for index, component in enumerate(equation.components):
        own, belief = np.flatnonzero(owners == index), component.belief
        if belief.draws is None:
            drawn.append((own, belief.mean + rng.standard_normal((len(own), belief.root.shape[1])) @ belief.root.T))
        else:
            drawn.append((own, belief.draws[rng.choice(len(belief.draws), len(own), len(own) > len(belief.draws))]))
    return drawn
