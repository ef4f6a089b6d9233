"""Loads snapshots into a new machine, so that a failure leaves the running one unchanged."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from tflo.adapters import naive_times
from tflo.adapters.look_alikes import label_checker
from tflo.adapters.lookahead import restored_records
from tflo.adapters.record_store import handles, record_store_of
from tflo.adapters.text_types import types_of
from tflo.engine.state import FLUSHED, NO_TIME, READY
from tflo.engine.timers import REACH
from tflo.errors import FingerprintMismatch, SnapshotError
from tflo.execution.machine import Machine
from tflo.plan.plan import Plan
from tflo.plan.triggers import Clock
from tflo.snapshots import parts, transfer
from tflo.snapshots.envelope import Content
from tflo.snapshots.loading import key_waits, unread_fields
from tflo.snapshots.loading.buffer_loader import BufferLoader
from tflo.snapshots.loading.key_loader import KeyLoader
from tflo.snapshots.loading.saved_head import SavedHead
from tflo.snapshots.loading.translation import Translation
from tflo.snapshots.matching.migration import Fate, Migration
from tflo.snapshots.reading import Opened, ReadParts, as_damage, opened, require


class SnapshotLoader:
    """Merges some snapshots into a new machine. Use it as a context manager.

    Opening it compares the graphs. `add_keys` then reads the parts, and `hand_to` ends the work.
    """

    def __init__(
        self,
        plan: Plan,
        graph: Content,
        snapshots: Sequence[object],
        migrate: bool = False,
        read_parts: ReadParts | None = None,
    ) -> None:
        self.machine, self._graph = Machine(plan), graph
        self._keys = KeyLoader(self.machine)
        self._buffer = BufferLoader(self._keys)
        self.supplied: list[set[str]] = [set(each.schema.words) for each in self.machine.keyspaces]
        """For each scope, the columns that all the snapshots have given."""
        with contextlib.ExitStack() as files:
            self._opened = [files.enter_context(opened(one, read_parts)) for one in snapshots]
            self.heads = [self._head_of(one, migrate) for one in self._opened]
            if len({head.flushed for head in self.heads}) > 1:
                raise SnapshotError(
                    "Some of these snapshots are of flushed graphs, and some are not."
                )
            self._files = files.pop_all()

    def __enter__(self) -> "SnapshotLoader":
        return self

    def __exit__(self, *error: object) -> None:
        self._files.close()

    def _head_of(self, snapshot: Opened, migrate: bool) -> SavedHead:
        with as_damage():
            migration = Migration(self.machine, self._graph, snapshot.head)
        if not (migrate or migration.is_same):
            raise migration.mismatch()
        return SavedHead(snapshot.head, self.machine, migration)

    def _routes(self, migration: Migration) -> list[list[Translation]]:
        """For each saved scope, the scopes of ours that take its keys."""
        routes: list[list[Translation]] = [[] for _ in migration.saved.scopes]
        for index, keyspace in enumerate(self.machine.keyspaces):
            is_fresh = Fate.fresh in migration.fates[index]
            for place, scope in enumerate(migration.scopes_like(index)):
                route = Translation(keyspace, migration.transfers[index], scope)
                routes[scope] += [route] * (place == 0 or is_fresh or route.has_state)
        return routes

    def add_keys(self) -> None:
        """Read all the parts, and the buffered records."""
        machine, heads, ends = self.machine, self.heads, []
        owns = machine.plan.options.owns or (lambda key: True)
        machine.undelivered += (row for head in heads for row in head.rows if owns(row.key))
        machine.rejections += (one for head in heads for one in head.rejections if owns(one.key))
        if len(heads) == 1:  # The positions of several shards can be equal.
            machine.receipts = heads[0].receipts
        machine.lookahead += restored_records(head.lookahead for head in heads)
        self._set_counters()
        missed = [machine.core.latest] * (1 + len(machine.plan.sources))
        for snapshot, head in zip(self._opened, heads, strict=True):
            routes, first = self._routes(head.migration), self._keys.counts()
            for part in snapshot.parts:
                self._keys.add_part(part, head, routes)
            self._buffer.add(head)
            ends.append(self._keys.end_snapshot())
            waits = head.migration.waits(head.waits, missed)
            for index, keyspace in enumerate(machine.keyspaces):
                own = (route for some in routes for route in some if route.keyspace is keyspace)
                self.supplied[index] &= set().union(*(route.coverage() for route in own))
                np.maximum(keyspace.waits, waits[index], out=keyspace.waits)
                self._start_fresh_nodes(index, first[index], head.migration.fates[index])
                key_waits.start(machine, index, first[index], head.migration.fates[index])
        if len(heads) > 1:
            self._interleave_steps(ends)

    def _set_counters(self) -> None:
        core, heads = self.machine.core, self.heads
        each = {name: [head.counters[name] for head in heads] for name in heads[0].counters}
        core.latest, core.steps = max(each["latest"]), max(each["steps"])
        core.late, core.side_records = sum(each["late"]), max(each["side_records"])
        core.given_up = sum(each["given_up"])
        # Shards may each have read the whole stream, or only their own parts of it.
        core.records = max(*each["records"], sum(each["records"]) - sum(each["unowned"]))
        reshards = len(heads) > 1 or self.machine.plan.options.owns
        core.unowned = max(core.records - core.late, 0) if reshards else each["unowned"][0]
        core.records = max(core.records, core.late - core.side_records)
        watermarks, ahead = [], max(each["ahead"])
        for head in heads:
            watermark = head.counters["clock"]
            if core.clock == Clock.SHARED and not head.shared_clock:
                # A new shared watermark must not pass a record that is still buffered.
                first_buffered = head.times[:1].tolist()
                trailing = min([head.counters["latest"] - core.delay, *first_buffered])
                watermark, ahead = max(watermark, trailing), core.latest
            watermarks.append(watermark)
        core.watermark, core.ahead = min(watermarks), core.latest if len(heads) > 1 else ahead

    def _start_fresh_nodes(self, index: int, first: int, fates: list[Fate]) -> None:
        """Give the keys from a slot on what a fresh operator needs, such as a silence's timer."""
        keyspace, core = self.machine.keyspaces[index], self.machine.core
        for number, node in enumerate(keyspace.plan.nodes if Fate.fresh in fates else ()):
            since = int(keyspace.waits[number])
            if (
                fates[number] is Fate.fresh
                and since != NO_TIME
                and node.op.fresh_state(node, since, 0)
            ):
                slots = first + np.flatnonzero(parts.lasts_of(keyspace)[first:] != NO_TIME)
                words = node.op.fresh_state(node, since, core.steps + 1 + np.arange(len(slots)))
                columns = {
                    keyspace.schema.words[f"{number}.{name}"]: np.full(len(slots), value, np.int64)
                    for name, value in words.items()
                }
                parts.move_words(keyspace, slots, columns, inward=True)
                core.steps += len(slots)

    def _interleave_steps(self, ends: list[int]) -> None:
        """Renumber the steps that set timers, so that timers from different shards never tie."""
        machine, schema, slots = self.machine, self.machine.schema, np.arange(ends[-1])
        lists = [name for name in schema.queues if name.endswith(".timers.pending")]
        alarms = [f"{name}.order" for name in schema.alarms]
        bounds = [f"{name}.{end}" for name in lists for end in ("head", "end")]
        columns, rings = parts.state_of(machine, slots, alarms + bounds, lists)
        shards = np.searchsorted(ends, slots, side="right")
        orders = [(shards, columns[name]) for name in alarms]
        for name in lists:
            sizes = columns[f"{name}.end"] - columns[f"{name}.head"]
            orders.append((np.repeat(shards, sizes), rings[name][2::4]))
        steps = [(column % REACH) * len(ends) + shard for shard, column in orders]
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *steps]))
        for (_, column), step in zip(orders, steps, strict=True):
            column[:] += np.searchsorted(distinct, step) - column % REACH
        machine.core.steps = max(machine.core.steps, len(distinct))
        parts.move_words(machine, slots, {schema.words[n]: columns[n] for n in alarms}, inward=True)
        for name in lists:
            parts.move_entries(machine, slots, schema.queues[name], rings[name], inward=True)

    def overlay(
        self,
        snapshot: bytes,
        names: Sequence[Collection[str]],
        refuses_later: bool,
        skipped: Sequence[Collection[object]],
    ) -> None:
        """Replace some columns of each scope by those of another snapshot of the same graph.

        With `refuses_later`, it is an error if a key is at a later time in that one. `skipped`
        has, for each scope, the keys to leave out.
        """
        core = self.machine.core
        self._keys.allow_all_keys(refuses_later, skipped)
        with opened(snapshot) as other:
            sample, head = self.machine.time_sample[0], self._head_of(other, migrate=False)
            self.machine.time_sample[0] = self.machine.time_sample[0] if sample is None else sample
            routes = self._routes(head.migration)
            for route in (route for some in routes for route in some):
                route.limit_to(names[self.machine.keyspaces.index(route.keyspace)])
            for part in other.parts:
                self._keys.add_part(part, head, routes)
        self._buffer.complete(head)
        core.steps = max(core.steps, head.counters["steps"])

    def hand_to(self, machine: Machine, may_warm: bool = False) -> None:
        """Check and complete the loaded state, and replace that of a machine of the same plan.

        If buffered records lack a field that the graph needs, that is an error. With `may_warm`,
        the machine takes the state, and raises the error at any input until it has been warmed.
        """
        loaded, head, records = self.machine, self.heads[0], self._keys.records
        self._buffer.finish()
        refusal = unread_fields.refusal(loaded.plan, loaded.unread)
        if refusal and not may_warm:
            raise FingerprintMismatch(refusal)
        for keyspace in loaded.keyspaces:
            transfer.revive(keyspace.core, keyspace.revivals())
        if loaded.plan.keeps_records:
            if not all(head.migration.is_same for head in self.heads):
                self._buffer.add_missing_records()
            needed = handles(*record_store_of(loaded).held())
            require(all(handle in records for handle in needed), "its list of records")
            record_store_of(machine).replace({handle: records[handle] for handle in needed})
            record_store_of(machine).origins = record_store_of(loaded).origins
        loaded.stored = tuple(head.stored or loaded.stored)
        if head.stored and head.migration.is_identical:  # Its parts serve the next checkpoint too.
            for keyspace in loaded.keyspaces:
                transfer.mark_saved(keyspace.core)
        machine.exchange(loaded)
        naive_times.flag_of(machine)[:] = naive_times.flag_of(loaded)
        types_of(machine).load(types_of(loaded).saved())
        machine.outcome = FLUSHED if head.flushed else READY
        if refusal:
            machine.wait_for_warming(refusal)
        label_checker(machine).restart(list(self._keys.labels))
