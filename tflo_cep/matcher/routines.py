"""The routines that a pattern's generated code calls. Each is compiled once, for all patterns."""

import functools
from collections.abc import Callable

from tflo.engine.state import NEVER, Core, Worker
from tflo.engine.timers import REACH, Alarm, rearm
from tflo.native import ring
from tflo.native.heap import ITEM_SIZE
from tflo.native.jit import Routine, native, rarely
from tflo.native.memory import ints, unlikely, view
from tflo_cep.matcher import attempts, backlog, links, outcomes, row_cache, row_moves, step_moves
from tflo_cep.matcher.closure_calls import accepting_closures
from tflo_cep.matcher.match_order import sort_matches
from tflo_cep.matcher.state import (
    ANY_RECORD,
    NONE,
    ON_TIMER,
    MatcherState,
    PatternShape,
    Visit,
    wanted_by,
)


@native
def _free_memory(worker: Worker, shape: PatternShape, state: MatcherState) -> None:
    """Called once every ready match has been emitted."""
    state.ready.end = state.emitted = 0
    ring.trim(state.ready, worker.arena, ITEM_SIZE)
    if shape.junctions:
        state.rows.head = state.rows.end - row_moves.rows_needed(shape, state)
        ring.trim(state.rows, worker.arena, shape.row_size)
    if shape.backlog_size:
        backlog.forget_before(shape, state, state.serial + 1 - row_moves.rows_needed(shape, state))
        ring.trim(state.backlog, worker.arena, shape.backlog_size)
    if not state.live:
        state.links.end = state.attempts.head = state.attempts.end = 0
        state.free = state.free_attempt = NONE
        ring.trim(state.links, worker.arena, shape.link_size)
        ring.trim(state.attempts, worker.arena, attempts.ATTEMPT_SIZE)


@native
def summarise(shape: PatternShape, state: MatcherState) -> None:
    """Work out what the attempts wait for, after they have changed."""
    is_rows = shape.junctions != 0
    state.wants = row_moves.wanted(shape, state) if is_rows else step_moves.wanted(shape, state)
    outcomes.note_deadline(shape, state)


@native
def _emit_next(worker: Worker, visit: Visit) -> None:
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if state.ready.end > state.emitted and not visit.found:
        outcomes.emit(worker, visit)
    if state.ready.end == state.emitted:
        _free_memory(worker, shape, state)


@rarely
def _make_room(worker: Worker, visit: Visit) -> None:
    """In a service, give up the oldest attempts until the key is within its limit again."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    while state.open and not state.ready.end and attempts.is_over_limit(shape, state):
        outcomes.give_up_oldest(worker, visit)
        outcomes.release(worker, visit, False)
        _emit_next(worker, visit)
    summarise(shape, state)


@rarely
def _conclude(worker: Worker, visit: Visit, ready: int, due: int, order: int) -> None:
    """Emit one match if any is ready. If more are, set the alarm to fire again in this step.

    `ready` is how many were listed before the attempts changed, or `NONE` if they have not.
    """
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if ready != NONE:
        if state.held:
            outcomes.release(worker, visit, False)
        if state.ready.end > ready + 1:
            sort_matches(worker, shape, state, ready)
        summarise(shape, state)
    _emit_next(worker, visit)
    if unlikely(view(Core, shape.core).gives_up) and state.open:
        _make_room(worker, visit)
    if not state.ready.end:
        due, order = state.deadline, state.order | REACH
    rearm(view(Alarm, visit.alarm), due, order if due != NEVER else 0)


@native
def _is_wanted(visit: Visit) -> bool:
    """Call the closures that matter, and give the record a serial if any attempt could take it."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    wanted = visit.mask & shape.closures & wanted_by(shape, state)
    visit.mask &= ~shape.closures
    if wanted:
        visit.mask |= accepting_closures(visit, wanted, 0)
    is_wanted: bool = visit.mask & wanted_by(shape, state) != 0
    state.serial += is_wanted
    return is_wanted


@native
def _expire_first(worker: Worker, visit: Visit) -> int:
    """A window that closes just at a deadline is too late. Gives how many matches were ready."""
    state = view(MatcherState, visit.state)
    ready: int = state.ready.end
    if unlikely(state.deadline <= visit.ts):
        outcomes.expire(worker, visit, visit.ts)
        if state.held:
            outcomes.release(worker, visit, False)
    return ready


@native
def _conclude_step(worker: Worker, visit: Visit, ready: int) -> None:
    if visit.mask & (ANY_RECORD | ON_TIMER) == ANY_RECORD:
        _conclude(worker, visit, ready, visit.ts, worker.order | REACH)
    else:
        _conclude(worker, visit, ready, worker.firing, worker.firing_order)


def step(core: Core, worker: Worker, visit: Visit) -> None:
    """Advance a step pattern's attempts by one record, or by the events of one timer."""
    ready = _expire_first(worker, visit)
    if _is_wanted(visit):
        step_moves.move(worker, visit)
        _conclude_step(worker, visit, ready)


@rarely
def _move_rows(worker: Worker, visit: Visit, key: int) -> None:
    """Move the attempts themselves. `key` is where the cache lacks this transition, or 0."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if state.deferred:
        row_cache.replay(worker, visit)
    ready = _expire_first(worker, visit)
    if not _is_wanted(visit):
        return
    state.recent = row_cache.with_record(shape.cache, state.recent, visit.mask)
    row_moves.add_row(worker, visit)
    row_moves.move(worker, visit, worker.order)
    if state.open:
        links.note_taken(worker, visit)
    if state.held and shape.cache.table:
        outcomes.release(worker, visit, False)
    can_defer = row_cache.learn(shape, state, key)
    _conclude_step(worker, visit, ready)
    if can_defer and not state.ready.end:
        row_cache.defer(worker, visit)
        _free_memory(worker, shape, state)


def step_rows(core: Core, worker: Worker, visit: Visit) -> None:
    """Advance a row pattern's attempts by one record, or by the events of one timer."""
    key = row_cache.key_of(visit)
    transition = ints(view(PatternShape, visit.shape).cache.table)[key] if key else 0
    if transition:
        row_cache.follow(worker, visit, transition)
    else:
        _move_rows(worker, visit, key)


@native
def _fire(worker: Worker, visit: Visit) -> None:
    state = view(MatcherState, visit.state)
    ready = state.ready.end
    if visit.mask and state.open:
        outcomes.release(worker, visit, True)
    elif not visit.mask and state.deadline <= worker.ts:
        outcomes.expire(worker, visit, worker.ts)
    else:
        ready = NONE
    _conclude(worker, visit, ready, worker.firing, worker.firing_order)


def fire(core: Core, worker: Worker, visit: Visit) -> None:
    """Handle a step pattern's own alarm or, if the visit's mask is not 0, a flush."""
    _fire(worker, visit)


def fire_rows(core: Core, worker: Worker, visit: Visit) -> None:
    """Handle a row pattern's own alarm or, if the visit's mask is not 0, a flush."""
    row_cache.replay(worker, visit)
    _fire(worker, visit)


@functools.cache
def routine(function: Callable[[Core, Worker, Visit], None]) -> Routine:
    """One of the routines, compiled or loaded at first use."""
    return Routine(function, stored=True)
