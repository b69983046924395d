"""`SampledPosterior`: what `sample` returns. Like `Posterior`, it holds plain arrays and needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid.errors import OptionError
from gpsysid.estimate import Estimate
from gpsysid.posterior.posterior import Posterior
from gpsysid.posterior.summary import plain
from gpsysid.sampling import plots
from gpsysid.sampling.trace import Trace

if TYPE_CHECKING:
    import pandas as pd

    from gpsysid.data import Data
    from gpsysid.sampling.prior_draws import Prior


@dataclass(frozen=True, eq=False)
class Sampling:
    """What a sampled posterior holds beside its estimate: the chains, and the plug-in fit that they started from."""

    trace: Trace
    empirical: Estimate


class Chains:
    """The questions that can be put to the chains, whatever model they belong to."""

    trace: Trace

    @property
    def diagnostics(self) -> pd.DataFrame:
        """By sampled hyperparameter: mean, sd, quantiles, `ess_bulk`, `ess_tail`, `r_hat`, `divergences`."""
        return self.trace.diagnostics()

    @property
    def hyperparameter_draws(self) -> dict[str, np.ndarray]:
        """Each sampled hyperparameter in the data's units, (chains, draws)."""
        return self.trace.by_name()

    def to_arviz(self) -> Any:
        """The hyperparameters' draws and the sampler's statistics, for ArviZ."""
        return self.trace.to_arviz()

    def plot_trace(self, names: Any = None) -> np.ndarray:
        """Draw the chains of all the hyperparameters, or of `names`, and return the Axes, (hyperparameters, 2)."""
        return plots.trace_plot(self.trace, names)

    def plot_pairs(self, names: Any = None) -> np.ndarray:
        """Draw the hyperparameters against each other, with any divergences marked, and return the grid of Axes."""
        return plots.pair_plot(self.trace, names)


class SampledPosterior(Chains, Posterior):
    """A `Posterior` whose bands are quantiles of the mixture over draws of the hyperparameters.

    `hyperparameters` are the best kernel's posterior medians.
    """

    # What `to_arviz` needs beside the draws. `sample` sets them, and neither is saved.
    _data: Sequence[Data] | None = None
    _priors: Sequence[Prior] = ()

    def __init__(self, estimate: Estimate, sampling: Sampling) -> None:
        super().__init__(estimate)
        self.sampling, self.trace = sampling, sampling.trace

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_priors": ()}  # a user's kernel may hold closures, which cannot be pickled

    @cached_property
    def empirical(self) -> Posterior:
        """The best kernel alone, at its empirical-Bayes hyperparameters."""
        return Posterior(self.sampling.empirical)

    def to_arviz(self, data: Data | Sequence[Data] | None = None, *, samples: int | None = None) -> Any:
        """The draws for ArviZ, with the impulse response, the gain, predictive draws and a pointwise log likelihood.

        Args:
            data: The training data, which a loaded model needs for the groups that are over time.
            samples: How many of its first samples those groups cover. By default 10,000, shared among the outputs.
        """
        from gpsysid.sampling.inference_data import export

        return export(self._ensemble, self.trace, self._data if data is None else data, self._priors, samples)

    def plot_bands(
        self, ax: Any = None, *, response: str = "impulse", length: int | None = None, level: float = 0.95
    ) -> Any:
        """Draw the full-Bayes band of the "impulse" or "step" response against the empirical-Bayes one."""
        if response not in ("impulse", "step"):
            raise OptionError(f'response must be "impulse" or "step"; got {response!r}.')
        length = self._length(length)
        full, empirical = (getattr(one, response)(length).curves(level) for one in (self, self.empirical))
        return plots.band_plot(full, empirical, ax)

    def to_dict(self) -> dict[str, Any]:
        """As for any posterior, with `diagnostics` by hyperparameter."""
        return super().to_dict() | {"diagnostics": plain(self.diagnostics.to_dict("index"))}
