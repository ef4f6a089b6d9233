"""Backfill a month of history, go on live, stop, and restart with no row lost or repeated."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import tflo

SENSORS = 20
DAY = 24 * 60
LIVE_FROM = 30 * DAY
BUFFER = tflo.OutOfOrderPolicy.Buffer("2m")


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("minute", unit="m")
    temp = t.prop("temp")
    hourly = temp.tumbling("1h").mean()
    return {"hourly": hourly, "weekly": temp.mean("7d").at(hourly), "silent": temp.silence("45m")}


def readings() -> pl.DataFrame:
    """A reading a minute from each sensor. Sensor 7 dies just before the history ends."""
    minute, sensor = np.divmod(np.arange((LIVE_FROM + DAY) * SENSORS), SENSORS)
    noise = np.random.default_rng(0).normal(0, 0.5, len(minute))
    temp = 20 + 5 * np.sin(minute * 2 * np.pi / DAY) + noise
    frame = pl.DataFrame({"sensor": sensor, "minute": minute, "temp": temp})
    return frame.filter((sensor != 7) | (minute < LIVE_FROM - 10))


def serve(log: list[dict[str, float]], state: Path, most: int | None = None) -> list[tflo.Row]:
    """One life of the live process: load, read the log from the cursor, and save on the way out."""
    graph = tflo.compile(build, key="sensor", policy=BUFFER)
    position = graph.load(state)
    print(f"Started at record {position:,} of the log, with {graph.stats.timers} timers pending.")

    def unread() -> Iterator[dict[str, float]]:
        nonlocal position
        while position < len(log):
            position += 1
            yield log[position - 1]

    rows = list(itertools.islice(tflo.stream(unread()).through(graph), most))
    # Buffered records, and rows that were computed but not yet taken, are saved too.
    graph.save(state, cursor=position)
    return rows


def main() -> None:
    everything = readings()
    history = everything.filter(pl.col("minute") < LIVE_FROM)
    log = everything.filter(pl.col("minute") >= LIVE_FROM).to_dicts()

    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder) / "sensors.tflo"
        graph = tflo.compile(build, key="sensor")
        past = graph.run(history)
        graph.save(state, cursor=0)
        print(f"Backfilled {len(history):,} readings into {len(past):,} rows.")

        live = serve(log, state, most=100)
        live += serve(log, state)

    for row in live:
        if row.value["silent"]:
            print(f"Sensor {row.key} was found silent at minute {row.ts:,}.")

    expected = tflo.compile(build, key="sensor").run(everything).rows()
    assert past.rows() + [(key, ts, *value.values()) for key, ts, value in live] == expected
    print(f"All {len(expected):,} rows are those of one run that never stopped.")


if __name__ == "__main__":
    main()
