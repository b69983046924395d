"""A stretch of one member's chain: NUTS and Metropolis jumps on its position, and Gibbs steps on all the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpsysid.sampling.members import Member, State
from gpsysid.sampling.nuts import Kernel, Potential, seeded
from gpsysid.sampling.tuning import Stretch, Tuning

#: A trajectory takes at most 2 to this power steps. Longer ones gain less than as many Gibbs steps would.
_DEPTH = 5


class Schedule(NamedTuple):
    """Draws from one step on the noise and the coefficients to the next; and from one NUTS trajectory to the next.

    The draws between trajectories are jumps, which cost a tenth as much.
    """

    gibbs: int
    trajectory: int = 2

    def after(self, warm: Sequence[Sweeps]) -> Schedule:
        """With fewer trajectories, the more of its jumps warm-up took."""
        jumped = np.mean([one.jumped for one in warm]) if warm else 0.0
        return self._replace(trajectory=max(self.trajectory, int(np.interp(jumped, [0.15, 0.55], [2, 8]))))


@dataclass(frozen=True, eq=False)
class Sweeps(Stretch):
    """`gradients` is of the draws that NUTS made alone.

    Attributes:
        noise: `Member.noise_values` at each draw, (draws, values).
        tables: `Drawn.table` at each Gibbs step, (steps, m, 1 + each).
        jumped: The share of the jumps that were taken.
    """

    end: State
    noise: np.ndarray
    tables: np.ndarray
    jumped: float


def sweep(
    member: Member,
    start: State,
    tuning: Tuning,
    schedule: Schedule,
    count: int,
    each: int,
    seed: int,
    tick: Callable[[], Any] | None = None,
) -> Sweeps:
    """`count` draws on from `start`, with `each` draws of the coefficients kept at every Gibbs step."""
    rows, gradients, tables, rng, proposal = [], [], [], np.random.default_rng(seed), tuning.proposal
    with seeded(rng):
        member, position, value, jumps = member.at(start), start.position, 0.0, 0
        kernel = Kernel(Potential(member, position, tuning.root), tuning.step_size, _DEPTH)
        for k in range(count):
            kernel.steps, kernel.diverged = 0, False
            if proposal is None or k % schedule.trajectory == 0:
                kernel.place(member, position)
                kernel.sample(kernel.initial_params)
                position, potential, gradient = kernel.state()
                value = 2 * potential
                gradients.append(gradient)
            elif there := member.density(proposal.draw(rng), slope=False):
                odds = (value - there.value) / 2 + proposal.log_density(position) - proposal.log_density(there.position)
                if -rng.exponential() < odds:
                    position, value, jumps = there.position, there.value, jumps + 1
            if k % schedule.gibbs == 0 and (each or member.filter_step or member.heavy):
                drawn = member.draw(position, max(each, 1), rng)
                tables += [drawn.table] * bool(each)
                member, position, value = member.noise_step(position, value, drawn, rng)
            if k % 2 == 0:
                member, value = member.delay_step(position, value, rng)
            rows.append((position, -value / 2, kernel.steps, kernel.diverged, [*member.noise_values().values()]))
            if tick is not None:
                tick()
    positions, log_density, steps, diverging, noise = map(np.array, zip(*rows, strict=True))
    slopes = np.linalg.solve(tuning.root.T, np.transpose(gradients)).T
    end, jumped = State(position, member.noise, member.delay), jumps / max(count - len(gradients), 1)
    return Sweeps(
        positions, slopes, log_density, steps, diverging, kernel._mean_accept_prob, end, noise, np.array(tables), jumped
    )
