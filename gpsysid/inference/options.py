"""The options of `fit`, checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel

from gpsysid.arguments import choice, delays, for_each_input, is_number, is_whole, per_input, refuse_unknown
from gpsysid.errors import OptionError
from gpsysid.inference.known import Known, by_path
from gpsysid.inference.oracle import Oracle
from gpsysid.kernels import NAMED
from gpsysid.limits import check_coefficients
from gpsysid.model.signals import Signals
from gpsysid.model.tunable import TunableKernel, named_kernel

CRITERIA = ("evidence", "sure", "gcv", "loocv", "kfold", "holdout")

DEFAULTS: dict[str, Any] = {
    "model": "auto",
    "kernel": "auto",
    "lags": "auto",
    "delay": "auto",
    "noise": "auto",
    "noise_variance": None,
    "initial": "auto",
    "offset": True,
    "feedback": "auto",
    "integrating": "auto",
    "known": None,
    "criterion": "evidence",
    "average": True,
    "hyperparameters": None,
    "share": "auto",
    "basis": None,
    "device": "cpu",
    "progress": True,
}


@dataclass(frozen=True, eq=False)
class Options:
    """`fit`'s options for one set of signals. None stands for "auto"; options by input or output have an entry each."""

    model: str | None
    kernel: tuple[TunableKernel, ...] | None
    lags: tuple[int | None, ...]
    output_lags: int | None
    delay: tuple[int | None, ...]
    noise: str | None
    noise_variance: float | str | None
    initial: Any
    offset: Any
    feedback: bool | None
    integrating: tuple[int | None, ...]
    known: tuple[tuple[Known, ...], ...]
    criterion: str | Oracle
    average: bool
    hyperparameters: Mapping[str, float]
    share: str | None
    basis: tuple[np.ndarray | None, ...] | None
    device: torch.device
    progress: bool

    @classmethod
    def parse(cls, given: Mapping[str, Any], signals: Signals) -> Options:
        refuse_unknown(given, DEFAULTS)
        value, inputs = DEFAULTS | dict(given), len(signals.inputs)
        model = choice("model", value["model"], ("auto", "fir", "arx"))
        noise = choice("noise", value["noise"], ("auto", "white", "ar", "student"))
        criterion = parse_criterion(value["criterion"])
        lags, output_lags = _lags(value["lags"], signals.inputs, model)
        basis = _basis(value["basis"], inputs)
        known = by_path(value["known"], signals.inputs, signals.outputs)
        needs = {
            "known is a condition on the impulse response, not on A and B": "fir"
            * (model == "arx" and any(map(any, known))),
            "lags=(na, nb) gives the orders of an ARX model": "arx" if output_lags else None,
            'noise="ar" is for FIR models, since an ARX model has its own noise model, 1 / A(q)': "fir"
            * (noise == "ar"),
            "regressors have no dynamics, and A(q) would give them some": "fir" * bool(signals.regressor_names),
            "basis responses add to an FIR model": "fir" * (basis is not None),
            "the oracle compares FIR coefficients with the true ones": "fir" * isinstance(criterion, Oracle),
        }
        for reason, needed in needs.items():
            if needed and model not in (None, needed):
                raise OptionError(f'These options cannot go with model="{model}": {reason}. Change one of them.')
            model = needed or model
        output_lags = output_lags or (lags[0] if len(set(lags)) == 1 else None)
        on_outputs = (output_lags or 1) * len(signals.outputs) * (model == "arx")
        check_coefficients(sum(count or 1 for count in lags) + on_outputs)
        noise_variance, hyperparameters = parse_fixed(value["noise_variance"], value["hyperparameters"])
        options = cls(
            model=model,
            kernel=parse_kernels(value["kernel"], inputs),
            lags=lags,
            output_lags=output_lags,
            delay=tuple(
                None if _auto(one) else delays(one, 1)[0] for one in _by_name("delay", value["delay"], signals.inputs)
            ),
            noise=noise,
            noise_variance=noise_variance,
            initial=choice("initial", value["initial"], ("auto", "estimate", "steady", "zero", "discard", "periodic")),
            offset=choice("offset", value["offset"], (True, False, "linear")),
            feedback=choice("feedback", value["feedback"], ("auto", True, False)),
            integrating=tuple(map(_integrators, _by_name("integrating", value["integrating"], signals.outputs), known)),
            known=known,
            criterion=criterion,
            average=choice("average", value["average"], (True, False)) and criterion == "evidence",
            hyperparameters=hyperparameters,
            share=choice("share", value["share"], ("auto", "none", "shape", "all")),
            basis=basis,
            device=_device(value["device"]),
            progress=choice("progress", value["progress"], (True, False)),
        )
        if options.share in ("shape", "all") and len({kernel.label for kernel in options.kernel or ()}) > 1:
            raise OptionError(f'share="{options.share}" needs the same kind of kernel on every input.')
        for row in known:
            for name, one, delay in zip(signals.inputs, row, options.delay, strict=True):
                _check_dead_time(name, one, delay, signals)
        return options

    def complete(self, signals: Signals) -> bool:
        """Whether nothing is left to choose or to average over."""
        if signals.regressor_names or any(map(any, self.known)):  # these need a `Design`
            return False
        one_term = len(signals.inputs) == 1 and self.model == "fir"
        given = self.model and self.kernel and all(self.lags) and None not in self.delay and (self.share or one_term)
        given = bool(given and (self.output_lags or self.model == "fir")) and not any(self.integrating)
        return bool(given) and self.initial not in (None, "estimate") and self.noise == "white" and not self.average

    def for_pilots(self) -> Options:
        """Structures are compared by evidence under proper priors. A given number of lags waits for its delay."""
        variance = None if self.noise_variance == "ls" and not self.average else self.noise_variance
        lags = tuple(None if delay is None else count for count, delay in zip(self.lags, self.delay, strict=True))
        return replace(self, criterion="evidence", average=True, noise_variance=variance, lags=lags)

    @property
    def lags_open(self) -> bool:
        """Whether some input's lags are given but count from a delay that is not."""
        return any(count and delay is None for count, delay in zip(self.lags, self.delay, strict=True))

    def allows(self, members: str) -> bool:
        """Whether "rational", "arx" or "output error" members may join the kernels on an FIR model."""
        held = self.hyperparameters or self.basis or self.noise_variance or self.initial == "discard"
        if held:
            return False
        return {
            "rational": self.average and self.kernel is None,
            "arx": self.model is None and not any(self.lags),
            "output error": self.average and self.noise is None,
        }[members]

    def declares_loop(self, signals: Signals) -> bool:
        return self.feedback or (self.feedback is None and any(one.setpoint is not None for one in signals.records))

    def fixed(self, signals: Signals, output: int) -> dict[str, float]:
        """The hyperparameters held for one output. With several outputs, a name may start with its output's."""
        return held_for(self.hyperparameters, signals.outputs, output)


