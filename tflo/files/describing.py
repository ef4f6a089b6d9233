"""A graph and a snapshot as lines for people to read."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.adapters.times import TimeStyle
from tflo.durations import UNITS
from tflo.engine.state import NO_TIME
from tflo.errors import SnapshotError
from tflo.files.errors import brief
from tflo.options import Options
from tflo.plan.plan import Plan
from tflo.serialization import codec
from tflo.snapshots import envelope, fingerprints


def _readable(lines: Sequence[str]) -> list[str]:
    """A fingerprint's lines, without the marks that only keep them apart."""
    key, time, *nodes, _ = lines
    nodes = [re.sub(r"= (\w+)\[(.*)\]\(\)$", r"= \1(\2)", node) for node in nodes]
    return [key, time.removesuffix(" in None"), "nodes:", *(f"  {node}" for node in nodes)]


def explain(plan: Plan) -> list[str]:
    """The key, the time, the nodes, the outputs and the options that are set."""
    try:
        lines = fingerprints.Description(plan).lines()
        fingerprint = fingerprints.fingerprint_of(lines).hex()
    except SnapshotError as error:
        plan.options = dataclasses.replace(plan.options, version="unknown")
        lines, fingerprint = fingerprints.Description(plan).lines(), f"none. {error}"
    outputs = [
        f"  {name} = #{plan.nodes.index(node)} ({node.kind.name}, "
        f"{'an event' if plan.ticks.is_event(node) else 'on every record'})"
        for name, node in zip(plan.shape.names, plan.outputs, strict=True)
    ]
    options = [
        f"{option.name}: {getattr(value, '__name__', value)}"
        for option in dataclasses.fields(Options)
        if (value := getattr(plan.options, option.name)) != option.default
        or option.name == "policy"
        if option.name != "key"
    ]
    return [*_readable(lines), "outputs:", *outputs, *options, f"fingerprint: {fingerprint}"]


def inspect(data: bytes) -> list[str]:
    """What a snapshot holds, and of which graph."""
    content = envelope.unseal(data)
    try:
        facts = {"size": f"{len(data):,} bytes", **_facts(content)}
        lines = [f"{name}: {value}" for name, value in facts.items()]
        return [*lines, *_readable(content["graph"]), content["graph"][-1]]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise SnapshotError(f"The snapshot is damaged: {error!r}.") from None


def _facts(content: dict[str, Any]) -> dict[str, object]:
    counters, saved = content["counters"], content["keys"]
    keys = (
        memoryview(saved["ints"]).cast("q") if isinstance(saved, dict) else codec.unpack_keys(saved)
    )
    examples = (
        f", such as {', '.join(map(brief, keys[:3]))}" if keys and keys[0] is not None else ""
    )
    lasts = content["columns"]["last"]
    times = np.frombuffer(lasts, f"<i{len(lasts) // len(keys)}") if keys else np.empty(0, int)
    latest = max(counters["latest"], int(times.astype(np.int64).max(initial=NO_TIME)))
    sample = codec.unpack(content["time_sample"])
    style = TimeStyle(sample, UNITS.get(content["graph"][1].rpartition(" ")[2], 0))
    return {
        "format version": content["version"],
        "records": f"{counters['records']:,}",
        "late": f"{counters['late']:,}",
        "keys": f"{len(keys):,}{examples}",
        "latest time": "none" if sample is None or latest == NO_TIME else style(latest),
        "buffered records": f"{len(content['waiting']['time']) // 8:,}",
        "flushed": "yes" if content["flushed"] else "no",
        "cursor": brief(codec.unpack(content["cursor"])),
        "fingerprint": fingerprints.fingerprint_of(content["graph"]).hex(),
    }
