"""Evidence and posterior from one factorisation, of M = P + BᵀGB.

With K = σ² B P⁻¹ Bᵀ, G = ΦᵀΦ and Z = ΦKΦᵀ + σ²I from (28),

    log det Z = N log σ² + log det M − log det P,       σ² yᵀZ⁻¹y = yᵀy − (Bᵀb)ᵀ M⁻¹ (Bᵀb),

and x has posterior mean M⁻¹Bᵀb and covariance σ² M⁻¹.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from gpsysid.numerics.bands import Bands
from gpsysid.numerics.factors import Factor, RecursiveFactor
from gpsysid.numerics.statistics import Statistics, triangle

#: Past these sizes, M⁻¹ is computed only as far as it is needed, and is not kept.
_MEDIUM, _LARGE = 350, 1500


class Singular(ArithmeticError):
    """M is not positive definite in float64: the prior is too wide for the Gram matrix's accuracy."""


class Solution:
    """The posterior of θ under the prior `factors`.

    Attributes:
        residual: σ² yᵀZ⁻¹y, the minimum of the regularized least-squares cost (19a).
        rows: N, less the coefficients with flat priors.
        logdet: log det Z − N log σ².
    """

    def __init__(self, statistics: Statistics, factors: Sequence[Factor]) -> None:
        self.statistics, self.factors = statistics, factors
        edges = list(accumulate((factor.size for factor in factors), initial=0))
        self.parts = [slice(*pair) for pair in pairwise(edges)]
        if statistics.root is None:
            self.lower, self.whitened, residual = self._by_cholesky()
            floor = 1e-14
        else:
            self.lower, self.whitened, residual = self._by_qr()
            floor = 1e-26
        # The floor stands for rounding, and keeps the noise variance of exact data above zero.
        self.residual = max(residual, 0.0) + floor * statistics.energy
        self.rows = statistics.rows - sum(factor.flat for factor in factors)
        logdet = 2 * float(np.log(np.abs(self.lower.diagonal().cpu().numpy())).sum())
        self.logdet = logdet - sum(factor.logdet for factor in factors) + statistics.logdet
        if not math.isfinite(self.logdet + self.residual):
            raise Singular

    def _by_cholesky(self) -> tuple[Tensor, Tensor, float]:
        gram = self.statistics.gram
        reach = max(factor.start + factor.count for factor in self.factors)
        matrix = self.project(self.project(gram[:, :reach]).T)
        self._add_precision(matrix)
        lower, failed = torch.linalg.cholesky_ex(matrix)
        if failed:
            raise Singular
        whitened = torch.linalg.solve_triangular(lower, self.project(gram[:, -1:]), upper=False)
        values = whitened.cpu().numpy()[:, 0]
        return lower, whitened, self.statistics.energy - float(values @ values)

    def _by_qr(self) -> tuple[Tensor, Tensor, float]:
        upper = self._stacked(slice(0, 0))
        return upper[:-1, :-1].T, upper[:-1, -1:], float(upper[-1, -1]) ** 2

    def _stacked(self, extra: slice) -> Tensor:
        """R of the QR factorisation of [[ΦB, Φ[:, extra], y], [√P, 0, 0]]."""
        root = self.statistics.root
        assert root is not None
        data = torch.cat([self.project(root.T).T, root[:, extra], root[:, -1:]], dim=1)
        prior = root.new_zeros(data.shape[1], data.shape[1])
        self._add_precision(prior)
        for factor, part in zip(self.factors, self.parts, strict=True):
            if isinstance(factor, RecursiveFactor):
                prior[part, part] = torch.linalg.cholesky(prior[part, part]).T
        return triangle(data, prior)

    def _add_precision(self, matrix: Tensor) -> None:
        for factor, part in zip(self.factors, self.parts, strict=True):
            factor.add_precision(_block(matrix, part))

    def project(self, matrix: Tensor) -> Tensor:
        """Bᵀ @ matrix, (m, k) → (size, k)."""
        pieces = [factor.project(matrix[factor.rows]) for factor in self.factors]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def lift(self, matrix: Tensor) -> Tensor:
        """B @ matrix, (size, k) → (m, k)."""
        result = matrix.new_zeros(len(self.statistics.gram) - 1, matrix.shape[1])
        for factor, part in zip(self.factors, self.parts, strict=True):
            result[factor.rows].add_(factor.lift(matrix[part]))
        return result

    @property
    def imprecise(self) -> bool:
        """Whether yᵀy − bᵀθ̂ has too few digits left, as for nearly noise-free data, so that a QR is needed."""
        return self.statistics.root is None and self.residual < 1e-8 * self.statistics.energy

    def deviance(self, noise_variance: float) -> float:
        """−2 log p(y): the cost (29) with its constants."""
        return self.residual / noise_variance + self.rows * math.log(2 * math.pi * noise_variance) + self.logdet

    @cached_property
    def latent(self) -> Tensor:
        """Posterior mean of x, (size, 1)."""
        return torch.linalg.solve_triangular(self.lower.T, self.whitened, upper=True)

    @cached_property
    def inverse(self) -> Tensor:
        """M⁻¹."""
        return torch.cholesky_inverse(self.lower).T  # the same matrix, laid out by rows

    @cached_property
    def _bands(self) -> Bands:
        return Bands.of_inverse(self.lower, 3)

    def _near_diagonal(self, part: slice) -> Tensor | Bands:
        """As much of one factor's block of M⁻¹ as the evidence's gradient needs."""
        moving_average = any(isinstance(factor, RecursiveFactor) and factor.recursion.b for factor in self.factors)
        whole = moving_average or len(self.lower) < _MEDIUM or "inverse" in vars(self)
        return _block(self.inverse, part) if whole else self._bands.block(part)

    @cached_property
    def mean(self) -> Tensor:
        """Posterior mean of θ (27b), (m,)."""
        return self.lift(self.latent)[:, 0]

    @cached_property
    def covariance(self) -> Tensor:
        """Σ, the posterior covariance of θ (27d) over σ², (m, m)."""
        if self.statistics.root is not None:  # M is too ill-conditioned for its inverse to stay positive
            root = self.spread()
            return root @ root.T
        return self.lift(self.lift(self.inverse).T)

    def spread(self, normals: Tensor | None = None) -> Tensor:
        """A root of Σ, (m, size); or that root times `normals`, (size, k)."""
        if normals is None:
            normals = torch.eye(len(self.lower), dtype=torch.float64, device=self.lower.device)
        return self.lift(torch.linalg.solve_triangular(self.lower.T, normals, upper=True))

    def variances(self, columns: Tensor) -> Tensor:
        """The diagonal of columnsᵀ Σ columns, (m, k) → (k,)."""
        return self._whiten(columns).square_().sum(0)

    @cached_property
    def determined(self) -> list[np.ndarray]:
        """For each factor, the degrees of freedom (83) that each entry of x takes: the diagonal of I − PM⁻¹."""
        return [
            1 - factor.weigh(self._near_diagonal(part)) for factor, part in zip(self.factors, self.parts, strict=True)
        ]

    @property
    def degrees_of_freedom(self) -> float:
        """How many of the coefficients the data determines, tr ΣG."""
        return float(sum(share.sum() for share in self.determined))

    @property
    def hat_trace(self) -> float:
        """The trace of the hat matrix (83) over the coefficients and the nuisance columns together."""
        statistics = self.statistics
        nuisance = sum(len(one.root) - float(np.sum(one.root[one.flat :] ** 2)) for one in statistics.nuisances)
        if len(statistics.transient_prior):  # what either a transient or the response could explain counts once
            nuisance -= float(self.variances(statistics.transient_prior.T).sum())
        return self.degrees_of_freedom + nuisance

    def _whiten(self, matrix: Tensor) -> Tensor:
        """W with WᵀW = matrixᵀ Σ matrix, (m, k) → (size, k)."""
        return torch.linalg.solve_triangular(self.lower, self.project(matrix), upper=False)

    def shed(self) -> None:
        """Let go of a large M⁻¹, which is as big as the Gram matrix. It is computed again if it is wanted."""
        if len(self.lower) > _LARGE and "inverse" in vars(self):
            self.determined  # noqa: B018  (cached while that is free)
            del self.inverse

    def penalties(self) -> list[float]:
        """xᵀPx at the posterior mean, for each factor."""
        latent = self.latent.cpu().numpy()[:, 0]
        return [factor.penalty(latent[part]) for factor, part in zip(self.factors, self.parts, strict=True)]

    def projected(self, rows: slice) -> tuple[Tensor, Tensor]:
        """σ² ΦᵀZ⁻¹Φ and σ² ΦᵀZ⁻¹y, on the coefficients `rows`."""
        if self.statistics.root is not None:
            size = len(self.lower)
            rest = self._stacked(rows)[size:, size:]
            return rest[:, :-1].T @ rest[:, :-1], rest[:, :-1].T @ rest[:, -1]
        gram = self.statistics.gram
        cross = self._whiten(gram[:, rows])
        return torch.addmm(gram[rows, rows], cross.T, cross, alpha=-1), gram[rows, -1] - cross.T @ self.whitened[:, 0]

    def deviance_gradient(self, index: int, noise_variance: float) -> np.ndarray | Tensor:
        """The gradient of `deviance` over one factor: over its `Recursion`, or for a dense one over K / σ²."""
        factor, part = self.factors[index], self.parts[index]
        if isinstance(factor, RecursiveFactor):
            return factor.gradient(self._near_diagonal(part), self.latent[part, 0] / math.sqrt(noise_variance))
        information, score = self.projected(factor.rows)
        return information.addr_(score, score, alpha=-1 / noise_variance)

    def backward(self, by_mean: Tensor | None, by_covariance: Tensor | None = None) -> list[np.ndarray | Tensor]:
        """Like `deviance_gradient`, for every factor, of any criterion C(θ̂, Σ).

        Args:
            by_mean: ∂C/∂θ̂, (m,). It alone costs O(m²).
            by_covariance: ∂C/∂Σ at a fixed θ̂, symmetric, (k, k) for the first k coefficients that the factors cover.
        """
        # dθ̂ = −B M⁻¹ dP x̂ and dΣ = −B M⁻¹ dP M⁻¹ Bᵀ
        pull = self.latent * 0 if by_mean is None else torch.cholesky_solve(self.project(by_mean[:, None]), self.lower)
        half = None if by_covariance is None else self.inverse @ self.project(self.project(by_covariance).T)
        gradients: list[np.ndarray | Tensor] = []
        for factor, part in zip(self.factors, self.parts, strict=True):
            if isinstance(factor, RecursiveFactor):
                sensitivity = _symmetric(pull[part, 0], self.latent[part, 0])
                if half is not None:
                    sensitivity.addmm_(half[part], self.inverse[:, part])
                gradients.append(-factor.gradient(sensitivity))
                continue
            # dΣ = (I − ΣG) dK (I − GΣ)
            gram = self.statistics.gram[factor.rows]
            back = -gram[:, :-1] @ self.lift(pull)[:, 0] + (0 if by_mean is None else by_mean[factor.rows])
            gradient = _symmetric(back, gram[:, -1] - gram[:, :-1] @ self.mean)
            if by_covariance is not None:
                leak = -self.covariance[: len(by_covariance)] @ gram[:, :-1].T
                leak[factor.rows].diagonal().add_(1)
                gradient.addmm_(leak.T, by_covariance @ leak)
            gradients.append(gradient)
        return gradients


def _symmetric(first: Tensor, second: Tensor) -> Tensor:
    return torch.outer(first / 2, second).addr_(second / 2, first)


def _block(matrix: Tensor, part: slice) -> Tensor:
    return matrix if part.stop - part.start == matrix.shape[0] else matrix[part, part]
