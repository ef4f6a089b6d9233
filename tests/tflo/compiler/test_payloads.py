"""A timer's callback gets back the payload that was scheduled."""

import enum
import inspect

import pytest

import tflo

BIG = 2**60 + 1
UNANNOTATED = inspect.Parameter.empty


class Level(enum.Enum):
    LOW = -3
    HIGH = 2**40


class Rank(enum.IntEnum):
    FIRST = 1
    SECOND = 2


class Word(enum.Enum):
    YES = "yes"


class Bits(enum.IntFlag):
    A = 1
    B = 2


class Marks(enum.Flag):
    A = 1
    B = 2


class Mixed(int, enum.Enum):
    ONE = 1


def compiled(first, second, annotation, *, compares=False):
    """A graph that schedules `first` for a positive x, and `second` for any other."""

    @tflo.operator(version="1")
    def delay(ts, timers, x: float) -> None:
        if x > 0:
            timers.schedule(ts + 10**9, first)
        else:
            timers.schedule_on_reach(ts + 10**9, second)

    def gives(payload):
        return payload

    def is_first(payload):
        return payload == first

    callback = is_first if compares else gives
    if annotation is not UNANNOTATED:
        callback.__annotations__ = {"payload": annotation}
    delay.on_timer(callback)

    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").pipe(delay)

    return tflo.compile(build), tflo.compile(build)


def fired(before, after):
    before.push({"ts": 0, "x": 1})
    before.push({"ts": 0, "x": -1})
    after.restore(before.snapshot())
    return [row.value for row in after.push({"ts": 5, "x": None})][::-1]


@pytest.mark.parametrize(
    ("first", "second", "annotation"),
    [
        (Level.LOW, Level.HIGH, Level),
        (Level.HIGH, Level.LOW, UNANNOTATED),
        (Rank.SECOND, Rank.FIRST, UNANNOTATED),
        (True, False, bool),
        (False, True, UNANNOTATED),
        (0.1, -2.5, UNANNOTATED),
    ],
)
def test_a_payload_comes_back_across_a_snapshot(first, second, annotation):
    values = fired(*compiled(first, second, annotation))
    assert values == [first, second]
    assert {type(value) for value in values} == {type(first)}


def test_an_int_flag_comes_back_as_its_number():
    assert fired(*compiled(Bits.A | Bits.B, Bits.B, Bits)) == [3, 2]


@pytest.mark.parametrize("payload", [tflo.Absent.Missing, Mixed.ONE])
def test_a_payload_that_numba_cannot_read_is_a_type_error(payload):
    with pytest.raises(TypeError, match="delay cannot be compiled"):
        compiled(payload, payload, UNANNOTATED)


def test_an_int_keeps_every_digit_or_is_refused():
    assert fired(*compiled(BIG, BIG - 1, int, compares=True)) == [True, False]
    graph, _ = compiled(BIG, 7, UNANNOTATED)
    graph.push({"ts": 0, "x": -1})
    with pytest.raises(ValueError, match="payload: int"):
        graph.push({"ts": 0, "x": 1})


@pytest.mark.parametrize(
    ("first", "second", "annotation"),
    [
        ("a", "b", UNANNOTATED),
        ((1, 2), (3, 4), UNANNOTATED),
        (None, None, float),
        (Word.YES, Word.YES, UNANNOTATED),
        (Level.LOW, Rank.FIRST, UNANNOTATED),
        (Level.LOW, Level.LOW, float),
        (1.5, 2.5, int),
        (1, 2, Level),
        (1.0, 2.0, str),
        (Marks.A | Marks.B, Marks.A, Marks),
        (Marks.A | Marks.B, Marks.A, UNANNOTATED),
        (1.0, 2.0, tflo.Absent),
    ],
)
def test_any_other_payload_is_refused_clearly(first, second, annotation):
    with pytest.raises(TypeError, match="A payload is a float, an int, a bool or a member"):
        compiled(first, second, annotation)
