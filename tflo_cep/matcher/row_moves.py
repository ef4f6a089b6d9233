"""Moves the attempts of a row pattern, each of which takes the next record or ends.

The attempts of one start are in the order in which a backtracking matcher would try them, as in
Pike's matcher (Cox, "Regular expression matching: the virtual machine approach", 2009). So one that
matches ends all those after it, and of two with the same future only the first is kept.
"""

from tflo.engine.state import NEVER, Core, Worker
from tflo.native import ring
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, ints, unlikely, view
from tflo.native.structs import WORD
from tflo.native.vector import reserve
from tflo_cep.matcher import aggregators, attempts, backlog, links
from tflo_cep.matcher.acceptance import accepts
from tflo_cep.matcher.attempts import attempt_at, start_of
from tflo_cep.matcher.state import (
    ANY_RECORD,
    DONE,
    INTERRUPTED,
    NONE,
    SKIP_PAST_LAST,
    SKIPPED,
    MatcherState,
    Option,
    PatternShape,
    Row,
    Visit,
    junction_at,
    link_at,
)


@native
def _is_reached(worker: Worker, junction: int, reached: int) -> bool:
    """Whether a junction is among the `reached` ones. The set needs no clearing (Briggs, 1993)."""
    place = ints(worker.rows.data)[2 * junction]
    return bool(0 <= place < reached and ints(worker.rows.data)[2 * place + 1] == junction)


@rarely
def _wake(worker: Worker, visit: Visit, index: int) -> None:
    """Add the records that have passed an attempt by, while it was settled, to its aggregators."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    attempt = attempts.attempt_to_change(worker.arena, state, index)
    behind = min(state.serial - attempt.count, state.backlog.end - state.backlog.head) - 1
    if behind > 0 and visit.mask & junction_at(shape, attempt.step).variables:
        old, variable = attempt.link, link_at(shape, state, attempt.link).step
        attempt.link = links.extend(worker, visit, old, variable, True)
        values = links.saved_values(shape, state, attempt.link)
        backlog.catch_up(visit, values, links.saved_values(shape, state, old), variable, behind)
        links.let_go(shape, state, old)


@native
def _advance(
    worker: Worker, visit: Visit, index: int, reached: int, order: int
) -> tuple[int, bool]:
    """Replace an attempt, or for `NONE` add a new one, by each way in which it takes the record.

    The result is how many junctions have been reached now, and whether a way has matched.
    """
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    if shape.running.count and index != NONE and attempt_at(state, index).count < state.serial - 1:
        _wake(worker, visit, index)
    parent = attempt_at(state, index).link if index != NONE else NONE
    junction = junction_at(shape, attempt_at(state, index).step if index != NONE else 0)
    is_vacant, has_matched = index != NONE, False
    order = attempt_at(state, index).order if is_vacant else order  # that of its start
    for number in range(junction.first, junction.end):
        option = view(Option, shape.options)[number]
        variable, target = option.variable, junction_at(shape, option.target)
        if _is_reached(worker, option.target, reached) or not accepts(
            worker, visit, parent, variable
        ):
            continue
        if shape.merge_span:
            words = ints(worker.rows.data)
            words[2 * option.target], words[2 * reached + 1] = reached, option.target
            reached += 1
        continues = parent != NONE and link_at(shape, state, parent).step == variable
        link, has_matched = links.extend(worker, visit, parent, variable, continues), target.accepts
        if target.first < target.end:
            index = index if is_vacant else attempts.add(worker.arena, state, index)
            link_at(shape, state, link).holders += has_matched
            attempts.fill(worker, visit, index, link, option.target, state.serial)
            attempt_at(state, index).order = order
            is_vacant = False
        if has_matched:
            index = index if is_vacant else attempts.add(worker.arena, state, index)
            attempts.fill(worker, visit, index, link, DONE, state.serial)
            attempt_at(state, index).order = order
            is_vacant = False
            break
    if is_vacant:
        attempts.end(worker, visit, index, INTERRUPTED)
    else:
        links.let_go(shape, state, parent)
    return reached, has_matched


@native
def _is_swamped(shape: PatternShape, state: MatcherState, before: int) -> bool:
    """Whether one record has multiplied a service's attempts, too fast to give up the oldest."""
    return bool(unlikely(state.open > 2 * max(before, shape.limit) + shape.junction_count))


