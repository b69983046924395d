"""The compressed statistics against the dense Gaussian model that they stand for."""

from dataclasses import replace

import numpy as np
import pytest
import reference
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close
from scipy import linalg, signal

import gpsysid as gs
from gpsysid.estimate import Term
from gpsysid.model import regression as module
from gpsysid.model.design import Design, Unknown
from gpsysid.model.objective import Objective
from gpsysid.model.prior import EXACT, KernelPrior
from gpsysid.model.regression import Regression
from gpsysid.model.signals import Signals
from gpsysid.model.tunable import named_kernel
from gpsysid.numerics.autoregression import Autoregression
from gpsysid.numerics.factors import DenseFactor
from gpsysid.numerics.solution import Solution
from gpsysid.numerics.whitening import Noise

N, LAGS = 60, 8


def noise_covariance(noise, times, weights):
    """Of an AR process that starts afresh after each gap, whose weighted innovations carry a random walk."""
    polynomial = noise.colour.polynomial
    pulse = signal.lfilter([1], polynomial, np.eye(1, 2000)[0])
    stationary = linalg.toeplitz(np.correlate(pulse, pulse, "full")[1999 : 1999 + N])
    runs = np.split(times, np.flatnonzero(np.diff(times) > 1) + 1)
    root = linalg.block_diag(*(np.linalg.cholesky(stationary[: len(run), : len(run)]) for run in runs))
    walk = noise.drift / polynomial.sum() ** 2 * np.minimum.outer(times - times[0], times - times[0])
    gain = np.linalg.inv(root).sum(1)  # of each row's prediction error, from a constant
    return root @ (np.diag(1 / weights) + gain[:, None] * walk * gain) @ root.T


@settings(max_examples=100)
@given(
    initial=st.sampled_from(["zero", "steady", "discard", "periodic", "estimate"]),
    offset=st.sampled_from([False, True, "linear"]),
    delay=st.integers(-2, 3),
    reflections=st.sampled_from([None, [], [-0.7], [-0.8, 0.3]]),
    drift=st.sampled_from([0.0, 0.05]),
    weighted=st.booleans(),
    transient=st.booleans(),
    precise=st.booleans(),
    missing=st.lists(st.integers(0, N - 1), max_size=4),
)
def test_any_regression_is_its_dense_model(
    initial, offset, delay, reflections, drift, weighted, transient, precise, missing
):
    """`reflections` of None stands for a plain `Regression`, and the rest for a `Design`."""
    rng = np.random.default_rng(0)
    u, y = rng.normal([[4.0], [-30.0]], 1, (2, N))
    y[missing] = np.nan
    general = reflections is not None
    noise = Noise(1.0, Autoregression(np.array(reflections or [])), drift * general)
    weights = rng.uniform(0.2, 2, N) if weighted and general else np.ones(N)
    columns = np.pad(rng.standard_normal((12, 2 * (transient and general))), ((0, N - 12), (0, 0)))
    structure = Signals(gs.Data(u, y)), 0, (Term("input", 0, delay, LAGS),), initial, offset
    unknown = (Unknown(columns[:, :0], columns, columns[:, :0]),)
    regression = (
        Design(*structure, noise=noise, unknown=unknown, weights=(weights,)) if general else Regression(*structure)
    )
    prior = reference.kernel("tc", LAGS)
    statistics = regression.statistics(precise=precise)
    solution = Solution(statistics, [DenseFactor.from_covariance(0, torch.from_numpy(prior))])

    past = {"zero": 0.0, "steady": u[0], "discard": np.nan, "periodic": "periodic", "estimate": u.mean()}[initial]
    flat = np.column_stack([np.ones(N), (np.arange(N) - N + 1) / N])[:, : regression.flat]
    table = np.column_stack([reference.regressors(u, LAGS, delay, past), columns, flat, y])
    times = np.flatnonzero(np.isfinite(table).all(1) & (np.arange(N) >= regression.first_row))
    whiten = np.linalg.inv(np.linalg.cholesky(noise_covariance(noise, times, weights[times])))
    phi, flat, target = np.hsplit(whiten @ table[times], [LAGS + columns.shape[1], -1])
    whole = np.eye(phi.shape[1])
    whole[:LAGS, :LAGS] = prior
    evidence, mean, covariance = reference.condition(phi, target[:, 0], whole, 1.0, flat)

    assert -solution.deviance(1.0) / 2 == pytest.approx(evidence + np.log(whiten.diagonal()).sum(), rel=1e-9)
    assert_close(solution.mean.numpy(), mean[:LAGS], 1e-8)
    assert_close(solution.covariance.numpy(), covariance[:LAGS, :LAGS], 1e-8)
    if offset:
        lever, leeway = regression.constant(0, statistics)
        at = phi.shape[1]
        assert lever @ np.append(-mean[:LAGS], 1) == pytest.approx(mean[at], rel=1e-8)
        assert leeway + lever[:-1] @ covariance[:LAGS, :LAGS] @ lever[:-1] == pytest.approx(
            covariance[at, at], rel=1e-7
        )


