"""Tuning by a rival of the evidence, on the meshes and at the noise variance that the evidence settled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gpsysid.continuous.design import Design, mapped
from gpsysid.continuous.model import Model
from gpsysid.continuous.options import ContinuousOracle
from gpsysid.continuous.tuning import Tuned, relocation
from gpsysid.errors import DataError
from gpsysid.inference import criteria
from gpsysid.inference.folds import criterion_for
from gpsysid.inference.search import polish, search
from gpsysid.numerics.statistics import Products


def retune(model: Model, tuned: Tuned) -> np.ndarray:
    """The point that minimises the model's criterion."""
    name, design, lags = model.options.criterion, tuned.design, tuned.lags
    statistics, noise = tuned.evaluation.objective.statistics, tuned.evaluation.noise_variance
    if isinstance(name, ContinuousOracle):
        wanted = name.times - design.delays[0]
        lags = (np.union1d(lags[0], wanted[wanted >= 0]),)
        statistics, chosen = mapped(design.statistics, relocation(design, lags)), lags[0][:, None] == wanted
        counts = chosen.sum(1).astype(float)
        criterion = criteria.oracle(torch.from_numpy(chosen @ name.response / counts.clip(1)), torch.from_numpy(counts))
    else:
        criterion = criterion_for(name, _Rows(design, relocation(design, lags)), statistics, noise)
    objective = model.objective(statistics, lags, criterion=criterion, noise_variance=noise)
    found = [one.trial for one in (search(objective), polish(objective, tuned.point)) if one]
    if not found:
        raise DataError(f"The criterion {name!r} cannot be evaluated on so few samples. Use the evidence.")
    return min(found, key=lambda one: one.value).point


@dataclass(frozen=True, eq=False)
class _Rows:
    """A design as `folds.Rows`, over the coefficients η of θ = `matrix` @ η. It is one record."""

    design: Design
    matrix: np.ndarray

    def rows(self, record: int) -> Iterator[np.ndarray]:
        flat = int(self.design.offset)
        return (
            np.hstack([rows[:, :flat], rows[:, flat:-1] @ self.matrix, rows[:, -1:]]) for rows in self.design.rows()
        )

    def products(self, without: tuple[float, float] | None) -> list[Products]:
        count, done, gram = len(self.design.y), 0, np.zeros(())
        first, last = (int(share * count) for share in without or (0, 0))
        for rows in self.rows(0):
            kept = np.delete(rows, slice(max(first - done, 0), max(last - done, 0)), axis=0)
            gram, done = gram + kept.T @ kept, done + len(rows)
        return [Products(torch.from_numpy(gram), count - last + first, np.zeros(int(self.design.offset)))]
