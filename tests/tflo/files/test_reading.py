"""A file as people save it gives the clean file's result, or a message that says what to do."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

HEAD = "sensor,ts,value\n"
CLEAN = HEAD + "007,2026-03-03 10:00:00,1.5\n7,2026-03-04 00:00:00,2\n"
CLEAN += "007,2026-03-04 13:30:00,1234.5\n007,2026-03-25 09:00:00,-4\n"
RESULT = (
    "sensor,ts,total\n007,2026-03-03T10:00:00,1.5\n7,2026-03-04T00:00:00,2.0\n"
    "007,2026-03-04T13:30:00,1236.0\n007,2026-03-25T09:00:00,-4.0\n"
)
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def dated(spelling):
    return HEAD + "".join(
        f'{key},"{datetime.fromisoformat(ts):{spelling}}",{value}\n' for key, ts, value in ROWS[1:]
    )


SAVED = {
    "clean": CLEAN,
    "title that starts with a quote": '"North" plant\n' + CLEAN,
    "header with text after a quote": '"Note" 1,' + CLEAN.replace("\n", "\nx,", 4),
    "aligned quotes": "".join(",".join(f'  "{cell}" ' for cell in row) + "\n" for row in ROWS),
    "spaces before quotes": "".join(", ".join(f'"{c}"' for c in row) + "\n" for row in ROWS),
    "quoted empty rows": CLEAN.replace("\n", '\n"",""," "\n'),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "dollars": CLEAN.replace("1234.5", '" $1,234.50 "').replace("-4", "($4.00)"),
    "euros": CLEAN.replace(",", ";").replace(".5", ",5\xa0€").replace("-4", "4-"),
    "hour 24": CLEAN.replace("03-04 00:00", "03-03 24:00"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("2\n", "2\r\n"),
    "mixed line ends from crlf": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "quotes": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "header": CLEAN.replace(HEAD, " Sensor , TS,VALUE \n"),
    "padding": CLEAN.replace(",", " , "),
    "title": 'Readings, March\n\n"By\nsensor",,\n' + CLEAN,
    "title and crlf": ("Readings\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other columns": "".join(f"{v},x,{ts},{key}\n" for key, ts, v in ROWS),
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzips": gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "dots": dated("%d.%m.%y %H:%M:%S"),
    "month names": dated("%d %b %Y %H:%M"),
    "long": dated("%A, %B %d, %Y %H:%M"),
    "slashes": dated("%Y/%m/%d %H:%M:%S.%f"),
    "compact": dated("%Y%m%dT%H%M%S"),
}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_clean_result(run, name):
    assert run(SAVED[name]) == (RESULT, "", 0)


def test_offsets_and_nanoseconds_are_kept(run):
    times = [
        "2026-03-03T10:00:00Z",
        "3 Mar 2026 12:30 +0200",
        "2026-03-03 05:45:00.000000007-05:00",
    ]
    assert run(HEAD + "".join(f"a,{ts},1\n" for ts in times)).column("ts") == [
        "2026-03-03T10:00:00Z",
        "2026-03-03T10:30:00Z",
        "2026-03-03T10:45:00.000000007Z",
    ]


@pytest.mark.parametrize(("order", "day"), [("dmy", "2026-03-04"), ("mdy", "2026-04-03")])
def test_an_ambiguous_date_names_its_option(run, order, day):
    content = HEAD + "a,03/03/2026,1\na,04/03/2026,1\n"
    message = run(content).failure
    assert all(part in message for part in ("line 3", "'04/03/2026'", f"--dates {order}"))
    assert run(content, "--dates", order).column("ts")[1] == f"{day}T00:00:00"


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"),
    [('"1,500"', ",", "1500.0", "1.5"), ("1.500", ";", "1.5", "1500.0")],
)
def test_an_ambiguous_number_names_its_option(run, cell, separator, point, comma):
    content = (HEAD + "a,2026-03-03,").replace(",", separator) + cell
    message = run(content).failure
    assert all(part in message for part in ("line 2", cell.strip('"'), "--decimal"))
    assert run(content, "--decimal", ".").column("total") == [point]
    assert run(content, "--decimal", ",").column("total") == [comma]


@pytest.mark.usefixtures("small_batches")
def test_a_later_row_settles_a_number_but_never_changes_an_earlier_one(run):
    def totals(*cells):
        return run(HEAD + "".join(f'{n},2026-03-03,"{cell}"\n' for n, cell in enumerate(cells)))

    assert totals("1,500", 1, 1, "2,5").column("total") == ["1.5", "1.0", "1.0", "2.5"]
    assert totals("1,500", 1, 1, "2.5").column("total")[0] == "1500.0"
    assert totals(1, 1, "2,5", "NA").column("total") == ["1.0", "1.0", "2.5", ""]
    assert "line 4" in totals("1.500", 1, "2,5").failure


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,2026-04-01,x,oops", "'oops', which is not a number"),
        ("a,2026-04-01,x,1_0", "not a number"),
        ("a,2026-04-01,x,1k$", "not a number"),
        ("a,2026-04-01 24:01,x,1", "not a time"),
        ("a,soon,x,1", "'soon', which is not a time"),
        ("a,2026-02-30,x,1", "not a time"),
        ("a,9999-01-01,x,1", "2261"),
        ("a,,x,1", "no time"),
        ("a,2026-04-01,x", "3 cells"),
        ("a,2026-04-01,x,1,5", "5 cells"),
        ("a,2026-04-01,x,1,,5", "6 cells"),
        ('a,2026-04-01,"x,1', "quote"),
        ('a,2026-04-01,x,1,"', "quote"),
        ("a,2026-01-01,x,1", "--sort"),
        ("\udce9,2026-04-01,x,1", "--encoding"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(run, row, cause):
    good = "a,2026-03-01,x,1\n"
    content = f'Title\nsensor,ts,note,value\n{good}\na,2026-03-02,"two\nlines",1\n,,,\n{row}\n'
    message = run((content + "b,2026-05-01,x,1\n").encode(errors="surrogateescape")).failure
    assert message.startswith("error: in.csv, line 8: ")
    assert cause in message


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("sensor,ts,amount\n", "in.csv", "no field 'value'"),
        ("sensor,ts,Value,VALUE\n", "in.csv", "could be any of"),
        ("", "in.csv", "is empty"),
        (b"PK\3\4\0\0", "in.csv", "this is not text"),
        (
            '[{"sensor": 1, "ts": "2026-03-03", "value": 1}, {"s',
            "in.json",
            "cannot be read as JSON",
        ),
        (
            gzip.compress((CLEAN + "7,2026-04-01,1\n" * 9000).encode())[:-9],
            "in.csv.gz",
            "cannot be",
        ),
        (CLEAN, "in.parquet", "cannot be read as Parquet"),
        ('{"sensor": 1, "ts": "2026-03-03", "value": 1}\n\n{"s', "in.jsonl", "line 3"),
        ('{"sensor": 1, "ts": "2026-03-03"}', "in.jsonl", "line 1: there is no field 'value'"),
        ('{"sensor": 1, "ts": "2026-03-03", "value": []}', "in.jsonl", "no number"),
        ("[1]", "in.jsonl", "one JSON object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused(run, content, name, cause):
    assert cause in run(content, name=name).failure


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_open_quote_in_an_unread_column_swallows_no_rows(run, end):
    content = 'sensor,ts,value,note\na,2026-03-01,1,"x\na,2026-03-02,1,y\n'.replace("\n", end)
    assert "line 2: a quote is not closed" in run(content).failure


@pytest.mark.parametrize("cell", ['a, ""b""', "a,\nb", 'a"" ,b'])
def test_the_inside_of_a_quoted_cell_is_kept(run, cell):
    result = run(f'{HEAD}"{cell}", "2026-03-01", "1"\n')
    assert result.column("sensor") == [cell.replace('""', '"')]


def test_a_line_that_never_ends_is_refused(run):
    assert "line 6: the line is over 16 MiB" in run(CLEAN + "x" * (25 << 20)).failure


def test_a_spreadsheets_errors_are_missing_and_its_dash_beside_a_sign_is_zero(run):
    cells = ["#DIV/0!", "#VALUE!", " $ -  ", "-$2", "$ (3.25)"]
    result = run(HEAD + "".join(f"{n},2026-03-03,{cell}\n" for n, cell in enumerate(cells)))
    assert result.column("total") == ["", "", "0.0", "-2.0", "-3.25"]


def test_two_currencies_are_never_added(run):
    assert "line 3" in run(HEAD + "a,2026-03-03,$1\na,2026-03-03,€1\n").failure


def test_another_encoding(run):
    assert run(CLEAN.encode("utf-16"), "--encoding", "utf-16").text == RESULT
    content = CLEAN.replace("007", "Süd").encode("cp1252")
    assert run(content, "--encoding", "cp1252").text == RESULT.replace("007", "Süd")
    assert "no encoding" in run(CLEAN, "--encoding", "rot13").failure


def test_a_header_alone_gives_a_header(run):
    assert run(HEAD).text == run(HEAD, "--sort").text == "sensor,ts,total\n"


def test_each_format_and_a_pipe_give_the_same(run, tflo):
    records = [{"Sensor": key, "ts": ts, "value": float(value)} for key, ts, value in ROWS[1:]]
    lines = "".join(json.dumps(record) + "\r\n" for record in records).encode("utf-8-sig")
    pq.write_table(pa.Table.from_pylist(records), "in.parquet")
    assert run(lines, name="in.jsonl").text == RESULT
    assert run(gzip.compress(lines), name="it's [a]*.json.gz").text == RESULT
    assert run(CLEAN, name="it's [a]*.txt").text == RESULT
    assert tflo("run", "job.py", "in.parquet").text == RESULT
    for content in (lines, SAVED["title"].encode(), SAVED["gzip"], Path("in.parquet").read_bytes()):
        assert tflo("run", "job.py", "-", stdin=content).text == RESULT


def test_a_glob_runs_in_sorted_order_over_unlike_files(tflo):
    Path("day2.csv").write_text("Value;TS;Sensor\n2,5;3 Mar 2026 11:00;7\n")
    Path("day1.csv").write_text(HEAD + "7,2026-03-03 10:00,1\n")
    ts = datetime(2026, 3, 3, 12, tzinfo=UTC)
    pq.write_table(pa.table({"sensor": [7], "ts": [ts], "value": [4]}), "day3.parquet")
    assert tflo("run", "job.py", "day*").column("total") == ["1.0", "3.5", "7.5"]
    Path("day4.csv").write_text(HEAD + "7,2026-03-01,1\n")
    assert "day4.csv, line 2" in tflo("run", "job.py", "day*").failure
    assert "no file night*" in tflo("run", "job.py", "night*").failure


def test_whole_numbers_may_turn_to_decimals_after_a_million_rows(run):
    job = 'def build(t):\n    t.timestamp("ts", unit="s")\n    return t.prop("value").sum("2s")'
    rows = "".join(f"{n},1\n" for n in range(1_000_001))
    assert run(f"ts,value\n{rows}1000000.5,0.25\n", "-o", "out.parquet", job=job).status == 0
    result = pq.read_table("out.parquet")
    assert result["ts"].to_pylist() == [*range(1_000_001), 1000000.5]
    assert result["value"][-1].as_py() == 2.25


def test_a_long_batch_is_written_whole(run):
    values = [f"{n}.5" for n in range(70_000)]
    job = 'def build(t):\n    return t.prop("value")'
    assert run("\n".join(["value", *values]), job=job).column("value") == values


@pytest.mark.parametrize(
    ("row", "cause"), [('1,"a\nb"', None), ("1,a\r", None), ('1,"a', "quote"), ("1,a,b,c", "cells")]
)
def test_a_late_surprise_loses_and_repeats_no_row(run, row, cause):
    job, count = 'def build(t):\n    return t.prop("value")', 400_000
    rows = "".join(f"{n},{'x' * 150}\n" for n in range(count))
    result = run(f"value,note\n{rows}{row}\n2,b\n", "-o", "out.parquet", job=job)
    Path("in.csv").unlink()
    if cause:
        assert f"line {count + 2}: " in result.failure
        assert cause in result.failure
    else:
        assert result.status == 0, result.error
        assert pq.read_table("out.parquet")["value"].to_pylist() == [*range(count), 1, 2]


@pytest.mark.usefixtures("small_batches")
def test_an_aligned_quote_far_down_is_the_same_key(run):
    rows = "a,2026-03-01,1\n" * 5_000 + '  "a",2026-03-01,1\n'
    result = run(HEAD + rows)
    assert set(result.column("sensor")) == {"a"}
    assert result.column("total") == [f"{n}.0" for n in range(1, 5_002)]


@pytest.mark.usefixtures("small_batches")
def test_sort_is_stable_and_errors_keep_their_lines(run):
    days = [3, 1, 2, 1, 3, 1, 2]
    content = HEAD + "".join(f"k{n},2026-03-0{day}T00:00Z,{n}\n" for n, day in enumerate(days))
    result = run(content, "--sort")
    assert result.column("sensor") == [f"k{n}" for n in sorted(range(7), key=days.__getitem__)]
    assert result.column("ts")[0] == "2026-03-01T00:00:00Z"
    assert "line 3" in run(content.replace("2026-03-01T00:00Z", "", 1), "--sort").failure


def test_a_piped_title_in_brackets_is_not_json(tflo):
    assert tflo("run", "job.py", stdin=f"[Export]\n{CLEAN}".encode()).text == RESULT
