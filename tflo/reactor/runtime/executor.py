"""Runs a reactor's graphs on its fires, one fire at a time unless one hangs."""

import asyncio
import bisect
import contextvars
import time
from collections.abc import Sequence
from typing import Any

from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.errors import ExecutionError, GraphError
from tflo.reactor.runtime.fire_log import FIRE_SECONDS, acting_for
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.runtime.retry_lanes import Lane, RetryLanes
from tflo.reactor.state.criteria import resolved
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import DONE, FLUSH, FORM, PARK, log
from tflo.rows import EXITS
from tflo.service import wall_clock
from tflo.service.errors import ReactorError, describe
from tflo.service.signals import back_off, cancel, pass_on_cancellation

in_fire = contextvars.ContextVar("in_fire", default=False)
"""True inside a node. A node's `send` must not wait for room, since only its return makes any."""
_running: contextvars.ContextVar[Fire] = contextvars.ContextVar("fire")
_SLICE = 0.002
"""How many seconds of fires run before the event loop gets a turn."""
_MOST_FORMED = 512
_MOST_PARKED = 100_000
HUNG_SECONDS = 10.0
"""A keyed fire that has been in a graph for so long no longer keeps other keys waiting."""
_MOST_SET_ASIDE = 3
"""Each may hold a thread of asyncio's pool, which can have only five and also saves checkpoints."""


def current_fire() -> Fire:
    """Inside a node, the fire that it runs for: its `id`, `key`, `attempts`, `idempotency_key`."""
    try:
        return _running.get()
    except LookupError:
        raise ReactorError("There is no current fire outside a node that a runtime runs.") from None


