"""Accuracy and coverage of `fit(data)` on simulated banks and measured plants: `python -m benchmarks.accuracy`."""

import argparse

import numpy as np
from joblib import Parallel, delayed
from scipy import signal

import gpsysid as gs
from benchmarks import answers, banks, field_bank, fitting, plants, yardstick
from benchmarks.measured_bank import DATA
from benchmarks.quiet import quiet_fit
from benchmarks.studies import perfusion


def score(data, g, **options):
    post, warned, seconds = quiet_fit(data, **options)
    response = post.impulse(len(g))
    integrates = post.estimate.equations[0].integrators > 0
    error, covered = np.linalg.norm(response.mean - g), yardstick.coverage(*response.interval(), g)
    return {"error": error, "coverage": covered, "warnings": warned, "seconds": seconds, "integrates": integrates}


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


def field_record(seed, situation):
    u, y, step = situation(np.random.default_rng(seed))
    try:
        post, _, seconds = quiet_fit(gs.Data(u, y))
        return *field_bank.judge(post.step(len(step)), step), seconds
    except gs.GpsysidError:
        return 1.0, 0.0, True, 0.0


def stability_record(seed, bank):
    """Whether a gain moves by over one standard deviation without the last row, and with an unrelated input."""
    rng = np.random.default_rng(seed)
    u, y, _ = bank(rng)
    changed = gs.Data(u, y), gs.Data(u[:-1], y[:-1]), gs.Data(np.column_stack([u, rng.standard_normal(len(u))]), y)
    try:
        whole, *others = (quiet_fit(data)[0].gain() for data in changed)
    except gs.GpsysidError:  # one of them integrates
        return [True, True]
    return [abs(np.ravel(other.mean)[0] - whole.mean) > whole.std for other in others]


def wood_berry_record(seed, noise):
    """Whether the intervals hold the four gains of Wood and Berry's column (1973), sampled each minute."""
    rng = np.random.default_rng(seed)
    column = [[(12.8, 16.7, 1), (-18.9, 21.0, 3)], [(6.6, 10.9, 7), (-19.4, 14.4, 3)]]
    u = np.repeat(rng.choice([-1.0, 1], (60, 2)), 10, axis=0)
    y = np.column_stack([field_bank.respond([field_bank.lag(*path) for path in row], u) for row in column])
    lower, upper = quiet_fit(gs.Data(u, rng.normal(y, noise * y.std(0))))[0].gain().interval()
    gains = np.array(column)[..., 0]
    return np.mean((lower < gains) & (gains < upper))


def report_field(run, unit):
    table = []
    for situation, limit in field_bank.SITUATIONS.items():
        table.append(run(field_record, situation, share=0.2))
        errors, covered, wrong, seconds = np.transpose(table[-1])
        print(
            f"{situation.__name__}: median error {np.median(errors):.3f} (limit {limit}); covers {covered.mean():.0%}; "
            f"confidently wrong on {wrong.sum():.0f} of {len(wrong)}; at worst {seconds.max() / unit:.0f} units",
            flush=True,
        )
    _, covered, wrong, _ = np.mean(table, axis=(0, 1))
    print(f"field bank: coverage {covered:.1%}; confidently wrong on {wrong:.1%}", flush=True)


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
    parts = ["plant", "second", "papers", "loop", "step", "slow", "perfusion", "field", "stability", "wood-berry"]
    parts += [*answers.PARTS, "measured", "left-out", "loops", "mirror"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--records", type=int, default=200)
    parser.add_argument("--seed", type=int, default=10_000, help="of the first record")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    unit = fitting.standard()

    def run(function, *rest, share=1):
        seeds = range(arguments.seed, arguments.seed + int(share * arguments.records))
        return Parallel(arguments.jobs)(delayed(function)(seed, *rest) for seed in seeds)

    for name, bank in (("plant", yardstick.plant), ("second", banks.process)):
        if name in arguments.parts:
            rows = run(plant_record, bank, True)
            print(
                f"{name} bank: error over textbook's {geometric(rows, 'ratio')}; "
                f"coverage {mean(rows, 'coverage', 100)} %; warned {warned(rows)}; "
                f"error with outliers over clean {geometric(rows, 'outliers')}; "
                f"median time {np.median([row['seconds'] for row in rows]) / unit:.1f} units; "
                f"taken to integrate {mean(rows, 'integrates', 100)} %",
                *(f"; {kind} {warned(rows, kind)}" for kind in sorted({k for row in rows for k in row["warnings"]})),
                sep="",
                flush=True,
            )
        if "stability" in arguments.parts:
            row, extra = np.mean(run(stability_record, bank, share=0.5), axis=0)
            print(f"{name} bank: a gain moves without the last row on {row:.1%}, with an unrelated input {extra:.1%}")
    if "field" in arguments.parts:
        report_field(run, unit)
    for noise in (0.001, 0.01, 0.1, 0.3) if "wood-berry" in arguments.parts else ():
        covered = np.mean(run(wood_berry_record, noise, share=0.1))
        print(f"Wood–Berry, noise of {noise:.1%}: gain intervals cover {covered:.0%}", flush=True)
    answers.report(arguments.parts, run)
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
        plants.measured(unit)
    if "left-out" in arguments.parts:
        plants.left_out()
    if "loops" in arguments.parts:
        plants.loops()


if __name__ == "__main__":
    main()
