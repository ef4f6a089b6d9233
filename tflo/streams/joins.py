"""Merges and joins of sources that are sorted by time.

One plain generator serves sync and async sources. An async source is wrapped in a `_Feed`, which
yields itself while its next record has not come. The generator passes it on, and `_drive` waits.
"""

import asyncio
import contextlib
import functools
import heapq
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar, overload

from tflo.adapters.timelines import SourceField, Timeline
from tflo.durations import Duration, nanoseconds
from tflo.engine.python_values import plain
from tflo.options import Getter, Key
from tflo.plan.fields import Field, key_fields_of
from tflo.rows import Tick
from tflo.streams.live_reader import ENDED, PENDING, LiveReader
from tflo.streams.stream import is_source

Item = TypeVar("Item")
Left = TypeVar("Left")
Right = TypeVar("Right")
Source: TypeAlias = Iterable[Item] | AsyncIterable[Item]
_SIDES = ("the left source", "the right source")


@overload
def merge(  # type: ignore[overload-overlap]
    *sources: Iterable[Item], timestamp: Getter = "ts", unit: str | None = None
) -> Generator[Item, None, None]: ...
@overload
def merge(
    *sources: Source[Item], timestamp: Getter = "ts", unit: str | None = None
) -> AsyncGenerator[Item, None]: ...
def merge(*sources: Any, timestamp: Getter = "ts", unit: str | None = None) -> Any:
    """Yield the records and `Tick`s of sorted sources in order of time. It is async if any is.

    Of equal times, an earlier source's come first. A record comes out once every source has shown
    its next time, so give one that falls quiet a `heartbeat`. Numbers need a `unit` only beside
    other kinds of time.

    >>> import tflo
    >>> list(tflo.merge([{"ts": 1}, {"ts": 4}], [{"ts": 2}]))
    [{'ts': 1}, {'ts': 2}, {'ts': 4}]
    """
    timeline, field = Timeline(unit, has_duration=False), Field.of(timestamp, "timestamp")
    followers = [timeline.follower(field, f"source {number}") for number in range(len(sources))]
    return _run("merge", sources, functools.partial(_merged, followers, bare=True))


@overload
def join(  # type: ignore[overload-overlap]
    left: Iterable[Left | Tick],
    right: Iterable[Right | Tick],
    key: Key | None = None,
    *,
    within: Duration,
    timestamp: Getter = "ts",
    unit: str | None = None,
    right_key: Key | None = None,
    right_timestamp: Getter | None = None,
) -> Generator[tuple[Left, Right], None, None]: ...
@overload
def join(
    left: Source[Left | Tick],
    right: Source[Right | Tick],
    key: Key | None = None,
    *,
    within: Duration,
    timestamp: Getter = "ts",
    unit: str | None = None,
    right_key: Key | None = None,
    right_timestamp: Getter | None = None,
) -> AsyncGenerator[tuple[Left, Right], None]: ...
def join(
    left: Any,
    right: Any,
    key: Key | None = None,
    *,
    within: Duration,
    timestamp: Getter = "ts",
    unit: str | None = None,
    right_key: Key | None = None,
    right_timestamp: Getter | None = None,
) -> Any:
    """Yield `(left, right)` for every two records of one key that are at most `within` apart.

    The sources are read as by `merge`, and a pair comes out with its later record. Only the last
    `within` of records is kept. A record whose key is null has no partner. `right_key` and
    `right_timestamp` are for a right source whose fields have other names.

    The records that wait for a partner are kept here, outside any graph, so no snapshot has them
    and a restart loses their pairs. To combine streams with state that snapshots hold, read one as
    a side source: `t.source(name)` in `build`, and `through(graph, sources={name: records})`.

    >>> import tflo
    >>> orders, payments = [{"id": 7, "ts": 1}], [{"id": 7, "ts": 3}, {"id": 7, "ts": 9}]
    >>> list(tflo.join(orders, payments, key="id", within="5s", unit="s"))
    [({'id': 7, 'ts': 1}, {'id': 7, 'ts': 3})]
    """
    span, timeline = nanoseconds(within, "within", zero=True), Timeline(unit, has_duration=True)
    stamps = (timestamp, timestamp if right_timestamp is None else right_timestamp)
    fields = [key_fields_of(key)[0], key_fields_of(key if right_key is None else right_key)[0]]
    if len(fields[0]) != len(fields[1]):
        raise ValueError(f"key is {key!r}, so right_key needs as many fields, not {right_key!r}.")
    followers = [timeline.follower(Field.of(stamps[n], "timestamp"), _SIDES[n]) for n in (0, 1)]
    keys = list(map(_key_reader, fields, _SIDES))
    return _run("join", (left, right), lambda both: _joined(_merged(followers, both), keys, span))


