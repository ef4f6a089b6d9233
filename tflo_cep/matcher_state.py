"""A pattern's shape as data, and the state that the matcher keeps for each key."""

from tflo.engine.state import NEVER
from tflo.native.arena import Arena, will_change
from tflo.native.jit import native
from tflo.native.memory import address_of, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

# How a step picks its record. The last three say how a match completes after the last step.
NEXT, THEN, THEN_ANY, NOT_NEXT, NOT_THEN, END, END_ON_RECORD, END_ON_TIME = range(8)
NO_SKIP, SKIP_TO_NEXT, SKIP_PAST_LAST = range(3)
# Why an attempt ended.
MATCHED, TIMED_OUT, NEGATED, INTERRUPTED, SKIPPED, OPEN = range(6)

MOST_STEPS = 62
ANY_RECORD = 1 << MOST_STEPS
"""Bit n of a mask is the condition of step n. This last bit is set for every record."""
NONE = -1
DONE = -2
"""The step of an attempt that has matched, but that `after_match` holds back for now."""


class Rule(Struct):
    """One step of a pattern, as the matcher reads it."""

    link: int  # how the step picks its first record: `NEXT`, `THEN` and so on
    again: int  # how a loop picks each further record
    low: int
    high: int
    optional: bool
    within: int
    first_negation: int  # the steps from that one up to this one are negations
    following: int  # the next step that is not a negation


class PatternShape(Struct):
    """A whole pattern, as the matcher reads it."""

    rules: int  # the address of a `Rule` for each step, and of one more for the end
    count: int  # the number of steps
    starts: int  # the mask of the steps that can take a first record
    within: int
    skip: int
    limit: int  # the most attempts or links that one key may have
    link_size: int
    priors: int  # for each `prior`, the step that it names, or `NONE`
    prior_count: int
    no_priors: int  # an absent value for each `prior`, for an attempt that has no link yet
    reports: bool  # whether the pattern is an output, so that its chains must be written out
    arena: int  # the main worker's arena, which logs changes while a step may be rolled back
    log: int  # a vector of `Ending`s for a funnel, or null
    # Masks of the steps whose conditions are evaluated only when an attempt needs them:
    closures: int
    attempt_closures: int
    formulas: int
    formula: int  # a routine that evaluates all the formulas, and writes a bit for each
    formula_parameters: int
    store: int  # the address of the record store's `StoreView`
    # Python objects:
    tests: int  # a tuple with each step's closure
    seen: int  # `RecordStore.seen`. The rest are methods of `BoundPattern`.
    annotator: int
    test_attempt: int
    overflow: int


class Link(Struct):
    """A record that a step took. Links form a tree, so partial matches share their beginnings.

    In memory, the values that `prior` reads follow each link.
    """

    position: int
    parent: int  # the link of the record that was taken before, or `NONE`
    step: int  # `NONE` while the link is free; then `parent` is the next free link
    ts: int
    serial: int  # orders the links of one key by when their records came
    # Derived again after a restore:
    holders: int  # the reference count
    depth: int
    first_ts: int
    first_serial: int


class Attempt(Struct):
    """A partial match that waits for a record for `step`, which has taken `count` records."""

    link: int  # the last record taken, or `NONE` once the attempt has ended
    step: int
    count: int
    fresh: bool  # whether no record has come since the last one taken
    order: int  # breaks ties between the deadline and other timers
    deadline: int


class MatcherState(Struct):
    """One key's state for one pattern. Snapshots store its fields under these names."""

    wants: int  # a mask with at least the conditions that could change any attempt
    steady: int  # the same, without the conditions that concern only the very next record
    watching: int = NEVER  # the first attempt that the very next record concerns
    attempts: Ring  # in the order of their first records
    links: Ring
    ready: Ring  # the last links of the matches that are complete and not yet emitted
    serial: int
    free: int = NONE  # the first free link
    live: int  # the number of links in use
    held: int  # the number of attempts that are `DONE`
    latest_deadline: int
    unsorted: bool  # whether an attempt may have an earlier deadline than one before it
    deadline: int = NEVER  # the earliest deadline of any attempt
    order: int


class Visit(Struct):
    """The arguments and the result of one call of the matcher."""

    shape: int
    state: int
    alarm: int
    slot: int
    ts: int
    position: int
    mask: int  # the conditions that are true
    values: int  # the values to save for `prior`, and then the formulas' other inputs
    # A match, if there is one:
    found: bool
    start: int
    end: int
    offset: int  # the word at which its `Chain` starts in the worker's extras


class Chain(Struct):
    """A match as it is written out for Python. A `Taken` for each of its records follows."""

    slot: int
    length: int


class Taken(Struct):
    """One record of a `Chain`."""

    position: int
    step: int
    ts: int


class Ending(Struct):
    """How one branch of an attempt ended. The first three fields identify the attempt."""

    slot: int
    first_ts: int
    first_serial: int
    steps: int  # the mask of the steps that took a record
    why: int


@native
def taken_by(chain: Chain) -> Taken:
    """The array of a chain's records."""
    records: Taken = view(Taken, address_of(chain[1]))
    return records


@native
def rule_of(shape: PatternShape, step: int) -> Rule:
    """The rule of one step."""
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
