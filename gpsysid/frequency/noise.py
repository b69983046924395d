"""The size of the noise at each point, and the points that are set aside.

A group's variance is a sum of a few non-negative shapes: a constant, |G|², or hats over frequency. The sum with the
best Bayesian information criterion is taken.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from gpsysid.frequency.rows import Rows

#: The chance that noise alone has any point set aside.
_FALSE_ALARM = 0.01

#: Before any fit, a point is suspect if it lies this many of its neighbours' steps from their median.
_SPIKE = 3.0

#: Points for each hat, at least; and the most hats.
_POINTS_A_HAT, _HATS = 15, 10

#: Noise is taken to be at least this share of the response: less is rounding.
LEAST = 1e-6

#: The noise models that have one level at most, in words.
SIMPLE = ("as given", "constant", "in proportion to the response")


def first_guess(rows: Rows) -> Rows:
    """From the scatter between neighbouring points, with no model."""
    std = rows.std.copy()
    for group, given, recorded in zip(rows.groups, rows.given, rows.recorded, strict=True):
        y = rows.output[group]
        if recorded and not given and len(y) >= 3 * _POINTS_A_HAT:
            squares = _local_errors(rows.drive[group], y)
            std[group] = np.sqrt(_variance(squares, np.full(len(y), squares.mean()), squares > 0, hats=True)[0])
            continue
        if recorded or len(y) < 5:
            std[group] = std[group] if given else 0.1 * math.sqrt(np.mean(np.abs(y) ** 2)) or 1.0
            continue
        middle = _median(y.real, 5) + 1j * _median(y.imag, 5)
        steps = _median(np.abs(np.diff(y, prepend=y[1])), 11)
        spikes = np.abs(y - middle) > _SPIKE * np.maximum(steps, std[group] if given else 0)
        spikes[:2] = spikes[-2:] = False  # a median does not follow a slope to the end
        y = np.where(spikes, middle, y)
        if not given:
            # The median of an exponential variable is log 2 times its mean.
            squares = _median(np.pad(np.abs(np.diff(y, 2)) ** 2 / 6, 1, "edge"), 9) / math.log(2)
            size = _median(np.abs(y), 3) ** 2
            std[group] = np.sqrt(_variance(squares, size, np.ones(len(y), bool), hats=False, worth=0.2)[0])
        std[group][spikes] = np.inf
    return rows.under(std)


def _local_errors(drive: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The squared errors of a record's Y when each channel's response is a parabola over each short stretch."""
    drive, found = drive[:, drive.any(axis=0)], []
    for points in np.array_split(np.arange(len(y)), max(len(y) // (3 * drive.shape[1] + 8), 1)):
        columns = np.hstack([drive[points] * np.linspace(-1, 1, len(points))[:, None] ** power for power in range(3)])
        errors = y[points] - columns @ np.linalg.lstsq(columns, y[points])[0]
        found.append(np.abs(errors) ** 2 * len(points) / max(len(points) - columns.shape[1], 1))
    return np.concatenate(found)


def proportional(rows: Rows, power: int) -> Rows:
    """With the noise in proportion to a `power` of the measured response, where it was not given."""
    std = rows.std.copy()
    for group, given in zip(rows.groups, rows.given, strict=True):
        size = _median(np.abs(rows.output[group]), 3) ** power
        if not given and size.all():
            std[group] = np.where(np.isfinite(std[group]), size * np.median(std[group] / size), np.inf)
    return rows.under(std)


def learned(
    rows: Rows, stated: np.ndarray, fitted: np.ndarray, doubt: np.ndarray, scale: float
) -> tuple[Rows, list[str]]:
    """The noise that the residuals show, and each group's in words.

    Args:
        stated: The `std` that the user gave, in the groups that have one.
        fitted: The model's Y, and `doubt` its variance, (points,).
        scale: The factor on the variance of `rows` that the fit found.
    """
    squares, std, words = np.abs(rows.output - fitted) ** 2, stated.copy(), []
    limit = math.log(len(squares) / _FALSE_ALARM)
    for group, given in zip(rows.groups, rows.given, strict=True):
        own, used = squares[group], np.isfinite(rows.std[group])
        # A point that was left out errs by the model's doubt too. One that was fitted has lost as much of its noise.
        extra, fitted_share = doubt[group] * ~used, (doubt[group] / rows.std[group] ** 2 / scale).clip(0, 0.8)
        for _ in range(3):
            variance, text = stated[group] ** 2 * scale, SIMPLE[0]
            if not given:
                shown = np.where(extra > own / 4, np.nan, own / (1 - fitted_share))
                variance, text = _variance(shown, np.abs(fitted[group]) ** 2, used & np.isfinite(shown), hats=True)
                std[group] = np.sqrt(variance)
            used = own < limit * (1 + rows.real[group]) * (variance + extra)
        std[group][~used] = np.inf
        words.append(text)
    return rows.under(std), words


def alike(one: Rows, other: Rows) -> bool:
    """Whether two noise models set the same points aside and, but for a factor, weigh the rest much the same."""
    used = np.isfinite(one.std)
    return bool((used == np.isfinite(other.std)).all() and np.log(one.std[used] / other.std[used]).std() < 0.15)


def _median(values: np.ndarray, width: int) -> np.ndarray:
    return ndimage.median_filter(values, min(width, len(values)), mode="mirror")


def _variance(
    squares: np.ndarray, size: np.ndarray, used: np.ndarray, *, hats: bool, worth: float = 1.0
) -> tuple[np.ndarray, str]:
    """The variance at each point, from the `used` ones among `squares`, each `worth` so many independent ones."""
    count, top = len(squares), size.max() or 1.0
    size, used = size / top + 1e-30, used if used.any() else np.ones(count, bool)
    floor = LEAST**2 * (size + size.mean() * 1e-8)
    squares = np.maximum(np.nan_to_num(squares) / top, floor)[used]
    shapes = {
        SIMPLE[1]: np.ones((count, 1)),
        SIMPLE[2]: size[:, None],
        "constant, plus a part in proportion to the response": np.column_stack([np.ones(count), size]),
    }
    ranks = np.arange(count) / max(count - 1, 1)
    for knots in sorted({3, min(count // _POINTS_A_HAT, _HATS)}) if hats and count >= 3 * _POINTS_A_HAT else ():
        for place, where in (
            (ranks, ""),
            (np.log1p(ranks * count / 4) / math.log1p(count / 4), ", dense at the low end"),
        ):
            bumps = np.maximum(1 - np.abs(place[:, None] * (knots - 1) - np.arange(knots)), 0) ** 2
            bumps /= bumps.sum(axis=1, keepdims=True)
            shapes[f"varying with frequency, on {knots} knots{where}"] = bumps
            if not where:
                shapes[f"a share of the response that varies with frequency, on {knots} knots"] = size[:, None] * bumps
    found = []
    for text, shape in shapes.items():
        seen = shape[used]
        levels = np.full(shape.shape[1], np.median(squares / seen.sum(axis=1)))
        for _ in range(1 if len(levels) == 1 else 30):  # a fixed point of the likelihood's gradient
            inverse = 1 / (seen @ levels)
            levels *= (squares * inverse**2 @ seen + 1e-300) / (inverse @ seen + 1e-300)
        variance = np.maximum(shape @ levels, floor)
        deviance = 2 * worth * np.sum(np.log(variance[used]) + squares / variance[used])
        found.append((deviance + len(levels) * math.log(2 * count), text, variance * top))
    _, text, variance = min(found, key=lambda one: one[0])
    return variance, text
