"""The report: one HTML page that holds all its figures, runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpsysid import __version__, plots
from gpsysid.errors import UnstableError
from gpsysid.posterior.agreement import figure_rows
from gpsysid.posterior.summary import channel_texts, footnotes, interval_text, topics
from gpsysid.posterior.verdict import FAIR, GOOD, distrusted, held_out, judged
from gpsysid.report.figures import embedded
from gpsysid.tables.log import Log


@dataclass(frozen=True, eq=False)
class Score:
    """A validation, and what it was made on.

    Attributes:
        source: The log's name.
        scope: Which of its samples were scored, in words.
        time: Their times, (N,).
        measured: Their outputs, (N, outputs).
        fitted: Whether the model was fitted to them.
    """

    source: str
    scope: str
    validation: Any
    time: np.ndarray
    measured: np.ndarray
    fitted: bool = False


@dataclass(frozen=True)
class Figure:
    """An image with its caption. Without an image, the caption says why."""

    title: str
    caption: str
    image: str | None


def figures(posterior: Any, logs: Sequence[tuple[str, Log]], scores: Sequence[Score], length: int | None) -> Any:
    """The page's figures by section. They are drawn apart from the page, which shows any warning that they raise."""
    unit = "s" if all(log.origin is not None for _, log in logs) else None  # date stamps are read as seconds
    return {
        "time_unit": unit,
        "responses": _responses(posterior, length, unit),
        "validation": [_validation(score, unit) for score in scores],
        "data": [_data(source, log, unit) for source, log in logs],
    }


def page(posterior: Any, scores: Sequence[Score], drawn: Any, warnings: Sequence[str], notes: Sequence[str]) -> str:
    """The report's HTML. `drawn` is from `figures`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader("gpsysid.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["number"] = lambda value, style=".4g": "undefined" if value is None else format(value, style)
    summary = posterior.to_dict()
    several, results = len(summary["samples"]) > 1, [(score, score.validation.to_dict()) for score in scores]
    return environment.get_template("report.html").render(
        summary=summary,
        topics={name: topics(part, several) for name, part in summary["equations"].items()},
        scores=results,
        verdict=list(verdict(summary, scores)),
        footnotes=footnotes(summary),
        figures=drawn,
        warnings=warnings,
        notes=notes,
        channel_texts=channel_texts,
        figure_rows=figure_rows,
        version=__version__,
    )


def verdict(summary: Any, scores: Sequence[Score]) -> Iterator[tuple[str, bool]]:
    """Sentences, each with whether it is a caution. The fit's own check stands in where no log was held out."""
    tested = False
    for score in scores:
        result = score.validation.to_dict()
        for output, part in result["outputs"].items():
            # On the fitted rows a good fit proves little, but a poor one is no less poor.
            if part["fit"] is None or (score.fitted and part["fit"] >= FAIR):
                continue
            tested, seen = tested or not score.fitted, "fitted" if score.fitted else "held-out"
            scored = f"{output}: the {result['kind']} of {seen} samples of {score.source} has a fit of"
            yield f"{scored} {judged(part['fit'])}", part["fit"] < GOOD
            if not score.fitted and (part["shifted"] or part["changed_gains"]):
                yield _changes(output, part), True
    if not tested:
        caution = any((part.get("held_out_fit") or 0) < GOOD for part in summary["equations"].values())
        yield from ((text, caution) for text in held_out(summary, "--holdout"))
    yield from ((text, True) for text in distrusted(summary))


def _changes(output: str, part: Any) -> str:
    changes = [f"its level by {interval_text(part['shift'])}"] * part["shifted"]
    changes += [
        f"its gain from {u} by {interval_text(part['gain_change'][u], 100, ' %')}" for u in part["changed_gains"]
    ]
    level = f" The fit is {part['fit_without_shift']:.0f} % without the shift." * part["shifted"]
    return f"{output} differs there from the model: {', and '.join(changes)}.{level}"


def _responses(posterior: Any, length: int | None, unit: str | None) -> list[Figure]:
    wanted = [
        ("Step response", "Each output after a unit step in one input, without the offset.", posterior.step, length),
        ("Impulse response", "The g of y = c + g∗u + noise.", posterior.impulse, length),
        (
            "Frequency response",
            "A band that fills the plot is one that the data leave open.",
            posterior.frequency,
            None,
        ),
    ]
    drawn = []
    for title, caption, respond, extent in wanted:
        try:
            drawn.append(Figure(title, caption, embedded(respond(extent).plot(time_unit=unit))))
        except UnstableError as error:
            drawn.append(Figure(title, str(error), None))
    return drawn


def _validation(score: Score, unit: str | None) -> list[Figure]:
    validation = score.validation
    outputs = validation.response.labels.outputs
    caption = "The model, with a band that includes the noise, over the measurements."
    residuals = "Measured minus simulated."
    if hasattr(validation, "autocorrelation"):
        caption += (
            " Time counts from the first sample scored."
            " Below, the residuals' correlations. Outside the grey bounds, autocorrelation means that the noise"
            " model misses something; correlation with an input means missed dynamics, or at negative lags feedback."
        )
        residuals = "One-step prediction errors. Under a right model they look like white noise."
    errors = plots.signal_plot(validation.response.time, validation.residuals, outputs, "Residuals", plots.Units(unit))
    return [
        Figure("Model and measurements", caption, embedded(validation.plot(time_unit=unit))),
        Figure("Residuals", residuals, embedded(errors)),
    ]


def _data(source: str, log: Log, unit: str | None) -> Figure:
    axes = plots.signal_plot(log.time, np.hstack([log.u, log.y]), log.inputs + log.outputs, "", plots.Units(unit))
    return Figure(source, f"{len(log.y):,} samples, as they were read.", embedded(axes))
