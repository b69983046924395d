import json

import numpy as np
import pandas as pd
import pytest

HERTZ = np.linspace(1, 20, 120)
TRUTH = 1 / (1 - (HERTZ / 8) ** 2 + 0.1j * HERTZ / 8)


@pytest.fixture(autouse=True)
def bode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    measured = TRUTH + 0.02 * np.random.default_rng(0).normal(size=(120, 2)) @ [1, 1j]
    columns = {"Frequency": HERTZ, "Gain (dB)": 20 * np.log10(abs(measured)), "Phase (deg)": np.angle(measured, True)}
    pd.DataFrame(columns).to_csv("bode.csv", index=False)


def test_a_bode_table_gives_its_mode_a_score_and_a_table(run):
    found = json.loads(run("frequency bode.csv --frequency-unit Hz --check --csv fit.csv --json").stdout)
    assert [one["frequency"] for one in found["modes"]] == pytest.approx([8], rel=1e-3)
    assert found["validation"]["fit"] > 98
    table = pd.read_csv("fit.csv")
    np.testing.assert_allclose(table["mean_real"] + 1j * table["mean_imag"], TRUTH, atol=0.05)


def test_a_missing_unit_is_asked_for_by_its_option(refused):
    assert "Give --frequency-unit as" in refused("frequency bode.csv")


def test_a_saved_model_is_refused_by_the_commands_that_read_logs(run, refused):
    run("frequency bode.csv --frequency-unit Hz --save model.npz")
    assert "fitted by frequency" in refused("validate model.npz bode.csv")
