"""`fit_many`: one posterior for each of many independent records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from gpsysid import errors
from gpsysid.arguments import usage
from gpsysid.data import Data
from gpsysid.errors import DataError, FailedRecordWarning
from gpsysid.estimate import Estimate
from gpsysid.fitting.fit import estimate_of
from gpsysid.inference.known import Known, by_path
from gpsysid.inference.options import Options
from gpsysid.many.fits import Fits
from gpsysid.many.maps import fit_maps, suits
from gpsysid.many.shared import SharedFit, fit_shared, shareable
from gpsysid.model.signals import Signals
from gpsysid.numerics.progress import progress_bar

#: Fewer records than this do not pay for the shared grid of decays.
_FEWEST_SHARED = 48

#: Output samples in one shared task, which bounds its memory.
_TASK_VALUES = 8_000_000

#: Records in one task of `fit_maps`: enough to pay for its outputs.
_TASK_RECORDS = 2500


@usage("gs.fit_many([gs.Data(u, y), ...])")
def fit_many(records: Data | Iterable[Data], *, workers: int | None = None, **options: Any) -> Fits:
    """Fit each record on its own, as `fit` would: voxels, channels, Monte Carlo runs.

    Records with the same single input share their factorisations, if every option of a plug-in FIR model is given
    and the kernel has one shape ("tc", "ss", "di", "hf"). If that input is smooth, as a bolus is, and `known` gives a
    range of `dead_time`, they share a prior of washout shapes instead, and each gets its own fractional dead time.
    A record that cannot be fitted is reported in a warning and in `Fits.failures`, and the others are kept.

    Args:
        records: A list of `Data`; or one `Data`, each of whose outputs is a record.
        workers: Processes, as joblib's `n_jobs`; −1 is one a core. None follows `joblib.parallel_config`, which is
            also the way to a Dask cluster, and is otherwise 1.
        options: `fit`'s, for every record.
    """
    listed = _by_output(records) if isinstance(records, Data) else list(records)
    sample = next((record for record in listed if isinstance(record, Data)), None)
    if sample is None:
        raise DataError("fit_many takes a list of Data objects, or one Data with a record in each output column.")
    if isinstance(records, Data):  # its outputs' names are checked here, since each record has only one of them
        by_path(options.get("known"), records.inputs, records.outputs)
    # A bad option stops the call, rather than each record.
    parsed = Options.parse(_own(options, sample), Signals(sample))
    results: list[Any] = [None] * len(listed)
    # A generator lets the bar move as records finish, but joblib's multiprocessing backend has none.
    run = Parallel(workers, return_as="generator" if get_active_backend()[0].supports_return_generator else "list")
    with progress_bar(parsed.progress, total=len(listed), unit=" records") as bar:
        parts = _delayed_groups(listed, options)
        maps = (delayed(fit_maps)([listed[k] for k in part], known, options) for known, part in parts)
        for found, (_, part) in zip(run(maps), parts, strict=True):
            for index, result in zip(part, found, strict=True):
                results[index] = result
            bar.update(sum(map(bool, found)))
        groups = [] if options.get("known") else _groups(listed, parsed)
        quiet = replace(parsed, progress=False)
        tasks = (delayed(_shared)(listed[group[0]], [listed[k].y[:, 0] for k in group], quiet) for group in groups)
        for shared, group in zip(run(tasks), groups, strict=True):
            for place in np.flatnonzero(shared.optima.trusted) if shared else ():
                results[group[place]] = partial(shared.estimate, place, listed[group[place]])
                bar.update()
        alone = [index for index, result in enumerate(results) if result is None]
        for result, index in zip(run(delayed(_alone)(listed[k], options) for k in alone), alone, strict=True):
            results[index] = result
            bar.update()
    fits = Fits(results)
    _report(fits, [result for result in results if isinstance(result, Estimate)])
    return fits


def _by_output(data: Data) -> list[Data]:
    records = [copy(data) for _ in data.outputs]
    for column, record in enumerate(records):
        record.y, record.outputs = data.y[:, column : column + 1], data.outputs[column : column + 1]
    return records


def _own(options: Mapping[str, Any], record: Data) -> dict[str, Any]:
    """`options` without what is known of other records' outputs."""
    known = options.get("known")
    if isinstance(known, Mapping):
        known = {key: one for key, one in known.items() if not isinstance(key, tuple) or key[0] in record.outputs}
    return {**options, "known": known}


def _by_input(records: list[Data]) -> list[list[int]]:
    """The records with one input and one output that varies and has no gaps, in groups with the same input and dt."""
    groups: defaultdict[tuple[bytes, float], list[int]] = defaultdict(list)
    for index, one in enumerate(records):
        single = isinstance(one, Data) and one.u.shape[1] == one.y.shape[1] == 1 and one.regressors is None
        if single and one.y.min() < one.y.max():  # false too where a sample is missing
            groups[np.asarray(one.u, dtype=float).tobytes(), one.dt].append(index)
    return list(groups.values())


def _delayed_groups(records: list[Data], options: Mapping[str, Any]) -> list[tuple[Known, list[int]]]:
    """The records that `fit_maps` suits, in groups of bounded size, each with what is known of it."""
    found = []
    for group in _by_input(records) if options.get("known") else ():
        alike: defaultdict[Known, list[int]] = defaultdict(list)
        for index in group:
            one = records[index]
            with suppress(errors.OptionError):  # the record then meets the cause on its own
                alike[by_path(_own(options, one)["known"], one.inputs, one.outputs)[0][0]].append(index)
        for known, part in alike.items():
            if suits(records[part[0]], known, options):
                found += [(known, part[start : start + _TASK_RECORDS]) for start in range(0, len(part), _TASK_RECORDS)]
    return found


def _groups(records: list[Data], options: Options) -> list[list[int]]:
    """The records that can share factorisations, in groups of bounded size."""
    candidates = [k for k, one in enumerate(records) if isinstance(one, Data) and one.u.shape[1] == one.y.shape[1] == 1]
    if len(candidates) < _FEWEST_SHARED or not shareable(Signals(records[candidates[0]]), options):
        return []
    groups = []
    for group in _by_input(records):
        if len(group) >= _FEWEST_SHARED and shareable(Signals(records[group[0]]), options):
            parts = 1 + len(group) * max(len(records[group[0]]), options.lags[0] or 0) // _TASK_VALUES
            groups += [part.tolist() for part in np.array_split(group, min(parts, len(group)))]
    return groups


def _shared(first: Data, outputs: list[np.ndarray], options: Options) -> SharedFit | None:
    try:
        return fit_shared(first, outputs, options)
    except errors.GpsysidError:  # each record then meets the cause on its own
        return None


def _alone(record: Data, options: Mapping[str, Any]) -> Estimate | Exception:
    try:
        signals = Signals(record)
        return estimate_of(signals, Options.parse(_own(options, record) | {"progress": False}, signals))
    except Exception as error:  # whatever it is, the other records must not be lost
        return error.with_traceback(None)


def _report(fits: Fits, estimates: list[Estimate]) -> None:
    if fits.failures:
        index, error = next(iter(fits.failures.items()))
        message = (
            f"{len(fits.failures)} of {len(fits)} records could not be fitted; see .failures. Record {index}: {error}"
        )
        errors.warn(message, FailedRecordWarning)
    findings = [finding for estimate in estimates for finding in estimate.findings]
    for category, count in Counter(finding.category for finding in findings).items():
        example = next(finding.message for finding in findings if finding.category == category)
        message = f"On {count} of {len(fits)} records (see each one's .warnings), for example: {example}"
        errors.warn(message, getattr(errors, category))
