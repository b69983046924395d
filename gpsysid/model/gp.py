"""The Gaussian process over lags, as a GPyTorch model for a hand-written training loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gpytorch.constraints import Positive
from gpytorch.kernels import Kernel, ScaleKernel
from gpytorch.means import Mean, ZeroMean
from gpytorch.models import GP
from linear_operator import to_dense
from linear_operator.operators import DenseLinearOperator, RootLinearOperator
from torch import Tensor
from torch.nn.functional import pad

from gpsysid.arguments import channel
from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief, Equation, Estimate
from gpsysid.kernels import TCKernel
from gpsysid.model import resumed
from gpsysid.model.belief import with_constant
from gpsysid.model.likelihood import ConvolutionLikelihood, Normal
from gpsysid.model.signals import Signals
from gpsysid.model.tunable import short_name
from gpsysid.numerics.solution import Solution
from gpsysid.posterior.history import check_data
from gpsysid.posterior.posterior import Posterior


class ImpulseResponseGP(GP):
    """g ~ GP(mean, kernel) over lags, observed through a `ConvolutionLikelihood`.

    As in any GPyTorch model, the modules passed are the ones that are trained, and calling the model gives the prior
    in training mode and the posterior in evaluation mode. They are converted to float64.

    Args:
        likelihood: Holds the data.
        covar_module: A kernel over lag that the inputs share, or a list with one for each. Wrap it in `ScaleKernel` to
            train its scale. By default each input has a scaled TC kernel, started at the data's units.
        mean_module: The prior mean, or a list with one for each input. Zero by default.
    """

    def __init__(
        self,
        likelihood: ConvolutionLikelihood,
        covar_module: Kernel | Sequence[Kernel] | None = None,
        mean_module: Mean | Sequence[Mean] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(likelihood, ConvolutionLikelihood):
            raise OptionError(f"The first argument must be a ConvolutionLikelihood; got {type(likelihood).__name__}.")
        self.likelihood = likelihood
        self._inputs = likelihood.compressed.regression.signals.inputs
        if covar_module is None:
            kernels = [_default_kernel(likelihood, k) for k in range(len(self._inputs))]
            covar_module = kernels if len(kernels) > 1 else kernels[0]
        self.covar_module = self._checked("covar_module", covar_module, Kernel)
        self.mean_module = self._checked(
            "mean_module", ZeroMean() if mean_module is None else mean_module, torch.nn.Module
        )
        self.double()

    @classmethod
    def from_posterior(
        cls,
        posterior: Posterior,
        data: Data | Sequence[Data],
        *,
        kernel: Any = None,
        output: str | int | None = None,
        **options: Any,
    ) -> ImpulseResponseGP:
        """The best kernel of a fit, at its tuned values, with its `likelihood` on `data`, in training mode.

        That likelihood has white noise, so it gets the signals through the fit's noise filter.

        Args:
            kernel: The one that the fit was given, if it was a module and not a name.
            output: The name or position of the output, if there are several.
            **options: Those of `ConvolutionLikelihood`, in place of the fit's.
        """
        if not isinstance(posterior, Posterior):
            raise OptionError(
                f"The first argument must be what fit or sample returned; got {type(posterior).__name__}."
            )
        signals, index = Signals(data), channel(output, posterior.outputs, "output")
        check_data(posterior.estimate, signals.records[0], "data")
        equation = posterior.estimate.equations[index]
        settings = resumed.settings(equation, signals.lengths) | options
        records = [resumed.whitened(one, equation, settings["initial"]) for one in signals.records]
        likelihood = ConvolutionLikelihood(records, output=index, **settings)
        likelihood.noise = equation.hyperparameters["noise_variance"]
        models = [cls(likelihood, one) for one in resumed.kernels(equation, signals.inputs, kernel)]
        with torch.no_grad():
            return max(models, key=lambda one: float(likelihood.log_evidence(one(one.lags).covariance_matrix)))

    def _checked(self, name: str, given: Any, kind: type) -> Any:
        several = isinstance(given, list | tuple)
        if not all(isinstance(one, kind) for one in (given if several else [given])):
            raise OptionError(f"{name} must be a {kind.__name__}, or a list with one for each input; got {given!r}.")
        if several and len(given) != len(self._inputs):
            raise OptionError(f"{name} has {len(given)} entries for {len(self._inputs)} inputs. Give one, or one each.")
        return torch.nn.ModuleList(given) if several else given

    def _each(self, module: Any) -> list[Any]:
        return list(module) if isinstance(module, torch.nn.ModuleList) else [module] * len(self._inputs)

    @property
    def lags(self) -> Tensor:
        """0, ..., lags − 1, counted from the delay, (lags, 1)."""
        return self.likelihood.lags

    def forward(self, lags: Tensor) -> Normal:
        """The prior at `lags`, (k, 1), of the inputs' responses end to end, which are independent."""
        means = torch.broadcast_tensors(*(module(lags) for module in self._each(self.mean_module)))
        blocks = [to_dense(kernel(lags)).double() for kernel in self._each(self.covar_module)]
        size, last = len(lags), len(blocks) - 1
        padded = [pad(block, (k * size, (last - k) * size) * 2) for k, block in enumerate(blocks)]
        covariance, mean = sum(padded[1:], padded[0]), torch.cat(means, dim=-1)
        batch = torch.broadcast_shapes(mean.shape[:-1], covariance.shape[:-2])
        return Normal(mean.expand(*batch, -1), DenseLinearOperator(covariance.expand(*batch, -1, -1)))

    def __call__(self, lags: Tensor | None = None) -> Normal:
        """The prior or, in evaluation mode, the posterior at `lags`, (k,) or (k, 1); by default at all of them."""
        lags = self.lags if lags is None else torch.as_tensor(lags).to(self.lags)
        lags = lags[:, None] if lags.ndim == 1 else lags
        if lags.ndim != 2 or lags.shape[1] != 1:
            raise OptionError(f"lags must have shape (k,) or (k, 1); got {tuple(lags.shape)}. Pass model.lags.")
        if self.training:
            return super().__call__(lags)
        if not torch.isin(lags, self.lags).all():
            raise OptionError(
                f"The posterior covers the whole lags 0 to {len(self.lags) - 1}, counted from the delay. "
                "Ask for those, or give the likelihood more lags."
            )
        index = torch.cat([lags[:, 0].long() + k * len(self.lags) for k in range(len(self._inputs))])
        batch, members = self._condition()
        size = len(members[0][1])
        means = torch.stack([mean[index] for _, mean, _ in members])
        roots = [solution.spread()[index] * math.sqrt(noise) for solution, _, noise in members]
        root = torch.stack([pad(one, (0, size - one.shape[1])) for one in roots])
        return Normal(means.reshape(*batch, -1), RootLinearOperator(root.reshape(*batch, len(index), size)))

    @torch.no_grad()
    def _condition(self) -> tuple[torch.Size, list[tuple[Solution, Tensor, float]]]:
        """The batch shape; and for each of its members the solution, the posterior mean and σ²."""
        prior, noises = self.forward(self.lags), self.likelihood.noise[..., 0]
        batch, members = torch.broadcast_shapes(prior.batch_shape, noises.shape), []
        for index in np.ndindex(*batch):
            mean, noise = prior.mean.double().expand(*batch, -1)[index], float(noises.expand(batch)[index])
            covariance = prior.covariance_matrix.expand(*batch, -1, -1)[index]
            solution = self.likelihood.compressed.solve(covariance / noise, mean)
            members.append((solution, mean + solution.mean, noise))
        return batch, members

    def posterior(self) -> Posterior:
        """What `fit` returns, with responses, bands and simulation, at the present hyperparameters."""
        batch, members = self._condition()
        if batch:
            raise OptionError(
                f"The model has batch shape {tuple(batch)}, and a Posterior is of one model. Call the "
                "model in evaluation mode for the whole batch."
            )
        (solution, mean, noise), compressed = members[0], self.likelihood.compressed
        regression, signals = compressed.regression, compressed.regression.signals
        belief = Belief(mean.cpu().numpy(), solution.spread().cpu().numpy() * math.sqrt(noise))
        belief, constants = with_constant(belief, regression, compressed.statistics, noise)
        bases = [one.base_kernel if isinstance(one, ScaleKernel) else one for one in self._each(self.covar_module)]
        equation = Equation(
            terms=regression.terms,
            belief=belief,
            noise_variance=noise,
            noise_filter=np.ones(1),
            initial=regression.initial,
            constants=constants,
            hyperparameters=self._hyperparameters() | {"noise_variance": noise},
            log_evidence=-solution.deviance(noise) / 2,
            degrees_of_freedom=solution.hat_trace,
            choices={"model": "fir", "kernel": ", ".join(dict.fromkeys(type(one).__name__ for one in bases))},
        )
        outputs = (signals.outputs[regression.output],)
        return Posterior(
            Estimate((equation,), signals.dt, signals.inputs, outputs, signals.lengths, signals.input_mean, np.eye(1))
        )

    def _hyperparameters(self) -> dict[str, float]:
        """Under the names that `fit` gives them."""
        found = {}
        for name, kernel in zip(self._inputs, self._each(self.covar_module), strict=True):
            prefix = f"{name}." if len(self._inputs) > 1 else ""
            for path, raw, constraint in kernel.named_parameters_and_constraints():
                values = (raw if constraint is None else constraint.transform(raw)).detach().flatten().tolist()
                for k, value in enumerate(values):
                    found[prefix + short_name(path) + f"[{k}]" * (len(values) > 1)] = value
        return found


def _default_kernel(likelihood: ConvolutionLikelihood, index: int) -> ScaleKernel:
    regression = likelihood.compressed.regression
    memory = max(regression.terms[0].count / 10, 1.0)
    logarithmic = Positive(transform=torch.exp, inv_transform=torch.log)
    kernel = ScaleKernel(TCKernel(math.exp(-1 / memory)), outputscale_constraint=logarithmic).double()
    output, level = regression.signals.level("output", regression.output), regression.signals.level("input", index)
    kernel.outputscale = torch.tensor((output or 1.0) / (level or 1.0) / memory, dtype=torch.float64)
    return kernel
