# %% [markdown]
# # From a hammer test to modes
#
# A bracket is struck with an instrumented hammer, and an accelerometer records how it rings. The ratio of the two
# spectra is its frequency response, and the task is its natural frequencies and damping ratios, with intervals.
#
# The data is simulated: three modes, sensor noise, and mains hum at 50 Hz and 150 Hz.

# %%
import matplotlib.pyplot as plt
import numpy as np

import gpsysid as gs

rng = np.random.default_rng(0)
rate, samples = 1024, 2048
hertz = np.fft.rfftfreq(samples, 1 / rate)
natural, damping, shapes = np.array([42.0, 118.0, 231.0]), np.array([0.02, 0.012, 0.015]), np.array([1.0, -0.6, 0.8])


def accelerance(hertz):
    x = 1j * hertz[:, None] / natural
    return np.sum(shapes * x**2 / (x**2 + 2 * damping * x + 1), axis=1)


t = np.arange(samples) / rate
force = 100 * np.exp(-(((t - 0.01) / 0.001) ** 2))
hum = 0.4 * np.sin(2 * np.pi * 50 * t) + 0.5 * np.sin(2 * np.pi * 150 * t)
acceleration = np.fft.irfft(accelerance(hertz) * np.fft.rfft(force)) + hum + 1.5 * rng.normal(size=samples)

# %% [markdown]
# ## The measured response
#
# `FrequencyData` takes radians per second. The hammer's spectrum fades with frequency, so the ratio gets noisier, and
# only 10 to 300 Hz is kept. An analyser's export would come in through `gs.read_frequency("response.csv")`.

# %%
kept = (hertz >= 10) & (hertz <= 300)
measured = (np.fft.rfft(acceleration) / np.fft.rfft(force))[kept]
data = gs.FrequencyData(2 * np.pi * hertz[kept], measured, inputs="force", outputs="acceleration")
post = gs.fit(data)
print(post)

# %% [markdown]
# The fit chose the number of poles, learned the noise, and set the hum aside.

# %%
assert np.allclose(post.outliers["omega"] / (2 * np.pi), [50, 150])
axes = np.ravel(post.frequency(data.omega).plot(hertz=True, time_unit="s"))
axes[0].plot(hertz[kept], np.abs(measured), ".", color="grey", markersize=2)
plt.show()

# %% [markdown]
# ## The modes
#
# Frequencies are in hertz, as the time unit is the second.

# %%
modes = post.modes(0.99)
print(modes.round(4).to_string())
for name, truth in (("frequency", natural), ("damping", damping)):
    assert ((modes[f"{name}_lower"] < truth) & (truth < modes[f"{name}_upper"])).all()

# %% [markdown]
# ## What to trust
#
# A fit to every other frequency is scored on the rest, and about 95 % of them should lie in its band. Above 300 Hz
# nothing was measured, and there the band is wide enough for further modes.

# %%
score = gs.fit(data[::2]).validate(data[1::2])
print(score)
assert 0.9 < score.coverage < 0.99
inside, outside = post.frequency(2 * np.pi * np.array([180, 450])).std
assert outside > 20 * inside
