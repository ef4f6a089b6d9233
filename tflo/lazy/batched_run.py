"""`run` and `peek` for lazy inputs, as a series of calls on frames in memory."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tflo.adapters.frames.kept_columns import Keep
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.read_fields import read_fields
from tflo.engine.state import BROKEN, FLUSHED
from tflo.errors import SnapshotError, TfloError
from tflo.execution import references
from tflo.execution.machine import Machine
from tflo.lazy.cuts import Cut, cuts
from tflo.lazy.inputs import DuckDbRelation, lazy_input
from tflo.lazy.pieces import InOrder, concatenated, is_pandas, length_of
from tflo.native.arrays import Ints
from tflo.plan.plan import Plan
from tflo.viz.progress import Progress, reporting


class BatchedRun:
    """One call of `run` on a graph, of whose inputs any may be lazy. The options are `run`'s."""

    def __init__(
        self,
        graph: Any,
        frame: Any,
        *,
        sources: Mapping[str, Any] | None = None,
        at: Any = None,
        inclusive: bool = False,
        keep: Keep = False,
        reasons: bool = False,
        flush: bool = False,
        progress: Progress = False,
    ) -> None:
        self._graph, self._frame, self._sources = graph, frame, sources or {}
        self._machine: Machine = graph._machine
        check_inputs(self._machine.plan, sources, at)
        self._at = at if at is None else collected(at)
        self._keep = (
            [keep] if isinstance(keep, str) else list(keep) if isinstance(keep, Iterable) else keep
        )
        self._options = {"inclusive": inclusive, "reasons": reasons}
        self._flush, self._progress = flush, progress
        self._rows_taken = dict.fromkeys(self._sources, 0)
        self._before: bytes | None = None
        self._calls, self._is_row_for_row = 0, False

    def whole(self) -> Any:
        """All rows as one frame. If it raises, the graph is as it was before."""
        try:
            result = concatenated(list(self.parts(undoable=True)))
        except BaseException:
            self._undo()
            raise
        if not is_pandas(result):
            return result
        if self._at is not None:
            return result.set_axis(self._at.index)
        return result.set_axis(self._frame.index if self._is_row_for_row else range(len(result)))

    def parts(self, undoable: bool = False) -> Iterator[Any]:
        """The rows as at least one frame, each as soon as its place in the result is known.

        Under `Buffer` they have the input's order if just its records are released.
        """
        machine, calls = self._machine, self._results(undoable)
        earlier, may_match = self._waiting(), machine.plan.gives_values and not machine.core.routes
        self._is_row_for_row = may_match and not (
            machine.undelivered or (self._flush and len(earlier))
        )
        if self._at is not None:
            yield _sorted(calls)
        elif not (machine.core.buffers and self._is_row_for_row):
            yield from (frame for frame, _ in calls)
        elif self._flush:
            held = InOrder()
            for frame, positions in calls:
                held.add(frame, positions)
                yield held.take(before=self._waiting().min(initial=np.iinfo(np.int64).max))
        else:  # Only the end shows which records are released.
            results = list(calls)
            self._is_row_for_row = np.array_equal(self._waiting(), earlier)
            yield from [_sorted(results)] if self._is_row_for_row else (one for one, _ in results)

    def discard(self) -> None:
        """Take all the input, and keep none of the rows."""
        deque(self._results(undoable=False), maxlen=0)

    def _waiting(self) -> Ints:
        """The positions of the main records in the buffer."""
        with self._machine.held(FLUSHED):
            positions = references.in_buffer(self._machine.core)[1]
        return positions[positions >= 0]

    def _results(self, undoable: bool) -> Iterator[tuple[Any, Ints]]:
        """Each call's result, with its rows' positions or, for queries, their row numbers."""
        if self._machine.rejections:
            self._graph._refuse_frame()
        with contextlib.ExitStack() as stack:
            report, done = stack.enter_context(reporting(self._progress)), 0
            if report:
                total = (
                    lazy.count() if (lazy := lazy_input(self._frame)) else length_of(self._frame)
                )
                report(0, total)
            main = self._batches(stack, None, self._frame)
            sides = {name: self._batches(stack, name, one) for name, one in self._sources.items()}
            for cut in cuts(
                self._graph, main, sides, self._at, inclusive=self._options["inclusive"]
            ):
                if undoable and not self._calls and not cut.is_last:
                    with contextlib.suppress(SnapshotError):
                        self._before = self._graph._snapshot(self._graph._outline())
                yield self._call(cut)
                if report and (rows := length_of(cut.frame)):
                    done += rows
                    report(done, max(done, total))

    def _batches(self, stack: contextlib.ExitStack, name: str | None, frame: Any) -> Iterable[Any]:
        wanted, lazy = read_fields(self._machine.plan, name), lazy_input(frame)
        if lazy is None:
            return [frame]
        if name is None and self._keep and wanted is not None:
            wanted = wanted + self._keep if isinstance(self._keep, list) else None
        if name is not None and isinstance(lazy, DuckDbRelation):
            inputs = map(lazy_input, [self._frame, *self._sources.values()])
            lazy.spools = sum(isinstance(one, DuckDbRelation) for one in inputs) > 1
        return stack.enter_context(contextlib.closing(lazy.batches(wanted)))

    def _call(self, cut: Cut) -> tuple[Any, Ints]:
        positions: list[Ints] = []
        options: dict[str, Any] = {"positions": positions} if cut.at is None else {"at": cut.at}
        options |= {"keep": self._keep, "flush": self._flush and cut.is_last, **self._options}
        try:
            result = self._graph._run(cut.frame, sources=cut.sources, **options)
        except Exception as error:
            if (source := getattr(error, "source", None)) in self._rows_taken:
                _renumber(error, lambda row: self._rows_taken[str(source)] + row)
            elif cut.queries is not None:
                _renumber(error, cut.queries.item)
            raise
        self._calls += 1
        for name, piece in cut.sources.items():
            self._rows_taken[name] += length_of(piece)
        return result, positions[0] if cut.queries is None else cut.queries

    def _undo(self) -> None:
        """Take back the earlier batches, whose rows the caller will never get."""
        if not self._calls:
            return
        if self._before is not None:
            self._graph._restore([self._before], self._graph._outline())
        else:  # The state could not be saved, so only the caller can restore it.
            with self._machine.held(BROKEN, FLUSHED):
                self._machine.outcome = BROKEN


