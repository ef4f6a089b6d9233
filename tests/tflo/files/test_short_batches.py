"""Many small files run in few batches, with the results and errors of one file at a time."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tflo.files.short_batches import joining_short
from tflo.files.sources import BATCH_ROWS, Batch

START = datetime(2026, 3, 1)


def lengths(tables, outputs=1):
    batches = (Batch(table, np.arange(len(table))) for table in tables)
    return [len(batch.places) for batch in joining_short(batches, outputs)]


def test_joined_batches_are_bounded_by_rows_outputs_and_bytes():
    numbers = [pa.table({"x": np.zeros(1000)})] * 300
    assert len(lengths(numbers)) == 3
    assert max(lengths(numbers)) < 1.25 * BATCH_ROWS
    assert max(lengths(numbers, outputs=1000)) <= 4000
    assert lengths([pa.table({"x": ["a" * (1 << 20)]})] * 40) == [16, 16, 8]


@pytest.mark.parametrize("index", [pa.int8(), pa.int32()])
def test_files_with_their_own_labels_and_types_give_the_running_totals(tflo, index):
    totals, expected = {}, []
    for number in range(40):
        keys = [f"k{(number * 7 + n) % 200}" for n in range(number % 4 * 10)]
        values = pa.array([number] * len(keys), pa.int64() if number % 10 else pa.float32())
        times = pa.array([START + timedelta(minutes=number)] * len(keys), pa.timestamp("us"))
        sensors = pa.array(keys, pa.dictionary(index, pa.string()))
        table = pa.table({"sensor": sensors, "ts": times, "value": values})
        pq.write_table(table, f"{number}.parquet")
        for key in keys:
            totals[key] = totals.get(key, 0) + number
            expected.append((key, totals[key]))
    rows = tflo("run", "job.py", "*.parquet").rows
    assert [(row["sensor"], float(row["total"])) for row in rows] == expected


@pytest.mark.parametrize(("days", "place"), [("1324", "2.csv, line 2"), ("1234", "4.csv, line 2")])
def test_the_first_fault_is_reported_at_its_own_file(tflo, days, place):
    for number, day in enumerate(days):
        Path(f"{number}.csv").write_text(f"sensor,ts,value\na,2026-03-0{day},1\n")
    Path("4.csv").write_text("sensor,ts,value\na,2026-03-09,much\n")
    assert place in tflo("run", "job.py", "?.csv").failure


def test_a_sort_names_the_column_whose_types_do_not_mix(tflo):
    Path("0.csv").write_text("sensor,ts,value,note\na,2026-03-01,1,5\n")
    Path("1.jsonl").write_text('{"sensor": "a", "ts": "2026-03-02", "value": 1, "note": "z"}\n')
    assert "'note'" in tflo("run", "job.py", "0.csv", "1.jsonl", "--sort", "--keep").failure
