"""What engineers take away from a posterior, in discrete and in continuous time alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid import export
from gpsysid.arguments import channel, choice, fraction, is_number, whole_number
from gpsysid.errors import GpsysidWarning, OptionError, warn
from gpsysid.posterior import pid, verdict
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.margins import Margins, margins
from gpsysid.posterior.modes import modes
from gpsysid.posterior.process import KINDS, Processes, ProcessModel
from gpsysid.posterior.reduction import realizations
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.spread import Quantity
from gpsysid.posterior.summary import plain
from gpsysid.posterior.totals import Totals

if TYPE_CHECKING:
    import pandas as pd


class Answers(Totals, ABC):
    """For a posterior that has a step response and a gain, and can be sampled."""

    @abstractmethod
    def gain(self) -> Quantity: ...

    @property
    @abstractmethod
    def _time_base(self) -> float:
        """dt, or 0 in continuous time."""

    @abstractmethod
    def _sampled(self, *, held: bool = False) -> Ensemble:
        """The posterior in discrete time: with the same frequency response, or the same under a `held` input."""

    @abstractmethod
    def _whole_step(self) -> tuple[TimeResponse, np.ndarray]:
        """The step response for as long as it says anything, and each output's number of integrators."""

    @abstractmethod
    def _step_at(self, dt: float | None, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The times dt, 2 dt, ..., `count` dt, and the mean step response there, (count, outputs, inputs)."""

    def _static(self) -> Quantity:
        """The gains up to a factor for each output."""
        return self.gain()

    @cached_property
    def _processes(self) -> Processes:
        step, integrators = self._whole_step()
        shares = [one.shares if self._time_base else () for one in self.estimate.equations]
        rounded = [sum(one.weight for one in each if one.family == "rational") for each in shares]
        return Processes(step, self._time_base, integrators, np.array(rounded))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_processes"}  # it holds closures

    def process_model(
        self, kind: str = "auto", *, input: str | int | None = None, output: str | int | None = None
    ) -> ProcessModel:
        """A gain, time constants and a dead time in continuous time, with intervals, and how well they fit.

        Args:
            kind: "fopdt" or "sopdt" for first or second order with dead time, or "integrating". "auto" takes the
                simplest that no other fits clearly better.
            input, output: The channel, by name or position, where there are several.
        """
        wanted, place = choice("kind", kind, KINDS), self._channel(output, input)
        model = self._processes.model(wanted, *place)
        if not model.adequate:
            warn(
                f"The {model.kind} form misses the step response of {model.output} to {model.input} by up to "
                f"{100 * model.misfit:.0f} %, so its parameters say little. Use modes() for resonances, or "
                'to_control("auto") for a model of higher order.',
                GpsysidWarning,
            )
        return model

    def dead_time(self) -> Quantity:
        """The time from a held input's change to the start of the response, like `gain()`; NaN where there is none.

        A first lag of 6 is a dead time of 5 dt. It need not be a whole number of samples.
        """
        return self._processes.dead_time

    def modes(self, level: float = 0.95) -> pd.DataFrame:
        """The resonances that the channels share, by rising frequency: those more likely to be there than not.

        The columns are the natural `frequency` in cycles per time unit and the `damping` ratio, each with the
        `_lower` and `_upper` limits of probability `level`, and the `probability` that the mode is there.
        """
        return modes(self._sampled(), fraction(level, "level", 0.95), self.degrees_of_freedom)

    def relative_gain(self) -> Quantity:
        """Bristol's relative gain array K ∘ (K⁻¹)ᵀ, like `gain()`. Pair signals whose element is near 1.

        An output that integrates counts with its slope. A K that is not square takes its pseudo-inverse.
        """
        static = self._static()
        names = (self.estimate.outputs, self.estimate.inputs)

        def relative(gains: float | np.ndarray) -> np.ndarray:
            matrices = np.reshape(gains, (-1, *map(len, names)))
            # The array does not depend on the units of the side with fewer signals, but the rank's tolerance would.
            for axis in (axis for axis in (1, 2) if matrices.shape[axis] >= matrices.shape[3 - axis]):
                matrices = matrices / (np.abs(matrices).max(axis=axis, keepdims=True) + 1e-300)
            return matrices * np.linalg.pinv(matrices).mT

        return Quantity("relative gain", relative(static.mean)[0], lambda: relative(static.draws), names=names)

    def margins(
        self, controller: Any = 1.0, *, input: str | int | None = None, output: str | int | None = None
    ) -> Margins:
        """Gain, phase and delay margins and the peak sensitivity, with intervals, of the loop u = C(r − y).

        Args:
            controller: C as a number, a python-control or SciPy system, the result of `tune_pid`, or (numerator,
                denominator) in falling powers of z, or of s for a continuous-time posterior. A discrete-time
                posterior takes a continuous-time system by Tustin's rule.
            input: With several inputs, the one that C drives. The other loops stay open.
            output: With several outputs, the one that C measures.
        """
        place, sampled = self._channel(output, input), self._sampled()
        system = controller.to_control() if isinstance(controller, pid.PID) else controller
        polynomials = export.controller_polynomials(system, sampled.estimate.dt, continuous=not self._time_base)
        return margins(sampled, *polynomials, *place)

    def tune_pid(
        self,
        max_sensitivity: float = 1.6,
        kind: str = "pi",
        *,
        input: str | int | None = None,
        output: str | int | None = None,
    ) -> pid.PID:
        """The settings with the best load rejection whose peak sensitivity is within a limit for 95 % of the posterior.

        Args:
            max_sensitivity: The limit on |1 / (1 + CG)|: 1.2 is very robust, and 2 is aggressive.
            kind: "pi" or "pid".
            input, output: As for `margins`.
        """
        if not is_number(max_sensitivity, 1.01):
            raise OptionError(f"max_sensitivity must be a number above 1.01, such as 1.6; got {max_sensitivity!r}.")
        derivative, limit = choice("kind", kind, ("pi", "pid")) == "pid", float(max_sensitivity)
        place = self._channel(output, input)
        return pid.PID(*pid.tune(self._sampled(), limit, derivative, *place), limit, self._time_base)

    def step_coefficients(self, count: int | None = None, *, dt: float | None = None) -> pd.DataFrame:
        """The step-response model of an MPC: a row for each of dt, 2 dt, ..., and a column for each (output, input).

        Args:
            count: Rows. By default, until every response is within a thousandth of where it ends.
            dt: The controller's interval, a whole multiple of the model's own, which is the default. A
                continuous-time posterior takes any, and by default the spacing of its samples.
        """
        import pandas as pd

        if dt is not None and not is_number(dt, 0):
            raise OptionError(f"dt must be a positive number, the controller's interval; got {dt!r}.")
        time, values = self._step_at(dt, None if count is None else whole_number(count, "count"))
        values = values.reshape(len(time), -1)
        moving = (np.abs(values - values[-1]) > 1e-3 * np.abs(values).max(axis=0)).any(axis=1)
        columns = pd.MultiIndex.from_product([self.estimate.outputs, self.estimate.inputs], names=["output", "input"])
        table = pd.DataFrame(values, pd.Index(time, name="time"), columns)
        return table if count is not None else table.iloc[: np.flatnonzero(moving).max(initial=-1) + 2]

    def to_control(
        self,
        order: int | str | None = None,
        *,
        keep_delay: bool = True,
        draws: int | None = None,
        seed: int | None = None,
        continuous: bool = False,
        pade: int = export.PADE,
    ) -> Any:
        """The posterior-mean model, without its offset, as a `control.StateSpace` in the posterior's time base.

        Args:
            order: None is exact, or in continuous time "auto". A number, or "auto" for the least that the uncertainty
                cannot tell from the exact model, gives a reduced model whose `.reduction` says what was lost.
            keep_delay: Whether a reduced model keeps dead time, in states on top of `order`.
            draws: Return a list of this many models drawn from the posterior, with `seed`, instead.
            continuous: Give the continuous-time model that has the same samples under a held input.
            pade: In continuous time, the order of the Padé approximation of each dead time; 0 leaves them out.
        """
        return self._export(export.to_control, order, keep_delay, draws, seed, continuous, pade)

    def to_scipy(
        self,
        order: int | str | None = None,
        *,
        keep_delay: bool = True,
        draws: int | None = None,
        seed: int | None = None,
        continuous: bool = False,
        pade: int = export.PADE,
    ) -> Any:
        """As `to_control`, but a `scipy.signal.StateSpace`."""
        return self._export(export.to_scipy, order, keep_delay, draws, seed, continuous, pade)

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
        dt, pade = 0.0 if continuous else self._time_base, whole_number(pade, "pade", 0, 20)
        parts = realizations(self._sampled(held=True), order, keep_delay, draws, seed, None if dt else pade)
        systems = [convert(part, dt, self.estimate.inputs, self.estimate.outputs) for part in parts]
        return systems[0] if draws is None else systems

    def _judged(self, values: dict[str, Any]) -> dict[str, Any]:
        """A summary in plain values, with its warnings, each channel's dynamics and doubts, and the verdict first."""
        notes = [{"category": note.category, "message": note.message} for note in self.warnings]
        summary, unknown = plain(values | {"warnings": notes}), dict.fromkeys(("dead_time", "time_constant"))
        stable = summary.get("stable", True)
        for row, (output, part) in enumerate(summary["equations"].items()):
            part["dynamics"] = {
                name: self._processes.dynamics(row, column)
                if stable and name not in part.get("silent_inputs", ())
                else unknown
                for column, name in enumerate(summary["inputs"])
            }
            part["doubts"] = verdict.doubts(summary, output)
        return plain({"verdict": [*verdict.held_out(summary), *verdict.distrusted(summary)]} | summary)

    def _channel(self, output: str | int | None, input: str | int | None) -> tuple[int, int]:
        return channel(output, self.estimate.outputs, "output"), channel(input, self.estimate.inputs, "input")
