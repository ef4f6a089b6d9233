"""Remembers what the matcher did with each short series of masks, so that it need not do it again.

Unless a condition reads the attempt, a row pattern's attempts follow from the masks of the rows
since the oldest attempt began. While those rows are few, they are *deferred*: the key keeps no
attempts, and a record is one look-up in a table of transitions. Where the table has no entry, the
attempts are made again from the rows, the matcher takes the record, and its result is entered.

A key's state is the same whether or not the table had the entry. Threads share the table, which is
safe since an entry is one word, and every thread would write the same.
"""

from tflo.engine.state import NEVER, Worker
from tflo.engine.timers import REACH, Alarm, rearm
from tflo.native.heap import Item
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, ints, view
from tflo_cep.matcher import attempts, backlog, chains, links, row_moves
from tflo_cep.matcher.state import (
    ANY_RECORD,
    NONE,
    SKIPPED,
    MatcherState,
    PatternShape,
    RowCache,
    Visit,
    link_at,
    row_at,
)

KEY_BITS = 16
"""The most bits that the codes of the deferred rows and of the current record take."""
# A transition has three counts of rows: those that are kept, those from the match's first on, and
# the match's own. The variable of each row of the match follows.
_COUNT_BITS = 5
_COUNT_MASK = (1 << _COUNT_BITS) - 1
_IS_KNOWN = 1 << 3 * _COUNT_BITS
_FIRST_VARIABLE = 3 * _COUNT_BITS + 1
VARIABLE_BITS = 63 - _FIRST_VARIABLE


@native
def _last_codes(codes: int, bits: int) -> int:
    """The low bits of some codes, with a 1 before them to show how many there are."""
    return codes & (1 << bits) - 1 | 1 << bits


@native
def with_record(cache: RowCache, recent: int, mask: int) -> int:
    """A key's `recent` codes after one more record. Its code is its mask's bits that can vary."""
    varying, recent = cache.varying, max(recent, 1)
    for _ in range(cache.code_width):
        lowest = varying & -varying
        recent, varying = recent << 1 | (mask & lowest != 0), varying ^ lowest
    return min(recent, _last_codes(recent, KEY_BITS))


@native
def _mask_of(cache: RowCache, codes: int) -> int:
    """The mask that the last of some codes stands for."""
    varying, mask = cache.varying, cache.constant
    for place in range(cache.code_width - 1, -1, -1):
        lowest = varying & -varying
        mask, varying = mask | lowest * (codes >> place & 1), varying ^ lowest
    return mask


@native
def key_of(visit: Visit) -> int:
    """The place in the table of the current record's transition, or 0 if it can have none."""
    cache, state = view(PatternShape, visit.shape).cache, view(MatcherState, visit.state)
    if not cache.table or state.open or state.ready.end or visit.found:
        return 0
    if state.deadline <= visit.ts:
        return 0
    codes = with_record(cache, state.recent, visit.mask)
    return _last_codes(codes, (state.deferred + 1) * cache.code_width)


@native
def summarise(shape: PatternShape, state: MatcherState) -> None:
    """Work out what the attempts of the deferred rows wait for. The oldest began at the first."""
    state.wants = ANY_RECORD * (state.deferred > 0)
    if shape.within:
        state.deadline, state.order = NEVER, 0
        if state.deferred:
            oldest = backlog.entry_at(shape, state, state.backlog.head)
            state.deadline, state.order = attempts.after_span(oldest.ts, shape.within), oldest.order


@native
def follow(worker: Worker, visit: Visit, transition: int) -> None:
    """Take the current record as a transition of the table says."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    state.serial += 1
    state.recent = with_record(shape.cache, state.recent, visit.mask)
    row_moves.add_row(worker, visit)
    kept, length = transition & _COUNT_MASK, transition >> 2 * _COUNT_BITS & _COUNT_MASK
    if kept or length:
        links.note_taken(worker, visit)
    if length:
        first = state.serial + 1 - (transition >> _COUNT_BITS & _COUNT_MASK)
        visit.found, visit.start = True, row_at(shape, state, first).ts
        visit.end = row_at(shape, state, first + length - 1).ts
        if shape.reports:
            variables = transition >> _FIRST_VARIABLE
            visit.offset = chains.write_rows(worker, visit, first, length, variables)
    state.deferred, state.rows.head = kept, state.rows.end - kept
    state.backlog.head = state.backlog.end - kept * (shape.within != 0)
    summarise(shape, state)
    if shape.within:
        order = state.order | REACH if state.deadline != NEVER else 0
        rearm(view(Alarm, visit.alarm), state.deadline, order)


@rarely
def replay(worker: Worker, visit: Visit) -> None:
    """Make the attempts of the deferred rows."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    ts, mask, newest = visit.ts, visit.mask, state.serial
    for age in range(state.deferred - 1, -1, -1):
        visit.ts = row_at(shape, state, newest - age).ts
        visit.mask = _mask_of(shape.cache, state.recent >> age * shape.cache.code_width)
        at = state.backlog.end - 1 - age
        order = backlog.entry_at(shape, state, at).order if shape.within else 0
        state.serial = newest - age
        row_moves.move(worker, visit, order)
        state.serial = newest
    visit.ts, visit.mask, state.deferred = ts, mask, 0


@native
def _packed_match(shape: PatternShape, state: MatcherState) -> int:
    """The parts of a transition that describe the one match that is ready."""
    match = view(Item, state.ready.data)
    first, serial, index, variables = match.first, match.second, match.third, 0
    counts = state.serial + 1 - first | serial + 1 - first << _COUNT_BITS
    while index != NONE:
        link = link_at(shape, state, index)
        while serial >= link.serial:
            variables, serial = variables << bit_length(shape.count - 1) | link.step, serial - 1
        index = link.parent
    packed: int = variables << _FIRST_VARIABLE | counts << _COUNT_BITS
    return packed


@native
def learn(shape: PatternShape, state: MatcherState, key: int) -> bool:
    """Enter what the matcher has just done, and say whether the key's rows can be deferred."""
    cache, kept = shape.cache, row_moves.rows_needed(shape, state)
    if not cache.table or state.ready.end > 1:
        return False
    if not key:
        # A replay costs as much as its rows, so a key starts to defer again only when it has few.
        return kept <= cache.most_rows // 4 and state.recent >> kept * cache.code_width != 0
    if kept < cache.most_rows:
        match = _packed_match(shape, state) if state.ready.end else 0
        ints(cache.table)[key] = _IS_KNOWN | match | kept
    return kept < cache.most_rows


@native
def defer(worker: Worker, visit: Visit) -> None:
    """Drop the attempts, and keep the rows from which they can be made again."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    state.deferred, state.moves = row_moves.rows_needed(shape, state), 0
    while state.open:
        attempts.end(worker, visit, state.first, SKIPPED)
