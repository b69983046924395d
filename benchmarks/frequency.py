"""Fits by frequency beside vector fitting and Welch's estimate, and their speed.

    python -m benchmarks.frequency [--records 20] [--data FOLDER] [structures] [bands] [measured] [welch] [speed]

FOLDER holds scikit-rf's Agilent_E5071B.s4p, impedance.py's impedance.csv and FdiTools' MultisineTypeA.mat.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import skrf
from scipy import io, signal
from skrf.vectorFitting import VectorFitting
from threadpoolctl import threadpool_limits

import gpsysid as gs
from benchmarks.yardstick import qr_baseline
from gpsysid.posterior.responses import FrequencyResponse


def structure(rng: np.random.Generator, real: bool = True) -> Callable[[np.ndarray], np.ndarray]:
    """The receptance of four modes from 8 to 92 Hz with 0.5 to 4 % damping; their shapes are `real` or complex."""
    omega = 2 * np.pi * (np.array([8, 30, 52, 74]) + rng.uniform(0, 18, 4))
    damping = np.exp(rng.uniform(np.log(0.005), np.log(0.04), 4))
    peaks, skew = rng.uniform(0.2, 1, 4) * rng.choice([-1, 1], 4), rng.normal(0, 0.5, 4) * (not real)

    def response(at: np.ndarray) -> np.ndarray:
        x = 1j * at[:, None] / omega
        return np.sum(2 * damping * peaks * (1 + skew * x) / (x**2 + 2 * damping * x + 1), axis=1)

    return response


def noisy(rng: np.random.Generator, truth: np.ndarray) -> np.ndarray:
    return truth + 0.03 * np.abs(truth).max() * (rng.normal(size=(len(truth), 2)) @ [1, 1j]) / np.sqrt(2)


def vector_fit(
    data: gs.FrequencyData, omega: np.ndarray, real: int | None = None, pairs: int = 0, **how: str
) -> np.ndarray:
    """scikit-rf's fit at `omega`, (points, outputs, inputs): with so many poles, or else its automatic one."""
    frequency = skrf.Frequency.from_f(data.omega / (2 * np.pi), unit="Hz")
    fit = VectorFitting(skrf.Network(frequency=frequency, s=data.response))
    if real is None:
        fit.auto_fit()
    else:
        fit.vector_fit(n_poles_real=real, n_poles_cmplx=pairs, **how)
    ports = range(len(data.inputs))
    return np.moveaxis([[fit.get_model_response(i, j, omega / (2 * np.pi)) for j in ports] for i in ports], -1, 0)


def error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(estimate.ravel() - truth.ravel()) / np.linalg.norm(truth))


def coverage(response: FrequencyResponse, truth: np.ndarray) -> float:
    lower, upper = response.interval()
    return float(np.mean([(part(lower) <= part(truth)) & (part(truth) <= part(upper)) for part in (np.real, np.imag)]))


def _structures(records: int, real: bool) -> Iterator[tuple[gs.FrequencyData, np.ndarray, FrequencyResponse]]:
    """The data, the truth and the fit."""
    omega = 2 * np.pi * np.linspace(1, 100, 600)
    for seed in range(records):
        rng = np.random.default_rng(100 + seed)
        truth = structure(rng, real)(omega)
        data = gs.FrequencyData(omega, noisy(rng, truth))
        yield data, truth, gs.fit(data, progress=False).frequency(omega)


def structures(records: int) -> None:
    print("| mode shapes | error / raw | / vector fitting, true order | / its automatic fit | coverage |")
    for real in (True, False):
        rows = []
        for data, truth, ours in _structures(records, real):
            peers = data.response, vector_fit(data, data.omega, 0, 4), vector_fit(data, data.omega)
            rows.append([*(error(ours.mean, truth) / error(one, truth) for one in peers), coverage(ours, truth)])
        cells = [f"{one:.2f}" for one in np.median(rows, axis=0)[:3]] + [f"{100 * np.mean(rows, axis=0)[3]:.1f} %"]
        print(f"| {'real' if real else 'complex'} | {' | '.join(cells)} |", flush=True)


def bands(records: int) -> None:
    """A fit has a dozen degrees of freedom, so its points miss their band together and coverage needs many records."""
    for real in (True, False):
        shares = [100 * coverage(ours, truth) for _, truth, ours in _structures(records, real)]
        doubt = np.std(shares) / np.sqrt(records)
        print(
            f"{'real' if real else 'complex'} mode shapes: {np.mean(shares):.1f} ± {doubt:.1f} % of {records} records"
        )


