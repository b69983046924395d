"""The draws of the hyperparameters, as plain arrays, and whether they can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpsysid.estimate import Finding

if TYPE_CHECKING:
    import pandas as pd

#: The chains are trusted below this R-hat and share of divergences, and from this bulk and tail ESS for each chain.
MAX_R_HAT = 1.01
MAX_DIVERGING = 0.005
MIN_ESS = 100


@dataclass(frozen=True, eq=False)
class Trace:
    """What the chains drew after warm-up.

    Attributes:
        names: The hyperparameters that were not fixed.
        values: In the data's units, (chains, draws, names).
        log_density: Of the posterior over the chains' coordinates, up to a constant, (chains, draws).
        steps: Leapfrog steps behind each draw, (chains, draws).
        diverging: Whether a draw's trajectory diverged, (chains, draws).
        warmup: Draws of each chain that were discarded.
    """

    names: tuple[str, ...]
    values: np.ndarray
    log_density: np.ndarray
    steps: np.ndarray
    diverging: np.ndarray
    warmup: int

    @classmethod
    def join(cls, traces: Sequence[Trace], outputs: Sequence[str]) -> Trace:
        """Of independent outputs side by side. With several, each name starts with its output's."""
        if len(traces) == 1:
            return traces[0]
        return cls(
            tuple(f"{output}.{name}" for output, trace in zip(outputs, traces, strict=True) for name in trace.names),
            np.concatenate([trace.values for trace in traces], axis=2),
            np.sum([trace.log_density for trace in traces], axis=0),
            np.sum([trace.steps for trace in traces], axis=0),
            np.logical_or.reduce([trace.diverging for trace in traces]),
            traces[0].warmup,
        )

    def by_name(self) -> dict[str, np.ndarray]:
        """Each hyperparameter's draws, (chains, draws)."""
        return {name: self.values[..., k].copy() for k, name in enumerate(self.names)}

    def mixing(self) -> dict[str, np.ndarray]:
        """Bulk ESS, tail ESS and rank-normalised split R-hat of each hyperparameter; NaN below 8 draws a chain."""
        from arviz_stats.base import array_stats

        if self.values.shape[1] < 8:
            return {name: np.full(len(self.names), np.nan) for name in ("ess_bulk", "ess_tail", "r_hat")}
        values = self._standardised()
        half = values.shape[2] // 2
        # ArviZ gives no R-hat for one chain, though its halves can be compared as well as two chains can.
        compared = values if values.shape[1] > 1 else values[:, 0, : 2 * half].reshape(len(values), 2, half)
        with np.errstate(all="ignore"):
            return {
                "ess_bulk": array_stats.ess(values, method="bulk"),
                "ess_tail": array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
                "r_hat": array_stats.rhat(compared),
            }

    def _standardised(self) -> np.ndarray:
        """(names, chains, draws), of size about 1: ArviZ takes draws that span less than 1e-15 for a constant."""
        exponents = np.frexp(np.abs(self.values).max(axis=(0, 1)))[1]  # a power of two rounds nothing
        return np.moveaxis(np.ldexp(self.values, -exponents), 2, 0)

    def diagnostics(self) -> pd.DataFrame:
        """A row for each hyperparameter. `divergences` counts the whole run's, and is the same in each row."""
        import pandas as pd

        flat = self.values.reshape(-1, len(self.names))
        lower, median, upper = np.quantile(flat, [0.025, 0.5, 0.975], axis=0)
        columns = {"mean": flat.mean(0), "sd": flat.std(0), "2.5%": lower, "median": median, "97.5%": upper}
        index = pd.Index(self.names, name="hyperparameter")
        return pd.DataFrame(columns | self.mixing() | {"divergences": int(self.diverging.sum())}, index=index)

    def review(self, prefix: str = "") -> tuple[str, tuple[Finding, ...]]:
        """A line for the summary, and what is wrong with the chains, if anything. `prefix` goes before names."""
        (chains, draws), mixing, diverged = self.diverging.shape, self.mixing(), int(self.diverging.sum())
        r_hat, bulk, tail = mixing["r_hat"].max(), mixing["ess_bulk"].min(), mixing["ess_tail"].min()
        line = (
            f"NUTS, {chains} × {draws:,} draws after {self.warmup:,} of warm-up; R-hat ≤ {r_hat:.3f}, "
            f"bulk ESS ≥ {bulk:,.0f}, tail ESS ≥ {tail:,.0f}, {diverged} divergences"
        )
        problems, worst = [], prefix + self.names[mixing["r_hat"].argmax()]
        if r_hat >= MAX_R_HAT:
            problems.append(
                f"The chains disagree: R-hat is {r_hat:.3f} for {worst}, and should be "
                f"below {MAX_R_HAT}. Raise draws and warmup. If plot_trace() shows them at different levels, the "
                "posterior has several modes: fix that hyperparameter, or give it a prior."
            )
        if not (bulk >= MIN_ESS * chains and tail >= MIN_ESS * chains):
            worth = (
                "too few to judge" if np.isnan(bulk + tail) else f"worth only {min(bulk, tail):.0f} independent ones"
            )
            problems.append(f"The draws are {worth}, and it takes an ESS of {MIN_ESS * chains}. Raise draws.")
        if diverged >= MAX_DIVERGING * self.diverging.size:
            problems.append(
                f"{diverged} of {self.diverging.size:,} trajectories diverged, so the posterior may be incomplete. "
                "Use target_accept=0.95, or narrower priors; plot_pairs() shows where it happened."
            )
        return line, (Finding("SamplerWarning", " ".join(problems)),) if problems else ()

    def thinned(self, draws: int) -> Trace:
        """With so many evenly spaced draws of each chain."""
        kept = np.arange(draws) * self.diverging.shape[1] // draws
        arrays = {name: getattr(self, name)[:, kept] for name in ("values", "log_density", "steps", "diverging")}
        return replace(self, **arrays)

    def groups(self) -> dict[str, dict[str, np.ndarray]]:
        """The draws and the sampler's statistics, under ArviZ's names."""
        statistics = {"lp": self.log_density.copy(), "n_steps": self.steps.copy(), "diverging": self.diverging.copy()}
        draws = {arviz_name(name): values for name, values in self.by_name().items()}
        return {"posterior": draws, "sample_stats": statistics}

    def to_arviz(self) -> Any:
        """`groups`, for ArviZ."""
        return from_groups(self.groups(), {}, {})


def by_chain(draws: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Evenly spaced ones of `draws`, which take the chains in turn, as (chains, draws, ...)."""
    chains, count = shape
    whole = draws[: len(draws) // chains * chains].reshape(-1, chains, *draws.shape[1:])
    return np.swapaxes(whole[np.arange(count) * len(whole) // count], 0, 1)


def arviz_name(name: str) -> str:
    """xarray and netCDF read "/" as a path, so the division slash, which looks the same, stands in for it."""
    return name.replace("/", "\N{DIVISION SLASH}")


def from_groups(groups: dict[str, Any], coords: dict[str, Any], dims: dict[str, Any]) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` from 1.0 on."""
    try:
        import arviz
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('to_arviz needs ArviZ: pip install "gpsysid[arviz]".') from error

    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)
