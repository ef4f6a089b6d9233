"""What an operator writes its code with."""

import contextlib
from collections.abc import Iterator

from tflo.compiler.layout import Layout
from tflo.compiler.stages import Stage
from tflo.engine.watermarks import AFTER
from tflo.plan.node import Argument, Label, Node, Parameter
from tflo.plan.scope import Scope
from tflo.plan.sources import MAIN
from tflo.plan.triggers import Pass

Port = tuple[Node, str]
"""A variable that passes from one stage to another: its node, and which part of that it is."""
VALUE, TICKED, IS_OPEN = "", "ticked", "open"
"""The parts that are not an operator's own. The last two are bools."""


class Draft:
    """One generated function of a stage, while it is written.

    Its names count from the start of the stage, so that like stages have the same text.
    """

    def __init__(
        self, plan: Scope, layout: Layout, stage: Stage, kind: Pass, has_lookups: bool = False
    ) -> None:
        self.plan, self.layout, self.stage, self.kind = plan, layout, stage, kind
        self.has_lookups = has_lookups
        """Whether some of the rows are lookups, which have code of their own."""
        self.tells_lookups = False
        """Whether this stage's code for them differs from that for records."""
        self.numbers = {node: n for n, node in enumerate([*stage.nodes, *stage.holds])}
        self._own = set(stage.nodes)
        self._aliases: dict[Port, str] = {}  # The text must not show how another stage is laid out.
        self.reads: dict[Port, bool] = {}
        """The ports that it takes from earlier stages, and whether each is an int."""
        self.functions: dict[object, str] = {}
        self.parameters: list[Parameter] = []
        self.setup: list[str] = []
        self.lookahead: list[str] = []
        self.body: list[str] = []
        self.deferred: list[str] = []
        self._depth = 0

    def use(self, function: object) -> str:
        """The name by which the code can call a compiled function."""
        return self.functions.setdefault(function, f"f{len(self.functions)}")

    def parameter(self, value: Parameter) -> str:
        """The name of a value that reaches the code as data."""
        index = len(self.parameters)
        self.parameters.append(value)
        array = "floats" if isinstance(value, float | Label) else "ints"
        self.setup.append(f"p{index} = {array}(parameters)[{index}]")
        return f"p{index}"

    def name(self, node: Node, part: str) -> str:
        """The name of a port's variable."""
        number = self.numbers.setdefault(node, len(self.numbers))
        if node not in self._own and part not in (VALUE, TICKED):
            part = self._aliases.setdefault((node, part), f"r{len(self._aliases)}")
        return f"t{number}" if part == TICKED else f"v{number}_{part}" if part else f"v{number}"

    def variable(self, node: Node, part: str = VALUE, is_int: bool = False) -> str:
        """The name of a port's variable, which is taken from its own stage if that is another."""
        if node not in self._own:
            self.reads[node, part] = is_int
        return self.name(node, part)

    def line(self, code: str) -> None:
        """Add a line."""
        self.body.append("    " * self._depth + code)

    @contextlib.contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Write the lines under an `if`."""
        if condition != "True":
            self.line(f"if {condition}:")
            self._depth += 1
        yield
        self._depth -= condition != "True"

    def is_among(self, sources: int) -> str:
        """The code for whether a record's source is one of some, given as a mask."""
        if not self.plan.has_sources or not self.plan.visitors & ~sources:
            return "True"
        if sources.bit_count() <= 1:
            return f"source == {sources.bit_length() - 1}" if sources else "False"
        return f"{sources} >> source & 1 != 0"

    def any_ticks(self, sources: tuple[Node | None, ...]) -> str:
        """The code for whether any of some sources has ticked in this step."""
        possible = self.plan.triggers.possible(sources, self.kind)
        if None in possible:
            return "True"
        return " or ".join(self.variable(node, TICKED) for node in possible if node) or "False"


