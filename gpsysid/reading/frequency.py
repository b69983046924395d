"""`read_frequency`: a file that holds a frequency response."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from gpsysid.arguments import usage
from gpsysid.errors import DataError, OptionError
from gpsysid.frequency.columns import Columns
from gpsysid.frequency.data import FrequencyData
from gpsysid.reading.read import File, open_tables
from gpsysid.reading.sizes import check_file
from gpsysid.tables.request import Request


@usage('gs.read_frequency("response.csv")')
def read_frequency(path: File, *, dt: float | None = None, sheet: str | None = None, **columns: Any) -> FrequencyData:
    """Read one channel from a table in any format that `read` takes, or S-parameters from a Touchstone file.

    Args:
        path: The file. Touchstone (.s1p, .s2p, ..., .ts) needs the extra `gpsysid[touchstone]`.
        dt: The sampling time in seconds of a discrete-time system. None is continuous time.
        sheet: A workbook's sheet.

    Keyword Args:
        frequency, real, imag, magnitude, phase: Each a column's name or position, where the header does not name it.
            A column whose header starts with a minus sign, such as -Im(Z), is negated.
        std: The column of the noise's size, in the response's own linear unit.
        frequency_unit: "Hz", "kHz", "MHz", "GHz", "mHz" or "rad/s", unless the header states it.
        magnitude_unit: "dB" or "linear", likewise.
        phase_unit: "deg" or "rad", likewise.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Give a file's path, not a {type(path).__name__}. FrequencyData.from_frame takes a DataFrame.")
    file, wanted = Path(os.path.expanduser(path)), Columns.parse(columns)
    if re.fullmatch(r"\.(s\d+p|ts)", file.suffix.lower()):
        if wanted != Columns() or sheet is not None:
            raise OptionError(f"{file} is a Touchstone file, which states its own columns and units. Leave them out.")
        return FrequencyData.from_system(_network(file), dt=dt)
    table, *others = open_tables(file, Request(), sheet)
    if others:
        raise DataError(f"{file} has several sheets. Name one with sheet=.")
    return FrequencyData(**wanted.arguments(table), dt=dt)


def _network(file: Path) -> Any:
    try:
        import skrf
    except ImportError:
        raise DataError('Touchstone files need scikit-rf: pip install "gpsysid[touchstone]".') from None
    try:
        check_file(file)
        network = skrf.Network()
        network.read_touchstone(str(file))  # Network(file) would first try to unpickle it
    except (OSError, ValueError, IndexError) as error:
        raise DataError(f"{file} cannot be read as Touchstone: {error}") from None
    return network
