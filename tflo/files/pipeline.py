"""Runs a job over files. Reading, computing and writing overlap, each in its own thread."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from tflo.atomic_write import PRIVATE, USUAL, publish
from tflo.errors import OutOfOrderError, SnapshotError, TfloError
from tflo.files.errors import FileError
from tflo.files.input_schema import InputSchema
from tflo.files.inputs import PIPE, Inputs, expand
from tflo.files.sources import Batch, ReadOptions
from tflo.files.writers import outputs
from tflo.graph import Graph
from tflo.runner.job import Job
from tflo.runner.summary import SnapshotSummary


@dataclass(frozen=True)
class RunRequest:
    """What to read and write. With no `output`, results go to standard output."""

    inputs: Sequence[str]
    output: Path | None = None
    to: str | None = None
    state: Path | None = None
    sort: bool = False
    reasons: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass
class Tally:
    """The counts of one run so far."""

    expected: int | None = None
    records: int = 0
    rows: int = 0
    keys: int = 0
    late: int = 0
    absent: Counter[str] = field(default_factory=Counter)
    """The absent results of all outputs, by reason. They are counted only for a watcher."""


Watcher = Callable[[Tally], None]


def run_files(job: Job, request: RunRequest, watch: Watcher | None = None) -> Tally:
    """Run a job, and call `watch` after each batch. If this raises, no file has changed."""
    names, output, state = expand(request.inputs), request.output, request.state
    kind = outputs.output_format(output, request.to)
    _check_distinct(names, output, state)
    if request.sort and job.schema.time is None:
        raise FileError('--sort needs a column of times. Call t.timestamp("name") in build.')
    graph = job.compile()
    saved = _resume(graph, state) if state else None
    schema, cursor = InputSchema(job, saved), saved and saved.cursor
    with contextlib.ExitStack() as stack:
        # Windows cannot remove a file that a failed read has left open.
        folder = tempfile.TemporaryDirectory(prefix="tflo-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        # The state goes last: after a crash between the two, the same run gives the same output.
        modes = (output, USUAL), (state, PRIVATE)
        drafts = {path: outputs.draft_in(stack, path, mode) for path, mode in modes if path}
        inputs = Inputs(names, schema, request.reading, scratch)
        batches = inputs.batches()
        if request.sort:
            from tflo.files.external_sort import sorted_by

            batches = sorted_by(str(job.schema.time), batches, scratch)
        stepper = _Stepper(graph, job, inputs, request, watch)
        packed = bool(output and output.suffix.lower() == ".gz")
        with outputs.writer_for(kind, drafts[output] if output else None, packed) as writer:
            if inputs.is_live:
                for table in stepper.results(batches):
                    writer.write(table)
            else:
                with contextlib.closing(_ahead(batches)) as early:
                    _write_behind(stepper.results(early), writer)
        if state:
            drafts[state].write_bytes(graph.snapshot(cursor))
        publish(drafts)
    return stepper.tally


def _check_distinct(names: list[str], output: Path | None, state: Path | None) -> None:
    taken = {Path(name).resolve(): "an input" for name in names if name != PIPE}
    for path, role in ((output, "the output"), (state, "the state")):
        if path and (other := taken.setdefault(path.resolve(), role)) != role:
            raise FileError(f"{path} is both {other} and {role}. Give {role} another name.")


def _resume(graph: Graph, state: Path) -> SnapshotSummary | None:
    """Restore the graph from the state file, if that exists."""
    graph.fingerprint()  # A graph that cannot be saved is refused before the work.
    if not state.exists():
        return None
    try:
        graph.restore(data := state.read_bytes())
        saved = SnapshotSummary(data)
    except SnapshotError as error:
        raise FileError(f"{state}: {error}") from None
    if saved.is_flushed:
        raise FileError(f"{state} was saved after a flush, so no input can follow it.")
    return saved


def _ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Yield the batches, and read each in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        batch = next(batches, None)  # In this thread, where Ctrl-C can stop a sort.
        while batch is not None:
            following = pool.submit(next, batches, None)
            yield batch
            batch = following.result()


def _write_behind(tables: Iterator[pa.Table], writer: Any) -> None:
    """Write each table while the next is made."""
    with ThreadPoolExecutor(1) as pool:
        written: Future[None] = pool.submit(lambda: None)
        for table in tables:
            written.result()
            written = pool.submit(writer.write, table)
        written.result()


class _Stepper:
    """Feeds batches to the graph, counts what happens, and places errors in their files."""

    def __init__(
        self, graph: Graph, job: Job, inputs: Inputs, request: RunRequest, watch: Watcher | None
    ) -> None:
        self._graph, self._inputs, self._request, self._watch = graph, inputs, request, watch
        self._reasons = [f"{name}_absent" for name in job.schema.outputs]
        self._start, self._flushes = graph.stats, not (request.state or job.schema.row_for_row)
        self.tally = Tally(inputs.estimate() if watch else None)

    def results(self, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        for batch in batches:
            yield self._step(batch, flush=False)
        if self._flushes:
            yield self._step(Batch(batch.table[:0], batch.places[:0]), flush=True)

    def _step(self, batch: Batch, flush: bool) -> pa.Table:
        tally, wanted = self.tally, self._request.reasons
        try:
            table = self._graph.run(batch.table, reasons=wanted or bool(self._watch), flush=flush)
        except Exception as error:
            raise self._located(error, batch) from error
        stats = self._graph.stats
        tally.records, tally.rows = tally.records + len(batch.places), tally.rows + len(table)
        tally.keys, tally.late = stats.keys, stats.late - self._start.late
        if not self._watch:
            return table
        for title in self._reasons:
            for count in table[title].drop_null().value_counts().to_pylist():
                tally.absent[count["values"]] += count["counts"]
        self._watch(tally)
        return table if wanted else table.drop_columns(self._reasons)

    def _located(self, error: Exception, batch: Batch) -> FileError:
        """Word an error with its record's file and line, if the record is in this batch."""
        text = str(error) if isinstance(error, TfloError) else f"{type(error).__name__}: {error}"
        position, field, key = (getattr(error, n, None) for n in ("position", "field", "key"))
        first = self._start.records + self.tally.records
        if isinstance(position, int) and 0 <= position - first < len(batch.places):
            where = self._inputs.where(int(batch.places[position - first]))
            text = f"{where}: {(isinstance(error, TfloError) and error.problem) or text}"
        parts = [text, *getattr(error, "__notes__", ())]
        if isinstance(error, OutOfOrderError) and error.went_back and not self._request.sort:
            parts.append("To sort the input, give --sort.")
        return FileError(" ".join(parts), position=position, field=field, key=key)
