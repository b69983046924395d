"""What a plot is given: curves with bands, and the units of its axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Units:
    """What the axes show.

    Attributes:
        time: The time unit's name, such as "s" or "min"; None if it is not known.
        hertz: Frequency in cycles, not radians, per time unit.
        decibels: Magnitude as 20 log₁₀, and power as 10 log₁₀.
    """

    time: str | None = None
    hertz: bool = False
    decibels: bool = False

    @property
    def time_label(self) -> str:
        return f"Time ({self.time})" if self.time else "Time"

    @property
    def frequency_label(self) -> str:
        if self.hertz and self.time == "s":
            return "Frequency (Hz)"
        turn = "cycles" if self.hertz else "rad"
        return f"Frequency ({turn}/{self.time})" if self.time else f"Frequency ({turn} per time unit)"

    def frequencies(self, curves: Curves) -> Curves:
        return replace(curves, x=curves.x / (2 * np.pi)) if self.hertz else curves


PLAIN = Units()


@dataclass(frozen=True, eq=False)
class Curves:
    """A grid of curves with bands.

    Attributes:
        x: (points,).
        mean: (points, rows, columns), as are `lower` and `upper`.
        units: The vertical label of each panel, by row and column.
        band: What the band is, for the legend.
        draws: Curves to draw over the band, (draws, points, rows, columns).
    """

    x: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    title: str
    units: list[list[str]]
    band: str
    draws: np.ndarray | None = None

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], units: list[list[str]]) -> Curves:
        """With a rising `function` applied to every value, and new labels."""
        names = [name for name in ("mean", "lower", "upper", "draws") if getattr(self, name) is not None]
        values: dict[str, Any] = {name: function(getattr(self, name)) for name in names}
        return replace(self, units=units, **values)
