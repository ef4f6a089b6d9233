"""Work on a long batch, shared between threads and cut short enough for Ctrl-C to be seen."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflo.engine.chains import GROUPS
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
    size = min(max(stop // 100, 1024), _ROWS_PER_CALL) if report else _ROWS_PER_CALL

    def steps(share: int) -> Iterator[object]:
        for first, end in slices(start, stop, size):
            if report and not share:
                report(first, stop)
            yield work(share, first, end)

    _in_threads(steps, shares)


class Job(NamedTuple):
    """Some rows to step in order. `subject` says through which stages, or with which state."""

    subject: int
    start: int
    stop: int
    rows: int
    """How many are best stepped at a time."""


def take_jobs(
    work: Callable[[int, int, int, int], object],
    jobs: list[Job],
    threads: int,
    report: Callable[[int, int], object] | None = None,
) -> None:
    """Let each thread take the next job, and call `work(thread, subject, first, end)` on it."""
    waiting, count = deque([*jobs, *[None] * threads]), max(job.stop for job in jobs)
    total, done = sum(job.stop - job.start for job in jobs), [0] * threads

    def steps(thread: int) -> Iterator[object]:
        while job := waiting.popleft():
            size = min(max(count // 100, 1024), _ROWS_PER_CALL) if report else 4 * _ROWS_PER_CALL
            for first, end in slices(job.start, job.stop, max(size, job.rows)):
                if report and not thread:
                    report(sum(done) * count // total, count)
                yield work(thread, job.subject, first, end)
                done[thread] += end - first

    _in_threads(steps, threads)


def _in_threads(steps: Callable[[int], Iterator[object]], count: int) -> None:
    """Exhaust `steps(n)` in the n-th thread. If one raises, the others stop at their next step."""
    if count == 1:
        deque(steps(0), 0)
        return
    errors: list[BaseException] = []

    def run(number: int) -> None:
        try:
            for _ in steps(number):
                if errors:
                    return
        except BaseException as error:
            errors.append(error)

    # Threads that outlived the call would be missing in a forked child.
    started = []
    try:
        for number in range(1, count):
            thread = threading.Thread(target=run, args=(number,), name="tflo")
            try:
                thread.start()
            except RuntimeError as error:
                raise MemoryError("tflo has no room to start a thread. Give threads=1.") from error
            started.append(thread)
        run(0)
    except BaseException as error:
        errors.append(error)
    while started:  # The threads use the caller's memory, so not even Ctrl-C may leave them behind.
        try:
            started[-1].join()
            started.pop()
        except BaseException as error:
            errors.append(error)
    if errors:
        raise errors[0]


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


def split(
    work: Callable[[int, int], object], threads: int, start: int, stop: int, cost: int = 1
) -> None:
    """Call `work(first, end)` on parts of a range. A row takes `cost` times a few nanoseconds."""
    shares = max(min(threads, cost * (stop - start) // (8 * ROWS_PER_THREAD)), 1)
    if shares == 1:
        for bounds in slices(start, stop):
            work(*bounds)
        return
    size = -(-(stop - start) // shares)

    def part(share: int, first: int, end: int) -> None:
        offset = start + share * size
        work(min(offset + first, stop), min(offset + end, stop))

    share_out(part, shares, 0, size)
