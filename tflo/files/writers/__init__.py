"""Writes the result of a run as CSV, JSON Lines or Parquet."""
