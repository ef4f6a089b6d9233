"""Owns a compiled graph's memory, and takes batches of records through the engine."""
