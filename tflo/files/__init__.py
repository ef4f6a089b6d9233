"""Runs a graph over CSV, Parquet and JSON Lines, in batches. It needs the extra [files]."""
