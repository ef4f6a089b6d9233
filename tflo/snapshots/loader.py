"""Loads snapshots into a new machine, so that a failure leaves the running one unchanged."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.adapters.frames import dictionary_encoding, kept_columns
from tflo.adapters.look_alikes import label_checker, look_alike_keys, may_have_look_alikes
from tflo.adapters.lookahead import restored_records
from tflo.adapters.record_store import handles, record_store_of
from tflo.engine.python_values import code_of, codes_of
from tflo.engine.state import FLUSHED, FOREIGN, READY, SLOT_BITS
from tflo.engine.timers import REACH
from tflo.errors import FingerprintMismatch, SnapshotError
from tflo.execution.machine import Machine
from tflo.execution.state_schema import Schema
from tflo.native.arrays import Ints, address, addresses
from tflo.plan.node import LABEL
from tflo.plan.plan import Plan
from tflo.plan.triggers import Clock
from tflo.rows import Record
from tflo.snapshots import envelope, fingerprints, transfer
from tflo.snapshots.saver import move_entries, move_words
from tflo.snapshots.validation import SnapshotContent, require


class SnapshotLoader:
    """Checks some snapshots and merges them into a new machine. `cursors` has their cursors."""

    def __init__(self, plan: Plan, lines: list[str], snapshots: Sequence[object]) -> None:
        self.machine = machine = Machine(plan)
        routine, self._schema = machine.revivals(), Schema(machine)
        parts = [
            SnapshotContent(_content(data, lines, plan), machine, self._schema)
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
        self._set_counters(parts)
        if len(parts) > 1:
            self._interleave_steps(parts)
        for part in parts:
            self._add_keys(part)
        machine.kept = kept_columns.restored_values(self._kept)
        self._buffer_foreign_records()
        machine.core.keys.fresh.count = 0
        transfer.revive(machine.core, routine)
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
        core.late = sum(each["late"])
        # Shards may each have read the whole stream, or only their own parts of it.
        core.records = max(*each["records"], sum(each["records"]) - sum(each["unowned"]))
        reshards = len(parts) > 1 or self.machine.plan.options.owns
        core.unowned = max(core.records - core.late, 0) if reshards else each["unowned"][0]
        core.records = max(core.records, core.late)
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
            (n, column) for n, part in enumerate(parts) for column in part.own_orders(self._schema)
        ]
        steps = [(column % REACH) * len(parts) + n for n, column in orders]
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *steps]))
        for (_, column), step in zip(orders, steps, strict=True):
            column[:] += np.searchsorted(distinct, step) - column % REACH
        self.machine.core.steps = max(self.machine.core.steps, len(distinct))

    def _add_keys(self, part: SnapshotContent) -> None:
        machine, schema, owns = self.machine, self._schema, self.machine.plan.options.owns
        core, keys = machine.core, part.keys
        kept = None
        if owns:
            keys = keys if isinstance(keys, list) else keys.tolist()
            kept = np.fromiter(map(owns, keys), np.bool_, len(keys))
            keys = list(itertools.compress(keys, kept))
        slots = self._new_slots(keys)
        labels = codes_of(core.labels, part.labels, tuples=False) if part.labels else np.empty(0)
        require(labels >= 0, "a label")
        words, columns = schema.words, dict(part.columns)
        for name, scalar in schema.scalars.items():
            if scalar.held is LABEL:
                columns[name] = _relabelled(columns[name], labels)
        inward = {
            words[n]: c if kept is None else c[kept] for n, c in columns.items() if n in words
        }
        move_words(machine, slots, inward, inward=True)
        for name, queue in schema.queues.items():
            entries = part.rings[name].copy() if queue.labels else part.rings[name]
            for word in queue.labels:
                entries[word :: queue.width] = _relabelled(entries[word :: queue.width], labels)
            if kept is not None:
                sizes = (columns[f"{name}.end"] - columns[f"{name}.head"]) * queue.width
                entries = entries[np.repeat(kept, sizes)]
            move_entries(machine, slots, queue, entries, inward=True)
        if len(part.waiting["key"]) or part.records:
            slot_of = np.full(len(part.keys), -1)
            slot_of[slice(None) if kept is None else kept] = slots
            self._buffer_own_records(part, slot_of, labels)
            places = slot_of.tolist()
            self.records |= {
                position << SLOT_BITS | places[key]: record
                for key, position, record in part.records
                if places[key] >= 0
            }
            self._kept |= {
                (places[key], at): kept for key, at, kept in part.kept if places[key] >= 0
            }

    def _new_slots(self, keys: list[Any] | Ints) -> Ints:
        core = self.machine.core
        before = core.blocks.count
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
            self._check_look_alikes(keys if isinstance(keys, list) else keys.tolist(), before)
        if len(keys):
            transfer.add_blocks(core)
        return slots

    def _check_look_alikes(self, keys: list[Any], before: int) -> None:
        """Refuse a key that looks like one of the `before` keys of the earlier snapshots."""
        known = self.machine.core.keys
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

    def _buffer_own_records(self, part: SnapshotContent, slot_of: Ints, labels: Any) -> None:
        core, plan = self.machine.core, self.machine.plan
        slots = np.append(slot_of, -1)[part.waiting["key"]]
        both = np.stack([part.waiting["time"], part.waiting["position"]], axis=1)
        self._foreign |= set(map(tuple, both[slots < 0].tolist()))
        self._own.append(both[slots >= 0])
        waiting = {name: column[slots >= 0] for name, column in part.waiting.items()}
        slots = slots[slots >= 0]
        if not len(slots):
            return
        if not core.buffers:
            raise SnapshotError(
                f"The snapshot holds {len(slots)} buffered records, and this graph has no buffer. "
                "Compile it with OutOfOrderPolicy.Buffer."
            )
        inputs = [waiting[f"input {n}"] for n in range(len(plan.inputs))]
        inputs = [
            _relabelled(column, labels) if source.kind is LABEL else column
            for column, source in zip(inputs, plan.inputs, strict=True)
        ]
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
