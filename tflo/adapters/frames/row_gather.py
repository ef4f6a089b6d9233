"""Compiled copying of a stepped batch into the order of its rows."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflo.engine.state import Core
from tflo.execution.machine import Machine
from tflo.execution.threads import split
from tflo.native.arrays import Ints, Slots, address, addresses
from tflo.native.heap import Item
from tflo.native.jit import parallel_entry
from tflo.native.memory import int32s, ints, prefetch, view
from tflo.native.structs import WORD
from tflo.native.vector import LINE

_BLOCK = 32


@parallel_entry
def _gather(
    picks: int, column: int, others: int, step: int, out: int, start: int, stop: int
) -> None:
    for row in range(start, stop):
        pick = int32s(picks)[row] + 0
        if pick < 0:
            ints(out)[row] = ints(others + ~pick * step)[0]
        else:
            ints(out)[row] = ints(column)[pick] if column else pick


def gather(
    machine: Machine, picks: Slots, column: Ints | None, others: Any, first: Sequence[int]
) -> Ints:
    """`first`, then for each pick n the n-th of `column`, and for ~n the n-th of `others`.

    If `column` is None its n-th is n. `others` may be one int for all.
    """
    out, others = np.empty(len(first) + len(picks), np.int64), np.asarray(others, np.int64)
    out[: len(first)], rest = first, out[len(first) :]
    places = address(picks), address(column), address(others), sum(others.strides), address(rest)
    split(
        functools.partial(_gather.compiled(), *places), machine.plan.options.workers, 0, len(rest)
    )
    return out


@parallel_entry
def look_up(picks: int, count: int, table: int, out: int) -> None:
    """Replace each pick that is not negative by its entry in a table of int64."""
    for row in range(count):
        pick = int32s(picks)[row]
        int32s(out)[row] = ints(table)[pick] if pick >= 0 else pick


@parallel_entry
def _transpose(core: Core, table: int, start: int, stop: int) -> None:
    listed, width = view(Item, core.events.data), core.event_size // WORD
    for first in range(start, stop, _BLOCK):
        end = min(first + _BLOCK, stop)
        for index in range(first, end):
            ints(ints(table)[0])[index] = listed[index].first
            for offset in range(0, core.event_size + LINE - 1, LINE):
                prefetch(listed[min(index + _BLOCK, stop - 1)].third + offset)
        for word in range(1, width):
            for index in range(first, end):
                ints(ints(table)[word])[index] = ints(listed[index].third)[word]


def event_columns(machine: Machine) -> list[Ints]:
    """A column for each word of the arranged events. In the first, each one's place is its row."""
    core = machine.core
    count = core.events.count
    columns = list(np.empty((core.event_size // WORD, count), np.int64))
    if count:
        table = addresses(columns)
        work = functools.partial(_transpose.compiled(), core, address(table))
        split(work, machine.plan.options.workers, 0, count, cost=len(columns))
    return columns
