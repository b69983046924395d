# %% [markdown]
# # Several signals, ARX and closed loop
#
# Three things that process data does: it has several inputs and outputs, its disturbances wander, and it is recorded
# with the controller running. All the data here is simulated.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import gpsysid as gs

rng = np.random.default_rng(0)


def lag(u, gain, pole, delay):
    """A first-order lag, whose response begins `delay` samples after its input."""
    return lfilter([0] * delay + [gain * (1 - pole)], [1, -pole], u)


# %% [markdown]
# ## Two valves, two sensors
#
# Hot and cold water run into a tank. Both raise the level, and they pull the temperature in opposite ways, each after
# its own dead time. A stirrer's speed was logged too, and does nothing. Columns are signals, and responses are
# `(time, outputs, inputs)`.


# %%
def tank(u):
    hot, cold, _ = u.T
    return np.column_stack([lag(hot, 1, 0.85, 1) + lag(cold, 1.5, 0.85, 1), lag(hot, 2, 0.7, 4) - lag(cold, 1, 0.7, 2)])


u = np.repeat(rng.choice([-1.0, 1.0], (200, 3)), 2, axis=0)
y = tank(u) + np.array([50, 35]) + rng.normal(0, 0.2, (400, 2))
data = gs.Data(u, y, inputs=["Hot", "Cold", "Stirrer"], outputs=["Level", "Temp"])
post = gs.fit(data)
print(post)

truth = np.stack([tank(np.tile(one, (40, 1))) for one in np.eye(3)], axis=2)
_, axes = plt.subplots(2, 3, figsize=(11, 5), sharey="row", layout="constrained")
post.step(40).plot(axes)
for output, input_ in np.ndindex(2, 3):
    axes[output, input_].plot(truth[:, output, input_], "k--", linewidth=1)
plt.show()

# %% [markdown]
# The dashed lines are the truth. Every gain is found to within 0.1, and the summary lists the stirrer as silent.

# %%
assert all(one["silent_inputs"] == ["Stirrer"] for one in post.to_dict()["equations"].values())
assert np.abs(post.gain().mean - truth[-1]).max() < 0.1

# %% [markdown]
# ## A wandering disturbance: ARX
#
# Here the disturbance enters with the input, and passes through the same slow dynamics. An ARX model,
# A(q)y = B(q)u + e, describes both. A *simulation* from the input alone must miss the disturbance. A *prediction* also
# sees the recent outputs, which show where it is, so the fit rises as the horizon shortens.

# %%
a, b = [1, -1.5, 0.56], [0, 0.1, 0.05]
u = np.repeat(rng.choice([-1.0, 1.0], 200), 4)
y = lfilter(b, a, u) + lfilter([1], a, rng.normal(0, 0.1, 800))
train, test = gs.Data(u, y).split(0.75)
arx = gs.fit(train, model="arx")
print(arx)

fits = {horizon: arx.validate(test, horizon, past=train).fit for horizon in (1, 5, None)}
print(f"Fit: {fits[1]:.0f} % one step ahead, {fits[5]:.0f} % five ahead, {fits[None]:.0f} % in simulation")
assert fits[1] > fits[5] > fits[None]

_, (left, right) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[2, 1], layout="constrained")
arx.predict(test, horizon=3, past=train).plot(left)
spectrum = arx.noise_spectrum()
spectrum.plot(right)
right.plot(spectrum.omega, 0.1**2 / np.abs(np.polyval(a, np.exp(1j * spectrum.omega))) ** 2, "k--", label="truth")
right.legend()
plt.show()

# %% [markdown]
# ## Closed loop
#
# Now a controller, u = r − y, runs the same plant, whose gain is 2.5. The input reacts to the disturbance, so a model
# that takes the two to be independent learns partly the controller's inverse. `fit` tests for feedback first. When it
# finds some, it says so, leaves lag 0 to the controller and models the noise. An FIR model with white noise, forced on
# the same data, is warned about too, and is biased.

# %%
closed = np.add(a, b)
FIR = {"model": "fir", "noise": "white", "delay": 0, "lags": 40, "kernel": "tc"}


def closed_loop():
    r, e = rng.normal(0, 1, 1500), rng.normal(0, 0.1, 1500)
    y = lfilter(b, closed, r) + lfilter([1], closed, e)
    return gs.Data(r - y, y)


loop = closed_loop()
with warnings.catch_warnings(record=True, action="always") as caught:
    post = gs.fit(loop)
    naive = gs.fit(loop, **FIR)
print(post)
assert [one.category for one in caught].count(gs.FeedbackWarning) == 2

_, axes = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
for ax, one, title in zip(axes, [post, naive], ["Default", "FIR with white noise"], strict=True):
    one.step(40).plot(ax)
    ax.plot(lfilter(b, a, np.ones(40)), "k--", label="truth")
    ax.set_title(title)
    ax.legend()
plt.show()

# %% [markdown]
# A 95 % interval misses now and then, so judge it over repeats of the experiment. The default's mostly holds the true
# gain, and the FIR model's does not.

# %%
with warnings.catch_warnings(action="ignore"):
    repeats = [closed_loop() for _ in range(20)]
    intervals = np.array([[gs.fit(one, **options).gain().interval() for options in ({}, FIR)] for one in repeats])
default, forced = np.sum((intervals[..., 0] < 2.5) & (intervals[..., 1] > 2.5), axis=0)
print(f"Of 20 intervals, {default} of the default's hold the true gain, and {forced} of the FIR model's.")
assert default >= 16 and forced <= 4