def test_chunks_change_nothing(monkeypatch):
    u, y, _ = reference.record(0, 900)
    y[[5, 400, 401]] = np.nan
    terms = (Term("input", 0, 1, 6), Term("output", 0, 1, 3))
    regression = Regression(Signals(gs.Data(u, y)), 0, terms, "steady", "linear")
    whole = regression.statistics()
    monkeypatch.setattr(module, "_ROWS", 50)
    monkeypatch.setattr(module, "_VALUES", 100)
    for precise in (False, True):
        assert_close(regression.statistics(precise=precise).gram.numpy(), whole.gram.numpy(), 1e-12)


def test_outputs_share_their_statistics(monkeypatch):
    rng = np.random.default_rng(0)
    u, y = rng.standard_normal((200, 2)), rng.standard_normal((200, 3))
    first = Regression(Signals(gs.Data(u, y)), 0, (Term("input", 0, 0, 5), Term("input", 1, 1, 4)), "zero", True)
    alone = replace(first, signals=Signals(gs.Data(u, y[:, 2]))).statistics()
    first.statistics()
    monkeypatch.setattr(module, "LaggedGram", None)  # a second pass over the data would now fail
    assert_close(replace(first, output=2).statistics().gram.numpy(), alone.gram.numpy(), 1e-13)


@pytest.mark.parametrize("name", ["tc", "dc", "ss"])
def test_a_graded_prior_is_the_kernel_at_the_knots(name):
    u, y, _ = reference.record(0, 150)
    design = Design(Signals(gs.Data(u, y)), 0, (Term("input", 0, 1, 120),), "zero", False, dense=(6,))
    knots = design.knots(0)
    hats = np.column_stack([np.interp(np.arange(120), knots, unit) for unit in np.eye(len(knots))])
    objective = Objective(
        design.statistics(), [KernelPrior(named_kernel(name), 0, len(knots), knots=knots)], profile=False
    )
    point = np.array([-1.0, 0.3, 2.8, 1.5])[: len(objective.origin)]
    values, found = objective.values(point), objective.evaluate(point, EXACT)
    prior = reference.kernel(name, 120, *list(values.values())[:-1])[knots[:, None], knots]
    evidence, mean, _ = reference.condition(reference.regressors(u, 120) @ hats, y, prior, values["noise_variance"])
    assert len(knots) < 35
    assert -found.deviance / 2 == pytest.approx(evidence, rel=1e-9)
    assert_close(design.response(0, found.solution.mean.numpy()[:, None])[:, 0], hats @ mean, 1e-7)
    sides = [[objective.evaluate(point + sign * 1e-5 * d, EXACT).value for d in np.eye(len(point))] for sign in (1, -1)]
    assert_close(found.gradient, np.subtract(*sides) / 2e-5, 1e-5)