@native
def _stays(shape: PatternShape, state: MatcherState, index: int, mask: int) -> bool:
    """Whether a record only lengthens the run that an attempt is in, which changes nothing."""
    attempt = attempt_at(state, index)
    if attempt.step == DONE:
        return True
    junction, variable = junction_at(shape, attempt.step), link_at(shape, state, attempt.link).step
    if mask & junction.variables != 1 << variable or junction.accepts:
        return False
    if (shape.formulas | shape.attempt_closures) >> variable & 1:
        return False
    for number in range(junction.first, junction.end):
        option = view(Option, shape.options)[number]
        if option.variable == variable and option.target != attempt.step:
            return False
    return True


@native
def _first_unsettled(shape: PatternShape, state: MatcherState, mask: int) -> int:
    """Pass over the oldest starts, as far as a record leaves all their attempts as they are."""
    if state.settled == NONE or mask & state.settled_variables != state.settled_mask:
        state.settled, state.settled_variables = NONE, 0
    first = (
        state.first if state.settled == NONE else attempt_at(state, state.settled).by_start.later
    )
    index, variables = first, 0
    while index != NONE and _stays(shape, state, index, mask):
        attempt = attempt_at(state, index)
        variables |= junction_at(shape, attempt.step).variables if attempt.step != DONE else 0
        following = attempt.by_start.later
        if following == NONE or start_of(shape, state, following) != start_of(shape, state, index):
            state.settled, first = index, following
            state.settled_variables |= variables
        index = following
    state.settled_mask = mask & state.settled_variables
    return first


@native
def add_row(worker: Worker, visit: Visit) -> None:
    """Keep the current record."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    row = view(Row, ring.push(state.rows, worker.arena, shape.row_size))
    row.position, row.ts = visit.position, visit.ts
    aggregators.keep_inputs(shape, visit, address_of(row[1]))
    if shape.backlog_size:
        backlog.add(worker, visit)


@rarely
def move(worker: Worker, visit: Visit, order: int) -> None:
    """Offer a record to every attempt, and then to a new one, whose deadline gets `order`."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    reserve(worker.rows, 2 * WORD * shape.junction_count)
    index = _first_unsettled(shape, state, visit.mask) if shape.merge_span <= 1 else state.first
    before, reached, previous, through, span = state.open, 0, NONE, NONE, shape.merge_span
    while True:
        start = start_of(shape, state, index) if index != NONE else state.serial
        following = attempt_at(state, index).by_start.later if index != NONE else NONE
        is_open = index == NONE or attempt_at(state, index).step != DONE
        if start > through and is_open and _is_swamped(shape, state, before):
            view(Core, shape.core).given_up += start != previous
            previous = start
            if index != NONE:
                attempts.end(worker, visit, index, SKIPPED)
        elif start > through and is_open:
            if reached and start != previous and (span == 1 or start // span != previous // span):
                reached = 0
            (reached, has_matched), previous = _advance(worker, visit, index, reached, order), start
            if has_matched:
                # Whichever match comes of this start, or skips it, has all the later starts in it.
                through = NEVER if shape.skip == SKIP_PAST_LAST else start
        elif start <= through and index != NONE:
            attempts.end(worker, visit, index, SKIPPED)
        if index == NONE:
            break
        index = following


@native
def wanted(shape: PatternShape, state: MatcherState) -> int:
    """The mask of the conditions that could change an attempt."""
    wants, index = ANY_RECORD * (state.open > 0), state.first if shape.closures else NONE
    if shape.closures and state.settled != NONE:
        wants, index = (
            wants | state.settled_variables,
            attempt_at(state, state.settled).by_start.later,
        )
    while index != NONE:
        attempt = attempt_at(state, index)
        wants |= junction_at(shape, attempt.step).variables if attempt.step != DONE else 0
        index = attempt.by_start.later
    return wants


@native
def rows_needed(shape: PatternShape, state: MatcherState) -> int:
    """How many records there are from the oldest attempt's first on."""
    return state.serial - start_of(shape, state, state.first) + 1 if state.open else state.deferred
