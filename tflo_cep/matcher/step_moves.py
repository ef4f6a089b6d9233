"""Moves the attempts of a step pattern. A record visits only those that it can change."""

from tflo.engine.state import Worker, later
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, unlikely, view
from tflo_cep.matcher import attempts, backlog, links, outcomes
from tflo_cep.matcher.acceptance import accepts
from tflo_cep.matcher.attempts import attempt_at, attempt_to_change, is_marked, move_of, start_of
from tflo_cep.matcher.state import (
    ANY_RECORD,
    DONE,
    END,
    END_ON_RECORD,
    FRESH,
    HAS_MATCHED,
    INTERRUPTED,
    NEGATED,
    NEXT,
    NO_SKIP,
    NONE,
    NOT_THEN,
    THEN_ANY,
    MatcherState,
    PatternShape,
    Visit,
    link_at,
    rule_of,
)


@native
def _applies(visit: Visit, index: int, negation: int) -> bool:
    """Whether a negation still concerns an attempt."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempt, rule = attempt_at(state, index), rule_of(shape, negation)
    lasts = not rule.within or visit.ts < later(link_at(shape, state, attempt.link).ts, rule.within)
    return lasts and (is_marked(state, index, FRESH) or rule.link == NOT_THEN)


@native
def _is_negated(worker: Worker, visit: Visit, index: int, step: int) -> bool:
    link = attempt_at(view(MatcherState, visit.state), index).link
    for negation in range(rule_of(view(PatternShape, visit.shape), step).first_negation, step):
        if _applies(visit, index, negation) and accepts(worker, visit, link, negation):
            return True
    return False


@rarely
def _inherit_match(worker: Worker, visit: Visit, index: int) -> None:
    """Give a new attempt what the one before it knows of their start, if they have the same."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    earlier = attempt_at(state, index).by_start.earlier
    if index != state.first and start_of(shape, state, earlier) == start_of(shape, state, index):
        attempt_at(state, index).marks |= attempt_at(state, earlier).marks & HAS_MATCHED


@rarely
def _take(worker: Worker, visit: Visit, index: int, step: int, count: int, stays: bool) -> None:
    """Let a step take the current record, and add an attempt for each way to go on.

    Unless the attempt `stays` as it is, the first of those has its place. `NONE` starts one.
    """
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    parent = attempt_at(state, index).link if index != NONE else NONE
    link, rule = links.extend(worker, visit, parent, step, False), rule_of(shape, step)
    links.note_taken(worker, visit)
    is_vacant, has_matched = not stays, False
    if is_vacant:
        attempts.vacate(worker.arena, shape, state, index)
    loops, goes_on = count < rule.high, count >= rule.low
    loops = loops and not (goes_on and shape.resting >> step & 1)
    while loops or goes_on:
        if not loops:
            step, count, rule = rule.following, 0, rule_of(shape, rule.following)
            goes_on, has_matched = rule.optional, rule.link == END
        if has_matched and shape.skip == NO_SKIP:
            break
        index = index if is_vacant else attempts.add(worker.arena, state, index)
        link_at(shape, state, link).holders += 1
        attempts.fill(worker, visit, index, link, DONE if has_matched else step, count)
        if unlikely(shape.gives_timeouts) and not is_vacant:
            _inherit_match(worker, visit, index)
        loops = is_vacant = False
    if has_matched and unlikely(shape.gives_timeouts):
        near = (
            index
            if index != NONE or not state.open
            else attempt_at(state, state.first).by_start.earlier
        )
        if (
            near != NONE
            and start_of(shape, state, near) == link_at(shape, state, link).first_serial
        ):
            outcomes.note_match(worker, visit, near)
    elif has_matched and shape.skip == NO_SKIP:
        outcomes.make_ready(worker, visit, link, 0)
    if is_vacant:
        attempts.remove(worker.arena, state, index)
    links.let_go(shape, state, link)
    links.let_go(shape, state, NONE if stays else parent)


@native
def _offer(worker: Worker, visit: Visit, index: int, step: int) -> None:
    """Offer the current record to one attempt."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempt, rule = attempt_at(state, index), rule_of(shape, step)
    count, is_record = attempt.count, visit.mask & ANY_RECORD != 0
    kind = rule.again if count else rule.link
    if not count and _is_negated(worker, visit, index, step):
        attempts.end(worker, visit, index, NEGATED)
        return
    if rule.fresh and is_record:
        attempt_to_change(worker.arena, state, index).marks &= ~FRESH
    if kind == END_ON_RECORD and is_record:
        outcomes.complete(worker, visit, index)
    elif kind < END and accepts(worker, visit, attempt.link, step):
        _take(worker, visit, index, step, count + 1, kind == THEN_ANY)
    elif kind == NEXT and is_record:
        attempts.end(worker, visit, index, INTERRUPTED)


@rarely
def _first_recent(visit: Visit, step: int) -> int:
    """The first of the attempts at the end of a step's queue that a negation still concerns."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    head, found, rule = attempts.queue_head(state, step, False), NONE, rule_of(shape, step)
    while found != head:
        index = attempt_at(state, head if found == NONE else found).by_step.earlier
        is_concerned = rule.fresh != 0 and is_marked(state, index, FRESH)
        for negation in range(rule.first_negation, step):
            is_concerned |= visit.mask >> negation & 1 != 0 and _applies(visit, index, negation)
        if not is_concerned:
            break
        found = index
    return found


@native
def _resting(shape: PatternShape, state: MatcherState) -> int:
    """The bit of the loop whose attempts rest, if any do. They wait for the step after it."""
    return shape.resting & state.entering >> 1


@native
def move(worker: Worker, visit: Visit) -> None:
    """Offer the current record, or a timer's events, to the attempts and then to a new one."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    last_old, mask = state.moves, visit.mask
    starts = mask & (shape.restarts if state.open else shape.starts)
    if unlikely(mask & _resting(shape, state) != 0):
        backlog.add(worker, visit)
        links.note_taken(worker, visit)
        attempts.check_limit(visit)
    for queue in range(2 * bit_length(state.entering | state.looping) if mask & state.wants else 0):
        step, is_loop = queue >> 1, queue & 1 == 1
        if not (state.looping if is_loop else state.entering) >> step & 1:
            continue
        rule, index = rule_of(shape, step), NONE
        if mask & (rule.looping if is_loop else rule.entering):
            index = attempts.queue_head(state, step, is_loop)
        elif not is_loop and mask & (rule.recent | rule.fresh):
            index = _first_recent(visit, step)
        while index != NONE and move_of(state, index) <= last_old:
            following = attempt_at(state, index).by_step.later
            _offer(worker, visit, index, step)
            index = following
    for first in range(bit_length(starts)):
        if accepts(worker, visit, NONE, first):
            _take(worker, visit, NONE, first, 1, True)


@native
def wanted(shape: PatternShape, state: MatcherState) -> int:
    """The mask of the conditions that could change an attempt."""
    wants = _resting(shape, state)
    for step in range(bit_length(state.entering | state.looping)):
        rule = rule_of(shape, step)
        if state.looping >> step & 1:
            wants |= rule.looping
        if state.entering >> step & 1:
            wants |= rule.entering | rule.recent
            if rule.fresh:
                last = attempt_at(state, attempts.queue_head(state, step, False)).by_step.earlier
                wants |= rule.fresh * is_marked(state, last, FRESH)
    return wants
