"""The coefficients of the columns that enter the outputs without dynamics."""

from __future__ import annotations

import numpy as np

from gpsysid.errors import OptionError
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.spread import Quantity


def regressor_coefficients(ensemble: Ensemble) -> Quantity:
    """β: (outputs, regressors), or (regressors,) for one output."""
    estimate = ensemble.estimate
    if not estimate.regressors:
        raise OptionError("The model has no regressors. Fit gs.Data(u, y, regressors=x) to learn their coefficients.")
    beliefs, rows = [one.belief for one in estimate.equations], slice(-1 - len(estimate.regressors), -1)
    mean, std = np.array([(one.mean[rows], np.linalg.norm(one.root[rows], axis=1)) for one in beliefs]).swapaxes(0, 1)
    mean, std = (mean[0], std[0]) if len(beliefs) == 1 else (mean, std)
    return Quantity(
        "coefficient",
        mean,
        lambda: np.asarray(ensemble.draws().static),
        std=std,
        gaussian=all(one.draws is None for one in beliefs),
        names=(estimate.outputs, estimate.regressors),
    )
