"""The block form of a count window: eight stretches of one key's rows at once, in vectors.

A full count window of n + 1 flips at every n-th sample. So the n rows from a flip on, a *period*,
depend only on the n samples before them and on their own. Eight periods in a row make a
*tile*. Its columns are transposed, so that a vector has the k-th row of each period, and the
aggregate's own `add` and `merge` run on vectors. They add in the same order, so no bit changes.

The statistics are their usual stages, called on the transposed columns. The window's usual stage
steps the rows before the first tile and after the last.
"""

import functools
from typing import Any

from tflo.compiler.program import BLOCK_ROWS, Call, Group, table_of
from tflo.compiler.site import VALUE
from tflo.engine.calls import call_each
from tflo.engine.chains import has_absent
from tflo.engine.state import Core, Worker
from tflo.native import ring
from tflo.native.jit import Routine, named, native, rarely
from tflo.native.memory import call, floats, ints, load, prefetch, spill, store, view
from tflo.native.simd import VECTOR_SIZE, WIDTH, transpose, vectors
from tflo.native.structs import WORD, Struct
from tflo.native.vector import LINE, reserve
from tflo.plan.node import Node, Parameter
from tflo_ops.windows.aggregates import Aggregate
from tflo_ops.windows.samples import Samples
from tflo_ops.windows.statistics import uses

_CHUNK = 32
"""How many vectors of each column are worked on at a time, so that they stay in the first cache."""
_BUFFER_SIZE = (_CHUNK + WIDTH + 1) * VECTOR_SIZE
_PERIODS = 128
"""How many periods a block should have, so that few rows are left over at its ends."""
LONGEST = 8192
"""The stacks of a longer window fall out of the cache, and its usual stage is quicker."""


class Form(Struct):
    """A window's parameters."""

    offset: int  # of its state in the key's block
    period: int  # one less than its length
    stride: int  # of its ring
    is_paired: bool
    window: int  # tables of calls
    statistics: int
    # The numbers of its columns: the inputs, from x and its partner on, and then the outputs, the
    # taps, the folds' summaries, and the window's value, count and pivot. Each has a buffer.
    columns: int
    inputs_end: int
    outputs_end: int
    taps_end: int
    column_count: int
    taps: int  # for each, how many rows back it is
    fold_count: int
    folds: int  # for each, its routine and its width
    width: int  # of all folds


class Chunk(Struct):
    """The rows `first` to `stop` of each period of some tiles. With several, that is all rows."""

    period: int
    tiles: int
    first: int
    stop: int
    is_backward: bool  # whether the buffers hold the fronts at the flips, and not the periods
    buffers: int
    pivots: int  # for each tile a vector of pivots, and then one of their partners


@functools.cache
def _routine(aggregate: Aggregate) -> Routine:
    """Compile a fold for vectors. It fills a stack going backward, and reads it going forward."""
    assert aggregate.fold is not None
    empty, add, add_older, merge, distance = aggregate.fold

    @named(aggregate.name)
    def sample(place: int, origin: Any) -> Any:
        return load(place, origin)

    @named(aggregate.name)
    def pair(place: int, origin: Any) -> Any:
        return sample(place, origin), distance(load(place + _BUFFER_SIZE, origin), origin)  # type: ignore[misc]

    point = pair if distance else sample

    def follow(chunk: Chunk, stack: int, summaries: int) -> None:
        n, first, stop, nothing = chunk.period, chunk.first, chunk.stop, vectors(empty)
        size, zero = len(empty) * VECTOR_SIZE, vectors((0.0,))[0]
        for tile in range(chunk.tiles):
            pivot, origin = load(chunk.pivots + 2 * tile * VECTOR_SIZE, (zero, zero))
            fronts, start = stack + (1 + tile * n) * size, (tile * n - first) * VECTOR_SIZE
            samples = chunk.buffers + start
            if chunk.is_backward:
                front = nothing if stop == n else load(fronts + stop * size, nothing)
                for k in range(stop - 1, first - 1, -1):
                    x = point(samples + k * VECTOR_SIZE, origin)
                    front = add_older(front, n - 1 - k, x, pivot)
                    store(fronts + k * size, front)
                continue
            back = load(stack, nothing) if first else nothing
            for k in range(first, stop):
                back = add(back, k, point(samples + k * VECTOR_SIZE, origin), pivot)
                place = summaries + start + k * VECTOR_SIZE
                for word in merge(load(fronts + k * size, nothing), n - k, back, k + 1):
                    store(place, word)
                    place += _BUFFER_SIZE
            store(stack, back)

    follow.__qualname__ += f"_{aggregate.name}"
    return Routine(follow, stored=True)


