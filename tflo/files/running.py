"""One run: reads, steps and writes, each in a thread, and then replaces the files."""

import contextlib
import re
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
from tflo.files import outputs
from tflo.files.errors import FileError
from tflo.files.inputs import PIPE, Inputs, expand
from tflo.files.needs import Needs
from tflo.files.sources import Batch, Spelling
from tflo.graph import Graph
from tflo.plan.plan import Plan
from tflo.snapshots import envelope

_POSITION = re.compile(r" at position (\d+)")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to read and write. With no `output`, results go to standard output."""

    inputs: Sequence[str]
    output: Path | None = None
    to: str | None = None
    state: Path | None = None
    sort: bool = False
    reasons: bool = False
    spelling: Spelling = field(default_factory=Spelling)


@dataclass
class Tally:
    """The counts of one run so far."""

    expected: int | None = None
    records: int = 0
    rows: int = 0
    keys: int = 0
    late: int = 0
    absent: Counter[str] = field(default_factory=Counter)
    """By reason, over all outputs. It is counted only for a watcher."""


Watcher = Callable[[Tally], None]


def run_files(plan: Plan, source: str, request: Request, watch: Watcher | None = None) -> Tally:
    """Run a plan, whose job has the text `source`. If it raises, no file has changed."""
    names, output, state = expand(request.inputs), request.output, request.state
    kind = outputs.output_format(output, request.to)
    _check_distinct(names, output, state)
    time = plan.timestamp.field.source if plan.timestamp else None
    if request.sort and not isinstance(time, str):
        raise FileError('--sort needs a column of times. Call t.timestamp("name") in build.')
    graph, needs = Graph(plan), Needs(plan, source)
    cursor = _resume(graph, needs, state) if state else None
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tflo-")))
        # The state goes last: after a crash between the two, the same run gives the same output.
        modes = (output, USUAL), (state, PRIVATE)
        drafts = {path: outputs.draft_in(stack, path, mode) for path, mode in modes if path}
        inputs = Inputs(names, needs, request.spelling, scratch)
        batches = inputs.batches()
        if request.sort:
            from tflo.files.sorting import sorted_by

            batches = sorted_by(str(time), batches, scratch)
        stepper = _Stepper(graph, plan, inputs, request, watch)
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


def _resume(graph: Graph, needs: Needs, state: Path) -> Any:
    """Restore the state, if there is any, and give its cursor."""
    graph.fingerprint()  # A graph that cannot be saved is refused before the work.
    if not state.exists():
        return None
    data = state.read_bytes()
    try:
        cursor = graph.restore(data)
    except SnapshotError as error:
        raise FileError(f"{state}: {error}") from None
    content = envelope.unseal(data)
    if content["flushed"]:
        raise FileError(f"{state} was saved after a flush, so no input can follow it.")
    needs.follow_state(content)
    return cursor


def _ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """The batches, each read while the one before is in use."""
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
    def __init__(
        self, graph: Graph, plan: Plan, inputs: Inputs, request: Request, watch: Watcher | None
    ) -> None:
        self._graph, self._inputs, self._request, self._watch = graph, inputs, request, watch
        self._reasons = [f"{name}_absent" for name in plan.shape.names]
        self._start, self._flushes = graph.stats, not (request.state or plan.row_for_row)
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
        """The error with its record's file and line in place of its position."""
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        text = text if isinstance(error, TfloError) else f"{type(error).__name__}: {text}"
        if isinstance(error, OutOfOrderError) and not self._request.sort:
            text = text.replace("Sort by time, or use", "Give --sort, or set the job's policy to")
        first = self._start.records + self.tally.records
        for found in reversed(list(_POSITION.finditer(text))):
            if 0 <= (row := int(found[1]) - first) < len(batch.places):
                where = self._inputs.where(int(batch.places[row]))
                return FileError(f"{where}: {text[: found.start()]}{text[found.end() :]}")
        return FileError(text)
