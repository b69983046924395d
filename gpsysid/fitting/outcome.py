"""What was selected for one output, and its record as an `Equation`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gpsysid.diagnosis.feedback import Loop
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief, Equation, Finding, Share
from gpsysid.families.arx import ArxComponent
from gpsysid.families.kernel import KernelComponent
from gpsysid.fitting import average, checks, choices, confounding, equations, regressors
from gpsysid.fitting.known import obeying
from gpsysid.fitting.weights import Weighted, mean_square
from gpsysid.inference.candidate import Candidate
from gpsysid.inference.known import described
from gpsysid.model.belief import conditional, with_constant
from gpsysid.model.design import Design
from gpsysid.model.objective import Evaluation
from gpsysid.numerics.autoregression import divide


@dataclass(eq=False)
class Selection:
    """The outcome for one output.

    Attributes:
        best: The most probable kernel.
        members: The components of the average, heaviest first. None, like `diagnosis`, where nothing was chosen.
        innovations: Once an equation has been made, each record's, (N,), NaN off the rows.
    """

    best: Candidate
    silent: tuple[int, ...] = ()
    members: list[Weighted] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    loops: tuple[Loop, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    innovations: list[np.ndarray] = field(default_factory=list)

    def fitted(self) -> Equation:
        """The empirical-Bayes posterior: the average if there is one, and otherwise that of `best`."""
        if not self.best.structure.options.average or self.diagnosis is None:
            evaluation = self.best.exact()
            return self.equation(conditional(evaluation), evaluation, evaluation.noise_variance)
        beliefs = [one.component.belief() for one in self.members]
        return self.mixed(self.members, beliefs, self.best.evaluation)

    def equation(self, belief: Belief, evaluation: Evaluation, noise_variance: float) -> Equation:
        """The record of `belief` over the θ of `best`, with the hyperparameters and evidence of `evaluation`."""
        if self.diagnosis is not None:
            kind = ArxComponent if self.best.regression.is_arx else KernelComponent
            component = replace(kind.of(self.best), solution=evaluation.solution, noise_variance=noise_variance)
            return self.mixed([Weighted(1.0, component, self.members[0].group)], [belief], evaluation, alone=True)
        regression = self.best.regression
        belief, constants = with_constant(belief, regression, evaluation.objective.statistics, noise_variance)
        return Equation(
            terms=regression.terms,
            belief=belief,
            noise_variance=noise_variance,
            noise_filter=np.ones(1),
            initial=regression.initial,
            constants=constants,
            hyperparameters=evaluation.objective.values(evaluation.point),
            log_evidence=-evaluation.deviance / 2,
            degrees_of_freedom=self.best.evaluation.solution.hat_trace,
            choices=choices.given(self.best),
            silent=self.silent,
        )

    def mixed(
        self, members: list[Weighted], beliefs: list[Belief], evaluation: Evaluation, *, alone: bool = False
    ) -> Equation:
        """The record of the `members` with their `beliefs` over θ. `alone` marks a single kernel's.

        Beliefs with draws must have them in proportion to the members' weights.
        """
        assert self.diagnosis is not None
        diagnosis, options, heaviest = self.diagnosis, self.best.structure.options, members[0].component
        tables, design = [_table(one, diagnosis) for one in beliefs], members[0].design
        draws = [0 if one.draws is None else len(one.draws) for one in beliefs]
        freedom = sum(one.weight * one.component.solution.hat_trace for one in members)
        doubts: list[confounding.Doubt] = []
        known = options.known[design.output]
        absent = tuple(channel for channel, one in enumerate(known) if one.absent)
        shaped = any(replace(one, dead_time=None) for one in known)
        if shaped and heaviest.radius >= 1:
            raise OptionError(
                f"The model of {design.signals.outputs[design.output]} is unstable, so known can give only its dead "
                'times. If the plant is known to be stable, fit with model="fir".'
            )
        as_arx = heaviest.family == "arx" and (
            (alone and not any(known)) or options.model == "arx" or heaviest.radius >= 1
        )
        if as_arx:
            equation, self.innovations = equations.arx_equation(members, tables, options, draws)
        else:
            each = [average.by_input(one.component, table) for one, table in zip(members, tables, strict=True)]
            first, responses = (
                each[0][0],
                average.mixture([(one.weight, own) for one, (_, own) in zip(members, each, strict=True)], draws),
            )
            plain = responses = [
                one if lags or any(draws) else average.ended(one)
                for one, lags in zip(responses, options.lags, strict=True)
            ]
            responses, doubts = (responses, []) if alone else confounding.widened(design, first, responses, sum(draws))
            if any(known):
                # Each member keeps its whole tail, which is no longer negligible once the gain is known.
                moments = [
                    [one[:, : one.shape[1] - count] for one in own] for (_, own), count in zip(each, draws, strict=True)
                ]
                widened = [_widened_as(own, plain, responses) for own in moments]
                members, responses, count, contradictions = obeying(design, members, first, widened, known)
                draws, self.findings = [count], self.findings + contradictions
                doubts = [one for one in doubts if not set(one.channels) & set(absent)]
            given = alone or options.noise in ("white", "ar") or options.noise_variance or options.hyperparameters
            variance = sum(one.weight * one.component.noise_variance for one in members) if given else None
            equation, self.innovations = equations.fir_equation(
                design, first, responses, options, sum(draws), variance, freedom
            )
            equation = equation if alone else _with_held_out(equation, members)
        likely = next((one.component for one in members if one.group.by_likelihood), heaviest)
        glitches = [(record, k, channel) for record, channel, *span in diagnosis.glitches for k in range(*span)]
        equation = replace(
            equation,
            hyperparameters=evaluation.objective.values(evaluation.point),
            log_evidence=-likely.solution.deviance(likely.noise_variance) / 2,
            degrees_of_freedom=freedom,
            choices=choices.chosen(self.best, members, equation.terms, diagnosis, alone)
            | described(known, design.signals.inputs)
            | regressors.described(equation, design.signals.regressor_names),
            silent=checks.bounded(self.silent, doubts, equation, design),
            suspects=diagnosis.suspects(members[0].group.design),
            input_suspects=np.array(glitches, dtype=int).reshape(-1, 3),
            shares=tuple(_share(one, scored=not (as_arx or alone)) for one in members),
        )
        self.findings += [one.finding for one in doubts] + checks.findings(
            equation, design, options, self.loops, self.silent + absent
        )
        return equation


def _widened_as(own: average.Responses, before: average.Responses, after: average.Responses) -> average.Responses:
    """One member's responses with the shift and the new columns that took the mixture's from `before` to `after`."""
    found = []
    for table, old, new in zip(own, before, after, strict=True):
        extra = new.shape[1] - old.shape[1]
        change = average.added(new[:, : 1 + extra], np.pad(-old[:, :1], ((0, 0), (0, extra))))
        wider = np.insert(table, [1] * extra, 0.0, axis=1)
        found.append(average.added(wider, np.pad(change, ((0, 0), (0, table.shape[1] - 1)))) if extra else table)
    return found


def _table(belief: Belief, diagnosis: Diagnosis) -> np.ndarray:
    """The mean, the root and any draws' deviations side by side.

    Fixed weights overstate what Student-t rows tell, by the ratio (ν + 3) / (ν + 1) in variance.
    """
    freedom = math.inf if diagnosis.tails is None else diagnosis.tails.freedom
    spread = [belief.root] if belief.draws is None else [belief.root, (belief.draws - belief.mean).T]
    return np.column_stack([belief.mean, *(math.sqrt(1 + 2 / (freedom + 1)) * one for one in spread)])


def _with_held_out(equation: Equation, members: list[Weighted]) -> Equation:
    """With how well the average simulated held-out rows, and as `disturbance` what they had beyond the noise model."""
    design = members[0].group.design
    alike = [one for one in members if one.group.design is design]
    cuts = zip(*(one.group.held_out for one in alike), strict=True)
    errors = [np.average(each, axis=0, weights=[one.weight for one in alike]) for each in cuts]
    pulse = divide(equation.noise_filter, np.eye(max(design.signals.lengths), 1))
    beyond = max(mean_square(errors) - equation.noise_variance * float(np.sum(pulse**2)), 0.0) * (
        not design.integrators
    )
    # The held-out rows lie a quarter of the record from the fitted ones, on average.
    return replace(equation, held_out_fit=_fit(errors, design), disturbance=beyond, drift=4 * beyond / len(pulse))


def _share(member: Weighted, *, scored: bool) -> Share:
    component = member.component
    inputs = range(len(component.design.signals.inputs))
    return Share(
        weight=member.weight,
        family=component.family,
        structure=component.structure,
        noise=str(component.design.noise),
        delays=tuple(next(iter(component.delay_shares(channel)), 0) for channel in inputs),
        log_evidence=-component.solution.deviance(component.noise_variance) / 2
        if member.group.by_likelihood
        else math.nan,
        held_out_fit=_fit(member.group.held_out, member.group.design) if scored else math.nan,
    )


def _fit(errors: list[np.ndarray], design: Design) -> float:
    """Per cent, against the spread of the whole training output, since the held-out rows alone may hardly move."""
    return 100 * (1 - math.sqrt(mean_square(errors) / design.signals.level("output", design.output)))
