"""A mixture of Gaussians, conditioned on what is known.

A component is a *table* whose columns stand for (1, z), with z standard normal. Every known fact is linear in z, as
equalities or as inequalities. Equalities leave a Gaussian on fewer columns, and inequalities truncate it. A
component's weight is multiplied by the probability, or the density, that it gave to the facts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from gpsysid.errors import OptionError
from gpsysid.inference.known import Known
from gpsysid.knowledge.truncated import Truncated

#: Draws that stand for a truncated posterior.
DRAWS = 1000

#: A settled step response is within this share of its size from its final value.
SETTLED = 0.02

#: A row is a constant if its deviation is below this share of what it was, or of its mean.
_ROUNDING = 1e-10

#: The most choices of sign, over an output's monotone paths, that are weighed.
_SIGNS = 8


class Path(NamedTuple):
    """One input's response in one component, as tables, (rows, 1 + r).

    Attributes:
        values: Numbers that all have g's sign if g keeps one.
        times: Those of `step`, (rows,).
        step: The step response. It starts at zero and ends at the gain.
        zero: What is known to be zero.
    """

    values: np.ndarray
    times: np.ndarray
    step: np.ndarray
    zero: np.ndarray


class Conditioned(NamedTuple):
    """The result for a list of components.

    Attributes:
        maps: For each, the matrix by which its tables are multiplied; None where no weight is left.
        drawn: Whether the new tables' columns are draws. Otherwise they are a mean and a root again.
    """

    weights: np.ndarray
    maps: list[np.ndarray | None]
    drawn: bool


def conditioned(weights: Sequence[float], components: Sequence[Sequence[Path]], known: Sequence[Known]) -> Conditioned:
    """`components`, each a path an input, given what is `known` of each input."""
    rng, equal = np.random.default_rng(0), [_equalities(paths, known) for paths in components]
    scores = np.log(np.maximum(weights, 1e-300)) + [density for density, _ in equal]
    if not any(one.monotone or one.settles_by or isinstance(one.gain, tuple) for one in known):
        return Conditioned(_normalised(scores, known), [matrix for _, matrix in equal], False)
    branches, best = [], -math.inf
    for index in np.argsort(-scores):
        for walls in _inequalities(components[index], known, equal[index][1]):
            # A polytope is no more probable than the inside of any one of its walls.
            if scores[index] + special.log_ndtr(walls[:, 0].min(initial=math.inf)) > best - math.log(2 * DRAWS):
                region = Truncated(walls[:, 1:], walls[:, 0], rng)
                branches.append((index, scores[index] + region.log_probability, region))
                best = max(best, branches[-1][1])
    shares = _normalised(np.array([score for _, score, _ in branches]), known)
    counts = np.diff(np.round(DRAWS * np.append(0, shares.cumsum()))).astype(int)
    drawn: list[list[np.ndarray]] = [[] for _ in components]
    for (index, _, region), count in zip(branches, counts, strict=True):
        if count:
            drawn[index].append(equal[index][1] @ np.vstack([np.ones(count), region.draws(count).T]))
    maps = [np.hstack(one) if one else None for one in drawn]
    return Conditioned(np.array([0 if one is None else one.shape[1] / DRAWS for one in maps]), maps, True)


def _normalised(scores: np.ndarray, known: Sequence[Known]) -> np.ndarray:
    if not np.isfinite(scores).any():
        raise OptionError(
            f"No response that the data allows has {'; '.join(map(str, filter(None, known)))}. "
            "Fit without known= to see what the data says, and check the units and the signs."
        )
    return special.softmax(scores)


def _equalities(paths: Sequence[Path], known: Sequence[Known]) -> tuple[float, np.ndarray]:
    """The log density of the exact gains, and the map to the columns that are left.

    Zeros do not reweigh: components differ in the number of their dimensions, so their densities do not compare.
    """
    matrix, density = np.eye(paths[0].step.shape[1]), 0.0
    for path in [one for one in paths if one.zero.any()]:
        matrix = matrix @ _solved(path.zero @ matrix, float(np.linalg.norm(path.zero[:, 1:])))
    for path, one in zip(paths, known, strict=True):
        if isinstance(one.gain, float):
            row, size = path.step[-1:] @ matrix, float(np.linalg.norm(path.step[-1, 1:]))
            row[0, 0] -= one.gain
            if (deviation := float(np.linalg.norm(row[0, 1:]))) > _ROUNDING * size:
                density -= (row[0, 0] / deviation) ** 2 / 2 + math.log(deviation)
                matrix = matrix @ _solved(row, size)
            elif abs(row[0, 0]) > _ROUNDING * abs(one.gain):
                density = -math.inf
    return density, matrix


def _solved(rows: np.ndarray, size: float) -> np.ndarray:
    """The map from (1, w) to the (1, z) that make `rows` zero, where w is standard normal again."""
    left, sizes, right = np.linalg.svd(rows[:, 1:], full_matrices=len(rows) < rows.shape[1] - 1)
    rank = int((sizes > _ROUNDING * size).sum())
    shift = -(rows[:, 0] @ left[:, :rank] / sizes[:rank]) @ right[:rank]
    return np.vstack([np.eye(1, 1 + len(right) - rank), np.column_stack([shift, right[rank:].T])])


def _inequalities(paths: Sequence[Path], known: Sequence[Known], matrix: np.ndarray) -> list[np.ndarray]:
    """For each likely choice of signs, rows (b, aᵀ) with b + aᵀz ≥ 0 and a of unit length."""
    unit, fixed, either = np.eye(1, matrix.shape[1]), [np.zeros((0, matrix.shape[1]))], []
    for path, one in zip(paths, known, strict=True):
        (low, high), step = one.gains, path.step @ matrix
        if low < high:
            fixed += [sign * (step[-1:] - end * unit) for sign, end in ((1, low), (-1, high)) if math.isfinite(end)]
        if one.settles_by is not None:
            fixed.append(settling(path.times, step, one.settles_by))
        if one.monotone:
            values, score = _corners(path.values) @ matrix, step[-1, 0] / (np.linalg.norm(step[-1, 1:]) + 1e-300)
            signs = [1.0] if low >= 0 else [-1.0] if high <= 0 else [1.0, -1.0]
            either.append([(float(special.log_ndtr(sign * score)), sign * values) for sign in signs])
    choices: list[tuple[float, list[np.ndarray]]] = [(0.0, fixed)]
    for options in either:
        longer = [(total + odds, [*rows, more]) for (total, rows), (odds, more) in product(choices, options)]
        choices = sorted(longer, key=lambda one: -one[0])[:_SIGNS]
    found = []
    for _, parts in choices:
        rows = np.concatenate(parts)
        lengths = np.linalg.norm(rows[:, 1:], axis=1)
        random = lengths > _ROUNDING * np.abs(rows[:, 0])
        if (rows[~random, 0] >= 0).all():
            found.append(rows[random] / lengths[random, None])
    return found


def settling(times: np.ndarray, step: np.ndarray, by: float) -> np.ndarray:
    """Rows that are not negative if `step` has settled `by` then. Its size is its mean's largest excursion."""
    left = step[-1] - step
    size = left[np.abs(left[:, 0]).argmax()]
    size = SETTLED * np.sign(size[0]) * size
    late = _corners(left[max(int(np.searchsorted(times, by * (1 + 1e-9), "right")) - 1, 0) :])
    return np.concatenate([size - late, size + late])


def _corners(rows: np.ndarray) -> np.ndarray:
    """Without the rows that lie midway between their neighbours, as on a graded basis. The rest bound them."""
    kept = np.ones(len(rows), bool)
    kept[1:-1] = np.linalg.norm(np.diff(rows, 2, axis=0), axis=1) > _ROUNDING * np.linalg.norm(rows[1:-1], axis=1)
    return rows[kept]
