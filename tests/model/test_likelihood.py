import copy
import pickle

import gpytorch
import numpy as np
import pytest
import reference
import torch
from gpytorch.kernels import ScaleKernel
from gpytorch.mlls import ExactMarginalLogLikelihood
from reference import assert_close
from scipy import linalg, stats

import gpsysid as gs
from gpsysid.kernels import DCKernel, TCKernel
from gpsysid.model.gp import ImpulseResponseGP
from gpsysid.model.likelihood import ConvolutionLikelihood

TEXTBOOK = {"delay": 1, "initial": "zero", "offset": False}


class ForwardOnly(gpytorch.kernels.Kernel):
    def __init__(self):
        super().__init__()
        self.register_parameter("raw_rate", torch.nn.Parameter(torch.zeros(())))
        self.register_constraint("raw_rate", gpytorch.constraints.Positive())

    def forward(self, x1, x2, **params):
        return torch.exp(-self.raw_rate_constraint.transform(self.raw_rate) * torch.maximum(x1, x2.mT))


def double(value):
    return torch.tensor(value, dtype=torch.float64)


def scaled(kernel, scale=1.0):
    module = ScaleKernel(kernel, batch_shape=kernel.batch_shape).double()
    module.outputscale = double(scale)
    return module


def evidence(model, target=None):
    """log p(y) through the stock objective, which divides by the number of coefficients."""
    prior = model(model.lags)
    target = model.likelihood.targets if target is None else target
    return ExactMarginalLogLikelihood(model.likelihood, model)(prior, target) * prior.event_shape[0]


def small(samples=40, lags=12, **options):
    u, y, _ = reference.record(1, samples)
    likelihood = ConvolutionLikelihood(gs.Data(u, y), lags, **TEXTBOOK | options)
    likelihood.noise = 0.3
    return u, y, likelihood


@pytest.mark.parametrize(("samples", "lags"), [(60, 15), (15, 15), (10, 25)])
@pytest.mark.parametrize(("initial", "offset"), [("zero", False), ("steady", True), ("periodic", "linear")])
def test_evidence_output_kernel_and_posterior_match_dense_formulas(samples, lags, initial, offset):
    u, y, likelihood = small(samples, lags, initial=initial, offset=offset)
    model = ImpulseResponseGP(likelihood, scaled(DCKernel(0.8, 0.6), 2.0), gpytorch.means.ConstantMean())
    model.mean_module.constant = double(0.2)
    phi = reference.regressors(u, lags, 1, {"zero": 0.0, "steady": u[0], "periodic": "periodic"}[initial])
    prior, mean = reference.kernel("dc", lags, 2.0, 0.8, 0.6), np.full(lags, 0.2)
    flat = np.column_stack([np.ones(samples), np.arange(samples) / samples])[:, : {False: 0, True: 1}.get(offset, 2)]
    expected, shift, covariance = reference.condition(phi, y - phi @ mean, prior, 0.3, flat)

    assert evidence(model).item() == pytest.approx(expected, rel=1e-9)
    with torch.no_grad():
        output, dense = likelihood(model()), phi @ prior @ phi.T + 0.3 * np.eye(samples)
        assert_close(output.mean.numpy(), phi @ mean, 1e-12)
        assert_close(output.covariance_matrix.numpy(), dense, 1e-12)
        assert_close(output.variance.numpy(), dense.diagonal(), 1e-12)
        assert_close((output.lazy_covariance_matrix @ double(y)).numpy(), dense @ y, 1e-12)
        assert_close(output.lazy_covariance_matrix[2:5, 1:4].to_dense().numpy(), dense[2:5, 1:4], 1e-12)
    posterior = model.eval()()
    assert_close(posterior.mean.numpy(), mean + shift[:lags], 1e-8)
    assert_close(posterior.covariance_matrix.numpy(), covariance[:lags, :lags], 1e-8)
    assert_close(model(torch.tensor([4, 2])).variance.numpy(), covariance.diagonal()[[4, 2]], 1e-8)
    result = model.posterior()
    assert_close(result.impulse().std[1:], np.sqrt(covariance.diagonal()[:lags]), 1e-8)
    assert result.log_evidence == pytest.approx(expected, rel=1e-9)
    assert result.hyperparameters == pytest.approx(
        {"scale": 2, "decay": 0.8, "correlation": 0.6, "noise_variance": 0.3}
    )
    if offset is True:
        assert result.offset == pytest.approx(shift[-1])


