"""Frame-to-frame jobs. Each gives tflo's way and the peers' ways, ready to pass to `race`."""

from collections.abc import Callable
from datetime import timedelta

import bottleneck
import numpy as np
import polars as pl
import screamer
import talib

import tflo
from benchmarks.data import in_library, with_numeric_time
from benchmarks.race import Contender
from tflo.graph import Build

Job = tuple[Contender, dict[str, Contender]]


def keyed_statistics(
    frame: pl.DataFrame, window: timedelta, *, library: str = "polars", numeric_time: bool = False
) -> Job:
    """Mean, std, max and EMA for each key. Polars always gets its own frame, with datetimes."""
    source = in_library(with_numeric_time(frame) if numeric_time else frame, library)

    build, query = four_statistics(frame, window, "us" if numeric_time else None)
    return lambda: tflo.compile(build, key="key").run(source), {"Polars": query.collect}


def four_statistics(
    frame: pl.DataFrame, window: timedelta, unit: str | None = None
) -> tuple[Build, pl.LazyFrame]:
    """The graph of `keyed_statistics`, and the same query in Polars."""

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts", unit=unit)
        x = t.prop("value")
        return {
            "mean": x.mean(window),
            "std": x.std(window),
            "max": x.max(window),
            "ema": x.ema(window, adjust=False),
        }

    x = pl.col("value")
    query = frame.lazy().select(
        "key",
        "ts",
        mean=x.rolling_mean_by("ts", window).over("key"),
        std=x.rolling_std_by("ts", window).over("key"),
        max=x.rolling_max_by("ts", window).over("key"),
        ema=x.ewm_mean_by("ts", half_life=window).over("key"),
    )
    return build, query


def duration_statistic(frame: pl.DataFrame, statistic: str, window: timedelta) -> Job:
    """One statistic over a duration, with no key."""

    def build(t: tflo.Builder) -> tflo.Expr:
        t.timestamp("ts")
        return getattr(t.prop("value"), statistic)(window)

    rolling = getattr(pl.col("value"), f"rolling_{statistic}_by")("ts", window)
    series = frame.to_pandas().set_index("ts")["value"]
    return lambda: tflo.compile(build).run(frame), {
        "Polars": lambda: frame.select("ts", rolling),
        "pandas": lambda: {"value": getattr(series.rolling(window), statistic)()},
    }


def _on_array(
    frame: pl.DataFrame,
    build: Build,
    expression: pl.Expr,
    functions: dict[str, Callable[[np.ndarray], np.ndarray]],
) -> Job:
    """A job on one column. Polars gets its frame, and the others get a NumPy array."""
    values = frame["value"].to_numpy(writable=True)
    peers = {name: lambda f=f: {"value": f(values)} for name, f in functions.items()}
    peers["Polars"] = lambda: frame.select(value=expression)
    return lambda: tflo.compile(build).run({"value": values}), peers


def _moving(statistic: str, samples: int) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """A statistic over a count in each library of arrays that has it."""
    move = getattr(bottleneck, f"move_{statistic}")
    rolling = getattr(screamer, f"Rolling{statistic.title()}")
    options = {"ddof": 1} if statistic == "std" else {}
    in_talib = {
        "mean": lambda x: talib.SMA(x, samples),
        "max": lambda x: talib.MAX(x, samples),
        # The factor gives the sample's deviation, where TA-Lib has the population's.
        "std": lambda x: talib.STDDEV(x, samples, (samples / (samples - 1)) ** 0.5),
    }
    return {
        "Bottleneck": lambda x: move(x, samples, **options),
        "screamer": rolling(samples),
        **({"TA-Lib": in_talib[statistic]} if statistic in in_talib else {}),
    }


def _statistic(statistic: str, samples: int) -> Build:
    return lambda t: getattr(t.prop("value"), statistic)(samples)


def _rolling(statistic: str, samples: int) -> pl.Expr:
    return getattr(pl.col("value"), f"rolling_{statistic}")(samples)


def count_statistic(frame: pl.DataFrame, statistic: str, samples: int) -> Job:
    """One statistic over the last `samples` values, with no key."""
    build, expression = _statistic(statistic, samples), _rolling(statistic, samples)
    return _on_array(frame, build, expression, _moving(statistic, samples))


def count_statistic_with_gaps(frame: pl.DataFrame, statistic: str, samples: int) -> Job:
    """The same when some values are NaN. Only screamer skips those, so the others get the rest."""
    values, build = frame["value"].to_numpy(writable=True), _statistic(statistic, samples)

    def on_present(function: Callable[[np.ndarray], np.ndarray]) -> Contender:
        def contender() -> dict[str, np.ndarray]:
            present, result = ~np.isnan(values), values.copy()
            result[present] = function(values[present])
            return {"value": result}

        return contender

    functions = _moving(statistic, samples)
    peers = {name: on_present(function) for name, function in functions.items()}
    peers["screamer"] = lambda: {"value": functions["screamer"](values)}
    return lambda: tflo.compile(build).run({"value": values}), peers


def keyed_count_statistic(frame: pl.DataFrame, statistic: str, samples: int) -> Job:
    """One statistic over each key's last `samples` values."""
    build, expression = _statistic(statistic, samples), _rolling(statistic, samples).over("key")
    peers = {"Polars": lambda: frame.select("key", expression)}
    return lambda: tflo.compile(build, key="key").run(frame), peers


def count_ema(frame: pl.DataFrame, samples: int) -> Job:
    """The EMA with the weight 2 / (samples + 1), with no key."""
    functions = {
        "TA-Lib": lambda x: talib.EMA(x, samples),
        "screamer": screamer.EwMean(span=samples),
    }
    expression = pl.col("value").ewm_mean(span=samples, adjust=False)
    return _on_array(frame, _statistic("ema", samples), expression, functions)


def count_delta(frame: pl.DataFrame, samples: int) -> Job:
    """Each value minus the one `samples` before it, with no key."""
    functions = {
        "TA-Lib": lambda x: talib.MOM(x, samples),
        "screamer": screamer.Diff(samples),
    }
    return _on_array(frame, _statistic("delta", samples), pl.col("value").diff(samples), functions)


def formula(frame: pl.DataFrame) -> Job:
    """A pointwise formula, from degrees Celsius to Fahrenheit, with no key."""
    functions = {"screamer": screamer.Linear(1.8, 32)}
    expression = pl.col("value") * 1.8 + 32
    return _on_array(frame, lambda t: t.prop("value") * 1.8 + 32, expression, functions)


def keyed_function(frame: pl.DataFrame, name: str) -> Job:
    """One pointwise function in a graph that has a key and a time, which Polars only passes on."""

    def build(t: tflo.Builder) -> tflo.Expr:
        t.timestamp("ts")
        return getattr(t.prop("value"), name)()

    frame = frame.with_columns(pl.col("value").abs())
    peers = {"Polars": lambda: frame.select("key", "ts", getattr(pl.col("value"), name)())}
    return lambda: tflo.compile(build, key="key").run(frame), peers
