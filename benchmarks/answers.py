"""Process models, modes and PID settings against the truth: `python -m benchmarks.answers`."""

import argparse
import time
import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy import optimize, signal

import gpsysid as gs

PARTS = ["process", "modes"]


def timed(function, *arguments, **options):
    """The result and the CPU seconds taken."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.GpsysidWarning)
        start = time.process_time()
        return function(*arguments, **options), time.process_time() - start


def fresh(post):
    """The same posterior with nothing cached, so that each call is timed from cold."""
    return gs.Posterior(post.estimate)


def held(gain, dead_time, *lags):
    """(b, a) of gain e^(−dead_time s) / Π (lag s + 1) under a held input, with dt = 1; the lags must differ."""
    lags = np.array(lags)
    t = np.maximum(np.arange(int(dead_time) + len(lags) + 2) - dead_time, 0)
    shares = [lag ** (len(lags) - 1) / np.prod(lag - np.delete(lags, k)) for k, lag in enumerate(lags)]
    a = np.poly(np.exp(-1 / lags))
    step = gain * (1 - np.exp(-t[:, None] / lags) @ shares) * (t > 0)
    return np.convolve(np.diff(step, prepend=0), a)[: len(t)], a


def process_data(rng, order, closed):
    """A record, the true parameters, and the order of its autoregressive noise. Half of the dead times are whole."""
    gain, slow, dead_time = rng.choice([-1, 1]) * rng.uniform(0.5, 3), rng.uniform(8, 30), rng.uniform(1, 10)
    dead_time = round(dead_time) if rng.random() < 0.5 else dead_time
    true = np.array([gain, dead_time, slow, slow * rng.uniform(0.2, 0.5)][: 2 + order])
    (b, a), samples = held(*true), 1000
    moves = np.repeat(rng.uniform(-1, 1, samples), rng.integers(10, 80, samples))[:samples] * (np.arange(samples) > 20)
    if not closed:
        return gs.Data(moves, signal.lfilter(b, a, moves) + 0.03 * abs(gain) * rng.standard_normal(samples)), true, 0
    noise = signal.lfilter([0.02], [1, -0.8], rng.standard_normal(samples))
    s = slow / gain / (slow / 2 + 2 * (dead_time + true[3:].sum())) * np.array([1 + 1 / slow, -1])
    closed_loop = np.polynomial.polynomial.polyadd(np.convolve(a, [1, -1]), np.convolve(b, s))
    u = signal.lfilter(np.convolve(a, s), closed_loop, moves - noise)
    return gs.Data(u, signal.lfilter(b, a, u) + noise), true, 1


def prediction_error_fit(data, true, noise_order):
    """The parameters of the true structure and noise model, with an offset, searched from the truth."""
    u, y, count = data.u[:, 0], data.y[:, 0], len(true)

    def errors(x):
        return signal.lfilter(np.r_[1, x[count + 1 :]], 1, y - x[count] - signal.lfilter(*held(*x[:count]), u))

    lowest = np.r_[-np.inf, 0, np.full(count - 2, 0.01), np.full(1 + noise_order, -np.inf)]
    starts = [np.r_[true + shift * (np.arange(count) == 1), 0, [-0.8] * noise_order] for shift in (-0.1, 0.1)]
    found = min((optimize.least_squares(errors, x, bounds=(lowest, np.inf)) for x in starts), key=lambda one: one.cost)
    return np.r_[found.x[:2], np.sort(found.x[2:count])[::-1]]


def true_sensitivity(true, controller):
    """The peak of |1 / (1 + CG)| on the true plant; inf if that loop is unstable."""
    (b, a), s, r = held(*true), controller.num[0][0], controller.den[0][0]
    around = np.convolve(a, r)
    closed_loop = np.polynomial.polynomial.polyadd(around, np.convolve(b, s))
    stable = np.abs(np.roots(closed_loop)).max() < 1
    return np.abs(signal.freqz(around, closed_loop, np.geomspace(1e-4, np.pi, 4000))[1]).max() if stable else np.inf


def process_record(seed, order, closed):
    data, true, noise_order = process_data(np.random.default_rng([seed, order, closed]), order, closed)
    post, seconds = timed(gs.fit, data, progress=False)
    return process_figures(post, seconds, data, true, noise_order)


def process_figures(post, seconds, data, true, noise_order):
    names = ["gain", "dead_time", "time_constant", "second_time_constant"][: len(true)]
    kind, times = ["fopdt", "sopdt"][len(true) - 3], {}

    def with_intervals(model):
        model.gain.interval()
        return model

    chosen, times["process_model"] = timed(lambda: with_intervals(fresh(post).process_model()))
    found = [getattr(chosen if chosen.kind == kind else timed(post.process_model, kind)[0], name) for name in names]
    (lower, upper), times["dead_time"] = timed(lambda: fresh(post).dead_time().interval())
    row = {
        "kind": chosen.kind == kind,
        "covered": {
            name: one.interval()[0] <= x <= one.interval()[1] for name, one, x in zip(names, found, true, strict=True)
        },
        "errors": np.array([one.mean for one in found]) - true,
        "reference": prediction_error_fit(data, true, noise_order) - true,
        "scale": np.r_[true[0], 1, true[2:]],
        "dead_time()": lower <= true[1] <= upper,
    }
    if len(true) == 3:
        plant, times["to_control"] = timed(fresh(post).to_control, 1)
        row["order=1"] = abs(-1 / np.log(np.abs(plant.poles()).max()) / true[2] - 1)
    for form in ("pi", "pid"):
        controller, times[f"tune_pid, {form}"] = timed(fresh(post).tune_pid, 1.6, form)
        row[form] = true_sensitivity(true, controller.to_control())
    times["margins"] = timed(fresh(post).margins, controller)[1]
    return row | {"times": {name: spent / seconds for name, spent in times.items()}}


def modal_data(rng, excitation, samples=4096):
    """A record of three or four modes with 0.2 to 3 % damping, and their frequencies and damping ratios."""
    count = rng.integers(3, 5)
    omega = np.geomspace(0.2, 1.9, count) * rng.uniform(0.8, 1.2, count)
    damping, k = np.exp(rng.uniform(np.log(0.002), np.log(0.03), count)), np.arange(samples)
    waves = np.exp(-damping * omega * k[:, None]) * np.sin(omega * np.sqrt(1 - damping**2) * k[:, None])
    u = {
        "noise": rng.standard_normal(samples),
        "chirp": signal.chirp(k, 0.01, samples, 0.45, phi=-90),
        "hammer": np.pad([0.3, 1, 0.3], (50, samples - 53)),
    }[excitation]
    clean = signal.fftconvolve(u, waves @ (omega * rng.choice([-1, 1], count) * rng.uniform(0.5, 1, count)))[:samples]
    return gs.Data(u, clean + 0.05 * clean.std() * rng.standard_normal(samples)), omega / (2 * np.pi), damping


def modal_record(seed, excitation):
    data, frequency, damping = modal_data(
        np.random.default_rng([seed, len(excitation), ord(excitation[0])]), excitation
    )
    return modal_figures(*timed(gs.fit, data, progress=False), frequency, damping)


def modal_figures(post, seconds, frequency, damping):
    (table, listing), (plant, reducing) = timed(fresh(post).modes), timed(fresh(post).to_control, "auto")

    def matches(found):
        return np.abs(np.asarray(found)[:, None] / frequency - 1) < 0.02

    near = matches(table["frequency"])
    rows = table.iloc[near.argmax(axis=0)[near.any(axis=0)]] if len(table) else table
    poles = np.log(plant.poles()[plant.poles().imag > 0])
    return {
        "exactly": near.any(axis=0).all() and len(table) == len(frequency),
        "covered": {
            name: (rows[f"{name}_lower"] <= true[near.any(axis=0)]) & (true[near.any(axis=0)] <= rows[f"{name}_upper"])
            for name, true in (("frequency", frequency), ("damping", damping))
        },
        "kept": matches(np.abs(poles) / (2 * np.pi)).any(axis=0).all(),
        "spare states": plant.reduction.order - 2 * len(frequency),
        "times": {"modes": listing / seconds, "to_control": reducing / seconds},
    }


def share(values):
    return f"{100 * np.mean(np.hstack(list(values))):.0f} %"


def coverage(rows):
    return ", ".join(f"{name} {share(row['covered'][name] for row in rows)}" for name in rows[0]["covered"])


def costs(rows):
    ratios = {name: [row["times"][name] for row in rows] for name in rows[0]["times"]}
    return ", ".join(f"{name} {np.median(one):.2f} ({max(one):.2f})" for name, one in ratios.items())


def process_lines(rows):
    ours, theirs = (np.array([row[key] / row["scale"] for row in rows]) for key in ("errors", "reference"))
    ratios = np.sqrt(np.mean(ours**2, axis=0) / np.mean(theirs**2, axis=0))
    yield f"95 % intervals cover {coverage(rows)}; dead_time() {share(row['dead_time()'] for row in rows)}"
    yield f"rms error over the prediction-error fit's: {', '.join(f'{one:.2f}' for one in ratios)}"
    yield f'"auto" takes the true kind on {share(row["kind"] for row in rows)}'
    if "order=1" in rows[0]:
        errors = np.array([row["order=1"] for row in rows])
        yield f"order=1: time constant within 5 % on {share(errors < 0.05)}, median {100 * np.median(errors):.1f} %"
    for form in ("pi", "pid"):
        peaks = np.array([row[form] for row in rows])
        yield f"{form}: true peak sensitivity within 1.6 on {share(peaks <= 1.6)}, median {np.median(peaks):.3f}"
    yield f"time in fits, median (most): {costs(rows)}"


def modal_lines(rows):
    yield f"all modes and no other on {share(row['exactly'] for row in rows)}; 95 % intervals cover {coverage(rows)}"
    spare = np.median([row["spare states"] for row in rows])
    yield f'order="auto" keeps all on {share(row["kept"] for row in rows)}, with a median of {spare:g} more states'
    yield f"time in fits, median (most): {costs(rows)}"


def report(parts, run):
    """Print the figures of `parts`. `run(function, *arguments, share=)` gives a row for each seed."""
    for order, closed in np.ndindex(2, 2) if "process" in parts else ():
        title = f"{['first', 'second'][order]} order, {['open', 'closed'][closed]} loop"
        print(title, *process_lines(run(process_record, order + 1, closed, share=0.5)), sep="\n  ", flush=True)
    for excitation in ("noise", "chirp", "hammer") if "modes" in parts else ():
        print(f"modes, {excitation}", *modal_lines(run(modal_record, excitation, share=0.2)), sep="\n  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--records", type=int, default=200, help="half for each process, a fifth for each excitation")
    parser.add_argument("--seed", type=int, default=10_000, help="of the first record")
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()

    def run(function, *rest, share):
        seeds = range(arguments.seed, arguments.seed + int(share * arguments.records))
        return Parallel(arguments.jobs)(delayed(function)(seed, *rest) for seed in seeds)

    report(arguments.parts, run)


if __name__ == "__main__":
    main()
