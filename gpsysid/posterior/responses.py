"""Response objects: a curve over time or frequency with its bands, its plot and its table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid import plots
from gpsysid.arguments import fraction, whole_number
from gpsysid.posterior.spread import Band, Blocks, Quantity, Spread

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Labels:
    """What a response shows. With `inputs` its shape is (points, outputs, inputs), otherwise (points, outputs).

    `unit` is the vertical axis's label, in which {output} and {input} stand for the signals' names.
    """

    title: str
    unit: str
    outputs: tuple[str, ...]
    inputs: tuple[str, ...] = ()

    def units(self) -> list[list[str]]:
        """The vertical label of each panel, a row an output."""
        return [[self.unit.format(output=y, input=u) for u in self.inputs or ("",)] for y in self.outputs]


class Response:
    """A curve with its uncertainty. Only `mean` is computed at once; the rest when first asked for.

    Arrays are (points, outputs, inputs), or (points, outputs) for a signal, and (points,) for a single channel.
    """

    _axis_name: str

    def __init__(self, axis: np.ndarray, spread: Spread, labels: Labels) -> None:
        self._axis = axis
        self.spread = spread
        self.labels = labels

    @property
    def mean(self) -> np.ndarray:
        """The response of the posterior-mean model."""
        return _squeeze(self.spread.mean)

    @property
    def std(self) -> np.ndarray:
        """The posterior standard deviation at each point."""
        return _squeeze(self.spread.std)

    def interval(self, level: float = 0.95, simultaneous: bool = False) -> Band:
        """The credible band as (lower, upper).

        It holds each point with probability `level`, or with `simultaneous` each channel's whole curve.
        """
        lower, upper = self._band(level, simultaneous)
        return _squeeze(lower), _squeeze(upper)

    def to_frame(self, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """A table of the axis, mean, std, lower and upper; with several channels also output and input names."""
        import pandas as pd

        names = {"output": self.labels.outputs, "input": self.labels.inputs}
        keys: dict[str, Any] = {key: value for key, value in names.items() if value and self.mean.ndim > 1}
        keys[self._axis_name] = self._axis
        table = pd.MultiIndex.from_product(list(keys.values()), names=list(keys)).to_frame(index=False)
        columns = (self.mean, self.std, *self.interval(level, simultaneous))
        for name, values in zip(("mean", "std", "lower", "upper"), columns, strict=True):
            table[name] = np.moveaxis(values, 0, -1).ravel()
        return table

    def curves(self, level: float = 0.95, simultaneous: bool = False, draws: int = 0) -> plots.Curves:
        """The plain arrays and labels that `gpsysid.plots` draws, with up to `draws` of the posterior's draws."""
        units = self.labels.units()
        shape = (len(self._axis), len(units), len(units[0]))
        mean, lower, upper = (values.reshape(shape) for values in (self.mean, *self.interval(level, simultaneous)))
        band = f"{100 * level:g} % {'simultaneous ' if simultaneous else ''}band"
        drawn = self.spread.some(draws).reshape(-1, *shape) if whole_number(draws, "draws", 0) else None
        return plots.Curves(self._axis, mean, lower, upper, self.labels.title, units, band, drawn)

    def __repr__(self) -> str:
        span = f"{self._axis_name} {self._axis[0]:.4g} to {self._axis[-1]:.4g}"
        return f"<{self.labels.title}: shape {self.mean.shape}, {span}>"

    def _band(self, level: float, simultaneous: bool) -> Band:
        return self.spread.interval(level, simultaneous)


class TimeResponse(Response):
    """An impulse response, step response, simulation or prediction. `measured` outputs are drawn beside it."""

    _axis_name = "time"

    def __init__(self, time: np.ndarray, spread: Spread, labels: Labels, measured: np.ndarray | None = None) -> None:
        super().__init__(time, spread, labels)
        self._measured = measured

    @property
    def time(self) -> np.ndarray:
        """In the data's time unit, (points,)."""
        return self._axis

    def peak(self) -> Quantity:
        """Each channel's value of largest magnitude, with its sign and without noise."""

        def draws() -> np.ndarray:
            return _extreme(np.stack([_extreme(block) for _, block in self.spread.blocks()], axis=1))

        return Quantity("peak", _extreme(self.spread.mean[None])[0], draws)

    def plot(
        self,
        ax: Any = None,
        *,
        level: float = 0.95,
        simultaneous: bool = False,
        draws: int = 0,
        time_unit: str | None = None,
    ) -> Any:
        """Draw the mean, the band and `draws` draws, a panel a channel. Returns the Axes, or an array of them.

        `time_unit`, such as "s", names the data's own on the axis.
        """
        return plots.time_plot(self.curves(level, simultaneous, draws), ax, self._measured, plots.Units(time_unit))


class OmegaResponse(Response):
    """A curve over frequency."""

    _axis_name = "omega"

    @property
    def omega(self) -> np.ndarray:
        """In radians per time unit, (points,)."""
        return self._axis

    def plot(
        self,
        ax: Any = None,
        *,
        level: float = 0.95,
        simultaneous: bool = False,
        draws: int = 0,
        time_unit: str | None = None,
        hertz: bool = False,
        decibels: bool = False,
    ) -> Any:
        """Draw the mean, the band and `draws` draws: of a complex response, as a Bode plot. Returns the Axes.

        Args:
            time_unit: The name of the data's own, such as "s", for the axis.
            hertz: Show cycles per time unit, which are hertz if that is the second.
            decibels: Show a magnitude or a power in decibels.
        """
        return self._draw(ax, plots.Units(time_unit, hertz, decibels), level, simultaneous, draws)

    def _draw(self, ax: Any, units: plots.Units, *band: Any) -> Any:
        return plots.magnitude_plot(self.curves(*band), ax, units, power=not isinstance(self, Magnitude))


