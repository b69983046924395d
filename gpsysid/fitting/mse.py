"""The frequentist error of a regularized estimate, for studies in which the truth is known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpsysid.arguments import usage
from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.fitting.selection import select
from gpsysid.inference.criteria import error_parts
from gpsysid.inference.options import Options
from gpsysid.inference.oracle import Oracle
from gpsysid.model.signals import Signals
from gpsysid.numerics.threads import calm_threads


@usage("gs.mean_square_error(gs.Data(u, y), g, 0.01, kernel='tc', lags=50, delay=1, initial='zero')")
def mean_square_error(
    data: Data | Sequence[Data], response: Any, true_noise_variance: float, **options: Any
) -> np.ndarray:
    """The matrix E[(θ̂ − θ₀)(θ̂ − θ₀)ᵀ] of equation (21), over white output noise, at fixed hyperparameters.

    With Σ = (σ²K⁻¹ + ΦᵀΦ)⁻¹, it is σ₀² ΣΦᵀΦΣ + bbᵀ, where the bias is b = (ΣΦᵀΦ − I) θ₀.

    Args:
        data: One output. Its inputs give Φ, and its output tunes any hyperparameters that are not held.
        response: The true impulse response from lag 0, (time,) or (time, 1, inputs). It is cut to the fitted lags.
        true_noise_variance: σ₀².
        options: `fit`'s, with `kernel`, `lags`, `delay` and `initial` given. The model is a plug-in FIR.

    Returns:
        (m, m), over the coefficients of each input in turn.
    """
    signals = Signals(data)
    parsed = Options.parse({"model": "fir", "noise": "white", "average": False, "share": "none"} | options, signals)
    if len(signals.outputs) > 1 or parsed.model != "fir" or not parsed.complete(signals):
        raise OptionError(
            "Equation (21) is for one output and a plug-in FIR model under white noise. "
            'Give kernel, lags, delay and an initial other than "estimate".'
        )
    with calm_threads():
        best = select(signals, 0, parsed).best
        solution = best.exact().solution
    truth = Oracle(response, true_noise_variance).coefficients(best.regression, parsed.device)
    smoother, bias = error_parts(solution, truth)
    return (true_noise_variance * smoother @ solution.covariance).addr(bias, bias).cpu().numpy()
