"""Adapters between the engine and what users hold: records and frames."""