def _merged(
    followers: list[Callable[[Any], Any]], sources: Iterable[Iterable[Any]], bare: bool = False
) -> Generator[Any, None, None]:
    """Yield the records if `bare`, or else reused lists `[time, source's number, record, ...]`."""
    heap: list[list[Any]] = []
    for number, (source, time_of) in enumerate(zip(sources, followers, strict=True)):
        # Before any time, so that each source is read once before anything comes out.
        heap.append([-float("inf"), number, None, iter(source), time_of])
    unread, replace = len(heap), heapq.heapreplace
    while heap:
        head = heap[0]
        if unread:
            unread -= 1
        else:
            yield head[2] if bare else head
        for record in head[3]:
            if type(record) is _Feed:
                yield record
            elif (time := head[4](record)) is not None:
                head[0], head[2] = time, record
                replace(heap, head)
                break
        else:
            heapq.heappop(heap)


def _key_reader(fields: list[Field], source: str) -> Callable[[Any, int], Any]:
    """A function of a record and its position that gives the key, or None if any of it is null."""
    if len(fields) != 1:
        readers = [_key_reader([field], source) for field in fields]
        return lambda record, at: _whole(tuple([read(record, at) for read in readers]))
    reader = SourceField(fields[0], source)

    def key_of(record: Any, position: int) -> Any:
        key = reader.read(record, position)
        if type(key) is str or type(key) is int:
            return key
        try:
            return _whole(plain(key, tuples=True))
        except (TypeError, ValueError) as reason:
            raise reader.refusal(position, key, reason) from None

    return key_of


def _whole(key: object) -> object:
    """A key with a null part is null."""
    return None if isinstance(key, tuple) and None in key else key


def _joined(
    entries: Iterator[Any], keys: list[Callable[[Any, int], Any]], span: int
) -> Generator[Any, None, None]:
    """Pair merged entries. `recent` has each side's records by key, and `ends` their expiries."""
    recent: tuple[dict[Any, deque[Any]], ...] = ({}, {})
    ends: deque[tuple[int, dict[Any, deque[Any]], Any]] = deque()
    positions = [0, 0]
    for entry in entries:
        if type(entry) is _Feed:
            yield entry
            continue
        time, side, record, _, _ = entry
        while ends and ends[0][0] < time:
            _, table, key = ends.popleft()
            if len(table[key]) == 1:
                del table[key]
            else:
                table[key].popleft()
        if type(record) is Tick:
            continue
        key = keys[side](record, positions[side])
        positions[side] += 1
        if key is None:
            continue
        for other in recent[1 - side].get(key, ()):
            yield (other, record) if side else (record, other)
        table = recent[side]
        if key in table:
            table[key].append(record)
        else:
            table[key] = deque((record,))
        ends.append((time + span, table, key))


def _run(name: str, sources: tuple[Any, ...], combine: Callable[[Any], Iterator[Any]]) -> Any:
    for source in sources:
        if not is_source(source):
            raise TypeError(
                f"{name} needs iterables of records, but got a {type(source).__name__}."
            )
    if any(isinstance(source, AsyncIterable) for source in sources):
        return _drive(sources, combine)
    return combine(sources)


class _Feed(LiveReader):
    """An async source as an iterator. It reads one record ahead, so that sources wait together."""

    def __iter__(self) -> Iterator[Any]:
        while (record := self.record) is not ENDED:
            if record is not PENDING:
                self.start()
            yield self if record is PENDING else record


async def _drive(
    sources: tuple[Any, ...], combine: Callable[[Any], Iterator[Any]]
) -> AsyncGenerator[Any, None]:
    async with contextlib.AsyncExitStack() as stack:
        inputs, feeds = list(sources), []
        for number, source in enumerate(sources):
            if isinstance(source, AsyncIterable):
                inputs[number] = feed = _Feed(source)
                stack.push_async_callback(feed.close)
                feeds.append(feed)
        # A reader's task that has not started would not close its source.
        await asyncio.sleep(0)
        for feed in feeds:
            feed.start()
        # Wait together, so that a source that cannot start is reported if another is quiet.
        first = [asyncio.create_task(feed.wait()) for feed in feeds]
        try:
            await asyncio.gather(*first)
        finally:
            for task in first:
                task.cancel()
        for item in combine(inputs):
            if type(item) is _Feed:
                await item.wait()
            else:
                yield item
