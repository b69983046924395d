"""The resonances of rational members, pooled over the members and the outputs."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from gpsysid.frequency.estimate import FrequencyEstimate
from gpsysid.posterior.modes import _MOST_DAMPING, COLUMNS

if TYPE_CHECKING:
    import pandas as pd


def modes(estimate: FrequencyEstimate, level: float) -> pd.DataFrame:
    """The table of `modes`, for those within the measured band. Their logarithms are taken as normal."""
    import pandas as pd

    found = []
    for equation in estimate.equations:
        each = [one for one in equation.shares if one.family == "rational"]
        total, own = sum(one.weight for one in each), []
        for matched in _matched([np.column_stack([one.modes, np.full(len(one.modes), one.weight)]) for one in each]):
            centres, deviations, weights = matched[:, :2], matched[:, 2:4], matched[:, 4]
            centre = np.average(centres, 0, weights)
            variance = np.average(deviations**2 + (centres - centre) ** 2, 0, weights)
            own.append([*centre, *np.sqrt(variance), weights.sum() / total])
        found.append(np.reshape([one for one in own if one[4] > 0.5], (-1, 5)))
    rows, z = [], NormalDist().inv_cdf((1 + level) / 2)
    for matched in _matched(found):  # the outputs are independent measurements, which may disagree
        precisions = np.maximum(matched[:, 2:4], 1e-12) ** -2
        centre = np.average(matched[:, :2], 0, precisions)
        scatter = np.sum(precisions * (matched[:, :2] - centre) ** 2, axis=0) / max(len(matched) - 1, 1)
        deviation = np.sqrt(np.maximum(scatter, 1) / precisions.sum(axis=0))
        resonant = NormalDist(centre[1], deviation[1]).cdf(math.log(_MOST_DAMPING))
        omega, damping = np.exp(centre[:, None] + z * deviation[:, None] * [0, -1, 1])
        if estimate.lowest <= omega[0] <= estimate.highest:
            rows.append([*omega / math.tau, *damping, min(matched[:, 4].max(), 1.0) * resonant])
    table = pd.DataFrame(np.reshape(rows, (-1, len(COLUMNS))), columns=COLUMNS)
    return table[table["probability"] > 0.5].sort_values("frequency", ignore_index=True)


def _matched(tables: list[np.ndarray]) -> list[np.ndarray]:
    """The rows of `tables` by mode, with at most one from each table. A row starts as in a member's `modes`."""
    groups: list[list[np.ndarray]] = []
    for table in tables:
        firsts = np.reshape([one[0] for one in groups], (-1, table.shape[1]))
        # Two estimates are of one mode if they lie within its half-width, or within their doubt.
        reach = np.exp(np.minimum(table[:, None, 1], firsts[:, 1])) + 4 * np.hypot(table[:, None, 2], firsts[:, 2])
        gaps = np.abs(table[:, None, 0] - firsts[:, 0])
        gaps[gaps > reach] = np.inf
        left = set(range(len(table)))
        while np.isfinite(gaps).any():
            row, group = map(int, np.unravel_index(gaps.argmin(), gaps.shape))
            groups[group].append(table[row])
            left.remove(row)
            gaps[row], gaps[:, group] = np.inf, np.inf
        groups += [[table[row]] for row in sorted(left)]
    return [np.array(one) for one in groups]