def _responses(folder: Path) -> Iterator[tuple[str, gs.FrequencyData]]:
    yield "battery", gs.read_frequency(folder / "impedance.csv", frequency=0, real=1, imag=2, frequency_unit="Hz")
    motor = io.loadmat(folder / "MultisineTypeA.mat")
    u, y, excited = (np.fft.rfft(motor[name].reshape(-1, 2500)).mean(axis=0) for name in ("iq_adx", "theta_mx", "ref"))
    bins = np.flatnonzero(np.abs(excited) > 0.01 * np.abs(excited).max())
    yield "motor", gs.FrequencyData(2 * np.pi * bins, y[bins] / u[bins])
    yield "four-port", gs.read_frequency(folder / "Agilent_E5071B.s4p")


def measured(folder: Path) -> None:
    """Each cell is the error's norm over the response's, and then the median error of a point over its size."""
    print(
        "| response | gpsysid | its coverage | CPU s | automatic vector fitting | the best of 14 orders, in hindsight |"
    )
    for name, data in _responses(folder):
        train, test, start = data[::2], data[1::2], time.process_time()
        score = gs.fit(train, progress=False).validate(test)
        seconds, fits = time.process_time() - start, []
        for pairs in (2, 4, 6, 10, 16, 24, 32):
            for spacing in ("lin", "log"):
                with suppress(np.linalg.LinAlgError):
                    fits.append(vector_fit(train, test.omega, 2, pairs, init_pole_spacing=spacing))
        each = score.response.mean, vector_fit(train, test.omega), min(fits, key=partial(error, truth=test.response))
        ours, *peers = (
            f"{100 * error(one, test.response):.3g} %, "
            f"{100 * np.median(np.abs(one.ravel() / test.response.ravel() - 1)):.2g} %"
            for one in each
        )
        print(
            f"| {name} | {ours} | {100 * np.mean(score.coverage):.0f} % | {seconds:.1f} | {' | '.join(peers)} |",
            flush=True,
        )


def welch(records: int) -> None:
    print("| samples | Welch's H1 error | by frequency / that | in time / that |")
    dt, band = 1 / 256, (0.0, np.inf)
    for length in (2048, 8192):
        rows = []
        for seed in range(records):
            rng = np.random.default_rng(200 + seed)
            pulse = np.fft.irfft(structure(rng)(2 * np.pi * np.fft.rfftfreq(1 << 15, dt)))[: 1 << 14]
            u = rng.normal(size=length + len(pulse))
            y = signal.fftconvolve(u, pulse, "valid")[1:]
            u, y = u[-length:], y + 0.3 * y.std() * rng.normal(size=length)
            truth, peers = np.fft.rfft(pulse), []
            for size in 2 ** np.arange(6, int(np.log2(length))):  # each is scored at its own frequencies
                estimate = signal.csd(u, y, nperseg=size)[1] / signal.welch(u, nperseg=size)[1]
                peers.append(error(estimate[1:], truth[:: len(pulse) // size][1:]))
            omega, data = 2 * np.pi * np.fft.rfftfreq(len(pulse), dt)[1::8], gs.Data(u, y, dt=dt)
            fits = gs.fit(data, band=band, progress=False), gs.fit(data, progress=False)
            rows.append([min(peers), *(error(one.frequency(omega).mean, truth[1::8]) / min(peers) for one in fits)])
        print(f"| {length} | {' | '.join(f'{one:.2f}' for one in np.median(rows, axis=0))} |", flush=True)


def speed() -> None:
    def seconds(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return time.process_time() - start

    rng = np.random.default_rng(0)
    u = rng.normal(size=1000)
    y = signal.lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + rng.normal(size=1000)
    baseline = min(seconds(partial(qr_baseline, u, y, 200)) for _ in range(3))
    print(f"| points | CPU s | / qr_baseline, which took {baseline:.3f} s |")
    for points in (1000, 4000, 16000):
        omega = 2 * np.pi * np.linspace(1, 100, points)
        each = [gs.FrequencyData(omega, noisy(rng, structure(np.random.default_rng(k))(omega))) for k in range(3)]
        took = float(np.median([seconds(partial(gs.fit, data, progress=False)) for data in each]))
        print(f"| {points} | {took:.2f} | {took / baseline:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["structures", "bands", "measured", "welch", "speed"])
    parser.add_argument("--records", type=int, default=20)
    parser.add_argument("--data", type=Path)
    given = parser.parse_args()
    parts = {
        "structures": lambda: structures(given.records),
        "bands": lambda: bands(5 * given.records),
        "measured": lambda: measured(given.data) if given.data else print("The measured responses need --data."),
        "welch": lambda: welch(max(given.records // 6, 1)),
        "speed": speed,
    }
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="skrf|benchmarks|__main__")
        for name in given.parts:
            parts[name]()


if __name__ == "__main__":
    main()
