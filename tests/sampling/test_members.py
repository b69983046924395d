from dataclasses import replace

import numpy as np
import pytest
import reference
from scipy import linalg, signal, special, stats

import gpsysid as gs
from gpsysid.families.rational import RationalComponent, _target
from gpsysid.numerics.autoregression import Autoregression
from gpsysid.numerics.rational import _FRACTION, _MEAN, _SPREAD, polynomial
from gpsysid.numerics.whitening import Noise, Whitener
from gpsysid.sampling import noise
from gpsysid.sampling.poles import PoleMember
from gpsysid.sampling.sample import sample, settle

pytestmark = pytest.mark.filterwarnings("ignore::gpsysid.errors.GpsysidWarning")

U, Y, G = reference.record(1, 80, snr=5.0)
KNOWN_START = {"noise": "white", "initial": "zero", "offset": False, "model": "fir"}


def poles(data, **options):
    members = settle(data, options)[1][0].members
    return PoleMember(next(one.component for one in members if isinstance(one.component, RationalComponent)), None, 6)


@pytest.mark.parametrize("in_coefficients", [False, True])
def test_the_density_of_the_poles_is_the_dense_evidence_times_their_prior(in_coefficients):
    member = poles(gs.Data(U, Y), **KNOWN_START)
    member.walls, (group,), base = in_coefficients, member.component.groups, member.component.base
    (delay,), order, taps = group.order
    energy, gaps = _target(base, [group], 0).energies[0], []
    for shift in 0.5 * np.random.default_rng(0).normal(size=(4, 1 + order)):
        position = member.position(member.start) + shift
        angles, variance = member._poles(position), np.exp(position[0])
        a, jacobian = polynomial(angles)
        shifts = linalg.toeplitz(signal.lfilter([1], a, np.eye(1, 80)[0]), np.zeros(group.order.width))
        late = np.array([[1, -_FRACTION], [0, _FRACTION]]) / np.linalg.norm(shifts[:, 0])
        span = shifts @ late if group.order.width > taps else linalg.orth(shifts)
        prior = variance * energy / taps * span @ span.T
        expected = reference.condition(reference.regressors(U, 80, delay), Y, prior, variance)[0]
        expected += stats.norm(_MEAN * (-1.0) ** np.arange(1, order + 1), _SPREAD).logpdf(angles).sum()
        expected += stats.norm(np.log(np.mean(Y**2)) - 2, 5).logpdf(position[0])
        gaps.append(member.density(position).value / 2 + expected - in_coefficients * np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-6


def test_the_gradient_over_the_poles_holds_for_several_inputs_and_running_records():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(2, 130, 2))
    y = signal.lfilter([0, 1], [1, -1.2, 0.7], u[..., 0]) + signal.lfilter([0, 0, 1], [1, -0.8], u[..., 1])
    y += signal.lfilter([0.2], [1, -0.7], rng.normal(size=y.shape))
    member = poles([gs.Data(*pair) for pair in zip(u[:, 50:], y[:, 50:], strict=True)], noise="ar", initial="estimate")
    position = member.position(member.start)
    position += 0.3 * rng.normal(size=len(position))
    for member.walls in (False, True):
        steps = 1e-5 * np.eye(len(position))
        slope = [(member.density(position + one).value - member.density(position - one).value) / 2e-5 for one in steps]
        np.testing.assert_allclose(member.density(position).slope, slope, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def design():
    return settle(gs.Data(U[:30], Y[:30]), reference.textbook(5, noise="ar"))[1][0].best.regression


@pytest.mark.parametrize("drift", [0.0, 0.05])
def test_steps_on_the_noise_filter_keep_its_posterior(design, drift):
    rng = np.random.default_rng(0)
    v, grid = signal.lfilter([1], [1, -0.8], rng.normal(size=60))[30:], np.linspace(-0.995, 0.995, 200)

    def log_density(k):
        if not drift:
            return stats.multivariate_normal(cov=linalg.toeplitz((-k) ** np.arange(30)) / (1 - k**2)).logpdf(v)
        whiten = Whitener(Noise(1.0, Autoregression(np.array([k])), drift), np.ones(29))
        return -(whiten.logdet + np.sum(whiten(v[:, None]) ** 2)) / 2

    weights = special.softmax(list(map(log_density, grid)))
    design = replace(design, noise=Noise(1.0, Autoregression(np.zeros(1)), drift))
    state, step, drawn = noise.NoiseState(design.noise), noise.FilterStep(design), []
    whiteners = state.whiteners(design)
    for _ in range(1500):
        state, whiteners = step(state, whiteners, [v], 1.0, rng)
        drawn.append(state.noise.colour.reflections[0])
    deviation = np.sqrt(weights @ (grid - weights @ grid) ** 2)
    assert abs(np.mean(drawn) - weights @ grid) < 0.15 * deviation
    assert np.std(drawn) == pytest.approx(deviation, rel=0.1)


def test_steps_on_the_tails_keep_the_posterior_of_freedom_and_scale(design):
    rng = np.random.default_rng(0)
    v, (log_variance, log_freedom) = rng.standard_t(2.5, 30), np.meshgrid(*[np.linspace(-3, 6, 90)] * 2)
    logs = stats.t(np.exp(log_freedom)[..., None], scale=np.exp(log_variance / 2)[..., None]).logpdf(v).sum(-1)
    weights = special.softmax(logs + stats.norm(*noise.FREEDOM_PRIOR).logpdf(log_freedom) - log_variance**2 / 2)
    state, variance, drawn = noise.NoiseState(Noise(1.0), 6.0, (np.ones(30),)), 1.0, []
    for _ in range(1000):
        state, variance = noise.tails_step(design, state, [v], variance, lambda x: -(x**2) / 2, rng)
        drawn.append(np.log([variance, state.freedom]))
    for values, exact in zip(np.transpose(drawn), (log_variance, log_freedom), strict=True):
        mean = np.sum(weights * exact)
        assert values.mean() == pytest.approx(mean, abs=0.15 * values.std())
        assert values.std() == pytest.approx(np.sqrt(np.sum(weights * (exact - mean) ** 2)), rel=0.1)


def test_a_drift_is_drawn_from_its_posterior_under_the_whitened_likelihood():
    rng, gaps, model = np.random.default_rng(0), np.array([1, 1, 3, 1, 1.0]), Autoregression(np.array([-0.6]))
    v, weights, drifting = rng.normal(size=6), rng.gamma(2, 0.5, 6), Noise(1.0, model, 0.3)
    whole, plain = Whitener(drifting, gaps, weights)(np.eye(6)), Whitener(Noise(1.0, model), gaps)(np.eye(6))
    # e has the covariance 1 / w, and is the part of the filtered residuals that is not drift.
    lever = np.linalg.inv(plain).T / weights[:, None]
    drawn = np.array([noise._innovations(drifting, v, gaps, weights, 1.0, rng)[0] for _ in range(1500)])
    np.testing.assert_allclose(drawn.mean(0), lever @ whole.T @ whole @ v, atol=0.06)
    np.testing.assert_allclose(drawn.var(0), 1 / weights - np.sum((lever @ whole.T) ** 2, 1), rtol=0.12, atol=1e-9)


def test_delays_are_drawn_by_their_evidence():
    rng = np.random.default_rng(0)
    u = rng.normal(size=60)
    y = signal.lfilter([0, 0, 0, 0.25, 1], [1, -0.6], u) + 0.6 * rng.normal(size=60)
    held = {"scale": 0.5, "decay": 0.7}
    options = KNOWN_START | {"kernel": "tc", "lags": 10, "hyperparameters": held}
    posterior = sample(gs.Data(u, y), chains=1, draws=500, warmup=30, seed=0, progress=False, **options)
    logs, prior = [], reference.kernel("tc", 10, **held)
    for delay in range(14):
        grid = np.log(y.var()) + np.linspace(-3, 0.5, 20)
        each = [reference.condition(reference.regressors(u, 10, delay), y, prior, np.exp(x))[0] for x in grid]
        logs.append(special.logsumexp(each + stats.norm(np.log(np.mean(y**2)) - 2, 5).logpdf(grid)))
    expected, first = special.softmax(logs), (np.abs(posterior.draw(4000, 0)) > 1e-9).argmax(1)
    assert expected.max() < 0.8
    np.testing.assert_allclose(np.bincount(first, minlength=14)[:14] / 4000, expected, atol=0.08)


def test_the_default_carries_every_member_of_the_fit():
    data = gs.Data(U, Y)
    quick, full = gs.fit(data), sample(data, chains=2, draws=100, warmup=30, seed=0, progress=False)
    columns = ["weight", "family", "structure", "noise"]
    assert full.components[columns].round(9).equals(quick.components[columns].round(9))
    assert {"kernel", "rational"} <= set(full.components["family"])
    ours, theirs = full.impulse(15), quick.impulse(15)
    assert np.linalg.norm(ours.mean - theirs.mean) < 0.5 * np.linalg.norm(theirs.std)
    assert np.linalg.norm(ours.std) == pytest.approx(np.linalg.norm(theirs.std), rel=0.3)
    assert list(full.diagnostics.index) == [*quick.hyperparameters, "gain", "peak"]
    assert full.diagnostics.loc["gain", "mean"] == pytest.approx(full.gain().mean, abs=0.3 * full.gain().std)
