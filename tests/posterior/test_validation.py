import json
import warnings

import numpy as np
import pytest
from posterior.hand_built import arx, integrating, loop, random_estimate
from scipy import signal

from gpsysid.data import Data
from gpsysid.errors import DataError, GpsysidWarning, UnstableWarning
from gpsysid.posterior.posterior import Posterior


def measure(model, length=1500, level=0.0):
    rng = np.random.default_rng(1)
    u = level + rng.standard_normal((length, len(model.inputs)))
    e = 0.1 * rng.standard_normal((length, len(model.outputs))) @ np.linalg.cholesky(model.noise_correlation).T
    return Data(u, loop(model, u, e), dt=0.5), e


@pytest.mark.parametrize("horizon", [None, 3])
def test_the_true_model_passes(horizon):
    model = random_estimate(0, "an", 2, spread=1e-4)
    (data, e), post = measure(model), Posterior(model)
    result = post.validate(data[100:], horizon, past=data[:100])
    response = post.predict(data[100:], 3, past=data[:100]) if horizon else post.simulate(data.u[100:], data[:100])
    y = data.y[100:]
    expected = 100 * (1 - np.linalg.norm(y - response.mean, axis=0) / np.linalg.norm(y - y.mean(axis=0), axis=0))
    np.testing.assert_allclose(result.fit, expected)
    np.testing.assert_allclose(result.residuals, e[100:], atol=1e-10)
    np.testing.assert_allclose(result.coverage, 0.95, atol=0.025)
    assert max(result.autocorrelation.outside.max(), result.cross_correlation.outside.max()) <= 4
    assert result.kind == ("3-step prediction" if horizon else "simulation")
    assert result.kind in str(result)
    assert json.loads(json.dumps(result.to_dict()))["outputs"]["y2"]["fit"] == result.fit[1]


def test_a_missed_lag_shows_in_the_cross_correlation():
    data, _ = measure(arx([], [1.0, 0.0, 0.0, 0.2]))
    result = Posterior(arx([], [1.0])).validate(data)
    cross = result.cross_correlation
    assert cross.lags[cross.values.argmax()] == 4
    assert cross.values.max() == pytest.approx(np.corrcoef(result.residuals[4:, 0], data.u[:-4, 0])[0, 1], abs=0.01)
    assert result.coverage < 0.8


def test_missing_outputs_are_skipped():
    model = arx([-0.5], [1.0])
    data, _ = measure(model, 300)
    y = np.where(np.arange(300) % 5 == 2, np.nan, data.y[:, 0])
    result = Posterior(model).validate(Data(data.u, y, dt=0.5))
    error = y - Posterior(model).simulate(data.u).mean
    assert isinstance(result.fit, float)
    assert result.fit == pytest.approx(100 * (1 - np.sqrt(np.nanmean(error**2)) / np.nanstd(y)))
    assert np.isnan(result.residuals[3::5]).all()
    assert np.isfinite(result.autocorrelation.values).all()
    with pytest.raises(DataError, match="missing"):
        Posterior(model).validate(Data(data.u, y * np.nan, dt=0.5))


def test_an_unknown_past_is_pointed_out():
    model = arx([-0.9], [1.0], spread=1e-4)
    train, test = measure(model, 600, level=5.0)[0].split(0.5)
    with pytest.warns(GpsysidWarning, match="past=train") as caught:
        assert "past=train" in str(Posterior(model).validate(test))
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert Posterior(model).validate(test, past=train).fit > 85
        assert not Posterior(model).validate(train).notes


def test_an_unstable_model_is_scored_by_prediction():
    data, _ = measure(arx([-0.99], [1.0]), 300)
    with pytest.warns(UnstableWarning, match="one-step"):
        result = Posterior(arx([-1.01], [1.0])).validate(data)
    assert result.kind == "1-step prediction"
    assert 90 < result.fit < 100


