"""A sampled discrete-time posterior as the groups that ArviZ works on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpsysid.arguments import whole_number
from gpsysid.data import Data
from gpsysid.errors import DataError
from gpsysid.estimate import Belief, Equation, Estimate
from gpsysid.limits import check_values
from gpsysid.model.signals import Signals
from gpsysid.numerics.autoregression import WHITE, Autoregression
from gpsysid.numerics.threads import calm_threads
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.history import check_data
from gpsysid.posterior.models import assemble, lag_range
from gpsysid.sampling.noise import reflections_of
from gpsysid.sampling.predictive import Draw, Replica, as_equation, on_lags
from gpsysid.sampling.prior_draws import Prior
from gpsysid.sampling.trace import Trace, arviz_name, by_chain, from_groups

#: Numbers in the largest group. A long record first costs draws, down to `_FEWEST`, and then its later samples.
VALUES, _FEWEST = 10_000_000, 1000

#: Draws from the prior.
_PRIOR = 500


def export(
    ensemble: Ensemble, trace: Trace, data: Data | Sequence[Data] | None, priors: Sequence[Prior], samples: int | None
) -> Any:
    """Without `data`, the posterior and the sampler's statistics alone; without `priors`, no prior groups."""
    estimate, rng = ensemble.estimate, np.random.default_rng(0)
    (chains, draws), outputs = trace.diverging.shape, len(estimate.outputs)
    most = max(VALUES // _FEWEST // outputs, 1) if samples is None else whole_number(samples, "samples")
    signals = None if data is None else _opening(estimate, data, most)
    width = outputs * max(ensemble.length * len(estimate.inputs), sum(signals.lengths) if signals else 0)
    trace = trace.thinned(min(draws, math.ceil(max(VALUES // width, _FEWEST) / chains)))
    shape = trace.diverging.shape
    check_values(math.prod(shape) * width, "samples")

    thetas = [_coefficients(one.belief, shape, rng) for one in estimate.equations]
    groups = trace.groups()
    groups["posterior"] |= _responses(ensemble, estimate, thetas, shape)
    channels = ["output", "input"] * (outputs * len(estimate.inputs) > 1)
    dims = {"impulse": ["lag", *channels], "gain": channels}
    coords: dict[str, Any] = {"lag": min(lag_range(estimate, "input")[0], 0) + np.arange(ensemble.length)}
    coords |= dict(zip(channels, (list(estimate.outputs), list(estimate.inputs)), strict=False))
    if signals is None:
        return from_groups(groups, coords, dims)

    def add(group: str, name: str, values: Any) -> None:
        groups.setdefault(group, {})[name] = values

    starts, before, drawn = np.cumsum([0, *signals.lengths]), [], []
    with calm_threads(repeatable=True), np.errstate(all="ignore"):  # a prior's draw may be unstable
        for k, (equation, theta) in enumerate(zip(estimate.equations, thetas, strict=True)):
            name, prefix = arviz_name(estimate.outputs[k]), f"{estimate.outputs[k]}." * (outputs > 1)
            replicas = [Replica(signals, one, k, equation) for one in range(len(signals.records))]
            dims[name] = ["time" if outputs == 1 and name != "time" else f"{name}_time"]
            times = np.concatenate([start + one.times for start, one in zip(starts, replicas, strict=False)])
            coords[dims[name][0]] = times * estimate.dt
            add("observed_data", name, np.concatenate([one.observed for one in replicas]))
            scores = np.empty((2, len(theta), len(times)))
            for row, draw in enumerate(_draws(equation, theta, trace, prefix, sum(estimate.samples), rng)):
                scores[:, row] = np.hstack([one.scored(draw, rng) for one in replicas])
            add("log_likelihood", name, scores[0].reshape(*shape, -1))
            add("posterior_predictive", name, scores[1].reshape(*shape, -1))
            if priors:
                regression = priors[k].regression
                own, variances, theta = priors[k].draw(_PRIOR, rng)
                before.append(as_equation(regression, equation, equation.integrators))
                drawn.append(on_lags(regression, theta))
                for key, values in own.by_name().items():
                    add("prior", arviz_name(prefix + key), values)
                table = np.full((_PRIOR, starts[-1]), np.nan)
                for record, start in enumerate(starts[:-1]):
                    replica = Replica(signals, record, k, before[-1])
                    for row, pair in enumerate(zip(drawn[-1], variances, strict=True)):
                        table[row, start + replica.times] = replica.replicated(Draw(*pair, WHITE), rng)
                add("prior_predictive", name, table[None, :, times])
        if priors:
            groups["prior"] |= _responses(ensemble, replace(estimate, equations=tuple(before)), drawn, (1, _PRIOR))
    return from_groups(groups, coords, dims)


def _coefficients(belief: Belief, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A draw for each of the chains' draws, chain by chain. What is known may have left a Gaussian in their place."""
    count = math.prod(shape)
    if belief.draws is None:
        return belief.mean + rng.standard_normal((count, belief.root.shape[1])) @ belief.root.T
    return by_chain(belief.draws, shape).reshape(count, -1)


def _opening(estimate: Estimate, data: Data | Sequence[Data], most: int) -> Signals:
    """The first `most` samples of the training records, checked."""
    signals, kept = Signals(data), list[Data]()
    check_data(estimate, signals.records[0], "data")
    if signals.lengths != estimate.samples:
        raise DataError(
            f"data has {list(signals.lengths)} samples, but the model was fitted to {list(estimate.samples)}. "
            "Pass the training data; validate() scores other records."
        )
    for record in signals.records:
        if (room := most - sum(map(len, kept))) > 1 or not kept:
            kept.append(record[: max(room, 2)])
    return Signals(kept)


def _responses(
    ensemble: Ensemble, estimate: Estimate, thetas: Sequence[np.ndarray], shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """The impulse response, and the gain where the plant settles."""
    models, single = assemble(estimate, thetas), len(estimate.inputs) * len(estimate.outputs) == 1
    found = {"impulse": joined(models.impulse(ensemble.length))}
    if ensemble.radius < 1 and not ensemble.integrators.any():
        found["gain"] = models.gain()
    return {name: one.reshape(*shape, *one.shape[1 : -2 if single else None]) for name, one in found.items()}


def _draws(
    equation: Equation, theta: np.ndarray, trace: Trace, prefix: str, rows: int, rng: np.random.Generator
) -> list[Draw]:
    """Each row of `theta` with the noise of the same draw of the chains.

    An average keeps one noise filter, which also stands for any drift. Where that is not the filter that the chains
    sampled, its reflection coefficients k are drawn from their large-sample posterior, of variance (1 − k²) / N.
    """
    found = {name.removeprefix(prefix): one.ravel() for name, one in trace.by_name().items() if name.startswith(prefix)}
    variances = found.get("noise_variance", np.full(len(theta), equation.noise_variance))
    freedoms = found.get("noise_freedom", np.full(len(theta), math.inf))
    if "noise_freedom" not in found:
        variances = variances * equation.noise_variance / variances.mean()
    fitted = reflections_of(equation.noise_filter)
    assert fitted is not None
    spread = rng.standard_normal((len(theta), len(fitted))) / np.sqrt(rows * (1 - fitted**2))
    reflections = np.tanh(np.arctanh(fitted) + spread.clip(-3, 3))
    sampled = [values for name, values in found.items() if name.startswith("noise_reflection[")]
    if (
        len(sampled) == len(fitted) > 0
        and (np.abs(np.median(sampled, axis=1) - fitted) < np.std(sampled, axis=1)).all()
    ):
        reflections = np.transpose(sampled)
    return list(map(Draw, theta, variances.tolist(), map(Autoregression, reflections), freedoms.tolist()))
