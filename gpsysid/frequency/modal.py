"""The rational family on frequency rows: sections that one output's inputs share, and a delay for each input.

The coefficients are linear and are solved for; the poles and delays move by Levenberg–Marquardt steps on what is left
(variable projection). With their derivatives as further columns, `Solution` gives Laplace's approximation of the
evidence, and a posterior that holds the doubt about them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gpsysid.frequency import noise
from gpsysid.frequency.estimate import FrequencyComponent, parts
from gpsysid.frequency.rows import Rows
from gpsysid.frequency.sections import GENERAL, Sections, realized
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.solution import Singular, Solution
from gpsysid.numerics.statistics import Statistics

#: The prior deviation of a section's log ω and of its log ζ.
_POLE_SPREAD = 1.5

#: A section's coefficients have this many times their own mean square as prior variance. Choosing that costs
#: `_SCALE_COST` in −2 log p.
_WIDTH, _SCALE_COST = 4.0, 3.0

#: What a delay costs in −2 log p beside its own doubt; and noise that is larger than the user stated.
_DELAY_COST, _MISSTATED = 2.0, 12.0

#: Poles stay within this factor of the measured band, and ζ within `_DAMPING`.
_REACH, _DAMPING = 1e3, (1e-6, 30.0)

#: The derivative of a delay, −sG, is made proper by a pole this far above the band.
_ROLL_OFF = 30.0

_FORMS = {GENERAL: "", (0,): ", real modes", (1,): ", real modes in velocity", (2,): ", real modes in acceleration"}


class Independent(DenseFactor):
    """Independent priors on the first coefficients, in units of σ². Its B is diagonal, and is kept as a column."""

    def __init__(self, variances: np.ndarray) -> None:
        super().__init__(0, torch.from_numpy(np.sqrt(variances))[:, None].expand(-1, len(variances)))

    def project(self, matrix: torch.Tensor) -> torch.Tensor:
        return self.root[:, :1] * matrix

    lift = project


def least_squares(statistics: Statistics, count: int) -> Solution:
    """On the first `count` columns, with no more of a ridge than rounding calls for."""
    ridge = 1e-10 if statistics.root is None else 1e-24
    return Solution(statistics, [Independent(1 / (ridge * statistics.power[:count] + 1e-300))])


def noise_level(rows: Rows, solution: Solution) -> tuple[float, float]:
    """The factor σ² on the rows' variances, and its cost. A stated size holds unless it is clearly exceeded."""
    level = max(solution.residual, noise.LEAST**2 * solution.statistics.energy) / solution.rows
    if not any(rows.given):
        return level, 0.0
    exceeded = level > 1 and solution.deviance(level) + _MISSTATED < solution.deviance(1.0)
    return (level, _MISSTATED) if exceeded else (1.0, 0.0)


