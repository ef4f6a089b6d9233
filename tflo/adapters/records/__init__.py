"""Feeds Python records to a compiled graph, one at a time, and makes rows of the results."""
