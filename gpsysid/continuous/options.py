"""The options of `fit_continuous`, checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gpytorch.kernels import Kernel

from gpsysid.arguments import choice, for_each_input, is_number, refuse_unknown
from gpsysid.continuous.inputs import as_lags, as_start, as_times
from gpsysid.errors import OptionError
from gpsysid.inference.known import Known, by_path
from gpsysid.inference.options import CRITERIA, parse_fixed
from gpsysid.inference.oracle import Oracle
from gpsysid.kernels import NAMED, SplineKernel

Function = Callable[[np.ndarray], Any]

DEFAULTS: dict[str, Any] = {
    "start": 0.0,
    "hold": "zoh",
    "kernel": "ss",
    "delay": "auto",
    "offset": "auto",
    "initial": "auto",
    "basis": None,
    "known": None,
    "noise": "auto",
    "noise_variance": None,
    "criterion": "evidence",
    "average": True,
    "hyperparameters": None,
    "share": "auto",
    "tolerance": 0.05,
}

_KERNELS = NAMED | {"spline": SplineKernel}


@dataclass(frozen=True, eq=False)
class ContinuousOracle:
    """A criterion for studies of one input and output: the squared error against the true `response` at `times`."""

    times: Any
    response: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "times", as_lags(self.times, "the oracle's times"))
        object.__setattr__(self, "response", as_times(self.response, "the oracle's response"))
        if not len(self.times) == len(self.response) <= 2000:
            raise OptionError("ContinuousOracle takes up to 2,000 times, and the true response at each of them.")


@dataclass(frozen=True, eq=False)
class Options:
    """None stands for "auto"; per-input options have one entry an input."""

    kernels: tuple[tuple[Kernel, str | None], ...]
    delays: tuple[float | None, ...]
    offset: bool | None
    initial: str | None
    basis: tuple[Sequence[Function] | None, ...]
    known: tuple[tuple[Known, ...], ...]
    noise: str | None
    criterion: str | ContinuousOracle
    average: bool
    hyperparameters: dict[str, float]
    share: str | None
    tolerance: float

    @classmethod
    def parse(cls, given: Mapping[str, Any], input_names: Sequence[str], output_names: Sequence[str]) -> Options:
        value, inputs, outputs = DEFAULTS | dict(given), len(input_names), len(output_names)
        criterion = value["criterion"]
        if isinstance(criterion, Oracle) or (isinstance(criterion, ContinuousOracle) and inputs * outputs > 1):
            raise OptionError("The oracle here is ContinuousOracle(times, response), for one input and one output.")
        if not isinstance(criterion, ContinuousOracle):
            criterion = choice("criterion", criterion, CRITERIA)
        noise_variance, hyperparameters = parse_fixed(value["noise_variance"], value["hyperparameters"])
        if noise_variance == "ls":
            raise OptionError(
                'noise_variance="ls" needs a finite model to fit by least squares. Give a number, or leave it out.'
            )
        if not is_number(value["tolerance"], 0):
            raise OptionError(f"tolerance must be a positive number, such as 0.05; got {value['tolerance']!r}.")
        options = cls(
            kernels=tuple(map(_kernel, for_each_input("kernel", value["kernel"], inputs))),
            delays=tuple(map(_delay, for_each_input("delay", value["delay"], inputs))),
            offset=choice("offset", value["offset"], ("auto", True, False)),
            initial=choice("initial", value["initial"], ("auto", "zero", "steady")),
            basis=_basis(value["basis"], inputs),
            known=by_path(value["known"], input_names, output_names),
            noise=choice("noise", value["noise"], ("auto", "white", "ar", "drift")),
            criterion=criterion,
            average=choice("average", value["average"], (True, False)) and criterion == "evidence",
            hyperparameters=hyperparameters | ({"noise_variance": float(noise_variance)} if noise_variance else {}),
            share=choice("share", value["share"], ("auto", "none", "shape")),
            tolerance=float(value["tolerance"]),
        )
        if options.initial == "steady" and options.offset is False:
            raise OptionError('initial="steady" needs an offset, which takes up the steady output. Leave offset out.')
        if options.share == "shape" and not options.alike:
            raise OptionError('share="shape" needs the same kernel on every input. Give one kernel, not a list.')
        for row in options.known:
            for one, delay in zip(row, options.delays, strict=True):
                low, high = one.dead_times or (0.0, math.inf)
                if low < 0:
                    raise OptionError(
                        f"In continuous time a dead_time cannot be negative. Add {-low:g} to t, and to dead_time."
                    )
                if delay is not None and not low <= delay <= high:
                    raise OptionError(f"delay={delay:g} is at odds with dead_time={one.dead_time}. Give one of them.")
        return options

    @property
    def alike(self) -> bool:
        """Whether every input has the same kernel."""
        return len({label or id(kernel) for kernel, label in self.kernels}) == 1


def clock(given: Mapping[str, Any]) -> tuple[float, str]:
    """`start` and `hold`, which the inputs need before the other options can be read."""
    refuse_unknown(given, DEFAULTS)
    return as_start(given.get("start", DEFAULTS["start"])), given.get("hold", DEFAULTS["hold"])


def _kernel(value: Any) -> tuple[Kernel, str | None]:
    return (value, None) if isinstance(value, Kernel) else (_KERNELS[choice("kernel", value, tuple(_KERNELS))](), value)


def _delay(value: Any) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if not is_number(value) or value < 0:
        raise OptionError(f'delay must be "auto" or a finite time that is not negative; got {value!r}.')
    return float(value)


def _basis(value: Any, inputs: int) -> tuple[Sequence[Function] | None, ...]:
    each = [None] * inputs if value is None else [value] if inputs == 1 else for_each_input("basis", value, inputs)
    each = [[one] if callable(one) else one for one in each]
    if not all(one is None or (isinstance(one, list | tuple) and all(map(callable, one))) for one in each):
        raise OptionError("basis is a list of functions of lag; with several inputs, one such list or None for each.")
    return tuple(each)
