"""Tuning against a known impulse response, for studies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpsysid.arguments import is_number
from gpsysid.errors import OptionError
from gpsysid.inference import criteria
from gpsysid.model.objective import Criterion
from gpsysid.model.regression import Regression


@dataclass(frozen=True, eq=False)
class Oracle:
    """A criterion for studies: the squared error of the estimate against a known impulse response.

    Args:
        response: The true coefficients from lag 0, (time,) or (time, outputs, inputs).
        noise_variance: With the true variance of white output noise, the criterion is the error's mean over that
            noise, the trace of (21). Without it, it is the error on the record at hand.
    """

    response: Any
    noise_variance: float | None = None

    def __post_init__(self) -> None:
        response, variance = np.array(self.response, dtype=float), self.noise_variance
        if response.ndim not in (1, 3) or not np.isfinite(response).all():
            raise OptionError(
                "Oracle takes the true impulse response as finite numbers, (time,) or (time, outputs, inputs)."
            )
        if variance is not None and not (is_number(variance) and variance >= 0):
            raise OptionError(f"The true noise variance must be a finite number, 0 or more; got {variance!r}.")
        object.__setattr__(self, "response", response)

    def coefficients(self, regression: Regression, device: torch.device) -> Tensor:
        """The true response, laid out as θ is."""
        shape = (len(regression.signals.outputs), len(regression.signals.inputs))
        response = self.response[:, None, None] if self.response.ndim == 1 else self.response
        if response.shape[1:] != shape:
            raise OptionError(
                f"The oracle's response must have shape (time, {shape[0]}, {shape[1]}): time, outputs, inputs."
            )
        parts = []
        for k, term in enumerate(regression.terms):
            lags = term.first + regression.knots(k)
            known = (lags >= 0) & (lags < len(response))
            parts.append(np.where(known, response[lags * known, regression.output, term.channel], 0.0))
        return torch.from_numpy(np.concatenate(parts)).to(device)

    def criterion(self, regression: Regression, device: torch.device) -> Criterion:
        truth = self.coefficients(regression, device)
        if self.noise_variance is None:
            return criteria.oracle(truth)
        return criteria.expected_error(truth, float(self.noise_variance))