@native
def _fold(form: Form, chunk: Chunk, stacks: int) -> None:
    summaries = chunk.buffers + form.taps_end * _BUFFER_SIZE
    for index in range(form.fold_count):
        routine, width = ints(form.folds)[2 * index], ints(form.folds)[2 * index + 1]
        call(routine, (chunk, stacks, summaries))
        stacks += width * VECTOR_SIZE * (max(form.period, _CHUNK) + 1)
        summaries += width * _BUFFER_SIZE


@native
def _copy_plain(source: int, target: int, count: int, zero: float) -> None:
    """Copy floats and add a zero. 0.0 makes samples of them, since a ring holds no -0.0."""
    for index in range(count):
        floats(target)[index] = floats(source)[index] + zero


@rarely
def _copy_in(chunk: Chunk, column: int, buffer: int, are_samples: bool, ahead: int) -> None:
    """Transpose a chunk of a column into a buffer. `column` is where the tiles start.

    Meanwhile it fetches the memory that is `ahead` bytes from what it reads.
    """
    n, first, zero = chunk.period, chunk.first, 0.0 if are_samples else -0.0
    if n == 1:  # Periods of one row already lie side by side.
        _copy_plain(column, buffer, WIDTH * chunk.tiles, zero)
        return
    for tile in range(chunk.tiles):
        for k in range(first, chunk.stop, WIDTH):
            target = buffer + (tile * n + k - first) * VECTOR_SIZE
            source = column + (tile * WIDTH * n + k) * WORD
            transpose(source, n * WORD, target, VECTOR_SIZE, WIDTH, zero)
            for period in range(WIDTH):
                prefetch(source + period * n * WORD + ahead)


@native
def _copy_out(chunk: Chunk, buffer: int, column: int) -> None:
    n, first = chunk.period, chunk.first
    if n == 1:
        _copy_plain(buffer, column, WIDTH * chunk.tiles, -0.0)
        return
    for tile in range(chunk.tiles):
        for k in range(first, chunk.stop, WIDTH):
            source = buffer + (tile * n + k - first) * VECTOR_SIZE
            target = column + (tile * WIDTH * n + k) * WORD
            transpose(source, VECTOR_SIZE, target, n * WORD, chunk.stop - k, -0.0)


