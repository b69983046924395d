"""How well a continuous-time posterior simulates a record."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpsysid.posterior.agreement import Agreement, figure_rows
from gpsysid.posterior.change import Change, combined, regress
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.summary import paragraphs, plain


class ContinuousValidation(Agreement):
    """The result of `ContinuousPosterior.validate`.

    Args:
        parts: Gives each input's part of the simulation, (N, outputs, inputs).

    Attributes:
        residuals: y − ŷ, (N, outputs), NaN where y is missing.
    """

    def __init__(
        self, y: np.ndarray, response: TimeResponse, inputs: tuple[str, ...], parts: Callable[[], np.ndarray]
    ) -> None:
        super().__init__(y, response, inputs, partial(_change, y, response, parts))
        self.residuals = y - response.spread.mean

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values that `json.dumps` takes."""
        return plain(
            {"kind": "simulation", "samples": len(self.residuals), "changed": self.changed, "outputs": self._figures()}
        )

    def plot(self, ax: Any = None, *, time_unit: str | None = None) -> Any:
        """Draw the simulation over the measurements, and return the Axes (an array of them for several outputs)."""
        return self.response.plot(ax, time_unit=time_unit)

    def __repr__(self) -> str:
        lines = [f"Validation by simulation on {len(self.residuals):,} samples"]
        for name, part in self.to_dict()["outputs"].items():
            lines += ["", f"Output {name}", *paragraphs(figure_rows(part))]
        return "\n".join(lines)


def _change(y: np.ndarray, response: TimeResponse, parts: Callable[[], np.ndarray]) -> Change:
    errors, regressors = y - response.spread.mean, np.insert(parts(), 0, 1.0, axis=2)
    fits = [regress(errors[:, k], regressors[:, k]) for k in range(y.shape[1])]
    rows, covariances = (np.array(part) for part in zip(*fits, strict=True))
    drawn = np.einsum("yit,dty->dyi", rows, response.spread.some(200) - response.spread.mean, optimize=True)
    return combined(np.einsum("yit,ty->yi", rows, np.nan_to_num(errors)), covariances, drawn, np.zeros(y.shape[1]))
