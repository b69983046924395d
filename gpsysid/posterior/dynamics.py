"""Impulse, step and frequency responses of an estimate, and its steady-state gain and settling time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import fft

from gpsysid.errors import OptionError, UnstableError
from gpsysid.estimate import Estimate
from gpsysid.limits import check_values
from gpsysid.posterior import polynomials
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.grids import Grid, plot_frequencies
from gpsysid.posterior.models import Models, lag_range, noise_filters, spans, whitened
from gpsysid.posterior.responses import FrequencyResponse, Labels, TimeResponse
from gpsysid.posterior.spread import Quantity, Spread, block_rows


def joined(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Blocks of a batch of curves as one array."""
    return np.concatenate(list(blocks), axis=1)


def transient(ensemble: Ensemble, length: int, *, step: bool, unit_area: bool = False) -> TimeResponse:
    """The impulse or step response over `length` samples."""
    estimate = ensemble.estimate
    points = length * len(estimate.outputs) * len(estimate.inputs)
    check_values(points, "length")
    ensemble.check_growth(length)
    start = min(lag_range(estimate, "input")[0], 0)
    divisor = estimate.dt if unit_area else 1.0

    def curves(models: Models) -> Iterator[np.ndarray]:
        return (block / divisor for block in (models.step(length) if step else models.impulse(length)))

    def draws() -> Iterator[np.ndarray]:
        return curves(ensemble.draws(points))

    def exact(spread: bool) -> np.ndarray:
        return _fir_curve(estimate, start, length, step=step, spread=spread) / divisor

    if ensemble.linear:
        spread = Spread(exact(False), draws, std=lambda: exact(True), gaussian=ensemble.gaussian)
    else:
        spread = Spread(joined(curves(ensemble.mean))[0], draws)
    unit = "{output} per {input}" + (" per time unit" if unit_area else "")
    labels = Labels("Step response" if step else "Impulse response", unit, estimate.outputs, estimate.inputs)
    return TimeResponse(np.arange(start, start + length) * estimate.dt, spread, labels)


def _fir_curve(estimate: Estimate, start: int, length: int, *, step: bool, spread: bool) -> np.ndarray:
    """An FIR's mean response, or with `spread` its standard deviation, read straight from the beliefs."""
    curve = np.zeros((length, len(estimate.outputs), len(estimate.inputs)))
    for row, equation in enumerate(estimate.equations):
        for term, span in spans(equation):
            values = (equation.belief.root if spread else equation.belief.mean)[span]
            values = values.cumsum(axis=0) if step else values
            values = np.sqrt(np.einsum("ij,ij->i", values, values)) if spread else values
            if term.count:
                target = curve[term.first - start :, row, term.channel]
                target[: term.count] = values[: len(target)]
                target[term.count :] = values[-1] if step else 0.0
    return curve


def whole_step(ensemble: Ensemble) -> TimeResponse:
    """The step response of a model that is stable but for its integrators, until its dynamics are over."""
    if ensemble.radius >= 1:
        raise UnstableError(f"{ensemble.instability} It has no process model or dead time. Use frequency() or modes().")
    return transient(ensemble, max(ensemble.length, 4), step=True)


def default_omega(ensemble: Ensemble, noise: bool = False) -> np.ndarray:
    """512 frequencies up to Nyquist's that show the response, or with `noise` the noise spectrum."""
    grid, model, counts = Grid.resolving(ensemble), ensemble.differenced, ensemble.integrators
    if noise:
        model = replace(whitened(model, noise_filters(ensemble.estimate.equations)), b=model.a[:, :1], first=0)
    latest = min(np.pi / 100, 1 / ensemble.length if counts.any() else np.inf)
    return plot_frequencies(grid.angles, grid.response(model)[0], 512, latest) / ensemble.estimate.dt


def frequency(ensemble: Ensemble, omega: np.ndarray) -> FrequencyResponse:
    """The frequency response at `omega`, in radians per time unit."""
    estimate = ensemble.estimate
    angles = omega * estimate.dt
    points = len(omega) * len(estimate.outputs) * len(estimate.inputs)
    check_values(2 * points, "the number of frequencies")
    mean = joined(ensemble.mean.frequency(angles))[0]
    if not np.isfinite(mean).all():
        where = omega[np.argwhere(~np.isfinite(mean))[0, 0]]
        raise UnstableError(f"The model has a pole at omega = {where:g}, so its response is infinite. Leave that out.")
    return FrequencyResponse(
        omega,
        mean,
        lambda: ensemble.draws(points).frequency(angles),
        estimate.outputs,
        estimate.inputs,
        std=(lambda: _fir_frequency_std(estimate, angles)) if ensemble.linear else None,
        gaussian=ensemble.gaussian,
        branch=lambda: _continuous_phase(ensemble, angles),
    )


