"""Turns the chains that the matcher writes into `Match` objects and frame columns."""

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tflo.absent import Absent
from tflo.adapters import output_words
from tflo.adapters.frames.tables import Choice
from tflo.adapters.record_errors import locate
from tflo.adapters.record_store import RecordStore, record_store_of
from tflo.adapters.times import TimeStyle, scale_of, zone_of
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import object_of
from tflo.engine.state import NO_TIME, Core, Worker
from tflo.engine.values import REASONS, reasons_of
from tflo.engine.watermarks import BEFORE
from tflo.execution.machine import Machine
from tflo.native import cpython as py
from tflo.native.arrays import Ints, address
from tflo.native.jit import entry, parallel_entry
from tflo.native.memory import copy, ints
from tflo.native.structs import WORD
from tflo.native.vector import reserve
from tflo.plan.node import LABEL, TIME, Kind
from tflo.rows import SKIPPED, Record, Rejection
from tflo_cep.match_columns import by_step
from tflo_cep.matcher.chains import chain_at, measures_of
from tflo_cep.matcher.match_objects import ATTRIBUTES, MatchMaker, new_match
from tflo_cep.matcher.state import taken_by
from tflo_cep.matches import Match, chain_of
from tflo_cep.steps import Definition


@entry
def _match_at(maker: MatchMaker, place: int) -> object:
    """The match of the chain whose worker and offset are the two words at `place`."""
    return py.result(new_match(maker, chain_at(ints(place)[0], ints(place)[1])))


@parallel_entry
def _flatten(workers: int, offsets: int, count: int, out: int) -> int:
    """Count the records of some chains. With `out`, write each one's row, slot, position, step."""
    total = 0
    for row in range(count):
        if ints(workers)[row] != NO_TIME:  # The row has a match.
            chain = chain_at(ints(workers)[row], ints(offsets)[row])
            for index in range(chain.length if out else 0):
                at, taken = ints(out + 4 * WORD * (total + index)), taken_by(chain)[index]
                at[0], at[1], at[2], at[3] = row, chain.slot, taken.position, taken.step
            total += chain.length
    return total


@entry
def _measures_at(place: int) -> int:
    return measures_of(chain_at(ints(place)[0], ints(place)[1]))


def _value_of(labels: Dictionary, kind: Kind, value: float) -> Any:
    """A measure as a row has it."""
    if value != value:
        return REASONS[int(reasons_of(np.array(value)))]
    if kind is LABEL:
        return object_of(labels, int(value))
    return kind.choices[int(value)] if kind.choices else value


@entry
def _append(worker: Worker, words: int, count: int) -> int:
    start = worker.extras.count
    worker.extras.count += count
    reserve(worker.extras, WORD * worker.extras.count)
    copy(worker.extras.data + WORD * start, words, WORD * count)
    return start


@entry
def is_only_released(core: Core, place: int) -> bool:
    """Whether the match at `place` comes out in the step of a record that is no part of it."""
    item, side = divmod(core.worker.place, 3)
    if item < 0 or side == BEFORE:
        return False
    position = ints(core.batch.positions)[item] if core.buffers else core.records
    chain = chain_at(ints(place)[0], ints(place)[1])
    return bool(taken_by(chain)[chain.length - 1].position != position)


