"""Lays out a pattern in one machine's memory, and supplies the matcher's Python callbacks."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import NoReturn

import numpy as np

from tflo.absent import Absent, encode
from tflo.adapters.record_store import record_store_of
from tflo.compiler.program import compile_formula
from tflo.engine.python_values import object_of
from tflo.engine.state import NEVER
from tflo.errors import LimitError
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.structs import WORD, Struct
from tflo.native.vector import Vector
from tflo_cep import matcher_state
from tflo_cep.conditions import Conditions, Membership
from tflo_cep.match_decoder import MatchDecoder
from tflo_cep.matcher_state import PatternShape, Rule
from tflo_cep.steps import Definition, Step
from tflo_ops.udf import annotate

_LINKS = {
    "when": matcher_state.THEN,
    "next": matcher_state.NEXT,
    "then": matcher_state.THEN,
    "then_any": matcher_state.THEN_ANY,
    "not_next": matcher_state.NOT_NEXT,
    "not_then": matcher_state.NOT_THEN,
}
_int_at = ctypes.c_int64.from_address
SKIPS = ("no_skip", "skip_to_next", "skip_past_last")


class MaskTables(Struct):
    """What a pattern's generated code reads to work out the mask of true conditions."""

    shape: PatternShape
    always: int  # the bits that are set for every record
    bits: int  # for each condition that is an expression, its step's bit
    masks: int  # for each label field, a table: its size, a default mask, and a mask for each code


def _rules(steps: tuple[Step, ...], limit: int) -> list[Rule]:
    positive = [n for n, step in enumerate(steps) if not step.is_negation]
    rules = [
        Rule(
            _LINKS[step.link],
            matcher_state.NEXT if step.consecutive else matcher_state.THEN,
            step.low,
            min(step.high or NEVER, NEVER),
            step.optional,
            step.within,
        )
        for step in steps
    ]
    end, trailing = Rule(matcher_state.END, high=1), steps[positive[-1] + 1 :]
    if trailing and trailing[-1].link == "not_next":
        end.link, end.within = matcher_state.END_ON_RECORD, trailing[-1].within
    elif trailing:
        # A negation with no time limit of its own has the pattern's. The longest one decides.
        limits = [step.within or limit for step in trailing if step.link == "not_then"]
        end.link, end.within = matcher_state.END_ON_TIME, max(limits)
    rules.append(end)
    for before, index in zip([-1, *positive], [*positive, len(steps)], strict=True):
        rules[index].first_negation = before + 1
        if before >= 0:
            rules[before].following = index
    return rules


def _mask(steps: Iterable[int]) -> int:
    return sum(1 << step for step in steps)


class BoundPattern:
    """One pattern's tables and callbacks in one machine. As an int, it is its `MaskTables`."""

    def __init__(
        self,
        machine: Machine,
        pattern: Definition,
        conditions: Conditions,
        decoder: MatchDecoder,
        reports: bool,
        logs: bool,
    ) -> None:
        self._pattern, self._conditions, self._machine = pattern, conditions, weakref.proxy(machine)
        self._seen = record_store_of(machine).seen
        self._match = decoder.match_maker(machine)
        self._tests = tuple(map(conditions.closures.get, range(len(pattern.steps))))
        self._kept: list[object] = []
        self._bound = MaskTables(always=conditions.always | matcher_state.ANY_RECORD)
        self._bound.bits = machine.keep(
            np.array([1 << n for n in conditions.expressions], np.int64)
        )
        masks = [self._label_masks(machine, tests) for tests in conditions.memberships.values()]
        self._bound.masks = machine.keep(np.array(masks, np.int64))
        shape, rules = self._bound.shape, _rules(pattern.steps, pattern.limit)
        self._kept.append(array := (Rule * len(rules))(*rules))
        shape.rules, shape.count = ctypes.addressof(array), len(pattern.steps)
        first_needed = next(
            (n for n, s in enumerate(pattern.steps) if not s.optional), shape.count - 1
        )
        shape.starts = _mask(range(first_needed + 1))
        shape.within, shape.skip = pattern.limit, SKIPS.index(pattern.skip)
        shape.limit, shape.link_size = pattern.most_attempts, conditions.link_size
        shape.reports = reports
        shape.arena = ctypes.addressof(machine.core.worker.arena)
        shape.prior_count = len(conditions.priors)
        shape.priors = machine.keep(np.array([step for _, step in conditions.priors], np.int64))
        shape.no_priors = machine.keep(np.full(shape.prior_count, encode(Absent.Missing)))
        self.log = owned(Vector, self) if logs else None
        shape.log = 0 if self.log is None else ctypes.addressof(self.log)
        self._bind_conditions(machine, shape)

    def __index__(self) -> int:
        return ctypes.addressof(self._bound)

    def _bind_conditions(self, machine: Machine, shape: PatternShape) -> None:
        conditions, plan = self._conditions, self._conditions.formula_plan
        shape.closures = _mask(conditions.closures)
        shape.attempt_closures = _mask(conditions.attempt_closures)
        shape.formulas = _mask(conditions.formulas)
        if plan:
            formula = compile_formula(plan)
            shape.formula, shape.formula_parameters = (
                formula.routine,
                machine.table(formula.parameters),
            )
        shape.store = ctypes.addressof(record_store_of(machine).view)
        shape.tests, shape.seen = id(self._tests), id(self._seen)
        shape.annotator = self._method(BoundPattern._annotator)
        shape.test_attempt = self._method(BoundPattern._test_attempt)
        shape.overflow = self._method(BoundPattern._overflow)

    def _method(self, method: Callable[..., object]) -> int:
        self._kept.append(functools.partial(method, weakref.proxy(self)))
        return id(self._kept[-1])

    @staticmethod
    def _label_masks(machine: Machine, tests: dict[int, Membership]) -> int:
        labels = sorted({label for test in tests.values() for label in test.labels}, key=repr)
        codes = [int(machine.labels.constant_set([label])[1]) for label in labels]
        size = max(codes, default=0) + 1
        table = np.full(2 + size, _mask(step for step, test in tests.items() if test.negated))
        table[0] = size
        for label, code in zip(labels, codes, strict=True):
            table[2 + code] = _mask(step for step, test in tests.items() if test.holds(label))
        return machine.keep(table)

    def _test_attempt(self, step: int, position: int, place: int) -> int:
        """Call a condition that takes the match. `place` points to a worker, offset and slot."""
        record, match = self._seen(_int_at(place + 2 * WORD).value, position), self._match(place)
        try:
            return bool(self._conditions.attempt_closures[step](record, match))
        except Exception as error:
            self._annotator(step, position)(error)
            raise

    def _annotator(self, step: int, position: int, _: int = 0) -> Callable[[BaseException], None]:
        """A function that adds a note to an error, saying which condition raised it."""
        pattern = self._pattern
        condition = f"the condition of the step {pattern.steps[step].name!r}"
        where = f"of the pattern {pattern.name!r}, on the record at position {position}"
        return functools.partial(annotate, f"{condition} {where}", position)

    def _overflow(self, slot: int, position: int, _: int) -> NoReturn:
        pattern, core = self._pattern, self._machine.core
        key = object_of(core.keys, slot) if core.keyed else None
        whose = f"for the key {key!r}" if core.keyed else "in a graph with no key"
        raise LimitError(
            f"The pattern {pattern.name!r} has over {pattern.most_attempts:,} open attempts or "
            f"partial matches {whose}. Add a time limit with within(), bound its loops, use then "
            "instead of then_any, or raise the limit with max_attempts().",
            position=position if position >= 0 else None,
            key=key,
        )
