"""What counts as a match, by trying every choice with the whole input in view. No tflo code.

A *moment* orders what happens to one key: (time, 0, 0) is the clock reaching a time, and
(time, 1, position) is a record.
"""

import math
from typing import NamedTuple


class Step(NamedTuple):
    link: str
    letters: str
    within: int | None = None
    times: tuple[int, int | None] = (1, 1)
    consecutive: bool = False
    optional: bool = False

    @property
    def is_negation(self):
        return self.link.startswith("not_")


class Shape(NamedTuple):
    """A pattern over letters. Its steps are named s0, s1 and so on."""

    steps: tuple[Step, ...]
    within: int | None = None
    skip: str = "no_skip"


class Event(NamedTuple):
    position: int
    time: int
    letter: str

    @property
    def moment(self):
        return (self.time, 1, self.position)


class Attempt:
    """All that one starting record leads to: its candidates, and when its last choice ends."""

    def __init__(self, shape, events, first):
        self.shape, self.events, self.first = shape, events, first
        self.candidates, self.closes, self.started = [], first.moment, False
        for index, step in enumerate(shape.steps):
            if first.letter in step.letters:
                self.started = True
                self.took(index, ((index, first),))
            if not step.optional:
                break

    def limit(self, step, previous):
        """The first time that is too late for a step."""
        whole = self.first.time + (self.shape.within or math.inf)
        return min(whole, previous.time + (step.within or math.inf))

    def after(self, previous, limit):
        return [e for e in self.events if e.position > previous.position and e.time < limit]

    def ends(self, moment):
        self.closes = max(self.closes, moment)

    def completes(self, taken, moment):
        self.ends(moment)
        self.candidates.append((taken, moment))

    def is_banned(self, event, previous, negations):
        return any(
            event.letter in step.letters
            and event in self.after(previous, self.limit(step, previous))[: reach(step)]
            for step in negations
        )

    def took(self, index, taken):
        step = self.shape.steps[index]
        count = sum(i == index for i, _ in taken)
        low, high = step.times
        if count >= low:
            self.go_on(index + 1, taken, [])
        if count != high:
            self.pick(index, "next" if step.consecutive else "then", taken, [])

    def go_on(self, index, taken, negations):
        if index == len(self.shape.steps):
            self.finish(taken, negations)
        elif (step := self.shape.steps[index]).is_negation:
            self.go_on(index + 1, taken, [*negations, step])
        else:
            self.pick(index, step.link, taken, negations)
            if step.optional:
                self.go_on(index + 1, taken, negations)

    def pick(self, index, link, taken, negations):
        step, previous = self.shape.steps[index], taken[-1][1]
        limit = self.limit(step, previous)
        for event in self.after(previous, limit):
            if self.is_banned(event, previous, negations):
                return self.ends(event.moment)
            accepted = event.letter in step.letters
            if accepted:
                self.took(index, (*taken, (index, event)))
            if link == "next" or (link == "then" and accepted):
                return self.ends(event.moment)
        return self.ends((limit, 0, 0))

    def finish(self, taken, negations):
        previous = taken[-1][1]
        if not negations:
            return self.completes(taken, previous.moment)
        needs_record = negations[-1].link == "not_next"
        deciding = negations[-1:] if needs_record else [n for n in negations if not reach(n)]
        limit = max(self.limit(step, previous) for step in deciding)
        for event in self.after(previous, limit):
            if self.is_banned(event, previous, negations):
                return self.ends(event.moment)
            if needs_record:
                return self.completes(taken, event.moment)
        return self.ends((limit, 0, 0)) if needs_record else self.completes(taken, (limit, 0, 0))


def reach(negation):
    """How many records a negation looks at, as the end of a slice."""
    return 1 if negation.link == "not_next" else None


def attempts(shape, events):
    return [attempt for e in events if (attempt := Attempt(shape, events, e)).started]


def positions_of(taken):
    positions = {}
    for index, event in taken:
        positions.setdefault(f"s{index}", []).append(event.position)
    return positions


def matches(shape, events, clock, flush=False):
    """One key's matches, as (the row's time, positions), once the clock has reached a time."""

    def rank(candidate):
        taken = candidate[0]
        by_step = [[e.position for i, e in taken if i == n] for n in range(len(shape.steps))]
        return taken[-1][1].position, [e.position for _, e in taken], by_step

    found, unblocked, skipped_to = [], (-math.inf, 0, 0), -1
    for attempt in attempts(shape, events):
        certain = [(taken, moment) for taken, moment in attempt.candidates if moment[0] <= clock]
        if shape.skip == "no_skip":
            found += certain
        elif attempt.first.position <= skipped_to:
            continue
        elif certain:
            taken, moment = min(certain, key=rank)
            unblocked = max(unblocked, moment)
            found.append((taken, unblocked))
            if shape.skip == "skip_past_last":
                skipped_to = taken[-1][1].position
        else:
            unblocked = max(unblocked, attempt.closes)
    return [
        (min(moment[0], clock), positions_of(taken))
        for taken, moment in found
        if flush or moment[0] <= clock
    ]
