"""Hands a batch to the graph's other scopes: those of each `over`, and those of tables.

Each scope has a core of its own, and takes the same items with its own slots. Its outputs become
more columns of the batch, which the scopes after it read as they read fields.
"""

from tflo.engine.chains import Chain, Source
from tflo.engine.state import BY_ITEM, KEYLESS, Core, scope_at, scope_slots
from tflo.native.jit import native, rarely
from tflo.native.memory import copy, int32s, ints, view
from tflo.native.structs import WORD
from tflo.native.vector import LINE, reserve


@native
def is_taken(slot: int) -> bool:
    """Whether an item with this slot of the graph's own key steps the other scopes."""
    return (slot >= 0) | (slot <= KEYLESS)


@native
def _add_columns(core: Core) -> None:
    batch, count = core.batch, core.input_count + core.import_count
    start, pitch = WORD * count + LINE - 1 & -LINE, (WORD * batch.count // LINE + 1 | 1) * LINE
    reserve(core.imported, start + core.import_count * pitch)
    table = core.imported.data
    copy(table, batch.inputs, WORD * core.input_count)
    for column in range(core.import_count):
        ints(table)[core.input_count + column] = table + start + column * pitch
    chain = view(Chain, core.chain)
    for index in range(chain.source_count if batch.placing == BY_ITEM else 0):
        source = view(Source, chain.sources)[index]
        if source.is_imported and source.output >= 0:  # Its scope can write the graph's output.
            ints(table)[source.input] = ints(batch.outputs)[source.output]
    batch.inputs = table


@rarely
def share_batch(core: Core) -> None:
    """Give each of the other scopes the batch that is about to be stepped."""
    _add_columns(core)
    batch = core.batch
    for index in range(core.scope_count):
        scope = scope_at(core, index)
        reserve(scope.slots, 4 * batch.count)
        given, slots = ints(ints(batch.inputs)[scope_slots(core, index)]), int32s(scope.slots.data)
        for item in range(batch.count):
            whole = int32s(batch.slots)[item] + 0 if batch.slots else 0
            slots[item] = given[item] if is_taken(whole) else whole
        scope.batch = batch
        scope.batch.slots, scope.batch.placing = scope.slots.data, BY_ITEM
        scope.batch.outputs = batch.inputs + WORD * scope.first_output
        scope.batch.times = 0 if scope.is_table else batch.times
        scope.records, scope.worker.gaps = core.records, -1
