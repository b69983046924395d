"""What `fit`, `sample`, `validate` and `simulate` do: check the outputs, read, compute, write, and then print."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, get_args

from gpsysid.cli import models
from gpsysid.cli.logs import Reader, Record
from gpsysid.cli.messages import Remarks, remarking, summary_text, validation_text
from gpsysid.cli.outputs import Contents, check_outputs, write_all
from gpsysid.continuous.posterior import ContinuousPosterior
from gpsysid.errors import GpsysidWarning, OptionError, UnstableError, warn
from gpsysid.estimate import Initial
from gpsysid.frequency.posterior import FrequencyPosterior
from gpsysid.limits import check_values
from gpsysid.loading.load import load
from gpsysid.posterior.summary import plain
from gpsysid.report import page, tables
from gpsysid.report.page import Score
from gpsysid.saving.save import write

_DISCRETE_ONLY = (
    "model",
    "lags",
    "share",
    "device",
    "horizon",
    "length",
    "past",
    "setpoint",
    "feedback",
    "integrating",
)
_READING = tuple(field.name for field in fields(Reader))
_CONTINUOUS_ONLY = ("start", "hold", "tolerance")


def learn(
    sampled: bool,
    *,
    files: tuple[str, ...],
    holdout: float | None,
    horizon: int | None,
    save: str | None,
    csv: str | None,
    report: str | None,
    length: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Fit or sample. The options `given` that are not the `Reader`'s go to the library, but for those that are None."""
    options = {name: value for name, value in given.items() if value is not None and name not in _READING}
    reader = Reader(**{name: value for name, value in given.items() if name in _READING})
    continuous = reader.continuous
    _check_time_domain(
        continuous, options | {"horizon": horizon, "length": length, "setpoint": reader.setpoint or None}
    )
    if horizon and not (holdout or report):
        raise OptionError("--horizon says how to score the model. Add --holdout or --report.")
    check_values(length or 0, "--length")
    check_outputs({"--save": save, "--csv": csv, "--report": report}, files)
    with remarking() as remarks:
        records = reader.read(files, remarks)
        if continuous and len(records) > 1:
            raise OptionError("--continuous fits one log. Give one file.")
        if "known" in options:
            options["known"] = models.known(options["known"], records[0])
        if continuous:
            posterior = models.learn_continuous(records[0], holdout, sampled, options)
        else:
            posterior = models.learn_discrete(records, holdout, sampled, options)
        score = partial(models.score, posterior, horizon=horizon, start=options.get("start"), trained=True)
        scores = [score(record, holdout) for record in records] if holdout or report else []
        contents: dict[str, Contents] = {save: partial(write, posterior)} if save else {}
        if csv:
            contents[csv] = _csv(tables.response_table(_responses(posterior, length)))
        if report:
            contents[report] = _report(posterior, records, scores, length, remarks)
        shown = scores if holdout else []
        values = posterior.to_dict() | {"validation": _values(shown)}
        remarks.finish(
            as_json, values, "\n\n".join([summary_text(posterior, scores), *_texts(shown)]), write_all(contents)
        )


def validate(
    *,
    model: str,
    files: tuple[str, ...],
    holdout: float | None,
    horizon: int | None,
    past: str | None,
    start: float | None,
    csv: str | None,
    report: str | None,
    as_json: bool,
    **columns: Any,
) -> None:
    """Score a saved model on each log. `columns` are those of `_reader`."""
    if holdout and past:
        raise OptionError("With --holdout, the log's own earlier rows are the past. Leave --past out.")
    check_outputs({"--csv": csv, "--report": report}, [model, *files, past])
    posterior = load(model)
    reader = _reader(posterior, **columns)
    _check_time_domain(reader.continuous, {"horizon": horizon, "past": past, "start": start})
    with remarking() as remarks:
        remarks.recall(posterior)
        records, before = reader.read(files, remarks), _past(past, reader, remarks)
        scores = [models.score(posterior, one, holdout, horizon=horizon, past=before, start=start) for one in records]
        contents: dict[str, Contents] = {}
        if csv:
            import pandas as pd

            frames = [
                tables.signal_table(one.validation.response, one.time, one.measured).assign(file=one.source)
                for one in scores
            ]
            contents[csv] = _csv(pd.concat(frames))
        if report:
            contents[report] = _report(posterior, records, scores, None, remarks)
        remarks.finish(as_json, {"validation": _values(scores)}, "\n\n".join(_texts(scores)), write_all(contents))


