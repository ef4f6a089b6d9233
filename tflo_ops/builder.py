"""The `t` that `build` is called with."""

from collections.abc import Callable
from typing import Any

from tflo.options import Getter
from tflo.plan.arguments import flag
from tflo.plan.fields import Ambiguous, Field, Timestamp, TimeZone
from tflo.plan.inputs import Input
from tflo.plan.node import CONDITION, LABEL, NUMBER, Kind, Node
from tflo.plan.sources import Source
from tflo_ops.event_time import EventTime
from tflo_ops.expr import Expr
from tflo_ops.policies import policy


class Fields:
    """Names the fields of one source's records, each by its name or by a function of the record.

    In a fingerprint, `version` stands for that function's source.
    """

    def __init__(self, origin: Source | None = None) -> None:
        self._origin = origin

    def _input(self, field: Field, kind: Kind, rounds: bool = False) -> Expr:
        return Expr(Node(Input(field, kind, rounds, self._origin), (), kind))

    def prop(self, field: Getter, *, round: bool = False, version: str | None = None) -> Expr:  # noqa: A002
        """A number, as a float64. A whole one that would be rounded is an error, unless `round`."""
        return self._input(Field.of(field, "prop", version), NUMBER, flag(round, "round"))

    def field(self, field: Getter, *, version: str | None = None) -> Expr:
        """A label, such as a str, int or date. It has `==`, `!=` and `is_in`, and can be output."""
        return self._input(Field.of(field, "field", version), LABEL)

    def cel(self, text: str) -> Expr:
        """A condition in the Common Expression Language, whose variables are the record's fields.

        Numbers are doubles, which mix with int literals, and NaN is `null`. Needs the extra `cel`.

        >>> import tflo
        >>> records = [{"value": 2, "site": "a"}, {"value": 0.5, "site": "b"}]
        >>> list(tflo.stream(records).tflo(lambda t: t.cel("value > 0 && site == 'a'")))
        [True, False]
        """
        return self._input(policy.cel(text), CONDITION)

    def rego(self, source: str, query: str) -> Expr:
        """A condition that asks `query` of a Rego module, with the record as `input`.

        It is false where the query is undefined. Needs the extra `rego`.

        >>> import tflo
        >>> source = "package orders\\nallow if input.amount < 100"
        >>> records = [{"amount": 20}, {"amount": 250}]
        >>> list(tflo.stream(records).tflo(lambda t: t.rego(source, "data.orders.allow")))
        [True, False]
        """
        return self._input(policy.rego(source, query), CONDITION)

    def test(self, function: Callable[[Any], object], *, version: str | None = None) -> Expr:
        """A condition that a pure function of the record decides, by returning a bool.

        The record has its fields as attributes and as items, with None for null and NaN.

        >>> import tflo
        >>> records = [{"path": "/api/users"}, {"path": "/health"}]
        >>> list(tflo.stream(records).tflo(lambda t: t.test(lambda e: e.path.startswith("/api"))))
        [True, False]
        """
        return self._input(policy.test(function, version), CONDITION)


class Builder(Fields):
    """Names what a graph reads: the main records' time and fields, and the side sources."""

    def __init__(self) -> None:
        super().__init__()
        self.declared_timestamp: Timestamp | None = None
        self.declared_sources: dict[str, Source] = {}

    def timestamp(
        self,
        field: Getter,
        unit: str | None = None,
        *,
        tz: TimeZone | None = None,
        ambiguous: Ambiguous | None = None,
        version: str | None = None,
    ) -> EventTime:
        """Say where a record's time is. A number needs a `unit` if the graph uses any duration.

        `tz` is the graph's calendar, and the zone of datetimes and text that carry none.
        `ambiguous` says which instant such a time is when the clocks show it twice.
        """
        timestamp = Timestamp.of(field, unit, version, tz, ambiguous)
        if self.declared_timestamp not in (None, timestamp):
            raise ValueError("A graph has one timestamp, but t.timestamp was given two.")
        self.declared_timestamp = timestamp
        return EventTime()

    def source(
        self,
        name: str,
        timestamp: Getter | None = None,
        unit: str | None = None,
        *,
        version: str | None = None,
    ) -> Fields:
        """A side source: another stream, whose records change state and give no row.

        Its time field and unit are the graph's, unless it names its own. A main record reads its
        fields and operators as last computed for the record's key.
        """
        if timestamp is None and unit is not None:
            raise ValueError(f"The source {name!r} has a unit, so it must name its timestamp too.")
        own = None if timestamp is None else Timestamp.of(timestamp, unit, version)
        return self._side(Source(name, False, own))

    def table(self, name: str) -> Fields:
        """A side source with no time. Its records take effect as they arrive, and never expire."""
        return self._side(Source(name, True))

    def _side(self, source: Source) -> Fields:
        if not isinstance(source.name, str):
            raise TypeError(f"A side source's name must be text, but is {source.name!r}.")
        known = self.declared_sources.setdefault(source.name, source)
        if known != source or source.timestamp not in (None, known.timestamp):
            raise ValueError(
                f"The {known} was described twice, in different ways. Describe it once, and keep "
                "what that call returns."
            )
        return Fields(known)
