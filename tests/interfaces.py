"""Every way to feed a graph, each as a function that gives plain (key, ts, values) rows."""

import asyncio
from functools import partial

import tflo
import tflo.pandas
import tflo.polars
from tests.frames import LIBRARIES, columns_of, frame_of
from tflo import Absent, OutOfOrderPolicy


async def as_async(records):
    for record in records:
        yield record


def drain(rows):
    async def collect():
        return [row async for row in rows]

    return asyncio.run(collect())


def plain(rows):
    return [(row.key, row.ts, row.value) for row in rows]


def bits(rows):
    """Rows in a form whose equality tells 0.0 from -0.0, and 1.0 from True."""
    return [(key, ts, {name: repr(v) for name, v in values.items()}) for key, ts, values in rows]


def rows_of_frame(frame):
    """Read a result frame that has reason columns back into rows."""
    columns = columns_of(frame)
    outputs = [name for name in columns if f"{name}_absent" in columns]

    def cell(name, i):
        value, reason = columns[name][i], columns[f"{name}_absent"][i]
        assert value is None or reason is None
        return value if reason is None else Absent[reason]

    keys = columns.get("k", [None] * len(columns["ts"]))
    return [
        (key, ts, {name: cell(name, i) for name in outputs})
        for i, (key, ts) in enumerate(zip(keys, columns["ts"], strict=True))
    ]


def run_frame(library, graph, records):
    return rows_of_frame(graph.run(frame_of(library, records), reasons=True))


# These go on from a graph's state and do not flush it: feed(graph, records).
FEEDS = {
    "push": lambda graph, records: plain(row for r in records for row in graph.push(r)),
    "through-list": lambda graph, records: plain(tflo.stream(records).through(graph)),
    "through-iterator": lambda graph, records: plain(tflo.stream(iter(records)).through(graph)),
    "through-async": lambda graph, records: plain(
        drain(tflo.stream(as_async(records)).through(graph))
    ),
    **{library: partial(run_frame, library) for library in LIBRARIES},
}


def in_parts(build, parts, at_cut=lambda graph: graph, key="k", **options):
    """Feed (feed name, records) parts to a graph and flush it.

    ``at_cut`` gives the graph that carries on after each part.
    """
    graph, rows = tflo.compile(build, key=key, **options), []
    for feed, records in parts:
        rows += FEEDS[feed](graph, records)
        graph = at_cut(graph)
    return rows + plain(graph.flush())


def in_one_part(feed, build, records, **options):
    return in_parts(build, [(feed, records)], **options)


def keyed(source, build, key="k", policy=OutOfOrderPolicy.Error, **options):
    return tflo.stream(source).tflo_keyed(key, policy, build, **options)


def accessor(library, build, records, **options):
    return rows_of_frame(frame_of(library, records).tflo(build, key="k", reasons=True, **options))


# These compile, run and flush: interface(build, records, **options).
INTERFACES = {
    "list": lambda build, records, **options: plain(keyed(records, build, **options)),
    "iterator": lambda build, records, **options: plain(keyed(iter(records), build, **options)),
    "async": lambda build, records, **options: plain(
        drain(keyed(as_async(records), build, **options))
    ),
    "polars-accessor": partial(accessor, "polars"),
    "pandas-accessor": partial(accessor, "pandas"),
    **{feed: partial(in_one_part, feed) for feed in FEEDS},
}
