"""The steps that turn a file of one format version into the next."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpsysid.saving.records import InconsistentError


def _from_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 1 has no integrators, slow disturbance, suspect inputs, regressors or list of components."""
    if header.get("kind") not in ("Posterior", "SampledPosterior"):
        return
    try:
        model = header["model"]
        estimates = [model["estimate"], *([model["sampling"]["empirical"]] if "sampling" in model else [])]
        for estimate in estimates:
            estimate |= {"opening": -1, "regressors": []}
        for k, equation in enumerate(one for estimate in estimates for one in estimate["equations"]):
            empty = {"input_suspects": np.zeros((0, 3), dtype=int), "start": np.zeros(0), "before": np.zeros(0)}
            arrays |= {f"{k}.{name}": array for name, array in empty.items()}
            equation |= {name: f"{k}.{name}" for name in empty}
            equation |= {"shares": [], "held_out_fit": "nan", "disturbance": 0.0, "drift": 0.0}
    except (KeyError, TypeError):
        raise InconsistentError("model must hold an estimate with its equations") from None


#: For each earlier version, the step that turns its header, and its arrays by name, into those of the next, in place.
MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, np.ndarray]], None]] = {1: _from_1}
