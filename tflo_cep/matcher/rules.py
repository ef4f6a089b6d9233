"""Works out what the matcher reads of a step pattern from the steps as they were written.

It is compiled, so that patterns which are built in JavaScript get the same rules.
"""

from tflo.native.jit import entry, native
from tflo_cep.matcher.state import (
    ANY_RECORD,
    END,
    END_ON_RECORD,
    END_ON_TIME,
    NEXT,
    NOT_NEXT,
    NOT_THEN,
    SKIP_PAST_LAST,
    THEN,
    PatternShape,
    Rule,
    rule_of,
)

MOST_PER_RECORD = 1 << 20


@native
def _write_end(shape: PatternShape, end: Rule) -> None:
    """Say how a match completes, which depends on the negations after the last other step."""
    end.link, end.high = END, 1
    for step in range(end.first_negation, shape.count):
        rule = rule_of(shape, step)
        if rule.link == NOT_THEN:
            # A negation with no time limit of its own has the pattern's. The longest one decides.
            end.link, end.within = END_ON_TIME, max(end.within, rule.within or shape.within)
        elif step == shape.count - 1:
            end.link, end.within = END_ON_RECORD, rule.within


@native
def _write_masks(shape: PatternShape, rule: Rule, index: int) -> None:
    own = 1 << index if index < shape.count else 0
    rule.entering = own | ANY_RECORD * (rule.link in (NEXT, END_ON_RECORD))
    rule.looping = own | ANY_RECORD * (rule.again == NEXT)
    for step in range(rule.first_negation, index):
        negation = rule_of(shape, step)
        if negation.link == NOT_NEXT:
            rule.fresh |= 1 << step | ANY_RECORD
        elif negation.within:
            rule.recent |= 1 << step
        else:
            rule.entering |= 1 << step


@native
def _first_start_wins(shape: PatternShape) -> bool:
    """Whether an open attempt is sure to match no later than a newer one, and then to skip it."""
    can_fail = shape.within or shape.timed_steps or shape.formulas or shape.attempt_closures
    wins = shape.skip == SKIP_PAST_LAST and not can_fail and not shape.log
    for step in range(shape.count):
        rule = rule_of(shape, step)
        is_plain = rule.link == THEN and rule.again == THEN and not rule.optional
        wins = wins and is_plain and rule.low == rule.high
    return wins


@entry
def complete_rules(shape: PatternShape) -> None:
    """Fill in the rules, whose fields up to `within` are set. One of zeros follows the steps'."""
    before, may_start, size = -1, True, 0
    for index in range(shape.count + 1):
        rule, is_end = rule_of(shape, index), index == shape.count
        if not is_end:
            shape.starts |= may_start << index
            may_start = may_start and rule.optional
            size += min(rule.low, MOST_PER_RECORD) + 1
        if is_end or rule.link not in (NOT_NEXT, NOT_THEN):
            rule.first_negation = before + 1
            if is_end:
                _write_end(shape, rule)
            if before >= 0:
                rule_of(shape, before).following = index
            _write_masks(shape, rule, index)
            before = index
        shape.timed_steps |= (rule.within != 0) << index
    shape.restarts = 0 if _first_start_wins(shape) else shape.starts
    shape.per_record = min(2 * size, MOST_PER_RECORD)  # One start needs `size` links and attempts.
