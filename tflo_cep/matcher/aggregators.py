"""Running results over an attempt's records: `prior`, and the methods of `rows`."""

from tflo.absent import Absent
from tflo.engine.state import Core, Worker
from tflo.engine.values import no_tick
from tflo.native.jit import native, rarely
from tflo.native.memory import bits_of, call, floats, spill, view
from tflo.native.structs import WORD
from tflo.native.vector import reserve_ahead
from tflo_cep.matcher.state import (
    COUNT,
    FIRST,
    LAST,
    MAX,
    MIN,
    NONE,
    PRIOR,
    Aggregator,
    Computation,
    PatternShape,
    Visit,
)


@native
def updated(function: int, value: float, x: float) -> float:
    """An aggregator's value after it takes x. Until it has one, that of `rows` is `NO_TICK`."""
    is_empty = bits_of(value) == bits_of(no_tick())
    if function in (PRIOR, FIRST, LAST):
        return x if is_empty or function != FIRST else value
    if x != x:
        return value
    if function == COUNT:
        return value + 1
    if is_empty:
        return x
    return min(value, x) if function == MIN else max(value, x) if function == MAX else value + x


@rarely
def update(
    computation: Computation, out: int, earlier: int, values: int, step: int, is_test: bool
) -> None:
    """Write the aggregators' values after a step takes a record that has some `values`."""
    for index in range(computation.count):
        own, value = view(Aggregator, computation.aggregators)[index], floats(earlier)[index]
        if own.steps >> step & 1 and not (is_test and own.function == PRIOR):
            value = updated(
                own.function, value, floats(values)[own.input] if own.input != NONE else 0.0
            )
        floats(out)[index] = value


@native
def result_of(value: float) -> float:
    """What a formula reads of a value that `rows` keeps."""
    return Absent.WarmingUp if bits_of(value) == bits_of(no_tick()) else value  # type: ignore[return-value]


@native
def keep_inputs(shape: PatternShape, visit: Visit, out: int) -> None:
    """Copy the current record's values that the measures read."""
    for index in range(shape.measure_inputs):
        floats(out)[index] = floats(visit.values)[shape.first_measure_input + index]


@native
def spare_words(worker: Worker, count: int) -> int:
    """The address of some words that can be used until the worker's extras next grow."""
    reserve_ahead(worker.extras, WORD * (worker.extras.count + count))
    return worker.extras.data + WORD * worker.extras.count


@native
def evaluate(
    shape: PatternShape, worker: Worker, computation: Computation, given: tuple[int, int], out: int
) -> None:
    """Write a formula's results, given where the record's and the aggregators' values are."""
    arguments = view(Core, shape.core), worker, computation.parameters, spill(given), out
    call(computation.formula, arguments)
