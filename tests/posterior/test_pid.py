import control
import numpy as np
import pytest
from posterior.hand_built import arx, integrating, measured_steps, step_of
from scipy import optimize, signal

from gpsysid.errors import DataError, OptionError
from gpsysid.posterior.posterior import Posterior

LAG = np.exp(-0.05)


def sensitivity(b, a, controller):
    around = np.convolve(a, controller.den[0][0])
    closed = np.polynomial.polynomial.polyadd(around, np.convolve(b, controller.num[0][0]))
    peak = np.abs(signal.freqz(around, closed, np.geomspace(1e-3, np.pi, 1500))[1]).max()
    return peak if np.abs(np.roots(closed)).max() < 1 else np.inf


@pytest.mark.parametrize("integrators", [0, 1])
def test_no_pi_controller_within_the_limit_rejects_a_load_better(integrators):
    b, a = np.r_[np.zeros(6), -2 * (1 - LAG)], np.poly([LAG] + [1] * integrators)
    found = Posterior(integrating(arx([-LAG], b[-1:], delay=6, spread=0.0), integrators)).tune_pid(1.6)
    assert found.gain < 0 and found.derivative_time == 0
    assert sensitivity(b, a, found.to_control()) == pytest.approx(1.597, abs=0.003)

    def excess(integral, gain):
        tustin = control.tf([gain + integral / 4, integral / 4 - gain], [1, -1], 0.5)
        return min(sensitivity(b, a, tustin), 10) - 1.6

    own = found.gain / found.integral_time
    for gain in found.gain * np.array([0.7, 0.9, 1.1]):
        assert optimize.brentq(excess, 0.05 * own, 3 * own, (gain,), rtol=1e-3) / own < 1.01


def test_the_limit_holds_for_95_per_cent_of_the_posterior():
    post = Posterior(measured_steps(step_of([2], [24, 11, 1], 3.0, 120), noise=2e-3))
    pi, pid = post.tune_pid(1.4), post.tune_pid(1.4, "pid")
    assert pid.gain / pid.integral_time > 1.3 * pi.gain / pi.integral_time
    assert pid.integral_time >= 2.999 * pid.derivative_time > 0
    for controller in (pi, pid.to_control(), pid.to_control(continuous=True)):
        assert 0.95 <= np.mean(post.margins(controller).sensitivity.draws <= 1.4) < 0.975
    s = 0.3j
    shape = 1 + 1 / (pid.integral_time * s) + pid.derivative_time * s / (1 + pid.filter_time * s)
    assert pid.to_control(continuous=True)(s) == pytest.approx(pid.gain * shape)


def test_an_unstable_plant_and_a_double_integrator_are_stabilised():
    unstable = Posterior(arx([-1.02], [0.1], spread=1e-4))
    assert 1.5 < sensitivity([0, 0.1], [1, -1.02], unstable.tune_pid().to_control()) < 1.6
    mass = Posterior(integrating(arx([], [0.01, 0.01], spread=1e-5), 2))
    assert 1.5 < sensitivity([0, 0.01, 0.01], [1, -2, 1], mass.tune_pid(kind="pid").to_control()) < 1.6
    with pytest.raises(OptionError, match='kind="pid"'):
        mass.tune_pid()


def test_derivative_action_never_costs_load_rejection():
    post = Posterior(arx([-0.8], [1.0], spread=1e-3))
    pi, pid = post.tune_pid(), post.tune_pid(kind="pid")
    assert pid.gain / pid.integral_time > 0.99 * pi.gain / pi.integral_time


def test_what_cannot_be_tuned_is_refused():
    post = Posterior(arx([], [0.01], spread=0.01))
    with pytest.raises(DataError, match="sign"):
        post.tune_pid()
    with pytest.raises(OptionError, match="nothing limits the gain"):
        Posterior(arx([-0.5], [1.0], delay=0)).tune_pid()
    for options in ({"max_sensitivity": 1.0}, {"max_sensitivity": np.nan}, {"kind": "pd"}):
        with pytest.raises(OptionError, match=next(iter(options))):
            post.tune_pid(**options)
