"""Every kind of output in every format, and files that stay whole."""

import csv
import gzip
import json
import os
import runpy
from datetime import date, datetime, timedelta
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tflo as library
from tflo.files.writers.parquet_writer import ParquetWriter
from tflo.files.writers.text_writer import TextWriter

HEAD = "sensor,ts,value\n"
EVERY_KIND = """
from tflo_cep import Pattern

def build(t):
    t.timestamp("ts")
    x = t.prop("value")
    rise = Pattern("rise").when(x < 2, name="low").then(x > 2, name="high")
    return {
        "x": x,
        "big": x > 2,
        "label": t.field("n"),
        "cross": x.cross(2),
        "pulse": x.glitch(2, "1s"),
        "minute": x.tumbling("1m"),
        "rise": rise,
        "made": rise.emit(lambda match: {"at": [match.first().value], "who": "=" + match.key}),
    }

options = {"key": "sensor"}
"""


@pytest.mark.usefixtures("small_batches")
def test_every_kind_of_output_reaches_every_format(tflo):
    start = datetime(2026, 3, 3, tzinfo=ZoneInfo("Asia/Kolkata"))
    frame = pa.table(
        {
            "sensor": ["a"] * 7,
            "ts": [start + timedelta(seconds=20.5 * n) for n in range(7)],
            "value": [1.0, 1.0, 1.5, 3.0, 1.0, None, -4.0],
            "n": [None, None, 1, 2, 3, 4, 5],
        }
    )
    pq.write_table(frame, "in.parquet")
    Path("job.py").write_text(EVERY_KIND)
    graph = library.compile(runpy.run_path("job.py")["build"], key="sensor")
    expected = graph.run(frame, reasons=True, flush=True)
    for name in ("o.parquet", "o.csv", "o.tsv", "o.csv.gz", "o.jsonl"):
        assert tflo("run", "job.py", "in.parquet", "--reasons", "-o", name) == ("", "", 0)

    assert pq.read_table("o.parquet").to_pylist() == expected.to_pylist()
    assert pq.read_schema("o.parquet").types[:2] == frame.schema.types[:2]
    assert gzip.decompress(Path("o.csv.gz").read_bytes()) == Path("o.csv").read_bytes()
    rows = list(csv.DictReader(Path("o.csv").read_text().splitlines()))
    assert rows == list(csv.DictReader(Path("o.tsv").read_text().splitlines(), delimiter="\t"))
    records = list(map(json.loads, Path("o.jsonl").read_text().splitlines()))
    for row, record, wanted in zip(rows, records, expected.to_pylist(), strict=True):
        for name, value in wanted.items():
            if isinstance(value, datetime):
                assert row[name] == record[name]
                assert datetime.fromisoformat(row[name]).isoformat() == value.isoformat()
                continue
            plain = value.total_seconds() if isinstance(value, timedelta) else value
            assert record[name] == plain
            assert row[name] == (
                "" if plain is None else plain if isinstance(plain, str) else json.dumps(plain)
            )


def test_text_cannot_run_as_a_formula_and_numbers_stay_numbers(run):
    job = 'def build(t):\n    return {"=name": t.field("n"), "x": t.prop("x")}'
    texts = ["=1+1", "+a", "-1+1", "@a", "\t=a", " =a", "-5", "a;=b", 'a"\n=b']
    lines = "".join(json.dumps({"n": text, "x": -1.5}) + "\n" for text in texts)
    result = run(lines, name="in.jsonl", job=job)
    assert result.column("'=name") == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert set(result.column("x")) == {"-1.5"}
    assert '"a;=b"' in result.text
    as_json = run(lines, "--to", "jsonl", name="in.jsonl").text.splitlines()
    assert [json.loads(line)["=name"] for line in as_json] == texts


