"""One output's equation on its training records: the density of each sample given all the others, and new records.

With P(q) = (1 − q⁻¹)ⁿ A(q), the innovations e = D(q) (P(q) y − B(q) u − Xβ) are linear in y: e = Jy + constant. So

    y(t) | all other y  ~  N(y(t) − (Jᵀe)(t) / c(t), σ² / c(t)),      c = diag JᵀJ,

which leave-one-out needs where the noise is correlated (Bürkner, Gabry and Vehtari, 2021). β is integrated out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import signal, sparse, special

from gpsysid.estimate import Equation
from gpsysid.families import unknowns
from gpsysid.model.regression import Regression
from gpsysid.model.signals import Signals
from gpsysid.numerics.autoregression import Autoregression
from gpsysid.numerics.gaps import interpolated, runs
from gpsysid.numerics.gram import lagged_product
from gpsysid.posterior.models import spans

#: The Student-t weight of a sample's own innovation is integrated out on this grid, even in its logarithm.
_WEIGHTS = np.geomspace(1e-7, 12.0, 64)[:, None]

#: Samples for which new noise runs before a record starts.
_RUN_IN = 500

#: Gaps in one input whose effect on the later samples is allowed for.
_GAPS = 50


@dataclass(frozen=True, eq=False)
class Draw:
    """The equation's coefficients, and its noise: σ², D, and the degrees of freedom of Student-t innovations."""

    theta: np.ndarray
    variance: float
    colour: Autoregression
    freedom: float = math.inf


