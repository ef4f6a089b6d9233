"""Reads what a snapshot holds, without the graph that it was taken from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflo.adapters.times import TimeStyle
from tflo.durations import UNITS
from tflo.engine.state import NO_TIME
from tflo.errors import SnapshotError
from tflo.serialization import codec
from tflo.snapshots import envelope, fingerprints


@dataclass(frozen=True, kw_only=True)
class SnapshotSummary:
    """The counters, keys and graph of a snapshot."""

    version: int
    records: int
    late: int
    buffered: int
    keys: Sequence[Any]
    """The keys that have state. A graph with no key has the one key None."""
    labels: Sequence[Any]
    latest: Any
    """The latest time, of the kind that came in, or None."""
    is_flushed: bool
    cursor: Any
    fingerprint: bytes
    graph: list[str]
    """Lines for people to read, with the key, the time, the nodes and, last, the outputs."""


def summarize(snapshot: bytes) -> SnapshotSummary:
    """Decode a snapshot, or raise `SnapshotError` if it is damaged."""
    content = envelope.unseal(snapshot)
    try:
        counters, saved, lines = content["counters"], content["keys"], content["graph"]
        are_ints = isinstance(saved, dict)
        keys: Any = memoryview(saved["ints"]).cast("q") if are_ints else codec.unpack_keys(saved)
        lasts = content["columns"]["last"]
        times = np.frombuffer(lasts, f"<i{len(lasts) // len(keys)}") if keys else np.empty(0)
        latest = max(counters["latest"], int(times.astype(np.int64).max(initial=NO_TIME)))
        sample = codec.unpack(content["time_sample"])
        style = TimeStyle(sample, UNITS.get(lines[1].rpartition(" ")[2], 0))
        return SnapshotSummary(
            version=content["version"],
            records=int(counters["records"]),
            late=int(counters["late"]),
            buffered=len(content["waiting"]["time"]) // 8,
            keys=keys,
            labels=codec.unpack_keys(content["labels"]),
            latest=None if sample is None or latest == NO_TIME else style(latest),
            is_flushed=bool(content["flushed"]),
            cursor=codec.unpack(content["cursor"]),
            fingerprint=fingerprints.fingerprint_of(lines),
            graph=readable(lines),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise SnapshotError(f"The snapshot is damaged: {error!r}.") from None


def readable(lines: Sequence[str]) -> list[str]:
    """Lay out the lines that a fingerprint is made from, for people to read."""
    key, time, *nodes, outputs = lines
    nodes = ["  " + re.sub(r"= (\w+)\[(.*)\]\(\)$", r"= \1(\2)", node) for node in nodes]
    return [key, time.removesuffix(" in None"), "nodes:", *nodes, outputs]
