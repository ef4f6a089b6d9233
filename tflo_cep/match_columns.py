"""Sorts the records of many matches by step, for the list columns of a result frame."""

import functools

import numpy as np

from tflo.engine.state import NO_TIME
from tflo.engine.values import no_tick
from tflo.execution.threads import split
from tflo.native.arrays import Floats, Ints, address, addresses
from tflo.native.jit import parallel_entry
from tflo.native.memory import floats, ints
from tflo_cep.matcher.chains import chain_at, measures_of
from tflo_cep.matcher.state import taken_by


@parallel_entry
def _count(workers: int, offsets: int, counts: int, start: int, stop: int) -> None:
    """Count each step's records in each match. `counts` has the address of each step's array."""
    for row in range(start, stop):
        if ints(workers)[row] != NO_TIME:
            chain = chain_at(ints(workers)[row], ints(offsets)[row])
            for index in range(chain.length):
                ints(ints(counts)[taken_by(chain)[index].step])[row] += 1


@parallel_entry
def _place(
    workers: int,
    offsets: int,
    cursors: int,
    out: int,
    measures: int,
    count: int,
    start: int,
    stop: int,
) -> None:
    """Write each record's position at the cursor of its step and match, and `count` measures."""
    for row in range(start, stop):
        if ints(workers)[row] == NO_TIME:
            for index in range(count):
                floats(ints(measures)[index])[row] = no_tick()
            continue
        chain = chain_at(ints(workers)[row], ints(offsets)[row])
        for index in range(chain.length):
            taken = taken_by(chain)[index]
            cursor = ints(ints(cursors)[taken.step])
            ints(ints(out)[taken.step])[cursor[row]] = taken.position
            cursor[row] += 1
        for index in range(count):
            floats(ints(measures)[index])[row] = floats(measures_of(chain))[index]


def by_step(
    workers: Ints, offsets: Ints, steps: int, measures: int, threads: int
) -> tuple[list[tuple[Ints, Ints]], Floats]:
    """Each step's list offsets and positions, and a row for each measure.

    A match is given by the worker and offset of its chain. With no match, the lists are empty.
    """
    chains, count = (address(workers), address(offsets)), len(workers)
    # The counts start two places in, so that their running sums are the matches' starts one place
    # in. Those serve as cursors, and end up as the matches' ends.
    ends = np.zeros((steps, count + 2), np.int64)
    counts, cursors = addresses(list(ends[:, 2:])), addresses(list(ends[:, 1:]))
    split(functools.partial(_count.compiled(), *chains, address(counts)), threads, 0, count)
    np.cumsum(ends, axis=1, out=ends)
    positions = [np.empty(total, np.int64) for total in ends[:, -1]]
    values = np.empty((measures, count))
    tables = cursors, addresses(positions), addresses(list(values))
    place = functools.partial(_place.compiled(), *chains, *map(address, tables), measures)
    split(place, threads, 0, count)
    return list(zip(ends[:, :-1], positions, strict=True)), values
