"""Reads a message's time and key in Python, for the few messages that a service must look at."""

from collections.abc import Mapping
from typing import Any

from tflo.adapters import times
from tflo.adapters.field_paths import find, value_of
from tflo.engine.python_values import is_same, plain
from tflo.engine.state import NO_TIME
from tflo.plan.fields import Field
from tflo.plan.plan import Plan
from tflo.rows import Record, Tick
from tflo.runner.runner import SideRecord


def _read(field: Field, record: Any) -> Any:
    source: Any = field.source
    if isinstance(source, str):
        return value_of(record, source)
    return source(Record(record) if isinstance(record, Mapping) else record)


def time_of(plan: Plan, message: Any) -> int:
    """A message's time, or `NO_TIME` if it has none that the graph could read."""
    timestamp = plan.timestamp
    try:
        if type(message) is SideRecord:
            timestamp = plan.sources[plan.number_of(message.name) - 1].timestamp
            message = message.record
        if timestamp is None:
            return NO_TIME
        ts = message.ts if type(message) is Tick else _read(timestamp.field, message)
        ns = times.nanoseconds_of(ts, times.scale_of(plan, timestamp), times.zone_of(plan))
    except Exception:  # The graph reports what is wrong with the message.
        return NO_TIME
    return NO_TIME if ns == times.UNUSABLE else ns


def key_of(plan: Plan, message: Any) -> Any:
    """A main record's key, or None if the message has none that the graph could read."""
    if type(message) in (SideRecord, Tick):
        return None
    try:
        parts = tuple(_read(field, message) for field in plan.key_fields)
        return plain(parts if plan.key_is_list else parts[0], tuples=True)
    except Exception:
        return None


def has_values(message: Any, values: Mapping[str, Any]) -> bool:
    """Whether a record has these values in these fields."""
    record = message.record if type(message) is SideRecord else message
    return all(is_same(find(record, name), value) for name, value in values.items())
