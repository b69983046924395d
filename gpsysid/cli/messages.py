"""What the commands say. Results go to standard output; notes and warnings go to standard error, once each."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from gpsysid.errors import GpsysidWarning, warn

#: The library's advice to a Python user, and the same for a shell user.
_PHRASES = {
    "pass that as the past: validate(test, past=train)": "give that to gpsysid validate as --past FILE",
    "with inputs= and outputs=": "in the file's header",
    "give dt and no time column": "give --dt and no --time",
    "Give dt and no time column": "Give --dt and no --time",
    "Give only one of time and dt": "Give only one of --time and --dt",
    "with sheet=": "with --sheet",
    "with time=": "with --time",
    "with value=": "with --value",
    "Give a larger dt": "Give a larger --dt",
    "Give Data the right dt": "Check --time or --dt",
    "use predict() with a short horizon": "use gpsysid validate with a short --horizon",
    "Use simulate()": "Use gpsysid simulate",
    "use simulate()": "use gpsysid simulate",
    "plot_trace()": "plot_trace(), in Python,",
    "plot_pairs()": "plot_pairs(), in Python,",
    "(see .outliers)": "(see --json)",
}
_KEYWORD = re.compile(
    r"(?<![\w'\"=-])(model|kernel|lags|delay|noise|noise_variance|initial|offset|criterion|share|device|hold|start"
    r"|sheet|timezone|feedback|integrating|target_accept|chains|draws|warmup)"
    r"""=(?:["']([^"']*)["']|([\w-]+(?:\.\d+)?))"""
)


def in_shell_words(message: str) -> str:
    """`message` with Python's spelling of options, such as model="arx", as --model arx."""
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    return _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2] or found[3] or ''}", message)


class Remarks:
    """A run's notes, which are printed at once, and its warnings, which are printed last."""

    def __init__(self, caught: list[warnings.WarningMessage]) -> None:
        self.notes: list[str] = []
        self._caught = caught

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            click.echo(f"Note: {text}", err=True)

    def recall(self, posterior: Any) -> None:
        """Repeat what a saved model's fit warned of."""
        for finding in posterior.warnings:
            warn(finding.message, GpsysidWarning)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(in_shell_words(str(one.message)) for one in self._caught))

    def finish(self, as_json: bool, values: dict[str, Any], text: str, written: Sequence[str] = ()) -> None:
        """Print the result, as `values` in JSON or as `text`, then the warnings and the files that were `written`."""
        if as_json:
            click.echo(json.dumps(values | {"notes": self.notes, "warnings": self.warnings}, indent=2, allow_nan=False))
        elif text:
            click.echo(text)
        for message in self.warnings:
            click.echo(f"Warning: {message}", err=True)
        for path in written:
            click.echo(f"Wrote {click.format_filename(path)}", err=True)


@contextmanager
def remarking() -> Iterator[Remarks]:
    """Within this, warnings are collected and not shown."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GpsysidWarning)
        yield Remarks(caught)


def summary_text(posterior: Any, scores: Sequence[Any] = ()) -> str:
    """The summary with the verdict of `scores`, and without its last paragraph of warnings, which `Remarks` prints."""
    from gpsysid.posterior.summary import verdict_text  # not at the top, which --help loads
    from gpsysid.report.page import verdict

    heading, _, rest = posterior.summary().rsplit("\n\n", bool(posterior.warnings))[0].split("\n\n", 2)
    sentences = [text for text, _ in verdict(posterior.to_dict(), scores)]
    return in_shell_words("\n\n".join([heading, verdict_text(sentences), rest]))


def validation_text(validation: Any) -> str:
    """Likewise a validation, each of whose notes is a paragraph and was raised as a warning."""
    return str(validation).rsplit("\n\n", len(getattr(validation, "notes", ())))[0]
