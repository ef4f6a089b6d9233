"""Conditions over a whole record, written in CEL, Rego or Python."""
