"""The kernel family on frequency rows, in discrete time: the prior of a fit to a time record, on the same lags."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np

from gpsysid.errors import OptionError
from gpsysid.estimate import Belief
from gpsysid.families.component import NEGLIGIBLE
from gpsysid.frequency.curves import mean_of
from gpsysid.frequency.estimate import FrequencyComponent
from gpsysid.frequency.options import FrequencyOptions
from gpsysid.frequency.rows import Rows
from gpsysid.inference.laplace import MEMBER, laplace_axes, log_volume, quadrature
from gpsysid.inference.search import LOOSE, NO_COVARIANCE, TIGHT, search
from gpsysid.model.belief import Mixture, conditional
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.prior import EXACT, KernelPrior
from gpsysid.model.tunable import TunableKernel, named_kernel
from gpsysid.numerics import grading
from gpsysid.numerics.descent import Descent
from gpsysid.numerics.statistics import Statistics
from gpsysid.posterior.spread import block_rows

#: Unless the lags are given, so many have a coefficient each, and the rest are graded.
_DENSE = 150


@dataclass(frozen=True, eq=False)
class Lags:
    """A regression on each channel's response at its `knots`, counted from its `first` lag."""

    rows: Rows
    first: tuple[int, ...]
    knots: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, rows: Rows, first: Sequence[int], given: Sequence[int | None], memory: int) -> Lags:
        """With the `given` number of lags on each input, or else enough for `memory`."""
        knots = [np.arange(count) if count else grading.knots(memory, _DENSE) for count in given]
        longest = max(start + int(own[-1]) + 1 for start, own in zip(first, knots, strict=True))
        transients = rows.drive.shape[1] - rows.inputs
        return cls(rows, (*first, *[0] * transients), (*knots, *[grading.knots(longest, _DENSE)] * transients))

    @cached_property
    def edges(self) -> list[int]:
        return list(accumulate(map(len, self.knots), initial=0))

    @cached_property
    def columns(self) -> np.ndarray:
        rows, found = self.rows, []
        for drive, first, knots in zip(rows.drive.T, self.first, self.knots, strict=True):
            hats = grading.interpolate(knots, np.eye(len(knots)))
            if len(hats) == len(knots):
                transforms = rows.lags(first + knots)
            else:
                blocks = block_rows(len(hats), len(drive))
                transforms = reduce(np.add, (rows.lags(first + np.arange(len(hats))[at]) @ hats[at] for at in blocks))
            found.append(drive[:, None] * transforms)
        return np.hstack(found)

    @cached_property
    def statistics(self) -> Statistics:
        return self.rows.statistics(self.columns)


@dataclass(frozen=True, eq=False)
class KernelMember:
    """A tuned kernel. With `average`, its hyperparameters are integrated out."""

    lags: Lags
    descent: Descent[Evaluation]
    average: bool

    @cached_property
    def evaluation(self) -> Evaluation:
        found = self.descent.trial
        return found.objective.evaluate(found.point, MEMBER if self.average else EXACT) or found

    @cached_property
    def _axes(self) -> np.ndarray:
        return laplace_axes(self.descent.trial, self.descent.inverse_hessian)

    @property
    def cost(self) -> float:
        """−2 log of its evidence."""
        return self.descent.trial.value - (2 * log_volume(self._axes) if self.average else 0.0)

    @property
    def noise_variance(self) -> float:
        return self.evaluation.noise_variance

    @property
    def degrees_of_freedom(self) -> float:
        return self.evaluation.solution.degrees_of_freedom

    @property
    def fitted(self) -> np.ndarray:
        return self.lags.columns @ self.evaluation.solution.mean.numpy()

    def doubt(self) -> np.ndarray:
        """The variance of the fitted Y, (points,)."""
        return np.sum(np.abs(self.lags.columns @ conditional(self.evaluation).root) ** 2, axis=1)

    def _belief(self) -> Belief:
        found, mixture = self.descent.trial, Mixture()
        for point, weight in zip(*quadrature(found, self._axes), strict=True) if self.average else ():
            if one := found.objective.evaluate(point, MEMBER):
                mixture.add(weight, one.solution.mean, one.solution.covariance, one.noise_variance)
        return mixture.belief() if mixture.weight else conditional(self.evaluation)

    def component(self, belief: Belief | None = None) -> FrequencyComponent:
        """Its record, with weight 1; or that of another `belief` over its coefficients."""
        lags, inputs, belief = self.lags, self.lags.rows.inputs, belief or self._belief()
        table = np.column_stack([belief.mean, belief.root])
        taps = np.zeros((inputs, max(int(knots[-1]) + 1 for knots in lags.knots[:inputs]), table.shape[1]))
        for k, knots in enumerate(lags.knots[:inputs]):
            taps[k, : knots[-1] + 1] = grading.interpolate(knots, table[lags.edges[k] : lags.edges[k + 1]])
        labels = dict.fromkeys(prior.kernel.label for prior in self.evaluation.objective.priors[:inputs])
        return FrequencyComponent(
            weight=1.0,
            family="kernel",
            structure=f"{' and '.join(labels)} on {taps.shape[1]} lags",
            log_evidence=-self.cost / 2,
            delays=np.array(lags.first[:inputs]) * lags.rows.dt,
            delay_spreads=np.zeros(inputs),
            taps=taps,
            poles=np.zeros((0, 2)),
            residues=np.zeros((inputs, 0, table.shape[1], 2)),
            modes=np.zeros((0, 4)),
        )


