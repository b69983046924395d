import dataclasses
import json
import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from reference import bolus
from scipy.integrate import simpson

from gpsysid.continuous.fit import fit_continuous
from gpsysid.continuous.sample import sample_continuous
from gpsysid.errors import DataError, OptionError, UnstableError

LAGS = np.linspace(0, 20, 41)


@pytest.fixture(scope="module")
def delayed(plant):
    return fit_continuous(plant.t, plant.output(plant.t, *plant.u, delay=2.0) + plant.noise, input=plant.u)


def test_step_gain_and_frequency_are_integrals_of_the_impulse_response(fitted):
    lags = np.linspace(0, 600, 24001)
    g = fitted.impulse(lags).mean
    assert fitted.step([10.0]).mean[0] == pytest.approx(simpson(g[:401], x=lags[:401]), rel=1e-6)
    assert fitted.gain().mean == pytest.approx(simpson(g, x=lags), rel=1e-5)
    assert fitted.frequency([0.7]).mean[0] == pytest.approx(simpson(g * np.exp(-0.7j * lags), x=lags), rel=1e-5)
    assert fitted.frequency([0.0]).std[0] == pytest.approx(fitted.gain().std) == fitted.step([1e9]).std[0]


def test_the_phase_unwraps_through_the_dead_time(delayed):
    omega = np.array([0.1, 8.0])
    np.testing.assert_allclose(delayed.frequency(omega).phase.mean, -np.arctan(4 * omega) - 2 * omega, atol=0.7)


def test_draws_have_the_stated_moments(delayed):
    found, draws = delayed.impulse(LAGS), delayed.draw(4000, seed=0, times=LAGS)
    assert (np.abs(draws.mean(0) - found.mean) <= 0.07 * found.std).all()
    np.testing.assert_allclose(draws.std(0), found.std, rtol=0.07)
    np.testing.assert_array_equal(delayed.draw(2, seed=1), delayed.draw(2, seed=1))


def test_flow_and_volume_have_intervals_that_hold_the_truth(fitted):
    for quantity, truth in [(fitted.impulse().peak(), 0.25), (fitted.gain(), 1.0), (fitted.peak(), 1.0)]:
        lower, upper = quantity.interval(0.99)
        assert 0.7 * truth < lower < truth < upper < 1.3 * truth


def test_a_new_input_is_simulated(fitted):
    t = np.linspace(0, 200, 400)
    truth = 3 + (np.sin(t / 2) - 2 * np.cos(t / 2) + 2 * np.exp(-t / 4)) / 5
    clean, noisy = (fitted.simulate(t, input=lambda t: np.sin(t / 2), noise=noise) for noise in (False, True))
    assert (np.abs(clean.mean - truth) < 3.5 * clean.std).all()
    np.testing.assert_allclose(np.sqrt(noisy.std**2 - clean.std**2), 0.05, rtol=0.2)
    check = fitted.validate(t, truth + 0.05 * np.random.default_rng(0).normal(size=400), input=lambda t: np.sin(t / 2))
    assert check.fit > 80 and 0.88 < check.coverage < 0.99 and check.rmse == pytest.approx(0.05, rel=0.2)
    assert json.loads(json.dumps(check.to_dict()))["outputs"]["y"]["fit"] == check.fit


def test_summary_and_plots(plant, delayed):
    assert "dead time" in repr(delayed) and "gain from u" in delayed.summary()
    assert json.loads(json.dumps(delayed.to_dict()))["equations"]["y"]["delay"] == {"u": delayed.delay}
    response = delayed.impulse()
    assert any(np.array_equal(line.get_ydata(), response.mean) for line in response.plot().lines)
    assert delayed.frequency().plot().size == 2
    assert delayed.validate(plant.t, plant.y, input=plant.u).plot().lines
    plt.close("all")


def test_the_state_is_plain_and_needs_no_torch(delayed):
    def leaves(value):
        if dataclasses.is_dataclass(value):
            value = vars(value)
        if isinstance(value, dict | tuple):
            return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
        return [value]

    assert all(isinstance(leaf, np.ndarray | str | int | float | None) for leaf in leaves(delayed.estimate))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).gain().mean, 'torch' in sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(delayed), capture_output=True, check=True
    )
    assert printed.stdout.decode().split() == [str(delayed.gain().mean), "False"]


