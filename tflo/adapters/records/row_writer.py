"""Compiled code that turns a stepped batch into Python rows.

Each `_new_*` function returns a new reference, or null if an exception is set.
"""

from tflo.adapters import times
from tflo.engine.output_order import event_at
from tflo.engine.python_values import new_object
from tflo.engine.state import NO_TIME, Core
from tflo.engine.values import REASON_MASK
from tflo.native import cpython as py
from tflo.native.heap import Item
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, bits_of, floats, int32s, ints, unlikely, view
from tflo.native.structs import WORD, Struct

_FEW_NAMES = 5
"""An empty dict has room for so many."""


class Retyper(Struct):
    """How to give a key or label the type in which it came in, such as a date."""

    word: int  # the address of its word in `text_types`, or null
    function: int


class OutputWriter(Struct):
    """How to convert one output, or one field of an output, to a Python value."""

    name: int
    is_event: bool
    first_word: int
    choices: int  # a tuple that the value indexes, or null
    is_label: bool
    label_type: Retyper
    decode: int  # a function from the output's address to its value, if it has a decoder
    culprit: int  # with a decoder, the bit that identifies the node if `emit` raises
    # For a value with fields:
    container: int  # null for a lone time or duration
    is_list: bool
    fields: int  # a writer for each
    count: int
    # For a field:
    is_int: bool
    is_time: bool
    convert: int  # a function of the int, or null


class RowMaker(Struct):
    """How to make a graph's rows."""

    writers: int
    timer_writers: int  # those for a timer's row, in which a side event is an event
    count: int
    container: int  # the type that holds a row's outputs; null for a lone one
    blank: int  # a dict with None for each output
    is_flat: bool  # whether a row holds only scalars, so that it cannot be in a cycle
    row_type: int
    reasons: int
    key_type: Retyper
    time_sample: int  # a list that holds a time of the kind to give
    scale: int
    styled: int  # a function from nanoseconds to such a time
    decoded: int  # the list of the values decoded in this step; null if there is no decoder
    # References to the key and time of the record that is being pushed, or null:
    key: int
    ts: int


