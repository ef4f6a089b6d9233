"""Patterns as lines and diagrams, and funnels as tables."""

import functools
import itertools
import operator
from xml.etree import ElementTree

import pytest

import tflo
from tflo.runner.job import Job
from tflo_cep import Pattern, prior, recognize, rows
from tflo_cep.display import diagram, line
from tflo_cep.funnels import funnel_html, funnel_text

t = tflo.Builder()
x, y, action = t.prop("x"), t.prop("y"), t.field("action")
SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = "<b>\"&'</b>\x00\n"


def shown(condition):
    return line(Pattern("p").when(condition)).removeprefix("p: when ")


def texts(markup):
    return [element.text for element in ElementTree.fromstring(markup).iter(f"{SVG}text")]


@tflo.operator
def add(a: float, b: float) -> float:
    return a + 2 * b


@pytest.mark.parametrize(
    "source",
    [
        "True",
        "action == 'add'",
        "action != 'add'",
        "action.is_in(['a', 'b'])",
        "~action.is_in([1])",
        "x > prior(x)",
        "x - prior(x, 'low').fill(0) >= 2.5",
        "(x > 1) & (y < 2) | ~(x <= y)",
        "((x > 1) | (y < 2)) & action",
        "(x > 1) == True",
        "x - (y - 1) > x - y - 1",
        "(x + y) * 2 / (x * y) > -x ** 2",
        "(-x) ** y ** 2 > (x ** y) ** 2",
        "(-2) ** x > (x - y).abs()",
        "action.fill('none') == 'none'",
        "x.is_absent()",
        "x > x.mean('5m', closed='left', where=y > 0)",
        "x.zscore(20) > x.std('1h', closed='both')",
        "x.median(5) < x.quantile('1d', 0.9)",
        "x.ema(5) > x.ema('1m')",
        "x.cross_above(y)",
        "x.cross(0) == Cross.Rising",
        "x.hysteresis(4, 1)",
        "(x > 4).held('15s')",
        "x.glitch(1, '2s').get('peak') > 3",
        "x.session_tumbling('30s')",
        "x.tumbling('1m', every='10s').max() > y.at(x.silence('1h'))",
        "add(x, 1) > 0",
    ],
)
def test_an_expression_shows_as_it_was_written(source):
    assert shown(eval(source, globals() | {"Cross": tflo.Cross, "prior": prior})) == source


def test_fields_that_are_not_plain_names():
    assert shown(t.prop("unit price") > 1) == "prop('unit price') > 1"
    assert shown(t.prop(lambda e: e.bid + e.ask) > 1) == "prop(e.bid + e.ask) > 1"


def test_a_pattern_as_a_condition_shows_by_its_name():
    inner = Pattern("inner").when(x > 1)
    assert shown(inner) == "pattern 'inner'"
    assert "inner" in shown(inner.matched() & (y > 0))


@pytest.mark.parametrize("grow", [lambda e: e + e, lambda e: e + 1], ids=["shared", "deep"])
def test_a_vast_expression_is_cut_short(grow):
    assert len(shown(functools.reduce(lambda e, _: grow(e), range(200), x) > 0)) <= 240


def is_large(e):
    """A docstring does not count."""
    return e.x > 100


def has_two_statements(e):
    size = e.x
    return size > 100


def is_wordy(e):
    return e.the_first_of_two_long_names > 100 and e.the_second_of_those_two_long_names > 100


class Threshold:
    def __call__(self, e):
        return e.x > 1


def test_a_closure_shows_as_its_source_if_short_or_else_its_name():
    one, other = (lambda e: e.action == "add"), (lambda e, m: e.x > m.last().x)
    assert shown(one) == "e.action == 'add'"
    assert shown(other) == "e.x > m.last().x"
    assert shown(is_large) == "e.x > 100"
    assert shown(has_two_statements) == "has_two_statements"
    assert shown(is_wordy) == "is_wordy"
    assert shown(functools.partial(operator.contains, [1])) == "contains"
    assert shown(Threshold()) == "Threshold"
    assert shown(eval("lambda e: e.x")) == "<lambda>"


EVERYTHING = (
    Pattern("all")
    .when(x > 1, name="rise")
    .times(2, None)
    .then_any(y > 1, within="2s")
    .times(0, 3)
    .next(True, name="run")
    .times(2)
    .consecutive()
    .not_then(action == "stop", within="1m")
    .within("1h")
    .after_match("skip_past_last")
)


def test_the_line_has_all_that_decides_a_match():
    assert line(EVERYTHING) == (
        "all: when x > 1 as rise [2 or more times] -> then_any y > 1 [1 to 3 times, optional, "
        "within 2s] -> next True as run [2 times, consecutive] -> not_then action == 'stop' "
        "[for 1m]; within 1h; skip_past_last"
    )
    assert str(EVERYTHING) == line(EVERYTHING)


def test_so_has_the_diagram():
    text = "\n".join(texts(diagram(EVERYTHING)))
    for part in (
        *("when", "rise", "x > 1", "2 or more times", "then_any", "within 2s", "(optional)"),
        *("consecutive", "not_then", "(forbidden)", "for 1m", "within 1h, skip_past_last"),
    ):
        assert part in text


def test_an_unfinished_pattern_shows_too():
    assert line(Pattern("p")) == "p: no steps"
    assert texts(diagram(Pattern("p"))) == ["p"]
    assert "not_then" in texts(diagram(Pattern("p").when(True).not_then(True)))


