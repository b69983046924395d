"""Rational functions of s as sums of first- and second-order sections.

With x = s / ω, a first-order section is 1 / (x + 1), and a second-order one is xᵐ / (x² + 2ζx + 1) for each of its
`powers` m, scaled to a peak of about 1. ζ may pass 1, so two poles move freely between ringing and real.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from gpsysid.export import Realization

#: Any numerator. One power alone is a structure with real mode shapes: its displacement, velocity or acceleration.
GENERAL = (0, 1)

#: Real poles closer than this ratio share a section.
_NEAR = 2.0


@dataclass(frozen=True, eq=False)
class Sections:
    """A basis of stable responses.

    Attributes:
        omega: Each section's natural frequency, (n,).
        damping: ζ, (n,); NaN for one of first order.
        direct: Whether the last column is the constant 1.
    """

    omega: np.ndarray
    damping: np.ndarray
    direct: bool = True
    powers: tuple[int, ...] = GENERAL

    @classmethod
    def of_poles(cls, poles: np.ndarray) -> Sections:
        """With these poles, mirrored into the left half-plane."""
        pairs = poles[poles.imag > 0]
        found = [(abs(pole), abs(pole.real) / abs(pole)) for pole in pairs]
        rates = sorted(np.abs(poles[poles.imag == 0]) + 1e-300)
        while rates:
            rate = rates.pop()
            if rates and rate < _NEAR * rates[-1]:
                centre = np.sqrt(rate) * np.sqrt(other := rates.pop())
                found.append((centre, (rate + other) / (2 * centre)))
            else:
                found.append((rate, np.nan))
        return cls(*np.reshape(found, (-1, 2)).T)

    @cached_property
    def second(self) -> np.ndarray:
        return np.isfinite(self.damping)

    @property
    def order(self) -> int:
        return len(self.omega) + int(self.second.sum())

    @cached_property
    def owners(self) -> np.ndarray:
        """The section of each column; n for the direct term."""
        every = np.arange(len(self.omega))
        last = np.full(int(self.direct), len(every))
        return np.concatenate([every[~self.second], *[every[self.second]] * len(self.powers), last])

    def plus(self, omega: float, damping: float = np.nan) -> Sections:
        return replace(self, omega=np.append(self.omega, omega), damping=np.append(self.damping, damping))

    def without(self, section: int) -> Sections:
        return replace(self, omega=np.delete(self.omega, section), damping=np.delete(self.damping, section))

    def moved(self, log_omega: np.ndarray | float, log_damping: np.ndarray | float) -> Sections:
        return replace(self, omega=self.omega * np.exp(log_omega), damping=self.damping * np.exp(log_damping))

    @cached_property
    def nudged(self) -> list[tuple[Sections, np.ndarray]]:
        """For log ω and then log ζ, the sections a small step on and that step, (n,): derivatives are differences."""
        step = np.full(len(self.omega), 1e-4)
        narrow = step * np.fmin(self.damping, 1.0)
        return [(self.moved(narrow, 0.0), narrow), (self.moved(0.0, step), step)]

    def _scale(self, power: int) -> np.ndarray:
        width = 2 * self.damping[self.second]
        return width if power == 1 else width / (1 + width)

    def __call__(self, s: np.ndarray) -> np.ndarray:
        """The basis at `s`, (points, columns)."""
        x = s[:, None] / self.omega[self.second]
        inverse = 1 / (x * (x + 2 * self.damping[self.second]) + 1)
        columns = [inverse * self._scale(m) * (x if m == 1 else x * x if m else 1.0) for m in self.powers]
        first = 1 / (s[:, None] / self.omega[~self.second] + 1)
        return np.hstack([first, *columns, np.ones((len(s), int(self.direct)))])

    def fractions(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The responses with the coefficients `theta`, (..., columns, k), as d + Σ r / (s − p).

        Returns:
            The poles, (order,); the residues, (..., order, k); and d, (..., k).
        """
        rates, omega, damping = self.omega[~self.second], self.omega[self.second], self.damping[self.second]
        damping = np.where(np.abs(damping - 1) < 1e-10, 1 + 1e-10, damping)  # a double pole has no such form
        fast = -damping - np.sqrt(damping.astype(complex) ** 2 - 1)
        roots = np.stack([fast, np.where(damping < 1, fast.conj(), 1 / fast.real)])
        count = len(omega)
        residues = np.zeros((*theta.shape[:-2], 2, count, theta.shape[-1]), dtype=complex)
        direct = theta[..., -1, :].copy() if self.direct else np.zeros((*theta.shape[:-2], theta.shape[-1]))
        for k, power in enumerate(self.powers):
            part = theta[..., len(rates) + k * count : len(rates) + (k + 1) * count, :] * self._scale(power)[:, None]
            residues += part[..., None, :, :] * (omega * roots**power / (roots - roots[::-1]))[..., None]
            direct += part.sum(axis=-2) * (power == 2)
        each = [theta[..., : len(rates), :] * rates[:, None], residues[..., 0, :, :], residues[..., 1, :, :]]
        return np.concatenate([-rates, *(omega * roots)]), np.concatenate(each, axis=-2), direct


def realized(poles: np.ndarray, residues: np.ndarray, direct: np.ndarray) -> Realization:
    """d + Σ r / (s − p) for one output in real state space, from `residues` (inputs, poles) and `direct` (inputs,)."""
    a, b, c = [np.zeros((0, 0))], [np.zeros((0, len(direct)))], [np.zeros(0)]
    for pole, residue in zip(poles, residues.T, strict=True):
        size = np.sqrt(np.abs(residue).max(initial=0.0))  # shared between b and c, so that neither is tiny
        if size and pole.imag >= 0:
            ringing = pole.imag > 0
            a.append(np.array([[pole.real, -pole.imag], [pole.imag, pole.real]] if ringing else [[pole.real]]))
            b.append(np.array([residue.real, residue.imag][: 1 + ringing]) / size)
            c.append(size * np.array([2.0, 0.0] if ringing else [1.0]))
    return Realization(linalg.block_diag(*a), np.vstack(b), np.concatenate(c)[None], direct[None])
