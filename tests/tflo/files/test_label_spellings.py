"""A key that two files spell differently matches, or the run stops and says why."""

import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

DAYS = [date(2026, 3, 4), date(2026, 3, 14)]
ISO = ["2026-03-04", "2026-03-14"]
DOTTED = ["04.03.2026", "14.03.2026"]
IDS = [b"\xff\x00\x01\xab", b"\xfe\x00\x02\xcd"]
UUIDS = [uuid.UUID(int=n) for n in (1, 2)]


def write(name, keys, day):
    """A record for each key, with the values 1 and 2. Keys that are no text go into Parquet."""
    columns = {"sensor": keys, "ts": [f"2026-04-0{day}"] * 2, "value": [1, 2]}
    if not isinstance(keys[0], str):
        pq.write_table(pa.table(columns), name)
    else:
        rows = [columns, *zip(*columns.values(), strict=True)]
        Path(name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return name


@pytest.fixture(params=["queries", "files", "state"])
def second_totals(request, tflo):
    """Runs two sets of keys, and gives what the second finds of the first, or else the error."""

    def call(first, second, *options):
        one, two = write("one", first, 1), write("two", second, 2)
        if request.param == "state":
            assert tflo("run", "job.py", one, "--state", "state").status == 0
        inputs = {
            "queries": [one, "--at", two],
            "files": [one, two],
            "state": [two, "--state=state"],
        }
        outcome = tflo("run", "job.py", *inputs[request.param], *options)
        if outcome.status:
            return outcome.failure
        own = [0, 0] if request.param == "queries" else [1, 2]
        return [float(n) - mine for n, mine in zip(outcome.column("total")[-2:], own, strict=True)]

    return call


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS, DOTTED),
        (ISO, ["3/4/2026", "3/14/2026"]),
        (ISO, ["4 Mar 2026", "14 Mar 2026"]),
        (DAYS, ["2026-03-04 00:00:00", "2026-03-14 00:00:00"]),
        (DAYS, [20260304, 20260314]),
        (DOTTED, DOTTED),
        (["2026-03-14", "unknown"], ["14.03.2026", "unknown"]),
        (["2026-03-14", "9999-12-31"], ["14.03.2026", "31.12.9999"]),
        (pa.array([b"DE", b"FR"], pa.binary(2)), ["DE", "FR"]),
        ([b"ann", b"bob"], ["ann", "bob"]),
        (["ann", "bob"], [b"ann", b"bob"]),
        (IDS, IDS),
        ([7, 8], [Decimal("7.00"), Decimal("8.00")]),
        (["99999999999999999999-1-1", "a"], ["99999999999999999999-1-1", "a"]),
    ],
)
def test_keys_match_across_spellings(second_totals, first, second):
    assert second_totals(first, second) == [1, 2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["94103", "10001"], ["94103", "02134"]),
        (["94103", "02134"], ["94103", "0"]),
        (["12/14/2026", "12/15/2026"], ["12/14/2026", "1/2/2027"]),
        (["3 Sept. 2026", "4 Sept. 2026"], ["3 Sept. 2026", "3 May 2026"]),
        ([b"ab", b"\xff\x00"], [b"ab", b"cd"]),
    ],
)
def test_other_values_in_the_same_spelling_are_no_clash(second_totals, first, second):
    assert second_totals(first, second) == [1, 0]


def test_a_date_that_may_be_either_of_two_keys_needs_its_order(second_totals):
    assert "--dates mdy" in second_totals(ISO, ["3/4/2026", "3/5/2026"])


def test_the_order_that_is_advised_settles_it(second_totals):
    assert second_totals(ISO, ["3/4/2026", "3/5/2026"], "--dates", "mdy") == [1, 0]


CLASHES = pytest.mark.parametrize(
    ("first", "second"),
    [
        (["007", "012"], ["7", "12"]),
        (["007", "012"], [7, 12]),
        (["7", "12"], ["007", "012"]),
        (["7.0", "12.0"], ["7", "12"]),
        (DOTTED, DAYS),
        (DOTTED, ["3/4/2026", "3/14/2026"]),
        (["3/4/2026", "3/14/2026"], ["03/04/2026", "03/14/2026"]),
        (["3/4/2026", "3/14/2026"], ["4/3/2026", "14/3/2026"]),
        (["1955-03-04", "1955-03-14"], ["3/4/55", "3/14/55"]),
        (["20260304", "20260314"], ISO),
        (["7", "8"], ["7.0", "nan"]),
        (["007", "1234"], ["7", "4321"]),
        (["True", "False"], [True, False]),
    ],
)


@CLASHES
def test_spellings_that_could_never_match_are_refused(second_totals, first, second):
    message = second_totals(first, second)
    assert all(part in message for part in ("'sensor'", "in two", "never match", "--text sensor"))


@CLASHES
def test_as_text_they_are_different_keys(second_totals, first, second):
    assert second_totals(first, second, "--text", "sensor") == [0, 0]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (IDS, [each.hex() for each in IDS]),
        (["g", "h"], IDS),
        ([b"ann", b"bob"], ["616e6e", "626f62"]),
        ([each.bytes for each in UUIDS], list(map(str, UUIDS))),
    ],
)
def test_binary_ids_do_not_meet_text_in_silence(second_totals, first, second):
    assert "never match" in second_totals(first, second)


def test_a_date_that_the_graph_spells_otherwise_is_not_rewritten(tflo):
    Path("job.py").write_text('build = lambda t: t.field("sensor") == "14.03.2026"')
    files = write("one", ISO, 1), write("two", DOTTED, 2)
    assert "never match" in tflo("run", "job.py", *files).failure
    values = tflo("run", "job.py", *files, "--text", "sensor").column("value")
    assert values == ["false", "false", "false", "true"]


def test_text_and_number_name_a_column_in_any_spelling(run):
    content = "sensor,ts,value,App Ver,Zip Code\na,2026-03-04,1,1.10,0123\n"
    (row,) = run(content, "--keep", "--text", "app_ver", "--number", "zip_code").rows
    assert (row["App Ver"], row["Zip Code"]) == ("1.10", "123.0")


def test_an_empty_first_file_leaves_the_keys_type_to_the_main_input(tflo):
    Path("0.csv").write_text("sensor,ts,value\n")
    write("1.csv", ["a", "7"], 2)
    queries = write("queries", [7, 8], 3)
    assert tflo("run", "job.py", "?.csv", "--at", queries).column("total") == ["2.0", "0.0"]
