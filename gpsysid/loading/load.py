"""`load`: a saved model as the posterior that it was."""

from __future__ import annotations

import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from gpsysid import __version__
from gpsysid.continuous.posterior import ContinuousPosterior, SampledContinuousPosterior
from gpsysid.errors import DataError, GpsysidError, LimitError
from gpsysid.frequency.posterior import FrequencyPosterior
from gpsysid.loading.consistency import check_continuous, check_discrete, check_sampled_continuous
from gpsysid.loading.frequency import check_frequency
from gpsysid.loading.migrations import MIGRATIONS
from gpsysid.posterior.posterior import Posterior
from gpsysid.reading.arrays import npy_header
from gpsysid.reading.sizes import check_archive, check_file
from gpsysid.sampling.posterior import SampledPosterior
from gpsysid.saving.records import InconsistentError, decode_members
from gpsysid.saving.save import FORMAT, HEADER, VERSION

#: All that a file can ask for, each with the check of its constructor's arguments.
KINDS: dict[str, tuple[type, Callable[..., None]]] = {
    "Posterior": (Posterior, check_discrete),
    "SampledPosterior": (SampledPosterior, check_discrete),
    "ContinuousPosterior": (ContinuousPosterior, check_continuous),
    "SampledContinuousPosterior": (SampledContinuousPosterior, check_sampled_continuous),
    "FrequencyPosterior": (FrequencyPosterior, check_frequency),
}

#: Parsed JSON takes many times its own size in memory.
MAX_HEADER_BYTES = 64 * 1024**2

_REMEDY = "Fit again with fewer lags or draws, or save the outputs one at a time."

# Besides their own errors, zipfile raises RuntimeError for a password, and NumPy's header parser the last two.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, RuntimeError, SyntaxError, TokenError)


def load(path: str | os.PathLike[str]) -> Any:
    """The posterior that `save` wrote to `path`, of the same class and with identical results. No code is run.

    Raises:
        DataError: The file is missing, damaged, not a model, or in a newer format.
        LimitError: The file is past a limit in `gpsysid.limits`.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Give a saved model's path, not a {type(path).__name__}.")
    file = Path(os.path.expanduser(path))
    try:
        check_file(file, _REMEDY)
        with file.open("rb") as stream:
            if stream.read(2) != b"PK":
                raise _foreign(file)
            with zipfile.ZipFile(stream) as archive:
                check_archive(archive, file, _REMEDY)
                header = _header(archive, file)
                names = [name.removesuffix(".npy") for name in archive.namelist()]
                arrays = {name: _array(archive, name, "fiub") for name in names if name != HEADER}
        return _build(header, arrays)
    except GpsysidError:
        raise
    except (InconsistentError, *_DAMAGE) as error:
        state = "inconsistent" if isinstance(error, InconsistentError) else "damaged or cut short"
        raise DataError(f"{file} is {state}: {error}. Copy it again, or save the model again.") from None
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error}.") from None
    except MemoryError:
        raise LimitError(f"{file} does not fit in memory. {_REMEDY}") from None


def _header(archive: zipfile.ZipFile, file: Path) -> dict[str, Any]:
    if f"{HEADER}.npy" not in archive.namelist():
        raise _foreign(file)
    if (size := archive.getinfo(f"{HEADER}.npy").file_size) > MAX_HEADER_BYTES:
        raise LimitError(f"{file} has a header of {size:,} bytes, and the limit is {MAX_HEADER_BYTES:,}. {_REMEDY}")
    try:
        header = json.loads(_array(archive, HEADER, "S").tobytes())
    except (InconsistentError, json.JSONDecodeError):
        raise _foreign(file) from None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise _foreign(file)
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise InconsistentError("it has no valid format version")
    if version > VERSION:
        raise DataError(
            f"{file} is in the newer format version {version}, and gpsysid {__version__} reads up to {VERSION}. "
            "Upgrade gpsysid."
        )
    return header


def _array(archive: zipfile.ZipFile, name: str, kinds: str) -> np.ndarray:
    """A member whose dtype is of one of `kinds`. Its stated shape is checked first, as NumPy allocates by that."""
    if (member := archive.NameToInfo.get(f"{name}.npy")) is None:
        raise InconsistentError(f"{name[:60]!r} is not an array")
    with archive.open(member) as stream:
        shape, dtype = npy_header(stream)
        if dtype.kind not in kinds:
            raise InconsistentError(f"the array {name[:60]!r} does not hold real numbers")
        if stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise InconsistentError(f"the array {name[:60]!r} is not of its stated size")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _build(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    def array(name: str) -> np.ndarray:
        if name not in arrays:
            raise InconsistentError(f"the array {name[:60]!r} is missing")
        return arrays.pop(name)

    for version in range(header["version"], VERSION):
        MIGRATIONS[version](header, arrays)
    if (name := str(header.get("kind"))) not in KINDS:
        raise InconsistentError(f"{name[:60]!r} is not a kind of posterior")
    kind, check = KINDS[name]
    arguments = decode_members(header.get("model"), kind, "model", array)
    check(**arguments)
    return kind(**arguments)


def _foreign(file: Path) -> DataError:
    return DataError(f"{file} is not a saved gpsysid model. Give a file that post.save() or gpsysid fit --save wrote.")
