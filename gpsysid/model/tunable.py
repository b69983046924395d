"""Any GPyTorch kernel as a function of unconstrained coordinates.

A coordinate is the logarithm of a hyperparameter with one bound and the logit of one with two, whatever transform
the module came with: the evidence is close to quadratic in these, and a change of units is only a shift. The
bounds are those of its constraint, enforced or not, and of the support of its priors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from itertools import islice

import numpy as np
import torch
from gpytorch.kernels import AdditiveKernel, Kernel, LinearKernel, ProductKernel, ScaleKernel

from gpsysid.errors import OptionError
from gpsysid.kernels import NAMED, LagKernel, MultipleKernel
from gpsysid.kernels.base import Fields
from gpsysid.model.bounds import Coordinate, CoordinateConstraint, narrowed


class TunableKernel:
    """A private float64 copy of a kernel, with a scale, and its coordinates. A `KernelCopy` evaluates it.

    Attributes:
        start: The coordinates of the hyperparameters that the kernel came with.
        recursion: For a scaled built-in kernel, its `Recursion` fields as a function of its shape.
        has_priors: Whether any prior is registered on it.
    """

    def __init__(self, kernel: Kernel, label: str | None = None) -> None:
        self.label = label or type(kernel.base_kernel if isinstance(kernel, ScaleKernel) else kernel).__name__
        if kernel.batch_shape:
            raise OptionError(f"The kernel has batch shape {tuple(kernel.batch_shape)}; a fit takes one without.")
        self.module, scales = _scaled(deepcopy(kernel).double())
        self.coordinates: list[Coordinate] = []
        self._owners: list[tuple[torch.nn.Module, str]] = []
        values: list[float] = []
        paths = {id(parameter): path for path, parameter in self.module.named_parameters()}
        for parameter in parameters(self.module):
            path = paths[id(parameter)]
            parent, _, leaf = path.rpartition(".")
            owner = self.module.get_submodule(parent)
            name = short_name(path)
            name = path if any(name == known.name for known in self.coordinates) else name
            for k, (value, lower, upper) in enumerate(_described(owner, leaf)):
                label = name if parameter.numel() == 1 and leaf != "raw_weights" else f"{name}[{k}]"
                scale = any(parameter is one for one in scales)
                self.coordinates.append(Coordinate(label, lower, upper, scale, not parameter.requires_grad))
                self._owners.append((owner, leaf.removeprefix("raw_")))
                values.append(value)
        self.has_priors = any(True for _ in self.module.named_priors())
        for number, (_, _, prior, _, _) in enumerate(self.module.named_priors()):
            self.coordinates = narrowed(self.coordinates, prior, partial(KernelCopy(self).prior_value, number))
        self.start = np.array([one.approach(value) for one, value in zip(self.coordinates, values, strict=True)])
        self.scales = np.array([one.scale for one in self.coordinates], dtype=bool)
        base = self.module.base_kernel if type(self.module) is ScaleKernel else None
        # A subclass may have changed the entries, so only the class that wrote the recursion is trusted with it.
        self.recursion: Callable[..., Fields | None] | None = (
            base.recursion if base is not None and "recursion" in vars(type(base)) else None
        )

    def guess(self, x: np.ndarray, memory: float) -> np.ndarray:
        """`x` with the shape moved to a prior that lasts about `memory` lags. The parts of a sum are staggered."""
        x = x.copy()
        seen: dict[int, dict[str, float]] = {}
        for k, (coordinate, (owner, name)) in enumerate(zip(self.coordinates, self._owners, strict=True)):
            if coordinate.scale or coordinate.frozen:
                continue
            if isinstance(owner, LagKernel) and id(owner) not in seen:
                seen[id(owner)] = owner.guess(memory / 3 ** len(seen))
            if name in seen.get(id(owner), {}):
                x[k] = coordinate.approach(seen[id(owner)][name])
            elif 0 < coordinate.upper <= 1:
                x[k] = coordinate.approach(math.exp(-1 / memory))
            elif coordinate.lower >= 0:  # most likely a length in lags, or a rate per lag
                x[k] = coordinate.approach(1 / memory if "rate" in name or "beta" in name else memory)
            else:
                x[k] = math.log(memory)
        return x


class KernelCopy:
    """A copy of a tunable kernel's module that can be set to any coordinates, and differentiated in them.

    Attributes:
        leaves: The tensors whose entries are the coordinates, in order.
    """

    def __init__(self, kernel: TunableKernel) -> None:
        self.module = deepcopy(kernel.module).requires_grad_(True)
        self.leaves = parameters(self.module)
        self._untransformed = []
        paths = {id(parameter): path for path, parameter in self.module.named_parameters()}
        coordinates = iter(kernel.coordinates)
        for leaf in self.leaves:
            parent, _, name = paths[id(leaf)].rpartition(".")
            owner = self.module.get_submodule(parent)
            old = getattr(owner, f"{name}_constraint", None)
            new = CoordinateConstraint(list(islice(coordinates, leaf.numel())))
            if old is not None and old.enforced:
                owner.register_constraint(name, new)  # type: ignore[operator]
            elif np.isfinite(new.bounds).any():
                self._untransformed.append((owner, name, leaf, new))

    def load(self, x: np.ndarray) -> Kernel:
        """`module`, set to the coordinates `x`."""
        values = torch.from_numpy(x).split([leaf.numel() for leaf in self.leaves])
        for leaf, value in zip(self.leaves, values, strict=True):
            leaf.data = value.reshape(leaf.shape).clone()
        # Without an enforced constraint a kernel reads the parameter as it is, so that must hold the bounded value.
        # This is how torch.func.functional_call puts a tensor in a parameter's place.
        for owner, name, leaf, constraint in self._untransformed:
            with torch.enable_grad():
                owner._parameters[name] = constraint.transform(leaf)  # type: ignore[assignment]
        return self.module

    def prior_value(self, number: int, x: np.ndarray) -> torch.Tensor:
        """What the kernel's prior of this `number` is on, at the coordinates `x`."""
        _, owner, _, closure, _ = list(self.load(x).named_priors())[number]
        return closure(owner)


