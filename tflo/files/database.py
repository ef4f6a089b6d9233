"""DuckDB, set up to stream in little memory and never to fetch an extension."""

import glob
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

BATCH_ROWS = 1 << 17


def quoted(text: str) -> str:
    """Text as an SQL literal."""
    return "'" + text.replace("'", "''") + "'"


def quoted_path(path: Path) -> str:
    """A literal that DuckDB takes for neither a glob nor a URL."""
    return quoted(glob.escape(str(path.resolve())))


def query(sql: str, scratch: Path, megabytes: int = 512) -> Iterator[pa.Table]:
    """The result, a batch at a time. What does not fit in memory spills into `scratch`."""
    import duckdb

    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "memory_limit": f"{megabytes}MB",
        "threads": 2,
        "temp_directory": str(scratch / "spill"),
    }
    with duckdb.connect(config=settings) as connection:
        connection.execute("SET enable_progress_bar = false")
        try:
            for batch in connection.sql(sql).to_arrow_reader(BATCH_ROWS):
                yield pa.Table.from_batches([batch])
        except (OSError, pa.ArrowException) as error:  # After the first batch, Arrow raises them.
            raise duckdb.Error(str(error)) from None
