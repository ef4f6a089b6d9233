"""`merge` and `join` against brute force, sync and async."""

import asyncio
import itertools
import random
import weakref
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tflo
from tests.interfaces import as_async, drain
from tflo import Tick


async def haltingly(records):
    for number, record in enumerate(records):
        if number % 3 == 0:
            await asyncio.sleep(0)
        yield record


MIXES = [[iter], [as_async], [haltingly], [list, haltingly], [as_async, iter]]


def mixed(mix, sources):
    return [wrap(source) for wrap, source in zip(itertools.cycle(mix), sources, strict=False)]


def collect(result):
    return drain(result) if hasattr(result, "__aiter__") else list(result)


def random_source(rng, name):
    times = sorted(rng.choices(range(30), k=rng.randrange(25)))
    return [
        {"ts": t, "k": rng.choice(["a", "b", 1, None]), "id": (name, n)}
        for n, t in enumerate(times)
    ]


def at(*times):
    return [{"ts": time, "k": 1} for time in times]


@pytest.mark.parametrize("mix", MIXES)
def test_merge_is_a_stable_sort(mix):
    rng = random.Random(1)
    for count in list(range(5)) * 6:
        sources = [random_source(rng, name) for name in range(count)]
        expected = sorted(itertools.chain(*sources), key=lambda record: record["ts"])
        assert collect(tflo.merge(*mixed(mix, sources), timestamp="ts")) == expected


@pytest.mark.parametrize("mix", MIXES)
def test_join_gives_every_close_pair_as_its_later_record_comes(mix):
    rng = random.Random(2)
    for within in [0, 1, 4, 50] * 8:
        left, right = random_source(rng, 0), random_source(rng, 1)
        expected = [
            (a, b)
            for a in left
            for b in right
            if a["k"] is not None and a["k"] == b["k"] and abs(a["ts"] - b["ts"]) <= within
        ]
        expected.sort(key=lambda pair: sorted(((r["ts"], r["id"]) for r in pair), reverse=True))
        pairs = tflo.join(*mixed(mix, [left, right]), key="k", within=f"{within}s", unit="s")
        assert collect(pairs) == expected


def test_all_kinds_of_time_and_record_mix():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    seconds = int(start.timestamp())
    times = [
        seconds,
        np.datetime64("2026-01-01T00:00:00.000000001"),
        pd.Timestamp("2026-01-01T00:00:00.000000002Z"),
        "2026-01-01T01:00:00.000000003+01:00",
        seconds + 0.5,
        datetime(2026, 1, 1, 0, 0, 1),
        (start + timedelta(seconds=2)).astimezone(timezone(timedelta(hours=-5))),
        np.int64(seconds + 3),
    ]
    records = [(SimpleNamespace if n % 2 else dict)(ts=time) for n, time in enumerate(times)]
    for timestamp in ("ts", lambda e: e.ts, lambda e: [e.ts][0]):
        sources = [[record, record] for record in reversed(records)]
        merged = tflo.merge(*sources, timestamp=timestamp, unit="s")
        assert list(map(id, merged))[::2] == list(map(id, records))


def test_join_keys_and_differently_named_fields():
    left = [{"ts": 0.1, "a": 1, "b": "x"}, {"ts": 0.1, "a": np.nan, "b": "x"}]
    right = [SimpleNamespace(t=0.4, c=np.float64(1), d="x"), SimpleNamespace(t=0.4, c=None, d="x")]
    options = {"within": "300ms", "unit": "s", "right_timestamp": "t"}
    for key, right_key in [(["a", "b"], ["c", "d"]), (lambda e: (e.a, e.b), lambda e: (e.c, e.d))]:
        assert list(tflo.join(left, right, key, right_key=right_key, **options)) == [
            (left[0], right[0])
        ]
    assert len(list(tflo.join(left, right, **options))) == 4


@pytest.mark.parametrize("mix", MIXES[:3])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (at(2, 1), tflo.OutOfOrderError, "source 1 went back from 2 to 1 at position 1"),
        ([Tick(2), *at(1)], tflo.OutOfOrderError, "from 2 to 1 at position 0"),
        (at(1.0, np.nan), tflo.FieldError, "source 1.*position 1.*needs a time"),
        (at(1.0, -np.inf), tflo.FieldError, "out of range"),
        (at("2026-01-01"), tflo.FieldError, "needs a unit"),
        ([{"time": 1}], tflo.FieldError, "source 1.*position 0 has no field 'ts'"),
    ],
)
def test_bad_records(mix, bad, error, message):
    with pytest.raises(error, match=message) as caught:
        collect(tflo.merge(*mixed(mix, [at(0, 5), bad])))
    records = [record for record in bad if type(record) is dict]
    assert (caught.value.position, caught.value.field) == (len(records) - 1, "ts")


