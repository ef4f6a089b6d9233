"""Runs a job over files. Reading, computing and writing overlap, each in its own thread."""

import contextlib
import tempfile
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from tflo.atomic_write import PRIVATE, USUAL, publish
from tflo.files.errors import FileError
from tflo.files.history import warm_from
from tflo.files.run_inputs import RunInputs, RunRequest, in_order
from tflo.files.sources import Batch
from tflo.files.state_file import restore_state
from tflo.files.stepper import Stepper, Tally, Watcher
from tflo.files.writers import outputs
from tflo.runner.job import Job


def run_files(job: Job, request: RunRequest, watch: Watcher | None = None) -> Tally:
    """Run a job, and call `watch` after each batch. If this raises, no file has changed."""
    output, state = request.output, request.state
    request.inputs.check(job, is_first_run=not (state and state.exists()))
    request = request._replace(inputs=request.inputs.expanded())
    kind = outputs.output_format(output, request.to)
    _check_distinct(request.inputs.files(), output, state)
    _check_times(job, request)
    graph = job.compile()
    if state:
        graph.fingerprint()  # A graph that cannot be saved is refused before the work.
    with contextlib.ExitStack() as stack:
        # Windows cannot remove a file that a failed read has left open.
        folder = tempfile.TemporaryDirectory(prefix="tflo-", ignore_cleanup_errors=True)
        scratch = Path(stack.enter_context(folder))
        # The state goes last: after a crash between the two, the same run gives the same output.
        modes = (output, USUAL), (state, PRIVATE)
        drafts = {path: outputs.draft_in(stack, path, mode) for path, mode in modes if path}
        saved, changes, needs_history = None, dict[str, str](), False
        if state and state.exists():
            may_warm = request.inputs.history is not None
            saved, changes, needs_history = restore_state(
                graph, state, request.accept_fresh, may_warm, scratch
            )
        inputs = RunInputs(job, request, saved, scratch)
        if inputs.history and needs_history:
            warm_from(graph, inputs, request.sort)
        position = saved.records - saved.side_records if saved else 0
        batches = {name: in_order(each, request.sort) for name, each in inputs.sources.items()}
        stepper = Stepper(graph, job, inputs, request, watch, position)
        stepper.tally.changes, stepper.tally.needs_history = changes, needs_history
        packed = bool(output and output.suffix.lower() == ".gz")
        draft = drafts[output] if output else None
        with outputs.writer_for(kind, draft, packed) as writer:
            if inputs.is_live:
                for table in stepper.results(batches):
                    writer.write(table)
            else:
                with contextlib.ExitStack() as readers:
                    early = {
                        name: readers.enter_context(contextlib.closing(_ahead(each)))
                        for name, each in batches.items()
                    }
                    _write_behind(stepper.results(early), writer)
        if state:
            graph.save(drafts[state], saved and saved.cursor)
        publish(drafts)
    return stepper.tally


def _check_distinct(names: list[str], output: Path | None, state: Path | None) -> None:
    taken = {Path(name).resolve(): "an input" for name in names}
    for path, role in ((output, "the output"), (state, "the state")):
        if path and (other := taken.setdefault(path.resolve(), role)) != role:
            raise FileError(f"{path} is both {other} and {role}. Give {role} another name.")


def _check_times(job: Job, request: RunRequest) -> None:
    schema = job.schema
    if request.inputs.queries and not schema.main.is_timed:
        raise FileError('--at places queries by their time. Call t.timestamp("name") in build.')
    if request.sort and schema.main.time is None:
        raise FileError('--sort needs a column of times. Call t.timestamp("name") in build.')
    for name in (request.inputs.history or request.inputs).sources if request.sort else ():
        if schema.sides[name].is_timed and schema.sides[name].time is None:
            raise FileError(f"--sort needs a column of times, but {name!r} has a function for it.")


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
        written = pool.submit(lambda: None)
        for table in tables:
            written.result()
            written = pool.submit(writer.write, table)
        written.result()
