"""What a snapshot carries over, what may change across one, and files."""

import itertools
import random
import signal
import sys

import msgpack
import pytest

import tflo
from tests import processes
from tests.frames import frame_of
from tests.graphs import recent_sum, record, session_sums, ticked, watch, ys
from tests.interfaces import FEEDS, INTERFACES, bits, plain, restarted, rows_of_frame
from tests.table_cases import by_time, delayed, seeded_stream
from tflo import Absent, OutOfOrderPolicy

BUFFER = OutOfOrderPolicy.Buffer("5ms")
DROP = OutOfOrderPolicy.Drop


def fed(records, build=watch, **options):
    graph = tflo.compile(build, key="k", **options)
    FEEDS["push"](graph, records)
    return graph


@pytest.mark.parametrize(
    "cursor",
    [None, 0, -(2**63), 2.5, "text", b"\xff", [1, [2]], {"topic": {0: 17, 1: 4}}],
    ids=repr,
)
def test_a_cursor_comes_back(cursor):
    assert fed([]).restore(fed([record()]).snapshot(cursor=cursor)) == cursor


def test_a_cursor_that_is_no_msgpack_value_is_refused():
    graph = fed([record()])
    with pytest.raises((TypeError, ValueError), match="cursor"):
        graph.snapshot(cursor=object())
    assert ys(graph.push(record())) == [2.0]


def test_a_snapshot_is_msgpack_and_taking_it_changes_nothing():
    graph = fed(seeded_stream(50))
    data = graph.snapshot()
    assert type(data) is bytes
    assert msgpack.unpackb(data, strict_map_key=False)
    assert graph.snapshot() == data


def test_the_counters_are_carried_over():
    graph = fed([record("a", 5), record("b", 6), record("a", 1), record(None)], policy=DROP)
    stats = restarted(graph, watch).stats
    assert (stats.records, stats.late, stats.keys, stats.timers) == (4, 1, 2, 4)


def test_every_kind_of_key_is_carried_over():
    keys = ["7", 8, b"7", ("7",), (7, "7", b"7"), "", "温度", -(2**63), 2**64 + 5, "long " * 99]
    graph = fed([record(key, x=i) for i, key in enumerate(keys)], session_sums)
    rows = restarted(graph, session_sums).flush()
    assert [(row.key, row.value["y"]) for row in rows] == list(zip(keys, itertools.count()))


def test_restore_replaces_what_the_graph_had_even_after_a_flush():
    data, graph = fed([record("a", 0)]).snapshot(), fed([record("a", 500), record("b", 500)])
    for _ in range(2):
        graph.restore(data)
        assert ticked(graph.push(record("a", 1)) + graph.flush()) == [
            ("a", 1, {"y": 2.0}),
            ("a", 1, {"bar": 2.0}),
        ]


def test_a_flushed_graph_restores_as_flushed():
    graph = fed([record()])
    graph.flush()
    with pytest.raises(tflo.GraphStateError, match="flush"):
        restarted(graph, watch).push(record(ts=9))


def test_a_snapshot_taken_between_any_two_rows_of_through_is_exact():
    records = seeded_stream(60)
    graph, source, rows = fed([]), iter(records), []
    expected = bits(INTERFACES["push"](watch, records))
    for row in tflo.stream(source).through(graph):
        rows.append(row)
        successor, rest = restarted(graph, watch), records[graph.stats.records :]
        later = FEEDS["through-list"](successor, rest) + plain(successor.flush())
        assert bits(plain(rows) + later) == expected


NEXT_CALLS = {
    "push": lambda graph: plain(graph.push(record("b", 11))),
    "advance": lambda graph: plain(graph.advance(11)),
    "flush": lambda graph: plain(graph.flush()),
    "run": lambda graph: rows_of_frame(graph.run(frame_of("polars", []), reasons=True)),
    "through": lambda graph: FEEDS["through-iterator"](graph, []),
    "async": lambda graph: FEEDS["through-async"](graph, []),
}


@pytest.mark.parametrize("call", NEXT_CALLS.values(), ids=NEXT_CALLS)
@pytest.mark.parametrize("restart", [False, True])
def test_rows_that_were_not_yielded_come_first_from_the_next_call(call, restart):
    graph = fed([record("a", 0)])
    assert next(tflo.stream([record("b", 11)]).through(graph)).value["bar"] == 1.0
    graph = restarted(graph, watch) if restart else graph
    assert ticked(call(graph))[:2] == [("a", 10, {"quiet": True}), ("b", 11, {"y": 1.0})]
    assert ("a", 10, {"quiet": True}) not in ticked(graph.flush())


@pytest.mark.parametrize("build", [recent_sum, watch], ids=["values", "timers"])
def test_a_backfill_under_error_goes_on_live_under_buffer(build):
    records = seeded_stream(200)
    history, live, backfill = records[:130], delayed(records[130:], 5), fed([], build)
    rows = FEEDS["polars"](backfill, history)
    graph = restarted(backfill, build, policy=BUFFER)
    rows += FEEDS["push"](graph, live) + plain(graph.flush())
    assert bits(rows) == bits(INTERFACES["push"](build, history + by_time(live)))


