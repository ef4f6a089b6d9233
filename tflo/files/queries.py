"""Runs DuckDB over a run's own temporary files."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from tflo.files import sources
from tflo.files.errors import FileError


def literal(path: Path) -> str:
    """A file's name as it stands in a query."""
    return "'" + glob.escape(str(path.resolve())).replace("'", "''") + "'"


def query(sql: str, scratch: Path, failure: str) -> Iterator[pa.RecordBatch]:
    """Stream a query's result in bounded memory. DuckDB may not fetch or load an extension."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "memory_limit": "512MB",
        "threads": 2,
        "temp_directory": str(scratch / "spill"),
    }
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield from connection.sql(sql).to_arrow_reader(sources.BATCH_ROWS)
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        reason = re.sub(r' in file ".*?",', "", str(error))  # The user does not know that file.
        raise FileError(f"{failure}: {reason}") from None
