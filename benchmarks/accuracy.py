"""Accuracy and coverage of `fit(data)` on simulated banks and measured plants: `python -m benchmarks.accuracy`."""

import argparse
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy import signal

import gpsysid as gs
from benchmarks import banks, yardstick
from benchmarks.quiet import quiet_fit
from benchmarks.studies import perfusion

DATA = Path(__file__).parents[2] / "shared" / "data"

#: File, input columns, output column, and the best held-out fit of 19 other methods, picked on the test half.
MEASURED = [
    ("daisy/dryer.dat", [0], 1, 85.8),
    ("daisy/robot_arm.dat", [0], 1, 95.4),
    ("daisy/flutter.dat", [0], 1, 47.9),
    ("daisy/heating_system.dat", [1], 2, 81.7),
    ("daisy/winding.dat", [0, 1, 2, 3, 4], 5, 83.1),
    ("lab/gas-furnace.csv", [0], 1, 54.7),
]


def score(data, g, **options):
    post, warned, seconds = quiet_fit(data, **options)
    response = post.impulse(len(g))
    choices = post.estimate.equations[0].choices
    error, covered = np.linalg.norm(response.mean - g), yardstick.coverage(*response.interval(), g)
    return {"error": error, "coverage": covered, "warnings": warned, "seconds": seconds, "choices": choices}


