import numpy as np
import pyro
import pytest
import reference
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_value
from scipy import linalg, stats

import gpsysid as gs

RNG, LAGS, NOISE = np.random.default_rng(0), 6, 0.5
GROUP, OWN = {"scale": 8.0, "decay": 0.8}, {"scale": 0.05, "decay": 0.7}
K_GROUP, K_OWN = reference.kernel("ss", LAGS, **GROUP), reference.kernel("tc", LAGS, **OWN)
U = RNG.normal(size=(3, 25))
PHI = np.array([reference.regressors(u, LAGS) for u in U])
Y = PHI @ 0.7 ** np.arange(LAGS) + np.sqrt(NOISE) * RNG.normal(size=U.shape)


@pytest.fixture(autouse=True)
def own_state():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def parts():
    subjects = gs.PyroModel.subjects(list(map(gs.Data, U, Y)), "s", **reference.textbook(LAGS))
    return subjects, subjects.group()


def hierarchy(parts, group=GROUP, own=OWN | {"noise_variance": NOISE}):
    def model(predict=None):
        mean = parts[1](group)
        with pyro.plate("subjects", 3):
            parts[0](own, mean=mean, predict=predict)

    return model


def exact():
    """The mean and deviation of every subject's response, from their joint covariance."""
    prior = np.kron(np.ones((3, 3)), K_GROUP) + np.kron(np.eye(3), K_OWN)
    _, mean, covariance = reference.condition(linalg.block_diag(*PHI), Y.ravel(), prior, NOISE)
    return mean.reshape(3, -1), np.sqrt(covariance.diagonal()).reshape(3, -1)


def test_each_subject_adds_its_evidence_around_the_mean(parts):
    mean, noises = RNG.normal(size=LAGS), np.array([0.3, 0.5, 0.9])

    def evidence(index=None):
        with pyro.plate("subjects", 3, subsample=index):
            own = noises if index is None else noises[index]
            parts[0](OWN | {"noise_variance": own}, mean=mean, index=index)

    each = zip(PHI, Y, noises, strict=True)
    expected = np.array([reference.condition(phi, y - phi @ mean, K_OWN, noise)[0] for phi, y, noise in each])
    for index, total in ((None, expected.sum()), (torch.tensor([2, 0]), 1.5 * expected[[2, 0]].sum())):
        assert pyro.poutine.trace(evidence).get_trace(index).log_prob_sum().item() == pytest.approx(total)


def test_gradients_pass_through_the_group(parts):
    def joint(values):
        given = {"group.scale": values[0], "group.decay": values[1], "s.noise_variance": values[2:5]}
        model = pyro.condition(hierarchy(parts, None, OWN), given | {"group.z": values[5:]})
        return pyro.poutine.trace(model).get_trace().log_prob_sum()

    values = torch.tensor([8, 0.8, 0.3, 0.5, 0.9, *RNG.normal(size=LAGS)], requires_grad=True)
    with pyro.validation_enabled(False):
        assert torch.autograd.gradcheck(joint, [values], rtol=1e-3, atol=1e-4, fast_mode=True)


def test_predictive_draws_from_the_prior(parts):
    drawn = Predictive(hierarchy(parts), num_samples=150)("prior")
    group, g = drawn["group"].numpy().reshape(150, LAGS), drawn["s.g"].numpy().reshape(150, 3, LAGS)
    y = drawn["s.y"].numpy().reshape(150, 3, -1)
    noise = (y - np.einsum("stl,dsl->dst", PHI, g)) / np.sqrt(NOISE)
    scatter = (g - group[:, None]).reshape(-1, LAGS)
    for values, covariance in ((group, K_GROUP), (scatter, K_OWN), (noise.reshape(-1, 1), np.eye(1))):
        white = np.linalg.solve(np.linalg.cholesky(covariance), values.T)
        assert stats.kstest(white.ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize("method", ["NUTS", "SVI"])
def test_both_methods_find_the_exact_posterior(parts, method):
    model, start = hierarchy(parts), init_to_value(values=parts[1].start)
    if method == "NUTS":
        nuts = NUTS(model, step_size=0.7, adapt_step_size=False, init_strategy=start, max_tree_depth=2)
        mcmc = MCMC(nuts, 80, warmup_steps=0, disable_progbar=True)
        mcmc.run()
        samples = mcmc.get_samples()
    else:
        guide = AutoNormal(model, init_loc_fn=start, init_scale=0.7)
        svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.97}), Trace_ELBO())
        for _ in range(100):
            svi.step()
        samples = Predictive(guide, num_samples=80)()
    drawn, (mean, std) = Predictive(model, samples)("posterior"), exact()
    g = drawn["s.g"].numpy().reshape(-1, 3, LAGS)
    posteriors = parts[0].posterior(OWN | {"noise_variance": NOISE}, mean=drawn["group"])
    mixed = np.array([[one.impulse().mean[1:], one.impulse().std[1:]] for one in posteriors]).swapaxes(0, 1)
    for centre, spread in ((g.mean(0), g.std(0)), mixed):
        assert np.sqrt(np.mean(((centre - mean) / std) ** 2)) < 0.3
        assert np.mean(spread / std) == pytest.approx(1, abs=0.15)


def test_bad_input_is_refused(parts):
    with pytest.raises(gs.OptionError, match="Give lags"):
        gs.PyroModel.subjects([gs.Data(U[0], Y[0])])
    with pytest.raises(gs.DataError, match="Subject 1 differs"):
        gs.PyroModel.subjects([gs.Data(U[0], Y[0], dt=dt) for dt in (1, 2)], **reference.textbook(LAGS))
    with pytest.raises(gs.OptionError, match="axis of the 6 coefficients"):
        parts[0](mean=np.zeros(5))
    with pytest.raises(gs.OptionError, match="each of 3 subjects"):
        parts[0](OWN | {"noise_variance": [1.0, 2.0]})
