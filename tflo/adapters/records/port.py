"""Sets up the compiled step for Python records, and supplies the Python functions that it calls."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NoReturn

import numpy as np

from tflo.adapters import field_paths, naive_times, output_words, record_errors, text_types, times
from tflo.adapters.look_alikes import check_key, key_field_of, label_checker
from tflo.adapters.plain_numbers import plain_number
from tflo.adapters.record_store import record_store_of
from tflo.adapters.records import peek_step, record_step
from tflo.adapters.records.field_reader import (
    ATTRIBUTES,
    MAPPING,
    FieldReader,
    KeyReader,
    follow_zone,
)
from tflo.adapters.records.record_step import BARE, MANY, QUIET
from tflo.adapters.records.rejections import Rejecter
from tflo.adapters.records.row_writer import OutputWriter, Retyper, RowMaker
from tflo.adapters.records.wiring import PortWiring
from tflo.engine.python_values import is_missing, plain
from tflo.engine.state import FLUSHED, FOREIGN, NEVER, PEEKING, Core
from tflo.engine.values import REASONS
from tflo.errors import FieldError, FutureTimeError, GraphStateError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.native.arrays import address
from tflo.plan.fields import Field
from tflo.plan.inputs import Input
from tflo.plan.node import LABEL, SPAN, TIME, Kind
from tflo.rows import END, Record, Row, Tick

Sink = Callable[[Any], object]
_FEW_LABELS = 1024
_LEFT_OUT = object()
_DURATIONS = timedelta | np.timedelta64


class RecordPort(PortWiring):
    """Feeds Python records to a machine, and keeps alive the objects that its `Port` refers to."""

    def __init__(self, machine: Machine, number: int = 0, peeks: bool = False) -> None:
        """`number` is that of a side source, or 0 for the main records."""
        plan = machine.plan
        self._peeks = peeks
        self._kept: list[object] = []
        self._sides: dict[str, RecordPort] = {}
        self._types = text_types.types_of(machine)
        # A peek changes nothing, and rows show no key of a side source or an over.
        self._noted = text_types.TextTypes(machine) if peeks else self._types
        self._unshown = text_types.TextTypes(machine)
        super().__init__(machine, number)
        port = self._port
        port.tick_type, port.end = id(Tick), id(END)
        entry = peek_step.peek if peeks else record_step.feed
        self.feed = functools.partial(entry.compiled(), ctypes.addressof(port))
        """Takes the arguments of `record_step.feed` or, for peeks, of `peek_step.peek`."""
        self._connect_time()
        self._connect_rows()
        port.learn_type = self._method(RecordPort._learn_type)
        port.take_turn = self._method(RecordPort._take_turn)
        port.refuse_order = self._method(RecordPort._refuse_order)
        self.horizon = ctypes.c_int64(NEVER)
        """A record or tick with a later time than this raises `FutureTimeError`."""
        port.horizon = ctypes.addressof(self.horizon)
        port.check_future = self._method(RecordPort._check_future)
        port.collect = self._method(RecordPort._collect)
        is_guarded = plan.can_raise and not peeks
        self._rejecter = Rejecter(machine, port.maker, not number) if is_guarded else None
        port.guard = ctypes.addressof(self._rejecter.guard) if self._rejecter else 0
        port.raise_rejection = self._method(RecordPort._raise_rejection)
        port.owns = self._keep(plan.options.owns) if plan.options.owns else 0
        port.on_late = self._method(RecordPort._report_late) if plan.options.on_late else 0

    def feeder(
        self,
        sink: Sink,
        *,
        source: str | None = None,
        bare: bool = False,
        many: bool = False,
        quiet: bool = False,
    ) -> Callable[[Any], None]:
        """A function that feeds a record or, with `many`, a list. It must not outlive the port.

        With `source`, the records are that side source's.
        """
        if source is None:
            return functools.partial(self.feed, sink, bare * BARE | many * MANY | quiet * QUIET)
        return functools.partial(self.feed_side, source, sink, bare * BARE | quiet * QUIET, many)

    def feed_side(self, source: str, sink: Sink, mode: int, many: bool, given: Any) -> None:
        """Feed a side source's record or, with `many`, a list of them."""
        port = self._sides.get(source) or self._open_side(source)
        for record in given if many else (given,):
            if type(record) is Tick or record is END:
                self.feed(sink, mode, record)
                continue
            try:
                port.feed(sink, mode, record)
            except Exception as error:
                port.move_blame(error)
                raise

    def address_for(self, source: str | None) -> int:
        """The address of the `Port` of a side source or, for None, of this one."""
        port = self if source is None else self._sides.get(source) or self._open_side(source)
        return ctypes.addressof(port._port)

    def _open_side(self, source: str) -> "RecordPort":
        number = self._machine.plan.number_of(source)
        side = RecordPort(self._machine, number)
        side._port.horizon = self._port.horizon
        return self._sides.setdefault(source, side)

    def move_blame(self, error: Exception) -> None:
        """Reword an error about the side record or peek in hand, which has no position."""
        source = self._rules.source
        if self._peeks or getattr(error, "position", None) == self._machine.core.records:
            record_errors.move_blame(error, f"the {source or 'peek'}", source, is_row=False)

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

    def _reader(self, field: Field, convert: Callable[[object], object]) -> FieldReader:
        reader = FieldReader(make_plain=self._method(RecordPort._convert, field, convert))
        read: Callable[[Any], Any]
        if isinstance(field.source, str):
            # In a peek, compiled code would take a nested field for one that is left out.
            reader.name = 0 if self._peeks and "." in field.source else self._keep(field.source)
            read = functools.partial(RecordPort._look_again, weakref.proxy(self), field.source)
        else:
            read = _guarded(field, field.source, self._machine.core, self._port.maker)
        if self._peeks:
            reader.left_out, read = id(_LEFT_OUT), functools.partial(_read_if_there, field, read)
        reader.function = self._keep(read)
        return reader

    def _code_reader(
        self, field: Field, convert: Callable[[object], object], index: int, is_shown: bool
    ) -> FieldReader:
        """The reader of a key or label, whose word in `text_types` has an index."""
        types = self._noted if is_shown else self._unshown
        reader = self._reader(field, functools.partial(_plain_and_noted, convert, types, index))
        reader.text_type = address(types.words[index:])
        return reader

    def _retyper(self, types: text_types.TextTypes, index: int) -> Retyper:
        word = types.words[index:]
        function = self._keep(lambda value: text_types.typed(value, int(word[0])))
        return Retyper(word=address(word), function=function)

    def _input_reader(self, index: int, source: Input) -> FieldReader:
        if source.kind is not LABEL:
            return self._reader(source.field, functools.partial(plain_number, rounds=source.rounds))
        reader = self._code_reader(source.field, plain, index, is_shown=True)
        checker = label_checker(self._machine)
        check = functools.partial(checker.check, source)
        reader.check_label = self._method(RecordPort._convert, source.field, check)
        reader.is_label, reader.doubtful = True, address(checker.doubtful[index:])
        return reader

    def _key_reader(self, keyspace: Keyspace) -> KeyReader:
        scope, core = keyspace.plan, keyspace.core
        convert = _plain_parts if scope.key_is_list else functools.partial(plain, tuples=True)
        is_shown = keyspace is self._machine and not self._rules.number
        whole = self._code_reader(key_field_of(scope), convert, text_types.KEY, is_shown)
        key = KeyReader(core=ctypes.addressof(core), whole=whole)
        if scope.key_is_list:
            parts = [self._reader(field, plain) for field in scope.key_fields]
            key.parts, key.part_count = (
                ctypes.addressof(self._array(FieldReader, parts)),
                len(parts),
            )
        check = functools.partial(check_key, core.keys, self._machine.peers_of(scope))
        key.check = self._method(RecordPort._check_key, key_field_of(scope), check)
        return key

    def _connect_time(self) -> None:
        port, timestamp = self._port, self._rules.timestamp
        port.tick.function = self._keep(functools.partial(_time_of_tick, self._machine.time_sample))
        time = port.time
        follow_zone(time, self._rules.local_times)
        time.is_naive, time.naive_flag = id(times.is_naive), id(naive_times.flag_of(self._machine))
        if timestamp:
            time.reader = self._reader(timestamp.field, self._rules.local_times.plain)
            time.scale, time.limit = self._rules.scale, times.limit_of(self._rules.scale)
            time.datetime, time.tzinfo = id(datetime), self._keep("tzinfo")
            time.epoch, time.naive_epoch = id(times.EPOCH), id(times.NAIVE_EPOCH)
            time.refuse_number = self._method(RecordPort._refuse_number, timestamp.field)

    def _connect_rows(self) -> None:
        machine, plan, maker = self._machine, self._machine.plan, self._port.maker
        maker.container = self._keep(plan.shape.container) if plan.shape.container else 0
        maker.blank = self._keep(dict.fromkeys(plan.shape.names))
        maker.is_flat = not plan.shape.container and not plan.outputs[0].kind.fields
        maker.decoded = self._keep([]) if any(node.kind.reader for node in plan.outputs) else 0
        maker.key_type = self._retyper(self._noted, text_types.KEY)
        maker.row_type, maker.reasons = id(Row), id(REASONS)
        maker.time_sample, maker.scale = id(machine.time_sample), times.scale_of(plan)
        maker.styled = self._method(RecordPort._styled) if plan.timestamp else 0

    def _output_writer(self, index: int) -> OutputWriter:
        writer = super()._output_writer(index)
        if (word := self._types.index_of(self._machine.plan.defined_outputs[index])) is not None:
            items = (
                (OutputWriter * writer.count).from_address(writer.fields) if writer.fields else ()
            )
            for each in (writer, *items):
                each.label_type = self._retyper(self._types, word)
        return writer

    def _writer(self, kind: Kind, name: object = None) -> OutputWriter:
        writer = OutputWriter(name=self._keep(name), is_label=kind is LABEL, is_int=kind.is_int)
        writer.choices = self._keep(kind.choices) if kind.choices else 0
        writer.is_time = kind is TIME and self._machine.plan.timestamp is not None
        writer.convert = self._method(RecordPort._span) if kind is SPAN else 0
        if kind.reader:
            writer.decode = self._keep(kind.reader.decoder(self._machine))
        elif kind.fields:
            fields = self._array(OutputWriter, [self._writer(part) for _, part in kind.fields])
            writer.fields, writer.count = ctypes.addressof(fields), len(fields)
            writer.is_list = kind.item is not None
            writer.container = self._keep(kind.container) if kind.container else 0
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
        if type(sample) is datetime and (sample.tzinfo or not self._rules.local_times.zone):
            return times.moment(ns, sample)
        return output_words.style_of(self._machine)(ns)

    def _learn_type(self, record: object) -> None:
        self._record_type = type(record)
        self._port.record_type = id(self._record_type)
        self._port.access = MAPPING if record_errors.has_items(record) else ATTRIBUTES

    def _look_again(self, name: str, record: Any) -> object:
        if "." in name and (value := field_paths.find(record, name)) is not field_paths.NOT_FOUND:
            return value
        try:
            return record[name] if record_errors.has_items(record) else getattr(record, name)
        except (LookupError, AttributeError, ValueError) as error:
            if hasattr(type(record), name) and not record_errors.has_items(record):
                raise  # The error came from inside a property.
            if self._peeks and record_errors.is_record(record):
                return _LEFT_OUT  # The error would take far longer to word than the peek takes.
            missing = record_errors.not_in_record(name, self._machine.core.records, record)
            raise self._with_key(missing) from error

    def _convert(self, field: Field, convert: Callable[[object], object], value: object) -> object:
        try:
            return convert(value)
        except (TypeError, ValueError) as reason:
            raise self._bad_value(field, value, reason) from None

    def _check_key(self, field: Field, check: Callable[[object], object], key: object) -> None:
        try:
            self._convert(field, check, key)
        except FieldError as error:
            record_errors.locate(error, key=key)
            raise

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

    def _take_turn(self, record: object) -> int:
        return self._machine.take(FLUSHED, use=PEEKING) if self._peeks else self._machine.take()

    def _raise_rejection(self, record: object) -> None:
        self._machine.raise_rejection()

    def _check_future(self, record: object) -> None:
        port, timestamp = self._port, self._rules.timestamp
        ts, key = _object_at(port.maker.ts), _object_at(port.maker.key)
        if port.time.scale == times.ORDER_ONLY and not isinstance(times.plain_time(ts), tuple):
            return
        error = FutureTimeError(f"The time {ts} is in the future.", key=key)
        error.ts, error.nanoseconds = ts, port.time.value
        name = timestamp and timestamp.field.source
        raise record_errors.locate(error, field=name if isinstance(name, str) else None)

    def _refuse_order(self, record: object) -> NoReturn:
        port, machine = self._port, self._machine
        key, ts = _object_at(port.maker.key), _object_at(port.maker.ts)
        ns, position = port.time.value, machine.core.records
        if self._peeks and port.key.slot == FOREIGN:
            raise record_errors.foreign_lookup(key, position)
        raise record_errors.out_of_order(machine, key, ts, ns, position, self._peeks)


def _read_if_there(field: Field, read: Callable[[Any], Any], record: Any) -> object:
    """A field's value in a peek, which may leave it out."""
    if field.reads and not set(field.reads) <= set(record_errors.fields_of(record)):
        return _LEFT_OUT
    try:
        return read(record)
    except FieldError as error:
        if error.is_missing:
            return _LEFT_OUT
        raise


def _plain_and_noted(
    convert: Callable[[object], object], types: text_types.TextTypes, index: int, value: object
) -> object:
    made = convert(value)
    if made is not None and not (isinstance(made, tuple) and None in made):
        types.note(index, text_types.word_of(value))
    return made


def _time_of_tick(samples: list[Any], tick: Tick) -> object:
    if isinstance(tick.ts, _DURATIONS) and not isinstance(samples[0], _DURATIONS | None):
        raise TypeError(
            f"The watermark cannot be moved to {tick.ts!r}, since the graph's times are not "
            "durations. Give the time to move it to."
        )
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
