"""How closely a simulation or prediction follows the measurements, in discrete or in continuous time."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpsysid.posterior.change import Change
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.spread import Quantity
from gpsysid.posterior.summary import gain_table, interval_text

LEVEL = 0.95


def fit_percent(y: np.ndarray, modelled: np.ndarray) -> np.ndarray:
    """100 (1 − ‖y − ŷ‖ / ‖y − mean y‖) for each column, over the samples that are not NaN; NaN if y is constant."""
    fits = np.full(y.shape[1], np.nan)
    for k, (measured, error) in enumerate(zip(y.T, (y - modelled).T, strict=True)):
        seen = ~np.isnan(measured)
        if seen.any() and np.ptp(measured[seen]) > 0:
            fits[k] = 100 * (1 - np.linalg.norm(error[seen]) / np.linalg.norm(measured[seen] - measured[seen].mean()))
    return fits


class Agreement:
    """The figures that every validation has: floats for one output, otherwise arrays with one an output.

    Attributes:
        response: What was scored against the `measured` outputs, (N, outputs). Its band includes the noise.
    """

    def __init__(
        self, measured: np.ndarray, response: TimeResponse, inputs: tuple[str, ...], change: Callable[[], Change]
    ) -> None:
        self._measured, self.response, self._inputs, self._find_change = measured, response, inputs, change

    @property
    def fit(self) -> float | np.ndarray:
        """100 (1 − ‖y − ŷ‖ / ‖y − mean y‖): 100 is perfect, and 0 is no better than the mean."""
        return _per_output(fit_percent(self._measured, self.response.spread.mean))

    @property
    def rmse(self) -> float | np.ndarray:
        """The root-mean-square error, in the output's unit."""
        return _per_output(np.sqrt(self._average(np.square(self._measured - self.response.spread.mean))))

    @property
    def coverage(self) -> float | np.ndarray:
        """The share of the measurements inside the 95 % band, from 0 to 1."""
        lower, upper = self.response.spread.interval(LEVEL)
        return _per_output(self._average((lower <= self._measured) & (self._measured <= upper)))

    @property
    def fit_without_shift(self) -> float | np.ndarray:
        """`fit` once the error's mean is taken out: how well the model follows the moves."""
        modelled = self.response.spread.mean
        return _per_output(fit_percent(self._measured, modelled + self._average(self._measured - modelled)))

    @property
    def shift(self) -> Quantity:
        """How far each output's level has moved at the training inputs' mean; per time unit where it integrates."""
        return self._change.quantity("shift", 0, (self.response.labels.outputs, ()))

    @property
    def gain_change(self) -> Quantity:
        """The relative change of each channel's gain, (outputs, inputs): 0.4 is 40 % more than the model's."""
        return self._change.quantity("change of gain", slice(1, None), (self.response.labels.outputs, self._inputs))

    @property
    def changed(self) -> bool:
        """Whether a shift or a change of gain is more than noise and the model's uncertainty give once in 100 times."""
        return bool(self._change.significant.any())

    @cached_property
    def _change(self) -> Change:
        return self._find_change()

    def _figures(self) -> dict[str, dict[str, Any]]:
        outputs, found = self.response.labels.outputs, self._change.significant
        keys = ("fit", "fit_without_shift", "rmse", "coverage")
        columns = {key: np.atleast_1d(getattr(self, key)) for key in keys}
        shifts, gains = gain_table(self.shift, outputs, [""]), gain_table(self.gain_change, outputs, self._inputs)
        return {
            name: {key: column[k] for key, column in columns.items()}
            | {"shift": shifts[name][""], "gain_change": gains[name], "shifted": found[k, 0]}
            | {"changed_gains": [source for source, moved in zip(self._inputs, found[k, 1:], strict=True) if moved]}
            for k, name in enumerate(outputs)
        }

    def _average(self, values: np.ndarray) -> np.ndarray:
        seen = ~np.isnan(self._measured)
        return np.where(seen, values, 0).sum(axis=0) / np.where(seen.any(axis=0), seen.sum(axis=0), np.nan)


def _per_output(values: np.ndarray) -> float | np.ndarray:
    return float(values[0]) if len(values) == 1 else values


def percent(value: float | None) -> str:
    """A fit or a coverage in words."""
    return "undefined (the output is constant or missing)" if value is None or np.isnan(value) else f"{value:.1f} %"


def figure_rows(part: dict[str, Any]) -> list[tuple[str, str]]:
    """(topic, text) for one output's part of a validation's `to_dict()`."""
    rows = [("fit", percent(part["fit"]))]
    if part["rmse"] is None:
        return rows
    if part["shifted"] and part["fit"] is not None:
        rows.append(("fit without the shift", percent(part["fit_without_shift"])))
    rows += [("rms error", f"{part['rmse']:.4g}"), ("inside the 95 % band", percent(100 * part["coverage"]))]
    if part["shift"]["mean"] is not None:
        rows.append(("shift", interval_text(part["shift"]) + ": more than chance" * part["shifted"]))
        for name, change in part["gain_change"].items():
            text = interval_text(change, 100, " %") if change["std"] < 1 else "not shown by this record"
            rows.append((f"change of gain from {name}", text + ": more than chance" * (name in part["changed_gains"])))
    return rows
