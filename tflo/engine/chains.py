"""Takes the items of a batch through a chain of stages, a block of rows at a time.

Stages pass columns to each other. A worker first lists its rows of a block: those of its own keys
that take a step. If they are consecutive, the columns of inputs and outputs are the batch's own.
If not, they are gathered into scratch memory and scattered from it. A record is a block of one.
"""

import functools
import math

from tflo.absent import Absent
from tflo.engine import lookups, watermarks
from tflo.engine.state import (
    BLOCKS,
    BY_ITEM,
    BY_POSITION,
    ITEMS,
    LATE,
    LOOKUP,
    NEVER,
    NO_RECORD,
    NO_TIME,
    PLACES,
    SIDE,
    SOURCE_BITS,
    TIMES,
    Batch,
    Core,
    Head,
    Worker,
    block,
    later,
    source_of,
)
from tflo.engine.values import from_input
from tflo.native.jit import Routine, native, rarely
from tflo.native.memory import (
    address_of,
    call,
    copy,
    floats,
    int32s,
    ints,
    local_copy,
    octets,
    unlikely,
    view,
)
from tflo.native.structs import WORD, Struct
from tflo.native.vector import LINE, reserve
from tflo.plan.triggers import Clock

GROUPS = 128
"""Keys are shared out between threads in so many groups."""


class Link(Struct):
    """One stage of a chain. The first has no routine, and stands for the inputs."""

    routine: int
    parameters: int
    outputs_end: int  # how many of the chain's outputs are complete after it


class Source(Struct):
    """An input that a chain reads."""

    input: int
    column: int
    is_imported: bool  # whether another scope made it, so that it needs no check
    output: int  # the one output that it is, if no stage reads it; else -1


class Target(Struct):
    """An output that a chain writes."""

    column: int
    output: int
    is_direct: bool  # whether its stage can write it in place; if not, it is always copied


class Chain(Struct):
    """The stages of a graph, or of an independent part of it, with their inputs and outputs."""

    link_count: int
    links: int
    source_count: int
    sources: int
    target_count: int
    targets: int
    column_count: int
    places: int  # for each column, which of the scratch columns it uses
    place_count: int
    rows: int  # the most in a block


@native
def scratch(worker: Worker, chain: Chain, column: int) -> int:
    """The address of a column's scratch memory."""
    return int(worker.scratch.data + ints(chain.places)[column] * worker.pitch)


