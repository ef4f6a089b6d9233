"""Writes a plan's fused loop as Python source, and compiles it.

The source holds only names that are made here. Users' field names, labels and numbers are data.
"""

import contextlib
import sys
import threading
import types
from collections.abc import Iterator
from ctypes import sizeof
from dataclasses import dataclass
from typing import Any

from tflo.engine.absent import Absent
from tflo.engine.core import LATE, Core, Header, Lane
from tflo.engine.fields import Input
from tflo.engine.node import Argument, Label, Node, Parameter
from tflo.engine.plan import Plan
from tflo.engine.stepping import LOOKAHEAD
from tflo.native import memory
from tflo.native.arena import LINE
from tflo.native.cache import digest
from tflo.native.jit import Routine, identity_of
from tflo.native.structs import Struct, define, new

_NAMES = {"Absent": Absent, "Core": Core, "Lane": Lane, "LATE": LATE} | {
    name: getattr(memory, name)
    for name in (
        "floats",
        "int32s",
        "ints",
        "local_copy",
        "prefetch",
        "prefetch_to_write",
        "unlikely",
        "view",
    )
}


@dataclass(frozen=True)
class Program:
    """A compiled loop, and the layout of the block that it keeps for each key."""

    loop: Routine
    fresh_block: Struct
    block_size: int


class Source:
    """The loop of one plan, while it is written."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.numbers = {node: number for number, node in enumerate(plan.nodes)}
        self.states = {
            f"n{number}": state
            for node, number in self.numbers.items()
            if (state := node.op.state(plan.readers[node])) is not None
        }
        self.block_size = sizeof(Header) + sum(map(sizeof, self.states.values()))
        if plan.key_fields:
            self.block_size = -(-self.block_size // LINE) * LINE  # No two threads share a line.
        self.functions: dict[object, str] = {}
        self.parameters: list[Parameter] = []
        self.setup: list[str] = []
        self.lookahead: list[str] = []
        self.body: list[str] = []
        for node in plan.nodes:
            node.op.emit(Site(self, node))

    def text(self) -> str:
        """The function `loop`, which steps `count` records from `start` on."""
        plan, size = self.plan, self.block_size
        setup = [
            "batch, arena, blocks = core.batch, lane.arena, core.blocks.data",
            "slots, times, scale = int32s(batch.slots), ints(batch.times), batch.scale",
            *(f"in{n} = floats(ints(batch.inputs)[{n}])" for n in range(len(plan.inputs))),
            *(f"at{n} = ints(batch.outputs)[{n}]" for n in range(len(plan.outputs))),
            *self.setup,
        ]
        if plan.key_fields:
            setup.append("rows = int32s(lane.rows.data)")
            select = [
                f"far = blocks + slots[start + rows[j + {LOOKAHEAD}]] * {size}",
                *(f"prefetch(far + {offset})" for offset in range(0, min(size, 8 * LINE), LINE)),
                f"near = slots[start + rows[j + {LOOKAHEAD // 2}]]",
                "if near >= 0:",
                f"    ahead = view(Block, blocks + near * {size})",
                *_indent(self.lookahead),
                "i = start + rows[j]",
                "slot = slots[i]",
                *(
                    f"prefetch_to_write(at{n} + 8 * i + {4 * LINE})"
                    for n in range(len(plan.outputs))
                ),
                f"block = view(Block, blocks + slot * {size})",
            ]
            finish = []
        else:
            setup += ["block, late = local_copy(view(Block, blocks)), batch.late"]
            select = ["i = start + j", "slot = slots[i] if unlikely(late > 0) else 0"]
            finish = ["view(Block, blocks)[0] = block"]
        step = [
            *select,
            "if unlikely(slot < 0):",
            "    skipped = Absent.Late if slot == LATE else Absent.Missing",
            *(f"    floats(at{n})[i] = skipped" for n in range(len(plan.outputs))),
            "    lane.gaps = -1",
            "    continue",
            f"ts = {'times[i] * scale' if plan.timestamp else '0'}",
            "block.header.last = ts",
            *self.body,
            *(f"floats(at{n})[i] = v{self.numbers[node]}" for n, node in enumerate(plan.outputs)),
        ]
        for n, node in enumerate(plan.outputs):
            value = f"v{self.numbers[node]}"
            step += [f"if unlikely({value} != {value}):", f"    lane.gaps |= {1 << min(n, 62)}"]
        lines = [*setup, "for j in range(count):", *_indent(step), *finish]
        return "\n".join(
            ["def loop(core: Core, lane: Lane, start: int, count: int):", *_indent(lines)]
        )


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class Site:
    """Where one node writes its code. There, `ts` is the time and `arena` the allocator."""

    def __init__(self, source: Source, node: Node) -> None:
        self._source = source
        self._depth = 0
        self.node = node
        self.readers = source.plan.readers[node]
        self.result = self.variable(node)
        """The variable that the node must set."""
        self.state = f"block.n{source.numbers[node]}"
        self.state_ahead = f"ahead.n{source.numbers[node]}"
        """The state of a key whose record comes soon, for `prefetch`."""

    def variable(self, node: Node) -> str:
        """The name of a node's value, and the prefix of any other variable that it sets."""
        return f"v{self._source.numbers[node]}"

    def readers_of(self, node: Node) -> list[Node]:
        """The nodes that have `node` as an argument."""
        return self._source.plan.readers[node]

    def argument(self, argument: Argument) -> str:
        """The code for an argument's value."""
        if isinstance(argument, Node):
            return self.variable(argument)
        if argument is None or isinstance(argument, bool):
            return repr(argument)
        index = len(self._source.parameters)
        self._source.parameters.append(argument)
        array = "floats" if isinstance(argument, float | Label) else "ints"
        self._source.setup.append(f"p{index} = {array}(core.parameters)[{index}]")
        return f"p{index}"

    def column(self) -> str:
        """The code for what this `Input` node reads."""
        assert isinstance(self.node.op, Input)
        return f"in{self._source.plan.inputs.index(self.node.op)}[i]"

    def use(self, function: object) -> str:
        """The name by which the code can call a compiled function."""
        functions = self._source.functions
        return functions.setdefault(function, f"f{len(functions)}")

    def line(self, code: str) -> None:
        """Add a line to the step."""
        self._source.body.append("    " * self._depth + code)

    def prefetch(self, code: str) -> None:
        """Add a line that fetches what a later step will need."""
        self._source.lookahead.append(code)

    @contextlib.contextmanager
    def block(self, opening: str) -> Iterator[None]:
        """Write the lines under an `if` or `else`."""
        self.line(f"{opening}:")
        self._depth += 1
        yield
        self._depth -= 1


