import sys

import numpy as np
import pytest

from gpsysid import Data, convex
from gpsysid.errors import DataError, GpsysidError, LimitError, OptionError
from gpsysid.kernels import TCKernel
from gpsysid.systems import response_fit

G = np.r_[0, 0.7 ** np.arange(12)]


def record(g=G, noise=0.05, outliers=0.0):
    rng = np.random.default_rng(0)
    u = rng.standard_normal(160)
    y = np.convolve(u, g)[:160] + 3 + noise * rng.standard_normal(160)
    y[::13] += outliers
    return Data(u, y)


def test_kernel_penalty_is_ridge_regression():
    data, k = record(), np.arange(12)
    u, y = data.u[:, 0], data.y[12:, 0]
    phi = u[np.arange(12, 160)[:, None] - 1 - k]
    phi -= phi.mean(axis=0)
    prior = 0.1 * len(y) * u.var() * np.linalg.inv(0.8 ** np.maximum.outer(k, k))
    found = convex.fit(data, lags=12, kernel=TCKernel(0.8), weight=0.1)
    np.testing.assert_allclose(found.impulse[1:], np.linalg.solve(phi.T @ phi + prior, phi.T @ y), atol=1e-6)


def test_l1_finds_the_support():
    found = convex.fit(record(np.eye(13)[3] - np.eye(13)[8]), penalty="l1", lags=12, weight=0.1)
    assert np.flatnonzero(np.abs(found.impulse) > 1e-5).tolist() == [3, 8]


@pytest.mark.parametrize("penalty", ["nuclear", "atomic"])
def test_low_order_penalties_recover_one_pole_in_any_units(penalty):
    data = record(noise=0.3)
    found = convex.fit(data, penalty=penalty, lags=12, folds=3)
    assert response_fit(G, found.impulse) > response_fit(G, convex.fit(data, lags=12, weight=1e-9).impulse)
    other = convex.fit(Data(data.u * 1e4, data.y * 1e-5), penalty=penalty, lags=12, weight=found.weight)
    np.testing.assert_allclose(other.impulse * 1e9, found.impulse, atol=1e-3)


@pytest.mark.parametrize("loss", ["huber", "epsilon"])
def test_robust_losses_resist_outliers(loss):
    data, options = record(outliers=10), {"lags": 12, "kernel": TCKernel(0.6), "folds": 3}
    found = convex.fit(data, loss=loss, threshold=0.05, **options)
    assert response_fit(G, found.impulse) > 95 > response_fit(G, convex.fit(data, **options).impulse)
    assert found.offset == pytest.approx(3, abs=0.05)


def doublets(*responses):
    """Noise-free data with ΦᵀΦ = 2I, and the shrinkage τ for which a weight of 0.02 gives ½‖g − truth‖² + τ·penalty."""
    lags, u = len(responses[0]), np.zeros((120, len(responses)))
    for i in range(len(responses)):
        u[[20 + 40 * i, 40 + 40 * i], i] = 1, -1
    y = sum(np.convolve(x, np.r_[0, g])[:120] for x, g in zip(u.T, responses, strict=True))
    return Data(u, y), 0.02 * (120 - lags) * u[:, 0].std() * y[lags:].std() / 4


def test_l1_is_soft_thresholding_on_each_input():
    g = np.array([[1, -0.5, 0.005, 0], [0, 0.003, 2, -0.2]])
    data, tau = doublets(*g)
    found = convex.fit(data, penalty="l1", lags=4, weight=0.02)
    assert 0.005 < tau < 0.2
    np.testing.assert_allclose(found.impulse[1:].T, np.sign(g) * (np.abs(g) - tau).clip(0), atol=1e-5)


def test_nuclear_norm_shrinks_as_its_closed_form():
    # ‖[[a, b], [b, c]]‖* is a + c while the matrix is positive definite, and 2|b| where a = c = 0.
    data, tau = doublets([2, 0.5, 1], [0, 1, 0])
    found = convex.fit(data, penalty="nuclear", lags=3, weight=0.02)
    np.testing.assert_allclose(found.impulse[1:].T, [[2 - tau, 0.5, 1 - tau], [0, 1 - 2 * tau, 0]], atol=tau / 50)


def test_atomic_norm_shrinks_one_atom_as_its_closed_form():
    # No other atom has a larger inner product with this one than it has with itself, so it stays alone.
    atom = (1 - 0.2**2) * 0.2 ** np.arange(12)
    data, tau = doublets(3 * atom)
    found = convex.fit(data, penalty="atomic", lags=12, weight=0.02)
    np.testing.assert_allclose(found.impulse[1:], (3 - tau / (atom @ atom)) * atom, atol=tau / 100)