class MatchDecoder:
    """Converts one pattern's matches for rows, frames and snapshots. It is their `Kind.reader`.

    In an event, a match is four words: its start, its end, and the worker and offset of its
    `Chain`.
    """

    def __init__(self, pattern: Definition) -> None:
        self._name, self._emit = pattern.name, pattern.emitter
        self._names = tuple(step.name for step in pattern.steps)
        self._positive = [n for n, step in enumerate(pattern.steps) if not step.is_negation]
        self._measures = {name: measure.node for name, measure in pattern.measured}

    def maker(self, machine: Machine) -> MatchMaker:
        """What compiled code needs to make matches whose records are stored or in the batch."""
        if self in machine.companions:
            return machine.companions[self][0]  # type: ignore[no-any-return]
        store, sample, plan = record_store_of(machine), machine.time_sample, machine.plan
        timestamp, clock = plan.timestamp, (scale_of(plan), zone_of(plan))

        def missing(slot: int, position: int, ns: int) -> Record:
            if position >= 0:
                return store.get(slot, position)
            return Record({timestamp.title: TimeStyle(sample[0], *clock)(ns)} if timestamp else {})

        pattern = self._name, self._names, clock if timestamp else None
        objects = Match, ATTRIBUTES, pattern, sample, store.records, missing
        maker = MatchMaker(ctypes.addressof(machine.core), *map(id, objects))
        machine.companions[self] = maker, objects
        return maker

    def _match_function(self, machine: Machine) -> Callable[[int], Match]:
        """A function that makes a whole match, given the address of its worker and offset."""
        match = functools.partial(_match_at.compiled(), ctypes.addressof(self.maker(machine)))
        kinds, labels = {title: n.kind for title, n in self._measures.items()}, machine.core.labels
        values_at = (ctypes.c_double * len(kinds)).from_address

        def measured(place: int) -> Match:
            made: Match = match(place)
            pairs = zip(kinds.items(), values_at(_measures_at(place)), strict=True)
            made.measures.update({name: _value_of(labels, kind, x) for (name, kind), x in pairs})
            return made

        return measured if kinds else match

    def _emitted(self, match: Match) -> Any:
        assert self._emit is not None
        try:
            return self._emit(match)
        except Exception as error:
            error.add_note(
                f"Raised by the emit function of the pattern {self._name!r}, on {match!r}."
            )
            raise

    def _remembered(self, store: RecordStore, match: Match) -> Any:
        """The value of a match's row. The store notes its match, in case a snapshot needs it."""
        if self._emit is None:
            return match
        value = self._emitted(match)
        store.remember(self, value, match)
        return value

    def _match_behind(self, machine: Machine, value: Any) -> Match:
        match: Match = value if self._emit is None else record_store_of(machine).origin(self, value)
        return match

    def decoder(self, machine: Machine) -> Callable[[int], Any]:
        """A function from an event's address to its match, or to what `emit` makes of that."""
        match, store = self._match_function(machine), record_store_of(machine)
        offset = 3 * WORD  # past the event's float, its start and its end
        if self._emit is None:
            return lambda event: match(event + offset)
        core, rejections = machine.core, machine.rejections

        def emitted(event: int) -> Any:
            made = match(event + offset)
            try:
                return self._remembered(store, made)
            except Exception as error:
                # If the record that ended the wait were rejected, the next would be too.
                if not is_only_released(core, event + offset):
                    raise
                error.add_note("The match was skipped.")
                locate(error, position=None, key=made.key)
                rejections.append(Rejection(error, made.key, made.end, None, None))
                return SKIPPED

        return emitted

    def words_of(self, machine: Machine, value: Any) -> list[int]:
        """Write an undelivered match's chain again. Its slot is ~n for the n-th pending value."""
        store, worker = record_store_of(machine), machine.core.worker
        match = self._match_behind(machine, value)
        chain, measures = chain_of(match), self._words_of_measures(machine, match)
        store.pending_values.append(value)
        words = np.array([-len(store.pending_values), len(chain) // 3, *chain, *measures], np.int64)
        offset = _append(worker, address(words), len(words))
        return [chain[2], chain[-1], ctypes.addressof(worker), offset]

    def _words_of_measures(self, machine: Machine, match: Match) -> list[int]:
        pairs = zip(self._measures.values(), match.measures.values(), strict=True)
        return [output_words.words_of(machine, node.kind, value)[0] for node, value in pairs]

    def saved(self, machine: Machine, value: Any) -> Any:
        """The chain and records of an undelivered match, for a snapshot."""
        match = self._match_behind(machine, value)
        measures = (
            value.name if isinstance(value, enum.Enum) and type(value) is not Absent else value
            for value in match.measures.values()
        )
        return [chain_of(match), [vars(record) for record in match.all()], *measures]

    def restored(self, machine: Machine, key: object, saved: Any) -> Any:
        """The inverse of `saved`. Damaged data raises a TypeError or ValueError."""
        chain, records, *measures = saved
        fits = chain and len(chain) == 3 * len(records) and set(chain[1::3]) <= set(self._positive)
        if not fits or any(type(word) is not int or abs(word) >> 63 for word in chain):
            raise ValueError("a match has the wrong shape")
        plan = machine.plan
        times = (machine.time_sample[0], scale_of(plan), zone_of(plan)) if plan.timestamp else None
        match = Match(self._name, key, self._names, chain, list(map(Record, records)), times)
        for (title, node), value in zip(self._measures.items(), measures, strict=True):
            members = {one.name: one for one in node.kind.choices if isinstance(one, enum.Enum)}
            match.measures[title] = members.get(value, value)
        self._words_of_measures(machine, match)  # It checks the values' types.
        return self._remembered(record_store_of(machine), match)

    def titles(self, name: str, prefix: str) -> list[str]:
        """The column names: one with `emit`, or else the bounds, the steps and the measures."""
        parts = ["start", "end", *(self._names[n] for n in self._positive), *self._measures]
        return [name] if self._emit else [prefix + part for part in parts]

    def columns(self, result: Any, words: list[Ints], rows: Ints | None) -> list[Any]:
        """The columns that `titles` names. The words belong to `rows`, or to all rows if None."""
        starts, ends, workers, offsets = words
        place = address(workers), address(offsets), len(workers)
        if self._emit:
            links = np.empty((_flatten(*place, 0), 4), np.int64)
            _flatten(*place, address(links))
            return [self._emitted_column(result, workers, offsets, links, rows)]
        gaps = len(result.machine.plan.outputs) > 1
        if not result.machine.plan.timestamp:
            starts = ends = np.full(len(workers), NO_TIME)
        made = [result.column(None, TIME, bound, rows, gaps) for bound in (starts, ends)]
        present = result.spread(workers != NO_TIME, rows, False)
        threads = result.machine.plan.options.workers
        lists, measures = by_step(workers, offsets, len(self._names), len(self._measures), threads)
        for ends, positions in map(lists.__getitem__, self._positive):
            spread = (
                ends
                if rows is None
                else np.append(0, result.spread(np.diff(ends), rows, 0).cumsum())
            )
            made.append(result.table.lists(spread, positions, present))
        for node, values in zip(self._measures.values(), measures, strict=True):
            made.append(result.column(node, node.kind, values.view(np.int64), rows, True))
        return made

    def _emitted_column(
        self, result: Any, workers: Ints, offsets: Ints, links: Ints, rows: Ints | None
    ) -> Any:
        machine, store = result.machine, record_store_of(result.machine)
        owners, slots, positions, _ = links.T
        store.keep_rows(slots, positions)
        present = workers != NO_TIME
        places, match = np.stack([workers, offsets], axis=1), self._match_function(machine)
        slot_of_each = slots[np.flatnonzero(np.diff(owners, prepend=-1))].tolist()
        values = [
            self._emitted(match(address(places) + 2 * WORD * row))
            if slot >= 0
            else store.pending_values[~slot]
            for row, slot in zip(np.flatnonzero(present).tolist(), slot_of_each, strict=True)
        ]
        codes = result.spread(np.where(present, present.cumsum() - 1, -1), rows, -1)
        return result.table.choices(Choice(values, codes))
