"""Describes a graph to the wrapper: where things are in its memory, and what their values mean.

The manifest is data in the module, so no text of the user's becomes JavaScript.
"""

import enum
from typing import Any

import numpy as np

from tflo.adapters import times
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import objects_of
from tflo.errors import ExportError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.execution.references import record_places
from tflo.execution.state_schema import COUNTERS, RARE_COUNTERS
from tflo.export.functions import Functions
from tflo.export.image import Image
from tflo.export.ports import ExportedPort
from tflo.export.wording import wording_of
from tflo.native.arena import dispose
from tflo.native.structs import new
from tflo.plan.node import LABEL, SPAN, TIME, Kind
from tflo.plan.plan import Plan
from tflo.plan.triggers import Clock
from tflo.snapshots import envelope
from tflo.snapshots.fingerprints import Description
from tflo.snapshots.loading import checks
from tflo.snapshots.loading.translation import KEY_COLUMNS
from tflo_cep.bound_pattern import BoundPattern, overflow_message
from tflo_cep.operator import Matcher
from tflo_ops.udf import Call

Entry = dict[str, Any]
_PLACES = {
    **COUNTERS,
    **{name: name for name in (*RARE_COUNTERS, "status", "labels", "buffers")},
    "timers": "worker.timers",
    "timerTime": "worker.ts",
    "extras": "worker.extras.data",
    "count": "batch.count",
    "times": "batch.times",
    "positions": "batch.positions",
    "waiting": "buffered.count",
    "pool": "buffered.rows.data",
}
"""The fields of the graph's core that the wrapper reads, by its names for them."""
_READ_ONLY = ("buffers", "positions", "waiting", "pool")
"""Those that it never writes, and whose values can make some code needless."""
_OBJECTS = ("store", "maker", "tests", "seen", "annotator", "overflow")
"""The fields of a pattern's shape that only Python's functions read."""


