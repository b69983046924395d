"""From the signals as logged to the start of a diagnosis: gaps bridged, and suspect samples set aside."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpsysid.diagnosis import faults
from gpsysid.diagnosis.state import Diagnosis
from gpsysid.errors import DataError
from gpsysid.families import unknowns
from gpsysid.inference.options import Options
from gpsysid.model.design import Gap
from gpsysid.model.signals import Signals
from gpsysid.numerics.gaps import runs


def prepared(signals: Signals, output: int, options: Options) -> Diagnosis:
    """A diagnosis on which no model has been fitted yet. Where the noise is given, every sample is taken as logged."""
    gaps = [
        Gap(record, channel, int(start), int(stop))
        for record, data in enumerate(signals.records)
        for channel in np.flatnonzero(np.isnan(data.u.sum(axis=0))).tolist()
        for start, stop in runs(np.isnan(data.u[:, channel]))
    ]
    diagnosis = bridged(Diagnosis(signals, signals, output, options), gaps)
    if options.noise in (None, "student") and options.model != "arx":
        values = [diagnosis.logged.values(record, "output", output) for record in range(len(signals.records))]
        repeated = [faults.repeats(y) for y in values]
        if any(one.any() for one in repeated):
            kept = [np.where(marked, np.nan, y) for marked, y in zip(repeated, values, strict=True)]
            diagnosis = replace(diagnosis, logged=diagnosis.logged.altered("output", output, kept), repeated=repeated)
    return diagnosis


def bridged(diagnosis: Diagnosis, gaps: list[Gap]) -> Diagnosis:
    """With the inputs in `gaps` at their expected values, and without the outputs there, which rest on them most."""
    signals, records = diagnosis.logged, range(len(diagnosis.logged.records))
    if not gaps:
        return diagnosis
    y = [np.array(signals.values(record, "output", diagnosis.output), dtype=float) for record in records]
    for channel in {gap.channel for gap in gaps}:
        values = [np.array(signals.values(record, "input", channel), dtype=float) for record in records]
        for gap in [one for one in gaps if one.channel == channel]:
            values[gap.record][gap.start : gap.stop] = y[gap.record][gap.start : gap.stop] = np.nan
        if any(np.isnan(one).all() for one in values):
            raise DataError(f"Every sample of the input {signals.inputs[channel]} is missing (NaN). Check the column.")
        signals = signals.altered("input", channel, list(map(unknowns.bridged, values)))
    return replace(diagnosis, logged=signals.altered("output", diagnosis.output, y), gaps=diagnosis.gaps + gaps)


def doubtful_inputs(diagnosis: Diagnosis) -> list[Gap]:
    """Stretches of input that may not be what the plant got: far-out glitches, and the rows that the user excluded."""
    found = []
    for record, data in enumerate(diagnosis.logged.records):
        for channel, values in enumerate(data.u.T):
            spans = faults.glitches(values).tolist() if diagnosis.options.noise in (None, "student") else []
            if data.excluded is not None and not data.excluded.all():
                spans += [
                    span for span in runs(data.excluded).tolist() if np.ptp(values[max(span[0] - 1, 0) : span[1] + 1])
                ]
            found += [Gap(record, channel, start, stop) for start, stop in spans]
    return found
