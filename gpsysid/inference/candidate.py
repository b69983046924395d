"""One structure for one output, with its hyperparameters tuned."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from gpsysid.errors import DataError, OptionError
from gpsysid.inference.criteria import least_squares_variance
from gpsysid.inference.folds import criterion_for
from gpsysid.inference.options import Options
from gpsysid.inference.oracle import Oracle
from gpsysid.inference.search import NO_COVARIANCE, TIGHT, Effort, polish, search
from gpsysid.limits import check_coefficients
from gpsysid.model.objective import Evaluation, Objective
from gpsysid.model.prior import EXACT, KernelPrior
from gpsysid.model.regression import Regression
from gpsysid.model.tunable import TunableKernel
from gpsysid.numerics.descent import Descent
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.statistics import Statistics
from gpsysid.numerics.threads import suit_threads

#: An input is silent if leaving it out raises −2 log p(y) by less than this. Tuning a scale, a decay and a delay to
#: pure noise seldom gains as much.
_DETECTED = 12.0


class NoExcitation(DataError):
    """Under this regression's initial conditions, an input cannot be told from the offset or from nothing."""


@dataclass(frozen=True, eq=False)
class Structure:
    """Every discrete choice.

    Attributes:
        kernels: One for each of the regression's terms.
        delays: For each term, how many of its first lags are held at zero. Delays are compared this way, on one set of
            statistics.
        graded: Whether the priors reach the graded lags too, or end with the last of the dense ones.
    """

    regression: Regression
    statistics: Statistics
    kernels: tuple[TunableKernel, ...]
    delays: tuple[int, ...]
    share: str
    options: Options
    graded: bool = True

    @classmethod
    def of(cls, regression: Regression, kernels: tuple[TunableKernel, ...], share: str, options: Options) -> Structure:
        return cls(regression, compress(regression, options), kernels, (0,) * len(kernels), share, options)

    def on(self, regression: Regression) -> Structure:
        """The same prior on another regression with as many terms."""
        statistics = compress(regression, self.options, precise=self.statistics.root is not None)
        return replace(self, regression=regression, statistics=statistics)

    @cached_property
    def priors(self) -> list[KernelPrior]:
        regression, priors = self.regression, []
        for k, (term, kernel, delay) in enumerate(zip(regression.terms, self.kernels, self.delays, strict=True)):
            given = self.options.lags[term.channel] if term.kind == "input" else None
            knots = regression.knots(k)[delay:][:given]
            if not self.graded:
                knots = knots[: max(int(np.sum(knots - knots[0] == np.arange(len(knots)))), 4)]
            graded = knots - knots[0] if knots[-1] - knots[0] >= len(knots) else None
            prefix = f"{regression.names[k]}." if len(regression.terms) > 1 else ""
            level = regression.level(term.kind, term.channel) or 1.0
            priors.append(KernelPrior(kernel, regression.edges[k] + delay, len(knots), prefix, level, graded))
        return priors

    def first_lag(self, term: int) -> int:
        """The first lag of a term that is not held at zero."""
        return self.regression.terms[term].first + int(self.regression.knots(term)[self.delays[term]])

    def objective(self, *, regularized: bool | None = None, profile: bool = True) -> Objective:
        """The cost that the options ask for. Averaging needs proper priors, so it turns the default ones on."""
        options, regression = self.options, self.regression
        fixed: dict[str, float] = {}
        for name, value in sorted(
            options.fixed(regression.signals, regression.output).items(), key=lambda one: len(one[0])
        ):
            # A kernel's own name for a hyperparameter holds it on every term that has it.
            owners = [p.prefix for p in self.priors if any(one.name == name for one in p.kernel.coordinates)]
            fixed |= {prefix + name: value for prefix in owners or [""]}
        if isinstance(options.noise_variance, float):
            fixed["noise_variance"] = options.noise_variance
        elif "noise_variance" not in fixed and (options.noise_variance == "ls" or options.criterion != "evidence"):
            blocks = [(prior.start, prior.count) for prior in self.priors]
            fixed["noise_variance"] = least_squares_variance(self.statistics, blocks)
        criterion = None
        if isinstance(options.criterion, Oracle):
            criterion = options.criterion.criterion(regression, options.device)
        elif options.criterion != "evidence":
            criterion = criterion_for(options.criterion, regression, self.statistics, fixed["noise_variance"])
        return Objective(
            self.statistics,
            self.priors,
            fixed=fixed,
            ties=self._ties(),
            basis=self._basis(),
            criterion=criterion,
            regularized=options.average if regularized is None else regularized,
            profile=profile,
        )

    def _ties(self) -> list[dict[str, float]]:
        if self.share == "none" or len(self.priors) == 1:
            return []
        ties: dict[str, dict[str, float]] = {}
        first = self.priors[0]
        for prior, term in zip(self.priors, self.regression.terms, strict=True):
            # The a's of an ARX model have no unit, so they share the inputs' scale as if the signals were standardised.
            shift = math.log(first.level / prior.level) if term.kind == "output" else 0.0
            for one in prior.kernel.coordinates:
                if prior.kernel.label == first.kernel.label and (self.share == "all" or not one.scale):
                    ties.setdefault(one.name, {})[prior.prefix + one.name] = shift * one.scale
        return list(ties.values())

    def _basis(self) -> list[DenseFactor]:
        factors = []
        for k, (term, start) in enumerate(zip(self.regression.terms, self.regression.edges, strict=False)):
            if self.options.basis is None or (responses := self.options.basis[term.channel]) is None:
                continue
            lags = term.first + self.regression.knots(k)
            known = (lags >= 0) & (lags < len(responses))
            root = torch.from_numpy(responses[lags * known] * known[:, None]).to(self.statistics.gram.device)
            seen = root.T @ self.statistics.gram[start : start + len(lags), start : start + len(lags)] @ root
            size = seen.diagonal().sqrt()
            if not size.all() or torch.linalg.eigvalsh(seen / size / size[:, None])[0] < 1e-12:
                raise OptionError(
                    f"The data cannot tell the basis responses apart on lags {term.first} to {term.stop - 1}. "
                    "Leave out any that is zero there, or is a mix of the others."
                )
            factors.append(DenseFactor(start, root, flat=True))
        return factors


