"""Members whose prior is a kernel over lag. Each is averaged over its hyperparameters and delays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from gpsysid.estimate import Belief
from gpsysid.families.component import NEGLIGIBLE, Component
from gpsysid.inference import delays
from gpsysid.inference.candidate import Candidate, Structure, tune
from gpsysid.inference.laplace import MEMBER, Laplace
from gpsysid.inference.options import Options
from gpsysid.inference.search import LOOSE, search_near
from gpsysid.model.design import Design
from gpsysid.model.objective import Evaluation
from gpsysid.model.regression import Regression
from gpsysid.model.tunable import TunableKernel, named_kernel
from gpsysid.numerics.solution import Solution

#: What kernel="auto" compares. The first is the pilot's.
KERNELS = ("tc", "dc", "ss", "resonant")

#: Lags on each side of a given number of them, for rival delays.
_SPARE = 8


@dataclass(frozen=True, eq=False)
class KernelComponent(Component):
    """A tuned `candidate`. With `laplace`, its belief also carries the doubt about hyperparameters and delays."""

    candidate: Candidate
    laplace: Laplace | None = None

    @classmethod
    def of(cls, candidate: Candidate, *, integrated: bool = False) -> Self:
        """With `integrated`, the penalty has the hyperparameters integrated out."""
        structure, evaluation, design = candidate.structure, candidate.evaluation, candidate.regression
        assert isinstance(design, Design)
        laplace = Laplace(candidate) if integrated else None
        whole = evaluation.objective.evaluate(evaluation.point, MEMBER) if integrated else None
        return cls(
            family="arx" if design.is_arx else "kernel",
            structure=" and ".join(dict.fromkeys(kernel.label for kernel in structure.kernels)),
            design=design,
            solution=(whole or evaluation).solution,
            noise_variance=evaluation.noise_variance,
            delays=tuple(map(structure.first_lag, range(len(design.terms)))),
            penalty=(laplace.cost if laplace else candidate.value) - evaluation.deviance,
            candidate=candidate,
            laplace=laplace,
        )

    def refitted(self, design: Design) -> Self:
        structure, before = self.candidate.structure.on(design), self.candidate.evaluation
        candidate = tune(structure, before.point, LOOSE)
        # With much less noise than before, the earlier optimum may have been in another valley.
        if candidate.evaluation.noise_variance < before.noise_variance / 10:
            candidate = min(candidate, tune(structure, None, LOOSE), key=lambda one: one.value)
        found = self.of(candidate)
        # Its hyperparameters are about as well determined as before.
        extra = self.penalty - (self.candidate.value - before.deviance)
        return (
            found
            if self.laplace is None
            else replace(self.of(candidate, integrated=True), penalty=found.penalty + extra)
        )

    def plain(self) -> Self:
        return replace(self, laplace=None)

    def given(self, solution: Solution) -> Self:
        return replace(super().given(solution), laplace=None)

    @cached_property
    def _rivals(self) -> list[tuple[int, int, float, Evaluation]]:
        """Other delays that carry weight: the term, its first lag, the odds against this one's, and the fit."""
        value, found = self.candidate.value, []
        for term in open_delays(self.candidate) if self.laplace else ():
            for structure, one, stride in delays.neighbours(self.candidate, term):
                found.append((term, structure.first_lag(term), stride * math.exp(min(value - one.value, 50) / 2), one))
        return found

    def _moments(self) -> Belief:
        if self.laplace is None:
            return super()._moments()
        return self.laplace.belief([(odds, one) for *_, odds, one in self._rivals])

    def delay_shares(self, channel: int) -> dict[int, float]:
        shares = super().delay_shares(channel)
        shares |= {
            lag: odds
            for term, lag, odds, _ in self._rivals
            if term
            == next(k for k, one in enumerate(self.design.terms) if one.channel == self.design.terms[term].channel)
            and self.design.terms[term].channel == channel
        }
        return {lag: odds / sum(shares.values()) for lag, odds in shares.items()}


def menu(regression: Regression, options: Options) -> list[tuple[TunableKernel, ...]]:
    """The kernels to compare, each as one for every term."""
    if options.kernel is not None:
        on_outputs = options.kernel[0] if len({kernel.label for kernel in options.kernel}) == 1 else named_kernel("tc")
        return [tuple(options.kernel[t.channel] if t.kind == "input" else on_outputs for t in regression.terms)]
    names = options.fixed(regression.signals, regression.output)
    held = {name.rpartition(".")[2] for name in names} - {"noise_variance"}
    kernels = [kernel for kernel in map(named_kernel, KERNELS) if held <= {one.name for one in kernel.coordinates}]
    return [(kernel,) * len(regression.terms) for kernel in kernels or [named_kernel("resonant")]]


K = TypeVar("K", bound=KernelComponent)


