"""Folders, the shapes of JSON, and the files that need an option, which their message names."""

import json
import shlex
import uuid
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.tflo.files.conftest import SUM

TIMES = [datetime(2026, 9, 30, 8), datetime(2026, 9, 30, 20, 30), datetime(2026, 10, 1, 9)]
TABLE = pa.table({"sensor": ["a/b", "c", "a/b"], "ts": TIMES, "value": [1, 2, 4]})
RECORDS = [row | {"ts": row["ts"].isoformat()} for row in TABLE.to_pylist()]
RESULT = (
    "sensor,ts,total\na/b,2026-09-30T08:00:00,1.0\nc,2026-09-30T20:30:00,2.0\n"
    "a/b,2026-10-01T09:00:00,5.0\n"
)
HEAD, BODY = "sensor,ts,value\n", "".join("{sensor},{ts},{value}\n".format(**r) for r in RECORDS)
NESTED = [{"ts": r["ts"], "dev": {"id": r["sensor"]}, "k": {"c": str(r["value"])}} for r in RECORDS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def advised(outcome):
    """The options at the end of a message."""
    return shlex.split(outcome.failure.rpartition("give ")[2].strip())


@pytest.mark.parametrize("by", [["month"], ["sensor"], ["month", "sensor"]], ids="+".join)
@pytest.mark.parametrize("name", ["out", "out/*", "out/**/*.parquet", "out/**", "shell"])
def test_a_folder_as_spark_writes_it(tflo, by, name):
    pq.write_to_dataset(TABLE.append_column("month", [[9, 9, 10]]), "out", partition_cols=by)
    Path("out/_temporary").mkdir()
    pq.write_table(TABLE, "out/_temporary/part-0.parquet")
    for junk in ("_SUCCESS", "._SUCCESS.crc"):
        Path("out", junk).touch()
    names = sorted(map(str, Path("out").iterdir())) if name == "shell" else [name]
    result = tflo("run", "job.py", *names)
    assert sorted(result.text.splitlines()) == sorted(RESULT.splitlines()), result.error
    assert result.text == RESULT or "sensor" in by


def test_each_format_has_the_values_in_its_path(tflo):
    for month, write in enumerate([pyarrow.csv.write_csv, pq.write_table, None], 9):
        (folder := Path(f"out/month={month}/sensor=007")).mkdir(parents=True)
        part = TABLE.drop_columns("sensor").slice(month - 9, 1)
        if write:
            write(part, folder / "part-0")
        else:
            (folder / "part-0").write_text(lines([{"ts": RECORDS[2]["ts"], "value": 4}]))
    Path("job.py").write_text(SUM.replace('"value")', "lambda r: r.value * (r.month != 10))"))
    result = tflo("run", "job.py", "out")
    assert [(row["sensor"], row["total"]) for row in result.rows] == [
        ("007", total) for total in ("1.0", "1.0", "5.0")
    ]


def test_numbers_in_names_are_in_order_and_a_glob_of_files_leaves_out_folders(tflo):
    Path("days/old").mkdir(parents=True)
    for name, row in zip(["9", "10", "100", "old/1"], [*BODY.splitlines(), "x"], strict=True):
        Path(f"days/{name}.csv").write_text(HEAD + row)
    assert tflo("run", "job.py", "days/*").text == RESULT


def test_a_folder_that_is_empty_or_has_a_log_is_refused(tflo):
    Path("out").mkdir()
    assert "no file of records in out" in tflo("run", "job.py", "out").failure
    Path("out/_delta_log").mkdir()
    pq.write_table(TABLE, "out/part-0.parquet")
    for name in ("out", "out/*", "out/**/*.parquet"):
        assert "Delta table" in tflo("run", "job.py", name).failure


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS).encode(),
        json.dumps(RECORDS, indent=2).encode("utf-16"),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
        lines(RECORDS).encode("utf-16"),
    ],
    ids=["array", "array in utf-16", "objects of several lines", "lines in utf-16"],
)
def test_the_shapes_of_json(run, tflo, content):
    assert run(content, name="in.json").text == RESULT
    assert tflo("run", "job.py", stdin=content).text == RESULT


def test_an_error_in_an_array_names_its_record(run):
    assert "record 2: " in run(json.dumps([RECORDS[0], 7]), name="in.json").failure
    assert run("[]", name="in.json").text == "sensor,ts,total\n"


@pytest.mark.parametrize("left_out", range(3))
def test_a_field_that_json_leaves_out_is_missing(run, tflo, left_out):
    nulled = [r | {"value": None} if n == left_out else r for n, r in enumerate(RECORDS)]
    expected = run(lines(nulled), name="in.jsonl")
    assert expected.column("total")[left_out] == ""
    sparse = [{name: value for name, value in r.items() if value is not None} for r in nulled]
    assert run(lines(sparse), name="in.jsonl") == expected
    assert tflo("run", "job.py", stdin=lines(sparse).encode()) == expected
    for number, record in enumerate(sparse):
        Path(f"part-{number}.json").write_text(lines([record]))
    assert tflo("run", "job.py", "part-*") == expected


