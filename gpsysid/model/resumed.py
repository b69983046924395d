"""What a fitted equation says of its best kernel, in the terms of the GPyTorch modules."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from gpytorch.kernels import Kernel
from scipy import signal

from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.estimate import Equation, Share
from gpsysid.kernels import NAMED
from gpsysid.model.tunable import KernelCopy, TunableKernel, named_kernel


def _share(equation: Equation) -> Share | None:
    """The heaviest FIR kernel with a likelihood, unless it had too little weight to be listed."""
    return next((one for one in equation.shares if one.family == "kernel" and np.isfinite(one.log_evidence)), None)


def settings(equation: Equation, lengths: Sequence[int]) -> dict[str, Any]:
    """The options of `ConvolutionLikelihood` that come closest to the equation's."""
    if equation.terms[-1].kind == "output" or equation.integrators:
        raise OptionError(
            'An ImpulseResponseGP is an FIR that settles. Fit with model="fir" and integrating=0, or use PyroModel.'
        )
    share = _share(equation) or next((one for one in equation.shares if one.family != "arx"), None)
    delays = share.delays if share else tuple(term.first for term in equation.terms)
    lags = max(max(term.stop - delay for term, delay in zip(equation.terms, delays, strict=True)), 1)
    if len(equation.shares) > 1:  # the average's longest member may reach far past the record
        lags = min(lags, max(lengths))
    initial = equation.initial
    if initial == "estimate":  # rows that reach back before the record are dropped, where they can be spared
        initial = "discard" if min(lengths) >= 2 * (lags + max(delays)) else "steady"
    offset = equation.choices.get("offset") or bool(equation.constants.any())
    return {"lags": lags, "delay": delays, "initial": initial, "offset": offset}


def whitened(data: Data, equation: Equation, initial: str) -> Data:
    """Both signals through the noise filter D(q), which leaves the response between them as it is."""
    order = len(equation.noise_filter) - 1
    if not order:
        return data
    mode: Any = {"zero": "constant", "periodic": "wrap"}.get(initial, "edge")
    u, y = (
        signal.convolve(np.pad(one, ((order, 0), (0, 0)), mode), equation.noise_filter[:, None], "valid", "direct")
        for one in (data.u, data.y)
    )
    if initial != "periodic":
        y[:order] = np.nan  # their noise has no whole past
    return data._replace(u=u, y=y)


def kernels(equation: Equation, inputs: Sequence[str], given: Any) -> list[list[Kernel]]:
    """Each kernel that the tuned values may belong to, set to them, as a module for each input."""
    prefixes = [f"{name}." * (len(inputs) > 1) for name in inputs]
    tuned = [
        {key.removeprefix(prefix): value for key, value in equation.hyperparameters.items() if key.startswith(prefix)}
        for prefix in prefixes
    ]
    share = _share(equation)
    label = share.structure if share else equation.choices.get("kernel")
    options = [given] if given is not None else [label] if label in NAMED else list(NAMED)
    if given is None and label not in NAMED and (share or not equation.shares):
        options = []  # the user's own, or one for each input
    found = []
    for option in options:
        each = option if isinstance(option, list | tuple) else [option] * len(inputs)
        tunable = [TunableKernel(one) if isinstance(one, Kernel) else named_kernel(one) for one in each]
        names = [{one.name for one in kernel.coordinates} for kernel in tunable]
        if names == [values.keys() - {"noise_variance"} for values in tuned]:
            found.append([_loaded(*pair) for pair in zip(tunable, tuned, strict=True)])
    if not found:
        raise OptionError(
            f"The fit has the hyperparameters {', '.join(equation.hyperparameters)}, and does not keep the kernel "
            "that they belong to. Pass the same kernel= as to fit."
        )
    return found


def _loaded(kernel: TunableKernel, values: dict[str, float]) -> Kernel:
    copy = KernelCopy(kernel)
    module = copy.load(np.array([one.approach(values[one.name]) for one in kernel.coordinates]))
    coordinates = iter(kernel.coordinates)
    for leaf in copy.leaves:  # what the user froze stays frozen
        leaf.requires_grad_(not all(one.frozen for one in list(islice(coordinates, leaf.numel()))))
    return module