def held_for(hyperparameters: Mapping[str, float], outputs: Sequence[str], output: int) -> dict[str, float]:
    """Those of `hyperparameters` that name no output, and those that name this one, without its name."""
    if len(outputs) == 1:
        return dict(hyperparameters)
    general, own = {}, {}
    for name, value in hyperparameters.items():
        owner = max((one for one in outputs if name.startswith(one + ".")), key=len, default=None)
        if owner is None:
            general[name] = value
        elif owner == outputs[output]:
            own[name[len(owner) + 1 :]] = value
    return general | own


def parse_criterion(value: Any) -> str | Oracle:
    return value if isinstance(value, Oracle) else choice("criterion", value, CRITERIA)


def parse_kernels(value: Any, inputs: int) -> tuple[TunableKernel, ...] | None:
    if isinstance(value, str) and choice("kernel", value, ("auto", *NAMED)) is None:
        return None

    def tunable(one: Any) -> TunableKernel:
        return TunableKernel(one) if isinstance(one, Kernel) else named_kernel(choice("kernel", one, tuple(NAMED)))

    if isinstance(value, list | tuple):
        return tuple(map(tunable, per_input("kernel", value, inputs)))
    return (tunable(value),) * inputs


def parse_fixed(noise_variance: Any, hyperparameters: Any) -> tuple[float | str | None, dict[str, float]]:
    """The `noise_variance` and `hyperparameters` options, checked against each other."""
    if not isinstance(hyperparameters, Mapping | None) or not all(
        isinstance(name, str) for name in hyperparameters or ()
    ):
        raise OptionError("hyperparameters must map names to values, as post.hyperparameters does: {'decay': 0.9}.")
    if noise_variance is not None:
        number = is_number(noise_variance, 0)
        if not (number or (isinstance(noise_variance, str) and noise_variance == "ls")):
            raise OptionError(f'noise_variance must be a positive number, "ls" or None; got {noise_variance!r}.')
        noise_variance = float(noise_variance) if number else noise_variance
        for name, value in (hyperparameters or {}).items():
            if name.endswith("noise_variance") and value != noise_variance:
                raise OptionError("noise_variance is given twice, as an option and in hyperparameters. Give it once.")
    return noise_variance, dict(hyperparameters or {})


