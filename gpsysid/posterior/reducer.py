"""The reduction of a stable model to few states, weighted and judged by the posterior's band."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import fft

from gpsysid import export
from gpsysid.export import Realization
from gpsysid.posterior.balancing import balance, resolvent
from gpsysid.posterior.dynamics import joined
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.grids import Grid, as_real, differenced_draws, first_clear, informative
from gpsysid.posterior.models import Models

#: The highest order that "auto" tries, for each output.
_AUTO_ORDERS = 40

#: The most frequencies at which a reduction is fitted and judged.
_POINTS = 800

#: A state for part of a sample of dead time must bring the error inside the band, or divide its square by this.
_STATE_WORTH = 10.0

#: The largest mean square of an error within the band, in deviations. That of the mean's own error is about 1.
_MOST_COST = 1.5


def numerator(model: Models) -> np.ndarray:
    """One model's B from lag 0."""
    return np.pad(model.b[0], ((model.first, 0), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class _Column:
    """One input's columns of b and d, and its dead time in samples.

    Attributes:
        direct: Whether d is free, which lets it carry part of a sample of dead time.
        cost: The mean square of the error over the band's deviation.
    """

    b: np.ndarray
    d: np.ndarray
    delay: int
    direct: bool
    cost: float
    within: bool


@dataclass(frozen=True, eq=False)
class _Reduced:
    """A model in scaled units, without integrators or dead times. Its states come from the lags after `skipped`."""

    system: Realization
    columns: list[_Column]
    skipped: np.ndarray

    @property
    def cost(self) -> float:
        return sum(one.cost for one in self.columns)

    @property
    def within(self) -> bool:
        return all(one.within for one in self.columns)


class Reducer:
    """Balanced truncation, weighted at each frequency by one over the posterior's deviation there.

    The truncation gives the poles and the output matrix. The input matrix and the dead time are then fitted under the
    same weights. Signals are scaled by the noise and by that deviation, so that none counts for more through its unit.
    """

    def __init__(self, ensemble: Ensemble, keep_delay: bool, pade: int | None) -> None:
        self.ensemble, self.pade = ensemble, pade
        model, draws, grid = ensemble.differenced, differenced_draws(ensemble), Grid.resolving(ensemble)
        # One sample of delay costs no state: it is d = 0.
        zeros = np.maximum(numerator(model).any(axis=1).argmax(axis=0) - 1, 0)
        spread = np.pad(draws.b[:50].std(axis=0), ((model.first, 0), (0, 0), (0, 0)))
        clear = first_clear(numerator(model), spread).min(axis=0) % model.stop
        self.zeros, self.onsets = zeros * keep_delay, np.maximum(clear, zeros) * keep_delay

        mean = grid.response(model)[0]
        rough = np.abs(grid.response(draws[:12]) - mean).mean(axis=0) + 1e-6 * np.abs(mean).max(axis=0) + 1e-300
        turned = mean * np.exp(1j * grid.angles[:, None, None] * self.onsets)
        kept = informative(grid.angles, turned.reshape(len(grid), -1), rough.reshape(len(grid), -1), _POINTS)
        self.grid, mean = grid[kept], mean[kept]
        errors = np.abs(self.grid.response(draws) - mean)
        deviation = np.hypot(np.sqrt(np.mean(errors**2, axis=0)), 1e-6 * np.abs(mean).max(axis=0))
        self.output_scale = _positive(np.sqrt([equation.noise_variance for equation in ensemble.estimate.equations]))
        self.input_scale = _positive(np.linalg.norm(np.median(deviation, axis=0) / self.output_scale[:, None], axis=0))
        self.scale = np.outer(self.output_scale, self.input_scale)
        self.deviation = np.maximum(deviation / self.scale, 1e-6)
        # The 95 % band that holds a channel's whole response, in deviations.
        self.band = np.maximum(np.quantile((errors / self.scale / self.deviation).max(axis=1), 0.95, axis=0), 2.0)

    def reduce(self, model: Models, order: int | None, like: _Reduced | None = None) -> _Reduced:
        """`model` with `order` states, or the fewest whose error is within the band. `like` fixes the dead times."""
        exact, lags = self.grid.response(model)[0] / self.scale, max(model.stop - self.zeros.min(), model.order)
        # What comes before a clear onset may be noise or a slow start. Unless all fits, skipping it is tried first.
        whole = order is not None and order >= lags * model.b.shape[2]
        skips = [self.zeros] if whole or (self.onsets == self.zeros).all() else [self.onsets, self.zeros]
        found = []
        for skipped in skips if like is None else [like.skipped]:
            for a, c in self._truncations(model, skipped, order):
                found.append(self._complete(a, c, model, exact, like, skipped))
                if found[-1].within:
                    return self._pruned(found[-1], model, exact) if order is None else found[-1]
        return min(found, key=lambda one: one.cost)

    def _pruned(self, reduced: _Reduced, model: Models, exact: np.ndarray) -> _Reduced:
        """Without the modes that the band does not need, weakest first.

        The truncation keeps any state that the input drives hard, even one whose effect on the output is unknown.
        """
        system, z = reduced.system, np.exp(1j * self.grid.angles)
        poles, vectors = np.linalg.eig(system.a)
        residues = np.abs((system.c @ vectors).T[..., None] * (np.linalg.pinv(vectors) @ system.b)[:, None])
        sizes = np.array(
            [
                (one / np.abs(z - pole)[:, None, None] / self.deviation).max()
                for pole, one in zip(poles, residues, strict=True)
            ]
        )
        kept, failures = poles.imag >= 0, 0
        for k in [k for k in np.argsort(sizes) if kept[k]][:-1]:
            fewer = kept & (np.arange(len(poles)) != k)
            basis = np.linalg.qr(np.hstack([vectors[:, fewer].real, vectors[:, fewer & (poles.imag > 0)].imag]))[0]
            trial = self._complete(basis.T @ system.a @ basis, system.c @ basis, model, exact, None, reduced.skipped)
            if trial.within:
                reduced, kept = trial, fewer
            elif (failures := failures + 1) == 2:
                break
        return reduced

    def _balanced(self, model: Models, skipped: np.ndarray, most: int) -> tuple[Realization, np.ndarray]:
        a = model.a[0] * self.output_scale / self.output_scale[:, None]
        b = _shifted(numerator(model) / self.scale, -skipped)
        return balance(a, b[: max(len(b) - skipped.min(), 1)], most)

    def _truncations(
        self, model: Models, skipped: np.ndarray, order: int | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The matrices a and c of `order`, or of each order in turn."""
        most = _AUTO_ORDERS * model.b.shape[2] if order is None else order
        balanced = self._balanced(model, skipped, max(most + 10, 30))[0]
        states = resolvent(balanced.a, balanced.b, np.exp(1j * self.grid.angles))
        widths = np.sqrt(np.gradient(self.grid.angles))[:, None]
        weighted = (states * widths * np.linalg.norm(1 / self.deviation, axis=1)).reshape(len(states), -1)
        vectors = np.linalg.eigh((weighted @ weighted.conj().T).real)[1][:, ::-1]
        a, c = vectors.T @ balanced.a @ vectors, balanced.c @ vectors
        most, least = min(most, len(a)), 0 if self.ensemble.integrators.all() else 1
        for k in range(least, most + 1) if order is None else [most]:
            yield a[:k, :k] if self.pade is None else _with_logarithm(a[:k, :k]), c[:, :k]

    def _complete(
        self, a: np.ndarray, c: np.ndarray, model: Models, exact: np.ndarray, like: _Reduced | None, skipped: np.ndarray
    ) -> _Reduced:
        """The model with these states whose b, d and dead times fit `exact` best."""
        basis = resolvent(a.T, c.T, np.exp(1j * self.grid.angles)).transpose(1, 2, 0)
        feedthrough, columns = model.b[0, 0] * (model.first == 0) / self.scale, []
        for k, (zeros, onset) in enumerate(zip(self.zeros, self.onsets, strict=True)):
            fit = partial(self._column, basis, exact[:, :, k], feedthrough[:, k], k)
            if like is not None:
                columns.append(fit(like.columns[k].direct, np.array([like.columns[k].delay])))
                continue
            delays = np.unique(np.round(onset + 1 - np.geomspace(1, onset + 1 - zeros, 24))).astype(int)
            free = onset > 0 and bool(self.ensemble.integrators.all())  # the integrator holds the direct term's sample
            best = fit(True, delays[delays > 0]) if free else fit(False, delays)
            if not (free or best.within) and onset > 1:  # without dead time, the order alone counts the states
                other = fit(True, delays[delays > 0])
                best = other if other.within or other.cost < best.cost / _STATE_WORTH else best
            columns.append(best)
        b, d = (np.column_stack([getattr(one, name) for one in columns]) for name in "bd")
        return _Reduced(Realization(a, b, c, d), columns, skipped)

    def _column(
        self, basis: np.ndarray, exact: np.ndarray, feedthrough: np.ndarray, k: int, direct: bool, delays: np.ndarray
    ) -> _Column:
        """Input k's weighted least squares on `basis`, (angles, outputs, states), at the best of `delays`."""
        (points, outputs, states), weights = basis.shape, 1 / self.deviation[:, :, k, None]
        if direct:
            basis = np.concatenate([basis, np.broadcast_to(np.eye(outputs), (points, outputs, outputs))], axis=2)
        fixed = np.outer(feedthrough, delays == 0)
        target = exact[..., None] * np.exp(1j * self.grid.angles[:, None, None] * delays) - fixed
        design, target = (as_real((one * weights).reshape(weights.size, -1)) for one in (basis, target))
        sizes = _positive(np.linalg.norm(design, axis=0))
        solved = np.linalg.lstsq(design / sizes, target, rcond=1e-12)[0] / sizes[:, None]
        squares = np.square(design @ solved - target).reshape(2, points, outputs, -1).sum(axis=0)
        costs = squares.mean(axis=(0, 1))
        best = costs.argmin()
        within = costs[best] <= _MOST_COST and (squares[..., best] <= self.band[:, k] ** 2).all()
        d = solved[states:, best] if direct else fixed[:, best]
        return _Column(solved[:states, best], d, int(delays[best]), direct, float(costs[best]), bool(within))

    def finish(self, model: Models, reduced: _Reduced) -> Realization:
        """`reduced` in the data's units, with its integrators, its dead times and an account of what it lost."""
        dt, counts, system = self.ensemble.estimate.dt, self.ensemble.integrators, reduced.system
        delays = np.array([one.delay for one in reduced.columns])
        values = self._balanced(model, delays, len(system.a) + 10)[1]
        length = 2 * self.ensemble.length + 1  # a reduced FIR rings on after its last coefficient
        exact = joined(model.impulse(length))[0] / self.scale
        error = _shifted(system.impulse(length), delays) - exact
        size = fft.next_fast_len(4 * length, real=True)
        peaks = [np.linalg.norm(fft.rfft(g, size, axis=0), axis=2).max(axis=0) for g in (error, exact)]
        rows, columns, rate = self.output_scale[:, None], self.input_scale, dt ** -counts[:, None].astype(float)
        system = Realization(system.a, system.b * columns, system.c * rows, system.d * self.scale)
        delayed = bool(counts.all()) and all(one.direct for one in reduced.columns)
        whole, delays = export.accumulators(counts.tolist(), delayed=delayed).after(system), delays - delayed
        if self.pade is None:
            lines = export.delay_lines(delays.tolist())
        else:
            whole, lines = whole.unsampled(dt), export.pade_lines(delays * dt, self.pade)
        loss = export.Reduction(
            order=len(whole.a),
            delay_states=len(lines.a),
            dead_time=delays * dt,
            impulse_error=float(np.max(_sizes(error) / _positive(_sizes(exact)))),
            peak_error=float(np.max(peaks[0] / _positive(peaks[1]))),
            gain=system.gain() * rate,
            exact_gain=model.gain()[0] * rate,
            within_uncertainty=reduced.within,
            hankel_values=values / _positive(values[:1]),
        )
        return replace(whole.after(lines), reduction=loss)


def _with_logarithm(a: np.ndarray) -> np.ndarray:
    """`a` with each pole that no continuous-time system has, at or near 0 or on the negative axis, mirrored."""
    poles, vectors = np.linalg.eig(a)
    moved = (np.abs(poles) < 1e-3) | ((poles.imag == 0) & (poles.real < 0))
    if not moved.any():
        return a
    return ((vectors * np.where(moved, np.maximum(np.abs(poles), 1e-3), poles)) @ np.linalg.pinv(vectors)).real


def _shifted(g: np.ndarray, delays: np.ndarray) -> np.ndarray:
    """g with each input's column later by its delay, or earlier if that is negative."""
    result = np.zeros_like(g)
    for k, delay in enumerate(delays):
        kept = len(g) - abs(delay)
        result[max(delay, 0) :, :, k][:kept] = g[max(-delay, 0) :, :, k][:kept]
    return result


def _sizes(g: np.ndarray) -> np.ndarray:
    """The 2-norm for each output."""
    return np.sqrt(np.square(g).sum(axis=(0, 2)))


def _positive(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, 1.0)