@rarely
def new_time(maker: RowMaker, ns: int) -> int:
    """A time of the kind that came in."""
    if ns == NO_TIME or not maker.styled:
        return py.hold(py.NONE())
    kind = py.type_of(py.list_item(maker.time_sample, 0))
    if kind == py.INT() and maker.scale > 0 and ns % maker.scale == 0:
        return int(py.new_int(ns // maker.scale))
    if kind == py.FLOAT() and maker.scale > 0:
        return int(py.new_float(times.to_float(ns, maker.scale)))
    return py.call_with(maker.styled, py.new_int(ns))


@native
def _retyped(retyper: Retyper, value: int) -> int:
    """A key or label for a row. The reference to `value` is stolen."""
    if unlikely(retyper.word != 0 and ints(retyper.word)[0] != 0):
        return py.call_with(retyper.function, value)
    return value


@native
def _new_plain(maker: RowMaker, core: Core, writer: OutputWriter, value: float) -> int:
    if value != value:
        return py.hold(py.tuple_item(maker.reasons, bits_of(value) & REASON_MASK))
    if writer.choices:
        return py.hold(py.tuple_item(writer.choices, int(value)))
    if writer.is_label:
        return _retyped(writer.label_type, new_object(core.labels, int(value)))
    return int(py.new_float(value))


@rarely
def _new_field(maker: RowMaker, core: Core, writer: OutputWriter, address: int, index: int) -> int:
    """One field of an output. Fields follow an event's float, or lie in a value's next columns."""
    step = WORD if writer.is_event else WORD * max(core.batch.count, 1)
    field, at = view(OutputWriter, writer.fields)[index], address + step * (index + 1)
    if not field.is_int:
        return _new_plain(maker, core, field, floats(at)[0])
    if field.is_time:
        return new_time(maker, ints(at)[0])
    number: int = py.new_int(ints(at)[0])
    return py.call_with(field.convert, number) if field.convert else number


@rarely
def _new_compound(maker: RowMaker, core: Core, writer: OutputWriter, address: int) -> int:
    """An output with fields: a named tuple, a list, or a lone time or duration."""
    if not writer.container:
        return _new_field(maker, core, writer, address, 0)
    count = writer.count
    if writer.is_list:
        count = int(min(max(floats(address)[0], 0.0), count))
    whole: int = py.new_list(count) if writer.is_list else py.new_tuple(writer.container, count)
    for index in range(count if whole else 0):
        part = _new_field(maker, core, writer, address, index)
        if not part:
            py.drop(whole)
            return 0
        if writer.is_list:
            py.set_list_item(whole, index, part)
        else:
            py.set_tuple_item(whole, index, part)
    return whole


@native
def _new_output(maker: RowMaker, core: Core, writer: OutputWriter, address: int) -> int:
    if not address:
        return py.hold(py.NONE())
    value = floats(address)[0]
    if value != value or not writer.fields | writer.decode:
        return _new_plain(maker, core, writer, value)
    if writer.decode:
        return py.hold(py.list_item(maker.decoded, int(value) - 1))
    return _new_compound(maker, core, writer, address)


@native
def _new_dict(maker: RowMaker) -> int:
    """A dict for the outputs. One that has all their names already never has to grow."""
    return int(py.new_dict_copy(maker.blank) if maker.count > _FEW_NAMES else py.new_dict())


@native
def output_at(maker: RowMaker, core: Core, index: int, item: int, words: int) -> int:
    """The address of a row's output, or null. The row has an item, an event's words, or both."""
    writer = view(OutputWriter, maker.writers if item >= 0 else maker.timer_writers)[index]
    if writer.is_event:
        return words + WORD * writer.first_word if words else 0
    return ints(core.batch.outputs)[writer.first_word] + WORD * item if item >= 0 else 0


@native
def row_at(core: Core, row: int, taken: int) -> tuple[int, int, int, int]:
    """A row's item, its event's words, and its slot and time, given how many events precede it."""
    item, words, slot, ns = int32s(core.arranged.data)[row] + 0, 0, 0, 0
    if taken < core.events.count and view(Item, core.events.data)[taken].first == row:
        event = event_at(core, taken)
        words, slot, ns = address_of(event[1]), event.slot, event.ts
    if item >= 0 and core.buffers:
        slot, ns = int32s(core.batch.slots)[item], ints(core.batch.times)[item]
    return item, words, slot, ns


@native
def _new_value(maker: RowMaker, core: Core, item: int, words: int) -> int:
    """What `build` returned, from an item's columns and an event's words. Either may be absent."""
    named, container = maker.container == py.DICT(), 0
    if maker.container:
        container = _new_dict(maker) if named else py.new_tuple(maker.container, maker.count)
        if not container:
            return 0
    writers = maker.writers if item >= 0 else maker.timer_writers
    for index in range(maker.count):
        writer = view(OutputWriter, writers)[index]
        output = _new_output(maker, core, writer, output_at(maker, core, index, item, words))
        if not container:
            return output
        failed = not output
        if output and named:
            failed = py.set_dict_item(container, writer.name, output) != 0
            py.drop(output)
        elif output:
            py.set_tuple_item(container, index, output)
        if failed:
            py.drop(container)
            return 0
    return container


@native
def _new_row(maker: RowMaker, core: Core, value: int, item: int, slot: int, ns: int) -> int:
    """A `Row`, which steals `value`. `slot` and `ns` serve any but the pushed record's."""
    row = py.new_tuple(maker.row_type, 3) if value else 0
    if not row:
        py.drop(value)
        return 0
    py.set_tuple_item(row, 2, value)
    is_pushed_record = item >= 0 and (not core.buffers or core.batch.lookups != 0)
    own_key = is_pushed_record or slot < 0 or not core.keyed
    key = py.hold(maker.key or py.NONE()) if own_key else new_object(core.keys, slot)
    key, ts = _retyped(maker.key_type, key), 0
    py.set_tuple_item(row, 0, key)
    if key:
        ts = py.hold(maker.ts or py.NONE()) if is_pushed_record else new_time(maker, ns)
    py.set_tuple_item(row, 1, ts)
    if not ts:
        py.drop(row)
        return 0
    if maker.is_flat:
        py.untrack(row)  # A million tracked rows slow every garbage collection.
    return row


@native
def new_lookup_row(maker: RowMaker, core: Core) -> int:
    """The row of the batch's one item, in which no event ticks."""
    return _new_row(maker, core, _new_value(maker, core, 0, 0), 0, 0, 0)


@native
def deliver(maker: RowMaker, core: Core, sink: int, bare: bool) -> bool:
    """Call `sink` with each row in order or, if `bare`, with each row's value."""
    taken = 0
    for row in range(core.arranged.count):
        item, words, slot, ns = row_at(core, row, taken)
        taken += words != 0
        made = _new_value(maker, core, item, words)
        answer = py.call_with(sink, made if bare else _new_row(maker, core, made, item, slot, ns))
        if not answer:
            return False
        py.drop(answer)
    return True