class Manifest:
    """A new machine for a plan, its image, and the description of both."""

    def __init__(self, plan: Plan) -> None:
        if plan.options.owns:
            raise ExportError("An exported graph owns every key. Leave out the option router.")
        self.machine = machine = Machine(plan)
        machine.prepare_lookups()
        self._ports = ports = [ExportedPort(machine, n) for n in range(len(plan.sources) + 1)]
        revivals = [keyspace.revivals() for keyspace in machine.keyspaces]
        self.functions, bound = Functions(), machine.companions.items()
        self.patterns = {op: each for op, each in bound if isinstance(op, Matcher)}
        calls = {op: each.__index__() for op, each in bound if isinstance(op, Call)}
        constants = objects_of(machine.core.labels, np.arange(machine.labels.constants))
        self.image = image = self._image({at: n for n, at in enumerate(calls.values())})
        on_late = plan.options.on_late
        self.entries: Entry = {
            "core": image.at(machine.core),
            "at": {
                name: image.at(machine.core, path, name in _READ_ONLY)
                for name, path in _PLACES.items()
            },
            "constants": constants,
            "seedOffset": vars(Dictionary)["seed_low"].offset,
            "labelPlaces": image.at(machine.labels.places),
            "ports": [port.described(image, self.functions) for port in ports],
            "scale": times.scale_of(plan),
            "container": plan.shape.container
            and ("array", "object")[plan.shape.container is not tuple],
            "outputs": [
                {"name": name, "isEvent": plan.triggers.is_event(node), **self._kind(node.kind)}
                for name, node in zip(plan.shape.names, plan.outputs, strict=True)
            ],
            "calls": [self.functions.name_of(op.function, op.name) for op in calls],
            "patterns": [self._pattern(*pair) for pair in self.patterns.items()],
            "onLate": on_late and self.functions.name_of(on_late, "on_late"),
            "scopes": list(map(self._scope, machine.keyspaces, revivals)),
            "snapshot": self._snapshot(),
            "wording": wording_of(plan),
        }
        self.entries["functions"] = list(self.functions.names.values())

    def _image(self, handles: dict[int, int]) -> Image:
        machine = self.machine
        tables = [*machine.arrays, machine.labels.places]
        tables += (array for port in self._ports for array in port.arrays)
        tables += (bound.tables for bound in self.patterns.values())
        for bound in self.patterns.values():
            for name in _OBJECTS:
                setattr(bound.tables.shape, name, 0)
        for keyspace in machine.keyspaces:
            tables += keyspace.core, keyspace.waits
            core = keyspace.core
            # The wrapper seeds the dictionaries, and adds the constant labels.
            dispose(core.labels)
            core.labels = core.changes.removed = new(Dictionary)
            core.keys.seed_low = core.keys.seed_high = 0
            handles[core.waits.allocation] = 0
        return Image(tables, handles)

    def _kind(self, kind: Kind) -> Entry:
        if kind.reader:
            return {"pattern": [op.decoder for op in self.patterns].index(kind.reader)}
        if kind.fields:
            form = "list" if kind.item else "lone" if kind.is_lone_int else "object"
            fields = [{"name": name, **self._kind(field)} for name, field in kind.fields]
            return {"form": form, "fields": fields}
        if kind.choices:
            return {"choices": [c.name if isinstance(c, enum.Enum) else c for c in kind.choices]}
        is_time = kind is TIME and self.machine.plan.timestamp is not None
        if kind.is_int:
            return {"form": "time" if is_time else "span" if kind is SPAN else "int"}
        return {"form": "label" if kind is LABEL else "number"}

    def _pattern(self, op: Matcher, bound: BoundPattern) -> Entry:
        pattern, name_of = op.pattern, self.functions.name_of
        closures = op.conditions.closures | op.conditions.attempt_closures
        return {
            "name": pattern.name,
            "shape": self.image.at(bound.tables),
            "steps": [step.name for step in pattern.steps],
            "tests": [
                name_of(closures[n], step.name) if n in closures else None
                for n, step in enumerate(pattern.steps)
            ],
            "emit": pattern.emitter and name_of(pattern.emitter, "emit"),
            "measures": [{"name": n, **self._kind(one.node.kind)} for n, one in pattern.measured],
            "overflow": overflow_message(pattern, "{}"),
        }

    def _scope(self, keyspace: Keyspace, revivals: int) -> Entry:
        schema, scope, image = keyspace.schema, keyspace.plan, self.image
        labelled = [name for name, scalar in schema.scalars.items() if scalar.held is LABEL]
        return {
            "core": image.at(keyspace.core),
            "keys": image.at(keyspace.core, "keys") if scope.key_fields else 0,
            "slots": image.at(
                keyspace.core, "keys.entries.count" if scope.key_fields else "blocks.count"
            ),
            "keyCount": image.at(
                keyspace.core, "keys.count" if scope.key_fields else "blocks.count"
            ),
            "width": len(scope.key_fields) if scope.key_is_list else 0,
            "columns": schema.words,
            "labelled": labelled,
            "optional": sorted({*schema.optional, *KEY_COLUMNS} - {"last"}),
            "rings": {
                name: [queue.offset, queue.stride, queue.width, list(queue.labels)]
                for name, queue in schema.queues.items()
            },
            "positions": list(map(list, record_places(scope, keyspace.layout))),
            "checks": list(map(list, checks.state_checks(keyspace))),
            "revivals": image.moved(revivals),
            "held": schema.held,
            "waits": [image.at(keyspace.waits), len(scope.nodes)],
        }

    def _snapshot(self) -> Entry:
        plan = self.machine.plan
        names = [f"input {n}" for n in range(len(plan.inputs))]
        buffered = list(checks.buffer_checks(len(plan.sources)))
        for name, source in zip(names, plan.inputs, strict=True):
            buffered += checks.index_checks("a buffered record's label", name, source.kind)
        return {
            "version": envelope.VERSION,
            "graph": Description(plan).entries(),
            "sharedClock": plan.clock == Clock.SHARED,
            "counters": list(checks.Counters._annotations_),
            "counterChecks": list(checks.COUNTER_CHECKS),
            "inputs": [source.kind is LABEL for source in plan.inputs],
            "bufferChecks": list(map(list, buffered)),
            "keyCheck": list(checks.key_check("key", 0)),
            "keepsRecords": plan.keeps_records,
        }
