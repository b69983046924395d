"""What is known, applied to the components of a continuous-time equation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpsysid.continuous.estimate import Component, ContinuousEquation
from gpsysid.continuous.mesh import Mesh
from gpsysid.estimate import Belief, Finding
from gpsysid.fitting.average import compressed
from gpsysid.inference.known import Known, described
from gpsysid.knowledge.conditions import Path, conditioned
from gpsysid.knowledge.contradictions import contradictions

#: From a cubic's values at 0, ⅓, ⅔ and 1 to its two inner Bernstein coefficients. With its ends, they enclose it.
_BERNSTEIN = np.array([[-5, 18, -9, 2], [2, -9, 18, -5]]) / 6


def obeying(
    equation: ContinuousEquation, known: Sequence[Known], inputs: Sequence[str], output: str
) -> tuple[ContinuousEquation, list[Finding]]:
    """`equation` conditioned on what is `known` of each input, and the contradictions."""
    if not any(known):
        return equation, []
    meshes = [Mesh(edges) for edges in equation.edges]
    components = [one for one in equation.components if one.weight and all(map(allows, known, one.delays))]
    weights = np.array([one.weight for one in components]) / sum(one.weight for one in components)
    tables = [compressed(np.column_stack([one.belief.mean, one.belief.root])) for one in components]
    cuts = np.cumsum([len(mesh) for mesh in meshes])
    paths = [
        list(map(_path, meshes, np.split(table, cuts), one.delays, known))
        for one, table in zip(components, tables, strict=True)
    ]
    findings = contradictions(weights.tolist(), paths, known, inputs, output)
    found = conditioned(weights.tolist(), paths, known)
    present = np.repeat([*(not one.absent for one in known), True], [*map(len, meshes), 1])[:, None]
    kept = [
        _component(one, float(weight), present * (table @ matrix), known, drawn=found.drawn)
        for one, weight, table, matrix in zip(components, found.weights, tables, found.maps, strict=True)
        if matrix is not None and weight
    ]
    return replace(equation, components=tuple(kept), choices=equation.choices | described(known, inputs)), findings


def allows(known: Known, delay: float) -> bool:
    """Whether `delay` is among the dead times that are `known` to be possible."""
    return known.dead_times is None or known.dead_times[0] <= delay <= known.dead_times[1]


def _path(mesh: Mesh, table: np.ndarray, delay: float, known: Known) -> Path:
    panels = table[3 * np.arange(len(mesh.widths))[:, None] + np.arange(4)]
    values = np.concatenate([table[::3], *(_BERNSTEIN @ panels)])
    lags = mesh.nodes if known.settles_by is None else np.union1d(mesh.nodes, max(known.settles_by - delay, 0.0))
    return Path(values, lags + delay, mesh.integrals(lags) @ table, table[: len(table) * known.absent])


def _component(
    component: Component, weight: float, table: np.ndarray, known: Sequence[Known], *, drawn: bool
) -> Component:
    if drawn:
        mean = table.mean(axis=1, keepdims=True)
        moments = compressed(np.hstack([mean, (table - mean) / np.sqrt(table.shape[1])]))
        belief = Belief(moments[:, 0], moments[:, 1:], table.T)
    else:
        belief = Belief(table[:, 0], table[:, 1:])
    # What the cubics leave out is drawn freely, which a sign forbids.
    slack = tuple(own * (not (one.monotone or one.absent)) for own, one in zip(component.slack, known, strict=True))
    return Component(weight, component.delays, belief, slack)