def test_errors_of_joins_and_batches_are_located():
    with pytest.raises(tflo.FieldError) as caught:
        list(tflo.join([*at(1), {"ts": 1, "k": 0.5}], [], "k", within="1s", unit="s"))
    assert (caught.value.position, caught.value.field) == (1, "k")
    with pytest.raises(ZeroDivisionError) as caught:
        list(tflo.join(at(-1, 0), [], lambda e: 1 // e.ts, within="1s", unit="s"))
    assert caught.value.position == 1
    with pytest.raises(tflo.OutOfOrderError) as caught:
        list(tflo.stream(at(1, 3, 2)).batch(5, timestamp="ts"))
    assert (caught.value.position, caught.value.field) == (2, "ts")


def test_bad_arguments():
    with pytest.raises(TypeError, match="iterables of records, but got a dict"):
        tflo.merge({"ts": 1})
    with pytest.raises(ValueError, match="unit must be"):
        tflo.merge([], unit="sec")
    with pytest.raises(ValueError, match="as many fields"):
        tflo.join([], [], "a", right_key=["a", "b"], within="1s")
    with pytest.raises(tflo.FieldError, match="needs a unit"):
        list(tflo.join(at(1), at(1), "k", within="1s"))
    with pytest.raises(tflo.FieldError, match=r"right source.*position 1.*a key is"):
        list(tflo.join([], [*at(1), {"ts": 1, "k": 0.5}], "k", within="1s", unit="s"))


def test_ticks_keep_their_place_and_stale_ones_go():
    merged = tflo.merge([*at(1), Tick(0), Tick(4)], at(3, 5))
    assert list(merged) == [*at(1, 3), Tick(4), *at(5)]


def test_results_go_into_a_stream():
    assert list(tflo.stream(tflo.merge(at(1, 3), at(2))).tflo(lambda t: t.prop("ts"))) == [1, 2, 3]
    pairs = tflo.join(as_async(at(1)), at(3), "k", within="2s", unit="s")
    gaps = tflo.stream(pairs).tflo(lambda t: t.prop(lambda p: p[1]["ts"] - p[0]["ts"]))
    assert drain(gaps) == [2]


def test_join_forgets_keys_that_fall_silent():
    class Event(SimpleNamespace):
        __hash__ = object.__hash__

    alive, sizes = weakref.WeakSet(), []

    def events():
        for n in range(1000):
            alive.add(event := Event(ts=n, k=n))
            sizes.append(len(alive))
            yield event
        del event
        yield from [Tick(2000), Tick(2001)]
        sizes.append(len(alive))

    assert list(tflo.join(events(), [], "k", within="10s", unit="s")) == []
    assert max(sizes) <= 13
    assert sizes[-1] == 0


class Live:
    """A source that stays quiet once it has given its records."""

    def __init__(self, *records):
        self.records, self.given, self.closed = iter(records), 0, 0

    def __aiter__(self):
        return self

    async def __anext__(self):
        record = next(self.records, None) or await asyncio.Event().wait()
        if isinstance(record, Exception):
            raise record
        self.given += 1
        return record

    async def aclose(self):
        self.closed += 1


@pytest.mark.parametrize("ending", ["close", "cancel", "cancel at once", "error"])
def test_async_sources_are_read_lazily_and_closed(ending):
    async def main():
        last = OSError("gone") if ending == "error" else None
        busy, quiet = Live(*at(*range(100))), Live(Tick(1), last)
        merged = tflo.merge(busy, quiet)
        if ending != "cancel at once":
            assert [await anext(merged) for _ in range(3)] == [*at(0, 1), Tick(1)]
        assert busy.given <= 4
        if ending == "close":
            await merged.aclose()
        else:
            task = asyncio.ensure_future(anext(merged))
            await asyncio.sleep(0)
            if ending != "error":
                task.cancel()
            with pytest.raises(OSError if ending == "error" else asyncio.CancelledError):
                await task
        assert (busy.closed, quiet.closed, len(asyncio.all_tasks())) == (1, 1, 1)

    asyncio.run(main())


def test_a_source_that_cannot_start_is_reported_while_another_is_quiet():
    with pytest.raises(OSError, match="refused"):
        drain(tflo.merge(Live(), Live(OSError("refused"))))


def test_async_sources_wait_together():
    async def main():
        barrier = asyncio.Barrier(2)

        async def source():
            for record in at(1, 2, 3):
                await barrier.wait()
                yield record

        async with asyncio.timeout(30):
            return [record async for record in tflo.merge(source(), source())]

    assert asyncio.run(main()) == at(1, 1, 2, 2, 3, 3)
