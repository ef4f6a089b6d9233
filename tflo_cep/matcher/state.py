"""A pattern's shape as data, and the state that the matcher keeps for each key."""

from tflo.engine.state import NEVER
from tflo.native import ring
from tflo.native.arena import Arena, Piece, will_change
from tflo.native.jit import native
from tflo.native.memory import address_of, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

# How a step picks its record. The last three say how a match completes after the last step.
NEXT, THEN, THEN_ANY, NOT_NEXT, NOT_THEN, END, END_ON_RECORD, END_ON_TIME = range(8)
NO_SKIP, SKIP_TO_NEXT, SKIP_PAST_LAST, SKIP_TO_FIRST, SKIP_TO_LAST = range(5)
# Why an attempt ended.
MATCHED, TIMED_OUT, NEGATED, INTERRUPTED, SKIPPED, OPEN = range(6)
# What an `Aggregator` keeps. Only `PRIOR` leaves out the record under test.
PRIOR, FIRST, LAST, MIN, MAX, SUM, COUNT = range(7)

MOST_STEPS = 62
ANY_RECORD = 1 << MOST_STEPS
"""Bit n of a mask is the condition of step n. This last bit is set for every record."""
ON_TIMER = -1 << 63
"""This bit is set too where a row pattern takes the events of a timer as a record."""
NONE = -1
DONE = -2
"""The step of an attempt that has matched, but that `after_match` holds back for now."""
MOST_BYTES = 1 << 30
"""What one key's attempts may take, unless the pattern has a limit of its own."""


class Rule(Struct):
    """One step of a step pattern, as the matcher reads it."""

    link: int  # how the step picks its first record: `NEXT`, `THEN` and so on
    again: int  # how a loop picks each further record
    low: int
    high: int
    optional: bool
    within: int
    first_negation: int  # the steps from that one up to this one are negations
    following: int  # the next step that is not a negation
    # The masks of the conditions that concern the attempts which wait for the step:
    entering: int  # all that wait for its first record
    looping: int  # all that wait for a further one
    recent: int  # the newest of the former, whose negations have a time limit
    fresh: int  # those of the former that have had no record since their last


class Junction(Struct):
    """A place in a row pattern between two records. An attempt's `step` is the number of one."""

    first: int  # its options are those from `first` up to `end`, the preferred one first
    end: int
    accepts: bool  # whether a match can end here, which is less preferred than every option
    variables: int  # the mask of the options' variables


class Option(Struct):
    """One way on from a junction."""

    variable: int
    target: int


class Aggregator(Struct):
    """A running result over the records that some steps have taken. Its value is one float."""

    function: int
    steps: int
    input: int  # which of a record's values it reads, or `NONE` to count records
    initial: float


class Computation(Struct):
    """Some aggregators, and a compiled formula that gives `results` floats from their values."""

    aggregators: int
    count: int
    formula: int
    parameters: int
    results: int


class RowCache(Struct):
    """How `row_cache` codes a row pattern's masks, and its table of transitions."""

    table: int  # null if nothing is to be deferred
    varying: int  # the mask of the variables that have a condition
    constant: int  # the bits that every row's mask has
    code_width: int  # the bits of one row's code
    most_rows: int  # how many rows one transition can cover. It is 0 if the pattern has no cache.


class PatternShape(Struct):
    """A whole pattern, as the matcher reads it."""

    rules: int  # the address of a `Rule` for each step, and of one more for the end
    count: int  # the number of steps or variables
    junctions: int  # null in a step pattern. Every attempt starts at the first.
    junction_count: int
    options: int
    starts: int  # the mask of the steps that can take a first record
    restarts: int  # those of them that matter while an attempt is open
    resting: int  # the bit of a step pattern's loop whose attempts rest, or 0
    within: int
    timed_steps: int  # the mask of the rules that have a time limit of their own
    skip: int
    skip_variable: int
    # In a row pattern, attempts at one junction are merged if their starts' serials, divided by
    # this, are equal. With 0, none are.
    merge_span: int
    limit: int  # the most attempts or links that one key may have
    per_record: int  # how many more it may have for each record since its oldest attempt began
    link_size: int
    row_size: int
    backlog_size: int  # of one entry, or 0 if the pattern has no backlog
    cache: RowCache
    running: Computation  # what conditions read of an attempt
    no_values: int  # the initial values of those aggregators, for an attempt that has no link yet
    measures: Computation
    measure_inputs: int  # how many of a record's values, from `first_measure_input` on, they read
    first_measure_input: int
    reports: bool  # whether the pattern is an output, so that its chains must be written out
    gives_timeouts: bool  # whether it ticks for attempts that time out, and not for matches
    core: int  # that of the graph's own key
    arena: int  # the main worker's arena, which logs changes while a step may be rolled back
    log: int  # a vector of `Ending`s for a funnel, or null
    # Masks of the steps whose conditions are evaluated only when an attempt needs them:
    closures: int
    attempt_closures: int
    formulas: int
    store: int  # the address of the record store's `StoreView`
    maker: int  # that of a `MatchMaker`
    # Python objects:
    tests: int  # a tuple with each step's closure
    seen: int  # `RecordStore.seen`. The rest are methods of `BoundPattern`.
    annotator: int
    overflow: int


