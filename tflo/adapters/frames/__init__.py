"""Feeds a frame's columns to a compiled graph, and makes a frame of the results."""
