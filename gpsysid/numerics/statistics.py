"""All that the evidence and the posterior need of the data, whatever its length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Nuisance:
    """One record's eliminated columns X (offset, drift, transient), and the way back to their coefficients β.

    Given θ, β is normal with mean `regress` @ [−θ, 1] and covariance σ² `root` @ `root`.T. Its first `flat`
    entries have a flat prior, and the rest N(0, σ² I).
    """

    regress: np.ndarray
    root: np.ndarray
    flat: int


class Products(NamedTuple):
    """One record before its nuisance columns are eliminated: the arguments of `Statistics.from_gram`."""

    gram: Tensor
    rows: float
    precision: np.ndarray
    logdet: float = 0.0


@dataclass(frozen=True, eq=False)
class Statistics:
    """A regression y = Φθ + e with white noise e, compressed.

    Attributes:
        gram: [Φ y]ᵀ[Φ y], (m + 1, m + 1), with any nuisance columns integrated out.
        rows: Rows of Φ, less one for each nuisance column with a flat prior.
        logdet: What whitening, weights and nuisance columns add to −2 log p(y).
        root: R with RᵀR = `gram`, from a QR of the rows themselves. It keeps the digits that squaring loses, which
            matter only for nearly noise-free data.
        nuisances: One for each record.
    """

    gram: Tensor
    rows: float
    logdet: float = 0.0
    root: Tensor | None = None
    nuisances: tuple[Nuisance, ...] = ()

    @classmethod
    def from_gram(cls, gram: Tensor, rows: float, precision: np.ndarray, logdet: float = 0.0) -> Statistics:
        """From the Gram matrix of [X Φ y]. β has prior precision `precision` / σ²: 0 is flat, otherwise 1."""
        k = len(precision)
        if not k:
            return cls(gram, rows, logdet, nuisances=(Nuisance(np.zeros((0, len(gram))), np.zeros((0, 0)), 0),))
        top = gram[:k].numpy()
        upper = np.linalg.cholesky(top[:, :k] + np.diag(precision)).T
        cross = torch.from_numpy(np.linalg.solve(upper.T, top[:, k:]))
        reduced = torch.addmm(gram[k:, k:], cross.T, cross, alpha=-1)
        return cls._eliminated(reduced, None, upper, cross.numpy(), rows, precision, logdet)

    @classmethod
    def from_root(cls, root: Tensor, rows: float, precision: np.ndarray, logdet: float = 0.0) -> Statistics:
        """As `from_gram`, from a triangular root of the Gram matrix."""
        k = len(precision)
        prior = root.new_zeros(root.shape[1], root.shape[1])
        prior.diagonal()[:k] = torch.from_numpy(precision)
        root = triangle(root, prior)
        top, rest = root[:k].numpy(), root[k:, k:]
        return cls._eliminated(rest.T @ rest, rest, top[:, :k], top[:, k:], rows, precision, logdet)

    @classmethod
    def _eliminated(
        cls,
        gram: Tensor,
        root: Tensor | None,
        upper: np.ndarray,
        cross: np.ndarray,
        rows: float,
        precision: np.ndarray,
        logdet: float,
    ) -> Statistics:
        inverse = np.linalg.inv(upper)
        logdet += 2 * float(np.log(np.abs(upper.diagonal())).sum())
        flat = int((precision == 0).sum())
        return cls(gram, rows - flat, logdet, root, (Nuisance(inverse @ cross, inverse, flat),))

    def __add__(self, other: Statistics) -> Statistics:
        """Of two independent records."""
        root = None if other.root is None else triangle(self.root, other.root)
        return Statistics(
            self.gram + other.gram,
            self.rows + other.rows,
            self.logdet + other.logdet,
            root,
            self.nuisances + other.nuisances,
        )

    def columns(self, chosen: Sequence[int] | np.ndarray) -> Statistics:
        """With the `chosen` columns alone, the last of which is y."""
        index = torch.as_tensor(chosen, device=self.gram.device)
        return replace(
            self,
            gram=self.gram[index[:, None], index],
            root=None if self.root is None else self.root[:, index],
            nuisances=tuple(replace(one, regress=one.regress[:, chosen]) for one in self.nuisances),
        )

    def to(self, device: torch.device | str) -> Statistics:
        """On `device`, where every factorisation then runs."""
        return replace(self, gram=self.gram.to(device), root=None if self.root is None else self.root.to(device))

    @cached_property
    def transient_prior(self) -> Tensor:
        """R, (k, m + 1), where RᵀR is the part of `gram` that comes from the transients' prior and not from rows."""
        parts = [np.zeros((0, len(self.gram))), *(one.regress[one.flat :] for one in self.nuisances)]
        return torch.from_numpy(np.concatenate(parts)).to(self.gram.device)

    @cached_property
    def row_gram(self) -> Tensor:
        """The Gram matrix of the rows of [Φ y], each less its fit on the nuisance columns."""
        prior = self.transient_prior
        return torch.addmm(self.gram, prior.T, prior, alpha=-1) if len(prior) else self.gram

    @cached_property
    def power(self) -> np.ndarray:
        """The diagonal of `gram`, (m + 1,)."""
        return self.gram.diagonal().cpu().numpy()

    @cached_property
    def energy(self) -> float:
        """yᵀy."""
        return float(self.power[-1])


def triangle(root: Tensor | None, rows: Tensor) -> Tensor:
    """Upper triangular R with RᵀR = rootᵀ root + rowsᵀ rows."""
    return torch.linalg.qr(rows if root is None else torch.cat([root, rows]), mode="r").R
