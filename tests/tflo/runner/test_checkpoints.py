"""A checkpoint writes what has changed, and the last durable one resumes as the graph then was."""

import copy
import itertools
import random

import pytest

import tflo
from tests.interfaces import plain
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.features import jobs
from tests.tflo.migration.jobs import fed, near, padded, record, steady, uninterrupted
from tflo import OutOfOrderPolicy
from tflo.runner.checkpoints import Checkpoints, resume
from tflo.runner.runner import Runner

PART_BYTES = 600


@pytest.fixture(autouse=True)
def tiny_parts(monkeypatch):
    monkeypatch.setattr(Checkpoints, "part_bytes", PART_BYTES)


class Store:
    """Parts and a head, as a service keeps them."""

    def __init__(self):
        self.parts, self.head, self.written = {}, None, []
        self.puts_left = None

    def put(self, number, data):
        assert self.head is None or number >= self.head.end, "a durable part was overwritten"
        if self.puts_left is not None:
            self.puts_left -= 1
            if self.puts_left < 0:
                raise OSError("The disk is full.")
        self.parts[number] = bytes(data)
        self.written.append(bytes(data))

    def commit(self, head):
        assert self.head is None or (head.first >= self.head.first and head.end >= self.head.end)
        self.head = head
        self.parts = {n: data for n, data in self.parts.items() if n >= head.first}

    def checkpoint(self, checkpoints, cursor=None):
        """Make a checkpoint durable, and give the parts that it wrote."""
        self.written = []
        self.commit(checkpoints.write(self.put, cursor))
        return self.written

    def read(self, first, end):
        return (self.parts[number] for number in range(first, end))

    def resume(self, graph, accept_fresh=False):
        options = {"accept_fresh": accept_fresh, "option": "--accept", "read_parts": self.read}
        return resume(graph, [self.head.data], **options)

    @property
    def size(self):
        return sum(map(len, self.parts.values()))


SETTINGS = {
    "drop": {"policy": OutOfOrderPolicy.Drop},
    "ttl": {"policy": OutOfOrderPolicy.Drop, "ttl": "20s"},
    "buffer": {"policy": OutOfOrderPolicy.Buffer("5s"), "ttl": "20s"},
}


def assert_same_future(graph, other, arrivals):
    assert graph.stats == other.stats
    ours, theirs = (jobs.pushed(each, arrivals) + plain(each.flush()) for each in (graph, other))
    assert repr(ours) == repr(theirs)


def act(draw, graph, arrivals):
    """Do one of the things that change a graph, or that seem to."""
    chance, count = draw.random(), draw.choice([1, 2, 5, 20])
    taken, arrivals[:] = arrivals[:count], arrivals[count:]
    time = next((record["ts"] for _, record in taken if "ts" in record), None)
    if chance < 0.1:
        graph.forget(draw.choice([{"card": draw.choice("abcdefgh")}, {"shop": draw.choice("stu")}]))
    elif chance < 0.2 and time is not None:
        graph.advance(time)
    elif chance < 0.25:
        graph.snapshot()
    elif chance < 0.4:
        jobs.ran(graph, taken)
    else:
        jobs.pushed(graph, taken)


@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_peeks_between_parts_get_their_answers_and_leave_the_checkpoint_whole(options):
    draw, store, graph = random.Random(0), Store(), jobs.compiled(jobs.fraud, **options)
    arrivals = jobs.arrivals(600, 0, 6, "abcdefgh", labels=True)
    checkpoints, strangers = Checkpoints(graph), itertools.count()
    known = next(record for source, record in arrivals if source is None) | {"ts": None}

    def put(number, data):
        store.put(number, data)
        for _ in range(30):  # New keys and labels move the tables that hold them.
            name = f"stranger {next(strangers)}"
            graph.peek({k: name if isinstance(v, str) else v for k, v in known.items()})
        assert repr(graph.peek(known)) == expected

    for _ in range(25):
        act(draw, graph, arrivals)
        expected, twin = repr(graph.peek(known)), copy.copy(graph)
        store.commit(checkpoints.write(put))
    assert next(strangers) > 2_000
    store.resume(resumed := jobs.compiled(jobs.fraud, **options))
    assert_same_future(resumed, twin, arrivals)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("build", [jobs.fraud, jobs.alerts])
