"""One long input gives the same matches on any number of threads, and record by record."""

import numpy as np
import polars as pl
import pytest

import tflo
from tests.tflo_cep.enumeration import Shape, Step
from tests.tflo_cep.letters import CONDITIONS, build_of, found, found_in

SHAPES = {
    "sequence": Shape((Step("when", "a"), Step("then", "b"), Step("then", "c")), 300),
    "negation": Shape((Step("when", "a"), Step("next", "b"), Step("not_then", "c", 200))),
    "loop": Shape((Step("when", "a"), Step("then", "b", times=(2, None))), 400, "skip_past_last"),
}
ROWS, CUT = 60_000, 45_000


@pytest.fixture(scope="module")
def frame():
    draw = np.random.default_rng(4)
    letters = draw.choice(list("abcdefgh"), ROWS)
    return pl.DataFrame(
        {"k": draw.integers(0, 150, ROWS), "ts": np.arange(ROWS) // 3, "letter": letters}
    )


@pytest.mark.parametrize(
    ("shape", "condition"), [*((shape, "expressions") for shape in SHAPES), ("loop", "mixed")]
)
def test_threads_change_neither_rows_nor_state(frame, shape, condition):
    def outcome(threads):
        graph = tflo.compile(build, key="k", threads=threads)
        history = found_in(graph.run(frame[:CUT]))
        resumed = tflo.compile(build, key="k")
        resumed.restore(graph.snapshot())
        live = list(tflo.stream(frame[CUT:].iter_rows(named=True)).through(resumed))
        return history, live

    build = build_of(SHAPES[shape], CONDITIONS[condition])
    pushed = list(tflo.stream(frame.to_dicts()).through(tflo.compile(build, key="k")))
    assert len(pushed) > 300
    for threads in (1, 2, 4):
        history, live = outcome(threads)
        assert history == found(pushed[: len(history)])
        assert live == pushed[len(history) :]
