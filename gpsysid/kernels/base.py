"""What every kernel over lag shares: float64 hyperparameters with GPyTorch's names, and batching."""

from __future__ import annotations

import cmath
import math
from typing import Any

import torch
from gpytorch.constraints import Interval
from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from torch import Tensor

from gpsysid.errors import OptionError

#: The fields of `numerics.factors.Recursion`. They are complex so that a complex step gives their derivatives.
Fields = tuple[complex, complex, complex, complex, complex]


class Hyperparameter:
    """The constrained view of `raw_<name>`. Its methods are the closures of a prior, so that kernels pickle."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, kernel: Kernel | None, owner: type | None = None) -> Any:
        return self if kernel is None else self.read(kernel)

    def __set__(self, kernel: Kernel, value: Any) -> None:
        self.write(kernel, value)

    def read(self, kernel: Kernel) -> Tensor:
        return getattr(kernel, f"raw_{self.name}_constraint").transform(getattr(kernel, f"raw_{self.name}"))

    def write(self, kernel: Kernel, value: Any) -> None:
        raw, constraint = getattr(kernel, f"raw_{self.name}"), getattr(kernel, f"raw_{self.name}_constraint")
        value = torch.as_tensor(value, dtype=raw.dtype, device=raw.device)
        if not constraint.check(value):
            bounds = f"{constraint.lower_bound.tolist()} and {constraint.upper_bound.tolist()}"
            raise OptionError(f"{self.name} must lie between {bounds}; got {value.tolist()}.")
        with torch.no_grad():
            raw.copy_(constraint.inverse_transform(value))


class LagKernel(Kernel):
    """A kernel whose one input dimension is the lag, counted from the first coefficient."""

    #: Whether the kernel has a meaning between whole lags.
    continuous = True

    def __init__(self, batch_shape: torch.Size | None = None, active_dims: tuple[int, ...] | None = None) -> None:
        super().__init__(batch_shape=None if batch_shape is None else torch.Size(batch_shape), active_dims=active_dims)

    def _declare(
        self, name: str, value: Any, constraint: Interval, prior: Prior | None, shape: tuple[int, ...] = ()
    ) -> None:
        """Register `raw_<name>`. With no `value`, it starts where the constraint says, or in its middle."""
        raw = torch.zeros((*self.batch_shape, *shape), dtype=torch.float64)
        self.register_parameter(f"raw_{name}", torch.nn.Parameter(raw))
        self.register_constraint(f"raw_{name}", constraint.double())
        view = getattr(type(self), name)
        if value is not None:
            view.write(self, value)
        if prior is not None:
            self.register_prior(f"{name}_prior", prior, view.read, view.write)

    def entries(self, first: Tensor, second: Tensor) -> Tensor:
        """K at broadcast pairs of lags, (..., n, m). `self.spread` lines a hyperparameter up with them."""
        raise NotImplementedError

    @staticmethod
    def spread(value: Tensor) -> Tensor:
        return value[..., None, None]

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **params: Any
    ) -> Tensor:
        if x1.shape[-1] != 1 or last_dim_is_batch:
            raise OptionError(f"A kernel over lag takes inputs of shape (..., n, 1); got {tuple(x1.shape)}.")
        first, second = x1.double(), x2.double()
        values = self.entries(first, second if diag else second.mT)
        shape = torch.broadcast_shapes(values.shape, (*self.batch_shape, 1, 1))
        values = values.to(precision(x1)).expand(shape)
        return values[..., 0] if diag else values

    def guess(self, memory: float) -> dict[str, float]:
        """Hyperparameters at which the prior variance falls by a factor of e every `memory` lags."""
        return {}


class DecayingKernel(LagKernel):
    """A kernel with a `decay` between 0 and 1.

    Args:
        decay: The starting value; 0.5 by default.
        decay_prior: A prior on `decay`, which `fit` and `sample` use.
        decay_constraint: Narrower bounds than (0, 1).
    """

    decay = Hyperparameter()

    def __init__(
        self,
        decay: Any = None,
        *,
        decay_prior: Prior | None = None,
        decay_constraint: Interval | None = None,
        batch_shape: torch.Size | None = None,
        active_dims: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(batch_shape, active_dims)
        self._declare("decay", decay, decay_constraint or Interval(0.0, 1.0), decay_prior)

    def guess(self, memory: float) -> dict[str, float]:
        return {"decay": math.exp(-1 / memory)}


def precision(lags: Tensor) -> torch.dtype:
    """The dtype of K on `lags`: theirs, as GPyTorch's models expect, or float64 for whole numbers."""
    return lags.dtype if lags.is_floating_point() else torch.float64


def first_order(decay: complex, correlation: complex) -> Fields:
    """The recursion of decay^((i + j) / 2) · correlation^|i − j|."""
    return cmath.log((1 - correlation) * (1 + correlation)) / 2, cmath.log(decay) / 2, -correlation, 0, 0


def second_order(rate: complex, a1: complex, a2: complex, low: complex, high: complex) -> Fields:
    """The recursion whose moving average has power `low` at frequency 0 and `high` at π."""
    low, high = cmath.sqrt(low), cmath.sqrt(high)
    # b = 0 would read as "no moving average" and lose its derivative.
    b = (low - high) / (low + high)
    return cmath.log((low + high) / 2), rate, a1, a2, b if b.real else b + 1e-17
