"""Decodes and checks the entries of a snapshot that are not its parts, for the restoring graph."""

import enum
from typing import Any

import numpy as np

from tflo.absent import Absent
from tflo.adapters import naive_times, output_words, text_types, times
from tflo.engine.python_values import plain
from tflo.engine.state import NO_TIME
from tflo.errors import TfloError
from tflo.execution.machine import Machine
from tflo.execution.state_schema import RARE_COUNTERS
from tflo.plan.node import Kind
from tflo.rows import Record, Rejection, Row
from tflo.serialization import codec
from tflo.snapshots.envelope import Content
from tflo.snapshots.loading.checks import buffer_checks
from tflo.snapshots.loading.validation import check_columns, check_counters
from tflo.snapshots.matching.migration import Migration
from tflo.snapshots.reading import array_of, as_damage, keys_in, require, typed

KeyedRecords = list[tuple[int, int, Record]]


def records_in(data: Any, key_count: int) -> KeyedRecords:
    """Decode a list of records, each with the index of its key and its position."""
    records = []
    for key, position, fields in typed(
        codec.unpack(typed(data, bytes, "records")), list, "records"
    ):
        require(type(key) is type(position) is int and 0 <= key < key_count, "a record")
        records.append((key, position, Record(typed(fields, dict, "a record"))))
    return records


def _of_kind(kind: Kind, value: Any) -> Any:
    """A saved value, in which an enum's member is its name, with the classes of its kind."""
    if kind.item:
        return [_of_kind(kind.item, item) for item in value] if type(value) is list else value
    if kind.container and type(value) is tuple:
        fields = zip(kind.fields, value, strict=True)
        return kind.container(*(_of_kind(field, part) for (_, field), part in fields))
    is_member = type(value) is str and kind.choices and isinstance(kind.choices[0], enum.Enum)
    return type(kind.choices[0])[value] if is_member else value


class SavedHead:
    """One snapshot's counters, buffered records and undelivered rows."""

    def __init__(self, head: Content, machine: Machine, migration: Migration) -> None:
        self._head, self.migration = head, migration
        self.flushed: bool = typed(head.get("flushed"), bool, "its flushed flag")
        self.shared_clock: bool = typed(head.get("shared_clock"), bool, "its kind of watermark")
        self.counters: dict[str, int] = typed(head.get("counters"), dict, "its counters")
        self.counters |= dict.fromkeys(RARE_COUNTERS, 0) | self.counters
        check_counters(self.counters)
        self.stored: list[int] | None = head.get("stored")
        """For a checkpoint's head, what `Stored` says of its parts."""
        with as_damage():
            self._read_objects(machine)
            self._read_buffer()
            self._read_rows(machine)

    def _entry(self, name: str) -> bytes:
        return typed(self._head.get(name), bytes, f"its {name}")  # type: ignore[no-any-return]

    def _optional(self, name: str) -> Any:
        return codec.unpack(self._entry(name)) if name in self._head else []

    def _read_objects(self, machine: Machine) -> None:
        self.cursor = codec.unpack(self._entry("cursor"))
        if times.plain_time(sample := codec.unpack(self._entry("time_sample"))) is not None:
            machine.time_sample[0] = sample
        typed(self._head.get("naive_times", False), bool, "its kind of times")
        if naive_times.were_taken(self._head):
            naive_times.flag_of(machine)[0] = True
        elif isinstance(sample, np.datetime64) and times.zone_of(machine.plan):
            machine.time_sample[0] = times.EPOCH  # It stood for a time in UTC, not a local one.
        words = typed(self._head.get("text_types", {}), dict, "its types of text")
        require(all(type(w) is int and 0 <= w < 2**62 for w in words.values()), "its types of text")
        if words:  # Of several shards, one may have had no record.
            text_types.types_of(machine).load(words)
        self.waits: list[dict[int, int]] = list(map(dict, self._head["waits"]))
        """For each scope, the time up to which some nodes have missed samples."""
        require(len(self.waits) == len(self.migration.saved.scopes), "its waits")
        for since in (since for waits in self.waits for since in waits.values()):
            require(type(since) is int and since > NO_TIME and since < 2**63, "its waits")
        self.lookahead = []
        names = [None, *(source.name for source in machine.plan.sources)]
        for source, is_tick, fields in self._optional("lookahead"):
            require(is_tick or type(fields) is dict, "a source's next record")
            require(source is None or source in self.migration.saved.sources, "a source's name")
            self.lookahead += [[source, is_tick, fields]] * (source in names)
        self.rejections = [
            Rejection(TfloError(text, position=position, key=key), key, ts, position, fields)
            for text, key, ts, position, fields in self._optional("rejections")
        ]
        self.receipts = dict(self._optional("receipts"))

    def _read_buffer(self) -> None:
        saved, counters = self.migration.saved, self.counters
        self.labels = list(codec.unpack_keys(self._entry("labels")))
        """Those of the buffered records."""
        self.keys = list(map(keys_in, typed(self._head["waiting_keys"], list, "its keys")))
        """For each scope, the keys that the buffered records refer to."""
        self.records = records_in(self._entry("records"), len(self.keys[-1]))
        self.kept = records_in(self._head.get("kept", codec.pack([])), len(self.keys[-1]))
        require(all(0 <= at < counters["records"] for _, at, _ in self.kept), "a kept column")

        self.unread = {n: np.array(some, np.int64) for n, some in self._optional("unread")}
        """For each column that buffered records lack since a migration, their positions."""

        inputs = [f"input {n}" for n in range(len(saved.inputs) + len(saved.scopes) - 1)]
        waiting = typed(self._head["waiting"], dict, "its waiting")
        require(set(waiting) == {"key", "time", "position", *inputs}, "the names of its waiting")
        self.times, self.positions, *columns = (
            array_of(waiting[name], name) for name in ("time", "position", *inputs, "key")
        )
        ts, positions = self.times, self.positions
        require({len(c) for c in (positions, *columns)} == {len(ts)}, "its buffered records")
        self.inputs, self.key_indexes = columns[: len(saved.inputs)], columns[len(saved.inputs) :]
        require(len(self.keys) == len(self.key_indexes), "the keys of its buffered records")
        checked = {"time": ts, "position": positions}
        check_columns(buffer_checks(len(saved.sources)), checked, counters)

    def _read_rows(self, machine: Machine) -> None:
        """An output that the snapshot's graph did not have is absent from its undelivered rows."""
        plan, places = machine.plan, self.migration.saved_outputs()
        self.rows = []
        for key, ts, saved in typed(codec.unpack(self._entry("rows"), None), list, "its rows"):
            is_key = text_types.typed(plain(key, tuples=True), text_types.word_of(key)) == key
            require(is_key and type(saved) is list, "a row")
            require(len(saved) == len(self.migration.saved.outputs), "a row")
            times.nanoseconds_of(ts, times.scale_of(plan))
            values = []
            for node, place in zip(plan.outputs, places, strict=True):
                if place is None:
                    value = None if plan.triggers.is_event(node) else Absent.WarmingUp
                elif node.kind.reader and saved[place] is not None:
                    value = node.kind.reader.restored(machine, key, saved[place])
                else:
                    value = _of_kind(node.kind, saved[place])
                    output_words.words_of(machine, node.kind, value)  # It checks the value's type.
                values.append(value)
            if self.migration.is_same or any(value is not None for value in values):
                self.rows.append(Row(key, ts, plan.shape.whole(values)))