def test_the_last_durable_head_resumes_as_the_graph_then_was(build, options, seed):
    draw, store, graph = random.Random(seed), Store(), jobs.compiled(build, **options)
    cards = [*"abcdefgh" * 4, *(f"rare {n}" for n in range(20))]
    arrivals = jobs.arrivals(1_200, seed, 6, cards, labels=build is jobs.fraud)
    checkpoints, saved, cursor = Checkpoints(graph), copy.copy(graph), -1
    store.checkpoint(checkpoints, cursor)
    for step in range(50):
        act(draw, graph, arrivals)
        store.puts_left = draw.choice([None, None, None, 0, 1, 3])
        try:
            head = checkpoints.write(store.put, step)
        except OSError:
            head = None
        if head and draw.random() < 0.7:
            store.commit(head)
            saved, cursor = copy.copy(graph), step
        if draw.random() < 0.3:
            resumed = jobs.compiled(build, **options)
            assert store.resume(resumed).cursors == [cursor]
            assert_no_leak(resumed)
            assert_same_future(copy.copy(resumed), copy.copy(saved), arrivals[:60])
            if draw.random() < 0.3:  # The process has crashed, and the new one goes on.
                graph, checkpoints = resumed, Checkpoints(resumed)


def totals(t, x):
    return {"total": x.cumsum(), "mean": x.mean("8ms")}


CARDS = [f"card {n:03}" for n in range(300)]


def cards_in(parts):
    return {card for card in CARDS if any(card.encode() in part for part in parts)}


@pytest.fixture
def service():
    """A graph with many keys, its checkpoints, and a store that has the first of them."""
    graph, store = padded(totals), Store()
    checkpoints = Checkpoints(graph)
    fed(graph, steady(0, 2, CARDS))
    assert cards_in(store.checkpoint(checkpoints)) == set(CARDS)
    return graph, checkpoints, store


def assert_resumes(store, graph, outputs=totals):
    resumed, after = padded(outputs), steady(10_000, 10_001, CARDS)
    store.resume(resumed)
    assert resumed.stats == graph.stats
    assert fed(resumed, after) == fed(copy.copy(graph), after)


def test_only_the_keys_that_changed_are_written(service):
    graph, checkpoints, store = service
    assert store.checkpoint(checkpoints) == []
    fed(graph, steady(2, 4, CARDS[7::100]))
    graph.peek(record(4, card=CARDS[0]))
    graph.snapshot()
    assert cards_in(store.checkpoint(checkpoints)) == set(CARDS[7::100])
    assert cards_in([store.head.data]) == set()
    assert_resumes(store, graph)


def test_only_the_keys_that_changed_are_written_after_a_resume(service):
    *_, store = service
    graph = padded(totals)
    assert store.resume(graph).is_same
    checkpoints = Checkpoints(graph)
    fed(graph, [record(2, card=CARDS[5])])
    assert cards_in(store.checkpoint(checkpoints)) == {CARDS[5]}
    assert_resumes(store, graph)


def test_a_long_frame_on_several_threads_marks_its_keys():
    graph, store = padded(totals, threads=3), Store()
    checkpoints, records = Checkpoints(graph), steady(2, 202, CARDS[::2])
    fed(graph, steady(0, 2, CARDS))
    store.checkpoint(checkpoints)
    graph.run({name: [each[name] for each in records] for name in ("card", "ts", "x", "z")})
    assert cards_in(store.checkpoint(checkpoints)) == set(CARDS[::2])
    assert_resumes(store, graph)


def test_a_part_is_larger_than_the_limit_only_if_one_key_is(service, monkeypatch):
    graph, checkpoints, store = service
    monkeypatch.setattr(Checkpoints, "part_bytes", 8_000)
    fed(graph, steady(2, 3, CARDS) + [record(3, card=CARDS[50])] * 2_000)
    large = [part for part in store.checkpoint(checkpoints) if len(part) > 8_000]
    assert (len(large), cards_in(large)) == (1, {CARDS[50]})
    assert_resumes(store, graph)


def test_the_parts_stay_bounded_and_no_checkpoint_rewrites_everything(service):
    graph, checkpoints, store = service
    whole, draw = store.size, random.Random(0)
    for step in range(1, 300):
        fed(graph, steady(10 * step, 10 * step + 1, draw.sample(CARDS[:30], 10)))
        assert len(cards_in(store.checkpoint(checkpoints))) < len(CARDS) / 2
        assert store.size < 8 * whole
    assert store.head.first > 0
    assert_resumes(store, graph)


def test_the_parts_stay_bounded_across_frequent_restarts(service):
    *_, store = service
    whole = store.size
    for step in range(1, 100):
        graph = padded(totals)
        store.resume(graph)
        checkpoints = Checkpoints(graph)
        fed(graph, steady(10 * step, 10 * step + 1, CARDS[:15]))
        store.checkpoint(checkpoints)
        assert store.size < 8 * whole
    assert_resumes(store, graph)


