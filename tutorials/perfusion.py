# %% [markdown]
# # Perfusion in continuous time
#
# A bolus of tracer is injected, and a scanner records its concentration in an artery and in tissue. The tissue's curve
# is the artery's convolved with g(t) = F · R(t), where the residue R falls from 1. So the peak of g is the blood flow
# F, its integral is the blood volume, and their ratio is the mean transit time.
#
# The data is simulated, and nothing here has been validated for clinical use. Times are in seconds, and a flow of 0.01
# per second is 60 ml a minute in 100 ml of tissue.

# %%
import matplotlib.pyplot as plt
import numpy as np

import gpsysid as gs

rng = np.random.default_rng(0)


def arterial(t):
    since = np.clip(t - 8, 0, None)
    return since**3 * np.exp(-since / 1.5)


def residue(t, transit):
    return np.where(t < 0, 0, np.exp(-np.abs(t) / transit))


def tissue(t, flow, transit, delay=0.0):
    s = np.arange(0.005, 60, 0.01)
    return flow * arterial(t[:, None] - delay - s) @ residue(s, transit) * 0.01


# %% [markdown]
# ## One curve, at uneven times
#
# To save dose, the scanner takes a frame each second during the first pass, and then one every four. The bolus reaches
# this tissue 2.5 s late. `fit_continuous` takes the times as they are, and the arterial curve as a function. A measured
# one goes in as `input=(times, values), hold="linear"`.

# %%
flow, transit, delay = 0.01, 4.0, 2.5
t = np.concatenate([np.arange(1.0, 32), np.arange(32.0, 61, 4)])
y = tissue(t, flow, transit, delay) + rng.normal(0, 0.002, len(t))

post = gs.fit_continuous(t, y, input=arterial)
print(post)

_, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
dense = np.linspace(0, 60, 300)
post.simulate(dense, input=arterial).plot(left)
left.plot(t, y, "k.", label="tissue")
left.plot(dense, arterial(dense) / 20, "C3", label="artery ÷ 20")
left.legend()
lags = np.linspace(0, 25, 300)
post.impulse(lags).plot(right)
right.plot(lags, flow * residue(lags - delay, transit), "k--", label="truth")
right.legend()
plt.show()

# %% [markdown]
# The delay is found to within half a second, and the intervals hold the true flow and volume. The volume is an area,
# which the data gives almost directly. The flow is one point of g, and is several times less certain.

# %%
found_flow, volume = post.impulse().peak(), post.gain()
print(f"Delay {post.delay:.2f} s, truly {delay}")
for name, quantity, true in [("Flow", found_flow, flow), ("Volume", volume, flow * transit)]:
    lower, upper = quantity.interval()
    print(f"{name} {quantity.mean:.4f} (95 %: {lower:.4f} to {upper:.4f}), truly {true}")
    assert lower < true < upper
assert abs(post.delay - delay) < 0.5
assert found_flow.std / found_flow.mean > 3 * volume.std / volume.mean

# %% [markdown]
# ## A slice of voxels
#
# An image has thousands of curves on one even grid, with one arterial input. Tell `fit_many` what is known: a residue
# is positive, and the bolus reaches a voxel between 4 s before the measured artery and 6 s after it. Each voxel then
# gets its own dead time, and all of them share one computation.
#
# This slice has 1,024 voxels. The delay runs from −2 s on the left to 4 s on the right, and a lesion has a third of the
# flow and twice the transit time.

# %%
dt, size = 1.0, 32
t = np.arange(60) * dt
row, column = np.indices((size, size)).reshape(2, -1)
lesion, delays = np.hypot(row - 12, column - 20) < 7, np.linspace(-2, 4, size)
healthy, ill = (np.transpose([tissue(t, *kind, one) for one in delays]) for kind in [(flow, 4.0), (flow / 3, 8.0)])
curves = np.where(lesion, ill[:, column], healthy[:, column])
voxels = gs.Data(arterial(t), curves + rng.normal(0, 0.003, curves.shape), dt=dt)  # a column a voxel

fits = gs.fit_many(voxels, known=gs.Known(dead_time=(-4, 6), monotone=True))
peaks, volumes, arrivals = fits.impulse().peak(), fits.gain(), fits.dead_time()
flows = peaks.mean / dt

figure, axes = plt.subplots(1, 4, figsize=(14, 3), layout="constrained")
images = {"Flow": flows, "Its deviation": peaks.std / dt, "Volume": volumes.mean, "Delay (s)": arrivals.mean}
for ax, (title, image) in zip(axes, images.items(), strict=True):
    figure.colorbar(ax.imshow(image.reshape(size, size)))
    ax.set(title=title, xticks=[], yticks=[])
plt.show()

# %% [markdown]
# The delay shows in its own map and not in the flow's. Every number has an interval, and nine in ten or more of the
# flow's hold the truth.

# %%
lower, upper = np.array(peaks.interval()) / dt
for name, mask, true_flow, true_transit in [("Healthy", ~lesion, flow, 4.0), ("Lesion", lesion, flow / 3, 8.0)]:
    flow_share, volume_share = flows[mask].mean() / true_flow, volumes.mean[mask].mean() / (true_flow * true_transit)
    covered = np.mean((lower[mask] < true_flow) & (true_flow < upper[mask]))
    print(f"{name}: flow {flow_share:.0%} and volume {volume_share:.0%} of the truth; {covered:.0%} of flows covered")
    assert abs(flow_share - 1) < 0.15 and abs(volume_share - 1) < 0.05 and covered > 0.9
left, right = (flows[~lesion & side].mean() for side in (column < 4, column >= size - 4))
assert abs(left / right - 1) < 0.1
assert np.abs(arrivals.mean - delays[column])[~lesion].mean() < 0.3
