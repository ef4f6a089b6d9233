"""Duration windows with a `resolution`, which keep one partial result for each bucket of time.

The bucket of the present time is *open*, and lies in the key's state. When time moves past it, it
becomes an entry of the window's ring, and one fold follows those entries as others follow samples.
A bucket's mean is measured from its first sample, and is re-based whenever buckets are merged, so
a large offset costs no accuracy and a flat window has no variance.
"""

import math
from collections.abc import Sequence
from ctypes import sizeof
from dataclasses import dataclass
from typing import Any

from tflo.compiler.site import Site
from tflo.engine.restore_checks import require
from tflo.engine.state import NEVER, earlier
from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native, rarely
from tflo.native.memory import unlikely, view
from tflo.native.simd import greater, lesser
from tflo.native.structs import WORD, Struct
from tflo.plan.node import LABEL, Node, Span
from tflo_ops.windows import samples, statistics
from tflo_ops.windows.aggregates import (
    GREATEST,
    LEAST,
    MOMENTS,
    TOTAL,
    Partial,
    fold,
    merge_moments,
)
from tflo_ops.windows.samples import Bounds, Samples, Strides, gallop
from tflo_ops.windows.statistics import Use, uses
from tflo_ops.windows.window_op import TrailingWindow

STATISTICS = (
    statistics.SUM,
    statistics.COUNT,
    statistics.MEAN,
    statistics.MIN,
    statistics.MAX,
    statistics.VAR,
    statistics.STD,
    statistics.ZSCORE,
)
"""The statistics that can be read from buckets."""
BucketPartial = tuple[float, float, float, float, float, float]
"""A partial result: the count, the sum, the mean minus a pivot, the sum of the squared distances
from the mean, the least sample and the greatest."""
EMPTY = 0.0, 0.0, 0.0, 0.0, math.inf, -math.inf
_MOST_SAMPLES = 2.0**53


class Bucket(Struct):
    """The samples of one bucket. Like any entry of a ring, it starts with a sample and its time."""

    first: float
    since: int
    partial: BucketPartial = EMPTY  # Its pivot is `first`.


@native
def _count(partial: Partial) -> int:
    return int(partial[0])


@native
def _merge(a: Partial, buckets_a: int, b: Partial, buckets_b: int) -> BucketPartial:
    mean, squares = merge_moments(a[2:4], _count(a), b[2:4], _count(b))
    return a[0] + b[0], a[1] + b[1], mean, squares, lesser(b[4], a[4]), greater(b[5], a[5])


@native
def _add(partial: Partial, buckets: int, bucket: Bucket, pivot: float) -> Partial:
    count, total, mean, squares, least, greatest = bucket.partial
    rebased = count, total, (bucket.first - pivot) + mean, squares, least, greatest
    return _merge(partial, buckets, rebased, 1)


@native
def _closed(state: Any, window: Samples, index: int, stride: int) -> Bucket:
    bucket: Bucket = view(Bucket, ring.place(window.ring, index, stride))
    return bucket


_CLOSED = fold("buckets", EMPTY, _add, _merge, read=_closed)


@native
def _before_bucket(ts: int, resolution: int) -> int:
    """The last time before the bucket of `ts`."""
    return earlier(ts, ts % resolution + 1)


@native
def _horizon(ts: int, length: int, resolution: int) -> int:
    """The last time before a window's rounded start."""
    return _before_bucket(earlier(ts, length), resolution)


@native
def _slide(
    window: Samples,
    arena: Arena,
    strides: Strides,
    bucket: Bucket,
    length: int,
    resolution: int,
    ts: int,
) -> Bounds:
    """Close the open bucket if its time is over, and find the bounds of the closed buckets."""
    entries = window.ring
    if unlikely(bucket.since <= _before_bucket(ts, resolution) and _count(bucket.partial) > 0):
        view(Bucket, ring.push(entries, arena, strides[0]))[0] = bucket
        bucket.first, bucket.since, bucket.partial = 0.0, 0, EMPTY
    horizon = _horizon(ts, length, resolution)
    return Bounds(gallop(entries, strides[0], entries.head, horizon), entries.end, False, True)


@native
def _take(bucket: Bucket, x: float, ts: int) -> None:
    x += 0.0  # This turns -0.0 into 0.0.
    if unlikely(_count(bucket.partial) == 0):
        bucket.first, bucket.since = x, ts
    bucket.partial = _merge(bucket.partial, 1, (1.0, x, x - bucket.first, 0.0, x, x), 1)


