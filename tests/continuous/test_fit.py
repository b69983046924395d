import math

import numpy as np
import pandas as pd
import pytest
import torch
from gpytorch.kernels import LinearKernel, RBFKernel
from reference import bolus
from scipy.interpolate import make_smoothing_spline
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from gpsysid.continuous import design
from gpsysid.continuous.fit import fit_continuous
from gpsysid.continuous.operators import cross_covariance, output_kernel
from gpsysid.continuous.options import ContinuousOracle
from gpsysid.errors import DataError, OptionError, UnknownOptionError
from gpsysid.kernels import DCKernel, SplineKernel, StableSplineKernel, TCKernel

PLAIN = {"delay": 0, "offset": False, "noise": "white", "average": False}
LAGS = np.linspace(0, 20, 58)


def covers(response, truth):
    lower, upper = response.interval()
    return np.mean((lower <= truth) & (truth <= upper))


def error(post, g, lags=LAGS):
    return np.linalg.norm(post.impulse(lags).mean - g(lags)) / np.linalg.norm(g(lags))


@pytest.mark.parametrize(("name", "module"), [("tc", TCKernel), ("ss", StableSplineKernel)])
def test_the_posterior_is_that_of_the_dense_formulas(plant, name, module):
    t, y = plant.t[:40], plant.y[:40]
    post = fit_continuous(t, y, input=plant.u, kernel=name, **PLAIN)
    scale, rate, noise = post.hyperparameters.values()
    kernel, lags = module(math.exp(-rate)), np.append(LAGS, [60, 200])
    outputs = scale * output_kernel(kernel, t, input=plant.u) + noise * np.eye(len(t))
    cross = scale * cross_covariance(kernel, t, lags, input=plant.u)
    prior = scale * kernel(torch.from_numpy(lags), diag=True).detach().numpy()
    std = np.sqrt(prior - (cross * np.linalg.solve(outputs, cross)).sum(0))
    found, allowed = post.impulse(lags), 0.05 * std.clip(0.02 * std.max())
    assert (np.abs(found.mean - cross.T @ np.linalg.solve(outputs, y)) < allowed).all()
    assert (np.abs(found.std - std) < allowed).all()
    assert post.log_evidence == pytest.approx(multivariate_normal(cov=outputs).logpdf(y), abs=0.05)


def test_a_bias_space_follows_equation_66(plant):
    held, t, y = {"scale": 0.01, "rate": 0.3, "noise_variance": 0.003}, plant.t[:40], plant.y[:40]
    post = fit_continuous(t, y, input=plant.u, basis=[lambda s: np.exp(-s / 5)], hyperparameters=held, **PLAIN)
    kernel, column = StableSplineKernel(math.exp(-0.3)), 5 * plant.output(t, *plant.u, tau=5)
    inverse = np.linalg.inv(0.01 * output_kernel(kernel, t, input=plant.u) + 0.003 * np.eye(len(t)))
    theta = column @ inverse @ y / (column @ inverse @ column)
    expected = 0.01 * cross_covariance(kernel, t, LAGS, input=plant.u).T @ inverse @ (y - theta * column)
    found = post.impulse(LAGS)
    assert (np.abs(found.mean - expected - theta * np.exp(-LAGS / 5)) < 0.05 * found.std).all()


@pytest.fixture(scope="module")
def curve():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, 40))
    return x, np.exp(np.sin(8 * x)) + 0.3 * rng.normal(size=40)


def test_the_cubic_spline_is_scipys(curve):
    x, y = curve
    post, places = fit_continuous(x, y, input="impulse", kernel="spline", average=False), np.linspace(x[0], x[-1], 77)
    spline = make_smoothing_spline(x, y, lam=post.hyperparameters["noise_variance"] / post.hyperparameters["scale"])
    np.testing.assert_allclose(post.impulse(places).mean, spline(places), atol=1e-7)
    np.testing.assert_allclose(post.impulse([3.0]).mean, spline(x[-1]) + spline(x[-1], 1) * (3 - x[-1]), atol=1e-5)


