"""Patterns over the field `letter`, their inputs, and every way to feed them."""

from functools import partial

import pyarrow as pa

import tflo
from tests import interfaces
from tests.frames import LIBRARIES, columns_of, make_frame
from tflo_cep import Pattern


def has(letters):
    return lambda e: e.letter in letters


def as_expression(letter, index, letters):
    return letter.is_in(list(letters))


def as_closure(letter, index, letters):
    return has(letters)


def as_either(letter, index, letters):
    return (as_closure if index % 2 else as_expression)(letter, index, letters)


CONDITIONS = {"expressions": as_expression, "closures": as_closure, "mixed": as_either}


def pattern_of(shape, letter, condition=as_expression):
    pattern = Pattern("letters")
    for index, step in enumerate(shape.steps):
        limit = {"within": f"{step.within}ms"} if step.within else {}
        add = getattr(pattern, step.link)
        pattern = add(condition(letter, index, step.letters), name=f"s{index}", **limit)
        if step.times != (1, 1):
            pattern = pattern.times(*step.times)
        if step.consecutive:
            pattern = pattern.consecutive()
        if step.optional:
            pattern = pattern.optional()
    if shape.within:
        pattern = pattern.within(f"{shape.within}ms")
    return pattern.after_match(shape.skip)


def lettered(outputs):
    """A build function for what ``outputs(letter)`` gives."""

    def build(t):
        t.timestamp("ts", unit="ms")
        return outputs(t.field("letter"))

    return build


def build_of(shape, condition=as_expression):
    return lettered(lambda letter: pattern_of(shape, letter, condition))


def a_then_b(letter):
    return Pattern("ab").when(letter == "a", name="a").then(letter == "b", name="b").within("10ms")


def spelled(letters, times=None, k="k", **columns):
    """A record for each letter, by default one a millisecond from 0."""
    columns = {"ts": times or range(len(letters)), "letter": letters, **columns}
    rows = zip(*columns.values(), strict=True)
    return [{"k": k, **dict(zip(columns, row, strict=True))} for row in rows]


def frame_of(library, records):
    columns = {name: [r[name] for r in records] for name in (records or spelled("a"))[0]}
    return make_frame(library, **columns | {"letter": pa.array(columns["letter"], pa.string())})


def found(rows):
    """Row objects of a lone pattern as (key, ts, start, end, positions)."""
    return [(r.key, r.ts, r.value.start, r.value.end, r.value.positions) for r in rows]


def found_in(frame):
    """A result frame of a lone pattern in the form that `found` gives."""
    columns = columns_of(frame)
    heads = zip(*(columns.pop(name) for name in ("k", "ts", "start", "end")), strict=True)
    return [
        (*head, {step: list(lists[i]) for step, lists in columns.items() if len(lists[i])})
        for i, head in enumerate(heads)
    ]


def by_records(feed, graph, records):
    return found(tflo.Row(*row) for row in interfaces.FEEDS[feed](graph, records))


def by_frame(library, graph, records):
    return found_in(graph.run(frame_of(library, records)))


# These go on from the state of a lone pattern's graph, and do not flush it: feed(graph, records).
FEEDS = {
    name: partial(by_frame if name in LIBRARIES else by_records, name) for name in interfaces.FEEDS
}


def rows_of(build, records, **options):
    """The rows of a whole input, keyed by k and flushed."""
    graph = tflo.compile(build, key="k", **options)
    return [*tflo.stream(records).through(graph), *graph.flush()]


def taken(matches):
    """Each match, or row of one, as the positions of its records."""
    values = (match.value if isinstance(match, tflo.Row) else match for match in matches)
    return [tuple(p for step in match.positions.values() for p in step) for match in values]
