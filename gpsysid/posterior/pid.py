"""PI and PID settings with the best load rejection under a limit on the peak sensitivity.

After a unit step in the load, the error's integral is Tᵢ / K. So the best controller has the largest integral gain
kᵢ = K / Tᵢ. With K and T_d fixed, 1 + L = a + kᵢb is linear in kᵢ, and the kᵢ at which it first touches the circle of
radius 1 / Mₛ is the root of a quadratic at each frequency. That leaves a search over K and T_d alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpsysid import export
from gpsysid.errors import DataError, OptionError
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.grids import spaced
from gpsysid.posterior.loop import Plants

#: The share of the posterior that must meet the limit.
_SHARE = 0.95

#: The least Tᵢ / T_d. Below it the error rings about zero: its integral falls, but that of its magnitude grows.
_TIME_RATIO = 3.0

#: Draws in the scan that starts the search.
_SCANNED = 20


@dataclass(frozen=True)
class PID:
    """C(s) = K (1 + 1 / (Tᵢs) + T_d s / (1 + T_f s)), for the loop u = C(r − y).

    Attributes:
        gain: K, in the input's unit per the output's. It has the plant's sign.
        integral_time: Tᵢ, in time units.
        derivative_time: T_d; 0 for a PI controller.
        filter_time: T_f.
        max_sensitivity: The limit on the peak sensitivity, which 95 % of the posterior meets.
        dt: The sampling time that it was tuned for, under Tustin's rule; 0 in continuous time.
    """

    gain: float
    integral_time: float
    derivative_time: float
    filter_time: float
    max_sensitivity: float
    dt: float

    def to_control(self, *, continuous: bool = False) -> Any:
        """A `control.TransferFunction` in the posterior's own time base, or with `continuous` C(s) itself."""
        import control

        reset, lag = self.integral_time, self.filter_time
        numerator = self.gain * np.array([reset * (lag + self.derivative_time), reset + lag, 1.0])
        system = control.tf(numerator, [reset * lag, reset, 0.0])
        if continuous or not self.dt:
            return system
        return control.tf(*export.controller_polynomials(system, self.dt), self.dt)

    def __repr__(self) -> str:
        derivative = f", derivative time {self.derivative_time:.4g}, filtered by {self.filter_time:.4g}"
        derivative *= self.derivative_time > 0
        return (
            f"{'PID' if derivative else 'PI'}: gain {self.gain:.4g}, integral time {self.integral_time:.4g}{derivative}"
            f"\npeak sensitivity at most {self.max_sensitivity:g} for {100 * _SHARE:g} % of the posterior"
        )


def tune(
    ensemble: Ensemble, limit: float, derivative: bool, row: int, column: int
) -> tuple[float, float, float, float]:
    """K, Tᵢ, T_d and T_f, in time units, for the loop from output `row` to input `column`."""
    ensemble.require_causal("controller")
    plants = Plants.of(ensemble, row, column)
    # The characteristic polynomial at z = 1 is kᵢ det A(1) G(1), which a stable loop has positive.
    signs = np.sign((plants.response[:, 0] * plants.denominator[:, 0]).real)
    if not signs[0] or np.mean(signs[1:] == signs[0]) < _SHARE:
        raise DataError(
            "The data does not settle the sign of this gain, so no controller with integral action is safe. "
            "Repeat the experiment with a larger or longer input."
        )
    plants = replace(plants, response=signs[0] * plants.response)
    start = _scan(plants.take(slice(_SCANNED + 1)), limit, derivative, ensemble.length)
    settings, integral_gain = (np.ones(2), 0.0) if start is None else _refine(plants, start, limit)
    if not integral_gain:
        raise OptionError(
            f"No {'PID' if derivative else 'PI'} controller keeps the peak sensitivity within {limit:g} for "
            f"{100 * _SHARE:g} % of the posterior. Raise max_sensitivity"
            + ("." if derivative else ', or use kind="pid".')
        )
    (gain, derivative_time), dt = settings.tolist(), ensemble.estimate.dt
    return float(signs[0]) * gain, dt * gain / integral_gain, dt * derivative_time, dt * _filter_time(derivative_time)


