"""Reads the content of a snapshot, and checks all that can be checked before it reaches memory."""

from collections.abc import Collection
from typing import Any

import numpy as np

from tflo.adapters import output_words, times
from tflo.engine.python_values import plain
from tflo.engine.state import NEVER, NO_TIME
from tflo.engine.timers import REACH
from tflo.engine.values import is_value
from tflo.errors import SnapshotError, TfloError
from tflo.execution.machine import Machine
from tflo.execution.state_schema import COUNTERS, Schema, classes_of
from tflo.native.arrays import Ints
from tflo.plan.node import LABEL, Kind
from tflo.rows import Record, Rejection, Row
from tflo.serialization import codec

_MOST = 2**56  # for a count, so that sums of them cannot overflow


def require(condition: object, what: str) -> None:
    """Refuse the snapshot unless something holds of `what`, for each element if it is an array."""
    if not np.all(condition):  # type: ignore[call-overload]
        raise SnapshotError(f"The snapshot is damaged: {what} cannot be right.")


def _typed(value: Any, kind: type, what: str) -> Any:
    require(type(value) is kind, what)
    return value


def _arrays(
    content: Any, what: str, needed: Collection[str], optional: Collection[str] = (), count: int = 0
) -> dict[str, Ints]:
    """A map of words. If their `count` is known, they may be narrower than 8 bytes."""
    parts, arrays = _typed(content.get(what), dict, f"its {what}"), {}
    require(set(needed) <= set(parts) <= {*needed, *optional}, f"the names of its {what}")
    for name, data in parts.items():
        _typed(data, bytes, repr(name))
        width = len(data) // count if count else 8
        require(width in (1, 2, 4, 8) and len(data) % width == 0, f"the size of {name!r}")
        arrays[name] = np.frombuffer(data, f"<i{width}").astype(np.int64, copy=False)
    return arrays


