"""Writes a plan's functions as Python source: the fused loop, and those for timers and restores.

The source holds only names that are made here. Users' field names, labels and numbers are data.
"""

from tflo.compiler.layout import Layout
from tflo.compiler.site import Draft, Site
from tflo.engine import timers, watermarks
from tflo.engine.batch_steps import LOOKAHEAD
from tflo.engine.state import later
from tflo.engine.timers import REACH
from tflo.engine.values import from_input, no_tick
from tflo.native.structs import WORD
from tflo.native.vector import LINE
from tflo.plan.inputs import Input
from tflo.plan.node import Node
from tflo.plan.plan import Plan
from tflo.plan.triggers import Pass

_PARAMETERS = {kind: f"ints(core.parameters)[{index}]" for index, kind in enumerate(Pass)}
_PARAMETERS[Pass.FORMULA] = "own"


def write(plan: Plan, layout: Layout, kind: Pass) -> tuple[str, Draft]:
    """The text of one function, and the draft that tells what it uses."""
    draft = Draft(plan, layout, kind)
    writers = {Pass.RECORD: _loop, Pass.TIMER: _fire, Pass.RESTORE: _revive, Pass.FORMULA: _formula}
    arguments, lines = writers[kind](draft)
    lines = [f"arena, parameters = worker.arena, {_PARAMETERS[kind]}", *draft.setup, *lines]
    header = f"def {kind.value}(core: Core, worker: Worker, {arguments}):"
    return "\n".join([header, *_indent(lines)]), draft


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _block_of(draft: Draft, slot: str) -> str:
    return f"view(Block, core.blocks.data + {slot} * {draft.layout.size})"


def _loop(draft: Draft) -> tuple[str, list[str]]:
    """Steps `count` items from `start` on."""
    plan, columns = draft.plan, range(draft.layout.columns)
    setup = [
        "batch, blocks = core.batch, core.blocks.data",
        "slots, times, scale = int32s(batch.slots), ints(batch.times), batch.scale",
        *(f"in{n} = floats(ints(batch.inputs)[{n}])" for n in range(len(plan.inputs))),
        *(f"at{n} = ints(batch.outputs)[{n}]" for n in columns),
    ]
    with draft.when("unlikely(slot < 0)"):
        draft.line("skipped = Absent.Late if slot == LATE else Absent.Missing")
        for n in columns:
            draft.line(f"floats(at{n})[i] = skipped")
        draft.line("worker.gaps = -1")
        draft.line("continue")
    draft.line(f"ts = {'times[i] * scale' if plan.timestamp else '0'}")
    setup.append("records, steps, ttl = core.records, core.steps, core.ttl")
    setup.append("positions = batch.positions")
    if plan.options.buffers:
        position, number = "ints(positions)[i]", "i"
    else:
        position = "ints(positions)[i] if unlikely(positions != 0) else records + i"
        number = "position - records"
    draft.line(f"position = {position}")
    alarms = [f"{Site(draft, node).alarm}.due" for node in plan.nodes if node.op.timers]
    due = f"due = min({', '.join(alarms)}, NEVER)" if alarms else "due = NEVER"
    if plan.clock:
        draft.line(due)
        idle = f"ttl and due == NEVER and ts > {draft.use(later)}(block.header.last, ttl)"
        with draft.when(f"unlikely(ts >= due or bool({idle}))"):
            draft.line(
                f"{draft.use(watermarks.catch_up)}(core, worker, slot, i, {watermarks.BEFORE}, ts)"
            )
        if plan.options.buffers:
            draft.line("if position < 0: continue")
        draft.line(f"block.key_clock.position, worker.order = position, steps + {number}")
    draft.line("block.header.last = ts")
    _nodes(draft)
    _value_outputs(draft)
    _event_outputs(draft)
    if plan.clock:
        draft.line(due)
        draft.line(f"if ttl and due == NEVER: due = {draft.use(later)}(ts, ttl + 1)")
        with draft.when("unlikely(due <= ts or due < block.key_clock.queued)"):
            draft.line(
                f"{draft.use(watermarks.catch_up)}(core, worker, slot, i, {watermarks.AFTER}, ts)"
            )
    before, select, after = _keyed(draft) if plan.key_fields else _unkeyed(draft)
    loop = ["for j in range(count):", *_indent(select + draft.body)]
    return "start: int, count: int", setup + before + loop + after


