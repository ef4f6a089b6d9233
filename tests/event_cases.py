"""Graphs made from the events of the operator table, and the ticks that they should give."""

from typing import NamedTuple

from hypothesis import strategies as st

from tests import brute_force_events as history
from tests.operator_table import AGGREGATES, BY_NAME, CLOSING_WINDOWS, DETECTORS, STATISTICS
from tests.operator_table.rows import Aggregate, Event, ms


class EventCase(NamedTuple):
    """Events in one graph, as one shape to compile.

    Each window has an output for each aggregate, named for both.
    """

    name: str
    detectors: tuple[Event, ...] = ()
    windows: tuple[Event, ...] = ()
    aggregates: tuple[Aggregate, ...] = ()

    def __str__(self):
        return self.name

    @property
    def events(self):
        return self.detectors + self.windows

    def parameters(self):
        """A strategy for the parameters of each event and aggregate, by name."""
        if len(self.events) > 1:
            # Which nodes are equal is part of the shape, so only the scale is drawn.
            return st.integers(6, 14).map(self.with_window)
        own = {one.name: st.fixed_dictionaries(one.parameters) for one in self.aggregates}
        if len(own) > 1:
            own = {one.name: st.just(one.example) for one in self.aggregates}
        return st.fixed_dictionaries({self.events[0].name: self.events[0].parameters, **own})

    def with_window(self, length):
        """Default parameters whose durations are about that many milliseconds."""
        chosen = {event.name: event.example(length) for event in self.events}
        return chosen | {one.name: one.example for one in self.aggregates}

    def build(self, parameters):
        def build(t):
            t.timestamp("ts", unit="ms")
            outputs = {one.name: one.build(t, **parameters[one.name]) for one in self.detectors}
            for event in self.windows:
                window = event.build(t, **parameters[event.name])
                for one in self.aggregates:
                    outputs[f"{event.name}.{one.name}"] = one.read(
                        t, window, **parameters[one.name]
                    )
            return outputs

        return build

    def ticks(self, parameters, records, end):
        """The ticks of each output for the records of one key, by definition."""
        ticks = {
            one.name: one.define(records, end, **parameters[one.name]) for one in self.detectors
        }
        for event in self.windows:
            spans = event.define(records, end, **parameters[event.name])
            for one in self.aggregates:
                ticks[f"{event.name}.{one.name}"] = [
                    span._replace(value=one.define(span.value, **parameters[one.name]))
                    for span in spans
                ]
        return ticks


def among(rows, *names):
    return tuple(row for row in rows if row.name in names)


SLIDING_MEAN = Event(
    "sliding_mean",
    BY_NAME["mean"].build,
    st.nothing(),
    history.on_every_record(BY_NAME["mean"].define),
    lambda n: {"window": ms(n)},
)
MIXED = EventCase(
    "mixed",
    (SLIDING_MEAN, *among(DETECTORS, "hysteresis", "pulse_width", "silence", "held")),
    among(CLOSING_WINDOWS, "capped_session", "tumbling", "hopping"),
    among(AGGREGATES, "sum", "median"),
)
BASIC = among(AGGREGATES, "window", "first", "last", *(row.name for row in STATISTICS))
EVENT_CASES = [
    *(EventCase(one.name, (one,)) for one in DETECTORS),
    *(EventCase(one.name, (), (one,), BASIC) for one in CLOSING_WINDOWS),
    *(
        EventCase(f"{one.name}-shapes", (), (one,), tuple(a for a in AGGREGATES if a not in BASIC))
        for one in among(CLOSING_WINDOWS, "capped_session", "skipping_empty", "hopping_empty_where")
    ),
    MIXED,
]
# An aggregate must not lean on state that only another one asks for. The windows take turns.
LONE_AGGREGATES = [
    EventCase(f"{window.name}.{one.name}", (), (window,), (one,))
    for one, window in zip(AGGREGATES, CLOSING_WINDOWS * len(AGGREGATES), strict=False)
]
