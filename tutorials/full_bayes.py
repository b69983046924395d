# %% [markdown]
# # Full Bayes
#
# A test rig gave only 60 noisy samples. So little data leaves the kernel's hyperparameters in doubt, and a band that
# treats their tuned values as known is too narrow. `sample` draws them with Pyro's NUTS. The data is simulated.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pyro
import pyro.distributions as dist
import torch
from gpytorch.priors import UniformPrior
from pyro.infer.autoguide import AutoNormal, init_to_value

import gpsysid as gs

rng = np.random.default_rng(0)
truth = np.exp(-np.arange(40) / 5)  # a time constant of 5 samples
options = {"model": "fir", "kernel": "tc", "lags": 40, "delay": 0, "initial": "zero", "noise": "white"}


def record(g, samples, noise):
    u = rng.standard_normal(samples)
    return gs.Data(u, np.convolve(u, g)[:samples] + rng.normal(0, noise, samples))


data = record(truth, 60, 1.5)

# %% [markdown]
# ## Sample, and check the chains
#
# `sample` takes `fit`'s model options. R-hat should be under 1.01, with an effective sample size of some hundreds. If
# not, a `SamplerWarning` says what to change.

# %%
full = gs.sample(data, chains=2, draws=600, seed=0, progress=False, **options)
print(full.diagnostics.round(3).to_string())
assert full.diagnostics["r_hat"].max() < 1.01
assert full.diagnostics["ess_bulk"].min() > 200
full.plot_trace()
full.plot_pairs()
plt.show()

# %% [markdown]
# ## What the doubt costs
#
# The data does not settle how fast the response decays, so a long tail cannot be ruled out. That widens the band on the
# step response most. `full.empirical` is the plug-in posterior, and `fit`'s default, which averages over the
# hyperparameters by a quick quadrature, is wider than that too.

# %%
ax = full.plot_bands(response="step")
ax.plot(truth.cumsum(), "k--", label="truth")
ax.legend()
plt.show()

gains = {"plug-in": full.empirical.gain(), "fit": gs.fit(data, **options).gain(), "sample": full.gain()}
for name, gain in gains.items():
    print(f"{name:8}{gain}")
print(f"The true gain is {truth.sum():.2f}")
assert gains["plug-in"].std < min(gains["fit"].std, gains["sample"].std)
lower, upper = gains["sample"].interval()
assert lower < truth.sum() < upper

# %% [markdown]
# ## Say what you know
#
# A response with the time constant τ, in samples, has a TC decay of about exp(−2/τ). Suppose that τ is known to lie
# between 2 and 8. A GPyTorch prior on the kernel says so, to `fit` and `sample` alike. The gain's interval narrows.

# %%
kernel = gs.kernels.TCKernel(decay_prior=UniformPrior(np.exp(-2 / 2), np.exp(-2 / 8)))
informed = gs.fit(data, **options | {"kernel": kernel})
print(informed.gain())
assert informed.gain().std < gains["fit"].std

# %% [markdown]
# ## Inside your own Pyro model
#
# A second unit of the same design has a longer, cleaner record. Its gain is its own, but the two share a time scale.
# `PyroModel` adds one record's evidence to a Pyro model. It takes the hyperparameters that you pass, and samples the
# rest.

# %%
rig = gs.PyroModel(data, "rig", **options)
twin = gs.PyroModel(record(2 * truth, 400, 0.3), "twin", **options)


def model():
    tau = pyro.sample("tau", dist.LogNormal(torch.tensor(2.0, dtype=torch.float64), 1.0))
    rig({"decay": torch.exp(-2 / tau)})
    twin({"decay": torch.exp(-2 / tau)})


pyro.set_rng_seed(0)
start = rig.start | twin.start | {"tau": -2 / twin.start["twin.decay"].log()}
nuts = pyro.infer.NUTS(model, init_strategy=init_to_value(values=start), max_tree_depth=3)
mcmc = pyro.infer.MCMC(nuts, num_samples=100, warmup_steps=50, disable_progbar=True)  # real work needs more
mcmc.run()
draws = mcmc.get_samples()
pooled = rig.posterior(draws | {"decay": torch.exp(-2 / draws["tau"])})

# %% [markdown]
# The twin's record pins the decay down, and so the rig's gain is known better than from its own 60 samples.

# %%
_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.hist(full.hyperparameter_draws["decay"].ravel(), 30, density=True, label="rig alone")
left.hist(torch.exp(-2 / draws["tau"]).numpy(), 10, density=True, alpha=0.7, label="with its twin")
left.set(xlabel="decay", ylabel="posterior density")
left.legend()
pooled.step().plot(right)
right.plot(truth.cumsum(), "k--", label="truth")
right.legend()
plt.show()

print(pooled.gain())
assert np.ptp(pooled.gain().interval()) < upper - lower

# %% [markdown]
# ## A hierarchy of subjects
#
# Twelve subjects gave 60 noisy samples each. Their responses scatter around a group response, which is itself a
# stable-spline process. `PyroModel.subjects` is a batch for a plate, and `group` gives its prior mean.

# %%
lags = np.arange(30)
gains, constants = rng.lognormal([[0], [np.log(4)]], 0.15, (2, 12))
responses = gains[:, None] * (lags + 1) / constants[:, None] * np.exp(1 - (lags + 1) / constants[:, None])
records = [record(g, 60, 1.5) for g in responses]

subjects = gs.PyroModel.subjects(records, "subject", **options | {"lags": 30})
group = subjects.group("group", kernel="ss")


def hierarchy(predict=None):
    mean = group()
    scale = pyro.sample("scale", dist.LogNormal(torch.tensor(-4.0, dtype=torch.float64), 2.0))
    with pyro.plate("subjects", 12):
        subjects({"scale": scale, "decay": 0.8}, mean=mean, predict=predict)


start = subjects.start | group.start | {"scale": torch.tensor(0.02, dtype=torch.float64)}
guide = AutoNormal(hierarchy, init_loc_fn=init_to_value(values=start), init_scale=0.5)
svi = pyro.infer.SVI(hierarchy, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.98}), pyro.infer.Trace_ELBO())
for _ in range(120):
    svi.step()

# %% [markdown]
# `pyro.infer.NUTS(hierarchy)` takes the same model. `Predictive` draws each subject's response g and a new output y,
# from the prior or given the records. Each subject borrows from the others, and beats a fit to its own record.

# %%
before = pyro.infer.Predictive(hierarchy, num_samples=2)("prior")
after = pyro.infer.Predictive(hierarchy, guide=guide, num_samples=50)("posterior")
print({name: tuple(before[name].shape) for name in ("subject.g", "subject.y")})

together = after["subject.g"].reshape(-1, 12, 30).mean(0).numpy()
apart = np.array([gs.fit(one, **options | {"lags": 30}).impulse().mean for one in records])
ratio = np.linalg.norm(together - responses) / np.linalg.norm(apart - responses)
print(f"The hierarchy has {ratio:.2f} of the error of separate fits.")
assert ratio < 0.7

_, axes = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
for ax, title, estimates in zip(axes, ("Separate fits", "Hierarchy"), (apart, together), strict=True):
    ax.plot(estimates.T, color="C0", alpha=0.6)
    ax.plot(responses.T, "k--", linewidth=0.5)
    ax.set(title=title, xlabel="lag")
plt.show()
