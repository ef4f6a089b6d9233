"""Sets up the compiled step for Python records, and supplies the Python functions that it calls."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable
from datetime import datetime
from typing import Any, NoReturn

from tflo.adapters import output_words, record_errors, times
from tflo.adapters.look_alikes import check_key, key_field_of, label_checker
from tflo.adapters.plain_numbers import plain_number
from tflo.adapters.record_store import record_store_of
from tflo.adapters.records import record_step
from tflo.adapters.records.field_reader import ATTRIBUTES, MAPPING, FieldReader
from tflo.adapters.records.record_step import BARE, MANY, QUIET, Port
from tflo.adapters.records.rejections import Rejecter
from tflo.adapters.records.row_writer import OutputWriter, RowMaker
from tflo.engine.python_values import is_missing, plain
from tflo.engine.state import Core
from tflo.engine.values import REASONS
from tflo.errors import FieldError, GraphStateError
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.arrays import address
from tflo.plan.fields import Field
from tflo.plan.inputs import Input
from tflo.plan.node import LABEL, SPAN, TIME, Kind
from tflo.rows import END, Record, Row, Tick

Sink = Callable[[Any], object]
_FEW_LABELS = 1024


class RecordPort:
    """Feeds Python records to a machine, and keeps alive the objects that its `Port` refers to."""

    def __init__(self, machine: Machine) -> None:
        plan = machine.plan
        self._machine = machine
        self._kept: list[object] = []
        self._port = port = owned(Port, self)
        port.core, port.tick_type, port.end = ctypes.addressof(machine.core), id(Tick), id(END)
        self.feed = functools.partial(record_step.feed.compiled(), ctypes.addressof(port))
        """Takes a sink, a mode and the input, as `record_step.feed` does."""
        self._connect_inputs()
        self._connect_outputs()
        port.learn_type = self._method(RecordPort._learn_type)
        port.refuse_use = self._method(RecordPort._refuse_use)
        port.refuse_order = self._method(RecordPort._refuse_order)
        port.collect = self._method(RecordPort._collect)
        self._rejecter = Rejecter(machine, port.maker) if plan.can_raise else None
        port.guard = ctypes.addressof(self._rejecter.guard) if self._rejecter else 0
        port.raise_rejection = self._method(RecordPort._raise_rejection)
        port.owns = self._keep(plan.options.owns) if plan.options.owns else 0
        port.on_late = self._method(RecordPort._report_late) if plan.options.on_late else 0

    def feeder(
        self, sink: Sink, *, bare: bool = False, many: bool = False, quiet: bool = False
    ) -> Callable[[Any], None]:
        """A function that feeds a record or, with `many`, a list. It must not outlive the port."""
        return functools.partial(self.feed, sink, bare * BARE | many * MANY | quiet * QUIET)

    def prepare(self) -> None:
        """Compile the rollback now, so that the first rejected record does not wait for it."""
        if self._rejecter:
            self._rejecter.prepare()

    def tidy(self) -> None:
        """Call this after an error. The step forgets unused labels only when it takes a record."""
        if self._machine.core.labels.fresh.count > _FEW_LABELS:
            with contextlib.suppress(GraphStateError), self._machine.held():
                self._machine.labels.collect()

    def _keep(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def _method(self, method: Callable[..., object], *args: object) -> int:
        # The weak reference avoids a cycle, so a graph's memory is freed as soon as the graph is.
        return self._keep(functools.partial(method, weakref.proxy(self), *args))

    def _array(self, kind: Any, items: list[Any]) -> Any:
        self._kept.append((kind * len(items))(*items))
        return self._kept[-1]

    def _reader(self, field: Field, convert: Callable[[object], object]) -> FieldReader:
        reader = FieldReader(make_plain=self._method(RecordPort._convert, field, convert))
        if isinstance(field.source, str):
            reader.name = self._keep(field.source)
            reader.function = self._method(RecordPort._look_again, field.source)
        else:
            guarded = _guarded(field, field.source, self._machine.core, self._port.maker)
            reader.function = self._keep(guarded)
        return reader

    def _input_reader(self, index: int, source: Input) -> FieldReader:
        if source.kind is not LABEL:
            return self._reader(source.field, functools.partial(plain_number, rounds=source.rounds))
        reader, checker = self._reader(source.field, plain), label_checker(self._machine)
        check = functools.partial(checker.check, source)
        reader.check_label = self._method(RecordPort._convert, source.field, check)
        reader.is_label, reader.doubtful = True, address(checker.doubtful[index:])
        return reader

    def _connect_inputs(self) -> None:
        plan, port = self._machine.plan, self._port
        readers = [self._input_reader(index, source) for index, source in enumerate(plan.inputs)]
        keys = [self._reader(f, functools.partial(plain, tuples=True)) for f in plan.key_fields]
        if keys:
            port.key = keys[0]
        if plan.key_is_list:
            port.key = self._reader(key_field_of(plan), _plain_parts)
            port.key_names = self._keep(tuple(plan.key_titles))
        if keys:
            check = functools.partial(check_key, self._machine.core.keys)
            port.check_key = self._method(RecordPort._convert, key_field_of(plan), check)
        array = self._array(FieldReader, readers + keys)
        port.readers = ctypes.addressof(array)
        values = [ctypes.addressof(reader) + FieldReader.value.offset for reader in array]  # type: ignore[attr-defined]
        port.inputs = ctypes.addressof(self._array(ctypes.c_int64, values))
        port.tick.function = id(_time_of_tick)
        if plan.timestamp:
            time = port.time
            time.reader = self._reader(plan.timestamp.field, times.plain_time)
            time.scale = times.scale_of(plan)
            time.limit = times.limit_of(time.scale)
            time.datetime, time.tzinfo = id(datetime), self._keep("tzinfo")
            time.epoch, time.naive_epoch = id(times.EPOCH), id(times.NAIVE_EPOCH)
            time.refuse_number = self._method(RecordPort._refuse_number, plan.timestamp.field)

    def _connect_outputs(self) -> None:
        machine, plan, maker = self._machine, self._machine.plan, self._port.maker
        writers = []
        for name, node, first in zip(
            plan.shape.names, plan.outputs, machine.layout.first_words, strict=True
        ):
            writer = self._writer(node.kind)
            writer.name, writer.first_word = self._keep(name), first
            writer.is_event = plan.triggers.is_event(node)
            writer.culprit = machine.layout.culprits.get(node, -1)
            writers.append(writer)
        maker.writers, maker.count = (
            ctypes.addressof(self._array(OutputWriter, writers)),
            len(writers),
        )
        maker.container = self._keep(plan.shape.container) if plan.shape.container else 0
        maker.blank = self._keep(dict.fromkeys(plan.shape.names))
        maker.is_flat = not plan.shape.container and not plan.outputs[0].kind.fields
        maker.decoded = self._keep([]) if any(writer.decode for writer in writers) else 0
        maker.row_type, maker.reasons = id(Row), id(REASONS)
        maker.time_sample, maker.scale = id(machine.time_sample), times.scale_of(plan)
        maker.styled = self._method(RecordPort._styled) if plan.timestamp else 0

    def _writer(self, kind: Kind) -> OutputWriter:
        writer = OutputWriter(is_label=kind is LABEL, is_int=kind.is_int)
        writer.choices = self._keep(kind.choices) if kind.choices else 0
        writer.is_time = kind is TIME and self._machine.plan.timestamp is not None
        writer.convert = self._method(RecordPort._span) if kind is SPAN else 0
        if kind.reader:
            writer.decode = self._keep(kind.reader.decoder(self._machine))
        elif kind.fields:
            fields = self._array(OutputWriter, [self._writer(part) for _, part in kind.fields])
            writer.container, writer.count = self._keep(kind.container), len(fields)
            writer.fields = ctypes.addressof(fields)
        return writer

    def _span(self, ns: int) -> object:
        return output_words.style_of(self._machine).span(ns)

    def _collect(self, record: object) -> None:
        self._machine.labels.collect()
        if self._rejecter and self._machine.plan.keeps_records:
            self._rejecter.guard.is_crowded = False
            record_store_of(self._machine).collect()

    def _styled(self, ns: int) -> object:
        sample = self._machine.time_sample[0]
        if type(sample) is datetime:
            return times.moment(ns, sample)
        return output_words.style_of(self._machine)(ns)

    def _learn_type(self, record: object) -> None:
        self._record_type = type(record)
        self._port.record_type = id(self._record_type)
        self._port.access = MAPPING if record_errors.has_items(record) else ATTRIBUTES

    def _look_again(self, name: str, record: Any) -> object:
        try:
            return record[name] if record_errors.has_items(record) else getattr(record, name)
        except (LookupError, AttributeError, ValueError) as error:
            if hasattr(type(record), name) and not record_errors.has_items(record):
                raise  # The error came from inside a property.
            missing = record_errors.not_in_record(name, self._machine.core.records, record)
            raise self._with_key(missing) from error

    def _convert(self, field: Field, convert: Callable[[object], object], value: object) -> object:
        try:
            return convert(value)
        except (TypeError, ValueError) as reason:
            raise self._bad_value(field, value, reason) from None

    def _refuse_number(self, field: Field, value: object) -> NoReturn:
        raise self._bad_value(field, value, times.why_unusable(self._port.time.scale))

    def _bad_value(self, field: Field, value: object, reason: object) -> FieldError:
        position = self._machine.core.records
        return self._with_key(record_errors.bad_value(field, position, value, reason))

    def _with_key(self, error: FieldError) -> FieldError:
        return record_errors.locate(error, key=_object_at(self._port.maker.key))

    def _report_late(self, record: object) -> None:
        on_late = self._machine.plan.options.on_late
        assert on_late is not None
        try:
            on_late(record)
        except Exception as error:
            key = _object_at(self._port.maker.key)
            record_errors.locate(error, position=self._machine.core.records, key=key)
            raise

    def _refuse_use(self, record: object) -> NoReturn:
        raise self._machine.refusal()

    def _raise_rejection(self, record: object) -> None:
        self._machine.raise_rejection()

    def _refuse_order(self, record: object) -> NoReturn:
        port, machine = self._port, self._machine
        key, ts = _object_at(port.maker.key), _object_at(port.maker.ts)
        raise record_errors.out_of_order(machine, key, ts, port.time.value, machine.core.records)


def _time_of_tick(tick: Tick) -> object:
    if is_missing(tick.ts):
        raise ValueError(f"The watermark cannot be moved to {tick.ts!r}, which is not a time.")
    return tick.ts


def _guarded(
    field: Field, function: Callable[[Any], Any], core: Core, maker: RowMaker
) -> Callable[[Any], Any]:
    """Wrap a user's function so that its errors name the record, and it can use attributes."""

    def read(record: Any) -> Any:
        try:
            return function(record)
        except Exception as error:
            if record_errors.wants_attributes(error, record):
                return read(Record(record))
            placed = record_errors.placed(error, field, record, core.records)
            raise record_errors.locate(placed, key=_object_at(maker.key))  # noqa: B904

    return read


def _object_at(address: int) -> object:
    return ctypes.cast(address, ctypes.py_object).value if address else None


def _plain_parts(parts: Any) -> object:
    return tuple(map(plain, parts))
