"""The GPyTorch likelihood of y = c + g∗u + white noise, whose evidence is the one that `fit` maximises."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from gpytorch.constraints import Interval, Positive
from gpytorch.distributions import MultivariateNormal
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.priors import Prior
from linear_operator import to_dense
from torch import Tensor
from torch.autograd.function import once_differentiable

from gpsysid.arguments import channel, choice, delays, usage, whole_number
from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.estimate import Term
from gpsysid.limits import check_coefficients
from gpsysid.model.convolution import Convolution, OutputKernel
from gpsysid.model.regression import Regression
from gpsysid.model.signals import Signals
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.solution import Singular, Solution
from gpsysid.numerics.statistics import Statistics

_INITIAL = ("steady", "zero", "discard", "periodic")

#: Past this ratio of signal to noise in any direction, the Gram matrix has too few digits and a QR takes over.
_STRAIN = 1e7


class Normal(MultivariateNormal):
    """GPyTorch's normal distribution without its floor on variances, which would depend on the data's units."""

    #: Takes the place of GPyTorch's own solvers in `log_prob`.
    density: Callable[[Tensor], Tensor] | None = None

    @property
    def variance(self) -> Tensor:
        return self.lazy_covariance_matrix.diagonal(dim1=-2, dim2=-1).expand(self.batch_shape + self.event_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value) if self.density is None else self.density(value)


class Compressed:
    """A regression with its statistics, which are computed once."""

    def __init__(self, regression: Regression) -> None:
        self.regression, self.statistics = regression, regression.statistics()
        signals = regression.signals
        self.y = torch.from_numpy(
            np.concatenate([record.y[:, regression.output] for record in signals.records], dtype=float)
        )

    @cached_property
    def _precise(self) -> Statistics:
        return self.regression.statistics(precise=True)

    def solve(self, ratio: Tensor, mean: Tensor) -> Solution:
        """The posterior of θ − `mean`, under the prior covariance K = σ² `ratio`."""
        factors = [DenseFactor.from_covariance(0, ratio)]
        try:
            solution = Solution(less(self.statistics.to(ratio.device), mean), factors)
            power = float(solution.lower.diagonal().max()) ** 2
            if max(power, self.statistics.energy / max(solution.residual, 1e-300)) < _STRAIN:
                return solution
        except Singular:
            pass
        return Solution(less(self._precise.to(ratio.device), mean), factors)


class ConvolutionLikelihood(GaussianLikelihood):
    """y = c + Φg + e, with e white. It maps a distribution over the coefficients g to one over the output.

    That distribution has the covariance ΦKΦᵀ + σ²I as a linear operator. Its `log_prob` is the exact evidence at a
    cost that does not depend on N, with any offset c integrated out under a flat prior.

    Args:
        data: One experiment, or a list of them.
        lags: Coefficients for each input. g holds those of the inputs end to end.
        delay: The first lag, or one for each input.
        initial: "steady", "zero", "discard" or "periodic", as for `fit`.
        offset: True, False or "linear", as for `fit`.
        output: The name or position of the output, if the data has several.
        noise_prior: A prior on `noise`, the variance σ².
        noise_constraint: Bounds on `noise`. By default it is any positive number, and `raw_noise` is its logarithm.
        batch_shape: Of `noise`.
    """

    @usage("gs.ConvolutionLikelihood(gs.Data(u, y), lags)")
    def __init__(
        self,
        data: Data | Sequence[Data],
        lags: int,
        *,
        delay: int | Sequence[int] = 0,
        initial: Literal["steady", "zero", "discard", "periodic"] = "steady",
        offset: bool | Literal["linear"] = True,
        output: str | int | None = None,
        noise_prior: Prior | None = None,
        noise_constraint: Interval | None = None,
        batch_shape: Sequence[int] = (),
    ) -> None:
        constraint = noise_constraint or Positive(transform=torch.exp, inv_transform=torch.log)
        super().__init__(noise_prior, constraint, torch.Size(batch_shape))
        self.double()
        signals = Signals(data)
        check_coefficients(whole_number(lags, "lags") * len(signals.inputs))
        terms = tuple(Term("input", k, first, int(lags)) for k, first in enumerate(delays(delay, len(signals.inputs))))
        initial, offset = choice("initial", initial, _INITIAL), choice("offset", offset, (True, False, "linear"))
        regression = Regression(signals, channel(output, signals.outputs, "output"), terms, initial, offset)
        self.compressed, self.convolution = Compressed(regression), Convolution(regression)
        self._other: Compressed | None = None
        statistics = self.compressed.statistics
        if not statistics.power[:-1].max() > 1e-12 * min(signals.level("input", term.channel) for term in terms):
            raise DataError(
                "The input gives no excitation on these lags. "
                'If it was switched on at the first sample, use initial="zero".'
            )
        start = torch.tensor(0.1 * statistics.energy / max(statistics.rows, 1), dtype=torch.float64)
        if constraint.initial_value is None and start > 0 and constraint.check(start):
            self.noise = start

    @property
    def noise(self) -> Tensor:
        """σ², in the output's unit squared, (..., 1)."""
        return self.noise_covar.noise

    @noise.setter
    def noise(self, value: Any) -> None:
        self.noise_covar.initialize(noise=torch.as_tensor(value, dtype=torch.float64))  # GPyTorch's takes float32

    @property
    def lags(self) -> Tensor:
        """What a kernel sees of each input's coefficients: 0, ..., lags − 1, counted from the delay, (lags, 1)."""
        return torch.arange(self.convolution.lags, dtype=torch.float64, device=self.raw_noise.device)[:, None]

    @property
    def targets(self) -> Tensor:
        """The output on the rows that are used: not missing, and not dropped by `initial` or a negative delay."""
        return self.compressed.y[self.convolution.used].to(self.raw_noise.device)

    def output_kernel(self, covariance: Any) -> OutputKernel:
        """O = ΦKΦᵀ (71) over `targets`, for the coefficients' prior covariance K, (..., m, m)."""
        return OutputKernel(self._checked(covariance), convolution=self.convolution)

    def log_evidence(self, covariance: Any, noise: Any = None, mean: Tensor | None = None) -> Tensor:
        """log p(y), constants included, differentiable once in all three arguments, whose batch shapes broadcast.

        Args:
            covariance: K, (..., m, m).
            noise: σ², (...). By default this module's own.
            mean: The coefficients' prior mean, (..., m). By default zero.
        """
        return self._log_evidence(self.compressed, covariance, self.noise[..., 0] if noise is None else noise, mean)

    def marginal(self, function_dist: MultivariateNormal) -> Normal:  # type: ignore[override]
        """The distribution of `targets` less the offset, given a normal distribution of the coefficients."""
        covariance, mean = self._checked(function_dist.lazy_covariance_matrix), function_dist.mean.double()
        noise = self.noise
        batch = torch.broadcast_shapes(covariance.shape[:-2], mean.shape[:-1], noise.shape[:-1])
        operator = self.output_kernel(covariance.expand(*batch, -1, -1)).add_diagonal(noise.expand(*batch, 1))
        level = self.convolution.apply(mean[..., None])[..., 0] if mean.requires_grad or mean.any() else mean[..., :1]
        result = Normal(level.expand(*batch, self.convolution.size), operator)
        result.density = partial(self._density, covariance, noise[..., 0], mean)
        return result

    def forward(self, function_samples: Tensor) -> torch.distributions.Normal:  # type: ignore[override]
        """The distribution of `targets` given draws of the coefficients, (..., m)."""
        self._require_no_offset()
        return super().forward(self.convolution.apply(function_samples[..., None])[..., 0])

    def expected_log_prob(self, target: Tensor, input: MultivariateNormal) -> Tensor:  # type: ignore[override]
        """E log p(y(t) | g) for each of `targets`, over a normal distribution of the coefficients."""
        self._require_no_offset()
        mean = self.convolution.apply(input.mean[..., None])[..., 0]
        return super().expected_log_prob(target, Normal(mean, self.output_kernel(input.lazy_covariance_matrix)))

    def log_marginal(self, observations: Tensor, function_dist: MultivariateNormal) -> Tensor:  # type: ignore[override]
        """log p(y(t)) for each of `targets` on its own."""
        self._require_no_offset()
        marginal = self.marginal(function_dist)
        return torch.distributions.Normal(marginal.mean, marginal.stddev).log_prob(observations)

    def _require_no_offset(self) -> None:
        if self.compressed.regression.offset:
            raise OptionError("With an unknown offset, only the whole record has a distribution. Use offset=False.")

    def _checked(self, covariance: Any) -> Tensor:
        size = self.compressed.regression.edges[-1]
        if tuple(covariance.shape[-2:]) != (size, size):
            raise OptionError(
                f"The prior covariance has shape {tuple(covariance.shape)}, but there are {size} coefficients. "
                "Evaluate the model or kernel on likelihood.lags."
            )
        return to_dense(covariance).double()

    def _density(self, covariance: Tensor, noise: Tensor, mean: Tensor, target: Tensor) -> Tensor:
        return self._log_evidence(self._compressed_for(target), covariance, noise, mean)

    def _compressed_for(self, target: Tensor) -> Compressed:
        """The statistics with `target` for the output: the whole of it, or the rows that are used."""
        used, own = self.convolution.used, self.compressed
        if target.requires_grad or target.shape not in ((len(used),), (self.convolution.size,)):
            raise DataError(
                f"The target must be constant, with shape ({self.convolution.size},) like likelihood.targets; "
                f"got {tuple(target.shape)}{' with a gradient' * target.requires_grad}."
            )
        values, whole = target.cpu().double(), self.convolution.size == len(used)
        values = values if len(values) == self.convolution.size else values[used]
        for known in (own, self._other):
            if known is not None and torch.equal(known.y if whole else known.y[used], values):
                return known
        if values.isnan().any():
            raise DataError("The target is NaN where the data's output is not. Mark missing samples in the Data.")
        regression, pieces = own.regression, own.y.masked_scatter(used, values).split(own.regression.signals.lengths)
        pairs = zip(regression.signals.records, pieces, strict=True)
        records = [Data(record.u, y, dt=record.dt) for record, y in pairs]
        self._other = Compressed(replace(regression, signals=Signals(records), output=0))
        return self._other

    def _log_evidence(self, compressed: Compressed, covariance: Any, noise: Any, mean: Tensor | None) -> Tensor:
        covariance = self._checked(covariance)
        noise = torch.as_tensor(noise, dtype=torch.float64, device=covariance.device)
        mean = covariance.new_zeros(covariance.shape[-1]) if mean is None else mean.double()
        ratio = (covariance + covariance.mT) / (2 * noise[..., None, None])
        batch, size = torch.broadcast_shapes(ratio.shape[:-2], mean.shape[:-1]), ratio.shape[-1]
        parts = zip(
            ratio.expand(*batch, -1, -1).reshape(-1, size, size),
            mean.expand(*batch, size).reshape(-1, size),
            noise.expand(batch).reshape(-1),
            strict=True,
        )
        return torch.stack([_Deviance.apply(*part, compressed) for part in parts]).reshape(batch) / -2


