"""`fit_continuous`: from samples at any times to a posterior over the function g, by empirical Bayes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpsysid.arguments import usage
from gpsysid.continuous.estimate import ContinuousEquation, ContinuousEstimate
from gpsysid.continuous.inputs import Impulse, Input, as_times, distinct_names, parse_inputs, steady
from gpsysid.continuous.known import allows, obeying
from gpsysid.continuous.model import Model
from gpsysid.continuous.options import Options, clock
from gpsysid.continuous.outcome import Outcome
from gpsysid.continuous.posterior import ContinuousPosterior
from gpsysid.continuous.selection import MARGIN, Selection, select
from gpsysid.continuous.tuning import MOST_NODES
from gpsysid.data import as_signal
from gpsysid.errors import DataError, OptionError
from gpsysid.estimate import Finding
from gpsysid.fitting.fit import announce
from gpsysid.inference.options import held_for
from gpsysid.knowledge.contradictions import CONTRADICTED, finding
from gpsysid.limits import check_coefficients
from gpsysid.numerics.threads import calm_threads

_PASTS = {"zero": "inputs zero before the start", "steady": "inputs steady at their first values before the start"}


@usage("gs.fit_continuous(t, y, input=(t, u))")
def fit_continuous(t: Any, y: Any, *, input: Any, **options: Any) -> ContinuousPosterior:
    """Learn the function g in y(t) = c + ∫ u(t − delay − s) g(s) ds + noise, equation (60).

    Args:
        t: The times of the output samples, (N,), in any unit and order. They may repeat.
        y: (N,) or (N, outputs). NaN is a missing sample.
        input: A function of a NumPy array of times, a pair (times, values), or "impulse". Several go in a list, in a
            mapping by name, or in the columns of `values`.

    Keyword Args:
        start: When the input begins, or the impulse strikes; 0 by default.
        hold: Between an input's samples: "zoh" or "linear".
        kernel: "ss", "tc", "dc", "resonant", "spline", a GPyTorch kernel over lag, or a list with one for each input.
        delay: The dead time: "auto", a number, or one for each input.
        offset: Whether there is a c: "auto", True or False.
        initial: The input before `start`: "auto" to let the evidence choose, "zero", or "steady" at its first value.
        basis: Functions of lag that are added to g with flat priors, the bias space (65).
        known: A `Known`, or a mapping to them from an input's name or (output, input).
        noise: "auto", "white", "ar" (correlated from one sample to the next) or "drift" (white plus a random walk).
        noise_variance: A number to hold it fixed.
        criterion: "evidence", "sure", "gcv", "loocv", "kfold", "holdout", or a `ContinuousOracle`.
        average: Whether the bands carry the uncertainty of the hyperparameters and the dead time.
        hyperparameters: Those to hold fixed, as `post.hyperparameters` names them.
        share: What several inputs' kernels have in common: "auto", "none", or "shape" (all but the scale).
        tolerance: The expansion of g is refined until it affects the posterior by less than this many deviations.
    """
    with calm_threads(0):
        job, outcomes = Job.of(t, y, input, options).settled()
        estimate = job.estimate([outcome.fitted() for outcome in outcomes])
    announce(estimate.findings)
    return ContinuousPosterior(estimate)


@dataclass(frozen=True, eq=False)
class Job:
    """A checked call. `times` are sorted and count from the start, and `y` is (N, outputs).

    `inputs` are as given. `compared` says that the evidence chose `options.initial`, and `findings` are
    what settling the job found.
    """

    times: np.ndarray
    y: np.ndarray
    inputs: dict[str, Input]
    outputs: tuple[str, ...]
    start: float
    hold: str
    options: Options
    compared: bool = False
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, t: Any, y: Any, given: Any, keywords: Mapping[str, Any]) -> Job:
        start, hold = clock(keywords)
        times, values = as_times(t, "t"), as_signal(y, "y", missing=True)
        if len(times) != len(values):
            raise DataError(f"t has {len(times)} samples and y has {len(values)}: the lengths must match.")
        inputs = parse_inputs(given, times, start, hold)
        check_coefficients(len(inputs) * MOST_NODES // 4)
        if all(isinstance(one, Impulse) for one in inputs.values()) and times.min() < start:
            raise DataError(
                f"t holds {times.min():g}, a negative lag from the impulse at start = {start:g}. "
                f"Drop the samples before the impulse, or for a curve over these times pass start={times.min():g}."
            )
        order, outputs = np.argsort(times, kind="stable"), distinct_names(y, "y", values.shape[1])
        options = Options.parse(keywords, tuple(inputs), outputs)
        return cls(times[order] - start, values[order], inputs, outputs, start, hold, options)

    @property
    def levels(self) -> np.ndarray:
        """Each input's value before the start, (inputs,)."""
        return np.array([one.first * (self.options.initial == "steady") for one in self.inputs.values()])

    def settled(self) -> tuple[Job, list[Outcome]]:
        """The job with a definite past, and each output's structure and hyperparameters, chosen by the evidence."""
        job, chosen = (self, self._chosen()) if self.options.initial else self._best_past()
        timed = [job._timed(index, pair) for index, pair in enumerate(chosen)]
        findings = tuple(one for _, found in timed for one in found)
        return replace(job, findings=findings), [Outcome(*pair) for pair, _ in timed]

    def _timed(self, index: int, free: tuple[Model, Selection]) -> tuple[tuple[Model, Selection], list[Finding]]:
        """One output's `free` choice, made again with each dead time outside what is known at its nearer end."""
        known, best, delays = self.options.known[index], free, list(self.options.delays)
        while outside := [k for k, one in enumerate(_delays(best)) if not allows(known[k], one)]:
            for k in outside:
                delays[k] = float(np.clip(_delays(best)[k], *known[k].dead_times or ()))
            best = self._with(delays=tuple(delays))._choice(index)
        if (loss := _cost(best) - _cost(free)) <= CONTRADICTED:
            return best, []
        text = "alone it gives {:.4g}, with a log evidence that is higher by {:.3g}"
        return best, [
            finding(self.outputs[index], name, f"dead_time={one.dead_time}", text.format(delay, loss / 2))
            for name, one, delay in zip(self.inputs, known, _delays(free), strict=True)
            if not allows(one, delay)
        ]

    def _best_past(self) -> tuple[Job, list[tuple[Model, Selection]]]:
        """A record may begin at switch-on or on a running plant. All the outputs share one past."""
        zero, running = self._with(initial="zero"), self._with(initial="steady")
        if self.options.offset is False or not running.levels.any() or not running._excited():
            return zero, zero._chosen()
        # Evidences compare only under the same prior on the offset, and a steady past needs one.
        rivals = [(job, job._chosen()) for job in (zero._with(offset=True), running)]
        costs = [sum(found.refined.coarse.evaluation.deviance for _, found in chosen) for _, chosen in rivals]
        # A simulation starts from the same past, so a near tie must not turn its step input into a constant.
        job, chosen = rivals[int(costs[1] + MARGIN < costs[0])]
        if job is not running and self.options.offset is None:
            job, chosen = zero, zero._chosen()
        return replace(job, compared=True), chosen

    def _with(self, **options: Any) -> Job:
        return replace(self, options=replace(self.options, **options))

    def _signals(self) -> dict[str, Input]:
        return steady(self.inputs, self.levels) if self.options.initial == "steady" else self.inputs

    def _excited(self) -> bool:
        """Whether every input leaves its past value in time to be seen. A step at the start leaves no steady one."""
        last = min(self.times[~np.isnan(y)].max(initial=-np.inf) for y in self.y.T)
        pairs = zip(self._signals().values(), self.options.delays, strict=True)
        return all(one.onset + (delay or 0.0) < last for one, delay in pairs)

    def _chosen(self) -> list[tuple[Model, Selection]]:
        return [self._choice(index) for index in range(len(self.outputs))]

    def _choice(self, index: int) -> tuple[Model, Selection]:
        return min(((model, select(model)) for model in self._models(index)), key=_cost)

    def _models(self, index: int) -> list[Model]:
        name, present = self.outputs[index], ~np.isnan(self.y[:, index])
        y = self.y[present, index]
        held = held_for(self.options.hyperparameters, self.outputs, index)
        if len(y) < 3:
            raise DataError(f"Too few samples: {name} has {len(y)}, and it takes 3. Record more.")
        model = Model(self.times[present], y, self._signals(), self.options, held)
        if len(y) < 2 + sum(map(len, model.basis)):
            raise OptionError(f"The basis has too many functions for the {len(y)} samples of {name}. Use fewer.")
        if not (y.any() if model.offset is False else np.ptp(y)):
            raise DataError(f"The output {name} is constant, so there is no response to fit. Check the column.")
        if len(self.inputs) == 1 or not self.options.alike or self.options.share == "none":
            return [model]
        return [model.shared()] if self.options.share else [model.shared(), model]

    def estimate(self, equations: Sequence[ContinuousEquation]) -> ContinuousEstimate:
        """One record of all the outputs' equations, given what is known."""
        pairs = zip(equations, self.options.known, self.outputs, strict=True)
        obeyed = [obeying(one, known, tuple(self.inputs), name) for one, known, name in pairs]
        equations = [one for one, _ in obeyed]
        findings = [*self.findings, *(one for _, found in obeyed for one in found)]
        findings += [
            Finding(
                "GpsysidWarning",
                f"The response of {name} has finer detail than its expansion can follow: halving the panels "
                f"still moved it by {one.accuracy:.2g} standard deviations, so its bands are too narrow. For a long or "
                "ringing response, resample the data evenly and use fit.",
            )
            for name, one in zip(self.outputs, equations, strict=True)
            if one.accuracy > max(1.0, self.options.tolerance)
        ]
        initial = self.options.initial
        assert initial is not None
        past = (
            {"initial": _PASTS[initial] + ", by the evidence" * self.compared}
            if self.compared or self.levels.any()
            else {}
        )
        return ContinuousEstimate(
            equations=tuple(replace(one, choices=one.choices | past) for one in equations),
            inputs=tuple(self.inputs),
            outputs=self.outputs,
            samples=len(self.times),
            spacing=float(np.median(np.diff(np.union1d(0.0, self.times)))),
            start=self.start,
            hold=self.hold,
            initial=initial,
            levels=self.levels,
            findings=tuple(findings),
        )


def _delays(rival: tuple[Model, Selection]) -> tuple[float, ...]:
    return rival[1].refined.coarse.design.delays


def _cost(rival: tuple[Model, Selection]) -> float:
    """One plant's inputs mostly pass through the same dynamics, so shapes of their own must earn their place."""
    model, selection = rival
    return selection.refined.coarse.value + (0 if model.ties else MARGIN / 3)
