"""Frame-to-frame jobs. Each gives tflo's way and the peers' ways, ready to pass to `race`."""

from datetime import timedelta

import bottleneck
import polars as pl
import talib

import tflo
from benchmarks.data import in_library, with_numeric_time
from benchmarks.race import Contender

Job = tuple[Contender, dict[str, Contender]]


def keyed_statistics(
    frame: pl.DataFrame, window: timedelta, *, library: str = "polars", numeric_time: bool = False
) -> Job:
    """Mean, std, max and EMA for each key. Polars always gets its own frame, with datetimes."""
    source = in_library(with_numeric_time(frame) if numeric_time else frame, library)

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts", unit="us" if numeric_time else None)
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
    return lambda: tflo.compile(build, key="key").run(source), {"Polars": query.collect}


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


def count_statistic(frame: pl.DataFrame, statistic: str, samples: int) -> Job:
    """One statistic over the last `samples` values of a NumPy array."""
    # Bottleneck refuses a window longer than the input, which a small --scale would make.
    samples = min(samples, len(frame))
    values = frame["value"].to_numpy(writable=True)

    def build(t: tflo.Builder) -> tflo.Expr:
        return getattr(t.prop("value"), statistic)(samples)

    move = getattr(bottleneck, f"move_{statistic}")
    peers = {"Bottleneck": lambda: {"value": move(values, samples)}}
    if statistic == "mean":
        peers["TA-Lib"] = lambda: {"value": talib.SMA(values, samples)}
    return lambda: tflo.compile(build).run({"value": values}), peers
