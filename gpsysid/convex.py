"""Point estimates of an FIR model under other penalties and losses (survey, Section 17 and Remark 12), on cvxpy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel

from gpsysid.arguments import is_number, is_whole, usage
from gpsysid.data import Data
from gpsysid.errors import DataError, GpsysidError, LimitError, OptionError
from gpsysid.kernels import TCKernel

#: Most coefficients under the nuclear norm (a semidefinite program) and otherwise; most entries of the regressors.
MAX_NUCLEAR, MAX_COEFFICIENTS, MAX_ENTRIES = 200, 1000, 5_000_000


@dataclass(frozen=True, eq=False)
class PointEstimate:
    """`impulse` holds coefficients from lag 0 in the data's units, (time, inputs), or (time,) for one input."""

    impulse: np.ndarray
    offset: float
    weight: float


@usage("gs.convex.fit(gs.Data(u, y))")
def fit(
    data: Data,
    *,
    penalty: str = "kernel",
    loss: str = "squared",
    lags: int = 50,
    delay: int = 1,
    kernel: Kernel | None = None,
    weight: float | None = None,
    threshold: float | None = None,
    folds: int = 5,
) -> PointEstimate:
    """Minimise mean(loss(y − c − g∗u)) + weight · penalty(g), with each signal scaled to unit variance.

    Rows with an incomplete past or a missing output are left out.

    Args:
        data: A record with one output.
        penalty: "kernel" (gᵀK⁻¹g), "l1", "nuclear" (of g's Hankel matrix) or "atomic" (ℓ1 over single-pole responses).
        loss: "squared", "huber" or "epsilon" (ε-insensitive).
        lags: Coefficients per input, counted from `delay`.
        kernel: A GPyTorch kernel over lag, used as it is. By default TC, with its decay cross-validated.
        weight: By default chosen by cross-validation on `folds` contiguous blocks.
        threshold: Huber's corner or ε, in y's units. By default 1.345 or 0.5 robust noise deviations.
    """
    try:
        import cvxpy as cp
    except ImportError as error:
        raise ImportError('gpsysid.convex needs cvxpy: pip install "gpsysid[convex]".') from error
    if not isinstance(data, Data):
        raise DataError(f"data must be one gpsysid.Data(u, y); got {type(data).__name__}.")
    if data.regressors is not None or np.isnan(data.u).any():
        raise DataError("These estimators take no regressors and no missing inputs. gpsysid.fit takes both.")
    if not isinstance(kernel, Kernel | None):
        raise OptionError(f"kernel must be a GPyTorch kernel, such as gpsysid.kernels.TCKernel(0.9); got {kernel!r}.")
    if penalty not in ("kernel", "l1", "nuclear", "atomic") or loss not in ("squared", "huber", "epsilon"):
        raise OptionError("penalty must be kernel, l1, nuclear or atomic, and loss squared, huber or epsilon.")
    if not all(is_whole(n, least) for n, least in [(lags, 2), (delay, 0), (folds, 2)]):
        raise OptionError("lags and folds must be whole numbers from 2, and delay a whole number from 0.")
    if any(x is not None and not is_number(x, 0) for x in (weight, threshold)):
        raise OptionError("weight and threshold must be positive and finite, or None.")
    if (kernel is not None and penalty != "kernel") or (threshold is not None and loss == "squared"):
        raise OptionError('kernel needs penalty="kernel", and threshold needs loss="huber" or "epsilon".')
    inputs, most = data.u.shape[1], MAX_NUCLEAR if penalty == "nuclear" else MAX_COEFFICIENTS
    if lags * inputs > most or lags * inputs * len(data) > MAX_ENTRIES:
        raise LimitError(f"Use at most {most} coefficients, and samples × coefficients up to {MAX_ENTRIES:,}.")
    rows = np.flatnonzero(np.isfinite(data.y[:, 0]) & (np.arange(len(data)) >= delay + lags - 1))
    if data.y.shape[1] != 1 or len(rows) < 2 * folds:
        raise DataError(f"Give one output, with at least {2 * folds} samples after the first {delay + lags - 1}.")
    if not (np.ptp(data.u, axis=0).all() and np.ptp(data.y[rows])):
        raise DataError("A signal is constant, so it says nothing about the response. Leave it out.")
    u_mean, u_scale, y_mean, y_scale = data.u.mean(0), data.u.std(0), data.y[rows].mean(), data.y[rows].std()
    phi = np.hstack([u[rows[:, None] - delay - np.arange(lags)] for u in ((data.u - u_mean) / u_scale).T])
    y = (data.y[rows, 0] - y_mean) / y_scale
    corner = _corner(phi, y, loss) if threshold is None else threshold / y_scale
    weights = np.logspace(1, -6, 15) if weight is None else np.array([weight])

    def cost(error: Any) -> Any:
        if loss == "squared":
            return cp.sum_squares(error)
        # Dividing Huber's loss by its corner keeps its slope at 1, so one grid of weights serves any noise level.
        return cp.sum(cp.huber(error, corner) / (2 * corner) if loss == "huber" else cp.pos(cp.abs(error) - corner))

    def path(basis: np.ndarray, used: np.ndarray, values: np.ndarray) -> list[tuple[np.ndarray, float]]:
        """(g, c) for each weight, with g = basis @ x for each input."""
        x, c, gamma = cp.Variable((basis.shape[1], inputs)), cp.Variable(), cp.Parameter(nonneg=True)
        g = cp.Variable(lags * inputs)  # a variable of its own keeps the atoms out of the data's rows
        size: Any
        if penalty == "nuclear":
            hankel = np.add.outer(np.arange(lags // 2 + 1), np.arange(lags - lags // 2))
            size = sum(cp.normNuc(cp.reshape(x[hankel.ravel(), i], hankel.shape, order="C")) for i in range(inputs))
        else:
            size = cp.sum_squares(x) if penalty == "kernel" else cp.sum(cp.abs(x))
        a, b = phi[used], y[used]
        if loss == "squared":  # the triangular factor has the same sum of squares, in far fewer rows
            r = np.asarray(np.linalg.qr(np.c_[a, np.ones(len(b)), b], mode="r"))
            error = r[:, -1] - r[:, :-2] @ g - r[:, -2] * c
        else:
            error = b - a @ g - c
        problem = cp.Problem(cp.Minimize(cost(error) / len(b) + gamma * size), [g == cp.vec(basis @ x, order="F")])
        found = []
        for gamma.value in values:
            try:
                problem.solve(solver="SCS" if penalty == "nuclear" else "CLARABEL")
            except cp.SolverError as error:
                raise _unsolved("failed", gamma.value) from error
            if g.value is None or c.value is None:
                raise _unsolved(f"stopped with status {problem.status}", gamma.value)
            found.append((np.asarray(g.value), np.asarray(c.value).item()))
        return found

    bases, every = _bases(penalty, lags, kernel), np.arange(len(y))
    scores = np.zeros((len(bases), len(weights)))
    for held in np.array_split(every, folds) if scores.size > 1 else []:
        for score, basis in zip(scores, bases, strict=True):
            score += [cost(y[held] - phi[held] @ g - c).value for g, c in path(basis, np.delete(every, held), weights)]
    i, j = np.unravel_index(scores.argmin(), scores.shape)
    scaled, constant = path(bases[i], every, weights[[j]])[0]
    impulse = np.pad(scaled.reshape(inputs, lags).T * y_scale / u_scale, ((delay, 0), (0, 0)))
    offset = y_mean + y_scale * constant - impulse.sum(axis=0) @ u_mean
    return PointEstimate(impulse[:, 0] if inputs == 1 else impulse, float(offset), float(weights[j]))


def _unsolved(what: str, weight: Any) -> GpsysidError:
    return GpsysidError(
        f"The solver {what} at weight {weight:g}, as the problem is badly scaled. The signals are scaled to unit "
        "variance, so try a weight, and a kernel's scale, nearer to 1."
    )


def _corner(phi: np.ndarray, y: np.ndarray, loss: str) -> float:
    """The default threshold, from the median error of a least-absolute fit with at most half the rows' freedom.

    Least squares would spread each outlier over every residual, and the threshold would grow with the outliers.
    """
    if loss == "squared":
        return 0.0
    basis = np.linalg.svd(phi - phi.mean(axis=0), full_matrices=False)[0][:, : len(y) // 2]
    basis, size = np.c_[basis, np.ones(len(y))], np.ones(len(y))
    for _ in range(30):  # iteratively reweighted least squares
        weighted = basis.T / np.maximum(size, 1e-8)
        size = np.abs(y - basis @ np.linalg.solve(weighted @ basis, weighted @ y))
    # Such a fit passes exactly through one sample for each parameter; those say nothing of the noise.
    deviation = 1.4826 * np.median(np.sort(size)[basis.shape[1] :])
    return max(float(deviation), 1e-4) * (1.345 if loss == "huber" else 0.5)


def _bases(penalty: str, lags: int, kernel: Kernel | None) -> list[np.ndarray]:
    """Candidate matrices, (lags, m), that map the penalised variables to the coefficients."""
    if penalty == "atomic":
        poles = np.outer(1 - np.geomspace(0.8, 0.02, 8), np.exp(1j * np.linspace(0, np.pi, 25))).ravel()
        atoms = (1 - np.abs(poles) ** 2) * poles ** np.arange(lags)[:, None]  # each has Hankel nuclear norm 1
        return [np.c_[atoms.real, atoms.imag[:, np.abs(poles.imag) > 1e-9]]]
    if penalty != "kernel":
        return [np.eye(lags)]
    roots = []
    for candidate in [TCKernel(np.exp(-rate / lags)) for rate in (3, 9, 27)] if kernel is None else [kernel]:
        values, vectors = np.linalg.eigh(candidate(torch.arange(lags).double()).to_dense().detach().numpy())
        roots.append(vectors * np.sqrt(values.clip(0)))
    return roots
