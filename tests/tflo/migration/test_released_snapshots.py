"""What a released version saved migrates into a graph that has changed since."""

import pytest

import tflo
from tests.released.graphs import FOLDER, GRAPHS, records
from tests.tflo.migration.jobs import by_output, near

# For each snapshot, a value to drop, and a window to rebuild from one of its own.
CHANGES = {
    "v1-streams": ("ema", lambda x: x.sum("6s")),
    "v1-catalogue": ("running", lambda x: x.sum("6s")),
    "v1-indicators": ("nested", None),
    "v1-patterns": (None, None),
}


def changed(name):
    (build, options), (dropped, rebuilt) = GRAPHS[name], CHANGES[name]

    def edited(t):
        outputs = {name: output for name, output in build(t).items() if name != dropped}
        added = {"fresh": t.prop("x").sum("25s")} | (
            {"rebuilt": rebuilt(t.prop("x"))} if rebuilt else {}
        )
        return outputs | added

    return tflo.compile(edited, **options)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_committed_snapshot_migrates_and_is_warmed(name):
    graph, whole, path = changed(name), changed(name), FOLDER / f"{name}.snapshot"
    for output, word in graph.compare(path).items():
        assert word == (output if output in ("fresh", "rebuilt") else "kept")

    taken = graph.load(path, migrate=True)["taken"]
    graph.warm(records()[:taken])
    list(tflo.stream(records()[:taken]).through(whole))
    undelivered = list(tflo.stream([]).through(graph))
    assert undelivered

    ticks, expected = (
        by_output([*tflo.stream(records()[taken:]).through(each), *each.flush()])
        for each in (graph, whole)
    )
    assert ticks == {output: near(own) for output, own in expected.items()}
    assert graph.stats == whole.stats
