"""Reading values at events, and the fields of events."""

from dataclasses import dataclass

from tflo.compiler.site import Site
from tflo.plan.arguments import plain_value
from tflo.plan.node import NUMBER, SPAN, TIME, WHOLE, Expression, Node, Op
from tflo.plan.triggers import is_event
from tflo_ops.pointwise import sampled


@dataclass(frozen=True)
class Part(Op):
    """One field of a value that has several."""

    index: int
    name = "get"

    def identity(self, version: str | None) -> str:
        return f"get[{self.index}]"

    def emit(self, site: Site) -> None:
        whole = site.argument(site.node.args[0])
        site.line(f"{site.result} = {whole} if {whole} != {whole} else 1.0 * {whole}_{self.index}")


def part(x: Expression, name: str) -> Node:
    """The field of `x` that has a name."""
    fields = dict(x.node.kind.fields)
    readable = [field for field, kind in fields.items() if kind not in (TIME, SPAN)]
    if name not in readable:
        raise ValueError(
            f"get cannot read {name!r} of a {x.node.kind.name}. It can read {readable}."
        )
    kind = NUMBER if fields[name] is WHOLE else fields[name]
    return Node(Part(list(fields).index(name)), (x.node,), kind)


@dataclass(frozen=True)
class OnlyAt(Op):
    """Ticks when its second argument does, though its first is an event too."""

    name = "at"
    makes_events = True

    def emit(self, site: Site) -> None:
        x, event = site.node.inputs
        with site.when(site.ticked(event)):
            site.tick(site.variable(x))


def at(x: Expression, event: object) -> Node:
    """`x` as last computed, each time that an event ticks."""
    if not isinstance(event, Expression) or not is_event(event.node):
        raise TypeError(
            f"at needs an event, such as a crossing or a session, but got {event!r}, "
            "which does not tick now and then."
        )
    op = OnlyAt() if is_event(x.node) else sampled
    return Node(op, (plain_value(x, "at"), event.node), x.node.kind)
