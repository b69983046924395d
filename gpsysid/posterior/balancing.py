"""Balanced state-space forms of a stable model, and their frequency responses."""

from __future__ import annotations

import numpy as np
from scipy import fft, linalg

from gpsysid.export import Realization, realize

#: An FIR's Hankel matrix with more rows is never built: its leading vectors come from products by FFT.
_DENSE_ROWS = 300


def balance(a: np.ndarray, b: np.ndarray, most: int) -> tuple[Realization, np.ndarray]:
    """At most `most` leading states of the stable A(q)y = B(q)u, and their Hankel singular values.

    a is (order + 1, outputs, outputs) and b (lags from 0, outputs, inputs). The states have unit observability
    Gramian, so their projection on any orthonormal vectors is stable. States too weak for float64 are left out.
    """
    if len(a) == 1:
        return _balance_fir(b if len(b) > 1 else np.concatenate([b, 0 * b]), most)
    # The observer form is too ill-conditioned for Gramians, which square it. Their factors are not.
    system = realize(a, b)
    seen = _gramian_factor(system.a.T, system.c.T).T
    vectors, values = _leading(seen @ _gramian_factor(system.a, system.b), most)
    left, right = vectors.T @ seen, np.linalg.lstsq(seen, vectors, rcond=1e-15)[0]
    return Realization(left @ system.a @ right, left @ system.b, system.c @ right, system.d), values


def _balance_fir(b: np.ndarray, most: int) -> tuple[Realization, np.ndarray]:
    """The states are the outputs to come, so the transition is a shift and the Gramian's factor a Hankel matrix."""
    g, outputs = b[1:], b.shape[1]
    if len(g) * outputs <= max(_DENSE_ROWS, 2 * most):
        lags = np.add.outer(np.arange(len(g)), np.arange(len(g)))
        hankel = np.concatenate([g, 0 * g])[lags].swapaxes(1, 2)
        vectors, values = _leading(hankel.reshape(len(g) * outputs, -1), most)
    else:
        probes = np.random.default_rng(0).standard_normal((g[:, 0].size, most + 10))
        basis = _orthonormal(_hankel_times(g, _orthonormal(_hankel_times(g.mT, _hankel_times(g, probes)))))
        vectors, values = _leading(linalg.qr(_hankel_times(g.mT, basis), mode="r")[0][: basis.shape[1]].T, most)
        vectors = basis @ vectors
    transition = vectors[:-outputs].T @ vectors[outputs:]
    return Realization(transition, vectors.T @ g.reshape(len(vectors), -1), vectors[:outputs], b[0]), values


def _hankel_times(g: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Σ_j g[i + j] x[j] for g (lags, rows, columns) and x (lags·columns, k); (lags·rows, k)."""
    lags, size = len(g), fft.next_fast_len(2 * len(g), real=True)
    spectrum = fft.rfft(x.T.reshape(x.shape[1], lags, -1).mT, size).conj()
    product = np.einsum("rcf,kcf->krf", fft.rfft(g.transpose(1, 2, 0), size), spectrum)
    return fft.irfft(product, size)[..., :lags].mT.reshape(x.shape[1], -1).T


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    return linalg.qr(columns, mode="economic", check_finite=False)[0]


def _leading(factor: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    vectors, values, _ = np.linalg.svd(factor, full_matrices=False)
    keep = min(max(int(np.sum(values > 1e-7 * values[0])), 1), most)
    return vectors[:, :keep], values[:keep]


def _gramian_factor(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """F with FFᵀ = Σ_k aᵏbbᵀ(aᵀ)ᵏ, by doubling the number of terms."""
    for _ in range(60):
        more = a @ b
        b = linalg.qr(np.hstack([b, more]).T, mode="r")[0][: len(a)].T
        if np.abs(a).max() < 1e-9:
            break
        a = a @ a
    return b


def resolvent(a: np.ndarray, b: np.ndarray, z: np.ndarray) -> np.ndarray:
    """(zI − a)⁻¹b at each of `z`, (states, points, columns), by back substitution on the Schur form."""
    upper, unitary = linalg.schur(a, output="complex") if len(a) else (a, a)
    right = unitary.conj().T @ b
    solved = np.zeros((len(a), len(z), b.shape[1]), dtype=complex)
    flat = solved.reshape(len(a), len(z) * b.shape[1])
    for k in reversed(range(len(a))):
        solved[k] = (right[k] + (upper[k, k + 1 :] @ flat[k + 1 :]).reshape(len(z), -1)) / (z - upper[k, k])[:, None]
    return (unitary @ flat).reshape(solved.shape)
