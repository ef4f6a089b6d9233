"""Times, keys and fields come out of a file as they were written."""

import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

NOON, NEVER = datetime(2026, 5, 1, 12), datetime(9999, 12, 31)
each_order = pytest.mark.parametrize("sort", [(), ("--sort",)])


def write_int96(**columns):
    table = pa.table({"sensor": ["a"], "value": [1.0], **columns})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)


@each_order
@pytest.mark.parametrize("far", [NEVER, datetime(1, 1, 1)])
def test_int96_times_do_not_wrap_around(tflo, far, sort):
    write_int96(ts=[far])
    assert "out of range" in tflo("run", "job.py", "in.parquet", *sort).failure
    write_int96(ts=[NOON], until=[far], all=[[far]])
    assert tflo("run", "job.py", "in.parquet", *sort, "-o", "out.parquet", "--keep").status == 0
    kept = pq.read_table("out.parquet", columns=["ts", "until", "all"])
    assert kept.to_pylist() == [{"ts": NOON, "until": far, "all": [far]}]


def test_int96_times_keep_their_nanoseconds(tflo):
    write_int96(ts=pa.array([10**18 + 1], pa.timestamp("ns")), until=[NEVER])
    assert tflo("run", "job.py", "in.parquet").column("ts") == ["2001-09-09T01:46:40.000000001"]
    assert "microseconds" in tflo("run", "job.py", "in.parquet", "--keep").failure


@pytest.mark.parametrize(
    "kinds", [[pa.decimal256(50, 0)], [pa.decimal128(38, 0), pa.decimal128(38, 5)]]
)
def test_sorting_keeps_wide_decimal_keys_apart(tflo, kinds):
    keys = [Decimal(10**30 + 1), Decimal(10**30 + 2)]
    for number, kind in enumerate(kinds):
        columns = {"sensor": pa.array(keys, kind), "ts": [NOON, NOON], "value": [1.0, 10.0]}
        pq.write_table(pa.table(columns), f"{number}.parquet")
    outcome = tflo("run", "job.py", "*.parquet", "--sort")
    assert list(map(Decimal, outcome.column("sensor"))) == keys * len(kinds)
    assert outcome.column("total") == ["1.0", "10.0", "2.0", "20.0"][: 2 * len(kinds)]


def test_sorting_keeps_wide_decimal_times_and_nested_columns(tflo):
    Path("job.py").write_text(
        'def build(t):\n    t.timestamp("ts", unit="s")\n    return t.prop("x")'
    )
    wide, amount = pa.decimal256(76, 38), Decimal("1234567890123456789012345.678901")
    parts = pa.array([[{"amount": amount}]] * 2, pa.list_(pa.struct({"amount": wide})))
    times = pa.array([Decimal(10), Decimal(9)], wide)
    pq.write_table(pa.table({"ts": times, "x": [1.0, 2.0], "parts": parts}), "in.parquet")
    assert tflo("run", "job.py", "in.parquet", "--sort", "-o", "out.parquet", "--keep").status == 0
    result = pq.read_table("out.parquet").to_pydict()
    assert (result["value"], result["parts"]) == ([2.0, 1.0], parts.to_pylist())


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def job(expression):
    return f"def build(t):\n    return {expression}\n"


@pytest.mark.parametrize(
    ("first", "step"), [({"b": 1, "B": 700}, -1), ({"b": 1}, 1), ({"b": 1}, -1)]
)
def test_a_json_field_is_not_read_from_its_twin_in_another_case(run, tflo, first, step):
    text = lines(*[first, {"B": 900}][::step])
    assert "line 2" in run(text, name="in.jsonl", job=job('t.prop("b")')).failure
    assert "line 2" in tflo("run", "job.py", stdin=text.encode()).failure


def test_a_json_field_is_missing_beside_its_twin_once_a_line_has_had_both(run):
    text = lines({"b": 1, "B": 700}, {"B": 900}, {"b": 2})
    assert run(text, name="in.jsonl", job=job('t.prop("b")')).column("value") == ["1.0", "", "2.0"]


def test_optional_twins_stay_apart_when_kept_or_read_by_a_function(run):
    text = lines({"x": 1, "B": 900}, {"x": 1, "b": 1}, {"x": 1, "b": 2, "B": 800})
    for keep in (["--keep"], ["--keep", "b", "--keep", "B"]):
        outcome = run(text, *keep, name="in.jsonl", job=job('t.prop("x")'))
        assert (outcome.column("b"), outcome.column("B")) == (["", "1", "2"], ["900", "", "800"])
    outcome = run(text, name="in.jsonl", job=job('t.prop(lambda e: (e["b"] or 0) + 0.5)'))
    assert outcome.column("value") == ["0.5", "1.5", "2.5"]


def test_twins_in_csv_stay_apart(run):
    assert "no field 'b'" in run("B\n900\n", job=job('t.prop("b") * t.prop("B")')).failure
    assert run("b,B\n1,900\n", "--keep", "B", job=job('t.prop("b")')).column("B") == ["900"]


def test_a_function_gets_a_json_field_under_its_own_spelling(run):
    text, doubled = lines({"Unit Price": 2}), job("t.prop(lambda e: e.unit_price * 2)")
    assert run(text, name="in.jsonl", job=doubled).column("value") == ["4.0"]
