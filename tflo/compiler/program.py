"""A plan's compiled stages, and the tables that say how `engine.chains` is to run them."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tflo.compiler import codegen, routines
from tflo.compiler.layout import Layout
from tflo.compiler.site import VALUE, Draft, Port
from tflo.compiler.stages import Stage
from tflo.engine.state import FIRST_PORT
from tflo.native.structs import define
from tflo.plan.inputs import Input
from tflo.plan.node import Node, Parameter, Table
from tflo.plan.plan import Plan
from tflo.plan.triggers import Pass

BLOCK_ROWS = 2048
"""How many rows pass through the stages at a time, unless one needs more. They stay in cache."""


class Call(NamedTuple):
    """A compiled function with its parameters, and the ports that it reads and writes."""

    routine: int
    parameters: Table
    reads: Sequence[Port] = ()
    writes: Sequence[Port] = ()
    has_state: bool = True
    rows: int = BLOCK_ROWS
    """How long a block it works best on."""


class Group(NamedTuple):
    """A node's stage and, if the node is a window, the stages of its statistics."""

    node: Node
    readers: list[Node]
    offset: int
    """Where the node's state is in a block."""
    calls: list[Call]
    column_of: codegen.Columns


def table_of(calls: Sequence[Call]) -> Table:
    """The table for `engine.calls.call_each`."""
    return len(calls), *(word for call in calls for word in call[:2])


