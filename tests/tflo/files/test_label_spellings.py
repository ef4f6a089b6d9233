"""A key that two files spell differently matches, or the run stops and says why."""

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
        ([b"ann", b"bob"], ["ann", "bob"]),
        (["ann", "bob"], [b"ann", b"bob"]),
        (IDS, IDS),
        ([7, 8], [Decimal("7.00"), Decimal("8.00")]),
        (["99999999999999999999-1-1", "a"], ["99999999999999999999-1-1", "a"]),
    ],
)
def test_keys_match_across_spellings(second_totals, first, second):
    assert second_totals(first, second) == [1, 2]


def test_codes_of_one_length_need_not_all_have_leading_zeros(second_totals):
    assert second_totals(["94103", "10001"], ["94103", "02134"]) == [1, 0]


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
        (IDS, [each.hex() for each in IDS]),
    ],
)


@CLASHES
def test_spellings_that_could_never_match_are_refused(second_totals, first, second):
    message = second_totals(first, second)
    assert all(part in message for part in ("'sensor'", "in two", "never match", "--text sensor"))


@CLASHES
def test_as_text_they_are_different_keys(second_totals, first, second):
    assert second_totals(first, second, "--text", "sensor") == [0, 0]


def test_bytes_that_are_no_text_cannot_follow_text(second_totals):
    assert "two: the field 'sensor' has bytes that are no text" in second_totals(["g", "h"], IDS)
