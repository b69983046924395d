"""Fitting, scoring and simulating a `Record`, in discrete or in continuous time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpsysid.arguments import same_order
from gpsysid.cli.logs import Record
from gpsysid.errors import DataError, OptionError
from gpsysid.posterior.responses import TimeResponse
from gpsysid.report.page import Score


def known(said: Sequence[tuple[str, dict[str, Any]]], record: Record) -> Any:
    """The `known` option, from each path's facts. Those of all paths, an input and a pair add up, in that order."""
    from gpsysid.inference.known import Known

    inputs, outputs, facts = record.log.inputs, record.log.outputs, defaultdict[str, dict[str, Any]](dict)
    for path, more in said:
        facts["->".join(part.strip() for part in path.split("->"))] |= more
    pairs = {f"{u}->{y}": (y, u) for y in outputs for u in inputs}
    if unknown := [path for path in facts if path not in ("", *inputs, *pairs)]:
        raise OptionError(f"--known names {unknown[0]!r}, which is none of {', '.join([*inputs, *pairs][:20])}.")
    if not inputs:  # an impulse
        return Known(**facts[""])
    return {pair: Known(**facts[""] | facts[pair[1]] | facts[path]) for path, pair in pairs.items()}


def learn_discrete(records: Sequence[Record], holdout: float | None, sampled: bool, options: dict[str, Any]) -> Any:
    """The posterior from all but the last share `holdout` of each record."""
    parts = [record.data[: record.cut(holdout)] for record in records if record.data is not None]
    if sampled:
        from gpsysid.sampling.sample import sample

        return sample(parts, **options)
    from gpsysid.fitting.fit import fit

    return fit(parts, **options)


def learn_continuous(record: Record, holdout: float | None, sampled: bool, options: dict[str, Any]) -> Any:
    """Likewise in continuous time, from one record, which may begin at switch-on or on a running plant."""
    import pandas as pd

    from gpsysid.continuous.fit import fit_continuous
    from gpsysid.continuous.sample import sample_continuous

    log, rows = record.log, record.cut(holdout)
    t, y = log.time[:rows], pd.DataFrame(log.y[:rows], columns=list(log.outputs))
    options = {"initial": "auto"} | options | _drive(record, log.inputs, options.get("start"))
    if sampled:
        return sample_continuous(t, y, **options)
    return fit_continuous(t, y, **{name: value for name, value in options.items() if name != "progress"})


def score(
    posterior: Any,
    record: Record,
    holdout: float | None,
    *,
    horizon: int | None = None,
    past: Any = None,
    start: float | None = None,
    trained: bool = False,
) -> Score:
    """Validate on the last share `holdout` of `record`, or on all of it. `trained` says that it was fitted to."""
    log, data, first = record.log, record.data, record.cut(holdout) if holdout else 0
    time, y = log.time[first:], log.y[first:]
    if data is None:
        same_order(log.outputs, posterior.outputs, record.source)
        validation = posterior.validate(time, y, **_drive(record, posterior.inputs, start))
    else:
        validation = posterior.validate(data[first:], horizon, past=data[:first] if first else past)
    scope = f"the last {len(y):,} of {len(log.y):,} samples" if first else f"all {len(y):,} samples"
    if trained:
        scope += ", held out of the fit" if first else ", which were fitted: that flatters the model, so try --holdout"
    return Score(record.source, scope, validation, time, y, fitted=trained and not first)


def simulation(posterior: Any, record: Record, past: Any, start: float | None, noise: bool) -> TimeResponse:
    """The outputs for the inputs of `record`."""
    if record.data is None:
        return posterior.simulate(record.log.time, noise=noise, **_drive(record, posterior.inputs, start))
    return posterior.simulate(record.data, past, noise=noise)


def _drive(record: Record, names: Sequence[str], start: float | None) -> dict[str, Any]:
    """The `input` and `start` of a continuous-time call. A log without inputs follows an impulse, by default at 0."""
    log = record.log
    if not log.inputs:
        return {"input": "impulse", "start": start} if start is not None else {"input": "impulse"}
    if len(log.inputs) != len(names):
        raise DataError(
            f"The model has the inputs {list(names)}, but {list(log.inputs)} were given. Name one for each."
        )
    same_order(log.inputs, names, record.source)
    pairs = {name: (log.time, column) for name, column in zip(names, log.u.T, strict=True)}
    return {"input": pairs, "start": float(log.time[0]) if start is None else start}
