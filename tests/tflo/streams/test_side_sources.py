"""Streams with `sources=`: the order of the merge, its lookahead, and quiet sources."""

import asyncio
import heapq
import itertools
import random

import pytest

import tflo
from tflo import OutOfOrderPolicy, Tick

ERROR, BUFFER = OutOfOrderPolicy.Error, OutOfOrderPolicy.Buffer("3s")


def build(t):
    t.timestamp("ts", unit="s")
    bid, limit = t.source("quotes").prop("x"), t.table("limits").prop("x")
    return {
        "x": t.prop("x"),
        "bid": bid.fill(-1),
        "limit": limit.fill(-1),
        "quiet": bid.silence("4s"),
    }


def at(ts, x=0):
    return {"k": "a", "ts": ts, "x": x}


def records(seed, jitter=0):
    rng = random.Random(seed)
    times = sorted(rng.choices(range(100), k=40))
    return [
        {"k": rng.choice("ab"), "ts": ts - rng.randint(0, jitter), "x": rng.random()}
        for ts in times
    ]


def pushed(main, quotes, limits=(), policy=ERROR):
    graph = tflo.compile(build, key="k", policy=policy)
    both = [("quotes", one) for one in quotes], [(None, one) for one in main]
    merged = [
        *(("limits", one) for one in limits),
        *heapq.merge(*both, key=lambda pair: pair[1]["ts"]),
    ]
    return [row for source, one in merged for row in graph.push(one, source=source)] + graph.flush()


async def live(items, pauses=1):
    for item in items:
        for _ in range(pauses):
            await asyncio.sleep(0)
        yield item


async def queued(queue):
    while (item := await queue.get()) is not None:
        yield item


def listed(rows):
    async def collect():
        return [row async for row in rows]

    return asyncio.run(collect()) if hasattr(rows, "__aiter__") else list(rows)


def values(rows, name="bid"):
    return [row.value[name] for row in rows if row.value[name] is not None]


@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, BUFFER], ids=repr)
@pytest.mark.parametrize(("first", "second"), list(itertools.product([iter, live], repeat=2)))
def test_the_order_is_that_of_a_merge_by_time(policy, first, second):
    main, quotes, limits = records(1, jitter=4), records(2, jitter=4), records(3)
    sides = {"quotes": second(quotes), "limits": limits}
    rows = tflo.stream(first(main)).tflo_keyed("k", policy, build, sources=sides, idle=None)
    assert listed(rows) == pushed(main, quotes, limits, policy)


def test_a_list_takes_sources_too():
    rows = tflo.stream([at(1)]).tflo(build, key="k", sources={"quotes": [at(1, 5)]})
    assert [value["bid"] for value in rows] == [5]


@pytest.mark.parametrize("restores", [False, True])
def test_no_record_is_lost_when_the_consumer_stops_after_every_row(restores):
    main, quotes, rows = iter(records(1)), iter(records(2)), []
    graph = tflo.compile(build, key="k")
    while row := next(tflo.stream(main).through(graph, sources={"quotes": quotes}), None):
        rows.append(row)
        if restores:
            snapshot, graph = graph.snapshot(), tflo.compile(build, key="k")
            graph.restore(snapshot)
    assert rows + graph.flush() == pushed(records(1), records(2))


def stopped_early():
    graph = tflo.compile(build, key="k")
    assert next(tflo.stream([at(9)]).through(graph, sources={"quotes": [at(1), at(8, 5)]})).ts == 5
    return graph


def test_flush_and_a_stream_without_sources_take_what_was_read_ahead():
    assert values(stopped_early().flush()) == [5]
    assert values(listed(tflo.stream(live([at(10)])).through(stopped_early()))) == [5, 5]


def test_no_other_call_overtakes_what_was_read_ahead():
    graph = stopped_early()
    with pytest.raises(tflo.GraphStateError, match="read ahead"):
        graph.push(at(10))
    with pytest.raises(tflo.GraphStateError, match="read ahead"):
        graph.run({"k": ["a"], "ts": [10], "x": [0]})
    graph.push(at(None, 7), source="limits")
    assert values(graph.flush(), "limit") == [7]


@pytest.mark.parametrize("bad", [{"k": "a"}, at("soon"), at(2, "text")])
def test_a_sync_stream_goes_on_after_a_bad_record(bad):
    graph, main, sides = (
        tflo.compile(build, key="k"),
        iter([at(3)]),
        {"quotes": iter([bad, at(2, 5)])},
    )
    with pytest.raises(tflo.FieldError):
        list(tflo.stream(main).through(graph, sources=sides))
    assert values(tflo.stream(main).through(graph, sources=sides)) == [5]


def test_a_read_that_is_under_way_survives_a_bad_record():
    async def run():
        graph, queue = tflo.compile(build, key="k"), asyncio.Queue()
        main, sides = live([at(1, "text"), at(3)]), {"quotes": queued(queue)}
        with pytest.raises(tflo.FieldError):
            await anext(tflo.stream(main).through(graph, sources=sides, idle="0s"))
        queue.put_nowait(at(2, 5)), queue.put_nowait(None)
        return [row async for row in tflo.stream(main).through(graph, sources=sides, idle=None)]

    assert values(asyncio.run(run())) == [5]


def test_a_record_that_arrives_between_two_rows_is_in_the_snapshot():
    async def run():
        graph, queue = tflo.compile(build, key="k"), asyncio.Queue()
        rows = tflo.stream([at(1)]).through(graph, sources={"quotes": queued(queue)}, idle="0s")
        await anext(rows)
        queue.put_nowait(at(2, 5))
        await asyncio.sleep(0)
        assert queue.empty()
        graph.restore(graph.snapshot())
        await rows.aclose()
        return graph

    assert values(tflo.stream([at(3)]).through(asyncio.run(run()))) == [5]


