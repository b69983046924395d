"""One output's fit by frequency: its noise and its members are settled in turn, and weighed by their evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from gpsysid.estimate import Finding
from gpsysid.frequency import growth, kernel, noise
from gpsysid.frequency.estimate import FrequencyComponent, FrequencyEquation
from gpsysid.frequency.kernel import KernelMember, Lags
from gpsysid.frequency.modal import Modal
from gpsysid.frequency.options import FrequencyOptions, Source
from gpsysid.frequency.rows import Rows
from gpsysid.frequency.unseen import unseen
from gpsysid.inference.options import held_for
from gpsysid.numerics import progress

#: The most members of an average, and the least weight of one.
_MEMBERS, _LEAST = 5, 0.01

#: The most times that the noise is estimated again.
_ROUNDS = 5

#: A misfit is reported if neighbouring residuals correlate by more than this, and it is this share of the response.
_CORRELATED, _VISIBLE = 0.5, 0.03

Member = Modal | KernelMember


@dataclass(frozen=True, eq=False)
class Selected:
    """The outcome for one output: its `members` on `rows`, most probable first, and each group's noise in words."""

    rows: Rows
    members: list[Member]
    noises: list[str]
    name: str
    options: FrequencyOptions

    def components(self) -> list[FrequencyComponent]:
        weights = special.softmax([-one.cost / 2 for one in self.members])
        weights = weights[weights >= _LEAST][: _MEMBERS if self.options.average else 1]
        pairs = zip(weights / weights.sum(), self.members, strict=False)
        return [replace(one.component(), weight=float(weight)) for weight, one in pairs]

    def equation(self, shares: Sequence[FrequencyComponent], level: float) -> FrequencyEquation:
        """The record of the mixture of `shares`. `level` is the time records' mean output."""
        rows, best, leader = self.rows, self.members[0], shares[0]
        std, measured = rows.std * math.sqrt(best.noise_variance), np.isfinite(rows.std)
        recorded = np.repeat(rows.recorded, [one.stop - one.start for one in rows.groups])
        each = [np.flatnonzero(measured & ~recorded & (drive != 0)) for drive in rows.drive.T[: rows.inputs]]
        suspects = np.unique(rows.omega[~measured])
        choices = {
            "model": "; ".join(f"{100 * one.weight:.0f} % {one.family}, {one.structure}" for one in shares),
            "delay": ", ".join(f"{one / (rows.dt or 1):.4g}" for one in leader.delays) + " samples" * (rows.dt > 0),
            "noise": "; ".join(dict.fromkeys(self.noises)),
        }
        if len(suspects):
            shown = ", ".join(f"{one:.5g}" for one in suspects[:8])
            choices["set aside"] = f"omega = {shown}" + f" and {len(suspects) - 8} more" * (len(suspects) > 8)
        tuned = best.evaluation.objective.values(best.evaluation.point) if isinstance(best, KernelMember) else {}
        return FrequencyEquation(
            shares=tuple(shares),
            unseen=unseen(rows, leader, best.noise_variance) if self.options.open_prior else None,
            noise=tuple(np.array([rows.omega, std])[:, at[np.argsort(rows.omega[at])]] for at in each),
            noise_variance=float(np.mean(std[measured & recorded] ** 2)) if recorded.any() else 0.0,
            level=level,
            suspects=suspects,
            hyperparameters={name: value for name, value in tuned.items() if name != "noise_variance"},
            log_evidence=leader.log_evidence,
            degrees_of_freedom=best.degrees_of_freedom,
            choices=choices,
        )

    def findings(self) -> list[Finding]:
        rows, best, found = self.rows, self.members[0], []
        if any(rows.given) and best.noise_variance > 1:
            text = (
                f"The residuals of {self.name} are {math.sqrt(best.noise_variance):.3g} times the stated noise, so "
                "that was raised to match. std is the size of the complex error, √2 times that of its real part."
            )
            found.append(Finding("GpsysidWarning", text))
        used = np.isfinite(rows.std)
        misfit = np.linalg.norm((rows.output - best.fitted)[used]) / np.linalg.norm(rows.output[used])
        limit = max(_CORRELATED, 3 / math.sqrt(len(used)))
        if misfit > _VISIBLE and growth.correlation(rows, best.fitted) > limit:
            text = (
                f"The model misses the response of {self.name} by {100 * misfit:.0f} %, and smoothly over frequency, "
                "so its bands are too narrow. Only a stable, causal plant can be fitted: check the sign of the phase, "
                "which a lag makes negative, and its unit. For a very rich response, fit part of it with band=."
            )
            found.append(Finding("GpsysidWarning", text))
        return found


def select(sources: Sequence[Source], output: int, options: FrequencyOptions) -> Selected:
    first, rows = sources[0], Rows.of(sources, output, options.band, options.periodic)
    progress.stage(f"fitting {first.outputs[output]}")
    if options.noise_variance:
        rows = replace(rows, std=rows.std * math.sqrt(options.noise_variance), given=(True,) * len(rows.groups))
    noises = [noise.SIMPLE[0 if given else 1] for given in rows.given]
    members: list[Member] = []
    delays, memory, level = np.array([one or 0.0 for one in options.delay]), 0, 1.0
    if not (all(options.lags) and None not in options.delay and (options.white or all(rows.given))):
        modal, noises = _rational(rows, options, noises)
        rows, delays, level = modal[0].rows, modal[0].delays, modal[0].noise_variance
        members += modal if options.open_prior and not options.kernels_only else []
        memory = kernel.memory_of(modal[0].component(), rows) if rows.dt else 0
    if rows.dt:
        fixed = held_for(options.hyperparameters, first.outputs, output)
        fixed |= {"noise_variance": 1.0} if any(rows.given) and level == 1 else {}
        lags = Lags.of(rows, np.round(delays / rows.dt).astype(int).tolist(), options.lags, memory)
        members += kernel.members(lags, first.inputs, options, fixed, members[0].cost if members else math.inf)
    return Selected(rows, sorted(members, key=lambda one: one.cost), noises, first.outputs[output], options)


def _rational(rows: Rows, options: FrequencyOptions, noises: list[str]) -> tuple[list[Modal], list[str]]:
    """The rational members, best first, on rows with the noise that they show; and that noise in words."""
    unknown = np.array([one is None for one in options.delay])
    fit = growth.first_fit(rows if options.white else noise.first_guess(rows), options.delay)
    if not options.white:
        fit, noises = _with_noise(fit, rows.std, unknown)
        # Part of such noise may be only the model's misfit: a floor where the response is small, or a share of a peak.
        doubtful = set(noises) - set(noise.SIMPLE) and not any(rows.recorded) and fit.sections.order <= growth.RICH
        for simple in [noise.proportional(fit.rows, power) for power in (0, 1) if doubtful]:
            other = _with_noise(growth.first_fit(simple, options.delay), rows.std, unknown)
            fit, noises = min((fit, noises), other, key=lambda one: one[0].cost)
    return growth.pruned(growth.whole_samples(fit), unknown), noises


def _with_noise(fit: Modal, stated: np.ndarray, unknown: np.ndarray) -> tuple[Modal, list[str]]:
    """`fit` and its noise, each estimated under the other until they agree."""
    for _ in range(_ROUNDS):
        before, fit = fit.rows, growth.without_spikes(fit)
        weighed, noises = noise.learned(fit.rows, stated, fit.fitted, fit.doubt(), fit.noise_variance)
        fit = replace(fit, rows=weighed).refined()
        if noise.alike(weighed, before):
            break
        fit = growth.grown(fit)
    return growth.pruned(fit, unknown & (not fit.rows.dt))[0], noises
