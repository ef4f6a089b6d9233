"""Writes a match out for Python: its records in order, and then its measures."""

from ctypes import sizeof
from typing import Any

from tflo.engine.state import Worker
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, bit_length, floats, ints, view
from tflo.native.structs import WORD
from tflo_cep.matcher import aggregators, backlog, links
from tflo_cep.matcher.state import (
    NONE,
    Aggregator,
    Chain,
    MatcherState,
    PatternShape,
    Taken,
    Visit,
    link_at,
    row_at,
    taken_by,
)

CHAIN_WORDS, TAKEN_WORDS = sizeof(Chain) // WORD, sizeof(Taken) // WORD


@native
def chain_at(worker: int, offset: int) -> Chain:
    """The chain that a worker wrote at an offset."""
    chain: Chain = view(Chain, view(Worker, worker).extras.data + WORD * offset)
    return chain


@native
def measures_of(chain: Chain) -> int:
    """The address of a chain's measures."""
    address: int = address_of(taken_by(chain)[chain.length])
    return address


@native
def _begin(worker: Worker, visit: Visit, length: int, results: int) -> tuple[Chain, int]:
    """Add a chain to the worker's extras. The address is of a spare word for each record."""
    start = worker.extras.count
    worker.extras.count += CHAIN_WORDS + TAKEN_WORDS * length + results
    spare = aggregators.spare_words(worker, length + view(PatternShape, visit.shape).measures.count)
    chain = view(Chain, worker.extras.data + WORD * start)
    chain.slot, chain.length = visit.slot, length
    return chain, spare


@native
def _put(chain: Chain, inputs: int, at: int, record: Any, step: int, values: int) -> None:
    """Fill in one record. `inputs` gets the address of its values."""
    taken = taken_by(chain)[at]
    taken.position, taken.ts, taken.step = record.position, record.ts, step
    ints(inputs)[at] = values


@native
def _list_records(
    shape: PatternShape, state: MatcherState, index: int, chain: Chain, inputs: int, rested: int
) -> None:
    """Fill in the records from the last link back.

    Those that came while the attempt rested are the backlog's entries before the index `rested`.
    """
    at = chain.length
    while index != NONE:
        link = link_at(shape, state, index)
        if shape.junctions:
            while at > link.serial - link.first_serial:
                at -= 1
                row = row_at(shape, state, link.first_serial + at)
                _put(chain, inputs, at, row, link.step, address_of(row[1]))
        else:
            while at > link.depth and at < chain.length:
                at, rested = at - 1, rested - 1
                entry = backlog.entry_at(shape, state, rested)
                _put(chain, inputs, at, entry, link.step, address_of(entry[1]))
            values = links.saved_values(shape, state, index) + WORD * shape.running.count
            at -= 1
            _put(chain, inputs, at, link, link.step, values)
        index = link.parent


@native
def _measure(shape: PatternShape, worker: Worker, chain: Chain, inputs: int) -> None:
    measures, length, records = shape.measures, chain.length, taken_by(chain)
    values = inputs + WORD * length
    for index in range(measures.count):
        own = view(Aggregator, measures.aggregators)[index]
        function, steps, word, value = own.function, own.steps, own.input, own.initial
        for at in range(length):
            x = floats(ints(inputs)[at])[word] if word != NONE else 0.0
            after = aggregators.updated(function, value, x)
            value = after if steps >> records[at].step & 1 else value
        floats(values)[index] = value
    aggregators.evaluate(shape, worker, measures, (0, values), measures_of(chain))


@rarely
def write(worker: Worker, visit: Visit, index: int, last: int, is_whole: bool) -> int:
    """Write the `Chain` that ends at a link to the worker's extras, and return its offset.

    In a row pattern, `last` is the serial of its last record. Only a whole match has measures.
    """
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    start, length, rested, results = worker.extras.count, 0, 0, shape.measures.results * is_whole
    if index != NONE:
        link = link_at(shape, state, index)
        length = last - link.first_serial + 1 if shape.junctions else link.depth
        if shape.resting and is_whole and link.parent != NONE:
            rested = backlog.first_after(shape, state, link.serial - 1)
            before = link_at(shape, state, link.parent).serial
            length += rested - backlog.first_after(shape, state, before)
    chain, inputs = _begin(worker, visit, length, results)
    _list_records(shape, state, index, chain, inputs, rested)
    if results:
        _measure(shape, worker, chain, inputs)
    return start


@native
def write_rows(worker: Worker, visit: Visit, first: int, length: int, variables: int) -> int:
    """As `write`, for the match of the rows from a serial on, whose variables are packed."""
    shape, state = view(PatternShape, visit.shape), view(MatcherState, visit.state)
    start, width = worker.extras.count, bit_length(shape.count - 1)
    chain, inputs = _begin(worker, visit, length, shape.measures.results)
    for at in range(length):
        row, variable = row_at(shape, state, first + at), variables >> at * width & (1 << width) - 1
        _put(chain, inputs, at, row, variable, address_of(row[1]))
    if shape.measures.results:
        _measure(shape, worker, chain, inputs)
    return start
