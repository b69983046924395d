import json
import pickle

import control
import numpy as np
import pytest
from scipy import signal

import gpsysid as gs
from gpsysid.frequency.sections import Sections

HERTZ, DAMPING, PEAKS = np.array([12, 31, 58]), np.array([0.02, 0.01, 0.015]), np.array([1, -0.7, 0.5])
LINEAR, DECADES = 2 * np.pi * np.linspace(1, 80, 300), np.geomspace(0.01, 30, 100)
PLANT = [0, 0, 0, 1, 0.5], [1, -1.5, 0.7]


def structure(omega, peaks=PEAKS):
    x = 1j * omega[:, None] / (2 * np.pi * HERTZ)
    return np.sum(2 * DAMPING * peaks / (x**2 + 2 * DAMPING * x + 1), axis=1)


def process(omega):
    return 2 * np.exp(-1.5j * omega) / (5j * omega + 1)


def noisy(truth, size, seed=0):
    return truth + size * (np.random.default_rng(seed).normal(size=(*truth.shape, 2)) @ [1, 1j]) / np.sqrt(2)


def error(post, omega, truth):
    return np.linalg.norm(post.frequency(omega).mean - truth) / np.linalg.norm(truth)


def record(length, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=length + 100)
    return gs.Data(u[100:], 7 + signal.lfilter(*PLANT, u)[100:] + noise * rng.normal(size=length), dt=0.5)


@pytest.fixture(scope="module")
def delayed():
    return gs.fit(gs.FrequencyData(DECADES, noisy(process(DECADES), 0.02 * abs(process(DECADES)))))


@pytest.fixture(scope="module")
def sampled():
    angles = np.linspace(0, np.pi, 129)
    return gs.fit(gs.FrequencyData(angles / 0.5, noisy(signal.freqz(*PLANT, angles)[1], 0.1), dt=0.5))