def test_nuclear_norm_recovers_one_pole_from_fewer_rows_than_lags():
    g, u = np.r_[0, (-0.8) ** np.arange(21)], np.random.default_rng(0).standard_normal(35)
    data = Data(u, np.convolve(u, g)[:35])
    assert response_fit(g, convex.fit(data, penalty="nuclear", lags=21, weight=1e-4).impulse) > 99
    assert response_fit(g, convex.fit(data, penalty="l1", lags=21, weight=1e-4).impulse) < 90


def test_several_inputs_keep_their_own_units_delay_and_offset():
    rng = np.random.default_rng(0)
    u, g = rng.normal([5, -300], [0.01, 100], (100, 2)), np.array([[0, 0], [0, 0], [200, 0.01], [-100, 0.02]])
    y = 7 + sum(np.convolve(u[:, i], g[:, i])[:100] for i in range(2))
    y[[30, 31]] = np.nan
    found = convex.fit(Data(u, y), lags=2, delay=2, weight=1e-12)
    np.testing.assert_allclose(found.impulse, g, rtol=1e-6)
    assert found.offset == pytest.approx(7, abs=1e-3)


@pytest.mark.parametrize(("loss", "deviations"), [("huber", 1.345), ("epsilon", 0.5)])
@pytest.mark.parametrize("outliers", [0, 10, 1000])
def test_default_threshold_follows_the_noise_and_not_the_outliers(loss, deviations, outliers):
    data, options = record(outliers=outliers), {"loss": loss, "lags": 12, "kernel": TCKernel(0.6), "weight": 1e-6}
    found = convex.fit(data, **options).impulse
    near, far = (convex.fit(data, threshold=k * deviations * 0.05, **options).impulse for k in (1, 4))
    assert np.linalg.norm(found - near) < np.linalg.norm(found - far)
    assert response_fit(G, found) > 98


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"penalty": "l2"}, OptionError, "penalty must be"),
        ({"loss": "absolute"}, OptionError, "loss squared"),
        ({"lags": 1}, OptionError, "whole numbers"),
        ({"lags": 12.0}, OptionError, "whole numbers"),
        ({"delay": -1}, OptionError, "whole number from 0"),
        ({"folds": 1}, OptionError, "whole numbers"),
        ({"weight": 0}, OptionError, "positive and finite"),
        ({"weight": np.nan}, OptionError, "positive and finite"),
        ({"weight": "auto"}, OptionError, "positive and finite"),
        ({"loss": "huber", "threshold": np.inf}, OptionError, "positive and finite"),
        ({"threshold": 1.0}, OptionError, "threshold needs"),
        ({"kernel": "tc"}, OptionError, "GPyTorch kernel"),
        ({"penalty": "l1", "kernel": TCKernel(0.5)}, OptionError, "kernel needs"),
        ({"lags": 1001}, LimitError, "at most 1000"),
        ({"penalty": "nuclear", "lags": 201}, LimitError, "at most 200"),
        ({"lags": 155}, DataError, "at least 10 samples"),
    ],
)
def test_refuses_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        convex.fit(record(), **options)


def test_refuses_bad_data():
    x = np.random.default_rng(0).standard_normal((6000, 2))
    with pytest.raises(DataError, match="one output"):
        convex.fit(Data(x[:, 0], x))
    with pytest.raises(DataError, match="constant"):
        convex.fit(Data(np.c_[x[:, 0], np.ones(6000)], x[:, 1]))
    with pytest.raises(DataError, match="constant"):
        convex.fit(Data(x, np.ones(6000)))
    with pytest.raises(DataError, match="got list"):
        convex.fit([record(), record()])
    with pytest.raises(LimitError, match="5,000,000"):
        convex.fit(Data(*x.T), lags=900)


def test_says_how_to_install_cvxpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(ImportError, match=r"gpsysid\[convex\]"):
        convex.fit(record())


def test_a_failed_solver_gives_a_typed_error():
    with pytest.raises(GpsysidError, match="solver"):
        convex.fit(record(), penalty="l1", loss="huber", lags=10, weight=1e300)


def test_regressors_and_missing_inputs_are_refused():
    u, y, x = np.random.default_rng(0).standard_normal((3, 200))
    for data in (Data(u, y, regressors=x), Data(np.where(x > 2, np.nan, u), y)):
        with pytest.raises(DataError, match="no regressors and no missing inputs"):
            convex.fit(data)
