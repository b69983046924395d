"""One contract that every kernel meets."""

import pickle
from copy import deepcopy

import gpytorch
import mpmath
import numpy as np
import pytest
import reference
import torch
from gpytorch.constraints import Interval
from gpytorch.kernels import ScaleKernel
from gpytorch.priors import NormalPrior
from reference import assert_close

import gpsysid as gs
from gpsysid import kernels

LAGS = torch.arange(12, dtype=torch.float64)

BUILDERS = {name: lambda kind=kind, **options: kind(**options) for name, kind in kernels.NAMED.items()}
BUILDERS["ss3"] = lambda **options: kernels.StableSplineKernel(order=3, **options)

every_kernel = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def dense(kernel, *lags):
    return kernel(*(lags or [LAGS])).to_dense().detach().numpy()


@pytest.mark.parametrize("name", kernels.NAMED)
@pytest.mark.parametrize("decay", [1e-6, 0.7, 1 - 1e-9])
def test_entries_are_the_papers(name, decay):
    kernel = kernels.NAMED[name](decay=decay, **reference.SHAPES[name])
    assert_close(dense(kernel), reference.kernel(name, 12, 1, decay, **reference.SHAPES[name]), 1e-12)


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_stable_spline_is_the_integral_55(order):
    kernel = dense(kernels.StableSplineKernel(0.8, order=order))
    for i, j in [(0, 0), (2, 7), (11, 4)]:
        s, t = 0.8**i, 0.8**j
        integral = mpmath.quad(lambda u, s=s, t=t: ((s - u) * (t - u)) ** (order - 1), [0, min(s, t)])
        assert kernel[i, j] == pytest.approx(float(integral / mpmath.factorial(order - 1) ** 2), rel=1e-10)


@every_kernel
def test_is_a_float64_covariance_with_a_diagonal(build):
    kernel = build(decay=0.8)
    matrix = dense(kernel)
    assert all(parameter.dtype == torch.float64 for parameter in kernel.parameters())
    assert np.linalg.eigvalsh(matrix).min() > -1e-14
    assert_close(kernel(LAGS, diag=True).detach().numpy(), matrix.diagonal(), 1e-15)
    assert_close(dense(kernel, LAGS[:3], LAGS[2:]), matrix[:3, 2:], 1e-15)
    assert_close(dense(kernel, LAGS.long()), matrix, 1e-15)
    assert np.array_equal(dense(kernel, LAGS.float()), matrix.astype(np.float32))
    assert_close(kernel(LAGS)[2:5, 1:3].to_dense().detach().numpy(), matrix[2:5, 1:3], 1e-15)


class Smoother(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


OTHERS = {
    "spline": kernels.SplineKernel,
    "rank one": lambda: kernels.RankOneKernel([1.0, -2.0, 0.5]),
    "multiple": lambda: kernels.MultipleKernel([kernels.TCKernel(), gpytorch.kernels.RBFKernel()]),
    "scaled": lambda: ScaleKernel(kernels.TCKernel()),
    "sum": lambda: ScaleKernel(kernels.TCKernel()) + gpytorch.kernels.RBFKernel(),
}


@pytest.mark.parametrize("cast", [False, True])
@pytest.mark.parametrize("build", (BUILDERS | OTHERS).values(), ids=BUILDERS | OTHERS)
def test_works_in_a_float32_exact_gp(build, cast):
    def results(model, x):
        loss = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), model.train_targets)
        loss.backward()
        found = model.likelihood(model.eval()(x[2:5]))
        assert loss.dtype == found.mean.dtype == x.dtype
        return torch.cat([loss[None], found.mean, found.variance]).detach().numpy()

    x, y = LAGS.float(), 0.8 ** LAGS.float()
    single, double = Smoother(x, y, build()), Smoother(LAGS, y.double(), build()).double()
    assert_close(results(single.float() if cast else single, x), results(double, LAGS), 1e-3)


@every_kernel
def test_batches(build):
    decays = torch.tensor([[0.3, 0.6, 0.9], [0.5, 0.7, 0.8]], dtype=torch.float64)
    kernel = build(decay=decays, batch_shape=torch.Size([2, 3]))
    assert dense(kernel).shape == (2, 3, 12, 12)
    assert_close(dense(kernel)[1, 2], dense(build(decay=0.8)), 1e-14)
    assert_close(dense(kernel[0])[1], dense(build(decay=0.6)), 1e-14)
    assert_close(kernel(LAGS, diag=True).detach().numpy(), np.einsum("...ii->...i", dense(kernel)), 1e-15)


@every_kernel
def test_composes(build):
    one, other = build(decay=0.8), kernels.DCKernel(0.6, 0.4)
    scaled = ScaleKernel(one).double()
    scaled.outputscale = 3.0
    assert_close(dense(scaled), 3 * dense(one), 1e-14)
    assert_close(dense(one + other), dense(one) + dense(other), 1e-14)
    assert_close(dense(one * other), dense(one) * dense(other), 1e-14)
    assert_close((scaled + other)(LAGS, diag=True).detach().numpy(), (3 * dense(one) + dense(other)).diagonal(), 1e-14)


@every_kernel
def test_constraints_priors_and_pickling(build):
    kernel = build(decay=0.6, decay_constraint=Interval(0.5, 0.75), decay_prior=NormalPrior(0.6, 0.01))
    with pytest.raises(gs.OptionError, match="decay must lie between"):
        kernel.decay = 0.9
    for clone in (pickle.loads(pickle.dumps(kernel)), deepcopy(kernel)):
        ((_, module, _, closure, _),) = clone.named_priors()
        assert closure(module).item() == pytest.approx(0.6, abs=1e-15)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            clone.sample_from_prior("decay_prior")
        assert 0 < abs(clone.decay.item() - 0.6) < 0.05
    assert kernel.decay.item() == pytest.approx(0.6, abs=1e-15)


@every_kernel
def test_gradients(build):
    kernel = build(decay=0.8)  # a DC kernel starts at correlation 0, where 0⁰ has a slope of its own
    names, values = zip(*kernel.named_parameters(), strict=True)

    def matrix(*raw):
        with gpytorch.settings.lazily_evaluate_kernels(False):
            return torch.func.functional_call(kernel, dict(zip(names, raw, strict=True)), (LAGS[:5],)).to_dense()

    assert torch.autograd.gradcheck(matrix, [value.detach().requires_grad_() for value in values])


def test_multiple_and_rank_one():
    g = np.array([1.0, -2.0, 0.5])
    kernel = kernels.MultipleKernel([kernels.TCKernel(0.5), kernels.RankOneKernel(g)], weights=[2.0, 3.0])
    expected = 2 * reference.kernel("tc", 12, 1, 0.5) + 3 * np.pad(np.outer(g, g), (0, 9))
    assert_close(dense(kernel), expected, 1e-12)
    assert_close(kernel(LAGS, diag=True).detach().numpy(), expected.diagonal(), 1e-12)
    assert [name for name, value in kernel.named_parameters() if value.requires_grad] == ["raw_weights"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.StableSplineKernel(order=0),
        lambda: kernels.StableSplineKernel(order=1.5),
        lambda: kernels.TCKernel(1.2),
        lambda: kernels.RankOneKernel([0, 0]),
        lambda: kernels.MultipleKernel([]),
        lambda: kernels.TCKernel()(torch.zeros(3, 2)).to_dense(),
    ],
)
def test_refusals(make):
    with pytest.raises(gs.OptionError):
        make()
