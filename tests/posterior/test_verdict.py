import re
from dataclasses import replace

import numpy as np
from posterior.hand_built import integrating, measured_steps, step_of

from gpsysid.estimate import Finding
from gpsysid.posterior.posterior import Posterior

STEPS = np.transpose([[step_of([2], [5, 1], 3.0, 100), step_of([-1], [4, 1], 1.5, 100)]] * 2, (2, 0, 1))
MODEL = replace(measured_steps(STEPS, noise=1e-5), inputs=("Flow", "Flow 2"), outputs=("Level", "Temp (°C)"))


def test_the_summary_leads_with_the_held_out_fit_and_then_the_matrix():
    fits = [replace(one, held_out_fit=fit) for one, fit in zip(MODEL.equations, (91.0, 1.0), strict=True)]
    post = Posterior(replace(MODEL, equations=tuple(fits)))
    good, poor = post.to_dict()["verdict"]
    assert "91 %, which is good" in good and "Do not trust its simulations" in poor
    _, verdict, matrix, *_ = post.summary().split("\n\n")
    assert verdict.startswith("Verdict\n  Level:")
    rows = [re.split(r"\s{2,}", line.strip()) for line in matrix.splitlines()]
    assert rows[0] == ["Level", "Temp (°C)"] and rows[4][0] == "gain from Flow 2" and "*" not in matrix
    assert rows[5:7] == [["dead time", "1.5", "1.5"], ["time constant", "4", "4"]]


def test_a_warning_marks_the_gains_of_the_signals_that_it_names():
    findings = (
        Finding("UnstableWarning", "The response of Temp (°C) to Flow 2 does not die away."),
        Finding("ExcitationWarning", "Only a few frequencies are excited by Flow."),
        Finding("SlowSamplingWarning", "The response of Level is over within a sample."),
    )
    post = Posterior(replace(MODEL, findings=findings))
    summary = post.to_dict()
    assert [list(part["doubts"]) for part in summary["equations"].values()] == [["Flow"], ["Flow", "Flow 2"]]
    assert "not scored on held-out data" in summary["verdict"][0]
    assert summary["verdict"][-1].startswith("Do not trust the gain from Flow 2 to Temp (°C): the record")
    assert [line.count("*") for line in post.summary().splitlines() if line.startswith("  gain from")] == [2, 1]


def test_an_integrator_shows_its_slope_and_a_gain_near_zero_is_marked():
    assert "slope from Flow" in Posterior(integrating(MODEL)).summary()
    passing = Posterior(measured_steps(step_of([3, 0], [6, 5, 1])))
    assert passing.to_dict()["equations"]["y1"]["doubts"] == {"u1": ["it cannot be told from zero"]}
