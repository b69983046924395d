"""Process models and dead times: the few numbers that describe a step response, with their intervals."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpsysid import export
from gpsysid.errors import DataError, OptionError
from gpsysid.posterior import forms
from gpsysid.posterior.projection import SIGNIFICANT, Projection, curves, jump, project
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.spread import Quantity

KINDS = ("auto", "fopdt", "sopdt", "integrating")

#: A model that misses the step response by more than this share, and by more than its band, says little.
_POOR_FIT = 0.1

#: So few points from the onset on fit any start, and say no more than which sample is the first.
_FEWEST_POINTS = 3


class ProcessModel:
    """A continuous-time model with dead time, fitted to the step response of one output to one input.

    "fopdt" is K e^(−Ls) / (τs + 1). "sopdt" is K e^(−Ls) / (s²/ω² + 2ζs/ω + 1). "integrating" is
    K e^(−Ls) / (s (τs + 1)), with s² for a plant that has two integrators. Each parameter is a `Quantity` in the
    data's units. Its draws are the same fit to the posterior's draws, so where the form does not fit, the intervals
    hold the best model of that form and no more.

    Attributes:
        kind: "fopdt", "sopdt" or "integrating".
        gain: K; for an integrating plant, per unit time.
        dead_time: L.
        time_constant: τ: the slowest, or that of the envelope of an oscillation.
        second_time_constant, natural_frequency, damping: Only "sopdt" has these: the faster τ, ω in radians per time
            unit, and ζ.
        misfit: The largest error in the step response, as a share of that response's largest value.
        within_uncertainty: Whether the posterior's uncertainty explains that error.
    """

    def __init__(
        self,
        kind: str,
        fitted: Projection,
        integrators: int,
        step: tuple[np.ndarray, np.ndarray],
        names: tuple[str, str],
    ) -> None:
        self.kind, self.within_uncertainty = kind, fitted.within_uncertainty
        self.output, self.input = names
        self._fitted, self._integrators = fitted, integrators
        curve, tick = fitted.curve, fitted.curve.tick
        self.gain = self._quantity("gain", lambda theta: theta[:, 0] * curve.size / tick**integrators)
        self.dead_time = self._quantity("dead time", lambda theta: _dead_time(fitted, theta))
        if kind == "sopdt":
            self.time_constant = self._quantity("time constant", lambda theta: tick * _lags(theta)[0])
            self.second_time_constant = self._quantity("second time constant", lambda theta: tick * _lags(theta)[1])
            self.natural_frequency = self._quantity("natural frequency", lambda x: (x[:, 2] * x[:, 3]) ** -0.5 / tick)
            self.damping = self._quantity("damping", lambda theta: np.sqrt(theta[:, 2] / theta[:, 3]) / 2)
        else:
            self.time_constant = self._quantity("time constant", lambda theta: tick * theta[:, 2])
        time, mean = step
        self.misfit = float(np.abs(self.step(time) - mean).max() / np.abs(mean).max())

    @property
    def adequate(self) -> bool:
        """Whether the misfit is within the uncertainty, or within a tenth."""
        return self.within_uncertainty or self.misfit <= _POOR_FIT

    def step(self, time: Any) -> np.ndarray:
        """The model's response to a unit step at `time`, (points,), with its dead time exact."""
        curve, theta = self._fitted.curve, self._fitted.theta.copy()
        theta[1] = float(self.dead_time) / curve.tick
        return curve.size * self._fitted.form(np.ravel(time) / curve.tick, theta[None])[0]

    def to_control(self, *, pade: int = export.PADE) -> Any:
        """A continuous-time `control.TransferFunction`.

        python-control has no dead time, so a Padé approximation of the order `pade` stands for it; 0 leaves it out.
        """
        import control

        own = self._fitted.theta[2:] * self._fitted.curve.tick
        denominator = np.r_[np.cumprod(own)[::-1], 1.0, np.zeros(self._integrators)]
        top, bottom = export.pade_polynomials(float(self.dead_time), pade)
        labels = export.control_labels([self.input], [self.output])
        return control.tf(float(self.gain) * top, np.polymul(denominator, bottom), 0, **labels)

    def __repr__(self) -> str:
        integrating = "K e^(-Ls) / (s" + "²" * (self._integrators > 1) + " (τs + 1))"
        form = {"fopdt": "K e^(-Ls) / (τs + 1)", "sopdt": "K e^(-Ls) / (s²/ω² + 2ζs/ω + 1)"}.get(self.kind, integrating)
        lines = [f"  {value}" for value in vars(self).values() if isinstance(value, Quantity)]
        verdict = "within" if self.within_uncertainty else "more than"
        misfit = f"This form is off the step response by at most {100 * self.misfit:.2g} %: {verdict} its uncertainty."
        return "\n".join([f"{self.input} → {self.output} as {self.kind}, {form}", *lines, misfit])

    def _quantity(self, name: str, value: Callable[[np.ndarray], np.ndarray]) -> Quantity:
        return Quantity(name, value(self._fitted.theta[None])[0], lambda: value(self._fitted.draws))


def _dead_time(fitted: Projection, theta: np.ndarray) -> np.ndarray:
    """In time units, (batch,), for the parameters `theta`."""
    curve, delay = fitted.curve, theta[:, 1]
    if curve.sampled:  # a jump between two samples could be anywhere there, and counts from the earlier
        sudden = fitted.form.unit(np.floor(delay)[:, None] + 1, theta)[:, 0] > 0.98
        delay = np.where(sudden, np.floor(delay), delay)
        delay = np.where(np.abs(delay - delay.round()) < 0.005, delay.round(), delay)  # the search's tolerance
    # A response within the input's own sample fits a dead time of down to −1 sample, which counts as none.
    return curve.tick * (delay if curve.earliest < -1.5 else np.maximum(delay, 0.0))


