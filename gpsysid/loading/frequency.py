"""Whether the parts of a loaded `FrequencyPosterior` fit each other."""

from __future__ import annotations

import math
from typing import Any, cast

from gpsysid.frequency.estimate import FrequencyComponent, FrequencyEstimate
from gpsysid.loading.consistency import _array, _require, _signals, _trace


def check_frequency(estimate: FrequencyEstimate) -> None:
    """Refuse the argument of a `FrequencyPosterior` unless it describes one model."""
    inputs, _ = _signals(cast(Any, estimate))
    _require(0 <= estimate.dt < math.inf, "dt is negative or not finite")
    _require(0 < estimate.lowest < estimate.highest < math.inf and estimate.points > 0, "the band is out of range")
    _array(estimate.input_mean, "input_mean", inputs)
    for equation in estimate.equations:
        weights = [one.weight for one in equation.shares]
        _require(math.isclose(sum(weights), 1, rel_tol=1e-6) and min(weights) >= 0, "the weights are no probabilities")
        _require(0 <= equation.noise_variance < math.inf and math.isfinite(equation.level), "a level is out of range")
        _require(len(equation.noise) == inputs, "noise does not have one entry an input")
        for noise in equation.noise:
            _array(noise, "noise", 2, None)
        _array(equation.suspects, "suspects", None)
        for component in filter(None, [*equation.shares, equation.unseen]):
            _component(component, inputs)
    if estimate.trace is not None:
        _trace(estimate.trace)


def _component(component: FrequencyComponent, inputs: int) -> None:
    _array(component.delays, "delays", inputs)
    _array(component.delay_spreads, "delay_spreads", inputs)
    _array(component.taps, "taps", inputs, None, None)
    _array(component.poles, "poles", None, 2)
    _array(component.residues, "residues", inputs, len(component.poles), component.taps.shape[2], 2)
    _array(component.modes, "modes", None, 4)
    _require(component.taps.size > 0, "taps is empty")
    _require(bool((component.delays >= 0).all() and (component.poles[:, 0] < 0).all()), "it is not causal and stable")
