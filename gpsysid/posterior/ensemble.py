"""The models that a posterior holds: the mean one, and the draws behind its bands."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gpsysid.errors import OptionError, UnstableError, UnstableWarning, warn
from gpsysid.estimate import Belief, Estimate
from gpsysid.posterior import polynomials
from gpsysid.posterior.models import Models, assemble, lag_range, mean_model, without_integrators

#: Draws behind the bands of a Gaussian belief. A 95 % limit is then good to about 0.09 standard deviations.
DRAWS = 1000

#: A band over very many points uses fewer draws, about `WORK` numbers in all, but at least `FEWEST_DRAWS`.
WORK = 50_000_000
FEWEST_DRAWS = 200

#: The longest response that is made unasked.
LONGEST = 100_000

#: An unstable response that grows by more than this is refused.
GROWTH = 1e12


class Ensemble:
    """The mean model and fixed-seed draws of an estimate, each built when first needed.

    Where the mean model is stable, draws are conditioned on stability: an unstable draw's response grows
    without bound and would swamp every band. `unstable_share` says how much of the posterior that leaves out.

    Attributes:
        integrators: Each output's number of them, (outputs,). Their poles count neither in `radius` nor as unstable.
        linear: Whether the model is an FIR, whose responses are its parameters.
        gaussian: Whether responses are Gaussian too.
    """

    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate
        self.integrators = np.array([equation.integrators for equation in estimate.equations])
        self.linear = lag_range(estimate, "output")[1] == 1 and not self.integrators.any()
        self.gaussian = self.linear and all(equation.belief.draws is None for equation in estimate.equations)

    @cached_property
    def mean(self) -> Models:
        """The posterior-mean model, as a batch of one."""
        return mean_model(self.estimate)

    @cached_property
    def radius(self) -> float:
        """The mean model's largest pole magnitude."""
        return 0.0 if self.linear else polynomials.radius(self.differenced.a[0])

    @cached_property
    def differenced(self) -> Models:
        """`mean` without its integrators."""
        return without_integrators(self.estimate, [one.belief.mean[None] for one in self.estimate.equations])

    def differenced_draws(self) -> Models:
        """The fixed draws without their integrators."""
        models = without_integrators(self.estimate, self._parameters)
        return models[self._stable] if self.conditioned else models

    @property
    def unstable_share(self) -> float:
        """The share of the posterior's draws that are unstable."""
        return 0.0 if self.linear else float(np.mean(~self._stable))

    @property
    def conditioned(self) -> bool:
        """Whether unstable draws are left out. They are not if too few others remain to make a band."""
        return self.radius < 1 and 0 < self.unstable_share <= 0.95

    def draws(self, points: int = 1, *, everything: bool = False) -> Models:
        """The fixed draws, thinned evenly if each costs very many `points`; with `everything` the unstable ones too."""
        models = self._all if everything else self._kept
        count = max(FEWEST_DRAWS, WORK // points)
        return models if count >= len(models) else models[np.arange(count) * len(models) // count]

    def sample(self, count: int, rng: np.random.Generator) -> Models:
        """`count` new draws from the distribution that the bands describe."""
        beliefs = [equation.belief for equation in self.estimate.equations]
        kept = [np.empty((0, len(belief.mean))) for belief in beliefs]
        while len(kept[0]) < count:
            new = [_sample(belief, count, rng) for belief in beliefs]
            good = polynomials.stable(without_integrators(self.estimate, new).a) if self.conditioned else slice(None)
            kept = [np.concatenate([old, theta[good]])[:count] for old, theta in zip(kept, new, strict=True)]
        return assemble(self.estimate, kept)

    @cached_property
    def length(self) -> int:
        """Samples of impulse response that cover every coefficient and, for ARX, let the response settle."""
        first, stop = lag_range(self.estimate, "input")
        covered = max(stop, 1) - min(first, 0)
        if self.linear:
            return covered
        if self.radius >= 1:  # long enough to show the growth
            return max(covered, min(self.samples_to_scale(100.0), max(self.estimate.samples)))
        if self.integrators.any():  # the response never ends, so long enough to show its slope
            return max(2 * covered, min(100, max(self.estimate.samples))) + self.samples_to_scale(1e-3)
        longest = covered + self.mean.order * len(self.estimate.outputs) + self.samples_to_scale(1e-6)
        size = np.abs(np.concatenate(list(self.mean.impulse(longest)), axis=1)[0])
        tail = size[::-1].cumsum(axis=0)[::-1]
        return max(covered, int((tail > 1e-4 * tail[0]).sum(axis=0).max()) + 1)

    def samples_to_scale(self, factor: float) -> int:
        """Samples in which the slowest mode changes by `factor`, at most `LONGEST`."""
        rate = math.log(max(self.radius, 1e-300))
        return LONGEST if abs(rate) * LONGEST < abs(math.log(factor)) else math.ceil(math.log(factor) / rate)

    def check_growth(self, samples: int) -> None:
        """Warn that the model is unstable if it is, and refuse to run it for so many samples that it blows up."""
        if self.radius < 1:
            return
        if samples * math.log(self.radius) > math.log(GROWTH):
            raise UnstableError(
                f"{self.instability} Over {samples:,} samples its response grows more than {GROWTH:.0e}-fold. "
                f"Ask for at most {self.samples_to_scale(GROWTH) - 1:,}, or use predict() with a short horizon."
            )
        warn(f"{self.instability} Its responses do not settle.", UnstableWarning)

    def require_stable(self, what: str) -> None:
        """Refuse `what`, which only a stable model has."""
        if self.integrators.any():
            raise UnstableError(
                f"{self.integration} It has no {what}. Use slope(), step(), frequency() or the exact to_control(); "
                "if the plant is known to settle, fit with integrating=0."
            )
        if self.radius >= 1:
            raise UnstableError(
                f"{self.instability} It has no {what}. Use frequency(), predict() or the exact to_control(); "
                'if the plant is known to be stable, fit with model="fir".'
            )

    def require_causal(self, what: str) -> None:
        """Refuse `what` for a model that responds before its input."""
        if self.mean.first < 0:
            raise OptionError(
                f"The model starts at lag {self.mean.first}, so it is not causal and has no {what}. "
                "Fit again with delay=0 or more."
            )

    @property
    def instability(self) -> str:
        """A sentence that says how unstable the mean model is."""
        return f"The estimated model is unstable: its largest pole has magnitude {self.radius:.6g}."

    @property
    def integration(self) -> str:
        """A sentence that names the outputs that integrate; empty if none does."""
        pairs = zip(self.estimate.outputs, self.integrators, strict=True)
        names = [name + " twice" * int(count > 1) for name, count in pairs if count]
        return f"The plant integrates in {' and '.join(names)}, so its step response does not settle." * bool(names)

    def describe(self) -> str:
        """The stability of an ARX model and of its draws, in words; empty for an FIR."""
        if not self.differenced.order:
            return self.integration
        share = f"{100 * self.unstable_share:.3g} % of the posterior's draws are unstable"
        if self.radius >= 1:
            return f"{self.instability} It has no steady-state gain, and its simulations diverge. {share}."
        fate = "; bands and draws leave them out" if self.conditioned else ""
        return f"The largest pole has magnitude {self.radius:.6g}. {share}{fate}."

    @cached_property
    def _parameters(self) -> list[np.ndarray]:
        beliefs = [equation.belief for equation in self.estimate.equations]
        count = min((len(belief.draws) for belief in beliefs if belief.draws is not None), default=DRAWS)
        rng = np.random.default_rng(0)
        return [_sample(b, count, rng) if b.draws is None else b.draws[:count] for b in beliefs]

    @cached_property
    def _all(self) -> Models:
        return assemble(self.estimate, self._parameters)

    @cached_property
    def _stable(self) -> np.ndarray:
        return polynomials.stable(without_integrators(self.estimate, self._parameters).a)

    @cached_property
    def _kept(self) -> Models:
        return self._all[self._stable] if self.conditioned else self._all


def _sample(belief: Belief, count: int, rng: np.random.Generator) -> np.ndarray:
    if belief.draws is not None:
        return belief.draws[rng.choice(len(belief.draws), count, replace=count > len(belief.draws))]
    return belief.mean + rng.standard_normal((count, belief.root.shape[1])) @ belief.root.T
