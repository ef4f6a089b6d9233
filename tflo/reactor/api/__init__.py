"""What a user declares: reactors, accumulators and the stream backends that they read."""
