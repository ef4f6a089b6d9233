"""A key's attempts, and the lists through which the matcher finds them.

All of them are in one list, in the order of their first records. In a step pattern, each that is
open is also in the *queue* of the step that it waits for, in the order of their last records. So a
record visits only the queues whose conditions it meets, and the earliest deadline is at a head.
"""

from ctypes import sizeof

from tflo.engine.state import NEVER, Core, Worker, later
from tflo.native import cpython as py
from tflo.native import ring
from tflo.native.arena import Arena, resize_piece, will_change
from tflo.native.host import hosted, raise_what_is_set
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, ints, unlikely, view
from tflo.native.structs import WORD
from tflo.native.vector import Vector, append
from tflo_cep.matcher import links
from tflo_cep.matcher.state import (
    DONE,
    FRESH,
    HAS_MATCHED,
    MOST_BYTES,
    MOVE,
    NONE,
    Attempt,
    Ending,
    MatcherState,
    Neighbours,
    PatternShape,
    Visit,
    link_at,
    rule_of,
)

ATTEMPT_SIZE = sizeof(Attempt)
BY_START, BY_STEP = (vars(Attempt)[name].offset for name in ("by_start", "by_step"))
_ENDING_SIZE = sizeof(Ending)


@native
def attempt_at(state: MatcherState, index: int) -> Attempt:
    """One of a key's attempts."""
    attempt: Attempt = view(Attempt, ring.place(state.attempts, index, ATTEMPT_SIZE))
    return attempt


@native
def attempt_to_change(arena: Arena, state: MatcherState, index: int) -> Attempt:
    """One of a key's attempts, logged so that a rollback can undo what is then written to it."""
    attempt = attempt_at(state, index)
    will_change(arena, address_of(attempt), ATTEMPT_SIZE)
    return attempt


@native
def start_of(shape: PatternShape, state: MatcherState, index: int) -> int:
    """The serial of an attempt's first record."""
    return link_at(shape, state, attempt_at(state, index).link).first_serial


@native
def move_of(state: MatcherState, index: int) -> int:
    """The number of the move that made an attempt. Snapshots of format 1 have 0 for all."""
    return attempt_at(state, index).marks // MOVE


@native
def is_marked(state: MatcherState, index: int, flag: int) -> bool:
    """Whether an attempt has a flag, such as `FRESH`."""
    return attempt_at(state, index).marks & flag != 0


@native
def _neighbours(arena: Arena, state: MatcherState, index: int, which: int) -> Neighbours:
    place = address_of(attempt_at(state, index)) + which
    will_change(arena, place, 2 * WORD)
    neighbours: Neighbours = view(Neighbours, place)
    return neighbours


@native
def insert(arena: Arena, state: MatcherState, head: int, after: int, index: int, which: int) -> int:
    """Put an attempt into a list, after another or for `NONE` at the end. Gives the new head."""
    own = _neighbours(arena, state, index, which)
    if head == NONE:
        own.earlier, own.later = index, NONE
        return index
    if after == NONE:
        after = view(Neighbours, address_of(attempt_at(state, head)) + which).earlier
    before = _neighbours(arena, state, after, which)
    own.earlier, own.later, before.later = after, before.later, index
    _neighbours(arena, state, head if own.later == NONE else own.later, which).earlier = index
    return head


@native
def _unlist(arena: Arena, state: MatcherState, head: int, index: int, which: int) -> int:
    """Take an attempt out of a list, and give the new head."""
    own = view(Neighbours, address_of(attempt_at(state, index)) + which)
    earlier, following = own.earlier, own.later
    if index == head:
        head = following
    else:
        _neighbours(arena, state, earlier, which).later = following
    if head != NONE:
        _neighbours(arena, state, head if following == NONE else following, which).earlier = earlier
    return head


@native
def queue_head(state: MatcherState, step: int, is_loop: bool) -> int:
    """The first attempt of a queue that is not empty."""
    head: int = ints(state.queues.data)[2 * step + is_loop]
    return head


@native
def _set_head(arena: Arena, state: MatcherState, step: int, is_loop: bool, head: int) -> None:
    place = state.queues.data + WORD * (2 * step + is_loop)
    will_change(arena, place, WORD)
    ints(place)[0], bit = head, 1 << step
    if is_loop:
        state.looping = state.looping | bit if head != NONE else state.looping & ~bit
    else:
        state.entering = state.entering | bit if head != NONE else state.entering & ~bit


@native
def enqueue(arena: Arena, shape: PatternShape, state: MatcherState, index: int) -> None:
    """Put an open attempt of a step pattern at the end of its step's queue."""
    if unlikely(state.queues.size == 0):
        resize_piece(state.queues, arena, 2 * WORD * (shape.count + 1))
    step, is_loop = attempt_at(state, index).step, attempt_at(state, index).count > 0
    if (state.looping if is_loop else state.entering) >> step & 1:
        insert(arena, state, queue_head(state, step, is_loop), NONE, index, BY_STEP)
    else:
        _set_head(arena, state, step, is_loop, insert(arena, state, NONE, NONE, index, BY_STEP))


