"""The default on records as plants are really run and logged: right, or with a band that holds the truth."""

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.signal import lfilter

import gpsysid as gs
from benchmarks import accuracy
from benchmarks import field_bank as field
from benchmarks.quiet import quiet_fit

PLANT = field.lag(2, 10, 3)
STEP = field.steps([PLANT], 80)


def open_test(seed, noise=0.05):
    rng = default_rng(seed)
    u = field.moves(rng, 600, 5, 40)
    return u, lfilter(*PLANT, u) + noise * rng.standard_normal(600)


def routine(seed, outside=1.0):
    rng = default_rng(seed)
    disturbance = field.wander(rng, 1500, 0.97, 0.3) + 0.05 * rng.standard_normal(1500)
    setpoint = outside * field.moves(rng, 1500, 50, 150)
    return *field.loop(PLANT, field.pi(0.4, 10), setpoint, disturbance), setpoint


def judged(data, step=STEP, **options):
    """The posterior, its warnings and the error of its step response, which must not be confidently wrong."""
    post, warned, _ = quiet_fit(data, **options)
    error, _, wrong = field.judge(post.step(len(step)), step)
    assert not wrong
    return post, warned, error


@pytest.mark.parametrize(
    "situation",
    [field.pi_loop, field.dithered_loop, field.level, field.level_loop, field.servo, field.held_samples,
     field.late_path, field.oversampled, field.ringing],
    ids=lambda one: one.__name__,
)  # fmt: skip
def test_a_situation_that_settles_the_answer(situation):
    u, y, step = situation(default_rng(700))
    # The limits are on the median of many records.
    assert judged(gs.Data(u, y), step)[2] < 2 * field.SITUATIONS[situation]


def test_a_slow_disturbance_is_not_taken_for_a_slow_plant():
    u, y, step = field.drift(default_rng(700))
    assert judged(gs.Data(u, y), step)[2] < 0.1


def test_a_proportional_controller_is_not_taken_for_the_plant():
    u, y, step = field.p_loop(default_rng(700))
    post, warned, _ = judged(gs.Data(u, y), step)
    assert "FeedbackWarning" in warned
    assert post.gain().mean > 0.5


def test_a_logged_setpoint_declares_the_loop():
    u, y, setpoint = routine(0)
    post, _, error = judged(gs.Data(u, y, setpoint=setpoint))
    assert error < 0.15
    assert post.impulse().mean[0] == 0


def test_a_loop_with_no_outside_signal_gets_a_wide_band():
    post, warned, _ = judged(gs.Data(*routine(0, outside=0)[:2]))
    assert "FeedbackWarning" in warned
    assert "setpoint" in " ".join(map(str, post.warnings))
    lower, upper = post.gain().interval()
    assert lower < 2 < upper


@pytest.mark.parametrize("b", [[-0.5, 0.9], [0.5, -0.1]])
def test_feedthrough_in_an_open_loop_survives(b):
    rng = default_rng(1)
    u = lfilter([1], [1, -0.8], rng.standard_normal(1000))
    post, warned, _ = quiet_fit(gs.Data(u, lfilter(b, [1, -0.8], u) + 0.3 * rng.standard_normal(1000)))
    assert post.impulse().mean[0] == pytest.approx(b[0], abs=0.03)
    assert not warned


def test_an_unstable_plant_in_a_loop_has_its_frequency_response():
    rng = default_rng(0)
    plant, omega = ([0, 0, 0.1], [1, -1.05]), np.array([0.02, 0.1, 0.3])
    u, y = field.loop(plant, field.pi(2.5, 30), field.moves(rng, 1500, 50, 150), 0.03 * rng.standard_normal(1500))
    post, warned, _ = quiet_fit(gs.Data(u, y))
    assert "UnstableWarning" in warned
    true = 0.1 * np.exp(-2j * omega) / (1 - 1.05 * np.exp(-1j * omega))
    np.testing.assert_allclose(post.frequency(omega).mean, true, rtol=0.15)


def test_a_level_has_a_slope_and_no_gain():
    u, y, step = field.level(default_rng(701))
    train, test = gs.Data(u, y, dt=2).split(0.6)
    post = quiet_fit(train)[0]
    assert post.slope().mean == pytest.approx(np.diff(step[-2:, 0])[0] / 2, rel=0.03)
    with pytest.raises(gs.GpsysidError, match="slope"):
        post.gain()
    assert np.sqrt(np.mean((post.simulate(test, past=train).mean - test.y[:, 0]) ** 2)) < 0.1
    assert np.isfinite(quiet_fit(train, integrating=0)[0].gain().mean)


