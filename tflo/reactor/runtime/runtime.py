"""`Runtime`: runs reactors, their accumulators and their graphs on one event loop."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from tflo.durations import Duration
from tflo.reactor import encoding, registry
from tflo.reactor.api.accumulators import Accumulator
from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.errors import GraphError
from tflo.reactor.persistence.journal import StoreThread
from tflo.reactor.registry import Registry
from tflo.reactor.runtime.diagnosis import accumulator_summaries
from tflo.reactor.runtime.drain import drain, losses
from tflo.reactor.runtime.groups import ReactorGroup
from tflo.reactor.runtime.handles import ReactorHandle
from tflo.reactor.runtime.intake import Intake
from tflo.reactor.runtime.live_reactor import Reactor
from tflo.reactor.runtime.loop_thread import on_loop
from tflo.reactor.runtime.source_readers import Pulls, Source, checked_sources
from tflo.service.errors import ReactorError, ShutdownError, UnknownNameError, check_count
from tflo.service.signals import cancel, finish_within, seconds

_LEAST_STOP_SECONDS = 0.25
_WARMING_SECONDS = 0.25
"""How long a start waits for sources, so that those which are quick are live when it returns."""


class Runtime(Intake):
    """Runs reactors. Use it as `async with Runtime(...) as runtime`.

    Leaving the block runs the fires that are due. It never flushes a window. It raises
    `ShutdownError` if state could not be saved, or if work that was accepted is dropped.

    Args:
        graphs: The graphs to run. With none, it runs every graph that has been declared.
        store: A database URL or a SQLite file. With none, state is only in memory.
        sources: For a source's name, an async iterable of events. Give a function that makes one,
            and it is started again when it fails.
        accumulators: Classes or instances, in place of those registered under their names.
        retention: How many fires each reactor's log keeps, besides those that a subscriber needs.
        paused: Whether the reactors start paused. Unlike `pause()`, this is not saved.
        reset_changed: Whether state may start afresh where a changed accumulator can neither keep
            nor rebuild it. If not, such a change raises `FingerprintMismatch`.
        shutdown_timeout: How long leaving the block may take, or None for no limit. With a store,
            fires get half of it, and those that are left run at the next start.
    """

    def __init__(
        self,
        *graphs: ComputationGraphBuilder | str,
        store: Any = None,
        sources: Mapping[str, Source] | None = None,
        accumulators: Iterable[Accumulator | type[Accumulator]] = (),
        retention: int = 10_000,
        paused: bool = False,
        reset_changed: bool = False,
        shutdown_timeout: Duration | None = "10s",
    ) -> None:
        super().__init__()
        self._shutdown_seconds = (
            None if shutdown_timeout is None else seconds(shutdown_timeout, "shutdown_timeout")
        )
        check_count(retention, "retention")
        self._first: Sequence[Any] | None = graphs
        """The graphs to load at the start, or None to load nothing."""
        self._url, self._sources = store, checked_sources(sources or {})
        self._given = {accumulator.name: accumulator for accumulator in accumulators}
        self._retention, self._paused, self._reset_changed = retention, paused, reset_changed
        self._store: StoreThread | None = None
        self._groups: list[ReactorGroup] = []
        self._pulls: Pulls = {}
        self._changing = asyncio.Lock()
        self.reactors: dict[str, ReactorHandle] = {}
        """The handle of each reactor, by its name."""
        self.packages: dict[Path, dict[str, Any]] = {}
        """For each archive that a watcher has found, its status, which can be written as JSON."""

    @classmethod
    def empty(cls, **options: Any) -> Self:
        """A runtime that starts with no reactors. Add them with `load`."""
        runtime = cls(**options)
        runtime._first = None
        return runtime

    async def __aenter__(self) -> Self:
        if self._running:
            raise ReactorError("The runtime is running already.")
        self._store = None if self._url is None else StoreThread(self._url)
        self._bind_to_running_loop()
        self._running = self._accepting = True
        try:
            if self._first is not None:
                await self.load(self._first or registry.current())
                if unknown := set(self._sources) - set(self._readers):
                    raise self._unknown(min(unknown))
        except BaseException:
            await self._close(gently=False)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        gently = error is None or isinstance(error, Exception)
        await self._close(gently)
        lost = " ".join(loss for reactor in self._all() for loss in losses(reactor))
        if lost and error is None:
            raise ShutdownError(lost)
        if lost and error is not None:
            error.add_note(lost)

    async def _close(self, gently: bool) -> None:
        async with self._changing:
            self._running = self._accepting = False
            self._changed.wake()
            self._only_reader = {}
            groups, self._groups = self._groups, []
            limit, began = self._shutdown_seconds, time.monotonic()
            try:
                if gently:
                    await self._drain(groups)
            finally:
                left = limit and max(began + limit - time.monotonic(), _LEAST_STOP_SECONDS)
                await finish_within(self._stop(groups, gently), left)

    async def _stop(self, groups: list[ReactorGroup], save: bool) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._readers.clear)
            if self._store:
                stack.push_async_callback(self._store.close)
            stack.push_async_callback(self._end_pulls)
            await asyncio.gather(*(group.stop(save=save) for group in groups))

    async def _end_pulls(self) -> None:
        """Cancel the reads that no later version has taken over."""
        pulls, self._pulls = self._pulls, {}
        await cancel(pulls.values())

    async def _drain(self, groups: list[ReactorGroup], pulls: Pulls | None = None) -> None:
        """Stop some groups' sources, and finish their work. Only that work may send meanwhile."""
        self._draining = [reactor for group in groups for reactor in group.reactors]
        self._changed.wake()

        async def finish() -> None:
            await asyncio.gather(*(group.stop_sources(pulls) for group in groups))
            await drain(self._draining, is_final=not self._running)

        limit = self._shutdown_seconds
        try:
            await finish_within(finish(), limit and limit / (2 if self._store else 1))
        finally:
            self._draining = []

    def _all(self) -> list[Reactor]:
        return [handle.running for handle in self.reactors.values()]

    def _group(self, what: Registry | Iterable[Any]) -> ReactorGroup:
        known = what if isinstance(what, Registry) else registry.current()
        graphs = []
        for graph in known.graphs.values() if isinstance(what, Registry) else what:
            if isinstance(graph, str) and graph not in known.graphs:
                raise UnknownNameError(
                    f"There is no graph {graph!r}. There are {list(known.graphs)}."
                )
            graphs.append(known.graphs[graph] if isinstance(graph, str) else graph)
        if not graphs:
            raise ReactorError("There is no graph to run. Define one with ComputationGraphBuilder.")
        return ReactorGroup(
            list({graph.name: graph for graph in graphs}.values()), known.accumulators | self._given
        )

    async def load(
        self,
        what: Registry | Iterable[ComputationGraphBuilder],
        replacing: Collection[str] = (),
        reset_changed: bool | None = None,
    ) -> None:
        """Start the reactors of some graphs, in place of those named in `replacing`.

        The new ones are checked before the old ones stop, and take over their state. If this
        raises, the old ones run on. `reset_changed` is by default the runtime's.
        """
        reset_changed = self._reset_changed if reset_changed is None else reset_changed
        group = self._group(what)
        await group.make(self._retention)
        async with self._changing:
            if not self._running:
                raise ReactorError("The runtime is not running. Use it in `async with`.")
            old = self._groups_of(replacing)
            taken = set(self.reactors) - {r.spec.name for g in old for r in g.reactors}
            if clash := taken.intersection(reactor.spec.name for reactor in group.reactors):
                raise ReactorError(
                    f"A reactor named {min(clash)!r} is running already. To replace it, give "
                    "that name in replacing=."
                )
            if not reset_changed:
                await group.check_upgrade([r for replaced in old for r in replaced.reactors])
            self._accepting = not old
            try:
                await self._swap(old, group, reset_changed)
                if old:  # Until an event comes, the old version can answer lookups.
                    await _briefly_await(group, "has_replayed")
            finally:
                self._accepting = True
                self._changed.wake()
        await _briefly_await(group, "is_open")

    async def _swap(self, old: list[ReactorGroup], new: ReactorGroup, reset_changed: bool) -> None:
        """Replace groups with a new one. If it cannot start, the old ones start again."""
        states: dict[str, Any] = {}
        await self._drain(old, self._pulls)
        for group in old:
            states |= await group.stop(save=True, keep=True)
            self._groups.remove(group)
        try:
            await self._start(new, {name: _renewed(s) for name, s in states.items()}, reset_changed)
        except Exception:
            for group in old:
                await group.make(self._retention)
                await self._start(group, states, reset_changed=False)
                await _briefly_await(group, "is_open")
            raise
        finally:
            self._index()

    async def _start(
        self, group: ReactorGroup, states: dict[str, Any], reset_changed: bool
    ) -> None:
        try:
            for reactor in group.reactors:
                reactor.paused = True
                await reactor.load(self._store, states.get(reactor.spec.name), reset_changed)
        except BaseException:
            await group.stop(save=False)
            raise
        for reactor in group.reactors:
            reactor.start()
        group.start_sources(self._sources, self._pulls)
        self._groups.append(group)
        for reactor in group.reactors:
            handle = self.reactors.setdefault(reactor.spec.name, ReactorHandle(reactor))
            before, handle.running = handle.running, reactor
            is_held = self._paused or reactor.ledger.is_paused
            reactor.paused = is_held if before is reactor else before.paused
            if before is not reactor:
                reactor.serves_lookups = before.serves_lookups
                reactor.predecessor = before if before.has_replayed else None
                if not self._store:
                    reactor.fires.recent += before.fires.recent
                for name, subscription in before.subscriptions.items():
                    reactor.subscribe(name, subscription.function)
            # The reactor may have opened before its sources said that they wait.
            reactor.is_open &= not reactor.problems
            reactor.work.wake()

    def _groups_of(self, names: Collection[str]) -> list[ReactorGroup]:
        groups = [g for g in self._groups if any(r.spec.name in names for r in g.reactors)]
        if others := {r.spec.name for group in groups for r in group.reactors} - set(names):
            raise ReactorError(
                f"The reactors {sorted(others)} were loaded with these. Name them too."
            )
        return groups

    def _index(self) -> None:
        running = [reactor for group in self._groups for reactor in group.reactors]
        self.reactors = {r.spec.name: self.reactors[r.spec.name] for r in running}
        self._readers = {}
        for reactor in running:
            for source in reactor.spec.accumulators:
                self._readers.setdefault(source, []).append(reactor)
        self._only_reader = {s: found[0] for s, found in self._readers.items() if len(found) == 1}

    async def unload(self, names: Collection[str]) -> None:
        """Drain and stop some reactors. Like leaving the block, it may raise `ShutdownError`."""
        async with self._changing:
            groups = self._groups_of(names)
            self._accepting = not groups
            try:
                await self._drain(groups, self._pulls)
            finally:
                self._groups = [group for group in self._groups if group not in groups]
                self._index()
                self._accepting = True
                self._changed.wake()
                for group in groups:
                    await group.stop(save=True)
            if lost := [loss for group in groups for r in group.reactors for loss in losses(r)]:
                raise ShutdownError(" ".join(lost))

    async def idle(self) -> None:
        """Wait until there is nothing left to run.

        Events that are waiting for another source, or for `resume()`, do not count. Those that are
        held since they are ahead of the wall clock are taken at once.
        """
        self._refuse_other_loops()
        while True:
            await asyncio.sleep(0)
            async with self._changing:
                reactors = self._all()
                busy = next(
                    (r for r in reactors if not r.is_idle() or r.release_held_events()), None
                )
            if busy is None:
                return
            await busy.changed.until(busy.is_idle)

    def reactor(self, name: str) -> ReactorHandle:
        """The handle of a reactor."""
        if name not in self.reactors:
            raise UnknownNameError(
                f"There is no reactor {name!r}. There are {list(self.reactors)}."
            )
        return self.reactors[name]

    @property
    def graphs(self) -> dict[str, ComputationGraphBuilder]:
        """The graphs that are running, by name."""
        return {graph.name: graph for group in self._groups for graph in group.graphs}

    @on_loop
    def accumulators(self) -> list[dict[str, Any]]:
        """A summary of each reactor's accumulators, which can be written as JSON."""
        return [summary for reactor in self._all() for summary in accumulator_summaries(reactor)]


async def _briefly_await(group: ReactorGroup, flag: Literal["has_replayed", "is_open"]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_WARMING_SECONDS):
            for reactor in group.reactors:
                await reactor.changed.until(functools.partial(getattr, reactor, flag))


def _renewed(state: Any) -> Any:
    """A copy of a state whose objects have the classes of the new version, if it can be encoded."""
    try:
        return encoding.decode(encoding.encode(state))
    except GraphError:
        return state
