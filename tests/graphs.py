"""Small graphs that many tests share, because each new shape costs a compilation."""


def summing(window="10s", ts="ts", unit="ms", x="x"):
    """A build function for the sum of a field over a duration, as the output y."""

    def build(t):
        t.timestamp(ts, unit=unit)
        return {"y": t.prop(x).sum(window)}

    return build


recent_sum = summing()


def timed(outputs, unit="ms"):
    """A build function for what ``outputs(x)`` makes of the field x."""

    def build(t):
        t.timestamp("ts", unit=unit)
        return outputs(t.prop("x"))

    return build


def watching(gap="10ms", unit="ms"):
    """A build function with a value, a timer for when the clock is past, and one for reaching."""
    return timed(
        lambda x: {"y": x.sum(gap), "quiet": x.silence(gap), "bar": x.tumbling(gap).sum()}, unit
    )


watch = watching()
session_sums = timed(lambda x: {"y": x.session_tumbling("10ms").sum()})


def ticked(rows):
    """Row objects or plain rows as plain rows, without the outputs that did not tick."""
    triples = [(row.key, row.ts, row.value) if hasattr(row, "value") else row for row in rows]
    return [
        (key, ts, {name: value for name, value in values.items() if value is not None})
        for key, ts, values in triples
    ]


def record(k="a", ts=0, x=1.0):
    return {"k": k, "ts": ts, "x": x, "c": 1.0}


def ys(rows):
    """The output y of Row objects or of plain rows."""
    return [(row.value if hasattr(row, "value") else row[2])["y"] for row in rows]