def test_the_linear_spline_is_straight_between_samples(curve):
    x, y = curve
    post = fit_continuous(x, y, input="impulse", kernel=SplineKernel(order=1))
    knots = post.impulse(x).mean
    np.testing.assert_allclose(post.impulse((x[1:] + x[:-1]) / 2).mean, (knots[1:] + knots[:-1]) / 2, atol=1e-8)


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_gpytorch_kernels_give_plain_regression(curve, name):
    x, y = curve
    kernel = RBFKernel() if name == "rbf" else LinearKernel()
    post, places = fit_continuous(x, y, input="impulse", kernel=kernel, average=False), np.linspace(0, 1.5, 50)
    held = post.hyperparameters

    def k(a, b):
        if name == "linear":
            return held["variance"] * np.outer(a, b)
        return held["scale"] * np.exp(-(np.subtract.outer(a, b) ** 2) / 2 / held["lengthscale"] ** 2)

    gain = np.linalg.solve(k(x, x) + held["noise_variance"] * np.eye(len(x)), k(x, places)).T
    found = post.impulse(places)
    np.testing.assert_allclose(found.mean, gain @ y, atol=2e-3)
    np.testing.assert_allclose(found.std**2, np.diag(k(places, places) - gain @ k(x, places)), rtol=0.01, atol=1e-9)


def test_many_samples_of_a_curve_use_the_expansion():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 1, 600))
    y = np.exp(np.sin(8 * x)) + 0.3 * rng.normal(size=600)
    post = fit_continuous(x, y, input="impulse", kernel="spline", average=False)
    spline = make_smoothing_spline(x, y, lam=post.hyperparameters["noise_variance"] / post.hyperparameters["scale"])
    found = post.impulse(x)
    assert (np.abs(found.mean - spline(x)) < 0.05 * found.std).all()


@pytest.mark.parametrize(
    ("unit", "kernel"), [(1e6, "ss"), (1 / 3600, "dc"), (1e-6, StableSplineKernel(order=3)), (1e6, RBFKernel())]
)
def test_the_time_unit_does_not_matter(plant, unit, kernel):
    stamps, values = plant.u
    first = fit_continuous(plant.t, plant.y, input=plant.u, kernel=kernel, tolerance=0.5)
    other = fit_continuous(plant.t * unit, plant.y, input=(stamps * unit, values), kernel=kernel, tolerance=0.5)
    np.testing.assert_allclose(other.impulse(LAGS * unit).mean * unit, first.impulse(LAGS).mean, atol=2e-5)
    np.testing.assert_allclose(other.step(LAGS * unit).std, first.step(LAGS).std, atol=2e-5)
    assert other.log_evidence == pytest.approx(first.log_evidence, abs=1e-2)


def test_the_defaults_find_the_plant(plant, fitted):
    assert error(fitted, plant.g) < 0.08
    assert covers(fitted.impulse(LAGS), plant.g(LAGS)) > 0.85
    assert (fitted.delay, fitted.offset) == (0, pytest.approx(3, abs=0.03))
    assert "noise_correlation" not in fitted.hyperparameters


def test_order_origin_and_missing_samples_do_not_matter(plant, fitted):
    stamps, values = plant.u
    t, y = np.append(plant.t, 5.0)[::-1] + 1.7e9, np.append(plant.y + 3, np.nan)[::-1]
    other = fit_continuous(t, y, input=(stamps[::-1] + 1.7e9, values[::-1]), start=1.7e9)
    np.testing.assert_allclose(other.impulse(LAGS).mean, fitted.impulse(LAGS).mean, atol=1e-5)


def test_repeats_count_as_their_mean_with_less_noise(curve):
    x, y = curve
    options = {"input": "impulse", "kernel": "spline", "hyperparameters": {"scale": 500.0}}
    twice = fit_continuous(np.tile(x, 2), np.append(y + 0.2, y - 0.2), noise_variance=0.2, **options).impulse(x)
    once = fit_continuous(x, y, noise_variance=0.1, **options).impulse(x)
    np.testing.assert_allclose([twice.mean, twice.std], [once.mean, once.std], atol=1e-8)


@pytest.mark.parametrize("delay", [1.3, 17.0])
def test_a_dead_time_is_found_and_can_be_passed_back(plant, delay):
    y = plant.output(plant.t, *plant.u, delay=delay) + plant.noise
    post = fit_continuous(plant.t, y, input=plant.u)
    assert post.delay == pytest.approx(delay, abs=0.2)
    # Neighbouring lags err together, so coverage takes several records to judge.
    others = [y - plant.noise + np.random.default_rng(seed).normal(0, 0.05, len(y)) for seed in range(3)]
    fits = [post, *(fit_continuous(plant.t, one, input=plant.u) for one in others)]
    assert np.mean([covers(one.impulse(LAGS + delay + 0.3), plant.g(LAGS + 0.3)) for one in fits]) > 0.9
    assert not post.impulse([delay - 0.8]).std.any()
    again = fit_continuous(plant.t, y, input=plant.u, hyperparameters=post.hyperparameters)
    assert again.hyperparameters == pytest.approx(post.hyperparameters, rel=1e-9)
    assert again.log_evidence == pytest.approx(post.log_evidence, abs=0.05)


