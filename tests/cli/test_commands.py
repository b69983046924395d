import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpsysid.cli import fit as fit_command
from gpsysid.cli.messages import in_shell_words
from gpsysid.fitting.fit import fit
from gpsysid.inference.options import DEFAULTS
from gpsysid.loading.load import load
from gpsysid.reading.read import read

COLUMNS = "-i u1 -o y1 -t time"
QUICK = "--model fir --kernel tc --lags 6 --delay 1 --noise white --initial zero --no-average"


def gain(result, output="y1", source="u1"):
    return json.loads(result.stdout)["equations"][output]["gain"][source]["mean"]


def test_fit_is_the_librarys_fit_and_writes_its_results(log, run):
    result = run(
        f"fit log.csv {COLUMNS} {QUICK} --hyperparameters decay=0.5 --holdout 0.25 --save m --csv r.csv --json"
    )
    train, test = read("log.csv", inputs="u1", outputs="y1", time="Time").split(90)
    options = {"model": "fir", "kernel": "tc", "lags": 6, "delay": 1, "noise": "white", "initial": "zero"}
    post = fit(train, **options, average=False, hyperparameters={"decay": 0.5})
    values = json.loads(result.stdout)
    assert values["equations"] == post.to_dict()["equations"] == load("m").to_dict()["equations"]
    assert values["validation"][0]["outputs"]["y1"]["fit"] == post.validate(test, past=train).fit
    assert gain(result) == pytest.approx(1.75, abs=0.1)
    table = pd.read_csv("r.csv").groupby("response")
    np.testing.assert_allclose(table.get_group("step")["upper"], post.step().interval()[1])
    np.testing.assert_allclose(table.get_group("impulse")["time"], post.impulse().time)
    np.testing.assert_allclose(table.get_group("phase")["mean"], post.frequency().phase.mean)


def test_every_option_of_fit_but_arrays_can_be_typed():
    assert set(DEFAULTS) - {parameter.name for parameter in fit_command.params} == {"basis"}


def test_several_logs_lists_and_sheets(log, run):
    log = log.assign(**{"Flow, in": np.cos(np.arange(120) ** 2)})
    with pd.ExcelWriter("log.xlsx") as book:
        log.to_excel(book, sheet_name="a")
        log[:50].to_excel(book, sheet_name="b")
    options = "--sheet b -o y1 --dt 2 --model arx --lags 2,3 --delay 1,0 --kernel tc,di --initial zero"
    options += " --no-average --offset no"
    for inputs in ("-i u1 -i 'Flow, in'", "-i u1,4"):
        values = json.loads(run(f"fit log.xlsx log.xlsx {inputs} {options} --json").stdout)
        assert (values["inputs"], values["samples"], values["dt"]) == (["u1", "Flow, in"], [50, 50], 2)
        assert values["equations"]["y1"]["choices"]["model"].startswith("ARX")
        assert values["equations"]["y1"]["offset"] == 0


def test_sample_shows_its_warning_and_notes_once(log, run):
    log.assign(y1=log.y1.mask(log.index == 7)).to_csv("log.csv")
    result = run(
        f"sample log.csv {COLUMNS} {QUICK} --chains 1 --draws 10 --warmup 10 --seed 1 --save m --report r.html"
    )
    assert result.output.count("Raise draws.") == 1 and result.output.count("1 of 120 samples are missing") == 1
    assert "SamplerWarning" not in result.output and "gain from u1" in result.stdout
    assert load("m").trace.values.shape[:2] == (1, 10)
    assert "R-hat" in Path("r.html").read_text("utf-8")
    assert "Raise draws." in run("validate m log.csv").stderr