def test_several_inputs_and_experiments_with_missing_and_discarded_rows():
    rng = np.random.default_rng(0)
    records = [(rng.normal(size=(count, 2)), rng.normal(size=(count, 2))) for count in (30, 24)]
    records[0][1][17, 1] = np.nan
    data = [gs.Data(u, y) for u, y in records]
    likelihood = ConvolutionLikelihood(data, 5, delay=[-1, 2], initial="discard", offset=False, output="y2")
    likelihood.noise = 0.5
    model = ImpulseResponseGP(likelihood, [scaled(TCKernel(0.7)), scaled(TCKernel(0.4), 3.0)])
    phi = np.block([[reference.regressors(u[:, k], 5, d, np.nan) for k, d in enumerate([-1, 2])] for u, _ in records])
    y = np.concatenate([y[:, 1] for _, y in records])
    used = np.isfinite(phi.sum(1) + y)
    prior = linalg.block_diag(reference.kernel("tc", 5, 1.0, 0.7), reference.kernel("tc", 5, 3.0, 0.4))
    expected, mean, _ = reference.condition(phi[used], y[used], prior, 0.5)

    assert evidence(model).item() == evidence(model, double(y)).item() == pytest.approx(expected, rel=1e-10)
    product = likelihood.output_kernel(double(prior)) @ likelihood.targets
    assert_close(product.numpy(), phi[used] @ prior @ phi[used].T @ y[used], 1e-12)
    assert_close(model.posterior().coefficients.to_numpy(), mean, 1e-9)
    assert model.posterior().outputs == ("y2",)


def test_another_target_is_not_mistaken_for_the_training_output():
    u, y, likelihood = small()
    model = ImpulseResponseGP(likelihood, TCKernel(0.8))
    for target in (y[::-1].copy(), y, 2 * y):
        expected = reference.condition(reference.regressors(u, 12), target, reference.kernel("tc", 12), 0.3)[0]
        assert evidence(model, double(target)).item() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("offset", [False, True])
def test_gradcheck(offset):
    likelihood = small(20, 5, offset=offset)[2]
    inputs = [reference.kernel("tc", 5), [0.3, 0.7], np.linspace(-1, 1, 5)]
    assert torch.autograd.gradcheck(likelihood.log_evidence, [double(one).requires_grad_() for one in inputs])


def test_gradient_of_a_singular_kernel():
    likelihood = small(20, 5)[2]
    root = double(np.random.default_rng(0).normal(size=(5, 2))).requires_grad_()
    assert torch.autograd.gradcheck(lambda root: likelihood.log_evidence(root @ root.T), [root])


def test_settings_change_nothing_on_a_long_record():
    u, y, likelihood = small(900, 30)
    model = ImpulseResponseGP(likelihood, TCKernel(0.8))
    expected = reference.condition(reference.regressors(u, 30), y, reference.kernel("tc", 30), 0.3)[0]
    settings = gpytorch.settings
    with settings.max_cholesky_size(0), settings.lazily_evaluate_kernels(False), settings.cholesky_jitter(1.0, 1.0):
        changed = evidence(model).item()
    assert changed == evidence(model).item() == pytest.approx(expected, rel=1e-10)