def _keyed(draft: Draft) -> tuple[list[str], list[str], list[str]]:
    size = draft.layout.size
    select = [
        f"far = blocks + slots[start + rows[j + {LOOKAHEAD}]] * {size}",
        *(f"prefetch(far + {offset})" for offset in range(0, min(size, 8 * LINE), LINE)),
        f"near = slots[start + rows[j + {LOOKAHEAD // 2}]]",
        "if near >= 0:",
        f"    ahead = view(Block, blocks + near * {size})",
        *_indent(draft.lookahead),
        "i = start + rows[j]",
        "slot = slots[i] + 0",
        f"block = view(Block, blocks + slot * {size})",
    ]
    return ["rows = int32s(worker.rows.data)"], select, []


def _unkeyed(draft: Draft) -> tuple[list[str], list[str], list[str]]:
    before = ["block, late = view(Block, blocks), batch.slots != 0"]
    select = ["i = start + j", "slot = slots[i] + 0 if unlikely(late) else 0"]
    if draft.plan.clock:
        return before, select, []
    # With no timer to reach it from outside, the block can live in registers.
    return [*before, "block = local_copy(block)"], select, ["view(Block, blocks)[0] = block"]


def _fire(draft: Draft) -> tuple[str, list[str]]:
    """Steps one key for its timers of one time and kind, or for a flush."""
    draft.line(f"block = {_block_of(draft, 'slot')}")
    # A timer can be set in the past, but the time that windows see never goes back.
    draft.line(
        "ts = block.key_clock.fired = max(worker.ts, block.key_clock.fired, block.header.last)"
    )
    # A node whose timer and step could both tick it has its timer fire in a pass of its own.
    draft.line("alone = -1")
    triggers = draft.plan.triggers
    for node in draft.plan.nodes:
        steps = triggers.possible(triggers.steps_on[node], Pass.TIMER)
        if steps and node.op.timers and node.op.makes_events and node.op.ticks_on_step:
            site = Site(draft, node)
            with draft.when(f"{draft.use(timers.is_firing)}({site.alarm}, worker, {REACH})"):
                draft.line(f"alone = {site.number}")
    _nodes(draft)
    _event_outputs(draft)
    return "slot: int, ending: bool", draft.body


def _revive(draft: Draft) -> tuple[str, list[str]]:
    """Checks the restored state of each key, and makes what is derived from it."""
    for node in draft.plan.nodes:
        site = Site(draft, node)
        _lend_worker(site)
        node.op.emit_restore(site)
    select = [f"block = {_block_of(draft, 'slot')}", "ts = block.header.last"]
    if draft.plan.clock:
        select.append("ts = max(ts, block.key_clock.fired)")
    return "start: int, stop: int, rolls_back: bool", [
        "for slot in range(start, stop):",
        *_indent(select + draft.body),
    ]


def _formula(draft: Draft) -> tuple[str, list[str]]:
    """For a plan with no state, whose leaves read `given`. Writes a bit for each true output."""
    _nodes(draft)
    bits = (
        f"(v{draft.layout.numbers[node]} == 1) << {n}" for n, node in enumerate(draft.plan.outputs)
    )
    return "own: int, given: int, out: int", [*draft.body, f"ints(out)[0] = {' | '.join(bits)}"]


def _lend_worker(site: Site) -> None:
    if site.node.op.timers:
        site.line(f"{site.alarm}.worker = address_of(worker)")


