"""One block of the prior: a kernel on a run of coefficients."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from gpytorch.kernels import Kernel
from linear_operator import to_dense
from torch import Tensor

from gpsysid.errors import OptionError
from gpsysid.model.bounds import generic_point, supports
from gpsysid.model.tunable import KernelCopy, TunableKernel
from gpsysid.numerics.factors import DenseFactor, Factor, GradedFactor, Recursion, RecursiveFactor
from gpsysid.numerics.statistics import Statistics


class Accuracy(NamedTuple):
    """What an evaluation may neglect.

    Attributes:
        tail: Lags are left out if together they could move the output by less than this many noise deviations.
        rounding: A recursion is replaced by a dense factor if its rounding could move −2 log p by more than this.
        unseen: Whether to keep the lags that no row of the data reaches.
    """

    tail: float
    rounding: float
    unseen: bool = False


ROUGH = Accuracy(3e-1, 1e-1)
COARSE = Accuracy(2e-2, 2e-2)
SEARCH = Accuracy(2e-3, 1e-4)
EXACT = Accuracy(1e-11, 1e-10, unseen=True)


@dataclass(frozen=True, eq=False)
class Built:
    """A block at one point: its factor, and what carries a gradient from that back to the coordinates."""

    factor: Factor
    jacobian: np.ndarray | None = None  # of the recursion's fields, (coordinates, 5)
    covariance: Tensor | None = None  # K / σ², in the graph of the module's parameters


@dataclass(eq=False)
class KernelPrior:
    """θ[start : start + count] ~ N(0, K), where the kernel sees the lags 0, ..., count − 1, or `knots`.

    Attributes:
        prefix: Goes before its hyperparameters' names.
        level: Variance of the signal that the coefficients multiply, which gives the scale its unit.
        knots: On a graded basis, the lag of each coefficient from the first one's, (count,).
    """

    kernel: TunableKernel
    start: int
    count: int
    prefix: str = ""
    level: float = 1.0
    knots: np.ndarray | None = None
    _reach: tuple[Statistics, int, float] | None = field(default=None, init=False, repr=False)

    @cached_property
    def own(self) -> KernelCopy:
        """This block's own copy of the GPyTorch module, made only if something needs it."""
        return KernelCopy(self.kernel)

    def load(self, x: np.ndarray) -> Kernel:
        """The module, set to the coordinates `x`."""
        return self.own.load(x)

    def covariance(self, x: np.ndarray, count: int) -> Tensor:
        """K on the first `count` coefficients, in the data's units. Another operator's prior overrides this."""
        lags = np.arange(count) if self.knots is None else self.knots[:count]
        return kernel_matrix(self.load(x), torch.from_numpy(lags.astype(float))[:, None])

    def span(self, count: int) -> int:
        """The lags that the first `count` coefficients cover."""
        return count if self.knots is None else int(self.knots[count - 1]) + 1

    @property
    def _widths(self) -> np.ndarray:
        """The lags that each coefficient stands for."""
        return np.ones(self.count) if self.knots is None else np.gradient(self.knots)

    def recursion(self, x: np.ndarray) -> tuple[Recursion, np.ndarray] | None:
        """The kernel as a recursion in the data's units, and the Jacobian of its fields; None if it has none."""
        if self.kernel.recursion is None:
            return None
        scale, *shapes = self.kernel.coordinates
        point = x.tolist()
        values = [one.value(at) for one, at in zip(shapes, point[1:], strict=True)]
        if any(1 - abs(value) < 1e-14 and one.upper <= 1 for one, value in zip(shapes, values, strict=True)):
            return None  # a pole on the unit circle has no stationary process
        rows = [[0.5, 0.0, 0.0, 0.0, 0.0]]
        for k, one in enumerate(shapes):  # a complex step gives each derivative to full precision
            fields = self.kernel.recursion(*values[:k], one.value(complex(point[k + 1], 1e-100)), *values[k + 1 :])
            if fields is None:
                return None
            rows.append([value.imag * 1e100 for value in fields])
        assert fields is not None
        log_scale = complex(point[0], 1e-100)
        if not scale.logarithmic:
            log_scale = cmath.log(scale.value(log_scale))
            rows[0][0] = log_scale.imag * 0.5e100
        gain, *rest = (value.real for value in fields)
        return Recursion(gain + log_scale.real / 2, *rest), np.array(rows)

    def total_variance(self, x: np.ndarray, count: int) -> float:
        """tr K on the lags of the first `count` coefficients."""
        found = self.recursion(x)
        if found is None or found[0].swell > 1e12:
            with torch.no_grad():
                return float(self.covariance(x, count).diagonal().numpy() @ self._widths[:count])
        rate, count = 2 * found[0].rate, self.span(count)
        return math.exp(found[0].log_variance) * (math.expm1(rate * count) / math.expm1(rate) if rate else count)

    def reach(self, statistics: Statistics) -> tuple[int, float]:
        """How many coefficients the data reaches, and the largest squared norm of one lag's column."""
        if self._reach is None or self._reach[0] is not statistics:
            power = statistics.power[self.start : self.start + self.count] / self._widths**2
            largest = max(float(power.max()), 0.0)
            seen = np.flatnonzero(power > 1e-15 * largest)
            self._reach = statistics, int(seen[-1]) + 1 if len(seen) else 1, largest
        return self._reach[1:]

    def build(self, x: np.ndarray, log_noise: float, statistics: Statistics, accuracy: Accuracy) -> Built:
        """The factor of K / σ² at the coordinates `x`."""
        seen, power = self.reach(statistics)
        count = self.count if accuracy.unseen else seen
        found = self.recursion(x)
        if found is not None and found[0].swell < 1e14:
            recursion = Recursion(found[0].gain - log_noise / 2, *found[0][1:])
            lags, device = _significant(recursion, power, accuracy.tail), statistics.gram.device
            count = min(count, lags if self.knots is None else int(self.knots.searchsorted(lags - 1)) + 1)
            if count >= 4 and 1e-16 * recursion.swell * count < accuracy.rounding:
                if self.knots is None or self.span(count) == count:
                    return Built(RecursiveFactor(self.start, count, recursion, device), found[1])
                if not (recursion.a2 or recursion.b):
                    return Built(GradedFactor(self.start, self.knots[:count], recursion, device), found[1])
        with torch.enable_grad():
            covariance = self.covariance(x, count) * math.exp(-log_noise)
        values = covariance.detach()
        if not values.isfinite().all():
            raise FloatingPointError
        if values.shape != (count, count):
            raise OptionError(f"The kernel gave shape {tuple(values.shape)} on {count} lags; it must be square.")
        tails = (np.sqrt(values.diagonal().clamp_min(0).numpy() * power) * self._widths[:count])[::-1].cumsum()
        count = max(int((tails > accuracy.tail).sum()), 1)
        factor = DenseFactor.from_covariance(self.start, values[:count, :count].to(statistics.gram.device))
        return Built(factor, covariance=covariance)

    def pull_back(self, built: Built, gradient: np.ndarray | Tensor) -> np.ndarray:
        """A gradient over the factor, as `Solution` gives it, as one over the coordinates."""
        if built.jacobian is not None:
            return built.jacobian @ gradient
        assert built.covariance is not None and isinstance(gradient, Tensor)
        missing = len(built.covariance) - len(gradient)
        return self._differentiate(built.covariance, torch.nn.functional.pad(gradient.cpu(), (0, missing, 0, missing)))

    def _differentiate(self, value: Tensor, weights: Tensor | None = None) -> np.ndarray:
        if not value.requires_grad:
            return np.zeros(len(self.kernel.start))
        parts = torch.autograd.grad(value, self.own.leaves, weights, materialize_grads=True, retain_graph=True)
        # Older releases of torch mark the zeros that they materialise as requiring a gradient.
        return np.nan_to_num(torch.cat([part.detach().flatten() for part in parts]).numpy(), posinf=0, neginf=0)

    @cached_property
    def prior_owners(self) -> np.ndarray:
        """Which coordinates each registered prior depends on, (priors, coordinates)."""
        count = len(self.kernel.start)
        priors = self.load(generic_point(count)).named_priors() if self.kernel.has_priors else ()
        with torch.enable_grad():
            values = [closure(owner).sum() for _, owner, _, closure, _ in priors]
        return np.array([self._differentiate(value) != 0 for value in values], dtype=bool).reshape(-1, count)

    def log_prior(self, x: np.ndarray, counted: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density of the kernel's registered priors, with no Jacobian; and its gradient.

        Only the priors on coordinates that are `counted` enter.
        """
        owners = self.prior_owners  # found first, as that moves the module
        with torch.enable_grad():
            total = torch.zeros((), dtype=torch.float64)
            for (_, owner, prior, closure, _), owned in zip(self.load(x).named_priors(), owners, strict=True):
                if not (owned & counted).any():
                    continue
                value = closure(owner)
                if not supports(prior, value):
                    return -math.inf, np.zeros(len(x))
                total = total + prior.log_prob(value).sum()
        return float(total.detach()), self._differentiate(total)


def kernel_matrix(module: Kernel, lags: Tensor) -> Tensor:
    """K on `lags`, (n, 1). Calling the module itself would only wrap `forward` in a lazy tensor, which is slow."""
    return to_dense(module.forward(lags, lags)).double()


def _significant(recursion: Recursion, power: float, tail: float) -> int:
    """The lags before a tail whose effect on the output is below `tail`, rounded up to a multiple of 4."""
    if recursion.rate > -1e-12:
        return 1 << 30
    effect = (recursion.log_variance + math.log(power + 1e-300)) / 2 - math.log(-math.expm1(recursion.rate))
    return 4 + 4 * int(max(effect - math.log(tail), 0) / -recursion.rate / 4)