class Replica:
    """One record under an equation.

    Attributes:
        times: The samples that it scores and replicates, and `observed` the output there.
    """

    def __init__(self, signals: Signals, record: int, output: int, equation: Equation) -> None:
        offset: bool | Literal["linear"] = (
            "linear" if equation.choices.get("offset") else bool(equation.constants.any())
        )
        data, self._equation = signals.records[record], equation
        self._y, length, count = np.array(data.y[:, output], dtype=float), len(data), equation.integrators
        unknown = equation.initial in ("estimate", "discard")
        own = Signals(data._replace(u=interpolated(data.u)) if np.isnan(data.u).any() else data)
        regression = Regression(own, output, equation.terms, "estimate" if unknown else equation.initial, offset)
        self._series, valid = [], ~np.isnan(data.u).any(axis=1)
        for term in equation.terms:
            series = regression.window(0, term.kind, term.channel, 1 - term.stop, length - term.first)
            missing = np.append(0, np.cumsum(np.isnan(series)))
            valid &= missing[term.count :] == missing[: -term.count]
            self._series.append(np.nan_to_num(series))
        centred = self._y - regression.centre(0, "output", output)
        self._target = np.diff(centred, count, prepend=[np.nan] * count)
        self._valid = valid & np.isfinite(self._target)
        self.times = np.flatnonzero(self._valid)
        self.observed = self._y[self.times]

        # Samples that the fit set aside inform nothing. Each is scored under a wide distribution.
        suspects = equation.suspects[(equation.suspects[:, 0] == record) & (equation.suspects[:, 1] < length), 1]
        self._aside = self._valid & np.isin(np.arange(length), suspects) & (not regression.is_arx and not count)
        self._rows, index = self._valid & ~self._aside, np.arange(length)
        self._since = index - np.maximum.accumulate(np.where(self._rows, 0, index + 1))

        flat = [np.vander(index / length, regression.flat, increasing=True)]
        flat += (
            []
            if data.regressors is None
            else [
                np.diff(
                    np.nan_to_num(data.regressors), count, axis=0, prepend=np.zeros((count, data.regressors.shape[1]))
                )
            ]
        )
        past = [np.zeros((length, 0))]
        for term, span in spans(equation):
            response = np.append(np.zeros(max(term.first, 0)), equation.belief.mean[span][max(-term.first, 0) :])
            response *= unknowns._WIDTH * math.sqrt(own.level(term.kind, term.channel))
            pole = unknowns._persistence(own.values(0, term.kind, term.channel))
            gaps = runs(np.isnan(data.u[:, term.channel])).tolist() if term.kind == "input" else []
            for start, stop in [(-len(response), 0)] * unknown + [one for one in gaps if one[1] < length][:_GAPS]:
                effect = unknowns._effects(response, stop - start, term.first, pole, length - stop)
                past.append(np.pad(effect, ((stop, 0), (0, 0))))
        effects = unknowns._principal(np.hstack(past), 0.1 * math.sqrt(equation.noise_variance))
        self._nuisance = np.hstack([*flat, effects])
        self._proper = np.arange(self._nuisance.shape[1]) >= sum(one.shape[1] for one in flat)
        self._own = [span for term, span in spans(equation) if (term.kind, term.channel) == ("output", output)]

    def _filter(self, predictors: np.ndarray) -> sparse.csr_array:
        """The matrix that applies, on each row, the predictor of the highest order that its past allows."""
        taps = predictors[self._since.clip(0, len(predictors) - 1)] * self._rows[:, None]
        columns = np.arange(len(taps))[:, None] - np.arange(taps.shape[1])
        starts = np.arange(len(taps) + 1) * taps.shape[1]
        return sparse.csr_array(((taps * (columns >= 0)).ravel(), columns.clip(0).ravel(), starts), (len(taps),) * 2)

    def _polynomial(self, draw: Draw) -> np.ndarray:
        own = np.concatenate([[1.0], *(-draw.theta[span] for span in self._own)])
        return np.convolve(own, np.poly(np.ones(self._equation.integrators)))

    def _fitted(self, draw: Draw) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The errors and the innovations at the best β; and X, plain and whitened, times a root of cov β / σ²."""
        pairs = zip(self._series, spans(self._equation), strict=True)
        drive = sum(lagged_product(series, draw.theta[span, None])[:, 0] for series, (_, span) in pairs)
        errors = np.where(self._valid, self._target - drive, 0.0)
        white = self._filter(draw.colour.predictors) @ np.column_stack([self._nuisance, errors])
        normal = white[:, :-1].T @ white[:, :-1] + np.diag(self._proper * draw.variance)
        scale = 1 / np.sqrt(normal.diagonal() + 1e-300)
        values, vectors = np.linalg.eigh(normal * scale * scale[:, None])
        root = scale[:, None] * vectors[:, values > 1e-12] / np.sqrt(values[values > 1e-12])
        plain, whitened = self._nuisance @ root, white[:, :-1] @ root
        beta = white[:, -1] @ whitened
        return errors - plain @ beta, white[:, -1] - whitened @ beta, plain, whitened

    def replicated(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """A new output at `times`, for the same inputs and at the record's own level."""
        return self._replicated(draw, self._fitted(draw), rng)

    def _replicated(self, draw: Draw, fitted: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        errors, _, plain, _ = fitted
        count = len(errors) + _RUN_IN * bool(draw.colour.order)
        fresh = rng.standard_normal(count) if math.isinf(draw.freedom) else rng.standard_t(draw.freedom, count)
        noise = signal.lfilter([1.0], draw.colour.polynomial, fresh)[-len(errors) :]
        noise = math.sqrt(draw.variance) * (noise + plain @ rng.standard_normal(plain.shape[1]))
        return self.observed + signal.lfilter([1.0], self._polynomial(draw), (noise - errors) * self._valid)[self.times]

    def scored(self, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """log p(y(t) | all other y, draw) at `times`, and `replicated`."""
        errors, innovations, _, whitened = fitted = self._fitted(draw)
        polynomial, deviation = self._polynomial(draw), math.sqrt(draw.variance)
        jacobian = self._filter(np.array([np.convolve(one, polynomial) for one in draw.colour.predictors]))
        squared, e, rows = jacobian.power(2).T, innovations / deviation, self._rows
        found, jacobian = np.zeros(len(e)), jacobian.T
        if math.isinf(draw.freedom):
            precision = (squared @ np.ones(len(e)) - np.square(jacobian @ whitened).sum(axis=1))[rows].clip(1e-300)
            found[rows] = (np.log(precision / (2 * math.pi)) - (jacobian @ e)[rows] ** 2 / precision) / 2
        else:
            e = e - whitened @ rng.standard_normal(whitened.shape[1])  # β is drawn, as no closed form takes it out
            weights = rng.gamma((draw.freedom + 1) / 2, 2 / (draw.freedom + e**2))
            own = jacobian.diagonal()
            pull, precision = jacobian @ (weights * e) - weights * own * e, squared @ weights - weights * own**2
            found[rows] = _student(e[rows], own[rows], pull[rows], precision[rows].clip(0), draw.freedom)
        found -= math.log(deviation)
        if self._aside.any():
            share, wide = self._aside.sum() / self._valid.sum(), np.mean(errors[self._aside] ** 2) + draw.variance
            outlying = math.log(share) - (math.log(2 * math.pi * wide) + errors**2 / wide) / 2
            found = np.where(self._aside, outlying, found + math.log1p(-share))
        return found[self.times], self._replicated(draw, fitted, rng)


def _student(e: np.ndarray, own: np.ndarray, pull: np.ndarray, precision: np.ndarray, freedom: float) -> np.ndarray:
    """The log density at δ = 0 that is proportional to t(e + own δ) exp(−pull δ − precision δ² / 2)."""
    w = _WEIGHTS
    joint = (freedom + 1) / 2 * np.log(w) - w * (freedom + e**2) / 2
    total = precision + w * own**2
    mass = joint + (pull + w * own * e) ** 2 / (2 * total) + np.log(2 * math.pi / total) / 2
    return special.logsumexp(joint, axis=0) - special.logsumexp(mass, axis=0)


def as_equation(regression: Regression, like: Equation, integrators: int) -> Equation:
    """`like` with the terms and the past of `regression`, for draws that have a coefficient on each of its lags."""
    belief = replace(like.belief, mean=np.zeros(sum(term.count for term in regression.terms)))
    start = np.zeros(integrators)
    return replace(like, terms=regression.terms, initial=regression.initial, belief=belief, start=start)


def on_lags(regression: Regression, theta: np.ndarray) -> np.ndarray:
    """Draws of a regression's θ, (k, m), as those of `as_equation`, with β and κ at zero."""
    parts = [regression.response(k, theta.T) for k in range(len(regression.terms))]
    padded = [
        np.pad(one, ((0, term.count - len(one)), (0, 0))) for one, term in zip(parts, regression.terms, strict=True)
    ]
    return np.vstack([*padded, np.zeros((len(regression.signals.regressor_names) + 1, len(theta)))]).T
