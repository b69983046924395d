"""The sampler: from an `Objective` to draws of its hyperparameters and the posterior of its coefficients.

It knows nothing of what the coefficients stand for. The chains advance together, a stretch at a time, and each stretch
has a seed of its own. So the chains can pool what they learn in warm-up, and it makes no difference where they run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from torch.distributions import Distribution

from gpsysid.arguments import fraction, is_whole, whole_number
from gpsysid.errors import OptionError
from gpsysid.estimate import Belief
from gpsysid.limits import check_values
from gpsysid.model.objective import Objective
from gpsysid.sampling.coefficients import COEFFICIENT_DRAWS, condition, pool, thin
from gpsysid.sampling.crew import Crew
from gpsysid.sampling.nuts import advance, alone
from gpsysid.sampling.target import Target
from gpsysid.sampling.trace import Trace
from gpsysid.sampling.tuning import PlateauProposal, Proposal, Stretch, Tuning

S = TypeVar("S", bound=Stretch)

#: Draws in one task after warm-up. A task's own cost is about that of two draws.
_STRETCH = 125

#: Stretches of warm-up, at most.
_ROUNDS = 6


@dataclass(frozen=True)
class Settings:
    """How to run the chains; `sample` describes each field."""

    chains: int = 4
    draws: int = 1000
    warmup: int = 150
    seed: int | None = None
    workers: int | None = None
    target_accept: float = 0.8
    noise_prior: Distribution | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        for name, least in (("chains", 1), ("draws", 1), ("warmup", 0)):
            whole_number(getattr(self, name), name, least)
        if self.seed is not None:
            whole_number(self.seed, "seed", 0)
        if self.workers is not None and not (is_whole(self.workers, -1) and self.workers):
            raise OptionError(f"workers must be None, a number of processes, or -1 for all; got {self.workers!r}.")
        fraction(self.target_accept, "target_accept", 0.8)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The posterior of one objective.

    Attributes:
        belief: Over the coefficients, with draws.
        noise_variance: The posterior mean of σ².
        hyperparameters: The posterior median of each, fixed ones included.
    """

    trace: Trace
    belief: Belief
    noise_variance: float
    hyperparameters: dict[str, float]


def run(problems: Sequence[tuple[Objective, np.ndarray]], settings: Settings) -> list[Outcome]:
    """Sample each objective, which must not profile σ², from a point near its mode."""
    targets = [Target(objective, settings.noise_prior) for objective, _ in problems]
    with crew_for(settings, [(target, settings) for target in targets]) as crew:
        return [
            outcome_of(target, point, settings, rng, crew)
            for target, (_, point), rng in zip(targets, problems, generators(settings, len(problems)), strict=True)
        ]


def crew_for(settings: Settings, runs: Sequence[tuple[Target, Settings]]) -> Crew:
    """For all the `runs` of one call, once it is clear that their draws fit in memory."""
    lengths = [own.chains * (own.warmup + own.draws) for _, own in runs]
    widths = [len(target.evidence.names) + 3 for target, _ in runs]
    check_values(sum(map(math.prod, zip(lengths, widths, strict=True))), "draws or chains")
    return Crew(settings.chains, settings.workers, sum(lengths), settings.progress)


def generators(settings: Settings, count: int) -> list[np.random.Generator]:
    """An independent one for each output."""
    return list(map(np.random.default_rng, np.random.SeedSequence(settings.seed).spawn(count)))


def outcome_of(target: Target, point: np.ndarray, settings: Settings, rng: np.random.Generator, crew: Crew) -> Outcome:
    """The posterior of one target, by NUTS alone."""
    kept = nuts_chains(target, point, settings, rng, crew)
    points = [thin(np.apply_along_axis(target.point, 1, one), settings.chains) for one in joined(kept, "positions")]
    each = math.ceil(math.ceil(COEFFICIENT_DRAWS / settings.chains) / len(points[0]))
    parts = crew.run(condition, [([(target.evidence, one) for one in own], each, seed_from(rng)) for own in points])
    with alone():
        belief, noise_variance = pool(parts)
    trace, medians = traced(target, kept, settings.warmup)
    return Outcome(trace, belief, noise_variance, medians)