def _fir_frequency_std(estimate: Estimate, angles: np.ndarray) -> np.ndarray:
    """Standard deviations of the real and imaginary parts, (angles, outputs, inputs, 2)."""
    std = np.zeros((len(angles), len(estimate.outputs), len(estimate.inputs), 2))
    for row, equation in enumerate(estimate.equations):
        for term, span in spans(equation):
            root = equation.belief.root[span]
            for rows in block_rows(len(angles), max(1, *root.shape), least=64):
                turns = np.outer(angles[rows], np.arange(term.first, term.stop))
                for part, wave in enumerate((np.cos, np.sin)):
                    std[rows, row, term.channel, part] = np.linalg.norm(wave(turns) @ root, axis=1)
    return std


def _continuous_phase(ensemble: Ensemble, angles: np.ndarray) -> np.ndarray:
    """The mean model's phase, unwrapped from zero frequency on a grid that is fine enough for its longest lag."""
    model = ensemble.mean
    size = 2 * fft.next_fast_len(max(2048, 8 * ensemble.length, model.order), real=True)
    fine = np.linspace(0, np.pi, size // 2 + 1)[1:]
    values = polynomials.left_divide(*(fft.rfft(p[0], size, axis=0)[1:] for p in (model.a, model.b)))
    phase = np.unwrap(np.nan_to_num(np.angle(values)), axis=0)
    phase = np.apply_along_axis(lambda channel: np.interp(np.abs(angles), fine, channel), 0, phase)
    return np.where(angles < 0, -1, 1)[:, None, None] * phase - model.first * angles[:, None, None]


def gain(ensemble: Ensemble) -> Quantity:
    """The steady-state gain A(1)⁻¹B(1). It is infinite for an output that integrates beside others that do not."""
    if ensemble.radius >= 1 or ensemble.integrators.all():
        ensemble.require_stable("steady-state gain")
    std = _fir_frequency_std(ensemble.estimate, np.zeros(1))[0, ..., 0] if ensemble.linear else None
    mean = ensemble.mean.gain()[0]
    names = (ensemble.estimate.outputs, ensemble.estimate.inputs)
    return Quantity("gain", mean, lambda: ensemble.draws().gain(), std=std, gaussian=ensemble.gaussian, names=names)


def slope(ensemble: Ensemble) -> Quantity:
    """lim sⁿ G(s) for an output with n integrators: its gain per unit time, or per unit time squared. 0 without any."""
    if ensemble.radius >= 1:
        ensemble.require_stable("slope")
    if not ensemble.integrators.any():
        raise OptionError("The plant does not integrate, so it has no slope. Use gain(), or fit with integrating=1.")
    estimate, counts = ensemble.estimate, ensemble.integrators[:, None]
    scale = (counts > 0) / estimate.dt**counts
    mean, names = scale * ensemble.differenced.gain()[0], (estimate.outputs, estimate.inputs)
    return Quantity("slope", mean, lambda: scale * ensemble.differenced_draws().gain(), names=names)


def static(ensemble: Ensemble) -> Quantity:
    """Each output's gain, or where it integrates its gain per sample."""
    if ensemble.radius >= 1:
        raise UnstableError(f"{ensemble.instability} It has no steady-state gain.")
    return Quantity("gain", ensemble.differenced.gain()[0], lambda: ensemble.differenced_draws().gain())


def settling_time(ensemble: Ensemble, tolerance: float) -> Quantity:
    """When the step response last enters the band of ± `tolerance` times its size around its final value."""
    ensemble.require_stable("settling time")
    length = ensemble.length * (1 if ensemble.linear else 4)  # draws can be much slower than the mean model

    def times(models: Models) -> np.ndarray:
        final = models.gain()[:, None]
        size = np.abs(final)
        for block in models.step(length):  # a response that returns to zero is measured by its excursion
            size = np.maximum(size, np.abs(block - final).max(axis=1, keepdims=True))
        settled, start = np.zeros(final[:, 0].shape), 0
        for block in models.step(length):
            after = np.arange(start + 1, start + block.shape[1] + 1)[:, None, None]
            settled = np.maximum(settled, (after * (np.abs(block - final) > tolerance * size)).max(axis=1))
            start += block.shape[1]
        # An oscillation that is still outside the band so near the end may well leave it again.
        unsettled = settled > (length if ensemble.linear else 0.9 * length)
        return np.where(unsettled, np.inf, (settled + min(models.first, 0)) * ensemble.estimate.dt)

    points = length * ensemble.mean.b[0, 0].size
    return Quantity("settling time", times(ensemble.mean)[0], lambda: times(ensemble.draws(points)))
