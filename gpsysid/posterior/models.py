"""From an `Estimate`'s parameter vectors to batches of models A(q)y = B(q)u + κ + D(q)⁻¹e."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from gpsysid.estimate import Equation, Estimate, Term
from gpsysid.posterior import polynomials
from gpsysid.posterior.spread import block_rows


@dataclass(frozen=True, eq=False)
class Models:
    """A batch of models of one structure.

    Attributes:
        a: (batch, order + 1, outputs, outputs), with A₀ = I. An FIR has order 0.
        b: (batch, lags, outputs, inputs), from lag `first`.
        constant: κ, (batch, outputs).
        static: β, (batch, outputs, regressors), if there are any regressors x. y then stands for y − βᵀx.
    """

    a: np.ndarray
    b: np.ndarray
    constant: np.ndarray
    first: int
    static: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.b)

    def __getitem__(self, which: np.ndarray | slice) -> Models:
        static = None if self.static is None else self.static[which]
        return Models(self.a[which], self.b[which], self.constant[which], self.first, static)

    @property
    def order(self) -> int:
        """The longest lag on an output."""
        return self.a.shape[1] - 1

    @property
    def stop(self) -> int:
        """One past the longest lag on an input."""
        return self.first + self.b.shape[1]

    def impulse(self, length: int) -> Iterator[np.ndarray]:
        """Blocks of the impulse responses from lag min(0, first), (batch, samples, outputs, inputs)."""
        return polynomials.series(self.a, self.b, length, max(self.first, 0))

    def step(self, length: int) -> Iterator[np.ndarray]:
        """Blocks of the step responses, likewise."""
        level = np.zeros(())
        for block in self.impulse(length):
            block = level + block.cumsum(axis=1)
            level = block[:, -1:]
            yield block

    def frequency(self, angles: np.ndarray) -> Iterator[np.ndarray]:
        """Blocks of A⁻¹B at `angles` in radians a sample, (batch, angles, outputs, inputs)."""
        for rows in block_rows(len(angles), max(self.b[:, 0].size, self.b.shape[1]), least=16):
            values = polynomials.evaluate(self.b, angles[rows], self.first)
            yield polynomials.left_divide(polynomials.evaluate(self.a, angles[rows]), values) if self.order else values

    def gain(self) -> np.ndarray:
        """A(1)⁻¹B(1), (batch, outputs, inputs)."""
        return polynomials.left_divide(self.a.sum(axis=1), self.b.sum(axis=1))

    def level(self, u: np.ndarray) -> np.ndarray:
        """The outputs' equilibrium under the constant input `u`, (batch, outputs); 0 where there is none."""
        forcing = self.b.sum(axis=1) @ u + self.constant
        level = polynomials.left_divide(self.a.sum(axis=1), forcing[..., None])[..., 0]
        return np.where(np.isfinite(level), level, 0.0)


def spans(equation: Equation) -> Iterator[tuple[Term, slice]]:
    """Each term with its place in the equation's parameter vector."""
    start = 0
    for term in equation.terms:
        yield term, slice(start, start + term.count)
        start += term.count


def lag_range(estimate: Estimate, kind: str) -> tuple[int, int]:
    """The first lag of any term of this kind and one past the last; (0, 1) where there is none."""
    terms = [term for equation in estimate.equations for term in equation.terms if term.kind == kind and term.count]
    return min((term.first for term in terms), default=0), max((term.stop for term in terms), default=1)


def assemble(estimate: Estimate, parameters: Sequence[np.ndarray]) -> Models:
    """The models with the given parameters, one (batch, m) array an equation."""
    models, counts = without_integrators(estimate, parameters), [one.integrators for one in estimate.equations]
    if not any(counts):
        return models
    a = np.pad(models.a, ((0, 0), (0, max(counts)), (0, 0), (0, 0)))
    for row, count in enumerate(counts):
        for _ in range(count):
            a[:, 1:, row, row] = np.diff(a[:, :, row, row])
    return replace(models, a=a)


def without_integrators(estimate: Estimate, parameters: Sequence[np.ndarray]) -> Models:
    """As `assemble`, of the outputs' differences where they integrate."""
    batch, outputs = len(parameters[0]), len(estimate.equations)
    first, stop = lag_range(estimate, "input")
    a = np.zeros((batch, lag_range(estimate, "output")[1], outputs, outputs))
    a[:, 0] = np.eye(outputs)
    b = np.zeros((batch, stop - first, outputs, len(estimate.inputs)))
    for row, (equation, theta) in enumerate(zip(estimate.equations, parameters, strict=True)):
        for term, span in spans(equation):
            if term.kind == "input":
                b[:, term.first - first : term.stop - first, row, term.channel] = theta[:, span]
            else:
                a[:, term.first : term.stop, row, term.channel] = -theta[:, span]
    ends = np.stack([theta[:, -1 - len(estimate.regressors) :] for theta in parameters], axis=1)
    return Models(a, b, ends[..., -1], first, ends[..., :-1] if estimate.regressors else None)


def mean_model(estimate: Estimate) -> Models:
    """The model with the posterior-mean coefficients, as a batch of one."""
    return assemble(estimate, [equation.belief.mean[None] for equation in estimate.equations])


def deviations(estimate: Estimate, output: int, reach: int) -> Iterator[Models]:
    """Batches of one-output FIR models whose squared responses add up to the variance of that output's response.

    Batches are small enough to run with a memory of `reach` samples.
    """
    equation = estimate.equations[output]
    columns = equation.belief.root.T
    if len(columns) > columns.shape[1]:
        columns = qr(columns, mode="r")[0][: columns.shape[1]]
    alone = replace(estimate, equations=(equation,))
    for rows in block_rows(len(columns), 8 * max(columns.shape[1], reach)):
        yield assemble(alone, [columns[rows]])


def noise_filters(equations: Sequence[Equation]) -> np.ndarray:
    """The diagonal D(q), (1, order + 1, outputs, outputs)."""
    d = np.zeros((1, max(len(equation.noise_filter) for equation in equations), len(equations), len(equations)))
    for k, equation in enumerate(equations):
        d[0, : len(equation.noise_filter), k, k] = equation.noise_filter
    return d


def whitened(models: Models, d: np.ndarray) -> Models:
    """The same models multiplied through by the diagonal D(q), so that their equation errors are white."""
    extra = d.shape[1] - 1
    if not extra:
        return models
    taps = np.diagonal(d, axis1=2, axis2=3)

    def times(p: np.ndarray) -> np.ndarray:
        product = np.zeros((len(p), p.shape[1] + extra, *p.shape[2:]))
        for k in range(extra + 1):
            product[:, k : k + p.shape[1]] += taps[:, k, None, :, None] * p
        return product

    return replace(models, a=times(models.a), b=times(models.b), constant=models.constant * taps.sum(axis=1))
