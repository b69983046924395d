"""A fit's summary as plain values, and as text. Nothing here depends on the kind of posterior."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpsysid.posterior.spread import Quantity

_WIDTH = 100


def plain(value: Any) -> Any:
    """`value` in the types of strict JSON; NaN and infinities become None."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def gain_table(gain: Quantity, outputs: Sequence[str], inputs: Sequence[str]) -> dict[str, dict[str, dict[str, float]]]:
    """Output name to input name to the gain's mean, std and 95 % limits."""
    keys = ("mean", "std", "lower", "upper")
    values = np.reshape([gain.mean, gain.std, *gain.interval()], (4, len(outputs), len(inputs)))
    return {
        y: {u: dict(zip(keys, values[:, row, column].tolist(), strict=True)) for column, u in enumerate(inputs)}
        for row, y in enumerate(outputs)
    }


def plus_minus(mean: float | None, std: float | None) -> str:
    """The text "mean ± std", with the mean's digits down to the second digit of std."""
    if mean is None or std is None:
        return "undetermined"
    std *= std > 1e-12 * abs(mean)  # a gain that is known has only rounding error
    digits = 6 if not (mean and std) else math.floor(math.log10(abs(mean))) - math.floor(math.log10(std)) + 2
    return f"{mean:.{min(max(digits, 3), 8)}g} ± {float(f'{std:.2g}'):g}"


def interval_text(values: Mapping[str, float], factor: float = 1.0, unit: str = "") -> str:
    """A signed mean and its 95 % limits, from an entry of a `gain_table`."""
    mean, lower, upper = (_rounded(factor * values[key]) for key in ("mean", "lower", "upper"))
    return f"{'+' * (values['mean'] > 0)}{mean}{unit} (95 %: {lower} to {upper})"


def paragraphs(rows: Sequence[tuple[str, str]]) -> list[str]:
    """Indented lines of topics and their wrapped text, in two columns."""
    width = max(len(topic) for topic, _ in rows) + 4
    return [
        textwrap.fill(
            text,
            _WIDTH,
            initial_indent=f"  {topic}".ljust(width),
            subsequent_indent=" " * width,
            break_on_hyphens=False,
        ).replace("\N{NO-BREAK SPACE}", " ")
        for topic, text in rows
    ]


def render(summary: Mapping[str, Any], heading: str) -> str:
    """The text of a `to_dict()` summary. Topics that it lacks are left out."""
    lines = [heading, "", verdict_text(summary["verdict"]), *_matrix(summary)]
    for name, part in summary["equations"].items():
        lines += ["", f"Output {name}", *paragraphs(topics(part, len(summary.get("samples", ())) > 1))]
    if summary.get("stability"):
        lines += ["", textwrap.fill(summary["stability"], _WIDTH)]
    if summary.get("warnings"):
        lines += ["", "Warnings", *paragraphs([(note["category"], note["message"]) for note in summary["warnings"]])]
    return "\n".join(lines)


def channel_texts(part: Mapping[str, Any], name: str) -> tuple[str, str, str]:
    """The gain or slope, the dead time and the time constant from the input `name`, in one output's part."""
    gain, dynamics = (part["gain"] or part.get("slope") or {}).get(name), part["dynamics"][name]
    text = plus_minus(gain["mean"], gain["std"]) if gain else "none: it does not settle"
    text += " †" * (name in part.get("silent_inputs", ())) + " *" * (name in part["doubts"])
    delay, lag = ("–" if dynamics[key] is None else _rounded(dynamics[key]) for key in ("dead_time", "time_constant"))
    return text, delay, lag


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _matrix(summary: Mapping[str, Any]) -> list[str]:
    """Rows for each input and a column for each output, in blocks that fit the width; slopes apart from gains."""
    lines = []
    for kind in ("gain", "slope"):
        labels = [""] + [
            text for u in summary["inputs"] for text in (f"{kind} from {u}", "  dead time", "  time constant")
        ]
        columns = [
            [output] + [text for name in summary["inputs"] for text in channel_texts(part, name)]
            for output, part in summary["equations"].items()
            if bool(part.get("slope")) == (kind == "slope")
        ]
        while columns:
            rows = _beside([" "] * len(labels), labels, gap=1)
            rows = _beside(rows, columns.pop(0))
            while columns and len((wider := _beside(rows, columns[0]))[0]) <= _WIDTH:
                rows, columns = wider, columns[1:]
            lines += ["", *(row.rstrip() for row in rows)]
    return [*lines, f"  Gains are ± one sd, and times in the data's unit. {footnotes(summary)}".rstrip()]


def footnotes(summary: Mapping[str, Any]) -> str:
    """What the marks of `channel_texts` mean, for those that are used."""
    notes = {"doubts": "* see the verdict", "silent_inputs": "† no detectable effect"}
    return "; ".join(
        note for key, note in notes.items() if any(part.get(key) for part in summary["equations"].values())
    )


def verdict_text(sentences: Sequence[str]) -> str:
    """The summary's second paragraph."""
    lines = [textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="    ") for text in sentences]
    return "\n".join(["Verdict", *lines])


def _beside(rows: Sequence[str], column: Sequence[str], gap: int = 3) -> list[str]:
    width = max(map(len, column))
    return [row + " " * gap + text.ljust(width) for row, text in zip(rows, column, strict=True)]


def topics(part: Mapping[str, Any], several_records: bool) -> list[tuple[str, str]]:
    """One output's part of a summary as (topic, text) rows."""
    silent = part.get("silent_inputs", ())
    rows = list(part.get("choices", {}).items())
    if silent:
        rows.append(("silent inputs", ", ".join(silent)))
    numbers = {
        "offset": ("offset", ".6g"),
        "noise_std": ("noise sd", ".4g"),
        "degrees_of_freedom": ("degrees of freedom", ".1f"),
        "log_evidence": ("log evidence", ".2f"),
    }
    for key, (topic, style) in numbers.items():
        if part.get(key) is not None and (part[key] or key != "offset"):
            rows.append((topic, format(part[key], style)))
    # They are a kernel's, so they say nothing of an average that a rational member leads.
    if part.get("hyperparameters") and not part.get("choices", {}).get("heaviest", "").startswith("rational"):
        values = (
            f"{key} = {math.nan if value is None else value:.4g}" for key, value in part["hyperparameters"].items()
        )
        rows.append(("hyperparameters", ", ".join(text.replace(" ", "\N{NO-BREAK SPACE}") for text in values)))
    if suspects := part.get("suspect_samples"):
        shown = [f"{sample} of record {record}" if several_records else str(sample) for record, sample in suspects[:10]]
        more = f" and {len(suspects) - 10:,} more (see .outliers)" if len(suspects) > 10 else ""
        rows.append(("suspect samples", ", ".join(shown) + more))
    return rows
