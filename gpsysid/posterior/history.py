"""The initial-condition policy that simulation, prediction and validation share."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from gpsysid.arguments import same_order
from gpsysid.data import Data, as_signal
from gpsysid.errors import DataError, OptionError
from gpsysid.estimate import Estimate, Initial, checksum
from gpsysid.numerics.gaps import interpolated
from gpsysid.posterior.models import lag_range

#: An integrator's state is fitted to this many of the past's last outputs.
ANCHOR_SAMPLES = 10

_AT_MEAN = "inputs steady at their training mean"
_DESCRIPTIONS = {
    "zero": "inputs at zero",
    "steady": "inputs steady at their first values",
    "periodic": "a repeat of the record",
    "estimate": _AT_MEAN,
    "discard": _AT_MEAN,
}


@dataclass(frozen=True, eq=False)
class Record:
    """Signals to run a model over.

    Attributes:
        u: The given past and then the inputs proper, (skip + N, inputs).
        y: The outputs that the model may use, NaN elsewhere, (skip + N, outputs); None if there are none.
        skip: Rows of given past.
        levels: For each output, the constant input before `u`, (outputs, inputs); None if `u` repeats.
        description: What was taken to come before, in words.
        starts: For each output, its values just before `u`, oldest first, where it integrates; empty elsewhere.
        missing: Where the inputs were not logged, and `u` holds an interpolation; None if nowhere.
        regressors: The columns that enter without dynamics, (skip + N, regressors); None if the model has none.
    """

    u: np.ndarray
    y: np.ndarray | None
    skip: int
    levels: np.ndarray | None
    description: str
    starts: tuple[np.ndarray, ...] = ()
    missing: np.ndarray | None = None
    regressors: np.ndarray | None = None


def check_data(estimate: Estimate, data: Any, what: str) -> None:
    """Refuse `data` unless it is a `Data` with the model's sampling time and signals."""
    if not isinstance(data, Data):
        raise DataError(f"{what} must be a Data, such as Data(u, y, dt={estimate.dt:g}); got {type(data).__name__}.")
    if data.u.shape[1] != len(estimate.inputs) or data.y.shape[1] != len(estimate.outputs):
        raise DataError(
            f"{what} has inputs {list(data.inputs)} and outputs {list(data.outputs)}, but the model has inputs "
            f"{list(estimate.inputs)} and outputs {list(estimate.outputs)}. Pass the same channels."
        )
    # Two logs from one logger differ a little in the dt that their time stamps give.
    if not math.isclose(data.dt, estimate.dt, rel_tol=1e-3):
        raise DataError(
            f"{what} has dt = {data.dt:g}, but the model has dt = {estimate.dt:g}. "
            "Give Data the right dt, or resample the record to the model's."
        )
    same_order(data.inputs + data.outputs, estimate.inputs + estimate.outputs, what)


def as_inputs(estimate: Estimate, u: Any, what: str) -> np.ndarray:
    """The checked (N, inputs) array of `u`, an array or a `Data`."""
    if isinstance(u, Data):
        check_data(estimate, u, what)
        return u.u
    array = as_signal(u, what, missing=True)
    if array.shape[1] != len(estimate.inputs):
        raise DataError(
            f"{what} has {array.shape[1]} channels, but the model has the inputs {list(estimate.inputs)}. "
            f"Pass an (N, {len(estimate.inputs)}) array."
        )
    same_order(list(getattr(u, "columns", ())), estimate.inputs, what)
    return array


def as_regressors(estimate: Estimate, given: Any, rows: int, what: str) -> np.ndarray | None:
    """The checked (`rows`, regressors) array of `given`, an array or a `Data`; None for a model without any."""
    names, x = estimate.regressors, given.regressors if isinstance(given, Data) else given
    if not names:
        if x is not None and not isinstance(given, Data):
            raise DataError("The model was fitted without regressors. Leave them out, or fit Data(u, y, regressors=x).")
        return None
    if x is None:
        raise DataError(
            f"The model has the regressors {list(names)}, and {what} has none. "
            "Give regressors=; zeros leave their effect out."
        )
    x = as_signal(x, "regressors", missing=True)
    if x.shape != (rows, len(names)) or np.isnan(x).all(axis=0).any():
        raise DataError(
            f"The regressors of {what} have shape {x.shape}. They must be {(rows, len(names))}, for {list(names)}, "
            "and none may be missing throughout."
        )
    same_order(given.regressor_names if isinstance(given, Data) else list(getattr(given, "columns", ())), names, what)
    return interpolated(x)


