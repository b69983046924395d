"""The panels that plots are made of."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpsysid.errors import OptionError
from gpsysid.plots.curves import Curves

#: A longer curve is drawn through the extremes of this many stretches, which looks the same and is far quicker.
_STRETCHES = 4000

#: The most degrees that a phase axis spans. Dead time winds the phase on without end, and would flatten the rest.
_PHASE_SPAN = 720.0


def time_panels(axes: np.ndarray, curves: Curves, measured: np.ndarray | None) -> None:
    if measured is not None:
        for panel, values in zip(axes[:, 0], measured.T, strict=True):
            style = {"marker": ".", "markersize": 2.5, "linestyle": "none", "color": "0.25", "zorder": 1.5}
            order = np.argsort(curves.x)
            panel.plot(*thinned(curves.x[order], values[order]), label="measured", **style)
    _panels(axes, curves)


def magnitude_panels(axes: np.ndarray, curves: Curves, decibels: float) -> None:
    """`decibels` is their number to a factor of 10, or 0 for a logarithmic axis."""

    def scaled(values: Any) -> Any:
        return decibels * np.log10(np.maximum(values, 1e-300)) if decibels else values

    _panels(axes, curves.mapped(scaled, [[unit + " (dB)" * bool(decibels) for unit in row] for row in curves.units]))
    for (row, column), panel in np.ndenumerate(axes):
        _log_frequency(panel, curves.x)
        mean, lower, upper = (values[:, row, column] for values in (curves.mean, curves.lower, curves.upper))
        if upper.max() > 0:  # an input that has shrunk to exactly zero has no logarithm
            # A band that reaches zero runs off the bottom; the limits follow what can be told from zero.
            bottom = max(np.where(lower > 0, np.maximum(lower, mean / 3), mean).min(), upper.min() / 100)
            panel.set_yscale("linear" if decibels else "log")
            _limit(panel, scaled(max(bottom, 1e-12 * upper.max()) / 1.5), scaled(1.5 * upper.max()))


def phase_panels(axes: np.ndarray, curves: Curves) -> None:
    from matplotlib.ticker import MultipleLocator

    curves = curves.mapped(np.degrees, [[f"Phase (degrees)\n{unit}".strip() for unit in row] for row in curves.units])
    _panels(axes, curves)
    order = np.argsort(np.abs(curves.x))
    for (row, column), panel in np.ndenumerate(axes):
        _log_frequency(panel, curves.x)
        mean, lower, upper = (values[order, row, column] for values in (curves.mean, curves.lower, curves.upper))
        known = upper - lower < 359
        lower, upper, first = (lower[known], upper[known], mean[known][0]) if known.any() else (lower, upper, mean[0])
        top = min(upper.max(), first + (_PHASE_SPAN if lower.min() > first - 180 else _PHASE_SPAN / 2))
        bottom = max(lower.min(), top - _PHASE_SPAN)
        _limit(panel, bottom - 10, top + 10)
        span = np.ptp(panel.get_ylim())
        panel.yaxis.set_major_locator(MultipleLocator(next((x for x in (15, 45, 90) if span < 6 * x), 180)))


def _limit(panel: Any, bottom: float, top: float) -> None:
    """Set the vertical limits, or widen those that were set for an earlier curve."""
    earlier = (np.inf, -np.inf) if panel.get_autoscaley_on() else panel.get_ylim()
    panel.set_ylim(min(bottom, earlier[0]), max(top, earlier[1]))


def _log_frequency(panel: Any, omega: np.ndarray) -> None:
    if omega.min() >= 0 and omega.max() > 0:
        panel.set_xscale("log", nonpositive="mask")


def _panels(axes: np.ndarray, curves: Curves) -> None:
    order = np.argsort(curves.x)
    x = curves.x[order]
    for (row, column), panel in np.ndenumerate(axes):
        mean, lower, upper = (values[order, row, column] for values in (curves.mean, curves.lower, curves.upper))
        (line,) = panel.plot(*thinned(x, mean), linewidth=1.3, label="mean", marker="." if len(x) < 30 else "")
        starts = _starts(len(x))
        band = x[starts], np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts)
        panel.fill_between(*band, color=line.get_color(), alpha=0.25, linewidth=0, label=curves.band)
        if curves.draws is not None:
            drawn = curves.draws[:, order, row, column][:, starts]
            draw_lines(panel, np.broadcast_to(x[starts], drawn.shape), drawn, line.get_color())
        panel.margins(x=0.01)
        set_label(panel, curves.units[row][column])


def draw_lines(panel: Any, x: np.ndarray, y: np.ndarray, colour: Any) -> None:
    """Thin lines, (draws, points), with one entry in the legend."""
    for line in panel.plot(x.T, y.T, color=colour, linewidth=0.5, alpha=0.5, zorder=1.8)[:1]:
        line.set_label("draws")


def _starts(points: int) -> np.ndarray:
    return np.arange(points) if points <= 2 * _STRETCHES else np.arange(_STRETCHES) * points // _STRETCHES


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = _starts(len(x))
    if len(starts) == len(x):
        return x, y
    return x[starts].repeat(2), np.column_stack([np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)]).ravel()


def set_label(panel: Any, text: str) -> None:
    panel.set_ylabel(text, parse_math=False, usetex=False)  # signal names are text, whatever they hold
    panel.grid(True, alpha=0.3)


def add_legend(panel: Any) -> None:
    for text in panel.legend(fontsize="small", loc="best").get_texts():
        text.set_usetex(False)  # TeX would take the per cent sign for a comment


def new_figure(width: float, height: float) -> Any:
    from matplotlib import pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def axes_grid(ax: Any, rows: int, columns: int, *, shared: bool = True) -> np.ndarray:
    if ax is None:
        figure = new_figure(max(7.0, 3.6 * columns), max(4.0, 2.4 * rows + 0.6))
        return figure.subplots(rows, columns, sharex=shared, squeeze=False)
    axes = np.asarray(ax, dtype=object)
    if axes.size != rows * columns or not all(hasattr(panel, "fill_between") for panel in axes.flat):
        raise OptionError(
            f"This plot has {rows} × {columns} panels. Pass that many Axes as ax, "
            f"such as plt.subplots({rows}, {columns})[1], or leave ax out."
        )
    return axes.reshape(rows, columns)


def finish(axes: np.ndarray, title: str, x_label: str, *, own: bool) -> Any:
    for panel in axes[-1]:
        panel.set_xlabel(x_label, parse_math=False)
    if own and axes.shape[1] > 1:
        axes[0, 0].figure.suptitle(title)
    elif not axes[0, 0].get_title():
        axes[0, 0].set_title(title)
    add_legend(axes[0, 0])
    return axes.item() if axes.size == 1 else axes.squeeze() if axes.shape[1] == 1 else axes
