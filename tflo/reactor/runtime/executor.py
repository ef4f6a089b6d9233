"""Runs a reactor's graphs on its fires, one fire at a time."""

import asyncio
import contextvars
import time
from collections.abc import Sequence
from typing import Any

from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.errors import ExecutionError, GraphError
from tflo.reactor.runtime.fire_log import acting_for
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.state.criteria import resolved
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import DONE, FLUSH, FORM, log
from tflo.service.errors import describe
from tflo.service.signals import back_off, pass_on_cancellation

in_fire = contextvars.ContextVar("in_fire", default=False)
"""True inside a node. A node's `send` must not wait for room, since only its return makes any."""
_SLICE = 0.002
"""How many seconds of fires run before the event loop gets a turn."""
_MOST_FORMED = 512


class Executor:
    """The task that takes a reactor's due fires, runs them, and records their results."""

    def __init__(self, reactor: ReactorCore, graphs: Sequence[ComputationGraphBuilder]) -> None:
        self._reactor = reactor
        self._graphs = [(graph.name, graph.call, graph.is_async) for graph in graphs]
        kinds = {accumulator.kind for accumulator in reactor.ledger.accumulators.values()}
        self._has_lazy_inputs = "state" in kinds
        self._forms_at_once = 1
        self.failed = 0
        """How many fires have failed, after any retries."""

    def _next(self) -> Fire | None:
        """The fire to run now, or None. Manual fires come first, and run even while paused."""
        reactor, ledger = self._reactor, self._reactor.ledger
        queue = ledger.manual
        if not queue:
            if reactor.paused or not reactor.is_open:
                return None
            if ledger.subscribers and reactor.is_ahead_of_subscribers():
                return None
            queue = ledger.formed
            if not queue and ledger.criteria.ready and reactor.deferred is None:
                reactor.submit([FORM, self._forms_at_once])
        if not queue or (reactor.journal and queue[0].needs > reactor.journal.durable):
            return None
        return queue[0]

    async def run(self) -> None:
        """Run fires as they become due, until cancelled."""
        in_fire.set(True)
        acting_for.set(self._reactor)
        reactor = self._reactor
        while True:
            count, took = await self._run_slice()
            if count and reactor.journal:
                # Forming fires waits for a commit, so form as many as two slices can run.
                in_two_slices = int(2 * _SLICE * count / (took + 1e-9)) + 1
                self._forms_at_once = min(in_two_slices, _MOST_FORMED)
            more = asyncio.sleep(0) if count else reactor.work.wait()
            reactor.wake()  # It may let senders in, who then wake this task.
            await more

    async def _run_slice(self) -> tuple[int, float]:
        """Run fires for one time slice. Returns how many ran, and how many seconds they took."""
        reactor, clock, graphs = self._reactor, time.perf_counter, self._graphs
        ledger, fires, journal = reactor.ledger, reactor.fires, reactor.journal
        formed, before, epoch = ledger.formed, fires.length, time.time() - clock()
        began = ended = clock()
        while ended - began < _SLICE:
            # In the usual case in memory, `_next` would only return the first formed fire.
            is_simple = (
                formed
                and reactor.is_open
                and not (journal or reactor.paused or ledger.manual or ledger.subscribers)
            )
            fire = formed[0] if is_simple else self._next()
            if fire is None:
                break
            if self._has_lazy_inputs:
                fire.inputs = resolved(fire.inputs)
            fire.attempts, failed = 1, False
            fire.outcomes = outcomes = {}
            for name, call, is_async in graphs:
                if fire.only is None or name in fire.only:
                    try:
                        outcomes[name] = await call(fire.inputs) if is_async else call(fire.inputs)
                    except (Exception, asyncio.CancelledError) as error:
                        outcomes[name], failed = _graph_error(error), True
            failure = await self._retry(fire) if failed else None
            started, ended = ended, clock()
            fire.duration, fire.time = ended - started, epoch + ended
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
        return fires.length - before, ended - began

    async def _retry(self, fire: Fire) -> list[Any] | None:
        """Run the failed graphs again. If some still fail, return the error and their names."""
        spec, outcomes = self._reactor.spec, fire.outcomes
        for delay in back_off(spec.retry_delay):
            failing = [g for g in self._graphs if isinstance(outcomes.get(g[0]), GraphError)]
            if not failing:
                return None
            message = "; ".join(f"{name}: {describe(outcomes[name])}" for name, _, _ in failing)
            log.warning(
                "Fire %d of %r failed at attempt %d. %s", fire.id, spec.name, fire.attempts, message
            )
            if fire.attempts > spec.retries:
                break
            await asyncio.sleep(delay)
            fire.attempts += 1
            for name, call, is_async in failing:
                try:
                    outcomes[name] = await call(fire.inputs) if is_async else call(fire.inputs)
                except (Exception, asyncio.CancelledError) as error:
                    outcomes[name] = _graph_error(error)
        self.failed += 1
        return [message, [name for name, _, _ in failing]]

    def _follow_up(self, fire: Fire) -> None:
        """Answer the caller of a manual fire, and end the batches, as each fire does."""
        reactor = self._reactor
        if (answer := reactor.answers.pop(fire.id, None)) and not answer.done():
            answer.set_result(fire)
        for name, batch in reactor.ledger.batches.items():
            if batch.buffer:
                reactor.submit([FLUSH, name])


def _graph_error(error: BaseException) -> GraphError:
    """A graph's exception as a GraphError. This task's own cancellation is raised again."""
    pass_on_cancellation(error)
    if isinstance(error, GraphError):
        return error
    wrapped = ExecutionError(f"The graph could not run. {describe(error)}")
    wrapped.__cause__ = error
    return wrapped