class Site:
    """Where one node writes its code. There, `ts` is the time and `arena` the allocator."""

    follows_record = f"(worker.place >= 0 and worker.place % 3 == {AFTER})"
    """In a timer's pass, the code for whether the record in hand has set the timer for at once."""

    def __init__(
        self,
        draft: Draft,
        node: Node,
        idle: str = "False",
        peeks: bool = False,
        found: str = "state",
    ) -> None:
        """`found` names the stage's state as a peek finds it for this node."""
        self._draft = draft
        self.use, self.line, self.when = draft.use, draft.line, draft.when
        self.variable = draft.variable
        """The name of a node's value or, given a `part`, of another variable that it sets."""
        self.node, self.options = node, draft.plan.options
        self.on_record = draft.kind is Pass.RECORD
        """Whether this is the code for a record, where `position` is set, and not for a timer."""
        self.readers = draft.plan.readers[node]
        self.number = number = draft.numbers[node]
        self.result = f"v{number}"
        """The variable that the node must set. Its field or part k is this with `_k` added."""
        self.state = f"copy{number}" if peeks else f"state.n{number}"
        self.home = f"{found}.n{number}"
        """The node's real state. In a peek, `state` is a copy of it that is thrown away."""
        self.home_timers, self.last = f"{found}.t{number}", f"{found}.h{number}"
        """The node's real timers and, if that is held, its result as last computed."""
        self.peeks = peeks
        """Whether this is the code for a peek, which must change no later result or snapshot."""
        self.idle = idle
        """The code for whether the node takes no sample, and answers from what it holds."""
        self.afterwards = draft.deferred.append
        """Adds a line that runs after those of the node's readers that have `joins_input`."""
        self.state_ahead = f"ahead.n{number}"
        """The state of a key whose record comes soon, for `prefetch`."""
        self.timers = f"timers{number}" if peeks else f"state.t{number}"
        self.alarm = f"view(Alarm, address_of({self.timers}))"

    def since(self) -> str:
        """The name of the time up to which the node has missed samples, or else of `NO_TIME`."""
        number = self._draft.parameter(self._draft.layout.numbers[self.node])
        self._draft.setup.append(f"since_{number} = ints(core.waits.data)[{number}]")
        return f"since_{number}"

    def temporary(self) -> str:
        """The name of a new variable."""
        return f"r{len(self._draft.body)}"

    def ticked(self, node: Node) -> str:
        """The code for whether a node has ticked in this step."""
        return self._draft.any_ticks(self._draft.plan.triggers.ticks_on[node])

    def can_tick_on_timer(self, node: Node) -> bool:
        """Whether a node is an event that a timer can set off."""
        triggers = self._draft.plan.triggers
        events = [*triggers.upstream[node], node]
        return triggers.is_event(node) and any(event.op.timers for event in events)

    def is_computed(self, node: Node) -> str:
        """The code for whether a node that this one depends on has a new result in this step."""
        plan = self._draft.plan
        if plan.triggers.is_event(node):
            return "False" if self.peeks else self.ticked(node)
        if self.peeks:
            return str(self.idle == "False" and plan.steps[node] & MAIN != 0)
        return self._draft.is_among(plan.steps[node]) if self.on_record else "False"

    def timer_owners(self, node: Node | None = None) -> list[Node]:
        """The nearest operators with timers whose ticks can set this node or another off."""
        owners = self._draft.plan.triggers.timer_owners[node or self.node]
        return sorted(owners, key=self._draft.layout.numbers.__getitem__)

    def readers_of(self, node: Node) -> list[Node]:
        """The nodes that have `node` as an argument."""
        return self._draft.plan.readers[node]

    def argument(self, argument: Argument) -> str:
        """The code for an argument's value."""
        if isinstance(argument, Node):
            return self.variable(argument)
        if argument is None or isinstance(argument, bool):
            return repr(argument)
        return self._draft.parameter(argument)

    def is_muted(self) -> str:
        """The code for whether the node has raised on the timer that is firing."""
        bit = self._draft.layout.culprits.get(self.node)
        return f"worker.muted & {self.argument(bit)} != 0" if bit else "False"

    def tick(self, value: str) -> None:
        """Write that the node, which makes events, ticks with a value."""
        self.line(f"{self.result}, t{self.number} = {value}, True")

    def prefetch(self, code: str) -> None:
        """Add a line that fetches what a later step will need."""
        if not self.peeks:
            self._draft.lookahead.append(code)
