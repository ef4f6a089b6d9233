"""Graphs draw themselves: every node and edge, with nothing on top of anything else."""

import itertools
import random
from datetime import timedelta
from xml.etree import ElementTree

import pytest

import tflo
from tests.graphs import record, watch
from tflo.reactor import ComputationGraphBuilder, node, reactor, registry
from tflo.viz.diagrams import MOST_BOXES, Box, diagram
from tflo_cep import Pattern
from tflo_ops import finance

HOSTILE = '<script>&"\x00\n'
SHOWN = '<script>&"\\x00\\n'
x, y = tflo.Builder().prop("x"), tflo.Builder().prop("y")


def parts(svg, tag):
    return ElementTree.fromstring(svg).findall(f"{{*}}{tag}")


def texts(svg):
    return [text.text for text in parts(svg, "text")]


def arrows(svg):
    return sum("transform" in path.attrib for path in parts(svg, "path"))


def test_a_graph_shows_its_key_time_outputs_and_counts():
    graph = tflo.compile(watch, key="k")
    graph.push(record())
    assert repr(graph).splitlines() == [
        "Graph by k, over ts in ms (records=1, late=0, keys=1, timers=2)",
        "  y = x.sum('10ms')",
        "  quiet = x.silence('10ms')",
        "  bar = x.tumbling('10ms').sum()",
    ]
    assert set(texts(graph._repr_svg_())) == {
        *("Graph by k, over ts in ms", "x", "number", "y", "x.sum('10ms')", "quiet"),
        *("x.silence('10ms')", "#1", "x.tumbling('10ms')", "bar", "#1.sum()"),
    }
    assert arrows(graph._repr_svg_()) == 4


def test_an_expression_draws_equal_parts_once():
    svg = ((x - x.mean(5)) / x.mean(5).corr(y, 9))._repr_svg_()
    assert {"x.mean(5)", "#1.corr(y, 9)", "(x - #1) / #2"} <= set(texts(svg))
    assert (len(parts(svg, "rect")) - 1, arrows(svg)) == (5, 6)


@pytest.mark.parametrize(
    "code",
    [
        "x.corr(y, 5)",
        "x.slope('1m')",
        "x.tumbling('1m').cov(y)",
        "x.mean(5, closed='left', warmup='1m', where=y > 0)",
        "x.ema(5, warmup='1m')",
        "x.ema_sum(7).ema_var('1m').ema_corr(y, 4)",
        "x.is_repeat(3)",
        "x.filter(y > 1).forward_fill().round(-2).changes()",
        "x.delta(3).sma(window=4).scale((0, y), (0, 1))",
        "x.deviation_band(5, k=1.5).upper",
        "macd(x, 2, slowperiod=5).macdhist - rsi(real=y).map(abs)",
    ],
)
def test_an_expression_reads_as_it_was_written(code):
    expression = eval(code, globals() | vars(finance))
    assert repr(expression).startswith(f"<Expr {code}: ")
    assert code in repr(Pattern("p").when(expression > 0))
    assert texts(expression._repr_svg_())[0] == code


def test_recording_a_call_leaves_its_arguments_as_they_were_written():
    mean = x.mean(5)
    finance.kama(mean, 1), mean.pipe(lambda same: same)
    assert repr(mean) == "<Expr x.mean(5): number>"
    assert "is_in([1, 2])" in repr(tflo.Builder().field("k").is_in(iter([2, 1])))
    assert "offset='-1s'" in repr(x.tumbling("1m", offset=timedelta(seconds=-1)))


def test_indicators_and_windows_draw_all_their_fields():
    assert {"x", "y"} <= set(texts(finance.obv(x, y)._repr_svg_()))
    assert "x.session_tumbling('1m')" in texts(x.session_tumbling("1m")._repr_svg_())


def test_a_computation_graph_shows_its_sources_and_routes():
    with registry.isolated():

        @reactor(name="prices", accumulators=["decide"])
        class Prices: ...

        routes = {"Trade": ["send", "audit"], HOSTILE: "audit"}
        graph = {"decide": {"inputs": ["decide"], "routes": routes}}
        with ComputationGraphBuilder("maker", reactor=Prices, graph=graph) as builder:
            assert builder._repr_svg_() is None
            node(lambda price: price, name="decide")
            node(lambda order: order, name="send", blocking=True)
            node(lambda order: order, name="audit")
    svg = builder._repr_svg_()
    assert {"accumulator", "send", "blocking", "Trade", f"Trade, {SHOWN}"} <= set(texts(svg))
    assert (texts(svg).count("decide"), arrows(svg)) == (2, 3)


def test_users_text_stays_text():
    svg = diagram(HOSTILE, {0: Box(HOSTILE), 1: Box("b", HOSTILE[:-1], {0: HOSTILE[:-1]})})
    assert (texts(svg).count(SHOWN), texts(svg).count(SHOWN[:-2])) == (2, 2)
    assert "<script" not in svg + (tflo.Builder().field(HOSTILE) == HOSTILE)._repr_svg_()


@pytest.mark.parametrize("seed", range(20))
def test_boxes_are_apart_and_on_the_paper(seed):
    rng, boxes = random.Random(seed), {}
    for n in range(rng.randint(1, 25)):
        inputs = {
            s: rng.choice(["", "tag"]) for s in rng.sample(range(n), min(n, rng.randint(0, 3)))
        }
        boxes[n] = Box(str(n), "word " * rng.randint(0, 12), inputs)
    svg = diagram("title", boxes)
    (_, _, wide, high), *rects = (
        [float(rect.get(name)) for name in ("x", "y", "width", "height")]
        for rect in parts(svg, "rect")
    )
    assert (len(rects), arrows(svg)) == (len(boxes), sum(len(b.inputs) for b in boxes.values()))
    assert all(0 < left < wide - w and 0 < top < high - h for left, top, w, h in rects)
    for a, b in itertools.combinations(rects, 2):
        assert any(a[n] + a[n + 2] < b[n] or b[n] + b[n + 2] < a[n] for n in (0, 1))


def test_a_vast_graph_says_what_it_leaves_out():
    chain = x
    for _ in range(900):
        chain = chain.abs()
    assert f"The last {901 - MOST_BOXES} of 901 nodes are left out." in texts(chain._repr_svg_())
