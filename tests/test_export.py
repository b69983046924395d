import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from posterior.hand_built import arx, equation, estimate, integrating, measured_steps, random_estimate, step_of
from scipy import signal

from gpsysid.errors import GpsysidWarning, OptionError, UnstableError, UnstableWarning
from gpsysid.estimate import Term
from gpsysid.posterior.posterior import Posterior

KINDS = st.sampled_from(["f", "a", "fn", "aa", "af"])


def resonant_fir(lags=120, delay=1, spread=1e-3, noise=0.0):
    g = signal.lfilter([1.0, 0.5], [1, -1.5, 0.7], np.eye(1, lags)[0])
    return Posterior(arx([], g + noise * np.random.default_rng(0).standard_normal(lags), delay=delay, spread=spread))


@given(st.integers(0, 999), KINDS, st.integers(1, 2), st.sampled_from([None, 50]))
def test_a_round_trip_reproduces_the_simulation(seed, kinds, inputs, order):
    post = Posterior(random_estimate(seed, kinds, inputs))
    u = np.random.default_rng(seed).standard_normal((40, inputs))
    expected = (post.simulate(u).mean - post.offset).reshape(40, -1)
    tolerance = 1e-10 if order is None else 1e-5
    plant = post.to_control(order)
    np.testing.assert_allclose(control.forced_response(plant, U=u.T, squeeze=False).outputs.T, expected, atol=tolerance)
    np.testing.assert_allclose(signal.dlsim(post.to_scipy(order), u)[1], expected, atol=tolerance)
    assert (plant.dt, plant.input_labels, plant.output_labels) == (0.5, list(post.inputs), list(post.outputs))


def test_names_with_dots_stay_distinct():
    model = random_estimate(0, "f", 2)
    post = Posterior(estimate(model.equations, inputs=("a.b", "a_b")))
    assert post.to_control().input_labels == ["a_b_", "a_b"]
    assert post.to_scipy().input_labels == ["a.b", "a_b"]


@pytest.mark.parametrize("lags", [120, 700])
def test_auto_finds_the_order_under_the_noise_and_keeps_the_delay(lags):
    post = resonant_fir(lags, delay=6, spread=2e-3, noise=1e-3)
    plant = post.to_control("auto")
    assert (plant.reduction.order, plant.reduction.delay_states, plant.nstates) == (2, 5, 7)
    np.testing.assert_allclose(
        np.sort_complex(plant.poles())[-2:], np.sort_complex(np.roots([1, -1.5, 0.7])), atol=2e-3
    )
    g = 0.5 * control.impulse_response(plant, 0.5 * np.arange(2 * lags)).outputs
    exact = post.impulse(2 * lags).mean
    assert not g[:6].any()
    assert plant.reduction.impulse_error == pytest.approx(np.linalg.norm(g - exact) / np.linalg.norm(exact), rel=1e-3)
    assert plant.reduction.gain.item() == pytest.approx(plant.dcgain())
    assert post.to_control(9, keep_delay=False).nstates == 9


@pytest.mark.filterwarnings("ignore::gpsysid.errors.GpsysidWarning")
@given(st.integers(0, 999), KINDS, st.integers(1, 4))
def test_reduced_models_are_stable_and_keep_feedthrough(seed, kinds, order):
    post = Posterior(random_estimate(seed, kinds, 2))
    plant = post.to_scipy(order)
    assert np.abs(np.linalg.eigvals(plant.A)).max() < 1
    np.testing.assert_allclose(plant.D, post.impulse().mean[0], atol=1e-12)


def test_hankel_values_are_those_of_the_hankel_matrix():
    post = Posterior(arx([-1.5, 0.7, -0.05], [1.0, 0.5, -0.3, 0.2]))
    g = post.impulse(801).mean
    values = np.linalg.svd(g[1 + np.add.outer(np.arange(400), np.arange(400))], compute_uv=False)
    np.testing.assert_allclose(post.to_scipy(3).reduction.hankel_values, values[:4] / values[0], rtol=1e-6)


def test_reduction_does_not_depend_on_units():
    def reduced(unit):
        k = np.arange(60)
        terms = [Term("input", 0, 1, 60)]
        first = equation(terms, np.r_[0.8**k, 0], 1e-3 * np.eye(61))
        second = equation(terms, unit * np.r_[(-0.6) ** k, 0], unit * 1e-3 * np.eye(61), noise_variance=0.01 * unit**2)
        return Posterior(estimate([first, second])).to_control("auto")

    assert reduced(1e-9).nstates == 2
    np.testing.assert_allclose(reduced(1e-9).dcgain() / [[1], [1e-9]], reduced(1.0).dcgain())


def test_a_heavy_loss_is_warned_of():
    with pytest.warns(GpsysidWarning, match="more than the posterior's uncertainty"):
        resonant_fir().to_control(1)


