"""`fit(data)` on measured plants: the measured bank, records that were left out of all tuning, and closed loops."""

import numpy as np
import pandas as pd
from scipy.io import loadmat

import gpsysid as gs
from benchmarks.measured_bank import BEST, DATA, columns, csv, records, score
from benchmarks.quiet import quiet_fit

#: What the default is set beside: a regularized ARX model with nothing else to choose.
PLAIN_ARX = {"model": "arx", "kernel": "dc", "lags": 30, "noise": "white", "initial": "discard", "share": "shape"}


def halves(u, y, **options):
    """Fitted on the first half: the second half's fit, the share of it inside the 95 % band, and the seconds taken."""
    half = len(y) // 2
    try:
        post, _, seconds = quiet_fit(gs.Data(u[:half], y[:half]), **options)
        simulated = post.simulate(u, noise=True)
    except gs.GpsysidError:
        return -np.inf, 0.0, np.nan
    lower, upper = simulated.interval()
    inside = ((lower <= y) & (y <= upper))[half:][np.isfinite(y[half:])]
    return score(simulated.mean, y), inside.mean(), seconds


def measured(unit):
    rows = {name: halves(*record) for name, record in records().items()}
    for name, (fit, inside, seconds) in rows.items():
        print(f"{name}: fit {fit:.1f} against {BEST[name]}; {inside:.0%} in the band; {seconds / unit:.0f} units")
    gaps = np.array([max(rows[name][0] - best, -30) for name, best in BEST.items()])
    _, inside, seconds = np.transpose(list(rows.values()))
    print(
        f"measured bank: mean gap {gaps.mean():.1f}, {np.sum(gaps < -10)} over 10 behind; {inside.mean():.0%} in the "
        f"band; time {np.median(seconds) / unit:.1f} units at the median and {seconds.max() / unit:.0f} at worst"
    )


def left_out_records():
    """name: (u, y), of plants or experiments that no choice in the default was judged on."""
    mirror = [np.load(DATA / "mirror" / f"{name}_100mV_train.npy")[:4096, :, 0, 0] for name in "uy"]
    return {
        **columns("heater", np.loadtxt(DATA / "tclab/mimo_data.txt", delimiter=",", skiprows=1), [1, 2], [4]),
        **columns("second tank test", csv("lab/cascaded_tanks.csv"), [1], [3]),
        **columns("swept link", np.loadtxt(DATA / "lab/swept1-0-10hz.txt"), [3], [4, 5]),
        **columns("mirror", np.hstack(mirror), [0, 1, 2], [3, 4, 5]),
    }


def left_out():
    for name, record in left_out_records().items():
        (fit, inside, _), plain = halves(*record), halves(*record, **PLAIN_ARX, delay=0, average=False)[0]
        print(f"left out, {name}: fit {fit:.1f}, with {inside:.0%} in the band; plain ARX {plain:.1f}", flush=True)


def loop_records():
    """name: (training record, what came before the test, the test)."""
    emps = [loadmat(DATA / "emps" / f"{name}.mat") for name in ("DATA_EMPS", "DATA_EMPS_PULSES")]
    emps = [gs.Data(one["vir"], 1000 * one["qm"], dt=1e-3) for one in emps]
    files = ("sinal2_degraus_malha_fechada.csv", "sinal4_multiseno_malha_fechada.csv")
    # Outside these rows the propeller rests on its stop.
    steps, sines = (pd.read_csv(DATA / "loops" / file)[1500:9000] for file in files)
    steps, sines = (gs.Data(one.Controle_u, one.Saida_y, dt=0.01) for one in (steps, sines))
    bench = loadmat(DATA / "frf/MultisineTypeA.mat", variable_names=["iq_adx", "theta_mx"])
    bench = gs.Data(bench["iq_adx"], bench["theta_mx"], dt=1 / 2500)
    return {
        "EMPS": (emps[0], *emps[1].split(20)),
        "propeller, steps to multisine": (steps, *sines.split(20)),
        "propeller, multisine to steps": (sines, *steps.split(20)),
        "motor bench": (bench[5000:15000], bench[5000:15000], bench[15000:17500]),
    }


def loops():
    for name, (train, past, test) in loop_records().items():
        figures = []
        for options in ({}, PLAIN_ARX | {"delay": 1, "average": False}):
            try:
                post, _, seconds = quiet_fit(train, **options)
                errors = post.simulate(test, past=past).mean - test.y[:, 0]
                rms = np.sqrt(np.mean(errors**2))
                figures.append(f"rms error {rms:.3g}, fit {100 * (1 - rms / test.y.std()):.1f}, {seconds:.1f} s")
            except gs.UnstableError:
                figures.append("diverges")
        print(f"{name}: {figures[0]}; plain ARX {figures[1]}", flush=True)
