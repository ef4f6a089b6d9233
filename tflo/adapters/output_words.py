"""Converts the values of undelivered rows back into the 8-byte words of their outputs.

A result frame is built from words, and starts with any rows that the caller has not yet taken.
An output whose words only point to its value, such as a match, is converted by `Kind.reader`.
"""

from typing import Any

import numpy as np

from tflo.absent import Absent, encode
from tflo.adapters import times
from tflo.engine.python_values import codes_of, plain
from tflo.engine.values import NO_TICK
from tflo.execution.machine import Machine
from tflo.plan.node import LABEL, SPAN, TIME, Kind


def style_of(machine: Machine) -> times.TimeStyle:
    """The converter from nanoseconds to the type of time that a machine's rows have."""
    return times.TimeStyle.of(machine.plan, machine.time_sample[0])


def words_of(machine: Machine, kind: Kind, value: Any) -> list[int]:
    """The words of a row's output. A value of another kind raises a TypeError or ValueError."""
    if kind.is_int:
        scale, zone = times.scale_of(machine.plan), times.zone_of(machine.plan)
        return [
            times.nanoseconds_of(value, scale, zone)
            if kind in (TIME, SPAN)
            else int(np.int64(value))
        ]
    rest = [0] * len(kind.fields)
    if kind.reader and value is not None:
        number, rest = 0.0, kind.reader.words_of(machine, value)
    elif value is None or isinstance(value, Absent):
        number = NO_TICK if value is None else encode(value)
    elif kind.item:
        if type(value) is not list or len(value) > len(rest):
            raise TypeError(f"{value!r} is no list of up to {len(rest)} items")
        items = [*value, *[Absent.Missing] * (len(rest) - len(value))]
        number, rest = len(value), [words_of(machine, kind.item, item)[0] for item in items]
    elif kind.fields:
        parts = zip(kind.fields, [value] if kind.is_lone_int else value, strict=True)
        number, rest = 0.0, [words_of(machine, part, field)[0] for (_, part), field in parts]
    elif kind is LABEL:
        number = codes_of(machine.core.labels, [plain(value)], tuples=False)[0]
    else:
        number = kind.choices.index(value) if kind.choices else value + 0.0
    if kind is LABEL and number < 0:
        raise TypeError(f"{value!r} cannot be a label")
    return [np.float64(number).view(np.int64).item(), *rest]
