"""A graded lag basis: a coefficient at each of the first lags, then hat functions on knots ever further apart."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

#: Each spacing past the dense lags over the one before it.
_GROWTH = 1.12


@lru_cache(256)
def knots(count: int, dense: int) -> np.ndarray:
    """The lags, from 0 to `count` − 1, that have a coefficient: each of the first `dense`, and about 60 more."""
    if count <= dense:
        return np.arange(count)
    spacings = _GROWTH ** np.arange(1, 2 + np.log(count) / np.log(_GROWTH))
    later = dense - 1 + np.round(np.cumsum(spacings)).astype(int)
    return np.concatenate([np.arange(dense), later[later < count - 1], [count - 1]])


def interpolate(lags: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The responses on every lag from their `values` at the knots `lags`, (knots, k) → (lags[-1] + 1, k)."""
    if lags[-1] == len(lags) - 1:
        return values
    place = np.interp(np.arange(lags[-1] + 1), lags, np.arange(len(lags)))
    left = np.minimum(place.astype(int), len(lags) - 2)
    return values[left] + (place - left)[:, None] * (values[left + 1] - values[left])
