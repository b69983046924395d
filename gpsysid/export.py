"""State-space models from plain arrays, and the exchange with python-control and SciPy."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg

from gpsysid.arguments import whole_number
from gpsysid.errors import OptionError
from gpsysid.limits import check_values

#: The default order of the Padé approximation of a dead time L. Its phase is right to a degree up to ω = 7 / L.
PADE = 6


@dataclass(frozen=True, eq=False)
class Reduction:
    """What a reduced model lost. Errors are relative, and those of the worst output.

    Attributes:
        order: States that carry the dynamics.
        delay_states: Further states that carry dead time.
        dead_time: The time that they stand for, (inputs,).
        impulse_error: ‖g − g_reduced‖₂ / ‖g‖₂.
        peak_error: The largest error over frequency, over the largest magnitude.
        gain: The reduced model's steady-state gain, or slope where it integrates, (outputs, inputs).
        exact_gain: The exact model's.
        within_uncertainty: Whether the error lies inside the frequency response's 95 % band at every frequency.
        hankel_values: The leading Hankel singular values over the first; a drop marks a good order.
    """

    order: int
    delay_states: int
    dead_time: np.ndarray
    impulse_error: float
    peak_error: float
    gain: np.ndarray
    exact_gain: np.ndarray
    within_uncertainty: bool
    hankel_values: np.ndarray

    def __repr__(self) -> str:
        delay = f" plus {self.delay_states} for dead time" if self.delay_states else ""
        before, after = (", ".join(f"{value:.4g}" for value in gain.flat) for gain in (self.exact_gain, self.gain))
        return (
            f"Reduced to order {self.order}{delay}. The impulse response is off by {100 * self.impulse_error:.3g} %, "
            f"and the frequency response by at most {100 * self.peak_error:.3g} % of its peak: "
            f"{'within' if self.within_uncertainty else 'more than'} the posterior's uncertainty. "
            f"The gain goes from {before} to {after}."
        )


@dataclass(frozen=True, eq=False)
class Realization:
    """x(t + 1) = a·x(t) + b·u(t), y(t) = c·x(t) + d·u(t); in continuous time the left side is dx/dt."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray
    reduction: Reduction | None = None

    def impulse(self, length: int) -> np.ndarray:
        """The coefficients from lag 0, (length, outputs, inputs)."""
        states, power = self.b[None], self.a
        while len(states) < length - 1:
            states, power = np.concatenate([states, power @ states]), power @ power
        return np.concatenate([self.d[None], self.c @ states])[:length]

    def gain(self) -> np.ndarray:
        """The steady-state gain, (outputs, inputs)."""
        return self.d + self.c @ np.linalg.solve(np.eye(len(self.a)) - self.a, self.b)

    def after(self, first: Realization) -> Realization:
        """This system, driven by the outputs of `first`. Its own states come first."""
        a = np.block([[self.a, self.b @ first.c], [np.zeros((len(first.a), len(self.a))), first.a]])
        b, c = np.vstack([self.b @ first.d, first.b]), np.hstack([self.c, self.d @ first.c])
        return Realization(a, b, c, self.d @ first.d)

    def unsampled(self, dt: float) -> Realization:
        """The continuous-time system that gives this one under a held input. No pole may be real and below 0."""
        order, inputs = self.b.shape
        whole = np.block([[self.a, self.b], [np.zeros((inputs, order)), np.eye(inputs)]])
        with warnings.catch_warnings():  # SciPy warns of an error of 1e-13
            warnings.filterwarnings("ignore", "logm result may be inaccurate")
            rates = linalg.logm(whole).real[:order] / dt
        return Realization(rates[:, :order], rates[:, order:], self.c, self.d)


def _side_by_side(systems: Sequence[Realization]) -> Realization:
    return Realization(*(linalg.block_diag(*(getattr(one, name) for one in systems)) for name in "abcd"))


def _chain(count: int, pole: float) -> Realization:
    """1 / (z − pole) to the power `count`."""
    a = np.eye(count, k=-1) + pole * np.eye(count)
    return Realization(a, np.eye(count, 1), np.eye(1, count, count - 1), np.eye(1) * (count == 0))


def delay_lines(delays: Sequence[int]) -> Realization:
    """Each signal later by its number of samples."""
    check_values(sum(delays) ** 2, "the delay, or pass keep_delay=False")
    return _side_by_side([_chain(delay, 0.0) for delay in delays])


def accumulators(counts: Sequence[int], *, delayed: bool) -> Realization:
    """Each signal through 1 / (1 − q⁻¹), its number of times. If none is 0, they can be `delayed` a sample for free."""
    systems = []
    for count in counts:
        chain = _chain(count, 1.0)
        advance = np.linalg.matrix_power(chain.a, count - delayed)
        systems.append(Realization(chain.a, chain.b, chain.c @ advance, np.eye(1) * (not delayed)))
    return _side_by_side(systems)


