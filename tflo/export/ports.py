"""Lays out the port of each source in an image, and tells the wrapper where to write its fields."""

import ctypes
from typing import Any

from tflo.adapters import times
from tflo.adapters.look_alikes import condition_labels, key_field_of, label_checker
from tflo.adapters.records.field_reader import FieldReader, KeyReader
from tflo.adapters.records.row_writer import OutputWriter
from tflo.adapters.records.wiring import GuardWiring, PortWiring
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.export.functions import Functions
from tflo.export.image import Image
from tflo.export.wording import reason_for
from tflo.plan.inputs import Input, compared_labels
from tflo.plan.node import LABEL, Kind


class ExportedPort(PortWiring):
    """A port that holds no Python object. A decoder's handle is its output's number, from 1."""

    def __init__(self, machine: Machine, number: int) -> None:
        super().__init__(machine, number)
        port, plan = self._port, machine.plan
        port.maker.decoded = any(node.kind.reader for node in plan.outputs)
        if plan.can_raise:
            self._guard = wiring = GuardWiring(machine, port.maker)
            wiring.prepare()
            wiring.guard.keep = plan.keeps_records and not number
            port.guard = ctypes.addressof(wiring.guard)
            self.arrays += wiring.guard, *wiring.recoveries

    def _input_reader(self, index: int, source: Input) -> FieldReader:
        return FieldReader()

    def _key_reader(self, keyspace: Keyspace) -> KeyReader:
        return KeyReader(core=ctypes.addressof(keyspace.core))

    def _writer(self, kind: Kind, name: object = None) -> OutputWriter:
        names = self._machine.plan.shape.names
        return OutputWriter(decode=names.index(name) + 1 if kind.reader else 0)

    def described(self, image: Image, functions: Functions) -> dict[str, Any]:
        """The port's entry in the manifest."""
        rules, port = self._rules, self._port
        own_key = [(self._machine, port.key)] * rules.reads_key
        keys = [self._key(*pair, image, functions) for pair in (*own_key, *self._scope_keys)]
        time = rules.timestamp and functions.field(rules.timestamp.field, "timestamp")
        return {
            "source": rules.source and rules.source.name,
            "title": str(rules.source or ""),
            "address": image.at(port),
            "key": keys.pop(0) if own_key else None,
            "time": time and time | {"unusable": times.why_unusable(rules.scale)},
            "timeAt": image.at(port, "time.value"),
            "scale": rules.scale,
            "inputs": [self._input(reader, image, functions) for reader in self._readers],
            "scopeKeys": keys,
        }

    def _key(
        self, keyspace: Keyspace, reader: KeyReader, image: Image, functions: Functions
    ) -> dict[str, Any]:
        scope, peers = keyspace.plan, self._machine.peers_of(keyspace.plan)
        parts = [functions.field(field, "key") for field in scope.key_fields]
        return (functions.field(key_field_of(scope), "key") if scope.key_is_list else parts[0]) | {
            "parts": parts if scope.key_is_list else None,
            "table": image.at(keyspace.core, "keys"),
            "peers": list(map(image.at, peers)),
            "at": image.at(reader),
            "column": reader.whole.column,
        }

    def _input(self, reader: FieldReader, image: Image, functions: Functions) -> dict[str, Any]:
        plan = self._machine.plan
        source = plan.inputs[reader.column]
        entry = functions.field(source.field, source.name) | {
            "at": image.at(reader, "value"),
            "column": reader.column,
            "isLabel": source.kind is LABEL,
            "rounds": source.rounds,
        }
        if source in condition_labels(plan.definition):
            check = label_checker(self._machine).check
            entry["asCondition"] = [reason_for(check, source, label) for label in (2, "true")]
        if compared := compared_labels(plan.definition).get(source):
            entry["constants"] = sorted(compared.constants, key=repr)
            entry["peers"] = sorted(map(plan.inputs.index, compared.fields))
        return entry
