"""Reads the keys, times and fields that a graph needs from a frame of any of its sources."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflo.adapters import look_alikes, record_errors, text_types
from tflo.adapters.frames import dictionary_encoding
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.tables import Table
from tflo.adapters.frames.time_reading import foretold, read_times
from tflo.adapters.local_times import InputOrder
from tflo.adapters.source_rules import SourceRules
from tflo.calendars.wall_times import Unsettled
from tflo.engine import dictionaries
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import code_of, object_of, objects_of
from tflo.engine.state import FOREIGN, NO_KEY, SOURCE_BITS
from tflo.execution import merging
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.merging import Counting, Items, Stamps, Words
from tflo.native.arena import owned
from tflo.native.arrays import Floats, Ints, Slots, array_at
from tflo.native.jit import entry
from tflo.plan.node import LABEL


class Reading(NamedTuple):
    """What a graph needs of a table."""

    table: Table
    length: int
    keys: list[Column]
    time: Column | None
    inputs: Sequence[Words | None]
    """The fields and then each scope's slots, with None for those of other sources."""
    stamps: Stamps | None
    slots: Slots | None
    undecided: Unsettled | None = None
    """The items whose local times admission must decide. They have their first instants."""
    sides: Mapping[int, "Reading"] = {}
    """By their numbers, the side sources' frames that came with it."""
    merged: Items | None = None
    """The records of all those frames and of this one, in the order of the stream."""

    def items(self, positions: object = None) -> Items:
        """The records as the columns of a batch."""
        return self.merged or Items(self.length, self.slots, self.stamps, positions, self.inputs)

    def sources(self) -> Ints:
        """The number of each merged item's source."""
        positions = self.items().positions
        return np.where(positions < 0, positions % (1 << SOURCE_BITS), 0)

    def origin_of(self, item: int) -> tuple[int, "Reading", int]:
        """The number of the source that an item came from, that source's frame, and the row."""
        if self.merged is None:
            return 0, self, item
        sources = self.sources()[: item + 1]
        number = int(sources[-1])
        return number, self.sides.get(number, self), int(np.count_nonzero(sources == number)) - 1


def read(machine: Machine, table: Table, *, values: bool = True, number: int = 0) -> Reading:
    """Read the keys and times and, with `values`, the inputs of the source with a number."""
    plan, rules = machine.plan, rules_of(machine, number)
    keys = [table.column(field) for field in plan.key_fields] if rules.reads_key else []
    time = table.column(rules.timestamp.field) if rules.timestamp else None
    inputs: list[Words | None] = [None] * machine.core.input_count
    for index in rules.inputs if values else ():
        inputs[index] = field_values(machine, table, index, notes=True)
    for index in rules.scopes if values else ():
        inputs[len(plan.inputs) + index] = scope_slots(machine, table, index)
    stamps, undecided = read_times(time, rules, keys) if time else (None, None)
    slots = own_slots(machine, table, keys)
    if slots is not None and not number:
        _note_types(machine, text_types.KEY, keys, slots)
    if slots is not None and number:
        taken = np.full(len(slots), rules.slot, np.int32) if rules.slot else slots
        if slots.min(initial=0) < 0:
            taken = np.select(
                [slots == NO_KEY, slots == FOREIGN], [rules.null_slot, rules.foreign_slot], taken
            )
        slots = taken.astype(np.int32, copy=False)
    elif rules.slot:
        slots = np.full(table.length, rules.slot, np.int32)
    return Reading(table, table.length, keys, time, inputs, stamps, slots, undecided)


def _note_types(machine: Machine, index: int, columns: list[Column], codes: Slots) -> None:
    """Remember whether the columns of a key or label have dates or UUIDs."""
    words = [column.text_type(codes) for column in columns]
    if words.count(None) < len(words):
        text_types.types_of(machine).note(index, text_types.joined(word or 0 for word in words))


def rules_of(machine: Machine, number: int) -> SourceRules:
    """What a machine reads of the source with a number. It is worked out once."""
    if (SourceRules, number) not in machine.companions:
        machine.companions[SourceRules, number] = SourceRules(machine.plan, number)
    rules: SourceRules = machine.companions[SourceRules, number]
    return rules


def with_sources(machine: Machine, main: Reading, frames: Mapping[str, object] | None) -> Reading:
    """The main records, merged with those of some side sources' frames."""
    if frames is not None and not isinstance(frames, Mapping):
        raise TypeError(
            f"sources must be a dict of frames by name, but is a {type(frames).__name__}."
        )
    sides = {}
    for name, frame in (frames or {}).items():
        number = machine.plan.number_of(str(name))
        source = machine.plan.sources[number - 1]
        with record_errors.blaming_rows(f"the {source}", source):
            table = table_of(frame, 0, f"The {source}")
            if table.length:
                sides[number] = read(machine, table, number=number)
    if not sides:
        return main
    each = [_to_merge(machine, side, Counting(number)) for number, side in sides.items()]
    own = _to_merge(machine, main, Counting(machine.core.records, 1))
    whole = main._replace(sides=sides, merged=merging.with_side_records(machine, own, each))
    return _with_undecided(whole, {0: main, **sides})


