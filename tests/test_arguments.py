import inspect

import numpy as np
import pytest

import gpsysid as gs

U, Y = np.random.default_rng(0).normal(size=(2, 60))
T = np.arange(60.0)


@pytest.mark.parametrize("function", [gs.sample, gs.fit_many, gs.convex.fit, gs.PyroModel, gs.ConvolutionLikelihood])
def test_bare_arrays_are_answered_with_the_right_call(function):
    with pytest.raises(gs.DataError, match=r"gs\.Data\(u, y"):
        function(U, Y, lags=10)


@pytest.mark.parametrize("function", [gs.fit_continuous, gs.sample_continuous])
@pytest.mark.parametrize("arguments", [(T, U, Y), (U, Y), (gs.Data(U, Y),)])
def test_a_continuous_fit_without_its_input_is_answered_with_the_right_call(function, arguments):
    with pytest.raises(gs.DataError, match=r"\(t, y, input="):
        function(*arguments)


def test_a_checked_function_keeps_its_signature_and_hints_at_its_keywords():
    assert "penalty" in inspect.signature(gs.convex.fit).parameters
    with pytest.raises(TypeError, match="Did you mean 'penalty'"):
        gs.convex.fit(gs.Data(U, Y), penality="l1")


@pytest.mark.parametrize("delay", [[(2, 5), "auto"], [[1, 2], 3], np.ones((2, 2))])
def test_a_nested_delay_is_refused(delay):
    both = np.column_stack([U, U[::-1]])
    with pytest.raises(gs.OptionError, match="delay must be"):
        gs.fit_continuous(T, Y, input=(T, both), delay=delay)
    with pytest.raises(gs.OptionError, match="delay must be"):
        gs.ConvolutionLikelihood(gs.Data(both, Y), 10, delay=delay)