class Program:
    """Writes and compiles a plan's stages."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        self._plan, self._layout = plan, layout
        self._columns: dict[Port, int] = {}
        outputs = (node for node in plan.outputs if not plan.triggers.is_event(node))
        self._outputs = [(node, part) for node in outputs for part in node.kind.parts]
        inputs = (node for node in plan.nodes if type(node.op) is Input)
        self._inputs = {(node, VALUE): index for index, node in enumerate(inputs)}
        stages = layout.stages
        self.calls = self._compile(stages.all, Pass.RECORD, self._outputs)
        """The function of each stage for records."""
        self.timers = self._compile(stages.events if plan.has_timers else [], Pass.TIMER)
        events = [self.calls[stage] for stage in stages.events if stage in self.calls]
        self.later_events = events[1:]
        self.needs_items = bool(stages.events) or any(n.op.calls_python for n in plan.nodes)
        self.tasks = [[self.calls[stage] for stage in group] for group in stages.groups]
        """The calls for a block of rows, in the groups that belong together."""
        if events:
            reads = [port for call in events for port in call.reads]
            writes = [port for call in events for port in call.writes]
            self.tasks.append([events[0]._replace(reads=reads, writes=writes)])
        for port in (*self._inputs, *self._outputs):
            self.column_of(port)

    @property
    def column_count(self) -> int:
        """How many columns there are, with the engine's own."""
        return FIRST_PORT + len(self._columns)

    def column_of(self, port: Port) -> int:
        """The number of the column through which a port passes."""
        return self._columns.setdefault(port, FIRST_PORT + len(self._columns))

    def _compile(
        self, stages: list[Stage], kind: Pass, needed: Iterable[Port] = ()
    ) -> dict[Stage, Call]:
        """The last stage is written first, since a stage gives only what later ones read."""
        parts: dict[Node, set[str]] = {}
        calls = {}
        for stage in reversed(stages):
            for node, part in needed:
                parts.setdefault(node, set()).add(part)
            givers = stage.nodes + stage.holds * (kind is Pass.TIMER)
            writes = [(node, part) for node in givers for part in sorted(parts.get(node, ()))]
            draft = Draft(self._plan, self._layout, stage, kind)
            text, needed = codegen.write(draft, writes, self.column_of), draft.reads
            if draft.body or kind is not Pass.RESTORE:
                state = self._layout.states[stage][1]
                routine, has_state = (
                    routines.compiled(text, draft, state),
                    bool(state._annotations_),
                )
                parameters = tuple(draft.parameters)
                calls[stage] = Call(
                    routine, parameters, list(needed), writes, has_state or stage.has_events
                )
        return dict(reversed(calls.items()))

    def revivals(self) -> Table:
        """The calls that check restored state, and derive the rest from it."""
        return table_of(list(self._compile(self._layout.stages.all, Pass.RESTORE).values()))

    @functools.cached_property
    def long_tasks(self) -> list[list[Call]]:
        """The tasks for many rows of a graph with no key, in which operators use block forms."""
        tasks = self.tasks.copy()
        for index, (group, task) in enumerate(zip(self._layout.stages.groups, tasks, strict=False)):
            node, offset = group[0].nodes[0], self._layout.states[group[0]][0]
            whole = Group(node, self._plan.readers[node], offset, task, self.column_of)
            if call := node.op.block_form(whole):
                tasks[index] = [call]
        return tasks

    def independent_parts(self, tasks: list[list[Call]]) -> list[list[list[Call]]]:
        """The tasks, split into lists that share nothing but the graph's inputs."""
        leaders, makers = list(range(len(tasks))), dict[Port, int]()

        def leader(index: int) -> int:
            while leaders[index] != index:
                index = leaders[index]
            return index

        for index, call in ((n, call) for n, task in enumerate(tasks) for call in task):
            for port in makers.keys() & call.reads:
                leaders[leader(makers[port])] = index
            makers |= dict.fromkeys(call.writes, index)
        parts: dict[int, list[list[Call]]] = {}
        for index, task in enumerate(tasks):
            parts.setdefault(leader(index), []).append(task)
        return list(parts.values())

    def chain(self, tasks: list[list[Call]], passes_inputs: bool = True) -> Table:
        """The words of an `engine.chains.Chain`. It may also give the outputs that are inputs."""
        outputs: dict[Port, list[int]] = {}
        for index, port in enumerate(self._outputs):
            outputs.setdefault(port, []).append(index)
        calls = [call for task in tasks for call in task]
        read = {port for call in calls for port in call.reads}
        inputs = [p for p in self._inputs if p in read or (passes_inputs and p in outputs)]
        links: list[Parameter] = []
        copies: list[Parameter] = []
        for call in [Call(0, (), (), inputs if passes_inputs else []), *calls]:
            for port in call.writes:
                for n, output in enumerate(outputs.get(port, ())):
                    copies += self.column_of(port), output, int(n == 0 and call.routine != 0)
            links += call.routine, call.parameters, len(copies) // 3
        sources = [word for port in inputs for word in (self._inputs[port], self.column_of(port))]
        places = self._places(inputs, tasks)
        return (
            *(len(calls) + 1, tuple(links)),
            *(len(inputs), tuple(sources)),
            *(len(copies) // 3, tuple(copies)),
            *(len(places), tuple(places), max(places) + 1),
            max([BLOCK_ROWS, *(call.rows for call in calls)]),
        )

    def _places(self, inputs: list[Port], tasks: list[list[Call]]) -> list[int]:
        """Where in the scratch memory each column is. One that is done with makes way."""
        places = [*range(FIRST_PORT), *[0] * len(self._columns)]
        last_read = {
            port: n for n, task in enumerate(tasks) for call in task for port in call.reads
        }
        done: list[list[int]] = [[] for _ in range(len(tasks) + 1)]
        free, count = list[int](), FIRST_PORT
        made = [inputs, *([port for call in task for port in call.writes] for task in tasks)]
        for index, ports in enumerate(made):
            for port in ports:
                place, count = (free.pop(), count) if free else (count, count + 1)
                places[self.column_of(port)] = place
                done[max(last_read.get(port, -1) + 1, index)].append(place)
            free += done[index]
        return places


def compile_formula(plan: Plan) -> Call:
    """One function for all of a plan that has no state. Its nodes without inputs read `given`."""
    draft = Draft(plan, Layout(plan), Stage(plan.nodes), Pass.FORMULA)
    text = codegen.write(draft, (), lambda port: 0)
    return Call(routines.compiled(text, draft, define("State", {})), tuple(draft.parameters))
