"""Samples that a logger wrote but no sensor measured: repeats of an earlier value, and glitches in an input.

These are suspects only, found without a model. `Diagnosis` clears those that the fitted model accounts for.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import ndimage

from gpsysid.numerics.gaps import runs

#: The chance that a healthy record has a run of repeats marked.
_FALSE_ALARM = 1e-3

#: Changes of a signal that are read on each side of a run, to see how noisy it is there.
_NEARBY = 12

#: A glitch lasts at most this many samples, and lies this many times the range of the rest outside it.
_LONGEST_GLITCH, _FAR = 20, 1.0


def quantum(values: np.ndarray) -> float:
    """The least spacing between the values of a signal; infinite if it is constant."""
    return float(np.diff(np.unique(values[np.isfinite(values)])).min(initial=math.inf))


def repeats(y: np.ndarray) -> np.ndarray:
    """Which samples of an output only repeat the one before, as a slow analyser or a frozen transmitter does, (N,).

    A quantised signal repeats by itself about as often as it moves by a single step.
    """
    changes = np.diff(y, prepend=np.nan)
    same, moves = changes == 0, np.flatnonzero(np.abs(changes) > 0)
    if not same.any() or len(moves) < 8:
        return np.zeros(len(y), dtype=bool)
    if (period := int(np.gcd.reduce(np.diff(moves)))) > 1 and len(moves) >= 2 * _NEARBY:
        return same & ((np.arange(len(y)) - moves[0]) % period > 0)
    sizes = changes[moves] / quantum(y)
    chance = (np.sum(np.abs(sizes) < 1.5) + 0.5) / (len(moves) + 1)
    reversals = np.append((sizes[1:] * sizes[:-1] < 0) & (np.abs(sizes[1:]) > 1.5), False)
    marked, spans = np.zeros(len(y), dtype=bool), runs(same)
    held = chance < 0.25 and len(spans) > (2 * chance + 0.25) * len(moves)
    for start, stop in spans:
        entry = int(moves.searchsorted(start)) - 1
        # An output that settles gets there by ever smaller steps, and without noise around it.
        noisy = reversals[max(entry - _NEARBY, 0) : entry + _NEARBY].sum() > _NEARBY / 2
        abrupt = entry >= 0 and abs(sizes[entry]) > 3
        marked[start:stop] = held or ((noisy or abrupt) and len(y) * chance ** (stop - start) < _FALSE_ALARM)
    return marked


def glitches(u: np.ndarray) -> np.ndarray:
    """Start and stop of each short run in which an input lies far outside all its other values, (runs, 2)."""
    width = 2 * min(_LONGEST_GLITCH, len(u) // 10) + 1
    typical = ndimage.median_filter(u, width, mode="mirror")
    low, high = min(typical.min(), np.quantile(u, 0.05)), max(typical.max(), np.quantile(u, 0.95))
    # Pulses on an input that is otherwise still are the experiment itself.
    return runs((high > low) & (np.maximum(low - u, u - high) > _FAR * (high - low)))
