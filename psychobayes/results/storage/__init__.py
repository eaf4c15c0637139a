"""Saved fits, item banks and Parquet files."""

from psychobayes.results.storage.atomic import replacing
from psychobayes.results.storage.item_bank import suppress_small_groups
from psychobayes.results.storage.netcdf import FORMAT_VERSION, read, write
from psychobayes.results.storage.parquet import write_parquet

__all__ = ["FORMAT_VERSION", "read", "replacing", "suppress_small_groups", "write", "write_parquet"]
