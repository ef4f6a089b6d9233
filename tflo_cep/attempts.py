"""A key's open attempts: how they begin to wait, end, and become matches."""

from ctypes import sizeof

from tflo.engine.state import NEVER, NO_TIME, Worker, later
from tflo.native import cpython as py
from tflo.native import ring
from tflo.native.arena import will_change
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, ints, unlikely, view
from tflo.native.structs import WORD
from tflo.native.vector import Vector, append
from tflo_cep import links
from tflo_cep.matcher_state import (
    ANY_RECORD,
    DONE,
    END,
    END_ON_RECORD,
    END_ON_TIME,
    MATCHED,
    NEXT,
    NO_SKIP,
    NONE,
    NOT_NEXT,
    OPEN,
    SKIP_TO_NEXT,
    SKIPPED,
    THEN,
    THEN_ANY,
    TIMED_OUT,
    Attempt,
    Ending,
    MatcherState,
    PatternShape,
    Visit,
    link_at,
    link_to_change,
    rule_of,
)

ATTEMPT_SIZE = sizeof(Attempt)
_ENDING_SIZE = sizeof(Ending)
_WORTH_SKIPPING = 8
"""An offer skips the attempts that cannot change only if there are more than this many."""


@native
def attempt_at(state: MatcherState, index: int) -> Attempt:
    """One of a key's attempts."""
    attempt: Attempt = view(Attempt, ring.place(state.attempts, index, ATTEMPT_SIZE))
    return attempt


@native
def _attempt_to_change(worker: Worker, state: MatcherState, index: int) -> Attempt:
    attempt = attempt_at(state, index)
    will_change(worker.arena, address_of(attempt), ATTEMPT_SIZE)
    return attempt


@native
def _after(ts: int, span: int) -> int:
    return later(ts, span) if span else NEVER


@native
def deadline_of(shape: PatternShape, state: MatcherState, index: int, step: int) -> int:
    """When an attempt times out or, if it waits under a last `not_then`, completes."""
    link, rule = link_at(shape, state, index), rule_of(shape, step)
    return min(_after(link.first_ts, shape.within), _after(link.ts, rule.within))


@native
def wait(
    worker: Worker, visit: Visit, link: int, step: int, count: int, fresh: bool, order: int
) -> None:
    """Add an attempt, which takes over the caller's reference to its link."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempt = view(Attempt, ring.push(state.attempts, worker.arena, ATTEMPT_SIZE))
    will_change(worker.arena, address_of(attempt), ATTEMPT_SIZE)
    attempt.link, attempt.step, attempt.count = link, step, count
    attempt.fresh, attempt.order, attempt.deadline = fresh, order, NEVER
    if unlikely(max(state.attempts.end - state.attempts.head, state.live) > shape.limit):
        py.call_back(shape.overflow, visit.slot, visit.position, 0)
    if step == DONE:
        state.held += 1
        return
    attempt.deadline = deadline = deadline_of(shape, state, link, step)
    state.unsorted |= deadline < state.latest_deadline
    state.latest_deadline = deadline
    if (deadline, order) < (state.deadline, state.order):
        state.deadline, state.order = deadline, order
    rule = rule_of(shape, step)
    kind = rule.again if count else rule.link
    # The conditions that the attempt waits for: on any later record, and on the very next one.
    steady, next_only = (kind in (THEN, THEN_ANY)) << step, (kind == NEXT) << step
    next_only |= (kind in (NEXT, END_ON_RECORD)) * ANY_RECORD
    for negation in range(step if count else rule.first_negation, step):
        if rule_of(shape, negation).link != NOT_NEXT:
            steady |= 1 << negation
        elif fresh:
            next_only |= 1 << negation | ANY_RECORD
    state.steady |= steady
    state.wants |= steady | next_only
    if next_only:
        state.watching = min(state.watching, state.attempts.end - 1)


@native
def begin_offer(state: MatcherState, mask: int) -> int:
    """The index of the first attempt that must see a record. It and the rest must `wait` again."""
    start = state.watching
    skips = state.attempts.head + _WORTH_SKIPPING < start < state.attempts.end
    if skips and not mask & state.steady and not state.unsorted:
        before = attempt_at(state, start - 1)
        if before.link != NONE and before.step != DONE:
            state.wants, state.watching = state.steady, NEVER
            state.latest_deadline = before.deadline
            for index in range(start, state.attempts.end):
                attempt = attempt_at(state, index)
                state.held -= attempt.link != NONE and attempt.step == DONE
            return start
    forget_deadlines(state)
    return state.attempts.head


@native
def close_gap(worker: Worker, state: MatcherState, start: int, stop: int) -> None:
    """Remove the attempts from `start` to `stop`, which the later ones have replaced."""
    for index in range(stop, state.attempts.end):
        _attempt_to_change(worker, state, index - stop + start)[0] = attempt_at(state, index)
    state.attempts.end -= stop - start
    if state.watching != NEVER:
        state.watching -= stop - start


@native
def forget_deadlines(state: MatcherState) -> None:
    """Reset what `wait` accumulates, before every attempt is added again."""
    state.wants = state.steady = state.held = state.order = 0
    state.watching = NEVER
    state.deadline, state.latest_deadline, state.unsorted = NEVER, NO_TIME, False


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
def end(visit: Visit, link: int, why: int) -> None:
    """End an attempt: log the reason for a funnel, and drop the reference to its link."""
    shape = view(PatternShape, visit.shape)
    if unlikely(shape.log != 0):
        _log(visit, link, why)
    links.let_go(shape, view(MatcherState, visit.state), link)


@native
def _make_ready(worker: Worker, state: MatcherState, link: int) -> None:
    entry = ring.push(state.ready, worker.arena, WORD)
    will_change(worker.arena, entry, WORD)
    ints(entry)[0] = link


@native
def complete(worker: Worker, visit: Visit, link: int) -> None:
    """Turn a link into a match, which takes over the caller's reference to the link."""
    if view(PatternShape, visit.shape).skip == NO_SKIP:
        _make_ready(worker, view(MatcherState, visit.state), link)
    else:
        wait(worker, visit, link, DONE, 0, False, 0)


