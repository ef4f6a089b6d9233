"""The graphs that the tests export. As a program, it exports each that its input names."""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import tflo
from tests import own_operators
from tests.event_cases import EventCase, among
from tests.operator_table import (
    AGGREGATES,
    CLOSING_WINDOWS,
    DETECTORS,
    INDICATORS,
)
from tests.operator_table.rows import COUNT, DURATION, PLAIN
from tests.table_cases import FUSED, fused
from tflo import OutOfOrderPolicy
from tflo.graph import describe
from tflo_cep import Pattern, prior, recognize, rows


@dataclass(frozen=True)
class Job:
    build: Callable
    options: dict = field(default_factory=lambda: {"key": "k"})

    def compiled(self):
        return tflo.compile(self.build, **self.options)


CASES = [
    *(case for case in FUSED if case.form in (COUNT, DURATION, PLAIN)),
    *fused(INDICATORS),
    EventCase("detectors", tuple(DETECTORS)),
    EventCase("closing", (), tuple(CLOSING_WINDOWS), among(AGGREGATES, "window", "sum")),
    EventCase("aggregates", (), among(CLOSING_WINDOWS, "capped_session"), tuple(AGGREGATES)),
]
TABLE = {str(case): Job(case.build(case.with_window(8))) for case in CASES}


def features(t):
    """Two keys, labels, a side source, a table and timers."""
    t.timestamp("ts", unit="ms")
    x, shop = t.prop("x"), t.field("shop")
    return {
        "spent": x.sum("50ms"),
        "by_shop": x.mean("50ms").over("shop"),
        "last_shop": shop.prev(),
        "is_web": shop == "web",
        "shops": shop.n_unique("50ms"),
        "bid": t.source("quotes").prop("bid").last("30ms"),
        "limit": t.table("limits").prop("credit.limit"),
        "session": x.session_tumbling("10ms").sum(),
        "day": x.tumbling("1d", tz="Europe/Paris").sum(),
    }


def matches(t):
    t.timestamp("ts", unit="ms")
    x = t.prop("x")
    rise = Pattern("rise").when(x > 5, name="a").then(x > prior(x), name="b").within("20ms")
    define = {"down": x < prior(x), "up": x > prior(x)}
    return {
        "rise": rise.measures(total=rows().sum(x)),
        "lost": rise.timeouts(),
        "v": recognize("top down+ up+", define=define).within("30ms"),
    }


def own(t):
    t.timestamp("ts", unit="ms")
    x = t.prop("x")
    return (
        x.pipe(own_operators.checked_root),
        x.pipe(own_operators.moves),
        (x - 1).pipe(own_operators.watchdog, patience="5ms"),
    )


JOBS = TABLE | {
    "features": Job(features, {"key": "k", "ttl": "200ms"}),
    "buffered": Job(
        features, {"key": ["k", "c"], "ttl": "200ms", "policy": OutOfOrderPolicy.Buffer("15ms")}
    ),
    "matches": Job(matches),
    "own": Job(own, {}),
}

if __name__ == "__main__":
    from tflo.export import package

    for line in sys.stdin:
        name, folder = line.rstrip("\n").split(" ", 1)
        try:
            if name == "patterns":
                package.export_patterns(Path(folder))
            else:
                plan = describe(JOBS[name].build, JOBS[name].options)
                package.export_graph(plan, Path(folder), name, supplies_functions=True)
            sys.stdout.write("done\n")
        except Exception as error:
            traceback.print_exc()
            sys.stdout.write(f"{error!r}\n")
        sys.stdout.flush()
