import control
import numpy as np
import pytest
from posterior.hand_built import arx, integrating, measured_steps, step_of

from gpsysid.errors import DataError, GpsysidWarning, OptionError, UnstableError
from gpsysid.posterior.posterior import Posterior


def assert_near(model, most, **true):
    for name, value in true.items():
        found = getattr(model, name)
        assert abs(found.mean - value) < 3.5 * found.std < 3.5 * most * abs(value), name


@pytest.mark.parametrize("dead_time", [2.0, 2.3])
def test_a_first_order_plant_is_found_between_the_samples(dead_time):
    model = Posterior(measured_steps(step_of([-2], [10, 1], dead_time))).process_model()
    assert (model.kind, model.within_uncertainty) == ("fopdt", True) and model.misfit < 0.02
    assert_near(model, 0.01, gain=-2, time_constant=10, dead_time=dead_time)
    s = 1j * np.array([0.05, 1.0])
    np.testing.assert_allclose(model.to_control()(s), -2 * np.exp(-dead_time * s) / (10 * s + 1), rtol=0.03)
    assert model.to_control(pade=0).poles() == pytest.approx([-1 / model.time_constant.mean])


@pytest.mark.parametrize(
    ("denominator", "true"),
    [
        ([24, 11, 1], {"time_constant": 8, "second_time_constant": 3}),
        ([4, 1.2, 1], {"natural_frequency": 0.5, "damping": 0.3, "time_constant": 1 / 0.15}),
        ([1, 0.1, 1], {"natural_frequency": 1.0, "damping": 0.05}),
    ],
)
def test_second_order_plants_are_found_at_any_damping(denominator, true):
    model = Posterior(measured_steps(step_of([3], denominator, 4.2, 300))).process_model()
    assert model.kind == "sopdt" and "damping" in str(model)
    assert_near(model, 0.03, gain=3, dead_time=4.2, **true)
    time = np.linspace(0, 60, 200)
    np.testing.assert_allclose(
        control.step_response(model.to_control(pade=12), time).outputs, model.step(time), atol=0.02
    )


def test_the_errors_are_as_large_as_the_intervals_say_and_as_small_as_the_data_allows():
    true, step = np.array([2, 10, 2.3]), lambda x: step_of([x[0]], [x[1], 1], x[2], 100)
    errors, deviations = [], []
    for seed in range(30):
        model = Posterior(measured_steps(step(true), seed=seed)).process_model("fopdt")
        found = model.gain, model.time_constant, model.dead_time
        errors.append([one.mean for one in found] - true)
        deviations.append([one.std for one in found])
    slopes = np.diff([step(true + nudge) - step(true) for nudge in 1e-5 * np.eye(3)]) / 1e-5
    cramer_rao = 1e-3 * np.sqrt(np.linalg.inv(slopes @ slopes.T).diagonal())
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(np.divide(errors, deviations)), axis=0)), 1, atol=0.35)
    np.testing.assert_allclose(np.mean(deviations, axis=0) / cramer_rao, 1.1, atol=0.15)


@pytest.mark.parametrize("count", [1, 2])
def test_an_integrator_has_a_slope_a_lag_and_a_dead_time(count):
    t = (np.arange(80) * 0.5 - 1.7).clip(0)
    ramp = t - 3 * (1 - np.exp(-t / 3))
    step = 0.2 * (ramp if count == 1 else t**2 / 2 - 3 * ramp)
    post = Posterior(integrating(measured_steps(np.diff(step, count, prepend=[0] * count), noise=1e-4), count))
    model = post.process_model()
    assert model.kind == "integrating" and np.sum(model.to_control().poles() == 0) == count
    assert_near(model, 0.05, gain=0.2, time_constant=3, dead_time=1.7)
    with pytest.raises(OptionError, match="integrates"):
        post.process_model("fopdt")


