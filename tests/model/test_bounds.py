"""However a bound is stated, the result is the optimum inside it."""

import math
import pickle

import numpy as np
import pyro
import pytest
import reference
import torch
from gpytorch.constraints import GreaterThan, Interval, Positive
from gpytorch.kernels import Kernel, RBFKernel, ScaleKernel
from gpytorch.priors import GammaPrior, HalfNormalPrior, NormalPrior, UniformPrior
from scipy import optimize, stats

import gpsysid as gs
from gpsysid.kernels import DCKernel, MultipleKernel, TCKernel
from gpsysid.model.tunable import KernelCopy, TunableKernel

U, Y, _ = reference.record(0, 150)
DATA, PHI = gs.Data(U, Y), reference.regressors(U, 20)
LOW, HIGH = 1 / 64, 1 / 16


def with_prior(kernel, prior, closure):
    kernel.register_prior("extra_prior", prior, closure)
    return kernel


def root_of_scale(module):
    return module.outputscale.sqrt()


def time_constant(module):
    return -2 / module.decay.log()


class Bare(Kernel):
    """TC, reading its parameter with no transform."""

    def __init__(self, constraint=None):
        super().__init__()
        self.register_parameter("decay", torch.nn.Parameter(torch.tensor(0.375)))
        if constraint is not None:
            self.register_constraint("decay", constraint)

    def forward(self, x1, x2, **options):
        return self.decay ** torch.maximum(x1, x2.mT)


def scaled(**options):
    return ScaleKernel(TCKernel(), **options)


SCALE, DECAY = [(LOW, HIGH), (0.01, 0.999)], [(1e-3, 1e3), (0.25, 0.5)]
BOUNDED = {
    "uniform scale": (scaled(outputscale_prior=UniformPrior(LOW, HIGH)), SCALE),
    "uniform root": (with_prior(scaled(), UniformPrior(1 / 8, 1 / 4), root_of_scale), SCALE),
    "transformed": (scaled(outputscale_prior=UniformPrior(-6.0, -4.0, transform=torch.log2)), SCALE),
    "unenforced scale": (scaled(outputscale_constraint=Interval(LOW, HIGH, transform=None)), SCALE),
    "wide": (scaled(outputscale_prior=UniformPrior(0.0, 1e20)), [DECAY[0], SCALE[1]]),
    "positive": (scaled(outputscale_constraint=Positive(transform=None)), [DECAY[0], SCALE[1]]),
    "floor": (scaled(outputscale_constraint=GreaterThan(64.0, transform=None)), [(64, 1e3), SCALE[1]]),
    "uniform decay": (TCKernel(decay_prior=UniformPrior(0.25, 0.5)), DECAY),
    "time constant": (with_prior(TCKernel(), UniformPrior(2 / math.log(4), 2 / math.log(2)), time_constant), DECAY),
    "bare, unenforced": (Bare(Interval(0.25, 0.5, transform=None)), DECAY),
    "bare, uniform": (with_prior(Bare(), UniformPrior(0.25, 0.5), "decay"), DECAY),
}


@pytest.mark.parametrize("case", BOUNDED)
def test_the_fit_is_the_optimum_within_the_bounds(case):
    def cost(logs):
        scale, decay, noise = np.exp(logs)
        return -reference.condition(PHI, Y, reference.kernel("tc", 20, scale, decay), noise)[0]

    kernel, bounds = BOUNDED[case]
    box = np.log([*bounds, (1e-3, 1e2)])
    best = optimize.minimize(cost, box.mean(1), bounds=box)
    found = gs.fit(DATA, **reference.textbook(20, kernel=kernel))
    np.testing.assert_allclose(list(found.hyperparameters.values()), np.exp(best.x), rtol=0.01)
    assert found.log_evidence == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.filterwarnings("ignore::gpsysid.errors.SamplerWarning")
