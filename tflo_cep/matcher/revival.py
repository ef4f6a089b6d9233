"""Checks a key's restored attempts, and derives the rest of its state from them."""

from tflo.engine.restore_checks import is_order, require
from tflo.engine.state import NEVER, NO_TIME, Core, Worker
from tflo.engine.timers import REACH, Alarm
from tflo.native.heap import ITEM_SIZE, Item
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, view
from tflo.native.sorting import sort
from tflo.native.structs import WORD
from tflo.plan.triggers import Clock
from tflo_cep.matcher import aggregators, attempts, backlog, links, row_cache
from tflo_cep.matcher.attempts import BY_START, attempt_at
from tflo_cep.matcher.routines import summarise
from tflo_cep.matcher.state import (
    DONE,
    END,
    MOVE,
    NO_SKIP,
    NONE,
    NOT_NEXT,
    NOT_THEN,
    Attempt,
    MatcherState,
    PatternShape,
    Visit,
    link_at,
    row_at,
    rule_of,
)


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


@native
def _revive_links(shape: PatternShape, state: MatcherState, now: int) -> None:
    count, rows = state.links.end, state.rows.end - state.rows.head
    require(
        state.links.head == 0 and 0 <= state.serial < REACH and 0 <= state.moves < REACH // MOVE
    )
    oldest = state.serial - rows if shape.junctions else 0
    require(oldest >= 0 and (rows == 0 or shape.junctions != 0))
    for index in range(count):
        link = link_at(shape, state, index)
        link.holders = link.depth = 0
        require(NONE <= link.step < shape.count)
        if link.step == NONE:
            link.parent, link.position, state.free = state.free, NONE, index
            continue
        state.live += 1
        require(shape.junctions != 0 or rule_of(shape, link.step).link < NOT_NEXT)
        require(oldest < link.serial <= state.serial and link.ts <= now)
        require(NONE <= link.parent < count and link.position >= NONE)
    for index in range(count):
        link = link_at(shape, state, index)
        if link.step != NONE and link.parent != NONE:
            parent = link_at(shape, state, link.parent)
            require(parent.step != NONE and parent.serial < link.serial)
            require(shape.junctions != 0 or parent.step <= link.step)
    for index in range(count):
        _derive_chain(shape, state, index)
    latest = NO_TIME
    for serial in range(state.serial - rows + 1, state.serial + 1):
        row = row_at(shape, state, serial)
        require(latest <= row.ts <= now and row.position >= NONE)
        latest = row.ts


@native
def _check_backlog(shape: PatternShape, state: MatcherState, now: int, steps: int) -> None:
    """Check the backlog, and the rows that are deferred."""
    serial, latest, count = 0, NO_TIME, state.backlog.end - state.backlog.head
    for index in range(state.backlog.head, state.backlog.end):
        entry = backlog.entry_at(shape, state, index)
        require(serial < entry.serial <= state.serial and latest <= entry.ts <= now)
        require(entry.position >= NONE and entry.order < REACH and is_order(entry.order, steps))
        require(not shape.junctions or state.serial - entry.serial == state.backlog.end - 1 - index)
        serial, latest = entry.serial, entry.ts
    require(0 <= state.recent < 2 << row_cache.KEY_BITS)
    if shape.within and shape.cache.most_rows:
        known = (bit_length(state.recent) - 1) // shape.cache.code_width
        require(count >= min(known, state.rows.end - state.rows.head))
    if state.deferred:
        require(not state.open and state.deferred == state.rows.end - state.rows.head)
        require(state.deferred < shape.cache.most_rows)
        require(count == state.deferred * (shape.within != 0))


@native
def _check(shape: PatternShape, state: MatcherState, attempt: Attempt, steps: int) -> None:
    require(0 <= attempt.link < state.links.end and 0 <= attempt.marks // MOVE <= state.moves)
    require(attempt.order < REACH and is_order(attempt.order, steps))
    link, at, count = link_at(shape, state, attempt.link), attempt.step, attempt.count
    require(link.step != NONE)
    if at == DONE:
        require(
            shape.skip != NO_SKIP and (not shape.junctions or link.serial <= count <= state.serial)
        )
    elif shape.junctions:
        require(0 <= at < shape.junction_count)
    else:
        require(link.step <= at <= shape.count and (count > 0) == (at == link.step))
        rule = rule_of(shape, at)
        require(0 <= count <= min(link.depth, rule.high - 1))
        require(rule.link not in (NOT_NEXT, NOT_THEN, END))


@rarely
def _sorted(worker: Worker, shape: PatternShape, state: MatcherState, by_start: bool) -> Item:
    """The attempts sorted by their first records or their last, and then by their moves."""
    address, count = aggregators.spare_words(worker, state.open * ITEM_SIZE // WORD), 0
    items: Item = view(Item, address)
    for index in range(state.attempts.head, state.attempts.end):
        attempt = attempt_at(state, index)
        if attempt.link != NONE:
            link = link_at(shape, state, attempt.link)
            item, count = items[count], count + 1
            item.first, item.third = link.first_serial if by_start else link.serial, index
            item.second = NEVER if attempt.step == DONE else attempts.move_of(state, index)
    sort(address, count, worker.rows)
    return items


def revive(core: Core, worker: Worker, visit: Visit) -> None:
    """Check a key's restored state, and rebuild its derived fields."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    _revive_links(shape, state, visit.ts)
    for index in range(state.attempts.head, state.attempts.end):
        attempt = attempt_at(state, index)
        if attempt.link == NONE:
            attempt.step, state.free_attempt = state.free_attempt, index
            continue
        _check(shape, state, attempt, core.steps)
        link_at(shape, state, attempt.link).holders += 1
        state.open, state.held = state.open + 1, state.held + (attempt.step == DONE)
    for index in range(state.links.end):
        link = link_at(shape, state, index)
        require(link.step == NONE or link.holders > 0)
    items = _sorted(worker, shape, state, True)
    for rank in range(state.open):
        index = items[rank].third
        state.first = attempts.insert(worker.arena, state, state.first, NONE, index, BY_START)
    require(state.first == NONE or attempt_at(state, state.first).step != DONE)
    items = _sorted(worker, shape, state, False)
    for rank in range(0 if shape.junctions else state.open):
        if attempt_at(state, items[rank].third).step != DONE:
            attempts.enqueue(worker.arena, shape, state, items[rank].third)
    _check_backlog(shape, state, visit.ts, core.steps)
    summarise(shape, state)
    if state.deferred:
        row_cache.summarise(shape, state)
    alarm = view(Alarm, visit.alarm)
    require(alarm.due <= state.deadline and (alarm.due == NEVER or core.clock >= Clock.PER_KEY))
