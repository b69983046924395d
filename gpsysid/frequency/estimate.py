"""What a fit to frequency data produces, as plain arrays and text: all that `FrequencyPosterior` needs.

A component's response to each input is

    G = e^(−iω delay) (Σ_k tap_k e^(−iω k dt) + Σ_j r_j / (s − p_j)),

with s = iω in continuous time, where the one tap is the direct term, and Tustin's s in discrete time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpsysid.estimate import Finding
from gpsysid.sampling.trace import Trace


@dataclass(frozen=True, eq=False)
class FrequencyComponent:
    """A Gaussian over taps and residues. Along their axis of length 1 + r lie the mean and a root of the covariance.

    Attributes:
        family: "rational" or "kernel".
        structure: Its orders or kernel, in words.
        delays: In time units, (inputs,).
        delay_spreads: Their deviations, whose effect the covariance already holds, (inputs,).
        taps: (inputs, lags, 1 + r).
        poles: Real and imaginary parts, conjugates included, (n, 2).
        residues: Likewise, (inputs, n, 1 + r, 2).
        modes: The logarithms of each resonance's ω and ζ, and then their deviations, (modes, 4).
    """

    weight: float
    family: str
    structure: str
    log_evidence: float
    delays: np.ndarray
    delay_spreads: np.ndarray
    taps: np.ndarray
    poles: np.ndarray
    residues: np.ndarray
    modes: np.ndarray

    @property
    def fractions(self) -> tuple[np.ndarray, np.ndarray]:
        """`poles` and `residues` as complex numbers."""
        return whole(self.poles), whole(self.residues)

    def frequency(self, omega: np.ndarray, dt: float) -> np.ndarray:
        """G, (inputs, points, 1 + r)."""
        poles, residues = self.fractions
        values = (1 / (1j * warped(omega, dt)[:, None] - poles)) @ residues
        values += np.exp(-1j * dt * np.outer(omega, np.arange(self.taps.shape[1]))) @ self.taps
        return values * np.exp(-1j * np.outer(self.delays, omega))[..., None]

    def transient(self, times: np.ndarray, dt: float, *, step: bool) -> np.ndarray:
        """The impulse or step response at `times`, (inputs, points, 1 + r). A Dirac pulse is left out."""
        (poles, residues), found = self.fractions, []
        for delay, taps, own in zip(self.delays, self.taps, residues, strict=True):
            since = np.round((times - delay) / dt).astype(int) if dt else times - delay
            t = np.maximum(since, 0)[:, None]
            if dt:  # 1 / (s − p) = (1 + q⁻¹) / (1 − a q⁻¹) / (2 / dt − p)
                a = (2 / dt + poles) / (2 / dt - poles)
                shapes = 1 + (1 + a) * (1 - a**t) / (1 - a) if step else np.where(t, (1 + a) * a ** (t - (t > 0)), 1)
                shapes /= 2 / dt - poles
                padded = np.pad(taps, ((0, 1), (0, 0)))
                direct = (padded.cumsum(axis=0) if step else padded)[np.minimum(t[:, 0], len(taps))]
            else:
                shapes, direct = np.expm1(poles * t) / poles if step else np.exp(poles * t), taps[0] * step
            found.append(((shapes @ own).real + direct) * (since >= 0)[:, None])
        return np.array(found)


@dataclass(frozen=True, eq=False)
class FrequencyEquation:
    """The fitted model of one output: the mixture of `shares`, plus `unseen`.

    Attributes:
        shares: Heaviest first.
        unseen: Dynamics outside the measured band, with mean zero, which the data cannot rule out.
        noise: For each input, the frequencies and √E|noise|² of its measured response, (2, points).
        noise_variance: Of a time record's noise; 0 without one.
        level: The mean output of the time records; 0 without one.
        suspects: The frequencies that were set aside.
        choices: Topic to a line for the summary.
    """

    shares: tuple[FrequencyComponent, ...]
    unseen: FrequencyComponent | None
    noise: tuple[np.ndarray, ...]
    noise_variance: float
    level: float
    suspects: np.ndarray
    hyperparameters: dict[str, float]
    log_evidence: float
    degrees_of_freedom: float
    choices: dict[str, str]


@dataclass(frozen=True, eq=False)
class FrequencyEstimate:
    """A fitted model of every output. The equations' beliefs are independent of each other.

    Attributes:
        dt: 0 in continuous time.
        points: The number of distinct frequencies.
        lowest, highest: The least of them above 0, and the largest.
        input_mean: Of the time records, (inputs,); zeros without one.
        trace: The chains, after `sample`.
    """

    equations: tuple[FrequencyEquation, ...]
    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    points: int
    lowest: float
    highest: float
    input_mean: np.ndarray
    findings: tuple[Finding, ...] = ()
    trace: Trace | None = None


def warped(omega: np.ndarray, dt: float) -> np.ndarray:
    """|s| for Tustin's s = (2 / dt)(z − 1) / (z + 1), which turns stable functions of z into stable functions of s."""
    return 2 / dt * np.tan(omega * dt / 2) if dt else omega


def parts(values: np.ndarray) -> np.ndarray:
    """Complex numbers as real ones, which is all that a saved model holds, (...) → (..., 2)."""
    return np.stack([values.real, values.imag], axis=-1)


def whole(values: np.ndarray) -> np.ndarray:
    """The inverse of `parts`."""
    return np.ascontiguousarray(values, dtype=float).view(complex)[..., 0]
