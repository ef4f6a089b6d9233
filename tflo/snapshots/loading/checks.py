"""The checks of a snapshot's numbers, compiled so that an exported graph makes the same ones."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tflo.absent import TAG
from tflo.adapters.times import LATEST
from tflo.engine.restore_checks import is_order
from tflo.engine.state import KEYLESS, NEVER, NO_RECORD, NO_TIME, SIDE, SOURCE_BITS
from tflo.engine.values import REASON_MASK
from tflo.execution.keyspace import Keyspace
from tflo.execution.state_schema import COUNTERS, RARE_COUNTERS
from tflo.native.jit import entry, native
from tflo.native.memory import float_of, ints, view
from tflo.native.structs import define
from tflo.plan.node import LABEL, Kind

MOST = 2**56
"""The largest count allowed, so that sums of counts cannot overflow."""
LABELS = -1
"""As a limit, it stands for the number of labels that come with the column."""
KEY_TIME, KEY_POSITION, FLAG, VALUE, INDEX, ORDER, DUE = range(7)
BUFFERED_TIME, BUFFERED_POSITION, BUFFERED_KEY = range(7, 10)

Counters = define("Counters", dict.fromkeys((*COUNTERS, *RARE_COUNTERS), int))
COUNTER_CHECKS = (
    *(f"its counter {name!r}" for name in Counters._annotations_),
    *("its watermark", "its count of records"),
)
_TIMES, _COUNT = 3, len(Counters._annotations_)
"""How many of the counters, which come first, are times; and how many there are."""


class Check(NamedTuple):
    """A rule for the words of a column or a ring, of which it takes every `step`-th."""

    what: str
    rule: int
    column: str
    limit: int = 0
    other: str = ""
    """A second column that the rule reads."""
    first: int = 0
    step: int = 1


@entry
def failed_counter_check(address: int) -> int:
    """Which of `COUNTER_CHECKS` some `Counters` fail, or -1."""
    for index in range(_COUNT):
        value = ints(address)[index]
        if not (value <= LATEST if index < _TIMES else 0 <= value <= MOST):
            return index
    own = view(Counters, address)
    if max(own.clock, own.ahead) > own.latest:
        return _COUNT
    return _COUNT + 1 if own.late + own.unowned > own.records + own.side_records else -1


@native
def _holds(rule: int, word: int, other: int, limit: int, counters: Any) -> bool:
    number = float_of(word)
    if rule == KEY_TIME:  # The limit is 0 in a graph with no timestamp.
        return bool(word <= (counters.latest if limit and counters.latest != NO_TIME else 0))
    if rule == KEY_POSITION:
        return bool(NO_RECORD <= word < counters.records)
    if rule == FLAG:
        return word >> 1 == 0
    if rule == VALUE:
        return abs(number) < math.inf or TAG < word <= TAG + REASON_MASK
    if rule == INDEX:
        return bool(number != number or (0 <= number < limit and number == int(number)))
    if rule == ORDER:
        return is_order(word, counters.steps)
    if rule == DUE:  # The other word is the time of the key's latest step.
        return word > NO_TIME and (word == NEVER or other > NO_TIME)
    if rule == BUFFERED_TIME:
        return word > NO_TIME and bool(counters.clock <= word <= counters.latest)
    if rule == BUFFERED_KEY:  # The other word is the record's position.
        return -1 <= word < limit or (word == KEYLESS and other < 0)
    if word >= 0:
        return bool(word < counters.records)
    is_counted = word >= SIDE and word - SIDE >> SOURCE_BITS < counters.side_records
    return is_counted and 0 < word & (1 << SOURCE_BITS) - 1 <= limit


@entry
def passes(
    rule: int, limit: int, words: int, size: int, first: int, step: int, others: int, counters: int
) -> bool:
    """Whether a `Check` holds for `size` words. `others` and `counters` are null if not read."""
    for index in range(first, size, step):
        other = ints(others)[index] if others else 0
        if not _holds(rule, ints(words)[index], other, limit, view(Counters, counters)):
            return False
    return True


@entry
def count_entries(heads: int, ends: int, count: int) -> int:
    """How many entries some keys' rings have in all, or -1 if their bounds are not in order."""
    total = 0
    for index in range(count):
        head, end = ints(heads)[index], ints(ends)[index]
        if not 0 <= head <= end <= MOST:
            return -1
        total = min(total + end - head, MOST)
    return total


def index_checks(what: str, column: str, kind: Kind) -> Iterator[Check]:
    """That a column's values index the labels or the kind's choices, if they are of such a kind."""
    if kind is LABEL or kind.choices:
        yield Check(what, INDEX, column, len(kind.choices) or LABELS)


def state_checks(keyspace: Keyspace) -> Iterator[Check]:
    """The checks of a scope's columns and of its rings' entries. A part may lack some of those."""
    schema = keyspace.schema
    for name in ("last", "fired", "clock"):
        yield Check(f"a key's time {name!r}", KEY_TIME, name, int(bool(keyspace.plan.timestamp)))
    yield Check("a key's position", KEY_POSITION, "position")
    for name, scalar in schema.scalars.items():
        if scalar.type is bool:
            yield Check(repr(name), FLAG, name)
        elif scalar.held:
            yield Check(repr(name), VALUE, name)
            yield from index_checks(repr(name), name, scalar.held)
    for name, queue in schema.queues.items():
        for word in queue.labels:
            yield Check(f"a label of {name!r}", INDEX, name, LABELS, "", word, queue.width)
    for name in schema.alarms:
        yield Check(f"the order of {name!r}", ORDER, f"{name}.order")
        yield Check(f"the time of {name!r}", DUE, f"{name}.due", other="last")


def buffer_checks(source_count: int) -> Iterator[Check]:
    """The checks of the buffered records' positions and times."""
    yield Check("a buffered record's position", BUFFERED_POSITION, "position", source_count)
    yield Check("a buffered record's time", BUFFERED_TIME, "time")


def key_check(column: str, key_count: int) -> Check:
    """That a column of the buffered records indexes some keys."""
    return Check("a buffered record's key", BUFFERED_KEY, column, key_count, "position")
