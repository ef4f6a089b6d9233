"""Recognises the inputs that are read in batches, and reads them."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

BATCH_ROWS = 1 << 17
_LAZY_TYPES = [
    ("polars", "LazyFrame"),
    ("pyarrow", "RecordBatchReader"),
    ("pyarrow.dataset", "Dataset"),
    ("pyarrow.dataset", "Scanner"),
    ("duckdb", "DuckDBPyRelation"),
]


def _lazy_type(frame: object) -> str | None:
    for module, name in _LAZY_TYPES:
        if isinstance(frame, getattr(sys.modules.get(module), name, ())):
            return name
    return None


def any_lazy(frame: object, sources: object = None, at: object = None) -> bool:
    """Whether any input of a call is read in batches."""
    sides = sources.values() if isinstance(sources, Mapping) else ()
    return any(_lazy_type(one) for one in (frame, *sides, at) if one is not None)


def batches_of(frame: Any) -> Iterator[Any]:
    """A lazy input's rows in order, and then a batch with none."""
    kind = _lazy_type(frame)
    if kind == "LazyFrame":
        yield from frame.collect_batches(chunk_size=BATCH_ROWS)
        yield frame.clear().collect()
        return
    pa = sys.modules.get("pyarrow") or __import__("pyarrow")
    frame = frame.scanner() if kind == "Dataset" else frame
    reader = frame.to_reader() if hasattr(frame, "to_reader") else frame
    reader = pa.RecordBatchReader.from_stream(reader)
    yield from reader
    yield reader.schema.empty_table()
