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
    MatcherState,
    PatternShape,
    Visit,
    link_at,
    link_to_change,
    rule_of,
)

ATTEMPT_SIZE = sizeof(Attempt)
LOG_WIDTH = 5
_FEW = 8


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
    """When an attempt that is at a link times out or, under a last `not_then`, completes."""
    link, rule = link_at(shape, state, index), rule_of(shape, step)
    return min(_after(link.first_ts, shape.within), _after(link.ts, rule.within))


@native
def wait(
    worker: Worker, visit: Visit, link: int, step: int, count: int, fresh: bool, order: int
) -> None:
    """Add an attempt, which takes over the caller's hold on its link."""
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
    steady, brief = (kind in (THEN, THEN_ANY)) << step, (kind == NEXT) << step
    brief |= (kind in (NEXT, END_ON_RECORD)) * ANY_RECORD
    for ban in range(step if count else rule.bans, step):
        if rule_of(shape, ban).link != NOT_NEXT:
            steady |= 1 << ban
        elif fresh:
            brief |= 1 << ban | ANY_RECORD
    state.steady |= steady
    state.wants |= steady | brief
    if brief:
        state.watching = min(state.watching, state.attempts.end - 1)


@native
def begin_offer(state: MatcherState, mask: int) -> int:
    """The first attempt that must see a record. Those from there on must `wait` anew."""
    start = state.watching
    is_few = state.attempts.head + _FEW < start < state.attempts.end
    if is_few and not mask & state.steady and not state.unsorted:
        before = attempt_at(state, start - 1)
        if before.link != NONE and before.step != DONE:
            state.wants, state.watching, state.latest_deadline = (
                state.steady,
                NEVER,
                before.deadline,
            )
            for index in range(start, state.attempts.end):
                state.held -= (
                    attempt_at(state, index).link != NONE and attempt_at(state, index).step == DONE
                )
            return start
    forget_deadlines(state)
    return state.attempts.head


@native
def close_gap(worker: Worker, state: MatcherState, start: int, stop: int) -> None:
    """Remove some attempts, which have been replaced by those after them."""
    for index in range(stop, state.attempts.end):
        _attempt_to_change(worker, state, index - stop + start)[0] = attempt_at(state, index)
    state.attempts.end -= stop - start
    if state.watching != NEVER:
        state.watching -= stop - start


@native
def forget_deadlines(state: MatcherState) -> None:
    """Prepare for every attempt to `wait` anew."""
    state.wants = state.steady = state.held = state.order = 0
    state.watching = NEVER
    state.deadline, state.latest_deadline, state.unsorted = NEVER, NO_TIME, False


@rarely
def _log(visit: Visit, index: int, why: int) -> None:
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    link = link_at(shape, state, index)
    words = ints(append(view(Vector, shape.log), WORD * LOG_WIDTH))
    words[0], words[1], words[2] = visit.slot, link.first_ts, link.first_serial
    words[3], words[4] = 0, why
    while index != NONE:
        link = link_at(shape, state, index)
        words[3], index = words[3] | 1 << link.step, link.parent


@native
def end(visit: Visit, link: int, why: int) -> None:
    """Let go of the link of an attempt that has ended."""
    shape = view(PatternShape, visit.shape)
    if unlikely(shape.log != 0):
        _log(visit, link, why)
    links.let_go(shape, view(MatcherState, visit.state), link)


@native
def _report(worker: Worker, state: MatcherState, link: int) -> None:
    entry = ring.push(state.ready, worker.arena, WORD)
    will_change(worker.arena, entry, WORD)
    ints(entry)[0] = link


@native
def complete(worker: Worker, visit: Visit, link: int) -> None:
    """Make a match of a link, taking over the caller's hold on it."""
    if view(PatternShape, visit.shape).skip == NO_SKIP:
        _report(worker, view(MatcherState, visit.state), link)
    else:
        wait(worker, visit, link, DONE, 0, False, 0)


@rarely
def take(worker: Worker, visit: Visit, parent: int, step: int, count: int) -> None:
    """Let a step take the record in hand, and add each way to go on from there."""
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
    """End or complete the attempts whose deadlines the clock has reached."""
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
            _report(worker, state, attempt.link)
            attempt.link = NONE
        else:
            attempt.step, state.held = DONE, state.held + 1
    if state.unsorted:  # Those that have ended may be anywhere, so close the gaps.
        kept = state.attempts.head
        for index in range(state.attempts.head, state.attempts.end):
            _attempt_to_change(worker, state, kept)[0] = attempt_at(state, index)
            kept += attempt_at(state, index).link != NONE
        state.attempts.end = kept


@native
def _best_of_first(shape: PatternShape, state: MatcherState, first: int) -> int:
    """The link of the match that comes first among those with the earliest first record."""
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
    """Report the matches that nothing holds back, and drop what they skip. A flush drops all."""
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
                    _report(worker, state, best)
                    through = first if shape.skip == SKIP_TO_NEXT else link.serial
            state.held -= attempt.step == DONE
            end(visit, attempt.link, why)
        attempts.head += 1
    forget_deadlines(state)


@native
def give(worker: Worker, visit: Visit) -> None:
    """Put the next match that is ready into the visit."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    index = ints(ring.place(state.ready, state.ready.head, WORD))[0]
    state.ready.head += 1
    link = link_at(shape, state, index)
    visit.found, visit.start, visit.end = True, link.first_ts, link.ts
    visit.offset = links.write_chain(worker, visit, index) if shape.reports else 0
    end(visit, index, MATCHED)
