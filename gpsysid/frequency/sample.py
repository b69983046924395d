"""The public `sample`, apart from `fit` so that a fit does not wait for the sampler's imports."""

from collections.abc import Callable, Mapping
from typing import Any

from gpsysid.frequency.dispatch import either
from gpsysid.sampling.sample import sample as sample_in_time


def _sample_by_frequency(data: Any, options: Mapping[str, Any]) -> Any:
    from gpsysid.frequency.fit import sample_by_frequency  # sampling in time need not wait for it

    return sample_by_frequency(data, options)


sample: Callable[..., Any] = either(sample_in_time, _sample_by_frequency)
