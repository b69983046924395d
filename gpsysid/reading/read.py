"""`read` and `read_log`: log files as `Data`, or at their true times."""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpsysid.data import Data
from gpsysid.errors import DataError, LimitError, OptionError
from gpsysid.reading.arrays import npz_table
from gpsysid.reading.matlab import mat_table
from gpsysid.reading.parquet import parquet_table
from gpsysid.reading.sizes import check_file
from gpsysid.reading.text import text_table
from gpsysid.reading.workbook import workbook_tables
from gpsysid.tables.frame import frame_table, named_sources
from gpsysid.tables.log import Log, even_log, require, true_log
from gpsysid.tables.request import Request
from gpsysid.tables.table import Key, Keys, Table

File = str | os.PathLike[str]
Files = File | Sequence[File] | Mapping[str, File]

_WORKBOOKS = (".xlsx", ".xlsm")
_READERS = {".mat": mat_table, ".npz": npz_table, ".parquet": parquet_table, ".pq": parquet_table}
_UNREAD = (".xls", ".xlsb", ".ods", ".npy", ".pkl", ".pickle", ".h5", ".hdf5", ".tdms", ".zip", ".gz")


def read(
    path: Files,
    *,
    inputs: Keys = None,
    outputs: Keys = None,
    time: Key | None = None,
    dt: float | None = None,
    sheet: str | None = None,
    setpoint: Keys = None,
    regressors: Keys = None,
    timezone: str | None = None,
    value: Key | None = None,
) -> Data:
    """Read a log onto an even grid: CSV, TSV or whitespace text, .xlsx, .mat, .npz or .parquet.

    Args:
        path: The file. Its extension tells the format, and an unknown one is text. A list of files, or a mapping from
            names to files, holds the signals of one record, at any rates. pandas frames may stand among them.
        inputs: One column or several, each a name or a position from 0. Case, spaces and a bracketed unit are forgiven.
            A name may also be a tag in a long export, or that of a file with one signal.
        outputs: Likewise. An empty cell or status text is a missing sample, as it is in an input.
        time: The column that gives dt: numbers in any unit, or date stamps, which give seconds.
        dt: The time between samples. With neither `time` nor `dt` it is a stored `Ts`, or 1; with both, they must
            agree. For several files or a long export, it is the step of the grid.
        sheet: A workbook's sheet, needed only if several have the columns.
        setpoint: The setpoint of a closed loop, one for all outputs or one for each.
        regressors: Columns that enter the outputs without dynamics.
        timezone: The zone of local date stamps, such as "Europe/Berlin".
        value: The column of values in a long export, needed only if several could be it.

    Returns:
        The record. Its `notes` say what was accepted or done, such as jitter or a gap.

    Raises:
        IrregularTimeError: The times are uneven. `read_log` reads such a file.
        DataError: The file is ambiguous or unusable. The message names the line and the cause.
        LimitError: The file is past a limit in `gpsysid.limits`.
    """
    request = Request(inputs, outputs, setpoint, regressors, time, dt, timezone, value)
    tables = open_tables(path, request, sheet)
    require(tables, request, "inputs", "outputs")
    return Data(**even_log(tables, request)[1])


def read_log(
    path: Files,
    *,
    inputs: Keys = None,
    outputs: Keys = None,
    time: Key,
    sheet: str | None = None,
    timezone: str | None = None,
    value: Key | None = None,
) -> Log:
    """Read a log at its true times, however they are spaced, for `fit_continuous`.

    The files and arguments are those of `read`, except that `time` is required and `inputs` is not.
    """
    if time is None:
        raise OptionError("read_log needs the time column. Give time=, or use read with dt=.")
    request = Request(inputs, outputs, time=time, timezone=timezone, value=value)
    tables = open_tables(path, request, sheet)
    require(tables, request, "outputs")
    return true_log(tables, request)


def open_tables(files: Files, request: Request, sheet: str | None) -> list[Table]:
    """The files' columns, uninterpreted. `request` picks a workbook's sheet, unless `sheet` names it."""
    named = named_sources(files)
    paths = {
        k: Path(os.path.expanduser(file)) for k, (_, file) in enumerate(named) if isinstance(file, str | os.PathLike)
    }
    if sheet is not None and not any(path.suffix.lower() in _WORKBOOKS for path in paths.values()):
        raise OptionError(
            f"sheet is for workbooks, and {', '.join(map(str, paths.values()))} is not one. Leave it out."
        )
    tables = []
    for k, (name, file) in enumerate(named):
        if k in paths:
            found = _open(paths[k], request, sheet)
            if len(found) == 1:
                found[0].name = name or paths[k].stem
            tables += found
        elif hasattr(file, "iloc"):
            tables.append(frame_table(file, f"frame {name or k!r}", name))
        else:
            raise DataError(f"Give a file's path or a DataFrame, not a {type(file).__name__}. Data(u, y) takes arrays.")
    return tables


def _open(path: Path, request: Request, sheet: str | None) -> list[Table]:
    suffix = path.suffix.lower()
    try:
        check_file(path)
        if suffix in _UNREAD:
            raise DataError(f"{path}: {suffix} files are not read. Save the log as CSV, .xlsx, .mat, .npz or .parquet.")
        if suffix in _WORKBOOKS:
            return workbook_tables(path, request, sheet)
        return [_READERS.get(suffix, text_table)(path)]
    except (OSError, csv.Error) as error:
        raise DataError(f"{path} cannot be read: {error}.") from None
    except MemoryError:
        raise LimitError(f"{path} does not fit in memory. Save only the signals that you need.") from None
