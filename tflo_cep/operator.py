"""A pattern as an operator. Its generated code tests the conditions, and calls the matcher."""

import json
from collections.abc import Collection, Iterator, Sequence
from ctypes import sizeof
from typing import Any

from tflo.compiler.site import Site
from tflo.engine.state import Core, Worker
from tflo.engine.timers import Alarm
from tflo.engine.watermarks import AFTER
from tflo.execution.labels import canonical
from tflo.execution.machine import Machine
from tflo.execution.state_schema import Logged
from tflo.native import ring
from tflo.native.jit import native
from tflo.native.memory import address_of, call, ints, prefetch, spill, view
from tflo.native.structs import WORD, Struct
from tflo.native.vector import LINE
from tflo.plan.fields import identity_of_callable
from tflo.plan.node import LABEL, TIME, WHOLE, Kind, Node, Op, Storage
from tflo.snapshots import fingerprints
from tflo_cep.bound_pattern import BoundPattern, MaskTables
from tflo_cep.conditions.computations import Computation
from tflo_cep.conditions.kinds import Conditions
from tflo_cep.grammar.syntax import text_of
from tflo_cep.match_decoder import MatchDecoder
from tflo_cep.matcher import revival, routines
from tflo_cep.matcher.attempts import ATTEMPT_SIZE, BY_START
from tflo_cep.matcher.state import (
    NONE,
    PRIOR,
    BacklogEntry,
    Link,
    MatcherState,
    Row,
    Visit,
    wanted_by,
)
from tflo_cep.steps import Definition

_FIELDS = (("start", TIME), ("end", TIME), ("worker", WHOLE), ("offset", WHOLE))
_SAVED = ("attempts", "links", "serial", "moves")
"""The fields of `MatcherState` that a snapshot holds of every pattern."""
_SAVED_FOR_CACHE = ("deferred", "recent")