def _renumber(error: Exception, number_of: Callable[[int], int]) -> None:
    """Let an error about a row of one batch name that row of the whole input."""
    with contextlib.suppress(Exception):  # It may be about no row, or a user's class may be frozen.
        row = vars(error)["row"]
        old, new = f" row {row} of ", f" row {number_of(row)} of "
        vars(error)["row"] = number_of(row)
        if isinstance(error, TfloError):
            error.args = (str(error.args[0]).replace(old, new, 1), *error.args[1:])
        error.__notes__[:] = [note.replace(old, new, 1) for note in error.__notes__]


def _sorted(results: Iterable[tuple[Any, Ints]]) -> Any:
    held = InOrder()
    for frame, numbers in results:
        held.add(frame, numbers)
    return held.take()


def check_inputs(plan: Plan, sources: object, at: object) -> None:
    """Raise for a source that the graph does not have, or an input that is no frame of any kind."""
    if not isinstance(sources, Mapping | None):
        raise TypeError(
            f"sources must be a dict of frames by name, but is a {type(sources).__name__}."
        )
    inputs = {} if at is None else {"at=": at}
    for name, frame in (sources or {}).items():
        inputs[f"The {plan.sources[plan.number_of(str(name)) - 1]}"] = frame
    for needer, frame in inputs.items():
        if not lazy_input(frame):
            table_of(frame, 0, needer)


def collected(frame: Any) -> Any:
    """Any input as one frame in memory."""
    lazy = lazy_input(frame)
    return concatenated(list(lazy.batches(None))) if lazy else frame


def run_in_batches(graph: Any, frame: Any, **options: Any) -> Any:
    """What `graph.run` gives if any input is lazy."""
    return BatchedRun(graph, frame, **options).whole()


def peek_in_batches(graph: Any, frame: Any, **options: Any) -> Any:
    """What `graph.peek` gives for a lazy input."""
    lazy = lazy_input(frame)
    assert lazy is not None
    answers, taken = [], 0
    with contextlib.closing(lazy.batches(None)) as batches:
        for batch in batches:
            try:
                answers.append(graph.peek(batch, **options))
            except Exception as error:
                _renumber(error, taken.__add__)
                raise
            taken += length_of(batch)
    return concatenated(answers)
