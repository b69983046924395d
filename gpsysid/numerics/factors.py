"""Prior covariances in the one form that the solver takes: θ = Bx with x ~ N(0, P⁻¹), so K = B P⁻¹ Bᵀ.

K is never inverted, since it underflows. It is measured here in units of the noise variance.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpsysid.errors import OptionError
from gpsysid.numerics.bands import Bands


class Factor(ABC):
    """The prior of θ[start : start + count]. Factors that overlap add up.

    Attributes:
        size: Length of x.
        logdet: log det P.
        flat: How many entries of x have a flat prior.
    """

    start: int
    count: int
    size: int
    logdet = 0.0
    flat = 0

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.count)

    @abstractmethod
    def project(self, matrix: Tensor) -> Tensor:
        """Bᵀ @ matrix, (count, k) → (size, k)."""

    @abstractmethod
    def lift(self, matrix: Tensor) -> Tensor:
        """B @ matrix, (size, k) → (count, k)."""

    @abstractmethod
    def add_precision(self, block: Tensor) -> None:
        """Add P to the lower triangle of `block`, (size, size)."""

    @abstractmethod
    def weigh(self, moment: Tensor | Bands) -> np.ndarray:
        """The diagonal of P @ moment, for a symmetric `moment`."""

    @abstractmethod
    def penalty(self, x: np.ndarray) -> float:
        """xᵀPx."""


class DenseFactor(Factor):
    """Any B, with P = I; or with P = 0, which is a bias space (65)."""

    def __init__(self, start: int, root: Tensor, *, flat: bool = False) -> None:
        self.start, self.root = start, root
        self.count, self.size = root.shape
        self.flat = self.size if flat else 0

    @classmethod
    def from_covariance(cls, start: int, covariance: Tensor, *, check: bool = True) -> DenseFactor:
        """From K itself, which may be singular. No jitter is added, as it would invent a tail.

        Negative eigenvalues are clipped; with `check`, those too large to be rounding are an error.
        """
        variance = covariance.diagonal()
        # The correlation matrix is what is factored, so that tiny lags keep their relative accuracy.
        deviation = variance.clamp_min(0).sqrt()
        inverse = torch.where(variance > 1e-290, 1 / deviation, 0)
        correlation = covariance * inverse[:, None] * inverse
        correlation.diagonal().fill_(1)
        root, failed = torch.linalg.cholesky_ex(correlation)
        if failed:
            values, vectors = torch.linalg.eigh(correlation)
            if check and values[0] < -1e-6 * values[-1]:
                raise OptionError("The kernel is not positive semidefinite on these lags. Check its forward method.")
            kept = values > 2e-16 * values[-1]
            root = vectors[:, kept] * values[kept].sqrt()
        return cls(start, root * deviation[:, None])

    def project(self, matrix: Tensor) -> Tensor:
        return self.root.T @ matrix

    def lift(self, matrix: Tensor) -> Tensor:
        return self.root @ matrix

    def add_precision(self, block: Tensor) -> None:
        block.diagonal().add_(0 if self.flat else 1)

    def weigh(self, moment: Tensor | Bands) -> np.ndarray:
        return moment.diagonal().cpu().numpy() * (not self.flat)

    def penalty(self, x: np.ndarray) -> float:
        return 0.0 if self.flat else float(x @ x)


class Recursion(NamedTuple):
    """A kernel that is an exponential envelope on a stationary ARMA(2, 1) process. With w unit white noise,

        g_k = exp(gain + rate · k) (x_k + b x_{k−1}),      x_k + a1 x_{k−1} + a2 x_{k−2} = w_k.

    P is then banded and B bidiagonal, so an evaluation costs one Cholesky factorisation and O(n²) beside it.
    """

    gain: float
    rate: float
    a1: float
    a2: float
    b: float

    @property
    def swell(self) -> float:
        """Variance of x. Rounding in P is magnified by about this much for each lag."""
        product = (1 - self.a2) * (1 + self.a1 + self.a2) * (1 - self.a1 + self.a2)
        return (1 + self.a2) / product if product > 0 else math.inf

    @property
    def log_variance(self) -> float:
        """log K[0, 0]."""
        shape = 1 + self.b**2 - 2 * self.b * self.a1 / (1 + self.a2)
        return 2 * self.gain + math.log(self.swell * max(shape, 1e-16))


class RecursiveFactor(Factor):
    """A `Recursion` on `count` ≥ 4 lags. Where b ≠ 0, x starts one lag early."""

    def __init__(self, start: int, count: int, recursion: Recursion, device: torch.device) -> None:
        gain, rate, a1, a2, b = self.recursion = recursion
        self.start, self.count, self.size = start, count, count + (b != 0)
        self.lags = np.arange(count - self.size, count, dtype=float)
        self.envelope = torch.from_numpy(np.exp(gain + rate * self.lags)[:, None]).to(device)
        self.carry = b * math.exp(rate)
        self.logdet = math.log((1 + a1 + a2) * (1 - a1 + a2) * (1 - a2) ** 2)
        # The Gohberg–Semencul formula: P is Toeplitz but for its two corners.
        main = np.full(self.size, 1 + a1 * a1 + a2 * a2)
        main[0] = main[-1] = 1
        main[1] = main[-2] = 1 + a1 * a1
        first = np.full(self.size - 1, a1 + a1 * a2)
        first[0] = first[-1] = a1
        self.bands = [main, first, np.full(self.size - 2, a2)] if a2 else [main, first]

    def project(self, matrix: Tensor) -> Tensor:
        if self.size == self.count:
            return matrix * self.envelope
        result = matrix.new_empty(self.size, matrix.shape[1])
        result[0] = 0
        result[1:] = matrix
        result[:-1].add_(matrix, alpha=self.carry)
        return result.mul_(self.envelope)

    def lift(self, matrix: Tensor) -> Tensor:
        scaled = matrix * self.envelope
        return scaled if self.size == self.count else torch.add(scaled[1:], scaled[:-1], alpha=self.carry)

    def add_precision(self, block: Tensor) -> None:
        for k, band in enumerate(self.bands):
            block.diagonal(-k).add_(torch.from_numpy(band).to(block.device))

    def _diagonals(self, moment: Tensor | Bands) -> list[np.ndarray]:
        return [moment.diagonal(k).cpu().numpy() for k in range(len(self.bands))]

    def _weigh(self, diagonals: list[np.ndarray]) -> np.ndarray:
        result = self.bands[0] * diagonals[0]
        for k in range(1, len(self.bands)):
            product = self.bands[k] * diagonals[k]
            result[k:] += product
            result[:-k] += product
        return result

    def weigh(self, moment: Tensor | Bands) -> np.ndarray:
        return self._weigh(self._diagonals(moment))

    def penalty(self, x: np.ndarray) -> float:
        return float(sum((2 if k else 1) * (band * x[k:]) @ x[: self.size - k] for k, band in enumerate(self.bands)))

    def gradient(self, sensitivity: Tensor | Bands, mean: Tensor | None = None) -> np.ndarray:
        """The gradient of a criterion C over the five fields of `Recursion`, from S = ∂C/∂P.

        Changing B to B(I + E) is the same as changing P by −(EᵀP + PE), so S is all that is needed.
        With `mean`, C is the evidence: S is `sensitivity` + mean meanᵀ, and leaves out the part of −log det P.
        Where b = 0, the bands of S are enough.
        """
        b = self.recursion.b
        diagonals, evidence = self._diagonals(sensitivity), mean is not None
        if mean is not None:
            values = mean.cpu().numpy()
            diagonals = [band + values[k:] * values[: self.size - k] for k, band in enumerate(diagonals)]
        envelope = 2 * (evidence - self._weigh(diagonals))
        slopes = self._polynomial_slopes(diagonals, evidence)
        by_b = 0.0
        if b:
            assert isinstance(sensitivity, Tensor)
            by_b = -2 * self._below_diagonal(sensitivity if mean is None else sensitivity.addr(mean, mean))
        return np.array([envelope.sum(), envelope @ self.lags + b * by_b, *slopes, by_b])

    def _polynomial_slopes(self, diagonals: list[np.ndarray], evidence: bool) -> tuple[float, float]:
        """The gradient over a1 and a2, from the bands of S."""
        _, _, a1, a2, _ = self.recursion
        main, first = diagonals[:2]
        by_a1 = 2 * (a1 * main[1:-1].sum() + first.sum())
        by_a2 = 0.0
        if a2:
            inner = first[1:-1].sum()
            by_a1 += 2 * a2 * inner
            by_a2 = 2 * (a2 * main[2:-2].sum() + a1 * inner + diagonals[2].sum())
        if evidence:
            low, high = 1 / (1 + a1 + a2), 1 / (1 - a1 + a2)
            by_a1 -= low - high
            by_a2 -= (low + high - 2 / (1 - a2)) * bool(a2)
        return by_a1, by_a2

    def _below_diagonal(self, sensitivity: Tensor) -> float:
        """Σ_{i > j} (−b)^(i − j − 1) (PS)[i, j], since a change of b has E = q⁻¹ / (1 + b q⁻¹)."""
        bands = [torch.from_numpy(band[:, None]).to(sensitivity.device) for band in self.bands]
        size = self.size
        # Rows are padded with zeros on the left, so that each diagonal below the main one can be read as a column.
        reach = (
            size - 1 if abs(self.recursion.b) > 0.99 else min(size - 1, int(-37 / math.log(abs(self.recursion.b))) + 1)
        )
        padded = sensitivity.new_zeros(size, reach + size)
        product = padded[:, reach:]
        torch.mul(sensitivity, bands[0], out=product)
        for k in range(1, len(bands)):
            product[k:].addcmul_(sensitivity[:-k], bands[k])
            product[:-k].addcmul_(sensitivity[k:], bands[k])
        sums = padded.as_strided((size, reach), (reach + size + 1, 1)).sum(0).cpu().numpy()
        return float(sums @ (-self.recursion.b) ** np.arange(reach - 1, -1, -1))


class GradedFactor(RecursiveFactor):
    """A first-order `Recursion` at increasing whole `lags` from 0. The process is Markov, so P is still tridiagonal."""

    def __init__(self, start: int, lags: np.ndarray, recursion: Recursion, device: torch.device) -> None:
        self.recursion, self.start, self.lags = recursion, start, lags
        self.count = self.size = len(lags)
        self.envelope = torch.from_numpy(np.exp(recursion.gain + recursion.rate * lags)[:, None]).to(device)
        pole = complex(-recursion.a1, -1e-100)  # a complex step in a1 gives the derivatives too
        correlation = pole.real ** (np.diff(lags) - 1) * (pole.real + 1j * pole.imag * np.diff(lags))
        inverse = (1 - pole**2) / (1 - correlation**2)
        main = np.append(1 - pole**2, inverse)
        logdet = np.log(main).sum()
        main[:-1] += inverse * correlation**2
        first = -inverse * correlation
        self.bands, self.logdet = [main.real.copy(), first.real.copy()], float(logdet.real)
        self._slopes = main.imag * 1e100, first.imag * 2e100, float(logdet.imag) * 1e100

    def _polynomial_slopes(self, diagonals: list[np.ndarray], evidence: bool) -> tuple[float, float]:
        main, first, logdet = self._slopes
        return float(main @ diagonals[0] + first @ diagonals[1]) - logdet * evidence, 0.0
