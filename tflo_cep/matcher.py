"""The matcher's three routines. They are compiled once, and read each pattern as data."""

import functools
from collections.abc import Callable

from tflo.engine.restore_checks import is_order, require
from tflo.engine.state import NEVER, Core, Worker, later
from tflo.engine.timers import REACH, Alarm, rearm
from tflo.native import cpython as py
from tflo.native import ring
from tflo.native.jit import Routine, native, rarely
from tflo.native.memory import address_of, bit_length, call, ints, spill, stack_word, unlikely, view
from tflo.native.structs import WORD
from tflo.plan.triggers import Clock
from tflo_cep import attempts, links
from tflo_cep.attempts import ATTEMPT_SIZE, attempt_at
from tflo_cep.closure_calls import accepting_closures
from tflo_cep.matcher_state import (
    ANY_RECORD,
    DONE,
    END,
    END_ON_RECORD,
    INTERRUPTED,
    NEGATED,
    NEXT,
    NO_SKIP,
    NONE,
    NOT_NEXT,
    NOT_THEN,
    THEN_ANY,
    MatcherState,
    PatternShape,
    Visit,
    link_at,
    rule_of,
)


@rarely
def _ask(core: Core, worker: Worker, visit: Visit, link: int, step: int) -> bool:
    """Evaluate a condition that depends on the attempt."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if shape.attempt_closures >> step & 1:
        chain = links.write_chain(worker, visit, link)
        place = spill((address_of(worker), chain, visit.slot))
        answer = py.call_back(shape.test_attempt, step, visit.position, place)
        worker.extras.count = chain
        return answer != 0
    given, out = spill((visit.values, links.saved_values(shape, state, link))), stack_word()
    call(shape.formula, (core, worker, shape.formula_parameters, given, out))
    rank = 0
    for earlier in range(step):
        rank += shape.formulas >> earlier & 1
    return bool(ints(out)[0] >> rank & 1)


@native
def _accepts(core: Core, worker: Worker, visit: Visit, link: int, step: int) -> bool:
    shape = view(PatternShape, visit.shape)
    if not visit.mask >> step & 1:
        return False
    if unlikely((shape.attempt_closures | shape.formulas) >> step & 1 != 0):
        return _ask(core, worker, visit, link, step)
    return True


@native
def _is_negated(
    core: Core, worker: Worker, visit: Visit, link: int, step: int, fresh: bool
) -> bool:
    shape = view(PatternShape, visit.shape)
    previous = link_at(shape, view(MatcherState, visit.state), link).ts
    for negation in range(rule_of(shape, step).first_negation, step):
        rule = rule_of(shape, negation)
        lasts = not rule.within or visit.ts < later(previous, rule.within)
        applies = lasts and (fresh or rule.link == NOT_THEN)
        if applies and _accepts(core, worker, visit, link, negation):
            return True
    return False


@native
def _offer(core: Core, worker: Worker, visit: Visit) -> None:
    """Offer the record to each attempt. Its successors go to the ring's end, in the same order."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    is_record = visit.mask & ANY_RECORD != 0
    start, stop = attempts.begin_offer(state, visit.mask), state.attempts.end
    offers_all = start == state.attempts.head
    for index in range(start, stop):
        old = attempt_at(state, index)
        link, step, count, fresh, order = old.link, old.step, old.count, old.fresh, old.order
        state.attempts.head += offers_all
        if link == NONE:
            continue
        if step != DONE:
            kind = rule_of(shape, step).again if count else rule_of(shape, step).link
            if not count and _is_negated(core, worker, visit, link, step, fresh):
                attempts.end(visit, link, NEGATED)
                continue
            if kind == END_ON_RECORD and is_record:
                attempts.complete(worker, visit, link)
                continue
            if kind < END and _accepts(core, worker, visit, link, step):
                attempts.take(worker, visit, link, step, count + 1)
                if kind != THEN_ANY:
                    links.let_go(shape, state, link)
                    continue
            elif kind == NEXT and is_record:
                attempts.end(visit, link, INTERRUPTED)
                continue
        attempts.wait(worker, visit, link, step, count, fresh and not is_record, order)
    if not offers_all:
        attempts.close_gap(worker, state, start, stop)


