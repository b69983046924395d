"""Where the data, left to itself, speaks against what is known, and by how much."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gpsysid.estimate import Finding
from gpsysid.inference.known import Known
from gpsysid.knowledge.conditions import SETTLED, Path

#: Standard deviations at which one number is contradicted, and the worst of many along a curve.
_ONE, _MANY = 3.0, 4.0

#: The loss in −2 log p at which a structure is.
CONTRADICTED = 10.0


def finding(output: str, source: str, said: str, found: str) -> Finding:
    """The warning that `found` speaks against what was `said` of one path."""
    return Finding(
        "ContradictionWarning",
        f"The data contradicts {said} from {source} to {output}: {found}. The result obeys what was said, so it is "
        "wrong if that is. Check its units and sign, or leave it out.",
    )


def contradictions(
    weights: Sequence[float],
    components: Sequence[Sequence[Path]],
    known: Sequence[Known],
    inputs: Sequence[str],
    output: str,
) -> list[Finding]:
    """For the mixture of `components`, each a path an input, before it is conditioned."""
    found = []
    for channel, one in enumerate(known):
        paths = [each[channel] for each in components]
        for said, text in _against(one, *_mixed_step(weights, paths)) if one else ():
            found.append(finding(output, inputs[channel], said, text))
    return found


def _mixed_step(weights: Sequence[float], paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
    """The times of the longest, and the mixture's step response there as a table."""
    times = max((one.times for one in paths), key=lambda one: one[-1])
    steps = [one.step[np.maximum(np.searchsorted(one.times, times, "right") - 1, 0)] for one in paths]
    mean = np.average([one[:, :1] for one in steps], axis=0, weights=weights)
    parts = [
        weight**0.5 * np.hstack([one[:, :1] - mean, one[:, 1:]]) for weight, one in zip(weights, steps, strict=True)
    ]
    return times, np.hstack([mean, *parts])


def _against(known: Known, times: np.ndarray, step: np.ndarray) -> Iterator[tuple[str, str]]:
    def worst(rows: np.ndarray, excess: np.ndarray, limit: float) -> tuple[int, str] | None:
        """The row whose `excess` is the most deviations, if that is over `limit`; and its value in words."""
        deviations = np.linalg.norm(rows[:, 1:], axis=1)
        scores = np.divide(excess, deviations, out=np.zeros(len(rows)), where=deviations > 1e-9 * deviations.max())
        at = int(scores.argmax())
        text = f"{rows[at, 0]:.3g} ± {deviations[at]:.2g}, which is {scores[at]:.1f} standard deviations off"
        return (at, text) if scores[at] > limit else None

    mean = step[:, 0]
    if found := worst(step[-1:], np.abs(mean[-1:] - mean[-1:].clip(*known.gains)), _ONE):
        yield f"gain={known.gain}", f"alone it gives a gain of {found[1]}"
    if known.absent and (found := worst(step, np.abs(mean), _MANY)):
        yield "an absent path", f"at time {times[found[0]]:.4g} its step response is {found[1]}"
    if known.monotone:
        rising = np.sign(mean[-1] or 1.0) * mean
        highest = np.maximum.accumulate(np.where(rising == np.maximum.accumulate(rising), np.arange(len(mean)), 0))
        if found := worst(step - step[highest], rising[highest] - rising, _MANY):
            yield "a monotone response", f"by time {times[found[0]]:.4g} its step response turns back by {found[1]}"
    if known.settles_by is not None:
        left = step[-1] - step
        excess = (np.abs(left[:, 0]) - SETTLED * np.abs(left[:, 0]).max()) * (times >= known.settles_by)
        if found := worst(left, excess, _MANY):
            text = f"after time {times[found[0]]:.4g} its step response still moves by {found[1]}"
            yield f"settles_by={known.settles_by:g}", text
