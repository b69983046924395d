"""The coefficients β of columns x that enter the output without dynamics: y = κ + g ∗ u + βᵀx + v."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpsysid.estimate import Equation
from gpsysid.fitting import level
from gpsysid.fitting.average import Responses
from gpsysid.model.design import Design
from gpsysid.model.signals import Signals
from gpsysid.numerics.gram import lagged_product
from gpsysid.posterior.summary import plus_minus

#: Columns of a table that are run over a record at a time.
_BATCH = 256


def coefficients(design: Design, first: int, responses: Responses) -> tuple[np.ndarray, np.ndarray]:
    """β by generalised least squares, common to all the records.

    Returns:
        Its table for the columns of `responses`, (k, columns); and a root of its covariance given those, (k, k).
    """
    count, columns = len(design.signals.regressor_names), responses[0].shape[1]
    sizes = design.regressor_sizes
    normal, scores = np.eye(count), np.zeros((count, columns))
    for record, (times, whiten) in enumerate(zip(design.times, design.whiteners, strict=True)):
        nuisance = whiten(design.nuisance(record)[times])
        own = design.flat + np.arange(count)
        x, others = nuisance[:, own], np.delete(nuisance, own, axis=1)
        prior = np.eye(others.shape[1])[design.flat :]
        fitted = np.linalg.lstsq(np.vstack([others, prior]), np.pad(x, ((0, len(prior)), (0, 0))))[0]
        left = x - others @ fitted
        normal += left.T @ x
        y = design.signals.values(record, "output", design.output) - design.centre(record, "output", design.output)
        scores[:, :1] += left.T @ whiten(y[times, None])
        for channel, table in enumerate(responses):
            for start in range(0, columns if len(table) else 0, _BATCH):
                part = slice(start, start + _BATCH)
                effect = lagged_product(level.series(design, record, channel, first, len(table)), table[:, part])
                scores[:, part] -= left.T @ whiten(effect[times])
    inverse = np.linalg.inv(np.linalg.cholesky(normal)).T
    return sizes[:, None] / design.noise.variance**0.5 * (inverse @ (inverse.T @ scores)), sizes[:, None] * inverse


def described(equation: Equation, names: Sequence[str]) -> dict[str, str]:
    """The summary's line on β, if there are regressors."""
    rows = slice(-1 - len(names), -1)
    values = zip(names, equation.belief.mean[rows], np.linalg.norm(equation.belief.root[rows], axis=1), strict=True)
    return {"regressors": ", ".join(f"{name}: {plus_minus(*pair)}" for name, *pair in values)} if names else {}


def without(design: Design, beta: np.ndarray) -> Design:
    """`design` on the output less βᵀx, with no regressors left."""
    records = []
    for data in design.signals.records:
        y = np.array(data.y, dtype=float)
        y[:, design.output] -= data.regressors @ beta
        records.append(data._replace(y=y, regressors=None, regressor_names=()))
    return replace(design, signals=Signals(records))
