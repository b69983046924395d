import math
from types import SimpleNamespace

import numpy as np
import pytest
from reference import textbook
from scipy.signal import lfilter

import gpsysid as gs
from gpsysid.fitting.known import obeying
from gpsysid.fitting.weights import Weighted
from gpsysid.model.signals import Signals

TRUTH = lfilter([0, 0, 0, 0.4], [1, -0.8], np.eye(1, 100)[0])  # a gain of 2, after a dead time of 2 samples


def record(seed=0, dt=1.0):
    u, e = np.random.default_rng(seed).normal(size=(2, 100))
    return gs.Data(u, np.convolve(u, TRUTH)[:100] + 0.1 * e, dt=dt)


def test_a_fit_agrees_with_rejection_from_the_free_one():
    data, options = record(), textbook(14, delay=3)
    data = gs.Data(data.u, data.y + np.random.default_rng(1).normal(0, 0.6, (100, 1)))
    free = gs.fit(data, **options).draw(200_000, seed=0)
    kept = free[(free >= 0).all(axis=1) & (free.sum(axis=1) > 1.9)]
    found = gs.fit(data, known=gs.Known(gain=(1.9, math.inf), monotone=True), **options).impulse()
    error = kept.std(axis=0) * np.sqrt(1 / 500 + 1 / len(kept)) + 1e-12
    assert (np.abs(found.mean - kept.mean(axis=0)) < 4 * error).all()
    assert (np.abs(found.interval(0.9) - np.quantile(kept, [0.05, 0.95], axis=0)) < 9 * error).all()
    assert (np.abs(free.mean(axis=0) - kept.mean(axis=0)) > 10 * error).any()


@pytest.mark.parametrize("sign", [1, -1])
def test_every_draw_obeys_and_so_does_the_saved_model(sign, tmp_path):
    data = record(dt=0.5)
    known = gs.Known(gain=2 * sign, dead_time=1, monotone=True, settles_by=11)
    gs.fit(gs.Data(data.u, sign * data.y, dt=0.5), known=known).save(tmp_path / "model.npz")
    post = gs.load(tmp_path / "model.npz")
    draws = sign * post.draw(500, seed=0)
    assert draws.min() >= 0 and not draws[:, :3].any()
    assert draws.sum(axis=1) == pytest.approx(2)
    assert post.settling_time().draws.max() <= 11
    assert np.abs(sign * post.impulse(100).mean - TRUTH).max() < 0.03
    assert "monotone" in post.summary()


def test_monotone_says_nothing_new_of_one_pole():
    """Every first-order response is monotone, though its linearisation is not."""
    lags = np.arange(100.0)
    g = 0.2 * np.exp(-lags / 10)
    table = np.c_[g, 0.03 * g, 0.15 * lags / 10 * g]  # the time constant is known to 15 %
    design = SimpleNamespace(signals=Signals(record()), output=0, integrators=0)
    member = Weighted(1.0, SimpleNamespace(family="rational"), None)
    _, (found,), count, _ = obeying(design, [member], 0, [[table]], [gs.Known(monotone=True)])
    draws, (mean, *root) = found[:, :1] + found[:, -count:], table.sum(axis=0)
    assert draws.min() >= 0
    assert abs(draws.sum(axis=0).mean() - mean) < 0.15 * np.linalg.norm(root)
    assert draws.sum(axis=0).std() == pytest.approx(np.linalg.norm(root), rel=0.1)


def test_sampling_reports_a_contradicted_dead_time_and_a_pyro_model_refuses_one():
    known = gs.Known(dead_time=(6, 8))
    with pytest.warns(gs.SamplerWarning), pytest.warns(gs.ContradictionWarning):
        gs.sample(record(), known=known, average=False, chains=1, draws=20, warmup=20, seed=0)
    with pytest.raises(gs.OptionError, match="known"):
        gs.PyroModel(record(), known=known)


def test_sampling_obeys():
    with pytest.warns(gs.SamplerWarning):
        post = gs.sample(record(), known=gs.Known(gain=2, monotone=True), chains=1, draws=20, warmup=20, seed=0)
    draws = post.draw(200, seed=0)
    assert draws.min() >= 0 and draws.sum(axis=1) == pytest.approx(2)


