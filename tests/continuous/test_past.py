import numpy as np
import pytest
from scipy import signal

import gpsysid as gs

T = np.arange(60.0)
PLAIN = {"delay": 0, "noise": "white", "average": False}


def lag(change, seed):
    """Of gain 1 and time constant 4, under a held input."""
    pole = np.exp(-1 / 4)
    return signal.lfilter([0, 1 - pole], [1, -pole], change) + 0.03 * np.random.default_rng(seed).normal(size=len(T))


@pytest.mark.filterwarnings("ignore::gpsysid.errors.SamplerWarning")
def test_a_running_plant_has_its_gain_by_default():
    u = 50 + np.repeat([0, 1, -1, 1, 0, -1], 10)
    y = 50 + lag(u - 50, 0)
    fitted = gs.fit_continuous(T, y, input=(T, u))
    sampled = gs.sample_continuous(T, y, input=(T, u), chains=1, draws=10, warmup=15, seed=0, **PLAIN)
    for gain in fitted.gain(), sampled.gain():
        assert abs(gain.mean - 1) < 2 * gain.std < 0.2


@pytest.mark.parametrize("seed", range(4))
def test_a_past_that_the_data_cannot_tell_stays_zero(seed):
    u = np.repeat([1e-3, 1, -1, 1, 0, -1], 10)
    post = gs.fit_continuous(T, lag(u, seed), input=(T, u), **PLAIN)
    assert post.simulate([4.0], input=lambda t: 1.0).mean[0] == pytest.approx(1 - np.exp(-1), abs=0.05)
