import numpy as np
import pytest
from matplotlib import pyplot as plt
from posterior.hand_built import arx, estimate, random_estimate
from scipy import signal

from gpsysid.data import Data
from gpsysid.errors import OptionError
from gpsysid.posterior.posterior import Posterior


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_the_plot_shows_the_mean_and_band_on_the_given_axes():
    step = Posterior(arx([], [1.0, 2.0], spread=0.1)).step()
    ax = plt.subplots()[1]
    assert step.plot(ax, level=0.8) is ax
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [step.time, step.mean])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(step.interval(0.8)[1].max())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Time", "y1 per u1")


def test_names_stay_literal_text():
    names = {"inputs": (r"$\nosuch$", "_x{0}"), "outputs": (r"$\theta^$",)}
    post = Posterior(estimate(random_estimate(0, "a", 2).equations, **names))
    u = np.random.default_rng(0).standard_normal((40, 2))
    data = Data(u, post.simulate(u).mean + 0.1 * u[::-1, 0], dt=0.5, **names)
    for result, shape in [(post.frequency(), (2, 2)), (post.noise_spectrum(), ()), (post.validate(data), (1, 4))]:
        axes = np.array(result.plot())
        assert axes.shape == shape
        axes.flat[0].figure.draw_without_rendering()  # parsing these names as mathematics would raise
        assert r"$\theta^$" in axes.flat[0].get_ylabel()


def test_a_long_curve_keeps_its_extremes():
    u = np.zeros(50_000)
    u[31_234] = 7.0
    drawn = Posterior(arx([], [1.0])).simulate(u).plot().lines[0].get_ydata()
    assert len(drawn) <= 8000
    assert drawn.max() == pytest.approx(7.0)


@pytest.mark.filterwarnings("error")
def test_a_response_of_exactly_zero_has_a_bode_plot():
    magnitude, phase = Posterior(arx([], [0.0], spread=0.0)).frequency().plot()
    assert (magnitude.get_yscale(), phase.get_xscale()) == ("linear", "log")


def test_too_few_axes_are_refused():
    with pytest.raises(OptionError, match="2 × 1"):
        Posterior(arx([], [1.0])).frequency().plot(plt.subplots()[1])


def test_hertz_decibels_and_the_time_unit_are_shown_on_request():
    post = Posterior(arx([-0.5], [1.0]))
    response, noise = post.frequency(), post.noise_spectrum()
    magnitude, phase = response.plot(hertz=True, decibels=True, time_unit="s")
    expected = [response.omega / (2 * np.pi), 20 * np.log10(np.abs(response.mean))]
    np.testing.assert_allclose(magnitude.lines[0].get_xydata().T, expected)
    assert (phase.get_xlabel(), magnitude.get_ylabel()[-4:]) == ("Frequency (Hz)", "(dB)")
    np.testing.assert_allclose(noise.plot(decibels=True).lines[0].get_ydata(), 10 * np.log10(noise.mean))
    assert post.step().plot(time_unit="min").get_xlabel() == "Time (min)"


def test_draws_lie_over_the_band():
    step = Posterior(arx([], [1.0, 2.0], spread=0.1)).step()
    ends = [line.get_ydata()[-1] for line in step.plot(draws=50).lines[1:]]
    assert len(ends) == 50 and np.std(ends) == pytest.approx(step.std[-1], rel=0.3)


def test_a_long_dead_time_leaves_the_phase_axis_readable():
    response = Posterior(arx([], [1.0], delay=140)).frequency()
    assert np.degrees(response.phase.mean.min()) < -25_000
    bottom, top = response.plot()[1].get_ylim()
    assert -750 < bottom < -180 and -20 < top < 20


def test_the_nyquist_region_holds_its_share_of_the_draws():
    post = Posterior(arx([], [1.0, 0.5], spread=0.1))
    region = post.frequency([1.0]).plot_nyquist(level=0.8).collections[0].get_paths()[0]
    values = post.draw(4000, seed=1) @ np.exp(-0.5j * np.arange(3))
    assert region.contains_points(np.column_stack([values.real, values.imag])).mean() == pytest.approx(0.8, abs=0.05)
    margins = post.margins(0.3)
    assert margins.plot().patches[0].radius == pytest.approx(1 / margins.sensitivity.mean)


def test_the_default_frequencies_reach_a_sharp_peak_and_skip_the_flat_decades():
    a = np.poly(0.9996 * np.exp([0.2j, -0.2j])).real
    response = Posterior(arx(a[1:], [1.0], spread=0.0)).frequency()
    peak = np.abs(signal.freqz(1, a, np.linspace(0.19, 0.21, 20_001))[1]).max()
    assert np.abs(response.mean).max() == pytest.approx(peak, rel=0.01)
    assert 0.01 < response.omega[0] < 0.05 and (np.diff(response.omega) > 0).all()
