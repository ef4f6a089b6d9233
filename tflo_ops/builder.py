"""The `t` that `build` is called with."""

from tflo.engine.fields import Field, Input
from tflo.engine.node import LABEL, NUMBER, Node
from tflo.engine.options import Getter
from tflo.engine.plan import Timestamp
from tflo_ops.expr import Expr


class Builder:
    """Names what a graph reads. A field is given by its name, or by a function of the record.

    In a fingerprint, `version` stands for that function's source.
    """

    def __init__(self) -> None:
        self.declared_timestamp: Timestamp | None = None

    def timestamp(
        self, field: Getter, unit: str | None = None, *, version: str | None = None
    ) -> None:
        """Say where a record's time is. A number needs a `unit` if the graph uses any duration."""
        timestamp = Timestamp.of(field, unit, version)
        if self.declared_timestamp not in (None, timestamp):
            raise ValueError("A graph has one timestamp, but t.timestamp was given two.")
        self.declared_timestamp = timestamp

    def prop(self, field: Getter, *, version: str | None = None) -> Expr:
        """A number, as a float64."""
        return Expr(Node(Input(Field.of(field, "prop", version), NUMBER), (), NUMBER))

    def field(self, field: Getter, *, version: str | None = None) -> Expr:
        """A label: a str, int or bool. It has `==`, `!=` and `is_in`, and can be an output."""
        return Expr(Node(Input(Field.of(field, "field", version), LABEL), (), LABEL))
