"""The public `sample`, apart from `fit` so that a fit does not wait for the sampler's imports."""

from gpsysid.frequency.dispatch import either
from gpsysid.frequency.fit import sample_by_frequency
from gpsysid.sampling.sample import sample as sample_in_time

sample = either(sample_in_time, sample_by_frequency)
