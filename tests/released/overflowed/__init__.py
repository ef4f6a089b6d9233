"""A released graph whose decaying state overflowed before `v1.snapshot` was saved."""

import sys
from pathlib import Path

import numpy as np

import tflo
from tflo_ops import finance

SNAPSHOT = Path(__file__).with_name("v1.snapshot")
MAX = sys.float_info.max
READINGS = [1.0, 2.0, 4.0, 3.0] * 3 + [1e155, MAX, MAX, -MAX, -MAX, MAX, 1.0, 2.0]
"""What the graph had been fed."""


def build(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    bar = x + 1, x - 1, x
    return {
        "ema_sum": x.ema_sum(5),
        "ema_var": x.ema_var(3),
        "ema_std": x.ema_std("2s"),
        "ema_corr": x.ema_corr(x.prev(), 3),
        "rsi": finance.rsi(x, 3),
        "cmo": finance.cmo(x, 3),
        "atr": finance.atr(*bar, 3),
        "adx": finance.adx(*bar, 3),
        "plus_di": finance.plus_di(*bar, 3),
    }


def frame(xs, start=0):
    return {"ts": start + np.arange(len(xs)), "x": np.array(xs)}


def compiled():
    return tflo.compile(build)
