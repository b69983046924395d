"""Members that regress the output on its own past as well: A(q) y = B(q) u + e, with a kernel on A and on B.

A few dozen lags reach slow and ringing plants alike, and A is a noise model too, so a closed loop does not bias it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpsysid.estimate import Term
from gpsysid.families import kernel, unknowns
from gpsysid.families.component import NEGLIGIBLE
from gpsysid.families.kernel import KernelComponent
from gpsysid.inference.options import Options
from gpsysid.limits import MAX_COEFFICIENTS
from gpsysid.model.design import Design
from gpsysid.model.tunable import named_kernel
from gpsysid.numerics.autoregression import divide
from gpsysid.numerics.gram import lagged_product
from gpsysid.numerics.whitening import Noise

#: Lags of each signal to begin with, and in all.
_LAGS, _TOTAL = 30, 240

#: As shares of the output's variance.
_FLOORS = np.array([1e-7, 1e-5, 1e-3])

#: The most coefficients that the lags grow to.
_MOST = 600


def design_for(design: Design, outputs: Sequence[int], options: Options) -> Design:
    """`design` as an ARX model on the past of `outputs`, with the numbers of lags that are given."""
    signals, terms = design.signals, len(design.terms) + len(outputs)
    count = max(min(_LAGS, max(_TOTAL // terms, 10), sum(signals.lengths) // 6, min(signals.lengths) // 2), 1)
    on_inputs = [replace(term, count=options.lags[term.channel] or count) for term in design.terms]
    on_outputs = [Term("output", one, 1, options.output_lags or _affordable(design, outputs, count)) for one in outputs]
    return replace(design, terms=(*on_inputs, *on_outputs), dense=None, unknown=None)


def _affordable(design: Design, outputs: Sequence[int], count: int) -> int:
    """At most `count` lags of the outputs. Each missing sample costs as many rows, and half the rows are to stay."""
    missing = 1 - min(map(design.signals.observed, outputs)) / sum(design.signals.lengths)
    return count if design.filled or not missing else max(1, min(count, int(0.7 / missing) - 1))


def member(design: Design, options: Options, earlier: ArxComponent | None) -> ArxComponent:
    """The DC kernel, or the one that is given, on the ARX form of `design`; from an `earlier` fit if there is one."""
    options = replace(options, kernel=options.kernel or (named_kernel("dc"),) * len(design.signals.inputs))
    design = design_for(design, [design.output], options)
    if earlier is None or earlier.design.terms != design.terms:
        earlier = kernel.pilot(design, options, ArxComponent)
    design = replace(design, noise=Noise(earlier.noise_variance))
    return earlier.refitted(unknowns.shaped(earlier, design))


def floored(fit: ArxComponent) -> list[ArxComponent]:
    """The stable ones among `fit` under each floor that lies above its innovations.

    A record that was filtered hard, or sampled much faster than it moves, is almost empty over much of the spectrum.
    The likelihood weighs each frequency by the inverse of the noise there, so it is ruled by a band in which the
    plant is not excited. The model then predicts one step to many digits and simulates badly. A floor caps the weights.
    """
    design, found = fit.design, []
    for floor in _FLOORS * design.signals.level("output", design.output):
        if floor > fit.noise_variance:
            noisy = replace(design, noise=Noise(floor, floor=floor), weights=None)
            rival = kernel.pilot(noisy, fit.candidate.structure.options, ArxComponent)
            found += [rival.of(rival.candidate, integrated=True)] * (rival.radius < 1)
    return found


def lengthened(fit: KernelComponent) -> KernelComponent:
    """`fit` with twice the lags, on the terms that have none given, for as long as that makes it more probable."""
    options, signals = fit.candidate.structure.options, fit.design.signals
    outputs = [term.channel for term in fit.design.terms if term.kind == "output"]
    room = min(_MOST // len(fit.design.terms), sum(signals.lengths) // 4, min(signals.lengths) // 2)

    def longer(term: Term, by: int) -> Term:
        if options.lags[term.channel] if term.kind == "input" else options.output_lags:
            return term
        count = max(min(by * term.count, room), term.count)
        return replace(term, count=count if term.kind == "input" or signals.complete else term.count)

    while outputs and options.initial != "discard":
        # Twice the lags may show nothing yet of a long dead time.
        trials = dict.fromkeys(tuple(longer(term, by) for term in fit.design.terms) for by in (2, 10))
        rivals = [
            kernel.pilot(replace(fit.design, terms=terms), options, type(fit))
            for terms in trials
            if terms != fit.design.terms
        ]
        if not (better := next((one for one in rivals if one.cost < fit.cost - NEGLIGIBLE / 2), None)):
            break
        fit = better
    return fit


@dataclass(frozen=True, eq=False)
class ArxComponent(KernelComponent):
    """An ARX model on the output's own past, seen through its impulse response B / A."""

    def polynomial(self, theta: np.ndarray) -> np.ndarray:
        """A as [1, a₁, ...] at the first column of θ."""
        own = [(one.kind, one.channel) for one in self.design.terms].index(("output", self.design.output))
        return np.append(1.0, -theta[self.design.edges[own] : self.design.edges[own + 1], 0])

    @cached_property
    def radius(self) -> float:
        """The largest magnitude among its poles."""
        return float(np.abs(np.roots(self.polynomial(self.mean))).max(initial=0.0))

    def responses(self, theta: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """δg = (δB − g δA) / A. Poles outside the unit circle are drawn in, so that a guide is finite."""
        design, a = self.design, self.polynomial(theta)
        a = a * min(1.0, 0.9999 / max(self.radius, 1e-9)) ** np.arange(len(a))
        settled = math.log(1e-4) / math.log(min(max(self.radius, 0.1), 0.9999))
        found = []
        for k, term in enumerate(design.terms[:-1]):
            length = min(
                term.count + len(a) + int(settled), MAX_COEFFICIENTS // len(design.signals.inputs) - term.first
            )
            drive = np.zeros((max(length, term.count), theta.shape[1]))
            values = design.response(k, theta)
            drive[: len(values)] = values
            if theta.shape[1] > 1:
                response = np.append(np.zeros(len(a) - 1), divide(a, drive[:, :1])[:-1])
                drive[:, 1:] += lagged_product(response, theta[design.edges[-2] :, 1:])
            found.append((term.first, divide(a, drive)))
        return found
