import dataclasses
import pickle
import subprocess
import sys

import gpytorch
import joblib
import numpy as np
import pyro
import pytest
import reference
import torch
from matplotlib import pyplot as plt
from reference import assert_close, textbook
from scipy import optimize, special, stats

import gpsysid as gs
from gpsysid.kernels import DIKernel, TCKernel
from gpsysid.sampling import crew
from gpsysid.sampling.sample import sample
from gpsysid.sampling.target import Target
from gpsysid.sampling.trace import Trace

pytestmark = pytest.mark.filterwarnings("ignore::gpsysid.errors.SamplerWarning")

U, Y, G = reference.record(0, 120)
DATA = gs.Data(U, Y)
SHORT = {"chains": 2, "draws": 12, "warmup": 30, "seed": 0, "progress": False}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def short():
    return sample(DATA, **SHORT, **textbook(12))


def quadrature(u, y, kernel, lags):
    """The posterior on a grid, from dense formulas and the documented default priors.

    Returns each hyperparameter's (coordinates, weights), and the (weights, means, sds) of g's Gaussians.
    """
    phi = reference.regressors(u, lags)
    shapes = [np.arange(-7, 11, 0.25)] + [np.arange(-7, 12, 0.5)] * (kernel == "dc")
    log_noise, log_ratio = np.meshgrid(np.log(y.var()) + np.arange(-3, 1, 0.1), np.arange(-13, 9, 0.4), sparse=True)
    log_prior = stats.norm(np.log(np.mean(y**2)) - 2, 5).logpdf(log_noise)
    log_prior = log_prior + stats.norm(-np.log(u.var()), 6).logpdf(log_ratio)
    noise, ratio = np.exp(log_noise), np.exp(log_ratio)
    places = np.stack(np.meshgrid(*shapes), -1).reshape(-1, len(shapes))
    logs, means, variances = [], [], []
    for place in places:
        prior = reference.kernel(kernel, lags, 1.0, special.expit(place[0]), np.tanh(place[-1] / 2))
        values, vectors = np.linalg.eigh(phi @ prior @ phi.T)
        spectrum, rotated, lever = 1 + ratio * values.clip(0), vectors.T @ y, prior @ phi.T @ vectors
        fit = (rotated**2 / spectrum).sum(1, keepdims=True) / noise + np.log(spectrum).sum(1, keepdims=True)
        logs.append(log_prior - (fit + len(y) * log_noise) / 2 - ((place - 2.5) ** 2).sum() / (2 * 2.5**2))
        means.append(ratio * (rotated / spectrum) @ lever.T)
        variances.append(ratio * prior.diagonal() - ratio**2 / spectrum @ lever.T**2)
    weights = special.softmax(logs)
    place, row, column = np.nonzero(weights > 1e-8)
    weights = weights[place, row, column]
    coordinates = {"noise_variance": log_noise[0, column], "scale": log_noise[0, column] + log_ratio[row, 0]}
    coordinates |= dict(zip(["decay", "correlation"], places[place].T, strict=False))
    deviations = np.sqrt(np.array(variances)[place, row].clip(1e-300) * noise[0, column, None])
    return coordinates, weights / weights.sum(), np.array(means)[place, row], deviations


@pytest.mark.parametrize("kernel", ["tc", "dc"])
def test_the_posterior_agrees_with_quadrature(kernel):
    u, y, _ = reference.record(4, 30, pole=0.5, snr=3.0)
    coordinates, weights, means, deviations = quadrature(u, y, kernel, 8)
    posterior = sample(
        gs.Data(u, y), chains=2, draws=2000, seed=0, workers=1, progress=False, **textbook(8, kernel=kernel)
    )
    table, to_coordinate = posterior.diagnostics, {"decay": special.logit, "correlation": lambda v: 2 * np.arctanh(v)}
    assert table["r_hat"].max() < 1.01
    assert not posterior.warnings

    for name, values in posterior.hyperparameter_draws.items():
        drawn, exact = to_coordinate.get(name, np.log)(values).ravel(), coordinates[name]
        assert abs(drawn.mean() - weights @ exact) < 3.5 * drawn.std() / np.sqrt(table.loc[name, "ess_bulk"])
        levels, index = np.unique(exact.round(6), return_inverse=True)
        mass = np.bincount(index, weights)
        for share in (0.025, 0.975):
            below = np.interp(np.quantile(drawn, share), levels + np.diff(levels)[0] / 2, mass.cumsum())
            assert abs(below - share) < 3.5 * np.sqrt(0.025 * 0.975 / table.loc[name, "ess_tail"])

    impulse, mean = posterior.impulse(), weights @ means
    std = np.sqrt(weights @ (deviations**2 + (means - mean) ** 2))
    assert np.all(np.abs(impulse.mean[1:] - mean) < 0.08 * std)
    np.testing.assert_allclose(impulse.std[1:], std, rtol=0.08)
    for share, edge in zip((0.025, 0.975), impulse.interval(), strict=True):
        assert np.abs(weights @ special.ndtr((edge[1:] - means) / deviations) - share).max() < 0.01