def test_the_flow_allows_for_a_dead_time_that_is_not_proven():
    t, lags, rng = np.arange(1.0, 81), np.arange(0.01, 60, 0.02), np.random.default_rng(0)
    clean = bolus(t[:, None] - 1 - lags) @ np.exp(-lags / 4) * 0.02
    posts = [fit_continuous(t, clean + clean.max() / 20 * rng.normal(size=80), input=bolus) for _ in range(8)]
    intervals = [post.impulse().peak().interval() for post in posts if not post.delay]
    assert len(intervals) >= 2 and all(lower < 1 < upper for lower, upper in intervals)


def test_correlated_noise_is_found_and_has_the_right_evidence(plant):
    t = np.linspace(0.3, 80, 200)
    y = plant.output(t, *plant.u) + lfilter([0.03], [1, -0.85], np.random.default_rng(0).normal(size=200))
    post = fit_continuous(t, y, input=plant.u, delay=0, offset=False)
    held = post.hyperparameters
    assert held["noise_correlation"] == pytest.approx(0.85, abs=0.1)
    noise = held["noise_variance"] * held["noise_correlation"] ** np.abs(np.subtract.outer(*[np.arange(200)] * 2))
    outputs = held["scale"] * output_kernel(StableSplineKernel(math.exp(-held["rate"])), t, input=plant.u)
    assert post.log_evidence == pytest.approx(multivariate_normal(cov=outputs + noise).logpdf(y), abs=0.05)


def test_a_drift_is_found_and_widens_the_bands(plant, monkeypatch):
    monkeypatch.setattr(design, "CHUNK", 64)
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 80, 200))
    walk = 0.1 * np.cumsum(np.sqrt(np.diff(t, prepend=t[0])) * rng.normal(size=200))
    y = plant.output(t, *plant.u) + walk + 0.05 * rng.normal(size=200)
    post = fit_continuous(t, y, input=plant.u, delay=0, offset=False)
    held = post.hyperparameters
    assert held["noise_drift"] * held["noise_variance"] == pytest.approx(0.01, rel=0.5)
    noise = held["noise_variance"] * (np.eye(200) + held["noise_drift"] * (np.minimum.outer(t, t) - t[0]))
    outputs = held["scale"] * output_kernel(StableSplineKernel(math.exp(-held["rate"])), t, input=plant.u)
    assert post.log_evidence == pytest.approx(multivariate_normal(cov=outputs + noise).logpdf(y), abs=0.05)
    assert covers(post.step(LAGS), -np.expm1(-LAGS / 4)) > 0.9
    clean, noisy = (post.simulate([80.0], input=plant.u, noise=noise).std[0] for noise in (False, True))
    assert noisy**2 - clean**2 == pytest.approx(0.01 * 80, rel=0.5)


@pytest.mark.parametrize(("tau", "shared"), [(4.0, True), (0.3, False)])
def test_inputs_share_a_shape_unless_the_data_objects(plant, tau, shared):
    stamps, values = plant.u
    y = plant.y + plant.output(plant.t, stamps, values[::-1], tau=tau)
    held = fit_continuous(plant.t, y, input=(stamps, np.c_[values, values[::-1]]), delay=0).hyperparameters
    assert (held["u1.rate"] == held["u2.rate"]) == shared


def test_the_band_on_an_uncertain_onset_is_that_of_the_draws(plant):
    y = plant.output(plant.t, *plant.u, delay=2.0) + plant.noise
    post = fit_continuous(plant.t, y, input=plant.u, noise="white", tolerance=1)
    times = [post.delay - 1e-6, post.delay + 1e-6]
    expected = np.quantile(post.draw(4000, 1, times=times), [0.025, 0.975], axis=0)
    np.testing.assert_allclose(post.impulse(times).interval(), expected, atol=0.02)
    assert expected[0].max() < 0.01 and expected[1].min() > 0.2


def test_a_steady_past(plant):
    stamps, values = plant.u
    y = 20 + 50 + values[0] + plant.output(plant.t, stamps, values - values[0]) + plant.noise
    post = fit_continuous(plant.t, y, input=(stamps, values + 50), initial="steady")
    assert error(post, plant.g) < 0.1
    assert post.offset == pytest.approx(20, abs=3 * 50 * post.gain().std)
    level = post.simulate([0.0, 9.0], input=lambda t: 52.0)
    np.testing.assert_allclose(level.mean, 72, atol=3 * level.std[0])


