"""The search among rational models: poles are added where the residual calls for them, and then pruned."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpsysid.families.component import NEGLIGIBLE
from gpsysid.frequency import noise
from gpsysid.frequency.modal import Modal
from gpsysid.frequency.rows import Rows
from gpsysid.frequency.sections import GENERAL, Sections
from gpsysid.numerics import progress
from gpsysid.numerics.solution import Singular
from gpsysid.posterior.spread import block_rows

#: The most poles of one output.
MOST_POLES = 100

#: From this many poles on, they are added several at a time; from twice as many, only removals are tried afterwards.
RICH = 20

#: The most delays in a scan.
_SCANNED = 800

#: The sections that the data needs least, and whose removal is tried.
_WEAKEST = 3


def _cost(fit: Modal) -> float:
    return fit.cost


def _residual(fit: Modal) -> float:
    return fit.solution.residual


def first_fit(rows: Rows, given: Sequence[float | None]) -> Modal:
    """The best model grown from several guesses at the delays. Those that are `given` are held."""
    unknown = np.array([one is None for one in given])
    bare = Modal(rows, Sections(np.zeros(0), np.zeros(0)), np.array([one or 0.0 for one in given]), unknown & False)
    # A short growth tells a real delay from ringing that looks like one, unless the response is rich.
    starts = sorted((grown(one, most=6) for one in [bare, *_delayed(bare, bare, unknown)]), key=_cost)
    best = grown(starts[0], most=RICH)
    if best.sections.order >= RICH or _smooth(best):  # more poles make up for too short a delay, never too long a one
        best = min(best, grown(min(starts, key=lambda one: one.delays.sum())), key=_cost)
    for start in _delayed(bare, best, unknown):
        best = min(best, grown(start, most=min(best.sections.order, RICH)), key=_cost)
    return best


def _delayed(bare: Modal, fit: Modal, unknown: np.ndarray) -> list[Modal]:
    """`bare` with the delays that suit the poles of `fit`, unless they are that fit's own."""
    delays = np.array([_scan(fit, k) if wanted else fit.delays[k] for k, wanted in enumerate(unknown)])
    same = np.abs(delays - fit.delays).max() * fit.rows.omega.max() < 0.5
    return [] if same else [replace(bare, delays=delays, free=unknown)]


def _scan(fit: Modal, channel: int) -> float:
    """About the longest delay that leaves one input's response causal: a sum of lags and the poles of `fit`."""
    rows, (low, high) = fit.rows, fit.rows.span
    own = (rows.drive[:, channel] != 0) & (rows.weights > 0)
    target = rows.output - fit.fitted + fit.drive[:, channel] * (fit.basis @ fit.theta[channel])
    omega, target = rows.omega[own], (target * rows.weights)[own]
    rates = np.geomspace(low, high, 2 + int(1.5 * math.log10(high / low)))
    ringing = fit.sections.damping < 0.3
    sections = Sections(np.r_[rates, fit.sections.omega[ringing]], np.r_[rates * np.nan, fit.sections.damping[ringing]])
    columns = sections(rows.s[own]) * (rows.drive[:, channel] * rows.weights)[own, None]
    columns /= np.linalg.norm(columns, axis=0)
    vectors, values, _ = np.linalg.svd(np.vstack([columns.real, columns.imag]), full_matrices=False)
    vectors = vectors[:, values > 1e-4]
    matched = (vectors[: len(omega)] - 1j * vectors[len(omega) :]) * target[:, None]
    energy = np.abs(target) ** 2 + 1e-300
    width = math.sqrt(np.cov(omega, aweights=energy, ddof=0)) + 1e-3 * np.average(omega, weights=energy)
    spacing = np.quantile(np.diff(np.unique(omega)), 0.25)  # a longer delay than π over this is aliased
    delays = np.arange(_SCANNED) * 0.4 / (width or omega.max())
    delays = delays[delays <= math.pi / spacing]
    explained = sum(
        (np.exp(1j * np.outer(delays, omega[at])) @ matched[at]).real for at in block_rows(len(omega), 4000)
    )
    left = energy.sum() - np.sum(explained**2, axis=1)
    best = int(left.argmin())
    alike = left[best:] <= left[best] * (1 + 4 / len(omega))
    return float(delays[best + np.argmin(np.append(alike, False)) - 1]) if alike[0] else float(delays[best])


