"""The result of `fit_many`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid.arguments import whole_number
from gpsysid.errors import DataError, UnstableError
from gpsysid.estimate import Estimate
from gpsysid.many.delayed import DRAWS
from gpsysid.many.maps import Mapped
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.posterior import Posterior
from gpsysid.posterior.responses import TimeResponse
from gpsysid.posterior.spread import Quantity

if TYPE_CHECKING:
    import pandas as pd


class Curves:
    """Every record's impulse response, in lags: `mean` and `std` are (time, records, ...), NaN for a failed record."""

    def __init__(self, fits: Fits, length: int | None) -> None:
        self._fits, self._length = fits, length

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """The lags, which start at the earliest of any record; and the means and deviations."""
        found = {}
        for index, post in enumerate(self._fits):
            if post is not None:
                response = post.impulse(self._length)
                found[index] = round(response.time[0] / post.dt), np.array([response.mean, response.std])
        first = min(start for start, _ in found.values())
        length = self._length or max(start + values.shape[1] for start, values in found.values()) - first
        table = np.full((2, length, len(self._fits), *next(iter(found.values()))[1].shape[2:]), np.nan)
        for index, (start, values) in found.items():
            part = values[:, : max(length - start + first, 0)]
            table[:, :, index] = 0.0
            table[:, start - first : start - first + part.shape[1], index] = part
        return first + np.arange(length), table

    @property
    def lags(self) -> np.ndarray:
        """(time,)."""
        return self._table[0]

    @property
    def mean(self) -> np.ndarray:
        """Of the coefficients."""
        return self._table[1][0]

    @property
    def std(self) -> np.ndarray:
        """Of the coefficients."""
        return self._table[1][1]

    def peak(self) -> Quantity:
        """Each record's g of largest magnitude, as a coefficient: in perfusion, the flow times dt."""
        return self._fits._stacked("peak", lambda post: post.impulse(self._length).peak())

    def time_to_peak(self) -> Quantity:
        """When each record's g has its `peak`, in the data's time unit: in perfusion, Tmax."""
        return self._fits._stacked("time to peak", lambda post: _time_to_peak(post.impulse(self._length)))


def _time_to_peak(response: TimeResponse) -> Quantity:
    def draws() -> np.ndarray:
        return response.time[np.abs(response.spread.some(DRAWS)).argmax(axis=1)]

    return Quantity("time to peak", response.time[np.abs(response.spread.mean).argmax(axis=0)], draws)


class Fits(Sequence):
    """A `Posterior` for each record, in order; None for a record that could not be fitted.

    A posterior from a shared input is built each time it is asked for, so that ten thousand covariances are never
    held at once.

    Attributes:
        failures: The index of each failed record, and its error.
    """

    def __init__(self, sources: Sequence[Estimate | Callable[[], Estimate] | Exception]) -> None:
        self._sources = sources
        self.failures = {index: one for index, one in enumerate(sources) if isinstance(one, Exception)}

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Fits(self._sources[index])
        source = self._sources[index]
        return None if isinstance(source, Exception) else Posterior(source() if callable(source) else source)

    def __repr__(self) -> str:
        return f"Fits({len(self)} records, {len(self.failures)} failed)"

    @cached_property
    def _table(self) -> list[dict[str, float]]:
        return [{} if post is None else post.hyperparameters | {"log_evidence": post.log_evidence} for post in self]

    @property
    def log_evidence(self) -> np.ndarray:
        """(records,), NaN for a failed one."""
        return np.array([row.get("log_evidence", np.nan) for row in self._table])

    def to_frame(self) -> pd.DataFrame:
        """A row for each record: its hyperparameters and its log evidence."""
        import pandas as pd

        return pd.DataFrame(self._table)

    def impulse(self, length: int | None = None) -> Curves:
        """The first `length` coefficients of every record's impulse response; by default all of them."""
        self._require_any()
        return Curves(self, None if length is None else whole_number(length, "length"))

    def gain(self) -> Quantity:
        """Each record's steady-state gain, (records, ...), with `.interval()`: in perfusion, the volume."""
        return self._stacked("gain", Posterior.gain)

    def dead_time(self) -> Quantity:
        """Each record's dead time, like `gain()`."""
        return self._stacked("dead time", Posterior.dead_time)

    def _require_any(self) -> None:
        if len(self.failures) == len(self):
            raise DataError("No record could be fitted. See .failures for the causes.")

    def _stacked(self, name: str, ask: Callable[[Posterior], Quantity]) -> Quantity:
        """One quantity of all the records; NaN for one that failed, or that has none since it is unstable."""
        self._require_any()
        found, gaussian = {}, name == "gain"
        for index, source in enumerate(self._sources):
            if isinstance(source, Mapped):
                draws, gaussian = source.quantity(name), False
                found[index] = draws.mean(), draws.std(), draws
            elif (post := self[index]) is not None:
                with suppress(UnstableError):
                    one = ask(post)
                    found[index] = one.mean, one.std, one.draws[np.arange(DRAWS) * len(one.draws) // DRAWS]
                    gaussian = gaussian and Ensemble(post.estimate).gaussian
        shape = (len(self), *np.shape(next(iter(found.values()), [0.0])[0]))
        mean, std, table = np.full(shape, np.nan), np.full(shape, np.nan), np.full((DRAWS, *shape), np.nan)
        for index, values in found.items():
            mean[index], std[index], table[:, index] = values
        return Quantity(name, mean, lambda: table, std=std, gaussian=gaussian)
