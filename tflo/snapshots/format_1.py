"""Converts a snapshot of format 1 on reading. No other code knows that format.

It has all keys' state in its own entries, with no parts, and numbers each window's aggregates in
the order in which its statistics first need them.
"""

import re
from typing import Any

from tflo.serialization import codec
from tflo.snapshots.envelope import Content
from tflo.snapshots.matching.definitions import Definition
from tflo.snapshots.matching.outline import Outline

_AGGREGATES = {
    **dict.fromkeys(("sum", "mean"), "total"),
    **dict.fromkeys(("first", "last"), "ends"),
    **dict.fromkeys(("detrend", "var", "std", "zscore"), "moments"),
    **dict.fromkeys(("skewness", "kurtosis"), "shape"),
    **dict.fromkeys(("corr", "cov"), "pairs"),
    **dict.fromkeys(("rank", "is_repeat"), "tally"),
    "min": "least",
    "max": "greatest",
    "lag": "departed",
    "wma": "weighted",
    "n_unique": "tally of distinct",
    "slope": "by_time",
    "quantile": "quantile",
}
"""By a statistic, its aggregate. Only a slope against time has columns, so all count as that."""
_NO_RECORDS, _NO_KEYS = codec.pack([]), codec.pack_keys([])
_HELD = re.compile(r"\d+\.value")
_NUMBERED = re.compile(r"(\d+)\.state\.a(\d+)\.")


def _aggregates(nodes: list[Definition]) -> dict[int, list[str]]:
    """By each window's number, the names of its aggregates in order."""
    found: dict[int, dict[tuple[Any, ...], str]] = {}
    for node in nodes:
        if (name := _AGGREGATES.get(node.operator)) and node.inputs:
            own = node.arguments[2:] if name == "quantile" else ()
            found.setdefault(node.inputs[0].number, {})[name, *own] = name
    return {number: list(names.values()) for number, names in found.items()}


def converted(old: Content) -> tuple[Content, Content]:
    """The entries and the one part of format 2. Damage raises a TypeError or LookupError."""
    names = _aggregates(Outline(old).nodes)

    def renamed(column: str) -> str:
        return _NUMBERED.sub(lambda m: f"{m[1]}.state.{names[int(m[1])][int(m[2])]}.", column, 1)

    part = {name: old[name] for name in ("keys", "labels", "rings", "records")}
    part |= {
        "scope": 0,
        "columns": {renamed(name): old["columns"][name] for name in old["columns"]},
    }
    is_waiting = len(old["waiting"]["key"]) > 0
    kept = ("graph", "cursor", "flushed", "shared_clock", "counters", "time_sample", "rows")
    head = {name: old[name] for name in (*kept, "version", "waiting", "labels")}
    head |= {name: old[name] for name in ("rejections", "receipts") if name in old}
    held = [int(name.partition(".")[0]) for name in old["columns"] if _HELD.fullmatch(name)]
    head |= {
        "held": [held],
        "waits": [[]],
        "records": old["records"] if is_waiting else _NO_RECORDS,
    }
    return head | {"waiting_keys": [old["keys"] if is_waiting else _NO_KEYS]}, part
