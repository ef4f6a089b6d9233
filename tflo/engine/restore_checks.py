"""Checks that operators run on their own state, in compiled code, after a restore."""

from typing import Any

from tflo.engine.state import NEVER, Worker
from tflo.engine.timers import REACH, Pending, Timers, rebuild, show_earliest
from tflo.errors import SnapshotError
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, view


@native
def require(condition: bool) -> None:
    """Raise `SnapshotError` unless the condition is true."""
    if not condition:
        raise SnapshotError("The snapshot is damaged: an operator's state contradicts itself.")


@native
def is_order(order: int, steps: int) -> bool:
    """Whether a timer could have this order in a graph that has taken `steps` steps."""
    return 0 <= order < 2 * REACH and order % REACH <= steps


@rarely
def timers(cell: Any, steps: int) -> None:
    """Check an operator's restored `Timers`, and rebuild their heap."""
    own = view(Timers, address_of(cell))
    require(own.pending.head == 0 and 0 <= own.last_id < REACH)
    entries, last = view(Pending, own.pending.data), 0
    for index in range(own.pending.end):
        require(last < entries[index].id <= own.last_id and is_order(entries[index].order, steps))
        last = entries[index].id
    rebuild(own)
    show_earliest(own)
    # The engine counts one timer for an alarm that is set.
    view(Worker, own.alarm.worker).timers += own.live - (own.alarm.due != NEVER)
