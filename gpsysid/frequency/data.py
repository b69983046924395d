"""`FrequencyData`: a measured frequency response."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from gpsysid.arguments import checked_dt, usage
from gpsysid.data import _names
from gpsysid.errors import DataError
from gpsysid.frequency.columns import Columns
from gpsysid.tables.frame import frame_table

#: A frequency that is past π / dt by less than this share is π / dt, rounded.
_ROUNDING = 1e-6


class FrequencyData:
    """A frequency response G, measured at any frequencies in any order. A repeated one is another measurement.

    Without `std`, a point that is an exact copy of another counts once.

    Args:
        omega: (points,), in radians per time unit: 2π times hertz. A negative frequency stands for the conjugate
            response at the positive one.
        response: Complex, (points,) or (points, outputs, inputs). NaN is a missing point.
        std: The noise's root-mean-square size in the complex plane, so √2 times that of the real part: a number,
            (points,), or like `response`. None learns it.
        dt: The sampling time of a discrete-time system. None is continuous time.
        inputs, outputs: The signals' names.

    `omega` is kept rising, and `response` and `std` as read-only (points, outputs, inputs) arrays.
    """

    @usage("gs.FrequencyData(omega, response)")
    def __init__(
        self,
        omega: Any,
        response: Any,
        *,
        std: Any = None,
        dt: float | None = None,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
    ) -> None:
        self.dt = None if dt is None else checked_dt(dt)
        omega, response = _frequencies(omega, self.dt), _numbers(response, "response", complex)
        if response.ndim not in (1, 3) or len(response) != len(omega) or not response.size:
            raise DataError(
                f"response has shape {response.shape}; for {len(omega)} frequencies it must be ({len(omega)},) or "
                f"({len(omega)}, outputs, inputs)."
            )
        response = response.reshape(-1, 1, 1) if response.ndim == 1 else response
        if np.isinf(response).any():
            at = omega[np.argwhere(np.isinf(response))[0, 0]]
            raise DataError(f"response is infinite at omega = {at:g}. Use NaN for a missing point.")
        if np.any(response.real[np.isfinite(response)]) and not np.any(response.imag[np.isfinite(response)]):
            raise DataError("response has no imaginary part. Give complex values: magnitude * exp(1j * radians).")
        response[omega < 0] = response[omega < 0].conj()
        order = np.lexsort((omega < 0, np.abs(omega)))
        # A two-sided spectrum holds each measurement twice, and a copied row would pass for one without noise.
        rows = np.column_stack([np.abs(omega), _rounded(response).reshape(len(omega), -1).view(float)])[order]
        first = np.isin(np.arange(len(rows)), np.unique(rows, axis=0, return_index=True)[1])
        order = order[first | ((omega[order] >= 0) & (std is not None))]
        self.omega: np.ndarray = _frozen(np.abs(omega)[order])
        self.response: np.ndarray = _frozen(response[order])
        self.std: np.ndarray | None = None if std is None else _frozen(_deviations(std, response)[order])
        self.outputs = _names(outputs, None, response.shape[1], "y", "outputs")
        self.inputs = _names(inputs, None, response.shape[2], "u", "inputs")
        if len({*self.inputs, *self.outputs}) < sum(response.shape[1:]):
            raise DataError("A name is used twice. Give each signal its own with inputs= and outputs=.")

    @classmethod
    def from_system(cls, response: Any, **options: Any) -> FrequencyData:
        """From another library's frequency response. `options` are those of `FrequencyData`.

        Args:
            response: A python-control `FrequencyResponseData`, a scikit-rf `Network`, whose S-parameters are taken,
                or the pair (w, H) of SciPy's `freqresp`, `freqs`, `dfreqresp` or `freqz`. With `dt`, w is in radians a
                sample, as the last two give it.
        """
        if isinstance(response, tuple) and len(response) == 2:
            step = 1.0 if options.get("dt") is None else checked_dt(options["dt"])
            return cls(_numbers(response[0], "omega", float) / step, response[1], **options)
        if hasattr(response, "frdata"):
            dt = float(response.dt) if response.dt else None
            own = {"dt": dt, "inputs": response.input_labels, "outputs": response.output_labels}
            return cls(response.omega, np.moveaxis(response.frdata, -1, 0), **(own | options))
        if hasattr(response, "nports"):
            ports = range(1, response.nports + 1)
            own = {"inputs": [f"a{k}" for k in ports], "outputs": [f"b{k}" for k in ports]}
            return cls(2 * np.pi * response.f, response.s, **(own | options))
        raise DataError(
            "from_system takes python-control's FrequencyResponseData, scikit-rf's Network or SciPy's pair (w, H); "
            f"got {type(response).__name__}. For a model, pass control.frequency_response(model, omega)."
        )

    @classmethod
    def from_frame(cls, frame: Any, *, dt: float | None = None, **columns: Any) -> FrequencyData:
        """The response in a pandas DataFrame. `columns` and their units are named as for `read_frequency`."""
        return cls(**Columns.parse(columns).arguments(frame_table(frame, "The frame")), dt=dt)

    def __len__(self) -> int:
        return len(self.omega)

    def __getitem__(self, points: Any) -> FrequencyData:
        """Some of the points, by a slice, a mask or positions along the rising `omega`."""
        kept, other = np.sort(np.atleast_1d(np.arange(len(self))[points])), copy(self)
        if not len(kept):
            raise DataError("That selects no frequency.")
        other.omega, other.response = _frozen(self.omega[kept]), _frozen(self.response[kept])
        other.std = None if self.std is None else _frozen(self.std[kept])
        return other

    def __repr__(self) -> str:
        base = "continuous time" if self.dt is None else f"dt = {self.dt:g}"
        return (
            f"<FrequencyData: {', '.join(self.inputs)} → {', '.join(self.outputs)}, {len(self):,} points, "
            f"omega {self.omega[0]:.4g} to {self.omega[-1]:.4g}, {base}>"
        )


def require_alike(one: Any, other: Any, name: str, other_name: str) -> None:
    """Refuse `one` unless it has the signals and the time base of `other`."""
    if (one.inputs, one.outputs) != (other.inputs, other.outputs):
        raise DataError(
            f"{name} has inputs {list(one.inputs)} and outputs {list(one.outputs)}, but {other_name} has "
            f"{list(other.inputs)} and {list(other.outputs)}. Name them alike with inputs= and outputs=."
        )
    if not math.isclose(one.dt or 0, other.dt or 0, rel_tol=1e-3):
        raise DataError(
            f"{name} has dt = {one.dt or None}, but {other_name} has dt = {other.dt or None}. They must share one time "
            "base: give FrequencyData the dt of the sampled system that it was measured on."
        )


def _numbers(values: Any, name: str, kind: type) -> np.ndarray:
    try:
        if kind is float and np.iscomplexobj(values):
            raise TypeError("it is complex")
        return np.ma.filled(np.ma.array(values, dtype=kind, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be an array of {'real ' * (kind is float)}numbers: {error}.") from None


def _frequencies(values: Any, dt: float | None) -> np.ndarray:
    omega = _numbers(values, "omega", float)
    if omega.ndim != 1 or not len(omega):
        raise DataError(f"omega has shape {omega.shape}; it must be (points,), in radians per time unit.")
    if not np.isfinite(omega).all():
        at = np.argmin(np.isfinite(omega))
        raise DataError(f"omega is {omega[at]} at point {at}. Every frequency must be finite: leave that point out.")
    if dt is not None and np.abs(omega).max() * dt > np.pi * (1 + _ROUNDING):
        raise DataError(
            f"omega reaches {np.abs(omega).max():g}, past the Nyquist frequency π / dt = {np.pi / dt:g}. Check that "
            "it is in radians per time unit, leave those points out, or use dt=None for a continuous-time system."
        )
    return omega if dt is None else omega.clip(-np.pi / dt, np.pi / dt)


def _deviations(values: Any, response: np.ndarray) -> np.ndarray:
    std = _numbers(values, "std", float)
    if std.shape not in ((), response.shape[:1], response.shape):
        raise DataError(f"std has shape {std.shape}; give one number, one a frequency, or the shape of response.")
    std = np.broadcast_to(std.reshape(-1, 1, 1) if std.ndim < 3 else std, response.shape)
    if not (std[np.isfinite(response)] > 0).all():
        raise DataError("std must be positive at every measured point. Leave it out to have it learned.")
    return std


def _rounded(response: np.ndarray) -> np.ndarray:
    known = np.nan_to_num(response)
    return np.ascontiguousarray((known / (np.abs(known).max() or 1.0)).round(12))


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