def test_draws_export_as_the_draws_that_draw_gives():
    post = resonant_fir(40, spread=0.01)
    for plant, g in zip(post.to_scipy(draws=3, seed=4), post.draw(3, seed=4), strict=True):
        np.testing.assert_allclose(signal.dimpulse(plant, n=41)[1][0][:, 0], g, atol=1e-12)
    reduced = post.to_control(2, draws=3, seed=4)
    assert [plant.nstates for plant in reduced] == [2, 2, 2]
    assert len({float(plant.dcgain()) for plant in reduced}) == 3


def test_what_cannot_be_exported_is_refused():
    unstable = Posterior(arx([-1.1], [1.0]))
    with pytest.warns(UnstableWarning):
        assert unstable.to_control().poles() == pytest.approx([1.1])
    with pytest.raises(UnstableError):
        unstable.to_control(1)
    with pytest.raises(OptionError, match="not causal"):
        resonant_fir(delay=-2).to_scipy()
    for order in (0, 2.5, "best", True):
        with pytest.raises(OptionError, match="order"):
            resonant_fir().to_scipy(order)


@pytest.mark.parametrize(("dead_time", "states"), [(5.0, 10), (5.2, 11)])
def test_first_order_keeps_a_dead_time_that_the_posterior_only_nearly_has(dead_time, states):
    plant = Posterior(measured_steps(step_of([2], [10, 1], dead_time), noise=2e-4)).to_control(1)
    assert -0.5 / np.log(np.abs(plant.poles()).max()) == pytest.approx(10, rel=0.01)
    assert (plant.reduction.delay_states, plant.reduction.within_uncertainty) == (states, True)


def test_auto_keeps_a_weak_mode_that_is_known_and_drops_a_strong_one_that_is_not():
    k = np.arange(400)
    slow, weak, unknown = (size * 0.97**k * np.sin(angle * k) for size, angle in ((1, 0.2), (0.003, 1.0), (0.5, 2.6)))
    waves = [0.97**k * wave(angle * k) for angle in np.linspace(2.5, 2.7, 9) for wave in (np.sin, np.cos)]
    # Differences have no power near 0, and a notch at 1.0 takes away the rest: the doubt is at 2.6 alone.
    doubt = signal.lfilter(np.poly([1, np.exp(1j), np.exp(-1j)]).real / 10, 1, waves).T
    mean = np.append(slow + weak + signal.lfilter(np.poly([1, np.exp(1j), np.exp(-1j)]).real / 10, 1, unknown), 0)
    root = np.hstack([np.vstack([doubt, np.zeros(18)]), 1e-4 * np.eye(401)])
    plant = Posterior(estimate([equation([Term("input", 0, 0, 400)], mean, root)])).to_control("auto")
    assert plant.reduction.within_uncertainty
    np.testing.assert_allclose(np.sort(np.abs(np.angle(plant.poles()))), [0.2, 0.2, 1.0, 1.0], atol=0.02)


@pytest.mark.parametrize("count", [1, 2])
def test_integrators_survive_reduction_in_either_time_base(count):
    post = Posterior(integrating(measured_steps(step_of([0.1], [3, 1], 2.0, 80), noise=1e-6), count))
    step, plant = post.step(150), post.to_control("auto")
    assert (plant.reduction.order, plant.reduction.dead_time) == (1 + count, 2.0)
    assert plant.reduction.gain.item() == pytest.approx(post.slope().mean, rel=1e-3)
    for system in (plant, post.to_control(continuous=True)):
        found = control.step_response(system, step.time).outputs
        np.testing.assert_allclose(found, step.mean, atol=1e-3 * step.mean.max())


def test_continuous_time_gives_back_the_plant_that_was_sampled():
    steps = np.stack([step_of([1, 2], [4, 1.2, 1], 1.5), step_of([-1], [4, 1.2, 1])], axis=1)[:, None]
    post = Posterior(measured_steps(steps, noise=1e-5))
    bare, whole = post.to_control(continuous=True, pade=0), post.to_scipy(continuous=True)
    np.testing.assert_allclose(np.sort_complex(bare.poles()), np.sort_complex(np.roots([4, 1.2, 1])), atol=1e-3)
    np.testing.assert_allclose(bare.reduction.dead_time, [1.5, 0.0])
    assert bare.isctime(strict=True) and whole.dt is None
    s = 1j * np.array([0.1, 0.5, 2.0])
    true = np.array([(s + 2) * np.exp(-1.5 * s), -np.ones(3)]) / (4 * s**2 + 1.2 * s + 1)
    np.testing.assert_allclose(control.ss(whole.A, whole.B, whole.C, whole.D)(s)[0], true, atol=2e-3)


def test_a_pole_with_no_continuous_counterpart_is_reported_as_a_loss():
    with pytest.warns(GpsysidWarning, match="more than the posterior's uncertainty"):
        plant = Posterior(arx([0.8], [1.0], spread=1e-3)).to_control(1, continuous=True)
    assert np.isfinite(plant.A).all() and plant.poles().real.max() < 0
