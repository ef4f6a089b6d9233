"""Graphs that are cheap to compile, their input, and a way to read their rows by output.

A small graph is compiled as a whole, and a large one operator by operator. So every graph here is
padded until it is large, and a new combination of known operators costs no compiling.
"""

import random

import pytest

import tflo
from tflo import Absent

WARMING = Absent.WarmingUp
PADDING = "padding"
_LARGE = 33


def _padding(t, overs, events):
    z, outputs = t.prop("z"), {}
    for over in [None, *overs]:
        chain = z
        for _ in range(_LARGE):
            chain = chain.cummin()
        outputs[f"{PADDING} {over}"] = chain if over is None else chain.over(*over)
    if events:
        outputs |= {f"{PADDING} {n}": z.when(z > 1 + n) for n in range(_LARGE)}
    return outputs


def padded(outputs, overs=(), events=False, **options):
    """A graph of what `outputs(t, x)` gives. `overs` has the fields of each of its overs."""

    def build(t):
        t.timestamp("ts", unit="ms")
        return _padding(t, overs, events) | outputs(t, t.prop("x"))

    return tflo.compile(build, **{"key": "card"} | options)


def words(graph, snapshot):
    """What `compare` says of the outputs other than the padding."""
    compared = graph.compare(snapshot).items()
    return {name: word for name, word in compared if not name.startswith(PADDING)}


def record(ts, x=1.0, card="a", **others):
    return {"card": card, "shop": "s", "ts": ts, "x": x, "y": x, "c": 1.0, "z": 0.0} | others


def steady(start, stop, cards="a"):
    """A record for each card at each millisecond."""
    return [record(ts, ts * 37 % 11 / 7, card) for ts in range(start, stop) for card in cards]


def irregular(count, seed, disorder=0):
    """Records with ties, gaps and nulls, whose times go back by at most `disorder`."""
    draw, now, made = random.Random(seed), 1_000, []

    def sometimes(value):
        return None if draw.random() < 0.04 else value

    for _ in range(count):
        now += draw.choices([0, 1, 2, 7, 70], [300, 450, 200, 45, 5])[0]
        fields = {name: sometimes(draw.uniform(0, 10)) for name in ("x", "y", "bid")}
        fields["card"] = sometimes(draw.choices("abcd", [10, 6, 3, 1])[0])
        fields |= {"shop": sometimes(draw.choice("st")), "c": draw.choice([1.0, 1.0, 0.0, None])}
        made.append(record(now - draw.choice([0, draw.randint(0, disorder)]), **fields))
    return made


def by_output(rows):
    """Each output's ticks, as (key, time, value)."""
    ticks = {}
    for row in rows:
        for name, value in row.value.items():
            if not name.startswith(PADDING):
                ticks.setdefault(name, []).extend([(row.key, row.ts, value)] * (value is not None))
    return ticks


def fed(graph, records, sources=None, flush=False):
    """Feed records, and give each output's ticks."""
    rows = list(tflo.stream(records).through(graph, sources=sources))
    return by_output(rows + graph.flush() if flush else rows)


def values(ticks):
    return [value for _, _, value in ticks]


def snapshot_after(outputs, records, sources=None, **options):
    graph = padded(outputs, **options)
    fed(graph, records, sources)
    return graph.snapshot()


def migrated(outputs, snapshot, **options):
    graph = padded(outputs, **options)
    graph.restore(snapshot, migrate=True)
    return graph


def uninterrupted(outputs, before, after, **options):
    """The ticks that a graph gives for `after`, if it has run `before` itself."""
    graph = padded(outputs, **options)
    fed(graph, before)
    return fed(graph, after)


def near(value):
    """Something that equals a value, or a list or tuple of them, up to rounding."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(near, value))
    return pytest.approx(value, rel=1e-7, abs=1e-9) if type(value) is float else value