class Executor:
    """The task that takes a reactor's due fires, runs them, and records their results."""

    def __init__(self, reactor: ReactorCore, graphs: Sequence[ComputationGraphBuilder]) -> None:
        self._reactor = reactor
        self._graphs = [(graph.name, graph.call, graph.is_async) for graph in graphs]
        kinds = {accumulator.kind for accumulator in reactor.ledger.accumulators.values()}
        self._has_lazy_inputs = "state" in kinds
        self._forms_at_once = 1
        self._retries = RetryLanes(reactor.work.wake)
        self._has_lanes_of_the_last_run = False
        self._set_aside: dict[Fire, Lane] = {}
        """The hung fires, each of which runs on at the head of its key's lane."""

    def _next(self) -> tuple[Fire | None, Lane | None]:
        """The fire to run now, or None, and the lane that it is in, if any.

        Manual fires come first, and run even while paused.
        """
        reactor, ledger, retries = self._reactor, self._reactor.ledger, self._retries
        if not self._has_lanes_of_the_last_run and reactor.has_replayed:
            self._has_lanes_of_the_last_run = True
            for fire in ledger.parked.values():
                if len((lane := retries.join(fire, False)).fires) == 1:
                    retries.make_due(lane)
        while reactor.has_replayed:
            is_manual = bool(ledger.manual or retries.due[True])
            if not is_manual and (reactor.paused or not reactor.is_open):
                break
            if not is_manual and ledger.subscribers and reactor.is_ahead_of_subscribers():
                break
            if retries.due[is_manual]:
                lane = retries.due[is_manual].popleft()
                return lane.fires[0], lane
            queue = ledger.manual if is_manual else ledger.formed
            if not queue and ledger.criteria.ready and reactor.deferred is None:
                reactor.submit([FORM, self._forms_at_once])
            if not queue or (reactor.journal and queue[0].needs > reactor.journal.durable):
                break
            if not (retries.lanes and (behind := retries.lanes.get((queue[0].key, is_manual)))):
                return queue[0], None
            if behind.fires[0] in self._set_aside and len(behind.fires) > reactor.spec.capacity:
                break  # The fire may be only slow, so senders wait and nothing overflows.
            self._wait_behind(behind, queue[0])
        return None, None

    def _wait_behind(self, lane: Lane, fire: Fire) -> None:
        """Put a fire in its key's lane, or make it a dead letter if there is no room."""
        reactor, fires = self._reactor, lane.fires
        if len(fires) > 1 and not lane.name[1] and self._can_be_superseded(fires[-1]):
            self._reactor.submit_at_once([DONE, fires.pop().id])
        if len(fires) <= reactor.spec.capacity and len(reactor.ledger.parked) < _MOST_PARKED:
            self._reactor.submit_at_once([PARK, fire.id])
            fires.append(fire)
            return
        error = ExecutionError(
            f"Too many fires wait for the key {lane.name[0]!r}, which is retrying."
        )
        names = [name for name, _, _ in self._graphs if fire.only is None or name in fire.only]
        fire.outcomes, fire.origin = dict.fromkeys(names, error), reactor.fires.origin
        fire.attempts, fire.duration, fire.time = 0, 0.0, wall_clock.now() / 1e9
        self._reactor.submit_at_once([DONE, fire.id, [describe(error), names, fire.time]])
        self._follow_up(fire)

    def _can_be_superseded(self, fire: Fire) -> bool:
        """Whether a fire holds only plain values, which `latest` lets newer ones replace."""
        spec, accumulators = self._reactor.spec, self._reactor.ledger.accumulators
        is_plain = all(s in accumulators and not accumulators[s].exclusive for s in fire.inputs)
        return spec.strategy == "latest" and is_plain and fire.only is None

    async def run(self) -> None:
        """Run fires as they become due, until cancelled."""
        in_fire.set(True)
        acting_for.set(self._reactor)
        workers = {asyncio.create_task(self._run_slices())}
        try:
            while True:
                ended, workers = await asyncio.wait(
                    workers, timeout=HUNG_SECONDS / 10, return_when=asyncio.FIRST_COMPLETED
                )
                for worker in ended:
                    if not worker.cancelled() and isinstance(error := worker.exception(), EXITS):
                        # The loop has raised it already, and a second would cut the exit short.
                        raise ReactorError(describe(error)) from error
                    worker.result()
                if self._set_aside_hung_fire():
                    workers.add(asyncio.create_task(self._run_slices()))
        finally:
            self._retries.cancel()
            await cancel(workers)

    def _set_aside_hung_fire(self) -> bool:
        """If the running fire is hung and others wait, move it to its key's lane."""
        reactor, lanes = self._reactor, self._retries.lanes.values()
        fire = next((one for one in reactor.awaited if one not in self._set_aside), None)
        if fire is None or fire.key is None or len(self._set_aside) >= _MOST_SET_ASIDE:
            return False
        if time.monotonic() - reactor.awaited[fire][1] < HUNG_SECONDS:
            return False
        ledger = reactor.ledger
        if ledger.queued <= 1 and not ledger.parked:  # The fire itself is one of them.
            return False
        lane = next((one for one in lanes if one.fires[0] is fire), None)
        if lane is None and fire.attempts > 1:  # It is retrying in place, as too many are parked.
            return False
        self._set_aside[fire] = lane or self._park(fire)
        return True

    def _park(self, fire: Fire) -> Lane:
        """Move the running fire from its queue to a new lane."""
        manual = self._reactor.ledger.manual
        lane = self._retries.join(fire, bool(manual) and manual[0] is fire)
        self._reactor.submit_at_once([PARK, fire.id])
        return lane

    async def _run_slices(self) -> None:
        """Run fires. It returns after one that was set aside, as another task has taken over."""
        reactor = self._reactor
        while True:
            count, took, is_replaced = await self._run_slice()
            if is_replaced:
                reactor.work.wake()
                reactor.wake()
                return
            if count and reactor.journal:
                # Forming fires waits for a commit, so form as many as two slices can run.
                in_two_slices = int(2 * _SLICE * count / (took + 1e-9)) + 1
                self._forms_at_once = min(in_two_slices, _MOST_FORMED)
            more = asyncio.sleep(0) if count else reactor.work.wait()
            reactor.wake()  # It may let senders in, who then wake this task.
            await more

    async def _run_slice(self) -> tuple[int, float, bool]:
        """Run one time slice. Returns how many fires, their seconds, and if one was set aside."""
        reactor, clock, graphs = self._reactor, time.perf_counter, self._graphs
        ledger, fires, journal = reactor.ledger, reactor.fires, reactor.journal
        formed, before, epoch = ledger.formed, fires.length, time.time() - clock()
        histogram, origin, parked = fires.histogram, fires.origin, ledger.parked
        began = ended = clock()
        is_replaced = False
        while ended - began < _SLICE and not is_replaced:
            # In the usual case in memory, `_next` would only return the first formed fire.
            is_simple = (
                formed
                and reactor.is_open
                and not (journal or parked or reactor.paused or ledger.manual or ledger.subscribers)
            )
            fire, lane = (formed[0], None) if is_simple else self._next()
            if fire is None:
                break
            _running.set(fire)
            started = ended
            if lane and lane.delays:
                started, failed = lane.began, await self._run_failed_graphs(fire)
            else:
                if self._has_lazy_inputs:
                    fire.inputs = resolved(fire.inputs)
                fire.attempts, fire.origin, failed = 1, origin, False
                fire.outcomes = outcomes = {}
                for name, call, is_async in graphs:
                    if fire.only is None or name in fire.only:
                        try:
                            outcomes[name] = (
                                await self._await_graph(fire, name, call)
                                if is_async
                                else call(fire.inputs)
                            )
                        except (Exception, asyncio.CancelledError) as error:
                            outcomes[name], failed = _graph_error(error), True
            if self._set_aside and fire in self._set_aside:
                lane, is_simple, is_replaced = self._set_aside.pop(fire), False, True
            failure = None
            if failed and await self._is_retried_later(fire, lane, started):
                ended = clock()
                continue
            if failed and fire.failed:
                failure = self._give_up(fire)
            if fire.only is not None:
                fire.overtaken_by = ledger.deliveries.overtaker_of(fire)
            if lane:
                self._retries.advance(lane)
            ended = clock()
            fire.duration = duration = ended - started
            fire.time = epoch + ended
            fires.seconds += duration
            histogram[bisect.bisect_left(FIRE_SECONDS, duration)] += 1
            fires.recent.append(fire)
            fires.length += 1
            if journal:
                journal.log(fire)
                reactor.submit_at_once([DONE, fire.id, failure])
            elif is_simple and not failure:
                formed.popleft()
            else:
                ledger.done(fire.id, failure)
            if reactor.answers or ledger.batches:
                self._follow_up(fire)
        is_cut_short = ended - began >= _SLICE
        return max(fires.length - before, is_cut_short), ended - began, is_replaced

    async def _await_graph(self, fire: Fire, name: str, call: Any) -> Any:
        """Run an async graph, where the health check can see it if it hangs."""
        self._reactor.awaited[fire] = name, time.monotonic()
        try:
            return await call(fire.inputs)
        finally:
            del self._reactor.awaited[fire]

    async def _is_retried_later(self, fire: Fire, lane: Lane | None, began: float) -> bool:
        """After a failure, put a fire in its key's lane if it has retries left.

        Fires with no key have one order, so such a fire is retried here, and senders wait.
        """
        spec, ledger = self._reactor.spec, self._reactor.ledger
        delays = (lane and lane.delays) or back_off(spec.retry_delay)
        while True:
            log.warning(
                "Fire %d of %r failed at attempt %d. %s",
                fire.id, spec.name, fire.attempts, _failure_of(fire),
            )  # fmt: skip
            if fire.attempts > spec.retries:
                return False
            if lane or (fire.key is not None and len(ledger.parked) < _MOST_PARKED):
                break
            await asyncio.sleep(next(delays))
            if not await self._run_failed_graphs(fire):
                return False
        lane = lane or self._park(fire)
        lane.delays, lane.began = delays, began
        self._retries.wait(lane, next(delays))
        return True

    async def _run_failed_graphs(self, fire: Fire) -> bool:
        """Make another attempt. Returns whether some graph has failed again."""
        fire.attempts += 1
        outcomes = fire.outcomes
        for name, call, is_async in self._graphs:
            if isinstance(outcomes.get(name), GraphError):
                try:
                    outcomes[name] = (
                        await self._await_graph(fire, name, call) if is_async else call(fire.inputs)
                    )
                except (Exception, asyncio.CancelledError) as error:
                    outcomes[name] = _graph_error(error)
        return fire.failed

    def _give_up(self, fire: Fire) -> list[Any]:
        """Count a failed fire. Returns its error, the graphs that failed, and the time."""
        fires = self._reactor.fires
        fires.are_mostly_failing()  # The fires before this one are counted apart from it.
        fires.failed, fires.last_failure = fires.failed + 1, _failure_of(fire)
        failed = [
            name for name, outcome in fire.outcomes.items() if isinstance(outcome, GraphError)
        ]
        return [fires.last_failure, failed, wall_clock.now() / 1e9]

    def _follow_up(self, fire: Fire) -> None:
        """Answer the caller of a manual fire, and end the batches, as each fire does."""
        reactor = self._reactor
        if (answer := reactor.answers.pop(fire.id, None)) and not answer.done():
            answer.set_result(fire)
        for name, batch in reactor.ledger.batches.items():
            if batch.buffer:
                reactor.submit([FLUSH, name])


def _failure_of(fire: Fire) -> str:
    errors = (
        (n, outcome) for n, outcome in fire.outcomes.items() if isinstance(outcome, GraphError)
    )
    return "; ".join(f"{name}: {describe(error)}" for name, error in errors)


def _graph_error(error: BaseException) -> GraphError:
    """A graph's exception as a GraphError. This task's own cancellation is raised again."""
    pass_on_cancellation(error)
    if isinstance(error, GraphError):
        return error
    wrapped = ExecutionError(f"The graph could not run. {describe(error)}")
    wrapped.__cause__ = error
    return wrapped