@native
def _summarise(window: Samples, closed: Partial, bucket: Bucket) -> Any:
    """The window's count and pivot, and the summaries of the aggregates in `_SUMMARIES`."""
    pivot = window.pivot if _count(closed) else bucket.first
    whole = _add(closed, 1, bucket, pivot) if _count(bucket.partial) else closed
    _, total, mean, squares, least, greatest = whole
    return _count(whole), pivot, (total, greatest - least), (mean, squares), (least,), (greatest,)


_SUMMARIES = (TOTAL, MOMENTS, LEAST, GREATEST)


@native
def _check_bucket(bucket: Bucket, is_first: bool, previous: int, resolution: int) -> None:
    count, _, _, squares, least, greatest = bucket.partial
    require(1 <= count < _MOST_SAMPLES and count == _count(bucket.partial) and not squares < 0)
    require(-math.inf < least <= bucket.first <= greatest < math.inf)
    require(is_first or previous // resolution < bucket.since // resolution)


@rarely
def _check(window: Samples, bucket: Bucket, stride: int, resolution: int, now: int) -> None:
    """Check restored buckets: each has samples, and a later interval than the one before it."""
    head, previous, count = window.ring.head, 0, bucket.partial[0]
    for index in range(head, window.ring.end):
        closed = _closed(None, window, index, stride)
        _check_bucket(closed, index == head, previous, resolution)
        previous, count = closed.since, count + closed.partial[0]
    if bucket.partial != EMPTY:
        _check_bucket(bucket, window.ring.end == head, previous, resolution)
        require(bucket.since <= now)
    require(count < _MOST_SAMPLES)


@dataclass(frozen=True)
class Bucketed(TrailingWindow):
    """A duration window of buckets. Its node's own argument is the resolution."""

    name = "bucketed"

    @property
    def entry_words(self) -> int:
        return sizeof(Bucket) // WORD

    def aggregates(self, readers: Sequence[Node]) -> list[Use]:
        return [(_CLOSED, ())]

    def fields(self) -> dict[str, type[Struct]]:
        return {**super().fields(), "open": Bucket}

    def start(self, site: Site) -> str:
        length, resolution = map(site.argument, site.node.args[2:4])
        return f"{site.use(_horizon)}(ts, {length}, {resolution}) + 1"

    def incomplete_until(self, node: Node, since: int) -> int:
        length, resolution = (arg.nanoseconds for arg in node.args[2:4] if isinstance(arg, Span))
        next_bucket = since - since % resolution + resolution
        return min(next_bucket + length - 1, NEVER)

    def emit_slide(self, site: Site, x: str, take: str) -> None:
        length, resolution = map(site.argument, site.node.args[2:4])
        window, bucket, whole = f"{site.state}.samples", f"{site.state}.open", site.temporary()
        bounds = f"{site.use(_slide)}({self.arguments(site)}, {bucket}, {length}, {resolution}, ts)"
        site.line(f"change = {self.moved(site, bounds)}")
        with site.when(take):
            # Labels are only counted, so a bucket need not keep their codes alive.
            sample = "0.0" if site.node.inputs[0].kind is LABEL else x
            site.line(f"{site.use(_take)}({bucket}, {sample}, ts)")
        (closed,) = self.updates(site, f"{site.state}.samples")
        site.line(f"{whole} = {site.use(_summarise)}({window}, {closed}, {bucket})")
        site.line(f"{site.result}_n, {site.result}_pivot = {whole}[0], {whole}[1]")
        for n, (aggregate, _) in enumerate(uses(site.readers)):
            words = "".join(f"{site.result}_{n}_{k}, " for k in range(aggregate.summary))
            site.line(f"{words} = {whole}[{2 + _SUMMARIES.index(aggregate)}]")

    def emit_restore(self, site: Site) -> None:
        window, stride = f"{site.state}.samples", self.layout(site.readers)[0][0]
        resolution = site.argument(site.node.args[3])
        site.line(f"{site.use(_check)}({window}, {site.state}.open, {stride}, {resolution}, ts)")
        super().emit_restore(site)
        site.line(f"{site.use(samples.check_sliding)}({window}, NEVER, 0)")