@dataclass(frozen=True, eq=False)
class Candidate:
    """A structure at the minimum of its objective."""

    structure: Structure
    descent: Descent[Evaluation]

    @property
    def evaluation(self) -> Evaluation:
        return self.descent.trial

    @property
    def regression(self) -> Regression:
        return self.structure.regression

    @property
    def value(self) -> float:
        return self.descent.trial.value

    def response(self, term: int) -> np.ndarray:
        """The posterior mean of one term's coefficients."""
        edges = self.regression.edges
        return self.evaluation.solution.mean[edges[term] : edges[term + 1]].cpu().numpy()

    def silent(self, *terms: int) -> bool:
        """Whether the output is about as probable without some terms."""
        evaluation, basis = self.evaluation, self.structure.options.basis
        objective, point = evaluation.objective, evaluation.point.copy()
        for term in terms:
            part = objective.parts[term]
            point[part] = np.where(objective.scales[part], -math.inf, point[part])
        free = basis and any(basis[self.regression.terms[term].channel] is not None for term in terms)
        without = None if free else objective.likelihood().evaluate(point, evaluation.accuracy)
        return without is not None and without.deviance < evaluation.deviance + _DETECTED * len(terms)

    def silent_inputs(self) -> tuple[int, ...]:
        """The inputs that the output can do without. Of several that stand in for each other, none counts."""
        terms = {k: one.channel for k, one in enumerate(self.regression.terms) if one.kind == "input"}
        quiet = [k for k in terms if self.silent(k)]
        quiet = quiet if len(quiet) < 2 or self.silent(*quiet) else []
        heard = {channel for k, channel in terms.items() if k not in quiet}
        return tuple(channel for channel in range(len(self.regression.signals.inputs)) if channel not in heard)

    def exact(self) -> Evaluation:
        """The optimum again with nothing neglected, by QR where the Gram matrix has too few digits for it."""
        objective, point = self.evaluation.objective, self.evaluation.point
        statistics = objective.statistics
        # The descent's last step is left for here, where there is an evaluation to make in any case.
        if self.descent.converged and objective.directions.size and np.isfinite(point).all():
            step = -self.descent.inverse_hessian @ self.evaluation.slope
            point = point + objective.directions @ step * (np.abs(step).max() < 0.1)
        strain = float(self.evaluation.solution.lower.diagonal().abs().max()) ** 2 * 30
        strain = max(strain, statistics.energy / self.evaluation.noise_variance)
        cheap = statistics.rows * len(statistics.gram) ** 2 < 2e8
        found = None if statistics.root is None and strain > 1e7 and cheap else objective.evaluate(point, EXACT)
        if found is None:
            precise = compress(self.regression, self.structure.options, precise=True)
            found = objective.on(precise).evaluate(point, EXACT)
        return found or self.evaluation


def tune(
    structure: Structure, start: np.ndarray | None = None, effort: Effort = TIGHT, to_beat: float = math.inf
) -> Candidate:
    """The global minimum; or, from the point `start`, the nearest one, unless that clearly stays above `to_beat`."""
    objective = structure.objective()
    found = None if start is None else polish(objective, start, effort, to_beat)
    found = found or search(objective, effort)
    if structure.statistics.root is None and (found is None or found.trial.solution.imprecise):
        precise = replace(structure, statistics=compress(structure.regression, structure.options, precise=True))
        return tune(precise, None if found is None else found.trial.point, effort)
    if found is None:
        raise OptionError(NO_COVARIANCE)
    return Candidate(structure, found)


def compress(regression: Regression, options: Options, *, precise: bool = False) -> Statistics:
    """A regression's statistics, once it is clear that they hold something to fit."""
    check_coefficients(regression.edges[-1])
    suit_threads(regression.edges[-1])
    statistics, signals = regression.statistics(precise=precise), regression.signals
    output = signals.outputs[regression.output]
    if statistics.rows < 3:
        raise DataError(
            f"Too few samples: only {statistics.rows:g} rows are left to fit {output}, and it takes 3. Record more"
            + (', use fewer lags, or use initial="estimate".' if regression.initial == "discard" else ".")
        )
    for term, part in zip(regression.terms, pairwise(regression.edges), strict=True):
        power = statistics.power[slice(*part)].max()
        if term.kind == "input" and not power > 1e-12 * regression.level("input", term.channel) > 0:
            raise NoExcitation(
                f"Input {signals.inputs[term.channel]} gives no excitation on lags {term.first} to {term.stop - 1}: "
                "it never changes, or not within reach of the fitted rows. If it was switched on at the first "
                'sample, use initial="zero". Otherwise leave it out, or record with it varying.'
            )
    constant = regression.offset and not signals.variance("output", regression.output)
    if constant or not statistics.energy > 0:
        raise DataError(f"The output {output} is constant, which leaves nothing to fit. Check it.")
    return statistics if options.device.type == "cpu" else statistics.to(options.device)
