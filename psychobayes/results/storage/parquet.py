"""Parquet output that is streamed one frame at a time."""

import contextlib
import os
from collections.abc import Iterator

import pandas as pd

from psychobayes.results.storage.atomic import replacing


def write_parquet(path: str | os.PathLike[str], frames: Iterator[pd.DataFrame]) -> None:
    """Write one row group per frame, atomically and with a CRC for each page."""
    import pyarrow
    from pyarrow import parquet

    with replacing(path) as temporary_path, contextlib.ExitStack() as stack:
        writer = None
        for frame in frames:
            table = pyarrow.Table.from_pandas(frame, preserve_index=True, nthreads=1)
            writer = writer or stack.enter_context(
                parquet.ParquetWriter(
                    temporary_path,
                    table.schema,
                    use_dictionary=False,
                    compression="none",
                    write_page_checksum=True,
                )
            )
            writer.write_table(table)
