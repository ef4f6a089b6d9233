"""Decodes a snapshot's content, and checks it before any of it is copied to raw memory."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tflo.adapters import output_words, times
from tflo.engine.python_values import plain
from tflo.engine.state import KEYLESS, NEVER, NO_TIME, SIDE, SOURCE_BITS
from tflo.engine.timers import REACH
from tflo.engine.values import is_value
from tflo.errors import SnapshotError, TfloError
from tflo.execution.machine import Machine
from tflo.execution.state_schema import COUNTERS, Schema, classes_of
from tflo.native.arrays import Ints
from tflo.plan.node import LABEL, Kind
from tflo.plan.scope import Scope
from tflo.rows import Record, Rejection, Row
from tflo.serialization import codec

_MOST = 2**56  # the largest count allowed, so that sums of counts cannot overflow


def require(condition: object, what: str) -> None:
    """Raise a `SnapshotError` about `what` unless the condition, or all of an array, is true."""
    if not np.all(condition):  # type: ignore[call-overload]
        raise SnapshotError(f"The snapshot is damaged: {what} failed a check.")


def _typed(value: Any, kind: type, what: str) -> Any:
    require(type(value) is kind, what)
    return value


def _arrays(
    content: Any, what: str, needed: Collection[str], optional: Collection[str] = (), count: int = 0
) -> dict[str, Ints]:
    """Decode a map of int arrays. If their length `count` is known, they may be narrowed."""
    parts, arrays = _typed(content.get(what), dict, f"its {what}"), {}
    require(set(needed) <= set(parts) <= {*needed, *optional}, f"the names of its {what}")
    for name, data in parts.items():
        _typed(data, bytes, repr(name))
        width = len(data) // count if count else 8
        require(width in (1, 2, 4, 8) and len(data) % width == 0, f"the size of {name!r}")
        arrays[name] = np.frombuffer(data, f"<i{width}").astype(np.int64, copy=False)
    return arrays


def _check_values(words: Ints, kind: Kind, labels: list[Any], what: str) -> None:
    count = len(labels) if kind is LABEL else len(kind.choices)
    values = words.view(np.float64)
    values = values[~np.isnan(values)]
    if count or kind is LABEL:
        require((values >= 0) & (values < count) & (values == np.rint(values)), what)


class ScopeContent:
    """The checked keys and state of one scope."""

    def __init__(
        self,
        content: dict[str, Any],
        scope: Scope,
        schema: Schema,
        counters: dict[str, int],
        labels: list[Any],
    ) -> None:
        self._is_timed = scope.timestamp is not None
        self.keys: list[Any] | Ints
        if type(content.get("keys")) is bytes:
            self.keys = list(codec.unpack_keys(content["keys"]))
        else:
            self.keys = _arrays(content, "keys", ["ints"])["ints"]
        require(scope.key_fields or list(self.keys[:2]) in ([], [None]), "its keys")
        if scope.key_is_list:
            width = len(scope.key_fields)
            require(all(type(key) is tuple and len(key) == width for key in self.keys), "its keys")
        bounds = [f"{name}.{end}" for name in schema.queues for end in ("head", "end")]
        needed = ["last", *schema.scalars, *bounds]
        self.columns = _arrays(content, "columns", needed, ["fired", "clock"], len(self.keys))
        self.rings = _arrays(content, "rings", schema.queues)
        self._check_columns(schema, counters, labels)

    def own_orders(self, schema: Schema) -> list[Ints]:
        """Writable arrays of the orders of all timers, which replace the read-only ones."""
        names = [f"{name}.order" for name in schema.alarms]
        lists = [name for name in schema.queues if name.endswith(".timers.pending")]
        self.columns |= {name: self.columns[name].copy() for name in names}
        self.rings |= {name: self.rings[name].copy() for name in lists}
        return [self.columns[name] for name in names] + [self.rings[name][2::4] for name in lists]

    def _check_columns(self, schema: Schema, counters: dict[str, int], labels: list[Any]) -> None:
        columns, latest = self.columns, counters["latest"] if self._is_timed else NO_TIME
        for name, column in columns.items():
            require(len(column) == len(self.keys), f"the length of {name!r}")
        for name in {"last", "fired", "clock"} & set(columns):
            require(columns[name] <= (0 if latest == NO_TIME else latest), f"a key's time {name!r}")
        for name, scalar in schema.scalars.items():
            if scalar.type is bool:
                require(columns[name] >> 1 == 0, repr(name))
            elif scalar.held:
                require(is_value(columns[name]), repr(name))
                _check_values(columns[name], scalar.held, labels, repr(name))
        for name, queue in schema.queues.items():
            head, end = columns[f"{name}.head"], columns[f"{name}.end"]
            require((head >= 0) & (head <= end) & (end <= _MOST), f"the bounds of {name!r}")
            entries = (end - head).sum(dtype=np.float64)
            require(entries * queue.width == len(self.rings[name]), f"the size of {name!r}")
            for word in queue.labels:
                _check_values(
                    self.rings[name][word :: queue.width], LABEL, labels, f"a label of {name!r}"
                )
        for name in schema.alarms:
            due, order = columns[f"{name}.due"], columns[f"{name}.order"]
            is_past = order % REACH <= counters["steps"]
            require((order >= 0) & (order < 2 * REACH) & is_past, f"the order of {name!r}")
            has_stepped = columns["last"] > NO_TIME
            require((due > NO_TIME) & ((due == NEVER) | has_stepped), f"the time of {name!r}")

    def check_waiting(self, keys: Ints, ts: Ints) -> None:
        """Check the buffered records' keys in this scope, given as indexes or -1."""
        require((keys >= -1) & (keys < len(self.keys)), "a buffered record's key")
        lasts = np.append(self.columns["last"], NO_TIME)
        require(not self._is_timed or np.all(ts >= lasts[keys]), "a buffered record's time")
        idle = self.columns["last"] == NO_TIME
        idle[keys[keys >= 0]] = False
        require(~idle, "a key with no state")


