"""The sample time of a column of times, and whether they are regular enough to have one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpsysid.errors import DataError, LimitError
from gpsysid.limits import MAX_VALUES

#: The largest root-mean-square error of the steps that is still jitter, as a share of dt.
MAX_JITTER = 0.125

#: The most that the mean step over `WINDOW` samples may differ from dt, as a share of it.
MAX_DRIFT = 0.03
WINDOW = 100

#: The share of stamps that may repeat the one before. One is always allowed.
MAX_REPEATS = 0.01

#: The share of steps that may be gaps of any length. Up to half may be, if each is a whole number of steps.
MAX_GAPS = 0.1

#: A grid of over a million rows may have this many for each sample that was logged.
MAX_ROWS_PER_SAMPLE = 100

IRREGULAR_REMEDY = "gpsysid.read_log gives the true times, and gpsysid.fit_continuous fits samples taken at any times."


class IrregularTimeError(DataError):
    """The samples are not evenly spaced. `read_log` reads them, and `fit_continuous` fits them."""


def sample_time(
    times: np.ndarray, source: str, place: Callable[[int], str]
) -> tuple[float, np.ndarray | None, list[str]]:
    """dt for finite, non-decreasing `times` (N,), their rows on the grid (N,), and notes on what was accepted.

    Every time stays one sample. The rows are None where there is no gap.
    """
    steps = np.diff(times)
    if not steps.any():
        raise DataError(f"{source}: the time never advances, so it gives no dt. Give dt and no time column.")

    def refuse(step: int, cause: str) -> IrregularTimeError:
        return IrregularTimeError(f"{source}, {place(int(step) + 1)}: {cause} {IRREGULAR_REMEDY}")

    notes, repeats, gaps = [], np.arange(0), np.arange(0)
    low, high = steps.min(), steps.max()
    if high > 1.2 * low and (tick := _undo_rounding(steps)):
        notes.append(f"The times are rounded to {tick:g}; within that, they are even.")
    if steps.max() > 1.25 * steps.min():
        typical = float(np.quantile(steps[steps > 0], 0.5, method="lower"))
        counts = np.rint(steps / typical)
        allowed = max(1, MAX_REPEATS * len(times))
        # A long step beside a short one is one stamp out of place; no sample is missing or extra.
        displaced = np.flatnonzero((counts[:-1] + counts[1:] == 2) & (counts[:-1] != 1))
        if 0 < len(displaced) <= allowed:
            for k in displaced:
                steps[k : k + 2], counts[k : k + 2] = steps[k : k + 2].mean(), 1
            notes.append(f"A time stamp is over half a step out of place {_at(displaced, place)}; the row was kept.")
        repeats, gaps = np.flatnonzero(counts == 0), np.flatnonzero(counts > 1)
        if len(repeats) > allowed or (np.diff(repeats) == 1).any():
            if (steps[repeats] == 0).all():
                raise refuse(
                    repeats[0],
                    f"{len(repeats)} time stamps repeat the one before. If the clock is coarser than the sampling, "
                    "give dt and no time column. Otherwise,",
                )
            raise refuse(repeats[0], _irregular(low, high))
        if len(gaps) and np.count_nonzero(counts == 1) <= len(gaps) + len(repeats):
            raise refuse(gaps[0], _irregular(low, high))
        if len(repeats):
            notes.append(f"A time stamp repeats {_at(repeats, place)}; the row was kept as a sample of its own.")

    odd = np.r_[repeats, gaps]
    ordinary = np.delete(steps, odd) if len(odd) else steps
    dt = float(ordinary.mean())
    errors = ordinary - dt
    worst = float(max(errors.max(), -errors.min()))
    if worst > MAX_DRIFT * dt:
        window = max(1, min(WINDOW, len(ordinary) // 2))
        lag = np.cumsum(errors)
        drift = np.abs(lag[window:] - lag[:-window]).max(initial=0)
        if errors.std() > MAX_JITTER * dt or drift > (0.5 + MAX_DRIFT * window) * dt:
            raise refuse(np.delete(np.arange(len(steps)), odd)[np.argmax(np.abs(errors))], _irregular(low, high))
    # Across a short gap that keeps to the grid, the jitter at its two ends cancels as it does between other steps.
    lengths = np.rint(steps[gaps] / dt)
    bridged = (lengths <= 10) & (np.abs(steps[gaps] - lengths * dt) <= 1.5 * worst)
    spanned = len(ordinary) + lengths[bridged].sum()
    dt += (steps[gaps] - lengths * dt)[bridged].sum() / spanned
    dt = _rounded(dt, min(1e-3 * dt, max(worst * np.sqrt(1 + np.sum(~bridged)) / spanned, 1e-12 * dt)))
    if worst > 1e-3 * dt:
        notes.append(f"The time steps jitter by up to {100 * worst / dt:.2g} % of dt = {dt:g}; they count as even.")
    if 30_000 < times[0] < times[-1] < 60_000 and dt < 0.05 and dt != _rounded(dt, 1e-6 * dt, digits=3):
        notes.append(f"The times look like a spreadsheet's day numbers: if so, dt is in days ({86_400 * dt:.4g} s).")
    if not len(gaps):
        return dt, None, notes

    lengths = np.clip(np.rint(steps[gaps] / dt), 1, MAX_VALUES)
    misfit = np.abs(steps[gaps] / dt - lengths)
    if len(gaps) > max(1, MAX_GAPS * len(steps)) and np.sqrt(np.mean(misfit**2)) > MAX_JITTER:
        raise refuse(gaps[0], _irregular(low, high))
    advance = np.ones(len(times), np.int64)
    advance[gaps + 1] = lengths
    notes.append(
        f"There is a gap in time {_at(gaps, place)}: {int(lengths.sum()) - len(gaps):,} samples in all were kept as "
        "missing, inputs and outputs alike."
    )
    if misfit.max() > max(MAX_JITTER, worst / dt):
        notes.append(f"A gap is not a whole number of steps, and was rounded by {misfit.max():.2g} of one.")
    return dt, np.cumsum(advance) - 1, notes


def check_rows(rows: int, samples: int, channels: int, cause: str, remedy: str) -> None:
    """Refuse a grid of `rows` that is nearly all missing, as one mistyped year makes it, or too large to hold."""
    limit = min(max(1_000_000, MAX_ROWS_PER_SAMPLE * samples), MAX_VALUES // channels)
    if rows > limit:
        raise LimitError(f"{cause} makes {rows:,} rows of {samples:,} samples, and the limit is {limit:,}. {remedy}")


def _undo_rounding(steps: np.ndarray) -> float | None:
    """If `steps` are those of even times on a clock with a coarse tick, make them even in place and return the tick.

    Such steps are k or k + 1 ticks, gaps aside, and the times stay within one tick of a straight line.
    """
    low = steps.min()
    longer = steps[steps > 1.1 * low + 1e-3 * np.median(steps)]
    tick = float(longer.min() - low) if len(longer) else 0
    if not tick or np.abs(steps / tick - np.rint(steps / tick))[steps < low + 1.5 * tick].max() > 0.02:
        return None
    ordinary = steps < low + 1.5 * tick
    edges = np.r_[-1, np.flatnonzero(~ordinary), len(steps)]
    longest = int(np.argmax(np.diff(edges)))
    run = steps[edges[longest] + 1 : edges[longest + 1]]
    rarer = min(np.count_nonzero(run > low + tick / 2), np.count_nonzero(run < low + tick / 2))
    # Below two ticks a step, lost or repeated rows look the same. Only a spreadsheet's millisecond is taken for a tick.
    if rarer < 2 or (low < 1.5 * tick and (rarer < 5 or abs(tick - 1e-3) > 1e-5)):
        return None
    times, rows = np.r_[0, np.cumsum(run)], np.arange(len(run) + 1)
    dt = float(np.polyfit(rows, times, 1)[0])
    strays = abs(np.sum(steps[ordinary] - dt)) > tick * (len(edges) + len(steps) / len(run))
    if strays or np.ptp(times - dt * rows) > 1.25 * tick:
        return None
    steps[ordinary] = _rounded(dt, tick / len(run))
    return float(f"{tick:.3g}")


def _irregular(low: float, high: float) -> str:
    return f"the times are irregular, with steps from {low:g} to {high:g}."


def _at(steps: np.ndarray, place: Callable[[int], str]) -> str:
    return f"at {place(int(steps[0]) + 1)}" + (f" and {len(steps) - 1} more" if len(steps) > 1 else "")


def _rounded(dt: float, tolerance: float, digits: int = 17) -> float:
    """The shortest decimal within `tolerance` of dt, so that a log at 0.1 s has dt = 0.1; at most `digits` long."""
    for count in range(1, digits + 1):
        short = float(f"{dt:.{count}g}")
        if abs(short - dt) <= tolerance:
            break
    return short
