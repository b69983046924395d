"""Each criterion against its definition, by refitting."""

from itertools import pairwise

import numpy as np
import pytest
import reference
from reference import assert_close, textbook
from scipy.linalg import block_diag

import gpsysid as gs
from gpsysid.fitting.selection import select
from gpsysid.inference.options import Options
from gpsysid.model.design import Design, Unknown
from gpsysid.model.prior import EXACT
from gpsysid.model.signals import Signals

N, LAGS, NOISE = 60, 12, 0.4
U, Y, G = reference.record(0, N, 0.6)
PHI, ONES = reference.regressors(U, LAGS), np.ones((N, 1))


def fitted(scale, decay, rows=slice(None), y=Y):
    """[θ, c] from the chosen rows."""
    return reference.condition(PHI[rows], y[rows], reference.kernel("tc", LAGS, scale, decay), NOISE, ONES[rows])[1]


def held_out(scale, decay, folds):
    design = np.hstack([PHI, ONES])
    errors = np.concatenate(
        [Y[fold] - design[fold] @ fitted(scale, decay, np.delete(np.arange(N), fold)) for fold in folds]
    )
    return len(errors) * np.log(np.mean(errors**2))


def hat(scale, decay):
    return np.hstack([PHI, ONES]) @ np.column_stack([fitted(scale, decay, y=unit) for unit in np.eye(N)])


def squares(smoother):
    return np.sum((Y - smoother @ Y) ** 2)


def expected_error(scale, decay):
    """Over noise of variance 0.9, for the plant cut to the fitted lags."""
    smoother, truth = np.column_stack([fitted(scale, decay, y=unit)[:-1] for unit in np.eye(N)]), G[1 : LAGS + 1]
    return 100 * np.log(np.sum((smoother @ PHI @ truth - truth) ** 2) + 0.9 * np.sum(smoother**2))


ORACLES = {"oracle": gs.Oracle(G), "mse": gs.Oracle(G, noise_variance=0.9)}
DEFINITIONS = {
    "mse": expected_error,
    "sure": lambda *eta: squares(h := hat(*eta)) / NOISE + 2 * h.trace(),
    "gcv": lambda *eta: N * np.log(squares(h := hat(*eta)) / N / (1 - h.trace() / N) ** 2),
    "loocv": lambda *eta: held_out(*eta, np.arange(N)[:, None]),
    "kfold": lambda *eta: held_out(*eta, [np.arange(*pair) for pair in pairwise(range(0, N + 1, 12))]),
    "holdout": lambda *eta: held_out(*eta, [np.arange(30, N)]),
    "oracle": lambda *eta: 100 * np.log(np.sum((fitted(*eta)[:-1] - G[1 : LAGS + 1]) ** 2)),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_is_its_definition_and_is_minimised(name):
    signals = Signals(gs.Data(U, Y))
    options = textbook(LAGS, offset=True, noise_variance=NOISE, criterion=ORACLES.get(name, name))
    best = select(signals, 0, Options.parse(options, signals)).best
    objective = best.evaluation.objective

    def value(log_scale, logit):
        return objective.evaluate(np.array([np.log(NOISE), log_scale, logit]), EXACT).value

    assert value(np.log(0.3), 1.0) == pytest.approx(DEFINITIONS[name](0.3, 1 / (1 + np.exp(-1))), rel=1e-9)
    assert best.value < min(value(a, b) for a in np.arange(-5.0, 6) for b in np.arange(-2.0, 5)) + 1e-3


def test_degrees_of_freedom_are_the_trace_of_the_hat_matrix():
    held = {"scale": 0.3, "decay": 0.7}
    post = gs.fit(gs.Data(U, Y), **textbook(LAGS, offset=True, noise_variance=NOISE, hyperparameters=held))
    assert post.degrees_of_freedom == pytest.approx(hat(0.3, 0.7).trace(), rel=1e-6)


@pytest.mark.parametrize("name", ["sure", "gcv", "loocv", "kfold"])
def test_a_transient_and_the_response_share_one_hat_matrix(name):
    signals = Signals(gs.Data(U, Y))
    options = textbook(LAGS, offset=True, noise_variance=NOISE, criterion=name)
    structure = select(signals, 0, Options.parse(options, signals)).best.structure
    columns = np.zeros((N, 3))
    columns[:20] = PHI[:20, :3] + np.random.default_rng(0).normal(size=(20, 3))  # much like the response's own
    unknown = (Unknown(columns[:, :0], columns, columns[:, :0]),)
    objective = structure.on(Design(signals, 0, structure.regression.terms, "zero", True, unknown=unknown)).objective()
    point = np.log([NOISE, 0.3, 0.7 / 0.3])

    design = np.hstack([PHI, columns, ONES])
    precision = block_diag(NOISE * np.linalg.inv(reference.kernel("tc", LAGS, 0.3, 0.7)), np.eye(3), 0)

    def fit(rows):
        return np.linalg.solve(design[rows].T @ design[rows] + precision, design[rows].T)

    def left_out(folds):
        rests = [np.delete(np.arange(N), fold) for fold in folds]
        errors = [Y[fold] - design[fold] @ fit(rest) @ Y[rest] for fold, rest in zip(folds, rests, strict=True)]
        return N * np.log(np.mean(np.square(errors)))

    smoother = design @ fit(slice(None))
    expected = {
        "sure": squares(smoother) / NOISE + 2 * smoother.trace(),
        "gcv": N * np.log(squares(smoother) / N / (1 - smoother.trace() / N) ** 2),
        "loocv": left_out(np.arange(N)[:, None]),
        "kfold": left_out(np.arange(N).reshape(5, -1)),
    }
    found = objective.evaluate(point, EXACT)
    assert found.solution.hat_trace == pytest.approx(smoother.trace(), rel=1e-9)
    assert found.value == pytest.approx(expected[name], rel=1e-9)
    sides = [[objective.evaluate(point + sign * 1e-5 * d, EXACT).value for d in np.eye(3)] for sign in (1, -1)]
    assert_close(found.gradient, np.subtract(*sides) / 2e-5, 1e-6)


def test_mean_square_error_is_equation_21():
    options = {"kernel": "tc", "lags": LAGS, "delay": 1, "initial": "zero", "offset": False, "noise_variance": NOISE}
    found = gs.mean_square_error(gs.Data(U, Y), G, 0.9, **options, hyperparameters={"scale": 0.3, "decay": 0.7})
    prior, gram, truth = reference.kernel("tc", LAGS, 0.3, 0.7), PHI.T @ PHI, G[1 : LAGS + 1]
    outer = np.linalg.inv(prior @ gram / NOISE + np.eye(LAGS))
    assert_close(found, 0.9 * outer @ (prior @ gram @ prior / NOISE**2 + np.outer(truth, truth) / 0.9) @ outer.T, 1e-9)


@pytest.mark.parametrize("criterion", ["sure", "gcv", "loocv", "kfold", "holdout"])
@pytest.mark.parametrize("options", [{}, {"model": "arx"}, {"noise": "ar", "initial": "estimate"}], ids=str)
def test_works_with_the_automatic_choices(criterion, options):
    u, y, g = reference.record(1, 400, snr=100)
    post = gs.fit(gs.Data(u[100:], y[100:]), criterion=criterion, kernel="tc", lags=40, **options)
    assert np.linalg.norm(post.impulse(100).mean - g[:100]) < 0.1 * np.linalg.norm(g)
    assert post.estimate.equations[0].choices["tuning"] == criterion
