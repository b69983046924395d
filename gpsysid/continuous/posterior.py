"""`ContinuousPosterior`: what `fit_continuous` returns. It holds plain arrays and needs no torch."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gpsysid.arguments import grid, same_order, whole_number
from gpsysid.continuous.discretized import discretized, sampling_time
from gpsysid.continuous.ensemble import Ensemble, Functional, OnsetSpread
from gpsysid.continuous.estimate import ContinuousEstimate
from gpsysid.continuous.inputs import Impulse, as_lags, as_start, as_times, parse_inputs, steady
from gpsysid.continuous.mesh import Mesh
from gpsysid.continuous.validation import ContinuousValidation
from gpsysid.data import as_signal
from gpsysid.errors import DataError, UnstableError
from gpsysid.limits import check_values
from gpsysid.posterior import ensemble as discrete
from gpsysid.posterior.answers import Answers
from gpsysid.posterior.grids import plot_frequencies
from gpsysid.posterior.responses import FrequencyResponse, Labels, TimeResponse
from gpsysid.posterior.spread import Quantity
from gpsysid.posterior.summary import gain_table, plain, render
from gpsysid.sampling.posterior import Chains
from gpsysid.saving.save import Savable


class ContinuousPosterior(Answers, Savable):
    """The fitted model y(t) = c + ∫ u(t − s) g(s) ds + noise with its uncertainty, in the data's units.

    g includes any dead time. Responses are (points, outputs, inputs), or (points,) for one input and output.

    Attributes:
        estimate: The plain arrays behind everything here.
        inputs, outputs: The signals' names.
    """

    def __init__(self, estimate: ContinuousEstimate) -> None:
        self.estimate: ContinuousEstimate = estimate
        self.inputs, self.outputs = estimate.inputs, estimate.outputs
        self._ensemble = Ensemble(estimate)
        self._discretized: dict[bool, discrete.Ensemble] = {}

    def impulse(self, times: Any = None) -> TimeResponse:
        """g at any `times` since an impulse of unit area; by default on a grid that lasts until it has settled."""
        times, ensemble = self._lags(times), self._ensemble
        values = Functional(ensemble, _values, times)
        spread = OnsetSpread(values, lambda: ensemble.slack(times), ensemble.gaussian, ensemble.undecided(times))
        return TimeResponse(times, spread, self._labels("Impulse response", "{output} per {input}·time"))

    def step(self, times: Any = None) -> TimeResponse:
        """The response to a unit step in each input at time 0, without the offset: the integral of g up to `times`."""
        times = self._lags(times)
        spread = Functional(self._ensemble, _integrals, times).spread()
        return TimeResponse(times, spread, self._labels("Step response", "{output} per {input}"))

    def frequency(self, omega: Any = None) -> FrequencyResponse:
        """The complex response at `omega`, in radians per time unit; by default up to π over the samples' spacing."""
        self._require_decay("frequency response")
        lowest = 0.1 / self._grid[-1]
        omega = self._default_omega(lowest) if omega is None else grid(omega, "omega")
        found = Functional(self._ensemble, _transforms, omega)

        def branch() -> np.ndarray:
            # Without the dead time, the phase turns slowly enough to unwrap on a logarithmic grid.
            size = np.abs(omega)
            dense = np.union1d(size, np.geomspace(lowest / 10, max(size.max(), lowest), 1000))
            delays = np.reshape(self.delay, (len(self.outputs), len(self.inputs)))
            turned = Functional(self._ensemble, _transforms, dense).mean * np.exp(1j * dense[:, None, None] * delays)
            phase = np.unwrap(np.angle(turned), axis=0)[np.searchsorted(dense, size)] - size[:, None, None] * delays
            return np.where(omega < 0, -1, 1)[:, None, None] * phase

        signals, gaussian = (self.outputs, self.inputs), self._ensemble.gaussian
        return FrequencyResponse(
            omega, found.mean, found.draws, *signals, std=found.std, gaussian=gaussian, branch=branch
        )

    def simulate(
        self, t: Any, *, input: Any, start: float | None = None, hold: str | None = None, noise: bool = False
    ) -> TimeResponse:
        """The outputs at the times `t` for a new input, offset included, (N, outputs).

        Args:
            input: As for `fit_continuous`. Before `start` it is zero or steady, as in the fit.
            start, hold: The fit's by default.
            noise: Whether std and bands include the noise, as they must to hold a new measurement.
        """
        return self._simulation(as_times(t, "t"), input, start, hold, noise, None)[0]

    def validate(
        self, t: Any, y: Any, *, input: Any, start: float | None = None, hold: str | None = None
    ) -> ContinuousValidation:
        """Score the simulation of a record. To score its later part alone, pass those samples and the whole input."""
        times, values = as_times(t, "t"), as_signal(y, "y", missing=True)
        if values.shape != (len(times), len(self.outputs)) or np.isnan(values).all(0).any():
            raise DataError(
                f"y has shape {values.shape}; it must be {(len(times), len(self.outputs))}, a row for each time and a "
                "column for each output, and no output may be missing throughout."
            )
        same_order(list(getattr(y, "columns", ())), self.outputs, "y")
        order = np.argsort(times, kind="stable")
        response, parts = self._simulation(times[order], input, start, hold, True, values[order])
        return ContinuousValidation(values[order], response, self.inputs, lambda: parts.mean)

    def draw(self, n: int, seed: int | None = None, *, times: Any = None) -> np.ndarray:
        """`n` impulse responses from the posterior, on `impulse(times)`'s axis: (n, time[, outputs, inputs])."""
        n, times, rng = whole_number(n, "n"), self._lags(times), np.random.default_rng(seed)
        nodes = sum(len(mesh) for meshes in self._ensemble.meshes for mesh in meshes)
        check_values(n * max(len(times) * len(self.outputs) * len(self.inputs), nodes), "n or the number of times")
        draws = np.concatenate(list(Functional(self._ensemble, _values, times).draws(self._ensemble.sample(n, rng))), 1)
        draws += self._ensemble.slack(times) * rng.standard_normal(draws.shape)
        return draws[..., 0, 0] if draws.shape[2:] == (1, 1) else draws

    def gain(self) -> Quantity:
        """The integral of g, (outputs, inputs), with `.mean`, `.std` and `.interval()`: in perfusion, the volume."""
        self._require_decay("gain")
        found = Functional(self._ensemble, _integrals, np.array([np.inf]))
        known: dict[str, Any] = {
            "std": found.std()[0],
            "gaussian": self._ensemble.gaussian,
            "names": (self.outputs, self.inputs),
        }
        return Quantity("gain", found.mean[0], lambda: next(found.draws()), **known)

    def peak(self) -> Quantity:
        """The step response's value of largest magnitude. `impulse().peak()` is that of g: in perfusion, the flow."""
        return self.step().peak()

    @property
    def delay(self) -> float | np.ndarray:
        """The most probable dead time: a float, or (outputs, inputs) for several."""
        delays = np.array([equation.components[0].delays for equation in self.estimate.equations])
        return delays.item() if delays.size == 1 else delays

    @property
    def offset(self) -> float | np.ndarray:
        """The c of y = c + g∗u: a float, or (outputs,) for several."""

        def at_zero(k: int, mesh: Mesh, delay: float, points: np.ndarray) -> np.ndarray:
            return -self.estimate.levels[k] * mesh.integrals(points)

        offset = Functional(self._ensemble, at_zero, np.array([np.inf]), summed=True).mean[0]
        return offset.item() if len(offset) == 1 else offset

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain values that `json.dumps` takes. A response that does not decay has None for its gain."""
        gains = gain_table(self.gain(), self.outputs, self.inputs) if self._decays else {}
        equations = {
            name: {
                "choices": equation.choices,
                "gain": gains.get(name),
                "delay": dict(zip(self.inputs, equation.components[0].delays, strict=True)),
                "offset": offset,
                "noise_std": np.sqrt(equation.noise_variance),
                "degrees_of_freedom": equation.degrees_of_freedom,
                "log_evidence": equation.log_evidence,
                "hyperparameters": equation.hyperparameters,
                "accuracy": equation.accuracy,
            }
            for name, equation, offset in zip(
                self.outputs, self.estimate.equations, np.atleast_1d(self.offset), strict=True
            )
        }
        summary = {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "samples": [self.estimate.samples],
            "log_evidence": self.log_evidence,
            "equations": equations,
        }
        return self._judged(summary)

    def summary(self) -> str:
        """The verdict; each gain with its dead time and time constant; what was chosen; and anything suspect."""
        signals = f"{', '.join(self.inputs)} → {', '.join(self.outputs)}"
        return render(self.to_dict(), f"Continuous-time posterior of {signals}, from {self.estimate.samples:,} samples")

    def __repr__(self) -> str:
        return self.summary()

    @property
    def _time_base(self) -> float:
        return 0.0

    def _sampled(self, *, held: bool = False) -> discrete.Ensemble:
        self._require_decay("modes, margins or state-space form")
        if held not in self._discretized:
            dt, lags = sampling_time(self.estimate, self._grid[-1])
            # Lag k holds g's integral from k − ½ to k + ½ samples, which adds none of a hold's delay.
            step = self.step((np.arange(lags + 1) + (0.0 if held else 0.5)) * dt)
            self._discretized[held] = discrete.Ensemble(discretized(self.estimate, step, dt))
        return self._discretized[held]

    def _whole_step(self) -> tuple[TimeResponse, np.ndarray]:
        # The grid's nodes pile up around each dead time, closer than they say anything new.
        times = self._grid[np.unique(np.round(self._grid / self._grid[-1], 4), return_index=True)[1]]
        return self.step(times), np.zeros(len(self.outputs), dtype=int)

    def _step_at(self, dt: float | None, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        dt = dt or self.estimate.spacing
        count = count or int(np.ceil(self._grid[-1] / dt))
        check_values(count * len(self.outputs) * len(self.inputs), "count, or raise dt")
        step = self.step(dt * np.arange(1, count + 1))
        return step.time, step.spread.mean

    def _default_omega(self, lowest: float) -> np.ndarray:
        highest = max(np.pi / self.estimate.spacing, 1e3 * lowest)
        fine = np.geomspace(lowest / 10, highest, 1500)
        return plot_frequencies(fine, Functional(self._ensemble, _transforms, fine).mean, 300, highest / 100)

    def _labels(self, title: str, unit: str) -> Labels:
        return Labels(title, unit, self.outputs, self.inputs)

    @property
    def _decays(self) -> bool:
        return all(all(equation.decays) for equation in self.estimate.equations)

    def _require_decay(self, what: str) -> None:
        if not self._decays:
            raise UnstableError(
                f"Under this kernel or basis g does not decay, so it has no {what}. step(times) gives its integral up "
                'to any time; for a stable system, fit with kernel="ss".'
            )

    def _check_reach(self, lag: float) -> None:
        for equation in self.estimate.equations:
            for edges, decays in zip(equation.edges, equation.decays, strict=True):
                if not decays and lag > edges[-1]:
                    raise DataError(
                        f"Under this kernel or basis g does not decay, and is kept only up to the lag {edges[-1]:g}, "
                        f"far past the data; {lag:g} lies beyond that. Ask for shorter times."
                    )

    def _lags(self, times: Any) -> np.ndarray:
        lags = self._grid.copy() if times is None else as_lags(times, "times")
        self._check_reach(lags.max())
        return lags

    @cached_property
    def _grid(self) -> np.ndarray:
        """Every node and an even grid, until each g and its deviation have faded or the data ends."""
        nodes, end = [], 0.0
        for equation, meshes in zip(self.estimate.equations, self._ensemble.meshes, strict=True):
            belief = equation.components[0].belief
            sizes = np.abs(belief.mean) + np.linalg.norm(belief.root, axis=1)
            for k, size in enumerate(np.split(sizes, np.cumsum([len(mesh) for mesh in meshes]))[:-1]):
                lags, delays = meshes[k].nodes, np.array([one.delays[k] for one in equation.components])
                area = np.cumsum(size * np.gradient(lags))
                last = lags[np.searchsorted(area, 0.998 * area[-1])] + delays[0] if equation.decays[k] else np.inf
                end = max(end, min(last, equation.horizons[k]))
                nodes += [lags + delays[0], delays, np.nextafter(delays, 0)]
        times = np.union1d(np.concatenate(nodes), np.linspace(0, end, 301))
        return times[times <= end]

    def _simulation(
        self, t: np.ndarray, given: Any, start: Any, hold: str | None, noise: bool, measured: np.ndarray | None
    ) -> tuple[TimeResponse, Functional]:
        """The outputs, and each input's part of them."""
        estimate = self.estimate
        start = estimate.start if start is None else as_start(start)
        if isinstance(given, Mapping) and set(given) == set(self.inputs):
            given = {name: given[name] for name in self.inputs}
        inputs = parse_inputs(given, t, start, estimate.hold if hold is None else hold)
        if len(inputs) != len(self.inputs):
            raise DataError(f"The model has the inputs {list(self.inputs)}, but {len(inputs)} were given.")
        same_order(list(inputs), self.inputs, "input")
        signals = list((steady(inputs, estimate.levels) if estimate.initial == "steady" else inputs).values())
        self._check_reach(t.max() - start)

        def convolve(k: int, mesh: Mesh, delay: float, points: np.ndarray) -> np.ndarray:
            return signals[k].rows(points - delay, mesh)

        def scatter() -> np.ndarray:
            struck = [isinstance(one, Impulse) for one in signals]
            variance = (self._ensemble.slack(t - start)[..., struck] ** 2).sum(2)
            scatter = [
                one.noise_variance + one.drift * np.abs(t - start - one.first_time) for one in estimate.equations
            ]
            return np.sqrt(variance + noise * np.transpose(scatter))

        spread = Functional(self._ensemble, convolve, t - start, summed=True).spread(scatter)
        response = TimeResponse(t, spread, Labels("Simulation", "{output}", self.outputs), measured)
        return response, Functional(self._ensemble, convolve, t - start)


class SampledContinuousPosterior(Chains, ContinuousPosterior):
    """A `ContinuousPosterior` whose bands are quantiles of the mixture over draws of the hyperparameters.

    `hyperparameters` are posterior medians. `log_evidence` and `degrees_of_freedom` are those at the tuned ones.
    """

    def __init__(self, estimate: ContinuousEstimate) -> None:
        super().__init__(estimate)
        assert estimate.trace is not None
        self.trace = estimate.trace

    def to_dict(self) -> dict[str, Any]:
        """As for any posterior, with `diagnostics` by hyperparameter."""
        return super().to_dict() | {"diagnostics": plain(self.diagnostics.to_dict("index"))}


def _values(index: int, mesh: Mesh, delay: float, times: np.ndarray) -> np.ndarray:
    return mesh.values(times - delay)


def _integrals(index: int, mesh: Mesh, delay: float, times: np.ndarray) -> np.ndarray:
    return mesh.integrals(times - delay)


def _transforms(index: int, mesh: Mesh, delay: float, omega: np.ndarray) -> np.ndarray:
    return mesh.transforms(omega) * np.exp(-1j * omega * delay)[:, None]
