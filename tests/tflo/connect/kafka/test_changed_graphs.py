"""A group whose graph changes: refusals, backfills, and partitions that move to and fro."""

import shutil

import pytest

import tflo
from tests.tflo.connect.kafka.jobs import KEYS, Outputs, router_on, running, select
from tests.tflo.reactor.live import live, until

pytestmark = pytest.mark.usefixtures("tiny_parts")
RECORDS = [{"k": KEYS[n % 5], "ts": n, "x": n % 7, "y": n % 3} for n in range(200)]
WINDOWS = {"long": ("x", 50), "short": ("x", 20), "other": ("y", 20)}


def sums(*names):
    """After "long", "short" is rebuilt and "other" is fresh."""

    def build(t):
        t.timestamp("ts", unit="s")
        return {name: t.prop(WINDOWS[name][0]).sum(f"{WINDOWS[name][1]}s") for name in names}

    return build


def totals(names, times):
    """The rows' values by their definition."""

    def total(field, length, now):
        return sum(r[field] for r in RECORDS[now % 5 : now + 1 : 5] if r["ts"] > now - length)

    return [{name: total(*WINDOWS[name], now) for name in names} for now in times]


class Group:
    """Runs one router after another over `RECORDS`."""

    def __init__(self, kafka, store):
        self.kafka, self.topic, self.store, self.sent = kafka, kafka.topic(2), store, 0

    def router(self, names, **options):
        return router_on(self.kafka, self.topic, self.store, sums(*names), **options)

    async def run(self, names, end, **options):
        """Send the records up to `end`, and give the values of the rows that come, by time."""
        self.kafka.send(self.topic, RECORDS[self.sent : end])
        outputs, count, self.sent = Outputs(), end - self.sent, end
        async with running(self.router(names, **options), outputs) as router:
            await until(lambda: router.health == "Live" and outputs.count >= count)
        return [row.value for row in sorted(outputs.by_id.values(), key=lambda row: row.ts)]

    def states(self):
        return [
            select(self.store, f"SELECT * FROM tflo_kafka_{table} ORDER BY partition, part, start")
            for table in ("heads", "parts")
        ]


@pytest.fixture
def group(kafka, tmp_path):
    return Group(kafka, tmp_path / "state.db")


@live
async def test_partitions_move_to_new_code_and_back_and_on_again(group, caplog):
    caplog.set_level("INFO")
    old, new = ["long"], ["short", "long"]
    for names, end in [(old, 60), (new, 70), (old, 80), (new, 140)]:
        expected = totals(names, range(group.sent, end))
        assert await group.run(names, end) == expected
    assert "'short' is rebuilt, 'long' is kept" in caplog.text


@live
async def test_a_fresh_output_is_refused_until_it_is_accepted(group, caplog):
    await group.run(["long"], 60)
    before, names = group.states(), ["long", "other"]
    with pytest.raises(tflo.FingerprintMismatch, match=r"other.*accept_fresh=True") as refusal:
        await group.router(names).run(Outputs())
    assert "partition 0" in refusal.value.__notes__[0]
    assert group.states() == before

    # The migration is saved though no message comes, so the option is needed only once.
    assert await group.run(names, 60, accept_fresh=True) == []
    assert "'other' is fresh" in caplog.text
    values, expected = await group.run(names, 120), totals(names, range(60, 120))
    assert values[:15] == [one | {"other": tflo.Absent.WarmingUp} for one in expected[:15]]
    assert values[20:] == expected[20:]


@live
async def test_old_code_refuses_a_partition_that_has_lost_what_it_needs(group):
    await group.run(["long"], 60)
    assert await group.run(["short"], 70) == totals(["short"], range(60, 70))
    with pytest.raises(tflo.FingerprintMismatch, match="long"):
        await group.router(["long"]).run(Outputs())
    assert await group.run(["short"], 80) == totals(["short"], range(70, 80))


@live
async def test_another_key_is_refused_whatever_is_accepted(group):
    await group.run(["long"], 10)
    with pytest.raises(tflo.FingerprintMismatch, match="key"):
        await group.router(["long"], key="y", accept_fresh=True).run(Outputs())


@live
async def test_messages_after_the_last_checkpoint_come_again_with_the_same_ids(group, tmp_path):
    await group.run(["long"], 60)
    at_checkpoint = shutil.copy(group.store, tmp_path / "copy.db")
    group.kafka.send(group.topic, RECORDS[60:100])
    first, repeat = Outputs(), Outputs()
    async with running(group.router(["long"]), first):
        await until(lambda: first.count == 40)
    group.store = at_checkpoint  # The store is as a crash before the next checkpoint leaves it.
    async with running(group.router(["short", "long"]), repeat):
        await until(lambda: repeat.count == 40)
    assert {name: (row.ts, row.value["long"]) for name, row in repeat.by_id.items()} == {
        name: (row.ts, row.value["long"]) for name, row in first.by_id.items()
    }


@live
async def test_a_backfill_migrates_in_the_same_way(group, tmp_path):
    backfill, path = tflo.compile(sums("long"), key="k"), tmp_path / "backfill"
    for record in RECORDS[:60]:
        backfill.push(record)
    backfill.save(path)
    group.sent, rebuilt, fresh = 60, ["short", "long"], ["long", "other"]
    with pytest.raises(tflo.FingerprintMismatch, match=r"other.*accept_fresh=True") as refusal:
        await group.router(fresh, start=path).run(Outputs())
    assert "start" in refusal.value.__notes__[0]
    assert await group.run(rebuilt, 80, start=path) == totals(rebuilt, range(60, 80))
    await group.run(fresh, 110, start=path, accept_fresh=True)
    # Every partition has a checkpoint of its own now, so the backfill's graph no longer matters.
    assert await group.run(fresh, 130, start=path) == totals(fresh, range(110, 130))


@pytest.mark.parametrize("options", [{"accept_fresh": ["other"]}, {"start": []}, {"start": 1}])
def test_bad_options_are_refused(group, options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be"):
        group.router(["long"], **options)
