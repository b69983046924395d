"""Whether `sample` can be trusted: simulation-based calibration, and its diagnostics over many records.

Calibration (Talts et al., 2018) draws hyperparameters and g from the prior and a record from them. If the sampler is
right, the rank of each true value among its posterior draws is uniform.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from gpytorch.priors import LogNormalPrior
from joblib import Parallel, delayed
from scipy import signal, special, stats

import gpsysid as gs
from benchmarks.sampling import TEXTBOOK, record
from gpsysid.model.objective import SCALE_PRIOR, SHAPE_PRIORS
from gpsysid.sampling.sample import sample
from gpsysid.sampling.trace import MAX_DIVERGING, MAX_R_HAT

#: (samples, pole of the input filter, signal-to-noise ratio). The last is the weak one.
KINDS = [(500, 0.0, 10.0), (500, 0.9, 10.0), (200, 0.0, 1.0), (200, 0.9, 1.0)]

#: Posterior draws that a true value is ranked among, and bins of the test for uniformity.
RANKED, BINS = 49, 10


def quiet(data, seed, **options):
    with warnings.catch_warnings(action="ignore", category=gs.GpsysidWarning):
        return sample(data, seed=seed, workers=1, progress=False, **options)


def ranks(seed, noise="white", samples=60, lags=20):
    """One replication, under the default priors. That of σ² is given, as its default looks at y.

    With `noise="ar"` the noise is a first-order autoregression, though `sample` may give it a higher order.
    """
    rng = np.random.default_rng([1, seed])
    u = signal.lfilter([1], [1, -0.5], rng.standard_normal(samples))
    truth = {"noise_variance": np.exp(rng.normal()), "decay": special.expit(rng.normal(*SHAPE_PRIORS["decay"]))}
    truth["scale"] = np.exp(rng.normal(*SCALE_PRIOR)) * truth["noise_variance"] / u.var()
    increments = -np.diff(np.r_[truth["decay"] ** np.arange(lags), 0])
    g = np.r_[0, (rng.standard_normal(lags) * np.sqrt(truth["scale"] * increments))[::-1].cumsum()[::-1]]
    v = rng.standard_normal(samples) * np.sqrt(truth["noise_variance"])
    if noise == "ar":
        reflection = truth["noise_reflection[1]"] = rng.uniform(-1, 1)
        v = signal.lfilter([1], [1, reflection], np.r_[v[0] / np.sqrt(1 - reflection**2), v[1:]])
    y = np.convolve(u, g)[:samples] + v

    options = TEXTBOOK | {"lags": lags, "noise": noise, "noise_prior": LogNormalPrior(0.0, 1.0)}
    posterior = quiet(gs.Data(u, y), seed, chains=1, draws=8 * RANKED, **options)
    draws = {name: values[0, ::8] for name, values in posterior.hyperparameter_draws.items()}
    responses = posterior.draw(RANKED, seed)
    for name, read in {"g[1]": lambda g: g[..., 1], "g[8]": lambda g: g[..., 8], "gain": lambda g: g.sum(-1)}.items():
        truth[name], draws[name] = read(g), read(responses)
    return {name: int((draws[name] < value).sum()) for name, value in truth.items()}


def uniformity(replications, noise):
    """A row for each quantity's ranks."""
    rows = []
    for name, found in pd.DataFrame(replications).items():
        counts = np.bincount(found * BINS // (RANKED + 1), minlength=BINS)
        p = stats.chisquare(counts).pvalue
        rows.append({"name": f"{noise} noise, ranks of {name}", "counts": counts.tolist(), "p": p})
    return rows


def health(seed, kernel):
    """The largest R-hat and the share of divergences, with every other option at its default."""
    samples, pole, snr = KINDS[seed % len(KINDS)]
    posterior = quiet(gs.Data(*record(seed, samples, pole, snr)), seed, kernel=kernel)
    return posterior.diagnostics["r_hat"].max(), posterior.trace.diverging.mean()


def run(replications: int = 500, records: int = 100, kernel: str = "auto", workers: int = 1) -> list[dict]:
    """A row for each quantity's ranks, with the p-value of a χ² test; and one for each kind of record."""
    parallel, results = Parallel(workers), []
    for noise in ("white", "ar"):
        results += uniformity(parallel(delayed(ranks)(seed, noise) for seed in range(replications)), noise)
    checked = np.array(parallel(delayed(health)(seed, kernel) for seed in range(records)))
    for k, (samples, pole, snr) in enumerate(KINDS[:records]):
        r_hat, diverging = checked[k :: len(KINDS)].T
        results.append(
            {
                "name": f"{kernel}, N={samples}, {'low-pass' if pole else 'white'} input, SNR {snr:g}",
                "records": len(r_hat),
                "healthy": int(((r_hat < MAX_R_HAT) & (diverging < MAX_DIVERGING)).sum()),
                "worst_r_hat": r_hat.max(),
                "worst_diverging": diverging.max(),
            }
        )
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--records", type=int, default=100)
    parser.add_argument("--kernel", default="auto")
    parser.add_argument("--workers", type=int, default=1)
    print(pd.DataFrame(run(**vars(parser.parse_args()))).to_string(index=False, na_rep=""))
