"""What an operator writes its code with."""

import contextlib
from collections.abc import Iterator

from tflo.compiler.layout import Layout
from tflo.plan.node import Argument, Label, Node, Parameter
from tflo.plan.plan import Plan
from tflo.plan.triggers import Pass


class Draft:
    """One generated function, while it is written."""

    def __init__(self, plan: Plan, layout: Layout, kind: Pass) -> None:
        self.plan, self.layout, self.kind = plan, layout, kind
        self.functions: dict[object, str] = {}
        self.parameters: list[Parameter] = []
        self.setup: list[str] = []
        self.lookahead: list[str] = []
        self.body: list[str] = []
        self._depth = 0

    def use(self, function: object) -> str:
        """The name by which the code can call a compiled function."""
        return self.functions.setdefault(function, f"f{len(self.functions)}")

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

    def any_ticks(self, sources: tuple[Node | None, ...]) -> str:
        """The code for whether any of some sources has ticked in this step."""
        possible = self.plan.triggers.possible(sources, self.kind)
        if None in possible:
            return "True"
        return " or ".join(f"t{self.layout.numbers[s]}" for s in possible if s) or "False"


class Site:
    """Where one node writes its code. There, `ts` is the time and `arena` the allocator."""

    def __init__(self, draft: Draft, node: Node) -> None:
        self._draft = draft
        self.use, self.line, self.when = draft.use, draft.line, draft.when
        self.node = node
        self.on_record = draft.kind is Pass.RECORD
        """Whether this is the code for a record, where `position` is set, and not for a timer."""
        self.readers = draft.plan.readers[node]
        self.number = number = draft.layout.numbers[node]
        self.result = self.variable(node)
        """The variable that the node must set. Its field k is this with `_k` added."""
        self.state = f"block.n{number}"
        self.state_ahead = f"ahead.n{number}"
        """The state of a key whose record comes soon, for `prefetch`."""
        self.timers = f"block.t{number}"
        self.alarm = f"view(Alarm, address_of({self.timers}))"

    def variable(self, node: Node) -> str:
        """The name of a node's value, and the prefix of any other variable that it sets."""
        return f"v{self._draft.layout.numbers[node]}"

    def temporary(self) -> str:
        """The name of a new variable."""
        return f"r{len(self._draft.body)}"

    def ticked(self, node: Node) -> str:
        """The code for whether a node has ticked in this step."""
        return self._draft.any_ticks(self._draft.plan.triggers.ticks_on[node])

    def readers_of(self, node: Node) -> list[Node]:
        """The nodes that have `node` as an argument."""
        return self._draft.plan.readers[node]

    def argument(self, argument: Argument) -> str:
        """The code for an argument's value."""
        if isinstance(argument, Node):
            return self.variable(argument)
        if argument is None or isinstance(argument, bool):
            return repr(argument)
        index = len(self._draft.parameters)
        self._draft.parameters.append(argument)
        array = "floats" if isinstance(argument, float | Label) else "ints"
        self._draft.setup.append(f"p{index} = {array}(parameters)[{index}]")
        return f"p{index}"

    def is_muted(self) -> str:
        """The code for whether the node has raised on the timer that is firing."""
        bit = self._draft.layout.culprits.get(self.node)
        return f"worker.muted & {bit} != 0" if bit else "False"

    def column(self) -> str:
        """The code for what this `Input` node reads."""
        return f"in{self._draft.plan.inputs.index(self.node.op)}[i]"  # type: ignore[arg-type]

    def tick(self, value: str) -> None:
        """Write that the node, which makes events, ticks with a value."""
        self.line(f"{self.result}, t{self.number} = {value}, True")

    def prefetch(self, code: str) -> None:
        """Add a line that fetches what a later step will need."""
        self._draft.lookahead.append(code)
