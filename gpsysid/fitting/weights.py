"""The weights of the average.

Where one of the members is true, the evidence is the sharpest guide. Where none is, as on most real plants, it is
overconfident, and what counts is how well a member simulates rows that it was not fitted to. With the heavy-tailed odds
f(x) = (1 + x / 3)⁻³, which start as exp(−x), a group of members gets two weights:

    by evidence:  ∝ f(4 E) · f(Δ / 6),      by simulation:  ∝ f(4 E) · prior,

where E is the log of its mean square error over the best group's, and Δ is how far it is behind in −2 log evidence.
The first kind gets the share adequacy / (1 + (r / 1.15)²⁰), where the adequacy is the leading member's by its
innovations, and r is the held-out error that the evidence leads to over the best group's. Within a group, members are
weighed by their evidence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft, special

from gpsysid.families.component import Component
from gpsysid.fitting import level
from gpsysid.fitting.average import by_input
from gpsysid.model.design import Design
from gpsysid.numerics.solution import Singular, Solution

#: A member is refitted to these shares of each record, and simulates the rest. Interior blocks would flatter a member
#: that interpolates a drift.
_CUTS = (0.5, 0.75)

#: The power that the odds fall with in the end; and those of the evidence and of the error that they start with.
_TAIL, _TEMPERED, _SHARPNESS = 3.0, 1 / 3, 4.0

#: The ratio of errors at which the evidence is half trusted, and the power of that ratio.
_TOLERATED, _STEEPNESS = 1.15, 20.0

#: The share of a group's error that is taken from the fit to all the rows, which is steadier but optimistic.
_FITTED = 0.4

#: Prior weights by held-out error. ARX stands alone for its kind of noise model.
_PRIORS = {"arx": 3.0, "output error": 1.5}

#: Errors that are this many times slower than the simulated output count half, and not at all in r. A slow
#: disturbance has few degrees of freedom, and a bad member follows it by luck.
_SLOWEST = 3.0

#: The share of a record in which an unknown past may spoil a simulation.
_EARLY = 0.125

#: Members with less weight are left out.
LEAST = 0.002


@dataclass(eq=False)
class Group:
    """Members of one family under one kind of noise model, the most probable first; `costs` are −2 log p.

    Attributes:
        design: It has the rows on which all groups are compared, and the past that this one is simulated from.
        diagnosed: The design with the most probable past, where that is another.
    """

    members: list[Component]
    costs: np.ndarray
    design: Design
    diagnosed: Design | None = None

    @classmethod
    def of(cls, members: Sequence[Component], cost: Callable[[Component], float], design: Design) -> Group:
        ranked = sorted(members, key=cost)
        return cls(ranked, np.array([cost(one) for one in ranked]), design)

    @property
    def by_likelihood(self) -> bool:
        return self.members[0].design.noise.likelihood

    def _errors(self, theta: np.ndarray, share: float) -> list[np.ndarray]:
        first, responses = by_input(self.members[0], theta)
        with np.errstate(all="ignore"):
            means = [np.nan_to_num(one[:, 0]).clip(-1e50, 1e50) for one in responses]
        return [level.run(self.design, record, first, means, share).errors for record in self.design.records]

    @cached_property
    def fitted(self) -> list[np.ndarray]:
        """The first member's simulation errors on each record's rows."""
        return self._errors(self.members[0].mean, 1.0)

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        """For each cut, its simulation errors on the rows after it, when it is refitted to those before."""
        member, found = self.members[0], []
        solution = member.solution
        for cut in _CUTS:
            try:
                statistics = member.design.statistics(precise=solution.statistics.root is not None, without=(cut, 1.0))
                theta = Solution(statistics.to(solution.lower.device), solution.factors).mean.cpu().numpy()[:, None]
            except (Singular, np.linalg.LinAlgError):
                theta = 0 * member.mean
            found.append(np.concatenate([one[round(cut * len(one)) :] for one in self._errors(theta, cut)]))
        return found


@dataclass(frozen=True, eq=False)
class Weighted:
    """A component of the average, with the group whose held-out errors stand for it."""

    weight: float
    component: Component
    group: Group

    @cached_property
    def design(self) -> Design:
        """The diagnosis that an average led by it is reported with."""
        design, own = self.group.diagnosed or self.group.design, self.component.design
        return design.under(own.noise) if own.noise.likelihood and not own.is_arx else design


def for_simulation(design: Design) -> Design:
    """`design` as `Group` takes it. A simulation stands in for a slow past itself, so only its start is in doubt."""
    if design.unknown is None:
        return design
    early = [np.arange(length)[:, None] < _EARLY * length for length in design.signals.lengths]
    pairs = zip(design.unknown, early, strict=True)
    return replace(design, unknown=tuple(one._replace(past=one.past * rows) for one, rows in pairs))


def mean_square(errors: Sequence[np.ndarray]) -> float:
    return float(np.mean([one @ one / max(len(one), 1) for one in errors])) + 1e-300


def _correlation_time(group: Group) -> int:
    """The rows after which the simulated output of a group's first record has lost most of its correlation."""
    design, errors = group.design, group.fitted[0]
    simulated = design.signals.values(0, "output", design.output)[design.times[0]] - errors
    correlation = fft.irfft(np.abs(fft.rfft(simulated - simulated.mean(), 2 * len(errors))) ** 2)
    return max(int(np.argmax(correlation <= correlation[0] / np.e)), len(errors) // 50, 1)


def _faster(errors: np.ndarray, rows: float) -> np.ndarray:
    """The cosine transform of `errors` without what varies over more than so many `rows`."""
    return fft.dct(errors, norm="ortho")[int(len(errors) / rows) :] if len(errors) else errors


def weigh(groups: Sequence[Group], adequacy: float) -> tuple[np.ndarray, float]:
    """Each group's weight, and the share that the weights by evidence have in it."""
    if len(groups) == 1:
        return np.ones(1), 1.0
    slowest = _SLOWEST * _correlation_time(min(groups, key=lambda one: mean_square(one.fitted)))
    fast = np.log([mean_square([_faster(part, slowest) for part in one.held_out]) for one in groups])
    fitted = [mean_square([errors[int(_EARLY * len(errors)) :] for errors in one.fitted]) for one in groups]
    whole = np.log(
        [(1 - _FITTED) * mean_square(one.held_out) + _FITTED * own for one, own in zip(groups, fitted, strict=True)]
    )
    merit = _log_odds(_SHARPNESS * (fast + whole) / 2)
    costs = np.array([-2 * special.logsumexp(-one.costs / 2) if one.by_likelihood else np.inf for one in groups])
    by_evidence = special.softmax(merit + _log_odds(_TEMPERED * costs / 2))
    priors = [_PRIORS.get(one.members[0].family if one.by_likelihood else "output error", 1.0) for one in groups]
    trust = adequacy * float(special.expit(-_STEEPNESS * (by_evidence @ fast - fast.min() - np.log(_TOLERATED))))
    return trust * by_evidence + (1 - trust) * special.softmax(merit + np.log(priors)), trust


def _log_odds(losses: np.ndarray) -> np.ndarray:
    return -_TAIL * np.log1p((losses - losses.min()) / _TAIL)
