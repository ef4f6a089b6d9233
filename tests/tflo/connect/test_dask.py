"""Dask gives one machine's rows. These run its tasks in this process."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import tflo
from tests.graphs import recent_sum, session_sums, timed, watch, watching
from tests.tflo.connect.dask_cases import (
    GRAPHS,
    assert_same,
    check,
    cut,
    empty_bars,
    sessions,
    stream,
    unanswered,
)
from tflo import HashShard, OutOfOrderPolicy
from tflo_cep import Pattern

DROP, BUFFER = OutOfOrderPolicy.Drop, OutOfOrderPolicy.Buffer("8ms")
SEEDS = 9


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def random_case(seed):
    """A stream, options that accept it, and where to cut it."""
    rng = np.random.default_rng(seed)
    policy = [OutOfOrderPolicy.Error, DROP, BUFFER][seed % 3]
    options = {"key": "k", "policy": policy, "clock": str(rng.choice(["stream", "stream", "key"]))}
    if seed % 3 and rng.random() < 0.6:
        options["max_jump"] = "100ms"
    if rng.random() < 0.3:
        options |= {"ttl": "40ms", "clock": "stream"}
    if rng.random() < 0.2:
        options["router"] = HashShard(0, 2)
    frame = stream(seed, keys=int(rng.integers(2, 20)), disorder=16 if seed % 3 else 0)
    return frame, options, sorted(rng.integers(len(frame) + 1, size=rng.integers(5)))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("graph", GRAPHS)
def test_random_streams_give_one_machines_rows(graph, seed):
    frame, options, bounds = random_case(seed + SEEDS * list(GRAPHS).index(graph))
    shards = 2 + seed % 4
    result, expected = check(frame, GRAPHS[graph], bounds, shards=shards, reasons=True, **options)
    assert result.dtypes.to_dict() == expected.dtypes.to_dict()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("graph", GRAPHS)
def test_live_shards_go_on_from_a_backfill(graph, seed):
    frame, options, bounds = random_case(seed + SEEDS * list(GRAPHS).index(graph))
    options.pop("router", None)
    build, past, future = GRAPHS[graph], frame[:170], frame[170:]
    whole = tflo.compile(build, **options)
    backfill = cut(past, *(b // 2 for b in bounds)).tflo.backfill(
        build, shards=3, cursor={"offset": 170}, **options
    )
    assert_same(backfill.rows, whole.run(past))
    snapshots = backfill.snapshots.compute()

    live = tflo.compile(build, **options)
    assert live.restore(snapshots) == [{"offset": 170}] * 3
    assert live.stats == whole.stats
    saved, expected = whole.snapshot(), whole.run(future, flush=True)
    assert_same(cut(live.run(future, flush=True)), expected)
    for index in range(2):
        ours, theirs = (tflo.compile(build, router=HashShard(index, 2), **options) for _ in "ab")
        ours.restore(snapshots)
        theirs.restore(saved)
        assert_same(cut(ours.run(future, flush=True)), theirs.run(future, flush=True))


def test_timers_of_one_time_fire_in_one_machines_order_after_a_backfill():
    frame = pd.DataFrame({"k": np.arange(40)[::-1], "ts": 5, "x": 1.0})
    live = tflo.compile(session_sums, key="k")
    live.restore(cut(frame, 9, 30).tflo.backfill(session_sums, key="k").snapshots.compute())
    assert [row.key for row in live.advance(100)] == list(frame.k)


def test_other_keys_close_a_session_and_give_the_flush_its_time():
    frame = pd.DataFrame({"k": ["a", "b", "c", None], "ts": [0, 8, 12, 99], "x": 1.0})
    rows = cut(frame, 1, 2, 3).tflo(sessions, key="k", shards=8).compute().sort_values("k")
    assert rows[["k", "ts", "reason"]].to_numpy().tolist() == [
        ["a", 10, "Gap"],
        ["b", 12, "End"],
        ["c", 12, "End"],
    ]


KEY_COLUMNS = {
    "int": lambda k: k.str[4:].fillna("0").astype(int),
    "float": lambda k: k.str[4:].astype(float),
    "nullable": lambda k: k.str[4:].astype("Int32"),
    "long text": lambda k: k + " of a name that is longer than two words",
    "objects": lambda k: k.astype(object),
    "bytes": lambda k: k.str.encode("utf-8"),
    "tuples": lambda k: k.astype(object).map(lambda text: (text, 1), na_action="ignore"),
    "category": lambda k: k.astype("category"),
}


@pytest.mark.parametrize("build", [recent_sum, watch], ids=["values", "timers"])
@pytest.mark.parametrize("kind", KEY_COLUMNS)
def test_kinds_of_key(kind, build):
    frame = stream().dropna(subset="k") if kind == "int" else stream()
    result, expected = check(frame.assign(k=KEY_COLUMNS[kind](frame.k)), build, key="k")
    assert result.k.dtype == (object if kind == "objects" else expected.k.dtype)


def test_a_key_goes_to_one_shard_whatever_its_partitions_type():
    frame = pd.DataFrame({"k": [1, 2, 3, 4] * 3, "ts": range(12), "x": 1.0})
    parts = [frame[:4], frame[4:8].astype({"k": float}), frame[8:].astype({"k": object})]
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_map(lambda n: parts[n], range(3), meta=frame[:0], enforce_metadata=False)
    assert sorted(lazy.tflo(recent_sum, key="k").compute().y) == [1] * 4 + [2] * 4 + [3] * 4


def test_each_partition_may_have_its_own_categories():
    frame = stream()
    result = cut(frame, 5, 200).astype({"k": "category"}).tflo(watch, key="k").compute()
    assert_same(cut(result), frame.tflo(watch, key="k"))


def test_several_keys_a_computed_key_and_none():
    frame = stream().dropna(subset="k").assign(site=lambda f: np.arange(len(f)) % 2)
    frame["site"] = frame.site.astype("Int64").mask(frame.ts % 17 == 0)
    check(frame, watch, key=["k", "site"])
    check(frame, watch, key=lambda e: e.k.upper())
    check(frame, watch, key=lambda e: (e.k, e.site))
    check(frame, watch)
    check(frame, empty_bars)
    check(stream(disorder=16), watch, policy=BUFFER, max_jump="100ms")


TIME_COLUMNS = {
    "datetime": lambda ts: pd.to_datetime(ts, unit="ms"),
    "zoned": lambda ts: pd.to_datetime(ts, unit="ms", utc=True).dt.tz_convert("Asia/Tokyo"),
    "text": lambda ts: pd.to_datetime(ts, unit="ms").dt.strftime("%Y-%m-%d %H:%M:%S.%f"),
    "float": lambda ts: ts + 0.25,
    "int32": lambda ts: ts.astype("int32"),
    "with nulls": lambda ts: ts.astype("Int64").mask(ts % 31 == 0),
}


@pytest.mark.parametrize("policy", [DROP, BUFFER], ids=repr)
@pytest.mark.parametrize("kind", TIME_COLUMNS)
def test_kinds_of_time(kind, policy):
    frame = stream(disorder=16)
    for build in (watch, sessions):
        timely = frame.assign(ts=TIME_COLUMNS[kind](frame.ts))
        check(timely, build, key="k", policy=policy, max_jump="100ms", shards=12)


@pytest.mark.parametrize("kind", ["int64", "datetime64[ms]"])
def test_timers_between_the_times_of_the_columns_type(kind):
    frame = stream().astype({"ts": kind})
    limited = timed(lambda x: Pattern("p").when(x > 0).not_then(x < -1).within("1500us"))
    for build in (watching("1500us"), limited):
        lazy, expected = cut(frame, 99).tflo(build, key="k", shards=30), frame.tflo(build, key="k")
        assert lazy.dtypes["ts"] == expected.ts.dtype != kind
        assert_same(lazy, expected.astype(lazy.dtypes))


def test_computed_times_and_labels():
    def build(t):
        t.timestamp(lambda e: pd.Timestamp(e.ts, unit="ms"))
        return {"up": t.field(lambda e: e.x > 0), "quiet": t.prop("x").silence("10ms")}

    check(stream(), build, key="k", shards=12)


def test_a_named_index_and_a_column_of_its_name():
    frame = stream().dropna(subset="k").set_index("ts", drop=False)
    lazy = dd.from_pandas(frame, npartitions=3).tflo(recent_sum, key="k")
    assert_same(lazy, frame.tflo(recent_sum, key="k"), indexed=True)
    assert (lazy.index.name, lazy.known_divisions) == ("ts", False)


def test_labels_and_a_graph_with_no_time():
    frame = stream().assign(tag=lambda f: f.k.str[-1].where(f.k == "key 1"), n=7)

    def build(t):
        return {"tag": t.field("tag"), "n": t.field("n"), "y": t.prop("x").sum(3)}

    result, expected = check(frame, build, key="k", shards=20)
    assert result.dtypes.to_dict() == expected.dtypes.to_dict()


@pytest.mark.parametrize("graph", ["values", "sessions", "pattern with a limit"])
def test_no_records(graph):
    result, _ = check(stream()[:0], GRAPHS[graph], bounds=(0, 0), key="k")
    assert result.empty


def test_input_sorted_by_key_with_a_clock_for_each():
    check(stream().sort_values("k", kind="stable"), watch, key="k", clock="key")


def test_each_late_record_is_reported_whole_and_once():
    frame, ours, theirs = stream(disorder=16).assign(n=range(300)), [], []
    frame.tflo(watch, key="k", policy=DROP, on_late=theirs.append)
    cut(frame, 70, 190).tflo(watch, key="k", policy=DROP, on_late=ours.append).compute()
    assert sorted(record.n for record in ours) == [record.n for record in theirs] != []


def _set(column, value):
    return lambda frame: frame.assign(
        **{column: frame[column].astype(object).mask(frame.n == 200, value)}
    )


FAULTS = {
    "behind its key": (recent_sum, _set("ts", 3), {}),
    "behind the clock": (watch, _set("ts", 1198), {}),
    "behind its own clock": (watch, _set("ts", 3), {"clock": "key"}),
    "no time": (recent_sum, _set("ts", None), {}),
    "a jump": (recent_sum, _set("ts", 9000), {"max_jump": "100ms"}),
    "too many windows": (empty_bars, _set("ts", 4 * 10**7), {}),
    "text for a time": (watch, _set("ts", "noon"), {}),
    "text for a number": (watch, _set("x", "one"), {}),
    "a float for a key": (watch, _set("k", 0.5), {}),
}


@pytest.mark.parametrize("first_of_partition", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_errors_are_one_machines(fault, first_of_partition):
    build, spoil, options = FAULTS[fault]
    n = np.arange(300)
    frame = spoil(pd.DataFrame({"k": n % 7, "ts": 1000 + n, "x": 1.0, "n": n}))
    with pytest.raises(tflo.TfloError, match="position 200") as theirs:
        frame.tflo(build, key="k", **options)
    lazy = cut(frame, 70, 200 if first_of_partition else 150).tflo(build, key="k", **options)
    with pytest.raises(theirs.type) as ours:
        lazy.compute()
    assert str(ours.value) == str(theirs.value)


def test_a_shard_with_few_records_does_not_trip_the_limit_on_empty_windows():
    """Its keys are 10,000,000 windows apart, but the stream gets there in allowed steps."""
    frame = pd.DataFrame({"k": [0, 1, 1, 0], "ts": np.array([0, 1, 2, 3]) * 20 * 4 * 10**6})
    frame["x"] = np.nan
    check(frame, empty_bars, bounds=(1, 2), key="k", shards=5)


def test_mistakes_in_the_call_are_refused_at_once():
    lazy = cut(stream(), 100)
    with pytest.raises(tflo.FieldError, match=r"no field 'kk'\. Did you mean 'k'"):
        lazy.tflo(watch, key="kk")
    with pytest.raises(ValueError, match="shards must be an int"):
        lazy.tflo(watch, key="k", shards=0)
    with pytest.raises(TypeError, match="no option 'keys'"):
        lazy.tflo(watch, keys="k")
    with pytest.raises(tflo.SnapshotError, match="cursor"):
        lazy.tflo.backfill(watch, key="k", cursor=object())
    with pytest.raises(ValueError, match="Rename that column"):
        lazy.assign(_tflo_place=1).tflo(watch, key="k")


def test_nothing_is_read_before_compute_and_then_each_partition_once(tmp_path):
    frame, reads = stream(), []

    def read(n):
        reads.append(n)
        return frame[100 * n : 100 * n + 100]

    lazy = dd.from_map(read, range(3), meta=frame[:0])
    backfill = lazy.tflo.backfill(unanswered, key="k")
    assert reads == []
    rows, snapshots = dask.compute(*backfill)
    assert (sorted(reads), len(snapshots)) == ([0, 1, 2], 3)
    assert len(rows) == len(tflo.compile(unanswered, key="k").run(frame))

    backfill = lazy.tflo.backfill(watch, key="k")
    dask.compute(backfill.rows.to_parquet(tmp_path, compute=False), backfill.snapshots)
    assert sorted(reads) == [0, 0, 1, 1, 2, 2]
    assert_same(dd.read_parquet(tmp_path), tflo.compile(watch, key="k").run(frame))


@pytest.mark.parametrize("method", ["tasks", "disk"])
def test_the_result_is_a_dask_frame_like_any_other(method, tmp_path):
    frame = stream().reset_index(drop=True).assign(unused="text")
    dd.from_pandas(frame, npartitions=40).to_parquet(tmp_path / "in")
    expected = frame.tflo(watch, key="k")
    with dask.config.set({"dataframe.shuffle.method": method}):
        lazy = dd.read_parquet(tmp_path / "in").tflo(watch, key="k", shards=3)
    assert len(lazy) == len(expected)
    assert len(lazy.head(2, npartitions=-1)) == 2
    assert lazy.bar.count().compute() == expected.bar.count()
    assert_same(lazy[lazy.y > 0], expected[expected.y > 0])
    assert_same(lazy.partitions[[2, 0, 1]], expected)
    lazy.to_parquet(tmp_path / "out")
    assert_same(dd.read_parquet(tmp_path / "out"), expected)
    again = timed(lambda x: x.sum(3))
    assert_same(
        lazy.rename(columns={"y": "x"}).tflo(again, key="k", policy=DROP),
        expected.rename(columns={"y": "x"}).tflo(again, key="k", policy=DROP),
    )
