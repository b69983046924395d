from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, signal

from gpsysid.numerics.descent import descend
from gpsysid.numerics.rational import Order, Target, angles_of, dominant_poles, fit_rational, polynomial


def test_descends_a_bent_valley_past_points_that_fail():
    def at(x):
        return None if x[1] > 1.3 else SimpleNamespace(x=x, value=optimize.rosen(x), slope=optimize.rosen_der(x))

    found = descend(lambda trial, step: at(trial.x + step), at(np.array([-1.2, 1.0])), np.eye(2), tolerance=1e-12)
    assert found.converged
    assert found.trial.x == pytest.approx([1, 1], abs=1e-3)


def test_angles_give_back_the_polynomial_and_its_slopes():
    poles = np.array([0.95, 0.5 + 0.7j, 0.5 - 0.7j])
    angles = angles_of(poles)
    a, slopes = polynomial(angles)
    assert a == pytest.approx(np.poly(poles).real)
    assert slopes == pytest.approx(optimize.approx_fprime(angles, lambda x: polynomial(x)[0][1:]), abs=1e-6)


def test_rational_fit_finds_the_poles_and_prefers_the_true_order():
    u, e = np.random.default_rng(1).standard_normal((2, 400))
    y = signal.lfilter([0, 0, 1, 0.5], [1, -1.5, 0.7], u)[100:] + 0.3 * e[100:] + 5
    g = signal.lfilter([1, 0.5], [1, -1.5, 0.7], np.eye(80)[0])
    table = np.column_stack([np.ones(300), y / 0.3])
    target = Target(u[100:, None, None], 0, [np.arange(300)], lambda x: x, table, np.zeros(1), [g @ g / 0.09], 15.0)
    seeds = dominant_poles(g + 0.02 * e[:80], 4)
    fits = [fit_rational(target, Order((2,), r, r), angles_of(seeds[r])) for r in (1, 2, 3, 4)]
    assert np.argmin([fit.cost for fit in fits]) == 1
    assert fits[1].a == pytest.approx([1, -1.5, 0.7], abs=0.01)
    assert 0.3 * fits[1].basis(0, 80)[0] == pytest.approx(g, abs=0.05)
