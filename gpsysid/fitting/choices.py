"""The lines of a summary that say what was chosen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpsysid.diagnosis.state import Diagnosis
from gpsysid.estimate import Term
from gpsysid.families.component import Component
from gpsysid.fitting.weights import Weighted
from gpsysid.inference.candidate import Candidate

_INITIALS = {
    "zero": ": as if the inputs were 0 before the record",
    "steady": ": as if the inputs had been held at their first values",
    "estimate": ": the effect of the unknown past is fitted",
    "discard": ": rows that reach back before the record are left out",
    "periodic": ": the record is whole periods in steady state",
}

_FAMILIES = {"kernel": "FIR with a kernel", "rational": "rational", "arx": "ARX"}


def given(best: Candidate, terms: Sequence[Term] | None = None) -> dict[str, str]:
    """For one kernel on one structure."""
    structure, regression = best.structure, best.regression
    options, terms = structure.options, terms or regression.terms
    names = [
        (regression.signals.inputs if one.kind == "input" else regression.signals.outputs)[one.channel] for one in terms
    ]
    lines = {
        "model": "ARX" if regression.is_arx else "FIR",
        "kernel": _listed(regression.names, [kernel.label for kernel in structure.kernels]),
        "lags": _listed(names, [f"{term.count} ({term.first} to {term.stop - 1})" for term in terms]),
        "delay": _listed(names, [str(term.first) for term in terms if term.kind == "input"]),
        "initial": regression.initial + ("" if options.initial else " fits best") + _INITIALS[regression.initial],
        "noise": "white",
    }
    if len(regression.terms) > 1:
        lines["share"] = structure.share
    return lines | {"tuning": options.criterion if isinstance(options.criterion, str) else "oracle"}


def chosen(
    best: Candidate, weighted: Sequence[Weighted], terms: Sequence[Term], diagnosis: Diagnosis, alone: bool
) -> dict[str, str]:
    """For a weighted list of components, heaviest first."""
    members, design = [(one.weight, one.component) for one in weighted], weighted[0].design
    lines, heaviest = given(best, terms), weighted[0].component
    lines["initial"] = design.initial + ("" if diagnosis.options.initial else " fits best") + _INITIALS[design.initial]
    lines["noise"] = diagnosis.describe(design)
    if heaviest.design.integrators:
        lines["integrators"] = str(heaviest.design.integrators) + " fit best" * (
            diagnosis.options.integrating[design.output] is None
        )
    if (beyond := max(term.stop for term in terms) - max(design.signals.lengths)) > 0:
        lines["lags"] += f"; the last {beyond:,} lie past the record, and continue its decay"
    if alone:
        return lines
    families = _shares((_FAMILIES[one.family], weight) for weight, one in members)
    if {one.family for _, one in members} != {"arx"} or len(families) > 1:
        lines["model"] = _text(families) if len(families) > 1 or heaviest.family == "rational" else "FIR"
    kernels = _shares((one.structure, weight) for weight, one in members if one.family != "rational")
    del lines["kernel"]
    if heaviest.family == "rational":
        lines.pop("share", None)
    else:
        lines["kernel"] = _text(kernels)
    lines["heaviest"] = (
        f"{_FAMILIES[heaviest.family]}, {heaviest.structure}; noise {heaviest.design.noise} (see .components)"
    )
    inputs = design.signals.inputs
    lines["delay"] = _listed(inputs, [_delay(members, channel) for channel in range(len(inputs))])
    lines["tuning"] = "evidence" + " and held-out simulation" * (len(families) > 1) + ", averaged"
    return lines


def _listed(names: Sequence[str], values: list[str]) -> str:
    return values[0] if len(set(values)) == 1 else ", ".join(map("{}: {}".format, names, values))


def _shares(pairs: Iterable[tuple[object, float]]) -> list[tuple]:
    """Each key's part of the total, largest first."""
    totals: defaultdict[object, float] = defaultdict(float)
    for key, weight in pairs:
        totals[key] += weight
    return [(key, weight / sum(totals.values())) for key, weight in sorted(totals.items(), key=lambda one: -one[1])]


def _text(shares: list[tuple]) -> str:
    named = [(name, share) for name, share in shares if share > 0.01]
    return named[0][0] if len(named) == 1 else ", ".join(f"{name} {share:.0%}" for name, share in named)


def _delay(members: Sequence[tuple[float, Component]], channel: int) -> str:
    shares = _shares((lag, weight * part) for weight, one in members for lag, part in one.delay_shares(channel).items())
    if not shares:
        return "not known"
    (best, share), *rest = shares
    likely = [best, *(delay for delay, other in rest if other > 0.02)]
    if share > 0.95 or len(likely) == 1:
        return str(best)
    return f"{best} (probability {share:.0%}; {min(likely)} to {max(likely)} are possible)"
