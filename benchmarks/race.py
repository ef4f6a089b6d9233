"""Time tflo and its peers in turn, and lay the outcomes out as a table."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.answers import assert_same, exhaust

Contender = Callable[[], Any]

SECONDS_PER_ROW = 2.0
MIN_ROUNDS, MAX_ROUNDS = 3, 200


@dataclass(frozen=True)
class Outcome:
    name: str
    rows: int | None
    seconds: float
    peer: str
    peer_seconds: float
    target: float | None

    @property
    def ratio(self) -> float:
        """tflo's speed as a multiple of the peer's."""
        return self.peer_seconds / self.seconds


@dataclass(frozen=True)
class Footprint:
    """A measure that has no peer, such as memory or latency, and the most that it should be."""

    name: str
    amount: float
    unit: str
    most: float | None


@dataclass
class Race:
    """What the `race` fixture gives a benchmark: call it once to measure one row."""

    name: str
    benchmark: Any
    rounds: int | None
    outcomes: list[Outcome]

    def __call__(
        self,
        ours: Contender,
        peers: Mapping[str, Contender],
        *,
        rows: int | None = None,
        target: float | None = None,
        same_answer: bool = True,
        answer: Callable[[Any], Any] = lambda result: result,
        prepare: Callable[[], None] = lambda: None,
        prepare_peer: Callable[[], None] = lambda: None,
    ) -> None:
        """Check the answers, then compare tflo's best time with that of the fastest peer.

        A contender returns a frame, or a sync or async iterable of (key, ts, value) that is
        exhausted on the clock. Off the clock, `answer` picks what to compare from each result,
        `prepare` runs before each call of `ours`, and `prepare_peer` before a peer is timed.
        """
        for name, peer in peers.items():
            prepare()
            if same_answer:
                assert_same(answer(ours()), answer(peer()), name)
            else:
                exhaust(ours())

        times = {name: [_seconds(peer, prepare_peer)] for name, peer in peers.items()}
        rounds = self.rounds or _rounds_for(sum(first for (first,) in times.values()))

        # pytest-benchmark calls this before each round, which interleaves the contenders so that
        # a busy spell on the machine slows them all.
        def time_peers() -> None:
            for name, peer in peers.items():
                times[name].append(_seconds(peer, prepare_peer))
            prepare()

        self.benchmark.pedantic(lambda: exhaust(ours()), setup=time_peers, rounds=rounds)
        if self.benchmark.disabled:
            return

        best = {name: min(seconds[1:]) for name, seconds in times.items()}
        fastest = min(best, key=best.__getitem__)
        seconds = self.benchmark.stats["min"]
        outcome = Outcome(self.name, rows, seconds, fastest, best[fastest], target)
        self.benchmark.extra_info.update(asdict(outcome), ratio=outcome.ratio, peers=best)
        self.outcomes.append(outcome)


def _seconds(contender: Contender, prepare: Callable[[], None]) -> float:
    prepare()
    start = time.perf_counter()
    exhaust(contender())
    return time.perf_counter() - start


def _rounds_for(seconds_per_round: float) -> int:
    return max(MIN_ROUNDS, min(MAX_ROUNDS, int(SECONDS_PER_ROW / 2 / seconds_per_round)))


def table(outcomes: list[Outcome]) -> Iterator[str]:
    """The lines of a Markdown table that also reads well in a terminal."""
    header = ("Row", "tflo", "ns a row", "Peer", "Peer's time", "Speed", "Target")
    return lines(header, [_cells(outcome) for outcome in outcomes])


def memory_table(footprints: list[Footprint]) -> Iterator[str]:
    """The same for measures of memory."""
    body = [
        (
            footprint.name,
            f"{footprint.amount:,.{2 if footprint.amount < 10 else 0}f} {footprint.unit}",
            ""
            if footprint.most is None
            else f"{footprint.most:g} {'met' if footprint.amount <= footprint.most else 'MISSED'}",
        )
        for footprint in footprints
    ]
    return lines(("Row", "Measure", "Target"), body)


def lines(header: tuple[str, ...], body: Sequence[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    for cells in (header, tuple("-" * width for width in widths), *body):
        yield "| " + " | ".join(map(str.ljust, cells, widths)) + " |"


def _cells(outcome: Outcome) -> tuple[str, ...]:
    target = ""
    if outcome.target is not None:
        target = f"{outcome.target:.2g}x {'met' if outcome.ratio >= outcome.target else 'MISSED'}"
    return (
        outcome.name,
        _milliseconds(outcome.seconds),
        f"{outcome.seconds / outcome.rows * 1e9:,.1f}" if outcome.rows else "",
        outcome.peer,
        _milliseconds(outcome.peer_seconds),
        f"{outcome.ratio:.2f}x",
        target,
    )


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds < 1e-3 else 1}f} ms"
