"""The options of `fit` that apply to a fit by frequency, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpsysid.arguments import choice, delays, is_number, refuse_unknown
from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.frequency.data import FrequencyData, require_alike
from gpsysid.inference.options import DEFAULTS, _auto, _by_name, _lags, parse_fixed, parse_kernels
from gpsysid.limits import check_coefficients
from gpsysid.model.tunable import TunableKernel

Source = Data | FrequencyData

_TAKEN = (
    *("band", "delay", "noise", "noise_variance", "average", "progress"),
    *("model", "kernel", "lags", "hyperparameters", "initial", "offset"),
)


@dataclass(frozen=True, eq=False)
class FrequencyOptions:
    """None stands for "auto".

    Attributes:
        delay: Each input's, in time units.
        white: Whether the noise's shape over frequency is held, and no point is set aside.
        periodic: Whether time records hold whole periods, and so have no transient.
    """

    band: tuple[float, float]
    delay: tuple[float | None, ...]
    white: bool
    noise_variance: float | None
    average: bool
    progress: bool
    kernel: tuple[TunableKernel, ...] | None
    lags: tuple[int | None, ...]
    hyperparameters: dict[str, float]
    periodic: bool
    offset: bool
    kernels_only: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any], sources: Sequence[Source]) -> FrequencyOptions:
        refuse_unknown(given, [*DEFAULTS, "band"])
        value, inputs, dt = DEFAULTS | dict(given), sources[0].inputs, sources[0].dt
        for name, one in given.items():
            if name not in _TAKEN and not (isinstance(one, str | None) and one == DEFAULTS[name]):
                raise OptionError(f"{name} does not apply to a fit by frequency, which takes {', '.join(_TAKEN)}.")
        choice("model", value["model"], ("auto", "fir"))
        variance, held = parse_fixed(value["noise_variance"], value["hyperparameters"])
        variance = held.pop("noise_variance", variance)
        if variance is not None and (not is_number(variance, 0) or any(stated(one) for one in sources)):
            raise OptionError("noise_variance must be a positive number, and cannot go with data that has its own std.")
        options = cls(
            band=_band(given.get("band")),
            delay=tuple(_delay(one, dt) for one in _by_name("delay", value["delay"], inputs)),
            white=choice("noise", value["noise"], ("auto", "white", "student")) == "white",
            noise_variance=None if variance is None else float(variance),
            average=choice("average", value["average"], (True, False)),
            progress=choice("progress", value["progress"], (True, False)),
            kernel=parse_kernels(value["kernel"], len(inputs)),
            lags=_lags(value["lags"], inputs, "fir")[0],
            hyperparameters=held,
            periodic=choice("initial", value["initial"], ("auto", "estimate", "periodic")) == "periodic",
            offset=choice("offset", value["offset"], (True, False)),
        )
        if dt is None and not options.open_prior:
            raise OptionError(
                "kernel, lags and hyperparameters describe a response over lags, and this data is in continuous time. "
                "Leave them out, or give FrequencyData its dt."
            )
        check_coefficients(sum(count or 1 for count in options.lags))
        return options

    @property
    def open_prior(self) -> bool:
        """Whether the user has left the prior to the fit. If not, it is their kernel alone."""
        return self.kernel is None and not any(self.lags) and not self.hyperparameters


def stated(source: Source) -> bool:
    """Whether it comes with the size of its noise."""
    return isinstance(source, FrequencyData) and source.std is not None


def sources_of(data: Any) -> tuple[Source, ...]:
    """One experiment or a list of them, once it is clear that they are of one plant."""
    sources = tuple(data) if isinstance(data, list | tuple) else (data,)
    if not sources or not all(isinstance(one, Source) for one in sources):
        raise DataError("Pass a Data or FrequencyData object, or a list of them, one for each experiment.")
    for index, one in enumerate(sources[1:], 1):
        require_alike(one, sources[0], f"Experiment {index}", "the first")
    return sources


def _band(value: Any) -> tuple[float, float]:
    if value is None:
        return 0.0, math.inf
    pair = isinstance(value, list | tuple | np.ndarray) and np.shape(value) == (2,)
    if not (
        pair and is_number(value[0]) and (is_number(value[1]) or value[1] == math.inf) and 0 <= value[0] < value[1]
    ):
        raise OptionError(f"band must be (low, high) in radians per time unit, with 0 ≤ low < high; got {value!r}.")
    return float(value[0]), float(value[1])


def _delay(value: Any, dt: float | None) -> float | None:
    if _auto(value):
        return None
    if not is_number(value) or value < 0:
        raise OptionError(
            f'delay must be "auto" or at least 0: in samples, or without dt in time units; got {value!r}.'
        )
    return float(value) if dt is None else delays(value, 1)[0] * dt