def pilot(design: Design, options: Options, kind: type[K] = KernelComponent) -> K:  # type: ignore[assignment]
    """The first kernel of the menu, with one shape for all the terms."""
    return kind.of(tune(Structure.of(design, menu(design, options)[0], options.share or "shape", options), None, LOOSE))


def open_delays(candidate: Candidate) -> list[int]:
    """The terms whose delay is to be found. One fitted to an input with no effect would mean nothing."""
    terms, given = candidate.regression.terms, candidate.structure.options.delay
    return [
        k
        for k, one in enumerate(terms)
        if one.kind == "input" and given[one.channel] != one.first and not candidate.silent(k)
    ]


def timed(first: KernelComponent, guess: tuple[int, ...] | None = None) -> KernelComponent:
    """A pilot with its sharing and its delays settled. `guess` has a first lag for each term to start from."""
    candidate, options = first.candidate, first.candidate.structure.options
    if options.share is None and len(candidate.structure.kernels) > 1:
        apart = tune(replace(candidate.structure, share="none"), candidate.evaluation.point, LOOSE)
        candidate = min(candidate, apart, key=lambda one: Laplace(one).cost)
    for term in open_delays(candidate):
        if guess is None:
            candidate = delays.best_delay(candidate, term)
        else:
            candidate = delays.settle(delays.nearest(candidate, term, guess[term]), term)
    return first.of(candidate)


def with_lags(first: KernelComponent, options: Options) -> KernelComponent:
    """`first` with each given number of lags counted from the delay that was found, and room for rival delays."""
    if not options.lags_open:
        return first
    design, structure = first.design, first.candidate.structure
    spare = 0 if design.initial == "discard" else _SPARE  # under "discard" each lag costs a row
    sizes = [float(np.sum(design.response(k, first.mean) ** 2)) for k in range(len(design.terms))]
    kept = []
    for k, term in enumerate(design.terms):
        lags, dense = options.lags[term.channel], term.count if design.dense is None else design.dense[k]
        if term.kind == "output" or not lags or options.delay[term.channel] is not None:
            kept.append((term, dense, structure.delays[k], structure.kernels[k]))
        elif sizes[k] == max(
            size
            for size, one in zip(sizes, design.terms, strict=True)
            if (one.kind, one.channel) == ("input", term.channel)
        ):
            delay = min(first.delays[k] - term.first, spare)
            term = replace(term, first=first.delays[k] - delay, count=delay + lags + spare)
            kept.append((term, term.count, delay, structure.kernels[k]))
    terms, dense_lags, shifts, kernels = zip(*kept, strict=True)
    structure = Structure.of(
        replace(design, terms=terms, dense=dense_lags),
        kernels,
        structure.share,
        replace(structure.options, lags=options.lags),
    )
    return first.of(tune(replace(structure, delays=shifts), None, LOOSE))


def members(first: KernelComponent, *, alone: bool = False) -> list[KernelComponent]:
    """The kernels of the menu that carry weight, each tuned from `first`, or that `alone`; the most probable first."""
    candidate, options = first.candidate, first.candidate.structure.options
    kernels = [candidate.structure.kernels] if alone else menu(first.design, options)
    fits, delayed = [candidate], open_delays(candidate)
    for one in [one for one in kernels if one != candidate.structure.kernels]:
        # Only first-order kernels keep their banded form on graded lags. The rest would cost ten times as much there.
        graded = one[0].label in KERNELS[:2] or (
            _lasts(first) and one[0].label == "ss" and first.design.edges[-1] < 200
        )
        if not graded and _lasts(first):
            continue
        structure, limit = (
            replace(candidate.structure, kernels=one, graded=graded),
            min(fit.value for fit in fits) + NEGLIGIBLE,
        )
        found = search_near(structure.objective(), candidate.evaluation, LOOSE, limit)
        if found is not None and found.trial.value < limit:
            rival = Candidate(structure, found)
            for term in delayed:
                rival = delays.settle(rival, term)
            fits.append(rival)
    lowest = min(one.value for one in fits)
    kept = [first.of(one, integrated=True) for one in fits if one.value < lowest + NEGLIGIBLE]
    kept = [replace(one, penalty=one.penalty + 2 * math.log(len(kernels))) for one in kept]
    return sorted(kept, key=lambda one: one.cost)


def _lasts(fit: KernelComponent) -> bool:
    """Whether a response goes on past its dense lags, by more than its own uncertainty."""
    design, dense = fit.design, fit.design.dense or ()
    tails = [design.response(k, fit.mean)[count:] for k, count in enumerate(dense)]
    rows = fit.solution.rows
    return any(
        rows * design.level("input", term.channel) * np.sum(one**2) > fit.noise_variance
        for term, one in zip(design.terms, tails, strict=False)
    )