def test_a_form_that_does_not_fit_says_so_and_still_has_the_gain():
    lags = np.poly(-1 / np.array([3.0, 3.5, 4, 4.5]))
    model = Posterior(measured_steps(step_of(2 * lags[-1:], lags), noise=1e-5)).process_model()
    assert (model.kind, model.within_uncertainty) == ("sopdt", False) and 0.005 < model.misfit < 0.05
    assert model.gain.mean == pytest.approx(2, rel=0.01)
    with pytest.warns(GpsysidWarning, match="misses the step response"):
        assert Posterior(measured_steps(step_of([1], [1, 0.1, 1]))).process_model("fopdt").misfit > 0.4


@pytest.mark.parametrize(
    ("step", "tolerance"),
    [
        (step_of([-6, 1], [24, 11, 1], 5.0), 0.1),  # an inverse response
        (step_of([8, 1], [6, 5, 1], 5.0), 0.1),  # an overshoot
        (step_of([1], np.poly([-1, -0.8, -0.6]) / 0.48, 5.0), 0.3),  # a smooth start
        (np.cumsum(np.r_[np.zeros(11), 1, -0.5, 0.8, 0.1, np.zeros(10)]), 0.05),
        (np.arange(30) > 10, 0.05),  # a pure delay
    ],
)
def test_dead_time_needs_no_form_that_fits(step, tolerance):
    assert Posterior(measured_steps(step, noise=1e-4)).dead_time().mean == pytest.approx(5, abs=tolerance)


def test_dead_time_of_feedthrough_and_of_a_response_that_comes_early():
    g = 0.8 ** np.arange(40)
    assert [Posterior(arx([], g, delay=lag, spread=1e-4)).dead_time().mean for lag in (6, 1, 0, -3)] == pytest.approx(
        [2.5, 0, 0, -2], abs=0.01
    )


def test_each_channel_has_its_own_answers():
    gains, delays = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[1.0, 3.0], [7.0, 3.0]])
    steps = [[step_of([gains[y, u]], [8 + y + 2 * u, 1], delays[y, u]) for u in range(2)] for y in range(2)]
    post = Posterior(measured_steps(np.transpose(steps, (2, 0, 1))))
    np.testing.assert_allclose(post.dead_time().mean, delays, atol=0.02)
    assert post.dead_time().interval()[0].shape == (2, 2)
    assert_near(post.process_model(input="u1", output=1), 0.01, gain=6.6, time_constant=9)
    relative, own = post.relative_gain(), 1 / (1 - gains[0, 1] * gains[1, 0] / gains[0, 0] / gains[1, 1])
    assert (np.abs(relative.mean - [[own, 1 - own], [1 - own, own]]) < 3.5 * relative.std).all()
    np.testing.assert_allclose(relative.draws.sum(axis=1), 1)
    np.testing.assert_allclose(Posterior(integrating(post.estimate)).relative_gain().mean, relative.mean)
    table = post.step_coefficients(4, dt=2.0)
    assert table.index.tolist() == [2, 4, 6, 8]
    np.testing.assert_allclose(table["y2", "u1"], steps[1][0][4:17:4], atol=0.02)
    with pytest.raises(OptionError, match="multiple"):
        post.step_coefficients(dt=0.7)


def test_step_coefficients_end_once_they_have_settled():
    table = Posterior(arx([], 0.5 ** np.arange(1, 60))).step_coefficients()
    np.testing.assert_allclose(table["y1", "u1"], 1 - 0.5 ** np.arange(1, 11))


def test_what_has_no_process_model_is_refused():
    silent = Posterior(arx([], [0.001, -0.001]))
    assert np.isnan(silent.dead_time().mean) and np.isnan(silent.dead_time().interval()).all()
    with pytest.raises(DataError, match="cannot be told from zero"):
        silent.process_model()
    with pytest.raises(UnstableError, match="no process model"):
        Posterior(arx([-1.1], [1.0])).process_model()
    with pytest.raises(OptionError, match="Did you mean 'fopdt'"):
        silent.process_model("fopd")