def _refine(plants: Plants, settings: np.ndarray, limit: float) -> tuple[np.ndarray, float]:
    """The best (K, T_d) near `settings` for all the draws, with its kᵢ."""
    from scipy.optimize import minimize  # slow to import

    draws, few = plants.take(slice(1, None)), plants.take(slice(_SCANNED + 1))
    spare, count = math.floor((1 - _SHARE) * (len(draws.response) - 1)), 1 + bool(settings[1])

    def allowed(some: Plants, settings: np.ndarray) -> float:
        return float(np.partition(_integral_gains(some, settings, limit), spare)[spare])

    def moved(settings: np.ndarray, logs: np.ndarray) -> np.ndarray:
        return settings * np.exp(np.pad(logs, (0, 2 - count)))

    def cost(logs: np.ndarray, some: Plants, start: np.ndarray) -> float:
        return -math.log(allowed(some, moved(start, logs)) + 1e-300)

    def feasible(some: Plants, settings: np.ndarray) -> tuple[np.ndarray, Plants]:
        """`settings` with K lowered until enough of `some` meet the limit, and those that decide nearby."""
        for cut in np.geomspace(0.02, 0.6, 12):
            gains = _integral_gains(some, settings, limit)
            if np.partition(gains, spare)[spare]:
                break
            settings = settings * [1 - cut, 1.0]
        return settings, some.take(np.argsort(gains)[: 3 * spare + 3])

    for step in (0.4, 0.1):
        settings, worst = feasible(draws.take(slice(None), _relevant(few, 0.08, settings[1])), settings)
        options = {"initial_simplex": -step * np.eye(count + 1, count, -1), "xatol": 0.02, "fatol": 0.003}
        options["maxfev"] = 25 * count
        settings = moved(settings, minimize(cost, np.zeros(count), (worst, settings), "Nelder-Mead", options=options).x)
    # The best K can lie at the very edge of what the limit allows, and the whole grid may move that edge.
    settings, worst = feasible(draws, settings)
    nearby = [settings * [factor, 1.0] for factor in (1.0, 0.99, 0.97, 0.9)]
    settings = max(nearby, key=lambda one: allowed(worst, one))
    return settings, allowed(draws, settings)


def _filter_time(derivative_time: float) -> float:
    """In samples: a tenth of T_d, but at least the half below which Tustin's rule makes the derivative ring."""
    return max(derivative_time / 10, 0.5) if derivative_time else 0.0


def _lead(angles: np.ndarray, derivative_time: float) -> np.ndarray:
    """C / K without its integral action, at the s that Tustin's rule gives each angle."""
    s = 2j * np.tan(angles / 2)
    return 1 + derivative_time * s / (1 + _filter_time(derivative_time) * s)


def _integral_gains(plants: Plants, settings: np.ndarray, limit: float) -> np.ndarray:
    """For (K, T_d) in samples, the largest kᵢ up to which each loop is stable and within `limit`; 0 if none is."""
    gain, derivative_time = settings
    a = 1 + plants.response * (gain * _lead(plants.angles, derivative_time))
    b = plants.response * (-0.5j / np.tan(plants.angles / 2))
    # |a + kb|² = 1 / limit², with the margin of a thousandth that the grid's spacing calls for
    room, along = a.real**2 + a.imag**2 - (1.001 / limit) ** 2, a.real * b.real + a.imag * b.imag
    square = along**2 - room * (b.real**2 + b.imag**2)
    touches = (square > 0) & (along < 0)
    roots = np.full(a.shape, np.inf)
    roots[touches] = room[touches] / (np.sqrt(square[touches]) - along[touches])
    # The filter's denominator is stable, and so does not wind. A little integral action is stable if L / (1 + L) > 0.
    good = (room.min(axis=1) > 0) & plants.stable(a) & ((1 - 1 / a[:, 0]).real > 0)
    most = gain / (_TIME_RATIO * derivative_time) if derivative_time else np.inf
    return np.where(good, np.minimum(roots.min(axis=1), most), 0.0)


def _relevant(plants: Plants, spacing: float, derivative_time: float) -> np.ndarray:
    """Positions of angles between which L moves by about `spacing` of the size at which it can come near −1."""
    response = plants.response * _lead(plants.angles, derivative_time)
    envelope = np.maximum.accumulate(np.abs(response).max(axis=0)[::-1])[::-1]
    # Once it has turned well past −180°, L matters only in proportion to its size there.
    turned = np.abs(np.unwrap(np.angle(response[0])) - np.angle(response[0, 0])) > 1.5 * np.pi
    size = np.maximum(envelope, envelope[turned.argmax()] * turned.any() + 1e-300)
    steps = np.abs(np.diff(response)).max(axis=0) / size[:-1]
    return spaced(np.maximum(steps, np.diff(np.log(plants.angles))), spacing)


def _scan(plants: Plants, limit: float, derivative: bool, length: int) -> np.ndarray | None:
    """(K, T_d) at the best point of a coarse grid; None if no point is allowed."""
    size = np.abs(plants.response[0, plants.angles > 0.1 / length])
    lowest, highest = 0.003 / size.max(), 4 / max(size.min(), 1e-12 * size.max())
    best, start = 0.0, None
    for time in np.geomspace(0.05, max(length / 5, 3), round(math.log(length)) + 3) if derivative else [0.0]:
        met, coarse = False, plants.take(slice(None), _relevant(plants, 0.25, time))
        for gain in np.exp(np.arange(math.log(lowest), math.log(highest), 0.35)):
            allowed = np.partition(_integral_gains(coarse, np.array([gain, time]), limit), 1)[1]
            if allowed > best:
                best, start = allowed, np.array([gain, time])
            if met and not allowed:
                break
            met = allowed > 0
        else:
            if met:
                raise OptionError(
                    "The output responds within the input's own sample, so in this model nothing limits the gain. "
                    "A real controller acts a sample later: fit again with the output shifted one sample later."
                )
    return start
