"""Services run graphs with several keys, and refuse those that they could not feed."""

import pytest

import tflo
from tests.tflo.reactor.live import live, reading, recorder, send
from tflo.reactor import Runtime, window_accumulator


def by_two_keys(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return x.sum("10s", delay="2s"), x.sum("10s", resolution="5s").over()


@live
async def test_a_reactor_keeps_an_over_across_a_restart(tmp_path):
    policy = tflo.OutOfOrderPolicy.Clamp("2s")
    window_accumulator("w", by_two_keys, key="key", policy=policy)
    graph, seen = recorder("w")
    for part in [reading(1), reading(7, 2, "b")], [reading(6, 4), reading(1), reading(16, 8)]:
        async with Runtime(graph, store=tmp_path / "store.db") as runtime:
            await send(runtime, "w", *part)
            letters = runtime.reactor("r").dead_letters()
    assert [letter.payload for letter in letters] == [reading(1)]
    assert [(row.ts, *row.value) for row in seen] == [(1, 0, 1), (7, 0, 3), (6, 1, 7), (16, 4, 14)]


@pytest.mark.parametrize("kind", ["source", "table"])
@live
async def test_a_reactor_refuses_a_side_source(kind):
    def build(t):
        t.timestamp("ts", unit="s")
        return getattr(t, kind)("limits").prop("limit")

    window_accumulator("w", build, key="key")
    with pytest.raises(Exception, match=f"{kind} 'limits', but a reactor feeds only the main"):
        async with Runtime(recorder("w")[0]):
            pass
