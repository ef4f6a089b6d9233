"""Snapshots: the state of a graph as bytes, and back."""
