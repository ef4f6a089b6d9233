"""Puts snapshots' buffered records into a new machine's buffer."""

from collections import defaultdict, deque
from typing import Any

import numpy as np

from tflo.adapters import times
from tflo.adapters.frames import kept_columns
from tflo.engine.python_values import objects_of
from tflo.engine.state import FOREIGN, KEYLESS, SLOT_BITS, SOURCE_BITS
from tflo.errors import SnapshotError
from tflo.native.arrays import Ints, address, addresses
from tflo.plan.node import LABEL
from tflo.plan.triggers import Clock
from tflo.rows import Record
from tflo.snapshots import transfer
from tflo.snapshots.loading.checks import index_checks, key_check
from tflo.snapshots.loading.key_loader import KeyLoader, relabelled
from tflo.snapshots.loading.saved_head import SavedHead
from tflo.snapshots.loading.validation import check_columns
from tflo.snapshots.reading import require

_TIME, _POSITION, _SLOT, _FIRST_INPUT = range(4)
"""The rows of a table that has a column for each record. The scopes' slots follow the inputs."""
_SOURCE = (1 << SOURCE_BITS) - 1
_NO_VALUE = np.float64(np.nan).view(np.int64)


def _sources(positions: Ints) -> Ints:
    return positions >> 63 & positions & _SOURCE


