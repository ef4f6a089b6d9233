"""Loads snapshots into a new machine, so that a failure leaves the running one unchanged."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.adapters.frames import dictionary_encoding, kept_columns
from tflo.adapters.look_alikes import label_checker, look_alike_keys, may_have_look_alikes
from tflo.adapters.lookahead import restored_records
from tflo.adapters.record_store import handles, record_store_of
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import code_of, codes_of
from tflo.engine.state import FLUSHED, FOREIGN, READY, SLOT_BITS, Core
from tflo.engine.timers import REACH
from tflo.errors import FingerprintMismatch, SnapshotError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.state_schema import Schema
from tflo.native.arrays import Ints, address, addresses
from tflo.plan.node import LABEL
from tflo.plan.plan import Plan
from tflo.plan.scope import Scope
from tflo.plan.triggers import Clock
from tflo.rows import Record
from tflo.snapshots import envelope, fingerprints, transfer
from tflo.snapshots.saver import move_entries, move_words
from tflo.snapshots.validation import ScopeContent, SnapshotContent, require


class SnapshotLoader:
    """Checks some snapshots and merges them into a new machine. `cursors` has their cursors."""

    def __init__(self, plan: Plan, lines: list[str], snapshots: Sequence[object]) -> None:
        self.machine = machine = Machine(plan)
        routines = [keyspace.revivals() for keyspace in machine.keyspaces]
        self._schemas = [Schema(keyspace) for keyspace in machine.keyspaces]
        parts = [
            SnapshotContent(_content(data, lines, plan), machine, self._schemas)
            for data in snapshots
        ]
        if len({part.flushed for part in parts}) > 1:
            raise SnapshotError("Some of these snapshots are of flushed graphs, and some are not.")
        self.status = FLUSHED if parts[0].flushed else READY
        self.cursors: list[Any] = [part.cursor for part in parts]
        owns = plan.options.owns or (lambda key: True)
        machine.undelivered += (row for part in parts for row in part.rows if owns(row.key))
        machine.rejections += (one for part in parts for one in part.rejections if owns(one.key))
        if len(parts) == 1:  # The positions of several shards can be equal.
            machine.receipts = parts[0].receipts
        machine.lookahead += restored_records(part.lookahead for part in parts)
        self._labels = [label for part in parts for label in part.labels]
        self._foreign: set[tuple[int, ...]] = set()
        self.records: dict[int, Record] = {}
        self._kept: dict[tuple[int, int], Record] = {}
        self._own: list[Ints] = []
        self._counts = Counter[int]()
        """By the id of its core, how many keys each scope has been given."""
        self._set_counters(parts)
        if len(parts) > 1:
            self._interleave_steps(parts)
        for part in parts:
            self._add_part(part)
        machine.kept = kept_columns.restored_values(self._kept)
        self._buffer_foreign_records()
        for keyspace, routine in zip(machine.keyspaces, routines, strict=True):
            keyspace.core.keys.fresh.count = 0
            transfer.revive(keyspace.core, routine)
        if plan.keeps_records:
            needed = handles(*record_store_of(machine).held())
            require(all(handle in self.records for handle in needed), "its list of records")

    def hand_to(self, machine: Machine) -> None:
        """Replace the state of a machine of the same plan by the loaded state."""
        machine.exchange(self.machine)
        machine.outcome = self.status
        label_checker(machine).restart(self._labels)
        if machine.plan.keeps_records:
            record_store_of(machine).replace(self.records)
            record_store_of(machine).origins = record_store_of(self.machine).origins

    def _set_counters(self, parts: list[SnapshotContent]) -> None:
        core = self.machine.core
        each = {name: [part.counters[name] for part in parts] for name in parts[0].counters}
        core.latest, core.steps = max(each["latest"]), max(each["steps"])
        core.late, core.side_records = sum(each["late"]), max(each["side_records"])
        # Shards may each have read the whole stream, or only their own parts of it.
        core.records = max(*each["records"], sum(each["records"]) - sum(each["unowned"]))
        reshards = len(parts) > 1 or self.machine.plan.options.owns
        core.unowned = max(core.records - core.late, 0) if reshards else each["unowned"][0]
        core.records = max(core.records, core.late - core.side_records)
        watermarks, ahead = [], max(each["ahead"])
        for part in parts:
            watermark = part.counters["clock"]
            if core.clock == Clock.SHARED and not part.shared_clock:
                # A new shared watermark must not pass a record that is still buffered.
                first_buffered = part.waiting["time"][:1].tolist()
                trailing = min([part.counters["latest"] - core.delay, *first_buffered])
                watermark, ahead = max(watermark, trailing), core.latest
            watermarks.append(watermark)
        core.watermark, core.ahead = min(watermarks), core.latest if len(parts) > 1 else ahead

    def _interleave_steps(self, parts: list[SnapshotContent]) -> None:
        """Renumber the steps that set timers, so that timers from different shards never tie."""
        orders = [
            (n, column)
            for n, part in enumerate(parts)
            for column in part.scopes[-1].own_orders(self._schemas[-1])
        ]
        steps = [(column % REACH) * len(parts) + n for n, column in orders]
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *steps]))
        for (_, column), step in zip(orders, steps, strict=True):
            column[:] += np.searchsorted(distinct, step) - column % REACH
        self.machine.core.steps = max(self.machine.core.steps, len(distinct))

    def _add_part(self, part: SnapshotContent) -> None:
        machine = self.machine
        labels = (
            codes_of(machine.core.labels, part.labels, tuples=False) if part.labels else np.empty(0)
        )
        require(labels >= 0, "a label")
        slots = list(
            map(
                functools.partial(self._add_keys, labels),
                machine.keyspaces,
                self._schemas,
                part.scopes,
            )
        )
        if len(part.waiting["key"]) or part.records:
            self._buffer_own_records(part, slots, labels)
            places = slots[-1].tolist()
            self.records |= {
                position << SLOT_BITS | places[key]: record
                for key, position, record in part.records
                if places[key] >= 0
            }
            self._kept |= {
                (places[key], at): kept for key, at, kept in part.kept if places[key] >= 0
            }

    def _owned(self, scope: Scope, keys: list[Any]) -> Any:
        """For each key of a scope, whether the router gives its part of the graph's key to us."""
        plan = self.machine.plan
        places = [scope.key_fields.index(field) for field in plan.key_fields]
        if scope.key_is_list or plan.key_is_list:
            parts = ([key[n] for n in places] if scope.key_is_list else [key] for key in keys)
            keys = [tuple(some) if plan.key_is_list else some[0] for some in parts]
        return np.fromiter(map(plan.options.owns, keys), np.bool_, len(keys))  # type: ignore[arg-type]

    def _add_keys(
        self, labels: Any, keyspace: Keyspace, schema: Schema, part: ScopeContent
    ) -> Ints:
        """Add a scope's keys with their state. Give each one's slot, or -1 if it is not owned."""
        keys, kept = part.keys, None
        if self.machine.plan.options.owns:
            keys = keys if isinstance(keys, list) else keys.tolist()
            kept = self._owned(keyspace.plan, keys)
            keys = list(itertools.compress(keys, kept))
        slots = self._new_slots(keyspace.core, keys)
        words, columns = schema.words, dict(part.columns)
        for name, scalar in schema.scalars.items():
            if scalar.held is LABEL:
                columns[name] = _relabelled(columns[name], labels)
        inward = {
            words[n]: c if kept is None else c[kept] for n, c in columns.items() if n in words
        }
        move_words(keyspace, slots, inward, inward=True)
        for name, queue in schema.queues.items():
            entries = part.rings[name].copy() if queue.labels else part.rings[name]
            for word in queue.labels:
                entries[word :: queue.width] = _relabelled(entries[word :: queue.width], labels)
            if kept is not None:
                sizes = (columns[f"{name}.end"] - columns[f"{name}.head"]) * queue.width
                entries = entries[np.repeat(kept, sizes)]
            move_entries(keyspace, slots, queue, entries, inward=True)
        if kept is None:
            return slots
        slot_of = np.full(len(part.keys), -1)
        slot_of[kept] = slots
        return slot_of

    def _new_slots(self, core: Core, keys: list[Any] | Ints) -> Ints:
        before = self._counts[id(core)]
        self._counts[id(core)] += len(keys)
        if not isinstance(keys, list):
            slots = dictionary_encoding.of_ints(core.keys, keys, 1).astype(np.int64)
        elif core.keyed:
            slots = codes_of(core.keys, keys, tuples=True).astype(np.int64)
            require(slots >= 0, "a key")
        else:
            slots = np.zeros(len(keys), np.int64)
        repeated = np.flatnonzero(slots != before + np.arange(len(slots)))
        if len(repeated):
            key = keys[repeated[0]] if isinstance(keys, list) else int(keys[repeated[0]])
            raise SnapshotError(
                f"The key {key!r} has state twice. Snapshots that are restored "
                "together must have no key in common."
            )
        if before and may_have_look_alikes(core.keys):
            self._check_look_alikes(
                core.keys, keys if isinstance(keys, list) else keys.tolist(), before
            )
        if len(keys):
            transfer.add_blocks(self.machine.core)
        return slots

    def _check_look_alikes(self, known: Dictionary, keys: list[Any], before: int) -> None:
        """Refuse a key that looks like one of the `before` keys of the earlier snapshots."""
        for key in keys:
            for twin in look_alike_keys(known, key):
                if code_of(known, twin) < before:
                    raise SnapshotError(
                        f"One snapshot has the key {twin!r} and another has {key!r}, which looks "
                        "the same yet is another key. They cannot be restored together."
                    )

    def _buffer_foreign_records(self) -> None:
        """Buffer the records whose keys other shards own, once each."""
        core = self.machine.core
        if self._foreign and core.buffers and core.routes and core.clock == Clock.SHARED:
            others = sorted(self._foreign - set(map(tuple, np.concatenate(self._own).tolist())))
            ts, positions = np.array(others, np.int64).reshape(-1, 2).T.copy()
            arrays = np.full(len(ts), FOREIGN), ts, positions
            transfer.hold_all(core, len(ts), *map(address, arrays), 0)

    def _buffer_own_records(self, part: SnapshotContent, slots_of: list[Ints], labels: Any) -> None:
        core, plan = self.machine.core, self.machine.plan
        names = [*(f"input {n}" for n in range(len(plan.inputs), core.input_count)), "key"]
        waiting, is_own = dict(part.waiting), part.waiting["key"] != -1
        for name, slot_of in zip(names, slots_of, strict=True):
            keys = waiting[name]
            waiting[name] = np.where(keys < 0, keys, np.append(slot_of, -1)[np.maximum(keys, -1)])
            is_own &= (keys < 0) | (waiting[name] >= 0)
        both = np.stack([waiting["time"], waiting["position"]], axis=1)
        self._foreign |= set(map(tuple, both[~is_own].tolist()))
        self._own.append(both[is_own])
        waiting = {name: column[is_own] for name, column in waiting.items()}
        slots = waiting["key"]
        if not len(slots):
            return
        if not core.buffers:
            raise SnapshotError(
                f"The snapshot holds {len(slots)} buffered records, and this graph has no buffer. "
                "Compile it with OutOfOrderPolicy.Buffer."
            )
        inputs = [waiting[f"input {n}"] for n in range(core.input_count)]
        for n, source in enumerate(plan.inputs):
            inputs[n] = _relabelled(inputs[n], labels) if source.kind is LABEL else inputs[n]
        arrays = slots, waiting["time"], waiting["position"], addresses(inputs)
        transfer.hold_all(core, len(slots), *map(address, arrays))


def _content(data: object, lines: list[str], plan: Plan) -> dict[str, Any]:
    content = envelope.unseal(data)
    saved: Any = content.get("graph")
    require(type(saved) is list and all(type(line) is str for line in saved), "its graph")
    if not fingerprints.matches(saved, lines, plan):
        raise FingerprintMismatch(
            f"The snapshot is of another graph: {fingerprints.difference(saved, lines)}."
        )
    return content


def _relabelled(words: Ints, codes: Any) -> Ints:
    """A column of labels, with each index into the snapshot's labels replaced by its code."""
    values = words.view(np.float64).copy()
    present = ~np.isnan(values)
    values[present] = codes[values[present].astype(np.int64)]
    return values.view(np.int64)
