"""A pattern's shape as data, and the state that the matcher keeps for each key."""

from tflo.engine.state import NEVER
from tflo.native.arena import Arena, will_change
from tflo.native.jit import native
from tflo.native.memory import address_of, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

# Links. After the last step comes one more, which says how a match completes.
NEXT, THEN, THEN_ANY, NOT_NEXT, NOT_THEN, END, END_ON_RECORD, END_ON_TIME = range(8)
NO_SKIP, SKIP_TO_NEXT, SKIP_PAST_LAST = range(3)
# Why an attempt ended.
MATCHED, TIMED_OUT, NEGATED, INTERRUPTED, SKIPPED, OPEN = range(6)

MOST_STEPS = 62
ANY_RECORD = 1 << MOST_STEPS
"""Bit n of a mask is step n's condition. This one is set for every record."""
NONE = -1
DONE = -2
"""In place of an attempt's step: it is a match that is held back."""


class Rule(Struct):
    """One step."""

    link: int
    again: int  # the link for each further record of a loop
    low: int
    high: int
    optional: bool
    within: int
    bans: int  # the negations before it are the steps from this one on
    following: int  # the next step that is no negation


class PatternShape(Struct):
    """A whole pattern."""

    rules: int
    count: int
    starts: int  # the mask of the steps that can take a first record
    within: int
    skip: int
    limit: int
    link_size: int
    priors: int  # how many there are, the step that each one reads or `NONE`, and absent values
    prior_count: int
    nothing: int
    reports: bool  # whether matches are written out
    arena: int  # the main worker's, which logs changes while a step may be rolled back
    log: int  # a vector for how attempts end, or null
    # Conditions that are evaluated only when they are needed, as masks:
    closures: int
    attempt_closures: int
    formulas: int
    formula: int  # a routine, which writes a bit for each of the last in order
    formula_parameters: int
    store: int  # the address of the record store's `StoreView`
    # Python objects:
    tests: int  # a tuple with each step's closure
    seen: int
    annotator: int
    test_attempt: int
    overflow: int


class Link(Struct):
    """A record that a step took, after its parent. Partial matches share their beginnings.

    The values for `prior` follow it.
    """

    position: int
    parent: int
    step: int  # `NONE` while it is free; then `parent` is the next free one
    ts: int
    serial: int  # of the key's steps
    # Derived:
    holders: int
    depth: int
    first_ts: int
    first_serial: int


class Attempt(Struct):
    """Waits for a record for a step, which has `count` already."""

    link: int  # `NONE` once it has ended
    step: int
    count: int
    fresh: bool  # whether no record has come since the link's
    order: int  # for the timer of its deadline
    deadline: int


class MatcherState(Struct):
    """One key's state."""

    wants: int  # at least the conditions that could change any attempt
    steady: int  # the same, leaving out what concerns only the very next record
    watching: int = NEVER  # the first attempt that the very next record concerns
    attempts: Ring  # in the order of their first records
    links: Ring
    ready: Ring  # the links of the matches that this step has still to give
    serial: int
    free: int = NONE
    live: int
    held: int
    latest_deadline: int
    unsorted: bool  # whether an attempt may have an earlier deadline than one before it
    deadline: int = NEVER
    order: int


class Visit(Struct):
    """One call of the matcher."""

    shape: int
    state: int
    alarm: int
    slot: int
    ts: int
    position: int
    mask: int
    values: int  # those to save for `prior`, and then the formulas' other inputs
    # A match, if there is one:
    found: bool
    start: int
    end: int
    offset: int


@native
def rule_of(shape: PatternShape, step: int) -> Rule:
    """One step of a pattern."""
    rule: Rule = view(Rule, shape.rules)[step]
    return rule


@native
def link_at(shape: PatternShape, state: MatcherState, index: int) -> Link:
    """One of a key's links."""
    link: Link = view(Link, state.links.data + index * shape.link_size)
    return link


@native
def link_to_change(shape: PatternShape, state: MatcherState, index: int) -> Link:
    """One of a key's links, logged so that a rollback can undo what is then written to it."""
    link = link_at(shape, state, index)
    will_change(view(Arena, shape.arena), address_of(link), shape.link_size)
    return link