@pytest.mark.parametrize("count", [1, 2_000])
def test_a_field_that_no_line_has_is_refused(run, tflo, count):
    content = lines([{"sensor": "a", "ts": "2026-03-03", "amount": 1}] * count)
    assert "no field 'value'" in run(content, name="in.jsonl").failure
    assert "no field 'value'" in tflo("run", "job.py", stdin=content.encode()).failure


def test_a_dotted_name_reads_a_nested_field(run, tflo):
    job = SUM.replace('"value"', '"k.c"').replace('"sensor"', '"dev.id"')
    expected = RESULT.replace("sensor", "dev.id")
    assert run(lines(NESTED), name="in.jsonl", job=job).text == expected
    pq.write_table(pa.Table.from_pylist(NESTED), "in.parquet")
    assert tflo("run", "job.py", "in.parquet").text == expected
    Path("job.py").write_text(job.replace("k.c", "k.d"))
    for name in ("in.jsonl", "in.parquet"):
        assert "no field 'k.d'" in tflo("run", "job.py", name).failure


def spreadsheet(date_title, time_title):
    rows = (
        f"{r['sensor']},{r['ts']:%d/%m/%Y,%I:%M:%S %p},{r['value']}\n" for r in TABLE.to_pylist()
    )
    return f"sensor,{date_title},{time_title},value\n" + "".join(rows)


NEEDS_AN_OPTION = {
    "a count of rows": (HEAD + BODY + "(3 rows)\n", "--footer"),
    "a total": (HEAD + BODY + "Total,,7\n", "--footer"),
    "a long footer": (HEAD + BODY + "\n,Total,7\n,,\nMade by a program\n\n", "--footer"),
    "units": ("Readings,,\n" + HEAD + "id,UTC,°C\n" + BODY, "--header-rows"),
    "units with gaps": (HEAD + ",,\n,,°C\n" + BODY, "--header-rows"),
    "levels": ("Level,Price,value\nTicker,,ZZZ\nsensor,ts,\n" + BODY, "--header-rows"),
    "date and time": (spreadsheet("Date", "Time"), "--time-from"),
}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", NEEDS_AN_OPTION)
def test_following_the_advice_gives_the_clean_result(run, name):
    content, option = NEEDS_AN_OPTION[name]
    options = advised(run(content))
    assert options[0] == option
    assert run(content, *options) == (RESULT, "", 0)


def test_advice_about_one_of_several_files_leaves_the_others_whole(tflo):
    first, *others = BODY.splitlines(keepends=True)
    Path("day [2].csv").write_text(HEAD + "".join(others) + "Total,,6\n")
    Path("day 2.csv").write_text(HEAD + first)
    assert tflo("run", "job.py", "day*", *advised(tflo("run", "job.py", "day*"))).text == RESULT


@pytest.mark.parametrize("separator", ",;\t")
def test_columns_names_those_of_a_file_with_no_header(run, separator):
    assert advised(run(BODY.replace(",", separator))) == ["--columns", "NAME,NAME,NAME"]
    for content in (BODY, HEAD + BODY):
        assert run(content.replace(",", separator), "--columns", HEAD.strip()).text == RESULT
    renamed = run("a,b,c\n" + BODY, "--columns", HEAD.strip(), "--header-rows", "1")
    assert renamed.text == RESULT


def test_a_column_of_a_header_with_levels_is_named_by_all_of_them(run):
    content = "sensor,ts,Close,Close\n,,AAA,BBB\n" + BODY.replace("\n", ",9\n")
    job = SUM.replace('"value"', '"Close"')
    assert "could be any of" in run(content, "--header-rows", "2", job=job).failure
    assert run(content, "--header-rows", "2", job=job.replace("Close", "close_aaa")).text == RESULT


def test_the_time_may_be_named_after_one_of_its_parts_in_any_format(run, tflo):
    job, expected = SUM.replace('"ts"', '"time"'), RESULT.replace(",ts,", ",time,")
    options = advised(run(spreadsheet("date", "time"), job=job))
    assert run(spreadsheet("date", "time"), *options).text == expected
    joining = SUM.replace('"ts"', 'lambda r: r.date + " " + r.time')
    assert "--time-from DATE,TIME" in run(spreadsheet("date", "time"), job=joining).failure
    Path("job.py").write_text(job)
    parts = {"date": list(map(datetime.date, TIMES)), "time": list(map(datetime.time, TIMES))}
    table = pa.table(TABLE.drop_columns("ts").to_pydict() | parts)
    pq.write_table(table, "in.parquet")
    assert tflo("run", "job.py", "in.parquet", *options).text == expected
    text = "".join(json.dumps(row, default=str) + "\n" for row in table.to_pylist())
    assert run(text, *options, name="in.jsonl").text == expected


