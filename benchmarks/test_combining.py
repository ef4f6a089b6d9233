"""Merges, joins, batches and policies, beside the loops that they replace."""

import heapq
import itertools
import json
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from operator import itemgetter
from typing import Any

import polars as pl
import pytest

import tflo
from benchmarks.race import Race

pytestmark = pytest.mark.interface

Records = list[dict[str, Any]]
KEYS, WITHIN_MS = 1_000, 2_000
CEL = "value > 0 && site == 'a'"
REGO = 'package p\nallow if { input.value > 0; input.site == "a" }'


def readings(count: int) -> Records:
    return [
        {"ts": n, "key": n * n % 7919 % KEYS, "value": n % 7 - 2.5, "site": "abc"[n % 3]}
        for n in range(count)
    ]


async def generate_async(records: Any) -> AsyncIterator[Any]:
    for record in records:
        yield record


async def timed_async(records: Any) -> AsyncIterator[tuple[None, None, float]]:
    async for record in records:
        yield None, None, float(record["ts"])


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_merge_of_four(race: Race, scaled: Callable[[int], int], kind: str) -> None:
    records = readings(scaled(200_000))
    sources = [records[n::4] for n in range(4)]
    wrap = generate_async if kind == "async" else iter

    def peer() -> Any:
        merged = heapq.merge(*sources, key=itemgetter("ts"))
        return generate_async(merged) if kind == "async" else merged

    race(
        lambda: tflo.merge(*map(wrap, sources)),
        {"heapq.merge": peer},
        rows=len(records),
        answer=timed_async if kind == "async" else lambda rs: {"at": [r["ts"] for r in rs]},
    )


def joined_by_hand(left: Records, right: Records) -> Iterator[tuple[Any, Any]]:
    """It checks nothing, and keeps the records of a key that falls silent."""
    recent: list[Any] = [defaultdict(deque), defaultdict(deque)]
    sides = (((r["ts"], 0, r) for r in left), ((r["ts"], 1, r) for r in right))
    for ts, side, record in heapq.merge(*sides, key=itemgetter(0)):
        others = recent[1 - side][record["key"]]
        while others and others[0]["ts"] < ts - WITHIN_MS:
            others.popleft()
        for other in others:
            yield (other, record) if side else (record, other)
        recent[side][record["key"]].append(record)


def test_join(race: Race, scaled: Callable[[int], int]) -> None:
    records = readings(scaled(200_000))
    left, right = records[::2], records[1::2]
    race(
        lambda: tflo.join(left, right, "key", within=f"{WITHIN_MS}ms", unit="ms"),
        {"hand-written loop": lambda: joined_by_hand(left, right)},
        rows=len(records),
        answer=lambda pairs: {"gap": [a["ts"] - b["ts"] for a, b in pairs]},
    )


def test_batch(race: Race, scaled: Callable[[int], int]) -> None:
    records = readings(scaled(200_000))

    def sliced() -> Iterator[Records]:
        source = iter(records)
        while batch := list(itertools.islice(source, 100)):
            yield batch

    race(
        lambda: tflo.stream(records).batch(100),
        {"islice": sliced},
        rows=len(records),
        answer=lambda batches: {"size": list(map(len, batches))},
    )


def allows(record: Any) -> bool:
    return record["value"] > 0 and record["site"] == "a"


def bare_cel() -> Callable[[Any], bool]:
    from cel_expr_python import cel

    expression = cel.NewEnv().compile(CEL, disable_check=True)
    return lambda record: expression.eval(data=record).value()


def bare_rego() -> Callable[[Any], bool]:
    import regopy

    interpreter = regopy.Interpreter()
    interpreter.add_module("p.rego", REGO)
    bundle = interpreter.build("data.p.allow")

    def decide(record: Any) -> bool:
        interpreter.set_input_term(json.dumps(record))
        return interpreter.query_bundle(bundle)[0].expressions == [True]

    return decide


POLICIES: dict[str, tuple[Any, Any, int]] = {
    "cel": (lambda t: t.cel(CEL), bare_cel, 20_000),
    "rego": (lambda t: t.rego(REGO, "data.p.allow"), bare_rego, 1_000),
    "test": (lambda t: t.test(allows), lambda: allows, 50_000),
}


@pytest.mark.parametrize("kind", ["records", "frame"])
@pytest.mark.parametrize("name", POLICIES)
def test_policy(race: Race, scaled: Callable[[int], int], name: str, kind: str) -> None:
    build, bare, count = POLICIES[name]
    records, decide, graph = readings(scaled(count)), bare(), tflo.compile(build)
    frame = pl.DataFrame(records)

    def ours() -> Any:
        if kind == "frame":
            return graph.run(frame)
        return {"value": [row.value for row in tflo.stream(records).through(graph)]}

    def peer() -> Any:
        rows = frame.iter_rows(named=True) if kind == "frame" else records
        return {"value": list(map(decide, rows))}

    race(ours, {"a loop over the bare policy": peer}, rows=len(records))
