"""A reactor whose accumulators have changed keeps its state, or refuses to start."""

import asyncio
from typing import NamedTuple

import pytest

from tests.tflo.reactor.live import crashing, live, reading, recorder, send, sums
from tflo import Absent, Cross, OutOfOrderPolicy, Tick
from tflo.errors import FingerprintMismatch
from tflo.reactor import Accumulator, Runtime, registry, state_accumulator, window_accumulator
from tflo.reactor.persistence.journal import Journal

OUTPUTS = {
    "sum": lambda t: t.prop("x").sum("100s"),
    "mean": lambda t: t.prop("x").mean("50s"),
    "long": lambda t: t.prop("x").sum("200s"),
    "other": lambda t: t.prop("y"),
    "hot": lambda t: t.prop("x").hysteresis(on=90, off=70),
    "hotter": lambda t: t.prop("x").hysteresis(on=92, off=72),
    "dead": lambda t: t.prop("x").silence("30s"),
}


class Totals(NamedTuple):
    mean: float
    total: float


def declare(*names, whole=dict, source="w", **options):
    """Declare a window with some of OUTPUTS. A name may be written as "name=output"."""

    def build(t):
        t.timestamp("ts", unit="s")
        outputs = {name.split("=")[0]: OUTPUTS[name.split("=")[-1]](t) for name in names}
        return tuple(outputs.values()) if whole is tuple else whole(**outputs)

    window_accumulator(source, build, **{"key": "key", **options})


@pytest.fixture(params=["in memory", "stored"])
def store(request, tmp_path):
    return tmp_path / "db" if request.param == "stored" else None


@live
async def test_after_an_upgrade_alarms_are_neither_repeated_nor_lost(store):
    graph, seen = recorder("w")
    declare("hot", "dead")
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", *(reading(1, 95.0, key) for key in ("hot", "cooled")))
        await send(runtime, "w", reading(2, 20.0, "dead"))
        declare("dead", "alarm=hotter")
        await runtime.load([graph], replacing=["r"])
        await send(runtime, "w", reading(20, 96.0, "hot"), reading(21, 50.0, "cooled"), Tick(40))
    assert seen == [
        ("hot", 1, {"hot": Cross.Rising, "dead": None}),
        ("cooled", 1, {"hot": Cross.Rising, "dead": None}),
        ("cooled", 21, {"alarm": Cross.Falling, "dead": None}),
        ("dead", 32, {"alarm": None, "dead": True}),
    ]


def declare_history():
    state_accumulator(name="w")(lambda: None)


CHANGES = {
    "a fresh output": (lambda: declare("sum", "long"), "'long'"),
    "another key": (lambda: declare("sum", key="site"), "key"),
    "another kind": (declare_history, "was of the kind 'window' and is now 'state'"),
}


@pytest.mark.parametrize("change", CHANGES)
@live
async def test_what_would_start_afresh_is_refused_while_the_old_version_runs(change, store):
    (redeclare, cause), (graph, seen) = CHANGES[change], recorder("w")
    declare("sum")
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(1))
        before = runtime.reactor("r").running
        redeclare()
        with pytest.raises(FingerprintMismatch, match=f"(?s){cause}.*reset_changed=True"):
            await runtime.load([graph], replacing=["r"])
        assert runtime.reactor("r").running is before
        await send(runtime, "w", reading(2))
    if store:
        with pytest.raises(FingerprintMismatch, match=f"(?s){cause}.*reset_changed=True"):
            async with Runtime(graph, store=store):
                pass
    assert [row.value for row in seen] == [{"sum": 1}, {"sum": 2}]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("a fresh output", ("a", 2, {"sum": 2, "long": Absent.WarmingUp})),
        ("another key", ("s", 2, {"sum": 1})),
        ("another kind", [{**reading(2), "site": "s"}]),
    ],
)
@live
async def test_reset_changed_keeps_what_it_can(change, expected, store):
    graph, seen = recorder("w")
    declare("sum")
    async with Runtime(graph, store=store, reset_changed=True) as runtime:
        await send(runtime, "w", reading(1))
        CHANGES[change][0]()
        await runtime.load([graph], replacing=["r"])
        await send(runtime, "w", {**reading(2), "site": "s"})
    assert seen[1:] == [expected]


