"""A Parquet file as a table."""

from __future__ import annotations

from pathlib import Path

from gpsysid.errors import DataError
from gpsysid.reading.sizes import check_unpacked
from gpsysid.tables.frame import frame_table
from gpsysid.tables.table import Table


def parquet_table(path: Path) -> Table:
    """The columns of a Parquet file, and the index that pandas saved with them."""
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise DataError(f"{path} is a Parquet file, which needs: pip install 'gpsysid[parquet]'") from None
    try:
        with ParquetFile(path) as file:
            about = file.metadata
            stored = sum(about.row_group(k).total_byte_size for k in range(about.num_row_groups))
            check_unpacked(max(stored, 8 * about.num_rows * about.num_columns), path)
            return frame_table(file.read().to_pandas(), str(path))
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is damaged or not a Parquet file ({error}). Save it again.") from None