def joined(kept: Sequence[Sequence[Stretch]], field: str) -> np.ndarray:
    """One field of the stretches end to end, (chains, draws, ...)."""
    return np.concatenate([[getattr(one, field) for one in stretches] for stretches in kept], axis=1)


def traced(target: Target, kept: Sequence[Sequence[Stretch]], warmup: int) -> tuple[Trace, dict[str, float]]:
    """The draws of the free hyperparameters, and the median of every hyperparameter."""
    objective, points = target.evidence, np.apply_along_axis(target.point, 2, joined(kept, "positions"))
    rows = [objective.values(one) for one in points.reshape(-1, points.shape[-1])]
    names = [name for name in rows[0] if objective.free[objective.names.index(name)]]
    values = np.array([[row[name] for name in names] for row in rows]).reshape(*points.shape[:2], -1)
    log_density, steps, diverging = (joined(kept, one) for one in ("log_density", "steps", "diverging"))
    trace = Trace(tuple(names), values, log_density, steps, diverging, warmup)
    return trace, objective.values(np.median(points, axis=(0, 1)))


def nuts_chains(
    target: Target, point: np.ndarray, settings: Settings, rng: np.random.Generator, crew: Crew
) -> list[list[Stretch]]:
    """The stretches after warm-up, each for every chain."""
    starts, root = scattered(target, point, settings.chains, rng)

    def onward(tuning: Tuning, count: int, _: bool) -> list[Stretch]:
        stretches = crew.run(advance, [(target, start, tuning, count, seed_from(rng)) for start in starts], count)
        starts[:] = [one.positions[-1] for one in stretches]
        return stretches

    return tuned(onward, root, settings)


def tuned(
    onward: Callable[[Tuning, int, bool], list[S]], root: np.ndarray, settings: Settings, *, learning: bool = False
) -> list[list[S]]:
    """The stretches after warm-up. `onward` advances every chain by so many draws, and is told if they are kept.

    `learning` is for chains that are mostly jumps. Their proposal covers plateaus, and goes on taking in the draws.
    """
    tuning, history, kept = Tuning(root, root), list[Stretch](), []
    rounds, kind = min(math.ceil(settings.warmup / 15), _ROUNDS), PlateauProposal if learning else Proposal
    for k in range(rounds):
        latest = onward(tuning, (settings.warmup + k) // rounds, False)
        with alone():
            tuning = tuning.paced(latest, settings.target_accept, gain=1 / max(k - 1, 1) ** 0.5)
            if k:  # the first round still shows where the chains began
                history += latest
                tuning = tuning.wary(latest).jumping(history, kind)
            if 0 < k < rounds - 1:  # the last round tunes the step for the final metric
                tuning = tuning.shaped(history)
    for done in range(0, settings.draws, _STRETCH):
        kept.append(onward(tuning, min(_STRETCH, settings.draws - done), True))
        # Any step leaves the posterior invariant, and this can change it only a few times.
        tuning = tuning.wary(kept[-1])
        if learning and history:
            history += kept[-1]
            with alone():
                tuning = tuning.jumping(history, kind)
    return kept


def scattered(
    target: Target, point: np.ndarray, chains: int, rng: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """A start for each chain around the mode nearest to `point`, and a root of the Laplace covariance there."""
    with alone():
        mode, root = target.laplace(point)
        return [_scatter(target, mode, root, rng) for _ in range(chains)], root


def _scatter(target: Target, mode: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A start from a wider spread than the posterior's, as R-hat needs, but not up a cliff that Laplace cannot see."""
    z, best = 2 * rng.standard_normal(len(mode)), target.density(mode)
    assert best is not None
    for shrink in 0.5 ** np.arange(12):
        found = target.density(mode + shrink * root @ z)
        if found is not None and found.value - best.value < 2 * z @ z:
            return found.position
    return mode


def seed_from(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 63))