def _peak(fit: Modal, widest: bool) -> tuple[float, float]:
    """ω and ζ of the stretch of frequencies over which the residual adds up most; with `widest`, of a long one."""
    rows = fit.rows
    order = np.argsort(rows.omega, kind="stable")
    drive = (fit.drive * rows.weights[:, None])[order, : rows.inputs]
    errors = ((rows.output - fit.fitted) * rows.weights)[order, None] * drive.conj()
    sums, powers = (np.pad(one.cumsum(axis=0), ((1, 0), (0, 0))) for one in (errors, np.abs(drive) ** 2))
    sizes, found = rows.s.imag[order].clip(*rows.span), []
    widths = np.unique(np.geomspace(2 * rows.inputs, max(len(order) // 3, 2 * rows.inputs), 12).astype(int))
    for width in widths[-3:] if widest else widths:
        power = powers[width:] - powers[:-width] + 1e-13 * powers[-1] + 1e-300
        scores = np.sum(np.abs(sums[width:] - sums[:-width]) ** 2 / power, axis=1)
        at = int(scores.argmax())
        low, high = sizes[at], sizes[at + width - 1]
        found.append((scores[at], math.sqrt(low * high), float(np.clip(math.log(high / low) / 2, 1e-4, 0.7))))
    return max(found)[1:]


def _settled(fit: Modal, rounds: int) -> Modal:
    """`fit` after up to so many `rounds` of vector fitting, which moves poles far, and then a few steps of descent."""
    trials = [fit]
    with suppress(Singular, np.linalg.LinAlgError):
        for _ in range(rounds):
            trials.append(trials[-1].relocated())
            if _residual(trials[-1]) > 0.98 * _residual(trials[-2]):
                break
    return min(trials, key=_residual).refined(6, 1.0)


def _larger(fit: Modal) -> Modal:
    """The better of the models with two more poles and, unless it is rich, with one more."""
    each = fit.sections.plus(*_peak(fit, False)), fit.sections.plus(_peak(fit, True)[0])
    return min((_settled(fit.on(sections), 3) for sections in each[: 1 + (fit.sections.order < RICH)]), key=_cost)


def _leap(fit: Modal, pairs: int) -> Modal:
    """With several more `pairs` of poles, spread over the residual. In a rich response no single one pays."""
    rows, sections = fit.rows, fit.sections
    order = np.argsort(rows.omega, kind="stable")
    sizes = np.abs((rows.output - fit.fitted) * rows.weights)[order].cumsum()
    edges = np.interp(np.linspace(0, sizes[-1], pairs + 1), sizes, np.log(rows.s.imag[order].clip(*rows.span)))
    for low, high in pairwise(edges):
        sections = sections.plus(math.exp((low + high) / 2), float(np.clip((high - low) / 8, 1e-3, 0.5)))
    return _settled(fit.on(replace(sections, powers=GENERAL)), 6)


def grown(fit: Modal, most: int = MOST_POLES) -> Modal:
    """The best model on the way up from `fit`. That ends once the residual is noise, or more poles keep failing."""
    best = fit = fit.refined()
    rows, stalled = fit.rows, 0
    most = min(most, int(0.7 * rows.count / (rows.drive.shape[1] + 1)) - 1)
    while fit.sections.order < most and _residual(fit) > noise.LEAST**2 * fit.solution.statistics.energy:
        progress.tick()
        order, smooth = fit.sections.order, _smooth(fit)
        if stalled >= (6 if smooth else 2):
            break
        rich = smooth and (stalled or order >= RICH)
        fit = _leap(fit, min(max(order // 6, 2), (most - order + 1) // 2)) if rich else _larger(fit)
        best, stalled = (fit, 0) if fit.cost < best.cost else (best, stalled + 1)
    return best


def correlation(rows: Rows, fitted: np.ndarray) -> float:
    """That of the residuals at neighbouring frequencies. It is near 0 for noise, and near 1 for a smooth misfit."""
    errors = (rows.output - fitted) * rows.weights
    return float(abs(np.vdot(errors[1:], errors[:-1])) / (np.vdot(errors, errors).real + 1e-300))


def _smooth(fit: Modal) -> bool:
    return correlation(fit.rows, fit.fitted) > max(0.3, 3 / math.sqrt(len(fit.fitted)))


def without_spikes(fit: Modal) -> Modal:
    """With any section that serves one point alone left out and that point set aside, where that is more probable."""
    for section in reversed(range(len(fit.sections.omega))):
        rows, own = fit.rows, fit.sections.owners == section
        part = np.abs(np.sum(fit.drive * (fit.basis[:, own] @ fit.theta[:, own].T), axis=1)) ** 2
        energy = part * rows.weights**2
        point = int(energy.argmax())
        if energy[point] > energy.sum() / 2 and len(fit.sections.omega) + fit.sections.direct > 1:
            std = np.where(np.arange(len(part)) == point, np.inf, rows.std)
            other = replace(fit, rows=rows.under(std), sections=fit.sections.without(section)).refined()
            # An outlier may be at any of the points, and is complex normal with a variance of about its own square.
            price = 2 * math.log(len(part) * math.pi * math.e * part[point])
            fit = other if other.cost + price < fit.cost else fit
    return fit


def whole_samples(fit: Modal) -> Modal:
    """A discrete-time fit with its delays rounded, whichever way is best."""
    dt = fit.rows.dt
    for channel in np.flatnonzero(fit.free) if dt else ():
        here = np.arange(len(fit.free)) == channel
        lags = {max(math.floor(fit.delays[channel] / dt) + more, 0) for more in (-1, 0, 1)}
        trials = (replace(fit, delays=np.where(here, lag * dt, fit.delays), free=fit.free & ~here) for lag in lags)
        fit = min((grown(one.refined(), one.sections.order + 1) for one in trials), key=_cost)
    return fit


def _neighbours(fit: Modal, unknown: np.ndarray) -> Iterator[Modal]:
    """Models that differ in one choice, before they are refined."""
    sections, dt = fit.sections, fit.rows.dt
    if len(sections.omega) + sections.direct > 1:
        yield from (fit.on(sections.without(k)) for k in np.argsort(fit.needs())[:_WEAKEST])
    if sections.order > 2 * RICH:
        return
    for k in np.argsort(-np.nan_to_num(sections.damping))[: min(2, np.sum(sections.damping > 0.5))]:
        yield fit.on(sections.without(k).plus(sections.omega[k] / (2 * sections.damping[k])))
    if sections.order:
        yield fit.on(replace(sections, direct=not sections.direct))
    for powers in [GENERAL, (0,), (1,), (2,)] if sections.second.any() else ():
        other = fit.on(replace(sections, powers=powers))
        if powers != sections.powers and (fit.free.any() or _residual(other) < 10 * _residual(fit)):
            yield other
    for here in np.eye(len(unknown), dtype=bool)[unknown]:
        if dt:
            yield from (
                replace(fit, delays=fit.delays + here * by) for by in (dt, -dt) if fit.delays[here] + by > -dt / 2
            )
        else:
            yield replace(fit, delays=fit.delays * ~here, free=fit.free ^ here)


def pruned(fit: Modal, unknown: np.ndarray) -> list[Modal]:
    """The best model that single changes lead to, and then its rivals. `unknown` marks the delays that may change."""
    best = fit.refined(30, 0.03)
    seen: dict[tuple, Modal] = {}
    for _ in range(MOST_POLES):
        progress.tick()
        trials = [best]
        for one in _neighbours(best, unknown):
            one = one.refined(7 if one.free.any() else 3)
            trials.append(one.refined(20, 0.05) if one.cost < best.cost + 30 else one)
            if trials[-1].cost < best.cost - NEGLIGIBLE / 2 and one.sections.order < best.sections.order:
                break
        for one in trials:
            own = one.sections
            key = (
                own.order,
                own.direct,
                own.powers,
                one.free.tobytes(),
                np.round(one.delays * ~one.free, 12).tobytes(),
            )
            seen[key] = min(one, seen.get(key, one), key=_cost)
        before, best = best, min(trials, key=_cost)
        if best.cost > before.cost - 0.1:
            break
    return sorted(seen.values(), key=_cost)
