"""Calls the closures that take one record. Doing that from Python would cost twice as much."""

from tflo.adapters.record_store import StoreView, current_record
from tflo.engine.state import Core
from tflo.native import cpython as py
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, view
from tflo_cep.matcher_state import PatternShape, Visit


@native
def _accepted(shape: PatternShape, visit: Visit, record: int, wanted: int) -> int:
    accepted = 0
    while wanted:
        step = bit_length(wanted & -wanted) - 1
        answer = py.call(py.tuple_item(shape.tests, step), record)
        truth = py.is_true(answer) if answer else -1
        py.drop(answer)
        if truth < 0:
            py.annotate_error(shape.annotator, step, visit.position)
            return -1
        accepted, wanted = accepted | truth << step, wanted & wanted - 1
    return accepted


@rarely
def accepting_closures(core: Core, visit: Visit, wanted: int) -> int:
    """The mask of those of some closures that accept the record. What they raise is raised."""
    shape, lock = view(PatternShape, visit.shape), py.take_lock()
    record = 0 if core.buffers else current_record(view(StoreView, shape.store))
    if not record:
        record = py.call_with_ints(shape.seen, visit.slot, visit.position, 0)
    accepted = _accepted(shape, visit, record, wanted) if record else -1
    py.drop(record)
    py.give_lock(lock)
    if accepted < 0:
        py.raise_what_is_set()
    return accepted