def test_validate_and_simulate_use_the_models_names(log, run):
    expected = 3 + np.convolve(log.u1, [0, 1, 0.5, 0.25])[:120]
    scored = json.loads(run("validate true.npz log.csv -t time --json --csv v.csv").stdout)["validation"][0]
    assert scored["outputs"]["y1"]["rmse"] == pytest.approx(np.sqrt(np.mean((log.y1 - expected) ** 2)))
    np.testing.assert_allclose(pd.read_csv("v.csv")[["time", "mean", "measured"]].T, [log.Time, expected, log.y1])
    assert "3-step prediction on 60 samples" in run("validate true.npz log.csv --horizon 3 --holdout 0.5").stdout

    log[["u1"]][:60].to_csv("early.csv", index=False)
    log[["u1"]][60:].to_csv("late.csv", index=False)
    table = pd.read_csv(io.StringIO(run("simulate true.npz late.csv --past early.csv").stdout))
    np.testing.assert_allclose(table[["time", "mean"]].T, [np.arange(60) / 2, expected[60:]])
    values = json.loads(run("simulate true.npz log.csv -t 0 --past steady --noise --json").stdout)
    assert values["time"][0] == 100 and min(values["outputs"]["y1"]["std"]) > 0.1
    assert values["outputs"]["y1"]["mean"][0] == pytest.approx(3 + 1.75 * log.u1[0])


def test_irregular_logs_are_pointed_to_continuous_time_and_fitted_there(log, run, refused):
    rng = np.random.default_rng(0)
    t = np.r_[0, np.sort(rng.uniform(0, 12, 59))]
    u = 1.0 * ((t > 0) & (t < 6))
    on, off = t[1], t[t >= 6][0]
    y = 2 * (np.exp(-np.maximum(t - off, 0)) - np.exp(-np.maximum(t - on, 0))) + 0.02 * rng.normal(size=60)
    pd.DataFrame({"time": t + 1000, "u1": u, "y1": y}).to_csv("uneven.csv")
    message = refused(f"fit uneven.csv {COLUMNS}")
    assert "--continuous" in message and "read_log" not in message
    options = "--continuous --delay 0 --noise white --offset no --no-average --tolerance 1 --holdout 0.2"
    result = run(f"fit uneven.csv {COLUMNS} {options} --save m --report r.html --csv r.csv --json")
    assert gain(result) == pytest.approx(2, abs=0.1)
    assert json.loads(run("validate m uneven.csv -t time --json").stdout)["validation"][0]["outputs"]["y1"]["fit"] > 90
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(run("simulate m uneven.csv -t time").stdout))["mean"], y, atol=0.1
    )
    assert "--time" in refused("simulate m uneven.csv")


def test_a_response_to_an_impulse_needs_no_input_column(log, run):
    t = np.geomspace(0.1, 8, 20)
    y = 3 * np.exp(-t) + 0.01 * np.random.default_rng(0).normal(size=20)
    pd.DataFrame({"time": t, "y1": y}).to_csv("dose.csv")
    options = (
        "--continuous --impulse --delay 0 --noise white --offset no --tolerance 1 --chains 1 --draws 10 --warmup 20"
    )
    result = run(f"sample dose.csv -o y1 -t time {options} --seed 0 --save m --json")
    assert gain(result, source="u") == pytest.approx(3, abs=0.2)
    table = pd.read_csv(io.StringIO(run("simulate m dose.csv -t time --impulse").stdout))
    np.testing.assert_allclose(table["mean"], 3 * np.exp(-t), atol=0.05)


