"""Every hand-written gradient against finite differences, and the structured factors against the dense one."""

import numpy as np
import pytest
import reference
import torch
from gpytorch.constraints import GreaterThan, Interval
from gpytorch.kernels import ScaleKernel
from gpytorch.priors import NormalPrior, UniformPrior
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close

import gpsysid as gs
from gpsysid import kernels
from gpsysid.fitting.selection import select
from gpsysid.inference.options import CRITERIA, Options
from gpsysid.model.bounds import Coordinate
from gpsysid.model.prior import EXACT, KernelPrior
from gpsysid.model.signals import Signals
from gpsysid.model.tunable import named_kernel
from gpsysid.numerics.factors import RecursiveFactor

KERNELS = {name: name for name in kernels.NAMED} | {
    "ss3": kernels.StableSplineKernel(order=3),
    "sum": kernels.TCKernel() + kernels.DIKernel(),
    "product": kernels.TCKernel() * kernels.DCKernel(),
    "bounded": ScaleKernel(
        kernels.TCKernel(decay_constraint=Interval(0.2, 0.9)), outputscale_constraint=GreaterThan(0.5)
    ),
    "prior": kernels.DCKernel(decay_prior=NormalPrior(0.5, 0.1)),
}


def objective(data, **options):
    signals = Signals(data)
    best = select(signals, 0, Options.parse(reference.textbook(15, share="none") | options, signals)).best
    return best.structure, best.evaluation.point.clip(-4, 4) + 0.3


def check_gradient(function, point):
    steps = 1e-5 * np.eye(len(point))
    numeric = [
        (function.evaluate(point + d, EXACT).value - function.evaluate(point - d, EXACT).value) / 2e-5 for d in steps
    ]
    assert_close(function.evaluate(point, EXACT).gradient, numeric, 1e-6)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("regularized", [False, True])
def test_evidence_gradient(kernel, regularized):
    structure, point = objective(gs.Data(*reference.record(1, 80, 0.7)[:2]), kernel=kernel)
    check_gradient(structure.objective(regularized=regularized, profile=False), point)


@pytest.mark.parametrize("kernel", ["tc", "dc", ["dc", KERNELS["ss3"]]], ids=["tc", "dc", "mixed"])
def test_a_large_model_has_the_same_gradient_from_the_bands_alone(kernel):
    rng = np.random.default_rng(0)
    data, held = gs.Data(rng.standard_normal((300, 2)), rng.standard_normal(300)), {"decay": 0.99, "scale": 0.1}
    structure, point = objective(data, kernel=kernel, lags=200, hyperparameters=held)
    banded, whole = (structure.objective(profile=False).evaluate(point, EXACT) for _ in range(2))
    assert whole.solution.inverse.shape == (400, 400)
    assert_close(banded.gradient, whole.gradient, 1e-9)
    assert banded.solution.hat_trace == pytest.approx(whole.solution.hat_trace, rel=1e-9)
    assert "inverse" not in vars(banded.solution)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("kernel", ["ss", "resonant", KERNELS["ss3"]], ids=["ss", "resonant", "dense"])
def test_criterion_gradient_with_several_blocks(criterion, kernel):
    u, y, _ = reference.record(2, 90)
    held = {"decay": 0.8}  # the gradient covers held hyperparameters too, and holding them keeps this quick
    options = {"model": "arx", "lags": 6, "offset": True, "hyperparameters": held}
    structure, point = objective(gs.Data(u, y + 3), kernel=kernel, criterion=criterion, **options)
    check_gradient(structure.objective(profile=False), point)


@pytest.mark.parametrize("noise_variance", [None, 0.5])
@pytest.mark.parametrize("kernel", ["ss", KERNELS["ss3"]], ids=["ss", "dense"])
def test_oracle_gradient(noise_variance, kernel):
    u, y, g = reference.record(2, 90)
    structure, point = objective(gs.Data(u, y), kernel=kernel, criterion=gs.Oracle(g, noise_variance))
    check_gradient(structure.objective(profile=False), point)


@given(st.sampled_from(list(kernels.NAMED)), st.integers(4, 40), st.lists(st.floats(-5, 3), min_size=4, max_size=4))
def test_recursion_is_the_module(name, count, x):
    prior = KernelPrior(named_kernel(name), 0, count)
    x = np.array(x[: len(prior.kernel.start)])
    factor = RecursiveFactor(0, count, prior.recursion(x)[0], torch.device("cpu"))
    precision = torch.zeros(factor.size, factor.size, dtype=torch.float64)
    factor.add_precision(precision)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(precision))
    expected = prior.covariance(x, count).detach().numpy()
    assert_close(factor.lift(factor.lift(inverse).T).numpy(), expected, 1e-9)
    assert prior.total_variance(x, count) == pytest.approx(expected.trace(), rel=1e-9)


@pytest.mark.parametrize("bounds", [(0, 1), (-1, 1), (2, np.inf), (-np.inf, 3), (-np.inf, np.inf)])
def test_coordinates_invert(bounds):
    coordinate = Coordinate("x", *bounds)
    assert coordinate.locate(coordinate.value(0.7).real) == pytest.approx(0.7)


def test_a_flat_prior_replaces_the_default_and_a_shared_one_counts_once():
    rng = np.random.default_rng(0)
    data = gs.Data(rng.standard_normal((60, 2)), rng.standard_normal(60))
    structure, point = objective(data, kernel=kernels.TCKernel(decay_prior=UniformPrior(0.0, 2.0)), share="shape")
    assert structure.objective(regularized=True).default_prior[1][[2, 4]].tolist() == [0, 0]
    assert structure.objective().penalty(point)[0] == pytest.approx(2 * np.log(2))
