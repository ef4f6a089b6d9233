"""Describing a pattern, and each mistake that can be made in that."""

from datetime import timedelta

import pytest

import tflo
from tests.tflo_cep.letters import has, spelled, taken
from tflo_cep import Pattern, PatternError, prior

EMPTY = Pattern("mine")
A = EMPTY.when(True, name="a")
x = tflo.Builder().prop("x")


def steps(count):
    pattern = A
    for _ in range(count - 1):
        pattern = pattern.then(True)
    return pattern


def run(pattern):
    return list(tflo.stream(spelled("ab")).match_pattern(pattern))


AT_ONCE = {
    "a second when": lambda: A.when(True),
    **{
        f"{link} first": lambda link=link: getattr(EMPTY, link)(True)
        for link in ("next", "then", "then_any", "not_next", "not_then")
    },
    "times first": lambda: EMPTY.times(2),
    "optional first": EMPTY.optional,
    "consecutive first": EMPTY.consecutive,
    "a name twice": lambda: A.then(True, name="a"),
    "a default name twice": lambda: EMPTY.when(True, name="step_1").then(True),
    "the name start": lambda: A.then(True, name="start"),
    "the name end": lambda: EMPTY.when(True, name="end"),
    "a repeated negation": lambda: A.not_next(True).times(2),
    "an optional negation": lambda: A.not_then(True).optional(),
    "consecutive without times": lambda: A.then(True).consecutive(),
    "a negation after an optional step": lambda: A.then(True).optional().not_next(True),
    "a negation after times from 0": lambda: A.then(True).times(0, 2).not_then(True),
    "a negation before an optional step": lambda: A.not_then(True).then(True).optional(),
    "a negation before times from 0": lambda: A.not_next(True).then(True).times(0, 2),
    "no times": lambda: A.times(0),
    "negative times": lambda: A.times(-1, 2),
    "times the wrong way round": lambda: A.times(3, 2),
    "an unknown strategy": lambda: A.after_match("skip_to_first"),
    "63 steps": lambda: steps(63),
}

WHEN_BUILT = {
    "no step": lambda: EMPTY,
    "a last not_then with no limit": lambda: A.not_then(True),
    "a limit on another step only": lambda: A.then(True, within="1s").not_then(True),
    "prior of no step": lambda: A.then(x > prior(x, "nowhere")),
    "prior of a later step": lambda: A.then(x > prior(x, "c")).then(True, name="c"),
    "prior of a negation": lambda: A.not_next(False, name="n").then(x > prior(x, "n")),
    "prior under a window": lambda: A.then(x > prior(x).mean(3)),
}


def test_a_pattern_error_is_tflos_and_a_value_error():
    assert issubclass(PatternError, tflo.TfloError)
    assert issubclass(PatternError, ValueError)


@pytest.mark.parametrize("mistake", AT_ONCE.values(), ids=AT_ONCE)
def test_the_method_that_makes_a_mistake_raises(mistake):
    with pytest.raises(PatternError, match="mine"):
        mistake()


@pytest.mark.parametrize("mistake", WHEN_BUILT.values(), ids=WHEN_BUILT)
def test_what_a_later_call_could_mend_raises_when_it_is_built(mistake):
    pattern = mistake()

    def build(t):
        t.timestamp("ts", unit="ms")
        return pattern

    with pytest.raises(PatternError):
        tflo.compile(build)
    with pytest.raises(PatternError):
        tflo.stream([]).match_pattern(pattern.timestamp("ts", unit="ms"))


@pytest.mark.parametrize("duration", ["0s", "-1s", "1mo", "soon", 5])
def test_a_bad_duration_is_refused(duration):
    with pytest.raises((ValueError, TypeError)):
        A.within(duration)
    with pytest.raises((ValueError, TypeError)):
        A.then(True, within=duration)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: A.then("b"),
        lambda: A.then(None),
        lambda: run(A.then(lambda: True)),
        lambda: run(A.then(lambda a, b, c: True)),
        lambda: A.then(True, name=3),
        lambda: A.times(1.5),
        lambda: A.emit("text"),
        lambda: A.max_attempts(0),
        lambda: tflo.compile(lambda t: x > prior(x)),
        lambda: run(A.within("1s")),
    ],
)
def test_an_argument_that_makes_no_sense_is_refused(mistake):
    with pytest.raises((ValueError, TypeError)):
        mistake()


def test_a_pattern_shows_its_steps():
    pattern = A.then_any(False, within="2s").times(2, None).consecutive().not_then(True)
    pattern = pattern.within(timedelta(seconds=3)).after_match("skip_to_next")
    assert (pattern.name, pattern.limit, pattern.skip) == ("mine", 3 * 10**9, "skip_to_next")
    assert [
        (s.name, s.link, s.within, s.low, s.high, s.consecutive, s.optional, s.is_negation)
        for s in pattern.steps
    ] == [
        ("a", "when", 0, 1, 1, False, False, False),
        ("step_1", "then_any", 2 * 10**9, 2, None, True, False, False),
        ("step_2", "not_then", 0, 1, 1, False, False, True),
    ]


def test_no_method_changes_its_pattern():
    before = A.steps
    for changed in (A.then(True), A.times(2), A.optional(), A.within("1s"), A.max_attempts(3)):
        assert changed is not A
    A.after_match("skip_to_next")
    assert (A.steps, A.limit, A.skip) == (before, 0, "no_skip")
    with pytest.raises(AttributeError):
        A.name = "other"


def test_times_from_zero_is_an_optional_loop():
    step = A.then(True).times(0, 2).steps[-1]
    assert (step.low, step.high, step.optional) == (1, 2, True)


def test_one_pattern_serves_two_streams_at_once():
    pattern = EMPTY.when(has("a")).then(has("b"))
    streams = (tflo.stream(iter(spelled(s))).match_pattern(pattern) for s in ("abacb", "cabab"))
    assert [taken(pair) for pair in zip(*streams, strict=True)] == [
        [(0, 1), (1, 2)],
        [(2, 4), (3, 4)],
    ]
