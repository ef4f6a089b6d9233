"""Every feature through every interface, as grids of times, to find the worst gaps.

python -m benchmarks.matrix [--rows 100 100000 20000000] [--features ...] [--interfaces ...]
"""

import argparse
import asyncio
import functools
import math
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import make_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import tflo
from benchmarks.answers import exhaust
from benchmarks.data import in_library, readings, with_numeric_time
from benchmarks.race import lines
from tflo_cep import Pattern
from tflo_ops import finance

FEATURES: dict[str, Callable[[tflo.Expr, tflo.Expr], Any]] = {
    "statistics": lambda x, kind: (x.mean("100s"), x.std("100s"), x.max("100s"), x.ema("100s")),
    "median": lambda x, kind: x.median("100s"),
    "labels": lambda x, kind: (kind.n_unique("10s"), kind.prev()),
    "indicators": lambda x, kind: (finance.rsi(x), finance.macd(x).macdhist),
    "sessions": lambda x, kind: x.session_tumbling("3s"),
    "tumbling": lambda x, kind: x.tumbling("20s"),
    "alarms": lambda x, kind: (x.zscore("100s").hysteresis(on=3, off=1), x.silence("8s")),
    "pattern": lambda x, kind: Pattern("p").when(kind == "a").then(kind == "b").within("1s"),
    "over": lambda x, kind: (x.mean("100s"), x.mean("1s").over("kind"), x.max("1s").over()),
}
SIDE = "side"
"""The name of a side source, and of the feature that reads it. It gets a copy of each record."""
NAMES = (*FEATURES, SIDE)
Reading = make_dataclass("Reading", ["key", "ts", "value", "kind"], slots=True)
Job = Callable[[tflo.Graph], int]
"""Feeds all records to a graph, and gives how many rows came."""
LIBRARIES = ("polars", "pandas", "pyarrow", "numpy")
_CHUNK = 1_000_000


def build_of(feature: str, numeric: bool) -> Callable[[tflo.Builder], Any]:
    def build(t: tflo.Builder) -> Any:
        t.timestamp("ts", unit="us" if numeric else None)
        if feature == SIDE:
            side = t.source(SIDE).prop("value")
            return t.prop("value") - side, side.mean("100s")
        return FEATURES[feature](t.prop("value"), t.field("kind"))

    return build


def events(rows: int, keys: int, numeric: bool) -> pl.DataFrame:
    kinds = pl.Series(list("abcdefgh")).gather(np.random.default_rng(1).integers(8, size=rows))
    frame = readings(rows, keys).with_columns(kind=kinds)
    return with_numeric_time(frame) if numeric else frame


def _length(result: Any) -> int:
    return len(result["key"])


def _through(
    wrap: Callable[[list[Any]], Any], graph: tflo.Graph, records: list[Any], sides: list[str]
) -> Any:
    sources = {name: wrap(records) for name in sides}
    return tflo.stream(wrap(records)).through(graph, sources=sources or None)


def _count(wrap: Callable[[list[Any]], Any], graph: tflo.Graph, **inputs: Any) -> int:
    return sum(1 for _ in _through(wrap, graph, **inputs))


def _count_async(graph: tflo.Graph, **inputs: Any) -> int:
    async def source(records: list[Any]) -> AsyncIterator[Any]:
        for record in records:
            yield record

    async def count() -> int:
        rows = 0
        async for _ in _through(source, graph, **inputs):
            rows += 1
        return rows

    return asyncio.run(count())


def _count_pushed(graph: tflo.Graph, records: list[Any], sides: list[str]) -> int:
    if not sides:
        return sum(map(len, map(graph.push, records)))
    return sum(len(graph.push(record, source=SIDE) + graph.push(record)) for record in records)


FEEDS: dict[str, Callable[..., int]] = {
    "dicts": functools.partial(_count, lambda records: records),
    "dataclasses": functools.partial(_count, lambda records: records),
    "iterator": functools.partial(_count, iter),
    "async": _count_async,
    "push": _count_pushed,
}
INTERFACES = (*LIBRARIES, *FEEDS, "command")


def _sides(feature: str) -> list[str]:
    return [SIDE] if feature == SIDE else []


def _run(graph: tflo.Graph, frame: Any, feature: str, **options: Any) -> Any:
    return graph.run(frame, sources=dict.fromkeys(_sides(feature), frame) or None, **options)


def _jobs(frame: pl.DataFrame, interface: str, feature: str) -> Iterator[Job]:
    """Records are made a million at a time, since 20 million would not fit in memory."""
    if interface in LIBRARIES:
        given = in_library(frame, interface)
        yield lambda graph: _length(_run(graph, given, feature))
        return
    for part in frame.iter_slices(_CHUNK):
        as_objects = interface == "dataclasses"
        records = [Reading(*row) for row in part.iter_rows()] if as_objects else part.to_dicts()
        yield functools.partial(FEEDS[interface], records=records, sides=_sides(feature))


def _command(frame: pl.DataFrame, feature: str, numeric: bool) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        job, source, target = (Path(folder, name) for name in ("job.py", "a.parquet", "b.parquet"))
        job.write_text(f"from {__spec__.name} import build_of\nbuild = build_of{feature, numeric}")
        frame.write_parquet(source)
        command = [sys.executable, "-m", "tflo", "run", job, source, "--key", "key", "-o", target]
        command += [f"--source={name}={source}" for name in _sides(feature)]
        started = time.perf_counter()
        subprocess.run(command, check=True)
        return time.perf_counter() - started, len(pl.read_parquet(target, columns=["key"]))


