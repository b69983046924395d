"""`fit(data)` with no options."""

import warnings

import numpy as np
import pytest
import reference
from scipy import signal

import gpsysid as gs
from benchmarks import accuracy, measured_bank, plants, yardstick
from gpsysid.numerics import progress

pytestmark = pytest.mark.filterwarnings("error::gpsysid.GpsysidWarning")

RNG = np.random.default_rng(0)
U, E = RNG.standard_normal((2, 1500))
G = signal.lfilter([0, 1], [1, -0.8], np.eye(400)[0])


def respond(u, g=G):
    return np.convolve(u, g)[: len(u)]


def error(post, g=G):
    return np.linalg.norm(post.impulse(len(g)).mean - g) / np.linalg.norm(g)


def equation(post):
    return post.estimate.equations[0]


def test_plant_bank_error_and_coverage():
    rows = [accuracy.plant_record(seed, yardstick.plant) for seed in range(500, 520)]
    assert np.exp(np.mean([np.log(row["ratio"]) for row in rows])) < 0.45
    assert np.mean([row["coverage"] for row in rows]) > 0.9
    assert sum(bool(row["warnings"]) for row in rows) <= 1


@pytest.mark.parametrize("decay", [0.0, 1.0])
def test_a_decay_held_on_its_bound_leaves_the_noise_unfitted(decay):
    data = gs.Data(U[:100], np.cumsum(U[:100]) * decay + U[:100] + 0.1 * E[:100])
    with warnings.catch_warnings(action="ignore", category=gs.GpsysidWarning):
        post = gs.fit(data, lags=40, hyperparameters={"decay": decay})
    assert post.hyperparameters["decay"] == pytest.approx(decay, abs=1e-12)
    assert equation(post).noise_variance > 0.05**2


def test_too_few_lags_are_reported_when_the_delay_is_found():
    with pytest.warns(gs.UnstableWarning, match="needs more lags"):
        gs.fit(gs.Data(U[:400], respond(U[:400]) + 0.1 * E[:400]), model="fir", lags=6)


def test_is_deterministic():
    first, second = (gs.fit(gs.Data(*reference.record(0)[:2])).impulse() for _ in range(2))
    assert np.array_equal(first.mean, second.mean)
    assert np.array_equal(first.std, second.std)


@pytest.mark.parametrize("delay", [0, 7, 150])
def test_delay(delay):
    g = np.r_[np.zeros(delay), G[1:]]
    post = gs.fit(gs.Data(U[:500], respond(U[:500], g) + 0.3 * E[:500]))
    assert equation(post).choices["delay"].split()[0] == str(delay)
    assert error(post, g) < 0.05


def test_given_lags_count_from_the_delay_that_is_found():
    g = np.r_[np.zeros(30), 1, 0.5, 0.2]
    post = gs.fit(gs.Data(U[:400], respond(U[:400], g) + 0.1 * E[:400]), model="fir", lags=8, average=False)
    assert [(term.first, term.count) for term in equation(post).terms] == [(30, 8)]


def test_an_open_delay_stays_in_the_bands():
    g = signal.lfilter([0, 0, 0, 0.01], np.poly([0.85] * 3), np.eye(150)[0])
    post = gs.fit(gs.Data(U[:300], respond(U[:300], g) + 0.4 * E[:300]))
    assert "possible" in equation(post).choices["delay"]
    assert (post.impulse().std[3:8] > 0).all()


def test_lags_grow():
    g = 0.99 ** np.arange(1200)
    post = gs.fit(gs.Data(U, respond(U, g) + E), model="fir", kernel="tc", progress=False)
    assert equation(post).terms[0].stop > 400
    assert post.gain().mean == pytest.approx(100, rel=0.1)


def test_a_ringing_tail_is_not_taken_for_noise():
    g = signal.lfilter([0, 1], [1, -2 * 0.985 * np.cos(0.5), 0.985**2], np.eye(900)[0])
    post = gs.fit(gs.Data(U[1100:], (respond(U, g) + E)[1100:]), model="fir", progress=False)
    assert error(post, g) < 0.1


@pytest.mark.parametrize("past", ["zero", "steady", "estimate"])
def test_the_past_is_recognised(past):
    u = U[:500] + 5
    u[:200] = {"zero": 0, "steady": u[200], "estimate": u[:200]}[past]
    post = gs.fit(gs.Data(u[200:], (respond(u) + 0.02 * E[:500])[200:]))
    assert equation(post).initial == past
    assert error(post) < 0.01


def test_a_running_plant_without_noise_is_recovered():
    post = gs.fit(gs.Data(U[300:700] + 3, respond(U)[300:700] + 7), kernel="tc")
    assert error(post) < 1e-6


@pytest.mark.parametrize(("before", "level"), [(0, 0.0), (1, 0.0), (2, 30.0), (40, -8.0)])
def test_step_tests(before, level):
    step = 4.0 * (np.arange(250) >= before)
    post = gs.fit(gs.Data(level + step, 20 + respond(step, np.r_[0, 0, 0, G]) + 0.2 * E[:250]))
    assert post.gain().mean == pytest.approx(5, rel=0.05)


def test_an_impulse_test():
    assert error(gs.fit(gs.Data(np.eye(200)[0], G[:200] + 0.02 * E[:200]))) < 0.1


def test_coloured_noise_is_modelled():
    post = gs.fit(gs.Data(U, respond(U) + signal.lfilter([1], [1, -1.2, 0.5], 0.3 * E)), model="fir")
    assert equation(post).noise_filter == pytest.approx([1, -1.2, 0.5], abs=0.07)


