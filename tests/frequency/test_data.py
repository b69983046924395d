import pickle

import control
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import gpsysid as gs

OMEGA = np.geomspace(0.1, 30, 20)
G = 2 / (1 + 1j * OMEGA) ** 2
HERTZ = OMEGA / (2 * np.pi)


def same(data, omega=OMEGA, response=G):
    np.testing.assert_allclose(data.omega, omega)
    np.testing.assert_allclose(data.response.reshape(response.shape), response)


def test_points_are_sorted_with_their_noise_and_negative_ones_are_conjugated():
    order, sign = np.random.default_rng(0).permutation(20), np.resize([1, -1], 20)
    data = gs.FrequencyData((sign * OMEGA)[order], np.where(sign < 0, G.conj(), G)[order], std=HERTZ[order])
    same(data)
    np.testing.assert_allclose(data.std[:, 0, 0], HERTZ)


def test_a_mirrored_or_copied_point_counts_once_and_a_new_measurement_again():
    same(gs.FrequencyData(np.r_[OMEGA, OMEGA], np.r_[G, G]))
    same(gs.FrequencyData(np.r_[-OMEGA, OMEGA], np.r_[G.conj(), G]))
    assert len(gs.FrequencyData(np.r_[OMEGA, OMEGA], np.r_[G, 1.01 * G])) == 40


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"omega": np.r_[np.nan, OMEGA[1:]]}, "nan at point 0"),
        ({"omega": 1j * OMEGA}, "real numbers"),
        ({"dt": 0.2}, "Nyquist"),
        ({"response": G[1:]}, "shape"),
        ({"response": np.abs(G)}, "imaginary"),
        ({"response": np.r_[np.inf, G[1:]]}, "infinite"),
        ({"std": 0.0}, "positive"),
        ({"std": np.ones(3)}, "shape"),
        ({"inputs": "y"}, "twice"),
    ],
)
def test_bad_data_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(gs.DataError, match=cause):
        gs.FrequencyData(**({"omega": OMEGA, "response": G} | arguments))


def test_responses_of_python_control_and_scipy_are_taken():
    system = control.ss([[0.5]], [[1, 2]], [[1], [3], [4]], 0, 0.1)
    data = gs.FrequencyData.from_system(control.frequency_response(system, OMEGA))
    same(data, response=np.outer([1, 3, 4], [1, 2]) / (np.exp(0.1j * OMEGA) - 0.5)[:, None, None])
    assert data.dt == 0.1
    same(gs.FrequencyData.from_system(signal.freqresp(([2], [1, 2, 1]), OMEGA)))
    same(gs.FrequencyData.from_system(signal.freqz([0, 1], 1, 0.1 * OMEGA), dt=0.1), response=np.exp(-0.1j * OMEGA))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"Frequency (Hz)": HERTZ, "Gain (dB)": 20 * np.log10(abs(G)), "Phase (°)": np.angle(G, deg=True)}, {}),
        ({"omega [rad/s]": OMEGA, "mag": abs(G), "phase_rad": np.angle(G)}, {"magnitude_unit": "linear"}),
        ({"freq/mHz": 1e3 * HERTZ, "Re(Z)/Ohm": G.real, "-Im(Z)/Ohm": -G.imag}, {}),
        (
            {"a": HERTZ / 1e6, "b": G.real, "c": G.imag},
            {"frequency": 0, "real": "b", "imag": 2, "frequency_unit": "MHz"},
        ),
    ],
)
def test_a_table_is_read_in_its_stated_units(tmp_path, columns, options):
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "response.csv", sep=";", decimal=",", index=False)
    same(gs.read_frequency(tmp_path / "response.csv", **options))
    same(gs.FrequencyData.from_frame(frame, **options))


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        (["f", "mag dB", "phase deg"], {}, "frequency_unit="),
        (["f Hz", "mag", "phase deg"], {}, "magnitude_unit="),
        (["f Hz", "mag dB", "phase"], {}, "phase_unit="),
        (["f MHZ", "mag dB", "phase deg"], {}, "frequency_unit="),
        (["f Hz", "mag dB", "phase deg"], {"frequency_unit": "rad/s"}, "contradicts"),
        (["f Hz", "mag", "phase deg"], {"magnitude_unit": "linear"}, "negative"),
        (["f Hz", "a", "b"], {}, "name the magnitude column"),
    ],
)
def test_a_unit_is_never_guessed(names, options, cause):
    frame = pd.DataFrame(np.column_stack([HERTZ, np.log10(abs(G)), np.angle(G)]), columns=names)
    with pytest.raises(gs.GpsysidError, match=cause):
        gs.FrequencyData.from_frame(frame, **options)


def test_a_touchstone_file_keeps_its_ports_apart_and_is_never_unpickled(tmp_path):
    skrf = pytest.importorskip("skrf")
    path = tmp_path / "filter.s2p"
    path.write_text("# MHz S MA R 50\n1 0.1 0 0.2 90 0.3 180 0.4 -90\n2 0.1 0 0.2 90 0.3 180 0.4 -90\n")
    data = gs.read_frequency(path)
    same(data, 2e6 * np.pi * np.array([1, 2]), np.array([[[0.1, -0.3], [0.2j, -0.4j]]] * 2))
    path.write_bytes(pickle.dumps(skrf.Network(f=HERTZ, s=G, f_unit="Hz")))
    with pytest.raises(gs.DataError, match="Touchstone"):
        gs.read_frequency(path)
