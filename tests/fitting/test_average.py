"""Each family and each part of the weights earns its place on a record that the others get wrong."""

from itertools import accumulate

import numpy as np
import pytest
from numpy.random import default_rng
from scipy import signal

import gpsysid as gs
from benchmarks import field_bank as field
from benchmarks import plants
from benchmarks.quiet import quiet_fit
from gpsysid.fitting import segments, weights


def weight(post, pattern):
    table = post.components
    return table.weight[(table.family + " " + table.structure + " " + table.noise).str.contains(pattern)].sum()


def low_order(seed, samples=400):
    rng = default_rng(seed)
    plant, u = ([0, 0, 0.2, 0.1], [1, -1.5, 0.7]), rng.standard_normal(samples)
    return gs.Data(u, signal.lfilter(*plant, u) + 0.3 * rng.standard_normal(samples)), plant


def error(post, g):
    return np.linalg.norm(post.impulse(len(g)).mean - g) / np.linalg.norm(g)


def test_a_low_order_plant_is_led_by_a_rational_member_and_described_by_it():
    data, plant = low_order(0)
    post, g = gs.fit(data), signal.lfilter(*plant, np.eye(80)[0])
    assert post.components.weight.sum() == pytest.approx(1)
    assert post.components.family[0] == "rational"
    assert error(post, g) < 0.6 * error(gs.fit(data, kernel="tc", average=False), g)
    assert "decay" not in str(post)
    assert "decay" in post.hyperparameters


def test_a_response_of_no_low_order_is_led_by_a_kernel():
    rng, k = default_rng(1), np.arange(60)
    g, u = rng.standard_normal(60) * 0.93**k, rng.standard_normal(500)
    post = gs.fit(gs.Data(u, np.convolve(u, g)[:500] + 0.1 * rng.standard_normal(500)))
    assert weight(post, "^kernel") > 0.6
    assert error(post, g) < 0.03
    assert "decay" in str(post)


def test_inputs_into_one_structure_share_its_poles():
    rng = default_rng(2)
    u, a = rng.standard_normal((300, 4)), [1, -1.6, 0.85]
    y = field.respond([([0, *rng.standard_normal(2)], a) for _ in range(4)], u)
    assert weight(gs.fit(gs.Data(u, y + rng.standard_normal(300))), "shared") > 0.5


def test_many_lightly_damped_modes_that_the_noise_excites_too_call_for_arx():
    rng = default_rng(3)
    poles = 0.97 * np.exp(1j * np.linspace(0.2, 2.9, 11) * rng.uniform(0.95, 1.05, 11))
    a, u = np.poly([*poles, *poles.conj()]).real, rng.standard_normal(800)
    post = gs.fit(gs.Data(u, signal.lfilter([0, 1], a, u) + signal.lfilter([0.3], a, rng.standard_normal(800))))
    assert weight(post, "^arx") > 0.5
    assert error(post, signal.lfilter([0, 1], a, np.eye(200)[0])) < 0.2


def sticky(seed):
    """A valve with backlash, which passes slow moves and swallows quick ones, and next to no noise."""
    rng = default_rng(seed)
    u = field.wander(rng, 1600, 0.99, 1) + 0.15 * rng.standard_normal(1600)
    stem = list(accumulate(u, lambda held, wanted: np.clip(held, wanted - 0.4, wanted + 0.4)))
    return u, signal.lfilter(*field.lag(1, 4, 0), stem) + 0.002 * rng.standard_normal(1600)


def test_under_misfit_simulation_beats_the_evidence_and_the_band_holds_new_data(monkeypatch):
    fit, inside, _ = plants.halves(*sticky(4))
    assert inside > 0.85
    monkeypatch.setattr(weights, "weigh", lambda groups, _: (np.eye(len(groups))[most_probable(groups)], 1.0))
    assert fit > plants.halves(*sticky(4))[0] + 3


def most_probable(groups):
    return np.argmin([one.costs[0] if one.by_likelihood else np.inf for one in groups])


def test_under_a_true_model_the_evidence_leads():
    """Slow noise makes held-out errors a lottery, which the member with the right noise model need not win."""
    shares = []
    for rng in map(default_rng, range(4)):
        u = rng.standard_normal(800)
        y = signal.lfilter(*field.lag(1, 3, 1), u) + field.wander(rng, 800, 0.95, 0.15)
        shares.append(weight(gs.fit(gs.Data(u, y)), r"^rational.*AR\("))
    assert np.mean(shares) > 0.55


def test_a_drift_is_noise_and_widens_a_simulation_with_time():
    u, y, _ = field.open_test(rng := default_rng(6), samples=1200)
    post = quiet_fit(gs.Data(u, y + np.cumsum(0.03 * rng.standard_normal(1200))))[0]
    assert weight(post, "drift") > 0.5
    assert post.simulate(u, noise=True).std[-1] > 5 * 0.05


def test_cost_follows_a_responses_complexity_and_not_its_length():
    u, y, _ = field.oversampled(default_rng(7))
    equation = quiet_fit(gs.Data(u, y))[0].estimate.equations[0]
    assert equation.terms[0].count > 1000
    assert equation.belief.root.shape[1] < equation.terms[0].count / 2


def test_a_long_record_is_used_whole(monkeypatch):
    data, _ = low_order(8, 8000)
    whole = gs.fit(data).gain()
    monkeypatch.setattr(segments, "ROWS", 1000)
    pieces = gs.fit(data).gain()
    assert pieces.std < 1.5 * whole.std  # the window alone would give 2.8 times
    assert pieces.mean == pytest.approx(whole.mean, abs=2 * whole.std)


def test_one_more_row_or_an_unrelated_input_moves_a_gain_little():
    data, _ = low_order(9, 150)
    extra = gs.Data(np.column_stack([data.u, default_rng(0).standard_normal(150)]), data.y)
    gain, *others = (gs.fit(one).gain() for one in (data, data[:-1], extra))
    assert all(abs(np.ravel(other.mean)[0] - gain.mean) < gain.std for other in others)


def test_too_many_inputs_are_refused_before_any_fit():
    rng = default_rng(0)
    with pytest.raises(gs.LimitError, match="12,000"):
        gs.fit(gs.Data(rng.standard_normal((50, 13_000)), rng.standard_normal(50)))


def test_an_echo_past_the_dense_lags_keeps_its_detail():
    rng, g = default_rng(10), np.zeros(330)
    g[1:11], g[300:320] = 0.7 ** np.arange(10), 0.5 * rng.standard_normal(20)
    u = rng.standard_normal(2000)
    assert error(gs.fit(gs.Data(u, np.convolve(u, g)[:2000] + 0.1 * rng.standard_normal(2000))), g) < 0.03


def test_under_misfit_output_error_and_floored_arx_members_share_the_lead():
    post = quiet_fit(gs.Data(*sticky(4)))[0]
    assert weight(post, "output error") > 0.3
    assert weight(post, "floor") > 0.15
