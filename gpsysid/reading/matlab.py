"""A MAT-file's variables as a table."""

from __future__ import annotations

import math
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from gpsysid.errors import DataError, GpsysidError
from gpsysid.reading.arrays import Unusable, array_table
from gpsysid.reading.sizes import check_unpacked
from gpsysid.tables.table import Table

_HEADER_BYTES = 128
_COMPRESSED = 15

_OBJECT = Unusable(
    "is a MATLAB object, which only MATLAB can open. Save its fields as arrays, as in "
    "u = z.InputData; y = z.OutputData; Ts = z.Ts; save(name, 'u', 'y', 'Ts')."
)


def mat_table(path: Path) -> Table:
    """The variables in a MAT-file of any version."""
    from scipy.io import matlab

    try:
        with path.open("rb") as stream:
            version = matlab.matfile_version(stream)[0]
            variables = _version_7_3(path) if version == 2 else _earlier(stream, version, path)
    except GpsysidError:
        raise
    except (matlab.MatReadError, zlib.error, struct.error, OSError, ValueError, TypeError, LookupError) as error:
        raise DataError(f"{path} is damaged or not a MAT-file ({error}). Save it again with '-v7'.") from None
    return array_table(str(path), variables)


def _version_7_3(path: Path) -> dict[str, Any]:
    try:
        import h5py
        import mat73
    except ImportError:
        raise DataError(f"{path} is a version 7.3 MAT-file, which needs: pip install 'gpsysid[matlab]'") from None
    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(8 * (getattr(item, "size", 0) or 0)))
        objects = {name: _OBJECT for name, item in file.items() if "MATLAB_object_decode" in item.attrs}
    check_unpacked(sum(sizes), path)
    return {**mat73.loadmat(path, verbose=False), **objects}


def _earlier(stream: IO[bytes], version: int, path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, matlab, whosmat

    parts = [stream]
    if version == 1:
        check_unpacked(_unpacked(stream), path)
        # One at a time, because SciPy cannot list a file that holds an object, and calls every object "None".
        parts = [part for _, part in matlab.varmats_from_mat(stream)]
    # MATLAB stores small whole numbers in one byte each, so the shapes count too.
    shapes = []
    for part in parts:
        with suppress(TypeError):
            shapes += [shape for _, shape, kind in whosmat(part) if kind != "sparse"]
    check_unpacked(sum(8 * math.prod(map(int, shape)) for shape in shapes), path)
    variables = {}
    for part in parts:
        for name, value in loadmat(part, squeeze_me=True).items():
            if isinstance(value, matlab.MatlabOpaque):
                variables[value.item()[0].decode("latin1") if name == "None" else name] = _OBJECT
            elif not name.startswith("__"):
                variables[name] = value
    return variables


def _unpacked(stream: IO[bytes]) -> int:
    """The bytes in a version 5 file's variables. Each starts with its type and size, inside any compression."""
    stream.seek(_HEADER_BYTES - 2)
    tag = struct.Struct("<II" if stream.read(2) == b"IM" else ">II")
    total = 0
    while len(head := stream.read(tag.size)) == tag.size:
        kind, size = tag.unpack(head)
        end = stream.tell() + size
        if kind == _COMPRESSED:
            size = tag.unpack(zlib.decompressobj().decompress(stream.read(min(size, 4096)), tag.size))[1]
        total += size
        stream.seek(end)
    return total
