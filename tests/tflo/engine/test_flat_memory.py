"""Work that repeats for ever must not grow the process."""

import sys

import pytest

from tests import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

GROWTH = """
    import resource, sys
    import numpy as np
    import tflo
    from tests.graphs import session_sums, timed
    from tests.own_operators import watchdog

    remembering = timed(lambda x: {"y": x.sum(50, min_samples=0), "middle": x.median(3)})
    build, keys, options = {
        "session": (session_sums, lambda n: n * 0, {}),
        "cancel": (timed(lambda x: {"y": watchdog(x, "1d")}), lambda n: n * 0, {}),
        "int-keys": (remembering, lambda n: n // 2, {"ttl": "1s"}),
        "text-keys": (remembering, lambda n: (n // 2 + 10**15).astype(str), {"ttl": "1s"}),
        "buffer": (session_sums, lambda n: n % 9, {"policy": tflo.OutOfOrderPolicy.Buffer("1s")}),
    }[sys.argv[1]]
    graph, size = tflo.compile(build, key="k", threads=1, **options), 20_000

    def resident_after(frames):
        for i in frames:
            n = np.arange(i * size, (i + 1) * size)
            graph.run({"k": keys(n), "ts": n, "x": np.zeros(size)})
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()

    before = resident_after(range(10))
    print(resident_after(range(10, 110)) - before, graph.stats.timers, graph.stats.keys)
"""


@pytest.mark.parametrize(
    ("work", "timers", "keys"),
    [
        ("session", 1, 1),
        ("cancel", 1, 1),
        ("int-keys", 0, 501),
        ("text-keys", 0, 501),
        ("buffer", 9, 9),
    ],
)
def test_two_million_more_records_take_no_more_memory(work, timers, keys):
    (line,) = processes.run(GROWTH, work)
    growth, *counters = map(int, line.split())
    # Keeping one word for each record, or for each key that has gone, would take 8 MB or more.
    assert growth < 4 * 2**20
    assert counters == [timers, keys]
