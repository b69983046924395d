"""The noise of one output: an autoregression on top of a slow drift, observed at any of the sample times.

    D(q) v(t) = e(t) + w(t),      w(t) − w(t − 1) ~ N(0, drift · σ²),      e ~ N(0, σ²).

Whitening is causal and loses no row, so evidences compare between noise models, and the first rows of a whitened
record are the whitened first rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from gpsysid.numerics.autoregression import WHITE, Autoregression


@dataclass(frozen=True, eq=False)
class Noise:
    """A noise model. Its time step is the usual spacing of the observed outputs.

    Attributes:
        variance: σ², as last estimated. Priors that are fixed in the output's units are expressed in it.
        redundancy: How many rows count as one. Above 1, the likelihood is raised to its inverse, which allows for a
            correlation that the model leaves out on purpose.
        floor: For an ARX model: it is fitted as if each output also carried white noise of this variance.
    """

    variance: float
    colour: Autoregression = WHITE
    drift: float = 0.0
    redundancy: float = 1.0
    floor: float = 0.0

    @property
    def likelihood(self) -> bool:
        """Whether it is meant as the record's distribution, and not as a criterion that favours simulation."""
        return self.redundancy == 1 and not self.floor

    def __str__(self) -> str:
        if self.floor:
            return "white, with a floor"
        if self.redundancy > 1:
            return "output error"
        return (f"AR({self.colour.order})" if self.colour.order else "white") + " with drift" * (self.drift > 0)


def steps(times: np.ndarray) -> np.ndarray:
    """The noise model's steps from each observed sample to the next, (rows − 1,); 1 at their usual spacing."""
    gaps = np.diff(times)
    return np.maximum(np.round(gaps / np.median(gaps)), 1) if len(gaps) and gaps.max() > 1 else gaps


class Whitener:
    """The lower triangular W with W cov(v) Wᵀ = σ² I, on one record's rows.

    After a gap, each row is predicted from the rows since the gap alone, by the predictor of that order.

    Args:
        gaps: `steps` of the rows' times.
        weights: The precision of each row's innovation relative to 1 / σ², (rows,).

    Attributes:
        logdet: −2 log det W.
    """

    def __init__(self, noise: Noise, gaps: np.ndarray, weights: np.ndarray | None = None) -> None:
        rows, order = len(gaps) + 1, noise.colour.order
        index = np.arange(rows)
        since = np.minimum(index - np.maximum.accumulate(index * np.concatenate([[True], gaps > 1])), order)
        taps = noise.colour.predictors[since] / math.sqrt(noise.redundancy)
        if weights is not None:
            taps *= np.sqrt(weights)[:, None]
        self.logdet, self._bands = 0.0, None
        if noise.drift:
            # Divided by its gain at zero frequency, a row is w plus white noise, so the rows' differences are MA(1).
            loading = taps.sum(axis=1)
            taps /= loading[:, None]
            white = (float(noise.colour.polynomial.sum()) / loading) ** 2
            main = white + np.concatenate([[0.0], white[:-1] + noise.drift * gaps])
            bands = np.stack([main, -white]) / float(noise.colour.polynomial.sum()) ** 2
            self._bands = lapack.dpbtrf(bands, lower=1)[0]
            self.logdet = 2 * float(np.log(self._bands[0]).sum())
        self.logdet -= 2 * float(np.log(taps[:, 0]).sum())
        self._scale, self._matrix = taps[:, :1], None
        if order:
            columns = np.maximum(index[:, None] - np.arange(order + 1), 0)
            self._matrix = sparse.csr_array((taps.ravel(), columns.ravel(), np.arange(rows + 1) * (order + 1)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """W @ values, (rows, k)."""
        filtered = self._scale * values if self._matrix is None else self._matrix @ values
        if self._bands is None or not values.shape[1]:
            return filtered
        differences = np.empty(filtered.shape, order="F")
        differences[0] = filtered[0]
        np.subtract(filtered[1:], filtered[:-1], out=differences[1:])
        return lapack.dtbtrs(self._bands, differences, uplo="L", overwrite_b=1)[0]
