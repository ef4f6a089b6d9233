"""Finds the fields that a graph reads, so that the others need not be loaded or saved."""

from tflo.adapters.source_rules import SourceRules
from tflo.plan.plan import Plan


def read_fields(plan: Plan, source: str | None) -> list[str] | None:
    """The names of the fields that are read of a source, or None if its whole records are used."""
    rules = SourceRules(plan, plan.number_of(source))
    if (plan.keeps_records and source is None) or plan.options.on_late:
        return None
    fields = [plan.inputs[index].field for index in rules.inputs] + plan.fields_of(source)
    if rules.timestamp:
        fields.append(rules.timestamp.field)
    names: list[str] = []
    for field in fields:
        reads = [field.source] if isinstance(field.source, str) else field.reads
        if reads is None:
            return None
        names += reads
    return list(dict.fromkeys(names))