def test_bands_are_quantiles_of_the_mixture_even_from_few_draws():
    posterior = sample(DATA, **SHORT, **textbook(60))
    impulse = posterior.impulse()
    assert len(posterior.estimate.equations[0].belief.draws) >= 4000
    phi, values = reference.regressors(U, 60), posterior.trace.values.reshape(-1, 3)
    parts = [reference.condition(phi, Y, reference.kernel("tc", 60, *one[:2]), one[2]) for one in values]
    means, variances = np.array([one[1] for one in parts]), np.array([one[2].diagonal() for one in parts])
    assert_close(impulse.mean[1:], means.mean(0), 1e-8)
    np.testing.assert_allclose(impulse.std[1:], np.sqrt(variances.mean(0) + means.var(0)), rtol=1e-6)
    # The last lag is a mixture of very different widths, whose middle half is far narrower than a Gaussian's.
    quartile = optimize.brentq(
        lambda x: stats.norm.cdf(x, means[:, -1], variances[:, -1] ** 0.5).mean() - 0.75, 0, 1, xtol=1e-16
    )
    assert impulse.interval(0.5)[1][-1] == pytest.approx(quartile, rel=0.15)
    assert quartile < 0.5 * 0.674 * impulse.std[-1]


def test_the_seed_fixes_the_draws_and_nothing_global_changes(short):
    before = (
        torch.get_rng_state(),
        np.random.get_state()[1],
        torch.get_num_threads(),
        pyro.infer.is_validation_enabled(),
    )
    with joblib.parallel_config(backend="threading", n_jobs=2), torch.no_grad():
        again = sample(DATA, **SHORT, **textbook(12))
    other = sample(DATA, **SHORT | {"seed": 1}, **textbook(12))
    np.testing.assert_array_equal(again.trace.values, short.trace.values)
    assert not np.isin(other.trace.values, short.trace.values).any()
    assert not np.isin(*short.trace.values).any()
    after = torch.get_rng_state(), np.random.get_state()[1], torch.get_num_threads(), pyro.infer.is_validation_enabled()
    assert all(map(np.array_equal, before, after))


SCRIPT = """
import sys, gpytorch, numpy as np, torch, gpsysid as gs
from gpsysid.sampling.sample import sample

class Own(gpytorch.kernels.Kernel):
    def __init__(self):
        super().__init__()
        self.register_parameter("raw_rate", torch.nn.Parameter(torch.zeros(())))
        self.register_prior("rate_prior", gpytorch.priors.LogNormalPrior(-1.0, 1.0), lambda m: m.raw_rate.exp())

    def forward(self, x1, x2, **params):
        return torch.exp(-self.raw_rate.exp() * torch.maximum(x1, x2.mT))

data = gs.Data(*np.load(sys.argv[1]))
one, two = (sample(data, kernel=Own(), workers=workers, **{options}) for workers in (1, 2))
assert np.array_equal(one.trace.values, two.trace.values) and np.ptp(one.trace.values, axis=1).all()
assert np.array_equal(one.impulse().interval(), two.impulse().interval())
"""


