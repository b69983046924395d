"""The default `sample` against the default `fit`, and a hierarchy against separate fits.

python -m benchmarks.sampling_accuracy [plant] [second] [short] [hierarchy] --records 100
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed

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