def test_a_constant_or_tiny_record_has_no_fit():
    result = Posterior(arx([], [1.0])).validate(Data([1.0, 1, 1], [1.0, 1, 1], dt=0.5))
    assert result.to_dict()["outputs"]["y1"]["fit"] is None
    assert "undefined" in str(result)


def test_residuals_of_a_real_fit_are_the_plants_innovations():
    from gpsysid.fitting.fit import fit

    data, e = measure(random_estimate(2, "aa", 2, earliest=1), 800)
    train, test = data.split(0.5)
    result = fit(train, model="arx", kernel="dc", lags=12, delay=1, noise="white").validate(test, 1, past=train)
    assert np.std(result.residuals - e[400:]) < 0.6 * np.std(e)
    np.testing.assert_allclose(result.coverage, 0.95, atol=0.05)


@pytest.mark.parametrize("a", [[], [-0.8]])
@pytest.mark.parametrize(("shift", "change"), [(0.0, 0.0), (3.0, 0.0), (0.0, 0.4), (-2.0, -0.3)])
def test_a_shift_and_a_change_of_gain_are_told_apart(a, shift, change):
    model = arx(a, [1.0, 0.5], spread=1e-3)
    data, post = measure(model, 700, level=1.0)[0], Posterior(model)
    response = post.simulate(data.u, "estimate").mean - post.gain().mean  # about the training mean, which is 1
    moved = Data(data.u, data.y[:, 0] + shift + change * response, dt=0.5)
    result = post.validate(moved[100:], past=data[:100])
    for found, true, most in ((result.shift, shift, 0.06), (result.gain_change, change, 0.01)):
        assert abs(found.mean - true) < 3 * found.std < 3 * most
    assert result.changed == bool(shift or change)
    part = result.to_dict()["outputs"]["y1"]
    assert (part["shifted"], part["changed_gains"]) == (bool(shift), ["u"] * bool(change))
    assert ("more than chance" in str(result)) == result.changed
    assert change or result.fit_without_shift > 85


def test_the_intervals_of_a_change_allow_for_coloured_noise_and_for_the_models_own_error():
    rng, scores = np.random.default_rng(0), []
    for _ in range(40):
        u, post = np.repeat(rng.normal(1, 1, 30), 20), Posterior(arx([], [rng.normal(1, 0.03)], spread=0.03))
        y = np.r_[1, u[:-1]] + rng.normal(0, 0.03) + signal.lfilter([0.05], [1, -0.9], rng.standard_normal(600))
        result = post.validate(Data(u, y, dt=0.5), past="estimate")
        scores.append([result.shift.mean / result.shift.std, result.gain_change.mean / result.gain_change.std])
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(scores), axis=0)), 1, atol=0.3)


@pytest.mark.parametrize(("count", "drift"), [(1, 0.0), (2, 0.3)])
def test_an_integrator_without_a_past_starts_from_the_first_outputs(count, drift):
    u = np.sin(np.arange(400) / 10)
    y = 50 + drift * np.arange(400) + signal.lfilter([0, 0.1], np.poly([1] * count), u)
    y[:3] = np.nan
    result = Posterior(integrating(arx([], [0.1], spread=1e-8), count)).validate(Data(u, y, dt=0.5))
    assert result.fit == pytest.approx(100, abs=1e-4)
    assert "first measured" in result.past


def test_missing_inputs_and_excluded_rows_leave_the_correlations_clean():
    model = arx([], [1.0, 0.5], spread=1e-4)
    data, e = measure(model)
    u = data.u.copy()
    u[200:260:3], u[700:720] = np.nan, 1e3
    result = Posterior(model).validate(Data(u, data.y, dt=0.5).exclude(slice(700, 723)))
    kept = ~np.isnan(result.residuals)
    assert 0.9 < kept.mean() < 0.97
    np.testing.assert_allclose(result.residuals[kept], e[kept], atol=1e-9)
    for found in (result.autocorrelation, result.cross_correlation):
        assert np.isfinite(found.values).all() and found.outside.max() <= 4
    assert 0.5 < np.std(result.cross_correlation.values / result.cross_correlation.bound * 1.96) < 1.5
