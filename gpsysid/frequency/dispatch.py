"""The public `fit` and `sample`. Frequency data and `band=` are fitted by frequency, and all else in time."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from gpsysid.fitting.fit import fit as fit_in_time
from gpsysid.frequency.data import FrequencyData

_BY_FREQUENCY = """

By frequency:
    `data` may also be a `FrequencyData`, or a list that holds some beside time records. `band=(low, high)`, in radians
    per time unit, fits only those frequencies of any data. The result is then a `FrequencyPosterior`.
"""


def either(in_time: Callable[..., Any], by_frequency: Callable[[Any, Mapping[str, Any]], Any]) -> Callable[..., Any]:
    """`in_time`, except for the calls that are `by_frequency`'s. A call of the wrong form is the former's to refuse."""

    @wraps(in_time, assigned=("__name__", "__qualname__"))
    def dispatch(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *([options.pop("data")] if "data" in options else [])]
        band = options.pop("band", None)
        each = given[0] if given and isinstance(given[0], list | tuple) else given
        if len(given) == 1 and (band is not None or any(isinstance(one, FrequencyData) for one in each)):
            return by_frequency(given[0], options | {"band": band})
        return in_time(*given, **options)

    dispatch.__doc__ = (inspect.getdoc(in_time) or "") + _BY_FREQUENCY
    dispatch.__module__ = "gpsysid"  # where pickle finds it
    return dispatch


def _fit_by_frequency(data: Any, options: Mapping[str, Any]) -> Any:
    from gpsysid.frequency.fit import fit_by_frequency  # a fit in time need not wait for it

    return fit_by_frequency(data, options)


fit: Callable[..., Any] = either(fit_in_time, _fit_by_frequency)  # type: ignore[has-type]
