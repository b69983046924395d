"""Margins and PID settings from the frequency response itself, over any number of decades.

Tustin's rule maps the whole imaginary axis onto the angles 0 to π, so the tests of a discrete-time loop serve for a
continuous-time one, exactly.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpsysid import export
from gpsysid.errors import DataError
from gpsysid.frequency.curves import Curve
from gpsysid.frequency.estimate import FrequencyEstimate
from gpsysid.posterior.loop import Plants
from gpsysid.posterior.margins import _PLOTTED, Margins, _gain_margin, _peak_sensitivity, _phase_margin
from gpsysid.posterior.pid import _SCANNED, _SHARE, PID, _filter_time, _refine, _scan
from gpsysid.posterior.spread import Quantity

#: The most points that follow the turning of a delay.
_TURNING = 1500

_DRAWS = 500


def resolving(estimate: FrequencyEstimate, low: float, high: float) -> np.ndarray:
    """Rising frequencies from `low` to `high` that resolve every resonance and delay."""
    found = [np.geomspace(low, high, int(50 * math.log10(high / low)) + 2)]
    for equation in estimate.equations:
        for share in equation.shares:
            longest = share.delays.max() + estimate.dt * (share.taps.shape[1] - 1)
            found.append(np.arange(_TURNING) * 0.25 / (longest or math.inf))
        for omega, damping in np.exp(equation.shares[0].modes[:, :2]):
            found.append(omega * (1 + damping * np.sinh(np.linspace(-4, 4, 65))))
    omega = np.unique(np.concatenate(found))
    omega = omega[(omega >= low) & (omega <= high)]
    return omega[np.diff(omega, append=np.inf) > 1e-9 * omega]


def _plants(estimate: FrequencyEstimate, row: int, column: int, dt: float) -> tuple[Plants, np.ndarray]:
    """The plants at the sampling time `dt`, and the frequency of each of their angles."""
    rates = [np.abs(one.fractions[0]) for one in estimate.equations[row].shares]
    low = np.concatenate([[estimate.lowest / 30], *rates]).min() / 30
    omega = resolving(estimate, low, math.pi / dt if estimate.dt else 100 * estimate.highest)
    curve = Curve(estimate, lambda one, at: one.frequency(at, estimate.dt), omega)
    draws = np.concatenate([block[:, :, row, column] for block in curve.draws(_DRAWS)], axis=1)
    response, angles = np.vstack([curve.mean[:, row, column], draws]), omega * dt
    # A pole below the band is known only to be slow, and to first order some draws would have it unstable. So far down,
    # or right from the band's edge where the response rises like an integrator's, a draw keeps its ratio to the mean.
    below, at, far = np.searchsorted(omega, estimate.lowest / np.array([2, 1, 30]))
    edge = at if abs(response[0, below]) > 1.5 * abs(response[0, at]) else far
    ratio = response[:, edge, None] / response[0, edge]
    response[:, :edge] = response[0, :edge] * (ratio.real + 1j * ratio.imag * omega[:edge] / omega[edge])
    if not estimate.dt:  # every real plant's response ends at zero
        response, angles = np.pad(response, ((0, 0), (0, 1))), np.append(2 * np.arctan(angles / 2), math.pi)
        omega = np.append(omega, 2 * omega[-1])
    return Plants(angles, response, np.ones((1, len(angles)))), omega


def margins(estimate: FrequencyEstimate, controller: Any, row: int, column: int) -> Margins:
    """Of the loop from output `row` to input `column`."""
    dt = estimate.dt or 2 / math.sqrt(estimate.lowest * estimate.highest)
    system = controller.to_control() if isinstance(controller, PID) else controller
    plants, omega = _plants(estimate, row, column, dt)
    lag = np.exp(-1j * plants.angles)
    top, bottom = (
        np.polyval(p[::-1], lag) for p in export.controller_polynomials(system, dt, continuous=not estimate.dt)
    )
    bottom[bottom == 0] = 1e-17  # a pole on the axis
    loop = plants.response * (top / bottom)
    unstable = ~plants.stable(1 + loop, bottom)
    # These take the last point for π, and the result is linear in the axis.
    axis, unit = omega * math.pi / omega[-1], omega[-1] / math.pi
    (gain, turned), (phase, crossed, delay) = _gain_margin(loop, axis), _phase_margin(loop, axis)
    values = {
        "gain margin": gain,
        "phase margin in degrees": phase,
        "delay margin": np.where(unstable, 0.0, delay / unit),
        "peak sensitivity": np.where(unstable, np.inf, _peak_sensitivity(1 + loop, axis)),
    }
    first, second, third, fourth = (Quantity(name, one[0], one[1:].copy) for name, one in values.items())
    crossovers = float(turned[0]) * unit, float(crossed[0]) * unit
    return Margins(
        first, second, third, fourth, *crossovers, 1 - float(unstable[1:].mean()), loop[: _PLOTTED + 1].copy()
    )


def tuned(estimate: FrequencyEstimate, limit: float, derivative: bool, row: int, column: int) -> PID:
    """The settings of `tune_pid` for that loop."""
    dt = estimate.dt or 0.1 / estimate.highest
    plants = _plants(estimate, row, column, dt)[0]
    sign = float(np.sign(plants.response[0, 0].real))
    plants = replace(plants, response=sign * plants.response)
    start = _scan(plants.take(slice(_SCANNED + 1)), limit, derivative, math.ceil(1 / estimate.lowest / dt))
    (gain, lead), integral = (np.ones(2), 0.0) if start is None else _refine(plants, start, limit)
    if not integral:
        raise DataError(
            f"No such controller keeps the peak sensitivity within {limit:g} for {100 * _SHARE:g} % of the posterior. "
            "Measure to lower frequencies if gain() leaves its sign open; otherwise raise max_sensitivity."
        )
    return PID(
        sign * float(gain), dt * float(gain) / integral, dt * float(lead), dt * _filter_time(lead), limit, estimate.dt
    )