@pytest.mark.parametrize(("initial", "offset"), [("zero", "auto"), ("zero", True), ("steady", "auto")])
def test_an_automatic_past_gives_the_fit_of_the_true_one(plant, initial, offset):
    stamps, values = plant.u[0], plant.u[1] + 5
    before = values[0] * (initial == "steady")
    y = before + plant.output(plant.t, stamps, values - before) + plant.noise
    options = {"input": (stamps, values), "offset": offset, "delay": 0, "noise": "white", "tolerance": 1}
    found, told = fit_continuous(plant.t, y, **options), fit_continuous(plant.t, y, initial=initial, **options)
    assert f"inputs {initial}" in found.summary() and "by the evidence" in found.summary()
    assert found.log_evidence == pytest.approx(told.log_evidence) and found.offset == pytest.approx(told.offset)
    np.testing.assert_allclose(*(one.simulate(plant.t, input=plant.u).mean for one in (found, told)))


def test_an_automatic_past_is_zero_for_a_step_at_the_start(plant):
    y = 3 + plant.output(plant.t, np.zeros(1), np.full(1, 2.0)) + plant.noise
    post = fit_continuous(plant.t, y, input=lambda t: 2.0, initial="auto", delay=0, noise="white", tolerance=1)
    assert post.estimate.initial == "zero" and covers(post.simulate([50.0], input=lambda t: 2.0), 5)


def test_an_impulse_gets_an_offset_only_once_its_response_has_died_out():
    noise, t = 0.05 * np.random.default_rng(0).normal(size=50), np.linspace(0, 1, 50)
    post = fit_continuous(t, 2 + np.exp(-12 * t) + noise, input="impulse")
    assert covers(post.simulate([100.0], input="impulse"), 2) and post.offset == pytest.approx(2, rel=0.05)
    assert fit_continuous(t, np.exp(-t / 2) + noise, input="impulse").offset == 0


def test_noise_free_data(plant):
    post = fit_continuous(plant.t, plant.y - plant.noise, input=plant.u, tolerance=0.5, **PLAIN)
    assert error(post, plant.g) < 1e-4


def test_a_resonance():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 40, 150)
    step = (1 - np.exp((-0.1 + 2j) * t)) / (0.1 - 2j)
    post = fit_continuous(t, step.imag + 0.03 * rng.normal(size=150), input=([0], [1]), kernel="resonant", **PLAIN)
    assert post.hyperparameters["frequency"] == pytest.approx(2, rel=0.05)
    assert error(post, lambda s: np.exp(-0.1 * s) * np.sin(2 * s)) < 0.06


def test_several_named_inputs_and_outputs(plant):
    stamps, values = plant.u
    first, second = plant.output(plant.t, stamps, values), plant.output(plant.t, stamps, values[::-1], tau=2)
    y = pd.DataFrame({"a": first - 2 * second + plant.noise, "b": 3 * second + plant.noise[::-1]})
    inputs = {"p": plant.u, "q": (stamps, values[::-1])}
    post = fit_continuous(plant.t, y, input=inputs, hyperparameters={"b.q.rate": 0.3}, **PLAIN)
    np.testing.assert_allclose(post.gain().mean, [[1, -2], [0, 3]], atol=0.1)
    assert post.hyperparameters["b.q.rate"] == pytest.approx(0.3) != post.hyperparameters["a.q.rate"]
    assert post.impulse(LAGS).std.shape == (len(LAGS), 2, 2)
    assert (post.validate(plant.t, y, input=dict(reversed(inputs.items()))).fit > 90).all()