class SnapshotContent:
    """One snapshot's content, as values and arrays."""

    def __init__(self, content: dict[str, Any], machine: Machine, schema: Schema) -> None:
        self.flushed: bool = _typed(content.get("flushed"), bool, "whether it is flushed")
        self.shared_clock: bool = _typed(content.get("shared_clock"), bool, "its kind of clock")
        self.counters: dict[str, int] = _typed(content.get("counters"), dict, "its counters")
        self._check_counters()
        try:
            self._read_objects(content, machine)
        except SnapshotError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise SnapshotError(f"The snapshot is damaged: {error}") from None
        bounds = [f"{name}.{end}" for name in schema.queues for end in ("head", "end")]
        self.columns = _arrays(
            content,
            "columns",
            ["last", *schema.scalars, *bounds],
            ["fired", "clock"],
            len(self.keys),
        )
        self.rings = _arrays(content, "rings", schema.queues)
        inputs = [f"input {n}" for n in range(len(machine.plan.inputs))]
        self.waiting = _arrays(content, "waiting", ["key", "time", "position", *inputs])
        self._check_columns(schema)
        self._check_waiting(machine)

    def own_orders(self, schema: Schema) -> list[Ints]:
        """The orders of all timers, which from here on may be changed in place."""
        names = [f"{name}.order" for name in schema.alarms]
        lists = [name for name in schema.queues if name.endswith(".timers.pending")]
        self.columns |= {name: self.columns[name].copy() for name in names}
        self.rings |= {name: self.rings[name].copy() for name in lists}
        return [self.columns[name] for name in names] + [self.rings[name][2::4] for name in lists]

    def _check_counters(self) -> None:
        counters = self.counters
        require(set(counters) == set(COUNTERS), "its counters")
        for name, value in counters.items():
            low, high = (
                (NO_TIME, times.LATEST) if name in ("clock", "latest", "ahead") else (0, _MOST)
            )
            require(type(value) is int and low <= value <= high, f"its counter {name!r}")
        require(max(counters["clock"], counters["ahead"]) <= counters["latest"], "its clock")
        require(
            counters["late"] + counters["unowned"] <= counters["records"], "its count of records"
        )

    def _read_objects(self, content: dict[str, Any], machine: Machine) -> None:
        plan, names = machine.plan, ("cursor", "time_sample", "labels", "rows")
        cursor, sample, labels, rows = (_typed(content.get(n), bytes, f"its {n}") for n in names)
        self.cursor, self.time_sample = codec.unpack(cursor), codec.unpack(sample)
        if times.plain_time(self.time_sample) is not None:
            machine.time_sample[0] = self.time_sample
        self.labels = list(codec.unpack_keys(labels))
        self.keys: list[Any] | Ints
        if type(content.get("keys")) is bytes:
            self.keys = list(codec.unpack_keys(content["keys"]))
        else:
            self.keys = _arrays(content, "keys", ["ints"])["ints"]
        require(plan.key_fields or list(self.keys[:2]) in ([], [None]), "its keys")
        if plan.key_is_list:
            width = len(plan.key_fields)
            require(all(type(key) is tuple and len(key) == width for key in self.keys), "its keys")
        self.records: list[tuple[int, int, Record]] = []
        saved = codec.unpack(_typed(content.get("records"), bytes, "its records"))
        for key, position, fields in _typed(saved, list, "its records"):
            require(type(key) is type(position) is int and 0 <= key < len(self.keys), "a record")
            self.records.append((key, position, Record(_typed(fields, dict, "a record"))))
        rejections: Any
        receipts: Any
        rejections, receipts = (
            codec.unpack(_typed(content[name], bytes, f"its {name}")) if name in content else []
            for name in ("rejections", "receipts")
        )
        self.rejections = [
            Rejection(TfloError(text, position=position, key=key), key, ts, position, fields)
            for text, key, ts, position, fields in rejections
        ]
        self.receipts = dict(receipts)
        self.rows = []
        for key, ts, values in _typed(codec.unpack(rows, classes_of(machine)), list, "its rows"):
            require(plain(key, tuples=True) == key and type(values) is list, "a row")
            times.nanoseconds_of(ts, times.scale_of(plan))
            for index, (node, value) in enumerate(zip(plan.outputs, values, strict=True)):
                if node.kind.reader and value is not None:
                    values[index] = node.kind.reader.restored(machine, key, value)
                else:
                    output_words.words_of(machine, node.kind, value)
            self.rows.append(Row(key, ts, plan.shape.whole(values)))

    def _check_values(self, words: Ints, kind: Kind, what: str) -> None:
        count = len(self.labels) if kind is LABEL else len(kind.choices)
        values = words.view(np.float64)
        values = values[~np.isnan(values)]
        if count or kind is LABEL:
            require((values >= 0) & (values < count) & (values == np.rint(values)), what)

    def _check_columns(self, schema: Schema) -> None:
        columns, latest = self.columns, self.counters["latest"]
        for name, column in columns.items():
            require(len(column) == len(self.keys), f"the length of {name!r}")
        for name in {"last", "fired", "clock"} & set(columns):
            require(columns[name] <= (0 if latest == NO_TIME else latest), f"a key's time {name!r}")
        for name, scalar in schema.scalars.items():
            if scalar.type is bool:
                require(columns[name] >> 1 == 0, repr(name))
            elif scalar.held:
                require(is_value(columns[name]), repr(name))
                self._check_values(columns[name], scalar.held, repr(name))
        for name, queue in schema.queues.items():
            head, end = columns[f"{name}.head"], columns[f"{name}.end"]
            require((head >= 0) & (head <= end) & (end <= _MOST), f"the bounds of {name!r}")
            entries = (end - head).sum(dtype=np.float64)
            require(entries * queue.width == len(self.rings[name]), f"the size of {name!r}")
            for word in queue.labels:
                self._check_values(
                    self.rings[name][word :: queue.width], LABEL, f"a label of {name!r}"
                )
        for name in schema.alarms:
            due, order = columns[f"{name}.due"], columns[f"{name}.order"]
            require(
                (order >= 0) & (order < 2 * REACH) & (order % REACH <= self.counters["steps"]),
                f"the order of {name!r}",
            )
            require(
                (due > NO_TIME) & ((due == NEVER) | (columns["last"] > NO_TIME)),
                f"the time of {name!r}",
            )

    def _check_waiting(self, machine: Machine) -> None:
        waiting, counters = self.waiting, self.counters
        keys, ts, positions = waiting["key"], waiting["time"], waiting["position"]
        require({len(column) for column in waiting.values()} == {len(keys)}, "its buffered records")
        require((keys >= -1) & (keys < len(self.keys)), "a buffered record's key")
        require((ts > NO_TIME) & (ts <= counters["latest"]), "a buffered record's time")
        require(
            ts >= np.maximum(np.append(self.columns["last"], NO_TIME)[keys], counters["clock"]),
            "a buffered record's time",
        )
        require(
            (positions >= 0) & (positions < counters["records"]), "a buffered record's position"
        )
        for n, source in enumerate(machine.plan.inputs):
            self._check_values(waiting[f"input {n}"], source.kind, "a buffered record's label")
        idle = self.columns["last"] == NO_TIME
        idle[keys[keys >= 0]] = False
        require(~idle, "a key with no state")
