"""What the user must know about the experiment."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpsysid.diagnosis.feedback import Loop
from gpsysid.estimate import Equation, Finding
from gpsysid.fitting.confounding import Doubt
from gpsysid.inference.options import Options
from gpsysid.model.design import Design
from gpsysid.model.regression import Regression
from gpsysid.numerics.autoregression import divide
from gpsysid.posterior.models import spans

#: An input has no detectable effect only if its band rules out this share of the output's standard deviation.
_SMALL = 0.5

#: The samples of an input whose spectrum is read.
_WINDOW = 50_000


def bounded(silent: Sequence[int], doubts: Sequence[Doubt], equation: Equation, design: Design) -> tuple[int, ...]:
    """Those of the `silent` inputs whose effect the record also shows to be small."""
    signals, found = design.signals, []
    for term, span in spans(equation):
        if term.kind == "input" and term.channel in silent and not any(term.channel in one.channels for one in doubts):
            steps = equation.belief.root[span][: max(signals.lengths) // 10 + 1].cumsum(axis=0)
            variance = float(np.einsum("ij,ij->i", steps, steps).max()) * signals.variance("input", term.channel)
            if signals.variance("input", term.channel) and variance < _SMALL**2 * signals.level(
                "output", design.output
            ):
                found.append(term.channel)
    return tuple(found)


def findings(
    equation: Equation, design: Design, options: Options, loops: Sequence[Loop], silent: Sequence[int]
) -> list[Finding]:
    """The warnings that the record and the fitted response call for."""
    signals = design.signals
    output, found = signals.outputs[design.output], _feedback(equation, design, options, loops)
    heard = [channel for channel in range(len(signals.inputs)) if channel not in silent]
    if any(one.bare for one in loops):
        return found
    if not heard:
        message = (
            f"{output} shows no detectable response to {' or '.join(signals.inputs)}. Check the columns and their "
            "alignment, or repeat the experiment with a larger or longer input."
        )
        return [*found, Finding("NoResponseWarning", message)]
    parts = {(term.kind, term.channel): equation.belief.mean[span] for term, span in spans(equation)}
    polynomial, length = np.append(1.0, -parts.get(("output", design.output), np.zeros(0))), max(signals.lengths)
    unstable = np.abs(np.roots(polynomial)).max(initial=0) >= 1
    responses = {k: parts["input", k] for k in heard}
    if len(polynomial) > 1 and not unstable:
        responses = {
            k: divide(polynomial, np.pad(one, (0, max(length - len(one), 0)))[:, None])[:, 0]
            for k, one in responses.items()
        }
    lasting = [
        k
        for k, one in responses.items()
        if unstable or _unsettled(one if options.lags[k] else np.pad(one, (0, length))[:length])
    ]
    if equation.integrators:
        message = (
            f"{output} integrates{' twice' * (equation.integrators > 1)}, or settles far more slowly than the record "
            "lasts, so it has a slope() and no gain. If it is known to settle, fit with integrating=0."
        )
        found += [Finding("UnstableWarning", message)] * (options.integrating[design.output] is None)
    elif lasting:
        cause = "needs more lags, is unstable," if options.lags[lasting[0]] and len(polynomial) == 1 else "is unstable,"
        message = (
            f"The response of {output} to {' and '.join(signals.inputs[k] for k in lasting)} does not die away: "
            f"the plant {cause} or is slower than the record. Do not trust the gain or a long simulation. For an "
            "integrator, fit with integrating=1; otherwise record for longer."
        )
        found.append(Finding("UnstableWarning", message))
    elif all(map(_too_fast, responses.values())):
        message = (
            f"The response of {output} is over within a sample, or peaks at the Nyquist frequency: the sampling is "
            "too slow to show the dynamics. Sample faster if they matter."
        )
        found.append(Finding("SlowSamplingWarning", message))
    if narrow := [signals.inputs[channel] for channel in heard if _narrow(design, channel)]:
        message = (
            f"Only a few frequencies are excited by {' and '.join(narrow)}, so elsewhere the response is the prior's "
            "guess. Use a richer input, such as steps, a random binary signal or a sweep."
        )
        found.append(Finding("ExcitationWarning", message))
    return found


def _feedback(equation: Equation, design: Design, options: Options, loops: Sequence[Loop]) -> list[Finding]:
    inputs, output, found = design.signals.inputs, design.signals.outputs[design.output], []
    closed = [k for k, one in enumerate(loops) if one.closed > 0.5]
    names = " and ".join(inputs[k] for k in closed)
    if closed and any(options.delay[k] is not None and equation.terms[k].first < 1 for k in closed):
        found.append(
            f"There is feedback from {output} to {names}. With these options the estimate can be biased, even in "
            "sign. Use delay=1 or more."
        )
    elif any(not loops[k].bare for k in closed) and not options.declares_loop(design.signals):
        found.append(
            f"There is feedback from {output} to {names}: the loop was closed. The fit allows for that, and is right "
            "if the loop has a setpoint or dither that varies. Give setpoint= or feedback=True to say so."
        )
    if bare := [inputs[k] for k in closed if loops[k].bare]:
        found.append(
            f"{' and '.join(bare)} only follows {output}: the loop shows no outside signal, so the record cannot "
            "tell the plant from the controller's inverse, and the bands are wide. Step the setpoint, or add a dither."
        )
    if unsure := [inputs[k] for k, one in enumerate(loops) if 0.1 < one.immediate < 0.9 and options.delay[k] is None]:
        found.append(
            f"The record cannot tell feedback from {output} to {' and '.join(unsure)} from a feedthrough the other "
            "way, so the bands hold both answers. Give feedback=True or feedback=False to settle it."
        )
    return [Finding("FeedbackWarning", message) for message in found]


def _unsettled(response: np.ndarray) -> bool:
    tail = response[-max(len(response) // 10, 1) :]
    return len(response) >= 5 and math.sqrt(np.mean(tail**2)) > 0.2 * np.abs(response).max()


def _too_fast(response: np.ndarray) -> bool:
    gain = np.abs(np.fft.rfft(response, max(4 * len(response), 64)))
    ringing = gain.argmax() > 0.95 * len(gain) and gain.max() > 3 * np.median(gain)
    return len(response) >= 3 and bool(np.max(response**2) > 0.95 * (response @ response) or ringing)


def _narrow(regression: Regression, channel: int) -> bool:
    """Whether nearly all of an input's power is in two spectral lines or fewer."""
    signals = regression.signals
    size = min(*signals.lengths, _WINDOW)
    window, power = np.kaiser(size, 9), np.zeros(size // 2 + 1)
    for record in range(len(signals.lengths)):
        values = signals.values(record, "input", channel)[:size].astype(float)
        if 2 * np.count_nonzero(np.diff(values)) < size:
            return False  # steps and pulses have their power at their edges, which a window can hide
        power += np.abs(np.fft.rfft((values - values @ window / window.sum()) * window)) ** 2
    return size >= 100 and bool(np.sort(power)[-12:].sum() > 0.998 * power.sum())