_programs: dict[object, Program] = {}
_compiling = threading.Lock()


def compile_plan(plan: Plan) -> tuple[Program, list[Parameter]]:
    """The program of a plan, and the parameters that it reads. Equal code is compiled once."""
    source = Source(plan)
    text = source.text()
    key = text, *source.functions, *source.states.values()
    if key not in _programs:
        with _compiling:
            if key not in _programs:
                _programs[key] = _compile(source, text)
    return _programs[key], source.parameters


def _compile(source: Source, text: str) -> Program:
    fields: dict[str, Any] = {"header": Header, **source.states}
    spare = source.block_size - sum(map(sizeof, fields.values()))
    block = define("Block", fields | {f"spare{n}": int for n in range(spare // 8)})
    identities = [identity_of(function) for function in source.functions]
    stored = all(identities)
    # numba confuses functions that share a name, so the module's name stands for its content.
    name = digest(text, block._numba_, identities, None if stored else len(_programs))
    module = types.ModuleType(f"tflo.generated_{name}")
    vars(module).update(_NAMES, Block=block, **{n: f for f, n in source.functions.items()})
    sys.modules[module.__name__] = module
    exec(compile(text, f"<{module.__name__}>", "exec"), vars(module))
    return Program(Routine(module.loop, stored), new(block), source.block_size)
