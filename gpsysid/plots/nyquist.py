"""A complex response in the plane, with the region of its uncertainty."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpsysid.plots.panels import (
    axes_grid,
    draw_lines,
    finish,
    set_label,
)


def nyquist_plot(
    mean: np.ndarray,
    sample: np.ndarray,
    names: list[list[str]],
    ax: Any,
    level: float,
    draws: int,
    radius: float | None = None,
) -> Any:
    """Complex curves, (points, rows, columns), under ellipses that each hold a share `level` of their `sample`.

    The first `draws` of the sample, (draws, points, rows, columns), are drawn too. With a `radius` the curve is a
    loop's: the plot shows the surroundings of −1, and the circle of that radius about it.
    """
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Circle

    axes = axes_grid(ax, *mean.shape[1:], shared=False)
    for (row, column), panel in np.ndenumerate(axes):
        curve, drawn = mean[:, row, column], sample[:, :, row, column]
        # An integrator's curve comes in from infinity.
        shown = np.abs(curve) < (np.inf if radius is None else 10.0)
        shown[np.abs(curve).argmin()] = True
        curve, drawn = curve[shown], drawn[:, shown]
        (line,) = panel.plot(curve.real, curve.imag, linewidth=1.3, label="mean")
        draw_lines(panel, drawn[:draws].real, drawn[:draws].imag, line.get_color())
        # Opaque and pale, the ellipses merge into one region where they overlap.
        tint = 0.75 + 0.25 * np.array(to_rgb(line.get_color()))
        region = PolyCollection(list(_regions(curve, drawn, level)), color=tint, linewidth=0.3, zorder=0.4)
        panel.add_collection(region).set_label(f"{100 * level:g} % region")
        panel.autoscale_view()
        if radius is not None:
            panel.plot(-1, 0, "k+", markersize=9)
            if radius:
                label = f"peak sensitivity {1 / radius:.3g}"
                panel.add_patch(Circle((-1, 0), radius, fill=False, linestyle="--", color="0.3", label=label))
            panel.set(xlim=(-2.5, 1.0), ylim=(-2.0, 1.0))
        panel.set_aspect("equal", adjustable="datalim" if radius is None else "box")
        set_label(panel, f"Imaginary part\n{names[row][column]}".strip())
    return finish(axes, "Nyquist plot", "Real part", own=ax is None)


def _regions(curve: np.ndarray, drawn: np.ndarray, level: float) -> Iterator[np.ndarray]:
    """Polygons, (corners, 2), that sweep each point's ellipse along the curve to the next one's."""
    errors = np.stack([(drawn - curve).real, (drawn - curve).imag], axis=-1).swapaxes(0, 1)
    values, vectors = np.linalg.eigh(errors.mT @ errors / errors.shape[1])
    roots = vectors * np.sqrt(-2 * np.log1p(-level) * values.clip(0))[:, None] @ vectors.mT
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    normals = np.column_stack([np.cos(turn), np.sin(turn)])
    # Each ellipse's furthest point in every direction; the further of two neighbours' gives their convex hull.
    pulled = normals @ roots
    pulled /= np.linalg.norm(pulled, axis=-1, keepdims=True) + 1e-300
    rims = np.column_stack([curve.real, curve.imag])[:, None] + pulled @ roots
    for first, second in zip(rims, [*rims[1:], rims[-1]], strict=True):
        yield np.where(((first - second) * normals).sum(axis=1, keepdims=True) > 0, first, second)
