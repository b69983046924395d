"""Simulations and k-step predictions with their bands."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gpsysid.limits import check_values
from gpsysid.posterior import noise
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import FEWEST_DRAWS, Ensemble
from gpsysid.posterior.history import ANCHOR_SAMPLES, Record
from gpsysid.posterior.models import Models, deviations, noise_filters, whitened
from gpsysid.posterior.responses import Labels, TimeResponse
from gpsysid.posterior.running import run
from gpsysid.posterior.spread import Spread, check_bounded


def simulation(ensemble: Ensemble, record: Record, *, noisy: bool, measured: np.ndarray | None = None) -> TimeResponse:
    """The outputs from the inputs alone; with `noisy` the band is that of a new measurement."""
    free = len(record.u) if record.y is None else len(record.u) - record.skip
    ensemble.check_growth(free)
    noise_std = partial(noise.simulation_std, ensemble, record) if noisy else None
    return _forecast(ensemble, _smoothed(ensemble, record), None, noise_std, "Simulation", measured)


def _smoothed(ensemble: Ensemble, record: Record) -> Record:
    """`record` with each integrating output's past replaced by its simulation, moved onto the last measurements.

    An integrator keeps its first level and slope for ever, so these must not carry one sample's noise.
    """
    if record.y is None or not ensemble.integrators.any():
        return record
    skip, y = record.skip, record.y.copy()
    regressors = None if record.regressors is None else record.regressors[:skip]
    free = joined(run(ensemble.mean, replace(record, u=record.u[:skip], y=None, skip=0, regressors=regressors)))[0]
    for k, count in enumerate(ensemble.integrators):
        seen = np.flatnonzero(~np.isnan(y[:skip, k]))[-ANCHOR_SAMPLES * count :]
        if count and len(seen) >= count:
            line = np.polyfit(seen - skip, y[seen, k] - free[seen, k], count - 1)
            y[:skip, k] = free[:, k] + np.polyval(line, np.arange(-skip, 0))
    return replace(record, y=y)


def prediction(ensemble: Ensemble, record: Record, horizon: int, measured: np.ndarray) -> TimeResponse:
    """The outputs from the inputs and from the outputs measured `horizon` or more samples earlier."""
    # Earlier outputs say nothing about white noise on an FIR, so there every horizon is the same.
    white = ensemble.linear and noise_filters(ensemble.estimate.equations).shape[1] == 1
    reach = 1 if white else min(horizon, len(record.u))
    if ensemble.radius >= 1 and record.y is not None:
        seen = np.flatnonzero(np.r_[True, ~np.isnan(record.y).any(axis=1), True])
        free = min(reach + int(np.diff(seen).max()) - 1, len(record.u))
        if ensemble.samples_to_scale(100.0) < free:  # a short horizon is the right use of an unstable model
            ensemble.check_growth(free)
    noise_std = partial(noise.prediction_std, ensemble, record, reach, horizon)
    return _forecast(ensemble, record, reach, noise_std, f"{horizon}-step prediction", measured)


def _forecast(
    ensemble: Ensemble,
    record: Record,
    horizon: int | None,
    noise_std: Callable[[], np.ndarray] | None,
    title: str,
    measured: np.ndarray | None,
) -> TimeResponse:
    estimate = ensemble.estimate
    length = len(record.u) - record.skip

    def outputs(models: Models, record: Record = record, which: slice = slice(None)) -> Iterator[np.ndarray]:
        if horizon is not None:
            models = whitened(models, noise_filters(estimate.equations[which]))
        return run(models, record, horizon)

    def draws() -> Iterator[np.ndarray]:
        # Each draw's transform of B is held throughout, so long models count for more than their samples.
        held = 8 * max(ensemble.mean.b.size, (horizon or 0) * len(estimate.outputs) ** 2)
        check_values(FEWEST_DRAWS * held, "horizon, or use simulate()")
        points = max(len(record.u) * len(estimate.outputs), held)
        # Measured outputs keep a one-step prediction bounded, so it needs no condition of stability.
        complete = horizon == 1 and record.y is not None and not np.isnan(record.y).any()
        return outputs(ensemble.draws(points, everything=complete))

    def exact_std() -> np.ndarray:
        variance = np.zeros((length, len(estimate.outputs)))
        for k in range(len(estimate.outputs)):
            which = slice(k, k + 1)
            y = None if record.y is None else record.y[:, which] * 0.0  # the measurements are not uncertain
            alone = replace(record, y=y, levels=None if record.levels is None else record.levels[which])
            for models in deviations(estimate, k, horizon or 0):
                squares = [np.einsum("bty,bty->t", block, block) for block in outputs(models, alone, which)]
                variance[:, k] += np.concatenate(squares)
        return np.sqrt(variance)

    mean = joined(outputs(ensemble.mean))[0]
    if ensemble.radius >= 1:
        check_bounded(mean)
    std = exact_std if ensemble.linear else None

    def extra_std() -> np.ndarray:
        return np.hypot(0.0 if noise_std is None else noise_std(), noise.missing_input_std(ensemble, record))

    extra = noise_std if record.missing is None else extra_std
    spread = Spread(mean, draws, std=std, gaussian=ensemble.gaussian, noise=extra)
    return TimeResponse(np.arange(length) * estimate.dt, spread, Labels(title, "{output}", estimate.outputs), measured)