def test_users_text_stays_text_and_the_diagram_refers_to_nothing():
    pattern = Pattern(AWKWARD).when(action == AWKWARD, name=AWKWARD)
    assert line(pattern).isprintable()
    elements = list(ElementTree.fromstring(diagram(pattern)).iter())
    assert {e.tag.removeprefix(SVG) for e in elements} == {"svg", "title", "rect", "path", "text"}
    assert not any(name in ("id", "href", "style") for e in elements for name in e.attrib)
    assert texts(diagram(pattern)).count("<b>\"&'</b>\\x00\\n") == 2


def test_long_text_stays_inside_the_diagram():
    pattern = Pattern("n" * 500).when(action.is_in(map(str, range(99))), name="s" * 500).times(2)
    root = ElementTree.fromstring(diagram(pattern))
    ends = [float(e.get("x")) + 7.2 * len(e.text) for e in root.iter(f"{SVG}text")]
    assert max(ends) < float(root.get("width")) < 700


BRANCHING = recognize(
    "a (b+? | c{2,5})* permute(d, e?) f{3}",
    {"a": x > 1, "d": rows("d").sum(x) < 9},
    {"low": rows("b").min(x)},
    within="1h",
    after_match=("first", "d"),
)


def test_a_row_pattern_shows_its_structure_definitions_and_measures():
    assert line(BRANCHING) == (
        "pattern: a (b+? | c{2,5})* permute(d, e?) f{3}; a as x > 1; d as rows('d').sum(x) < 9; "
        "within 1h; skip to first d; measures low = rows('b').min(x)"
    )
    assert texts(BRANCHING._repr_svg_())[2:] == [
        *("a", "x > 1", "either", "b", "any record", "1 or more", "reluctant +?"),
        *("or", "c", "any record", "2 to 5", "greedy {2,5}", "0 or more", "greedy *"),
        *("permute: each once, in any order", "d", "rows('d').sum(x) < 9"),
        *("e", "any record", "optional", "greedy ?", "f", "any record", "3 times"),
        *("match", "within 1h, skip to first d", "low = rows('b').min(x)"),
    ]


@pytest.mark.parametrize(
    "text", ["a (b+? | (c | d e)+)* permute(f{2,}, permute(g, h | i), j?)+", "(((a | b)+ c)* d)+"]
)
def test_nothing_in_a_row_patterns_diagram_overlaps_or_is_outside(text):
    root = ElementTree.fromstring(diagram(recognize(text, {"a": action == AWKWARD}, name=AWKWARD)))
    places = [(float(e.get("x")), float(e.get("y")), e.text) for e in root.iter(f"{SVG}text")]
    spans = [(left, left + 7.2 * len(words), base) for left, base, words in places]
    assert all(left > 0 and right < float(root.get("width")) for left, right, _ in spans)
    for a, b in itertools.combinations(spans, 2):
        assert abs(a[2] - b[2]) >= 12 or a[1] <= b[0] or b[1] <= a[0]


@pytest.mark.parametrize(("joiner", "left_out"), [(" ", "1,970"), ("|", "1,994")])
def test_a_large_row_pattern_is_cut_with_a_note(joiner, left_out):
    pattern = recognize(joiner.join("ab" * 1000))
    assert f"The diagram leaves out {left_out} of the variables." in texts(diagram(pattern))
    assert len(diagram(pattern)) < 30_000
    assert len(line(pattern)) < 500


def test_steps_show_their_measures_and_timeouts():
    pattern = Pattern("p").when(x > 1).within("1s").measures(**{AWKWARD: rows().count()})
    measure = "<b>\"&'</b>\\x00\\n = rows().count()"
    assert line(pattern.timeouts()) == f"timeouts of p: when x > 1; within 1s; measures {measure}"
    assert {"match", measure} <= set(texts(diagram(pattern)))
    assert {"timeouts of p", "timeouts", measure} <= set(texts(diagram(pattern.timeouts())))


def test_a_graph_draws_what_definitions_and_measures_read():
    def build(t):
        x, y = t.prop("x"), t.prop("y")
        return {"v": recognize("a+", {"a": x > x.prev()}, {"low": rows().min(y.mean(3))})}

    assert {"v", "x.prev()", "y.mean(3)"} <= set(texts(tflo.compile(build)._repr_svg_()))


def funnel_of(actions, name="buy"):
    pattern = (
        Pattern("purchase")
        .timestamp("ts", unit="s")
        .when(lambda e: e.action == "a", name="add")
        .then(lambda e: e.action == "b", name=name)
        .within("2s")
    )
    return pattern.funnel([{"ts": ts, "action": letter} for ts, letter in enumerate(actions)])


def test_a_funnel_as_text():
    assert funnel_text(funnel_of("abaxx" * 1000 + "a")).splitlines() == [
        "Attempts at purchase",
        "step     reached  timed out  negated  interrupted  skipped  open",
        "add        2,001      1,000        0            0        0     1",
        "buy        1,000          0        0            0        0     0",
        "matched    1,000",
    ]


@pytest.mark.parametrize(
    ("actions", "share", "count"), [("abaxx", "50.0%", "1"), ("", "0.0%", "0")]
)
def test_a_funnel_as_html(actions, share, count):
    table = ElementTree.fromstring(funnel_html(funnel_of(actions, name="<i>&")))
    rows = [[cell.text for cell in row if cell.text] for row in table.iter("tr")]
    assert rows[2:] == [["<i>&", share, count, *"00000"], ["matched", share, count]]


def test_explain_shows_a_pattern_as_it_was_written():
    def build(t):
        kind = t.field("kind")
        return Pattern("sale").when(kind == "add").then(kind == "buy", name="buy")

    expected = "  #1 = pattern sale: when kind == 'add' -> then kind == 'buy' as buy"
    assert expected in Job(build, {}).explain()
