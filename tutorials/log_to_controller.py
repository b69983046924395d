# %% [markdown]
# # From a log file to a controller
#
# An oven needs a PI controller, and all that we have is a log of its heater being switched about. We read the log, fit
# a model, read off its time constants, tune the controller, and ask how sure the margins are.
#
# The data is simulated. This cell writes it as a plant's logger might: a title, semicolons, decimal commas, date stamps
# and a few lost readings.

# %%
import tempfile
from pathlib import Path

import control
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gpsysid as gs

rng = np.random.default_rng(0)
dt = 5.0
lags, dead_time = control.ss(control.tf(1.5, np.polymul([80, 1], [20, 1]))), control.tf(1, [1, 0, 0, 0], dt)
oven = control.c2d(lags, dt) * control.ss(dead_time)
heater = np.repeat(rng.choice([30.0, 50.0], 90), 10)
temperature = 21 + control.forced_response(oven, U=heater).outputs + rng.normal(0, 0.5, 900)
temperature[[420, 421, 577]] = np.nan
stamps = pd.date_range("2024-03-14 08:00", periods=900, freq="5s")
log = pd.DataFrame({"Time": stamps, "Heater (%)": heater, "Temp (°C)": temperature.round(1), "Mode": "manual"})[300:]

folder = tempfile.TemporaryDirectory()
path = Path(folder.name) / "oven.csv"
path.write_text("Oven 2, open-loop test\n" + log.to_csv(sep=";", decimal=",", index=False), encoding="utf-8")
print(*path.read_text(encoding="utf-8").splitlines()[:4], sep="\n")

# %% [markdown]
# ## Read and fit
#
# Read the file as it is. Names need no units, dt comes from the stamps, and lost readings are skipped, not filled in.

# %%
data = gs.read(path, inputs="Heater", outputs="Temp", time="Time")
folder.cleanup()
print(data, *data.notes, sep="\n")
assert data.dt == dt

train, test = data.split(0.7)
check = gs.fit(train).validate(test, past=train)
check.plot(time_unit="s")
plt.show()
assert check.fit > 85

# %% [markdown]
# The model simulates data that it has not seen, so fit the whole log for the design.

# %%
post = gs.fit(data)
print(post)

# %% [markdown]
# ## A process model
#
# Four numbers describe this oven. It has a gain of 1.5, time constants of 80 and 20 s, and a dead time of 15 s.

# %%
model = post.process_model()
print(model)
assert model.kind == "sopdt"
for found, true in [(model.gain, 1.5), (model.time_constant, 80), (model.dead_time, 15)]:
    lower, upper = found.interval(0.99)
    assert lower < true < upper

step = post.step(100)
ax = step.plot(time_unit="s")
ax.plot(step.time, model.step(step.time), "C1", label="process model")
ax.plot(step.time, control.step_response(oven, step.time).outputs, "k--", label="truth")
ax.legend()
plt.show()

# %% [markdown]
# ## Tune
#
# `tune_pid` gives the settings that reject a load best while the peak sensitivity stays within a limit, for 95 % of
# the ovens that the log leaves possible.

# %%
settings = post.tune_pid(max_sensitivity=1.4)
print(settings)
controller = control.ss(settings.to_control())

# %% [markdown]
# ## How sure are the margins?
#
# `margins` closes the loop around draws from the posterior, with no reduction. Its intervals hold the margins that this
# controller has on the true oven.

# %%
margins = post.margins(controller)
print(margins)
margins.plot()
plt.show()
true_gain, true_phase, *_ = control.margin(control.frd(controller * oven, np.geomspace(1e-3, 0.3, 500)))
print(f"On the true oven: gain margin {true_gain:.2f}, phase margin {true_phase:.1f}°")
for margin, true in [(margins.gain, true_gain), (margins.phase, true_phase)]:
    lower, upper = margin.interval()
    assert lower < true < upper
assert margins.stable_probability > 0.99

# %% [markdown]
# For any other question, export the draws themselves. `order="auto"` gives the fewest states that the
# uncertainty cannot tell from the whole model. Every one of these 30 ovens overshoots by less than 25 %.

# %%
time = np.arange(80) * dt
family = post.to_control(order="auto", draws=30, seed=0)
*drawn, true = (control.step_response(control.feedback(controller * one), time).outputs for one in [*family, oven])

_, ax = plt.subplots(layout="constrained")
ax.plot(time, np.transpose(drawn), "C0", alpha=0.3)[0].set_label("draws")
ax.plot(time, true, "k--", label="true oven")
ax.set(title="Closed loop: a set-point step of 1 °C", xlabel="time (s)", ylabel="°C")
ax.legend()
plt.show()
assert np.max(drawn) < 1.25
