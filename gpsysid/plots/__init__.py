"""Band plots of plain arrays. Each function draws on the given Axes or on a new figure, and returns the Axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpsysid.plots.curves import PLAIN, Curves, Units
from gpsysid.plots.nyquist import nyquist_plot
from gpsysid.plots.panels import (
    add_legend,
    axes_grid,
    finish,
    magnitude_panels,
    new_figure,
    phase_panels,
    set_label,
    thinned,
    time_panels,
)

__all__ = [
    "Curves",
    "Units",
    "bode_plot",
    "magnitude_plot",
    "nyquist_plot",
    "phase_plot",
    "signal_plot",
    "time_plot",
    "validation_plot",
]


def time_plot(curves: Curves, ax: Any = None, measured: np.ndarray | None = None, units: Units = PLAIN) -> Any:
    """Curves over time, with the `measured` outputs, (points, rows), if there are any."""
    axes = axes_grid(ax, *curves.mean.shape[1:])
    time_panels(axes, curves, measured)
    return finish(axes, curves.title, units.time_label, own=ax is None)


def signal_plot(time: np.ndarray, values: np.ndarray, names: Sequence[str], title: str, units: Units = PLAIN) -> Any:
    """Plain signals, (points, names), a panel each on a new figure. Dots show a sample between missing ones."""
    axes = new_figure(9.0, 1.5 * len(names) + 0.9).subplots(len(names), 1, sharex=True, squeeze=False)[:, 0]
    for panel, name, signal in zip(axes, names, values.T, strict=True):
        panel.plot(*thinned(time, signal), linewidth=0.8, marker=".", markersize=2)
        panel.margins(x=0.01)
        set_label(panel, name)
    axes[0].set_title(title, parse_math=False)
    axes[-1].set_xlabel(units.time_label, parse_math=False)
    return axes


def magnitude_plot(curves: Curves, ax: Any = None, units: Units = PLAIN, *, power: bool = False) -> Any:
    """Magnitudes, or with `power` their squares, over frequency on logarithmic axes."""
    axes = axes_grid(ax, *curves.mean.shape[1:])
    magnitude_panels(axes, units.frequencies(curves), (10 if power else 20) * units.decibels)
    return finish(axes, curves.title, units.frequency_label, own=ax is None)


def phase_plot(curves: Curves, ax: Any = None, units: Units = PLAIN) -> Any:
    """Phases, given in radians and drawn in degrees."""
    axes = axes_grid(ax, *curves.mean.shape[1:])
    phase_panels(axes, units.frequencies(curves))
    return finish(axes, curves.title, units.frequency_label, own=ax is None)


def bode_plot(magnitude: Curves, phase: Curves, ax: Any = None, units: Units = PLAIN) -> Any:
    """Magnitude above phase for each output: 2·outputs by inputs panels."""
    rows, columns = magnitude.mean.shape[1:]
    axes, labels = axes_grid(ax, 2 * rows, columns), [[f"Magnitude\n{unit}" for unit in row] for row in magnitude.units]
    magnitude_panels(axes[::2], units.frequencies(replace(magnitude, units=labels)), 20 * units.decibels)
    phase_panels(axes[1::2], units.frequencies(replace(phase, units=[[""] * columns] * rows)))
    return finish(axes, "Frequency response", units.frequency_label, own=ax is None)


def validation_plot(
    curves: Curves, measured: np.ndarray, notes: list[str], correlations: Curves, ax: Any = None, units: Units = PLAIN
) -> Any:
    """For each output, the model over the measurements and, below, a row of residual correlations with bounds.

    Returns the Axes, (outputs, 2 + inputs): the time plot, the autocorrelation, and a cross-correlation an input.
    """
    rows, columns = correlations.mean.shape[1:]
    if ax is None:
        figure = new_figure(max(9.0, 2.8 * columns), 5.0 * rows)
        cells = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 2] * rows)
        places = [[cells[2 * row, :], *(cells[2 * row + 1, k] for k in range(columns))] for row in range(rows)]
        ax = [[figure.add_subplot(place) for place in line] for line in places]
    axes = axes_grid(ax, rows, columns + 1)
    time_panels(axes[:, :1], curves, measured)
    for panel, note in zip(axes[:, 0], notes, strict=True):
        panel.set_title(note, parse_math=False)
        panel.set_xlabel(units.time_label, parse_math=False)
    add_legend(axes[0, 0])
    for (row, column), panel in np.ndenumerate(axes[:, 1:]):
        values, lower, upper = (v[:, row, column] for v in (correlations.mean, correlations.lower, correlations.upper))
        shown = np.isfinite(values)
        panel.fill_between(correlations.x, lower, upper, where=shown, color="0.85", label=correlations.band)
        panel.vlines(correlations.x[shown], 0, values[shown])
        panel.plot(correlations.x, values, ".", markersize=4)
        set_label(panel, correlations.units[row][column])
        panel.set_xlabel("Lag (samples)")
    add_legend(axes[0, 1])
    return axes
