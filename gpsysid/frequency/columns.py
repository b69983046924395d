"""A table's columns as a frequency response. A unit is stated by the user or the header, and is never guessed."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpsysid.arguments import refuse_unknown
from gpsysid.errors import DataError, OptionError
from gpsysid.tables.numeric import to_numbers
from gpsysid.tables.table import Key, Table

#: For each column that has a unit, its spellings and their factors. That of decibels is NaN.
_UNITS: dict[str, dict[str, float]] = {
    "frequency": {
        **{
            f"{prefix}Hz": math.tau * 10.0**power
            for prefix, power in (("", 0), ("k", 3), ("M", 6), ("G", 9), ("m", -3))
        },
        **dict.fromkeys(("rad/s", "rad/sec"), 1.0),
    },
    "magnitude": {"dB": math.nan, **dict.fromkeys(("linear", "lin", "abs", "ohm", "ohms", "Ω"), 1.0)},
    "phase": {
        **dict.fromkeys(("deg", "degree", "degrees", "°"), math.pi / 180),
        **dict.fromkeys(("rad", "radians"), 1.0),
    },
}
_EXAMPLES = {"frequency": '"Hz" or "rad/s"', "magnitude": '"dB" or "linear"', "phase": '"deg" or "rad"'}

#: The words by which a header names each column.
_WORDS = {
    "frequency": {"frequency", "freq", "f", "omega"},
    "real": {"real", "re", "zreal"},
    "imag": {"imag", "imaginary", "im", "zimag"},
    "magnitude": {"magnitude", "mag", "gain", "amplitude"},
    "phase": {"phase", "angle"},
}


@dataclass(frozen=True)
class Columns:
    """Which columns hold a response, and in which units; `read_frequency` describes each field."""

    frequency: Key | None = None
    real: Key | None = None
    imag: Key | None = None
    magnitude: Key | None = None
    phase: Key | None = None
    std: Key | None = None
    frequency_unit: str | None = None
    magnitude_unit: str | None = None
    phase_unit: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Columns:
        refuse_unknown(given, [one.name for one in fields(cls)])
        return cls(**given)

    def arguments(self, table: Table) -> dict[str, Any]:
        """`omega`, `response` and `std` for `FrequencyData`."""
        cartesian, polar = ((a, b) != (None, None) for a, b in ((self.real, self.imag), (self.magnitude, self.phase)))
        if cartesian and polar:
            raise OptionError("Name the real and imag columns, or the magnitude and phase columns, and not both.")
        if polar or not (cartesian or _named(table, "real")):
            size, factor = self._column(table, "magnitude")
            if not math.isnan(factor) and (size < 0).any():
                raise table.error(int(np.argmax(size < 0)), "the magnitude is negative. Is it in decibels?")
            size = 10 ** (size / 20) if math.isnan(factor) else size
            response = size * np.exp(1j * np.multiply(*self._column(table, "phase")))
        else:
            response = np.multiply(*self._column(table, "real")) + 1j * np.multiply(*self._column(table, "imag"))
        omega = np.multiply(*self._column(table, "frequency"))
        if not np.isfinite(omega).all():
            raise table.error(int(np.argmin(np.isfinite(omega))), "the frequency is missing. Delete the row.")
        return {
            "omega": omega,
            "response": response,
            "std": None if self.std is None else self._column(table, "std")[0],
        }

    def _column(self, table: Table, role: str) -> tuple[np.ndarray, float]:
        """A column's numbers, and the factor of its unit."""
        key = getattr(self, role)
        found = _named(table, role) if key is None else [key]
        if len(found) != 1:
            raise DataError(
                f"{table.source}: name the {role} column with {role}=. A response needs frequency, and either real "
                f"and imag or magnitude and phase. {table.contents()}"
            )
        names, ((position, *_),) = table.find(found)
        label = names[position]
        values = to_numbers(table, position, label or f"column {position}")
        # Impedance analysers write −Im(Z) and −Phase.
        values = -values if label.startswith(("-", "−")) else values
        if role not in _UNITS:
            return values, 1.0
        given, stated = getattr(self, f"{role}_unit"), _factors(role, label)
        factors = stated if given is None else _factors(role, str(given))
        if given is not None and len(factors) != 1:
            raise OptionError(f"{role}_unit={given!r} is not a unit. Use one of {', '.join(_UNITS[role])}.")
        if len(factors) != 1:
            raise DataError(
                f"{table.source} does not state the unit of its {role}. Give {role}_unit= as {_EXAMPLES[role]}."
            )
        if len(stated) == 1 and not np.array_equal(stated, factors, equal_nan=True):
            raise OptionError(
                f"{role}_unit={given!r} contradicts the header {label!r}. Leave it out, or mend the header."
            )
        return values, factors[0]


def _words(label: str) -> list[str]:
    return re.findall(r"rad/s(?:ec)?|°|[^\W\d_]+", label)


def _named(table: Table, role: str) -> list[str]:
    """The names in the likeliest header that has any with one of a role's words."""
    each = ([name for name in names if _WORDS[role] & set(_words(name.lower()))] for names in table.headers)
    return next(filter(None, each), [])


def _factors(role: str, label: str) -> list[float]:
    """Of the units that `label` spells. Case is forgiven, except where it tells millihertz from megahertz."""
    units = _UNITS[role]
    loose = {name.lower(): factor for name, factor in units.items() if name.lower() != "mhz"}
    found = (units.get(word, loose.get(word.lower())) for word in _words(label))
    return list({one for one in found if one is not None})