@dataclass(frozen=True, eq=False)
class Modal:
    """The fit to `rows` with given poles and `delays`, (inputs,), of which those that are `free` are parameters."""

    rows: Rows
    sections: Sections
    delays: np.ndarray
    free: np.ndarray

    @cached_property
    def drive(self) -> np.ndarray:
        """U after the delays, (points, channels)."""
        delays = np.pad(self.delays, (0, self.rows.drive.shape[1] - self.rows.inputs))
        return self.rows.drive * np.exp(-1j * np.outer(self.rows.omega, delays)) if delays.any() else self.rows.drive

    @cached_property
    def basis(self) -> np.ndarray:
        return self.sections(self.rows.s)

    @cached_property
    def columns(self) -> np.ndarray:
        """Φ: each channel's sections, and then the first lags of each transient, which last as long as a delay."""
        rows = self.rows
        found = (self.drive[:, :, None] * self.basis[:, None]).reshape(len(self.basis), -1)
        if rows.drive.shape[1] == rows.inputs:
            return found
        lags = rows.lags(np.arange(self.sections.direct, min(self.delays.max() / rows.dt + 1.5, rows.count / 8) // 1))
        return np.hstack([found, *(one[:, None] * lags for one in rows.drive.T[rows.inputs :])])

    @cached_property
    def solution(self) -> Solution:
        count = self.columns.shape[1]
        try:
            found = least_squares(self.rows.statistics(self.columns), count)
            if found.residual > max(1e-6 * found.statistics.energy, 10 * found.rows * found.penalties()[0]):
                return found
        except Singular:
            pass
        return least_squares(self.rows.statistics(self.columns, precise=True), count)

    def statistics(self, more: np.ndarray) -> Statistics:
        """With `more` columns after Φ."""
        return self.rows.statistics(self.columns, more, precise=self.solution.statistics.root is not None)

    @cached_property
    def theta(self) -> np.ndarray:
        """The sections' least-squares coefficients, (channels, columns)."""
        shape = self.drive.shape[1], self.basis.shape[1]
        return self.solution.mean.numpy()[: math.prod(shape)].reshape(shape)

    @cached_property
    def fitted(self) -> np.ndarray:
        return self.columns @ self.solution.mean.numpy()

    @cached_property
    def _ownership(self) -> np.ndarray:
        """(columns, sections), of zeros and ones."""
        return (self.sections.owners[:, None] == np.arange(len(self.sections.omega))).astype(float)

    @cached_property
    def slopes(self) -> np.ndarray:
        """Of the fitted Y over each log ω, each log ζ and each free delay, (points, parameters)."""
        rows, mixed = self.rows, self.drive @ self.theta
        by_omega, by_damping = (
            ((moved(rows.s) - self.basis) * mixed) @ self._ownership / step for moved, step in self.sections.nudged
        )
        by_delay = -1j * rows.omega[:, None] * (self.drive * (self.basis @ self.theta.T))[:, : rows.inputs]
        return np.hstack([by_omega, by_damping[:, self.sections.second], by_delay[:, self.free]])

    @property
    def _spreads(self) -> np.ndarray:
        """The prior deviation of each parameter."""
        return np.r_[np.full(self.sections.order, _POLE_SPREAD), self.delays[self.free] + 1 / self.rows.omega.max()]

    def on(self, sections: Sections) -> Modal:
        """With other `sections`, brought within their bounds."""
        low, high = self.rows.span
        omega, damping = sections.omega.clip(low / _REACH, high * _REACH), sections.damping.clip(*_DAMPING)
        return replace(self, sections=replace(sections, omega=omega, damping=damping))

    def _moved(self, step: np.ndarray) -> Modal:
        count, order = len(self.sections.omega), self.sections.order
        damping, delays = np.zeros(count), self.delays.copy()
        damping[self.sections.second] = step[count:order]
        delays[self.free] += step[order:]
        return replace(self, delays=delays.clip(0)).on(self.sections.moved(step[:count], damping))

    def refined(self, steps: int = 12, tolerance: float = 0.3) -> Modal:
        """Near the closest minimum: until a step gains less than `tolerance` in −2 log p."""
        fit, damping = self, 1e-4
        for _ in range(steps if len(self._spreads) else 0):
            count, spreads = fit.columns.shape[1], fit._spreads
            level = noise_level(fit.rows, fit.solution)[0]
            joint = Solution(fit.statistics(fit.slopes), fit.solution.factors)
            information, score = (one.numpy() for one in joint.projected(slice(count, count + len(spreads))))
            information, score = information * np.outer(spreads, spreads) / level, score * spreads / level
            for _ in range(5):
                step = np.linalg.solve(information + np.diag(1 + damping * np.abs(information.diagonal())), score)
                if step @ score < tolerance / 3:
                    return fit
                trial = fit._moved(step.clip(-1, 1) * spreads)
                gain = (fit.solution.residual - trial.solution.residual) / level
                damping *= 0.1 if gain > 0 else 20.0
                if gain > 0:
                    fit = trial
                    break
            if gain < tolerance:
                break
        return fit

    def relocated(self) -> Modal:
        """With the next poles of vector fitting: the zeros of the σ(s) for which σY is best fitted on these poles."""
        own = replace(self.sections, direct=False, powers=GENERAL)
        statistics = self.statistics(-self.rows.output[:, None] * own(self.rows.s))
        theta = least_squares(statistics, len(statistics.gram) - 1).mean.numpy()[self.columns.shape[1] :]
        poles, residues, _ = own.fractions(theta[:, None])
        sigma = realized(poles, residues.T, np.ones(1))
        found = Sections.of_poles(np.linalg.eigvals(sigma.a - sigma.b @ sigma.c).astype(complex))
        return self.on(replace(found, direct=self.sections.direct or not found.order))

    @cached_property
    def _laplace(self) -> tuple[Solution, Solution]:
        """Under proper priors, the posterior with the poles held, and with them free."""
        count, level = self.columns.shape[1], noise_level(self.rows, self.solution)[0]
        statistics, owners = self.statistics(self.slopes), self.sections.owners
        squares = self.solution.mean.numpy() ** 2 / level + 1 / (statistics.power[:count] + 1e-300)
        own = squares[: self.theta.size].reshape(self.theta.shape)
        # A coefficient's variance is its section's, over all the channels, times its channel's.
        channels = np.exp(np.log(own).mean(axis=1, keepdims=True))
        sizes = np.bincount(owners, (own / channels).mean(axis=0))[owners] / np.bincount(owners)[owners]
        rest = squares[self.theta.size :]
        variances = _WIDTH * np.r_[(channels * sizes).ravel(), np.full(len(rest), rest.sum() / max(len(rest), 1))]
        factors = [Independent(variances)], [Independent(np.r_[variances, self._spreads**2 / level])]
        try:
            return Solution(statistics, factors[0]), Solution(statistics, factors[1])
        except Singular:
            statistics = self.rows.statistics(self.columns, self.slopes, precise=True)
            return Solution(statistics, factors[0]), Solution(statistics, factors[1])

    @property
    def noise_variance(self) -> float:
        return noise_level(self.rows, self._laplace[0])[0]

    @property
    def degrees_of_freedom(self) -> float:
        return self._laplace[1].degrees_of_freedom

    @cached_property
    def cost(self) -> float:
        """−2 log of its evidence times its prior probability."""
        (held, free), rows = self._laplace, self.rows
        level, penalty = noise_level(rows, held)
        penalty += _SCALE_COST * (len(self.sections.omega) + self.sections.direct) + _DELAY_COST * self.free.sum()
        penalty += 2 * np.log1p(self.delays[~self.free] / rows.dt).sum() if rows.dt else 0.0
        return float(held.deviance(level) + free.logdet - held.logdet + penalty)

    @cached_property
    def _root(self) -> np.ndarray:
        return self._laplace[1].spread().numpy() * math.sqrt(self.noise_variance)

    def needs(self) -> np.ndarray:
        """For each section, Wald's statistic for leaving it out."""
        root, owners = self._root[: self.theta.size], np.tile(self.sections.owners, len(self.theta))
        found = []
        for section in range(len(self.sections.omega)):
            own = owners == section
            found.append(np.sum(np.linalg.lstsq(root[own], self.theta.ravel()[own])[0] ** 2))
        return np.array(found)

    def doubt(self) -> np.ndarray:
        """The variance of the fitted Y, (points,)."""
        return np.sum(np.abs(np.hstack([self.columns, self.slopes]) @ self._root) ** 2, axis=1)

    def component(self) -> FrequencyComponent:
        """Its record, with weight 1. Each derivative is a difference of two sections, so the poles stay simple."""
        sections, inputs, count = self.sections, self.rows.inputs, self.columns.shape[1]
        mean = self._laplace[0].mean.numpy()
        mean[count:] = 0
        table, size = np.column_stack([mean, self._root]), len(sections.omega)
        theta = table[: inputs * self.theta.shape[1]].reshape(inputs, self.theta.shape[1], -1)
        moves = np.zeros((2, size, table.shape[1]))
        moves[0], moves[1, sections.second] = np.split(table[count : count + sections.order], [size])
        found = []
        for (moved, step), move in zip(sections.nudged, moves, strict=True):
            change = self.theta[:inputs, :, None] * (self._ownership @ (move / step[:, None]))
            found.append(moved.fractions(change))
            theta = theta - change
        poles, residues, direct = sections.fractions(theta)
        shifts, fast = np.zeros((inputs, table.shape[1])), _ROLL_OFF * self.rows.span[1]
        if self.free.any():
            shifts[self.free] = table[count + sections.order :]
            # −δ s G / (1 + s / fast), in partial fractions
            own = residues[..., :1] * shifts[:, None] * fast
            lagged = own / (poles + fast)[:, None]
            residues = residues - lagged * poles[:, None]
            at_fast = fast * (direct[:, :1] * shifts * fast - lagged.sum(axis=1).real)
            found.append((np.array([-fast]), at_fast[:, None], -fast * direct[:, :1] * shifts))
        found.insert(0, (poles, residues, direct))
        words = f"{sections.order} pole{'s' * (sections.order != 1)}{_FORMS[sections.powers]}"
        return FrequencyComponent(
            weight=1.0,
            family="rational",
            structure=words + ", direct term" * (sections.direct and not self.rows.dt),
            log_evidence=-self.cost / 2,
            delays=self.delays,
            delay_spreads=np.linalg.norm(shifts, axis=1),
            taps=np.sum([one[2] for one in found], axis=0)[:, None],
            poles=parts(np.concatenate([one[0] for one in found])),
            residues=parts(np.concatenate([one[1] for one in found], axis=1)),
            modes=self._modes(moves),
        )

    def _modes(self, moves: np.ndarray) -> np.ndarray:
        """`FrequencyComponent.modes`, from the root of each log ω and log ζ, (2, sections, r)."""
        ringing, dt = self.sections.damping < 0.99, self.rows.dt

        def logarithms(sections: Sections) -> np.ndarray:
            damping = sections.damping[ringing]
            poles = sections.omega[ringing] * (1j * np.sqrt(1 - damping**2) - damping)
            poles = 2 / dt * np.arctanh(poles * dt / 2) if dt else poles
            return np.log([np.abs(poles), -poles.real / np.abs(poles)])

        centre = logarithms(self.sections)
        root = sum(
            ((logarithms(moved) - centre) / step[ringing])[..., None] * move[ringing]
            for (moved, step), move in zip(self.sections.nudged, moves, strict=True)
        )
        return np.vstack([centre, np.linalg.norm(root, axis=2)]).T
