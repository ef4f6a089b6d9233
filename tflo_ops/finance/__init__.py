"""Technical indicators, with the arguments, defaults, warm-up and values of TA-Lib 0.8.

Where TA-Lib writes 0 for a division by zero, the result is `DivideByZero`. A bar with an absent
input gives that absence and leaves no trace.
"""

from tflo_ops.finance.averages import MAType, dema, kama, tema, trima
from tflo_ops.finance.momentum import Macd, macd, mom, ppo, roc, trix
from tflo_ops.finance.ranges import Bands, Stoch, StochRsi, bbands, cci, stoch, stochrsi, willr
from tflo_ops.finance.volume import mfi, obv, vwap
from tflo_ops.finance.wilder import adx, atr, cmo, minus_di, plus_di, rsi

__all__ = [
    "Bands",
    "MAType",
    "Macd",
    "Stoch",
    "StochRsi",
    "adx",
    "atr",
    "bbands",
    "cci",
    "cmo",
    "dema",
    "kama",
    "macd",
    "mfi",
    "minus_di",
    "mom",
    "obv",
    "plus_di",
    "ppo",
    "roc",
    "rsi",
    "stoch",
    "stochrsi",
    "tema",
    "trima",
    "trix",
    "vwap",
    "willr",
]
