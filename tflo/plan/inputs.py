"""The leaves of a graph: the nodes that read a field of each record."""

from dataclasses import dataclass

from tflo.plan.fields import Field
from tflo.plan.node import CONDITION, INTERNAL, LABEL, Kind, Node, Op


@dataclass(frozen=True)
class Input(Op):
    """Reads a number, a label or a policy's verdict from each record."""

    field: Field
    kind: Kind

    @property
    def name(self) -> str:  # type: ignore[override]
        return {LABEL: "field", CONDITION: "policy"}.get(self.kind, "prop")

    @property
    def is_users(self) -> bool:
        return callable(self.field.source)

    def identity(self, version: str | None) -> str:
        return f"{self.name}[{self.field.identity(version)}]"


def field_of(label: Node) -> str | None:
    """The name of the first field that a label node passes on, if it passes on any."""
    while not isinstance(label.op, Input):
        sources = [source for source in label.inputs if source.kind in (LABEL, INTERNAL)]
        if not sources:
            return None
        label = sources[0]
    return label.op.field.source if isinstance(label.op.field.source, str) else None