@native
def _conclude(worker: Worker, visit: Visit, ending: bool, due: int, order: int) -> None:
    """Emit one match if any is ready. If more are, set the alarm to fire again in this step."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempts.release(worker, visit, ending)
    if state.ready.end > state.ready.head and not visit.found:
        attempts.emit_match(worker, visit)
    if state.ready.end == state.ready.head:
        due, order = state.deadline, state.order | REACH
        ring.trim(state.ready, worker.arena, WORD)
        ring.trim(state.attempts, worker.arena, ATTEMPT_SIZE)
    if not state.live:
        state.links.end, state.free = 0, NONE
        ring.trim(state.links, worker.arena, shape.link_size)
    rearm(view(Alarm, visit.alarm), due, order if due != NEVER else 0)


def step(core: Core, worker: Worker, visit: Visit) -> None:
    """Advance a key's attempts by one record, or by the events of one timer."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    wanted = visit.mask & shape.closures & (state.wants | shape.starts)
    visit.mask &= ~shape.closures
    if wanted:
        visit.mask |= accepting_closures(core, visit, wanted)
    state.serial += visit.mask & (state.wants | shape.starts) != 0
    if visit.mask & state.wants:
        _offer(core, worker, visit)
    for first in range(bit_length(visit.mask & shape.starts)):
        if _accepts(core, worker, visit, NONE, first):
            attempts.take(worker, visit, NONE, first, 1)
    on_record = visit.mask & ANY_RECORD != 0
    due, order = (
        (visit.ts, worker.order | REACH) if on_record else (worker.firing, worker.firing_order)
    )
    _conclude(worker, visit, False, due, order)


def fire(core: Core, worker: Worker, visit: Visit) -> None:
    """Handle the pattern's own alarm or, if the visit's mask is not 0, a flush."""
    state = view(MatcherState, visit.state)
    if not visit.mask and state.deadline <= worker.ts:
        attempts.expire(worker, visit, worker.ts)
    _conclude(worker, visit, visit.mask != 0, worker.firing, worker.firing_order)


@native
def _revive_links(shape: PatternShape, state: MatcherState, now: int) -> None:
    count = state.links.end
    require(state.links.head == 0 and 0 <= state.serial < REACH)
    for index in range(count):
        link = link_at(shape, state, index)
        link.holders = link.depth = 0
        require(NONE <= link.step < shape.count)
        if link.step == NONE:
            link.parent, link.position, state.free = state.free, NONE, index
            continue
        state.live += 1
        require(rule_of(shape, link.step).link < NOT_NEXT and NONE <= link.parent < count)
        require(0 < link.serial <= state.serial and link.ts <= now and link.position >= NONE)
    for index in range(count):
        link = link_at(shape, state, index)
        if link.step != NONE and link.parent != NONE:
            parent = link_at(shape, state, link.parent)
            require(NONE < parent.step <= link.step and parent.serial < link.serial)
    for index in range(count):
        _derive_chain(shape, state, index)


@native
def _derive_chain(shape: PatternShape, state: MatcherState, index: int) -> None:
    """Derive a link's ancestors and then the link. `first_serial` briefly stores the way back."""
    below = NONE
    while index != NONE and link_at(shape, state, index).step != NONE:
        link = link_at(shape, state, index)
        if link.depth:
            break
        link.first_serial, below, index = below, index, link.parent
    while below != NONE:
        link = link_at(shape, state, below)
        below = link.first_serial
        links.derive(shape, state, link)


def revive(core: Core, worker: Worker, visit: Visit) -> None:
    """Check a key's restored state, and rebuild its derived fields."""
    shape, state, first = view(PatternShape, visit.shape), view(MatcherState, visit.state), 0
    _revive_links(shape, state, visit.ts)
    attempts.forget_deadlines(state)
    for _ in range(state.attempts.end - state.attempts.head):
        old = attempt_at(state, state.attempts.head)
        index, at, count, fresh, order = old.link, old.step, old.count, old.fresh, old.order
        state.attempts.head += 1
        if index == NONE:
            continue
        require(0 <= index < state.links.end and order < REACH and is_order(order, core.steps))
        link = link_at(shape, state, index)
        require(link.step != NONE and link.first_serial >= first)
        if at == DONE:
            require(shape.skip != NO_SKIP)
        else:
            require(link.step <= at <= shape.count and (count > 0) == (at == link.step))
            rule = rule_of(shape, at)
            require(0 <= count <= min(link.depth, rule.high - 1))
            require(rule.link not in (NOT_NEXT, NOT_THEN, END))
        link.holders, first = link.holders + 1, link.first_serial
        attempts.wait(worker, visit, index, at, count, fresh, order)
    for index in range(state.links.end):
        link = link_at(shape, state, index)
        require(link.step == NONE or link.holders > 0)
    alarm = view(Alarm, visit.alarm)
    require(alarm.due <= state.deadline and (alarm.due == NEVER or core.clock >= Clock.PER_KEY))


@functools.cache
def routine(function: Callable[[Core, Worker, Visit], None]) -> Routine:
    """`step`, `fire` or `revive`, compiled or loaded at first use."""
    return Routine(function, stored=True)