def pade_polynomials(dead_time: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The numerator and denominator of Padé's approximation of e^(−dead_time·s), in falling powers, ending in 1."""
    import control

    if not whole_number(order, "pade", 0, 20):
        return np.ones(1), np.ones(1)
    if dead_time < 0:
        raise OptionError(f"The dead time is {dead_time:.4g}, so the model is not causal. Pass pade=0 to leave it out.")
    top, bottom = map(np.array, control.pade(dead_time, order))
    return top / bottom[-1], bottom / bottom[-1]


def pade_lines(dead_times: Sequence[float], order: int) -> Realization:
    """Each signal later by its dead time, by Padé's approximation, in continuous time."""
    from scipy.signal import tf2ss

    # Realised for a dead time of 1 and then scaled, its matrices are of one size in any time unit.
    a, b, c, d = tf2ss(*pade_polynomials(1.0, order))
    a, (scale, _) = linalg.matrix_balance(a, permute=False, separate=True)
    b, c, none = b / scale[:, None], c * scale, _chain(0, 0.0)
    return _side_by_side([Realization(a / time, b / time, c, d) if time and order else none for time in dead_times])


def realize(a: np.ndarray, b: np.ndarray) -> Realization:
    """The observer form of A(q)y = B(q)u; a is (order + 1, outputs, outputs) and b (lags from 0, outputs, inputs)."""
    lags, (outputs, inputs) = max(len(a), len(b), 2), b.shape[1:]
    size = (lags - 1) * outputs
    check_values(size**2, "the lags")
    a, b = (np.pad(p, ((0, lags - len(p)), (0, 0), (0, 0))) for p in (a, b))
    transition = np.eye(size, k=outputs)
    transition[:, :outputs] = -a[1:].reshape(size, outputs)
    return Realization(transition, (b[1:] - a[1:] @ b[0]).reshape(size, inputs), np.eye(outputs, size), b[0])


def control_labels(inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, list[str]]:
    """The signals' names as python-control's keywords. It forbids a dot in a name, so that becomes an underscore."""
    names = [*inputs, *outputs]
    for k, name in enumerate(names):
        if "." in name:
            name = name.replace(".", "_")
            while name in names:
                name += "_"
            names[k] = name
    return {"inputs": names[: len(inputs)], "outputs": names[len(inputs) :]}


def to_control(system: Realization, dt: float, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """A `control.StateSpace`; in continuous time if `dt` is 0."""
    import control

    labels = control_labels(inputs, outputs)
    result = control.StateSpace(system.a, system.b, system.c, system.d, dt, remove_useless_states=False, **labels)
    result.reduction = system.reduction
    return result


def to_scipy(system: Realization, dt: float, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """A `scipy.signal.StateSpace`. SciPy has no signal names, so they ride along as python-control's attributes."""
    from scipy import signal

    result = signal.StateSpace(system.a, system.b, system.c, system.d, **({"dt": dt} if dt else {}))
    result.input_labels, result.output_labels, result.reduction = list(inputs), list(outputs), system.reduction
    return result


def controller_polynomials(controller: Any, dt: float, *, continuous: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A controller's numerator and monic denominator at the sampling time `dt`, equally long, in powers of q⁻¹.

    With `continuous` the plant is in continuous time, and so must the controller be.
    """
    try:
        numerator, denominator, own_dt = _transfer_function(controller, 0.0 if continuous else dt)
        numerator, denominator = (np.trim_zeros(np.ravel(p).astype(float), "f") for p in (numerator, denominator))
        if not (numerator.size and denominator.size and np.isfinite(np.r_[numerator, denominator]).all()):
            raise ValueError("its coefficients must be finite and not all zero")
    except (TypeError, ValueError, AttributeError) as error:
        raise OptionError(
            "controller must be a number, (numerator, denominator), or a python-control or SciPy system "
            f"with one input and output: {error}."
        ) from None
    if own_dt == 0:
        numerator, denominator = (
            _tustin(p, max(len(numerator), len(denominator)), dt) for p in (numerator, denominator)
        )
    elif continuous:
        raise OptionError(f"The controller has dt = {own_dt:g}, but the model is in continuous time. Give it C(s).")
    elif not math.isclose(own_dt, dt, rel_tol=1e-3):
        raise OptionError(f"The controller has dt = {own_dt:g}, but the model has dt = {dt:g}. Give it the model's.")
    if len(numerator) > len(denominator) or not denominator[0]:
        raise OptionError("The controller is not causal: give it a denominator of at least its numerator's degree.")
    return np.pad(numerator, (len(denominator) - len(numerator), 0)) / denominator[0], denominator / denominator[0]


def _transfer_function(controller: Any, dt: float) -> tuple[Any, Any, float]:
    """Numerator, denominator and sampling time, which is 0 in continuous time."""
    if isinstance(controller, Real):
        return [controller], [1.0], dt
    if isinstance(controller, tuple | list):
        numerator, denominator = controller
        return numerator, denominator, dt
    if hasattr(controller, "ninputs"):  # python-control, where dt=None leaves the time base open
        import control

        if not controller.issiso():
            raise ValueError("it has several")
        function = control.tf(controller)
        return function.num[0][0], function.den[0][0], dt if function.dt is None or function.dt is True else function.dt
    if (controller.inputs, controller.outputs) != (1, 1):
        raise ValueError("it has several")
    function = controller.to_tf()  # SciPy, where dt=None is continuous time
    return function.num, function.den, dt if function.dt is True else function.dt or 0.0


def _tustin(p: np.ndarray, length: int, dt: float) -> np.ndarray:
    """(z + 1)^(length − 1) · p(s) at s = 2(z − 1) / (dt·(z + 1)). SciPy's `bilinear` drops small leading terms."""
    terms = [c * (2 / dt) ** k * np.poly([1.0] * k + [-1.0] * (length - 1 - k)) for k, c in enumerate(p[::-1])]
    return np.atleast_1d(np.sum(terms, axis=0))