def test_there_is_no_floor_on_the_noise_or_the_variance():
    u, _, g = reference.record(2, 80, lags=11)
    likelihood = ConvolutionLikelihood(gs.Data(u, 1e-6 * np.convolve(u, g)[:80]), 10, **TEXTBOOK)
    likelihood.noise = 1e-30
    model = ImpulseResponseGP(likelihood, scaled(TCKernel(0.8), 1e-12))
    # With next to no noise, y fixes g, and the evidence is g's prior density times the Jacobian.
    gram = (phi := reference.regressors(u, 10)).T @ phi
    density = stats.multivariate_normal(cov=reference.kernel("tc", 10)).logpdf(g[1:]) - 10 * np.log(1e-6)
    expected = density - np.linalg.slogdet(gram)[1] / 2 - 35 * np.log(2 * np.pi * 1e-30)
    assert evidence(model).item() == pytest.approx(expected, abs=1e-3)
    assert_close(model.eval()().mean.numpy(), 1e-6 * g[1:], 1e-9)
    assert_close(model().variance.numpy(), 1e-30 * np.linalg.inv(gram).diagonal(), 1e-6)


def test_a_batch_is_its_members_one_by_one():
    likelihood = small(batch_shape=(2, 1))[2]
    likelihood.noise = [[[0.3]], [[0.9]]]
    model = ImpulseResponseGP(likelihood, TCKernel([0.5, 0.7, 0.9], batch_shape=(3,)))
    values, output, means = evidence(model), likelihood(model()).covariance_matrix, model.eval()().mean
    assert values.shape == (2, 3)
    single = ImpulseResponseGP(small()[2], TCKernel(0.7))
    single.likelihood.noise = 0.9
    torch.testing.assert_close(values[1, 1], evidence(single))
    torch.testing.assert_close(output[1, 1], single.likelihood(single()).covariance_matrix)
    torch.testing.assert_close(means[1, 1], single.eval()().mean)
    with pytest.raises(gs.OptionError, match="batch shape"):
        model.posterior()


def test_priors_count_and_the_model_pickles():
    priors = gpytorch.priors
    plain = ImpulseResponseGP(small()[2], TCKernel(0.8))
    model = ImpulseResponseGP(
        small(noise_prior=priors.GammaPrior(2.0, 4.0))[2], TCKernel(0.8, decay_prior=priors.NormalPrior(0.5, 0.25))
    )
    extra = stats.gamma(2, scale=0.25).logpdf(0.3) + stats.norm(0.5, 0.25).logpdf(0.8)
    assert (evidence(model) - evidence(plain)).item() == pytest.approx(extra)
    for clone in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert evidence(clone).item() == evidence(model).item()


def test_pointwise_methods_see_the_convolution():
    u, y, likelihood = small(12, 12)  # with as many lags as samples, a missing convolution would raise nothing
    prior, phi = ImpulseResponseGP(likelihood, TCKernel(0.8))(), reference.regressors(u, 12)
    variance, g = np.diag(phi @ reference.kernel("tc", 12) @ phi.T), np.linspace(1, 0, 12)
    with torch.no_grad():
        assert_close(likelihood(double(g)).mean.numpy(), phi @ g, 1e-12)
        expected = stats.norm(0, np.sqrt(0.3)).logpdf(y) - variance / 0.6
        assert_close(likelihood.expected_log_prob(double(y), prior).numpy(), expected, 1e-10)
        expected = stats.norm(0, np.sqrt(0.3 + variance)).logpdf(y)
        assert_close(likelihood.log_marginal(double(y), prior).numpy(), expected, 1e-10)


