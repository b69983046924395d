"""What may lie outside the measured band.

A rational model extrapolates as if it had seen every pole. So resonances are placed all over the unmeasured
frequencies, as large as the response is near the band's edge, and conditioned on leaving no trace in the data.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from gpsysid.frequency.estimate import FrequencyComponent, parts, warped
from gpsysid.frequency.modal import Independent
from gpsysid.frequency.rows import Rows
from gpsysid.frequency.sections import Sections
from gpsysid.numerics.solution import Solution

#: The frequencies within this ratio of an edge say how large the response beyond it may be.
_NEARBY = 3.0

#: The resonances reach this ratio past an edge, and lie at most `_STEP` apart in log ω.
_REACH, _STEP = 20.0, 0.5

#: Their trace in the data is held to this share of the noise, so that the band inside stays the fit's own.
_TRACE = 0.04

#: A stretch between two points is unmeasured if it is this many times as long as the steps beside it.
_GAP = 8.0


def unseen(rows: Rows, leader: FrequencyComponent, noise_variance: float) -> FrequencyComponent | None:
    """The dynamics that the `rows` cannot rule out beside those of `leader`; None where they cover every frequency."""
    omega = np.unique(rows.omega[~rows.real])
    sizes, table = warped(omega, rows.dt), leader.frequency(omega, rows.dt)
    mean, deviation = table[..., 0], np.linalg.norm(table[..., 1:], axis=2)
    first, steps = min(math.log(sizes[-1] / sizes[0]), 1.0) / 20, np.diff(omega)
    found: list[tuple[Sections, np.ndarray]] = []

    def add(edge: int, reach: float, powers: tuple[int, ...], values: np.ndarray) -> None:
        near = np.abs(np.log(sizes / sizes[edge])) <= math.log(_NEARBY)
        places = np.cumsum(np.minimum(first * 1.5 ** np.arange(60), _STEP))
        places = places[: np.searchsorted(places, abs(reach)) + 1]
        widths = 0.7 * np.diff(places, prepend=0.0)
        sections = Sections(sizes[edge] * np.exp(math.copysign(1, reach) * places), widths, False, powers)
        found.append((sections, (np.abs(values) + deviation)[:, near].max(axis=1)))

    if rows.omega.min() > 0:  # a response that has levelled off is taken to stay near that level
        add(0, -math.log(_REACH), (0, 1), (mean - mean[:, :1]) / 2)
    if not rows.dt or math.pi / rows.dt - rows.omega.max() > 2 * steps[-1]:
        add(-1, math.log(_REACH), (1, 2), mean * (sizes / sizes[-1]) ** 2)  # and one that falls, to stay down
    beside = np.maximum(np.r_[steps[1:], 0], np.r_[0, steps[:-1]])
    gaps = (steps > _GAP * np.maximum(beside, np.median(steps))) & (np.diff(np.log(sizes)) > 2 * first)
    for k in np.flatnonzero(gaps).tolist():
        half = math.log(sizes[k + 1] / sizes[k]) / 2
        add(k, half, (0, 1), mean)
        add(k + 1, -half, (0, 1), mean)
    if not found:
        return None
    basis = np.hstack([sections(rows.s) for sections, _ in found])
    scales = np.hstack([np.outer(scale, np.ones(len(sections.owners))) for sections, scale in found])
    level, roots = _TRACE**2 * noise_variance, []
    for k, scale in enumerate(scales):
        statistics = rows.statistics(rows.drive[:, k, None] * basis, precise=True)
        root = Solution(statistics, [Independent(scale**2 / level)]).spread().numpy() * math.sqrt(level)
        roots.append(np.pad(root, ((0, 0), (1 + k * len(root), (len(scales) - 1 - k) * len(root)))))
    ends = np.cumsum([len(sections.owners) for sections, _ in found])
    pieces = np.split(np.array(roots), ends[:-1], axis=1)
    poles, residues, direct = zip(
        *(one.fractions(own) for (one, _), own in zip(found, pieces, strict=True)), strict=True
    )
    return replace(
        leader,
        weight=1.0,
        structure="unseen",
        taps=np.sum(direct, axis=0)[:, None],
        poles=parts(np.concatenate(poles)),
        residues=parts(np.concatenate(residues, axis=1)),
        modes=np.zeros((0, 4)),
    )
