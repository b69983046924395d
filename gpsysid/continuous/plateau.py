"""Members of the average in which g has a flat top, as under plug flow.

A slow input shows little more than the area, centre and spread of g. SS explains those of a flat top as a late, tall
decay, and is sure of a peak that may be twice the true one. So a flat top enters the average by its evidence.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from gpsysid.continuous.dead_time import Profile
from gpsysid.continuous.model import Model
from gpsysid.continuous.tuning import Tuned, tune
from gpsysid.inference.laplace import log_volume
from gpsysid.inference.starts import rescale
from gpsysid.kernels.plateau import PlateauKernel

#: SS can follow any shape and a plateau cannot, so SS keeps the rest of the weight whatever the evidence.
_MOST = 0.9

#: Members with less weight are left out.
_LEAST = 0.02

#: A flat top seeks no dead time of its own if, at that of SS, it trails by this much in −2 log p and also misses this
#: share of the output's energy. With little noise, the first holds of a true flat top too.
_BEHIND, _MISSED = 30.0, 0.01


@dataclass(frozen=True, eq=False)
class Plateau:
    """The model with a flat top, and the dead times that stand for it, heaviest first, with their weights."""

    model: Model
    members: list[tuple[float, Tuned]]

    @property
    def weight(self) -> float:
        return sum(weight for weight, _ in self.members)


def plateau(model: Model, decay: Tuned, timing: tuple[Profile, float] | None) -> Plateau | None:
    """The rival of the SS fit `decay`, if it earns any weight. The two are equally probable beforehand.

    Args:
        timing: Where a dead time may be: its profile under SS, and how much the cost of `decay` changes when that is
            integrated out. No dead time and some are equally probable.
    """
    plain = [label for _, label in model.options.kernels] == ["ss"] and not model.basis[0]
    if not (plain and model.options.average) or model.static or set(model.fixed) - {"noise_variance"}:
        return None
    flat = model.under(PlateauKernel())
    statistics = decay.evaluation.objective.statistics
    first = tune(flat, decay.design, _start(flat, decay), statistics=statistics)
    missed = (first.evaluation.solution.residual - decay.evaluation.solution.residual) / statistics.energy
    if first.value > decay.value + _BEHIND and (missed > _MISSED or not timing):
        return None
    costs, members, rival = [first.value], [first], decay.value
    if timing:
        earliest, latest = timing[0].plausible()
        profile = Profile(flat, first, 0, timing[0].span).narrow(np.linspace(latest, earliest, 5).tolist(), 10.0)
        members = [profile.at(decay.design, side, profile.best.point) for side in (-1, 1)]
        costs, rival = [profile.marginal() + 2 * math.log(2)] * 2, rival + timing[1]
        if 0.0 in profile.costs:
            members.append(tune(flat, decay.design.delayed(0, 0.0), profile.best.point))
            costs.append(members[-1].value)
    logs = -np.array(costs) / 2
    odds = np.logaddexp.reduce(logs) + log_volume(members[logs.argmax()].axes) + rival / 2 - log_volume(decay.axes)
    weights = min(expit(odds), _MOST) * softmax(logs)
    kept = [(float(weights[k]), members[k]) for k in np.argsort(-weights, kind="stable") if weights[k] > _LEAST]
    return Plateau(flat, kept) if kept else None


def _start(flat: Model, decay: Tuned) -> np.ndarray:
    """The coordinates of a flat top with the centre and the energy of `decay`."""
    (prior,), (lags,), point = flat.priors, decay.lags, decay.point.copy()
    mass = np.abs(decay.mean) * np.gradient(lags) + 1e-300
    objective = flat.objective(decay.evaluation.objective.statistics, decay.lags)
    part = objective.parts[0]
    point[part] = prior.kernel.guess(point[part], 2 * np.average(lags, weights=mass) / prior.kernel.unit)
    rescale(objective, point, 0, math.log(objective.statistics.energy))
    return point
