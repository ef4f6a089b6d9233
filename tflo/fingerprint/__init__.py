"""Tells whether a user's function has changed, by its source and what it captures."""