@pytest.mark.parametrize("before", [0, 5])
def test_continuous_time_finds_whether_the_plant_was_running(log, run, before):
    rng = np.random.default_rng(1)
    t = np.r_[0, np.sort(rng.uniform(0, 12, 49))]
    y = 7 + 2 * (5 + (before - 5) * np.exp(-t)) + 2 * (1 - np.exp(-np.maximum(t - t[25], 0)))
    pd.DataFrame({"time": t, "u1": 5 + (t >= t[25]), "y1": y + 0.02 * rng.normal(size=50)}).to_csv("uneven.csv")
    result = run(f"fit uneven.csv {COLUMNS} --continuous --delay 0 --noise white --no-average --tolerance 1 --json")
    assert gain(result) == pytest.approx(2, abs=0.1)
    assert ("steady" in json.loads(result.stdout)["equations"]["y1"]["choices"]["initial"]) == bool(before)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit log.csv", "Its columns are 0: 'Time'"),
        ("fit absent.csv -i u -o y", "does not exist"),
        ("fit log.csv -i u1 -o Temp", "no column 'Temp'"),
        (f"fit log.csv {COLUMNS} --dt 3", "only one of --time and --dt"),
        (f"fit log.csv {COLUMNS} --kernel tcc", "--kernel tcc is not valid. Did you mean 'tc'?"),
        (f"fit log.csv {COLUMNS} --model arx --noise ar", "--model arx"),
        (f"fit log.csv {COLUMNS} --lags many", "lags must be"),
        (f"fit log.csv {COLUMNS} --lags 1000000", "the limit is"),
        (f"fit log.csv {COLUMNS} --holdout 30", "between 0 and 1"),
        (f"fit log.csv {COLUMNS} --holdout 0.999", "both sides"),
        (f"fit log.csv {COLUMNS} --hyperparameters decay", "a name and a number"),
        (f"fit log.csv {COLUMNS} --hold linear", "with --continuous"),
        (f"fit log.csv {COLUMNS} --continuous --lags 3", "without --continuous"),
        (f"sample log.csv {COLUMNS} --chains 0", "chains must be"),
        ("validate log.csv true.npz", "not a saved gpsysid model"),
        ("validate true.npz log.csv --dt 2", "the model has dt = 0.5"),
        ("validate true.npz log.csv -i y1 -o u1", "swapped"),
        ("simulate true.npz log.csv -i u1 -i Time", "the model has inputs"),
    ],
)
def test_a_users_error_is_one_message(log, refused, line, words):
    assert words in refused(line)


def test_advice_is_in_the_shells_words_and_results_are_left_alone():
    assert in_shell_words('Use target_accept=0.95, or model="arx".') == "Use --target-accept 0.95, or --model arx."
    assert in_shell_words("noise_variance = 0.1, column 'delay=3'") == "noise_variance = 0.1, column 'delay=3'"


def test_help_validate_and_simulate_need_no_torch(log):
    code = """
import sys
from gpsysid.cli import main
for line in ("--help", "fit --help", "sample --help"):
    main(line.split(), standalone_mode=False)
assert "numpy" not in sys.modules
for line in ("validate true.npz log.csv", "simulate true.npz log.csv"):
    main(line.split(), standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert b"simulate" in subprocess.check_output([sys.executable, "-m", "gpsysid", "--help"])


def test_demo_says_that_it_is_simulated_and_finds_the_truth(log, run):
    result = run("demo --json")
    values = json.loads(result.stdout)
    found = values["equations"]["Position"]["gain"]["Drive"]
    assert values["simulated"] and abs(found["mean"] - values["true_gain"]) < 3 * found["std"] < 0.5
    assert Path("demo-impulse.png").read_bytes().startswith(b"\x89PNG")


def test_a_measured_step_test_needs_only_its_columns(public_data, run):
    path = public_data / "lab" / "Step_Test_Data.csv"
    frame = pd.read_csv(path)
    rise = (frame.T1[-50:].mean() - frame.T1[0]) / frame.Q1.iloc[-1]
    assert gain(run(f"fit '{path}' -i Q1 -o T1 -t Time --json"), "T1", "Q1") == pytest.approx(rise, rel=0.1)


def test_known_facts_and_regressors_reach_the_fit_and_the_saved_model(log, run, refused):
    log["wind"] = np.random.default_rng(1).normal(size=len(log))
    log.assign(y1=log.y1 + 0.8 * log.wind).to_csv("windy.csv", index=False)
    known = "--known monotone --known 'u1->y1: gain=1.76.., dead-time=0'"
    run(f"fit windy.csv {COLUMNS} {QUICK} --regressors wind {known} --save m")
    post = load("m")
    assert post.gain().draws.min() >= 1.76 and post.draw(50, seed=0).min() >= 0
    assert post.regressors.mean == pytest.approx(0.8, abs=0.03)
    assert json.loads(run("validate m windy.csv -t time --json").stdout)["validation"][0]["outputs"]["y1"]["fit"] > 90
    assert "none of gain=" in refused(f"fit log.csv {COLUMNS} --known positive")
    assert "--known names 'u2'" in refused(f"fit log.csv {COLUMNS} --known u2:absent")
