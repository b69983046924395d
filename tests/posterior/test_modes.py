import numpy as np
import pytest
from posterior.hand_built import arx, measured_steps, step_of

from gpsysid.posterior.posterior import Posterior

OMEGA, DAMPING = np.array([0.2, 0.7, 1.6]), np.array([0.004, 0.01, 0.03])


def ringing(sizes, lags=500, omega=OMEGA):
    """A step response that is cut off while its first mode still rings."""
    k = np.arange(lags)[:, None]
    return (np.exp(-DAMPING * omega * k) * np.sin(omega * np.sqrt(1 - DAMPING**2) * k)).cumsum(axis=0) @ sizes


def test_every_mode_is_found_with_intervals_of_the_right_width():
    scores = []
    for seed in range(8):
        table = Posterior(measured_steps(ringing([1, -0.1, 0.3]), noise=0.02, seed=seed)).modes()
        assert len(table) == 3 and (table.probability > 0.99).all()
        for name, true in (("frequency", OMEGA / np.pi), ("damping", DAMPING)):  # dt is 0.5
            scores += list(3.92 * (table[name] - true) / (table[f"{name}_upper"] - table[f"{name}_lower"]))
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=0.3)


def test_channels_share_their_modes_whatever_their_units_and_dead_times():
    first, second = ringing([1, 0, 0.3]), 1e-2 * np.r_[np.zeros(25), ringing([0, 1, 0.3], 475)]
    table = Posterior(measured_steps(np.stack([first, second], axis=1)[..., None], noise=1e-4)).modes()
    np.testing.assert_allclose(table[["frequency", "damping"]].T, [OMEGA / np.pi, DAMPING], rtol=0.02)


def test_close_modes_are_told_apart():
    omega = np.array([0.7, 0.73, 0.8])
    table = Posterior(measured_steps(ringing([1, 1, 1], omega=omega), noise=0.01)).modes()
    np.testing.assert_allclose(table.frequency, omega / np.pi, rtol=2e-3)


def test_an_arx_model_has_the_modes_of_its_poles():
    s = 0.7 * (-0.02 + 1j * np.sqrt(1 - 0.02**2))
    a = np.poly([np.exp(s), np.exp(s.conjugate()), 0.9]).real
    table = Posterior(arx(a[1:], [1.0, 0.3], delay=7, spread=1e-4)).modes()
    np.testing.assert_allclose(table[["frequency", "damping"]], [[0.7 / np.pi, 0.02]], rtol=1e-4)


@pytest.mark.parametrize("step", [step_of([1], [10, 1], 3.3), step_of([1], [24, 11, 1], 8.0), np.zeros(200), [1, 1]])
def test_a_plant_that_does_not_ring_has_no_mode(step):
    tables = [Posterior(measured_steps(step, seed=seed)).modes() for seed in range(4)]
    assert [len(table) for table in tables] == [0] * 4
    assert {"frequency_lower", "damping_upper", "probability"} < set(tables[0].columns)
