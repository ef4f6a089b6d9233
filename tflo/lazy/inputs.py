"""Recognises the inputs that are read in batches, and reads them."""

import sys
import tempfile
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from tflo.adapters.field_paths import splits_of
from tflo.extras import require

BATCH_ROWS = 1 << 17


class LazyInput:
    """An input whose rows are not in memory. `module` and `type_name` name its class."""

    module: ClassVar[str]
    type_name: ClassVar[str]

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def names(self) -> list[str]:
        """The columns' names."""
        return list(self._frame.schema.names)

    def no_rows(self) -> Any:
        """A frame with the columns' types. Nothing is read."""
        return self._frame.schema.empty_table()

    def count(self) -> int:
        """The number of rows, or 0 if only reading them can tell."""
        return 0

    def batches(self, wanted: Collection[str] | None) -> Generator[Any, None, None]:
        """The rows in order, as at least one frame. Only the wanted columns are read, if given.

        If one of those is missing, all are read, so that the error can say which there are.
        """
        names = self.names()
        holders = [
            [name] if name in names else [head for head, _ in splits_of(name) if head in names]
            for name in wanted or ()
        ]
        needed = {name for each in holders for name in each}
        is_usable = holders and all(holders) and len(set(names)) == len(names)
        yield from self._read([name for name in names if name in needed] if is_usable else None)

    def _read(self, columns: list[str] | None) -> Iterator[Any]:
        raise NotImplementedError


class _PolarsQuery(LazyInput):
    module, type_name = "polars", "LazyFrame"

    def names(self) -> list[str]:
        return list(self._frame.collect_schema())

    def no_rows(self) -> Any:
        return self._frame.clear().collect()

    def count(self) -> int:
        return int(
            self._frame.select(sys.modules["polars"].len()).collect(engine="streaming").item()
        )

    def _read(self, columns: list[str] | None) -> Iterator[Any]:
        by_name = sys.modules["polars"].selectors.by_name
        query, is_empty = self._frame.select(by_name(columns)) if columns else self._frame, True
        for batch in query.collect_batches(chunk_size=BATCH_ROWS):
            is_empty = False
            yield batch
        if is_empty:
            yield query.clear().collect()


class ArrowStream(LazyInput):
    """A `RecordBatchReader`, which can be read only once."""

    module, type_name = "pyarrow", "RecordBatchReader"

    def _read(self, columns: list[str] | None) -> Iterator[Any]:
        return (table.select(columns) if columns else table for table in _tables(self._frame))


class _ArrowDataset(LazyInput):
    module, type_name = "pyarrow.dataset", "Dataset"

    def count(self) -> int:
        return int(self._frame.count_rows())

    def _read(self, columns: list[str] | None) -> Iterator[Any]:
        schema = self._frame.scanner(columns=columns).projected_schema
        reader = sys.modules["pyarrow"].RecordBatchReader
        return _tables(reader.from_batches(schema, self._scan(columns)))

    def _scan(self, columns: list[str] | None) -> Iterator[Any]:
        """Scan one file or row group at a time, since a scanner does not wait for its consumer."""
        dataset, options = self._frame, {"columns": columns, "use_threads": False}
        try:
            fragments = dataset.get_fragments()
        except ValueError:  # A dataset with a filter does not give them.
            yield from dataset.to_batches(batch_readahead=1, fragment_readahead=1, **options)
            return
        for fragment in fragments:
            has_row_groups = hasattr(fragment, "split_by_row_group")
            for part in fragment.split_by_row_group() if has_row_groups else [fragment]:
                yield from part.to_batches(schema=dataset.schema, **options)


class DuckDbRelation(LazyInput):
    """A DuckDB relation. Its connection serves no other query until all its rows have been read."""

    module, type_name = "duckdb", "DuckDBPyRelation"
    spools = False
    """Whether to copy the rows to a temporary file first, which frees the connection."""

    def names(self) -> list[str]:
        return list(self._frame.columns)

    def no_rows(self) -> Any:
        return self._frame.limit(0).to_arrow_table()

    def count(self) -> int:
        return len(self._frame)

    def _read(self, columns: list[str] | None) -> Iterator[Any]:
        pa, relation = require("pyarrow", "pyarrow"), self._frame
        if columns:
            relation = relation.project(
                ", ".join('"' + n.replace('"', '""') + '"' for n in columns)
            )
        if not self.spools:
            with relation.to_arrow_reader(BATCH_ROWS) as reader:
                yield from _tables(reader)
            return
        with tempfile.TemporaryFile() as file:
            with (
                relation.to_arrow_reader(BATCH_ROWS) as reader,
                pa.ipc.new_stream(file, reader.schema) as writer,
            ):
                for batch in reader:
                    writer.write_batch(batch)
            file.seek(0)
            yield from _tables(pa.ipc.open_stream(file))


def gathered(batches: Iterable[Any], least: int) -> Iterator[Any]:
    """Arrow's record batches as tables. All but the last have at least so many rows."""
    table_of = sys.modules["pyarrow"].Table.from_batches
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= least:
            yield table_of(waiting)
            waiting, rows = [], 0
    if rows:
        yield table_of(waiting)


def _tables(reader: Any) -> Iterator[Any]:
    """A `RecordBatchReader`'s rows as at least one table."""
    table = None
    for table in gathered(reader, (BATCH_ROWS + 1) // 2):
        yield table
    if table is None:
        yield reader.schema.empty_table()


def lazy_input(frame: object) -> LazyInput | None:
    """The reader of a lazy input, or None for anything else."""
    if isinstance(frame, LazyInput):
        return frame
    for kind in (_PolarsQuery, ArrowStream, _ArrowDataset, DuckDbRelation):
        module = sys.modules.get(kind.module)
        if module and isinstance(frame, getattr(module, kind.type_name, ())):
            return kind(frame)
    return None


def any_lazy(frame: object, sources: object = None, at: object = None) -> bool:
    """Whether any input of a call is read in batches."""
    sides = sources.values() if isinstance(sources, Mapping) else ()
    return any(lazy_input(one) for one in (frame, *sides, at) if one is not None)