def plant_record(seed, bank, outliers=False):
    rng = np.random.default_rng(seed)
    u, y, g = bank(rng)
    row = score(gs.Data(u, y), g)
    row["ratio"] = row["error"] / np.linalg.norm(yardstick.textbook_response(u, y) - g)
    if outliers:
        moved = rng.choice(len(y), len(y) // 20, replace=False)
        y[moved] += rng.choice([-1, 1], len(moved)) * rng.uniform(5, 10, len(moved)) * y.std()
        row["outliers"] = score(gs.Data(u, y), g)["error"] / row["error"]
    return row


def paper_record(seed, name):
    if name.startswith("IT"):
        record = gs.systems.input_record(seed, input=name)
    else:
        record = gs.systems.oe_record(seed, samples=int(name.split()[-1]))
    g = record.response[:201]
    row = score(record.data, g, delay=1, initial="zero")
    textbook = {"model": "fir", "kernel": "tc", "lags": 200, "noise": "white", "offset": False, "average": False}
    error = score(record.data, g, delay=1, initial="zero", **textbook)["error"]
    return row | {"lead": 100 * (error - row["error"]) / np.linalg.norm(g)}


def closed_loop_record(seed, samples=3000):
    """u = r − y around a first-order plant with one sample of delay, under coloured noise."""
    rng = np.random.default_rng(seed)
    pole, gain = rng.uniform(0.7, 0.95), rng.uniform(1, 4)
    b, a = np.array([0, gain * (1 - pole)]), np.array([1, -pole])
    noise = signal.lfilter([1], [1, -rng.uniform(0.6, 0.95)], rng.standard_normal(samples))
    noise *= rng.uniform(0.1, 0.5) / noise.std()
    r = rng.standard_normal(samples)
    y = signal.lfilter(b, a + b, r) + signal.lfilter(a, a + b, noise)
    post, warned, _ = quiet_fit(gs.Data(r - y, y))
    # What the record allows: least squares on the true ARX(2, 2) structure.
    u = r - y
    known = np.linalg.lstsq(np.column_stack([y[1:-1], y[:-2], u[1:-1], u[:-2], np.ones(samples - 2)]), y[2:])[0]
    best = abs(known[2:4].sum() / (1 - known[:2].sum()) / gain - 1)
    return {"error": abs(post.gain().mean / gain - 1), "true structure": best, "warnings": warned}


def step_record(seed):
    """A step into a plant of the second bank; in half of them the input is on from the first row."""
    rng = np.random.default_rng(seed)
    g = np.zeros(1)
    while abs(g.sum()) <= 0.5 * np.abs(np.cumsum(g)).max():
        g = banks.process(rng)[2]
    samples, size = int(rng.integers(200, 500)), rng.uniform(0.5, 50)
    early = int(rng.integers(1, 50)) * (rng.random() < 0.5)
    u = size * (np.arange(samples) >= early)
    clean = np.convolve(u, g)[:samples]
    y = clean + rng.normal(0, 20) + rng.standard_normal(samples) * abs(clean[-1]) * rng.uniform(0.003, 0.03)
    post, warned, _ = quiet_fit(gs.Data(u + rng.normal(0, 20) * (early > 0), y))
    return {"error": abs(post.gain().mean / g.sum() - 1), "warnings": warned}


def slow_record(seed, past):
    u, y, gains = banks.slow_process(np.random.default_rng(seed), past)
    gain = quiet_fit(gs.Data(u, y))[0].gain()
    lower, upper = gain.interval()
    return {"error": np.max(np.abs(gain.mean / gains - 1)), "coverage": np.mean((lower < gains) & (gains < upper))}


def perfusion_record(seed, shape):
    """The survey's bolus; a transit time of 3 to 6 s; noise of 5 % of the peak; in half, a dead time of up to 3 s."""
    rng = np.random.default_rng(seed)
    lags = perfusion.LAGS - rng.uniform(0, 3) * (seed % 2)
    g = banks.RESIDUES[shape](lags.clip(0) / rng.uniform(3, 6)) * (lags > 0)
    clean = perfusion.CONVOLUTION @ g
    post = gs.fit_continuous(perfusion.TIMES, rng.normal(clean, clean.max() / 20), input=perfusion.arterial)
    row, truths = {}, {"flow": g.max(), "volume": g.sum() * perfusion.STEP}
    for (name, true), found in zip(truths.items(), (post.impulse().peak(), post.gain()), strict=True):
        lower, upper = found.interval()
        row |= {f"{name} bias": found.mean / true - 1, f"{name} coverage": lower < true < upper}
    return row


def measured_record(file, inputs, output):
    table = np.loadtxt(DATA / file) if file.endswith(".dat") else np.loadtxt(DATA / file, delimiter=",", skiprows=1)
    u, y, half = table[:, inputs], table[:, output], len(table) // 2
    post, warned, seconds = quiet_fit(gs.Data(u[:half], y[:half]))
    fit = gs.systems.fit_percent(y[half:], post.simulate(u).mean[half:])
    return {"fit": fit, "warnings": warned, "seconds": seconds, "choices": post.estimate.equations[0].choices}


def mirror_error(**options):
    """Per cent: RMSE over the standard deviation, averaged over channels and test records, after 100 samples."""

    def records(part):
        u, y = (np.load(DATA / "mirror" / f"{name}_100mV_{part}.npy") for name in "uy")
        return [gs.Data(u[..., r, p], y[..., r, p], dt=1 / 6400) for r, p in np.ndindex(u.shape[2:])]

    post = quiet_fit(records("train"), initial="periodic", **options)[0]
    errors = [(post.simulate(one.u).mean - one.y)[100:] / one.y[100:].std(0) for one in records("test")]
    return 100 * np.mean([np.sqrt(np.mean(one**2, axis=0)) for one in errors])


def mean(rows, key, factor=1.0):
    values = factor * np.array([row[key] for row in rows])
    return f"{values.mean():.1f} ± {values.std(ddof=1) / np.sqrt(len(values)):.1f}"


def geometric(rows, key):
    logs = np.log([row[key] for row in rows])
    return f"{np.exp(logs.mean()):.3f} ± {np.exp(logs.mean()) * logs.std(ddof=1) / np.sqrt(len(logs)):.3f}"


def warned(rows, name=None):
    return f"{100 * np.mean([name in row['warnings'] if name else bool(row['warnings']) for row in rows]):.1f} %"


def main():
    parts = ["plant", "second", "papers", "loop", "step", "slow", "perfusion", "measured", "mirror"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--records", type=int, default=200)
    parser.add_argument("--seed", type=int, default=10_000, help="of the first record")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    def run(function, *rest, share=1):
        seeds = range(arguments.seed, arguments.seed + int(share * arguments.records))
        return Parallel(arguments.jobs)(delayed(function)(seed, *rest) for seed in seeds)

    for name, bank in (("plant", yardstick.plant), ("second", banks.process)):
        if name in arguments.parts:
            rows = run(plant_record, bank, True)
            print(
                f"{name} bank: error over textbook's {geometric(rows, 'ratio')}; "
                f"coverage {mean(rows, 'coverage', 100)} %; warned {warned(rows)}; "
                f"error with outliers over clean {geometric(rows, 'outliers')}",
                flush=True,
            )
    for name in ("IT1", "IT2", "7.2, N = 200", "7.2, N = 1000") if "papers" in arguments.parts else ():
        rows = run(paper_record, name)
        print(
            f"{name}: fit points ahead of textbook TC {mean(rows, 'lead')}; "
            f"coverage {mean(rows, 'coverage', 100)} %; warned {warned(rows)}",
            flush=True,
        )
    for name, function, limit in (("loop", closed_loop_record, 0.15), ("step", step_record, 0.1)):
        if name in arguments.parts:
            rows = run(function)
            for key in [key for key in rows[0] if key != "warnings"]:
                errors = np.array([row[key] for row in rows])
                within = f"within {limit:.0%} on {np.mean(errors < limit):.1%}"
                print(f"{name}, gain ({key}): median {np.median(errors):.1%}, {within}")
            print(f"{name}: warned {warned(rows)}, of feedback {warned(rows, 'FeedbackWarning')}", flush=True)
    for past in ("zero", "steady", "running") if "slow" in arguments.parts else ():
        rows = run(slow_record, past, share=0.5)
        median, tenth = np.quantile([row["error"] for row in rows], [0.5, 0.9])
        figures = f"median {median:.1%}, 90th percentile {tenth:.1%}; coverage {mean(rows, 'coverage', 100)} %"
        print(f"slow plants, {past} before: error in the gain: {figures}", flush=True)
    for shape in banks.RESIDUES if "perfusion" in arguments.parts else ():
        rows = run(perfusion_record, shape)
        print(f"perfusion, {shape}:", "; ".join(f"{key} {mean(rows, key, 100)} %" for key in rows[0]), flush=True)
    if not DATA.is_dir():
        print(f"The measured plants are skipped, as the public records are not in {DATA}.")
        return
    if "mirror" in arguments.parts:
        options = {"model": "fir", "kernel": "tc", "lags": 512, "delay": 0, "noise": "white", "average": False}
        print(f"mirror: test error {mirror_error(**options, share='shape'):.2f} %", flush=True)
    if "measured" in arguments.parts:
        gaps = []
        for file, inputs, output, best in MEASURED:
            row = measured_record(file, inputs, output)
            gaps.append(best - row["fit"])
            model = row["choices"]["model"][:3]
            print(f"{file}: fit {row['fit']:.1f} against {best} ({model})", *row["warnings"], flush=True)
        print(f"measured: behind the best by {np.mean(gaps):.1f} on average, and {max(gaps):.1f} at most")


if __name__ == "__main__":
    main()