@pytest.mark.filterwarnings("ignore::gpsysid.NoResponseWarning")
@pytest.mark.parametrize(
    ("known", "words"),
    [
        (gs.Known(gain=1), r"gain=1.0 from u to y: alone it gives a gain of (1\.9|2)"),
        (gs.Known(gain=(-math.inf, 0)), "standard deviations off"),
        (gs.Known(dead_time=6), "alone it gives 2 to 3"),
        (gs.Known(settles_by=6), "still moves"),
        (gs.Known(absent=True), "an absent path"),
    ],
)
def test_a_contradiction_is_measured(known, words):
    with pytest.warns(gs.ContradictionWarning, match=words):
        gs.fit(record(), known=known)


def test_an_overshoot_contradicts_monotone():
    u, e = np.random.default_rng(0).normal(size=(2, 150))
    with pytest.warns(gs.ContradictionWarning, match="turns back"):
        post = gs.fit(gs.Data(u, lfilter([0, 0.5], [1, -1.2, 0.7], u) + 0.1 * e), known=gs.Known(monotone=True))
    assert post.draw(100, seed=0).min() >= 0


def test_an_absent_path_settles_inputs_that_move_together():
    data = record()
    twins = gs.Data(np.c_[data.u, 2 * data.u], data.y, inputs=["valve", "fan"], outputs="level")
    post = gs.fit(twins, known={("level", "fan"): gs.Known(absent=True)})
    assert not post.draw(20, seed=0)[..., 1].any()
    assert post.gain().mean[0, 0] == pytest.approx(2, abs=0.25) and post.gain().std[0, 0] < 0.25


def test_a_dead_time_may_be_negative():
    data = record()
    post = gs.fit(gs.Data(data.u[:-5], data.y[5:]), known=gs.Known(dead_time=(-5, 2)), feedback=False)
    response = post.impulse()
    assert response.time[response.mean.argmax()] == -2
    assert post.gain().mean == pytest.approx(2, abs=0.2)


def test_continuous_time_obeys(tmp_path):
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 8, 40))
    y = 2 * -np.expm1(-np.maximum(t - 1, 0)) + 0.05 * rng.normal(size=40)
    options = {"input": ([0.0], [1.0]), "offset": False, "noise": "white", "tolerance": 0.5}
    known = gs.Known(gain=2, dead_time=1, monotone=True)
    gs.fit_continuous(t, y, known=known, **options).save(tmp_path / "model.npz")
    post, times = gs.load(tmp_path / "model.npz"), np.linspace(0, 12, 500)
    assert post.delay == 1 and post.gain().draws == pytest.approx(2)
    assert post.draw(200, seed=0, times=times).min() >= 0 and post.impulse(times).interval()[0].min() >= 0
    assert np.abs(post.step(times).mean - 2 * -np.expm1(-np.maximum(times - 1, 0))).max() < 0.1
    with pytest.warns(gs.ContradictionWarning, match="dead_time=.* alone it gives (0.9|1)"):
        gs.fit_continuous(t, y, known=gs.Known(dead_time=(2, 3)), **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gs.Known(gain=(2, 1)), "low first"),
        (lambda: gs.Known(gain=math.nan), "finite number"),
        (lambda: gs.Known(dead_time=(0, math.inf)), "both finite"),
        (lambda: gs.Known(monotone="up"), "monotone"),
        (lambda: gs.Known(absent=True, gain=1), "alone"),
        (lambda: gs.Known(dead_time=5, settles_by=4), "later than"),
        (lambda: gs.fit(record(), known={"gain": 2}), "must be a Known"),
        (lambda: gs.fit(record(), known={("u", "y"): gs.Known(gain=2)}), r"nor \(output, input\)"),
        (lambda: gs.fit(record(), known=gs.Known(gain=2), integrating=1), "no gain"),
        (lambda: gs.fit(record(), known=gs.Known(gain=2), model="arx"), "impulse response"),
        (lambda: gs.fit(record(), known=gs.Known(dead_time=2), delay=1), "at odds"),
        (lambda: gs.fit(record(), known=gs.Known(dead_time=500)), "as long as the record"),
    ],
)
def test_bad_statements_are_refused(call, words):
    with pytest.raises(gs.OptionError, match=words):
        call()
