"""Runs a graph over inputs that are read in batches, such as a Polars LazyFrame."""
