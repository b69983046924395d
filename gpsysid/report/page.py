"""The report: one HTML page that holds all its figures, runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpsysid import __version__, plots
from gpsysid.errors import UnstableError
from gpsysid.posterior.summary import plus_minus, topics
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
    """

    source: str
    scope: str
    validation: Any
    time: np.ndarray
    measured: np.ndarray


@dataclass(frozen=True)
class Figure:
    """An image with its caption. Without an image, the caption says why."""

    title: str
    caption: str
    image: str | None


def figures(posterior: Any, logs: Sequence[tuple[str, Log]], scores: Sequence[Score], length: int | None) -> Any:
    """The page's figures by section. They are drawn apart from the page, which shows any warning that they raise."""
    return {
        "responses": _responses(posterior, length),
        "validation": [_validation(score) for score in scores],
        "data": [_data(source, log) for source, log in logs],
    }


def page(posterior: Any, scores: Sequence[Score], drawn: Any, warnings: Sequence[str], notes: Sequence[str]) -> str:
    """The report's HTML. `drawn` is from `figures`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(loader=PackageLoader("gpsysid.report", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["number"] = lambda value, style=".4g": "undefined" if value is None else format(value, style)
    summary = posterior.to_dict()
    several = len(summary["samples"]) > 1
    return environment.get_template("report.html").render(
        summary=summary,
        topics={name: topics(part, several) for name, part in summary["equations"].items()},
        scores=[(score, score.validation.to_dict()) for score in scores],
        figures=drawn,
        warnings=warnings,
        notes=notes,
        plus_minus=plus_minus,
        version=__version__,
    )


def _responses(posterior: Any, length: int | None) -> list[Figure]:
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
            drawn.append(Figure(title, caption, embedded(respond(extent).plot())))
        except UnstableError as error:
            drawn.append(Figure(title, str(error), None))
    return drawn


def _validation(score: Score) -> list[Figure]:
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
    errors = plots.signal_plot(validation.response.time, validation.residuals, outputs, "Residuals")
    return [
        Figure("Model and measurements", caption, embedded(validation.plot())),
        Figure("Residuals", residuals, embedded(errors)),
    ]


def _data(source: str, log: Log) -> Figure:
    axes = plots.signal_plot(log.time, np.hstack([log.u, log.y]), log.inputs + log.outputs, "")
    return Figure(source, f"{len(log.y):,} samples, as they were read.", embedded(axes))