def _nodes(draft: Draft) -> None:
    triggers = draft.plan.triggers
    for node in draft.plan.nodes:
        site, op = Site(draft, node), node.op
        steps, cell = draft.any_ticks(triggers.steps_on[node]), f"block.h{site.number}"
        fires = draft.kind is Pass.TIMER and op.timers is not None
        last = cell if node in triggers.held else "0.0"
        if steps != "True" or op.makes_events:
            draft.line(f"{site.result} = {last}")
        if op.makes_events:
            draft.line(f"t{site.number} = False")
        if fires or steps != "False":
            _lend_worker(site)
            if draft.kind is Pass.TIMER and op.can_raise:
                draft.line(f"worker.culprit = {draft.layout.culprits[node]}")
        if fires and steps != "False":
            _timer(draft, site, [REACH])  # before the inputs of its time; the other kind, after
        if steps != "False":
            with draft.when(steps):
                (_read_input if type(op) is Input else op.emit)(site)
        if fires:
            _timer(draft, site, [0] if steps != "False" else [REACH, 0])
        if fires and op.makes_events and (readers := _culprits_after(draft, node)):
            with draft.when(f"unlikely(worker.muted & {readers} != 0)"):
                draft.line(f"{site.result}, t{site.number} = {last}, False")
        if node in triggers.held and site.ticked(node) != "False":
            with draft.when(site.ticked(node)):
                draft.line(f"{cell} = {site.result}")


def _culprits_after(draft: Draft, owner: Node) -> int:
    """The bits of the nodes that can raise when this node's timer sets them off."""
    triggers, bits = draft.plan.triggers, 0
    for node, bit in draft.layout.culprits.items():
        bits |= bit if node is owner or owner in triggers.timer_owners[node] else 0
    return bits


def _read_input(site: Site) -> None:
    site.line(f"{site.result} = {site.use(from_input)}({site.column()})")


def _timer(draft: Draft, site: Site, kinds: list[int]) -> None:
    op = site.node.op
    due = " or ".join(f"{draft.use(timers.is_firing)}({site.alarm}, worker, {k})" for k in kinds)
    condition = f"({due}) and (alone < 0 or alone == {site.number})"
    is_open = op.is_open(site) if 0 in kinds else None
    if is_open:
        # What feeds a node closes first, and may take several passes to.
        feeders = (n.op.is_open(Site(draft, n)) for n in draft.plan.triggers.upstream[site.node])
        is_open += "".join(f" and not ({code})" for code in feeders if code)
        condition = f"({is_open} if ending else {condition})"
    if op.makes_events:
        condition += f" and not t{site.number}"  # If it has ticked, its timer waits for a pass.
    with draft.when(condition):
        if is_open:
            draft.line("worker.closed = True")
        op.emit_timer(site)


def _words(draft: Draft, node: Node) -> list[str]:
    value = f"v{draft.layout.numbers[node]}"
    return [value, *(f"{value}_{k}" for k in range(len(node.kind.fields)))]


def _value_outputs(draft: Draft) -> None:
    plan = draft.plan
    for node, first in zip(plan.outputs, draft.layout.first_words, strict=True):
        if not plan.triggers.is_event(node):
            words = _words(draft, node)
            for column, word in enumerate(words, first):
                draft.line(f"store(at{column} + 8 * i, {word})")
            with draft.when(f"unlikely({words[0]} != {words[0]})"):
                draft.line(f"worker.gaps |= {1 << min(first, 62)}")


def _event_outputs(draft: Draft) -> None:
    plan, triggers = draft.plan, draft.plan.triggers
    outputs = zip(plan.outputs, draft.layout.first_words, strict=True)
    events = [(node, first) for node, first in outputs if triggers.is_event(node)]
    sources = tuple(
        dict.fromkeys(source for node, _ in events for source in triggers.ticks_on[node])
    )
    if draft.any_ticks(sources) == "False":
        return
    with draft.when(draft.any_ticks(sources)):
        whose = "worker.ts, block.key_clock.position"
        if draft.kind is Pass.RECORD:
            whose = "ts, position"
            draft.line(
                f"{draft.use(watermarks.place_events)}(core, worker, 3 * i + {watermarks.WITH}, ts)"
            )
        draft.line(f"row = {draft.use(watermarks.add_event)}(core, worker, slot, {whose})")
        for node, first in events:
            draft.line(f"store(row + {WORD * first}, {draft.use(no_tick)}())")
            if (ticked := draft.any_ticks(triggers.ticks_on[node])) != "False":
                with draft.when(ticked):
                    for index, word in enumerate(_words(draft, node), first):
                        draft.line(f"store(row + {WORD * index}, {word})")