@pytest.mark.parametrize("size", [8.0, 9.9e37])
def test_outliers_are_listed_and_do_no_harm(size):
    y = respond(U[:500]) + signal.lfilter([1], [1, -0.8], 0.1 * E[:500])
    clean, moved = error(gs.fit(gs.Data(U[:500], y))), [0, 77, 78, 250, 499]
    y[moved] += size
    post = gs.fit(gs.Data(U[:500], y))
    assert equation(post).suspects[:, 1].tolist() == moved
    assert error(post) < 2 * clean + 0.005


def test_heavy_tailed_innovations():
    shocks = np.random.default_rng(3).standard_t(1.3, 800)
    u, a = np.sign(U[:800]), [1, -1.5, 0.7]
    post = gs.fit(gs.Data(u, signal.lfilter([0, 1, 0.5], a, u) + signal.lfilter([1], a, 0.5 * shocks)), model="arx")
    assert "Student-t" in equation(post).choices["noise"]
    assert error(post, signal.lfilter([0, 1, 0.5], a, np.eye(100)[0])) < 0.1


def test_a_quantised_output_does_not_collapse_the_noise():
    step = 1.0 * (np.arange(400) >= 5)
    y = np.round((respond(step, 0.3 * 0.985 ** np.arange(400)) + 0.05 * E[:400]) / 0.3) * 0.3
    post = gs.fit(gs.Data(step, y), model="arx")
    assert equation(post).noise_variance > 1e-3
    assert post.gain().mean == pytest.approx(20, rel=0.1)


def test_a_filtered_record_gives_a_stable_model():
    sos = signal.butter(12, 0.25, output="sos")
    g = signal.lfilter([0, 1], [1, -2 * 0.97 * np.cos(0.4), 0.97**2], np.eye(400)[0])
    u, y = signal.sosfilt(sos, U), signal.sosfilt(sos, respond(U, g) + 0.05 * respond(U, g) ** 2 / 8 + 0.3 * E)
    post = gs.fit(gs.Data(u[500:1000], y[500:1000]), model="arx")
    assert gs.systems.fit_percent(y[1000:], post.simulate(u).mean[1000:]) > 85


def test_closed_loop():
    rng = np.random.default_rng(1)
    b, a = np.array([0, 0.5]), np.array([1, -0.8])
    r, noise = rng.standard_normal(3000), signal.lfilter([1], [1, -0.8], 0.3 * rng.standard_normal(3000))
    y = signal.lfilter(b, a + b, r) + signal.lfilter(a, a + b, noise)
    with pytest.warns(gs.FeedbackWarning, match="feedback from y to u"):
        post = gs.fit(gs.Data(r - y, y))
    assert "output error" not in set(post.components.noise)
    assert equation(post).terms[0].first == 1
    assert post.gain().mean == pytest.approx(2.5, rel=0.15)


SINE = np.sin(0.3 * np.arange(300))


@pytest.mark.parametrize(
    ("u", "y", "category"),
    [
        (U[:250], np.cumsum(U[:250]) + 0.1 * E[:250], gs.UnstableWarning),
        (U[:300], signal.lfilter([0, 1], [1, -1.02], U[:300]) + E[:300], gs.UnstableWarning),
        (U[:300], np.r_[0, U[:299]] + 0.1 * E[:300], gs.SlowSamplingWarning),
        (SINE, respond(SINE) + 0.1 * E[:300], gs.ExcitationWarning),
        (U[:300], E[:300], gs.NoResponseWarning),
        (U[:300], respond(E[:300]), gs.NoResponseWarning),
    ],
)
def test_warnings(u, y, category):
    with pytest.warns(category) as caught:
        post = gs.fit(gs.Data(u, y), progress=False)
    assert {one.category for one in caught} == {category}
    assert caught[0].filename == __file__
    assert category.__name__ in str(post)


def test_long_fits_show_progress(monkeypatch, capsys):
    data = gs.Data(*reference.record(0)[:2])
    gs.fit(data)
    monkeypatch.setattr(progress, "PATIENCE", 0.0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    gs.fit(data, progress=False)
    assert capsys.readouterr().err == ""
    gs.fit(data)
    assert "evaluations" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "inputs", "output", "least"),
    [
        ("daisy/dryer.dat", [0], 1, 85),
        ("daisy/flutter.dat", [0], 1, 44.9),
        ("daisy/heating_system.dat", [1], 2, 78.7),
        ("daisy/winding.dat", [0, 1, 2, 3, 4], 5, 80.1),
        ("lab/gas-furnace.csv", [0], 1, 51.7),
    ],
)
def test_measured_plants(public_data, file, inputs, output, least):
    table = np.loadtxt(measured_bank.DATA / file) if file.endswith(".dat") else measured_bank.csv(file)
    assert plants.halves(table[:, inputs], table[:, output])[0] > least


def test_the_ball_and_beam_is_flagged(public_data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gs.fit(gs.Data(*np.loadtxt(public_data / "daisy" / "ballbeam.dat")[:500].T), progress=False)
    assert gs.UnstableWarning in {one.category for one in caught}


def test_white_noise_under_a_slow_input_is_not_called_coloured():
    for seed in (0, 6, 10):
        rng = np.random.default_rng(seed)
        u = np.repeat(rng.choice([30.0, 50.0], 90), 10)
        y = signal.lfilter([0, 0, 0, 0, 0.02], np.poly([0.94, 0.78]), u) + rng.normal(0, 0.5, 900)
        assert equation(gs.fit(gs.Data(u[300:], y[300:]), model="fir")).choices["noise"] == "white"
