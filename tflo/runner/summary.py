"""Reads what a snapshot holds, without the graph that it was taken from."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.adapters.times import TimeStyle
from tflo.durations import UNITS
from tflo.engine.state import NO_TIME
from tflo.errors import SnapshotError
from tflo.serialization import codec
from tflo.snapshots import envelope, fingerprints


class SnapshotSummary:
    """The counters, keys and graph of a snapshot. Damaged data raises `SnapshotError`."""

    def __init__(self, snapshot: bytes) -> None:
        content = envelope.unseal(snapshot)
        try:
            self._read(content)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise SnapshotError(f"The snapshot is damaged: {error!r}.") from None

    def _read(self, content: dict[str, Any]) -> None:
        counters, lines = content["counters"], content["graph"]
        self.version, self.is_flushed = content["version"], content["flushed"]
        self.side_records = int(counters.get("side_records", 0))
        self.records = int(counters["records"]) + self.side_records
        """The records of all sources."""
        self.late = int(counters["late"])
        self.buffered = len(content["waiting"]["time"]) // 8
        self.cursor = codec.unpack(content["cursor"])
        self.fingerprint, self.graph = fingerprints.fingerprint_of(lines), readable(lines)
        self.labels = codec.unpack_keys(content["labels"])
        self.over_keys = [_keys(scope["keys"]) for scope in content.get("scopes", ())]
        """For each `over` or table, the keys that have state."""
        self.keys = keys = _keys(content["keys"])
        """The keys that have state. A graph with no key has the one key None."""
        lasts, sample = content["columns"]["last"], codec.unpack(content["time_sample"])
        times = np.frombuffer(lasts, f"<i{len(lasts) // len(keys)}") if keys else np.empty(0)
        latest = max(counters["latest"], int(times.astype(np.int64).max(initial=NO_TIME)))
        style = TimeStyle(sample, UNITS.get(lines[1].rpartition(" ")[2], 0))
        self.latest = None if sample is None or latest == NO_TIME else style(latest)
        """The latest time, of the kind that came in."""


def _keys(saved: Any) -> Any:
    are_ints = isinstance(saved, dict)
    return memoryview(saved["ints"]).cast("q") if are_ints else codec.unpack_keys(saved)


def readable(lines: Sequence[str]) -> list[str]:
    """Lay out a fingerprint's lines for people: the key, the time, the nodes and the outputs."""
    key, time, *nodes, outputs = lines
    nodes = ["  " + re.sub(r"= (\w+)\[(.*)\]\(\)$", r"= \1(\2)", node) for node in nodes]
    return [key, time.removesuffix(" in None"), "nodes:", *nodes, outputs]