class BufferLoader:
    """Collects the buffered records in the restoring graph's terms, and then buffers them."""

    def __init__(self, keys: KeyLoader) -> None:
        self._keys, self._machine = keys, keys.machine
        self._table = np.empty((_FIRST_INPUT + self._machine.core.input_count, 0), np.int64)
        self._unread = np.empty((self._machine.core.input_count + 1, 0), bool)
        """Whether each record lacks each input, each other scope's key, and its whole self."""
        self._foreign: set[tuple[int, ...]] = set()
        self._kept: dict[tuple[int, int], Record] = {}

    def add(self, head: SavedHead) -> None:
        """Add a snapshot's records. Those of a source that the graph no longer has are dropped."""
        if len(head.times):
            table, unread, is_own = self._table_of(head)
            self._unread = np.hstack([self._unread, unread[:, is_own]])
            slots = self._keys.slots_of(self._machine, head.keys[-1])
            self._keys.add_records(head.records, slots)
            self._kept |= {(int(slots[k]), at): v for k, at, v in head.kept if slots[k] >= 0}
            self._foreign |= set(map(tuple, table[:_SLOT, ~is_own].T.tolist()))
            self._table = np.hstack([self._table, table[:, is_own]])

    def complete(self, head: SavedHead) -> None:
        """Fill in the fields that our records lack from those that a history has left buffered."""
        if not len(head.times):
            return
        theirs, _, is_own = self._table_of(head)
        theirs, ours, core = theirs[:, is_own], self._table, self._machine.core
        alike: dict[tuple[int, ...], deque[int]] = defaultdict(deque)
        records = {position: record for _, position, record in head.records}
        for index, mark in enumerate(_marks(theirs)):
            alike[mark].append(index)
        for index, mark in enumerate(_marks(ours)):
            if alike[mark]:
                match = theirs[:, alike[mark].popleft()]
                self._unread[:, index] = False
                own, other = ours[_FIRST_INPUT:, index], match[_FIRST_INPUT:]
                own[:] = np.where((own == _NO_VALUE) | (own == -1), other, own)
                if (record := records.get(int(match[_POSITION]))) is not None:
                    self._keys.records[_handle(ours[:, index])] = record
        known = {0, *_sources(ours[_POSITION]).tolist()}
        new = theirs[:, [i for mark in alike if mark[1] not in known for i in alike[mark]]]
        new[_POSITION] += core.side_records << SOURCE_BITS
        core.side_records += head.counters["side_records"] * bool(new.size)
        self._table = np.hstack([ours, new])
        self._unread = np.pad(self._unread, [(0, 0), (0, new.shape[1])])

    def _table_of(self, head: SavedHead) -> tuple[Ints, Any, Any]:
        """A snapshot's records as a table, what they lack, and whether each is this shard's."""
        plan, saved = self._machine.plan, head.migration.saved
        numbers = {side.name: n for n, side in enumerate(plan.sources, 1) if not side.is_table}
        old = _sources(head.positions)
        source = np.array([0, *(numbers.get(name, -1) for name in saved.sources)])[old]
        require(not head.migration.is_same or np.all(source >= 0), "a buffered record's position")
        codes, inputs = self._keys.codes_of(head.labels), []
        for field, place in zip(plan.inputs, head.migration.saved_inputs(), strict=True):
            column = np.full(len(old), _NO_VALUE) if place is None else head.inputs[place]
            checks = index_checks("a buffered record's label", "input", field.kind)
            check_columns(checks, {"input": column}, head.counters, len(head.labels))
            inputs.append(relabelled(column, codes) if field.kind is LABEL else column)
        is_own = head.key_indexes[-1] != -1
        *slots, own = (
            self._slots(head, index, np.maximum(source, 0), is_own)
            for index in range(len(self._machine.keyspaces))
        )
        own[own < 0] = KEYLESS
        table = np.stack([head.times, head.positions - old + source, own, *inputs, *slots])
        is_read = source >= 0
        return table[:, is_read], self._unread_in(head, source)[:, is_read], is_own[is_read]

    def _unread_in(self, head: SavedHead, source: Ints) -> Any:
        """What a snapshot's records lack, since its graph or an earlier one did not read it."""
        plan, migration = self._machine.plan, head.migration

        def lack(places: list[int]) -> Any:
            """Whether each record is without all of these saved columns."""
            each = [np.isin(head.positions, head.unread.get(place, [])) for place in places]
            return np.all([np.ones(len(source), bool), *each], axis=0)

        rows, first_key = [], len(head.inputs)
        for read, place in zip(plan.inputs, migration.saved_inputs(), strict=True):
            is_of_source = source == plan.number_of(read.origin and read.origin.name)
            rows.append(is_of_source & lack([] if place is None else [place]))
        for index, scope in enumerate(plan.scopes):
            visits = scope.visitors >> np.maximum(source, 0) & 1 == 1
            alike = migration.scopes_like(index)
            has_main_key = len(head.keys) - 1 in alike
            rows.append(visits & lack([first_key + n for n in alike]) & (not has_main_key))
        is_whole = np.isin(head.positions, [position for _, position, _ in head.records])
        is_whole &= ~lack([first_key + len(head.keys) - 1])
        return np.stack([*rows, (source == 0) & ~is_whole & plan.keeps_records])

    def unread(self) -> dict[int, list[int]]:
        """For each column that some of the records lack, their positions."""
        positions = self._table[_POSITION]
        return {n: positions[row].tolist() for n, row in enumerate(self._unread) if row.any()}

    def _slots(self, head: SavedHead, index: int, source: Ints, is_own: Any) -> Ints:
        """Each record's slot in one of our scopes, or -1. This clears `is_own` for foreign keys."""
        keyspace, migration = self._machine.keyspaces[index], head.migration
        is_main, result = keyspace is self._machine, np.full(len(source), -1)
        is_needed = keyspace.plan.visitors >> source & 1 == 1
        if is_main:
            sides = range(len(self._machine.plan.sources) + 1)
            is_needed = np.array(list(map(self._machine.plan.needs_key, sides)))[source]
        for scope in migration.scopes_like(index):
            indexes, keys = head.key_indexes[scope], head.keys[scope]
            columns = {"key": indexes, "position": head.positions}
            check_columns([key_check("key", len(keys))], columns, head.counters)
            known = self._keys.slots_of(keyspace, keys)
            slots = np.append(known, -1)[np.maximum(indexes, -1)]
            is_own &= (indexes < 0) | (slots >= 0)
            result = np.where((result < 0) & is_needed, slots, result)
        return result

    def finish(self) -> None:
        """Put all the records into the buffer."""
        machine, core, table = self._machine, self._machine.core, self._table
        machine.unread = self.unread()
        machine.kept = kept_columns.restored_values(self._kept)
        if table.size and not core.buffers:
            raise SnapshotError(
                f"The snapshot holds {table.shape[1]} buffered records, and this graph has no "
                "buffer. Compile it with OutOfOrderPolicy.Buffer."
            )
        if table.size:
            ts, positions, slots, *inputs = np.ascontiguousarray(table)
            arrays = slots, ts, positions, addresses(inputs)
            transfer.hold_all(core, len(ts), *map(address, arrays))
        if self._foreign and core.buffers and core.routes and core.clock == Clock.SHARED:
            others = sorted(self._foreign - set(map(tuple, table[:_SLOT].T.tolist())))
            ts, positions = np.array(others, np.int64).reshape(-1, 2).T.copy()
            foreign = np.full(len(ts), FOREIGN)
            transfer.hold_all(core, len(ts), *map(address, (foreign, ts, positions)), 0)

    def add_missing_records(self) -> None:
        """Make a record of the fields that are known, for each that a new pattern will be shown."""
        machine, plan = self._machine, self._machine.plan
        style = times.TimeStyle.of(plan, machine.time_sample[0])
        for column in self._table.T[self._table[_POSITION] >= 0]:
            handle = _handle(column)
            if handle in self._keys.records or not plan.timestamp:
                continue
            key: Any = (
                objects_of(machine.core.keys, column[[_SLOT]])[0] if plan.key_fields else None
            )
            fields = dict(zip(plan.key_fields, key if plan.key_is_list else [key], strict=False))
            fields[plan.timestamp.field] = style(int(column[_TIME]))
            for read, x in zip(plan.inputs, column[_FIRST_INPUT:].view(np.float64), strict=False):
                if x == x and not read.origin:
                    codes = np.array([x] * (read.kind is LABEL), np.int32)
                    labels = objects_of(machine.core.labels, codes)
                    fields[read.field] = labels[0] if labels else float(x)
            named = {f.source: value for f, value in fields.items() if isinstance(f.source, str)}
            self._keys.records[handle] = Record(named)


def _handle(column: Ints) -> int:
    return int(column[_POSITION]) << SLOT_BITS | int(column[_SLOT])


def _marks(table: Ints) -> list[tuple[int, ...]]:
    """What two buffers must agree on for a record to be the same: its time, source and key."""
    marks = table[_TIME], _sources(table[_POSITION]), table[_SLOT]
    return list(map(tuple, np.stack(marks, axis=1).tolist()))
