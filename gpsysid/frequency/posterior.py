"""`FrequencyPosterior`: what a fit by frequency returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid.arguments import choice, fraction, grid, is_number, whole_number
from gpsysid.continuous.inputs import as_lags
from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.frequency import loop, systems
from gpsysid.frequency.curves import Curve, mean_of
from gpsysid.frequency.data import FrequencyData, require_alike
from gpsysid.frequency.estimate import FrequencyEstimate
from gpsysid.frequency.modes import modes
from gpsysid.frequency.validation import FrequencyValidation
from gpsysid.limits import check_values
from gpsysid.posterior.answers import Answers
from gpsysid.posterior.ensemble import DRAWS, Ensemble
from gpsysid.posterior.margins import Margins
from gpsysid.posterior.pid import PID
from gpsysid.posterior.posterior import Posterior
from gpsysid.posterior.responses import FrequencyResponse, Labels, TimeResponse
from gpsysid.posterior.spread import Quantity
from gpsysid.posterior.summary import gain_table, plain, render
from gpsysid.sampling.posterior import Chains
from gpsysid.sampling.trace import Trace
from gpsysid.saving.save import Savable

if TYPE_CHECKING:
    import pandas as pd

#: The most samples of a response that is made unasked; and the lags of the FIR that stands for continuous time.
_LONGEST, _LAGS = 20_000, 4096


class FrequencyPosterior(Chains, Answers, Savable):
    """A response fitted by frequency, with its uncertainty, in discrete or in continuous time.

    Responses are (points, outputs, inputs), or (points,) for one input and output. Bands are those of a Gaussian with
    the average's mean and covariance. `diagnostics` and the chains' plots need a result of `sample`.

    Attributes:
        estimate: The plain arrays behind everything here.
        inputs, outputs: The signals' names.
        dt: None in continuous time.
    """

    def __init__(self, estimate: FrequencyEstimate) -> None:
        self.estimate: FrequencyEstimate = estimate
        self.inputs, self.outputs, self.dt = estimate.inputs, estimate.outputs, estimate.dt or None

    def frequency(self, omega: Any = None) -> FrequencyResponse:
        """The complex response at `omega`, in radians per time unit; by default over the band, dense at peaks."""
        estimate = self.estimate
        omega = loop.resolving(estimate, estimate.lowest, estimate.highest) if omega is None else grid(omega, "omega")
        found, size = self._transform(omega), np.abs(omega)

        def branch() -> np.ndarray:
            dense = np.union1d(size, loop.resolving(estimate, estimate.lowest, max(size.max(), estimate.highest)))
            turn = dense[:, None, None] * np.array([one.shares[0].delays for one in estimate.equations])
            phase = np.unwrap(np.angle(self._transform(dense).mean * np.exp(1j * turn)), axis=0) - turn
            return np.where(omega < 0, -1, 1)[:, None, None] * phase[np.searchsorted(dense, size)]

        signals = self.outputs, self.inputs
        return FrequencyResponse(omega, found.mean, found.draws, *signals, std=found.std, gaussian=True, branch=branch)

    def impulse(self, length: Any = None, *, times: Any = None) -> TimeResponse:
        """The impulse response: `length` coefficients in discrete time, or g at any `times` in continuous time.

        By default it lasts until the response has settled. A continuous-time direct term shows only in `step`.
        """
        axis = self._times(length, times)
        unit = "{output} per {input}" + ("" if self.dt else "·time")
        return TimeResponse(
            axis, self._transient(axis).spread(), Labels("Impulse response", unit, self.outputs, self.inputs)
        )

    def step(self, length: Any = None, *, times: Any = None) -> TimeResponse:
        """The response to a unit step in each input at time 0, on the axis of `impulse`."""
        axis, labels = (
            self._times(length, times),
            Labels("Step response", "{output} per {input}", self.outputs, self.inputs),
        )
        return TimeResponse(axis, self._transient(axis, step=True).spread(), labels)

    def draw(self, n: int, seed: int | None = None, *, length: int | None = None, times: Any = None) -> np.ndarray:
        """`n` impulse responses from the posterior, on `impulse`'s axis: (n, time[, outputs, inputs])."""
        n, axis = whole_number(n, "n"), self._times(length, times)
        check_values(n * max(len(axis), 1000) * len(self.outputs) * len(self.inputs), "n or the number of times")
        draws = np.concatenate(list(self._transient(axis).draws(n, seed)), axis=1)
        return draws[..., 0, 0] if draws.shape[2:] == (1, 1) else draws

    def gain(self) -> Quantity:
        """G at frequency 0, (outputs, inputs). It is wide unless the measured response has levelled off."""
        found = Curve(self.estimate, lambda one, at: one.frequency(at, self.estimate.dt).real, np.zeros(1))
        names = self.outputs, self.inputs
        return Quantity(
            "gain", found.mean[0], lambda: next(found.draws()), std=found.std()[0], gaussian=True, names=names
        )

    def peak(self) -> Quantity:
        """The step response's value of largest magnitude."""
        return self.step().peak()

    def dead_time(self) -> Quantity:
        """The time from an input's change to the start of the response, like `gain()`."""
        if self.dt:
            return super().dead_time()
        rng, means, draws = np.random.default_rng(0), [], []
        for equation in self.estimate.equations:
            weights = [one.weight for one in equation.shares]
            delays, spreads = np.stack([(one.delays, one.delay_spreads) for one in equation.shares], axis=1)
            chosen = rng.choice(len(weights), DRAWS, p=weights)
            means.append(weights @ delays)
            draws.append(rng.normal(delays[chosen], spreads[chosen]).clip(0))
        return Quantity("dead time", np.array(means), np.stack(draws, axis=1).copy, names=(self.outputs, self.inputs))

    def modes(self, level: float = 0.95) -> pd.DataFrame:
        """The resonances within the measured band, as for any posterior."""
        if all(one.shares[0].family == "rational" for one in self.estimate.equations):
            return modes(self.estimate, fraction(level, "level", 0.95))
        return super().modes(level)

    def margins(
        self, controller: Any = 1.0, *, input: str | int | None = None, output: str | int | None = None
    ) -> Margins:
        """The margins of the loop u = C(r − y), with intervals, as for any posterior."""
        return loop.margins(self.estimate, controller, *self._channel(output, input))

    def tune_pid(
        self,
        max_sensitivity: float = 1.6,
        kind: str = "pi",
        *,
        input: str | int | None = None,
        output: str | int | None = None,
    ) -> PID:
        """PI or PID settings under a limit on the peak sensitivity, as for any posterior."""
        if not is_number(max_sensitivity, 1.01):
            raise OptionError(f"max_sensitivity must be a number above 1.01, such as 1.6; got {max_sensitivity!r}.")
        derivative = choice("kind", kind, ("pi", "pid")) == "pid"
        return loop.tuned(self.estimate, float(max_sensitivity), derivative, *self._channel(output, input))

    def validate(self, data: FrequencyData | Data, horizon: int | None = None, *, past: Any = None) -> Any:
        """Score the model on a frequency response, or in discrete time on a record as `Posterior.validate` does."""
        if not isinstance(data, FrequencyData):
            return self._in_time(data, past).validate(data, horizon, past=past)
        if horizon is not None or past is not None:
            raise OptionError("horizon and past are for a time record. Leave them out.")
        require_alike(data, self, "The data", "the model")
        return FrequencyValidation.of(self.estimate, self.frequency(data.omega), data)

    def simulate(self, u: Any, past: Any = None, *, noise: bool = False) -> TimeResponse:
        """In discrete time, the outputs for the inputs `u`, as `Posterior.simulate` gives them."""
        return self._in_time(u, past).simulate(u, past, noise=noise)

    @property
    def components(self) -> pd.DataFrame:
        """What the average is made of, heaviest first: a row for each component of each output."""
        import pandas as pd

        keys = "weight", "family", "structure", "log_evidence"
        rows = [
            {"output": name, **{key: getattr(one, key) for key in keys}, "delays": tuple(one.delays / (self.dt or 1))}
            for name, equation in zip(self.outputs, self.estimate.equations, strict=True)
            for one in equation.shares
        ]
        return pd.DataFrame(rows).sort_values("weight", ascending=False, kind="stable", ignore_index=True)

    @property
    def outliers(self) -> pd.DataFrame:
        """The points that were set aside, a row each: output and omega."""
        import pandas as pd

        pairs = zip(self.outputs, self.estimate.equations, strict=True)
        return pd.DataFrame([(name, at) for name, one in pairs for at in one.suspects], columns=["output", "omega"])

    @property
    def trace(self) -> Trace:  # type: ignore[override]
        """The chains of `sample`."""
        if self.estimate.trace is None:
            raise AttributeError("This model has no chains. They come from gs.sample.")
        return self.estimate.trace

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain values that `json.dumps` takes."""
        estimate, gains = self.estimate, gain_table(self.gain(), self.outputs, self.inputs)
        keys = "choices", "degrees_of_freedom", "log_evidence", "hyperparameters"
        equations = {
            name: {"gain": gains[name], "suspect_frequencies": one.suspects} | {key: getattr(one, key) for key in keys}
            for name, one in zip(self.outputs, estimate.equations, strict=True)
        }
        own = {"dt": self.dt, "points": estimate.points, "band": (estimate.lowest, estimate.highest)}
        names = {"inputs": self.inputs, "outputs": self.outputs, "log_evidence": self.log_evidence}
        summary = self._judged(names | own | {"equations": equations, "modes": self.modes().to_dict("records")})
        delays = np.reshape(self.dead_time().mean, (len(self.outputs), -1)).tolist()
        for part, row in zip(summary["equations"].values(), delays, strict=True):
            for name, delay in zip(self.inputs, plain(row), strict=True):
                part["dynamics"][name] = part["dynamics"][name] | {"dead_time": delay}
        return summary

    def summary(self) -> str:
        """The verdict, each gain, what was chosen, the modes, and anything suspect."""
        estimate, values = self.estimate, self.to_dict()
        base = f"dt = {self.dt:g}" if self.dt else "continuous time"
        heading = (
            f"Posterior of {', '.join(self.inputs)} → {', '.join(self.outputs)}, from {estimate.points:,} frequencies, "
            f"omega {estimate.lowest:.4g} to {estimate.highest:.4g}, {base}"
        )
        found = ", ".join(f"{one['frequency']:.5g} ({100 * one['damping']:.2g} %)" for one in values["modes"])
        text = f"Modes in cycles per time unit, with their damping: {found}." * bool(found)
        return render(values | {"stability": text}, heading)

    def __repr__(self) -> str:
        return self.summary()

    @property
    def _time_base(self) -> float:
        return self.estimate.dt

    def _transform(self, omega: np.ndarray) -> Curve:
        return Curve(self.estimate, lambda one, at: one.frequency(at, self.estimate.dt), omega)

    def _transient(self, times: np.ndarray, *, step: bool = False) -> Curve:
        return Curve(self.estimate, lambda one, at: one.transient(at, self.estimate.dt, step=step), times)

    @cached_property
    def _horizon(self) -> float:
        """The time in which each heaviest member settles, but no longer than the lowest frequency can show."""
        dt, ends = self.estimate.dt, [1 / self.estimate.highest]
        for equation in self.estimate.equations:
            member = mean_of(equation.shares[0])
            poles, residues = member.fractions
            rates = -np.log(np.abs((2 / dt + poles) / (2 / dt - poles)) + 1e-300) / dt if dt else -poles.real
            used = residues.any(axis=(0, 2))
            lasting = np.minimum(7 / rates, 10 / self.estimate.lowest * np.abs(poles / poles.real))[used]
            ends.append(member.delays.max() + dt * member.taps.shape[1] + lasting.max(initial=0.0))
        return float(max(ends))

    def _times(self, length: Any, times: Any) -> np.ndarray:
        if self.dt is None:
            if times is not None or length is not None:  # the first argument is the times, as for any such posterior
                return as_lags(length if times is None else times, "times")
            ringing = max(np.exp(one.shares[0].modes[:, 0]).max(initial=0.0) for one in self.estimate.equations)
            return np.linspace(0, self._horizon, int(np.clip(2 * ringing * self._horizon, 1000, _LONGEST)))
        if times is not None:
            raise OptionError("A discrete-time response takes length, in samples, and not times.")
        count = (
            min(math.ceil(self._horizon / self.dt - 1e-6), _LONGEST)
            if length is None
            else whole_number(length, "length")
        )
        check_values(count * len(self.outputs) * len(self.inputs), "length")
        return np.arange(count) * self.dt

    def _in_time(self, record: Any, past: Any) -> Posterior:
        """The same posterior as an FIR that lasts as long as matters for `record` and its `past`."""
        if self.dt is None:
            raise DataError(
                "A continuous-time model is scored on FrequencyData. To run it on samples, use to_control() and "
                "control.forced_response."
            )
        samples = sum(len(one) for one in (record, past) if hasattr(one, "__len__"))
        lags = min(math.ceil(2 * self._horizon / self.dt), max(samples, _LONGEST))
        return Posterior(systems.as_fir(self.estimate, self.dt, lags))

    def _sampled(self, *, held: bool = False) -> Ensemble:
        if self.dt:
            return Ensemble(systems.as_fir(self.estimate, self.dt, len(self._times(None, None))))
        return Ensemble(systems.as_fir(self.estimate, self._horizon / _LAGS, _LAGS, 0.0 if held else 0.5))

    def _whole_step(self) -> tuple[TimeResponse, np.ndarray]:
        return self.step(), np.zeros(len(self.outputs), dtype=int)

    def _step_at(self, dt: float | None, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        dt = dt or self.dt or self._horizon / 200
        if self.dt and abs(round(dt / self.dt) * self.dt / dt - 1) > 1e-3:
            raise OptionError(f"dt must be a whole multiple of the model's, {self.dt:g}; got {dt:g}.")
        count = count or math.ceil(self._horizon / dt)
        check_values(count * len(self.outputs) * len(self.inputs), "count, or raise dt")
        times = dt * np.arange(1, count + 1)
        return times, self._transient(times, step=True).mean

    def _export(
        self,
        convert: Callable[..., Any],
        order: int | str | None,
        keep_delay: bool,
        draws: int | None,
        seed: int | None,
        continuous: bool,
        pade: int,
    ) -> Any:
        """With no order, the heaviest member as it is. A reduction, or draws, go by way of the FIR."""
        rational = all(one.shares[0].family == "rational" for one in self.estimate.equations)
        own = rational and order in (None, "auto") and keep_delay and draws is None and not (continuous and self.dt)
        if not own:
            return super()._export(convert, order, keep_delay, draws, seed, continuous, pade)
        system = systems.state_space(self.estimate, whole_number(pade, "pade", 0, 20))
        return convert(system, self.estimate.dt, self.inputs, self.outputs)
