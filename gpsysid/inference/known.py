"""`Known`: what the user knows of one path from an input to an output."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from gpsysid.arguments import choice, is_number
from gpsysid.errors import OptionError

Range = tuple[float, float]


@dataclass(frozen=True)
class Known:
    """Facts that the posterior is conditioned on, in the data's units.

    Args:
        gain: The steady-state gain, or (low, high), whose ends may be infinite.
        dead_time: The time from a held input's change to the start of the response, or (low, high). It may be negative.
        monotone: Whether g keeps one sign, so that the step response never turns back.
        settles_by: A time from which the step response stays within 2 % of its final value.
        absent: Whether the input does not reach the output at all.
    """

    gain: float | Range | None = None
    dead_time: float | Range | None = None
    monotone: bool = False
    settles_by: float | None = None
    absent: bool = False

    def __post_init__(self) -> None:
        for name in ("monotone", "absent"):
            object.__setattr__(self, name, choice(name, getattr(self, name), (True, False)))
        for name in ("gain", "dead_time"):
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        if self.settles_by is not None and not is_number(self.settles_by, 0):
            raise OptionError(f"settles_by must be a positive time; got {self.settles_by!r}.")
        if self.absent and len(self._said()) > 1:
            raise OptionError("An absent path has no gain, dead time or shape. Give absent=True alone.")
        if self.settles_by is not None and self.dead_times and self.settles_by <= self.dead_times[0]:
            raise OptionError("settles_by counts from the input's change, so it must be later than dead_time.")

    @property
    def gains(self) -> Range:
        """The gain's range, which is unbounded if it is not known."""
        return _ends(self.gain) or (-math.inf, math.inf)

    @property
    def dead_times(self) -> Range | None:
        """The dead time's range, if it is known."""
        return _ends(self.dead_time)

    @property
    def settles(self) -> bool:
        """Whether it rules an integrator out. A mere sign does not, since it holds for a slope too."""
        return self.settles_by is not None or any(0 < abs(end) < math.inf for end in self.gains) or self.gain == 0

    def first_lags(self, dt: float) -> range | None:
        """The first lags that go with the dead time. Feedthrough at lag 0 counts as no dead time."""
        if self.dead_times is None:
            return None
        low, high = (math.floor(end / dt + 1e-3) + 1 for end in self.dead_times)
        return range(0 if self.dead_times[0] == 0 else low, high + 1)

    def _said(self) -> dict[str, Any]:
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def __bool__(self) -> bool:
        return bool(self._said())

    def __str__(self) -> str:
        return ", ".join(name if value is True else f"{name}={value}" for name, value in self._said().items())


def by_path(value: Any, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[tuple[Known, ...], ...]:
    """The `known` option, for each output and input. An entry for a pair replaces that for its input."""
    if value is None or isinstance(value, Known):
        return ((value or Known(),) * len(inputs),) * len(outputs)
    if not isinstance(value, Mapping) or not all(isinstance(one, Known) for one in value.values()):
        raise OptionError(
            "known must be a Known, or a mapping to them from an input's name or (output, input), such as "
            f"{{{inputs[0]!r}: gs.Known(gain=(0, 5))}}; got {value!r}."
        )
    for key in value:
        pair = isinstance(key, tuple) and len(key) == 2
        if not (key[0] in outputs and key[1] in inputs if pair else key in inputs):
            raise OptionError(
                f"known names {key!r}, which is neither an input nor (output, input). "
                f"The inputs are {list(inputs)} and the outputs {list(outputs[:20])}."
            )
    return tuple(tuple(value.get((y, u), value.get(u, Known())) for u in inputs) for y in outputs)


def described(known: Sequence[Known], inputs: Sequence[str]) -> dict[str, str]:
    """The summary's line on one output's paths, if anything is known of them."""
    text = "; ".join(f"{name}: {one}" for name, one in zip(inputs, known, strict=True) if one)
    return {"known": text} if text else {}


def _ends(value: float | Range | None) -> Range | None:
    return value if value is None or isinstance(value, tuple) else (value, value)


def _checked(name: str, value: Any) -> float | Range | None:
    """A number, or a pair of different ones."""
    if value is None:
        return None
    ends = list(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else [value, value]
    real = len(ends) == 2 and all(isinstance(end, Real) and not isinstance(end, bool) for end in ends)
    if real and ends[0] < ends[1] and (name == "gain" or all(map(math.isfinite, ends))):
        return float(ends[0]), float(ends[1])
    if real and ends[0] == ends[1] and math.isfinite(ends[0]):
        return float(ends[0])
    open_ends = ", whose ends may be ±math.inf" if name == "gain" else ", both finite"
    raise OptionError(f"{name} must be a finite number, or (low, high) with low first{open_ends}; got {value!r}.")
