"""Turns the chains that the matcher writes into matches and frame columns."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflo.adapters.record_store import QUICK_POSITIONS, RecordStore, record_store_of
from tflo.adapters.times import TimeStyle, scale_of
from tflo.engine.python_values import new_object
from tflo.engine.state import NO_TIME, SLOT_BITS, Core, Worker
from tflo.execution.machine import Machine
from tflo.native import cpython as py
from tflo.native.arrays import Ints, address
from tflo.native.jit import entry, native, parallel_entry
from tflo.native.memory import copy, ints, view
from tflo.native.structs import WORD
from tflo.native.vector import reserve
from tflo.plan.node import TIME
from tflo.rows import Record
from tflo_cep.matches import Match, chain_of
from tflo_cep.steps import Step


@native
def _new_parts(core: Core, words: int, kept: int) -> int:
    """A list of a chain's slot, key, links, and records: None for any that is not kept."""
    slot, count = ints(words)[0], ints(words)[1]
    parts, chain, records = py.new_list(4), py.new_list(3 * count), py.new_list(count)
    if not (parts and chain and records):
        raise MemoryError("tflo is out of memory")
    for index in range(3 * count):
        py.set_list_item(chain, index, py.new_int(ints(words)[2 + index]))
    for index in range(count):
        position = ints(words)[2 + 3 * index]
        handle = py.new_int(position << SLOT_BITS | slot) if 0 <= position < QUICK_POSITIONS else 0
        record = py.dict_item(kept, handle) if handle else 0
        py.set_list_item(records, index, py.hold(record or py.NONE()))
        py.drop(handle)
    py.set_list_item(parts, 0, py.new_int(slot))
    py.set_list_item(parts, 1, new_object(core.keys, slot if core.keyed else -1))
    py.set_list_item(parts, 2, chain)
    py.set_list_item(parts, 3, records)
    if py.error_is_set():
        py.drop(parts)
        return 0
    return int(parts)


@entry
def _parts(core: Core, kept: object, place: int) -> object:
    """`place` is the address of the words that name a worker and an offset there."""
    words = view(Worker, ints(place)[0]).extras.data + WORD * ints(place)[1]
    return py.result(_new_parts(core, words, py.reference(kept)))


@parallel_entry
def _flatten(workers: int, offsets: int, count: int, out: int) -> int:
    """Count some chains' links. If there is an `out`, write the row, slot, position and step."""
    total = 0
    for row in range(count):
        if ints(workers)[row] != NO_TIME:
            words = ints(view(Worker, ints(workers)[row]).extras.data + WORD * ints(offsets)[row])
            for link in range(words[1] if out else 0):
                at = ints(out + 4 * WORD * (total + link))
                at[0], at[1], at[2], at[3] = row, words[0], words[2 + 3 * link], words[3 + 3 * link]
            total += words[1]
    return total


@entry
def _append(worker: Worker, words: int, count: int) -> int:
    start = worker.extras.count
    worker.extras.count += count
    reserve(worker.extras, WORD * worker.extras.count)
    copy(worker.extras.data + WORD * start, words, WORD * count)
    return start


