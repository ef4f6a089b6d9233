"""A key that is idle for longer than the ttl starts afresh, exactly then."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tflo
from tests.frames import frame_of
from tests.graphs import record, summing, timed, ys
from tests.interfaces import FEEDS, INTERFACES, bits, in_parts, with_restarts
from tests.memory_checks import checked_memory  # noqa: F401
from tests.table_cases import by_time, cut, delayed, seeded_stream, streams
from tflo import Absent, OutOfOrderPolicy

TTL = 6
OPTIONS = {"ttl": f"{TTL}ms"}
remembering = timed(lambda x: {"y": x.sum(50, min_samples=0), "middle": x.median(3)})


def waiting(gap):
    return timed(lambda x: {"y": x.sum(50, min_samples=0), "quiet": x.silence(f"{gap}ms")})


def present(records):
    return [{**one, "x": float(i)} for i, one in enumerate(records)]


def with_a_new_key_after(idle, build, records, **options):
    """The rows of a graph that never forgets, when a key that was idle comes back renamed."""
    lives, seen, renamed = {}, {}, []
    for one in records:
        key = one["k"]
        lives[key] = lives.get(key, 0) + (one["ts"] - seen.get(key, one["ts"]) > idle)
        seen[key] = one["ts"]
        renamed.append({**one, "k": (key, lives[key])})
    rows = INTERFACES["push"](build, renamed, **options)
    return bits((key, ts, values) for (key, _), ts, values in rows)


def test_a_ttl_is_refused_where_an_idle_key_has_a_clock_that_stands_still():
    with pytest.raises(ValueError, match='ttl cannot work with clock="key"'):
        tflo.compile(remembering, **OPTIONS, clock="key")


@settings(max_examples=30)
@given(
    data=st.data(), records=streams().map(present), feed=st.sampled_from([in_parts, with_restarts])
)
def test_an_idle_key_comes_back_as_a_new_one(data, records, feed):
    rows = feed(remembering, data.draw(cut(records)), **OPTIONS)
    assert bits(rows) == with_a_new_key_after(TTL, remembering, records)


@pytest.mark.parametrize("gap", [2, TTL, 9])
@settings(max_examples=20)
@given(
    data=st.data(), records=streams().map(present), feed=st.sampled_from([in_parts, with_restarts])
)
def test_a_key_is_kept_while_it_has_a_timer_pending(gap, data, records, feed):
    rows = feed(waiting(gap), data.draw(cut(records)), **OPTIONS)
    assert bits(rows) == with_a_new_key_after(max(TTL, gap), waiting(gap), records)


@pytest.mark.parametrize("interface", INTERFACES.values(), ids=INTERFACES)
def test_keys_that_reuse_memory_keep_their_own_names_and_state(interface):
    keys = [f"{'long ' * (i % 7)}key {i}" for i in range(60)]
    records = present(seeded_stream(3000, keys))
    expected = with_a_new_key_after(9, waiting(9), records)
    assert bits(interface(waiting(9), records, **OPTIONS)) == expected


def test_a_key_with_records_in_the_buffer_is_not_lost():
    records = delayed(present(seeded_stream(1500, [f"key {i}" for i in range(20)])), 30)
    parts = [
        (feed, records[i * 500 : i * 500 + 500]) for i, feed in enumerate(["polars", "push"] * 2)
    ]
    rows = with_restarts(waiting(2), parts, policy=OutOfOrderPolicy.Buffer("30ms"), **OPTIONS)
    assert bits(rows) == with_a_new_key_after(TTL, waiting(2), by_time(records))


def test_on_any_number_of_threads():
    frame = frame_of("polars", seeded_stream(90_000, [f"key {i}" for i in range(3000)]))

    def run(threads, size):
        graph = tflo.compile(waiting(900), key="k", ttl="2s", threads=threads)
        results = [graph.run(part, reasons=True) for part in frame.iter_slices(size)]
        return [row for result in results for row in result.rows()], graph.stats

    assert run(3, 30_000) == run(1, 90_000)


def test_forgotten_keys_leave_the_count_and_the_snapshot():
    graph = tflo.compile(remembering, key="k", **OPTIONS)
    FEEDS["push"](graph, [record("an idle key", 0), record("b", 3)])
    graph.advance(TTL)
    assert (graph.stats.keys, graph.stats.timers) == (2, 0)
    assert graph.advance(TTL + 1) == []
    assert graph.stats.keys == 1
    assert b"an idle key" not in graph.snapshot()


def test_a_ttl_gives_the_stream_a_clock_and_a_late_record_keeps_no_key_alive():
    records = [record("a", 0), record("b", 5), record("a", 4), record("a", TTL + 1)]
    rows = INTERFACES["list"](remembering, records, policy=OutOfOrderPolicy.Drop, **OPTIONS)
    assert ys(rows) == [1.0, 1.0, Absent.Late, 1.0]


def test_a_ttl_shorter_than_a_window_is_refused():
    with pytest.raises(ValueError, match="ttl"):
        tflo.compile(summing("10s"), key="k", ttl="9s")


def test_a_ttl_needs_a_timestamp():
    with pytest.raises(ValueError, match="timestamp"):
        tflo.compile(lambda t: t.prop("x").sum(2), key="k", ttl="1s")
