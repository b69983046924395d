"""A response run over the training records from their inputs alone, at the level that fits them best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpsysid.families.unknowns import degree
from gpsysid.model.design import Design
from gpsysid.numerics.gram import lagged_product

#: Simulation errors are correlated, so a record counts as this many rows in deciding its inputs' past.
_INDEPENDENT = 20


@dataclass(frozen=True, eq=False)
class Run:
    """One record's simulation, y ≈ Σ_k g_k ∗ u_k + βᵀx + a polynomial in time.

    Attributes:
        errors: On the design's rows.
        settled: Which of those rows no longer feel the inputs that are not known.
        before: How far above their assumed past the inputs stood before the record, as a steady state, (inputs,).
        polynomial: The coefficients of 1, t, t², ... with t counted from the sample before the record.
        estimator: The matrix that gives them from the rows, (coefficients, rows).
    """

    errors: np.ndarray
    settled: np.ndarray
    before: np.ndarray
    polynomial: np.ndarray
    estimator: np.ndarray


def series(design: Design, record: int, channel: int, first: int, count: int) -> np.ndarray:
    """An input as `count` lags from `first` need it over a whole record."""
    stop = design.signals.lengths[record] - first
    return np.nan_to_num(design.window(record, "input", channel, 1 - first - count, stop))


def run(design: Design, record: int, first: int, responses: Sequence[np.ndarray], share: float = 1.0) -> Run:
    """`responses`, one an input from lag `first`, with the level fitted to the first `share` of the rows."""
    times, length = design.times[record], design.signals.lengths[record]
    errors = design.signals.values(record, "output", design.output)[times] - design.centre(
        record, "output", design.output
    )
    tails, sizes = np.zeros((len(times), len(responses))), np.zeros(len(responses))
    for channel, response in enumerate(responses):
        if len(response):
            errors = (
                errors
                - lagged_product(series(design, record, channel, first, len(response)), response[:, None])[times, 0]
            )
            sizes[channel] = (
                design.signals.variance("input", channel) ** 0.5
                * (design.initial == "estimate")
                * (not design.integrators)
            )
            left = np.append(response[::-1].cumsum()[::-1], 0.0)
            tails[:, channel] = sizes[channel] * left[np.minimum(times + 1 - first, len(response))]
    powers = max(design.flat, degree(design) + bool(design.offset) * bool(degree(design)))
    columns = np.hstack([((times[:, None] + 1) / length) ** np.arange(powers), tails, design.static(record)[times]])
    unknown = np.hstack(design.unknown[record][1:])[times] if design.unknown else tails[:, :0]
    doubt, fitted = np.einsum("ij,ij->i", unknown, unknown), slice(max(round(share * len(times)), 1))
    left, estimator = errors[fitted] - np.median(errors[fitted]) * bool(powers), np.zeros(0)
    for _ in range(3):
        variance = float(np.median(left**2)) / 0.455 + 1e-6 * design.noise.variance
        weights = 1 / (variance + doubt[fitted])
        weighted = columns[fitted].T * (weights * _INDEPENDENT / len(left))
        normal = weighted @ columns[fitted] + np.diag(np.arange(columns.shape[1]) >= powers)
        scale = normal.diagonal() ** -0.5
        estimator = (
            scale[:, None]
            * np.linalg.pinv(normal * scale * scale[:, None], hermitian=True)
            @ (scale[:, None] * weighted)
        )
        coefficients = estimator @ errors[fitted]
        left = errors[fitted] - columns[fitted] @ coefficients
    units = float(length) ** -np.arange(powers)
    return Run(
        errors - columns @ coefficients,
        doubt <= max(variance, float(np.median(doubt))),
        coefficients[powers : powers + len(sizes)] * sizes,
        coefficients[:powers] * units,
        estimator[:powers] * units[:, None],
    )
