"""Checks the content of snapshots, and copies it into a new machine."""
