"""A lazy input gives the rows and the state of one call on frames in memory."""

import copy

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import tflo
from tests.frames import columns_of
from tests.tflo.lazy.jobs import LAZY, records, totals, with_sides, with_timers
from tflo import OutOfOrderPolicy
from tflo.lazy.cuts import cuts

BUFFER = OutOfOrderPolicy.Buffer("3s")
POLICIES = [OutOfOrderPolicy.Drop, BUFFER, OutOfOrderPolicy.Clamp("2s")]
each_kind = pytest.mark.parametrize("kind", LAZY)
each_policy = pytest.mark.parametrize("policy", POLICIES, ids=repr)


def assert_same(build, options, lazy, frame, sources=None, at=None, **more):
    whole, batched = (tflo.compile(build, key="k", **options) for _ in range(2))
    expected = whole.run(frame, sources=sources, at=at, **more)
    sides = sources and {name: lazy(side) for name, side in sources.items()}
    result = batched.run(lazy(frame), sources=sides, at=at if at is None else lazy(at), **more)
    assert columns_of(result) == columns_of(expected)
    assert batched.stats == whole.stats
    assert batched.flush() == whole.flush()


def sides_for(seed, **disorder):
    return {"side": records(seed + 100, 90, **disorder), "limits": records(seed + 200, 20)}


@each_kind
@pytest.mark.parametrize("count", [0, 1, 60])
def test_each_kind_is_read_in_order(kind, count):
    assert_same(with_sides, {}, LAZY[kind], records(1, count), sides_for(1), keep=["id"])


@each_policy
@pytest.mark.parametrize("build", [totals, with_timers, with_sides])
@pytest.mark.parametrize("flush", [False, True])
def test_records_in_disorder(policy, build, flush):
    for seed in range(4):
        sides = sides_for(seed, jitter=4, nulls=True) if build is with_sides else None
        frame = records(seed, jitter=4, nulls=True)
        assert_same(build, {"policy": policy}, LAZY["reader"], frame, sides, keep=True, flush=flush)


def test_a_side_source_may_release_all_records():
    sides = {"side": pl.concat([records(2), records(3).with_columns(pl.col("ts") + 30)])}
    assert_same(with_sides, {"policy": BUFFER}, LAZY["reader"], records(1, jitter=3), sides)


@each_policy
@pytest.mark.parametrize("build", [totals, with_sides])
@pytest.mark.parametrize("inclusive", [False, True])
def test_queries_see_what_they_would_in_one_call(policy, build, inclusive):
    for seed in range(4):
        sides = sides_for(seed, jitter=4) if build is with_sides else None
        frame, at = records(seed, jitter=4, nulls=True), records(seed + 300, jitter=20, nulls=True)
        at = at.drop("x").with_columns(pl.col("ts") + 8)
        options = {"policy": policy, "max_jump": "3s" if seed == 3 else None}
        assert_same(build, options, LAZY["reader"], frame, sides, at, inclusive=inclusive)


@pytest.mark.parametrize("options", [{}, {"clock": "key", "policy": BUFFER}])
def test_queries_over_records_sorted_by_key(options):
    frame, at = records(1).sort("k", "ts"), records(2, jitter=9).drop("x")
    assert_same(totals, options, LAZY["polars"], frame, at=at)


def test_a_refused_jump_from_an_earlier_call_does_not_make_a_query_due():
    graph = tflo.compile(totals, key="k", policy=OutOfOrderPolicy.Drop, clock="key", max_jump="5s")
    first, jump, next_one = (
        pl.DataFrame({"k": ["a"], "ts": [ts], "x": [1.0]}) for ts in (1, 99, 2)
    )
    graph.run(first)
    batches = [batch for frame in (jump, next_one) for batch in frame.to_arrow().to_batches()]
    at, whole = pl.DataFrame({"k": ["a"], "ts": [3]}), copy.copy(graph)
    result = graph.run(pa.RecordBatchReader.from_batches(batches[0].schema, batches), at=at)
    assert columns_of(result) == columns_of(whole.run(pl.concat([jump, next_one]), at=at))


@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Drop, BUFFER], ids=repr)
def test_a_pandas_frame_keeps_its_index_beside_a_lazy_source(policy):
    frame = records(1, jitter=2).to_pandas().set_axis(range(60, 0, -1))
    results = [
        tflo.compile(with_sides, key="k", policy=policy).run(
            frame, sources={"side": side}, flush=True
        )
        for side in (records(2), records(2).lazy())
    ]
    pd.testing.assert_frame_equal(*results)


@each_kind
def test_peek(kind):
    graph = tflo.compile(totals, key="k", policy=OutOfOrderPolicy.Drop)
    graph.run(records(1, 10))
    assert columns_of(graph.peek(LAZY[kind](records(2)))) == columns_of(graph.peek(records(2)))


@each_kind
def test_an_error_in_a_later_batch_leaves_the_graph_as_it_was(kind):
    graph = tflo.compile(totals, key="k")
    graph.push({"k": "a", "ts": 0, "x": 1})
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError) as caught:
        graph.run(LAZY[kind](pl.concat([records(1), records(1)])))
    assert (caught.value.position, graph.snapshot()) == (61, before)


