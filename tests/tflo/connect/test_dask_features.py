"""Dask gives one machine's rows with `over`, side sources, queries, `keep=` and `Clamp`."""

import dask
import pandas as pd
import pytest

import tflo
from tests.graphs import watch
from tests.tflo.connect.dask_cases import (
    GRAPHS,
    assert_same,
    check,
    cut,
    payments,
    sources_of,
    with_sources,
)
from tflo import OutOfOrderPolicy

POLICIES = {
    "Error": OutOfOrderPolicy.Error,
    "Drop": OutOfOrderPolicy.Drop,
    "Buffer": OutOfOrderPolicy.Buffer("8ms"),
    "Clamp": OutOfOrderPolicy.Clamp("8ms"),
}
BOUNDS = 0, 70, 70, 190


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def over(*fields):
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"own": t.prop("x").sum("30ms"), "other": t.prop("x").sum("30ms").over(*fields)}

    return build


def assert_goes_on_alike(backfill, frame, build, options, **inputs):
    """The backfill has one machine's rows, and its snapshots give what that machine does next."""
    single, restored = tflo.compile(build, **options), tflo.compile(build, **options)
    assert_same(backfill.rows, single.run(frame, **inputs))
    assert set(restored.restore(backfill.snapshots.compute())) == {5}
    assert restored.stats == single.stats
    later = payments("Error", seed=2).assign(ts=lambda f: f.ts + latest_time(frame, inputs) - 1000)
    rows = (graph.run(later, keep=inputs.get("keep"), flush=True) for graph in (restored, single))
    pd.testing.assert_frame_equal(*rows, check_exact=True, check_dtype=False)


def latest_time(frame, inputs):
    sides = (side.ts.max() for side in inputs.get("sources", {}).values() if "ts" in side)
    return max([frame.ts.max(), *sides])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("fields", "shards"), [(["shop"], 1), (["shop", "k"], 5)])
def test_an_over_is_shuffled_only_if_it_has_the_key(policy, fields, shards):
    frame, build = payments(policy), over(*fields)
    options = {"key": "k", "policy": POLICIES[policy], "ttl": "40ms"}
    check(frame, build, BOUNDS, keep=True, reasons=True, **options)
    backfill = cut(frame, *BOUNDS).tflo.backfill(build, cursor=5, keep=["number"], **options)
    assert len(backfill.snapshots.compute()) == (1 if policy == "Clamp" else shards)
    assert_goes_on_alike(backfill, frame, build, options, keep=["number"])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("side_bounds", [None, (0, 10, 20, 20, 30, 350)])
def test_side_sources_and_tables(policy, side_bounds):
    frame, sources = payments(policy), sources_of(policy)
    given, options = sources, {"key": "k", "policy": POLICIES[policy]}
    if side_bounds:
        given = {
            "labels": cut(sources["labels"], *side_bounds),
            "limits": cut(sources["limits"], 1),
        }
    lazy = cut(frame, *BOUNDS).tflo
    expected = frame.tflo(with_sources, sources=sources, keep=True, **options)
    assert_same(lazy(with_sources, sources=given, keep=True, **options), expected, True)
    backfill = lazy.backfill(with_sources, sources=given, cursor=5, **options)
    assert_goes_on_alike(backfill, frame, with_sources, options, sources=sources)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("inclusive", [False, True])
def test_queries_in_any_order(policy, inclusive):
    frame, sources = payments(policy), sources_of(policy)
    queries = payments("Error", seed=3, rows=500).drop(columns="x").sample(200, random_state=0)
    options = {"key": "k", "policy": POLICIES[policy], "inclusive": inclusive}
    lazy, at = cut(frame, *BOUNDS).tflo, cut(queries, 50) if inclusive else queries
    expected = frame.tflo(with_sources, sources=sources, at=queries, **options)
    given = sources | {"labels": cut(sources["labels"], 100, 200)}
    assert_same(lazy(with_sources, sources=given, at=at, **options), expected, True)
    expected = frame.tflo(GRAPHS["values"], at=queries, **options)
    assert_same(lazy(GRAPHS["values"], at=at, **options), expected, True)


@pytest.mark.parametrize("clock", ["stream", "key"])
@pytest.mark.parametrize("build", [GRAPHS["values"], watch], ids=["values", "timers"])
def test_clamp_and_kept_columns(build, clock):
    options = {"key": "k", "policy": POLICIES["Clamp"], "clock": clock}
    check(payments("Clamp"), build, BOUNDS, keep=True, **options)


@pytest.mark.parametrize("clock", ["stream", "key"])
def test_a_jump_at_the_start_of_a_partition_answers_no_query(clock):
    frame = payments("Drop", seed=1)
    frame.iloc[[70, 71, 190], frame.columns.get_loc("ts")] += 400
    options = {"key": "k", "policy": POLICIES["Drop"], "clock": clock, "max_jump": "100ms"}
    options["at"] = payments("Error", seed=2)[["k", "ts"]]
    expected = frame.tflo(GRAPHS["values"], **options)
    assert_same(cut(frame, *BOUNDS).tflo(GRAPHS["values"], **options), expected, True)


def test_nothing_is_read_before_compute_and_a_step_needs_only_its_own_stretch_of_time():
    frame, read = payments("Error").dropna(subset="k"), []

    def noted(partition):
        read.append(len(partition))
        return partition

    labels = cut(frame, 100, 200).map_partitions(noted, meta=frame[:0])
    lazy = cut(frame, 50, 150).tflo(with_sources, sources={"labels": labels}, key="k")
    assert not read
    first = lazy.to_delayed()[0]
    read.clear()
    assert len(first.compute()) == 50
    assert read == [100]


def test_a_wrong_source_is_refused_at_once():
    lazy, labels = cut(payments("Error")).tflo, sources_of("Error")["labels"]
    with pytest.raises(ValueError, match=r"'label'\. It has 'labels', 'limits'"):
        lazy(with_sources, sources={"label": labels}, key="k")
    with pytest.raises(TypeError, match="must be a Dask or pandas DataFrame"):
        lazy(with_sources, sources={"labels": [labels]}, key="k")
