import pickle

import numpy as np
import pytest
import reference
from matplotlib import pyplot as plt
from scipy import integrate, linalg, signal, special, stats

import gpsysid as gs
from gpsysid.sampling import inference_data
from gpsysid.sampling.predictive import _student

arviz = pytest.importorskip("arviz")
pytestmark = pytest.mark.filterwarnings("ignore::gpsysid.errors.SamplerWarning", "ignore:Estimated shape")

RNG, HELD = np.random.default_rng(3), {"scale": 1.0, "decay": 0.6}
U = RNG.normal(size=50)
Y = 3 + signal.lfilter([0, 1, 0.6, 0.3], [1], U) + signal.lfilter([0.3], [1, -0.8], RNG.normal(size=100))[50:]
DATA = gs.Data(U, Y, dt=0.5)


def sampled(draws=20, data=DATA, **options):
    options = reference.textbook(5, offset=True, hyperparameters=HELD) | options
    return gs.sample(data, chains=2, draws=draws, warmup=30, seed=0, progress=False, **options)


@pytest.fixture(scope="module")
def coloured():
    posterior = sampled(600, noise="ar")
    return posterior, posterior.to_arviz()


def test_leave_one_out_agrees_with_refits_under_correlated_noise(coloured):
    posterior, exported = coloured
    assert list(posterior.diagnostics.index) == ["noise_variance", "noise_reflection[1]"]
    phi, prior = reference.regressors(U, 5), reference.kernel("tc", 5, **HELD)
    grid = [(x, pole) for x in np.log(0.09) + np.linspace(-1.1, 1.1, 9) for pole in np.linspace(0.3, 0.98, 12)]

    def evidence(rows):
        """Of some rows alone, over a grid of σ², whose prior is flat on this range, and of the noise's pole."""
        lags = np.abs(rows[:, None] - rows)
        noises = [np.exp(x) * pole**lags / (1 - pole**2) for x, pole in grid]
        flat = np.ones((len(rows), 1))
        return special.logsumexp([reference.condition(phi[rows], Y[rows], prior, one, flat)[0] for one in noises])

    left_out, rows = np.arange(0, 50, 4), np.arange(50)
    refits = evidence(rows) - np.array([evidence(np.delete(rows, one)) for one in left_out])
    loo = arviz.loo(exported, pointwise=True)
    found = loo.loo_i if arviz.__version__.startswith("0.") else loo.elpd_i
    np.testing.assert_allclose(found.values[left_out], refits, atol=0.08)


def test_the_groups_hold_the_response_and_records_like_the_data(coloured):
    posterior, exported = coloured
    impulse = exported.posterior["impulse"]
    assert impulse.dims == ("chain", "draw", "lag")
    np.testing.assert_allclose(impulse.mean(("chain", "draw")), posterior.impulse().mean, atol=0.01)
    np.testing.assert_allclose(exported.posterior["gain"], impulse.sum("lag"))
    np.testing.assert_array_equal(exported.observed_data["y"], Y)
    np.testing.assert_array_equal(exported.observed_data["time"], 0.5 * np.arange(50))

    new = exported.posterior_predictive["y"].values - impulse.values @ reference.regressors(U, 6, 0).T
    assert np.median(new) == pytest.approx(3, abs=0.4)
    poles, variances = (exported.posterior[name].values for name in ("noise_reflection[1]", "noise_variance"))
    assert np.mean(np.diff(new) ** 2) == pytest.approx(np.mean(2 * variances / (1 - poles)), rel=0.05)
    before = exported.prior["impulse"].values[0, :, 1:]
    np.testing.assert_allclose(np.cov(before.T), reference.kernel("tc", 5, **HELD), atol=0.15)
    assert np.log(exported.prior["noise_variance"].values).std() == pytest.approx(5, rel=0.2)
    assert exported.prior_predictive["y"].shape == (1, 500, 50)


def test_compare_prefers_the_right_noise_and_the_predictive_plot_draws(coloured):
    table = arviz.compare({"white": sampled(100).to_arviz(), "coloured": coloured[1]})
    assert list(table.index) == ["coloured", "white"]
    if arviz.__version__.startswith("0."):
        assert len(arviz.plot_ppc(coloured[1], num_pp_samples=3).lines) > 3
    else:
        assert "observed_dist" in arviz.plot_ppc_dist(coloured[1], num_samples=3).viz
    plt.close("all")


def test_a_loaded_model_takes_the_data_and_a_long_record_is_cut(tmp_path, monkeypatch):
    posterior = pickle.loads(pickle.dumps(sampled(noise="ar")))
    posterior.save(tmp_path / "model")
    loaded = gs.load(tmp_path / "model")
    assert "impulse" in loaded.to_arviz().posterior
    assert not hasattr(loaded.to_arviz(), "log_likelihood")
    np.testing.assert_array_equal(loaded.to_arviz(DATA).log_likelihood["y"], posterior.to_arviz().log_likelihood["y"])
    with pytest.raises(gs.DataError, match="Pass the training data"):
        loaded.to_arviz(DATA[:40])
    monkeypatch.setattr(inference_data, "VALUES", 300)
    monkeypatch.setattr(inference_data, "_FEWEST", 10)
    assert loaded.to_arviz(DATA).log_likelihood["y"].shape == (2, 5, 30)


def test_an_arx_sample_is_scored_in_every_row_that_it_enters():
    posterior = pickle.loads(pickle.dumps(sampled(model="arx", lags=(2, 2), offset=False, hyperparameters=None)))
    exported, theta = posterior.to_arviz(), posterior.estimate.equations[0].belief.draws[0]
    variances = exported.posterior["noise_variance"].values
    a = linalg.toeplitz(np.r_[1, -theta[2:4], np.zeros(47)], np.zeros(50))
    precision = a.T @ a / variances[0, 0]
    gap = precision @ (Y - np.linalg.solve(a, reference.regressors(U, 2) @ theta[:2])) / precision.diagonal()
    expected = stats.norm(scale=precision.diagonal() ** -0.5).logpdf(gap)
    np.testing.assert_allclose(exported.log_likelihood["y"].values[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize(("e", "pull", "precision"), [(0.3, 0.0, 0.0), (40.0, 0.0, 0.0), (-6.0, -2.0, 0.6)])
def test_a_student_t_sample_has_a_normalised_density(e, pull, precision):
    def density(shift):
        return stats.t(3).pdf(e + 0.9 * shift) * np.exp(-pull * shift - precision * shift**2 / 2)

    shifts = np.linspace(-200, 200, 40_001)
    expected = np.log(density(0.0) / integrate.trapezoid(density(shifts), shifts))
    assert _student(*np.array([[e], [0.9], [pull], [precision]]), 3.0)[0] == pytest.approx(expected, abs=0.01)
