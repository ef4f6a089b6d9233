"""Turns the chains that the matcher writes into matches and frame columns."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflo.adapters import outputs
from tflo.adapters.keeping import keeper_of
from tflo.adapters.rows import Record
from tflo.adapters.times import scale_of
from tflo.engine.core import NO_TIME, Lane
from tflo.engine.machine import Machine
from tflo.engine.node import TIME
from tflo.engine.objects import object_of
from tflo.native.arena import reserve
from tflo.native.arrays import Ints, address
from tflo.native.jit import entry, parallel_entry
from tflo.native.memory import copy, ints, view
from tflo.native.structs import WORD
from tflo_cep.matches import Match, chain_of
from tflo_cep.steps import Step

_Words = ctypes.c_int64 * (1 << 40)


def chain_at(lane: int, offset: int) -> tuple[int, list[int]]:
    """The slot and the links of a chain that a lane has written."""
    words = _Words.from_address(Lane.from_address(lane).extras.data + WORD * offset)
    return words[0], words[2 : 2 + 3 * words[1]]


@parallel_entry
def _flatten(lanes: int, offsets: int, count: int, out: int) -> int:
    """Count some chains' links. If there is an `out`, write the row, slot, position and step."""
    total = 0
    for row in range(count):
        if ints(lanes)[row] != NO_TIME:
            words = ints(view(Lane, ints(lanes)[row]).extras.data + WORD * ints(offsets)[row])
            for link in range(words[1] if out else 0):
                at = ints(out + 4 * WORD * (total + link))
                at[0], at[1], at[2], at[3] = row, words[0], words[2 + 3 * link], words[3 + 3 * link]
            total += words[1]
    return total


@entry
def _append(lane: Lane, words: int, count: int) -> int:
    start = lane.extras.count
    lane.extras.count += count
    reserve(lane.extras, WORD * lane.extras.count)
    copy(lane.extras.data + WORD * start, words, WORD * count)
    return start


class MatchReader:
    """The `Reader` of one pattern. Its words are the start, the end, a lane and an offset there."""

    def __init__(
        self, name: str, steps: Sequence[Step], emit: Callable[[Match], Any] | None
    ) -> None:
        self._name, self._emit = name, emit
        self._names = tuple(step.name for step in steps)
        self._positive = [n for n, step in enumerate(steps) if not step.is_negation]

    def match(self, machine: Machine, slot: int, chain: list[int]) -> Match:
        """The match of a chain whose records are kept or in hand."""
        get, core = keeper_of(machine).get, machine.core
        records = [
            get(slot, position) if position >= 0 else _moment(machine, ns)
            for position, ns in zip(chain[::3], chain[2::3], strict=True)
        ]
        return self._made(
            machine, object_of(core.keys, slot) if core.keyed else None, chain, records
        )

    def _made(
        self, machine: Machine, key: object, chain: list[int], records: list[Record]
    ) -> Match:
        style = (machine.time_sample[0], scale_of(machine.plan)) if machine.plan.timestamp else None
        return Match(self._name, key, self._names, chain, records, style)

    def _emitted(self, match: Match) -> Any:
        assert self._emit is not None
        try:
            return self._emit(match)
        except Exception as error:
            error.add_note(
                f"Raised by the emit function of the pattern {self._name!r}, on {match!r}."
            )
            raise

    def _remembered(self, machine: Machine, match: Match) -> Any:
        """The value of a row that may stay pending."""
        if self._emit is None:
            return match
        value = self._emitted(match)
        keeper_of(machine).remember(value, match)
        return value

    def _origin(self, machine: Machine, value: Any) -> Match:
        match: Match = value if self._emit is None else keeper_of(machine).origin(value)
        return match

    def value_of(self, machine: Machine, words: Sequence[int]) -> Any:
        """The match, or what `emit` makes of it."""
        return self._remembered(machine, self.match(machine, *chain_at(words[2], words[3])))

    def words_of(self, machine: Machine, value: Any) -> list[int]:
        """Write the chain of a pending row's match again. Its negative slot leads to the value."""
        keeper, lane = keeper_of(machine), machine.core.lane
        chain = chain_of(self._origin(machine, value))
        keeper.pending.append(value)
        words = np.array([-len(keeper.pending), len(chain) // 3, *chain], np.int64)
        return [chain[2], chain[-1], lane.__index__(), _append(lane, address(words), len(words))]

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
        return self._remembered(
            machine, self._made(machine, key, chain, list(map(Record, records)))
        )

    def titles(self, name: str, prefix: str) -> list[str]:
        """One column with `emit`. Otherwise the bounds, and a column for each positive step."""
        parts = ["start", "end", *(self._names[n] for n in self._positive)]
        return [name] if self._emit else [prefix + part for part in parts]

    def columns(self, result: Any, words: list[Ints], rows: Ints | None) -> list[Any]:
        """The columns that `titles` names."""
        starts, ends, lanes, offsets = words
        place = address(lanes), address(offsets), len(lanes)
        links = np.empty((_flatten(*place, 0), 4), np.int64)
        _flatten(*place, address(links))
        if self._emit:
            return [self._emitted_column(result, lanes, offsets, links, rows)]
        gaps = len(result.machine.plan.outputs) > 1
        if not result.machine.plan.timestamp:
            starts = ends = np.full(len(lanes), NO_TIME)
        made = [result.column(None, TIME, bound, rows, gaps) for bound in (starts, ends)]
        present = result.spread(lanes != NO_TIME, rows, False)
        for step in self._positive:
            taken = np.flatnonzero(links[:, 3] == step)
            counts = result.spread(np.bincount(links[taken, 0], minlength=len(lanes)), rows, 0)
            made.append(result.table.lists(np.append(0, counts.cumsum()), links[taken, 2], present))
        return made

    def _emitted_column(
        self, result: Any, lanes: Ints, offsets: Ints, links: Ints, rows: Ints | None
    ) -> Any:
        from tflo.adapters.tables import Choice

        machine, keeper = result.machine, keeper_of(result.machine)
        keeper.keep_rows(links[:, 1], links[:, 2])
        present = lanes != NO_TIME
        chains = map(chain_at, lanes[present].tolist(), offsets[present].tolist())
        values = [
            self._emitted(self.match(machine, slot, chain)) if slot >= 0 else keeper.pending[~slot]
            for slot, chain in chains
        ]
        codes = result.spread(np.where(present, present.cumsum() - 1, -1), rows, -1)
        return result.table.choices(Choice(values, codes))


def _moment(machine: Machine, ns: int) -> Record:
    """The record of a timer's step."""
    timestamp = machine.plan.timestamp
    return Record({timestamp.title: outputs.style_of(machine)(ns)} if timestamp else {})
