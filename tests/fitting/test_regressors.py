import numpy as np
import pytest
import reference
from reference import textbook
from scipy.signal import lfilter

import gpsysid as gs

BETA = np.array([0.8, -0.3])


def record(seed=0, pole=0.0):
    """A gain of 2, beside a slow regressor that follows the input and a white one."""
    u, slow, fast, e = np.random.default_rng(seed).normal(size=(4, 240))
    x = np.c_[lfilter([1], [1, -0.95], slow) + 0.5 * u + 50, fast]
    y = lfilter([0, 0, 0.4], [1, -0.8], u) + x @ BETA + 3 + lfilter([0.1], [1, -pole], e)
    return gs.Data(u, y, regressors=x, regressor_names=["motion", "pulse"])


def test_the_posterior_is_the_dense_one():
    data, variance = record(), 0.01
    held = {"scale": 0.1, "decay": 0.8, "noise_variance": variance}
    post = gs.fit(data, **textbook(30, delay=0, offset=True), hyperparameters=held)
    columns = np.c_[reference.regressors(data.u[:, 0], 30, 0), data.regressors, np.ones(240)]
    precision = columns.T @ columns / variance
    precision[:30, :30] += np.linalg.inv(0.1 * 0.8 ** np.maximum.outer(np.arange(30), np.arange(30)))
    covariance = np.linalg.inv(precision)
    mean = covariance @ columns.T @ data.y[:, 0] / variance
    std = np.sqrt(covariance.diagonal())
    assert (np.abs(np.r_[post.coefficients, post.regressors.mean] - mean[:-1]) < 0.2 * std[:-1]).all()
    assert post.regressors.std == pytest.approx(std[30:32], rel=0.15)
    assert post.simulate(data).std == pytest.approx(np.sqrt(np.sum(columns @ covariance * columns, axis=1)), rel=0.15)


def test_forecasts_take_them_and_the_saved_model_keeps_them(tmp_path):
    train, test = record(pole=0.8).split(0.7)
    gs.fit(train).save(tmp_path / "model.npz")
    post = gs.load(tmp_path / "model.npz")
    assert (np.abs(post.regressors.mean - BETA) < 3 * post.regressors.std).all() and post.regressors.std.max() < 0.02
    assert abs(post.gain().mean - 2) < 3 * post.gain().std < 0.7
    assert post.validate(test, past=train).rmse < 0.3 and post.validate(test, 1, past=train).rmse < 0.13

    assert "motion: 0." in post.summary()
    moved = post.simulate(test.u, regressors=test.regressors + np.array([1, 0])).mean - post.simulate(test).mean
    assert moved == pytest.approx(post.regressors.mean[0])
    with pytest.raises(gs.DataError, match=r"regressors \['motion', 'pulse'\], and the record has none"):
        post.simulate(test.u)
    with pytest.raises(gs.DataError, match="swapped"):
        post.predict(gs.Data(test.u, test.y, regressors=test.regressors, regressor_names=["pulse", "motion"]))


def test_several_records_with_spikes_repeats_and_gaps():
    records = []
    for seed in (0, 1):
        data = record(seed)
        x = np.c_[data.regressors, np.arange(240) == 230, np.ones(240)]
        y = data.y[:, 0] + 5 * x[:, 2]
        x[17, 1] = np.nan
        records.append(gs.Data(data.u, y, regressors=x))
    found = gs.fit(records, known=gs.Known(gain=2, monotone=True)).regressors
    assert (np.abs(found.mean[:3] - [*BETA, 5]) < 3 * found.std[:3]).all() and found.std[2] < 0.2
    assert found.std[3] > 10  # a constant cannot be told from the offset


def test_what_has_no_place_for_them_says_so():
    with pytest.raises(gs.OptionError, match="regressors have no dynamics"):
        gs.fit(record(), model="arx")
    with pytest.raises(gs.DataError, match="Give each the same ones"):
        gs.fit([record(), gs.Data(record().u, record().y)])
