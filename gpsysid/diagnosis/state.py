"""What one output's record is like: its usable rows, its noise, its past and how far its responses reach.

All of it is read off the residuals of whichever component leads, and put into the `Design` that every family fits.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from gpsysid.diagnosis import disturbance, faults
from gpsysid.diagnosis.disturbance import Tails
from gpsysid.errors import DataError
from gpsysid.estimate import Initial
from gpsysid.families import unknowns
from gpsysid.families.component import Component
from gpsysid.inference.options import Options
from gpsysid.model.design import Design, Gap
from gpsysid.model.signals import Signals
from gpsysid.numerics.autoregression import divide
from gpsysid.numerics.gaps import runs
from gpsysid.numerics.gram import lagged
from gpsysid.numerics.whitening import Noise, Whitener, steps

C = TypeVar("C", bound=Component)

#: Student-t weights are chosen when they lower −2 log likelihood by this much, for each thousand rows or part of it.
_HEAVY = 25.0

#: Inputs that move no more than this many times are an operator's steps. They were most likely held before
#: the record too, so another past must lead by `_UNLIKELY` in −2 log p. Evidence alone cannot settle it: a step
#: just after the start looks the same as a larger step from zero.
_FEW_MOVES, _UNLIKELY = 6, 30.0

#: −2 log of the prior odds of each integrator, and of a sample being an outlier of the size that is screened for.
_INTEGRATOR, _OUTLIER = 4.0, 20.0

#: −2 log of the prior odds against a past that does not go with the kind of inputs.
_LESS_LIKELY = 6.0

#: A fit and its diagnosis agree when another round changes −2 log p by less than this, plus as much per 500 rows.
_SETTLED, _ROUNDS = 3.0, 8


@dataclass(eq=False)
class Diagnosis:
    """The state of one output's diagnosis.

    Attributes:
        given: The signals as they were given.
        logged: With their inputs bridged, and every output sample that may be a measurement.
        gaps: Where inputs were bridged, and `glitches` those among them that had been logged.
        repeated: For each record, the output samples that were set aside as repeats, (N,).
        closed: Whether the loop was closed.
        tails: The Student-t noise of the last round, if it had any.
    """

    given: Signals
    logged: Signals
    output: int
    options: Options
    gaps: list[Gap] = field(default_factory=list)
    glitches: list[Gap] = field(default_factory=list)
    repeated: list[np.ndarray] = field(default_factory=list)
    closed: bool = False
    tails: Tails | None = None
    heavy: list[np.ndarray] = field(default_factory=list)

    def settled(self, leader: C, rounds: int = _ROUNDS, *, tails: bool = False) -> C:
        """`leader` refitted until the design that its residuals call for no longer changes it."""
        for _ in range(rounds):
            before, leader = leader, leader.refitted(self.renewed(leader, tails=tails))
            if abs(before.cost - leader.cost) < _SETTLED * (1 + leader.solution.rows / 500):
                break
        return leader

    def renewed(self, leader: Component, *, tails: bool = False) -> Design:
        """The design that the residuals of `leader` call for."""
        design, options = leader.diagnosed, self.options
        residuals = self._residuals(leader)
        if options.noise in (None, "student") and not design.is_arx:
            design = self._screened(design, residuals)
        drawn = [one[times, 1:] for one, times in zip(residuals, design.times, strict=True)]
        noise = self.noise(design, drawn)
        weights = self._weights(design, drawn, noise) if tails and options.noise in (None, "student") else None
        design = replace(design, noise=noise, weights=weights)
        if self.closed and not design.is_arx and options.noise != "white":
            design = replace(
                design, lagged_noise=tuple(_lagged_noise(design, k, one[:, 0]) for k, one in enumerate(residuals))
            )
        return unknowns.shaped(leader, design)

    def noise(self, design: Design, residuals: list[np.ndarray]) -> Noise:
        """The noise model that the options allow, from each record's `residuals` on its rows, (rows, k)."""
        if self.options.noise == "white" or design.is_arx:
            return Noise(float(np.mean(np.concatenate(residuals) ** 2)) or design.noise.variance)
        steady = disturbance.colour(residuals, design.steps, least=int(self.options.noise == "ar"))
        return steady[0] if self.options.noise == "ar" else disturbance.drifting(residuals, design.steps, steady)

    def screened(self, leader: Component) -> Design:
        """The design of `leader` without the output samples that are outliers."""
        robust = self.options.noise in (None, "student") and not leader.design.is_arx
        return self._screened(leader.design, self._residuals(leader)) if robust else leader.design

    def restored(self, leader: C) -> C:
        """`leader`, refitted with those runs of repeats that it reproduces without having seen them."""
        values, explained, count = [], leader.explained(), 0
        for record, marked in enumerate(self.repeated):
            given, y = self.given.values(record, "output", self.output), np.array(self._y(record))
            tolerance = max(faults.quantum(given), 1e-3 * float(np.nanstd(given)))
            for start, stop in runs(marked):
                if np.abs(given - explained[record][:, 0])[start - 1 : stop].max() <= tolerance:
                    y[start:stop], marked[start:stop], count = given[start:stop], False, count + 1
            values.append(y)
        if not count:
            return leader
        self.logged = self.logged.altered("output", self.output, values)
        return self.settled(leader.refitted(replace(leader.diagnosed, signals=self.logged)), 3)

    def _residuals(self, leader: Component) -> list[np.ndarray]:
        """Each record's, at every sample: at the posterior mean, and then at draws, (N, k)."""
        return [self._y(record)[:, None] - one for record, one in enumerate(leader.explained(draws=2))]

    def _y(self, record: int) -> np.ndarray:
        return self.logged.values(record, "output", self.output)

    def _screened(self, design: Design, residuals: list[np.ndarray]) -> Design:
        """`design` without the output samples that are outliers, and with those that no longer are."""
        noise = disturbance.colour(
            [one[times, 1:] for one, times in zip(residuals, design.times, strict=True)], design.steps
        )[0]
        kept, changed = [], False
        for record, (values, usable) in enumerate(
            zip(residuals, replace(design, signals=self.logged).times, strict=True)
        ):
            y = np.array(self._y(record), dtype=float)
            hidden = np.isnan(design.signals.values(record, "output", self.output)[usable])
            marked = disturbance.outliers(
                values[usable], steps(usable), hidden, noise.colour, disturbance.resolution(y)
            )
            y[usable[marked]] = np.nan
            kept.append(y)
            changed |= bool((marked != hidden).any())
        return replace(design, signals=self.logged.altered("output", self.output, kept)) if changed else design

    def _weights(self, design: Design, residuals: list[np.ndarray], noise: Noise) -> tuple[np.ndarray, ...] | None:
        """One EM step towards Student-t noise, if the innovations call for it."""
        pairs = zip(residuals, design.steps, strict=True)
        each = [np.mean(Whitener(noise, gaps)(values) ** 2, axis=1) for values, gaps in pairs]
        # On a quantised output, "the same as last time" is exact on most rows, and the scale would collapse onto those.
        floor = min(disturbance.resolution(self._y(0)) ** 2, float(np.concatenate(each).mean()))
        squares = np.concatenate(each) + floor
        tails = self.tails = disturbance.tails(squares)
        if self.options.noise is None and tails.gain < _HEAVY * max(1.0, len(squares) / 1000):
            self.tails = None
            return None
        weights = tuple(np.ones(length) for length in design.signals.lengths)
        for target, times, one in zip(weights, design.times, each, strict=True):
            target[times] = tails.weights(one + floor)
        self.heavy = [times[one + floor > tails.limit] for times, one in zip(design.times, each, strict=True)]
        return weights

    def pasts(self) -> list[Initial]:
        """What may have come before the record."""
        if self.options.initial:
            return [self.options.initial]
        same = not any(record.u[0].any() for record in self.logged.records)
        return ["estimate", "zero"] if same else ["estimate", "steady", "zero"]

    def past_cost(self, initial: Initial) -> float:
        """−2 log of the prior probability of a past, given inputs like these."""
        inputs = [record.u for record in self.logged.records]
        moves = max(np.count_nonzero(np.diff(u, axis=0), axis=0).max() for u in inputs)
        if self.options.initial:
            return 0.0
        if moves > _FEW_MOVES:
            # Inputs that are held between moves, or start from zero, are those of a test. The rest never rested.
            test = 2 * moves < max(map(len, inputs)) or not any(u[0].any() for u in inputs)
            return _LESS_LIKELY * ((initial == "estimate") == test)
        if not any(u[1:].any() for u in inputs):  # an impulse
            return _UNLIKELY * (initial != "zero")
        rests_at_zero = any(not any(u[end].any() for u in inputs) for end in (0, -1))
        return _UNLIKELY * (initial != "steady" and not (initial == "zero" and rests_at_zero))

    def other_pasts(self, leader: C) -> list[C]:
        """`leader` under each past that can be, with the noise that goes with it; the most probable first."""
        found = [leader]
        for initial in [one for one in self.pasts() if one != leader.design.initial]:
            with suppress(DataError):  # under this past the inputs excite nothing
                rival = leader.refitted(unknowns.shaped(leader, replace(leader.diagnosed, initial=initial)))
                # A drift that was fitted under one past may suit another badly, so a near rival gets its own.
                near = leader.design.noise.drift and 0 < self.cost(rival) - self.cost(leader) < rival.solution.rows
                found.append(self.settled(rival, 2) if near and leader.design.weights is None else rival)
        return sorted(found, key=self.standing)

    def cost(self, component: Component) -> float:
        """−2 log of a component's posterior probability, with the priors of its design."""
        design = component.design
        noise = design.noise.colour.order * math.log(component.solution.rows) + disturbance.DRIFT_COST * (
            design.noise.drift > 0
        )
        # A row that its lags or its past leave out counts as a typical one, so that costs compare in any unit.
        lost = design.signals.observed(self.output) - sum(map(len, design.times))
        noise += lost * math.log(2 * math.pi * math.e * component.noise_variance)
        return component.cost + self.past_cost(design.initial) + noise + _INTEGRATOR * design.integrators

    def standing(self, component: Component) -> float:
        """`cost`, comparable between fits that have set different samples aside: each pays for its outliers."""
        hidden = self.logged.observed(self.output) - component.design.signals.observed(self.output)
        return self.cost(component) + hidden * (math.log(2 * math.pi * component.noise_variance) + _OUTLIER)

    def suspects(self, design: Design) -> np.ndarray:
        """(record, sample) of each output sample that was set aside or given next to no weight, (k, 2)."""
        found = []
        for record in design.records:
            marked = np.isnan(design.signals.values(record, "output", self.output)) & ~np.isnan(self._y(record))
            marked |= self.repeated[record] if self.repeated else False
            marked[self.heavy[record] if self.tails else []] = True
            found += [(record, sample) for sample in np.flatnonzero(marked).tolist()]
        return np.array(found, dtype=int).reshape(-1, 2)

    def describe(self, design: Design) -> str:
        """The noise, and what was set aside, in words."""
        hidden = self.logged.observed(self.output) - design.signals.observed(self.output)
        repeats, glitches = (
            sum(int(one.sum()) for one in self.repeated),
            sum(one.stop - one.start for one in self.glitches),
        )
        parts = [f"{self.tails.freedom:g} degrees of freedom"] if self.tails else []
        parts += [f"{hidden} outlier{'s' * (hidden > 1)} given no weight"] if hidden else []
        text = f"{design.noise}, Student-t ({'; '.join(parts)})" if parts else str(design.noise)
        text += f"; {repeats:,} repeated samples set aside" if repeats else ""
        return text + (f"; {glitches:,} input sample{'s' * (glitches > 1)} set aside" if glitches else "")


def _lagged_noise(design: Design, record: int, residuals: np.ndarray) -> np.ndarray:
    """v through 1 / D(q) at lags 1 to p + 1, which whitening turns into past v, at the size of a wide prior on D."""
    times, colour = design.times[record], design.noise.colour
    columns = np.zeros((len(residuals), colour.order + 1))
    values = residuals[times] - residuals[times].mean()
    shaped = divide(colour.polynomial, values[:, None])[:, 0]
    columns[times] = lagged(np.append(np.zeros(colour.order + 1), shaped[:-1]), colour.order + 1)
    return 0.5 * columns