def make_record(
    estimate: Estimate, u: np.ndarray, past: Any, y: np.ndarray | None = None, horizon: int = 0, regressors: Any = None
) -> Record:
    """Put `past` before `u` and, for a prediction `horizon` samples ahead, before the measured outputs `y`.

    `regressors` go with `u`: an array, or the `Data` that holds them.
    """
    record = replace(_joined(estimate, u, past, y, horizon), starts=tuple(one.start for one in estimate.equations))
    if (x := as_regressors(estimate, regressors, len(u), "the record")) is not None:
        # Earlier regressors matter only beside earlier outputs.
        earlier = (
            as_regressors(estimate, past, len(past), "past")
            if record.skip and record.y is not None and isinstance(past, Data)
            else None
        )
        before = np.zeros((record.skip, x.shape[1])) if earlier is None else earlier[-record.skip :]
        record = replace(record, regressors=np.concatenate([before, x]))
    if not np.isnan(record.u.sum()):
        return record
    missing = np.isnan(record.u)
    if missing.all(axis=0).any():
        raise DataError(f"Every sample of the input {estimate.inputs[missing.all(axis=0).argmax()]} is missing (NaN).")
    return replace(record, u=interpolated(record.u), missing=missing)


def _joined(estimate: Estimate, u: np.ndarray, past: Any, y: np.ndarray | None, horizon: int) -> Record:
    rules: list[str] = [equation.initial for equation in estimate.equations]
    if isinstance(past, str):
        if past not in get_args(Initial):
            raise OptionError(f"past must be a Data, an array of inputs or one of {get_args(Initial)}; got {past!r}.")
        rules = [past] * len(rules)
    if past is None or isinstance(past, str):
        description = "; ".join(dict.fromkeys(_DESCRIPTIONS[rule] for rule in rules))
        return Record(
            u, y, 0, None if set(rules) == {"periodic"} else _levels(estimate, rules, u, past is None), description
        )

    earlier = as_inputs(estimate, past, "past")
    levels, description = _levels(estimate, rules, earlier), f"the {len(earlier):,} samples given"
    integrators = max(equation.integrators for equation in estimate.equations)
    order = lag_range(estimate, "output")[1] - 1 + ANCHOR_SAMPLES * integrators
    memory = max(lag_range(estimate, "input")[1], 0)
    if y is not None:
        order += max(len(equation.noise_filter) for equation in estimate.equations) - 1
    measured = past.y if isinstance(past, Data) else np.full((len(earlier), len(estimate.outputs)), np.nan)
    if not order or not np.isnan(measured[-(order + horizon) :]).any():  # nothing older can matter
        recent = slice(-(memory + order + horizon + 1), None)
        earlier, measured = earlier[recent], measured[recent]
    if y is not None or (order and isinstance(past, Data)):
        y = np.concatenate([measured, np.full((len(u), measured.shape[1]), np.nan) if y is None else y])
    return Record(np.concatenate([earlier, u]), y, len(earlier), levels, description)


def _levels(estimate: Estimate, rules: list[str], u: np.ndarray, fitted: bool = True) -> np.ndarray:
    held = {"zero": np.zeros(u.shape[1]), "steady": interpolated(u)[0] if np.isnan(u[0]).any() else u[0]}
    levels = np.array([held.get(rule, estimate.input_mean) for rule in rules], dtype=float)
    if fitted and checksum(u) == estimate.opening:  # the training record, whose past the fit has estimated
        for level, equation in zip(levels, estimate.equations, strict=True):
            level[: len(equation.before)] = equation.before
    return levels