class Spectrum(OmegaResponse):
    """A curve over frequency that is never negative."""

    def _band(self, level: float, simultaneous: bool) -> Band:
        lower, upper = super()._band(level, simultaneous)
        return np.maximum(lower, 0.0), upper


class FrequencyResponse(OmegaResponse):
    """The complex G(ω). `std` is √E|G − mean|², and `interval` bounds the real and imaginary parts separately.

    Args:
        omega: (points,).
        mean: Complex, (points, outputs, inputs).
        draws: Complex draws, in blocks.
        std: Gives the exact standard deviations of the real and imaginary parts, (points, outputs, inputs, 2).
        gaussian: Whether those parts are Gaussian.
        branch: Gives the mean's continuous phase to within π, for where `omega` is too coarse to unwrap on.
    """

    def __init__(
        self,
        omega: np.ndarray,
        mean: np.ndarray,
        draws: Blocks,
        outputs: tuple[str, ...],
        inputs: tuple[str, ...],
        *,
        std: Callable[[], np.ndarray] | None = None,
        gaussian: bool = False,
        branch: Callable[[], np.ndarray] | None = None,
    ) -> None:
        parts = Spread(_parts(mean), lambda: map(_parts, draws()), std=std, gaussian=gaussian)
        super().__init__(omega, parts, Labels("Frequency response", "{output} per {input}", outputs, inputs))
        self._mean = mean
        self._branch = branch

    @property
    def mean(self) -> np.ndarray:
        """The complex response of the posterior-mean model."""
        return _squeeze(self._mean)

    @property
    def std(self) -> np.ndarray:
        """The root-mean-square distance from the mean in the complex plane."""
        return _squeeze(np.linalg.norm(self.spread.std, axis=-1))

    @cached_property
    def magnitude(self) -> Magnitude:
        """|G| as a ratio, not in decibels."""
        spread = Spread(np.abs(self._mean), lambda: (np.abs(turned) for _, turned in self._turned()))
        return Magnitude(self.omega, spread, replace(self.labels, title="Magnitude"), self._along)

    @cached_property
    def phase(self) -> Phase:
        """The unwrapped angle of G in radians. Each draw lies on the branch nearest to the mean."""
        mean = np.angle(self._mean)
        if self._branch is not None:
            mean += 2 * np.pi * np.round((self._branch() - mean) / (2 * np.pi))
        else:
            order = np.argsort(self.omega)
            mean[order] = np.unwrap(mean[order], axis=0)
        spread = Spread(mean, lambda: (mean[rows] + np.angle(turned) for rows, turned in self._turned()))
        return Phase(self.omega, spread, replace(self.labels, title="Phase", unit="{input} → {output}"), self._along)

    def plot_nyquist(self, ax: Any = None, *, level: float = 0.95, draws: int = 0) -> Any:
        """Draw G in the complex plane, in the region that holds each of its points with probability `level`."""
        level, draws, order = fraction(level, "level", 0.95), whole_number(draws, "draws", 0), np.argsort(self.omega)
        sample = _whole(self.spread.some(max(draws, 400)))[:, order]
        return plots.nyquist_plot(self._mean[order], sample, self.labels.units(), ax, level, draws)

    def _draw(self, ax: Any, units: plots.Units, *band: Any) -> Any:
        return plots.bode_plot(self.magnitude.curves(*band), self.phase.curves(*band), ax, units)

    @cached_property
    def _along(self) -> Spread:
        """The part of G in the mean's direction. Where its band reaches zero, G = 0 cannot be ruled out."""
        return Spread(np.abs(self._mean), lambda: (turned.real for _, turned in self._turned()))

    def _turned(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The draws, rotated so that the mean is real and positive: no wrap of the phase comes near them."""
        turn = np.exp(-1j * np.angle(self._mean))
        return ((rows, _whole(block) * turn[rows]) for rows, block in self.spread.blocks())

    def _band(self, level: float, simultaneous: bool) -> Band:
        lower, upper = super()._band(level, simultaneous)
        return _whole(lower), _whole(upper)


class _Polar(OmegaResponse):
    def __init__(self, omega: np.ndarray, spread: Spread, labels: Labels, along: Spread) -> None:
        super().__init__(omega, spread, labels)
        self._along = along

    def _may_vanish(self, level: float, simultaneous: bool) -> np.ndarray:
        return self._along.interval(level, simultaneous)[0] <= 0


class Magnitude(_Polar, Spectrum):
    """|G(ω)|. Where the complex band encloses zero, this band starts at zero."""

    def _band(self, level: float, simultaneous: bool) -> Band:
        lower, upper = super()._band(level, simultaneous)
        return np.where(self._may_vanish(level, simultaneous), 0.0, np.minimum(lower, self.spread.mean)), upper


class Phase(_Polar):
    """The angle of G(ω) in radians. Where the complex band encloses zero, this band is the whole circle."""

    def _draw(self, ax: Any, units: plots.Units, *band: Any) -> Any:
        return plots.phase_plot(self.curves(*band), ax, units)

    def _band(self, level: float, simultaneous: bool) -> Band:
        lower, upper = super()._band(level, simultaneous)
        unknown, least, most = self._may_vanish(level, simultaneous), self.spread.mean - np.pi, self.spread.mean + np.pi
        return np.where(unknown, least, np.maximum(lower, least)), np.where(unknown, most, np.minimum(upper, most))


def _squeeze(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1) if values.size == len(values) else values


def _extreme(curves: np.ndarray) -> np.ndarray:
    return np.take_along_axis(curves, np.abs(curves).argmax(axis=1, keepdims=True), axis=1)[:, 0]


def _parts(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=complex)[..., None].view(float)


def _whole(parts: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(parts).view(complex)[..., 0]