def _to_merge(machine: Machine, reading: Reading, positions: Counting) -> Items:
    items, order = reading.items(positions), InputOrder(machine.core.watermark, machine.core.delay)
    return items._replace(
        times=items.times and foretold(items.times, reading.undecided, order, items.slots)
    )


def _with_undecided(whole: Reading, frames: Mapping[int, Reading]) -> Reading:
    """Find each frame's undecided times among the merged items, and undo the merge's guess."""
    parts = [
        each.undecided._replace(rows=np.flatnonzero(whole.sources() == number)[each.undecided.rows])
        for number, each in frames.items()
        if each.undecided
    ]
    if not parts or not (items := whole.items()).times:
        return whole
    undecided, values = Unsettled(*np.concatenate(parts, axis=1)), items.times.values
    values[undecided.rows] = undecided.firsts
    return whole._replace(undecided=undecided, merged=items._replace(times=Stamps(values)))


def field_values(machine: Machine, table: Table, index: int, notes: bool = False) -> Floats:
    """The column of one of the graph's inputs. With `notes`, its labels' type is remembered."""
    source = machine.plan.inputs[index]
    if source.kind is LABEL:
        return _labels(machine, table, index, notes)
    return table.column(source.field).numbers(source.rounds)


def _labels(machine: Machine, table: Table, index: int, notes: bool) -> Floats:
    source, known, threads = (
        machine.plan.inputs[index],
        machine.core.labels,
        machine.plan.options.workers,
    )
    column, checker = table.column(source.field), look_alikes.label_checker(machine)
    codes = column.codes(known, threads)
    if checker.doubtful[index] & column.look_alike_bits():
        distinct = dictionary_encoding.distinct(codes)[0]
        for code, label in zip(distinct.tolist(), objects_of(known, distinct), strict=True):
            try:
                checker.check(source, label)
            except ValueError as reason:
                position = table.position_of(int(np.argmax(codes == code)))
                raise record_errors.bad_value(source.field, position, label, reason) from None
    if notes:
        _note_types(machine, index, [column], codes)
    return dictionary_encoding.as_values(codes, threads)


@entry
def _has_look_alikes(keys: Dictionary) -> bool:
    return dictionaries.has_look_alikes(keys)


def _check_keys(machine: Machine, keyspace: Keyspace, table: Table, slots: Slots) -> None:
    """Raise for the first row whose key is new, and looks like a key from before that row."""
    known = keyspace.core.keys
    new = set(array_at(known.fresh.data, known.fresh.count, np.int32).tolist())
    if not new:
        return
    rows = np.sort(np.unique(slots, return_index=True)[1])
    new &= set(slots[rows].tolist())  # The others came with another frame of the same call.
    for row, slot in zip(rows.tolist(), slots[rows].tolist(), strict=True):
        if slot in new:
            new.remove(slot)
            key = object_of(known, slot)
            for twin in look_alikes.look_alike_keys(known, key, machine.peers_of(keyspace.plan)):
                if code_of(known, twin) not in new:
                    field, reason = (
                        look_alikes.key_field_of(keyspace.plan),
                        look_alikes.key_reason(twin, key),
                    )
                    error = record_errors.bad_value(field, table.position_of(row), key, reason)
                    raise record_errors.locate(error, key=key)


def _slots(machine: Machine, keyspace: Keyspace, table: Table, keys: list[Column]) -> Slots:
    threads, known = keyspace.plan.options.workers, keyspace.core.keys
    if keyspace.plan.key_is_list:
        parts = owned(dictionaries.Dictionary, table)
        dictionaries.seed(parts)
        slots = dictionary_encoding.of_tuples(
            known, parts, [k.codes(parts, threads) for k in keys], threads
        )
    else:
        slots = keys[0].codes(known, threads, tuples=True)
    if _has_look_alikes(known):
        _check_keys(machine, keyspace, table, slots)
    return slots


def scope_slots(machine: Machine, table: Table, index: int) -> Words:
    """The column of the slots of another scope than that of the graph's key."""
    keyspace = machine.scopes[index]
    keys = [table.column(field) for field in keyspace.plan.key_fields]
    if not keys:
        return np.zeros(table.length, np.int64)
    return _slots(machine, keyspace, table, keys).astype(np.int64)


def own_slots(machine: Machine, table: Table, keys: list[Column]) -> Slots | None:
    """The slots of the graph's own key, given its columns."""
    slots, owns = _slots(machine, machine, table, keys) if keys else None, machine.plan.options.owns
    if slots is None or not owns:
        return slots
    distinct, codes = dictionary_encoding.distinct(slots)
    verdicts = np.fromiter(
        map(owns, objects_of(machine.core.keys, distinct)), np.bool_, len(distinct)
    )
    return dictionary_encoding.of_codes(
        np.where(verdicts, distinct, FOREIGN).astype(np.int32), codes
    )
