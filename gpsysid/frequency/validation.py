"""A model's score on a measured frequency response."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from gpsysid.frequency.data import FrequencyData
from gpsysid.frequency.estimate import FrequencyEstimate, parts
from gpsysid.posterior.responses import FrequencyResponse
from gpsysid.posterior.spread import _plain
from gpsysid.posterior.summary import plain


@dataclass(frozen=True, eq=False)
class FrequencyValidation:
    """Each score is a float, or (outputs, inputs) for several channels.

    Attributes:
        fit: 100 (1 − ‖measured − model‖ / ‖measured − its mean‖).
        rmse: The root-mean-square distance in the complex plane.
        coverage: The share of real and imaginary parts inside the 95 % band, noise included. The noise is the
            data's `std`, or else the fit's at the nearest frequencies; NaN if there is neither.
        response: The model's at the data's frequencies.
    """

    fit: float | np.ndarray
    rmse: float | np.ndarray
    coverage: float | np.ndarray
    response: FrequencyResponse = field(repr=False)
    data: FrequencyData = field(repr=False)

    @classmethod
    def of(cls, estimate: FrequencyEstimate, response: FrequencyResponse, data: FrequencyData) -> FrequencyValidation:
        measured, noise = np.ma.masked_invalid(data.response), data.std
        errors = measured - response.mean.reshape(measured.shape)
        if noise is None:
            each = [
                [np.interp(data.omega, *one) if one.size else np.full(len(data), np.nan) for one in equation.noise]
                for equation in estimate.equations
            ]
            noise = np.moveaxis(np.array(each), -1, 0)
        scores = parts(errors.filled(np.nan)) / np.hypot(response.spread.std, noise[..., None] / np.sqrt(2))
        inside = (np.abs(np.ma.masked_invalid(scores)) < NormalDist().inv_cdf(0.975)).mean(axis=(0, 3))
        rmse, size = (np.ma.sqrt((np.abs(one) ** 2).mean(axis=0)) for one in (errors, measured - measured.mean(axis=0)))
        fit, error, coverage = (_plain(one.filled(np.nan)) for one in (100 * (1 - rmse / size), rmse, inside))
        return cls(fit, error, coverage, response, data)

    def to_dict(self) -> dict[str, Any]:
        """The scores as plain values that `json.dumps` takes."""
        return plain({"points": len(self.data), "fit": self.fit, "rmse": self.rmse, "coverage": self.coverage})

    def __repr__(self) -> str:
        names = [f"{u} → {y}" for y in self.data.outputs for u in self.data.inputs]
        rows = zip(names, *map(np.ravel, (self.fit, self.rmse, self.coverage)), strict=True)
        lines = [
            f"  {name}: fit {fit:.1f} %, RMSE {rmse:.4g}, {100 * share:.0f} % inside the 95 % band"
            for name, fit, rmse, share in rows
        ]
        return "\n".join([f"Validation on {len(self.data):,} frequencies", *lines])
