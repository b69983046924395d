import math

import numpy as np
import pytest
from reference import textbook
from scipy import stats

import gpsysid as gs
from gpsysid.many.delayed import _within

DT, TIMES, LAGS = 1.5, np.arange(36) * 1.5, np.arange(0.005, 54, 0.01)


def arterial(t):
    since = np.clip(t - 8, 0, None)
    return since**3 * np.exp(-since / 1.5)


def voxels(delays, residue=None, noise=0.002):
    residue = np.exp(-LAGS / 4) if residue is None else residue
    clean = np.transpose([0.01 * arterial(TIMES[:, None] - one - LAGS) @ residue * 0.01 for one in delays])
    return clean + np.random.default_rng(0).normal(0, noise, clean.shape)


def test_each_record_gets_its_own_dead_time():
    delays = np.linspace(-2, 4, 40)
    data = gs.Data(arterial(TIMES) + 7, voxels(delays) + 100, dt=DT)
    fits = gs.fit_many(data, known=gs.Known(dead_time=(-3, 5), monotone=True))
    impulse = fits.impulse()
    for found, truth, tolerance in [
        (fits.gain(), 0.04, 0.001),
        (impulse.peak(), 0.01 * DT, 0.002),
        (fits.dead_time(), delays, 0.3),
        (impulse.time_to_peak(), delays, 0.3),
    ]:
        lower, upper = found.interval()
        assert np.abs(found.mean - truth).mean() < tolerance and np.mean((lower < truth) & (truth < upper)) >= 0.85
    assert impulse.lags[0] < 0 and impulse.mean.sum(axis=0) == pytest.approx(fits.gain().mean, rel=1e-4)
    assert fits[0].draw(50, seed=0).min() >= 0
    assert np.std(fits[3].simulate(data.u).mean - data.y[:, 3]) < 0.003
    assert abs(np.mean(fits[3].simulate(data.u).mean - data.y[:, 3])) < 0.001


def test_gain_and_settling_hold_and_a_record_saves(tmp_path):
    known = gs.Known(gain=(0.0405, math.inf), dead_time=(0.9, 1.1), monotone=True, settles_by=18)
    fits = gs.fit_many(gs.Data(arterial(TIMES), voxels([1, 1]), dt=DT), known={"u": known})
    assert fits.gain().draws.min() >= 0.0405 and np.abs(fits.dead_time().draws - 1).max() < 0.1 + 1e-9
    fits[1].save(tmp_path / "voxel.npz")
    post = gs.load(tmp_path / "voxel.npz")
    assert post.settling_time().draws.max() <= 18 and "washout" in post.summary()


@pytest.mark.filterwarnings("ignore::gpsysid.GpsysidWarning")
def test_what_the_shapes_cannot_describe_is_fitted_alone():
    ringing, background = voxels([0], np.exp(-LAGS / 10) * np.cos(LAGS / 2)), voxels(np.zeros(40), 0 * LAGS)
    data = gs.Data(arterial(TIMES), np.c_[voxels([0]), ringing, np.zeros(36), background], dt=DT)
    fits = gs.fit_many(data, known=gs.Known(dead_time=(0, 3)))
    assert [post and "shapes" in set(post.components.family) for post in fits[:4]] == [True, False, None, True]
    lower, upper = fits.gain().interval()
    assert np.isnan(lower[2]) and np.mean((lower[3:] < 0) & (upper[3:] > 0)) > 0.85


def test_maps_of_records_fitted_alone_are_their_posteriors():
    u, *e = np.random.default_rng(0).normal(size=(3, 60))
    records = [
        gs.Data(u, np.convolve(u, g)[:60] + 0.05 * one) for g, one in zip(([0, 1, 2, 1], [0, -3, -1]), e, strict=True)
    ]
    fits = gs.fit_many(records, **textbook(10))
    assert np.transpose(fits.gain().interval()) == pytest.approx(np.array([one.gain().interval() for one in fits]))
    assert fits.impulse().peak().mean == pytest.approx([2, -3], abs=0.05)
    assert fits.impulse().time_to_peak().mean.tolist() == [2, 1]


@pytest.mark.parametrize(("low", "high"), [(-math.inf, math.inf), (3.0, math.inf), (-math.inf, -1.0), (0.5, 2.0)])
def test_bounded_gains_are_truncated_normals(low, high):
    draws, _ = _within(np.ones(2000), np.full(2000, 0.5), low, high, np.random.default_rng(0))
    assert stats.kstest(draws, stats.truncnorm((low - 1) / 0.5, (high - 1) / 0.5, 1, 0.5).cdf).statistic < 0.01
