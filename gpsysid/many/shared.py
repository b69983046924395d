"""Records that share an input, fitted on one set of factorisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gpsysid.data import Data
from gpsysid.estimate import Belief, Estimate
from gpsysid.fitting.fit import assemble
from gpsysid.fitting.selection import select
from gpsysid.inference.options import Options
from gpsysid.many.spectral import Optima, optima
from gpsysid.model.belief import extended
from gpsysid.model.signals import Signals
from gpsysid.numerics.threads import calm_threads

#: Φ is built, so it must not be larger than this.
_MOST_VALUES = 50_000_000


def shareable(signals: Signals, options: Options) -> bool:
    """Whether the evidence depends on a record through two hyperparameters and σ² alone."""
    if len(signals.inputs) > 1 or len(signals.outputs) > 1 or not options.complete(signals):
        return False
    assert options.kernel
    scale, *shapes = options.kernel[0].coordinates
    held = options.hyperparameters or options.noise_variance or options.basis or options.kernel[0].has_priors
    free = [(one.name, one.lower, one.upper, one.frozen) for one in shapes] == [("decay", 0, 1, False)]
    plain = options.model == "fir" and options.criterion == "evidence" and (options.delay[0] or 0) >= 0
    small = (options.lags[0] or 0) * signals.lengths[0] <= _MOST_VALUES
    return (
        plain
        and small
        and not held
        and free
        and scale.logarithmic
        and not scale.frozen
        and options.kernel[0].recursion is not None
    )


@dataclass(frozen=True, eq=False)
class SharedFit:
    """The optima of a group, from which each record's `Estimate` is built when it is wanted.

    Attributes:
        template: The first record's estimate, for all that the records have in common.
        lever: A record's constant κ is `levels`[record] − `lever` @ θ, with variance σ² `leeway` given θ.
    """

    template: Estimate
    optima: Optima
    rows: float
    logdet: float
    flat: int
    levels: np.ndarray
    lever: np.ndarray
    leeway: float

    def estimate(self, index: int, record: Data) -> Estimate:
        found, node = self.optima, self.optima.node[index]
        modes, ratio, mean = found.modes[node], float(found.ratio[index]), found.means[index]
        variance, values = float(found.residual[index]) / self.rows, modes.values.cpu().numpy()
        shrink = ratio / (1 + ratio * values)
        belief = Belief(mean, modes.directions.cpu().numpy() * np.sqrt(variance * shrink))
        belief = extended(belief, np.append(self.lever, self.levels[index]), math.sqrt(variance * self.leeway))
        deviance = self.rows * (1 + math.log(2 * math.pi * variance)) + float(found.logdet[index]) + self.logdet
        decay = 1 / (1 + math.exp(-found.decays[node]))
        equation = replace(
            self.template.equations[0],
            belief=belief,
            noise_variance=variance,
            constants=belief.mean[-1:],
            hyperparameters={"scale": ratio * variance / modes.unit, "decay": decay, "noise_variance": variance},
            log_evidence=-deviance / 2,
            degrees_of_freedom=float(shrink @ values) + self.flat,
        )
        return replace(self.template, equations=(equation,), dt=record.dt, inputs=record.inputs, outputs=record.outputs)


def fit_shared(first: Data, outputs: Sequence[np.ndarray], options: Options) -> SharedFit:
    """Fit each of `outputs`, (N,) with none missing, to the input of `first`."""
    signals = Signals(first)
    with calm_threads(options.lags[0] or 0):
        selection = select(signals, 0, options)
        template = assemble(signals, [selection], [selection.fitted()])
        regression, statistics = selection.best.regression, selection.best.structure.statistics
        nuisance, flat = statistics.nuisances[0], regression.flat
        columns, regressors = np.hsplit(np.concatenate(list(regression.rows(0)))[:, :-1], [flat])
        y = np.array(outputs, dtype=float)[:, regression.first_row :]
        betas = y @ columns @ (nuisance.root @ nuisance.root.T)
        left, regressors = y - betas @ columns.T, regressors - columns @ nuisance.regress[:, :-1]
        cross, energy = (torch.from_numpy(one).to(options.device) for one in (left @ regressors, (left**2).sum(1)))
        found = optima(selection.best.structure.priors[0], statistics.gram[:-1, :-1], cross, energy, statistics.rows)
    weights, leeway = regression.constant(0, statistics)
    levels = betas[:, 0] if flat else np.zeros(len(y))
    return SharedFit(template, found, statistics.rows, statistics.logdet, flat, levels, weights[:-1], leeway)
