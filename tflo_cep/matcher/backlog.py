"""Records that a key keeps once, for all the attempts that were not visited when they came.

An attempt *rests* while a flood only lengthens its loop. A step pattern's match then takes those
records from the backlog, and a row pattern's running aggregators catch up from it.
"""

from tflo.engine.state import Worker
from tflo.native import ring
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, floats, view
from tflo_cep.matcher import aggregators
from tflo_cep.matcher.state import (
    COUNT,
    FIRST,
    LAST,
    NONE,
    PRIOR,
    Aggregator,
    BacklogEntry,
    MatcherState,
    PatternShape,
    Visit,
)


@native
def entry_at(shape: PatternShape, state: MatcherState, index: int) -> BacklogEntry:
    """One entry of a key's backlog."""
    entry: BacklogEntry = view(BacklogEntry, ring.place(state.backlog, index, shape.backlog_size))
    return entry


@native
def add(worker: Worker, visit: Visit) -> None:
    """Add the current record."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    entry = view(BacklogEntry, ring.push(state.backlog, worker.arena, shape.backlog_size))
    entry.serial, entry.position = state.serial, visit.position
    entry.ts, entry.order = visit.ts, worker.order
    if shape.junctions:
        for index in range(shape.first_measure_input):
            floats(address_of(entry[1]))[index] = floats(visit.values)[index]
    else:
        aggregators.keep_inputs(shape, visit, address_of(entry[1]))


@native
def forget_before(shape: PatternShape, state: MatcherState, serial: int) -> None:
    """Drop the entries of the records before one."""
    backlog = state.backlog
    while backlog.head < backlog.end and entry_at(shape, state, backlog.head).serial < serial:
        backlog.head += 1


@rarely
def first_after(shape: PatternShape, state: MatcherState, serial: int) -> int:
    """The index of the first entry whose serial is greater than one, or else the ring's end."""
    low, high = state.backlog.head, state.backlog.end
    while low < high:
        middle = low + (high - low) // 2
        if entry_at(shape, state, middle).serial > serial:
            high = middle
        else:
            low = middle + 1
    return low


@rarely
def catch_up(visit: Visit, out: int, earlier: int, variable: int, count: int) -> None:
    """Write the running values after a variable takes the `count` records before the current."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    end = state.backlog.end - 1
    for index in range(shape.running.count):
        own, value = view(Aggregator, shape.running.aggregators)[index], floats(earlier)[index]
        # The variable has taken a record before these, so its first is not among them.
        is_concerned = own.steps >> variable & 1 != 0 and own.function != FIRST
        if is_concerned and own.function == COUNT and own.input == NONE:
            value += count
        elif is_concerned:
            for at in range(end - (1 if own.function in (PRIOR, LAST) else count), end):
                x = floats(address_of(entry_at(shape, state, at)[1]))[own.input]
                value = aggregators.updated(own.function, value, x)
        floats(out)[index] = value
