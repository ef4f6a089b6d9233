"""Saves the journal, checkpoints and fires of a reactor in a store."""
