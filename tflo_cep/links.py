"""The records that partial matches have taken, as a tree of reference-counted links."""

from ctypes import sizeof

from tflo.absent import Absent
from tflo.engine.state import Worker
from tflo.native import ring
from tflo.native.jit import native, rarely
from tflo.native.memory import floats, ints, view
from tflo.native.structs import WORD
from tflo.native.vector import append, reserve
from tflo_cep.matcher_state import (
    NONE,
    Chain,
    Link,
    MatcherState,
    PatternShape,
    Taken,
    Visit,
    link_at,
    link_to_change,
    taken_by,
)

LINK_HEAD = sizeof(Link)
CHAIN_WORDS, TAKEN_WORDS = sizeof(Chain) // WORD, sizeof(Taken) // WORD


@native
def saved_values(shape: PatternShape, state: MatcherState, index: int) -> int:
    """The address of the values that `prior` reads at a link. The index may be `NONE`."""
    if index == NONE:
        return shape.no_priors
    return state.links.data + index * shape.link_size + LINK_HEAD


@native
def derive(shape: PatternShape, state: MatcherState, link: Link) -> None:
    """Fill in a link's derived fields from its parent, and add a reference to the parent."""
    link.depth, link.first_ts, link.first_serial = 1, link.ts, link.serial
    if link.parent != NONE:
        parent = link_to_change(shape, state, link.parent)
        parent.holders += 1
        link.depth, link.first_ts = parent.depth + 1, parent.first_ts
        link.first_serial = parent.first_serial


@native
def extend(worker: Worker, visit: Visit, parent: int, step: int) -> int:
    """Add a link for the current record, and return its index. The caller owns a reference."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    index: int = state.free
    if index == NONE:
        index = state.links.end
        ring.push(state.links, worker.arena, shape.link_size)
    else:
        state.free = link_at(shape, state, index).parent
    state.live += 1
    link = link_to_change(shape, state, index)
    link.position, link.parent, link.step = visit.position, parent, step
    link.ts, link.serial, link.holders = visit.ts, state.serial, 1
    derive(shape, state, link)
    own, earlier = saved_values(shape, state, index), saved_values(shape, state, parent)
    for prior in range(shape.prior_count):
        is_new = ints(shape.priors)[prior] == NONE or ints(shape.priors)[prior] == step
        floats(own)[prior] = floats(visit.values if is_new else earlier)[prior]
    return index


@native
def let_go(shape: PatternShape, state: MatcherState, index: int) -> None:
    """Drop a reference to a link. Free the link, and its ancestors, if nothing else holds them."""
    while index != NONE:
        link = link_to_change(shape, state, index)
        link.holders -= 1
        if link.holders:
            return
        for prior in range(shape.prior_count):
            floats(saved_values(shape, state, index))[prior] = Absent.Missing
        index, link.parent, state.free = link.parent, state.free, index
        link.step = link.position = NONE
        state.live -= 1


@rarely
def comes_first(shape: PatternShape, state: MatcherState, a: int, b: int) -> bool:
    """Whether match `a` ranks before `b`: by last record, then by all records, then by steps."""
    one, other = link_at(shape, state, a), link_at(shape, state, b)
    if one.serial != other.serial:
        return one.serial < other.serial
    by_records, by_steps = one.depth - other.depth, 0
    while a != b:  # This walks backwards, so the last difference seen is the earliest.
        one, other = link_at(shape, state, a), link_at(shape, state, b)
        if one.depth == other.depth:
            by_records = one.serial - other.serial or by_records
            by_steps = other.step - one.step or by_steps
        a = one.parent if one.depth >= other.depth else a
        b = other.parent if other.depth >= one.depth else b
    return (by_records or by_steps) < 0


@rarely
def write_chain(worker: Worker, visit: Visit, index: int) -> int:
    """Write the `Chain` that ends at a link to the worker's extras, and return its offset."""
    shape, state, start = (
        view(PatternShape, visit.shape),
        view(MatcherState, visit.state),
        worker.extras.count,
    )
    depth = link_at(shape, state, index).depth if index != NONE else 0
    worker.extras.count += CHAIN_WORDS + TAKEN_WORDS * depth
    reserve(worker.extras, WORD * worker.extras.count)
    chain = view(Chain, worker.extras.data + WORD * start)
    chain.slot, chain.length = visit.slot, depth
    while index != NONE:
        link = link_at(shape, state, index)
        taken = taken_by(chain)[link.depth - 1]
        taken.position, taken.step, taken.ts = link.position, link.step, link.ts
        index = link.parent
    return start


@native
def note_taken(worker: Worker, visit: Visit) -> None:
    """Ask the record store to keep the current record."""
    if visit.position >= 0:
        words = ints(append(worker.taken, 2 * WORD))
        words[0], words[1] = visit.slot, visit.position
