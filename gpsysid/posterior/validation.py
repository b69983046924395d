"""How well a posterior explains a record: fit, coverage and residual correlations."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from gpsysid import plots
from gpsysid.data import Data
from gpsysid.errors import DataError, GpsysidWarning, UnstableWarning, warn
from gpsysid.posterior import forecasts, noise
from gpsysid.posterior.agreement import LEVEL, Agreement, figure_rows, percent
from gpsysid.posterior.change import Change, discrete_change
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.history import Record, make_record
from gpsysid.posterior.models import noise_filters, whitened
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.running import run
from gpsysid.posterior.summary import paragraphs, plain

_CORRELATION_LAGS = 25

#: Points of fit that a start-up error must cost before the user is told of it.
_START_UP_COST = 2.0

#: Samples that set an integrator's level. Their square sets the level and slope of two.
_START_SAMPLES = 5


@dataclass(frozen=True, eq=False)
class Correlation:
    """Correlations of the residuals. Under a right model, 95 % of them lie within ± `bound`.

    Attributes:
        lags: In samples.
        values: (lags, outputs) with the residuals themselves, (lags, outputs, inputs) with the inputs.
        bound: Of the same shape.
    """

    lags: np.ndarray
    values: np.ndarray
    bound: np.ndarray

    @property
    def outside(self) -> np.ndarray:
        """For each channel, the number of lags from 1 on that lie outside the bounds."""
        return (np.abs(self.values) > self.bound)[self.lags > 0].sum(axis=0)


def validate(ensemble: Ensemble, data: Data, horizon: int | None, past: Any) -> Validation:
    """Score `data`, and warn where the score says less about the model than it seems to."""
    estimate, notes = ensemble.estimate, []
    if np.isnan(data.y).all():
        raise DataError("Every output of data is missing, so there is nothing to validate on. Use simulate().")
    if horizon is None and ensemble.radius >= 1:
        horizon = 1
        notes.append(f"{ensemble.instability} Its simulation diverges, so this scores one-step prediction instead.")
        warn(notes[-1], UnstableWarning)
    record = make_record(estimate, data.u, past, regressors=data)
    if ensemble.integrators.any() and not isinstance(past, Data):
        record = _started(ensemble, record, data.y)

    def measured(ahead: int) -> Record:
        found = make_record(estimate, data.u, past, data.y, ahead, data)
        return replace(found, starts=record.starts, description=record.description)

    if horizon is None:
        response = forecasts.simulation(ensemble, record, noisy=True, measured=data.y)
    else:
        response = forecasts.prediction(ensemble, measured(horizon), horizon, data.y)

    predictor, stepped = whitened(ensemble.mean, noise_filters(estimate.equations)), measured(1)
    reach = max(predictor.stop - 1, predictor.order)
    residuals = data.y - forecasts.prediction(ensemble, stepped, 1, data.y).spread.mean
    if stepped.missing is not None:  # where a bridged input may be off by more than the noise, the error is its own
        doubt = noise.missing_input_std(ensemble, stepped)
        doubt = np.abs(np.diff(doubt, axis=0, prepend=0.0)) if ensemble.integrators.any() else doubt
        bridged = doubt > np.sqrt([one.noise_variance for one in estimate.equations])
        if bridged.mean() < 0.9:
            residuals[bridged] = np.nan
    # A residual is an innovation only if everything that its prediction needs was measured.
    gaps = np.r_[0, np.isnan(data.y).any(axis=1).cumsum()]
    touched = gaps[:-1] > gaps[np.maximum(np.arange(len(data)) - predictor.order, 0)]
    if touched.mean() < 0.9:
        residuals[touched] = np.nan
    if past is None and record.levels is not None:
        residuals[: min(reach, len(data) // 4)] = np.nan
        start = min(ensemble.length if horizon is None else reach + horizon, len(data) // 2)
        if note := _start_up_note(data, response.spread.mean, start, record.description):
            notes.append(note)
            warn(note, GpsysidWarning)
    change = partial(discrete_change, ensemble, stepped, residuals)
    return Validation(data, response, horizon, record.description, residuals, tuple(notes), change)


def _started(ensemble: Ensemble, record: Record, y: np.ndarray) -> Record:
    """`record` with each integrator's state set so that its simulation starts at the first measured outputs `y`."""
    errors, starts = y - joined(run(ensemble.mean, record))[0], list(record.starts)
    for k, count in enumerate(ensemble.integrators):
        seen = np.flatnonzero(~np.isnan(errors[:, k]))
        if count and len(seen) >= count:
            seen = seen[: int(np.clip(len(seen) // 20, count, _START_SAMPLES**count))]
            line = np.polyfit(seen + record.skip, errors[seen, k], count - 1)
            starts[k] = starts[k] + np.polyval(line, np.arange(-count, 0))
    return replace(record, starts=tuple(starts), description=f"{record.description}, and outputs as first measured")


def _start_up_note(data: Data, modelled: np.ndarray, start: int, assumed: str) -> str:
    """Advice, if the first `start` samples, which depend on the unknown past, spoil a fit."""
    for name, y, error in zip(data.outputs, data.y.T, (data.y - modelled).T, strict=True):
        early, late = (part[~np.isnan(part)] for part in (error[:start], error[start:]))
        if not (len(early) and len(late) and np.nanstd(y) > 0):
            continue
        whole, settled = (100 * (1 - np.sqrt(np.nanmean(part**2)) / np.nanstd(y)) for part in (error, late))
        # An error that is merely uneven is no start-up error: that is largest at the very start.
        head = early[: max(len(early) // 10, 1)]
        if settled - whole > _START_UP_COST and np.mean(head**2) > 4 * np.mean(late**2):
            return (
                f"The fit of {name}, {whole:.1f} %, is held down by the first {start:,} samples: their rms error is "
                f"{np.sqrt(np.mean(early**2)):.3g}, against {np.sqrt(np.mean(late**2)):.3g} after them. They depend on "
                f"what came before the record, which was taken to be {assumed}. "
                "If this record continues another, pass that as the past: validate(test, past=train)."
            )
    return ""


class Validation(Agreement):
    """The result of `Posterior.validate`. Figures are floats for one output, otherwise arrays with one an output.

    Attributes:
        horizon: Samples ahead, or None for a simulation.
        past: What was taken to come before the record, in words.
        residuals: One-step prediction errors, (N, outputs), NaN where they rest on samples that were not measured.
        notes: What the reader of these figures must know.
    """

    def __init__(
        self,
        data: Data,
        response: TimeResponse,
        horizon: int | None,
        past: str,
        residuals: np.ndarray,
        notes: tuple[str, ...],
        change: Callable[[], Change],
    ) -> None:
        super().__init__(data.y, response, data.inputs, change)
        self._data = data
        self._outputs = response.labels.outputs
        self.horizon = horizon
        self.past = past
        self.residuals = residuals
        self.notes = notes

    @property
    def kind(self) -> str:
        """What was scored: "simulation" or, for instance, "5-step prediction"."""
        return self.response.labels.title.lower()

    @cached_property
    def autocorrelation(self) -> Correlation:
        """Of the residuals, from lag 0. Values outside the bounds mean that the noise model misses something."""
        lags = np.arange(self._lags + 1)
        values, bound = np.stack([_correlation(e, e, lags) for e in self.residuals.T], axis=2)
        return Correlation(lags, values, bound)

    @cached_property
    def cross_correlation(self) -> Correlation:
        """Of e(t) with u(t − lag). Outside the bounds at positive lags: missed dynamics. At negative ones: feedback."""
        data, lags = self._data, np.arange(-self._lags, self._lags + 1)
        u = data.u if data.excluded is None else np.where(data.excluded[:, None], np.nan, data.u)
        pairs = np.array([[_correlation(e, signal, lags) for signal in u.T] for e in self.residuals.T])
        values, bound = pairs.transpose(2, 3, 0, 1)
        # Bartlett's formula: coloured residuals and inputs correlate more by chance. The taper keeps it positive.
        own = self.autocorrelation
        inputs = np.stack([_correlation(signal, signal, own.lags[1:])[0] for signal in u.T], axis=1)
        tapered = own.values[1:] * (1 - own.lags[1:, None] / len(own.lags))
        return Correlation(lags, values, bound * np.sqrt(np.maximum(1 + 2 * tapered.T @ inputs, 0)))

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values that `json.dumps` takes."""
        outputs = {
            name: figures
            | {
                "autocorrelation_outside": self.autocorrelation.outside[k],
                "cross_correlation_outside": dict(
                    zip(self._data.inputs, self.cross_correlation.outside[k], strict=True)
                ),
            }
            for k, (name, figures) in enumerate(self._figures().items())
        }
        head = {"kind": self.kind, "horizon": self.horizon, "samples": len(self._data), "past": self.past}
        return plain(
            head | {"changed": self.changed, "correlation_lags": self._lags, "outputs": outputs, "notes": self.notes}
        )

    def plot(self, ax: Any = None, *, time_unit: str | None = None) -> Any:
        """Draw model, measurements and residual correlations. Returns the Axes, (outputs, 2 + inputs)."""
        own, cross = self.autocorrelation, self.cross_correlation
        hidden = np.full((self._lags + 1, len(self._outputs)), np.nan)  # lag 0 is always 1, and the rest mirrors
        values = np.dstack([np.concatenate([hidden, own.values[1:]]), cross.values])
        bound = np.dstack([np.concatenate([own.bound[:0:-1], own.bound]), cross.bound])
        units = [["Residual\nautocorrelation", *(f"Correlation with\n{u}" for u in self._data.inputs)]] * len(
            self._outputs
        )
        correlations = plots.Curves(cross.lags, values, -bound, bound, "", units, "95 % bounds")
        titles = [f"{self.response.labels.title}: fit {percent(fit)}" for fit in np.atleast_1d(self.fit)]
        return plots.validation_plot(
            self.response.curves(LEVEL), self._data.y, titles, correlations, ax, plots.Units(time_unit)
        )

    def __repr__(self) -> str:
        lines = [f"Validation by {self.kind} on {len(self._data):,} samples; before them, {self.past}"]
        for name, part in self.to_dict()["outputs"].items():
            counts = {"autocorrelation": part["autocorrelation_outside"]}
            counts |= {f"correlation with {u}": count for u, count in part["cross_correlation_outside"].items()}
            rows = figure_rows(part)
            if part["rmse"] is not None:
                rows += [(topic, f"{n} of {self._lags} lags outside the 95 % bounds") for topic, n in counts.items()]
            lines += ["", f"Output {name}", *paragraphs(rows)]
        return "\n".join(lines + ["\n" + textwrap.fill(note, 100) for note in self.notes])

    @property
    def _lags(self) -> int:
        return min(_CORRELATION_LAGS, len(self._data) // 4)


def _correlation(x: np.ndarray, z: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """The correlation of x(t) with z(t − lag) over the pairs that were measured, and its 95 % bound, (2, lags).

    It is 0 where a signal is constant or there is no pair.
    """
    pairs = _lagged(1.0 - np.isnan(x), 1.0 - np.isnan(z), lags)
    count = np.maximum(pairs, 1) * len(x) / (len(x) - np.abs(lags))  # N, if nothing is missing
    bound = NormalDist().inv_cdf((1 + LEVEL) / 2) / np.sqrt(count)
    return np.array([_lagged(_standardized(x), _standardized(z), lags) / count, bound])


def _standardized(signal: np.ndarray) -> np.ndarray:
    """With mean 0 and variance 1; zero where it is missing or constant."""
    seen, result = ~np.isnan(signal), np.zeros(len(signal))
    if seen.any() and np.ptp(signal[seen]) > 0:
        centred = signal[seen] - signal[seen].mean(dtype=float)
        result[seen] = centred / centred.std()
    return result


def _lagged(x: np.ndarray, z: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Σ_t x(t) z(t − lag) at each lag."""
    return np.array([x[lag:] @ z[: len(z) - lag] if lag >= 0 else x[:lag] @ z[-lag:] for lag in lags])
