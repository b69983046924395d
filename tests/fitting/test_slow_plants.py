"""Plants that are slow beside their record, under an operator's steps and with little noise."""

import numpy as np
import pytest
from reference import assert_close
from scipy import signal

import gpsysid as gs

PAST = 3000


def slow(seed, past, samples=200, slowest=50.0, noise=0.01):
    """(data, g from lag 0) with a gain of 0.5 and an offset of 20. `past` is "zero", "steady" or "running"."""
    rng = np.random.default_rng(seed)
    g = signal.lfilter([0, 1], np.poly(np.exp([-1 / slowest, -1 / 6])), np.eye(1, PAST)[0])
    g *= 0.5 / g.sum()
    u = np.repeat(rng.uniform(0, 100, (PAST + samples) // 20), 20)
    u[:PAST] = {"zero": 0, "steady": u[PAST], "running": u[:PAST]}[past]
    clean = signal.fftconvolve(u, g)[PAST : PAST + samples]
    return gs.Data(u[PAST:], 20 + clean + noise * clean.std() * rng.standard_normal(samples)), g


@pytest.mark.parametrize("past", ["zero", "steady"])
@pytest.mark.parametrize("seed", range(2))
def test_the_gain_includes_the_tail_past_the_record(seed, past):
    data, g = slow(seed, past)
    post = gs.fit(data)
    lower, upper = post.gain().interval(0.99)
    assert lower < 0.5 < upper
    assert abs(post.gain().mean - 0.5) < g[len(data) :].sum() / 2
    assert_close(post.impulse(400).mean[200:], g[200:400], 0.3)
    assert post.offset == pytest.approx(20, abs=0.5)
    assert "past the record" in str(post)


@pytest.mark.parametrize("past", ["zero", "steady"])
def test_graded_lags_fit_the_record_as_every_lag_does(past):
    data = slow(0, past)[0]
    options = {"model": "fir", "kernel": "ss", "delay": 0, "noise": "white", "initial": past, "average": False}
    graded = gs.fit(data, **options)
    given = gs.fit(data, **options, lags=len(data), hyperparameters=graded.hyperparameters)
    assert len(graded.coefficients) > len(given.coefficients) == len(data)
    exact = given.simulate(data)
    assert (np.abs(graded.simulate(data).mean - exact.mean) < 0.3 * exact.std).all()
    assert_close(graded.simulate(data).std, exact.std, 0.02)


def test_negative_lags_and_several_experiments_get_the_tail_too():
    records = [slow(seed, "steady", samples=120, slowest=35.0)[0] for seed in range(2)]
    assert gs.fit(records, delay=-3).gain().mean == pytest.approx(0.5, abs=0.01)


@pytest.mark.filterwarnings("ignore::gpsysid.SamplerWarning")
def test_sampled_draws_have_the_tail_too():
    post = gs.sample(slow(0, "steady", samples=120, slowest=35.0)[0], kernel="ss", chains=1, draws=150, seed=0)
    belief = post.estimate.equations[0].belief
    assert belief.draws.shape[1] == len(belief.mean) > 130
    assert post.gain().draws.std() == pytest.approx(post.gain().std, rel=0.1)


@pytest.mark.filterwarnings("ignore::gpsysid.UnstableWarning")
def test_an_integrator_gets_no_tail():
    data = slow(0, "zero", slowest=1e4)[0]
    assert len(gs.fit(data, model="fir").coefficients) <= len(data)


def test_lags_grow_until_a_smooth_tail_no_longer_moves_the_gain():
    data, g = slow(3, "steady", samples=600, slowest=25.0, noise=0.003)
    post = gs.fit(data)
    assert g[len(post.impulse().mean) :].sum() < post.gain().std


@pytest.mark.parametrize("seed", range(3))
def test_a_cold_start_is_recognised(seed):
    data = slow(seed, "zero", noise=0.004)[0]
    bent = gs.Data(data.u, data.y - 1e-3 * (data.y - 20) ** 2)  # a heater loses more heat as it warms
    post = gs.fit(bent, model="fir")
    assert post.estimate.equations[0].initial == "zero"
    assert post.validate(bent).fit > 95


@pytest.mark.parametrize("seed", range(3))
def test_a_running_plant_is_not_taken_for_a_steady_one(seed):
    post = gs.fit(slow(seed, "running", samples=400, slowest=40.0)[0])
    assert post.estimate.equations[0].initial == "estimate"
    assert post.gain().mean == pytest.approx(0.5, rel=0.03)
