"""Small graphs that many tests share, because each new shape costs a compilation."""


def summing(window="10s", ts="ts", unit="ms", x="x"):
    """A build function for the sum of a field over a duration, as the output y."""

    def build(t):
        t.timestamp(ts, unit=unit)
        return {"y": t.prop(x).sum(window)}

    return build


recent_sum = summing()


def record(k="a", ts=0, x=1.0):
    return {"k": k, "ts": ts, "x": x, "c": 1.0}


def ys(rows):
    """The output y of Row objects or of plain rows."""
    return [(row.value if hasattr(row, "value") else row[2])["y"] for row in rows]
