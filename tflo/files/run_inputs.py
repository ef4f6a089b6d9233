"""Opens all that one run reads: the main files, those of side sources and tables, and queries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tflo.files.errors import FileError
from tflo.files.folders import PIPE, expand
from tflo.files.input_schema import InputSchema
from tflo.files.inputs import Inputs
from tflo.files.label_types import LabelTypes
from tflo.files.read_options import ReadOptions
from tflo.files.sources import Batch
from tflo.files.writers.parquet_writer import joined
from tflo.runner.job import Job
from tflo.runner.schema import RecordSchema
from tflo.runner.summary import SnapshotSummary


@dataclass(frozen=True)
class InputNames:
    """The files or globs of each input. `sources` is in the order in which equal times run.

    `history` has the earlier records of the same sources, which warm a changed job's fresh outputs.
    """

    main: Sequence[str]
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    queries: Sequence[str] = ()
    history: "InputNames | None" = None

    def expanded(self) -> "InputNames":
        """The same, with the files that each glob stands for."""
        sources = {name: expand(patterns) for name, patterns in self.sources.items()}
        history = self.history and self.history.expanded()
        names = InputNames(expand(self.main), sources, expand(self.queries), history)
        if sum(PIPE in files for files in names.each_input()) > 1:
            raise FileError("Only one input can be standard input. Name a file for the others.")
        return names

    def each_input(self) -> list[Sequence[str]]:
        """The names of each input."""
        earlier = self.history.each_input() if self.history else []
        return [self.main, self.queries, *self.sources.values(), *earlier]

    def files(self) -> list[str]:
        """The names of all inputs but standard input."""
        return [name for names in self.each_input() for name in names if name != PIPE]

    def check(self, job: Job, is_first_run: bool) -> None:
        """Refuse a source that the graph lacks, and a first run or a history that lacks one."""
        self._check_sources(job, "--source", needs_all=is_first_run)
        if self.history:
            self.history._check_sources(job, "--warm-source", needs_all=True)

    def _check_sources(self, job: Job, option: str, needs_all: bool) -> None:
        sides = job.schema.sides
        if unknown := [name for name in self.sources if name not in sides]:
            known = ", ".join(map(repr, sides)) or "none"
            raise FileError(f"The job has no source or table {unknown[0]!r}. It has {known}.")
        if needs_all and (lacking := [name for name in sides if name not in self.sources]):
            options = " ".join(f"{option} {name}=FILE" for name in lacking)
            raise FileError(
                f"The job reads {', '.join(map(repr, lacking))} too. Give {options}. "
                "If there are no such records yet, give a file with none."
            )


class RunRequest(NamedTuple):
    """What to read and write. With no `output`, results go to standard output."""

    inputs: InputNames
    output: Path | None = None
    to: str | None = None
    state: Path | None = None
    sort: bool = False
    reasons: bool = False
    reading: ReadOptions = ReadOptions()
    keep: bool | Sequence[str] = False
    inclusive: bool = False
    accept_fresh: bool = False


class RunInputs:
    """The open inputs of a run, whose keys and labels are read with the same types."""

    def __init__(
        self, job: Job, request: RunRequest, state: SnapshotSummary | None, scratch: Path
    ) -> None:
        schema, label_types, names = job.schema, LabelTypes(job.schema, state), request.inputs
        options = replace(request.reading, has_one_file=sum(map(len, names.each_input())) == 1)

        def opened(files: Sequence[str], records: RecordSchema) -> Inputs:
            return Inputs(files, InputSchema(job, records, label_types), options, scratch)

        def sources_of(given: InputNames) -> dict[str | None, Inputs]:
            sources: dict[str | None, Inputs] = {None: opened(given.main, schema.main)}
            for name, files in given.sources.items():
                sources[name] = opened(files, schema.sides[name])
            return sources

        self.sources = sources_of(names)
        """The main source, under None, and the side sources and tables."""
        self.history = sources_of(names.history) if names.history else {}
        """The earlier records of the same, if there are any to warm the graph with."""
        self.main = self.sources[None]
        if request.keep is True:
            self.main.schema.keep_all(self.main.headers())
        elif request.keep:
            self.main.schema.keep(request.keep, self.main.headers())
        self.queries = opened(names.queries, schema.queries) if names.queries else None
        if self.queries:
            keys = (name for fields, _ in schema.over_keys for name in fields if name)
            self.queries.schema.keep_all(self.queries.headers(), keys)
        self.is_live = any(each.is_live for each in self.sources.values())
        """Whether reading may wait for a writer, so that nothing may be read ahead."""

    def estimate(self) -> int | None:
        """About how many records all sources have, if that is quickly known."""
        counts = [each.estimate() for each in self.sources.values()]
        return None if None in counts else sum(filter(None, counts))


def in_order(inputs: Inputs, sort: bool) -> Iterator[Batch]:
    """A source's records, sorted by time if `sort`. A table has no time, and so is never sorted."""
    if not sort or (time := inputs.schema.records.time) is None:
        return inputs.batches()
    from tflo.files.external_sort import sorted_by

    return sorted_by(time, _with_no_repeated_hour(inputs, time), inputs.scratch)


def _with_no_repeated_hour(inputs: Inputs, time: str) -> Iterator[Batch]:
    """The batches to sort, unless their times only ever slip back where some zone's clocks do."""
    local, last = inputs.schema.records.local_times, np.empty(0, "datetime64[us]")
    suspect, is_cleared = None, bool(local.zone)
    for batch in inputs.batches(sorts=True):
        yield batch
        column = batch.table[time]
        if is_cleared or not pa.types.is_timestamp(column.type) or column.type.tz:
            continue
        times = np.concatenate([last, column.to_numpy().astype(last.dtype)])
        steps, last = times[:-1] - times[1:], times[-1:]
        for row in np.flatnonzero((steps > np.timedelta64(0)) & (steps <= np.timedelta64(2, "h"))):
            if not local.advice_on_going_back(times[row + 1].item(), 1):
                suspect, is_cleared = None, True
                break
            suspect = suspect or inputs.where(int(batch.places[row - len(steps)]))
    if suspect:
        raise FileError(
            f"{suspect}: the time goes back where some zones' clocks do, and --sort would mix up "
            "the two hours. If the times are local, give --tz <their zone> --ambiguous order "
            "without --sort. If they are in UTC, give --tz UTC."
        )


def whole(batches: Iterator[Batch], names: Sequence[str]) -> Batch:
    """Some columns of all the batches, as one."""
    tables, places = zip(*batches, strict=True)
    return Batch(joined([table.select(names) for table in tables]), np.concatenate(places))
