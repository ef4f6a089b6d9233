"""Graphs over iterators and async iterators, and the merging and batching of such sources."""
