"""`Posterior`: what a fit returns, and every question that can be put to it."""

from __future__ import annotations

from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from gpsysid.arguments import fraction, grid, whole_number
from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.estimate import Equation, Estimate, Share
from gpsysid.limits import check_values
from gpsysid.posterior import dynamics, forecasts
from gpsysid.posterior.answers import Answers
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.history import as_inputs, check_data, make_record
from gpsysid.posterior.noise import spectrum
from gpsysid.posterior.regressors import regressor_coefficients
from gpsysid.posterior.responses import FrequencyResponse, Spectrum, TimeResponse
from gpsysid.posterior.spread import Quantity, check_bounded
from gpsysid.posterior.summary import gain_table, render
from gpsysid.posterior.validation import Validation, validate
from gpsysid.saving.save import Savable

if TYPE_CHECKING:
    import pandas as pd


class Posterior(Answers, Savable):
    """The fitted model y = c + g∗u + noise with its uncertainty, in the data's units.

    Responses put time or frequency first: (points, outputs, inputs), or (points,) for one input and output.

    Attributes:
        estimate: The plain arrays behind everything here.
    """

    def __init__(self, estimate: Estimate) -> None:
        self.estimate: Estimate = estimate

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble(self.estimate)

    @property
    def dt(self) -> float:
        """The time between samples."""
        return self.estimate.dt

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs' names."""
        return self.estimate.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        """The outputs' names."""
        return self.estimate.outputs

    def impulse(self, length: int | None = None, *, unit_area: bool = False) -> TimeResponse:
        """The coefficients g, which convolve with u directly, from lag 0 (earlier if a delay is negative).

        Args:
            length: Samples. By default every coefficient, and for ARX until the response has settled.
            unit_area: Divide by dt, which gives the response to a pulse of unit area.
        """
        return dynamics.transient(self._ensemble, self._length(length), step=False, unit_area=unit_area)

    def step(self, length: int | None = None) -> TimeResponse:
        """The response to a unit step in each input at time 0, without the offset."""
        return dynamics.transient(self._ensemble, self._length(length), step=True)

    def frequency(self, omega: Any = None) -> FrequencyResponse:
        """The complex response at `omega`, in radians per time unit; by default up to π/dt, dense at peaks."""
        return dynamics.frequency(self._ensemble, self._omega(omega))

    def noise_spectrum(self, omega: Any = None) -> Spectrum:
        """Each output's noise spectrum, (points, outputs). Its average from 0 to π/dt is the noise's variance."""
        return spectrum(self._ensemble, self._omega(omega, noise=True))

    def simulate(self, u: Any, past: Any = None, *, noise: bool = False, regressors: Any = None) -> TimeResponse:
        """The outputs for the inputs `u` alone, offset included, (N, outputs).

        Args:
            u: (N,) or (N, inputs), or a `Data`, whose inputs are taken.
            past: What came just before: a `Data`, an array of inputs, or "zero", "steady", "periodic" or
                "estimate" (steady at the training mean). None follows the fit's `initial`.
            noise: Whether std and bands include the noise, as they must to hold a new measurement.
            regressors: (N, k), for a model that has them. By default those of a `Data`.
        """
        regressors = u if regressors is None and isinstance(u, Data) else regressors
        record = make_record(self.estimate, as_inputs(self.estimate, u, "u"), past, regressors=regressors)
        return forecasts.simulation(self._ensemble, record, noisy=noise, measured=u.y if isinstance(u, Data) else None)

    def predict(self, data: Data, horizon: int = 1, *, past: Any = None) -> TimeResponse:
        """Each y(t) from the inputs and the outputs up to t − `horizon`, (N, outputs). Bands include the noise.

        A missing output is bridged by the model. `past` is as for `simulate`.
        """
        check_data(self.estimate, data, "data")
        horizon = whole_number(horizon, "horizon")
        record = make_record(self.estimate, data.u, past, data.y, horizon, data)
        return forecasts.prediction(self._ensemble, record, horizon, data.y)

    def validate(self, data: Data, horizon: int | None = None, *, past: Any = None) -> Validation:
        """Score the model on `data`: by simulation, or with `horizon` by prediction that many samples ahead.

        `past` is as for `simulate`. Where `data` continues another record, as after `train, test = data.split()`,
        pass `past=train`.
        """
        check_data(self.estimate, data, "data")
        return validate(self._ensemble, data, None if horizon is None else whole_number(horizon, "horizon"), past)

    def draw(self, n: int, seed: int | None = None, *, length: int | None = None) -> np.ndarray:
        """`n` impulse responses from the posterior, on `impulse(length)`'s axis: (n, time[, outputs, inputs])."""
        n, length = whole_number(n, "n"), self._length(length)
        channels = len(self.outputs) * len(self.inputs)
        check_values(n * max(length * channels, self._ensemble.mean.b.size), "n or length")
        self._ensemble.check_growth(length)
        draws = dynamics.joined(self._ensemble.sample(n, np.random.default_rng(seed)).impulse(length))
        check_bounded(draws)
        return draws[..., 0, 0] if channels == 1 else draws

    def gain(self) -> Quantity:
        """The steady-state gain, (outputs, inputs), with `.mean`, `.std` and `.interval()`."""
        return dynamics.gain(self._ensemble)

    def slope(self) -> Quantity:
        """An integrating plant's gain per unit time, like `gain()`; per unit time squared with two integrators."""
        return dynamics.slope(self._ensemble)

    def peak(self) -> Quantity:
        """The step response's value of largest magnitude. `impulse().peak()` is that of the impulse response."""
        self._ensemble.require_stable("peak")
        return self.step().peak()

    def settling_time(self, tolerance: float = 0.02) -> Quantity:
        """The time from which the step response stays within the share `tolerance` of its final value."""
        return dynamics.settling_time(self._ensemble, fraction(tolerance, "tolerance", 0.02))

    @property
    def offset(self) -> float | np.ndarray:
        """The c of y = c + g∗u, which is A(1)⁻¹κ for ARX: a float, or (outputs,) for several."""
        offset = self._ensemble.mean.level(np.zeros(len(self.inputs)))[0]
        return float(offset[0]) if len(offset) == 1 else offset

    @property
    def regressors(self) -> Quantity:
        """The coefficients of the columns that enter without dynamics, like `gain()`: (k,), or (outputs, k)."""
        return regressor_coefficients(self._ensemble)

    @property
    def unstable_share(self) -> float:
        """The share of the posterior's draws that are unstable; 0 for an FIR."""
        return self._ensemble.unstable_share

    @property
    def coefficients(self) -> pd.Series:
        """The posterior mean of every b (or g) and a, indexed by signal and lag, after the output if there are several.

        The a's are those of A(q)y = B(q)u + e with A = 1 + a₁q⁻¹ + ...
        """
        import pandas as pd

        index, signs = self._parameter_labels()
        means = np.concatenate(
            [equation.belief.mean[: -1 - len(self.estimate.regressors)] for equation in self.estimate.equations]
        )
        return pd.Series(signs * means, index=index, name="coefficient")

    @property
    def covariance(self) -> pd.DataFrame:
        """The posterior covariance of `coefficients`, with the same labels on both axes."""
        import pandas as pd

        index, signs = self._parameter_labels()
        check_values(len(index) ** 2, "the lags, or use each equation's belief.root in .estimate")
        roots = [equation.belief.root[: -1 - len(self.estimate.regressors)] for equation in self.estimate.equations]
        matrix = block_diag(*(root @ root.T for root in roots))
        matrix *= signs
        matrix *= signs[:, None]
        return pd.DataFrame(matrix, index=index, columns=index, copy=False)

    @property
    def outliers(self) -> pd.DataFrame:
        """The training samples that were set aside, a row each: output, experiment, sample from 0, and signal.

        `signal` names the output itself, or the input whose sample it was.
        """
        import pandas as pd

        rows = []
        for name, equation in zip(self.outputs, self.estimate.equations, strict=True):
            rows += [(name, *place, name) for place in equation.suspects.tolist()]
            rows += [(name, *place, self.inputs[k]) for *place, k in equation.input_suspects.tolist()]
        table = pd.DataFrame(rows, columns=["output", "experiment", "sample", "signal"])
        return table.astype({"experiment": int, "sample": int})

    @property
    def components(self) -> pd.DataFrame:
        """What the average is made of, heaviest first: a row for each component of each output."""
        import pandas as pd

        rows = []
        for name, equation in zip(self.outputs, self.estimate.equations, strict=True):
            rows += [{"output": name} | asdict(share) for share in equation.shares or [_only_share(equation)]]
        return pd.DataFrame(rows).sort_values("weight", ascending=False, kind="stable", ignore_index=True)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain values that `json.dumps` takes. An unstable model's gains are None."""
        estimate, ensemble = self.estimate, self._ensemble
        stable, integrating = ensemble.radius < 1, ensemble.integrators > 0
        gains = gain_table(self.gain(), self.outputs, self.inputs) if stable and not integrating.all() else {}
        slopes = gain_table(self.slope(), self.outputs, self.inputs) if stable and integrating.any() else {}
        equations = {
            name: {
                "choices": equation.choices,
                "gain": None if equation.integrators else gains.get(name),
                "slope": slopes.get(name) if equation.integrators else None,
                "held_out_fit": equation.held_out_fit,
                "offset": offset,
                "noise_std": np.sqrt(equation.noise_variance),
                "degrees_of_freedom": equation.degrees_of_freedom,
                "log_evidence": equation.log_evidence,
                "hyperparameters": equation.hyperparameters,
                "silent_inputs": [self.inputs[k] for k in equation.silent],
                "suspect_samples": equation.suspects,
            }
            for name, equation, offset in zip(self.outputs, estimate.equations, np.atleast_1d(self.offset), strict=True)
        }
        summary = {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "dt": self.dt,
            "samples": estimate.samples,
            "log_evidence": self.log_evidence,
            "equations": equations,
            "stable": ensemble.radius < 1,
            "spectral_radius": ensemble.radius,
            "unstable_share": ensemble.unstable_share,
            "stability": ensemble.describe(),
        }
        return self._judged(summary)

    def summary(self) -> str:
        """The verdict; each gain with its dead time and time constant; what was chosen; and anything suspect."""
        samples = self.estimate.samples
        records = f" in {len(samples)} records" if len(samples) > 1 else ""
        signals = f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"
        return render(
            self.to_dict(), f"Posterior of {signals}, from {sum(samples):,} samples{records}, dt = {self.dt:g}"
        )

    def __repr__(self) -> str:
        return self.summary()

    @property
    def _time_base(self) -> float:
        return self.dt

    def _sampled(self, *, held: bool = False) -> Ensemble:
        return self._ensemble

    def _static(self) -> Quantity:
        return dynamics.static(self._ensemble)

    def _whole_step(self) -> tuple[TimeResponse, np.ndarray]:
        return dynamics.whole_step(self._ensemble), self._ensemble.integrators

    def _step_at(self, dt: float | None, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        self._ensemble.require_causal("step-response coefficients")
        every = 1 if dt is None else round(dt / self.dt)
        if dt is not None and abs(every * self.dt / dt - 1) > 1e-3:
            raise OptionError(f"dt must be a whole multiple of the model's, {self.dt:g}; got {dt:g}.")
        step = self.step(every * (count or -(-self._ensemble.length // every)) + 1)
        return step.time[every::every], step.spread.mean[every::every]

    def _length(self, length: int | None) -> int:
        return self._ensemble.length if length is None else whole_number(length, "length")

    def _omega(self, omega: Any, *, noise: bool = False) -> np.ndarray:
        return dynamics.default_omega(self._ensemble, noise) if omega is None else grid(omega, "omega")

    def _parameter_labels(self) -> tuple[pd.MultiIndex, np.ndarray]:
        """The coefficients' index, and the signs that turn the regression's θ into a's and b's."""
        import pandas as pd

        names = {"input": self.inputs, "output": self.outputs}
        labels, signs = [], []
        for output, equation in zip(self.outputs, self.estimate.equations, strict=True):
            for term in equation.terms:
                labels += [(output, names[term.kind][term.channel], lag) for lag in range(term.first, term.stop)]
                signs += [1.0 if term.kind == "input" else -1.0] * term.count
        index = pd.MultiIndex.from_tuples(labels, names=["output", "signal", "lag"])
        return index if len(self.outputs) > 1 else index.droplevel("output"), np.array(signs)


def _only_share(equation: Equation) -> Share:
    """The row of `components` for an equation that lists none."""
    family = "arx" if equation.terms[-1].kind == "output" else "kernel"
    delays, choices = tuple(term.first for term in equation.terms if term.kind == "input"), equation.choices
    return Share(
        1.0, family, choices.get("kernel", ""), choices.get("noise", ""), delays, equation.log_evidence, np.nan
    )
