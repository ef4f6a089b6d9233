"""The pending timers of a graph's `silence` operators, for a service that must move them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflo.engine.state import NEVER
from tflo.engine.timers import Alarm
from tflo.execution.key_columns import column, touch
from tflo.execution.machine import Machine
from tflo.native.arrays import Ints
from tflo.plan.node import Span
from tflo_ops import detectors
from tflo_ops.detectors import PARKED


class Silence(NamedTuple):
    """One `silence` of a graph, with a timer for each key that has had a sample."""

    machine: Machine
    number: int
    duration: int

    @property
    def due(self) -> Ints:
        """By slot, when the timer is due, or `NEVER` if none is pending."""
        return column(self.machine, f"t{self.number}.due")

    @property
    def order(self) -> Ints:
        """By slot, how many steps the graph had taken before the one that set the timer."""
        return column(self.machine, f"t{self.number}.order")

    def own_due(self, slots: Ints) -> Ints:
        """When some keys' timers are due in event time, if their latest records were samples."""
        last = column(self.machine, "header.last")[slots]
        due: Ints = np.minimum(last, PARKED - 2 - self.duration) + self.duration + 1
        return due

    def move(self, slots: Ints, due: Ints | int) -> None:
        """Move some pending timers."""
        self.due[slots] = due
        touch(self.machine, slots)

    def cancel(self, slots: Ints) -> None:
        """Cancel some pending timers."""
        self.order[slots] = 0
        self.machine.core.worker.timers -= len(slots)
        self.move(slots, NEVER)


def has_timer(machine: Machine) -> NDArray[np.bool_]:
    """By slot, whether the key has a pending timer of any operator."""
    found = np.zeros(machine.core.blocks.count, np.bool_)
    for node, number in machine.layout.numbers.items():
        if node.op.timers:
            path = f"t{number}.due" if node.op.timers is Alarm else f"t{number}.alarm.due"
            found |= column(machine, path) != NEVER
    return found


def silences_of(machine: Machine) -> list[Silence]:
    """Each `silence` of a graph."""
    return [
        Silence(machine, number, argument.nanoseconds)
        for node, number in machine.layout.numbers.items()
        for argument in node.args
        if node.op is detectors.silence and isinstance(argument, Span)
    ]


def adopt_silences(machine: Machine) -> None:
    """After a restore, park the timers if the graph is a fleet's, and otherwise unpark them."""
    for silence in silences_of(machine):
        if machine.plan.options.is_fleet:
            slots = np.flatnonzero(silence.due < PARKED)
            # A migration numbers the timers that it sets from one step later.
            silence.order[slots] = np.minimum(silence.order[slots], max(machine.core.steps - 1, 0))
            silence.move(slots, PARKED)
        else:
            slots = np.flatnonzero(silence.due == PARKED)
            silence.move(slots, np.maximum(silence.own_due(slots), machine.core.watermark + 1))
