"""The default `sample` against the default `fit`, and a hierarchy against separate fits.

python -m benchmarks.sampling_accuracy [plant] [second] [short] [hierarchy] --records 100
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from joblib import Parallel, delayed
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_value
from scipy import signal

import gpsysid as gs
from benchmarks import banks, yardstick
from benchmarks.accuracy import geometric, mean
from gpsysid.sampling.trace import MAX_R_HAT

BANKS = {"plant": yardstick.plant, "second": banks.process, "short": partial(yardstick.plant, samples=60)}


def baseline_seconds() -> float:
    """Processor time of `qr_baseline` at N = 1000 and 200 lags."""
    u, y, _ = yardstick.plant(np.random.default_rng(0), 1000)
    start = time.process_time()
    yardstick.qr_baseline(u - u.mean(), y - y.mean(), 200)
    return time.process_time() - start


def bank_record(seed: int, bank: str) -> dict:
    """One record of a bank: `sample`'s error over `fit`'s, both coverages, the largest R-hat and the time."""
    u, y, g = BANKS[bank](np.random.default_rng(seed))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quick = gs.fit(gs.Data(u, y), progress=False).impulse(len(g))
        start = time.process_time()
        post = gs.sample(gs.Data(u, y), seed=seed, workers=1, progress=False)
        seconds = time.process_time() - start
    full = post.impulse(len(g))
    return {
        "ratio": np.linalg.norm(full.mean - g) / np.linalg.norm(quick.mean - g),
        "coverage": yardstick.coverage(*full.interval(), g),
        "fit's coverage": yardstick.coverage(*quick.interval(), g),
        "r_hat": post.diagnostics["r_hat"].max(),
        "warned": any(one.category is gs.SamplerWarning for one in caught),
        "baselines": seconds / min(baseline_seconds() for _ in range(2)),
    }


def bank_line(bank: str, rows: list[dict]) -> str:
    times, quick = [row["baselines"] for row in rows], mean(rows, "fit's coverage", 100)
    return (
        f"sample, {bank} bank, {len(rows)} records: error over fit's {geometric(rows, 'ratio')}; "
        f"coverage {mean(rows, 'coverage', 100)} % against {quick} %; "
        f"R-hat under {MAX_R_HAT} on {sum(row['r_hat'] < MAX_R_HAT for row in rows)}; "
        f"warned on {sum(row['warned'] for row in rows)}; "
        f"time over qr_baseline's: median {np.median(times):.0f}, most {max(times):.0f}"
    )


def cohort(rng: np.random.Generator, subjects: int = 12, samples: int = 60, lags: int = 30) -> tuple[list, np.ndarray]:
    """Records of second-order plants whose gain, decay and frequency differ by 10 to 15 %, at SNR 3; and responses."""
    memory, frequency, records, responses = rng.uniform(3, 6), rng.uniform(0.1, 0.6), [], []
    for _ in range(subjects):
        gain, own_memory, own_frequency = np.exp(rng.normal(0, [0.15, 0.1, 0.1])) * [1, memory, frequency]
        g = gain * np.exp(-np.arange(lags) / own_memory) * np.sin(own_frequency * np.arange(1, lags + 1))
        u = rng.standard_normal(samples)
        clean = signal.lfilter(g, [1], u)
        records.append(gs.Data(u, clean + rng.standard_normal(samples) * np.linalg.norm(g) / np.sqrt(3)))
        responses.append(g)
    return records, np.array(responses)


def hierarchy_record(seed: int, methods: tuple[str, ...] = ("SVI", "NUTS")) -> dict:
    """The hierarchy's error over that of a default `fit` of each subject, and its coverage, by each method."""
    records, truth = cohort(np.random.default_rng(seed))
    options, lags = {"delay": 0, "initial": "zero", "noise": "white"}, truth.shape[1]
    subjects = gs.PyroModel.subjects(records, "subject", lags=lags, **options)
    group = subjects.group()

    def model(predict=None):
        mean = group()
        scale = pyro.sample("scale", dist.LogNormal(torch.tensor(-4.0).double(), 3.0))
        decay = pyro.sample("decay", dist.Beta(torch.tensor(4.0).double(), 2.0))
        with pyro.plate("subjects", len(records)):
            subjects({"scale": scale, "decay": decay}, mean=mean, predict=predict)

    with warnings.catch_warnings(action="ignore", category=gs.GpsysidWarning):
        separate = np.array([gs.fit(one, progress=False, **options).impulse(lags).mean for one in records])
    shared = {"scale": torch.tensor(0.01).double(), "decay": torch.tensor(0.7).double()}
    start, row = init_to_value(values=subjects.start | group.start | shared), {}
    for method in methods:
        pyro.set_rng_seed(seed)
        pyro.clear_param_store()
        if method == "SVI":
            guide = AutoNormal(model, init_loc_fn=start, init_scale=0.3)
            svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99}), Trace_ELBO())
            for _ in range(250):
                svi.step()
            predictive = Predictive(model, guide=guide, num_samples=150)
        else:
            mcmc = MCMC(NUTS(model, init_strategy=start, max_tree_depth=4), 100, 50, disable_progbar=True)
            mcmc.run()
            predictive = Predictive(model, mcmc.get_samples())
        g = predictive("posterior")["subject.g"].reshape(-1, *truth.shape).numpy()
        row[method] = np.linalg.norm(g.mean(0) - truth) / np.linalg.norm(separate - truth)
        row[f"{method} coverage"] = np.mean(list(map(yardstick.coverage, *np.quantile(g, [0.025, 0.975], 0), truth)))
    return row


def hierarchy_line(rows: list[dict]) -> str:
    parts = [
        f"{key} {geometric(rows, key)}, coverage {mean(rows, key + ' coverage', 100)} %" for key in ("SVI", "NUTS")
    ]
    return f"hierarchy, {len(rows)} cohorts: error over that of separate fits: {'; '.join(parts)}"


def report(parts: list[str], records: int, seed: int = 10_000, jobs: int = -1) -> None:
    """Print a line for each of `parts`. The hierarchy takes a tenth as many cohorts as a bank takes records."""
    for part in parts:
        if part == "hierarchy":
            seeds = range(seed, seed + max(records // 10, 2))
            print(hierarchy_line(Parallel(jobs)(map(delayed(hierarchy_record), seeds))), flush=True)
        else:
            rows = Parallel(jobs)(delayed(bank_record)(one, part) for one in range(seed, seed + records))
            print(bank_line(part, rows), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*BANKS, "hierarchy"])
    parser.add_argument("--records", type=int, default=100)
    parser.add_argument("--seed", type=int, default=10_000, help="of the first record")
    parser.add_argument("--jobs", type=int, default=-1)
    report(**vars(parser.parse_args()))
