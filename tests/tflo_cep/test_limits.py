"""Attempts end or raise: they never fill the memory."""

import gc
import sys
import weakref

import pytest

import tflo
from tests import processes
from tests.frames import LIBRARIES
from tests.tflo_cep.letters import FEEDS, frame_of, lettered, spelled
from tflo_cep import Pattern


def waiting(letter):
    return Pattern("greedy").when(letter == "a").then(letter == "b")


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_the_limit_is_for_each_key_and_names_it(feed):
    graph = tflo.compile(lettered(lambda letter: waiting(letter).max_attempts(5)), key="k")
    feed(graph, spelled("aaaaa", k="calm") + spelled("aaaaabaaaaa", k="busy"))
    saved = graph.snapshot()
    with pytest.raises(tflo.LimitError) as caught:
        feed(graph, spelled("a", [20], k="busy"))
    for word in ("greedy", "busy", "max_attempts"):
        assert word in str(caught.value)
    assert (caught.value.key, caught.value.position) == ("busy", 16)
    if feed in (FEEDS[library] for library in LIBRARIES):
        with pytest.raises(tflo.GraphStateError):
            graph.snapshot()
        graph.restore(saved)
    else:
        assert graph.snapshot() == saved
    assert len(feed(graph, spelled("b", [20], k="busy"))) == 5

    roomier = tflo.compile(lettered(waiting), key="k")
    roomier.restore(saved)
    assert len(feed(roomier, spelled("ab", [20, 21], k="busy"))) == 6


def test_attempts_that_have_timed_out_do_not_count():
    build = lettered(lambda letter: waiting(letter).within("5ms").max_attempts(5))
    assert len(FEEDS["push"](tflo.compile(build, key="k"), spelled("a" * 99 + "b"))) == 4


def test_one_endless_loop_reaches_the_limit_by_its_records():
    def endless(letter):
        return waiting(letter).times(1, None).then(letter == "c").max_attempts(50)

    with pytest.raises(tflo.LimitError):
        FEEDS["push"](tflo.compile(lettered(endless), key="k"), spelled("a" + "b" * 60))


@pytest.mark.parametrize("starts", ["a", "ab"], ids=["one-start", "many-starts"])
@pytest.mark.parametrize("last", [True, False], ids=["last-step", "inner-step"])
def test_then_any_with_an_unbounded_loop_soon_reaches_the_default_limit(starts, last):
    def explosive(letter):
        pattern = Pattern("explosive").when(letter.is_in(list(starts)))
        pattern = pattern.then_any(letter == "b").times(1, None)
        return pattern if last else pattern.then(letter == "c")

    records = spelled("a" + "b" * 20_000)
    with pytest.raises(tflo.LimitError, match="explosive"):
        tflo.compile(lettered(explosive), key="k").run(frame_of("polars", records))
    source = iter(records)
    with pytest.raises(tflo.LimitError, match="explosive"):
        sum(1 for _ in tflo.stream(source).through(tflo.compile(lettered(explosive), key="k")))
    # n records make n² / 2 partial matches from one start, which is 100,000 at n = 447.
    assert next(source)["ts"] < 500


class Payload:
    pass


@pytest.mark.parametrize(
    "policy", [tflo.OutOfOrderPolicy.Error, tflo.OutOfOrderPolicy.Buffer("5ms")]
)
def test_records_that_no_attempt_holds_are_released(policy):
    build = lettered(lambda letter: waiting(letter).within("10ms"))
    graph, alive = tflo.compile(build, key="k", policy=policy), weakref.WeakSet()
    for ts in range(40_000):
        alive.add(payload := Payload())
        graph.push({"k": ts % 7, "ts": ts, "letter": "aabca"[ts % 5], "payload": payload})
    gc.collect()
    assert len(alive) < 5000


GROWTH = """
    import resource
    import numpy as np
    import tflo
    from tests.tflo_cep.letters import lettered
    from tflo_cep import Pattern

    def pattern(letter):
        start = Pattern("p").when(letter == 0).then_any(letter == 1).times(1, None)
        return start.not_then(letter == 2).within("60ms").after_match("skip_past_last")

    draw, size = np.random.default_rng(1), 10_000

    def by_frame(graph, frame):
        graph.run(frame)

    def by_push(graph, frame):
        for values in zip(*(column.tolist() for column in frame.values())):
            graph.push(dict(zip(frame, values)))

    def resident_after(feed, graph, keys, frames):
        for i in frames:
            n = np.arange(i * size, (i + 1) * size)
            feed(graph, {"k": keys(n), "ts": n, "letter": draw.integers(0, 4, size)})
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()

    for feed, frames, keys, options in [
        (by_frame, 110, lambda n: n % 9, {}),
        (by_frame, 110, lambda n: n // 8, {"ttl": "1s"}),
        (by_frame, 60, lambda n: n % 9, {"policy": tflo.OutOfOrderPolicy.Buffer("1s")}),
        (by_push, 40, lambda n: n % 9, {}),
    ]:
        graph = tflo.compile(lettered(pattern), key="k", threads=1, **options)
        before = resident_after(feed, graph, keys, range(10))
        print(resident_after(feed, graph, keys, range(10, frames)) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_on_an_endless_stream():
    growths = list(map(int, processes.run(GROWTH)))
    # Keeping the records that were taken, or a few words for each, would take 10 MB or more.
    assert len(growths) == 4
    assert max(growths) < 4 * 2**20, growths
