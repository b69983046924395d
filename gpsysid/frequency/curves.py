"""A linear function of the posterior along an axis: the mean and covariance of the average, and draws from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpsysid.frequency.estimate import FrequencyComponent, FrequencyEquation, FrequencyEstimate, parts
from gpsysid.posterior.ensemble import DRAWS
from gpsysid.posterior.spread import Spread, block_rows

#: A component's response at some points of the axis, (inputs, points, 1 + r).
Response = Callable[[FrequencyComponent, np.ndarray], np.ndarray]


def mean_of(component: FrequencyComponent) -> FrequencyComponent:
    """Without its covariance."""
    return replace(component, taps=component.taps[..., :1], residues=component.residues[:, :, :1])


def table(equation: FrequencyEquation, response: Response, points: np.ndarray) -> np.ndarray:
    """One output's mean, and then a root of its covariance, (points, inputs, 1 + r)."""
    from gpsysid.fitting.average import mixture  # not at the top, since loading a model must not wait for torch

    each = [(one.weight, list(response(one, points))) for one in equation.shares]
    found = np.stack(mixture(each, [0] * len(each)), axis=1)
    if equation.unseen is None:
        return found
    return np.concatenate([found, response(equation.unseen, points)[..., 1:].swapaxes(0, 1)], axis=2)


class Curve:
    """`response` along `axis`. Its arrays are (points, outputs, inputs), and every curve has the same draws."""

    def __init__(self, estimate: FrequencyEstimate, response: Response, axis: np.ndarray) -> None:
        self._equations, self._response, self._axis = estimate.equations, response, axis
        self._blocks = block_rows(len(axis), DRAWS * len(estimate.inputs) * len(estimate.outputs), least=32)

    @cached_property
    def mean(self) -> np.ndarray:
        def block(equation: FrequencyEquation, points: np.ndarray) -> np.ndarray:
            return np.sum([one.weight * self._response(mean_of(one), points)[..., 0].T for one in equation.shares], 0)

        return np.concatenate(
            [np.stack([block(one, self._axis[at]) for one in self._equations], 1) for at in self._blocks]
        )

    def _tables(self) -> Iterator[list[np.ndarray]]:
        for at in self._blocks:
            yield [table(one, self._response, self._axis[at]) for one in self._equations]

    def std(self) -> np.ndarray:
        """Of a complex curve, those of the real and imaginary parts along a last axis."""

        def deviation(one: np.ndarray) -> np.ndarray:
            return np.linalg.norm(parts(one[..., 1:]) if np.iscomplexobj(one) else one[..., 1:], axis=2)

        return np.concatenate([np.stack([deviation(one) for one in each], axis=1) for each in self._tables()])

    def draws(self, count: int = DRAWS, seed: int | None = 0) -> Iterator[np.ndarray]:
        """In blocks of the axis, (count, points, outputs, inputs)."""
        rng = np.random.default_rng(seed)
        normals: list[np.ndarray] = []
        for each in self._tables():
            normals = normals or [
                np.vstack([np.ones(count), rng.standard_normal((one.shape[2] - 1, count))]) for one in each
            ]
            yield np.stack([np.tensordot(z, one, (0, 2)) for z, one in zip(normals, each, strict=True)], axis=2)

    def spread(self) -> Spread:
        return Spread(self.mean, self.draws, std=self.std, gaussian=True)
