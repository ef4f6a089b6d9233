"""When each node of a graph steps and ticks."""

import enum
from collections.abc import Sequence

from tflo.plan.node import Node
from tflo.plan.sources import stepping

Sources = tuple[Node | None, ...]
"""The nodes whose ticks set something off. None stands for every record."""
_RECORDS: Sources = (None,)


class Clock(enum.IntEnum):
    """What makes a graph's timers fire, its keys expire and its buffered records run."""

    NONE = 0
    """The graph has none of those."""
    WITHIN_STEP = 1
    """It has timers, but they only give more rows for the record in hand, as a pattern's can."""
    PER_KEY = 2
    """Each key has a watermark of its own, under clock="key"."""
    SHARED = 3
    """All keys share the stream's watermark."""


class Pass(enum.Enum):
    """The generated functions."""

    RECORD = "loop"
    TIMER = "fire"
    RESTORE = "revive"
    FORMULA = "formula"


def hears(node: Node, source: Node) -> bool:
    """Whether the ticks of an input set a node off. If not, the node reads it as a value."""
    if node.op.hides_ticks or node.origins is source.origins:
        return not node.op.hides_ticks
    return not stepping(node.origins).isdisjoint(stepping(source.origins))


def is_event(node: Node) -> bool:
    """Whether a node ticks only now and then."""
    seen, stack = {node}, [node]
    while stack:
        node = stack.pop()
        if node.op.makes_events:
            return True
        heard = {source for source in node.inputs if hears(node, source)}
        stack += heard - seen
        seen |= heard
    return False


class Triggers:
    """Worked out for nodes that are in order, inputs first."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.steps_on: dict[Node, Sources] = {}
        self.ticks_on: dict[Node, Sources] = {}
        self.upstream: dict[Node, dict[Node, None]] = {}
        """The events that can set a node off, directly or not."""
        self.timer_owners: dict[Node, set[Node]] = {}
        """The nearest of those events that have timers."""
        self.refreshed_on: dict[Node, Sources] = {}
        """For a value made of side events, the ticks on which a timer's pass works it out again."""
        self._active: dict[Pass, set[Node | None]] = {
            Pass.RECORD: {None},
            Pass.TIMER: set(),
            Pass.FORMULA: {None},
        }
        self.held: set[Node] = set()
        """The nodes that are read at times when they do not tick, as last computed."""
        for node in nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        events = [source for source in node.inputs if self.is_event(source) and hears(node, source)]
        steps = tuple(dict.fromkeys(s for event in events for s in self.ticks_on[event]))
        if not steps or node.op.watches_records:
            steps = _RECORDS + steps
        self.steps_on[node] = steps
        self.ticks_on[node] = (node,) if node.op.makes_events else steps
        above = (n for source in steps if source for n in (*self.upstream[source], source))
        self.upstream[node] = dict.fromkeys(above)
        nearest = ({s} if s.op.timers else self.timer_owners[s] for s in steps if s)
        self.timer_owners[node] = set().union(*nearest)
        for kind, active in self._active.items():
            by_timer = kind is Pass.TIMER and node.op.timers is not None
            if by_timer or (node.op.ticks_on_step and self.possible(steps, kind)):
                active.add(node)
        self.held.update(event for event in events if set(self.ticks_on[event]) != set(steps))
        if self.possible(steps + self._refresh(node), Pass.TIMER) and not node.op.hides_ticks:
            self.held.update(source for source in node.inputs if source not in events)

    def _refresh(self, node: Node) -> Sources:
        ticks: Sources = ()
        if node.op.hides_ticks:
            ticks = self.ticks_on[node.inputs[0]]
        elif not node.is_main and node.op.is_pointwise and not self.is_event(node):
            ticks = tuple(s for source in node.inputs for s in self.refreshed_on[source])
        self.refreshed_on[node] = tuple(filter(None, dict.fromkeys(ticks)))
        return self.refreshed_on[node]

    def is_event(self, node: Node) -> bool:
        """Whether a node ticks only now and then."""
        return self.ticks_on[node] != _RECORDS

    def ticking_both_ways(self) -> list[Node]:
        """The nodes that both their own timer and their step could tick in one timer's pass."""
        timed = (
            n for n in self.steps_on if n.op.timers and n.op.makes_events and n.op.ticks_on_step
        )
        return [node for node in timed if self.possible(self.steps_on[node], Pass.TIMER)]

    def possible(self, sources: Sources, kind: Pass) -> Sources:
        """Those of some sources that can tick in a pass."""
        return tuple(source for source in sources if source in self._active[kind])
