"""Φ in raw units as an operator on tensors, and the output kernel ΦKΦᵀ (71). Neither is ever built whole."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from linear_operator import LinearOperator
from scipy.fft import next_fast_len
from torch import Tensor

from gpsysid.model.regression import Regression

#: Numbers in a chunk of explicit rows.
_VALUES = 1 << 22


class Convolution:
    """The Φ of an FIR regression whose inputs all have the same number of lags, on the rows that it uses.

    Attributes:
        used: Whether each sample, of the records end to end, is a row.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression, self.lags = regression, regression.terms[0].count
        self.used = torch.from_numpy(np.concatenate([regression.used(record) for record in regression.records]))
        self.size = int(self.used.sum())

    @cached_property
    def _series(self) -> Tensor:
        """Each input over the records end to end, each record led by its past, (inputs, length)."""
        regression = self.regression
        parts = [
            [
                regression.window(record, "input", term.channel, 1 - term.stop, length - term.first)
                + regression.centre(record, "input", term.channel)
                for term in regression.terms
            ]
            for record, length in enumerate(regression.signals.lengths)
        ]
        return torch.from_numpy(np.nan_to_num(np.concatenate(parts, axis=1)))

    @cached_property
    def _places(self) -> Tensor:
        """Where in `_series` each row's first coefficient falls."""
        lengths = self.regression.signals.lengths
        pasts = np.repeat(np.arange(1, len(lengths) + 1), lengths) * (self.lags - 1)
        return torch.from_numpy(np.arange(sum(lengths)) + pasts)[self.used]

    @cached_property
    def _spectrum(self) -> tuple[Tensor, int]:
        length = next_fast_len(self._series.shape[1], real=True)
        return torch.fft.rfft(self._series, length)[..., None], length

    def rows(self, index: Tensor) -> Tensor:
        """Rows of Φ, (...) → (..., m)."""
        places = self._places[index.cpu()][..., None] - torch.arange(self.lags)
        return self._series[:, places].movedim(0, -2).flatten(-2).to(index.device)

    def apply(self, matrix: Tensor) -> Tensor:
        """Φ @ matrix, (..., m, k) → (..., rows, k)."""
        spectrum, length = self._spectrum
        taps = torch.fft.rfft(matrix.double().unflatten(-2, (-1, self.lags)), length, dim=-2)
        return torch.fft.irfft((spectrum.to(matrix.device) * taps).sum(-3), length, dim=-2)[..., self._places, :]

    def adjoint(self, matrix: Tensor) -> Tensor:
        """Φᵀ @ matrix, (..., rows, k) → (..., m, k)."""
        spectrum, length = self._spectrum
        spread = matrix.new_zeros(*matrix.shape[:-2], length, matrix.shape[-1], dtype=torch.float64)
        spread = spread.index_copy(-2, self._places.to(matrix.device), matrix.double())
        product = spectrum.to(matrix.device).conj() * torch.fft.rfft(spread, dim=-2).unsqueeze(-3)
        return torch.fft.irfft(product, length, dim=-2)[..., : self.lags, :].flatten(-3, -2)


class OutputKernel(LinearOperator):
    """O = ΦKΦᵀ, (..., rows, rows), for a `covariance` K, (..., m, m). A product costs two FFT convolutions."""

    def __init__(self, covariance: Tensor, *, convolution: Convolution) -> None:
        super().__init__(covariance, convolution=convolution)
        self.covariance, self.convolution = covariance, convolution

    def _size(self) -> torch.Size:
        return torch.Size([*self.covariance.shape[:-2], self.convolution.size, self.convolution.size])

    def _transpose_nonbatch(self) -> OutputKernel:
        return self

    def _expand_batch(self, batch_shape: torch.Size) -> OutputKernel:
        return OutputKernel(self.covariance.expand(*batch_shape, -1, -1), convolution=self.convolution)

    def _matmul(self, rhs: Tensor) -> Tensor:
        if rhs.ndim == 1:
            return self._matmul(rhs[:, None])[..., 0]
        return self.convolution.apply(self.covariance @ self.convolution.adjoint(rhs))

    def _diagonal(self) -> Tensor:
        index = torch.arange(self.convolution.size, device=self.device)
        chunks = map(self.convolution.rows, index.split(max(_VALUES // self.covariance.shape[-1], 1)))
        return torch.cat([((rows @ self.covariance) * rows).sum(-1) for rows in chunks], dim=-1)

    def to_dense(self) -> Tensor:
        rows = self.convolution.rows(torch.arange(self.convolution.size, device=self.device))
        return rows @ self.covariance @ rows.T
