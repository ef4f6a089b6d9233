"""Graphs with users' functions, whose snapshots are committed in the folder `functions`.

Running this writes the files that do not exist yet. The snapshots hold hashes of the source below,
so none of its functions or captured values may change. `v1-names.json` there has the text that
stood for each public class and function of tflo in those hashes.
"""

import argparse
import configparser
import dataclasses
import enum
import functools
import logging
import math
import os
import re
import threading
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl

import tflo
from tflo import Absent, Band, Closed, HashShard, Record, Row, Tick, Window
from tflo_cep import Pattern

FOLDER = Path(__file__).with_suffix("")


@dataclasses.dataclass(frozen=True)
class Limits:
    low: float
    high: float


class Side(enum.Enum):
    BUY = 1
    SELL = -1


class Scaler:
    def __init__(self, factor):
        self.factor, self.calls, self.log = factor, 0, logging.getLogger("scaler")

    def __call__(self, x):
        self.calls += 1
        self.log.debug("call %d", self.calls)
        return x * self.factor


RATE, FEES, WEIGHTS = 1.5, {"north": 1.0, "south": 2.0}, np.array([0.25, 0.75])
LIMITS, SCALER, SITE = Limits(1.0, 8.0), Scaler(3.0), re.compile("n.*h")
OPTIONS, PRICES = argparse.Namespace(gain=2.0), pl.Series([4.0, 5.0, 6.0])
SETTINGS = configparser.ConfigParser()
SETTINGS.read_dict({"scale": {"by": "3"}})
LOCK, CALLS, SQUARES = threading.Lock(), [], {0.0: 0.0}
total = 0


def times(factor):
    return lambda x: x * factor


def counted(x):
    global total  # noqa: PLW0603
    with LOCK:
        total += 1
        CALLS.append(x)
    return SQUARES.setdefault(x, x * x) if total and CALLS else 0.0


def named_types(x):
    return x + len([Absent.Missing, Band, Closed, HashShard, Record, Row, Tick, Window, tflo.join])


def constants(t):
    x = t.prop("x")
    parts = [
        x.map(times(2.0)),
        x.map(lambda x: math.sqrt(x) * RATE + WEIGHTS[1] * Side.SELL.value),
        x.map(lambda x: min(max(x, LIMITS.low), LIMITS.high)),
        x.map(functools.partial(max, 2.0)),
        x.map(named_types),
        t.prop(lambda r: FEES[r["site"]] + bool(SITE.match(r["site"]))),
    ]
    return functools.reduce(lambda a, b: a + b, parts).cumsum()


def library_objects(t):
    priced = t.prop(lambda r: r["x"] * OPTIONS.gain + PRICES[r["k"]])
    scaled = t.prop(lambda r: SETTINGS.getint("scale", "by") * int(os.environ.get("TFLO_K", "1")))
    return (priced + scaled).cumsum()


def variables(t):
    return (t.prop(lambda r: counted(r["x"])) + t.prop(lambda r: SCALER(r["x"]))).cumsum()


@tflo.operator(state={"peak": -math.inf})
def drawdown(state, x: float) -> float:
    state.peak = max(state.peak, x * RATE)
    return state.peak - x


def operators(t):
    x = t.prop("x")
    return drawdown(x) + x.scan(0.0, lambda before, x: before / 2 + x * WEIGHTS[0])


def patterns(t):
    t.timestamp("ts", unit="s")
    low = Pattern("rise").when(lambda e: e.x < OPTIONS.gain)
    rise = low.then(lambda e, m: e.x > m.first().x + PRICES[e.k])
    return rise.emit(lambda m: m.last().x * RATE)


def unhashable(t):
    gain = ElementTree.fromstring("<gain>2</gain>")
    return t.prop(lambda r: r["x"] * float(gain.text)).cumsum()


BUILDS = [constants, library_objects, variables, operators, patterns, unhashable]
RECORDS = [
    {"k": n % 3, "ts": n, "x": float(n * 7 % 11), "site": ["north", "south"][n % 2]}
    for n in range(60)
]
TAKEN = 30


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for build in BUILDS:
        if not (path := FOLDER / f"v1-{build.__name__}.snapshot").exists():
            graph = tflo.compile(build, key="k")
            for record in RECORDS[:TAKEN]:
                graph.push(record)
            graph.save(path)