@pytest.mark.usefixtures("small_batches")
def test_sort_does_not_merge_a_repeated_hour(run):
    def readings(clocks):
        return HEAD + "".join(f"a,2026-10-25 {clock},1\n" for clock in clocks.split())

    content, job = readings("01:30 02:00 02:30 02:00 02:30 03:00"), SUM.replace("2d", "1h")
    assert "line 5: the time goes back" in run(content, "--sort", job=job).failure
    local = run(content, "--tz", "Europe/Berlin", "--ambiguous", "order")
    assert local.column("total") == ["1.0", *["2.0"] * 5]
    assert run(content, "--sort", "--tz", "UTC").column("total")[-1] == "3.0"
    assert len(run(readings("02:30 02:00 12:30 12:00"), "--sort").rows) == 4


def test_advice_to_give_a_json_field_as_null(tflo):
    def totals(records):
        return tflo("run", "job.py", stdin=lines(records).encode())

    bare = [{"sensor": "a", "ts": "2026-03-03"}] * 1_500
    assert "on the first line, as null" in totals(bare).failure
    rare = [bare[0] | {"value": None}, *bare, bare[0] | {"value": 2}]
    assert totals(rare).column("total") == [""] * 1_501 + ["2.0"]
    twins = [bare[0] | {"value": 1}, bare[0] | {"Value": 7}]
    assert "give every line both, if only as null" in totals(twins).failure
    both = [{"value": None, "Value": None} | record for record in twins]
    assert totals(both).column("total") == ["1.0", ""]


def test_a_time_of_day_may_be_a_duration_beside_a_midnight(run, tflo):
    days = [time.replace(hour=0, minute=0) for time in TIMES]
    clocks = pa.array([time - day for time, day in zip(TIMES, days, strict=True)], pa.duration("s"))
    pq.write_table(TABLE.set_column(1, "ts", [days]).append_column("at", clocks), "in.parquet")
    assert tflo("run", "job.py", "in.parquet", "--time-from", "ts,at").text == RESULT
    assert "no column 'ta'" in tflo("run", "job.py", "in.parquet", "--time-from", "ts,ta").failure
    unpadded = "sensor,d,t,value\na,2026-03-03,1500,1\na,2026-03-03,93000,1\n"
    assert "leading zeros" in run(unpadded, "--time-from", "d,t").failure


def test_uuids_outlast_a_sort(tflo):
    keys = [uuid.UUID(int=n) for n in (1, 2, 1)]
    column = pa.array([key.bytes for key in keys], pa.uuid())
    pq.write_table(TABLE.set_column(0, "sensor", column).take([2, 0, 1]), "in.parquet")
    expected = RESULT.replace("a/b", str(keys[0])).replace("c,", f"{keys[1]},")
    assert tflo("run", "job.py", "in.parquet", "--sort").text == expected


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [("a,{},$1", "a,{},€1", "one currency"), ("1.0,{},1", "1,{},1", "never match")],
)
def test_two_files_must_agree(tflo, first, second, cause):
    for number, row in enumerate([first, second]):
        Path(f"{number}.csv").write_text(HEAD + row.format("2026-03-03"))
    assert cause in tflo("run", "job.py", "?.csv").failure


def test_a_point_beside_a_euro_sign_is_in_doubt(run):
    content = HEAD + "a,2026-03-03,1.500 €\n"
    assert "--decimal" in run(content).failure
    assert run(content, "--decimal", ",").column("total") == ["1500.0"]


def test_decimal_commas_with_no_header(run):
    job = SUM.replace('"key": "sensor"', "")
    assert run("2026-03-03;1,5\n", "--columns", "ts,value", job=job).column("total") == ["1.5"]


def test_keeping_all_fields_does_not_hide_a_second_spelling(run):
    second = {"Value" if name == "value" else name: value for name, value in RECORDS[1].items()}
    assert "line 2" in run(lines([RECORDS[0], second]), "--keep", name="in.jsonl").failure


@pytest.mark.parametrize("index", [pa.int8(), pa.int32()], ids=str)
def test_row_groups_with_labels_of_their_own_are_one_stream(tflo, index):
    def group(number, days):
        sensors = pa.array([f"s{50 * number + n}" for n in range(100)]).dictionary_encode()
        columns = {"sensor": sensors.cast(pa.dictionary(index, pa.string())), "value": [1.0] * 100}
        return pa.table(columns | {"ts": pa.array([datetime(2026, 3, days)] * 100)})

    def outcome(*days):
        with pq.ParquetWriter("in.parquet", group(0, 1).schema) as file:
            for number, day in enumerate(days):
                file.write_table(group(number, day))
        return tflo("run", "job.py", "in.parquet")

    result = outcome(2, 2, 2, 2)
    assert result.column("sensor") == [f"s{50 * g + n}" for g in range(4) for n in range(100)]
    assert list(map(float, result.column("total"))) == [1] * 100 + ([2] * 50 + [1] * 50) * 3
    assert "in.parquet, row 301" in outcome(2, 2, 2, 1).failure