@pytest.mark.parametrize("case", ["uniform root", "unenforced scale", "bare, unenforced"])
def test_draws_stay_within_the_bounds(case):
    kernel, bounds = BOUNDED[case]
    draws = gs.sample(DATA, chains=1, draws=20, warmup=15, seed=0, **reference.textbook(20, kernel=kernel))
    for name, (low, high) in zip(("scale", "decay"), bounds, strict=True):
        values = draws.hyperparameter_draws[name]
        assert low <= values.min() < values.max() <= high


@pytest.mark.parametrize(
    "kernel",
    [
        TCKernel(decay_prior=UniformPrior(0.25, 2.0), decay_constraint=Interval(0.0, 0.5)),
        TCKernel(decay_prior=NormalPrior(0.5, 0.25), decay_constraint=Interval(0.25, 0.5, transform=None)),
    ],
)
def test_a_pyro_site_has_the_bounds_of_prior_and_constraint_together(kernel):
    model = gs.PyroModel(DATA, **reference.textbook(20, kernel=kernel))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        site = pyro.poutine.trace(model).get_trace().nodes["decay"]["fn"]
        draws = site.sample((2000,)).numpy()
    assert (site.support.lower_bound, site.support.upper_bound) == (0.25, 0.5)
    exact = (
        stats.truncnorm(-1, 0, 0.5, 0.25) if isinstance(kernel.decay_prior, NormalPrior) else stats.uniform(0.25, 0.25)
    )
    assert stats.kstest(draws, exact.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (DCKernel(correlation_prior=HalfNormalPrior(1.0)), [(0, math.inf), (0, 1), (0, 1)]),
        (RBFKernel(lengthscale_prior=UniformPrior(2.0, 8.0)), [(0, math.inf), (2, 8)]),
        (
            with_prior(TCKernel(), UniformPrior(0.125, 4.0), lambda m: -m.decay.log2()),
            [(0, math.inf), (1 / 16, 0.5**0.125)],
        ),
        (
            with_prior(DCKernel(), GammaPrior(2.0, 1.0), lambda m: m.decay * m.correlation**2),
            [(0, math.inf), (0, 1), (-1, 1)],
        ),
        (
            with_prior(MultipleKernel([TCKernel(), DCKernel()]), UniformPrior(1.0, 2.0), lambda m: m.weights[1]),
            [(0, math.inf), (1, 2)],
        ),
    ],
)
def test_the_module_follows_the_narrowed_coordinates(kernel, expected):
    tunable = TunableKernel(kernel)
    np.testing.assert_allclose([(one.lower, one.upper) for one in tunable.coordinates], expected, rtol=1e-10)
    module = KernelCopy(tunable).load(np.full(len(expected), 0.7))
    held = [bound.transform(raw).flatten() for _, raw, bound in module.named_parameters_and_constraints()]
    values = [one.value(0.7).real for one in tunable.coordinates]
    np.testing.assert_allclose(torch.cat(held)[: len(values)].detach(), values, rtol=1e-12)


def test_a_loaded_copy_survives_the_way_to_a_worker():
    own = KernelCopy(TunableKernel(BOUNDED["bare, unenforced"][0]))
    own.load(np.ones(2))
    clone = pickle.loads(pickle.dumps(own))
    decay = clone.load(np.zeros(2)).base_kernel.decay
    assert (decay.item(), torch.autograd.grad(decay, clone.leaves[1])[0].item()) == (0.375, 0.0625)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (TCKernel(decay_prior=UniformPrior(2.0, 3.0)), "allows no value"),
        (with_prior(TCKernel(), UniformPrior(2.0, 3.0), lambda m: m.decay**2), "allows no value"),
        (with_prior(DCKernel(), UniformPrior(0.1, 0.5), lambda m: m.correlation**2), "not monotone"),
        (with_prior(DCKernel(), UniformPrior(0.1, 0.5), lambda m: m.decay * m.correlation), "other hyperparameters"),
    ],
)
def test_a_support_that_gives_no_range_is_refused(kernel, message):
    with pytest.raises(gs.OptionError, match=message):
        gs.fit(DATA, kernel=kernel)
