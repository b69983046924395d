"""Runs of samples, and signals with gaps."""

from __future__ import annotations

import numpy as np


def runs(marked: np.ndarray) -> np.ndarray:
    """Start and stop of each run of True in an (N,) mask, (runs, 2)."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def interpolated(values: np.ndarray) -> np.ndarray:
    """A copy of (N, channels) with each NaN on the line between its neighbours. A channel of NaN alone stays so."""
    result = np.array(values, dtype=float)
    for column in result.T:
        missing = np.isnan(column)
        if missing.any() and not missing.all():
            column[missing] = np.interp(np.flatnonzero(missing), np.flatnonzero(~missing), column[~missing])
    return result