@pytest.mark.parametrize("build", [recent_sum, watch], ids=["values", "timers"])
def test_a_new_buffer_does_not_move_the_clock_back(build):
    graph = restarted(fed([record("a", 100)], build), build, policy=BUFFER)
    assert ys(graph.push(record("a", 99))) == [Absent.Late]


def test_waiting_records_need_a_buffer_of_any_length():
    buffered, plain_graph = fed([record("a", 3), record("a", 1)], policy=BUFFER), fed([record("b")])
    with pytest.raises(tflo.SnapshotError, match=r"(?i)buffer"):
        plain_graph.restore(buffered.snapshot())
    assert ys(plain_graph.push(record("b"))) == [2.0]
    for lag in ("1ms", "1h"):
        graph = restarted(buffered, watch, policy=OutOfOrderPolicy.Buffer(lag))
        assert [row.ts for row in graph.flush()] == [1, 3, 3]
    buffered.advance(3)
    assert ys(restarted(buffered, watch).push(record("a", 3))) == [3.0]


def test_a_backfill_sorted_by_key_goes_on_live_under_one_clock():
    backfill = fed([record("a", 8), record("b", 3)], session_sums, clock="key")
    graph = restarted(backfill, session_sums)
    assert plain(graph.push(record("c", 30))) == [("b", 13, {"y": 1.0}), ("a", 18, {"y": 1.0})]


def test_one_clock_can_become_a_clock_for_each_key():
    graph = restarted(
        fed([record("b", 3), record("a", 8)], session_sums), session_sums, clock="key"
    )
    assert plain(graph.push(record("a", 30))) == [("a", 18, {"y": 1.0})]
    assert plain(graph.push(record("b", 14))) == [("b", 13, {"y": 1.0})]


def test_a_ttl_and_a_max_jump_can_be_added_and_taken_away():
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"y": t.prop("x").sum(50, min_samples=0), "middle": t.prop("x").median(3)}

    graph = fed([record("a", 0), record("b", 5)], build)
    graph = restarted(graph, build, ttl="6ms", max_jump="9ms", policy=DROP)
    live = [record("b", 99), record("a", 7), record("b", 7)]
    assert ys(FEEDS["push"](graph, live)) == [Absent.Late, 1.0, 2.0]
    assert ys(restarted(graph, build).push(record("b", 99))) == [3.0]


def damaged(data):
    yield from (data[:length] for length in range(len(data)))
    rng = random.Random(0)
    for i in range(len(data)):
        yield data[:i] + bytes([data[i] ^ 1 << rng.randrange(8)]) + data[i + 1 :]
    yield data + b"\0"
    yield data * 2


def test_every_truncated_or_bit_flipped_snapshot_is_refused_and_changes_nothing():
    data = fed(seeded_stream(12), policy=BUFFER).snapshot(cursor=[1, 2])
    graph = fed([record("mine", 0), record("mine", 6)], policy=BUFFER)
    before = graph.snapshot()
    for bad in damaged(data):
        with pytest.raises(tflo.SnapshotError):
            graph.restore(bad)
    with pytest.raises(tflo.SnapshotError):
        graph.restore([data, data[:-1]])
    assert graph.snapshot() == before


def test_save_and_load_go_through_files(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    fed([record("old")]).save(first)
    fed([record("a")]).save(first, cursor=1)
    fed([record("b")]).save(str(second), cursor=2)
    assert sorted(tmp_path.iterdir()) == [first, second]
    graph = fed([])
    assert (graph.load(str(first)), graph.stats.keys) == (1, 1)
    assert (graph.load([first, second]), graph.stats.keys) == ([1, 2], 2)
    with pytest.raises(FileNotFoundError):
        graph.load(tmp_path / "third")


# The limit on file size stops the second save in mid-write: with a signal, or with an error.
SAVE_TWICE = """
    import resource, signal, sys
    import tflo
    from tests.graphs import record, watch

    graph = tflo.compile(watch, key="k")
    graph.push(record("a"))
    graph.save(sys.argv[1], cursor="earlier")
    graph.push(record("b"))

    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    try:
        graph.save(sys.argv[1], cursor=bytes(2**21))
    except OSError:
        print("failed")
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and rlimits")


@linux_only
def test_a_process_killed_during_save_leaves_the_earlier_file_whole(tmp_path):
    with processes.start(SAVE_TWICE, tmp_path / "state", "SIG_DFL") as process:
        _, errors = process.communicate(timeout=300)
    assert process.returncode == -signal.SIGXFSZ, errors
    graph = fed([])
    assert (graph.load(tmp_path / "state"), graph.stats.keys) == ("earlier", 1)
    graph.save(tmp_path / "state", cursor="later")
    assert graph.load(tmp_path / "state") == "later"


@linux_only
def test_a_save_that_fails_leaves_the_earlier_file_and_nothing_else(tmp_path):
    assert processes.run(SAVE_TWICE, tmp_path / "state", "SIG_IGN") == ["failed"]
    assert fed([]).load(tmp_path / "state") == "earlier"
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


def test_saving_into_a_missing_folder_names_the_folder(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        tflo.compile(recent_sum).save(tmp_path / "nowhere" / "state.tflo")
    assert caught.value.filename == str(tmp_path / "nowhere")
