import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from posterior.hand_built import arx, integrating, random_estimate
from scipy import signal

from gpsysid.errors import OptionError
from gpsysid.posterior.posterior import Posterior

PLANT = Posterior(arx([-1.5, 0.7], [0.1, 0.05], delay=2, spread=0.002))
PI = control.tf([0.3, -0.25], [1, -1], 0.5)
CONTINUOUS = control.tf([0.2, 0.1], [1, 0])


@pytest.mark.filterwarnings("ignore:stability_margins")
@pytest.mark.parametrize(
    ("controller", "reference"),
    [
        (PI, PI),
        (control.ss(PI), PI),
        (([0.3, -0.25], [1, -1]), PI),
        (signal.dlti([0.3, -0.25], [1, -1], dt=0.5), PI),
        (CONTINUOUS, control.c2d(CONTINUOUS, 0.5, "tustin")),
        (signal.lti([0.2, 0.1], [1, 0]), control.c2d(CONTINUOUS, 0.5, "tustin")),
        (3.0, 3.0),
    ],
)
def test_margins_agree_with_python_control(controller, reference):
    loop = control.tf([0.1, 0.05], [1, -1.5, 0.7, 0], 0.5) * reference
    omega = np.geomspace(1e-3, 2 * np.pi, 3000)[:-1]
    expected = control.margin(control.frd(loop(np.exp(0.5j * omega)), omega, smooth=True))
    result = PLANT.margins(controller)
    found = result.gain.mean, result.phase.mean, result.phase_crossover, result.gain_crossover
    np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert result.stable_probability == (np.abs(control.feedback(loop).poles()).max() < 1)


def test_intervals_and_stability_of_an_uncertain_delay():
    result = Posterior(arx([], [0.9], spread=0.1)).margins()  # L = b/z is stable for |b| < 1
    np.testing.assert_allclose(result.gain.interval(), [1 / (0.9 + 0.196), 1 / (0.9 - 0.196)], rtol=0.03)
    assert result.stable_probability == pytest.approx(0.841, abs=0.03)
    assert result.phase.mean == np.inf
    assert "nan" not in str(result)


def test_one_loop_of_several_is_closed():
    post = Posterior(random_estimate(1, "aa", 2, earliest=1, spread=1e-6))
    edge = post.margins(0.01, input="u2", output=0).gain.mean * 0.01
    for factor, stable in ((0.98, True), (1.02, False)):
        assert (np.abs(control.feedback(post.to_control()[0, 1], factor * edge).poles()).max() < 1) == stable
        assert post.margins(factor * edge, input=1, output="y1").stable_probability == stable
    with pytest.raises(OptionError, match="output="):
        post.margins(1.0)


@pytest.mark.parametrize("controller", ["pid", 0.0, ([1, 0], [1]), control.tf([1], [1, -1], 0.1), control.rss(2, 2, 2)])
def test_bad_controllers_are_refused(controller):
    with pytest.raises(OptionError, match="controller"):
        PLANT.margins(controller)


def test_the_peak_sensitivity_and_the_delay_margin_are_those_of_the_loop():
    loop, omega = control.tf([0.1, 0.05], [1, -1.5, 0.7, 0], 0.5) * PI, np.linspace(1e-4, 2 * np.pi, 50_000)
    result = PLANT.margins(PI)
    assert result.sensitivity.mean == pytest.approx(np.abs(1 / (1 + loop(np.exp(0.5j * omega)))).max(), rel=1e-3)
    samples = int(result.delay.mean / 0.5)
    for delay, stable in ((samples, True), (samples + 1, False)):
        closed = control.feedback(loop * control.tf([1], np.eye(1, delay + 1)[0], 0.5))
        assert (np.abs(closed.poles()).max() < 1) == stable
    unstable = PLANT.margins(10 * PI)
    assert (unstable.sensitivity.mean, unstable.delay.mean, unstable.stable_probability) == (np.inf, 0, 0)


@given(st.integers(0, 999), st.integers(0, 2), st.booleans())
def test_stability_is_that_of_the_closed_loops_roots(seed, integrators, recursive):
    rng = np.random.default_rng(seed)
    a = np.poly(rng.uniform(-0.5, 1.15, 2 * (recursive and not integrators)))
    b = rng.uniform(-0.1, 0.5, rng.integers(1, 30)) * 10 ** rng.uniform(-3, 0)
    top, bottom = np.array([1, -rng.uniform(0.8, 1)]), np.array([1, -rng.choice([1, 0.3])])
    post = Posterior(integrating(arx(np.atleast_1d(a)[1:], b, spread=0.0), integrators))
    around = np.polymul(np.polymul(a, np.poly([1] * integrators)), bottom)
    roots = np.roots(np.polynomial.polynomial.polyadd(around, np.convolve(np.r_[0, b], top)))
    assert post.margins((top, bottom)).stable_probability == (np.abs(roots).max() < 1)


def test_a_sharp_resonance_sets_the_gain_margin():
    a = np.poly(0.9995 * np.exp([0.7j, -0.7j])).real
    edge = Posterior(arx(a[1:], [0.0, 1.0], spread=0.0)).margins(1e-4).gain.mean * 1e-4
    assert edge == pytest.approx(1 - a[2], rel=0.01)  # the closed loop's poles have the product a₂ + k
