"""The margins and the peak sensitivity of a feedback loop around the posterior."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpsysid import plots
from gpsysid.arguments import fraction, whole_number
from gpsysid.posterior import polynomials
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.loop import Plants
from gpsysid.posterior.spread import Quantity

#: A loop gain whose logarithm is further from 0 is a zero or a pole on the axis, such as Tustin's, and no crossing.
_LOG_RANGE = 25

#: Draws that are kept for the plot.
_PLOTTED = 200


@dataclass(frozen=True, eq=False)
class Margins:
    """The margins of the loop L = C·G. Where there are several crossings, each is that of the nearest to −1.

    Attributes:
        gain: The factor on the loop's gain that takes it to the edge of stability; inf if none does.
        phase: The phase lag that does so, in degrees; inf if |L| is never 1.
        delay: The least further dead time that does so, in time units; 0 for an unstable loop.
        sensitivity: The peak of |1 / (1 + L)| over frequency; inf for an unstable loop.
        phase_crossover: The frequency of the mean model's gain margin, in radians per time unit; NaN if none.
        gain_crossover: That of its phase margin.
        stable_probability: The share of the posterior's draws whose closed loop is stable.
    """

    gain: Quantity
    phase: Quantity
    delay: Quantity
    sensitivity: Quantity
    phase_crossover: float
    gain_crossover: float
    stable_probability: float
    _loops: np.ndarray = field(repr=False)

    def plot(self, ax: Any = None, *, level: float = 0.95, draws: int = 0) -> Any:
        """Draw L's Nyquist curve near −1, with its uncertainty and the circle of the peak sensitivity."""
        loops = self._loops[:, :, None, None]
        level, draws = fraction(level, "level", 0.95), whole_number(draws, "draws", 0)
        return plots.nyquist_plot(loops[0], loops[1:], [[""]], ax, level, draws, 1 / float(self.sensitivity))

    def __repr__(self) -> str:
        rows = [(self.gain, self.phase_crossover), (self.phase, self.gain_crossover)]
        lines = [f"{margin}" + (f" at omega = {omega:.4g}" if np.isfinite(omega) else "") for margin, omega in rows]
        stable = f"closed loop stable in {100 * self.stable_probability:.3g} % of draws"
        return "\n".join([*lines, str(self.delay), str(self.sensitivity), stable])


def margins(ensemble: Ensemble, numerator: np.ndarray, denominator: np.ndarray, row: int, column: int) -> Margins:
    """The margins with the controller numerator(q⁻¹)/denominator(q⁻¹) from output `row` to input `column`."""
    ensemble.require_causal("stability margins")
    plants, dt = Plants.of(ensemble, row, column), ensemble.estimate.dt
    angles = plants.angles
    top, bottom = (polynomials.evaluate(p[None, :, None, None], angles)[0, :, 0, 0] for p in (numerator, denominator))
    bottom[bottom == 0] = 1e-17 * np.abs(denominator).sum()  # a pole on the axis
    loop = plants.response * (top / bottom)
    difference = 1 + loop
    stable = plants.stable(difference, bottom)
    gain, phase_crossover = _gain_margin(loop, angles)
    phase, gain_crossover, delay = _phase_margin(loop, angles)

    def quantity(name: str, values: np.ndarray) -> Quantity:
        return Quantity(name, values[0], lambda: values[1:])

    return Margins(
        quantity("gain margin", gain),
        quantity("phase margin in degrees", phase),
        quantity("delay margin", np.where(stable, delay * dt, 0.0)),
        quantity("peak sensitivity", np.where(stable, _peak_sensitivity(difference, angles), np.inf)),
        float(phase_crossover[0]) / dt,
        float(gain_crossover[0]) / dt,
        float(stable[1:].mean()),
        loop[: _PLOTTED + 1].copy(),
    )


def _crossings(loop: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each model and point after which `side` changes, with log(−L) there and its change up to the next point."""
    model, point = np.nonzero(side[:, 1:] != side[:, :-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return model, point, np.log(-loop[model, point]), np.log(loop[model, point + 1] / loop[model, point])


def _between(angles: np.ndarray, point: np.ndarray, share: np.ndarray) -> np.ndarray:
    return angles[point] * (angles[point + 1] / angles[point]) ** share


def _gain_margin(loop: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factor and its angle, each (models,)."""
    model, point, start, change = _crossings(loop, loop.imag > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = -start.imag / change.imag
        share[~((share >= 0) & (share <= 1))] = np.nan  # the positive real axis
        # L is real at both ends of the axis, unless it integrates, and there touches the line without crossing.
        at_rest = np.abs(loop[:, 0] - loop[:, 1]) < 1e-3 * np.abs(loop[:, 0])
        ends = np.log(-np.r_[np.where(at_rest, loop[:, 0].real, np.nan), loop[:, -1].real])
    sizes, every = np.r_[start.real + share * change.real, ends], np.arange(len(loop))
    where = np.r_[_between(angles, point, share), np.repeat([0, np.pi], len(loop))]
    sizes[~(np.abs(sizes) < _LOG_RANGE)] = np.nan
    size, angle = _least(len(loop), np.r_[model, every, every], sizes, where)
    return np.where(np.isnan(size), np.inf, np.exp(-size)), angle


def _phase_margin(loop: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The margin in degrees, its angle, and the delay margin in samples, each (models,)."""
    model, point, start, change = _crossings(loop, np.abs(loop) > 1)
    with np.errstate(invalid="ignore"):
        share = -start.real / change.real
        lead, where = (start.imag + share * change.imag) % (2 * np.pi), _between(angles, point, share)
    phase, angle = _least(len(loop), model, np.where(lead > np.pi, lead - 2 * np.pi, lead), where)
    delay = _least(len(loop), model, lead / where, where)[0]
    return np.where(np.isnan(phase), np.inf, np.degrees(phase)), angle, np.where(np.isnan(delay), np.inf, delay)


def _least(count: int, model: np.ndarray, values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """For each of `count` models, its value nearest to zero and that one's place, (2, count); NaN if it has none."""
    order = np.argsort(np.abs(values))[: np.count_nonzero(~np.isnan(values))]
    models, first = np.unique(model[order], return_index=True)
    result = np.full((2, count), np.nan)
    result[:, models] = values[order[first]], where[order[first]]
    return result


def _peak_sensitivity(difference: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """1 / min |1 + L|, with the minimum sought on a parabola through the three points around the least."""
    nearest = np.abs(difference).argmin(axis=1).clip(1, len(angles) - 2)
    around = nearest[:, None] + np.arange(-1, 2)
    (x0, x1, x2), (y0, y1, y2) = angles[around].T[..., None], np.take_along_axis(difference, around, 1).T[..., None]
    x = x0 + (x2 - x0) * np.linspace(0, 1, 41)
    slope = (y1 - y0) / (x1 - x0)
    curve = y0 + (x - x0) * (slope + (x - x1) * ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0))
    return 1 / np.maximum(np.abs(curve).min(axis=1), 1e-300)
