"""Every operator in the table gives what its brute-force definition gives."""

import math
from datetime import timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.brute_force import agrees
from tests.interfaces import INTERFACES, in_parts
from tests.operator_table.rows import COUNT, DURATION
from tests.table_cases import ALONE, CASES, FUSED, seeded_stream, streams
from tflo import Absent


def assert_as_defined(case, parameters, records, rows):
    assert {key for key, _, _ in rows} <= {record["k"] for record in records}
    for key in dict.fromkeys(record["k"] for record in records):
        own = [record for record in records if record["k"] == key]
        for operator in case.operators:
            expected = operator.define(own, **parameters[operator.name])
            results = [(ts, values[operator.name]) for k, ts, values in rows if k == key]
            results = [(ts, value) for ts, value in results if value is not None]
            assert [ts for ts, _ in results] == [ts for ts, _ in expected]
            for i, ((_, result), (_, exact)) in enumerate(zip(results, expected, strict=True)):
                assert agrees(result, exact), f"{operator.name}, row {i} of key {key!r}"


@pytest.mark.parametrize("case", CASES, ids=str)
@settings(max_examples=30)
@given(data=st.data(), records=streams())
def test_equals_brute_force(case, data, records):
    parameters = data.draw(case.parameters())
    rows = INTERFACES["list"](case.build(parameters), records)
    assert_as_defined(case, parameters, records, rows)


@pytest.mark.parametrize("case", FUSED, ids=str)
def test_equals_brute_force_while_long_windows_grow_and_drain(case):
    records, parameters = seeded_stream(260, keys=["a", "a", "b"]), case.with_window(40)
    rows = INTERFACES["list"](case.build(parameters), records)
    assert_as_defined(case, parameters, records, rows)


@pytest.mark.parametrize("case", [c for c in FUSED if c.form in (COUNT, DURATION)], ids=str)
def test_equals_brute_force_without_a_key(case):
    records, parameters = seeded_stream(80, keys=[None]), case.with_window(7)
    parts = [("push", records[:40]), ("polars", records[40:])]
    rows = in_parts(case.build(parameters), parts, key=None)
    assert_as_defined(case, parameters, records, rows)


def rival_results(library, operator, window, records):
    frame = pl.DataFrame(records).with_columns(pl.col("ts").cast(pl.Datetime("ms")))
    if library == "polars":
        return frame.select(operator.polars(pl.col("x"), window, "ts")).to_series().to_list()
    series = pd.Series(frame["x"].to_numpy(), index=frame["ts"].to_numpy())
    return operator.pandas(series, window).tolist()


RIVALS = [
    pytest.param(case, library, id=f"{case}-{library}")
    for case in ALONE
    for library in ("polars", "pandas")
    if case.operators[0].has_rival(library, case.form)
]


@pytest.mark.parametrize(("case", "library"), RIVALS)
def test_a_rival_computes_the_same_thing(case, library):
    # Polars lets a row see later rows of the same time, so these times are distinct.
    records = [{"k": "a", "ts": 3 * i + i % 2, "x": math.sin(i) + 1.5} for i in range(60)]
    window = 10 if case.form == COUNT else timedelta(milliseconds=20)
    (operator,), parameters = case.operators, case.with_window(10 if case.form == COUNT else 20)
    rows = INTERFACES["list"](case.build(parameters), records)
    ours = [values[operator.name] for _, _, values in rows][10:]
    assert Absent.WarmingUp not in ours
    theirs = rival_results(library, operator, window, records)[10:]
    assert ours == pytest.approx(theirs, abs=1e-9)
