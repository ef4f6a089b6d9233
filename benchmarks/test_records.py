"""A z-score for each of 1,000 keys, over Python records."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import pytest

import tflo
from benchmarks import loops
from benchmarks.data import as_dataclasses, readings, window_holding, with_numeric_time
from benchmarks.race import Contender, Race

KEYS = 1_000
WINDOW = window_holding(100, KEYS)


def generate(records: list[Any]) -> Iterator[Any]:
    yield from records


async def generate_async(records: list[Any]) -> AsyncIterator[Any]:
    for record in records:
        yield record


SOURCES: dict[str, Callable[[list[Any]], Any]] = {
    "list": lambda records: records,
    "generator": generate,
    "async": generate_async,
    "push": generate,
}


def zscore(unit: str | None, t: tflo.Builder) -> tflo.Expr:
    t.timestamp("ts", unit=unit)
    return t.prop("value").zscore(WINDOW)


def streamed(source: Any, unit: str | None) -> Any:
    return tflo.stream(source).tflo_keyed("key", tflo.OutOfOrderPolicy.Error, partial(zscore, unit))


def pushed(source: Any, unit: str | None) -> Iterator[Any]:
    push = tflo.compile(partial(zscore, unit), key="key").push
    for record in source:
        yield push(record)[0]


def keyed_zscore(
    rows: int, feed: str, record: str = "dict", time: str = "numeric"
) -> tuple[Contender, dict[str, Contender]]:
    frame, unit = readings(rows, KEYS), None
    length: timedelta | int = WINDOW
    if time == "numeric":
        frame, unit, length = with_numeric_time(frame), "us", WINDOW // timedelta(microseconds=1)
    if record == "dict":
        records = frame.to_dicts()
        loop = loops.over_async_dicts if feed == "async" else loops.over_dicts
    else:
        records, loop = as_dataclasses(frame), loops.over_objects
    source = partial(SOURCES[feed], records)
    ours = pushed if feed == "push" else streamed
    return lambda: ours(source(), unit), {"Python loop": lambda: loop(source(), length)}


@pytest.mark.headline
@pytest.mark.parametrize(
    ("feed", "target"),
    [("list", 2), ("generator", 1), ("async", 0.7)],
    ids=["list", "generator", "async"],
)
def test_zscore(race: Race, rows: int, feed: str, target: float) -> None:
    race(*keyed_zscore(rows, feed), rows=rows, target=target)


@pytest.mark.headline
def test_zscore_river(race: Race, rows: int) -> None:
    """River needs datetimes, and gets a tenth of the input to keep the run short."""
    records = readings(rows // 10, KEYS).to_dicts()
    race(
        lambda: streamed(generate(records), None),
        {"River": lambda: loops.with_river(generate(records), WINDOW)},
        rows=len(records),
    )


@pytest.mark.interface
@pytest.mark.parametrize("time", ["numeric", "datetime"])
@pytest.mark.parametrize(
    ("feed", "record"),
    [
        ("list", "dict"),
        ("list", "dataclass"),
        ("generator", "dict"),
        ("generator", "dataclass"),
        ("async", "dict"),
        ("push", "dict"),
    ],
)
def test_records(race: Race, rows: int, feed: str, record: str, time: str) -> None:
    race(*keyed_zscore(rows // 4, feed, record, time), rows=rows // 4)