@native
def _step_tiles(
    core: Core, worker: Worker, form: Form, chunk: Chunk, places: int, row: int
) -> None:
    """Step the tiles whose first flip is at `row`. `places` has where the columns really are."""
    n, at, buffers, zero = form.period, WORD * row, chunk.buffers, vectors((0.0,))[0]
    stacks, sources = buffers + form.column_count * _BUFFER_SIZE, 1 + form.is_paired
    for source in range(sources):
        for period in range(WIDTH * chunk.tiles):
            x = floats(ints(places)[source])[row + period * n - 1]
            index = (2 * (period // WIDTH) + source) * WIDTH + period % WIDTH
            floats(chunk.pivots)[index] = x if source else x + 0.0
    chunk.is_backward = True
    for first in range((n - 1) // _CHUNK * _CHUNK, -1, -_CHUNK):
        chunk.first, chunk.stop = first, min(first + _CHUNK, n)
        for source in range(sources):
            fronts = ints(places)[source] + at - WORD * n
            output = ints(places)[min(form.inputs_end + source, form.outputs_end - 1)] + at
            _copy_in(chunk, fronts, buffers + source * _BUFFER_SIZE, not source, output - fronts)
        _fold(form, chunk, stacks)
    chunk.is_backward = False
    for first in range(0, n, _CHUNK):
        chunk.first, chunk.stop = first, min(first + _CHUNK, n)
        rows = chunk.stop - first
        for index in range(form.inputs_end):
            column, buffer = ints(places)[index] + at, buffers + index * _BUFFER_SIZE
            _copy_in(chunk, column, buffer, not index, WORD * worker.room)
        for index in range(form.outputs_end, form.taps_end):
            back, buffer = ints(form.taps)[index - form.outputs_end], buffers + index * _BUFFER_SIZE
            _copy_in(chunk, ints(places)[0] + at - WORD * back, buffer, True, 0)
        for tile in range(chunk.tiles if first == 0 else 0):
            pivot = load(chunk.pivots + 2 * tile * VECTOR_SIZE, zero)
            for k in range(tile * n, tile * n + rows):
                store(stacks - _BUFFER_SIZE + k * VECTOR_SIZE, pivot)
        _fold(form, chunk, stacks)
        call_each(form.statistics, core, worker, 0, WIDTH * chunk.tiles * rows)
        for index in range(form.inputs_end, form.outputs_end):
            _copy_out(chunk, buffers + index * _BUFFER_SIZE, ints(places)[index] + at)


@native
def _step_taps(
    core: Core, worker: Worker, form: Form, buffers: int, places: int, start: int, stop: int
) -> None:
    """Step rows for statistics that only read earlier samples, which needs no transposing."""
    columns, numbers = ints(worker.columns.data), ints(form.columns)
    for row in range(start, stop, WIDTH * _CHUNK):
        count = min(WIDTH * _CHUNK, stop - row)
        for index in range(form.outputs_end):
            columns[numbers[index]] = ints(places)[index] + WORD * row
        for index in range(form.outputs_end, form.taps_end):
            earlier = ints(places)[0] + WORD * (row - ints(form.taps)[index - form.outputs_end])
            _copy_plain(earlier, buffers + index * _BUFFER_SIZE, count, 0.0)
        call_each(form.statistics, core, worker, 0, count)


@native
def _step_periods(
    core: Core, worker: Worker, form: Form, memory: int, start: int, periods: int
) -> None:
    """Give the statistics of some periods, of which there are at least eight."""
    columns, numbers, n = ints(worker.columns.data), ints(form.columns), form.period
    places, pivots = memory, memory + _padded(WORD * form.column_count)
    buffers = pivots + 2 * _CHUNK * VECTOR_SIZE
    for index in range(form.column_count):
        ints(places)[index] = columns[numbers[index]]
    for index in range(form.column_count):
        columns[numbers[index]] = buffers + index * _BUFFER_SIZE
    value, count = columns[numbers[form.column_count - 3]], columns[numbers[form.column_count - 2]]
    for index in range(WIDTH * _CHUNK):
        floats(value)[index], ints(count)[index] = 0.0, n + 1
    if form.fold_count:
        tiles = min(max(_CHUNK // n, 1), periods // WIDTH)
        chunk = view(Chunk, spill((n, tiles, 0, 0, 0, buffers, pivots)))
        for period in range(0, periods, WIDTH * tiles):
            # The last tiles may overlap those before them, and then give the same rows again.
            row = start + n * min(period, periods - WIDTH * tiles)
            _step_tiles(core, worker, form, chunk, places, row)
    else:
        _step_taps(core, worker, form, buffers, places, start, start + periods * n)
    for index in range(form.column_count):
        columns[numbers[index]] = ints(places)[index]


@rarely
def _step_rows(core: Core, worker: Worker, form: Form, start: int, stop: int) -> None:
    call_each(form.window, core, worker, start, stop)
    call_each(form.statistics, core, worker, start, stop)


@rarely
def _step_samples(core: Core, worker: Worker, form: Form, memory: int, count: int) -> None:
    """Step rows that all have a sample."""
    n, window = form.period, view(Samples, core.blocks.data + form.offset)
    start = min(n + 1, count)  # A tile reads the samples before it from the column, not the ring.
    _step_rows(core, worker, form, 0, start)
    flip = start + window.flip - window.ring.head - 1
    periods = (count - WIDTH - flip) // n  # A transposition reads a little past its rows.
    if periods >= WIDTH:
        _step_rows(core, worker, form, start, flip)
        _step_periods(core, worker, form, memory, flip, periods)
        # The next step flips, which makes all of the state again from the ring.
        skipped, entries = periods * n, window.ring
        entries.head, entries.end = entries.head + skipped, entries.end + skipped
        window.flip, window.tail, start = (
            window.flip + skipped,
            window.tail + skipped,
            flip + skipped,
        )
        columns, numbers = ints(worker.columns.data), ints(form.columns)
        for index in range(n + 1):
            entry = ring.place(entries, entries.head + index, form.stride)
            floats(entry)[0] = floats(columns[numbers[0]])[start - n - 1 + index] + 0.0
            if form.is_paired:
                floats(entry)[1] = floats(columns[numbers[1]])[start - n - 1 + index]
    _step_rows(core, worker, form, start, count)


@native
def _padded(size: int) -> int:
    return size + LINE - 1 & -LINE


def _step(core: Core, worker: Worker, parameters: int, start: int, count: int) -> None:
    """Step a block of rows from 0 on. Those with no sample are taken out, and put back after."""
    form, columns = view(Form, parameters), ints(worker.columns.data)
    numbers, table, pitch = ints(form.columns), _padded(WORD * form.column_count), worker.pitch
    stacks = form.width * (max(form.period, _CHUNK) + 1) * (count >= WIDTH * form.period)
    size = 2 * table + (2 * _CHUNK + stacks) * VECTOR_SIZE + form.column_count * _BUFFER_SIZE
    x = floats(columns[numbers[0]])
    is_sparse = has_absent(columns[numbers[0]], count)
    reserve(worker.rows, size + is_sparse * form.outputs_end * pitch)
    places, memory, dense = (
        ints(worker.rows.data),
        worker.rows.data + table,
        worker.rows.data + size,
    )
    if not is_sparse:
        _step_samples(core, worker, form, memory, count)
        return
    taken = 0
    for index in range(form.outputs_end):
        places[index] = columns[numbers[index]]
    for index in range(form.outputs_end):
        columns[numbers[index]] = dense + index * pitch
    for index in range(form.inputs_end):
        source, target, taken = ints(places[index]), ints(dense + index * pitch), 0
        for row in range(count):
            target[taken] = source[row]
            taken += x[row] == x[row]
    _step_samples(core, worker, form, memory, taken)
    for index in range(form.inputs_end, form.outputs_end):
        source, target, taken = ints(dense + index * pitch), ints(places[index]), 0
        for row in range(count):
            present = 1 * (x[row] == x[row])
            target[row] = source[taken] & -present | ints(places[0])[row] & present - 1
            taken += present
    for index in range(form.outputs_end):
        columns[numbers[index]] = places[index]


_step_routine = functools.cache(lambda: Routine(_step, stored=True))


def call_for(group: Group, length: int, stride: int) -> Call:
    """The block form of a count window with its statistics."""
    window, (own, *statistics) = group.node, group.calls
    aggregates = [aggregate for aggregate, _ in uses(group.readers)]
    sampled = [(node, VALUE) for node in window.args if isinstance(node, Node)]
    read = dict.fromkeys(port for call in statistics for port in call.reads)
    # A statistic that reads x gets it a second time, since its zeros keep their sign.
    inputs = sampled + [port for port in read if port[0] is not window]
    outputs = [port for call in statistics for port in call.writes]
    tapped = [(n, aggregate) for n, aggregate in enumerate(aggregates) if aggregate.taps]
    folded = [(n, aggregate) for n, aggregate in enumerate(aggregates) if aggregate.fold]
    taps, summaries = (
        [(window, f"{n}_{k}") for n, aggregate in some for k in range(aggregate.summary)]
        for some in (tapped, folded)
    )
    ports = [*inputs, *outputs, *taps, *summaries, *((window, p) for p in (VALUE, "n", "pivot"))]
    folds: list[Parameter] = [w for _, a in folded for w in (_routine(a).address, a.width)]
    parameters = (
        *(group.offset, length - 1, stride, len(sampled) - 1),
        *(table_of([own]), table_of(statistics), tuple(map(group.column_of, ports))),
        *(len(inputs), len(inputs + outputs), len(inputs + outputs + taps), len(ports)),
        tuple(a * length + b for _, aggregate in tapped for a, b in aggregate.taps),
        *(len(folded), tuple(folds), len(summaries)),
    )
    rows = max(_PERIODS * min(length, LONGEST), 2 * BLOCK_ROWS)
    return Call(_step_routine().address, parameters, inputs, [*own.writes, *outputs], rows=rows)
