"""Compares a graph with that of a snapshot, node by node."""