@rarely
def _lay_out(worker: Worker, chain: Chain, rows: int) -> None:
    # An odd number of cache lines, so that the columns do not all fall into the same cache sets.
    worker.pitch, worker.room = (rows * WORD // LINE + 2 | 1) * LINE, rows
    worker.chain = address_of(chain)
    reserve(worker.scratch, chain.place_count * worker.pitch)
    reserve(worker.columns, chain.column_count * WORD)
    for column in range(chain.column_count):
        ints(worker.columns.data)[column] = scratch(worker, chain, column)


@native
def has_absent(column: int, count: int) -> bool:
    """Whether any of some floats is not finite."""
    found = 0
    for row in range(count):
        found |= not abs(floats(column)[row]) < math.inf
    return found != 0


@native
def _load(core: Core, worker: Worker, chain: Chain, first: int, count: int) -> None:
    columns, items = ints(worker.columns.data), ints(scratch(worker, chain, ITEMS))
    for index in range(chain.source_count):
        source = view(Source, chain.sources)[index]
        given, place = ints(core.batch.inputs)[source.input], scratch(worker, chain, source.column)
        if source.output >= 0 and given == ints(core.batch.outputs)[source.output]:
            place = 0  # The scope that made it wrote it there.
        elif first < 0 and source.is_imported:
            for row in range(count):
                ints(place)[row] = ints(given)[items[row]]
        elif first < 0:
            for row in range(count):
                floats(place)[row] = from_input(floats(given)[items[row]])
        elif not source.is_imported and has_absent(given + WORD * first, count):
            for row in range(count):
                floats(place)[row] = from_input(floats(given)[first + row])
        else:
            place = given + WORD * first
        columns[source.column] = place
    for index in range(chain.target_count):
        target = view(Target, chain.targets)[index]
        if target.is_direct and first >= 0 and not core.batch.placing:
            columns[target.column] = ints(core.batch.outputs)[target.output] + WORD * first
        elif target.is_direct:
            columns[target.column] = scratch(worker, chain, target.column)


@rarely
def _store(core: Core, worker: Worker, target: Target, first: int, count: int) -> None:
    columns, output = ints(worker.columns.data), ints(core.batch.outputs)[target.output]
    made, items, bit = columns[target.column], ints(columns[ITEMS]), 1 << min(target.output, 62)
    if not made:
        return
    if core.batch.placing:
        for index in range(worker.placed):
            pair = int32s(columns[PLACES] + WORD * index)
            ints(output)[pair[0]] = ints(made)[pair[1]]
    elif first < 0:
        for row in range(count):
            ints(output)[items[row]] = ints(made)[row]
    elif not target.is_direct:
        copy(output + WORD * first, made, WORD * count)
    if not worker.gaps & bit and has_absent(made, count):
        worker.gaps |= bit


@native
def _place_of(batch: Batch, records: int, item: int) -> int:
    """An item's row in the outputs, which is negative if it has none."""
    if batch.placing == BY_ITEM:
        return item
    position: int = ints(batch.positions)[item]
    if batch.placing == BY_POSITION:
        return position - records
    return position - SIDE >> SOURCE_BITS if source_of(position) == LOOKUP else -1


@rarely
def _list_places(core: Core, worker: Worker, count: int) -> None:
    """List the rows that have a place in the outputs, each after that place."""
    columns, placed = ints(worker.columns.data), 0
    items, pairs = ints(columns[ITEMS]), int32s(columns[PLACES])
    batch, records = local_copy(core.batch), core.records
    for row in range(count):
        place = _place_of(batch, records, items[row])
        pairs[2 * placed], pairs[2 * placed + 1] = place, row
        placed += place >= 0
    worker.placed = placed


@native
def _run(core: Core, worker: Worker, chain: Chain, first: int, count: int) -> None:
    """Step the listed rows. If they are consecutive items, `first` is the first, and else -1."""
    _load(core, worker, chain, first, count)
    if core.batch.placing:
        _list_places(core, worker, count)
        first = -1
    done = 0
    for index in range(chain.link_count):
        link = view(Link, chain.links)[index]
        if link.routine:
            call(link.routine, (core, worker, link.parameters, 0, count))
        while done < link.outputs_end:
            target = view(Target, chain.targets)[done]
            if worker.gaps != -1 or first < 0 or not target.is_direct:
                _store(core, worker, target, first, count)
            done += 1


@rarely
def _skip(core: Core, worker: Worker, chain: Chain, item: int, slot: int) -> None:
    """Give the outputs of a record that takes no step."""
    place = _place_of(core.batch, core.records, item)
    worker.gaps |= -(place >= 0)
    for index in range(chain.target_count if place >= 0 else 0):
        output = ints(core.batch.outputs)[view(Target, chain.targets)[index].output]
        floats(output)[place] = Absent.Late if slot == LATE else Absent.Missing


@native
def _select(core: Core, worker: Worker, items: int, start: int, stop: int) -> int:
    """Write the items whose keys are a worker's, and give their count."""
    if not worker.share:
        for item in range(start, stop):
            ints(items)[item - start] = item
        return stop - start
    slots, share, shift, count = int32s(core.batch.slots), worker.share, core.group_shift, 0
    for item in range(start, stop):  # No branch here: it would be a coin toss.
        ints(items)[count] = item
        count += octets(share)[slots[item] >> shift & GROUPS - 1]
    return count


@native
def _list(
    core: Core, worker: Worker, done: int, selected: int, chain: Chain, is_simple: bool
) -> tuple[int, int]:
    """List the selected items from `done` on that take a step, with their blocks and times.

    It stops where a key must expire, or fire its timers with no record, while rows that it has
    listed are yet to be stepped. The result is how far it got, and how many it has listed.
    As a constant, `is_simple` removes the code for a ttl, and for items that are no main records.
    """
    batch, columns, count = core.batch, ints(worker.columns.data), 0
    columns[TIMES], worker.scale = scratch(worker, chain, TIMES), 1
    items, blocks, times = ints(columns[ITEMS]), ints(columns[BLOCKS]), ints(columns[TIMES])
    slots, given, scale = batch.slots, batch.times, batch.scale
    start, size, ttl = core.blocks.data, core.block_size, core.ttl
    has_timers, writers = core.fire != 0, core.writers
    keeps_clock = not is_simple and (has_timers or ttl != 0)
    positions = 0 if is_simple else batch.positions
    # For how long after a key's last record a listed lookup may be reading its state.
    read_for = 0 if not batch.lookups else NEVER // 2 if core.fire else ttl
    for index in range(done, selected):
        item = items[index]
        slot = int32s(slots)[item] + 0 if slots else 0
        if unlikely(slot < 0):
            _skip(core, worker, chain, item, slot)
            continue
        place, ts = start + slot * size, ints(given)[item] * scale if given else 0
        key, position = view(Head, place), ints(positions)[item] if positions else 0
        is_record = is_written = position != NO_RECORD
        last = max(key.header.last, key.key_clock.listed) if keeps_clock else NO_TIME
        is_idle = bool(ttl and last != NO_TIME and ts > later(last, ttl))
        if not is_simple and not writers >> source_of(position) & 1:
            if is_idle and core.fire and count and last >= times[0]:
                return index, count
            is_gone = is_idle and not lookups.has_timer_after(core, slot, ts)
            if is_gone or max(last, key.header.last) == NO_TIME:
                place, is_written = lookups.blank_block(core, worker), False
            is_written &= source_of(position) != LOOKUP
        if keeps_clock and (is_written or not is_record):
            if unlikely(is_idle or not is_record):
                if count and (not is_record or later(last, read_for) >= times[0]):
                    return index, count
                watermarks.catch_up(core, worker, slot, item, watermarks.BEFORE, ts)
            key.key_clock.listed = ts
        elif is_written and not has_timers:  # With timers, the event stage writes it.
            key.header.last = ts
        items[count], blocks[count], times[count] = item, place, ts
        count += is_record
    return selected, count


def step(core: Core, worker: Worker, chain: Chain, start: int, stop: int) -> None:
    """Step those items from `start` to `stop` whose keys are a worker's."""
    batch, rows = core.batch, min(chain.rows, stop - start)
    if unlikely(worker.room < max(rows, 1) or worker.chain != address_of(chain)):
        _lay_out(worker, chain, rows)
    columns = ints(worker.columns.data)
    items, is_plain = ints(columns[ITEMS]), not (batch.slots or core.ttl or batch.placing)
    has_readers = batch.lookups or (core.has_sources and core.root != address_of(core))
    moves_keys = core.buffers and core.clock != Clock.SHARED  # by items that are no records
    is_simple = not (core.ttl or moves_keys or has_readers)
    while start < stop:
        end, done = min(start + rows, stop), 0
        selected, worker.next_row = end - start, rows if core.keyed else end
        if core.needs_items or not is_plain:
            selected = _select(core, worker, columns[ITEMS], start, end)
        while done < selected:
            if is_plain:  # There is one key, and every item takes a step.
                columns[TIMES], worker.scale = batch.times + WORD * start, batch.scale
                done, count, first = selected, selected, start
                if not core.fire and end == batch.count:
                    last = ints(batch.times)[end - 1] * batch.scale if batch.times else 0
                    view(Head, block(core, 0)).header.last = last
            else:
                if is_simple:
                    done, count = _list(core, worker, done, selected, chain, True)
                else:
                    done, count = _list(core, worker, done, selected, chain, False)
                first = items[0] if items[max(count - 1, 0)] - items[0] == count - 1 else -1
            if count:
                _run(core, worker, chain, first, count)
        start = end


@functools.cache
def step_routine() -> Routine:
    """`step`, compiled or loaded at first use. Frames and records both call it by its address."""
    return Routine(step, stored=True)
