"""Writes the code of a stage's nodes for one step: when each runs, and which of its timers fire."""

from tflo.compiler.site import IS_OPEN, Draft, Site
from tflo.engine import timers, watermarks
from tflo.engine.timers import REACH
from tflo.native.structs import WORD
from tflo.plan.node import Node
from tflo.plan.triggers import Pass


def write_steps(draft: Draft) -> None:
    """Write each node's step. In a timer's pass only the nodes that timers set off take one."""
    triggers = draft.plan.triggers
    for node in draft.stage.nodes:
        site, op = Site(draft, node), node.op
        steps, cell = draft.any_ticks(triggers.steps_on[node]), f"state.h{site.number}"
        fires = draft.kind is Pass.TIMER and op.timers is not None
        is_held = draft.stage.has_events and node in triggers.held
        last = cell if is_held else "0.0"
        if steps != "True" or op.makes_events:
            draft.line(f"{site.result} = {last}")
        if op.makes_events:
            draft.line(f"t{site.number} = False")
        if fires or steps != "False":
            lend_worker(site)
            if draft.kind is Pass.TIMER and op.can_raise:
                draft.line(f"worker.culprit = {draft.parameter(draft.layout.culprits[node])}")
        if fires and steps != "False":
            _write_timer(
                draft, site, [REACH]
            )  # before the inputs of its time; the other kind after
        if steps != "False":
            with draft.when(steps):
                op.emit(site)
        if fires:
            _write_timer(draft, site, [0] if steps != "False" else [REACH, 0])
            draft.line(f"{draft.name(node, IS_OPEN)} = {op.is_open(site) or False}")
        if fires and op.makes_events and (readers := _culprits_after(draft, node)):
            with draft.when(f"unlikely(worker.muted & {draft.parameter(readers)} != 0)"):
                draft.line(f"{site.result}, t{site.number} = {last}, False")
        if is_held and site.ticked(node) != "False":
            with draft.when(site.ticked(node)):
                draft.line(f"{cell} = {site.result}")


def lend_worker(site: Site) -> None:
    """Write that a node's timers belong to the worker that is running."""
    if site.node.op.timers:
        site.line(f"{site.alarm}.worker = address_of(worker)")


def _culprits_after(draft: Draft, owner: Node) -> int:
    """The bits of the nodes that can raise when this node's timer sets them off."""
    triggers, bits = draft.plan.triggers, 0
    for node, bit in draft.layout.culprits.items():
        bits |= bit if node is owner or owner in triggers.timer_owners[node] else 0
    return bits


def _write_timer(draft: Draft, site: Site, kinds: list[int]) -> None:
    op, is_firing = site.node.op, draft.use(timers.is_firing)
    condition = f"({' or '.join(f'{is_firing}({site.alarm}, worker, {kind})' for kind in kinds)})"
    is_open = op.is_open(site) if 0 in kinds else None
    if is_open:
        # What feeds a node closes first, and may take several passes to.
        feeders = (node for node in draft.plan.triggers.upstream[site.node] if node.op.timers)
        is_open += "".join(f" and not {draft.variable(node, IS_OPEN)}" for node in feeders)
        condition = f"({is_open} if ending else {condition})"
    if op.makes_events:
        condition += f" and not t{site.number}"  # If it has ticked, its timer waits for a pass.
    with draft.when(condition):
        if is_open:
            draft.line("worker.closed = True")
        op.emit_timer(site)


def write_event_outputs(draft: Draft) -> None:
    """Write that the stage's outputs which tick go into the step's event."""
    triggers = draft.plan.triggers
    if draft.kind is Pass.RECORD:
        event = f"{draft.use(watermarks.event_of_record)}(core, worker, slot, i, ts, position)"
    else:
        event = f"{draft.use(watermarks.event_of_timer)}(core, worker, slot)"
    for node in draft.stage.nodes:
        for first in draft.layout.event_words.get(node, ()):
            if (ticked := draft.any_ticks(triggers.ticks_on[node])) != "False":
                with draft.when(ticked):
                    draft.line(f"row = {event} + {draft.parameter(WORD * first)}")
                    for index, part in enumerate(node.kind.parts):
                        draft.line(f"store(row + {WORD * index}, {draft.name(node, part)})")
