# %% [markdown]
# # From routine closed-loop data to a model
#
# A temperature loop cannot be opened for a test, but the historian holds a shift in which the operator changed the
# setpoint a few times. That is enough to model the plant.
#
# The data is simulated: 2 e^(−50 s) / (200 s + 1) under a PI controller, logged every 10 s to two decimals. The load
# wanders, and for ten minutes the logged temperature is frozen.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np

import gpsysid as gs

DT, SAMPLES, POLE = 10.0, 1500, np.exp(-10 / 200)


def shift(setpoint, seed):
    """The valve and the temperature, as logged."""
    rng = np.random.default_rng(seed)
    valve, temperature = np.full(SAMPLES, 40.0), np.zeros(SAMPLES)
    state = load = integral = 0.0
    for t in range(SAMPLES):
        load = 0.97 * load + rng.normal(0, 0.04)
        temperature[t] = 150 + state + load + rng.normal(0, 0.05)
        error = setpoint[t] - temperature[t]
        integral += error / 20
        valve[t] = 40 + 0.5 * (error + integral)
        state = POLE * state + 2 * (1 - POLE) * (valve[max(t - 5, 0)] - 40)
    return valve.round(2), temperature.round(2)


setpoint = np.repeat([150.0, 153, 151, 148, 152, 150], SAMPLES // 6)
valve, temperature = shift(setpoint, seed=0)
temperature[600:660] = temperature[600]

# %% [markdown]
# ## Fit
#
# The valve reacts to the temperature, so a plain regression would learn partly the controller's inverse. Passing the
# setpoint says that the loop was closed. Without it, `fit` finds the loop itself and warns. From a file, use
# `gs.read(..., setpoint="SP")`, or `--setpoint SP` on the command line.

# %%
names = {"dt": DT, "inputs": "Valve", "outputs": "Temperature"}
post = gs.fit(gs.Data(valve, temperature, setpoint=setpoint, **names))
print(post)

lower, upper = post.gain().interval()
assert lower < 2 < upper < lower + 0.5
assert set(range(601, 660)) <= set(post.outliers["sample"])  # the frozen stretch was set aside

ax = plt.subplots(layout="constrained")[1]
post.step(100).plot(ax)
time = DT * np.arange(100)
ax.plot(time, 2 * (1 - np.exp(-np.maximum(time - 50, 0) / 200)), "k--", label="truth")
ax.legend()
plt.show()

print(post.process_model())

# %% [markdown]
# ## A shift with no setpoint change
#
# Here the valve follows from the temperature alone, and the record says next to nothing of the plant. The band is wide,
# and the message says what would settle it.

# %%
with warnings.catch_warnings(record=True, action="always") as caught:
    quiet = gs.fit(gs.Data(*shift(np.full(SAMPLES, 150.0), seed=1), **names))
print(*(one.message for one in caught), quiet.gain(), sep="\n")

lower, upper = quiet.gain().interval()
assert lower < 2 < upper
assert quiet.gain().std > 10 * post.gain().std