def _lags(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """−1 over the real parts of the second-order form's poles, slowest first."""
    total, ratio = theta[:, 2], theta[:, 3]
    slowest = np.where(total > 4 * ratio, total / 2 * (1 + np.sqrt(np.maximum(1 - 4 * ratio / total, 0))), 2 * ratio)
    return slowest, np.where(total > 4 * ratio, total * ratio / slowest, slowest)


class Processes:
    """The process models of every channel of the `step` response, each fitted when first asked for.

    `dt` is 0 in continuous time. Each output has its number of `integrators`, and `rounded`: its low-order weight.
    """

    def __init__(self, step: TimeResponse, dt: float, integrators: np.ndarray, rounded: np.ndarray) -> None:
        self._step, self._integrators, self._curves = step, integrators, curves(step, dt, rounded)
        self._names = step.labels.outputs, step.labels.inputs
        self._fits: dict[tuple[str, int, int], Projection] = {}

    def responds(self, row: int, column: int) -> bool:
        """Whether the step response's band leaves zero anywhere."""
        return self._curves[row][column] is not None

    def model(self, kind: str | None, row: int, column: int) -> ProcessModel:
        """The model of that `kind`, or with None of the simplest kind that no other fits clearly better."""
        output, source, count = self._names[0][row], self._names[1][column], int(self._integrators[row])
        if not self.responds(row, column):
            raise DataError(
                f"The step response of {output} to {source} cannot be told from zero, so it has no process model. "
                "Repeat the experiment with a larger or longer input."
            )
        if count and kind not in (None, "integrating"):
            raise OptionError(f'{output} integrates, so no {kind} model describes it. Use kind="integrating".')
        kind = kind or self._best(row, column)
        step = self._step.time, self._step.spread.mean[:, row, column]
        integrators = max(count, 1) * (kind == "integrating")
        return ProcessModel(kind, self._fit(kind, row, column), integrators, step, (output, source))

    def dynamics(self, row: int, column: int) -> dict[str, float | None]:
        """A channel's dead time and slowest time constant, for a summary; None where the response shows none."""
        if not self.responds(row, column):
            return dict.fromkeys(("dead_time", "time_constant"))
        model, delays = self.model(None, row, column), np.reshape(self.dead_time.mean, self._step.spread.mean.shape[1:])
        # Less than a hundredth of a sample is the search's tolerance.
        least = 0.01 * self._fit(model.kind, row, column).curve.tick
        delay, lag = (round(float(time) / least) * least for time in (delays[row, column], model.time_constant))
        return {"dead_time": delay, "time_constant": lag if model.adequate else None}

    @cached_property
    def dead_time(self) -> Quantity:
        """(outputs, inputs); NaN where there is no response."""
        shape = self._step.spread.mean.shape[1:]
        fits = {place: self._onset(*place) for place in np.ndindex(shape) if self.responds(*place)}

        def table(parameters: Callable[[Projection], np.ndarray]) -> np.ndarray:
            found = {place: _dead_time(one, parameters(one)) for place, one in fits.items()}
            values = np.full((max(map(len, found.values()), default=1), *shape), np.nan)
            for (row, column), times in found.items():
                values[:, row, column] = times
            return values

        mean = table(lambda one: one.theta[None])[0]
        return Quantity("dead time", mean, lambda: table(lambda one: one.draws), names=self._names)

    def _fit(self, kind: str, row: int, column: int) -> Projection:
        if (kind, row, column) not in self._fits:
            integrating = forms.INTEGRATING[max(int(self._integrators[row]), 1)]
            form = {"fopdt": forms.FIRST_ORDER, "sopdt": forms.SECOND_ORDER, "integrating": integrating}[kind]
            curve = self._curves[row][column]
            assert curve is not None
            self._fits[kind, row, column] = project(form, curve)
        return self._fits[kind, row, column]

    def _best(self, row: int, column: int) -> str:
        if self._integrators[row]:
            return "integrating"
        # Only a response that is still climbing at its end can be taken for an integrator's.
        time, mean = self._step.time, self._step.spread.mean[:, row, column]
        climbing = abs(mean[-1] - np.interp(0.75 * time[-1], time, mean)) > 0.15 * np.abs(mean).max()
        penalties = {"fopdt": 0.0, "sopdt": SIGNIFICANT} | ({"integrating": -SIGNIFICANT} if climbing else {})
        return min(penalties, key=lambda kind: self._fit(kind, row, column).cost + penalties[kind])

    def _onset(self, row: int, column: int) -> Projection:
        """The process model if it fits. Else a rise of any order on as much of the start as it fits, or a jump."""
        fitted = self._fit(self._best(row, column), row, column)
        curve = fitted.curve
        points = len(curve.times) - curve.onset
        if fitted.form is forms.SECOND_ORDER:  # a higher order starts earlier than the second that mimics it
            other = project(forms.ONSET, curve)
            fitted = other if other.cost < fitted.cost and other.theta[1] < fitted.theta[1] else fitted
        while not fitted.within_uncertainty:
            points = points * 3 // 5
            if points <= _FEWEST_POINTS:
                return jump(curve)
            fitted = project(forms.ONSET, curve.until(curve.onset + points))
        return fitted