def measure(frame: pl.DataFrame, interface: str, feature: str, numeric: bool) -> tuple[float, int]:
    """The least seconds for a new graph of cached code to take a frame's records, and its rows."""
    if interface == "command":
        return _command(frame, feature, numeric)
    rounds = 1 if len(frame) > _CHUNK else 3 if len(frame) > 1000 else 20
    jobs = _jobs(frame, interface, feature)
    jobs = jobs if rounds == 1 else list(jobs)
    best = math.inf
    for _ in range(rounds):
        graph, seconds, rows = tflo.compile(build_of(feature, numeric), key="key"), 0.0, 0
        for job in jobs:
            started = time.perf_counter()
            rows += job(graph)
            seconds += time.perf_counter() - started
        best = min(best, seconds)
    return best, rows + len(graph.flush())


def grid(rows: int, features: list[str], interfaces: list[str]) -> Iterator[str]:
    """Nanoseconds a row, with datetimes and with numbers. All interfaces must give as many rows."""
    frames = {numeric: events(rows, min(1_000, rows // 10), numeric) for numeric in (False, True)}
    body = []
    for feature in features:
        for interface in interfaces[:1]:  # so that compiling is not timed
            measure(frames[True][:100], interface, feature, True)
        found = {
            name: [measure(frame, name, feature, numeric) for numeric, frame in frames.items()]
            for name in interfaces
        }
        counts = {count for pair in found.values() for _, count in pair}
        assert len(counts) == 1, (feature, found)
        cells = (" / ".join(f"{s / rows * 1e9:,.0f}" for s, _ in pair) for pair in found.values())
        body.append((feature, *cells))
    return lines((f"{rows:,} rows", *interfaces), body)


def _nanoseconds(call: Callable[[], Any], rows: int) -> str:
    seconds = min(timeit.repeat(call, number=1, repeat=3 if rows > 1000 else 20))
    return f"{seconds / rows * 1e9:,.0f}"


def reads(rows: int, features: list[str], libraries: list[str]) -> Iterator[str]:
    """Nanoseconds a row to peek at records, and in each library to peek at a frame / run `at=`.

    The last includes compiling from the cache and taking one record for each query.
    """
    frame = events(2 * rows, min(1_000, rows // 10), numeric=False)
    history, coming = frame[:rows], frame[rows:]
    records = coming[:_CHUNK].to_dicts()

    def cells(feature: str) -> Iterator[str]:
        def new_graph() -> tflo.Graph:
            return tflo.compile(build_of(feature, False), key="key")

        def train(given: Any, queries: Any) -> Any:
            return _run(new_graph(), given, feature, at=queries)

        graph = new_graph()
        _run(graph, history, feature)
        yield _nanoseconds(lambda: exhaust(map(graph.peek, records)), len(records))
        for library in libraries:
            given, queries = in_library(history, library), in_library(history["key", "ts"], library)
            peek = functools.partial(graph.peek, in_library(coming, library))
            at = functools.partial(train, given, queries)
            yield f"{_nanoseconds(peek, rows)} / {_nanoseconds(at, rows)}"

    body = [(feature, *cells(feature)) for feature in features]
    return lines((f"{rows:,} reads", "records", *libraries), body)


def calls(keys: int, features: list[str], libraries: list[str]) -> Iterator[str]:
    """Microseconds for a `run` of 1, 100 and 10,000 rows, on a graph that holds many keys."""
    frame, body = events(keys + 60_000 * len(libraries), keys, numeric=False), []
    first = frame[:keys].with_columns(key=pl.int_range(keys), ts=frame["ts"][0])
    rest = frame[keys:].with_columns(pl.col("key") % keys, ts=frame["ts"][: len(frame) - keys])
    for feature in features:
        graph, done, cells = tflo.compile(build_of(feature, False), key="key"), 0, []
        _run(graph, first, feature)
        for library in libraries:
            times: dict[int, list[float]] = {1: [], 100: [], 10_000: []}
            for size in [1] * 30 + [100] * 30 + [10_000] * 5:
                part, done = in_library(rest[done : done + size], library), done + size
                started = time.perf_counter()
                _run(graph, part, feature)
                times[size].append(time.perf_counter() - started)
            cells.append(" / ".join(f"{np.median(each) * 1e6:,.0f}" for each in times.values()))
        body.append((feature, *cells))
    return lines((f"{keys:,} keys", *libraries), body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100, 100_000, 20_000_000])
    parser.add_argument("--keys", type=int, nargs="*", default=[1_000_000])
    parser.add_argument("--features", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    chosen = parser.parse_args()
    libraries = [name for name in chosen.interfaces if name in LIBRARIES]
    for rows in chosen.rows:
        print(*grid(rows, chosen.features, chosen.interfaces), "", sep="\n", flush=True)
        print(*reads(rows, chosen.features, libraries), "", sep="\n", flush=True)
    for keys in chosen.keys:
        print(*calls(keys, chosen.features, libraries), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