def test_runs_with_state_give_the_rows_of_one_and_do_not_flush(run):
    job = 'def build(t):\n    t.timestamp("ts")\n    return t.prop("value").tumbling("1d").sum()'
    first, second = "a,2026-03-01,1\na,2026-03-02,2\n", "a,2026-03-02,3\na,2026-03-03,4\n"
    assert run(HEAD + first + second, job=job).column("value") == ["1.0", "5.0", "4.0"]
    assert run(HEAD + first, "--state", "state").column("value") == ["1.0"]
    assert run(HEAD + second, "--state", "state").column("value") == ["5.0"]
    assert "in.csv, line 2" in run(HEAD + first, "--state", "state").failure
    assert "state: " in run(HEAD, "--state", "state", "--key", "sensor").failure


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.name != "in.csv"}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_failed_run_leaves_the_earlier_files_whole(run, output):
    options = "-o", output, "--state", "state"
    assert run(HEAD + "a,2026-03-01,1\n", *options).status == 0
    before = contents()
    assert "line 9" in run(HEAD + "a,2026-03-02,1\n" * 7 + "a,2026-03-02,x\n", *options).failure
    assert contents() == before


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (TextWriter, "write", KeyboardInterrupt()),
        (library.Graph, "save", OSError("full")),
        (os, "fsync", OSError("full")),
    ],
)
def test_nothing_is_replaced_until_both_files_are_ready(run, monkeypatch, owner, name, error):
    def fail(*_):
        raise error

    options = "-o", "out.csv", "--state", "state"
    assert run(HEAD + "a,2026-03-01,1\n", *options).status == 0
    before = contents()
    monkeypatch.setattr(owner, name, fail)
    assert run(HEAD + "a,2026-03-02,1\n", *options).status != 0
    assert contents() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("-o", "./in.csv"), "both an input and the output"),
        (("-o", "a.csv", "--state", "a.csv"), "both the output and the state"),
        (("--state", "job.py"), "is the job"),
        (("--state", "nowhere/state"), "cannot be written"),
        (("-o", "out.xlsx"), "tells no format"),
        (("--to", "parquet"), "needs a file"),
    ],
)
def test_a_bad_destination_is_refused_before_the_work(run, options, cause):
    result = run(HEAD + "a,2026-03-01,1\n", *options)
    assert cause in result.failure
    assert (result.text, list(contents())) == ("", ["job.py"])


def test_json_lines_are_strict_json(run):
    emitted = "{'x': [float('nan')], 'b': b'a'}"
    pattern = f"tflo_cep.Pattern('p').when(True).emit(lambda match: {emitted})"
    result = run("n\n1\n", "--to", "jsonl", job=f"import tflo_cep\nbuild = lambda t: {pattern}")
    assert result.text == '{"value": {"x": [null], "b": "61"}}\n'


LISTS = """
def build(t):
    t.timestamp("ts", unit="ms")
    seen = t.source("side").field("item").recent("1s", 2)
    return {"seen": seen, "values": t.prop("value").top(2, 2)}
"""


@pytest.mark.usefixtures("small_batches")
def test_lists_reach_every_format(tflo):
    """The first batches have only empty lists, which do not show the type of their items."""
    pq.write_table(pa.table({"ts": range(8), "value": [1.0, 2.0, *[2.5] * 6]}), "in.parquet")
    pq.write_table(pa.table({"ts": [5, 6], "item": [7, 8]}), "side.parquet")
    Path("job.py").write_text(LISTS)
    for name in ("o.parquet", "o.csv", "o.jsonl"):
        outcome = tflo("run", "job.py", "in.parquet", "--source", "side=side.parquet", "-o", name)
        assert outcome == ("", "", 0)
    seen = [*[[]] * 5, [7], [8, 7], [8, 7]]
    values = [None, [2.0, 1.0], [2.5, 2.0], *[[2.5]] * 5]
    rows = [{"ts": n, "seen": seen[n], "values": values[n]} for n in range(8)]
    assert pq.read_table("o.parquet").to_pylist() == rows
    assert list(map(json.loads, Path("o.jsonl").read_text().splitlines())) == rows
    cells = csv.DictReader(Path("o.csv").read_text().splitlines())
    assert [{n: json.loads(cell or "null") for n, cell in row.items()} for row in cells] == rows


@pytest.mark.parametrize("value", [UUID(int=2**127 + 0xABC), date(2026, 5, 4)], ids=str)
def test_a_uuid_or_date_is_written_as_its_text_where_it_meets_text(value, tmp_path):
    own, text = (pa.table({"k": [one]}) for one in (value, str(value)))
    with (tmp_path / "rows.csv").open("wb") as file:
        TextWriter(file, "csv").write(own)
    assert (tmp_path / "rows.csv").read_text() == f"k\n{value}\n"
    for tables, keys in [([own], [value]), ([own, text, own], [str(value)] * 3)]:
        (path := tmp_path / "rows.parquet").touch()
        with ParquetWriter(path) as writer:
            for table in tables:
                writer.write(table)
        assert pq.read_table(path)["k"].to_pylist() == keys