@pytest.mark.parametrize("length", [128, 127])
def test_the_transform_of_a_periodic_record_gives_the_record_s_own_posterior(length):
    rng = np.random.default_rng(0)
    u = rng.normal(size=length)
    y = signal.lfilter(*PLANT, np.tile(u, 3))[-length:] + 0.3 * rng.normal(size=length)
    prior = {"kernel": "dc", "lags": 40, "delay": 1, "average": False, "model": "fir", "noise": "white"}
    prior["hyperparameters"] = {"scale": 2.0, "decay": 0.85, "correlation": 0.6}
    expected = gs.fit(gs.Data(u, y), initial="periodic", offset=False, noise_variance=0.09, **prior).impulse(45)
    U, Y = np.fft.rfft([u, y], norm="ortho")
    data = gs.FrequencyData(2 * np.pi * np.fft.rfftfreq(length), Y / U, std=0.3 / abs(U), dt=1)
    found = gs.fit(data, **prior).impulse(45)
    np.testing.assert_allclose([found.mean, found.std], [expected.mean, expected.std], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("powers", [(0, 1), (0,), (1,), (2,)])
def test_sections_equal_their_partial_fractions(powers):
    sections = Sections(np.array([1.0, 2, 3, 40]), np.array([0.01, np.nan, 1.0, 7]), True, powers)
    theta, s = np.random.default_rng(0).normal(size=(len(sections.owners), 2)), 1j * DECADES
    poles, residues, direct = sections.fractions(theta)
    np.testing.assert_allclose(1 / (s[:, None] - poles) @ residues + direct, sections(s) @ theta, atol=1e-8)


def test_modes_are_found_through_hum_and_a_missing_point():
    measured = noisy(structure(LINEAR), 0.03)
    measured[[185, 186, 260]] += 0.6
    measured[20] = np.nan
    post = gs.fit(gs.FrequencyData(LINEAR, measured))
    np.testing.assert_allclose(post.outliers["omega"], LINEAR[[185, 186, 260]])
    assert np.std(post.frequency(LINEAR).mean - structure(LINEAR)) < 0.2 * 0.03
    modes = post.modes(0.999)
    for name, truth, width in (("frequency", HERTZ, 0.005), ("damping", DAMPING, 0.5)):
        lower, upper = modes[f"{name}_lower"], modes[f"{name}_upper"]
        assert ((lower < truth) & (truth < upper) & (upper - lower < width * truth)).all()


@pytest.mark.parametrize("point", [0, 45, 99])
def test_a_spike_at_an_end_or_on_a_slope_is_no_mode(point):
    measured = noisy(1 / (5j * DECADES + 1), 0.005) + 0.1 * (np.arange(100) == point)
    post = gs.fit(gs.FrequencyData(DECADES, measured))
    assert post.outliers["omega"].tolist() == [DECADES[point]] and post.modes().empty


def test_the_band_is_wide_outside_the_measured_one():
    post = gs.fit(gs.FrequencyData(LINEAR, noisy(structure(LINEAR), 0.01)), band=(2 * np.pi * 22, 2 * np.pi * 42))
    inside, outside = (post.frequency(2 * np.pi * np.array(hertz)) for hertz in ([25, 35, 40], [5, 12, 58, 100]))
    assert outside.std.min() > 30 * inside.std.max()
    assert (abs(outside.mean - structure(outside.omega)) < 3 * outside.std).all()
    assert len(post.modes()) == 1


def test_a_dead_time_and_proportional_noise_are_learned(delayed):
    model = delayed.process_model()
    found = [float(one) for one in (model.gain, model.time_constant, model.dead_time)]
    np.testing.assert_allclose(found, [2, 5, 1.5], rtol=0.01)
    lower, upper = delayed.dead_time().interval(0.999)
    assert 1.49 < lower < 1.5 < upper < 1.51
    assert "in proportion" in delayed.summary()
    times = np.array([1.0, 2, 9])
    rising = np.exp(-(times - 1.5) / 5) * (times > 1.5)
    np.testing.assert_allclose(delayed.impulse(times).mean, 0.4 * rising, atol=0.005)
    np.testing.assert_allclose(delayed.step(times).mean, 2 * ((times > 1.5) - rising), atol=0.01)
    np.testing.assert_allclose(delayed.frequency([20.0]).phase.mean, -30 - np.arctan(100), rtol=0.01)
    np.testing.assert_allclose(delayed.draw(2000, 0, times=times).std(axis=0), delayed.impulse(times).std, rtol=0.1)


def test_the_band_is_that_of_nonlinear_least_squares(delayed):
    s, truth = 1j * DECADES, process(DECADES)
    slopes = np.column_stack([truth / 2, -s * truth / (5 * s + 1), -s * truth])
    rows = slopes * (np.sqrt(2) / (0.02 * abs(truth)))[:, None]
    expected = np.sqrt(np.sum(slopes @ np.linalg.inv((rows.conj().T @ rows).real) * slopes.conj(), axis=1).real)
    ratio = delayed.frequency(DECADES).std / expected
    assert ratio.min() > 0.85 and np.median(ratio) < 1.2


def test_margins_and_the_exported_model_agree_with_python_control(delayed):
    controller, omega = control.tf([2, 0.5], [3, 0]), np.geomspace(0.01, 3, 500)
    expected = control.stability_margins(control.frd(process(omega) * controller(1j * omega), omega))
    found = delayed.margins(controller)
    values = [
        float(found.gain),
        float(found.phase),
        1 / float(found.sensitivity),
        found.phase_crossover,
        found.gain_crossover,
    ]
    np.testing.assert_allclose(values, expected[:5], rtol=0.01)
    assert found.stable_probability == 1 and delayed.margins(4.0).stable_probability == 0
    np.testing.assert_allclose(delayed.to_control()(1j * omega), process(omega), rtol=0.01)
    assert 1.55 < float(delayed.margins(delayed.tune_pid(1.6)).sensitivity) < 1.61


def test_an_integrator_s_loop_is_stable():
    truth = 1 / (1j * DECADES * (1j * DECADES + 1))
    post = gs.fit(gs.FrequencyData(DECADES, noisy(truth, 0.02 * abs(truth))))
    assert post.margins(0.5).stable_probability == 1
    assert post.process_model().kind == "integrating"


def test_validation_scores_other_frequencies(delayed):
    omega = np.geomspace(0.012, 25, 400)
    measured = noisy(process(omega), 0.02 * abs(process(omega)), seed=1)
    score = delayed.validate(gs.FrequencyData(omega, measured))
    assert score.rmse == pytest.approx(np.sqrt(np.mean(abs(measured - process(omega)) ** 2)), rel=0.05)
    assert 0.9 < score.coverage < 0.98
    assert delayed.validate(gs.FrequencyData(omega, 1.2 * measured)).coverage < 0.5
    with pytest.raises(gs.DataError, match="time base"):
        delayed.validate(gs.FrequencyData(omega, measured, dt=0.01))


def test_a_sampled_response_gives_the_plant_in_time(sampled):
    pulse = signal.lfilter(*PLANT, np.eye(1, 30)[0])
    np.testing.assert_allclose(sampled.impulse(30).mean, pulse, atol=0.02)
    np.testing.assert_allclose(sampled.step(30).mean, sampled.impulse(30).mean.cumsum(), atol=1e-9)
    np.testing.assert_allclose(sampled.simulate(np.ones(30), past="zero").mean, sampled.step(30).mean, atol=1e-9)
    np.testing.assert_allclose(sampled.to_scipy().impulse(n=30)[1][0][:, 0], pulse, atol=0.02)
    pole = np.log(np.roots(PLANT[1])[0]) / 0.5
    found = sampled.modes()[["frequency", "damping"]]
    np.testing.assert_allclose(found, [[abs(pole) / (2 * np.pi), -pole.real / abs(pole)]], rtol=0.02)


def test_a_response_of_no_low_order_goes_to_a_kernel():
    angles, pulse = np.linspace(0.02, 3.1, 150), np.random.default_rng(0).normal(size=60) * 0.93 ** np.arange(60)
    truth = signal.freqz(pulse, 1, angles)[1]
    post = gs.fit(gs.FrequencyData(angles, noisy(truth, 0.3), std=0.3, dt=1))
    assert post.components["family"][0] == "kernel" and np.std(post.frequency(angles).mean - truth) < 0.5 * 0.3


def test_channels_keep_their_places_and_share_their_modes():
    peaks = np.random.default_rng(0).uniform(0.4, 1, (2, 2, 3)) * np.array([1, 1e-6])[:, None]
    truth = np.moveaxis([[structure(LINEAR, one) for one in row] for row in peaks], -1, 0)
    post = gs.fit(gs.FrequencyData(LINEAR, noisy(truth, 0.02 * abs(truth).max(axis=0))))
    exported = np.moveaxis(post.to_control()(1j * LINEAR), -1, 0)
    for found in (post.frequency(LINEAR).mean, exported):
        assert (np.linalg.norm(found - truth, axis=0) < 0.03 * np.linalg.norm(truth, axis=0)).all()
    np.testing.assert_allclose(post.modes()["frequency"], HERTZ, rtol=1e-3)


def test_exact_data_over_many_decades_is_fitted_exactly():
    omega = np.geomspace(1e-3, 1e6, 80)
    truth = 0.1 + 1 / (1 + 100j * omega) + 0.5 / (1 + 1e-5j * omega)
    assert error(gs.fit(gs.FrequencyData(omega, truth)), omega, truth) < 1e-6


def test_a_band_keeps_a_disturbance_outside_it_from_the_fit():
    data, omega = record(600), np.linspace(0.4, 3, 50)
    drift = 30 * np.sin(2 * np.pi * np.arange(600) * 3 / 600)
    post = gs.fit(gs.Data(data.u, data.y[:, 0] + drift, dt=0.5), band=(0.3, 4))
    assert error(post, omega, signal.freqz(*PLANT, 0.5 * omega)[1]) < 0.02
    before, after = record(400, 1).split()
    assert post.validate(after, past=before).fit > 85


def test_a_record_and_a_response_are_fitted_together():
    low, data = np.linspace(0.01, 0.6, 40), record(200, noise=2.0)
    measured = gs.FrequencyData(low, noisy(signal.freqz(*PLANT, 0.5 * low)[1], 0.05), dt=0.5)
    both, alone = gs.fit([data, measured]), gs.fit(measured)
    assert both.gain().std < gs.fit(data, band=(0, np.inf)).gain().std / 5
    assert both.frequency([4.0]).std < alone.frequency([4.0]).std / 5
    assert error(both, DECADES[:80], signal.freqz(*PLANT, 0.5 * DECADES[:80])[1]) < 0.02


def test_sample_agrees_with_fit():
    angles = np.linspace(0.05, 3, 60)
    data = gs.FrequencyData(angles, noisy(signal.freqz(*PLANT, angles)[1], 0.2), std=0.2, dt=1)
    options = {"kernel": "tc", "lags": 30, "delay": 3, "progress": False}
    with pytest.warns(gs.SamplerWarning):
        post = gs.sample(data, chains=1, draws=40, warmup=30, seed=0, **options)
    expected = gs.fit(data, **options).impulse(33)
    assert list(post.diagnostics.index) == ["scale", "decay"]
    assert (abs(post.impulse(33).mean - expected.mean) <= 0.5 * expected.std).all()


def test_understated_noise_and_a_plant_that_is_not_causal_are_reported_at_the_user_s_line():
    with pytest.warns(gs.GpsysidWarning, match="times the stated noise") as caught:
        gs.fit(gs.FrequencyData(DECADES, noisy(process(DECADES), 0.05), std=0.01))
    assert caught[0].filename == __file__
    with pytest.warns(gs.GpsysidWarning, match="sign of the phase"):
        gs.fit(gs.FrequencyData(DECADES[::3], noisy(1 / (1 - 1j * DECADES[::3]), 0.01)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel": "tc"}, "continuous time"),
        ({"criterion": "gcv"}, "does not apply"),
        ({"band": (3, 1)}, "low < high"),
        ({"band": (1, 1.1)}, "distinct frequencies"),
        ({"delay": -1}, "at least 0"),
        ({"bands": 1}, "no option"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(gs.GpsysidError, match=cause):
        gs.fit(gs.FrequencyData(DECADES, process(DECADES)), **options)


def test_the_public_functions_keep_their_documentation_and_their_call_form():
    assert "kernel:" in gs.fit.__doc__ and "chains:" in gs.sample.__doc__ and "band=" in gs.fit.__doc__
    assert pickle.loads(pickle.dumps(gs.fit)) is gs.fit
    with pytest.raises(gs.DataError, match="Write the call as"):
        gs.fit(DECADES, process(DECADES))


def test_a_saved_model_loads_the_same(delayed, sampled, tmp_path):
    for post in (delayed, sampled):
        post.save(tmp_path / "model.npz")
        again = gs.load(tmp_path / "model.npz")
        np.testing.assert_array_equal(again.frequency().interval(), post.frequency().interval())
        assert json.dumps(again.to_dict(), allow_nan=False) == json.dumps(post.to_dict())
