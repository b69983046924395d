import numpy as np
import pytest
from scipy import special, stats

from gpsysid.inference.known import Known
from gpsysid.knowledge.conditions import Path, conditioned
from gpsysid.knowledge.truncated import Truncated


@pytest.mark.parametrize("seed", range(3))
def test_an_unlikely_polytope_agrees_with_rejection(seed):
    rng = np.random.default_rng(seed)
    walls = rng.normal(size=(8, 6)) + 0.5
    walls /= np.linalg.norm(walls, axis=1, keepdims=True)
    offsets = rng.uniform(-1.2, 0, 8)
    z = rng.normal(size=(1_000_000, 6))
    inside = z[(z @ walls.T + offsets >= 0).all(axis=1)]
    assert 300 < len(inside) < 25_000  # enough for a reference, and too few for plain draws to serve

    region = Truncated(walls, offsets, rng)
    draws, error = region.draws(4000), inside.std(axis=0) * np.sqrt(1 / len(inside) + 1 / 2000)
    assert (draws @ walls.T + offsets >= -1e-9).all()
    assert region.log_probability == pytest.approx(np.log(len(inside) / len(z)), abs=0.5)
    assert (np.abs(draws.mean(axis=0) - inside.mean(axis=0)) < 4 * error).all()
    assert (
        np.abs(np.quantile(draws, [0.05, 0.95], axis=0) - np.quantile(inside, [0.05, 0.95], axis=0)) < 9 * error
    ).all()


@pytest.mark.parametrize("distance", [5.0, 50.0, 2000.0])
def test_a_far_tail_is_exact(distance):
    region = Truncated(np.eye(1, 3), np.array([-distance]), np.random.default_rng(0))
    draws = region.draws(4000)
    assert region.log_probability == pytest.approx(special.log_ndtr(-distance), abs=0.05)
    assert draws[:, 0].mean() - distance == pytest.approx(1 / distance, rel=0.15)
    assert draws[:, 1:].std() == pytest.approx(1, rel=0.05)


def test_an_empty_polytope_has_no_probability():
    region = Truncated(np.array([[1.0], [-1.0]]), np.array([-1.0, -1.0]), np.random.default_rng(0))
    assert region.log_probability == -np.inf


def path(table):
    return Path(table, np.arange(len(table) + 1.0), np.pad(table, ((1, 0), (0, 0))).cumsum(axis=0), table[:0])


@pytest.mark.parametrize("gain", [(1.2, 1.6), 1.4, None])
def test_a_mixture_agrees_with_rejection(gain):
    rng, weights = np.random.default_rng(1), [0.6, 0.4]
    tables = [np.c_[mean, 0.2 * rng.normal(size=(4, 4))] for mean in ([0.9, 0.4, 0.1, -0.1], [0.3, 0.5, 0.3, 0.2])]
    plain = np.hstack(
        [t[:, :1] + t[:, 1:] @ rng.normal(size=(4, int(w * 1e6))) for t, w in zip(tables, weights, strict=True)]
    )
    low, high = (1.39, 1.41) if gain == 1.4 else gain or (-np.inf, np.inf)
    kept = (
        ((plain >= 0).all(axis=0) | (plain <= 0).all(axis=0)) & (low < plain.sum(axis=0)) & (plain.sum(axis=0) < high)
    )

    found = conditioned(weights, [[path(one)] for one in tables], [Known(gain=gain, monotone=True)])
    draws = np.hstack([table @ matrix for table, matrix in zip(tables, found.maps, strict=True)])
    assert found.weights[0] == pytest.approx(kept[:600_000].sum() / kept.sum(), abs=0.05)
    assert all(stats.ks_2samp(ours, theirs).pvalue > 1e-3 for ours, theirs in zip(draws, plain[:, kept], strict=True))