@pytest.mark.parametrize(
    ("kernel", "unit", "options"),
    [
        (lambda: None, 1e6, {"initial": "steady", "offset": True}),
        (lambda: ScaleKernel(DCKernel()), 1.0, {}),
        (lambda: ScaleKernel(ForwardOnly()), 1.0, {}),
    ],
)
def test_a_stock_training_loop_reaches_the_optimum_of_fit(kernel, unit, options):
    u, y, _ = reference.record(3, 200)
    data = gs.Data(u, unit * y)
    model = ImpulseResponseGP(ConvolutionLikelihood(data, 40, **TEXTBOOK | options), kernel())
    mll = ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = -mll(model(model.lags), model.likelihood.targets)
        value.backward()
        return value

    optimizer.step(loss)
    trained, fitted = model.posterior(), gs.fit(data, **reference.textbook(40, kernel=kernel() or "tc", **options))
    assert trained.log_evidence == pytest.approx(fitted.log_evidence, abs=1e-4)
    assert trained.hyperparameters == pytest.approx(fitted.hyperparameters, rel=1e-2)
    assert_close(trained.impulse().mean, fitted.impulse().mean, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(lags=0), "lags must be"),
        (lambda: small(delay=[1, 2]), "delay has 2 entries"),
        (lambda: small(initial="estimate"), "initial=.estimate. is not valid"),
        (lambda: small(offset="yes"), "offset=.yes. is not valid"),
        (lambda: small(output="x"), "output="),
        (lambda: ConvolutionLikelihood(gs.Data(np.ones(20), np.arange(20)), 5), "no excitation"),
        (lambda: small()[2].log_evidence(torch.eye(5)), "12 coefficients"),
        (lambda: small(offset=True)[2](torch.ones(12)), "offset=False"),
        (lambda: evidence(ImpulseResponseGP(small()[2]), torch.ones(12)), "target must be"),
        (lambda: ImpulseResponseGP(small()[2]).eval()(torch.tensor([12])), "lags 0 to 11"),
        (lambda: ImpulseResponseGP(small()[2], "tc"), "must be a Kernel"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(gs.GpsysidError, match=message):
        call()


@pytest.mark.parametrize("kernel", ["ss", "resonant", ForwardOnly()])
def test_a_fit_resumes_as_a_gp_at_its_tuned_values(kernel):
    u, y, _ = reference.record(0, 100)
    data = gs.Data(np.column_stack([u, u[::-1]]), y + np.roll(u[::-1], 2))
    fitted = gs.fit(data, **reference.textbook(10, kernel=kernel, delay=[1, 2], offset=True, share="none"))
    if not isinstance(kernel, str):
        with pytest.raises(gs.OptionError, match="Pass the same kernel="):
            ImpulseResponseGP.from_posterior(fitted, data)
    model = ImpulseResponseGP.from_posterior(fitted, data, kernel=None if isinstance(kernel, str) else kernel)
    assert_close(model.posterior().impulse().mean, fitted.impulse().mean, 1e-6)
    assert model.posterior().log_evidence == pytest.approx(fitted.log_evidence)
    ExactMarginalLogLikelihood(model.likelihood, model)(model(model.lags), model.likelihood.targets).backward()
    assert max(float(one.grad.abs().max()) for one in model.parameters()) < 0.01


@pytest.mark.filterwarnings("ignore::gpsysid.errors.GpsysidWarning")
def test_a_default_fit_resumes_under_its_noise_filter():
    u, clean, _ = reference.record(0, 300, snr=1e12)
    noise = np.convolve(np.random.default_rng(0).normal(size=340), 0.9 ** np.arange(41), "valid")
    data = gs.Data(u, clean + 0.3 * noise)
    fitted = gs.fit(data)
    model = ImpulseResponseGP.from_posterior(fitted, data, lags=30, delay=1, initial="zero", offset=False)
    assert model.posterior().hyperparameters == pytest.approx(fitted.hyperparameters)
    taps = fitted.estimate.equations[0].noise_filter
    assert len(taps) > 1
    whiten = linalg.toeplitz(np.pad(taps, (0, 300 - len(taps))), np.zeros(300))[len(taps) - 1 :]
    prior, variance = model(model.lags).covariance_matrix.detach().numpy(), fitted.hyperparameters["noise_variance"]
    expected = reference.condition(whiten @ reference.regressors(u, 30), whiten @ data.y[:, 0], prior, variance)[1]
    assert_close(model.posterior().impulse().mean[1:], expected, 1e-6)
    with pytest.raises(gs.OptionError, match='model="fir"'):
        ImpulseResponseGP.from_posterior(gs.fit(data, **reference.textbook((2, 2), model="arx", share="all")), data)
