"""Calls the conditions that are Python functions, twice as fast as Python would."""

from tflo.adapters.record_store import StoreView, current_record
from tflo.engine.state import Core
from tflo.native import cpython as py
from tflo.native.host import hosted, raise_what_is_set
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, ints, spill, view
from tflo_cep.matcher.match_objects import MatchMaker, new_match
from tflo_cep.matcher.state import Chain, PatternShape, Visit


@native
def _accepted(shape: PatternShape, position: int, record: int, match: int, wanted: int) -> int:
    accepted = 0
    for step in range(bit_length(wanted)):
        if not wanted >> step & 1:
            continue
        test = py.tuple_item(shape.tests, step)
        if match:
            answer = py.call_with_two(test, py.hold(record), py.hold(match))
        else:
            answer = py.call(test, record)
        truth = py.is_true(answer) if answer else -1
        py.drop(answer)
        if truth < 0:
            py.annotate_error(shape.annotator, step, position)
            return -1
        accepted |= truth << step
    return accepted


@hosted
@native
def _call_closures(shape: PatternShape, slot: int, position: int, mask: int, chain: int) -> bool:
    """Clear the bits, in the word at `mask`, of the closures that refuse. False if one raised."""
    lock = py.take_lock()
    record = 0 if view(Core, shape.core).buffers else current_record(view(StoreView, shape.store))
    if not record:
        record = py.call_with_ints(shape.seen, slot, position, 0)
    match = new_match(view(MatchMaker, shape.maker), view(Chain, chain)) if record and chain else 0
    is_ready = record != 0 and (match != 0 or not chain)
    accepted = _accepted(shape, position, record, match, ints(mask)[0]) if is_ready else -1
    py.drop(record)
    py.drop(match)
    py.give_lock(lock)
    ints(mask)[0] = accepted
    return accepted >= 0


@rarely
def accepting_closures(visit: Visit, wanted: int, chain: int) -> int:
    """Call the closures of the steps in `wanted`, and return the mask of those that accept.

    With the address of a `Chain`, they get its match too.
    """
    mask = spill((wanted,))
    if not _call_closures(view(PatternShape, visit.shape), visit.slot, visit.position, mask, chain):
        raise_what_is_set()
    return int(ints(mask)[0])
