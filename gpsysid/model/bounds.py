"""Bounded hyperparameters as functions of unbounded coordinates, and the bounds that a prior's support implies.

A search that meets the edge of a support as a wall stops there, with the other hyperparameters untuned. So the edges
become bounds of the coordinate, which puts them at infinity.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from gpytorch.constraints import Interval
from gpytorch.priors import Prior
from scipy.optimize import bisect
from torch import Tensor
from torch.distributions import Distribution

from gpsysid.errors import OptionError

#: Beyond this logit, float64 cannot tell a value from its bound.
_LOGIT = 36.0


@dataclass(frozen=True)
class Coordinate:
    """One scalar hyperparameter. `scale` marks those which, all multiplied by c, multiply K by c."""

    name: str
    lower: float
    upper: float
    scale: bool = False
    frozen: bool = False

    @property
    def logarithmic(self) -> bool:
        return self.lower == 0 and self.upper == math.inf

    def value(self, x: complex) -> complex:
        """The hyperparameter at coordinate x, which is complex so that a complex step can pass through."""
        if self.upper == math.inf:
            return x if self.lower == -math.inf else self.lower + (cmath.exp(x) if x.real > -745 else 0)
        if self.lower == -math.inf:
            return self.upper - cmath.exp(-x)
        least = -700.0 if self.scale and self.lower == 0 else -_LOGIT  # a scale may lie decades below its bound
        x = complex(min(max(x.real, least), _LOGIT), x.imag if least < x.real < _LOGIT else 0)
        return self.lower + (self.upper - self.lower) / (1 + cmath.exp(-x))

    def locate(self, value: float) -> float:
        """The coordinate of `value`; infinite on a bound."""
        above, below = (
            0.0 if math.isinf(bound) else math.log(gap) if gap > 0 else -math.inf
            for bound, gap in ((self.lower, value - self.lower), (self.upper, self.upper - value))
        )
        return value if math.isinf(self.lower) and math.isinf(self.upper) else above - below

    def approach(self, value: float) -> float:
        """The coordinate of `value`, or of a point just inside the bounds if it lies outside them."""
        x = self.locate(value)
        return x if math.isfinite(x) else math.copysign(4.0, x)

    def within(self, lower: float, upper: float) -> Coordinate:
        """This coordinate with its bounds drawn in to a prior's support."""
        if not max(lower, self.lower) < min(upper, self.upper):
            raise OptionError(
                f"The prior on {self.name} allows no value between its bounds, {self.lower:g} and "
                f"{self.upper:g}. Change the prior or the constraint."
            )
        return replace(self, lower=max(float(lower), self.lower), upper=min(float(upper), self.upper))


class CoordinateConstraint(Interval):
    """The GPyTorch constraint whose transform is `Coordinate.value`, with one coordinate for each raw entry."""

    def __init__(self, coordinates: Sequence[Coordinate]) -> None:
        super().__init__(0.0, 1.0)
        self.bounds = [(one.lower, one.upper) for one in coordinates]
        self.lower_bound, self.upper_bound = torch.tensor(self.bounds, dtype=torch.float64).T

    def transform(self, tensor: Tensor) -> Tensor:
        if len(set(self.bounds)) == 1:
            return _value(tensor, *self.bounds[0])
        entries = zip(tensor.flatten(), self.bounds, strict=True)
        return torch.stack([_value(x, *bounds) for x, bounds in entries]).view_as(tensor)


def _value(x: Tensor, lower: float, upper: float) -> Tensor:
    if upper == math.inf:
        return x if lower == -math.inf else lower + x.exp()
    return upper - (-x).exp() if lower == -math.inf else lower + (upper - lower) * x.sigmoid()


def argument(prior: Distribution, value: Tensor) -> Tensor:
    """What the support of `prior` applies to: a GPyTorch prior may transform the `value` first."""
    return prior.transform(value) if isinstance(prior, Prior) and hasattr(prior, "_transform") else value


def supports(prior: Distribution, value: Tensor) -> bool:
    """Whether `prior` has any density at `value`."""
    return prior.support is None or bool(prior.support.check(argument(prior, value)).all())


def narrowed(
    coordinates: Sequence[Coordinate], prior: Distribution, read: Callable[[np.ndarray], Tensor]
) -> list[Coordinate]:
    """`coordinates` with their bounds drawn in to the support of `prior`, which is on the value `read`(x)."""

    def entries(k: int, x: float) -> np.ndarray:
        point = generic_point(len(coordinates))
        point[k] = x
        value = argument(prior, read(point)).detach()
        return torch.broadcast_tensors(value, *edges)[0].flatten().numpy().copy()

    support = getattr(prior.support, "base_constraint", prior.support)
    edges = [
        torch.as_tensor(getattr(support, name, default), dtype=torch.float64).detach()
        for name, default in (("lower_bound", -math.inf), ("upper_bound", math.inf))
    ]
    shape = read(generic_point(len(coordinates))).shape
    lower, upper = (edge.flatten().numpy() for edge in torch.broadcast_tensors(*edges, torch.empty(shape))[:2])
    grids = [_grid(one) for one in coordinates]
    scans = [np.array([entries(k, x) for x in grid]) for k, grid in enumerate(grids)]
    moves = np.array([(scan != scan[0]).any(0) for scan in scans])  # (coordinates, entries)
    found = list(coordinates)
    for k, entry in np.argwhere(moves):
        one, values, low, high = coordinates[k], scans[k][:, entry], lower[entry], upper[entry]
        if one.frozen or not ((values < low) | (values > high)).any():
            continue
        if np.allclose(values, [one.value(x).real for x in grids[k]], rtol=1e-12, atol=0):
            found[k] = found[k].within(low, high)
            continue
        grid, values = grids[k][np.isfinite(values)], values[np.isfinite(values)]
        if values[0] > values[-1]:
            grid, values = grid[::-1], values[::-1]
        others = any(moves[j, entry] and not other.frozen for j, other in enumerate(coordinates) if j != k)
        if others or (np.diff(values) < -1e-9 * np.abs(values[1:])).any():
            raise OptionError(
                f"A prior with bounds is on a function of {one.name} that is not monotone, or that depends on other "
                "hyperparameters too, so it gives no range for each. Register the prior on the hyperparameter itself."
            )
        ends = [
            bisect(lambda x, k=k, entry=entry, edge=edge: entries(k, x)[entry] - edge, grid[0], grid[-1], xtol=1e-13)
            if values[0] < edge < values[-1]
            else math.copysign(math.inf, grid[0] if edge <= values[0] else grid[-1])
            for edge in (low, high)
        ]
        found[k] = found[k].within(*sorted(_edge(one, x) for x in ends))
    return found


def generic_point(count: int) -> np.ndarray:
    """Coordinates at which no slope vanishes by accident."""
    return 0.3 + 0.01 * np.arange(count)


def _edge(coordinate: Coordinate, x: float) -> float:
    return coordinate.value(x).real if math.isfinite(x) else x


def _grid(coordinate: Coordinate) -> np.ndarray:
    """Coordinates that span the whole range of a hyperparameter, as far as float64 resolves it."""
    furthest = (1e12, 100.0, 30.0)[math.isfinite(coordinate.lower) + math.isfinite(coordinate.upper)]
    return np.array([-furthest, -10, -3, -1, 0, 1, 3, 10, furthest])