@pytest.mark.parametrize("names", [("renamed", "r"), ("w", "renamed")])
@live
async def test_renaming_an_accumulator_or_its_reactor_is_refused(names, store):
    graph, seen = recorder("w")
    declare("sum")
    declare("sum", source="renamed")
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(1))
        with pytest.raises(FingerprintMismatch, match="'renamed' is new"):
            await runtime.load([recorder(names[0], name=names[1])[0]], replacing=["r"])
        await send(runtime, "w", reading(2))
    assert seen[-1].value == {"sum": 2}


@live
async def test_one_reactors_refusal_leaves_the_others_state_alone(tmp_path):
    (first, seen), (second, _) = recorder("w"), recorder("v", name="second")
    declare("sum", "long")
    declare("sum", source="v")
    async with Runtime(first, second, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(1))
    declare("sum")
    declare("sum", "long", source="v")
    with pytest.raises(FingerprintMismatch, match="'second'"):
        async with Runtime(first, second, store=tmp_path / "db"):
            pass
    declare("sum", "long")
    async with Runtime(first, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(2))
    assert seen[-1].value == {"sum": 2, "long": 2}


@live
async def test_a_version_that_never_started_hands_on_the_state_that_it_was_given():
    graph, seen = recorder("w", "feed", criteria=["w"])
    declare("sum")

    class Feed(Accumulator):
        name, is_down = "feed", False

        async def init(self, context):
            if self.is_down:
                raise ConnectionError

    async with Runtime(graph) as runtime:
        await send(runtime, "w", reading(1))
        for Feed.is_down in (True, False):
            await runtime.load([graph], replacing=["r"])
        await send(runtime, "w", reading(2))
    assert seen[-1][0].value == {"sum": 2}


async def crash_with_a_fire_due(graph, store):
    async with crashing(graph, store=store) as runtime:
        await send(runtime, "w", reading(1))
        runtime.reactor("r").running.paused = True  # Unlike `pause`, this ends with the run.
        await send(runtime, "w", reading(2, 3.0))


@pytest.fixture
def no_periodic_checkpoints(monkeypatch):
    monkeypatch.setattr("tflo.reactor.runtime.checkpointer._CHECKPOINT_SECONDS", 3600)


@pytest.mark.usefixtures("no_periodic_checkpoints")
@live
async def test_a_journal_is_replayed_on_a_graph_that_gives_the_same_fires(tmp_path):
    graph, seen = recorder("w", strategy="sequential")
    declare("sum")
    await crash_with_a_fire_due(graph, tmp_path / "db")
    declare("mean", "sum")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await runtime.idle()
        assert [fire.id for fire in await runtime.reactor("r").recent_fires()] == [1, 2]
    assert [row.value for row in seen] == [{"sum": 1}, {"sum": 4, "mean": 2}]


@pytest.mark.usefixtures("no_periodic_checkpoints")
@pytest.mark.parametrize(
    ("redeclare", "cause"),
    [
        (lambda: declare("sum", "dead"), "event outputs"),
        (lambda: declare("sum", "other"), "set of fields"),
        (lambda: declare("total=sum"), "output 'sum' is gone"),
        (lambda: declare("sum=mean"), "output 'sum' .* computes something else"),
        (lambda: declare("sum", policy=OutOfOrderPolicy.Clamp("5s")), "options"),
        (lambda: registry.current().accumulators.pop("w"), "no window now"),
    ],
)
@live
async def test_a_journal_that_might_give_other_fires_needs_the_old_code(redeclare, cause, tmp_path):
    graph, seen = recorder("w", strategy="sequential")
    declare("sum")
    await crash_with_a_fire_due(graph, tmp_path / "db")
    redeclare()
    with pytest.raises(FingerprintMismatch, match=f"{cause}.* Start the old code once"):
        async with Runtime(graph, store=tmp_path / "db", reset_changed=True):
            pass
    for version in (lambda: declare("sum"), redeclare):
        version()
        async with Runtime(graph, store=tmp_path / "db", reset_changed=True) as runtime:
            await runtime.idle()
    assert [row.value for row in seen] == [{"sum": 1}, {"sum": 4}]


