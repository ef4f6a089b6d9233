"""Lays out a pattern in one machine's memory, and supplies the matcher's Python callbacks."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from tflo.adapters.record_store import record_store_of
from tflo.engine.python_values import object_of
from tflo.errors import LimitError
from tflo.execution.machine import Machine
from tflo.native.arena import owned
from tflo.native.structs import Struct
from tflo.native.vector import Vector
from tflo_cep import shapes
from tflo_cep.conditions.kinds import Conditions, Membership
from tflo_cep.match_decoder import MatchDecoder
from tflo_cep.matcher.state import ANY_RECORD, MOST_BYTES, ON_TIMER, PatternShape
from tflo_cep.shapes import USUAL_LIMIT, mask_of
from tflo_cep.steps import Definition
from tflo_ops.udf import annotate


class MaskTables(Struct):
    """What a pattern's generated code reads to work out the mask of true conditions."""

    shape: PatternShape
    always: int  # the bits that are set for every record
    on_timer: int  # those for each timer that a row pattern takes as a record
    bits: int  # for each condition that is an expression, its step's bit
    masks: int  # for each label field, a table: its size, a default mask, and a mask for each code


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
        self._pattern, self._machine = pattern, weakref.proxy(machine)
        self._seen = record_store_of(machine).seen
        closures = conditions.closures | conditions.attempt_closures
        self._tests = tuple(map(closures.get, range(len(pattern.steps))))
        self._kept: list[object] = []
        self.tables = MaskTables(always=conditions.always | ANY_RECORD)
        self.tables.on_timer = self.tables.always & ~mask_of([*closures, *conditions.formulas])
        self.tables.on_timer |= ON_TIMER
        self.tables.bits = machine.keep(
            np.array([1 << n for n in conditions.expressions], np.int64)
        )
        masks = [self._label_masks(machine, tests) for tests in conditions.memberships.values()]
        self.tables.masks = machine.keep(np.array(masks, np.int64))
        shape = self.tables.shape
        shape.reports, shape.maker = reports, ctypes.addressof(decoder.maker(machine))
        self.log = owned(Vector, self) if logs else None
        shape.log = 0 if self.log is None else ctypes.addressof(self.log)
        shapes.write(machine, shape, pattern, conditions)
        self._bind_objects(machine, shape)

    def __index__(self) -> int:
        return ctypes.addressof(self.tables)

    def _bind_objects(self, machine: Machine, shape: PatternShape) -> None:
        shape.store = ctypes.addressof(record_store_of(machine).view)
        shape.tests, shape.seen = id(self._tests), id(self._seen)
        shape.annotator = self._method(BoundPattern._annotator)
        shape.overflow = self._method(BoundPattern._overflow)

    def _method(self, method: Callable[..., object]) -> int:
        self._kept.append(functools.partial(method, weakref.proxy(self)))
        return id(self._kept[-1])

    @staticmethod
    def _label_masks(machine: Machine, tests: dict[int, Membership]) -> int:
        labels = sorted({label for test in tests.values() for label in test.labels}, key=repr)
        codes = [int(machine.labels.constant_set([label])[1]) for label in labels]
        size = max(codes, default=0) + 1
        table = np.full(2 + size, mask_of(step for step, test in tests.items() if test.negated))
        table[0] = size
        for label, code in zip(labels, codes, strict=True):
            table[2 + code] = mask_of(step for step, test in tests.items() if test.holds(label))
        return machine.keep(table)

    def _annotator(self, step: int, position: int, _: int = 0) -> Callable[[BaseException], None]:
        """A function that adds a note to an error, saying which condition raised it."""
        pattern = self._pattern
        condition = f"the condition of the {pattern.part} {pattern.steps[step].name!r}"
        where = f"of the pattern {pattern.name!r}, on the record at position {position}"
        return functools.partial(annotate, f"{condition} {where}", position)

    def _overflow(self, slot: int, position: int, _: int) -> NoReturn:
        pattern, core = self._pattern, self._machine.core
        key = object_of(core.keys, slot) if core.keyed else None
        whose = f"for the key {key!r}" if core.keyed else "in a graph with no key"
        raise LimitError(
            overflow_message(pattern, whose), position=position if position >= 0 else None, key=key
        )


def overflow_message(pattern: Definition, whose: str) -> str:
    """What to say when some key has too many attempts."""
    if pattern.most_attempts:
        excess = f"over {pattern.most_attempts:,} open attempts or records in partial matches"
    else:
        excess = (
            f"over {USUAL_LIMIT:,} open attempts or partial matches, which multiply faster "
            f"than its records come or take over {MOST_BYTES >> 30} GiB,"
        )
    cure = (
        "write a count in the text and not with rows()"
        if pattern.tree
        else "use then instead of then_any, give each loop one length as in times(5), keep "
        "only a loop's longest match with after_match or recognize"
    )
    return (
        f"The pattern {pattern.name!r} has {excess} {whose}. Add or shorten its time limit, "
        f"{cure}, or raise the limit with max_attempts()."
    )