class Link(Struct):
    """A record that a step took. Links form a tree, so partial matches share their beginnings.

    In memory, the running aggregators' values follow each link, and then the measures' inputs.
    In a row pattern, a link is a whole run of records of one variable, from the `Row` with its
    serial up to the next link's. The rows have the positions and the measures' inputs.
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


class Row(Struct):
    """A record that a row pattern's attempts have taken. The measures' inputs follow it."""

    position: int
    ts: int


class BacklogEntry(Struct):
    """A record in a key's backlog.

    The values that conditions read follow it in a row pattern, and else the measures' inputs.
    """

    position: int
    ts: int
    serial: int
    order: int  # what an attempt that began at the record has as its own


class Neighbours(Struct):
    """An attempt's place in a list. The list's first has its last as `earlier`."""

    earlier: int
    later: int


class Attempt(Struct):
    """A partial match that waits for a record for `step`, which has taken `count` records.

    In a row pattern, `count` is the serial of the last record that moved it, or 0 if that is not
    in the backlog.
    """

    link: int  # the last record taken; `NONE` while the place is free, and `step` is the next such
    step: int
    count: int
    marks: int  # the two flags below, plus `MOVE` times the number of the move that made it
    order: int  # breaks ties between the deadline and other timers
    # Derived again after a restore:
    by_start: Neighbours  # among all of the key's attempts
    by_step: Neighbours  # among those that wait for the same step


FRESH = 1
"""No record has come since the last one that the attempt took."""
HAS_MATCHED = 2
"""For `gives_timeouts`: an attempt with the same start has matched."""
MOVE = 4


class MatcherState(Struct):
    """One key's state for one pattern. Snapshots store its fields under these names."""

    wants: int  # a mask with at least the conditions that could change any attempt
    open: int  # the number of attempts
    serial: int  # that of the latest record that mattered
    deadline: int = NEVER  # the earliest deadline of any attempt
    deferred: int  # how many rows stand in for the attempts, as `row_cache` describes
    recent: int  # a 1, and then the codes of the newest rows' masks
    rows: Ring  # in a row pattern, the records from the oldest attempt's first on
    ready: Ring  # the complete matches, as triples of first serial, last serial and last link
    emitted: int  # how many of those have been emitted
    attempts: Ring  # in no order, with free places among them
    links: Ring
    moves: int  # how many attempts have been made or moved
    first: int = NONE  # the first attempt by start. In a row pattern, preferred ones come first.
    free_attempt: int = NONE
    free: int = NONE  # the first free link
    live: int  # the number of links in use
    held: int  # the number of attempts that are `DONE`
    examined: int  # the serial of a start that is known to have none of those
    # For each step, the first attempt that waits for its first record, and for a further one.
    queues: Piece
    entering: int  # the masks of the steps for which those lists are not empty
    looping: int
    order: int  # that of the attempt with the earliest deadline
    backlog: Ring
    # In a row pattern, the attempts up to `settled` stay as they are on each record whose
    # conditions, of `settled_variables`, are `settled_mask`. So a flood does not visit them.
    settled: int = NONE
    settled_variables: int
    settled_mask: int


class Visit(Struct):
    """The arguments and the result of one call of the matcher."""

    shape: int
    state: int
    alarm: int
    slot: int
    ts: int
    position: int
    mask: int  # the conditions that are true
    values: int  # the inputs of the aggregators, of the formulas and of the measures
    # A match, if there is one:
    found: bool
    start: int
    end: int
    offset: int  # the word at which its `Chain` starts in the worker's extras


class Chain(Struct):
    """A match as it is written out. A `Taken` for each record follows, and then the measures."""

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
def wanted_by(shape: PatternShape, state: MatcherState) -> int:
    """A mask with at least the conditions that could change or start an attempt."""
    return state.wants | (shape.restarts if state.open else shape.starts)


@native
def rule_of(shape: PatternShape, step: int) -> Rule:
    """The rule of one step."""
    rule: Rule = view(Rule, shape.rules)[step]
    return rule


@native
def junction_at(shape: PatternShape, number: int) -> Junction:
    """One of a row pattern's junctions."""
    junction: Junction = view(Junction, shape.junctions)[number]
    return junction


@native
def row_at(shape: PatternShape, state: MatcherState, serial: int) -> Row:
    """The record with some serial, in a row pattern. The newest row has the key's own."""
    index = state.rows.end - 1 - (state.serial - serial)
    row: Row = view(Row, ring.place(state.rows, index, shape.row_size))
    return row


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