def test_one_noisy_sample_does_not_set_a_double_integrators_speed():
    u, y, _ = field.servo(default_rng(701))
    post = quiet_fit(gs.Data(u, y)[:1000], integrating=2)[0]
    spoilt = y[:1000] + np.eye(1000)[-1] * 0.01
    first, second = (post.simulate(u[1000:1100], past=gs.Data(u[:1000], one)).mean for one in (y[:1000], spoilt))
    assert np.abs(first - second).max() < 0.05  # a speed from the last two samples would give 1


def test_inputs_that_move_together_have_only_their_sum_known():
    u, y = open_test(3)
    data = gs.Data(np.column_stack([u, u]), y, inputs=["Steam", "Feed"])
    post, warned, _ = judged(data, np.hstack([STEP, STEP]) / 2)
    assert "ExcitationWarning" in warned
    assert all(name in str(post.warnings[0]) for name in ("Steam", "Feed"))
    assert np.sum(post.gain().mean) == pytest.approx(2, rel=0.02)
    assert np.min(post.gain().std) > 0.5
    assert "no detectable effect" not in str(post)


def test_an_input_that_never_moves_has_an_open_gain():
    u, y = open_test(4)
    post, warned, _ = quiet_fit(gs.Data(np.column_stack([u, np.full(600, 7.0)])[200:], y[200:]))
    (moving, idle), spread = np.ravel(post.gain().mean), np.ravel(post.gain().std)[1]
    assert moving == pytest.approx(2, rel=0.02)
    assert spread > max(abs(idle), 0.1)
    assert warned == ["ExcitationWarning"]


def test_a_ramp_cannot_be_told_from_a_drift():
    time = np.arange(400) / 100
    post, warned, _ = quiet_fit(gs.Data(time, 2 * time + 0.05 * default_rng(0).standard_normal(400)))
    assert "ExcitationWarning" in warned
    assert post.gain().interval()[0] < 0.5


@pytest.mark.parametrize(
    ("signal", "rows", "value"),
    [("y", slice(301, 380), None), ("y", slice(300, 310), -9999), ("u", slice(300, 301), 0)],
)
def test_bad_samples_are_set_aside_and_listed(signal, rows, value):
    u, y = open_test(5)
    logged = {"u": u + 50, "y": y}
    logged[signal][rows] = y[300] if value is None else value
    post, _, error = judged(gs.Data(**logged, inputs="u", outputs="y"))
    assert error < 0.02
    assert set(post.outliers.query("signal == @signal")["sample"]) == set(range(600)[rows])


def test_a_real_pulse_and_a_settled_or_coarse_output_are_kept():
    u, y = open_test(2)
    pulse, steps = 10 * np.eye(600)[300], np.repeat([0, 1, -1, 0.5], 200)
    records = [(u + pulse, y + lfilter(*PLANT, pulse)), (steps, lfilter(*PLANT, steps).round(2))]
    for record in [*records, (u, np.round(4 * open_test(2, 0.01)[1]) / 4)]:
        post, _, error = judged(gs.Data(*record))
        assert error < 0.03
        assert post.outliers.empty


def test_missing_inputs_and_excluded_rows_do_no_harm():
    u, y = open_test(2)
    missing = np.where(default_rng(0).random(600) < 0.05, np.nan, u)
    assert judged(gs.Data(missing, y))[2] < 0.02
    tripped = (np.arange(600) >= 280) & (np.arange(600) < 340)
    data = gs.Data(np.where(tripped, 0, u + 50), np.where(tripped, 9, y))
    assert judged(data.exclude(slice(280, 340)))[2] < 0.02


def test_lags_and_delays_are_given_by_input():
    rng = default_rng(0)
    u = rng.standard_normal((400, 2))
    y = field.respond([PLANT, field.lag(-1, 3, 0)], u) + 0.01 * rng.standard_normal(400)
    terms = gs.fit(gs.Data(u, y), lags=[90, 30], delay={"u1": 4, "u2": 1}).estimate.equations[0].terms
    assert [(term.first, term.count) for term in terms] == [(4, 90), (1, 30)]


def test_an_early_step_into_a_ramp_that_stops_is_no_integrator():
    assert accuracy.step_record(10_032)["error"] < 0.02
