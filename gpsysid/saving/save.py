"""`Savable`: the `save` method of every posterior."""

from __future__ import annotations

import json
import os
from typing import BinaryIO

import numpy as np

from gpsysid import __version__, limits
from gpsysid.errors import LimitError
from gpsysid.saving.atomic import replacing
from gpsysid.saving.records import encode

FORMAT = "gpsysid model"

#: Raised whenever a saved record's fields change, in type or in meaning. `load.MIGRATIONS` then gets a step.
VERSION = 2

#: The archive's member that holds the JSON.
HEADER = "header"


class Savable:
    """A posterior whose whole state is the records that its constructor takes."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, for `gpsysid.load`. A failure leaves any earlier file as it was."""
        with replacing(path) as stream:
            write(self, stream)


def write(posterior: Savable, stream: BinaryIO) -> None:
    """Write `posterior` to a seekable stream."""
    # A user's subclass is saved as the posterior that it extends.
    kind = next(one for one in type(posterior).__mro__ if one.__module__.startswith("gpsysid."))
    arrays: dict[str, np.ndarray] = {}
    header = {"format": FORMAT, "version": VERSION, "written_by": f"gpsysid {__version__}", "kind": kind.__name__}
    header["model"] = encode(posterior, kind, "model", arrays)
    arrays[HEADER] = np.array(json.dumps(header, allow_nan=False).encode())
    size = sum(array.nbytes + 1024 for array in arrays.values())  # with room for each member's headers
    if size > limits.MAX_FILE_BYTES:
        raise LimitError(
            f"The model takes {size:,} bytes, and the limit for a file is {limits.MAX_FILE_BYTES:,}. "
            "Use fewer lags or draws, or fit and save the outputs one at a time."
        )
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise TypeError(f"{name} holds Python objects, which are never saved.")
    np.savez(stream, **arrays)  # type: ignore[arg-type]
