"""Signals that were logged at different times, on one grid. Inputs are held; outputs are never interpolated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpsysid.errors import DataError
from gpsysid.tables.grid import MAX_GAPS, check_rows, sample_time
from gpsysid.tables.signals import Signal

#: Fewer samples than this, however evenly spaced, may be the changes of an input that was logged only as it changed.
MIN_REGULAR = 20


def own_step(signal: Signal) -> float | None:
    """The step of a signal that was sampled at a steady rate, with few gaps; otherwise None."""
    times = np.unique(signal.times.values)
    if len(times) < MIN_REGULAR:
        return None
    try:
        step, rows, _ = sample_time(times, signal.source, str)
    except DataError:
        return None
    return step if rows is None or np.mean(np.diff(rows) > 1) <= MAX_GAPS else None


def common_grid(signals: Sequence[Signal], dt: float | None) -> tuple[np.ndarray, list[np.ndarray], float, list[str]]:
    """The grid's times (N,), each signal's values on it (N,), its dt, and notes on how each was put there.

    The grid is that of the fastest signal unless `dt` is given. It runs from when every input is known to the last
    output, or to where an input ends.
    """
    steps = [own_step(signal) for signal in signals]
    dt, anchor = _grid_step(signals, steps, dt)
    inputs = [(one.times.values, step) for one, step in zip(signals, steps, strict=True) if one.role == "inputs"]
    outputs = [one.times.values[~np.isnan(one.values)] for one in signals if one.role == "outputs"]
    first = max(times[0] for times, _ in inputs)
    last = max(times[-1] for times in outputs or [times for times, _ in inputs])
    last = min([last, *(times[-1] + max(step - dt, 0) for times, step in inputs if step)])
    start = anchor + dt * np.floor((first - anchor) / dt + 0.5)
    count = int(np.floor((last - start) / dt + 0.5)) + 1
    if count < 2:
        spans = ", ".join(f"{one.name!r} {one.times.values[0]:g} to {one.times.values[-1]:g}" for one in signals[:6])
        raise DataError(f"The signals share no stretch of time. From the earliest stamp, they run: {spans}.")
    check_rows(
        count, sum(len(one.values) for one in signals), len(signals), f"A grid of dt = {dt:g}", "Give a larger dt."
    )

    notes, columns = [f"The signals were put on one grid of {count:,} samples, with dt = {dt:g}."], []
    for signal, step in zip(signals, steps, strict=True):
        position = (signal.times.values - start) / dt
        if signal.role == "outputs":
            values, how = _nearest(position, signal.values, count)
        else:
            values, how = _held(position, signal.values, count, step and step / dt)
        if np.isnan(values).all():
            raise DataError(f"{signal.source}: {signal.name!r} has no sample in the time that all the inputs cover.")
        columns.append(values)
        notes += [f"{signal.name!r} {'; it '.join(how)}."] if how else []
    return start + dt * np.arange(count), columns, dt, notes


def _grid_step(signals: Sequence[Signal], steps: list[float | None], dt: float | None) -> tuple[float, float]:
    """The grid's dt, and a time that lies on it."""
    span, rates = max(np.ptp(signal.times.values) for signal in signals), []
    for signal, step in zip(signals, steps, strict=True):
        times = np.unique(signal.times.values)
        if step:
            rates.append((step, step, float(times[0])))
        elif len(times) > 1:
            # An uneven signal sets the grid only if it has twice the samples of the steady ones. Its short steps show
            # the scan that a historian thinned, unless they are bursts.
            mean = span / (len(times) - 1)
            short = float(np.quantile(np.diff(times), 0.25, method="lower"))
            rates.append(
                (2 * mean, float(f"{short:.6g}" if short > mean / 20 else f"{mean / 20:.1g}"), float(times[0]))
            )
    if not rates:
        raise DataError(f"{signals[0].source}: the time never advances, so it gives no dt.")
    _, fastest, anchor = min(rates, key=lambda rate: rate[0])
    if dt is not None:
        return float(dt), anchor
    # Steps of 2 and 3 both lie on a grid of 1.
    ratios = np.array([step / fastest for step in steps if step and step < 5 * fastest])
    parts = next((k for k in range(1, 6) if (np.abs(k * ratios - np.rint(k * ratios)) < 0.01 * k * ratios).all()), 1)
    return fastest / parts, anchor


def _rows(position: np.ndarray) -> np.ndarray:
    """The nearest rows. A steady offset is taken out first, or jitter about half a step would round both ways."""
    mean = np.exp(2j * np.pi * position).mean()
    return np.rint(position - (np.angle(mean) / (2 * np.pi) if abs(mean) > 0.8 else 0))


def _nearest(position: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, list[str]]:
    """An output on `count` rows, each with the nearest sample within about half a step, or NaN; and words for that."""
    position, values = position[~np.isnan(values)], values[~np.isnan(values)]
    rows = _rows(position).astype(np.int64)
    inside = np.flatnonzero((rows >= 0) & (rows < count))
    error = np.abs(position - rows)
    by_error = inside[np.argsort(error[inside], kind="stable")]
    kept = by_error[np.unique(rows[by_error], return_index=True)[1]]
    column = np.full(count, np.nan)
    column[rows[kept]] = values[kept]
    words = (
        [f"has a sample at {len(kept):,} of the grid's times, and is not interpolated between"]
        if len(kept) < count
        else []
    )
    words += _moved(error[kept])
    if len(kept) < len(inside):
        words.append(f"lost {len(inside) - len(kept):,} samples that share a step with a nearer one")
    if len(inside) < len(values):
        words.append(f"lost {len(values) - len(inside):,} samples outside the time that the inputs cover")
    return column, words


def _held(position: np.ndarray, values: np.ndarray, count: int, step: float | None) -> tuple[np.ndarray, list[str]]:
    """An input on `count` rows, as the mean over each step of its held samples; and words for that.

    `position` (n,) and the input's own `step` are in rows. One with a step is unknown in its gaps; one without was
    logged as it changed, and is held for as long as it takes.
    """
    gaps = np.flatnonzero(np.diff(position, append=np.inf) > 1.5 * step) if step else np.arange(0)
    if step and step >= 0.99:
        words = [f"is slower than the grid, so each value was held for {step:.3g} steps"] if step > 1.01 else []
        rows = _rows(position)
        words += _moved(np.abs(rows - position))
        position, ends = rows, rows[gaps] + round(step)
    else:
        longest = np.diff(position, append=max(count, position[-1])).max()
        words = [
            "is faster than the grid, so each step has its mean"
            if step
            else f"is logged at uneven times, so each value was held until the next, for up to {longest:.0f} steps"
        ]
        position, ends = np.round(position, 6), np.round(position[gaps] + (step or 0), 6)
    position[0] = np.floor(position[0])  # the grid may start up to half a step before it
    position = np.minimum.accumulate(np.insert(position, gaps + 1, ends)[::-1])[::-1]
    values = np.insert(values, gaps + 1, np.nan)

    latest = np.searchsorted(position, np.arange(count), side="right") - 1
    column = np.where(latest >= 0, values[latest], np.nan)
    within = np.flatnonzero((position % 1 > 0) & (position > 0) & (position < count))
    np.add.at(column, position[within].astype(int), (values[within] - values[within - 1]) * (-position[within] % 1))
    if unknown := np.count_nonzero(np.isnan(column)):
        words.append(f"is missing on {unknown:,} of the grid's samples")
    return column, words


def _moved(distances: np.ndarray) -> list[str]:
    most = distances.max(initial=0)
    return [f"was moved to the nearest times, by up to {most:.2g} of a step"] if most > 1e-3 else []
