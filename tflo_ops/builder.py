"""The `t` that `build` is called with."""

from collections.abc import Callable
from typing import Any

from tflo.options import Getter
from tflo.plan.arguments import flag
from tflo.plan.fields import Field, Timestamp
from tflo.plan.inputs import Input
from tflo.plan.node import CONDITION, LABEL, NUMBER, Node
from tflo_ops.expr import Expr
from tflo_ops.policies import policy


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

    def prop(self, field: Getter, *, round: bool = False, version: str | None = None) -> Expr:  # noqa: A002
        """A number, as a float64. A whole one that would be rounded is an error, unless `round`."""
        source = Input(Field.of(field, "prop", version), NUMBER, flag(round, "round"))
        return Expr(Node(source, (), NUMBER))

    def field(self, field: Getter, *, version: str | None = None) -> Expr:
        """A label: a str, int or bool. It has `==`, `!=` and `is_in`, and can be an output."""
        return Expr(Node(Input(Field.of(field, "field", version), LABEL), (), LABEL))

    def cel(self, text: str) -> Expr:
        """A condition in the Common Expression Language, whose variables are the record's fields.

        Numbers are doubles, which mix with int literals, and NaN is `null`. Needs the extra `cel`.

        >>> import tflo
        >>> records = [{"value": 2, "site": "a"}, {"value": 0.5, "site": "b"}]
        >>> list(tflo.stream(records).tflo(lambda t: t.cel("value > 0 && site == 'a'")))
        [True, False]
        """
        return _condition(policy.cel(text))

    def rego(self, source: str, query: str) -> Expr:
        """A condition that asks `query` of a Rego module, with the record as `input`.

        It is false where the query is undefined. Needs the extra `rego`.

        >>> import tflo
        >>> source = "package orders\\nallow if input.amount < 100"
        >>> records = [{"amount": 20}, {"amount": 250}]
        >>> list(tflo.stream(records).tflo(lambda t: t.rego(source, "data.orders.allow")))
        [True, False]
        """
        return _condition(policy.rego(source, query))

    def test(self, function: Callable[[Any], object], *, version: str | None = None) -> Expr:
        """A condition that a pure function of the record decides, by returning a bool.

        The record has its fields as attributes and as items, with None for null and NaN.

        >>> import tflo
        >>> records = [{"path": "/api/users"}, {"path": "/health"}]
        >>> list(tflo.stream(records).tflo(lambda t: t.test(lambda e: e.path.startswith("/api"))))
        [True, False]
        """
        return _condition(policy.test(function, version))


def _condition(policy: Field) -> Expr:
    return Expr(Node(Input(policy, CONDITION), (), CONDITION))