def test_a_failing_reader_leaves_the_graph_as_it_was():
    table, graph = records(1).to_arrow(), tflo.compile(totals, key="k")

    def batches():
        yield from table.to_batches(max_chunksize=5)
        raise OSError("The disk is gone.")

    with pytest.raises(OSError, match="disk is gone"):
        graph.run(pa.RecordBatchReader.from_batches(table.schema, batches()))
    assert graph.stats.records == 0


@each_kind
def test_a_missing_column_is_named(kind):
    with pytest.raises(tflo.FieldError, match=r"no field 'x'\. Did you mean 'xx'"):
        tflo.compile(totals, key="k").run(LAZY[kind](records(1).rename({"x": "xx"})))


@each_kind
def test_names_are_only_names(kind):
    name = '^x" + 1, *$'
    frame = records(1).rename({"x": name})
    assert_same(lambda t: t.prop(name), {}, LAZY[kind], frame)


def test_only_the_needed_columns_are_read():
    failing = records(1).lazy().with_columns(unread=pl.col("k").cast(pl.Int64))
    assert len(tflo.compile(totals, key="k").run(failing, keep=["id"])) == 60


def test_a_parquet_folder(tmp_path):
    for number, part in enumerate(records(1).iter_slices(25)):
        part.write_parquet(tmp_path / f"{number}.parquet", row_group_size=4)
    assert_same(totals, {}, lambda _: ds.dataset(tmp_path), records(1), keep=True)


def test_progress_counts_the_main_records():
    reports = []
    tflo.compile(totals, key="k").run(
        records(1).lazy(), progress=lambda *pair: reports.append(pair)
    )
    assert reports == sorted(reports)
    assert (reports[0], reports[-1]) == ((0, 60), (60, 60))


def test_live_batches_are_not_read_ahead():
    batches = records(1).iter_slices(20)
    first = next(cuts(tflo.compile(totals, key="k"), batches, {}, live=True))
    assert (len(first.frame), len(list(batches))) == (20, 2)


def test_errors_name_the_row_of_the_whole_input():
    def spoiled(frame):
        return frame.with_columns(ts=pl.when(pl.col("id") == 40).then(None).otherwise("ts")).lazy()

    graph = tflo.compile(with_sides, key="k")
    with pytest.raises(tflo.OutOfOrderError, match="row 40 of the source 'side'") as caught:
        graph.run(records(1), sources={"side": spoiled(records(2))})
    assert (caught.value.source, caught.value.row) == ("side", 40)
    with pytest.raises(tflo.OutOfOrderError, match="row 40 of the queries"):
        graph.run(records(1).lazy(), at=spoiled(records(2)))
    with pytest.raises(tflo.FieldError, match="row 40 of the peeks"):
        graph.peek(records(1).with_columns(x=2**53 + (pl.col("id") == 40).cast(pl.Int64)).lazy())


@pytest.mark.parametrize(
    "library", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow]
)
def test_a_label_that_is_null_in_the_first_batches_keeps_its_type(library):
    def build(t):
        return totals(t) | {"label": t.source("side").field("number")}

    side = records(2).rename({"id": "number"}).filter(pl.col("ts") > 15)
    sides = [{"side": side}, {"side": side.lazy()}]
    whole, batched = (
        tflo.compile(build, key="k").run(library(records(1)), sources=s) for s in sides
    )
    assert columns_of(batched) == columns_of(whole)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"sources": {"side": []}}, "The source 'side' needs"), ({"at": [1]}, "at= needs")],
)
def test_an_input_that_is_no_frame_is_named(inputs, message):
    with pytest.raises(TypeError, match=message):
        tflo.compile(with_sides, key="k").run(records(1).lazy(), **inputs)


@pytest.mark.parametrize("least", [None, 500])
def test_a_partitioned_dataset_with_or_without_a_filter(tmp_path, least):
    ds.write_dataset(
        records(1).to_arrow(),
        tmp_path,
        format="parquet",
        partitioning=["k"],
        partitioning_flavor="hive",
    )
    dataset, frame = ds.dataset(tmp_path, partitioning="hive"), records(1).sort("k", "id")
    if least:
        dataset, frame = dataset.filter(ds.field("x") > least), frame.filter(pl.col("x") > least)
    assert_same(totals, {}, lambda _: dataset, frame, keep=["id"])


@pytest.mark.parametrize("flush", [False, True])
def test_the_order_while_an_earlier_record_waits(flush):
    frame, results = records(1, 20).with_columns(ts=pl.col("id") // 19 * -1 + 48), []
    side = records(2, 1).with_columns(ts=51)
    for main in (frame, frame.lazy()):
        graph = tflo.compile(with_sides, key="k", policy=BUFFER)
        graph.push({"k": "a", "ts": 50, "x": 1})
        results.append(graph.run(main, sources={"side": side}, keep=["id"], flush=flush))
    assert results[0]["id"][0] == (19 if flush else 0)
    assert columns_of(results[1]) == columns_of(results[0])
