"""Runs the compiled checks on a snapshot's columns, before any of them is copied to raw memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tflo.execution.keyspace import Keyspace
from tflo.native.arrays import Ints, address
from tflo.plan.scope import Scope
from tflo.snapshots.loading import checks
from tflo.snapshots.loading.checks import LABELS, Check, Counters
from tflo.snapshots.parts import Columns
from tflo.snapshots.reading import require


def _words_of(counters: Mapping[str, int]) -> Ints:
    return np.array([counters[name] for name in Counters._annotations_], np.int64)


def check_counters(counters: Mapping[str, Any]) -> None:
    """Check that a snapshot has each counter, and that they agree."""
    require(counters.keys() == Counters._annotations_.keys(), "its counters")
    for name, value in counters.items():
        require(type(value) is int and value < 2**63, f"its counter {name!r}")
    words = _words_of(counters)
    failed = checks.failed_counter_check(address(words))
    require(failed < 0, checks.COUNTER_CHECKS[failed])


def check_columns(
    listed: Iterable[Check], columns: Columns, counters: Mapping[str, int], label_count: int = 0
) -> None:
    """Run those of some checks whose columns are there."""
    limits = _words_of(counters)
    for what, rule, name, limit, other, first, step in listed:
        if name in columns and len(words := np.ascontiguousarray(columns[name])):
            others = np.ascontiguousarray(columns[other]) if other else None
            place = address(words), len(words), first, step, address(others), address(limits)
            require(checks.passes(rule, label_count if limit == LABELS else limit, *place), what)


def check_keys(keys: list[Any] | Ints, scope: Scope) -> None:
    """Check that some keys have the shape of a scope's."""
    require(scope.key_fields or list(keys[:2]) in ([], [None]), "its keys")
    if scope.key_is_list:
        width = len(scope.key_fields)
        require(all(type(key) is tuple and len(key) == width for key in keys), "its keys")


def check_ring(name: str, columns: Mapping[str, Ints], entries: Ints, width: int) -> None:
    """Check that a ring's heads and ends agree with its entries."""
    head, end = (np.ascontiguousarray(columns[f"{name}.{end}"]) for end in ("head", "end"))
    count = checks.count_entries(address(head), address(end), len(head))
    require(count >= 0, f"the bounds of {name!r}")
    require(count * width == len(entries), f"the size of {name!r}")


def check_state(
    keyspace: Keyspace,
    columns: Columns,
    rings: Columns,
    counters: dict[str, int],
    labels: list[Any],
) -> None:
    """Check some of a scope's columns and rings, which have that scope's names."""
    for name, entries in rings.items():
        check_ring(name, columns, entries, keyspace.schema.queues[name].width)
    check_columns(checks.state_checks(keyspace), columns | rings, counters, len(labels))