def test_worker_processes_give_the_same_draws_in_a_script_without_a_main_guard(tmp_path):
    options = SHORT | {name: value for name, value in textbook(12).items() if name != "kernel"}
    np.save(tmp_path / "data.npy", [U, Y])
    (tmp_path / "script.py").write_text(SCRIPT.format(options=options))
    done = subprocess.run([sys.executable, "script.py", "data.npy"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_dask_cluster_runs_the_chains(short):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client,
        distributed.get_task_stream(client) as stream,
        joblib.parallel_config(backend="dask"),
    ):
        posterior = sample(DATA, **SHORT, **textbook(12))
    assert stream.data
    np.testing.assert_array_equal(posterior.trace.values, short.trace.values)


@pytest.mark.parametrize(("start", "hired"), [(1e9, []), (0.0, [2])])
def test_workers_start_only_when_they_pay(monkeypatch, start, hired):
    asked = []
    monkeypatch.setattr(crew, "_START_SECONDS", start)
    monkeypatch.setattr(crew.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(crew.Crew, "_hire", lambda self, workers: asked.append(workers))
    sample(DATA, **SHORT, **textbook(12))
    assert asked[:1] == hired


def test_an_interrupt_leaves_nothing_behind(monkeypatch, short):
    density, calls, state = Target.density, iter(range(60)), torch.get_rng_state()

    def interrupted(self, position):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return density(self, position)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Target, "density", interrupted)
        sample(DATA, **SHORT, **textbook(12))
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(sample(DATA, **SHORT, **textbook(12)).trace.values, short.trace.values)


def test_units_change_the_draws_only_by_their_factors(short):
    scaled = sample(gs.Data(1e9 * U, 1e-9 * Y), **SHORT, **textbook(12))
    np.testing.assert_allclose(scaled.trace.values, short.trace.values * [1e-36, 1, 1e-18], rtol=1e-3)
    np.testing.assert_allclose(scaled.diagnostics["ess_bulk"], short.diagnostics["ess_bulk"], rtol=0.01)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"kernel": "ss", "noise_variance": 0.5}, ("scale", "decay")),
        ({"hyperparameters": {"decay": 0.8}, "initial": "estimate", "offset": True}, ("scale", "noise_variance")),
        ({"kernel": TCKernel() + DIKernel()}, ("0.scale", "0.decay", "1.scale", "1.decay", "noise_variance")),
        (
            {"kernel": gpytorch.kernels.MaternKernel() * DIKernel()},
            ("scale", "0.lengthscale", "1.decay", "noise_variance"),
        ),
        (
            {"model": "arx", "lags": (20, 20), "share": "all"},
            ("u.scale", "u.decay", "y.scale", "y.decay", "noise_variance"),
        ),
    ],
)
def test_model_options_are_those_of_fit(options, names):
    posterior = sample(DATA, **SHORT | {"chains": 1, "warmup": 15}, **textbook(20) | options)
    assert tuple(posterior.diagnostics.index) == names
    assert posterior.hyperparameters.keys() == posterior.empirical.hyperparameters.keys()
    impulse = posterior.impulse(15)
    assert np.all(np.abs(impulse.mean - G[:15]) <= 4 * impulse.std)


def test_the_summary_says_what_empirical_bayes_settled(short):
    y = Y + 8.0 * (np.arange(120) % 40 == 17)
    posterior = sample(gs.Data(U, y), **SHORT, model="fir", lags=15, noise="student")
    line = posterior.estimate.equations[0].choices["held fixed"]
    assert "empirical Bayes before sampling: initial, the members' weights" in line
    assert "Student-t" not in line
    assert "noise_freedom" in posterior.diagnostics.index
    assert "empirical Bayes" in posterior.summary()
    assert all(word in short.summary() for word in ("R-hat", "bulk ESS", "tail ESS", "divergences"))
    assert "empirical Bayes" not in short.summary()


def test_several_inputs_and_outputs():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(100, 2))
    y = np.roll(u, 1, 0) @ [[1.0, 2.0], [-1.0, 0.5]] + 0.1 * rng.normal(size=(100, 2))
    posterior = sample(gs.Data(u, y), **SHORT, **textbook(4, initial="periodic", share="shape"))
    assert list(posterior.diagnostics.index) == list(posterior.hyperparameters)
    np.testing.assert_allclose(posterior.impulse().mean[1], [[1, -1], [2, 0.5]], atol=0.05)
    assert posterior.plot_bands().shape == (2, 2)


