"""Long records: the choices are made on a window, and the chosen priors then meet every row, a segment at a time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpsysid.diagnosis import preparation
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.errors import DataError
from gpsysid.families import unknowns
from gpsysid.families.component import Component
from gpsysid.fitting.weights import Group
from gpsysid.model.signals import Signals
from gpsysid.numerics.solution import Singular, Solution
from gpsysid.numerics.statistics import Statistics

#: Observed rows in the window, and in each other segment.
ROWS = 30_000


def split(signals: Signals, output: int) -> list[Signals]:
    """The window, which is the segment whose least active input moves most, and then the other segments."""
    size = ROWS * sum(signals.lengths) // signals.observed(output)
    if sum(signals.lengths) <= 1.5 * size:
        return [signals]
    groups: list[list] = [[]]
    for record in signals.records:
        edges = np.linspace(0, len(record), max(round(len(record) / size), 1) + 1).astype(int)
        for start, stop in pairwise(edges):
            if sum(map(len, groups[-1])) >= size * 2 // 3:
                groups.append([])
            groups[-1].append(record[start:stop])
    parts = [Signals(one) for one in groups]
    inputs = [k for k in range(len(signals.inputs)) if signals.variance("input", k)]
    activity = [
        min((one.variance("input", k) / signals.variance("input", k) for k in inputs), default=0) * one.observed(output)
        for one in parts
    ]
    # The first segment is preferred, since it alone starts as the record does.
    window = int(np.argmax(np.array(activity) >= max(activity) / 2))
    return [parts[window], *parts[:window], *parts[window + 1 :]]


def completed(groups: list[Group], rest: list[Signals], diagnosis: Diagnosis) -> list[Group]:
    """`groups` with each one's first member conditioned on the other segments too."""
    if not rest:
        return groups
    members = [one.members[0] for one in groups]
    totals = [one.solution.statistics for one in members]
    for segment in rest:
        with suppress(DataError, Singular):  # a segment without rows adds nothing
            own = preparation.prepared(segment, diagnosis.output, diagnosis.options)
            kept = own.screened(_moved(members[0], own.logged, own)).signals
            more = [_moved(one, kept, own).solution.statistics for one in members]
            totals = [_sum(*pair) for pair in zip(totals, more, strict=True)]
    found = []
    for group, member, total in zip(groups, members, totals, strict=True):
        whole = member.given(Solution(total, member.solution.factors))
        found.append(replace(group, members=[whole], costs=np.array([diagnosis.cost(whole)])))
    return found


def _moved(member: Component, signals: Signals, diagnosis: Diagnosis) -> Component:
    """`member`'s prior on another segment, whose past is not known."""
    design = member.design
    initial = design.initial if design.initial in ("periodic", "discard") and signals.lengths[0] < ROWS else "estimate"
    design = replace(design, signals=signals, initial=initial, built={}, weights=None, filled=None, lagged_noise=None)
    design = unknowns.shaped(member, replace(design, gaps=tuple(diagnosis.gaps)))
    statistics = design.statistics(precise=member.solution.statistics.root is not None)
    solution = Solution(statistics.to(member.solution.lower.device), member.solution.factors)
    return replace(member, design=design).given(solution)


def _sum(total: Statistics, more: Statistics) -> Statistics:
    """Of the rows of both, with the way back to the window's nuisances alone."""
    return replace(total + more, nuisances=total.nuisances)
