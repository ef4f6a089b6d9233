"""Work on a long batch, shared between threads and cut short enough for Ctrl-C to be seen."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from tflo.engine.batch_steps import GROUPS
from tflo.native.arrays import array_at

ROWS_PER_THREAD = 10_000
"""A thread is not worth starting for fewer."""
_ROWS_PER_CALL = 1 << 18


def slices(start: int, stop: int, size: int = _ROWS_PER_CALL) -> Iterator[tuple[int, int]]:
    """The bounds of the slices of a range."""
    return ((first, min(first + size, stop)) for first in range(start, stop, size))


def share_out(
    work: Callable[[int, int, int], object],
    shares: int,
    start: int,
    stop: int,
    report: Callable[[int, int], object] | None = None,
) -> None:
    """Call `work(share, first, end)` for each share, in its own thread, on each slice in order.

    The calling thread calls `report(first, stop)` before each of its slices.
    """
    stopped = threading.Event()
    size = min(max(stop // 100, 1024), _ROWS_PER_CALL) if report else _ROWS_PER_CALL

    def run(share: int) -> None:
        for first, end in slices(start, stop, size):
            if report and not share:
                report(first, stop)
            if not stopped.is_set():
                work(share, first, end)

    if shares == 1:
        run(0)
        return
    # A pool that outlived the call would have no threads in a forked child.
    with ThreadPoolExecutor(shares - 1, "tflo") as pool:
        try:
            try:
                others = [pool.submit(run, share) for share in range(1, shares)]
            except RuntimeError as error:
                raise MemoryError("tflo has no room to start a thread. Give threads=1.") from error
            run(0)
            for other in others:
                other.result()
        finally:
            stopped.set()


def divide_keys(slots: int, count: int, keys: int, shares: int) -> tuple[int, NDArray[np.uint8]]:
    """Give each share about as many records. A key's group is `slot >> shift` modulo `GROUPS`.

    The result is the shift, and for each share a row that is 1 at its groups. Neighbours stay
    together where there are enough of them, or each core would prefetch the other's blocks.
    """
    shift = min(max(keys.bit_length() - 7, 0), 6)
    sample = array_at(slots, count, np.int32)[:: count // 4096 | 1]
    sizes = np.bincount(sample >> shift & GROUPS - 1, minlength=GROUPS).tolist()
    members, loads = np.zeros((shares, GROUPS), np.uint8), [0] * shares
    for group in sorted(range(GROUPS), key=sizes.__getitem__, reverse=True):
        share = loads.index(min(loads))
        members[share, group] = 1
        loads[share] += sizes[group] + 1
    return shift, members


def split(work: Callable[[int, int], object], threads: int, start: int, stop: int) -> None:
    """Call `work(first, end)` on parts of a range, whose rows take a few nanoseconds each."""
    shares = max(min(threads, (stop - start) // (8 * ROWS_PER_THREAD)), 1)
    if shares == 1:
        for bounds in slices(start, stop):
            work(*bounds)
        return
    size = -(-(stop - start) // shares)

    def part(share: int, first: int, end: int) -> None:
        offset = start + share * size
        work(min(offset + first, stop), min(offset + end, stop))

    share_out(part, shares, 0, size)
