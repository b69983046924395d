"""Estimates built by hand, and slow, literal versions of what they mean."""

from dataclasses import replace

import numpy as np
from scipy import signal

from gpsysid.estimate import Belief, Equation, Estimate, Term


def equation(terms, mean, root, *, noise_filter=(1.0,), initial="zero", noise_variance=0.01):
    return Equation(
        terms=tuple(terms),
        belief=Belief(np.asarray(mean, dtype=float), np.asarray(root, dtype=float)),
        noise_variance=noise_variance,
        noise_filter=np.array(noise_filter),
        initial=initial,
        constants=np.array(mean[-1:], dtype=float),
        hyperparameters={"scale": 2.0, "decay": 0.8},
        log_evidence=-12.5,
        degrees_of_freedom=7.0,
        choices={"model": "ARX" if terms[-1].kind == "output" else "FIR", "kernel": "TC"},
    )


def estimate(equations, *, dt=0.5, inputs=None, outputs=None, correlation=0.0):
    count = sum(term.kind == "input" for term in equations[0].terms)
    return Estimate(
        equations=tuple(equations),
        dt=dt,
        inputs=inputs or tuple(f"u{k + 1}" for k in range(count)),
        outputs=outputs or tuple(f"y{k + 1}" for k in range(len(equations))),
        samples=(500,),
        input_mean=np.arange(1.0, count + 1),
        noise_correlation=correlation + (1 - correlation) * np.eye(len(equations)),
    )


def random_estimate(seed, kinds="f", inputs=1, *, earliest=0, spread=0.01, **options):
    """One equation a letter of `kinds`: f is FIR, n is FIR with AR noise, and a is ARX."""
    rng = np.random.default_rng(seed)
    equations = []
    for kind in kinds:
        terms = [
            Term("input", k, int(rng.integers(earliest, earliest + 4)), int(rng.integers(1, 8))) for k in range(inputs)
        ]
        mean = rng.standard_normal(sum(term.count for term in terms))
        if kind == "a":
            terms += [Term("output", k, 1, 3) for k in range(len(kinds))]
            feedback = rng.standard_normal(3 * len(kinds))
            mean = np.r_[mean, 0.8 * feedback / np.abs(feedback).sum()]
        mean = np.r_[mean, rng.standard_normal()]
        root = spread * rng.standard_normal((len(mean), len(mean) + 2)) / np.sqrt(len(mean))
        taps = (1.0, -0.9, 0.2) if kind == "n" else (1.0,)
        equations.append(equation(terms, mean, root, noise_filter=taps, **options))
    return estimate(equations, correlation=0.4)


def arx(a, b, *, delay=1, spread=0.01, constant=0.0, **options):
    """A(q)y = B(q)u + constant + e, with a = [a₁, a₂, ...]; an FIR if `a` is empty."""
    terms = [Term("input", 0, delay, len(b))] + [Term("output", 0, 1, len(a))] * bool(len(a))
    mean = np.r_[b, np.negative(a), constant]
    return estimate([equation(terms, mean, spread * np.eye(len(mean)), **options)])


def integrating(model, count=1):
    """`model` as that of its outputs' differences, taken `count` times."""
    return replace(model, equations=tuple(replace(one, start=np.zeros(count)) for one in model.equations))


def measured_steps(steps, *, noise=1e-3, seed=0, dt=0.5):
    """The posterior of least squares under a white input, for true `steps` from lag 0, (lags, outputs, inputs)."""
    steps, rng = np.asarray(steps, dtype=float), np.random.default_rng(seed)
    g = np.diff(steps.reshape(*steps.shape, *[1] * (3 - steps.ndim)), axis=0, prepend=0.0)
    terms = [Term("input", k, 0, len(g)) for k in range(g.shape[2])]
    means = [np.append((row + noise * rng.standard_normal(row.shape)).T, 0.0) for row in g.swapaxes(0, 1)]
    fitted = [replace(equation(terms, mean, noise * np.eye(len(mean))), degrees_of_freedom=len(mean)) for mean in means]
    return estimate(fitted, dt=dt)


def step_of(numerator, denominator, dead_time=0.0, lags=200, dt=0.5):
    """The step response of a continuous-time system with distinct poles, by partial fractions."""
    residues, poles, _ = signal.residue(numerator, np.append(denominator, 0.0))
    t = np.arange(lags) * dt - dead_time
    return (np.exp(t.clip(0)[:, None] * poles) @ residues).real * (t > 0)


def with_belief(model, output=0, **changes):
    equations = list(model.equations)
    equations[output] = replace(equations[output], belief=replace(equations[output].belief, **changes))
    return replace(model, equations=tuple(equations))


def regression(model, output, t, u, y):
    """One equation's right side at time t, with signals zero before the start and u held after the end."""
    eq = model.equations[output]
    theta = iter(eq.belief.mean)
    total = 0.0
    for term in eq.terms:
        signal = u if term.kind == "input" else y
        for lag in range(term.first, term.stop):
            total += next(theta) * (signal[min(t - lag, len(signal) - 1), term.channel] if t >= lag else 0.0)
    return total + next(theta)


def loop(model, u, e=None, y=None, start=0):
    """The difference equations, one sample at a time from `start`, driven by the innovations `e`."""
    count = len(model.outputs)
    y = np.zeros((len(u), count)) if y is None else y.copy()
    v = np.zeros((len(u), count))
    for t in range(max(start - 4, 0), len(u)):
        for k, eq in enumerate(model.equations):
            right = regression(model, k, t, u, y)
            if t < start:
                v[t, k] = y[t, k] - right
                continue
            v[t, k] = (0 if e is None else e[t, k]) - sum(
                d * v[t - lag, k] for lag, d in enumerate(eq.noise_filter) if 0 < lag <= t
            )
            y[t, k] = right + v[t, k]
    return y


def after(model, earlier, u):
    """The noise-free outputs for `u` when the long input `earlier` came before it."""
    return loop(model, np.concatenate([earlier, u]))[len(earlier) :]