def write_parts_only(patch):
    """Let no checkpoint's head become durable, as when a crash comes first."""

    async def keep_all(*_): ...

    patch.setattr(Journal, "save", lambda *_: None)
    patch.setattr(Journal, "delete_parts", keep_all)


@live
async def test_a_crash_before_a_new_graphs_first_checkpoint_loses_nothing(tmp_path, monkeypatch):
    graph, seen = recorder("w", strategy="sequential")
    declare("sum")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(1))
    declare("total=sum", "mean")
    with monkeypatch.context() as patch:
        write_parts_only(patch)
        async with crashing(graph, store=tmp_path / "db", paused=True) as runtime:
            await send(runtime, "w", reading(2, 3.0))
    declare("sum")
    with pytest.raises(FingerprintMismatch, match="output 'total' is gone"):
        async with Runtime(graph, store=tmp_path / "db"):
            pass
    declare("total=sum", "mean")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await runtime.idle()
    assert [row.value for row in seen] == [{"sum": 1}, {"total": 4, "mean": 2}]


@live
async def test_a_reset_leaves_the_old_state_whole_until_its_own_is_saved(tmp_path, monkeypatch):
    graph, seen = recorder("w")
    declare("sum")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(1))
    declare("sum", key="site")
    with monkeypatch.context() as patch:
        write_parts_only(patch)
        async with Runtime(graph, store=tmp_path / "db", reset_changed=True) as runtime:
            runtime.reactor("r").running.windows["w"].boundaries({**reading(2), "site": "s"})
    declare("sum")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(3))
    assert seen[-1].value == {"sum": 2}


@pytest.mark.parametrize(
    ("names", "whole", "expected"),
    [
        (["mean", "sum"], tuple, [(1, 1), (2, 4)]),
        (["mean", "total=sum"], Totals, [(1, 1), (2, 4)]),
        (["sum", "x=long"], dict, [{"sum": n, "x": Absent.WarmingUp} for n in (1, 4)]),
    ],
)
@live
async def test_rows_that_wait_take_the_new_graphs_layout(names, whole, expected, store):
    def fail_once(inputs):
        if not failed.is_set():
            failed.set()
            raise ValueError

    failed = asyncio.Event()
    graph, seen = recorder("w", "go", mode="when_all", act=fail_once, retries=0)
    declare("sum", "mean", whole=tuple)
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(1), reading(2, 3.0))
        await send(runtime, "go", True)
        declare(*names, whole=whole)
        await runtime.load([graph], replacing=["r"], reset_changed=True)
        (letter,) = runtime.reactor("r").dead_letters()
        await runtime.reactor("r").replay(letter.id)
        await send(runtime, "go", True)
    assert [row.value for row, _ in seen] == expected
    assert {type(row.value) for row, _ in seen} == {whole}


@live
async def test_a_manual_fires_own_input_is_left_as_it_is(store):
    graph, _ = recorder("w", act=lambda _: 1 / 0, retries=0)
    window_accumulator("w", sums, key="key")
    async with Runtime(graph, store=store) as runtime:
        await runtime.reactor("r").fire_with({"w": "by hand"})
        declare("sum")
        await runtime.load([graph], replacing=["r"])
        assert [d.payload for d in runtime.reactor("r").dead_letters()] == [{"w": "by hand"}]


@live
async def test_an_event_that_is_refused_has_its_key_and_says_how_late_it_is(store):
    graph, _ = recorder("w")
    declare("hot", "dead", policy=OutOfOrderPolicy.Drop)
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(20), reading(5, key="b"), reading(None), reading(21, "x"))
        late, timeless, wrong = runtime.reactor("r").dead_letters()
    assert (late.key, timeless.key, wrong.key) == ("b", "a", "a")
    assert "its time 5 is" in late.error
    assert "latest time is 20" in late.error
    assert "has no time" in timeless.error
