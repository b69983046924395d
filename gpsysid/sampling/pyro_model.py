"""The prior and the evidence as one part of a Pyro model that the user writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyro
import torch
from torch import Tensor

from gpsysid.arguments import choice, usage
from gpsysid.data import Data
from gpsysid.errors import DataError, OptionError
from gpsysid.sampling import sites
from gpsysid.sampling.group import GroupResponse
from gpsysid.sampling.plant import Evidence, Plant

#: What subjects have unless the options say otherwise, so that their responses lie on the same lags.
_ALIKE = {"model": "fir", "kernel": "tc", "delay": 0, "share": "shape", "integrating": 0, "average": False}


class PyroModel:
    """A Pyro model of one output, with the impulse response integrated out. Call it inside a model of your own.

    Args:
        data: One experiment, or a list of them on the same plant.
        name: Goes before each site's name, as in "plant.decay", so that one model can hold several plants.
        **options: The model, as for `fit`. What is left on "auto" is settled by empirical Bayes, once.

    Attributes:
        names: The hyperparameters that are not fixed.
        start: Site to value at the posterior's mode under `sample`'s priors, for `init_to_value`.
    """

    @usage("gs.PyroModel(gs.Data(u, y), name)")
    def __init__(self, data: Data | Sequence[Data], name: str = "", **options: Any) -> None:
        self._hold([Plant(data, options)], name, batched=False)

    @classmethod
    def subjects(cls, data: Sequence[Data | Sequence[Data]], name: str = "", **options: Any) -> PyroModel:
        """A batch with a plant for each entry of `data`, to be called under a `pyro.plate` of that size.

        `lags` must be given. Unless the options say otherwise, each is an FIR from lag 0 with the TC kernel.
        """
        if not isinstance(data, list | tuple) or not data:
            raise DataError("Pass a list with one Data, or one list of experiments, for each subject.")
        if "lags" not in options:
            raise OptionError("Subjects need their responses on the same lags. Give lags, such as lags=40.")
        plants = [Plant(one, _ALIKE | options) for one in data]
        kinds = [(one.regression.terms, one.target.evidence.names) for one in plants]
        for k, plant in enumerate(plants):
            if kinds[k] != kinds[0] or abs(plant.signals.dt / plants[0].signals.dt - 1) > 1e-3:
                raise DataError(
                    f"Subject {k} differs from the first in its dt, inputs, lags or kernel. "
                    'Give each the same signals, and leave none of lags, delay and kernel on "auto".'
                )
        model = cls.__new__(cls)
        model._hold(plants, name, batched=True)
        return model

    def _hold(self, plants: list[Plant], name: str, *, batched: bool) -> None:
        self._plants, self._batched, self._prefix = plants, batched, f"{name}." if name else ""
        self.names = tuple(sites.free_names(plants[0].target))
        modes = [one.target.evidence.values(one.mode) for one in plants]
        starts = {key: torch.tensor([one[key] for one in modes], dtype=torch.float64) for key in self.names}
        self.start = {self._prefix + key: values if batched else values[0] for key, values in starts.items()}

    def group(self, name: str = "group", kernel: Any = "ss") -> GroupResponse:
        """A process on the same lags under `kernel`, whose draw serves as `mean`."""
        self._mean(torch.zeros(self._plants[0].regression.edges[-1]))
        return GroupResponse(self._plants, name, kernel)

    def __call__(
        self,
        hyperparameters: Mapping[str, Any] | None = None,
        *,
        mean: Any = None,
        predict: Literal["prior", "posterior"] | None = None,
        index: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Add log p(y | hyperparameters, mean) to the model, and return the hyperparameters.

        Args:
            hyperparameters: Those to take as they are, in the data's units. Each of the rest becomes a sample site,
                under the prior registered on the kernel or else the default. Batch shapes broadcast.
            mean: The prior mean of the coefficients, the inputs' end to end, (..., coefficients). By default zero.
            predict: For `Predictive`: also draw the sites "g", (..., coefficients), from the prior or given the
                record, and "y", (..., samples), a new output for it. Both are returned too.
            index: The subjects in a plate's subsample.
        """
        plants = self._plants if index is None else [self._plants[k] for k in index.tolist()]
        predict, means = predict and choice("predict", predict, ("prior", "posterior")), self._mean(mean)
        values, points = sites.sampled([one.target for one in plants], self._batched, self._prefix, hyperparameters)
        batch = torch.broadcast_shapes(points.shape[:-1], means.shape[:-1], (len(plants),) * self._batched)
        points, means = (one.expand(*batch, -1).reshape(batch.numel(), -1) for one in (points, means))
        plants = plants * (batch.numel() // len(plants))
        if pyro.poutine.get_mask() is not False:  # Predictive has no use for densities
            pyro.factor(self._prefix + "evidence", Evidence.apply(points, means, plants).reshape(batch))
        if predict:
            seeds = torch.randint(1 << 62, (len(plants),)).tolist()
            each = zip(plants, points.detach().numpy(), means.detach().numpy(), seeds, strict=True)
            drawn = [plant.draw(point, centre, predict == "posterior", seed) for plant, point, centre, seed in each]
            for key, parts in zip("gy", zip(*drawn, strict=True), strict=True):
                table = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, parts)), True, torch.nan)
                # Unlike `pyro.deterministic`, this takes the NaN of a sample that was not observed.
                values[key] = table.reshape(*batch, -1)
                point_mass = pyro.distributions.Delta(values[key], event_dim=1, validate_args=False).mask(False)
                pyro.sample(self._prefix + key, point_mass, obs=values[key], infer={"_deterministic": True})
        return values

    def _mean(self, mean: Any) -> Tensor:
        regression = self._plants[0].regression
        size = regression.edges[-1]
        if mean is None:
            return torch.zeros(size, dtype=torch.float64)
        if None in self._plants[0].selection.best.structure.options.delay or any(
            one.regression.is_arx or size != sum(term.count for term in one.regression.terms) for one in self._plants
        ):
            raise OptionError(
                'A prior mean needs a coefficient on each of some known lags. Give model="fir", lags and delay.'
            )
        mean = torch.as_tensor(mean, dtype=torch.float64)
        if mean.shape[-1:] != (size,):
            raise OptionError(f"mean must end in an axis of the {size} coefficients; got shape {tuple(mean.shape)}.")
        return mean

    def posterior(self, samples: Mapping[str, Any], seed: int = 0, *, mean: Any = None) -> Any:
        """The `Posterior` mixed over draws such as `MCMC.get_samples()` gives; for subjects, a list of them.

        Each hyperparameter is looked up under its site's name, and then under its own. `mean` has the same draws of the
        prior mean, (draws, ..., coefficients), or one for all.
        """
        objective, count, columns = self._plants[0].target.evidence, len(self._plants), {}

        def by_plant(values: Tensor) -> np.ndarray:
            """(draws, ..., k) as (draws, plants, k)."""
            own = self._batched and values.ndim > 2 and values.shape[-2] == count
            return values.detach().reshape(-1, count if own else 1, values.shape[-1]).expand(-1, count, -1).numpy()

        for key, index in sites.free_names(self._plants[0].target).items():
            values = samples.get(self._prefix + key, samples.get(key))
            if values is None:
                raise OptionError(f"The samples hold no {self._prefix + key!r}. Add its draws under that name.")
            values = torch.as_tensor(values, dtype=torch.float64)[..., None]
            columns[index] = by_plant(sites.locate(objective.coordinates[index], values))[..., 0]
        means = by_plant(self._mean(mean))
        draws = max(map(len, [*columns.values(), means]))
        if not all(
            len(one) in (1, draws) and len(one) and np.isfinite(one).all() for one in [*columns.values(), means]
        ):
            raise OptionError("Each hyperparameter needs one value or as many draws as the rest, inside its bounds.")
        points = np.tile([one.target.evidence.origin for one in self._plants], (draws, 1, 1))
        for index, column in columns.items():
            points[..., index] = column
        means = np.broadcast_to(means, (draws, *means.shape[1:]))
        found = [plant.posterior(points[:, k], means[:, k], seed) for k, plant in enumerate(self._plants)]
        return found if self._batched else found[0]
