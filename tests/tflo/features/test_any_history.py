"""Any mix of pushes, frames, queries, peeks, erasures and restarts gives the model's rows."""

import copy
import random

import pytest

from tests.frames import LIBRARIES
from tests.interfaces import plain, restarted
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.features.jobs import arrivals, compiled, fraud, pushed, query, ran, rounded
from tests.tflo.features.model import Model
from tflo import OutOfOrderPolicy

POLICIES = {
    "Error": (OutOfOrderPolicy.Error, {}),
    "Drop": (OutOfOrderPolicy.Drop, {}),
    "Buffer": (OutOfOrderPolicy.Buffer("4s"), {"buffer": 4}),
    "Clamp": (OutOfOrderPolicy.Clamp("4s"), {"clamp": 4}),
}


def in_any_order(rows):
    return sorted(rounded(rows), key=lambda row: repr([*row[:2], *map(as_float, row[2].values())]))


def as_float(value):
    return float(value) if type(value) in (int, bool) else value


class Trial:
    """A graph and the model side by side. Each method takes some arrivals, and compares."""

    def __init__(self, policy, ttl, seed):
        self.options = {"policy": POLICIES[policy][0], "ttl": ttl and f"{ttl}s"}
        self.graph, self.model = compiled(**self.options), Model(**POLICIES[policy][1], ttl=ttl)
        self.draw, self.disorder = random.Random(seed), 0 if policy == "Error" else 6

    def a_query(self, earliest, latest):
        card, shop = self.draw.choice([*"abcdz", None]), self.draw.choice([*"stuz", None])
        return query(card, shop, self.draw.randint(earliest, latest))

    def push(self, part):
        assert rounded(pushed(self.graph, part)) == rounded(self.model.push(part))

    def run(self, part):
        order = in_any_order if self.model.buffer else rounded
        rows = ran(self.graph, part, self.draw.choice(LIBRARIES))
        assert order(rows) == order(self.model.run(part))

    def run_at(self, part):
        earliest, inclusive = self.model.latest + 1, self.draw.random() < 0.5
        self.model.run(part)
        queries = [self.a_query(earliest, self.model.latest + 9) for _ in range(8)]
        rows = ran(self.graph, part, self.draw.choice(LIBRARIES), queries, inclusive=inclusive)
        assert rounded(rows) == rounded(self.model.answer(one, inclusive) for one in queries)

    def peek(self, part):
        self.push(part)
        before = self.graph.snapshot()
        for _ in range(6):
            asked = self.a_query(self.model.latest - self.disorder, self.model.latest + 40)
            asked = {**asked, "amount": self.draw.choice([3.0, None])}
            asked = {name: v for name, v in asked.items() if self.draw.random() < 0.8}
            (_, _, values), (_, _, expected) = rounded(
                [self.graph.peek(asked), self.model.peek(asked)]
            )
            assert values == expected, asked
        assert self.graph.snapshot() == before

    def forget(self, part):
        self.push(part)
        values = {"card": self.draw.choice("abcd")}
        self.graph.forget(values)
        self.model.forget(values)

    def restart(self, part):
        self.graph = restarted(self.graph, fraud, "card", **self.options)
        self.run(part)

    def copy(self, part):
        self.graph = copy.copy(self.graph)
        self.push(part)


STEPS = [
    getattr(Trial, name) for name in ["push", "run", "run_at", "peek", "forget", "restart", "copy"]
]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ttl", [None, 20])
@pytest.mark.parametrize("policy", POLICIES)
def test_the_rows_are_the_models(policy, ttl, seed):
    trial = Trial(policy, ttl, seed)
    arrived = arrivals(300, seed, trial.disorder)
    trial.push(arrived[:10])
    del arrived[:10]
    while arrived:
        length = trial.draw.choice([0, 1, 5, 12, 30])
        trial.draw.choice(STEPS)(trial, arrived[:length])
        del arrived[:length]
        stats = trial.graph.stats
        assert (stats.records, stats.late) == (trial.model.records, trial.model.late)
    assert rounded(plain(trial.graph.flush())) == rounded(trial.model.flush())
    assert_no_leak(trial.graph)
