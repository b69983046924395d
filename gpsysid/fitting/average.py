"""The mean and covariance of a weighted list of components, as responses on every lag."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # it imports torch, which a loaded frequency model does without
    from gpsysid.families.component import Component

#: For each signal, its response from a common first lag, (lags, 1 + r): the mean, and then a root of the covariance.
#: Columns are the same random variables for every signal.
Responses = list[np.ndarray]


def by_input(component: Component, theta: np.ndarray) -> tuple[int, Responses]:
    """A first lag, and each input's response from it for each column of θ, with the terms on one input added up."""
    terms = [term for term in component.design.terms if term.kind == "input"]
    first = min(0, *(term.first for term in terms))
    found = [np.zeros((0, theta.shape[1])) for _ in component.design.signals.inputs]
    for term, (start, values) in zip(terms, component.responses(theta), strict=True):
        found[term.channel] = added(found[term.channel], values, start - first)
    return first, found


def added(total: np.ndarray, values: np.ndarray, at: int = 0) -> np.ndarray:
    """`total` plus `values` from row `at` on, as long as both need."""
    result = np.zeros((max(len(total), at + len(values)), total.shape[1]))
    result[: len(total)] = total
    result[at : at + len(values)] += values
    return result


def mixture(parts: Sequence[tuple[float, Responses]], draws: Sequence[int]) -> Responses:
    """The moments of a mixture whose weights sum to one.

    The last columns of each part, as many as `draws` says, are draws less its mean. They end the result likewise.
    """
    if len(parts) == 1:
        return parts[0][1]
    found = []
    for each in zip(*(responses for _, responses in parts), strict=True):
        rows = max(map(len, each))
        padded = [np.pad(one, ((0, rows - len(one)), (0, 0))) for one in each]
        mean = sum(weight * one[:, :1] for (weight, _), one in zip(parts, padded, strict=True))
        roots, scatters = [], []
        for (weight, _), one, count in zip(parts, padded, draws, strict=True):
            moments, scatter = np.hsplit(one, [one.shape[1] - count])
            moments[:, :1] -= mean
            roots.append(math.sqrt(weight) * moments)
            scatters.append(scatter + moments[:, :1])
        found.append(np.hstack([mean, *roots, *scatters]))
    return found


def ended(table: np.ndarray) -> np.ndarray:
    """One signal's response without the last lags, which are as good as zero beside its uncertainty."""
    if not len(table):
        return table
    tails = table[::-1].cumsum(axis=0)[::-1]
    sizes, sums = (np.einsum("ij,ij->i", one, one) for one in (table, tails))
    alive = (sizes > 0.02**2 * (sizes - table[:, 0] ** 2).max()) | (sums > 0.1**2 * (sums[0] - tails[0, 0] ** 2))
    return table[: np.flatnonzero(alive).max(initial=0) + 1]


def compressed(table: np.ndarray) -> np.ndarray:
    """The same mean and covariance with no more columns in the root than it has rows."""
    if table.shape[1] <= len(table) + 1:
        return table
    return np.column_stack([table[:, 0], np.transpose(np.linalg.qr(table[:, 1:].T, mode="r"))])
