"""Runs reactors on an event loop: their sources, fires, checkpoints and shutdown."""
