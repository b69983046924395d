"""The state-space models that a posterior exports: exact, or reduced with an account of the loss."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpsysid import export
from gpsysid.arguments import is_whole, whole_number
from gpsysid.errors import GpsysidWarning, OptionError, UnstableError, UnstableWarning, warn
from gpsysid.export import Realization
from gpsysid.limits import check_values
from gpsysid.posterior import polynomials
from gpsysid.posterior.ensemble import Ensemble
from gpsysid.posterior.models import Models
from gpsysid.posterior.reducer import Reducer, numerator


def realizations(
    ensemble: Ensemble, order: int | str | None, keep_delay: bool, draws: int | None, seed: int | None, pade: int | None
) -> list[Realization]:
    """The mean model, or `draws` drawn ones, in state space. With a `pade` order they are in continuous time.

    The other arguments are those of `Posterior.to_control`.
    """
    if not (order is None or order == "auto" or is_whole(order, 1)):
        raise OptionError(f'order must be None (exact), "auto" or a whole number of at least 1; got {order!r}.')
    ensemble.require_causal("state-space form")
    order = "auto" if order is None and pade is not None else order
    models = ensemble.mean
    if draws is not None:
        states = max(models.stop, models.order) * models.b.shape[2]
        check_values(whole_number(draws, "draws") * states * (states if order is None else models.b.shape[3]), "draws")
        models = ensemble.sample(draws, np.random.default_rng(seed))
    if order is None:
        if ensemble.radius >= 1:
            warn(f"{ensemble.instability} So is the exported model.", UnstableWarning)
        return [export.realize(models.a[k], numerator(models[k : k + 1])) for k in range(len(models))]

    if ensemble.radius >= 1:
        raise UnstableError(f"{ensemble.instability} It has no reduced form. Use the exact to_control().")
    integrators = int(ensemble.integrators.sum())
    if order != "auto" and int(order) < integrators:
        raise OptionError(f"The plant has {integrators} integrators, so order must be at least that; got {order}.")
    models = _differenced(models, ensemble)
    if draws is not None and not polynomials.stable(models.a).all():
        raise OptionError("Nearly all draws are unstable and cannot be reduced. Export them with order=None.")
    reducer = Reducer(ensemble, keep_delay, pade)
    best = reducer.reduce(ensemble.differenced, None if order == "auto" else int(order) - integrators)
    system = reducer.finish(ensemble.differenced, best)
    assert system.reduction is not None
    if not best.within and system.reduction.impulse_error > 0.1:
        warn(f"{system.reduction} Raise order, or use order=None for the exact model.", GpsysidWarning)
    if draws is None:
        return [system]
    states = len(best.system.a) if order == "auto" else int(order) - integrators
    each = [models[k : k + 1] for k in range(draws)]
    return [reducer.finish(one, reducer.reduce(one, states, like=best)) for one in each]


def _differenced(models: Models, ensemble: Ensemble) -> Models:
    """`models` without their integrators."""
    a = models.a.copy()
    for row, count in enumerate(ensemble.integrators):
        for _ in range(count):
            a[:, :, row, row] = a[:, :, row, row].cumsum(axis=1)
    return replace(models, a=a[:, : ensemble.differenced.order + 1])