@cache
def named_kernel(name: str) -> TunableKernel:
    """One of `kernels.NAMED`. Building a GPyTorch module takes as long as a small fit's whole search."""
    return TunableKernel(NAMED[name](), name)


def parameters(module: Kernel) -> list[torch.nn.Parameter]:
    """The parameters that are hyperparameters, in order: all but those of a `MultipleKernel`'s fixed parts."""
    fixed = {id(p) for one in module.modules() if isinstance(one, MultipleKernel) for p in one.kernels.parameters()}
    return [parameter for parameter in module.parameters() if id(parameter) not in fixed]


def _scaled(kernel: Kernel) -> tuple[Kernel, list[torch.Tensor]]:
    """The kernel with a scale on every summand, and the raw parameters of those scales."""
    if isinstance(kernel, AdditiveKernel):
        parts = [_scaled(part) for part in kernel.kernels]
        kernel.kernels = torch.nn.ModuleList(part for part, _ in parts)
        return kernel, [scale for _, scales in parts for scale in scales]
    scales = _own_scales(kernel)
    if scales:
        return kernel, scales
    kernel = ScaleKernel(kernel).double()
    return kernel, [kernel.raw_outputscale]


def _own_scales(kernel: Kernel) -> list[torch.Tensor]:
    for kind, name in (
        (ScaleKernel, "raw_outputscale"),
        (MultipleKernel, "raw_weights"),
        (LinearKernel, "raw_variance"),
    ):
        if isinstance(kernel, kind):
            return [getattr(kernel, name)]
    if isinstance(kernel, ProductKernel):
        return next(filter(None, map(_own_scales, kernel.kernels)), [])
    return []


def _described(owner: torch.nn.Module, leaf: str) -> list[tuple[float, float, float]]:
    """The value, lower bound and upper bound of each entry of a raw parameter."""
    raw, constraint = getattr(owner, leaf), getattr(owner, f"{leaf}_constraint", None)
    if constraint is None or not (constraint.enforced or raw.requires_grad):
        return [(value, -math.inf, math.inf) for value in raw.flatten().tolist()]
    parts = constraint.transform(raw), constraint.lower_bound, constraint.upper_bound
    return list(zip(*(one.expand(raw.shape).flatten().tolist() for one in parts), strict=True))


def short_name(path: str) -> str:
    words = [word.removeprefix("raw_") for word in path.split(".") if word not in ("base_kernel", "kernels")]
    return ".".join("scale" if word == "outputscale" else word for word in words)