def test_noise_free_data():
    y = np.convolve(U, G[:9])[:120]
    assert_close(sample(gs.Data(U, y), **SHORT, **textbook(12)).impulse().mean[:9], G[:9], 1e-6)


def test_short_chains_warn_at_the_callers_line():
    with pytest.warns(gs.SamplerWarning, match="Raise draws") as caught:
        sample(DATA, **SHORT | {"draws": 1, "warmup": 0}, **textbook(12))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("chains", "shift", "diverging", "message"),
    [(4, 0, 0, None), (1, 0, 0, None), (4, 1, 0, "R-hat is"), (1, 1, 0, "R-hat is"), (4, 0, 30, "target_accept")],
)
def test_bad_chains_are_found(chains, shift, diverging, message):
    values = np.random.default_rng(0).normal(size=(chains, 1000, 1))
    values[0, :500] += shift
    flags = np.arange(chains * 1000).reshape(chains, -1) < diverging
    findings = Trace(("decay",), values, values[..., 0], flags * 1, flags, 0).review()[1]
    assert [message in finding.message for finding in findings] == [True] * bool(message)


def test_diagnostics_are_those_of_arviz(short):
    arviz = pytest.importorskip("arviz")
    exported = short.to_arviz()
    assert exported.sample_stats["diverging"].shape == (2, 12)
    columns = ["ess_bulk", "ess_tail", "r_hat"]
    expected = arviz.summary(exported, round_to="none").loc[short.diagnostics.index, columns]
    tails = arviz.ess(exported, method="tail", prob=(0.05, 0.95))  # from 1.0 on, the summary takes other quantiles
    expected["ess_tail"] = [float(tails[name]) for name in expected.index]
    np.testing.assert_allclose(short.diagnostics[columns], expected, rtol=1e-6)


def test_a_name_with_a_slash_reaches_arviz(short):
    pytest.importorskip("arviz")
    trace = dataclasses.replace(short.trace, names=("Flow (l/min).scale", "Flow (l_min).scale", "noise_variance"))
    exported = trace.to_arviz().posterior
    assert np.array_equal(exported["Flow (l\N{DIVISION SLASH}min).scale"], trace.values[..., 0])
    assert np.array_equal(exported["Flow (l_min).scale"], trace.values[..., 1])


def test_the_state_is_plain_data(short):
    def leaves(value):
        if dataclasses.is_dataclass(value):
            value = list(vars(value).values())
        value = list(value.values()) if isinstance(value, dict) else value
        return [leaf for one in value for leaf in leaves(one)] if isinstance(value, list | tuple) else [value]

    assert all(
        isinstance(one, np.ndarray | str | int | float | None) for one in leaves([short.estimate, short.sampling])
    )
    clone = type(short)(*pickle.loads(pickle.dumps((short.estimate, short.sampling))))
    assert clone.to_dict() == short.to_dict()


def test_plots_show_the_draws_and_both_bands(short):
    decay = short.hyperparameter_draws["decay"]
    np.testing.assert_array_equal(short.plot_trace("decay")[0, 0].lines[1].get_ydata(), decay[1])
    np.testing.assert_array_equal(short.plot_pairs()[1, 0].lines[0].get_ydata(), decay.ravel())
    mean, _, upper = short.plot_bands(response="step").lines
    np.testing.assert_array_equal(mean.get_ydata(), short.step().mean)
    assert_close(upper.get_ydata(), gs.fit(DATA, **textbook(12)).step().interval()[1], 1e-9)
    with pytest.raises(gs.OptionError, match="sampled hyperparameters"):
        short.plot_pairs(["gain"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be"),
        ({"draws": 10.5}, "draws must be"),
        ({"draws": 10**12}, "Lower draws"),
        ({"seed": -1}, "seed must be"),
        ({"workers": 0}, "workers must be"),
        ({"target_accept": 1}, "target_accept must"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"criterion": "gcv"}, "needs the evidence"),
        ({"hyperparameters": {"scale": 1, "decay": 0.5, "noise_variance": 1}}, "nothing to sample"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gs.GpsysidError, match=message):
        sample(DATA, **textbook(12) | options)
