"""The commands' arguments. A model option that is left out is not passed on, so the library's default holds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from click import argument, option

_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_PATH = click.Path()


def _value(text: str) -> Any:
    """A number, a truth value, a word, or a list of these between commas, which may be named as in Heater=30.

    The library checks what it is given.
    """
    if all("=" in part for part in text.split(",")):
        return {part.rpartition("=")[0].strip(): _value(part.rpartition("=")[2]) for part in text.split(",")}
    if "," in text:
        return [_value(part) for part in text.split(",")]
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    word = text.strip().lower()
    return _WORDS.get(word, word)


def _model(name: str, metavar: str, text: str) -> Callable[..., Any]:
    def parse(context: click.Context, parameter: click.Parameter, given: str | None) -> Any:
        return None if given is None or (value := _value(given)) == "auto" else value

    return option(name, metavar=metavar, help=text, callback=parse)


def _held(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, float] | None:
    held = {}
    for pair in pairs:
        name, _, value = pair.rpartition("=")
        if not name or type(number := _value(value)) not in (int, float):
            raise click.BadParameter(f"{pair!r} is not a name and a number, such as decay=0.9.")
        held[name.strip()] = float(number)
    return held or None


def _known(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[tuple] | None:
    """Each as its path, which is "" for all of them, and the arguments of a `Known`."""
    found = []
    for text in texts:
        path, _, facts = text.rpartition(":")
        said: dict[str, Any] = {}
        for fact in facts.split(","):
            name, equals, value = (part.strip() for part in fact.partition("="))
            name, (low, dots, high) = name.replace("-", "_"), value.partition("..")
            if name not in ("gain", "dead_time", "monotone", "settles_by", "absent"):
                raise click.BadParameter(
                    f"{fact!r} is none of gain=, dead-time=, settles-by=, monotone and absent, "
                    "as in Heater:gain=0..5,monotone."
                )
            said[name] = (_value(low or "-inf"), _value(high or "inf")) if dots else _value(value) if equals else True
        found.append((path.strip(), said))
    return found or None


def _share(context: click.Context, parameter: click.Parameter, share: float | None) -> float | None:
    if share is not None and not 0 < share < 1:
        raise click.BadParameter(f"{share:g} is not a share between 0 and 1, such as 0.3.")
    return share


def _all(*decorators: Callable[..., Any]) -> Callable[..., Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


_files = argument("files", nargs=-1, required=True, type=_PATH)
_inputs = option(
    "-i", "--inputs", multiple=True, metavar="COLUMN", help="A name, or a position from 0. Repeat it, or use commas."
)
_outputs = option("-o", "--outputs", multiple=True, metavar="COLUMN", help="Likewise, the outputs.")
_regressors = option("--regressors", multiple=True, metavar="COLUMN", help="Columns that enter without dynamics.")
_clock = _all(
    option("-t", "--time", metavar="COLUMN", help="The times, as numbers or date stamps. They give dt."),
    option("--dt", type=float, help="The time between samples, for a log without times."),
    option("--sheet", metavar="NAME", help="A workbook's sheet, if several have the columns."),
    option("--timezone", metavar="ZONE", help="The zone of local date stamps, such as Europe/Berlin."),
    option("--value", metavar="COLUMN", help="The values in a long export, if several columns could be them."),
)
_scoring = _all(
    option(
        "--exclude",
        multiple=True,
        metavar="A:B|FROM..TO",
        help="Neither fit nor score the samples from A up to B, counted from 0, or between two times. Repeat it.",
    ),
    option("--holdout", type=float, metavar="SHARE", callback=_share, help="Score the last SHARE of each log, as 0.3."),
    option("--horizon", type=click.IntRange(min=1), metavar="N", help="Score prediction N samples ahead."),
)
_past = option(
    "--past",
    metavar="FILE|zero|steady|periodic|estimate",
    help="What came just before the log. By default, as in the fit.",
)
_struck = option("--impulse", is_flag=True, help="Continuous time: the input is a unit impulse at --start, or at 0.")
_start = option("--start", type=float, help="Continuous time: when the input begins. By default, the first row.")
_report = option("--report", type=_PATH, metavar="FILE", help="Write a self-contained HTML report.")
_json = option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on standard output.")

fitting = _all(
    _files,
    _inputs,
    _outputs,
    option("--setpoint", multiple=True, metavar="COLUMN", help="The setpoint of a closed loop; one, or one an output."),
    _regressors,
    _clock,
    _scoring,
    option("--save", type=_PATH, metavar="FILE", help="Write the model, for validate, simulate and gpsysid.load."),
    option("--csv", type=_PATH, metavar="FILE", help="Write the impulse, step and frequency responses."),
    _report,
    option("--length", type=click.IntRange(min=1), metavar="N", help="Samples of response to write and plot."),
    _json,
    _model("--model", "auto|fir|arx", "The model's structure."),
    _model("--kernel", "auto|tc|ss|dc|di|hf|resonant", "The prior over lags; with commas, one an input."),
    _model("--lags", "auto|N", "Coefficients from the delay; with commas, one an input, or NA,NB with --model arx."),
    _model("--delay", "auto|N", "The first lag, or with --continuous the dead time; with commas, one an input."),
    _model("--feedback", "auto|yes|no", "Whether the log was taken in closed loop."),
    _model("--integrating", "auto|0|1|2", "The number of integrators; with commas, one an output."),
    option(
        "--known",
        multiple=True,
        metavar="[INPUT[->OUTPUT]:]FACTS",
        callback=_known,
        help="What is known of a path, as in Heater:gain=0..5,dead-time=12,monotone,settles-by=600 or Fan:absent.",
    ),
    _model("--noise", "auto|white|ar|student", "The noise model."),
    _model("--noise-variance", "NUMBER|ls", "Hold it fixed, at a number or at that of least squares."),
    _model("--initial", "auto|estimate|steady|zero|discard|periodic", "What came before the log."),
    _model("--offset", "yes|no|linear", "A constant, none, or a drift in each output."),
    _model("--criterion", "evidence|sure|gcv|loocv|kfold|holdout", "What tunes the hyperparameters."),
    option("--average/--no-average", default=None, help="Whether bands carry doubt about kernel and hyperparameters."),
    option(
        "--hyperparameters", multiple=True, metavar="NAME=NUMBER", callback=_held, help="Hold one fixed. Repeat it."
    ),
    _model("--share", "auto|none|shape|all", "What the inputs' kernels have in common."),
    option("--device", metavar="NAME", help="Where torch computes, such as cuda. By default, cpu."),
    option("--continuous", is_flag=True, help="Fit in continuous time, at the log's true times, however spaced."),
    _struck,
    _start,
    _model("--hold", "zoh|linear", "Continuous time: the input between its samples. By default, held."),
    option("--tolerance", type=float, help="Continuous time: the expansion's error, in standard deviations."),
    option(
        "--progress/--no-progress",
        default=lambda: sys.stderr.isatty(),
        help="Show the progress of a long run. By default, on a terminal.",
    ),
)

sampler = _all(
    option("--chains", type=int, help="Independent chains."),
    option("--draws", type=int, help="Draws kept from each chain."),
    option("--warmup", type=int, help="Draws of each chain that tune the sampler."),
    option("--seed", type=int, help="The same seed gives the same draws."),
    option("--workers", type=int, help="Processes; -1 for one a core."),
    option("--target-accept", type=float, help="The acceptance rate. Raise it against divergences."),
)

_saved = argument("model", type=_PATH)

validating = _all(
    _saved,
    _files,
    _inputs,
    _outputs,
    _regressors,
    _clock,
    _scoring,
    _past,
    _struck,
    _start,
    option("--csv", type=_PATH, metavar="FILE", help="Write the model's outputs beside the measured ones."),
    _report,
    _json,
)

simulating = _all(
    _saved,
    _files,
    _inputs,
    _regressors,
    _clock,
    _past,
    _struck,
    _start,
    option("--noise", is_flag=True, help="Widen the bands by the noise, so that they hold new measurements."),
    option("--csv", type=_PATH, metavar="FILE", help="Write the outputs here."),
    _json,
)

demonstrating = _all(
    option("--plot", type=_PATH, metavar="FILE", default="demo-impulse.png", show_default=True, help="The PNG."),
    option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Of the input and the noise."),
    _json,
)