class SnapshotContent:
    """One snapshot's checked content, as Python values and arrays."""

    def __init__(self, content: dict[str, Any], machine: Machine, schemas: list[Schema]) -> None:
        self.flushed: bool = _typed(content.get("flushed"), bool, "its flushed flag")
        self.shared_clock: bool = _typed(content.get("shared_clock"), bool, "its kind of watermark")
        self.counters: dict[str, int] = _typed(content.get("counters"), dict, "its counters")
        self._check_counters()
        try:
            self._read_objects(content, machine, schemas)
        except SnapshotError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise SnapshotError(f"The snapshot is damaged: {error}") from None
        inputs = [f"input {n}" for n in range(machine.core.input_count)]
        self.waiting = _arrays(content, "waiting", ["key", "time", "position", *inputs])
        self._check_waiting(machine)

    def _check_counters(self) -> None:
        counters = self.counters
        counters.setdefault("side_records", 0)
        require(set(counters) == {*COUNTERS, "side_records"}, "its counters")
        for name, value in counters.items():
            is_time = name in ("clock", "latest", "ahead")
            low, high = (NO_TIME, times.LATEST) if is_time else (0, _MOST)
            require(type(value) is int and low <= value <= high, f"its counter {name!r}")
        require(max(counters["clock"], counters["ahead"]) <= counters["latest"], "its watermark")
        require(
            counters["late"] + counters["unowned"]
            <= counters["records"] + counters["side_records"],
            "its count of records",
        )

    def _read_objects(
        self, content: dict[str, Any], machine: Machine, schemas: list[Schema]
    ) -> None:
        def entry(name: str) -> Any:
            return _typed(content.get(name), bytes, f"its {name}")

        self.cursor, sample = codec.unpack(entry("cursor")), codec.unpack(entry("time_sample"))
        if times.plain_time(sample) is not None:
            machine.time_sample[0] = sample
        self.labels = list(codec.unpack_keys(entry("labels")))
        scopes = _typed(content.get("scopes", []), list, "its scopes")
        require(len(scopes) == len(machine.scopes), "its scopes")
        self.scopes = [
            ScopeContent(
                _typed(part, dict, "a scope"), keyspace.plan, schema, self.counters, self.labels
            )
            for part, keyspace, schema in zip(
                [*scopes, content], machine.keyspaces, schemas, strict=True
            )
        ]
        """The state of each scope. The last is that of the graph's own key."""
        self.keys = self.scopes[-1].keys
        self.records = self._read_records(entry("records"))
        self.kept = self._read_records(entry("kept")) if "kept" in content else []
        require([0 <= at < self.counters["records"] for _, at, _ in self.kept], "a kept column")
        self.lookahead = codec.unpack(entry("lookahead")) if "lookahead" in content else []
        for source, is_tick, fields in self.lookahead:
            is_record = is_tick or type(fields) is dict
            require(is_record, "a source's next record")
            machine.plan.number_of(source)
        rejections = codec.unpack(entry("rejections")) if "rejections" in content else []
        self.rejections = [
            Rejection(TfloError(text, position=position, key=key), key, ts, position, fields)
            for text, key, ts, position, fields in rejections
        ]
        self.receipts = dict(codec.unpack(entry("receipts"))) if "receipts" in content else {}
        self._read_rows(codec.unpack(entry("rows"), classes_of(machine)), machine)

    def _read_records(self, data: bytes) -> list[tuple[int, int, Record]]:
        """Decode a list of records, each with the index of its key and its position."""
        records = []
        for key, position, fields in _typed(codec.unpack(data), list, "its records"):
            require(type(key) is type(position) is int and 0 <= key < len(self.keys), "a record")
            records.append((key, position, Record(_typed(fields, dict, "a record"))))
        return records

    def _read_rows(self, rows: object, machine: Machine) -> None:
        plan = machine.plan
        self.rows = []
        for key, ts, values in _typed(rows, list, "its rows"):
            require(plain(key, tuples=True) == key and type(values) is list, "a row")
            times.nanoseconds_of(ts, times.scale_of(plan))
            for index, (node, value) in enumerate(zip(plan.outputs, values, strict=True)):
                if node.kind.reader and value is not None:
                    values[index] = node.kind.reader.restored(machine, key, value)
                else:
                    output_words.words_of(machine, node.kind, value)  # It checks the value's type.
            self.rows.append(Row(key, ts, plan.shape.whole(values)))

    def _check_waiting(self, machine: Machine) -> None:
        waiting, counters, plan = self.waiting, self.counters, machine.plan
        keys, ts, positions = waiting["key"], waiting["time"], waiting["position"]
        require({len(column) for column in waiting.values()} == {len(keys)}, "its buffered records")
        is_side, (number, source) = positions < 0, np.divmod(positions - SIDE, 1 << SOURCE_BITS)
        timed = [n for n, side in enumerate(plan.sources, 1) if not side.is_table]
        is_known = (
            (positions >= SIDE) & (number < counters["side_records"]) & np.isin(source, timed)
        )
        require(
            np.where(is_side, is_known, positions < counters["records"]),
            "a buffered record's position",
        )
        require(
            (ts > NO_TIME) & (ts >= counters["clock"]) & (ts <= counters["latest"]),
            "a buffered record's time",
        )
        for n, field in enumerate(plan.inputs):
            _check_values(
                waiting[f"input {n}"], field.kind, self.labels, "a buffered record's label"
            )
        columns = [waiting[f"input {n}"] for n in range(len(plan.inputs), machine.core.input_count)]
        columns.append(np.where(is_side & (keys == KEYLESS), -1, keys))
        for scope, slots in zip(self.scopes, columns, strict=True):
            scope.check_waiting(slots, ts)
