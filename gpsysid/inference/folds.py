"""The criteria that need no truth, by name, for a regression in discrete or in continuous time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gpsysid.inference import criteria
from gpsysid.model.objective import Criterion
from gpsysid.numerics.statistics import Products, Statistics

#: The spans of each record that are held out in turn, as fractions of its rows.
_SPANS = {"holdout": [(0.5, 1.0)], "kfold": list(pairwise(np.linspace(0, 1, 6).tolist()))}

#: Leave-one-out keeps the rows in memory up to this many numbers, and builds them again each time beyond it.
_KEPT_VALUES = 1 << 25

#: Numbers in one piece of them, few enough to stay in cache.
_PIECE_VALUES = 1 << 17


class Rows(Protocol):
    """A regression's rows of [X Φ y], whitened."""

    def rows(self, record: int) -> Iterator[np.ndarray]:
        """One record's, in chunks."""

    def products(self, without: tuple[float, float] | None) -> list[Products]:
        """Each record's Gram matrix, with a span of its rows left out."""


def criterion_for(name: str, source: Rows, statistics: Statistics, noise_variance: float) -> Criterion:
    """The criterion `name` on the rows of `source`, of which `statistics` are the compressed form."""
    count = statistics.rows + sum(one.flat for one in statistics.nuisances)
    if name == "sure":
        return criteria.sure(noise_variance)
    if name == "gcv":
        return criteria.gcv(count)
    if name == "loocv":
        if count * len(statistics.gram) > _KEPT_VALUES:
            return criteria.loocv(lambda: _projected(source, statistics))
        kept = list(_projected(source, statistics))
        return criteria.loocv(lambda: kept)
    folds, held, wholes, device = [], 0.0, source.products(None), statistics.gram.device
    for span in _SPANS[name]:
        rests = source.products(span)
        training = reduce(add, (Statistics.from_gram(*rest) for rest in rests))
        own = torch.zeros_like(training.gram)
        for whole, rest, nuisance in zip(wholes, rests, training.nuisances, strict=True):
            own += _less_nuisance(_less_nuisance(whole.gram - rest.gram, nuisance.regress).T, nuisance.regress)
        folds.append((training.to(device), own.to(device)))
        held += statistics.rows - training.rows
    return criteria.held_out(folds, held)


def _less_nuisance(rows: Tensor, regress: np.ndarray) -> Tensor:
    """Rows of [X Φ y] as rows of [Φ y], less the fit on X that `regress` holds."""
    return torch.addmm(rows[:, len(regress) :], rows[:, : len(regress)], torch.from_numpy(regress), alpha=-1)


def _projected(source: Rows, statistics: Statistics) -> Iterator[tuple[Tensor, Tensor]]:
    """Pieces of [Φ y]ᵀ less their fit on the nuisance columns, with the leverage that those columns have."""
    device, width = statistics.gram.device, len(statistics.gram)
    for record, nuisance in enumerate(statistics.nuisances):
        for chunk in source.rows(record):
            for rows in torch.from_numpy(chunk).split(max(_PIECE_VALUES // width, width)):
                leverage = (rows[:, : len(nuisance.root)] @ torch.from_numpy(nuisance.root)).square().sum(1)
                yield _less_nuisance(rows, nuisance.regress).T.contiguous().to(device), leverage.to(device)
