import math

import numpy as np
import pytest
import reference
import torch
from gpytorch import priors
from gpytorch.constraints import Interval
from gpytorch.kernels import PeriodicKernel, ScaleKernel
from scipy import special, stats

import gpsysid as gs
from gpsysid.kernels import DCKernel, TCKernel
from gpsysid.sampling.sample import objective_of, settle
from gpsysid.sampling.target import Target
from gpsysid.sampling.tuning import PlateauProposal, Proposal

U, Y, _ = reference.record(0, 50)


def target(noise_prior=None, u=U, **options):
    _, (selection,) = settle(gs.Data(u, Y), reference.textbook(10) | options)
    return Target(objective_of(selection), noise_prior)


def root_of_scale(module):
    return module.outputscale.sqrt()


def with_prior_on_the_root():
    kernel = ScaleKernel(TCKernel())
    kernel.register_prior("size_prior", priors.HalfNormalPrior(2.0), root_of_scale)
    return kernel


def default_noise(v):
    return stats.lognorm(5, scale=np.mean(Y**2) * math.exp(-2)).logpdf(v["noise_variance"])


def default_scale(v):
    return stats.lognorm(6, scale=v["noise_variance"] / U.var()).logpdf(v["scale"])


def default_decay(v):
    return stats.norm(2.5, 2.5).logpdf(special.logit(v["decay"])) - math.log(v["decay"] * (1 - v["decay"]))


CASES = {
    "defaults": ({}, lambda v: default_noise(v) + default_scale(v) + default_decay(v)),
    "gamma and normal": (
        {
            "kernel": ScaleKernel(
                TCKernel(decay_prior=priors.NormalPrior(0.5, 0.25), decay_constraint=Interval(0.25, 0.875)),
                outputscale_prior=priors.GammaPrior(2.0, 0.5),
            ),
            "noise_prior": priors.HalfCauchyPrior(torch.tensor(0.5, dtype=torch.float64)),
        },
        lambda v: (
            stats.halfcauchy(scale=0.5).logpdf(v["noise_variance"])
            + stats.gamma(2, scale=2).logpdf(v["scale"])
            + stats.norm(0.5, 0.25).logpdf(v["decay"])
        ),
    ),
    "uniform": (
        {
            "kernel": TCKernel(decay_prior=priors.UniformPrior(0.25, 0.875)),
            "noise_prior": priors.UniformPrior(0.125, 2.0),
        },
        default_scale,
    ),
    "a function of the scale": (
        {"kernel": with_prior_on_the_root()},
        lambda v: default_noise(v) + default_decay(v) + stats.chi2(1, scale=4).logpdf(v["scale"]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_density_is_evidence_times_prior_times_jacobian(case):
    options, log_prior = CASES[case]
    found, gaps, steps = target(**options), [], 1e-5 * np.eye(3)

    def values(position):
        return found.evidence.values(found.point(position))

    for position in np.random.default_rng(0).normal(size=(4, 3)):
        v = values(position)
        kernel = reference.kernel("tc", 10, v["scale"], v["decay"])
        evidence = reference.condition(reference.regressors(U, 10), Y, kernel, v["noise_variance"])[0]
        jacobian = [np.subtract(*(list(values(position + s * step).values()) for s in (1, -1))) for step in steps]
        density = found.density(position)
        gaps.append(density.value / 2 + evidence + log_prior(v) + np.linalg.slogdet(jacobian)[1])
        slope = [(found.density(position + step).value - found.density(position - step).value) / 2e-5 for step in steps]
        np.testing.assert_allclose(density.slope, slope, rtol=1e-5, atol=1e-5)
    assert np.ptp(gaps) < 1e-5


def test_a_bounded_prior_leaves_no_wall():
    found = target(**CASES["uniform"][0])
    for edge, decay in ((-12.0, 0.25), (12.0, 0.875)):
        position = np.array([edge, 0.0, edge])
        assert found.density(position) is not None
        assert found.evidence.values(found.point(position))["decay"] == pytest.approx(decay, abs=1e-4)


def test_wild_proposals_raise_nothing():
    found = target(kernel=PeriodicKernel() * TCKernel(), lags=30)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        densities = [found.density(one) for one in rng.normal(0, rng.choice([1, 15, 40, 300], (200, 5)))]
    assert None in densities
    assert all(np.isfinite(one.slope).all() for one in densities if one is not None)


def test_a_shared_hyperparameter_takes_its_prior_once():
    u = np.column_stack([U, U[::-1]])
    gaps = []
    wide, narrow = (
        target(u=u, kernel=TCKernel(decay_prior=prior), share="shape")
        for prior in (priors.UniformPrior(0.0, 1.0), priors.NormalPrior(0.5, 0.25))
    )
    for position in np.random.default_rng(0).normal(size=(3, 4)):
        decay = wide.evidence.values(wide.point(position))["u2.decay"]
        gaps.append(narrow.density(position).value - wide.density(position).value - ((decay - 0.5) / 0.25) ** 2)
    assert np.ptp(gaps) < 1e-6


def test_a_prior_on_several_hyperparameters_at_once_is_refused():
    kernel = DCKernel()
    kernel.register_prior("joint", priors.NormalPrior(0.0, 1.0), lambda m: m.decay - m.correlation)
    with pytest.raises(gs.OptionError, match="several hyperparameters"):
        target(kernel=kernel)


def test_a_noise_prior_must_be_usable():
    with pytest.raises(gs.OptionError, match="noise_prior must be"):
        target(0.1)
    with pytest.raises(gs.OptionError, match="held fixed"):
        target(torch.distributions.Gamma(1.0, 1.0), noise_variance=0.1)


@pytest.mark.parametrize("kind", [Proposal, PlateauProposal])
def test_a_proposal_draws_from_the_density_that_it_reports(kind):
    rng = np.random.default_rng(0)
    proposal = kind(np.column_stack([rng.exponential(size=60), rng.normal(size=60)]), np.eye(2))
    draws = np.array([proposal.draw(rng) for _ in range(8000)])
    # Weighted by any density over the proposal's, the draws have that density's mass and moments.
    weights = stats.norm([1, 0], 0.7).pdf(draws).prod(1) / np.exp([proposal.log_density(one) for one in draws])
    assert weights.mean() * np.linalg.det(proposal.root) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(np.average((draws - [1, 0]) ** 2, 0, weights), 0.49, atol=0.025)