@pytest.mark.parametrize("criterion", ["sure", "gcv", "loocv", "kfold", "holdout"])
def test_each_criterion_is_minimised(curve, criterion):
    x, y = curve
    y, count = y + 5, len(x)
    options = {"input": "impulse", "kernel": "tc", "offset": True, "criterion": criterion}
    held = fit_continuous(x, y, hyperparameters={"rate": 1.0}, **options).hyperparameters
    noise = held["noise_variance"]

    def cost(scale):
        prior = scale * np.exp(-np.maximum.outer(x, x))

        def hat(train):
            inverse = np.linalg.inv(prior[np.ix_(train, train)] + noise * np.eye(len(train)))
            smoother, offset = prior[:, train] @ inverse, inverse.sum(0) / inverse.sum()
            return smoother + np.outer(1 - smoother.sum(1), offset)  # the offset's prior is flat at any scale

        rows = np.arange(count)
        squares, freedom = np.sum((y - hat(rows) @ y) ** 2), np.trace(hat(rows))
        if criterion in ("sure", "gcv"):
            return squares / noise + 2 * freedom if criterion == "sure" else squares / (count - freedom) ** 2
        folds = {"loocv": np.split(rows, count), "kfold": np.split(rows, 5), "holdout": [rows[count // 2 :]]}[criterion]
        return sum(np.sum((y - hat(np.delete(rows, one)) @ np.delete(y, one))[one] ** 2) for one in folds)

    assert cost(held["scale"]) <= (1 + 1e-5) * min(map(cost, np.geomspace(1e-3, 1e5, 81)))


def test_the_oracle_beats_the_evidence(plant):
    oracle = fit_continuous(plant.t, plant.y, input=plant.u, criterion=ContinuousOracle(LAGS, plant.g(LAGS)), **PLAIN)
    assert error(oracle, plant.g) < 0.95 * error(fit_continuous(plant.t, plant.y, input=plant.u, **PLAIN), plant.g)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"t": [0, 1, np.nan, 3]}, DataError, "finite"),
        ({"t": [0, 1, np.inf, 3]}, DataError, "inf"),
        ({"t": [0, 1, 2]}, DataError, "lengths must match"),
        ({"t": [-1, 1, 2, 3], "input": "impulse"}, DataError, "negative lag"),
        ({"y": [1, 1, 1, 1]}, DataError, "constant"),
        ({"y": [1, np.nan, np.nan, 2]}, DataError, "Too few"),
        ({"input": ([0, 0.5, 1], [1, 2, 3])}, DataError, "does not span"),
        ({"input": ([0, 2.9], [1, 2]), "hold": "linear"}, DataError, "does not span"),
        ({"input": ([1, 5], [1, 2])}, DataError, "start=1"),
        ({"input": ([0, 5], [1, np.nan])}, DataError, "finite"),
        ({"input": np.arange(4.0)}, DataError, r"pass \(t, u\)"),
        ({"input": math.sin}, DataError, "np.vectorize"),
        ({"input": lambda t: np.where(t > 2, np.inf, 1)}, DataError, "not finite"),
        ({"input": np.zeros_like}, DataError, "no excitation"),
        ({"start": 7}, DataError, "no excitation"),
        ({"start": np.nan}, OptionError, "start"),
        ({"hold": "cubic"}, OptionError, "hold"),
        ({"kernel": "di"}, OptionError, "no continuous form"),
        ({"kernel": DCKernel(0.5, -0.5)}, OptionError, "negative correlation"),
        ({"delay": -1}, OptionError, "delay"),
        ({"hyperparameters": {"decay": 0.5}}, OptionError, "It has scale, rate"),
        ({"hyperparameters": {"rate": -1}}, OptionError, "rate must lie"),
        ({"basis": [np.ones(3)]}, OptionError, "functions of lag"),
        ({"input": "impulse", "kernel": "spline", "offset": True}, OptionError, "offset"),
        ({"initial": "steady", "offset": False}, OptionError, "needs an offset"),
        ({"noise": "white", "hyperparameters": {"noise_drift": 1}}, OptionError, "noise_drift"),
        ({"basis": [np.ones_like, np.ones_like]}, OptionError, "cannot tell the basis"),
        ({"tolerance": 0}, OptionError, "tolerance"),
        ({"kernal": "tc"}, UnknownOptionError, "Did you mean 'kernel'"),
    ],
)
def test_bad_input_is_refused(changes, kind, message):
    with pytest.raises(kind, match=message):
        fit_continuous(**{"t": [0, 1, 2, 3], "y": [0, 1, 3, 2], "input": np.cos} | changes)


def test_a_lab_log_on_its_own_time_stamps(public_data):
    log = np.loadtxt(public_data / "tclab" / "mimo_data.txt", delimiter=",", skiprows=1)
    t, heaters, temperatures = log[:, 0], (log[:, 0], log[:, 1:3]), log[:, 3:]
    post = fit_continuous(t, temperatures, input=heaters)
    check, gain = post.validate(t, temperatures, input=heaters), post.gain().mean
    assert (check.fit > 97).all() and (check.coverage > 0.9).all()
    np.testing.assert_allclose(post.offset, temperatures[0], atol=0.3)
    assert (gain.argmax(1) == [0, 1]).all()  # each heater warms its own sensor most
