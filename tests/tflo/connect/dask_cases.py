"""Streams and graphs for the Dask tests, and the comparison with one machine."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import tflo.dask
import tflo.pandas  # noqa: F401
from tests.graphs import summing, timed, watch
from tflo_cep import Pattern

sessions = timed(lambda x: x.session_tumbling("10ms", max_session="35ms"))
empty_bars = timed(lambda x: {"n": x.tumbling("20ms", empty=True).count()})
unanswered = timed(lambda x: Pattern("unanswered").when(x > 0).not_then(x < -1).within("15ms"))
held_back = timed(
    lambda x: Pattern("rise").when(x < 0).then_any(x > 0).then(x > 1).after_match("skip_past_last")
)
GRAPHS = {
    "values": summing("30ms"),
    "values and timers": watch,
    "sessions": sessions,
    "empty windows": empty_bars,
    "pattern with a limit": unanswered,
    "pattern held back": held_back,
}


def stream(seed=0, rows=300, keys=9, disorder=0):
    """Records with tied times, gaps, null keys and values, and keys that fall silent."""
    rng = np.random.default_rng(seed)
    ts = 1000 + rng.choice([0, 1, 2, 30], rows, p=[0.3, 0.4, 0.27, 0.03]).cumsum()
    alive = np.linspace(keys, 1, rows).round().astype(int)
    frame = pd.DataFrame({"k": [f"key {n}" for n in rng.integers(alive)], "ts": ts})
    frame["x"] = np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows))
    if disorder:
        frame["ts"] -= rng.integers(disorder, size=rows) * (rng.random(rows) < 0.3)
        frame["ts"] += 500 * (rng.random(rows) < 0.005)
    keyless = rng.random(rows) < 0.05
    frame.loc[keyless, "k"] = None
    frame.loc[keyless, "ts"] += rng.integers(-5000, 5000, keyless.sum())
    return frame.set_axis(rng.permutation(rows))


def cut(frame, *bounds):
    """A Dask frame whose partitions end at these rows, with its types left as they are."""
    edges = [0, *bounds, len(frame)]
    parts = [frame.iloc[start:stop] for start, stop in pairwise(edges)]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda n: parts[n], range(len(parts)), meta=frame.iloc[:0])


def rows_of(frame, indexed):
    """The rows, sorted, as text that shows every bit of a float."""
    cells = frame.astype(object).where(frame.notna(), None)
    return sorted(map(repr, cells.itertuples(index=indexed, name=None)))


def assert_same(lazy, expected, indexed=False):
    """The lazy frame has the expected rows, and each partition has the types that it declares."""
    parts = dask.compute(*lazy.to_delayed())
    for part in parts:
        assert part.dtypes.to_dict() == lazy.dtypes.to_dict()
    result = pd.concat(parts)
    assert list(result) == list(expected)
    assert rows_of(result, indexed) == rows_of(expected, indexed)
    return result


def check(frame, build, bounds=(70, 70, 190), shards=None, **options):
    """Compare Dask with one machine, and give Dask's rows and the machine's."""
    expected = frame.tflo(build, **options)
    lazy = cut(frame, *bounds).tflo(build, shards=shards, **options)
    return assert_same(lazy, expected, expected.index.equals(frame.index)), expected


def with_sources(t):
    t.timestamp("ts", unit="ms")
    return {
        "own": t.prop("x").sum("30ms"),
        "side": t.source("labels").prop("x").sum("30ms").over("shop"),
        "limit": t.table("limits").prop("limit"),
    }


def payments(policy, seed=0, rows=300):
    frame = stream(seed, rows, disorder=0 if policy == "Error" else 12)
    # Sources merge by time, so a record with no key and a wild time would make others late.
    frame["ts"] = frame.ts.where(frame.k.notna()).ffill().bfill().astype("int64")
    shops = np.random.default_rng(seed).integers(4, size=rows)
    return frame.assign(shop=shops, number=np.arange(rows), odd=np.arange(rows) % 2 == 1)


def sources_of(policy):
    labels = payments(policy, seed=1, rows=400).dropna(subset="k")[["shop", "ts", "x"]]
    limits = pd.DataFrame({"k": ["key 1", "key 2", "key 1"], "limit": [1.0, 2, 3]}, [2, 1, 0])
    return {"labels": labels, "limits": limits}
