"""The few graphs that these tests share, since each costs a compilation, and their input."""

import random

import pyarrow as pa

import tflo
from tests.frames import make_frame
from tests.interfaces import plain, rows_of_frame
from tflo import Absent
from tflo_cep import Pattern

MISSING, WARMING, LATE = Absent.Missing, Absent.WarmingUp, Absent.Late
FIELDS = {
    None: ("card", "shop", "ts", "amount"),
    "labels": ("shop", "ts", "fraud"),
    "reports": ("card", "ts", "risk"),
    "limits": ("card", "limit"),
}
"""The fields of the main records, and of each side source's."""
_TYPES = {"card": pa.string(), "shop": pa.string(), "ts": pa.int64()}


def fraud(t):
    """Values over four keys, two side sources and a table. `model.py` defines each of them."""
    t.timestamp("ts", unit="s")
    amount, label = t.prop("amount"), t.source("labels").prop("fraud")
    risk, limit = t.source("reports").prop("risk"), t.table("limits").prop("limit")
    shop_mean = amount.mean("20s").over("shop")
    return {
        "spent": amount.sum("10s"),
        "previous": amount.prev(),
        "shop_spent": amount.sum("10s").over("shop"),
        "shop_previous": amount.prev().over("shop"),
        "unusual": amount / shop_mean,
        "dearest_shop": shop_mean.max("10s"),
        "visits": amount.count("15s").over("card", "shop"),
        "traffic": amount.count("5s").over(),
        "shop_fraud": label.mean("20s").over("shop"),
        "last_label": label.over("shop"),
        "risk": risk,
        "reports": risk.count("10s"),
        "limit": limit,
        "too_much": amount > limit.fill(5),
    }


def alerts(t):
    """Timers and a pattern beside values. All state is within one card, so it can be sharded."""
    t.timestamp("ts", unit="s")
    amount, risk = t.prop("amount"), t.source("reports").prop("risk")
    limit = t.table("limits").prop("limit")
    return {
        "visits": amount.count("15s").over("card", "shop"),
        "limit": limit,
        "idle": amount.silence("10s"),
        "reported": risk.tumbling("10s").sum(),
        "twice": Pattern("twice").when(amount > risk, name="a").then(amount > risk, name="b"),
    }


def compiled(build=fraud, **options):
    return tflo.compile(build, key="card", **options)


def payment(card="a", shop="s", ts=0, amount=1.0):
    return {"card": card, "shop": shop, "ts": ts, "amount": amount}


def query(card="a", shop="s", ts=0):
    return {"card": card, "shop": shop, "ts": ts}


# An arrival is a pair: the name of a side source or None, and a record.


def pay(*fields, **named):
    return None, payment(*fields, **named)


def label(shop="s", ts=0, fraud=1.0):
    return "labels", {"shop": shop, "ts": ts, "fraud": fraud}


def report(card="a", ts=0, risk=1.0):
    return "reports", {"card": card, "ts": ts, "risk": risk}


def limit(card="a", limit=1.0):
    return "limits", {"card": card, "limit": limit}


def arrivals(count, seed=0, disorder=0, cards="abcd", shops="stu", labels=True):
    """Arrivals with ties, gaps and nulls, whose times go back by at most `disorder` seconds."""
    draw, now, made = random.Random(seed), 100, []

    def sometimes(value):
        return None if draw.random() < 0.06 else value

    for _ in range(count):
        now += draw.choices([0, 1, 2, 7, 35], [30, 40, 20, 8, 2])[0]
        ts = now - draw.choice([0, draw.randint(0, disorder)])
        card, shop = sometimes(draw.choice(cards)), sometimes(draw.choice(shops))
        x = sometimes(float(draw.randint(1, 9)))
        kinds = [pay(card, shop, ts, x), report(card, ts, x), limit(card, x), label(shop, ts, x)]
        made += draw.choices(kinds, [12, 3, 1, 3 * labels])
    return made


def frame(records, names=FIELDS[None], library="polars"):
    columns = {
        name: pa.array([record[name] for record in records], _TYPES.get(name, pa.float64()))
        for name in names
    }
    return make_frame(library, **columns)


def by_source(arrived):
    """The main records, and those of each side source that has any, in the order of `FIELDS`."""
    split = {name: [record for source, record in arrived if source == name] for name in FIELDS}
    return split.pop(None), {name: records for name, records in split.items() if records}


def framed(arrived, library="polars"):
    """The arguments of `run` that hold some arrivals."""
    main, sides = by_source(arrived)
    sources = {name: frame(records, FIELDS[name], library) for name, records in sides.items()}
    return {"frame": frame(main, library=library), "sources": sources}


def pushed(graph, arrived):
    return plain(row for source, record in arrived for row in graph.push(record, source=source))


def ran(graph, arrived, library="polars", at=None, **options):
    if at is not None:
        options["at"] = frame(at, ("card", "shop", "ts"), library)
    return rows_of_frame(graph.run(**framed(arrived, library), reasons=True, **options), "card")


FEEDS = {"push": pushed, "frame": ran}


def output(name, rows):
    return [values[name] for _, _, values in rows]


def rounded(rows):
    """Rows whose floats no longer depend on the order in which samples were added."""
    return [
        (key, ts, {name: round(v, 9) if type(v) is float else v for name, v in values.items()})
        for key, ts, values in rows
    ]
