"""Random features made from the operator table, and what a migration owes each of them."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

from tests.brute_force import milliseconds
from tests.operator_table import BY_NAME, CLOSING_WINDOWS, DETECTORS, WINDOWED
from tests.operator_table.rows import ms
from tests.tflo.migration.jobs import PADDING, padded
from tflo_cep import Pattern, prior

OVERS = [("shop",), ()]
SLIDING = {row.name for row in WINDOWED if not row.name.startswith("ema")}
PAIRED = {"cov", "corr"}
LENGTHS = [3, 4, 8, 15]
EVENTS = {row.name: row for row in DETECTORS + CLOSING_WINDOWS}


def _rise(t, within):
    x = t.prop("x")
    return Pattern("rise").when(x > 6).then(x > prior(x)).within(within).matched()


BUILDS = {name: row.build for name, row in (BY_NAME | EVENTS).items()} | {"pattern": _rise}
INPUTS = {
    "x": lambda t: t.prop("x"),
    "y": lambda t: t.prop("y"),
    "bid": lambda t: t.source("quotes").prop("bid"),
    "spread": lambda t: t.prop("x") - t.source("quotes").prop("bid"),
    "share": lambda t: t.prop("x") - t.table("limits").prop("limit"),
}


@dataclass(frozen=True)
class Feature:
    """A row of the operator table, applied to one of `INPUTS` or to another feature."""

    operator: str
    input: "str | Feature"
    over: tuple[str, ...] | None
    parameters: tuple[tuple[str, object], ...]

    def get(self, name, default=None):
        return dict(self.parameters).get(name, default)

    def expression(self, t):
        x = INPUTS[self.input](t) if isinstance(self.input, str) else self.input.expression(t)
        fields = SimpleNamespace(prop=lambda name: x if name == "x" else t.prop(name))
        result = BUILDS[self.operator](fields, **dict(self.parameters))
        return result if self.over is None else result.over(*self.over)

    @property
    def chain(self):
        """This feature, and those beneath it."""
        return [self] + ([] if isinstance(self.input, str) else self.input.chain)

    @property
    def is_timed(self):
        return self.operator in SLIDING and not isinstance(self.get("window"), int)

    @property
    def samples(self):
        """What two sliding windows must share for one to be rebuilt from the other."""
        return self.input, self.over, self.get("where"), self.is_timed, self.operator in PAIRED

    @property
    def reach(self):
        """How far back a sliding window goes. An edge that is included counts a half more."""
        if not self.is_timed:
            return self.get("window") + (self.get("closed") == "left")
        spans = (self.get(name, ms(0)) for name in ("window", "delay", "resolution"))
        return sum(map(milliseconds, spans)) + 0.5 * (self.get("closed", "right") != "right")


def word(feature, old):
    """The word that the manual's table gives a feature, if the snapshot has the features `old`."""
    known = [link for each in old for link in each.chain]
    if feature in known:
        return "kept"
    donors = (each for each in known if each.operator in SLIDING and not each.get("resolution"))
    # A count window that is closed left holds one more sample than its next result needs.
    if feature.operator in SLIDING and any(
        donor.samples == feature.samples
        and donor.reach >= (feature.reach if feature.is_timed else feature.get("window"))
        for donor in donors
    ):
        return "rebuilt"
    return "fresh"


def wait(feature, old):
    """How long after the snapshot a feature is right again, or None if no time can be named."""
    if isinstance(feature, str) or word(feature, old) != "fresh":
        return 0
    before = wait(feature.input, old)
    return before + feature.reach if feature.is_timed and before is not None else None


def graph_of(features, **options):
    """A graph with an output for each feature. All such graphs read the same fields."""

    def outputs(t, x):
        read = {name: make(t) for name, make in INPUTS.items()} | {"c": t.prop("c")}
        read |= {f"bid {over}": read["bid"].over(*over) for over in OVERS}
        padding = {f"{PADDING} {name}": expression for name, expression in read.items()}
        return padding | {repr(feature): feature.expression(t) for feature in features}

    return padded(outputs, OVERS, events=True, **options)


# Each window's code depends on its form and on all of its statistics, so these are few.
MEAN, MOMENTS = ("mean",), ("mean", "sum", "count", "std", "zscore", "max")
ORDER = ("mean", "min", "median", "rank", "n_unique", "first")
WINDOWS = [
    *((statistics, "duration") for statistics in (MEAN, MOMENTS, ORDER, ("cov",))),
    *((statistics, "count") for statistics in (MEAN, MOMENTS)),
    *((MEAN, form) for form in ("both", "left", "delay", "where", "side", "count-left")),
    *((statistics, "resolution") for statistics in (MEAN, ("mean", "max"))),
]
STEPS = ["cumsum", "prev", "time_since", "ema"]
TICKING = ["hysteresis", "silence", "session", "tumbling", "pattern"]


def _window(draw, form):
    length = draw.choice(LENGTHS)
    return {
        "count": {"window": length},
        "count-left": {"window": length, "closed": "left"},
        "both": {"window": ms(length), "closed": "both"},
        "left": {"window": ms(length), "closed": "left"},
        "delay": {"window": ms(length), "delay": ms(draw.choice([1, 4]))},
        "where": {"window": ms(length), "where": True},
        "resolution": {"window": ms(length), "resolution": ms(draw.choice([2, 5]))},
    }.get(form, {"window": ms(length)})


def _input(draw, over, nests):
    if nests and draw.random() < 0.3:
        own = draw.choice([over, over, ("shop",)])
        return Feature("mean", "x", own, tuple(_window(draw, "duration").items()))
    return draw.choice(["x", "x", "x", "x", "y", "spread", "share" if over is None else "x"])


def _group(draw):
    """The statistics of one window, or one other feature."""
    over, kind = draw.choice([None, None, None, *OVERS]), draw.random()
    if kind < 0.7:
        statistics, form = draw.choice(WINDOWS)
        # Ranks and z-scores of a rebuilt input could turn on its rounding.
        source = "bid" if form == "side" else _input(draw, over, nests=statistics == MEAN)
        parameters = tuple(_window(draw, form).items())
        return [Feature(name, source, over, parameters) for name in statistics]
    if kind < 0.85:
        name = draw.choice(STEPS)
        parameters = _window(draw, "duration") if name in ("ema", "ema_sum") else {}
        parameters = tuple((parameters | BY_NAME[name].example).items())
        return [Feature(name, _input(draw, over, nests=True), over, parameters)]
    name, length = draw.choice(TICKING), draw.choice(LENGTHS)
    parameters = {"within": ms(length)} if name == "pattern" else EVENTS[name].example(length)
    return [Feature(name, draw.choice("xy"), None, tuple(parameters.items()))]


def _features(groups):
    """The features of some groups, of which only the first is taken for each window."""
    distinct = {}
    for group in groups:
        is_window = group[0].operator in SLIDING - PAIRED
        distinct.setdefault(replace(group[0], operator="") if is_window else group[0], group)
    return [feature for group in distinct.values() for feature in group]


def versions(draw, count, size=24):
    """The features of that many versions of a graph. Each has about half of the one before."""
    groups, made = [], []
    for _ in range(count):
        groups = draw.sample(groups, len(groups) // 2)
        groups += [_group(draw) for _ in range(size - len(groups))]
        draw.shuffle(groups)
        made.append(_features(groups))
    return made