def members(
    lags: Lags, names: Sequence[str], options: FrequencyOptions, fixed: dict[str, float], to_beat: float
) -> list[KernelMember]:
    """The kernels of the menu, for as long as they come near `to_beat`. `names` are the inputs'."""
    held = {name.rpartition(".")[2] for name in fixed} - {"noise_variance"}
    menu = [named_kernel(name) for name in ("tc", "dc", "ss", "resonant")]
    menu = [kernel for kernel in menu if held <= {one.name for one in kernel.coordinates}] or menu[-1:]
    found: list[KernelMember] = []
    for kernels in [options.kernel] if options.kernel else [(one,) * len(names) for one in menu[:2]]:
        objective = _objective(lags, names, kernels, fixed, options.average)
        descent = search(objective, LOOSE if options.average else TIGHT)
        if descent is None or descent.trial.solution.imprecise:
            descent = search(objective.on(lags.rows.statistics(lags.columns, precise=True)), LOOSE)
        if descent is None:
            raise OptionError(NO_COVARIANCE)
        if descent.trial.value > to_beat + 4 * NEGLIGIBLE:
            break
        found.append(KernelMember(lags, descent, options.average))
    return found


def _objective(
    lags: Lags, names: Sequence[str], kernels: Sequence[TunableKernel], fixed: dict[str, float], average: bool
) -> Objective:
    statistics, priors = lags.statistics, []
    transients = [f"transient {k + 1}" for k in range(len(lags.knots) - len(names))]
    for k, (name, knots) in enumerate(zip([*names, *transients], lags.knots, strict=True)):
        level = float(statistics.power[lags.edges[k]]) / statistics.rows or 1.0
        prefix = f"{name}." * (len(names) > 1 or k >= len(names))
        kernel, graded = kernels[k] if k < len(names) else named_kernel("tc"), knots[-1] >= len(knots)
        priors.append(KernelPrior(kernel, lags.edges[k], len(knots), prefix, level, knots if graded else None))
    values: dict[str, float] = {}
    for name, value in sorted(fixed.items(), key=lambda one: len(one[0])):  # a bare name holds it on every input
        owners = [p.prefix for p in priors[: len(names)] if any(one.name == name for one in p.kernel.coordinates)]
        values |= {prefix + name: value for prefix in owners or [""]}
    return Objective(statistics, priors, fixed=values, regularized=average)


def memory_of(leader: FrequencyComponent, rows: Rows) -> int:
    """Lags that hold the response of `leader`, but no more than the frequencies' spacing can tell apart."""
    most = int(np.clip(math.tau / rows.dt / np.diff(np.unique(rows.omega)).min(), 20, 2000))
    mean = replace(mean_of(leader), delays=0 * leader.delays)
    left = (mean.transient(np.arange(most) * rows.dt, rows.dt, step=False)[:, ::-1, 0] ** 2).cumsum(axis=1)
    return int(np.clip(1.5 * (left > 1e-6 * left[:, -1:]).sum(axis=1).max(), min(50, most), most))
