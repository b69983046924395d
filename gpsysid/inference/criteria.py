"""The rivals of the evidence (survey 14.2, 14.3), each with its gradient.

Each is a function of Σ = (σ²K⁻¹ + ΦᵀΦ)⁻¹ and the estimate θ̂ = ΣΦᵀy. It gives its gradient over those, and `Solution`
carries that back to the kernels. A mean square s is reported as N log s, which has the scale of −2 log p and so
suits the same tolerances.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from gpsysid.errors import DataError
from gpsysid.model.objective import Criterion, Scored
from gpsysid.numerics.solution import Solution
from gpsysid.numerics.statistics import Statistics


def _squares(solution: Solution) -> tuple[float, Tensor]:
    """The residual sum of squares, and its gradient over θ̂."""
    statistics, weights = solution.statistics, _weights(solution)
    # Taken from the minimum of the regularized cost, which keeps its digits where yᵀy − bᵀθ̂ would not.
    penalty = sum(solution.penalties()) + float((statistics.transient_prior @ weights).square().sum())
    return max(solution.residual - penalty, 1e-14 * solution.residual), -2 * statistics.row_gram[:-1] @ weights


def _weights(solution: Solution) -> Tensor:
    """[−θ̂, 1], which turns a row of [Φ y] into its residual."""
    return torch.cat([-solution.mean, solution.mean.new_ones(1)])


def sure(noise_variance: float) -> Criterion:
    """Stein's unbiased risk estimate, or Cp (85), as RSS / σ² + 2 df."""

    def score(solution: Solution) -> Scored:
        (squares, by_mean), by_freedom = _squares(solution), solution.statistics.row_gram[:-1, :-1]
        value = squares / noise_variance + 2 * solution.hat_trace
        return value, lambda: solution.backward(by_mean / noise_variance, 2 * by_freedom)

    return score


def gcv(rows: float) -> Criterion:
    """Generalised cross-validation, (RSS / N) / (1 − df / N)², over `rows` = N rows."""

    def score(solution: Solution) -> Scored:
        (squares, by_mean), by_freedom = _squares(solution), solution.statistics.row_gram[:-1, :-1]
        left = max(rows - solution.hat_trace, 1e-9)
        value = rows * math.log(squares * rows / left**2)
        return value, lambda: solution.backward(by_mean * (rows / squares), by_freedom * (2 * rows / left))

    return score


def loocv(chunks: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> Criterion:
    """PRESS (86). `chunks` yields columns of [Φ y]ᵀ less their fit on the nuisance columns, and that fit's leverage."""

    def score(solution: Solution) -> Scored:
        used = max(factor.start + factor.count for factor in solution.factors)
        mean, kept = solution.mean[:used], []  # two numbers a row are kept for the gradient; the rows are read again
        for columns, leverage in chunks():
            spare = (1 - leverage - solution.variances(columns[:used])).clamp_min(1e-12)
            kept.append(((columns[-1] - mean @ columns[:used]) / spare, spare))
        total, count = sum(float(error @ error) for error, _ in kept), sum(len(error) for error, _ in kept)

        def backward() -> Sequence[np.ndarray | Tensor]:
            by_mean, by_covariance = torch.zeros_like(solution.mean), mean.new_zeros(used, used)
            for (columns, _), (error, spare) in zip(chunks(), kept, strict=True):
                by_mean[:used] -= columns[:used] @ (error / spare)
                by_covariance.addmm_(columns[:used] * (error**2 / spare), columns[:used].T)
            return solution.backward(by_mean * (2 * count / total), by_covariance * (2 * count / total))

        return count * math.log(total / count), backward

    return score


def held_out(folds: Sequence[tuple[Statistics, Tensor]], rows: float) -> Criterion:
    """The mean square error on `rows` held-out rows.

    Each fold is the statistics of the other rows, and the Gram matrix of its own rows of [Φ y].
    """

    def score(whole: Solution) -> Scored:
        solutions = [Solution(training, whole.factors) for training, _ in folds]
        weights = [_weights(one) for one in solutions]
        pulls = [gram @ weight for (_, gram), weight in zip(folds, weights, strict=True)]
        total = sum(float(pull @ weight) for pull, weight in zip(pulls, weights, strict=True))
        total = max(total, 0.0) + 1e-14 * whole.statistics.energy

        def backward() -> Sequence[np.ndarray | Tensor]:
            each = [one.backward(pull[:-1] * (-2 * rows / total)) for one, pull in zip(solutions, pulls, strict=True)]
            return [sum(parts[1:], parts[0]) for parts in zip(*each, strict=True)]

        return rows * math.log(total / rows), backward

    return score


def oracle(truth: Tensor, weights: Tensor | float = 1.0) -> Criterion:
    """Σ `weights` · (θ̂ − `truth`)², the error on the record at hand."""

    def score(solution: Solution) -> Scored:
        error = solution.mean - truth
        total = float(error @ (weights * error)) + 1e-30 * float(truth @ truth)
        return 100 * math.log(total), lambda: solution.backward(weights * error * (200 / total))

    return score


def error_parts(solution: Solution, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The smoother S = ΣΦᵀΦ and the bias b = (S − I) θ₀. The mean square error (21) is σ₀² SΣ + bbᵀ."""
    smoother = solution.covariance @ solution.statistics.gram[:-1, :-1]
    return smoother, smoother @ truth - truth


def expected_error(truth: Tensor, noise_variance: float) -> Criterion:
    """The trace of the mean square error (21), over white output noise of this variance."""

    def score(solution: Solution) -> Scored:
        smoother, bias = error_parts(solution, truth)
        total = noise_variance * float((smoother * solution.covariance).sum()) + float(bias @ bias)
        total += 1e-30 * float(truth @ truth)

        def backward() -> Sequence[np.ndarray | Tensor]:
            half = torch.addr(noise_variance * smoother, bias, solution.statistics.gram[:-1, :-1] @ truth)
            return solution.backward(None, (half + half.T) * (100 / total))

        return 100 * math.log(total), backward

    return score


def least_squares_variance(statistics: Statistics, blocks: Sequence[tuple[int, int]]) -> float:
    """The noise variance of Remark 5: the residual variance of a least-squares fit of at most N / 3 coefficients.

    `blocks` are the (start, count) of each run of coefficients; each gives up its last lags in proportion.
    """
    share = min(1.0, statistics.rows / 3 / sum(count for _, count in blocks))
    chosen = np.concatenate([start + np.arange(int(count * share + 1e-9)) for start, count in blocks])
    chosen = chosen[statistics.power[chosen] > 0]
    if not len(chosen):
        raise DataError(
            "Too few samples to estimate the noise variance by least squares. Give noise_variance a number."
        )
    part = statistics.columns(np.append(chosen, len(statistics.power) - 1))
    size = np.sqrt(part.power)
    if part.root is not None:
        root = part.root.cpu().numpy() / size
        solution, _, rank, _ = np.linalg.lstsq(root[:, :-1], root[:, -1])
        left = max(float(np.sum((root[:, -1] - root[:, :-1] @ solution) ** 2)), 1e-26)
    else:  # pivoting finds the rank, which a step or a sine leaves far below the number of lags
        gram = part.gram.cpu().numpy() / np.outer(size, size)
        upper, pivots, rank, _ = lapack.dpstrf(gram[:-1, :-1], tol=1e-13)
        explained = lapack.dtrtrs(upper[:rank, :rank], gram[pivots[:rank] - 1, -1], trans=1)[0]
        left = max(1 - float(explained @ explained), 1e-14)
    return left * statistics.energy / (statistics.rows - rank)