def simulate(
    *,
    model: str,
    files: tuple[str, ...],
    past: str | None,
    start: float | None,
    noise: bool,
    csv: str | None,
    as_json: bool,
    **columns: Any,
) -> None:
    """Run a saved model on a log's inputs. `columns` are those of `_reader`."""
    check_outputs({"--csv": csv}, [model, *files, past])
    posterior = load(model)
    reader = replace(_reader(posterior, **columns), outputs=None, unmeasured=posterior.outputs)
    _check_time_domain(reader.continuous, {"past": past, "start": start})
    with remarking() as remarks:
        remarks.recall(posterior)
        record, *others = reader.read(files, remarks)
        if others:
            raise OptionError("simulate runs one log, and each of these has all the inputs. Give one file.")
        response = models.simulation(posterior, record, _past(past, reader, remarks), start, noise)
        table = tables.signal_table(response, record.log.time)
        values = {}
        if as_json:
            keys, groups = ("mean", "std", "lower", "upper"), table.groupby("output", sort=False)
            signals = {name: {key: rows[key].to_numpy() for key in keys} for name, rows in groups}
            values = plain({"time": record.log.time, "outputs": signals})
        text = "" if csv or as_json else tables.to_csv(table).removesuffix("\n")
        remarks.finish(as_json, values, text, write_all({csv: _csv(table)} if csv else {}))


def _reader(posterior: Any, *, inputs: tuple[str, ...], outputs: tuple[str, ...] = (), **given: Any) -> Reader:
    """For logs that go with a saved model, whose signals' names are the default columns."""
    if isinstance(posterior, FrequencyPosterior):
        raise OptionError("This model was fitted by frequency. Score or run it in Python, after gpsysid.load.")
    continuous = isinstance(posterior, ContinuousPosterior)
    names = inputs or (() if given["impulse"] else posterior.inputs), outputs or posterior.outputs
    given["regressors"] = given["regressors"] or (() if continuous else posterior.estimate.regressors)
    return Reader(*names, **given, continuous=continuous, model_dt=None if continuous else posterior.dt)


def _past(past: str | None, reader: Reader, remarks: Remarks) -> Any:
    if past is None or past in get_args(Initial):
        return past
    return replace(reader, exclude=()).read([past], remarks)[0].data


def _check_time_domain(continuous: bool, given: Mapping[str, Any]) -> None:
    for name in _DISCRETE_ONLY if continuous else _CONTINUOUS_ONLY:
        if given.get(name) is not None:
            raise OptionError(
                f"--{name} is only for models {'without' if continuous else 'with'} --continuous. Leave it out."
            )


def _responses(posterior: Any, length: int | None) -> list[Any]:
    """Those that the model has. One that it lacks is no reason to lose the fit."""
    responses = []
    for respond in (posterior.impulse, posterior.step):
        try:
            responses.append(respond(length))
        except UnstableError as error:
            warn(str(error), GpsysidWarning)
    with suppress(UnstableError):  # the summary already shows that it has no gain
        frequency = posterior.frequency()
        responses += [frequency.magnitude, frequency.phase]
    return responses


def _csv(table: Any) -> bytes:
    text = tables.to_csv(table)
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")  # Excel needs the mark to show °C


def _report(
    posterior: Any, records: Sequence[Record], scores: Sequence[Score], length: int | None, remarks: Remarks
) -> bytes:
    import matplotlib

    matplotlib.use("agg")
    drawn = page.figures(posterior, [(record.source, record.log) for record in records], scores, length)
    return page.page(posterior, scores, drawn, remarks.warnings, remarks.notes).encode(errors="replace")


def _values(scores: Sequence[Score]) -> list[dict[str, Any]]:
    return [{"file": score.source} | score.validation.to_dict() for score in scores]


def _texts(scores: Sequence[Score]) -> list[str]:
    return [f"{score.source}: {score.scope}\n{validation_text(score.validation)}" for score in scores]