class MatchDecoder:
    """Reads one pattern's matches. Their words are the start, the end, a worker and an offset."""

    def __init__(
        self, name: str, steps: Sequence[Step], emit: Callable[[Match], Any] | None
    ) -> None:
        self._name, self._emit = name, emit
        self._names = tuple(step.name for step in steps)
        self._positive = [n for n, step in enumerate(steps) if not step.is_negation]

    def matcher(self, machine: Machine) -> Callable[[int], Match]:
        """The function from the address of a worker and an offset to the match of that chain.

        Its records are kept, or in hand. It is valid while the machine lives.
        """
        store, name, names, sample = (
            record_store_of(machine),
            self._name,
            self._names,
            machine.time_sample,
        )
        parts = functools.partial(_parts.compiled(), ctypes.addressof(machine.core), store.records)
        timestamp, scale = machine.plan.timestamp, scale_of(machine.plan)

        def missing(slot: int, position: int, ns: int) -> Record:
            if position >= 0:
                return store.get(slot, position)
            return Record({timestamp.title: TimeStyle(sample[0], scale)(ns)} if timestamp else {})

        def match(place: int) -> Match:
            slot, key, chain, records = parts(place)
            for index, record in enumerate(records):
                if record is None:
                    records[index] = missing(slot, chain[3 * index], chain[3 * index + 2])
            return Match(
                name, key, names, chain, records, (sample[0], scale) if timestamp else None
            )

        return match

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
        """The value of a row that may stay pending."""
        if self._emit is None:
            return match
        value = self._emitted(match)
        store.remember(self, value, match)
        return value

    def _origin(self, machine: Machine, value: Any) -> Match:
        match: Match = value if self._emit is None else record_store_of(machine).origin(self, value)
        return match

    def decoder(self, machine: Machine) -> Callable[[int], Any]:
        """Gives the match, or what `emit` makes of it."""
        match, store, offset = self.matcher(machine), record_store_of(machine), 3 * WORD
        if self._emit is None:
            return lambda event: match(event + offset)
        return lambda event: self._remembered(store, match(event + offset))

    def words_of(self, machine: Machine, value: Any) -> list[int]:
        """Write the chain of a pending row's match again. Its negative slot leads to the value."""
        store, worker = record_store_of(machine), machine.core.worker
        chain = chain_of(self._origin(machine, value))
        store.pending_values.append(value)
        words = np.array([-len(store.pending_values), len(chain) // 3, *chain], np.int64)
        return [
            chain[2],
            chain[-1],
            worker.__index__(),
            _append(worker, address(words), len(words)),
        ]

    def saved(self, machine: Machine, value: Any) -> Any:
        """A pending match's chain and records."""
        match = self._origin(machine, value)
        return [chain_of(match), [vars(record) for record in match.all()]]

    def restored(self, machine: Machine, key: object, saved: Any) -> Any:
        """A pending row's value, from its match."""
        chain, records = saved
        fits = chain and len(chain) == 3 * len(records) and set(chain[1::3]) <= set(self._positive)
        if not fits or any(type(word) is not int or abs(word) >> 63 for word in chain):
            raise ValueError("a match has the wrong shape")
        times = (machine.time_sample[0], scale_of(machine.plan)) if machine.plan.timestamp else None
        match = Match(self._name, key, self._names, chain, list(map(Record, records)), times)
        return self._remembered(record_store_of(machine), match)

    def titles(self, name: str, prefix: str) -> list[str]:
        """One column with `emit`. Otherwise the bounds, and a column for each positive step."""
        parts = ["start", "end", *(self._names[n] for n in self._positive)]
        return [name] if self._emit else [prefix + part for part in parts]

    def columns(self, result: Any, words: list[Ints], rows: Ints | None) -> list[Any]:
        """The columns that `titles` names."""
        starts, ends, workers, offsets = words
        place = address(workers), address(offsets), len(workers)
        links = np.empty((_flatten(*place, 0), 4), np.int64)
        _flatten(*place, address(links))
        if self._emit:
            return [self._emitted_column(result, workers, offsets, links, rows)]
        gaps = len(result.machine.plan.outputs) > 1
        if not result.machine.plan.timestamp:
            starts = ends = np.full(len(workers), NO_TIME)
        made = [result.column(None, TIME, bound, rows, gaps) for bound in (starts, ends)]
        present = result.spread(workers != NO_TIME, rows, False)
        for step in self._positive:
            taken = np.flatnonzero(links[:, 3] == step)
            counts = result.spread(np.bincount(links[taken, 0], minlength=len(workers)), rows, 0)
            made.append(result.table.lists(np.append(0, counts.cumsum()), links[taken, 2], present))
        return made

    def _emitted_column(
        self, result: Any, workers: Ints, offsets: Ints, links: Ints, rows: Ints | None
    ) -> Any:
        from tflo.adapters.frames.tables import Choice

        machine, store = result.machine, record_store_of(result.machine)
        store.keep_rows(links[:, 1], links[:, 2])
        present = workers != NO_TIME
        places, match = np.stack([workers, offsets], axis=1), self.matcher(machine)
        slots = links[np.flatnonzero(np.diff(links[:, 0], prepend=-1)), 1].tolist()
        values = [
            self._emitted(match(address(places) + 2 * WORD * row))
            if slot >= 0
            else store.pending_values[~slot]
            for row, slot in zip(np.flatnonzero(present).tolist(), slots, strict=True)
        ]
        codes = result.spread(np.where(present, present.cumsum() - 1, -1), rows, -1)
        return result.table.choices(Choice(values, codes))
