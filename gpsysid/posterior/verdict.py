"""What a summary and a report say first: how well the model simulated held-out data, and what not to trust."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

#: Fits in per cent from which a simulation is called good, and fair.
GOOD, FAIR = 75.0, 40.0

#: The warnings that cast doubt on a gain, each with the reason in a few words.
_REASONS = {
    "UnstableWarning": "the record does not show where the response ends",
    "ExcitationWarning": "the input does not excite enough of the plant",
    "FeedbackWarning": "the loop was closed, so it is only as good as the setpoint or dither that moved it",
    "NoResponseWarning": "no response was detected",
    "SamplerWarning": "the sampler has not converged",
}


def judged(fit: float) -> str:
    """A fit in per cent, and what it means."""
    if fit >= GOOD:
        return f"{fit:.0f} %, which is good."
    if fit >= FAIR:
        return f"{fit:.0f} %, which is fair: noise, disturbances or the model's errors are a large part of the output."
    return f"{fit:.0f} %, which is poor: the model explains little of the output. Do not trust its simulations."


def doubts(summary: Mapping[str, Any], output: str) -> dict[str, list[str]]:
    """For each input whose gain to `output` is in doubt, the reasons. A warning concerns the signals that it names."""
    inputs, outputs = summary["inputs"], summary["outputs"]
    part = summary["equations"][output]
    found: dict[str, list[str]] = {}
    # The longest name first, so that "Flow 2" is not taken for "Flow".
    names = "|".join(map(re.escape, sorted([*inputs, *outputs], key=len, reverse=True)))
    for note in summary["warnings"]:
        named = set(re.findall(rf"(?<!\w)(?:{names})(?!\w)", note["message"]))
        concerned = output in named or named.isdisjoint(outputs)
        # An integrator that the model holds is the answer to that warning, and leaves a sound slope.
        answered = note["category"] == "UnstableWarning" and part.get("slope")
        if note["category"] in _REASONS and concerned and not answered:
            for name in [name for name in inputs if name in named] or inputs:
                found.setdefault(name, []).append(_REASONS[note["category"]])
    for name, gain in (part["gain"] or part.get("slope") or {}).items():
        settled = None not in (gain["lower"], gain["upper"]) and (gain["lower"] > 0 or gain["upper"] < 0)
        if not settled and name not in found and name not in part.get("silent_inputs", ()):
            found[name] = ["it cannot be told from zero"]
    return {name: list(dict.fromkeys(found[name])) for name in inputs if name in found}


def held_out(summary: Mapping[str, Any], remedy: str = "validate()") -> Iterator[str]:
    """A sentence for each output on how the fit's own check went."""
    unscored = [name for name, part in summary["equations"].items() if part.get("held_out_fit") is None]
    for name, part in summary["equations"].items():
        if name not in unscored:
            yield f"{name}: held-out rows of the record were simulated with a fit of {judged(part['held_out_fit'])}"
    if unscored:
        yield f"{_listed(unscored)}: not scored on held-out data. Check it with {remedy} before you rely on it."


def distrusted(summary: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each output and each reason not to trust some of its gains."""
    if summary.get("stable") is False:
        yield "The model is unstable: do not trust a long simulation."
    for output, part in summary["equations"].items():
        reasons: dict[str, list[str]] = {}
        for name, found in part["doubts"].items():
            reasons.setdefault(", and ".join(found), []).append(name)
        kind = "slope" if part.get("slope") else "gain"
        for reason, names in reasons.items():
            verb = "Take care with" if reason == _REASONS["FeedbackWarning"] else "Do not trust"
            yield f"{verb} the {kind} from {_listed(names)} to {output}: {reason}."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