@rarely
def take(worker: Worker, visit: Visit, parent: int, step: int, count: int) -> None:
    """Let a step take the current record, and add an attempt for each way to go on."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    index, rule = links.extend(worker, visit, parent, step), rule_of(shape, step)
    link = link_at(shape, state, index)
    links.note_taken(worker, visit)
    if count < rule.high:
        link.holders += 1
        wait(worker, visit, index, step, count, True, worker.order)
    goes_on = count >= rule.low
    while goes_on:
        step, rule = rule.following, rule_of(shape, rule.following)
        link.holders += 1
        if rule.link == END:
            complete(worker, visit, index)
        else:
            wait(worker, visit, index, step, 0, True, worker.order)
        goes_on = rule.optional
    links.let_go(shape, state, index)


@rarely
def expire(worker: Worker, visit: Visit, now: int) -> None:
    """End or complete the attempts whose deadlines the watermark has reached."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    state.deadline, state.order = NEVER, 0
    for index in range(state.attempts.head, state.attempts.end):
        attempt = attempt_at(state, index)
        if attempt.link == NONE or attempt.step == DONE:
            continue
        if attempt.deadline > now:
            if (attempt.deadline, attempt.order) < (state.deadline, state.order):
                state.deadline, state.order = attempt.deadline, attempt.order
            if not state.unsorted:
                return
            continue
        will_change(worker.arena, address_of(attempt), ATTEMPT_SIZE)
        if rule_of(shape, attempt.step).link != END_ON_TIME:
            end(visit, attempt.link, TIMED_OUT)
            attempt.link = NONE
        elif shape.skip == NO_SKIP:
            _make_ready(worker, state, attempt.link)
            attempt.link = NONE
        else:
            attempt.step, state.held = DONE, state.held + 1
    if state.unsorted:  # Ended attempts may be anywhere, so close the gaps.
        kept = state.attempts.head
        for index in range(state.attempts.head, state.attempts.end):
            _attempt_to_change(worker, state, kept)[0] = attempt_at(state, index)
            kept += attempt_at(state, index).link != NONE
        state.attempts.end = kept


@native
def _best_of_first(shape: PatternShape, state: MatcherState, first: int) -> int:
    """The link of the best-ranked held match whose first record has the serial `first`."""
    best = NONE
    for index in range(state.attempts.head, state.attempts.end):
        attempt = attempt_at(state, index)
        if attempt.link == NONE:
            continue
        if link_at(shape, state, attempt.link).first_serial != first:
            break
        if attempt.step == DONE and (
            best == NONE or links.comes_first(shape, state, attempt.link, best)
        ):
            best = attempt.link
    return best


@native
def release(worker: Worker, visit: Visit, ending: bool) -> None:
    """Make ready the matches that no earlier attempt holds back, and drop those that they skip.

    At a flush, which `ending` signals, the attempts that are still open end too.
    """
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempts, through, why = state.attempts, NONE, OPEN
    while attempts.end > attempts.head:
        attempt = attempt_at(state, attempts.head)
        if attempt.link != NONE:
            first = link_at(shape, state, attempt.link).first_serial
            if first > through:
                best = _best_of_first(shape, state, first) if state.held else NONE
                if best == NONE and not ending:
                    return
                through, why = first, OPEN
                if best != NONE:
                    link, why = link_to_change(shape, state, best), SKIPPED
                    link.holders += 1
                    _make_ready(worker, state, best)
                    through = first if shape.skip == SKIP_TO_NEXT else link.serial
            state.held -= attempt.step == DONE
            end(visit, attempt.link, why)
        attempts.head += 1
    forget_deadlines(state)


@native
def emit_match(worker: Worker, visit: Visit) -> None:
    """Put the next ready match into the visit's result."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    index = ints(ring.place(state.ready, state.ready.head, WORD))[0]
    state.ready.head += 1
    link = link_at(shape, state, index)
    visit.found, visit.start, visit.end = True, link.first_ts, link.ts
    visit.offset = links.write_chain(worker, visit, index) if shape.reports else 0
    end(visit, index, MATCHED)