def _label_words(nodes: Sequence[Node | None], first: type[Struct]) -> tuple[int, ...]:
    """Which words of an entry are labels, if the values of some nodes follow a struct."""
    words = enumerate(nodes, sizeof(first) // WORD)
    return tuple(word for word, node in words if node and node.kind is LABEL)


def _described(computation: Computation) -> tuple[list[Any], list[str]]:
    """A computation's aggregators and its formula, for a fingerprint. A prior is its step."""
    tracked = [
        (steps.bit_length() - 1 if steps > 0 else NONE)
        if function == PRIOR
        else [function, steps, node is not None]
        for function, steps, node in computation.tracked
    ]
    return tracked, fingerprints.Description(computation.plan).lines()[
        2:
    ] if computation.plan else []


@native
def _always(bound: int, on_record: bool) -> int:
    mask: int = view(MaskTables, bound).always if on_record else view(MaskTables, bound).on_timer
    return mask


@native
def _label_mask(bound: int, field: int, label: float) -> int:
    table = ints(ints(view(MaskTables, bound).masks)[field])
    if label != label:
        return 0
    code, size, default = int(canonical(label)), table[0], table[1]
    mask: int = table[2 + code] if code < size else default
    return mask


@native
def _bit(bound: int, expression: int, is_true: bool) -> int:
    bit: int = ints(view(MaskTables, bound).bits)[expression] * is_true
    return bit


@native
def _matters(bound: int, state: MatcherState, mask: int) -> bool:
    return bool(mask & wanted_by(view(MaskTables, bound).shape, state) != 0)


@native
def _fetch_rings(bound: int, state: MatcherState) -> None:
    """Most keys have no or a few attempts and links, which are at the start of their rings."""
    prefetch(ring.place(state.rows, state.rows.end, view(MaskTables, bound).shape.row_size))
    for line in range(0, 3 * LINE * (state.open > 0), LINE):
        prefetch(state.attempts.data + line)
        prefetch(state.links.data + line)


@native
def _timer_position(worker: Worker, position: int) -> int:
    """The position for a timer's events: the record's if they are further rows of its step."""
    return position if worker.place >= 0 and worker.place % 3 == AFTER else NONE


@native
def _visit(
    routine: int,
    core: Core,
    worker: Worker,
    bound: int,
    state: MatcherState,
    alarm: Alarm,
    about: tuple[int, int, int, int, int],
    found: bool,
) -> tuple[bool, int, int, int]:
    """Call the matcher. `about` is the slot, time, position, mask and values of a `Visit`."""
    places = bound, address_of(state), address_of(alarm)
    visit = view(Visit, spill((*places, *about, int(found), 0, 0, 0)))
    call(routine, (core, worker, visit))
    return visit.found and not found, visit.start, visit.end, visit.offset


class Matcher(Op):
    """The operator of one pattern. Its node's arguments are the inputs of its conditions.

    With `logs`, it records how each attempt ends, for a funnel.
    """

    name = "pattern"
    makes_events = watches_records = keeps_records = True
    timers = Alarm

    def __init__(self, pattern: Definition, logs: bool) -> None:
        pattern.check_complete()
        self.pattern, self.logs = pattern, logs
        self.conditions = conditions = Conditions(pattern)
        self.decoder = MatchDecoder(pattern)
        self.timestamp = pattern.time
        self.calls_python = bool(conditions.closures or conditions.attempt_closures or logs)
        kind = Kind("Match", fields=_FIELDS, reader=self.decoder)
        self.node = Node(self, tuple(conditions.inputs), kind)

    def spelling(self, arguments: Iterator[str]) -> str:
        pattern = self.pattern
        name = text_of(pattern.tree) if pattern.tree and pattern.name == "pattern" else pattern.name
        return f"{'timeouts of the ' * pattern.gives_timeouts}pattern {name!r}"

    @property
    def needs_clock(self) -> bool:
        return self.pattern.has_time_limit

    @property
    def is_users(self) -> bool:
        return self.calls_python or self.pattern.emitter is not None

    @property
    def can_raise(self) -> bool:
        return True  # Every pattern has a limit of open attempts.

    def identity(self, version: str | None) -> str:
        pattern, conditions = self.pattern, self.conditions
        tests = {n: "record" for n in range(len(pattern.steps)) if conditions.always >> n & 1}
        tests |= {n: f"argument {k}" for k, n in enumerate(conditions.expressions)}
        tests |= {n: f"formula {k}" for k, n in enumerate(conditions.formulas)}
        for field, memberships in enumerate(conditions.memberships.values()):
            for n, test in memberships.items():
                labels = fingerprints.text_of_labels(test.labels)
                tests[n] = f"field {field} {'not in' if test.negated else 'in'} {labels}"
        for n, closure in (conditions.closures | conditions.attempt_closures).items():
            tests[n] = identity_of_callable(closure, version)
        steps = [
            [s.name, s.link, tests.get(n), s.within, s.low, s.high, s.consecutive, s.optional]
            for n, s in enumerate(pattern.steps)
        ]
        emit = pattern.emitter and identity_of_callable(pattern.emitter, version)
        parts = [
            pattern.name,
            steps,
            pattern.limit,
            pattern.skip,
            *_described(conditions.running),
            emit,
        ]
        others = {
            "text": pattern.tree and text_of(pattern.tree),
            "skips to": pattern.skip_variable,
            "measures": pattern.measured
            and [list(dict(pattern.measured)), *_described(conditions.measures)],
            "timeouts": pattern.gives_timeouts,
        }
        parts += ([name, value] for name, value in others.items() if value)
        return f"pattern{json.dumps(parts)}"

    def comparisons(self, node: Node) -> Iterator[tuple[list[Node], Collection[Any]]]:
        conditions = self.conditions
        for tests in conditions.memberships.values():
            yield from (([test.field], test.labels) for test in tests.values())
        for part, inner in self._formula_nodes():
            for compared, constants in inner.op.comparisons(inner):
                yield part.inputs_beneath(compared), constants

    def truth_labels(self, node: Node) -> Iterator[Node]:
        for part, inner in self._formula_nodes():
            yield from part.inputs_beneath(inner.op.truth_labels(inner))

    def _formula_nodes(self) -> Iterator[tuple[Computation, Node]]:
        parts = self.conditions.running, self.conditions.measures
        return ((part, node) for part in parts if part.plan for node in part.plan.nodes)

    def bind(self, machine: Machine) -> BoundPattern:
        reports = any(node.op is self for node in machine.plan.outputs)
        return BoundPattern(
            machine, self.pattern, self.conditions, self.decoder, reports, self.logs
        )

    def state(self, readers: Sequence[Node]) -> type[Struct]:
        return MatcherState

    def storage(self, readers: Sequence[Node]) -> Storage:
        conditions = self.conditions
        link_size, row_size = conditions.link_size, conditions.row_size
        rings = {
            "attempts": (ATTEMPT_SIZE, BY_START // WORD),
            "links": (link_size, link_size // WORD),
        }
        labels = {"links": _label_words(conditions.link_values, Link)}
        if self.pattern.tree:
            rings["rows"] = row_size, row_size // WORD
            labels["rows"] = _label_words(conditions.measures.values, Row)
        if size := conditions.backlog_size:
            rings["backlog"] = size, size // WORD
            labels["backlog"] = _label_words(conditions.backlog_values, BacklogEntry)
        saved = *_SAVED, *rings, *_SAVED_FOR_CACHE * bool(conditions.cached_rows)
        derived = tuple(name for name in MatcherState._annotations_ if name not in saved)
        positions = {"rows" if self.pattern.tree else "links": (0,)}
        positions |= {"backlog": (0,)} if conditions.resting else {}
        optional = "moves", "backlog", *_SAVED_FOR_CACHE
        return Logged(rings, derived, labels, positions, optional=optional)

    def is_open(self, site: Site) -> str:
        return f"{site.state}.live + {site.state}.deferred > 0"

    def _call(self, site: Site, routine: object, position: str, mask: str, values: str) -> str:
        address = site.argument(routines.routine(routine).address)
        places = f"{address}, core, worker, {site.argument(self)}, {site.state}, {site.timers}"
        return f"{site.use(_visit)}({places}, (slot, ts, {position}, {mask}, {values})"

    def _take_match(self, site: Site, call: str) -> None:
        result, name = site.temporary(), site.result
        site.line(f"{result} = {call}, t{site.number})")
        with site.when(f"{result}[0]"):
            site.line(f"_, {name}_0, {name}_1, {name}_3 = {result}")
            site.line(f"{name}_2 = address_of(worker)")
            site.tick("0.0")

    def _is_a_row(self, site: Site, conditions: list[Node]) -> str:
        """The code for whether a step counts, given the nodes that conditions are, or tick with.

        A row pattern takes each timer at which one ticks. If all can, it takes no other record.
        """
        if not self.pattern.tree:
            return "True"
        timed = [node for node in conditions if site.can_tick_on_timer(node)]
        own = self.conditions
        has_others = bool(own.memberships or own.closures or own.attempt_closures)
        has_others = has_others or not all(own.running.gates.values())
        if site.on_record and (has_others or not timed or len(timed) < len(conditions)):
            return "True"
        return " or ".join(f"({site.ticked(node)})" for node in timed) or "False"

    def emit(self, site: Site) -> None:
        conditions, bound, mask = self.conditions, site.argument(self), site.temporary()
        if self.pattern.tree:  # Every record visits the attempts.
            site.prefetch(f"{site.use(_fetch_rings)}({bound}, {site.state_ahead})")
        inputs = iter(site.node.inputs)
        fields = [site.variable(next(inputs)) for _ in conditions.fields]
        is_row = site.on_record or self.pattern.tree is not None
        parts = [f"{site.use(_always)}({bound}, {site.on_record})" if is_row else "0"]
        roots: list[Node] = []
        for index, field in enumerate(fields if site.on_record else ()):
            parts.append(f"{site.use(_label_mask)}({bound}, {index}, {field})")
        for index in range(len(conditions.expressions)):
            roots.append(node := next(inputs))
            is_true = f"({site.ticked(node)}) and {site.variable(node)} == 1"
            parts.append(f"{site.use(_bit)}({bound}, {index}, {is_true})")
        values = list(inputs)
        merged = dict(zip(conditions.values, values, strict=True))
        for step, gates in conditions.running.gates.items():
            roots += (merged[gate] for gate in gates)
            if gates:
                any_ticked = " or ".join(site.ticked(merged[gate]) for gate in gates)
                parts.append(f"({any_ticked}) << {step}")
        site.line(f"{mask} = ({' | '.join(parts)}) * ({self._is_a_row(site, roots)})")
        for step, part in conditions.necessary:
            site.line(f"{mask} &= ~(({site.variable(merged[part])} != 1) << {step})")
        with site.when(f"{site.use(_matters)}({bound}, {site.state}, {mask})"):
            listed = "".join(f"{site.variable(value)}, " for value in values)
            given = f"spill(({listed}))" if values else "0"
            on_timer = f"{site.use(_timer_position)}(worker, block.key_clock.position)"
            position = "position" if site.on_record else on_timer
            routine = routines.step_rows if self.pattern.tree else routines.step
            self._take_match(site, self._call(site, routine, position, mask, given))

    def emit_timer(self, site: Site) -> None:
        routine = routines.fire_rows if self.pattern.tree else routines.fire
        self._take_match(site, self._call(site, routine, "0", "ending + 0", "0"))

    def emit_restore(self, site: Site) -> None:
        with site.when("not rolls_back"):
            site.line(f"{self._call(site, revival.revive, '0', '0', '0')}, False)")
