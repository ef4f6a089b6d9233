"""Keys, sources, timers, errors and snapshots are the same in Node as in Python."""

import hashlib
import random
from datetime import timedelta

import msgpack
import pytest

import tflo
from tests.table_cases import delayed, seeded_stream
from tests.tflo.export.hosts import EPOCH, Code, in_node, in_python, plain, pushes
from tests.tflo.export.jobs import JOBS

KEYS = ["a", "naïve 😀", 7, -(2**70), b"\x00\xff", True, None, "a key too long for one word"]
SHOPS = ["web", "café", "", None, 12]
GOOD = {"k": "a", "ts": 10, "x": 1.0, "c": 1, "shop": "web"}


def traffic(name, length=500):
    rng, calls = random.Random(1), []
    records = seeded_stream(length, KEYS)
    for record in delayed(records, 20) if name == "buffered" else records:
        record |= {"shop": rng.choice(SHOPS), "c": rng.choice([1, 2])}
        if name in ("features", "buffered") and rng.random() < 0.3:
            side = rng.choice(["quotes", "limits"])
            credit = rng.choice([None, {"limit": rng.random()}])
            calls.append(("push", record | {"bid": rng.random(), "credit": credit}, side))
        else:
            calls.append(("push", record))
    return calls


NAMES = pytest.mark.parametrize("name", ["features", "buffered", "matches", "own"])


@NAMES
def test_rows_are_pythons(name, exported):
    calls = [*traffic(name), ("advance", 10_000), ("flush",), ("flush",), ("push", GOOD)]
    for place in (100, 200, 300):
        record = calls[place][1]
        calls[place:place] = [("reload",), ("peek", record), ("peek", {"k": "a", "c": 1})]
    expected = in_python(JOBS[name], calls)
    assert in_node(exported(name), calls) == expected
    assert sum(len(rows) for rows in expected if isinstance(rows, list)) > 100


@NAMES
def test_snapshots_go_both_ways(name, exported):
    calls, cursor = [*traffic(name), ("flush",)], {"offset": [1, 2**60, "x"]}
    expected = in_python(JOBS[name], calls)
    *_, saved = in_python(JOBS[name], [*calls[:150], ("snapshot", cursor)])
    restored, *middle, saved = in_node(
        exported(name), [("restore", saved), *calls[150:300], ("snapshot", cursor)]
    )
    assert (restored, middle) == (cursor, expected[150:300])
    assert in_python(JOBS[name], [("restore", saved), *calls[300:]]) == [cursor, *expected[300:]]


def test_a_backfill_of_a_frame_with_datetimes_goes_on_with_dates(exported):
    pl = pytest.importorskip("polars")
    records = [
        GOOD | {"ts": EPOCH + timedelta(days=20_000, milliseconds=7 * n), "k": n % 3}
        for n in range(40)
    ]
    graph = JOBS["features"].compiled()
    graph.run(pl.DataFrame(records[:20]))
    _, *rows = in_node(exported("features"), [("restore", graph.snapshot()), *pushes(records[20:])])
    assert rows == plain(list(map(graph.push, records[20:])))


@pytest.mark.parametrize(
    "bad",
    [
        {name: value for name, value in GOOD.items() if name != "x"},
        {name: value for name, value in GOOD.items() if name != "ts"},
        GOOD | {"x": "1.5"},
        GOOD | {"x": [1]},
        GOOD | {"k": 0.5},
        GOOD | {"k": "7"},
        GOOD | {"shop": 0.5},
        GOOD | {"ts": 9},
        GOOD | {"ts": None},
        GOOD | {"ts": 1e300},
    ],
    ids=str,
)
def test_a_bad_record_gives_pythons_error_and_changes_nothing(bad, exported):
    calls = pushes([GOOD | {"k": 7}, GOOD, bad, GOOD])
    expected = in_python(JOBS["features"], calls)
    assert "error" in expected[2]
    assert in_node(exported("features"), calls) == expected


def test_errors_of_an_operator_reject_the_record_or_are_reported(exported):
    calls = [*pushes({"ts": 0, "x": x} for x in (4, 13, 14)), ("advance", 100)]
    _, rejected, _, reported, rows = in_node(exported("own"), calls)
    assert rejected == reported["reported"]
    assert rejected == {"error": "ValueError", "message": "thirteen is unlucky"}
    assert rows == []


def test_damaged_snapshots_are_refused_as_python_refuses_them(exported):
    """Each has a right checksum, so that only the checks of its contents can refuse it."""
    *_, saved = in_python(JOBS["buffered"], [*traffic("buffered", 60), ("snapshot",)])
    rng, damaged = random.Random(0), [saved[:-1], saved[:100], b"", saved.replace(b"web", b"wex")]
    for _ in range(150):
        head = msgpack.unpackb(saved, strict_map_key=False)
        part = rng.choice(head["parts"])
        kinds = [part["columns"], part["rings"], head["waiting"]]
        columns = rng.choice([kind for kind in kinds if any(kind.values())])
        name = rng.choice([name for name, words in columns.items() if words])
        words = bytearray(columns[name])
        words[rng.randrange(len(words))] ^= 1 << rng.randrange(8)
        columns[name] = bytes(words)
        body = msgpack.packb(head)[:-32]
        damaged.append(body + hashlib.sha256(body).digest())

    def refusals(results):
        return [result and result["error"] for result in results]

    calls = [("restore", one) for one in damaged]
    expected = refusals(in_python(JOBS["buffered"], calls))
    assert refusals(in_node(exported("buffered"), calls)) == expected
    assert expected[:4] == ["SnapshotError"] * 4
    assert expected.count("SnapshotError") > 30


def test_a_refused_snapshot_changes_nothing(exported):
    *_, other = in_python(JOBS["matches"], [("snapshot",)])
    calls = [("push", GOOD), ("restore", other), ("push", GOOD)]
    _, refused, (row,) = in_node(exported("features"), calls)
    assert refused["error"] == tflo.FingerprintMismatch.__name__
    assert row["value"]["spent"] == 2


def test_memory_is_flat_under_a_ttl_labels_included(exported):
    flood = Code("""(graph) => [0, 1, 2].map((round) => {
        for (let n = round * 40000; n < (round + 1) * 40000; n++) {
            graph.push({ k: `user ${n}`, ts: n * 20000, x: 1, shop: `shop ${n}` });
        }
        return graph.stats;
    })""")
    ((_, before, after),) = in_node(exported("features"), [("evaluate", flood)])
    assert after["bytes"] == before["bytes"]
    assert after["keys"] < 10_000  # Each waits for the end of its day, in which 4,320 come.


def test_keys_of_every_kind_outlast_the_optimiser(exported):
    """Node optimises a function only after thousands of calls."""
    flood = Code("""(graph) => {
        const keys = ["a", 1, true, 2n ** 70n, new Uint8Array(1), "é"];
        const rows = [];
        for (let n = 0; n < 60000; n++) {
            const k = n < 20000 ? "a" : keys[n % 6];
            rows.push(...graph.push({ k, c: 1, ts: n, x: 1, shop: k }));
            if (n % 100 === 99) graph.restore(graph.snapshot());
        }
        return [...rows, ...graph.flush()].filter((row) => row.value.spent > 0).length;
    }""")
    (rows,) = in_node(exported("buffered"), [("evaluate", flood)])
    assert rows == 60_000
