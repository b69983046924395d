"""A weighted sum of fixed kernels."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import torch
from gpytorch.constraints import Interval, Positive
from gpytorch.kernels import Kernel
from gpytorch.priors import Prior
from linear_operator import to_dense
from torch import Tensor

from gpsysid.errors import OptionError
from gpsysid.kernels.base import Hyperparameter, LagKernel, precision


class MultipleKernel(LagKernel):
    """K = Σ weights[k] · kernels[k], equation (38).

    The `kernels` are copied and held fixed; only the non-negative `weights` are tuned. `fit` sets those that the
    data does not support to exactly zero.
    """

    weights = Hyperparameter()

    def __init__(
        self,
        kernels: Iterable[Kernel],
        weights: Any = None,
        *,
        weights_prior: Prior | None = None,
        weights_constraint: Interval | None = None,
        batch_shape: torch.Size | None = None,
    ) -> None:
        super().__init__(batch_shape)
        parts = list(kernels)
        if not parts or not all(isinstance(part, Kernel) for part in parts):
            raise OptionError("MultipleKernel takes a list of one or more GPyTorch kernels.")
        self.kernels = torch.nn.ModuleList(deepcopy(part).double().requires_grad_(False) for part in parts)
        self._declare("weights", weights, weights_constraint or Positive(), weights_prior, (len(parts),))

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **params: Any
    ) -> Tensor:
        weighted = [
            (weight[..., None] if diag else self.spread(weight)) * to_dense(part(x1.double(), x2.double(), diag=diag))
            for weight, part in zip(self.weights.unbind(-1), self.kernels, strict=True)
        ]
        return sum(weighted[1:], weighted[0]).to(precision(x1))