class _Deviance(torch.autograd.Function):
    """−2 log p(y) as a function of K / σ², the prior mean and σ². It is infinite where float64 cannot hold it."""

    @staticmethod
    def forward(ctx: Any, ratio: Tensor, mean: Tensor, noise: Tensor, compressed: Compressed) -> Tensor:
        ctx.solution, ctx.noise, ctx.size = None, float(noise), len(mean)
        if not (0 < ctx.noise < math.inf and ratio.isfinite().all() and mean.isfinite().all()):
            return ratio.new_tensor(math.inf)
        try:
            ctx.solution = compressed.solve(ratio, mean)
        except Singular:
            return ratio.new_tensor(math.inf)
        return ratio.new_tensor(ctx.solution.deviance(ctx.noise))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        solution, noise = ctx.solution, ctx.noise
        if solution is None:
            return weight.new_zeros(ctx.size, ctx.size), weight.new_zeros(ctx.size), weight * 0, None
        by_mean = solution.projected(slice(0, ctx.size))[1] * (-2 * weight / noise) if ctx.needs_input_grad[1] else None
        by_noise = (solution.rows - solution.residual / noise) / noise
        return weight * solution.deviance_gradient(0, noise), by_mean, weight * by_noise, None


def less(statistics: Statistics, mean: Tensor) -> Statistics:
    """The statistics of y − Φ `mean`."""
    if not mean.any():
        return statistics
    weights = torch.cat([-mean, mean.new_ones(1)])
    if statistics.root is not None:
        root = torch.cat([statistics.root[:, :-1], statistics.root @ weights[:, None]], dim=1)
        return replace(statistics, gram=root.T @ root, root=root)
    gram, cross = statistics.gram.clone(), statistics.gram @ weights
    gram[-1] = gram[:, -1] = cross
    gram[-1, -1] = cross @ weights
    return replace(statistics, gram=gram)
