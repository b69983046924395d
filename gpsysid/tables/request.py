"""`Request`: which signals to take from the tables, and how to read their times."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from gpsysid.arguments import checked_dt
from gpsysid.errors import LimitError, OptionError
from gpsysid.limits import MAX_COEFFICIENTS
from gpsysid.tables.table import Key, Keys, as_keys

ROLES = ("inputs", "outputs", "setpoint", "regressors")


@dataclass(frozen=True)
class Request:
    """The arguments that `read`, `read_log`, `Data.from_frame` and the commands share. `read` describes them."""

    inputs: Keys = None
    outputs: Keys = None
    setpoint: Keys = None
    regressors: Keys = None
    time: Key | None = None
    dt: float | None = None
    timezone: str | None = None
    value: Key | None = None

    def __post_init__(self) -> None:
        if (count := sum(role == "inputs" for role, _ in self.signals)) > MAX_COEFFICIENTS:
            raise LimitError(
                f"{count:,} inputs need more than the limit of {MAX_COEFFICIENTS:,} coefficients. Choose fewer."
            )
        if self.dt is not None:
            checked_dt(self.dt)
        if self.timezone is not None:
            try:
                ZoneInfo(str(self.timezone))
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise OptionError(
                    f"There is no time zone {self.timezone!r}. Give one such as Europe/Berlin, America/Chicago or UTC."
                ) from None

    @cached_property
    def signals(self) -> list[tuple[str, Key]]:
        """Each signal's role and key, in the order of `ROLES`."""
        return [(role, key) for role in ROLES for key in as_keys(getattr(self, role))]

    @property
    def keys(self) -> list[Key]:
        """The signals' keys."""
        return [key for _, key in self.signals]
