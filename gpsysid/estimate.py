"""What a discrete-time fit produces, as plain arrays and text: all that `Posterior` needs and `save` writes.

Each output has its own regression, in the data's units:

    (1 − q⁻¹)ⁿ y(t) = Σ_terms Σ_k θ_k · signal(t − first − k) + κ + v(t),      D(q) v(t) = e(t),   e white.

An FIR model has input terms only. An ARX model has output terms as well, whose θ are −a₁, −a₂, ... and D = 1.
n counts the plant's integrators, and is mostly 0. With regressors x, which have no dynamics, y stands for y − βᵀx.
"""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Initial = Literal["zero", "steady", "estimate", "discard", "periodic"]


@dataclass(frozen=True)
class Term:
    """`count` coefficients on one signal, at lags `first`, `first` + 1, ..."""

    kind: Literal["input", "output"]
    channel: int
    first: int
    count: int

    @property
    def stop(self) -> int:
        """One past the last lag."""
        return self.first + self.count


@dataclass(frozen=True, eq=False)
class Belief:
    """A distribution over m parameters.

    Attributes:
        mean: (m,).
        root: (m, r), with covariance = root @ root.T.
        draws: (draws, m) where the distribution is not Gaussian; intervals are then quantiles over them.
    """

    mean: np.ndarray
    root: np.ndarray
    draws: np.ndarray | None = None


@dataclass(frozen=True)
class Share:
    """One component's part in an output's average: a row of `Posterior.components`.

    Attributes:
        family: "kernel", "rational" or "arx".
        structure: Its kernel or orders, in words.
        noise: The noise model that it was fitted under.
        delays: The first lag of each input's response.
        held_out_fit: Per cent, when it simulates the later training rows from the earlier ones; NaN if not measured.
    """

    weight: float
    family: str
    structure: str
    noise: str
    delays: tuple[int, ...]
    log_evidence: float
    held_out_fit: float


@dataclass(frozen=True, eq=False)
class Equation:
    """The fitted regression of one output.

    Attributes:
        terms: One term per input, in order; for ARX then one per output, from lag 1.
        belief: Over the terms' coefficients end to end, then β, and last κ (zero without an offset). κ is the mean
            over experiments, with any drift at its last value.
        noise_variance: Variance of e.
        noise_filter: D as [1, d₁, ..., d_p]; [1] for white noise.
        initial: What the fit took the signals to be before each record.
        constants: κ of each experiment, (experiments,).
        hyperparameters: In the data's units. `Posterior` puts the output's name first when there are several.
        log_evidence: log p(y), constants included.
        degrees_of_freedom: Trace of the hat matrix (83).
        choices: Topic ("model", "kernel", "lags", "delay", "initial", "noise", ...) to a line for the summary.
        silent: Inputs with no detectable effect on this output.
        suspects: (experiment, sample) of each output sample that was set aside, (k, 2).
        input_suspects: (experiment, sample, input) of each input sample that was, (k, 3).
        shares: What the average is made of, heaviest first. Empty where there is one component and no more to say.
        held_out_fit: As for a `Share`, of the average.
        disturbance: Variance of the slow disturbance and misfit that a new record has beyond v, in y's unit squared.
        drift: By how much that variance grows in each sample after the last measurement.
        before: Under initial="estimate", the steady inputs that best stand for the first training record's past,
            (inputs,). Empty if there are none.
        start: The n outputs before the first training record, oldest first. Its length is the number of integrators.
    """

    terms: tuple[Term, ...]
    belief: Belief
    noise_variance: float
    noise_filter: np.ndarray
    initial: Initial
    constants: np.ndarray
    hyperparameters: dict[str, float]
    log_evidence: float
    degrees_of_freedom: float
    choices: dict[str, str]
    silent: tuple[int, ...] = ()
    suspects: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), dtype=int))
    input_suspects: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), dtype=int))
    shares: tuple[Share, ...] = ()
    held_out_fit: float = math.nan
    disturbance: float = 0.0
    drift: float = 0.0
    before: np.ndarray = field(default_factory=lambda: np.zeros(0))
    start: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def integrators(self) -> int:
        return len(self.start)


@dataclass(frozen=True)
class Finding:
    """Something that the user must know; `category` names a warning class in `gpsysid.errors`."""

    category: str
    message: str


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted model of every output. The equations' beliefs are independent of each other.

    Attributes:
        samples: Length of each training record.
        input_mean: Mean of each training input, (inputs,).
        noise_correlation: Correlation of e between outputs, (outputs, outputs).
        opening: `checksum` of the first training record's inputs, by which a simulation knows that record; or −1.
        regressors: The names of the columns x.
    """

    equations: tuple[Equation, ...]
    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    samples: tuple[int, ...]
    input_mean: np.ndarray
    noise_correlation: np.ndarray
    findings: tuple[Finding, ...] = ()
    opening: int = -1
    regressors: tuple[str, ...] = ()


def checksum(u: np.ndarray) -> int:
    """Of the first rows of a record's inputs, (N, inputs)."""
    return zlib.crc32(np.nan_to_num(u[:64], nan=np.inf).astype("<f8").tobytes())
