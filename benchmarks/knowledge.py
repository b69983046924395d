"""What `known=` gains and costs, and how right `fit_many`'s maps are: `python -m benchmarks.knowledge [name ...]`."""

import resource
import sys
import time
import warnings

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

import gpsysid as gs

FLOW, DELAYS = 0.01, (-2.0, -0.7, 0.0, 1.3, 2.5, 4.0)
KNOWN = gs.Known(dead_time=(-4, 6), monotone=True)

#: Residue functions. The gamma and Lorentzian ones are not among the prior's shapes.
RESIDUES = {
    "exponential, 4 s": lambda s: np.exp(-s / 4),
    "exponential, 8 s": lambda s: np.exp(-s / 8),
    "two compartments": lambda s: 0.7 * np.exp(-s / 2.5) + 0.3 * np.exp(-s / 10),
    "gamma": lambda s: (1 + s / 2) * np.exp(-s / 2),
    "Lorentzian": lambda s: 1 / (1 + (np.pi * s / 8) ** 2),
}


def first_order(records: int = 60) -> None:
    """First-order plants with dead time, 100 samples and 15 % noise: the step response's error, coverage and time."""
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for seed in range(records):
        rng = np.random.default_rng(seed)
        gain, pole, delay = rng.uniform(0.5, 3), np.exp(-1 / rng.uniform(3, 15)), int(rng.integers(1, 8))
        u = np.repeat(rng.choice([-1.0, 1.0], 25), 4)

        def respond(u, gain=gain, pole=pole, delay=delay):
            return lfilter([0] * delay + [gain * (1 - pole)], [1, -pole], u)

        y, step = respond(u), respond(np.ones(80))
        y = y + 0.15 * y.std() * rng.standard_normal(100)
        known = gs.Known(gain=gain, monotone=True)
        for kernel in ("auto", "tc"):
            for name, said in (("free", None), ("known", known)):
                start = time.process_time()
                post = gs.fit(gs.Data(u, y), known=said, kernel=kernel, progress=False)
                spent, found = time.process_time() - start, post.step(80)
                lower, upper = found.interval()
                covered = ((lower <= step) & (step <= upper))[delay:].mean()
                error = np.linalg.norm(found.mean - step) / np.linalg.norm(step)
                rows.setdefault(f"kernel={kernel}, {name}", []).append((error, covered, spent))
        for name, held in (("free", False), ("known", True)):

            def errors(x, u=u, y=y, gain=gain, held=held, respond=respond):
                return respond(u, gain if held else x[0], x[1]) + x[2] - y

            x = least_squares(errors, [gain, pole, 0.0]).x
            error = np.linalg.norm(respond(np.ones(80), gain if held else x[0], x[1]) - step) / np.linalg.norm(step)
            rows.setdefault(f"true structure and delay, {name}", []).append((error, np.nan, np.nan))
    for name, values in rows.items():
        error, covered, spent = np.mean(values, axis=0)
        print(f"{name:36} error {error:.2%}  coverage {covered:.0%}  {spent:.2f} s")


def arterial(t: np.ndarray) -> np.ndarray:
    since = np.clip(t - 8, 0, None)
    return since**3 * np.exp(-since / 1.5)


def tissue(t: np.ndarray, residue, delay: float) -> tuple[np.ndarray, float]:
    """The curve, and the volume within the record's length."""
    s = np.arange(0.005, t[-1], 0.01)
    return FLOW * arterial(t[:, None] - delay - s) @ residue(s) * 0.01, FLOW * residue(s).sum() * 0.01


def maps(each: int = 100, noise: float = 0.003, dt: float = 1.0) -> None:
    """Flow and volume over the truth at each delay, and the coverage of the 95 % intervals."""
    t, rng = np.arange(0, 60, dt), np.random.default_rng(0)
    cases = [tissue(t, residue, delay) for residue in RESIDUES.values() for delay in DELAYS]
    y = np.repeat(np.transpose([curve for curve, _ in cases]), each, axis=1)
    fits = gs.fit_many(gs.Data(arterial(t), y + rng.normal(0, noise, y.shape), dt=dt), known=KNOWN, progress=False)
    shape, delays = (len(RESIDUES), len(DELAYS), each), np.array(DELAYS)[:, None]
    volumes = np.reshape([volume for _, volume in cases], (*shape[:2], 1))
    truths = [(fits.impulse().peak(), FLOW * dt), (fits.gain(), volumes), (fits.dead_time(), delays)]
    means = [one.mean.reshape(shape) for one, _ in truths]
    flow, volume = ((mean / truth).mean(axis=2) for mean, (_, truth) in zip(means[:2], truths, strict=False))
    bounds = [np.reshape(one.interval(), (2, *shape)) - truth for one, truth in truths]
    covered = [((lower <= 0) & (upper >= 0)).mean(axis=(1, 2)) for lower, upper in bounds]
    print(f"noise {noise}, dt {dt}")
    for k, name in enumerate(RESIDUES):
        print(
            f"{name:18} flow {flow[k].min():.2f} to {flow[k].max():.2f}  volume {volume[k].min():.3f} to "
            f"{volume[k].max():.3f}  dead time {(means[2][k] - delays).mean():+.2f} s  "
            f"coverage {' '.join(f'{one[k]:.0%}' for one in covered)}"
        )


def speed(count: int = 10_000) -> None:
    """CPU time a curve, of `fit_many` and of a loop over `fit`; and the process's peak memory."""
    t, rng = np.arange(60.0), np.random.default_rng(0)
    curves = np.transpose([tissue(t, RESIDUES["exponential, 4 s"], delay)[0] for delay in np.linspace(-2, 4, 200)])
    y = curves[:, rng.integers(200, size=count)] + rng.normal(0, 0.003, (60, count))
    gs.fit(gs.Data(arterial(t), y[:, 0]), progress=False)  # imports
    start = time.process_time()
    fits = gs.fit_many(gs.Data(arterial(t), y), known=KNOWN, progress=False)
    for quantity in (fits.gain(), fits.impulse().peak(), fits.dead_time()):
        quantity.interval()
    together, start = (time.process_time() - start) / count, time.process_time()
    for column in y.T[:20]:
        gs.fit(gs.Data(arterial(t), column), known=KNOWN, progress=False)
    alone, memory = (time.process_time() - start) / 20, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{1e3 * together:.2f} ms a curve, against {1e3 * alone:.0f}: {alone / together:.0f} times; {memory:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gs.GpsysidWarning)
    for name in sys.argv[1:] or ["speed", "maps", "first_order"]:
        {"first_order": first_order, "maps": maps, "speed": speed}[name]()
