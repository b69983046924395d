"""The sampler overrides private methods of Pyro's NUTS, so it is held to the stock kernel, draw for draw."""

import numpy as np
import pytest
import reference
import torch
from pyro.infer import MCMC, NUTS

import gpsysid as gs
from gpsysid.sampling.nuts import MAX_TREE_DEPTH, advance
from gpsysid.sampling.sample import objective_of, settle
from gpsysid.sampling.target import Target
from gpsysid.sampling.tuning import Tuning


@pytest.mark.parametrize("step", [0.3, 1.1])
def test_the_draws_are_those_of_stock_nuts(step):
    u, y, _ = reference.record(0, 50)
    _, (selection,) = settle(gs.Data(u, y), reference.textbook(10))
    target = Target(objective_of(selection))
    mode, root = target.laplace(selection.best.evaluation.point)
    own = advance(target, mode, Tuning(root, root, pace=step), 25, seed=1)

    def potential(state):
        z = state["z"]
        density = target.density(mode + root @ z.detach().numpy())
        return (density.value + (z - z.detach()) @ torch.from_numpy(density.slope @ root)) / 2

    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "max_tree_depth": MAX_TREE_DEPTH}
    kernel = NUTS(potential_fn=potential, step_size=step, **fixed)
    start = {"z": torch.zeros(3, dtype=torch.float64)}
    stock = MCMC(kernel, 25, warmup_steps=0, initial_params=start, disable_progbar=True)
    with torch.random.fork_rng():
        torch.manual_seed(int(np.random.default_rng(1).integers(1 << 63)))
        stock.run()
    assert len(np.unique(own.positions[:, 0])) > 12
    np.testing.assert_allclose(own.positions, mode + stock.get_samples()["z"].numpy() @ root.T, atol=1e-6)