def test_a_quiet_side_source_does_not_stall_the_main_one_by_default():
    async def run():
        queue, graph = asyncio.Queue(), tflo.compile(build, key="k")
        rows = tflo.stream(live([at(5), at(6)])).through(graph, sources={"quotes": queued(queue)})
        assert [(await anext(rows)).ts for _ in range(2)] == [5, 6]
        queue.put_nowait(at(1))
        with pytest.raises(tflo.OutOfOrderError, match="quiet for longer than idle"):
            await anext(rows)

    asyncio.run(run())


@pytest.mark.parametrize(
    "side",
    [lambda: live([Tick(0), at(1, 5)], 20), lambda: tflo.heartbeat(live([at(1, 5)], 20), "1h")],
)
def test_a_source_with_ticks_is_waited_for(side):
    async def main():
        await asyncio.sleep(0)
        for _ in range(30):
            await asyncio.sleep(0)
        yield at(2)

    assert values(
        listed(
            tflo.stream(main()).through(
                tflo.compile(build, key="k"), sources={"quotes": side()}, idle="0s"
            )
        )
    ) == [5]


def test_side_records_never_overtake_a_quiet_main_source():
    sides = {"quotes": [at(1, 5), at(3, 6)]}
    rows = tflo.stream(live([at(2)], 20)).through(
        tflo.compile(build, key="k"), sources=sides, idle="0s"
    )
    assert values(listed(rows)) == [5]


@pytest.mark.parametrize(("policy", "times"), [(ERROR, [1, 11, 12]), (BUFFER, [1, 11, 9])])
def test_a_tick_makes_no_record_of_another_source_late(policy, times):
    graph, sides = (
        tflo.compile(build, key="k", policy=policy),
        {"quotes": [Tick(10)], "limits": [Tick(50)]},
    )
    rows = list(tflo.stream(map(at, times)).through(graph, sources=sides)) + graph.flush()
    assert ([row.ts for row in rows], graph.stats.late) == (sorted(times), 0)


def test_a_side_sources_tick_fires_timers_in_its_own_unit():
    def in_milliseconds(t):
        t.timestamp("ts", unit="s")
        return t.source("quotes", timestamp="ts", unit="ms").prop("x").silence("4s")

    def fired(ms):
        sides = {"quotes": [at(1000), Tick(ms)]}
        return [
            row.ts
            for row in tflo.stream([]).through(
                tflo.compile(in_milliseconds, key="k"), sources=sides
            )
        ]

    assert (fired(4900), fired(5100)) == ([], [5])


def test_an_async_table_takes_effect_as_it_arrives_and_holds_up_nothing():
    async def run():
        queue = asyncio.Queue()
        rows = tflo.stream([at(1), at(2)]).tflo(
            build, key="k", sources={"limits": queued(queue)}, idle=None
        )
        first = await anext(rows)
        queue.put_nowait(at(None, 7))
        return [value["limit"] for value in [first, *[value async for value in rows]]]

    assert asyncio.run(run()) == [-1, 7]


def test_a_failing_source_is_reported_and_all_are_closed():
    closed = []

    async def source(fails):
        try:
            await (asyncio.sleep(0) if fails else asyncio.Event().wait())
            raise ConnectionError
            yield
        finally:
            closed.append(fails)

    async def run():
        with pytest.raises(ConnectionError):
            await anext(
                tflo.stream(source(False)).tflo(build, key="k", sources={"quotes": source(True)})
            )
        assert sorted(closed) == [False, True]

    asyncio.run(run())


@pytest.mark.parametrize(
    ("sources", "error", "message"),
    [
        ({"quote": []}, ValueError, "no side source or table 'quote'"),
        ({"quotes": at(1)}, TypeError, "must be an iterable of records"),
        ([[]], TypeError, "must be a dict"),
    ],
)
def test_bad_sources_are_refused_at_once(sources, error, message):
    with pytest.raises(error, match=message):
        tflo.stream([]).through(tflo.compile(build, key="k"), sources=sources)


def test_forget_erases_a_record_that_was_read_ahead():
    graph, secret = tflo.compile(build, key="k"), {"k": "confidential", "ts": 8, "x": 0}
    next(tflo.stream([at(1)]).through(graph, sources={"quotes": [secret]}))
    assert b"confidential" in graph.snapshot()
    graph.forget({"k": "confidential"})
    assert b"confidential" not in graph.snapshot()


@pytest.mark.parametrize("wrap", [iter, lambda items: live(items, pauses=0)], ids=["sync", "async"])
def test_a_stream_goes_on_in_order_after_its_waiting_record_is_forgotten(wrap):
    graph, main = tflo.compile(build, key="k"), [at(1), at(3), at(7)]
    quotes = [at(0, 10), {"k": "gone", "ts": 4, "x": 20}, at(5, 30)]
    rows, bids = tflo.stream(wrap(main)).through(graph, sources={"quotes": wrap(quotes)}), []

    def take(row):
        bids.append(row.value["bid"])
        if row.ts == 3:
            graph.forget({"k": "gone"})

    async def take_each():
        async for row in rows:
            take(row)

    list(map(take, rows)) if wrap is iter else asyncio.run(take_each())
    assert [bid for bid in bids if bid is not None] == [10, 10, 30]