def test_questions_without_an_answer_are_refused(plant, fitted):
    with pytest.raises(DataError, match="negative lag"):
        fitted.impulse([-1.0])
    with pytest.raises(DataError, match="finite"):
        fitted.step([np.nan])
    with pytest.raises(DataError, match="2 were given"):
        fitted.simulate([1.0], input=[np.sin, np.cos])
    spline = fit_continuous(plant.t[:20], plant.y[:20], input="impulse", kernel="spline")
    assert spline.to_dict()["equations"]["y"]["gain"] is None
    with pytest.raises(UnstableError, match="does not decay"):
        spline.gain()
    with pytest.raises(DataError, match="shorter times"):
        spline.impulse([1e6])


@pytest.mark.filterwarnings("ignore::gpsysid.errors.SamplerWarning")
def test_sampling_agrees_with_the_average_and_reports_in_the_users_units(plant, fitted):
    full = sample_continuous(
        plant.t, plant.y + 3, input=plant.u, chains=1, draws=150, warmup=40, seed=0, progress=False
    )
    sampled, tuned = full.impulse(LAGS), fitted.impulse(LAGS)
    assert (np.abs(sampled.mean - tuned.mean) < 0.3 * tuned.std).all()
    np.testing.assert_allclose(sampled.std, tuned.std, rtol=0.25)
    assert list(full.diagnostics.index) == ["scale", "rate", "noise_variance"]
    assert full.diagnostics.loc["rate", "2.5%"] < fitted.hyperparameters["rate"] < full.diagnostics.loc["rate", "97.5%"]
    assert full.offset == pytest.approx(fitted.offset, abs=0.005)
    np.testing.assert_allclose(full.gain().interval(), fitted.gain().interval(), atol=0.03)
    assert "NUTS" in full.summary()
    with pytest.raises(OptionError, match="needs the evidence"):
        sample_continuous(plant.t, plant.y, input=plant.u, criterion="gcv")


def test_the_volume_allows_for_a_tail_below_the_noise():
    t, lags = np.arange(1.0, 81), np.arange(0.005, 80, 0.01)
    g, errors = 1 / (1 + (np.pi * lags / 8) ** 2), []

    clean = bolus(t[:, None] - lags) @ g * 0.01
    for seed in range(30):
        y = clean + np.random.default_rng(seed).normal(0, clean.max() / 20, 80)
        volume = fit_continuous(t, y, input=bolus).gain()
        errors.append((volume.mean - g.sum() * 0.01) / volume.std)
    assert np.mean(np.abs(errors) < 1.96) >= 0.8


def test_the_answers_are_those_of_the_continuous_plant():
    rng, pulse = np.random.default_rng(0), lambda t: 1.0 * (t < 12)
    t = np.sort(rng.uniform(0, 40, 120))
    y = 2 * (np.exp(-(t - 14).clip(0) / 4) - np.exp(-(t - 2).clip(0) / 4)) + 0.01 * rng.standard_normal(120)
    post = fit_continuous(t, y, input=pulse, start=0, delay=2.0, kernel="ss", initial="zero")
    model = post.process_model()
    assert model.kind == "fopdt" and post.modes().empty
    found = [model.gain.mean, model.time_constant.mean, model.dead_time.mean, post.dead_time().mean]
    np.testing.assert_allclose(found, [2, 4, 2, 2], rtol=0.03)
    s, pid = 1j * np.geomspace(0.01, 10, 2000), post.tune_pid()
    plant = 2 * np.exp(-2 * s) / (4 * s + 1)
    true = np.abs(1 / (1 + pid.to_control()(s) * plant)).max()
    assert 1.5 < true < 1.61 and post.margins(pid).sensitivity.mean == pytest.approx(true, rel=0.02)
    np.testing.assert_allclose(post.to_control(1)(s[:1400]), plant[:1400], atol=0.04)
    np.testing.assert_allclose(post.step_coefficients(2, dt=3.0)["y", "u"], 2 - 2 * np.exp([-0.25, -1]), atol=0.03)
    check = post.validate(t, 1.2 * y + 0.5, input=pulse)
    np.testing.assert_allclose([check.shift.mean, check.gain_change.mean], [0.5, 0.2], atol=0.01)