def _auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _by_name(option: str, value: Any, names: Sequence[str]) -> Sequence[Any]:
    """One entry for each of the signals `names`: from one for all, a list, or a mapping with "auto" for the rest."""
    if isinstance(value, Mapping):
        if unknown := [key for key in value if key not in names]:
            raise OptionError(f"{option} names {unknown[0]!r}, which is not among {', '.join(names)}.")
        return [value.get(name, "auto") for name in names]
    if option == "integrating" and isinstance(value, list | tuple) and len(value) != len(names):
        raise OptionError(
            f"integrating has {len(value)} entries, but the data has {len(names)} outputs. Give one each."
        )
    return for_each_input(option, value, len(names))


def _lags(value: Any, inputs: Sequence[str], model: str | None) -> tuple[tuple[int | None, ...], int | None]:
    """Each input's number of lags, and na if that is given."""
    pair = isinstance(value, list | tuple) and len(value) == 2 and (model == "arx" or len(inputs) == 1)
    each = [value[0], *_by_name("lags", value[1], inputs)] if pair else ["auto", *_by_name("lags", value, inputs)]
    if not all(_auto(one) or is_whole(one, 1) for one in each):
        raise OptionError(
            'lags must be "auto", a whole number from 1 up, one of those for each input, or for ARX a pair (na, nb); '
            f"got {value!r}." + (' For na = 0, use model="fir", lags=nb.' if pair else "")
        )
    outputs, *counts = (None if _auto(one) else int(one) for one in each)
    return tuple(counts), outputs


def _check_dead_time(name: str, known: Known, delay: int | None, signals: Signals) -> None:
    if not (lags := known.first_lags(signals.dt)):
        return
    if delay is not None and delay not in lags:
        raise OptionError(f"delay={delay} on {name} is at odds with its dead_time={known.dead_time}. Give one of them.")
    if max(lags[0], -lags[-1]) > max(signals.lengths) - 4:
        raise OptionError(
            f"dead_time={known.dead_time} on {name} is as long as the record. It is in the unit of dt = {signals.dt:g}."
        )


def _integrators(value: Any, known: Sequence[Known]) -> int | None:
    settles = any(one.settles for one in known)
    if _auto(value):
        return 0 if settles else None
    if not (isinstance(value, bool | np.bool_) or (is_whole(value, 0) and value <= 2)):
        raise OptionError(f'integrating must be "auto", or 0, 1 or 2 integrators (True is 1); got {value!r}.')
    if value and settles:
        raise OptionError(
            "An output that integrates has no gain and never settles. Give known a sign at most: (0, inf)."
        )
    return int(value)


def _basis(value: Any, inputs: int) -> tuple[np.ndarray | None, ...] | None:
    if value is None:
        return None

    def responses(one: Any) -> np.ndarray:
        array = np.array(one, dtype=float)
        if array.ndim not in (1, 2) or not array.size or not np.isfinite(array).all():
            raise OptionError("basis must be finite impulse responses from lag 0, (time,) or (time, responses).")
        return array.reshape(len(array), -1)

    if inputs == 1:
        return (responses(np.transpose(value) if isinstance(value, list | tuple) else value),)
    if not isinstance(value, list | tuple):
        raise OptionError("With several inputs, basis is a list with one array, or None, for each input.")
    return tuple(None if one is None else responses(one) for one in per_input("basis", value, inputs))


def _device(value: Any) -> torch.device:
    try:
        device = torch.device(value)
        if device.type != "cpu":
            torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise OptionError(f'device={value!r} cannot compute in float64 here: {error}. Use device="cpu".') from None
    return device
