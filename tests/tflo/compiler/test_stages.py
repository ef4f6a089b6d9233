"""A large graph is many small stages, and gives what each of its outputs gives alone."""

import pytest

import tflo
from tests.table_cases import seeded_stream
from tflo.compiler import routines

RECORDS = seeded_stream(400)
STATISTICS = ("sum", "mean", "min", "max", "std")


def features(count):
    def build(t):
        t.timestamp("ts", unit="ms")
        x = t.prop("x")
        return {
            f"{name}{n}": getattr(x, name)(f"{n + 2}ms")
            for n in range(count // len(STATISTICS))
            for name in STATISTICS
        }

    return build


def alarms(t):
    t.timestamp("ts", unit="ms")
    x, made = t.prop("x"), {}
    for n in range(12):
        made[f"cross{n}"] = (x - x.mean(n + 2)).cross(0)
        made[f"quiet{n}"] = x.silence(f"{n + 3}ms")
        made[f"total{n}"] = x.tumbling(f"{n + 5}ms").sum() + x.max(n + 1)
    return made


def rows_of(build, **options):
    graph = tflo.compile(build, key="k", **options)
    return [row for record in RECORDS for row in graph.push(record)] + graph.flush()


def column(rows, name):
    """By key, since timers of one time fire in the order in which any output set them."""
    ticks = [(r.key, r.ts, repr(r.value[name])) for r in rows if r.value[name] is not None]
    return sorted(ticks, key=lambda tick: tick[0])


@pytest.mark.parametrize("options", [{}, {"ttl": "30ms"}], ids=str)
@pytest.mark.parametrize(
    ("build", "names"),
    [(features(100), ["sum0", "std7", "max19"]), (alarms, ["cross0", "quiet5", "total11"])],
    ids=["features", "alarms"],
)
def test_an_output_is_the_same_as_alone(build, names, options):
    together = rows_of(build, **options)
    for name in names:
        alone = column(rows_of(lambda t, name=name: {name: build(t)[name]}, **options), name)
        assert len(alone) > 10
        assert column(together, name) == alone


def test_more_features_of_the_same_shapes_compile_nothing():
    few = rows_of(features(100))
    before = len(routines._routines)
    many = rows_of(features(1000))
    assert len(routines._routines) == before
    assert column(many, "std19") == column(few, "std19")


def test_a_new_feature_compiles_only_its_own_stages():
    def edited(t):
        x = t.prop("x")
        return features(100)(t) | {"alone": x.std("1h"), "new": x.kurtosis("7s")}

    tflo.compile(features(100), key="k")
    before = len(routines._routines)
    tflo.compile(edited, key="k")
    assert len(routines._routines) - before <= 3  # two windows, and the new statistic


def test_graphs_that_differ_a_little_do_not_share_a_program():
    def last(build, **options):
        graph = tflo.compile(build, **options)
        graph.push({"k": 1, "x": 5.0, "y": 3.0, "s": "a"})
        return repr(graph.push({"k": 2, "x": 1.0, "y": 4.0, "s": "a"})[0].value)

    for _ in range(2):
        assert [last(lambda t, c=c: t.prop("x") * c) for c in (0.0, -0.0)] == ["0.0", "-0.0"]
        assert [last(lambda t, f=f: t.prop(f).cumsum()) for f in "xy"] == ["6.0", "7.0"]
        assert last(lambda t: t.prop("x").cumsum(), key="k") == "1.0"
        assert [last(lambda t, s=s: t.field("s") == s) for s in "ab"] == ["True", "False"]
        assert last(lambda t: (x := t.prop("x"), -x, x)) == "(1.0, -1.0, 1.0)"
        assert last(lambda t: (x := t.prop("x"), -x, -x)) == "(1.0, -1.0, -1.0)"