def test_new_keys_are_not_written_again_after_a_restart(monkeypatch):
    monkeypatch.setattr(Checkpoints, "part_bytes", 10_000)
    graph, store = padded(totals), Store()
    checkpoints = Checkpoints(graph)
    store.checkpoint(checkpoints)
    fed(graph, steady(0, 1, CARDS + [f"other {n}" for n in range(2_000)]))
    store.checkpoint(checkpoints)
    store.resume(restarted := padded(totals))
    assert cards_in(store.checkpoint(Checkpoints(restarted))) == set()


def test_the_parts_shrink_when_keys_expire(monkeypatch):
    monkeypatch.setattr(Checkpoints, "part_bytes", 100_000)
    graph, store = padded(totals, ttl="10ms", events=True), Store()
    checkpoints = Checkpoints(graph)
    fed(graph, steady(0, 2, CARDS + [f"other {n}" for n in range(2_000)]))
    store.checkpoint(checkpoints)
    for ts in range(100, 130):
        fed(graph, [record(ts)])
        store.checkpoint(checkpoints)
    assert cards_in(store.parts.values()) == set()


def test_a_restore_in_between_is_written_whole(service):
    graph, checkpoints, store = service
    other = padded(totals)
    fed(other, steady(5, 6, CARDS[:3]))
    graph.restore(other.snapshot())
    store.checkpoint(checkpoints)
    assert_resumes(store, other)


def shorter(t, x):
    return {"mean": x.mean("4ms"), "total": x.cumsum()}


def longer(t, x):
    return {"weekly": x.mean("7d"), "total": x.cumsum()}


def test_a_head_migrates_and_the_next_checkpoint_needs_none_of_its_parts(service):
    *_, store = service
    graph, end, after = padded(shorter), store.head.end, steady(2, 3, CARDS)
    resumed = store.resume(graph)
    assert (resumed.outputs["mean"], resumed.is_same) == ("rebuilt", False)
    assert cards_in(store.checkpoint(Checkpoints(graph))) == set(CARDS)
    assert store.head.first >= end
    assert_resumes(store, graph, shorter)
    whole = uninterrupted(shorter, steady(0, 2, CARDS), after)
    assert fed(graph, after)["mean"] == near(whole["mean"])


def test_a_fresh_output_is_refused_by_name_unless_it_is_accepted(service):
    *_, store = service
    graph = padded(longer)
    state = graph.snapshot()
    with pytest.raises(tflo.FingerprintMismatch, match=r"weekly.*--accept") as raised:
        store.resume(graph)
    assert "total" not in str(raised.value)
    assert graph.snapshot() == state

    assert store.resume(graph, accept_fresh=True).outputs["weekly"] == "fresh"
    store.checkpoint(Checkpoints(graph))
    restarted = padded(longer)
    assert store.resume(restarted).is_same
    assert restarted.push(record(5))[0].value["weekly"] is tflo.Absent.WarmingUp


def test_another_key_is_refused_even_if_fresh_outputs_are_accepted(service):
    *_, store = service
    with pytest.raises(tflo.FingerprintMismatch, match="key"):
        store.resume(padded(totals, key="shop"), accept_fresh=True)


def test_reordered_outputs_are_not_the_same_and_go_on_with_checkpoints(service):
    def reordered(t, x):
        return dict(reversed(totals(t, x).items()))

    *_, store = service
    graph = padded(reordered)
    assert not store.resume(graph).is_same
    checkpoints = Checkpoints(graph)
    fed(graph, steady(2, 3, CARDS[:5]))
    store.checkpoint(checkpoints)
    assert_resumes(store, graph, reordered)


def test_a_whole_snapshot_resumes_and_the_next_checkpoint_has_every_key(service, tmp_path):
    graph, store = service[0], Store()
    graph.save(tmp_path / "state", cursor=7)
    resumed = padded(totals)
    assert resume(resumed, [tmp_path / "state"], accept_fresh=False, option="").cursors == [7]
    store.commit(Runner(resumed).checkpoint(store.put))
    assert_resumes(store, graph)


@pytest.mark.parametrize("damage", ["missing", "cut", "flipped", "swapped", "stale"])
def test_a_damaged_part_is_refused_and_changes_nothing(service, damage):
    graph, checkpoints, store = service
    for ts in (2, 3):
        fed(graph, [record(ts, card=CARDS[0])])
        store.checkpoint(checkpoints)
    *parts, earlier, last = store.read(store.head.first, store.head.end)
    parts += {
        "missing": [earlier],
        "cut": [earlier, last[:-1]],
        "flipped": [earlier, last[:-20] + bytes([last[-20] ^ 1]) + last[-19:]],
        "swapped": [last, earlier],
        "stale": [earlier, earlier],
    }[damage]
    store.read, state = lambda first, end: parts, graph.snapshot()
    with pytest.raises(tflo.SnapshotError):
        store.resume(graph)
    assert graph.snapshot() == state
