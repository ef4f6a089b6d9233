"""Writes the tables from which the matcher reads a pattern's shape."""

import ctypes
from collections.abc import Iterable, Sequence

import numpy as np

from tflo.absent import Absent, encode
from tflo.compiler.program import compile_formula
from tflo.engine.state import NEVER
from tflo.engine.values import NO_TICK
from tflo.execution.machine import Machine
from tflo.native.host import IS_WASM
from tflo.native.structs import Struct
from tflo_cep.conditions import computations
from tflo_cep.conditions.kinds import Conditions
from tflo_cep.grammar.transitions import forks_of
from tflo_cep.matcher import state
from tflo_cep.matcher.row_cache import KEY_BITS
from tflo_cep.matcher.rules import MOST_PER_RECORD, complete_rules
from tflo_cep.matcher.state import NONE, Aggregator, Junction, PatternShape, Rule
from tflo_cep.steps import Definition

SKIPS = ("no_skip", "skip_to_next", "skip_past_last", "first", "last")
USUAL_LIMIT = 100_000
"""How many attempts or links any key may have, however few records it holds."""
LINKS = {
    "when": state.THEN,
    "next": state.NEXT,
    "then": state.THEN,
    "then_any": state.THEN_ANY,
    "not_next": state.NOT_NEXT,
    "not_then": state.NOT_THEN,
}
_INITIAL = {state.PRIOR: encode(Absent.Missing), state.COUNT: 0.0}


def mask_of(steps: Iterable[int]) -> int:
    """The mask that has the bits of some steps."""
    return sum(1 << step for step in set(steps))


def _kept(machine: Machine, structs: Sequence[Struct]) -> int:
    return machine.keep(np.frombuffer(bytearray().join(map(memoryview, structs)), np.int64))


def _write_steps(machine: Machine, shape: PatternShape, pattern: Definition) -> None:
    rules = [
        Rule(
            LINKS[step.link],
            state.NEXT if step.consecutive else state.THEN,
            step.low,
            min(step.high or NEVER, NEVER),
            step.optional,
            step.within,
        )
        for step in pattern.steps
    ]
    shape.rules = _kept(machine, [*rules, Rule()])
    complete_rules(shape)


def _write_rows(machine: Machine, shape: PatternShape, pattern: Definition, asks: bool) -> None:
    """`asks` says whether a condition depends on the attempt."""
    assert pattern.tree is not None
    names = [step.name for step in pattern.steps]
    junctions, options = [], list[tuple[int, int]]()
    for own, accepts in forks_of(pattern.tree, names):
        variables = mask_of(variable for variable, _ in own)
        junctions.append(Junction(len(options), len(options) + len(own), accepts, variables))
        options += own
    shape.junctions, shape.junction_count = _kept(machine, junctions), len(junctions)
    shape.options, shape.starts = machine.keep(np.array(options, np.int64)), junctions[0].variables
    shape.restarts = shape.starts
    shape.skip_variable = names.index(pattern.skip_variable) if pattern.skip_variable else NONE
    # A later start that would get as far as an earlier one is skipped, unless that times out.
    skips_alike = shape.skip == state.SKIP_PAST_LAST and not (pattern.limit or shape.log)
    # Merged starts are given up together, so they span only a part of what a key may hold.
    most = pattern.most_attempts or state.MOST_BYTES // (shape.link_size + shape.row_size)
    shape.merge_span = 0 if asks else max(most // 4, 1) if skips_alike else 1
    shape.per_record = min(2 * len(junctions), MOST_PER_RECORD)


def _write_cache(
    machine: Machine, shape: PatternShape, pattern: Definition, conditions: Conditions
) -> None:
    cache, varying = shape.cache, conditions.varying
    cache.varying, cache.constant = varying, conditions.always | state.ANY_RECORD
    cache.code_width, cache.most_rows = max(varying.bit_count(), 1), conditions.cached_rows
    # A funnel and a limit count the attempts, and an exported module would carry the whole table.
    if not (shape.log or pattern.most_attempts or IS_WASM):
        cache.table = machine.keep(np.zeros(2 << KEY_BITS, np.int64))


def _write_computation(
    machine: Machine, out: state.Computation, computation: computations.Computation
) -> list[float]:
    """Returns the aggregators' initial values."""
    aggregators, inputs = [], 0
    for function, steps, node in computation.tracked:
        initial = _INITIAL.get(function, NO_TICK)
        aggregators.append(Aggregator(function, steps, inputs if node else NONE, initial))
        inputs += node is not None
    out.aggregators, out.count = _kept(machine, aggregators), len(aggregators)
    if computation.plan:
        formula = compile_formula(computation.plan)
        out.formula, out.parameters = formula.routine, machine.table(formula.parameters)
        out.results = len(computation.plan.outputs)
    return [aggregator.initial for aggregator in aggregators]


def write(
    machine: Machine, shape: PatternShape, pattern: Definition, conditions: Conditions
) -> None:
    """Fill in a shape, apart from its Python objects. Its `log` must be set already."""
    shape.count, shape.within = len(pattern.steps), pattern.limit
    shape.skip, shape.gives_timeouts = SKIPS.index(pattern.skip), pattern.gives_timeouts
    shape.closures, shape.formulas = mask_of(conditions.closures), mask_of(conditions.formulas)
    shape.attempt_closures = mask_of(conditions.attempt_closures)
    shape.link_size, shape.row_size = conditions.link_size, conditions.row_size
    shape.backlog_size, shape.resting = conditions.backlog_size, conditions.resting
    if conditions.cached_rows:
        _write_cache(machine, shape, pattern, conditions)
    if pattern.tree:
        _write_rows(machine, shape, pattern, bool(shape.formulas | shape.attempt_closures))
    else:
        _write_steps(machine, shape, pattern)
    shape.limit = pattern.most_attempts or USUAL_LIMIT
    shape.per_record = 0 if pattern.most_attempts else shape.per_record
    initial = _write_computation(machine, shape.running, conditions.running)
    shape.no_values = machine.keep(np.array(initial, np.float64))
    _write_computation(machine, shape.measures, conditions.measures)
    shape.first_measure_input = len(conditions.running.values)
    shape.measure_inputs = len(conditions.measures.values)
    shape.core = ctypes.addressof(machine.core)
    shape.arena = ctypes.addressof(machine.core.worker.arena)
