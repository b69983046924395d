"""Whether a fit's innovations are those of a linear, time-invariant plant under stationary noise.

A real plant's seldom are, and its evidence then says little about which member will simulate best.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from gpsysid.families.component import Component

#: Cosines over the record along which a gain or the noise's size may vary.
_COSINES = 4

#: Earlier innovations whose size may tell the next one's.
_EARLIER = 6

#: The sum of the five tests is χ² with 14 degrees of freedom under a true model. At the first value, which that
#: exceeds once in 250 records, the model is half believed; the second is the width of that step.
_DOUBTED, _WIDTH = 32.0, 3.0


def adequacy(fit: Component) -> float:
    """How far `fit` can be taken for the truth, from 0 to 1.

    Its innovations must not follow the square or the cube of its output, nor a gain that changes with time. Their size,
    by rank, must not follow time, the output and its motion, or the size of the ones before.
    """
    design, tables = fit.design, []
    for record, explained in enumerate(fit.explained()):
        times, model = design.times[record], explained[design.times[record]]
        errors = design.signals.values(record, "output", design.output)[times, None] - model
        model = (model - model.mean()) / (model.std() or 1.0)
        cosines = np.cos(np.outer(np.linspace(0, np.pi, len(times)), np.arange(1, _COSINES + 1)))
        rows = design.whiteners[record](np.hstack([errors, model ** np.arange(4), model * cosines]))
        tables.append(np.hstack([rows, cosines, model, model**2])[len(times) // 20 :])  # the first hold the transient
    table = np.concatenate(tables)
    if len(table) < 10 * _COSINES:
        return 1.0
    errors, linear, powers, varying, cosines, level = np.hsplit(table, [1, 3, 5, 5 + _COSINES, 5 + 2 * _COSINES])
    size, motion = (np.abs(one).argsort(axis=0).argsort(axis=0).astype(float) for one in (errors, linear[:, 1:]))
    earlier, constant = np.convolve(size[:-1, 0], np.ones(_EARLIER), "valid")[:, None], np.ones_like(size)
    total = _ratio(errors, linear, powers) + _ratio(errors, linear, varying)
    total += _ratio(size, constant, cosines) + _ratio(size, constant, np.hstack([level, motion]))
    total += _ratio(size[_EARLIER:], constant[_EARLIER:], earlier)
    return float(special.expit((_DOUBTED - total) / _WIDTH))


def _ratio(target: np.ndarray, base: np.ndarray, columns: np.ndarray) -> float:
    """−2 log of the likelihood ratio of regressions of `target` on `base`, without and with `columns`."""
    last = np.asarray(np.linalg.qr(np.hstack([base, columns, target]), mode="r"))[base.shape[1] :, -1]
    return float(len(target) * np.log1p(last[:-1] @ last[:-1] / max(last[-1] ** 2, 1e-300)))