@native
def vacate(arena: Arena, shape: PatternShape, state: MatcherState, index: int) -> None:
    """Stop an attempt from waiting. It keeps its place by start, to be filled or removed."""
    step, is_loop = attempt_at(state, index).step, attempt_at(state, index).count > 0
    if step == DONE:
        state.held -= 1
    elif not shape.junctions:
        head = queue_head(state, step, is_loop)
        new_head = _unlist(arena, state, head, index, BY_STEP)
        if new_head != head:
            _set_head(arena, state, step, is_loop, new_head)


@native
def remove(arena: Arena, state: MatcherState, index: int) -> None:
    """Free the place of an attempt that has been vacated."""
    if index == state.settled:
        state.settled = NONE if index == state.first else attempt_at(state, index).by_start.earlier
    state.first = _unlist(arena, state, state.first, index, BY_START)
    attempt = attempt_to_change(arena, state, index)
    attempt.link, attempt.step, state.free_attempt = NONE, state.free_attempt, index
    state.open -= 1


@native
def add(arena: Arena, state: MatcherState, after: int) -> int:
    """A place for an attempt, after another or for `NONE` at the end. It must then be filled."""
    index: int = state.free_attempt
    if index == NONE:
        index = state.attempts.end
        ring.push(state.attempts, arena, ATTEMPT_SIZE)
    else:
        state.free_attempt = attempt_at(state, index).step
    state.open += 1
    attempt_to_change(arena, state, index).marks = 0
    state.first = insert(arena, state, state.first, after, index, BY_START)
    return index


@native
def _size(state: MatcherState) -> int:
    rows, backlog = state.rows, state.backlog
    return max(state.open, state.live, rows.end - rows.head, backlog.end - backlog.head)


@rarely
def _is_over_allowance(shape: PatternShape, state: MatcherState) -> bool:
    """A flood takes memory in proportion to its records. An explosion of choices takes more."""
    # Where conditions read the attempt, a record may visit every attempt.
    if not shape.per_record or (
        state.open > shape.limit and shape.junctions and not shape.merge_span
    ):
        return True
    records = state.serial - start_of(shape, state, state.first) + 1
    size = state.open * ATTEMPT_SIZE + state.live * shape.link_size
    size += (state.rows.end - state.rows.head) * shape.row_size
    size += (state.backlog.end - state.backlog.head) * shape.backlog_size
    return (
        size > MOST_BYTES
        or _size(state) > shape.limit + min(records, MOST_BYTES) * shape.per_record
    )


@native
def is_over_limit(shape: PatternShape, state: MatcherState) -> bool:
    """Whether a key that has some attempts holds more than it may."""
    return bool(unlikely(_size(state) > shape.limit)) and _is_over_allowance(shape, state)


@native
def fill(worker: Worker, visit: Visit, index: int, link: int, step: int, count: int) -> None:
    """Make a place an attempt, which takes over the caller's reference to its link."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempt = attempt_to_change(worker.arena, state, index)
    attempt.link, attempt.step, attempt.count, attempt.order = link, step, count, worker.order
    state.moves += 1
    attempt.marks = MOVE * state.moves | attempt.marks & HAS_MATCHED | FRESH
    if step == DONE:
        state.held += 1
        if link_at(shape, state, link).first_serial == state.examined:
            state.examined = 0
    elif not shape.junctions:
        enqueue(worker.arena, shape, state, index)
    check_limit(visit)


@native
def check_limit(visit: Visit) -> None:
    """Raise if a key that has some attempts holds more than it may, except in a service."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if is_over_limit(shape, state) and not view(Core, shape.core).gives_up:
        _overflow(shape, visit.slot, visit.position)
        raise_what_is_set()


@hosted
@native
def _overflow(shape: PatternShape, slot: int, position: int) -> None:
    """Set the error of a key that has too many attempts."""
    py.call_back(shape.overflow, slot, position, 0)


@native
def after_span(ts: int, span: int) -> int:
    """The deadline that a time limit sets, or `NEVER` if the limit is 0."""
    return later(ts, span) if span else NEVER


@native
def deadline_of(shape: PatternShape, state: MatcherState, index: int) -> int:
    """When an open attempt times out or, if it waits under a last `not_then`, completes."""
    attempt = attempt_at(state, index)
    link = link_at(shape, state, attempt.link)
    own = rule_of(shape, attempt.step).within if shape.timed_steps else 0
    return min(after_span(link.first_ts, shape.within), after_span(link.ts, own))


@rarely
def _log(visit: Visit, index: int, why: int) -> None:
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    link = link_at(shape, state, index)
    ending = view(Ending, append(view(Vector, shape.log), _ENDING_SIZE))
    ending.slot, ending.first_ts, ending.first_serial = visit.slot, link.first_ts, link.first_serial
    ending.steps, ending.why = 0, why
    while index != NONE:
        link = link_at(shape, state, index)
        ending.steps, index = ending.steps | 1 << link.step, link.parent


@native
def drop_link(visit: Visit, link: int, why: int) -> None:
    """Drop the reference of a branch that has ended, and log the reason for a funnel."""
    shape = view(PatternShape, visit.shape)
    if unlikely(shape.log != 0):
        _log(visit, link, why)
    links.let_go(shape, view(MatcherState, visit.state), link)


@rarely
def end(worker: Worker, visit: Visit, index: int, why: int) -> None:
    """End an attempt."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    link = attempt_at(state, index).link
    vacate(worker.arena, shape, state, index)
    remove(worker.arena, state, index)
    drop_link(visit, link, why)
