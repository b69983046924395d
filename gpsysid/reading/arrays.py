"""The arrays in a MATLAB or NumPy file as a table: a vector is one column, and a matrix is several."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpsysid.arguments import is_number
from gpsysid.errors import DataError, GpsysidError
from gpsysid.reading.sizes import check_archive, check_unpacked
from gpsysid.tables.table import Table, bare_name

_MAX_CHANNELS = 1000

#: What MATLAB's iddata, Octave's, and people call a sample time, and a sample rate.
_STEPS = ("ts", "tsam", "dt", "sampletime")
_RATES = ("fs", "samplerate")


class Unusable(str):
    """In place of a variable, why it cannot be a signal."""


def npz_table(path: Path) -> Table:
    """The arrays in an .npz file. Those that would need unpickling are never read."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, path)
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            plain, total = [], 0
            for member in members:
                with archive.open(member) as stream:
                    shape, dtype = npy_header(stream)
                total += math.prod(shape) * max(8, dtype.itemsize)
                check_unpacked(total, path)
                plain.append(not dtype.hasobject)
            variables = {}
            for member, readable in zip(members, plain, strict=True):
                with archive.open(member) as stream:
                    array = np.lib.format.read_array(stream, allow_pickle=False) if readable else None
                variables[member.filename.removesuffix(".npy")] = array
    except GpsysidError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DataError(f"{path} is damaged or not an .npz file ({error}). Save it again with numpy.savez.") from None
    return array_table(str(path), variables)


def npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype that an .npy stream states."""
    old = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    return shape, dtype


def array_table(source: str, variables: dict[str, Any]) -> Table:
    """The table of named arrays. A struct's field is `run.u`, and an element of a struct or cell array `run[0]`."""
    import pandas as pd

    names: list[str] = []
    table = Table(source, [], [names], lambda row: f"sample {row}")
    leaves = dict(leaf for name, value in variables.items() for leaf in _flatten(name, value))
    scalars, members = {}, {}
    for name, value in leaves.items():
        array = np.squeeze(value if isinstance(value, np.ndarray) or np.isscalar(value) else np.asarray(None))
        if isinstance(value, Unusable):
            table.unusable[name] = value
        elif array.dtype.kind not in "fiubcmMU":
            table.unusable[name] = "holds objects, which are never loaded. Save it as a plain array of numbers."
        elif array.ndim not in (1, 2) or not array.size or (array.ndim == 2 and min(array.shape) > _MAX_CHANNELS):
            table.unusable[name] = f"has shape {array.shape}, but a signal is (N,) or (N, channels)."
            if not array.ndim:
                scope, _, field = name.rpartition(".")
                scalars[scope, bare_name(field)] = name, array.item()
        else:
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            # Time runs along the longer side, as no record has more channels than samples.
            channels = [array] if array.ndim == 1 else list(array if len(array) < array.shape[1] else array.T)
            members[name] = list(range(len(names), len(names) + len(channels)))
            names += [name] if array.ndim == 1 else [f"{name}[{k}]" for k in range(len(channels))]
            table.columns += [pd.Series(channel, copy=False) for channel in channels]
    if not names and not table.unusable:
        raise DataError(f"{source} holds no arrays.")
    for name, positions in members.items():
        scope = name.rpartition(".")[0]
        as_matlab = re.sub(r"\[(\d+)\](?=\.)", lambda index: f"({int(index[1]) + 1})", name)
        table.groups |= {name: positions, as_matlab: positions}
        # dSPACE and Simulink keep a signal's name beside its values, in each element of a struct array.
        label = next((scalars[scope, key][1] for key in ("name", "label") if (scope, key) in scalars), None)
        if scope.endswith("]") and isinstance(label, str) and label and label not in leaves:
            table.unusable |= (
                {label: "names several arrays. Give the field's own name."} if label in table.groups else {}
            )
            table.groups[label] = positions
        if step := _stored_step(scope, scalars):
            table.steps |= dict.fromkeys(positions, step)
    return table


def _stored_step(scope: str, scalars: dict[tuple[str, str], tuple[str, Any]]) -> tuple[str, float] | None:
    """The name and value of the sample time in the struct `scope`, or in the nearest one around it."""
    for field in (*_STEPS, *_RATES):
        name, value = scalars.get((scope, field), ("", None))
        if is_number(value, 0):  # MATLAB writes -1 for one that is not known
            return name, float(value) if field in _STEPS else 1 / value
    return _stored_step(scope.rpartition(".")[0], scalars) if scope else None


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`value` under its name, or each of its fields or elements."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        fields = value.dtype.names
        if value.dtype.hasobject:
            value = [dict(zip(fields, element.item(), strict=True)) for element in value.ravel(order="F")]
        else:
            value = {field: value[field] for field in fields}
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = list(value.ravel(order="F"))
    if isinstance(value, dict):
        for field, part in value.items():
            yield from _flatten(f"{name}.{field}", part)
    elif not isinstance(value, list):
        yield name, value
    elif len(value) == 1:
        yield from _flatten(name, value[0])
    elif all(map(_is_scalar, value)):
        yield name, np.array(value)
    elif all(
        isinstance(one, dict) and one.keys() == value[0].keys() and all(map(_is_scalar, one.values())) for one in value
    ):
        yield from _flatten(name, {field: [one[field] for one in value] for field in value[0]})  # one sample an element
    elif len(value) > _MAX_CHANNELS:
        yield name, Unusable(f"has {len(value):,} elements. Save the signals as plain arrays.")
    else:
        yield name, Unusable(f"has {len(value)} elements. Choose one, as in '{name}[0]'.")
        for k, element in enumerate(value):
            yield from _flatten(f"{name}[{k}]", element)


def _is_scalar(value: Any) -> bool:
    return np.isscalar(value) or (isinstance(value, np.ndarray) and not value.ndim and not value.dtype.hasobject)
