"""Run batches of models over a record, a block of samples at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import tee

import numpy as np
from scipy import fft

from gpsysid.posterior import polynomials
from gpsysid.posterior.history import Record
from gpsysid.posterior.models import Models
from gpsysid.posterior.spread import BLOCK_VALUES, block_rows


def run(models: Models, record: Record, horizon: int | None = None) -> Iterator[np.ndarray]:
    """Blocks of the models' outputs over the record proper, (batch, samples, outputs).

    Without a horizon this is A(q)y = B(q)u + κ, with the record's known outputs put in. With one it is the
    prediction ŷ(t | t − horizon) = y(t) − Σ_{j < horizon} H_j e(t − j), where H = A⁻¹ and e is the equation error,
    which must be white. A missing y takes its own one-step prediction, so that e is zero there.
    """
    memory = max(models.b.shape[1], models.order + 1, horizon or 0)
    width = max(models.constant.size, BLOCK_VALUES // (16 * memory + 4096))
    # Through negative lags the outputs leave their equilibrium before the record starts.
    lead = 0 if record.levels is None else max(-models.first, 0)
    known = record.y if record.y is None else np.pad(record.y, ((lead, 0), (0, 0)), constant_values=np.nan)
    skip = lead + record.skip
    parts = block_rows(lead + len(record.u), width, least=2 * memory)
    size = parts[0].stop
    before = _earlier_outputs(models, record)
    shifted = [slice(rows.start - lead, rows.stop - lead) for rows in parts]
    forcing = _forcing(models, record, shifted)
    if models.static is not None and record.regressors is not None:
        # A(q)(y − βᵀx) = B(q)u + κ, with x taken as 0 before the record.
        x, static = np.pad(record.regressors, ((lead, 0), (0, 0))), models.static
        effects = (x[rows] @ static.mT for rows in parts)
        forcing = map(np.add, forcing, polynomials.convolve(models.a, effects, size, np.zeros_like(before)))
    if horizon is None:
        blocks = _outputs(models, forcing, before, known)
    else:
        forcing, drive = tee(forcing)
        filled, regressors = tee(_outputs(models, drive, before, known))
        errors: Iterator[np.ndarray] = map(
            np.subtract, polynomials.convolve(models.a, regressors, size, before), forcing
        )
        if horizon > 1 and models.order:
            h = np.concatenate(list(polynomials.series(models.a, models.a[:, :1], horizon)), axis=1)
            errors = polynomials.convolve(h, errors, size, np.zeros_like(h[:, 1:, :, 0]))
        blocks = map(np.subtract, filled, errors)
    for rows, block in zip(parts, blocks, strict=True):
        if rows.stop > skip:
            yield block[:, max(skip - rows.start, 0) :]


def _outputs(
    models: Models, forcing: Iterator[np.ndarray], before: np.ndarray, known: np.ndarray | None
) -> Iterator[np.ndarray]:
    if not models.order and known is None:
        return forcing
    solved = polynomials.recurse(models.a, (block[..., None] for block in forcing), before[..., None], known)
    return (block[..., 0] for block in solved)


def _forcing(models: Models, record: Record, parts: list[slice]) -> Iterator[np.ndarray]:
    """Blocks of B(q)u + κ. Negative lags find the input held at its last value after the record."""
    u, levels = record.u, record.levels

    def inputs(start: int, stop: int) -> np.ndarray:
        times = np.arange(start, stop) - models.first
        values = np.take(u, times, axis=0, mode="wrap" if levels is None else "clip").astype(float, copy=False)
        if levels is not None:
            values[times < 0] = 0.0
        return values[None]

    pieces = (inputs(rows.start, rows.stop) for rows in parts)
    start, size = parts[0].start, parts[0].stop - parts[0].start
    blocks = polynomials.convolve(models.b, pieces, size, inputs(start + 1 - models.b.shape[1], start))
    # Each output has its own level before the record, which acts through the lags that reach back there.
    early = None if levels is None else np.einsum("blyu,yu->bly", models.b, levels)[:, ::-1].cumsum(axis=1)[:, ::-1]
    for rows, block in zip(parts, blocks, strict=True):
        block += models.constant[:, None]
        if early is not None and rows.start < models.stop - 1:
            lags = np.arange(rows.start, min(rows.stop, models.stop - 1)) + 1 - models.first
            block[:, : len(lags)] += early[:, np.maximum(lags, 0)]
        yield block


def _earlier_outputs(models: Models, record: Record) -> np.ndarray:
    """The noise-free outputs just before the record, (batch, order, outputs)."""
    before = _at_rest(models, record)
    for k, start in enumerate(record.starts):
        if len(start):  # an integrator has no equilibrium, so it starts as the training record did
            before[:, :, k] = start[-1] + (start[-1] - start[0]) * np.arange(1 - models.order, 1)
    return before


def _at_rest(models: Models, record: Record) -> np.ndarray:
    """An equilibrium or a periodic orbit, (batch, order, outputs)."""
    batch, outputs = models.constant.shape
    if not models.order:
        return np.zeros((batch, 0, outputs))
    if record.levels is not None:
        level = np.stack([models.level(u)[:, k] for k, u in enumerate(record.levels)], axis=1)
        return np.repeat(level[:, None], models.order, axis=1)
    period = len(record.u)
    spectrum = fft.rfft(record.u, axis=0)[..., None]
    ends = []
    for rows in block_rows(batch, period * outputs * (outputs + record.u.shape[1])):
        some = models[rows]
        forcing = _on_period(some.b, some.first, period) @ spectrum
        forcing[:, 0, :, 0] += period * some.constant
        orbit = np.nan_to_num(polynomials.left_divide(_on_period(some.a, 0, period), forcing), posinf=0, neginf=0)
        ends.append(np.take(fft.irfft(orbit[..., 0], period, axis=1), range(-models.order, 0), axis=1, mode="wrap"))
    return np.concatenate(ends)


def _on_period(p: np.ndarray, first: int, period: int) -> np.ndarray:
    """P at the harmonics of `period`, which may be shorter than P."""
    folded = np.zeros((len(p), period, *p.shape[2:]))
    for start in range(0, p.shape[1], period):
        piece = p[:, start : start + period]
        folded[:, : piece.shape[1]] += piece
    return fft.rfft(np.roll(folded, first, axis=1), axis=1)
