"""The accessor of a LazyFrame gives a LazyFrame."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tflo
import tflo.polars
from tests.tflo.lazy.jobs import LAZY, records, totals, with_sides, with_timers
from tflo import OutOfOrderPolicy

QUERIES = {
    "all": lambda rows: rows,
    "filter": lambda rows: rows.filter(pl.col("x") > 500).select("total"),
    "head": lambda rows: rows.head(17),
    "filter, head": lambda rows: rows.filter(pl.col("ts") > 9).head(9),
    "head, filter": lambda rows: rows.head(30).filter(pl.col("ts") > 9),
    "tail": lambda rows: rows.tail(5).select("id", "total"),
    "count": lambda rows: rows.select(pl.len()),
    "nothing": lambda rows: rows.head(0),
    "self-join": lambda rows: rows.join(rows, on="id").sort("id"),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_the_rest_of_the_query_does_not_change_what_windows_see(query, engine):
    options = {"key": "k", "keep": True, "policy": OutOfOrderPolicy.Buffer("3s")}
    frame = records(1, jitter=3)
    lazy, expected = (
        query(frame.lazy().tflo(totals, **options)),
        query(frame.tflo(totals, **options)),
    )
    assert lazy.collect_schema() == expected.schema
    for _ in range(2):
        assert_frame_equal(lazy.collect(engine=engine), expected)


def test_scan_to_sink(tmp_path):
    records(1).write_parquet(tmp_path / "in")
    sides = {"side": records(2).lazy(), "limits": records(3).to_pandas()}
    pl.scan_parquet(tmp_path / "in").tflo(with_sides, key="k", sources=sides).sink_parquet(
        tmp_path / "out"
    )
    expected = records(1).tflo(
        with_sides, key="k", sources={"side": records(2), "limits": records(3)}
    )
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), expected)


@pytest.mark.parametrize("convert", [pl.DataFrame.lazy, pl.DataFrame.to_arrow, LAZY["reader"]])
def test_a_training_set(convert):
    at = records(2, jitter=9).drop("x")
    lazy = records(1).lazy().tflo(totals, key="k", at=convert(at), inclusive=True)
    assert_frame_equal(lazy.collect(), records(1).tflo(totals, key="k", at=at, inclusive=True))


@pytest.mark.parametrize("time", [pl.col("ts"), pl.col("ts").cast(pl.Date)])
def test_the_time_column_has_room_for_timers(time):
    frame = records(1).with_columns(time)
    lazy = frame.lazy().tflo(with_timers, key="k")
    assert_frame_equal(lazy.collect(), frame.tflo(with_timers, key="k"))


def test_a_function_may_decide_a_type():
    def key(record):
        return record.id % 3

    assert_frame_equal(
        records(1).lazy().tflo(totals, key=key).collect(), records(1).tflo(totals, key=key)
    )


def test_a_wrong_name_is_reported_at_once():
    with pytest.raises(tflo.FieldError, match="no field 'kk'"):
        records(1).lazy().tflo(totals, key="kk")
    with pytest.raises(ValueError, match="no side source or table 'sides'"):
        records(1).lazy().tflo(with_sides, key="k", sources={"sides": records(2)})


def test_a_late_record_is_reported_by_collect():
    lazy = pl.concat([records(1), records(1)]).lazy().tflo(totals, key="k")
    with pytest.raises((tflo.OutOfOrderError, pl.exceptions.ComputeError), match="at position 60"):
        lazy.collect()


def test_a_reader_that_is_used_up_is_an_error():
    lazy = records(1).lazy().tflo(with_sides, key="k", sources={"side": LAZY["reader"](records(2))})
    lazy.collect()
    with pytest.raises((tflo.GraphStateError, pl.exceptions.ComputeError), match="used up"):
        lazy.collect()


@pytest.mark.parametrize("kind", LAZY)
def test_a_side_label_has_the_type_of_its_column(kind):
    def build(t):
        return totals(t) | {"label": t.source("side").field("number")}

    side = records(2).rename({"id": "number"}).filter(pl.col("ts") > 15)
    expected = records(1).tflo(build, key="k", sources={"side": side})
    lazy = records(1).lazy().tflo(build, key="k", sources={"side": LAZY[kind](side)})
    assert_frame_equal(lazy.collect(), expected)
