"""Which records can share the outputs of `delayed`, and each one's result as an `Estimate` and as quantities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpsysid.data import Data
from gpsysid.estimate import Belief, Equation, Estimate, Share, Term, checksum
from gpsysid.inference.known import Known, described
from gpsysid.many.delayed import DRAWS, Draws, Outputs, coarse_grid
from gpsysid.many.shapes import Shapes
from gpsysid.numerics.threads import calm_threads

#: The other options that this model can honour.
_HONOURED: dict[str, tuple] = {
    "model": ("fir",),
    "noise": ("white",),
    "initial": ("zero", "steady"),
    "offset": (True, False),
}
_HONOURED |= {"feedback": (False,), "integrating": (0,), "progress": (True, False), "average": (True,)}

#: The fewest samples, and the most samples times coarse dead times, which bounds the memory to 400 MB.
_FEWEST, _MOST = 20, 12_000

#: An input is smooth if its second differences have less than this times the energy of its first. Steps have 2.
_SMOOTH = 1.5


def suits(record: Data, known: Known, options: Mapping[str, Any]) -> bool:
    """Whether the dead time is to be found in a range, and the input is smooth and starts at rest."""
    if not isinstance(known.dead_time, tuple) or record.regressors is not None or record.setpoint is not None:
        return False
    for name, value in options.items():
        if name != "known" and not (isinstance(value, str | int) and value in ("auto", *_HONOURED.get(name, ()))):
            return False
    u, (low, high) = record.u[:, 0], (end / record.dt for end in known.dead_time)
    if (
        not _FEWEST <= len(u) <= _MOST / len(coarse_grid(max(low, -len(u)), min(high, len(u))))
        or max(-low, high) > len(u) / 2
    ):
        return False
    if known.settles_by is not None and known.settles_by / record.dt < low + 2:  # no shape is that short
        return False
    moves = np.diff(u)
    return bool(np.sum(np.diff(moves) ** 2) < _SMOOTH * moves @ moves and abs(moves[0]) < 0.1 * np.ptp(u))


@dataclass(frozen=True, eq=False)
class Mapped:
    """One record's result. Calling it builds its `Estimate`, whose coefficient k is g's area from k − ½ to k + ½.

    Attributes:
        before: The input before the record.
    """

    record: Data
    known: Known
    shapes: Shapes
    draws: Draws
    before: float
    offset: bool

    def quantity(self, name: str) -> np.ndarray:
        """The draws of the "gain", "dead time", "peak" or "time to peak", read between the samples too."""
        draws, dt = self.draws, self.record.dt
        if name in ("gain", "peak"):
            return draws.gain * (self.shapes.peak[draws.shape] if name == "peak" else 1.0)
        return dt * (draws.dead_time + (self.shapes.time_to_peak[draws.shape] if name == "time to peak" else 0.0))

    def __call__(self) -> Estimate:
        record, draws, samples = self.record, self.draws, len(self.record)
        first = math.floor(draws.dead_time.min() + 0.5)
        edges = np.arange(first, math.ceil(draws.dead_time.max()) + samples + 2) - 0.5
        g = draws.gain[:, None] * np.diff(self.shapes.step(draws.shape, edges - draws.dead_time[:, None]), axis=1)
        g = g[:, : np.flatnonzero(g.any(axis=0)).max(initial=0) + 1]
        times = np.arange(samples) - first - np.arange(g.shape[1])[:, None]
        levers = np.where(times < 0, self.before, record.u[times.clip(0, samples - 1), 0]).mean(axis=1)
        scatter = math.sqrt(draws.noise_variance / samples) * np.random.default_rng(0).standard_normal(DRAWS)
        theta = np.column_stack([g, (record.y.mean() - g @ levers + scatter) * self.offset])
        mean = theta.mean(axis=0)
        structure = "washout shapes after a fractional dead time"
        choices = {"model": structure, "delay": f"{draws.dead_time.mean():.3g} samples", "noise": "white"}
        equation = Equation(
            terms=(Term("input", 0, first, g.shape[1]),),
            belief=Belief(mean, (theta - mean).T / math.sqrt(DRAWS), theta),
            noise_variance=draws.noise_variance,
            noise_filter=np.ones(1),
            initial="steady" if self.before else "zero",
            constants=mean[-1:],
            hyperparameters={"noise_variance": draws.noise_variance},
            log_evidence=draws.log_evidence,
            degrees_of_freedom=3.0 + self.offset,  # the gain, the dead time and the width
            choices=choices | described([self.known], record.inputs),
            shares=(Share(1.0, "shapes", structure, "white", (first,), draws.log_evidence, math.nan),),
        )
        names = record.inputs, record.outputs
        return Estimate(
            (equation,), record.dt, *names, (samples,), record.u.mean(axis=0), np.eye(1), opening=checksum(record.u)
        )


def fit_maps(records: Sequence[Data], known: Known, options: Mapping[str, Any]) -> list[Mapped | None]:
    """Each of `records`, which have one input and dt and no missing sample; None where this model does not fit."""
    assert known.dead_times is not None
    u, dt, offset = np.array(records[0].u[:, 0], dtype=float), records[0].dt, bool(options.get("offset", True))
    resting = max(int(np.argmax(np.abs(u - u[0]) > 0.1 * np.ptp(u))) - 1, 1)
    before = 0.0 if options.get("initial") == "zero" else float(np.median(u[:resting]))
    low, high = known.dead_times
    in_samples = replace(known, dead_time=(low / dt, high / dt), settles_by=known.settles_by and known.settles_by / dt)
    with calm_threads():
        outputs = Outputs(u, before, in_samples, offset=offset)
        found = outputs.posteriors([one.y[:, 0] for one in records])
    pairs = zip(records, found, strict=True)
    return [Mapped(one, known, outputs.shapes, draws, before, offset) if draws else None for one, draws in pairs]
